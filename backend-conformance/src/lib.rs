//! Judges any polyblas backend against the contract.
//!
//! ```no_run
//! # let backend = polyblas_reference::ReferenceBackend;
//! polyblas_conformance::check(&backend).assert_passed();
//! ```
//!
//! [`Suite`] chooses the cases, and pins those that a backend must accept. [`Workload`] gives the seeded operands of
//! one call, to time and check.
//!
//! # Design
//!
//! - A case is an op line. Its data, and where its operands lie, follow from that line alone, so the line that a
//!   failure prints reproduces it.
//! - The oracle works in `f64` and shares no code with any backend, so it judges the reference too. It gives an interval
//!   that follows from the number and size of the terms, and is one point where sums are exact. No tolerance is tuned.
//! - A backend is called directly, with no engine, so nothing can fall back. Calls are lowered as the engine lowers them.
//! - Elements are handled as their bits, and types as values, so almost nothing here is generic.
//! - A read outside an operand hits an unmapped page. The kernel cannot go on from that, so a signal handler prints the
//!   op line and ends the process with status 1.

mod bits;
mod blocks;
mod cases;
mod cost;
mod judge;
mod known;
mod operand;
mod oracle;
mod report;
mod suite;
mod trial;
mod vectors;
mod workload;

pub use judge::Verdict;
pub use report::{Failure, Report, Row};
pub use suite::{Level, Suite, check};
pub use vectors::Vectors;
pub use workload::Workload;
