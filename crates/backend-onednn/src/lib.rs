//! The oneDNN backend of polyblas: gemm, softmax, the norms, and convolution and pooling with their gradients.
//!
//! # Design
//!
//! - oneDNN 3 is loaded at run time. Planning asks it for a primitive descriptor, so a type that it cannot run on
//!   this CPU is declined, and one without a JIT kernel is marked slow. Code is generated on the first run, so a plan
//!   that is passed over costs none. Primitives are kept within a budget of bytes, and a small f32 product needs none.
//! - A type whose kernels break the contract on this instruction set is declined.
//! - Where oneDNN's pooling differs from the contract, what the descriptor shows is declined (rounding, divisors,
//!   windows with no real element), and what depends on the data is repaired afterwards (NaN and −inf in a max).
//! - A convolution's primitive gives only the sums, in f32. oneDNN's activations lose NaN or the limit at −inf, so the
//!   epilogue is a pass of our own.
//! - Primitives are shared between threads, so every call brings its own stream and scratchpad.
//! - A primitive divides its work among the threads that it was made for, and leaves undone the share of any that is
//!   missing. So each call first finds the team that OpenMP will give it, and takes the primitive for that size.
//! - OpenMP's settings are changed for the calling thread and for one call, so other users of it keep theirs.

mod cache;
mod conv;
mod dense;
mod faults;
mod handle;
mod matmul;
mod openmp;
mod pool;
mod primitive;
mod repair;
mod rows;
mod runtime;
mod windows;

use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use polyblas_backend::exhaustive::Options;
use polyblas_backend::{Backend, BackendInfo, Decline, Element, Ops, Result, every_op, every_type};

use crate::conv::Convolutions;
use crate::matmul::Matmuls;
use crate::pool::Poolings;
use crate::rows::Rows;
use crate::runtime::Runtime;

/// The backend named `onednn`. A library that it loads stays loaded.
pub struct OneDnnBackend {
    info: BackendInfo,
    kernels: Kernels,
}

impl OneDnnBackend {
    /// Loads oneDNN from `DNNLROOT`, the active conda or Python environment, or the system's paths. One call then
    /// uses at most `threads` threads. It must be an OpenMP or a sequential build of 3.13.4 or a later 3.x.
    pub fn load(threads: NonZeroUsize) -> Result<Self> {
        Runtime::load(None, threads).map(Self::new)
    }

    /// As [`load`](Self::load), but only from `path`: the library, its folder or an install prefix.
    pub fn load_from(path: impl AsRef<Path>, threads: NonZeroUsize) -> Result<Self> {
        Runtime::load(Some(path.as_ref()), threads).map(Self::new)
    }

    fn new(runtime: Runtime) -> Self {
        let runtime = Arc::new(runtime);
        Self {
            info: runtime.info(),
            kernels: Kernels {
                matmuls: Matmuls::new(runtime.clone()),
                convolutions: Convolutions::new(runtime.clone()),
                rows: Rows::new(runtime.clone()),
                poolings: Poolings::new(runtime),
            },
        }
    }
}

impl Backend for OneDnnBackend {
    every_type!("onednn", |self| {
        f32 | f16 | bf16 => Some(&self.kernels),
        // oneDNN has none on a CPU.
        f64 => None,
    });

    fn info(&self) -> BackendInfo {
        self.info.clone()
    }
}

impl fmt::Debug for OneDnnBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OneDnnBackend").field(&self.info).finish()
    }
}

struct Kernels {
    matmuls: Matmuls,
    convolutions: Convolutions,
    poolings: Poolings,
    rows: Rows,
}

impl<T: Element<Scalar = f32>> Ops<T> for Kernels {
    every_op!(
        T,
        // oneDNN keeps its own indices in an opaque workspace.
        Options { batch: true, epilogue: true, packed: true, half_factors: true, indices: false, activations: true, adaptive: true, quantised: false },
        |self, op| {
            gemm => self.matmuls.plan(op),
            conv => self.convolutions.plan_forward(op),
            conv_backward_data => self.convolutions.plan_backward_data(op),
            conv_backward_weights => self.convolutions.plan_backward_weights(op),
            pool => self.poolings.plan_forward(op),
            pool_backward => self.poolings.plan_backward(op),
            softmax => self.rows.plan_softmax(op),
            norm => self.rows.plan_norm(op),
            copy | convert | scal | fill | axpy | dot | stats => Err(Decline::Op),
            activate => Err(Decline::Because("oneDNN's ReLU and clip lose NaN, and its GELU and SiLU give NaN at −inf")),
        }
    );
}
