//! The traits, op descriptors, checked views and errors that polyblas backends share.
//!
//! Programs depend on `polyblas`, which re-exports what they need. Depend on this crate to write a backend.
//!
//! # Design
//!
//! A call flows one way: checked views → descriptor → plan → kernel.
//!
//! - A [`View`] is a pointer, a layout and a lifetime, never a slice: the gaps between its strides may belong to
//!   someone else. Its constructor checks bounds and overflow once, so nothing later has to.
//! - A descriptor ([`Gemm`], [`PoolForward`], ...) holds layouts and options, but no data. A [`Job`] is a descriptor
//!   with its scalars and operands. A [`Call`] is a descriptor with its scalars and element type, and has a text form.
//! - A [`Backend`] looks at a descriptor alone, and gives a [`Plan`] or a [`Decline`]. Planning runs on every call, so
//!   it must be cheap. A plan runs only on operands with the descriptor that it was made for.
//! - An option that a kernel could overlook is one of the [`Features`]. A backend is asked about it only after it has
//!   opted in, so options added later are declined for it.
//! - Empty operands and `alpha = 0` are lowered in [`Job::lower`], so no kernel has to treat them.
//! - [`TensorGemm`] and [`TensorCopy`] are lowered while planning, to an op on matrices that runs many times under one
//!   plan. So every backend serves them, and each is one call to the router, the trace and the guard.
//! - A transposed convolution is a [`ConvBackwardData`], so it needs no kernel of its own.
//!
//! The cargo feature `ndarray` converts the views of ndarray 0.17 to these, by `From` and `TryFrom`, without a copy.

mod backend;
mod blocks;
mod call;
mod element;
mod error;
#[doc(hidden)]
pub mod exhaustive;
mod features;
mod filters;
mod job;
mod layout;
mod memory;
mod op;
mod packed;
mod plan;
mod stats;
mod text;
mod threads;
mod view;

pub use backend::{Backend, BackendInfo, Ops};
pub use blocks::{BlockFormat, BlockLayout, PackedQuantised, Quantised};
pub use call::{Binding, Call, Op, Outcome};
pub use element::{DType, Element, PoolIndex, Scalar, Value};
pub use error::{Decline, Error, ErrorKind, Result};
pub use features::Features;
#[doc(hidden)]
pub use filters::Forms;
pub use filters::{Filters, PackedFilters};
pub use half::{bf16, f16};
#[doc(hidden)]
pub use job::pieces::Spread;
pub use job::{Args, ConvOptions, Factor, GemmOptions, IndicesMut, Job, Mask, Norm, Runner, Saved};
pub use layout::{
    ChannelOrder, Layout, MAX_AXES, MAX_RANK, MatLayout, MatOrder, TensorLayout, VecLayout,
};
pub use memory::{Allocation, Buffer, Memory, MemoryId, Storage, StorageMut, Uninit};
pub use op::{
    Access, Activate, Activation, Axpy, BiasAxis, Conv, ConvBackwardData, ConvBackwardWeights,
    ConvForward, ConvGeometry, Convert, CopyOp, Dot, Fill, Gemm, NormOp, Operand, Operation, Pool,
    PoolAxis, PoolBackward, PoolForward, PoolGeometry, PoolKind, Rounding, Scal, Softmax, StatsOp,
    Taps, TensorCopy, TensorGemm,
};
pub use packed::Packed;
pub use plan::{Kernel, Plan, Planned, Speed};
pub use stats::{FiniteStats, Stats};
#[doc(hidden)]
pub use threads::ThreadLimit;
pub use threads::thread_limit;
pub use view::{
    DeviceAddress, HostMut, HostRef, MatMut, MatRef, TensorMut, TensorRef, VecMut, VecRef, View,
    ViewMut,
};
