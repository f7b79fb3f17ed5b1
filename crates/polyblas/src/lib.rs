//! One safe API for gemm, convolution, pooling, softmax, norms and activations, on CUDA, MKL, oneDNN and pure-Rust backends.
//!
//! ```
//! use polyblas::{Engine, MatMut, MatRef};
//!
//! let engine = Engine::new()?;
//! let (x, weights, mut y) = ([1.0f32, 2.0, 3.0], [1.0f32, 0.0, 1.0, 0.0, 1.0, 0.0], [0.0f32; 2]);
//! let w = MatRef::row_major(&weights, 2, 3)?;
//! engine.gemm(1.0, MatRef::row_major(&x, 1, 3)?, w.t(), 0.0, MatMut::row_major(&mut y, 1, 2)?)?;
//! assert_eq!(y, [4.0, 2.0]);
//! # Ok::<(), polyblas::Error>(())
//! ```
//!
//! # Design
//!
//! - Views check their bounds when they are made. After that, no call can reach outside them.
//! - Every backend keeps one contract, so the [`Engine`] is free to choose. What one declines falls back to the next,
//!   and [`Engine::explain`] says why. That happens while planning: an error while running is final.
//! - The engine has no cache and no lock. It asks the backends on every call, which costs a few nanoseconds. Where
//!   `rust` is the first on the host, calls that take no longer than that go straight to its kernels.
//! - The route depends on the call, the CPU and the settings alone, never on a timing, so results repeat.
//! - The [`Trace`] and the [`Guard`] watch every call, whichever backend runs it. With both off they cost one branch.
//! - Cargo features choose the backends: `rust` (the default), `mkl`, `mkl-static`, `onednn` and `cuda`. Vendor
//!   libraries load at run time, so one binary starts with or without them. The `reference` backend is always there.
//!   The `ndarray` feature converts that crate's views without a copy.

mod builder;
mod builtin;
mod counts;
mod cpu;
mod engine;
mod env;
mod explain;
mod observe;
mod ops;
mod preference;
mod route;
mod shortcuts;

pub use builder::EngineBuilder;
pub use counts::Counts;
pub use engine::Engine;
pub use explain::{Explanation, Verdict};
pub use observe::{Guard, NonFinite, Origin, Trace};
/// What backends and tools are written with: traits, descriptors and jobs.
pub use polyblas_backend as backend;
#[doc(inline)]
pub use polyblas_backend::{
    Activation, BlockFormat, Buffer, Call, ChannelOrder, Conv, ConvOptions, DType, Decline,
    Element, Error, ErrorKind, Factor, Filters, FiniteStats, GemmOptions, Layout, Mask, MatLayout,
    MatMut, MatRef, Norm, Packed, PackedFilters, PackedQuantised, Pool, PoolIndex, PoolKind,
    Quantised, Result, Rounding, Saved, Scalar, Stats, Storage, StorageMut, TensorLayout,
    TensorMut, TensorRef, Uninit, Value, VecLayout, VecMut, VecRef, View, ViewMut,
};
pub use polyblas_backend::{bf16, f16};
#[cfg(feature = "cuda")]
pub use polyblas_cuda as cuda;
#[cfg(feature = "mkl")]
pub use polyblas_mkl as mkl;
#[cfg(feature = "onednn")]
pub use polyblas_onednn as onednn;
#[cfg(feature = "rust")]
pub use polyblas_rust as rust;
#[doc(hidden)]
pub use preference::RoutesFile;
pub use route::Fallback;
