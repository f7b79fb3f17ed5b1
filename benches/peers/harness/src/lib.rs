//! What the `compare` program and its workers share.
//!
//! - Each library runs in a process of its own, so no two share a thread pool or a symbol.
//! - Operands live in one [`Arena`] that every process maps. All libraries therefore work on the
//!   same physical pages, and only `compare` makes data and judges results.
//! - A worker turns a [`Case`] into a [`Runner`], and [`serve`] does the rest. The protocol is one
//!   JSON object a line; `python/worker.py` speaks it too.

mod arena;
mod case;
mod conv;
mod heap;
mod protocol;
mod transformer;
mod worker;

pub use arena::{Arena, Operands, Real, Regions};
pub use case::*;
pub use conv::{Conv, ConvPass};
pub use heap::{CountingAllocator, HeapUse};
pub use protocol::{Reply, Request};
pub use transformer::{BlockFormat, EPS, Quantised, RowFunction, Rows};
pub use worker::{Declined, Runner, Setup, repeat, serve};
