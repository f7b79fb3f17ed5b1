//! The Intel MKL backend of polyblas: gemm on every type, and copy, scal, fill, axpy and dot on f32 and f64.
//!
//! # Design
//!
//! - Every call goes through one table of functions. It is filled from `mkl_rt`, loaded at run time, or with the
//!   `static` feature from an MKL that is linked in. The kernels cannot tell which.
//! - MKL prints and returns when it dislikes an argument, so it is given none. Its integers have 32 bits: a longer
//!   vector is cut into pieces, and any other larger size is declined.
//! - MKL ends the process if it misses a file or its OpenMP runtime, so loading looks for those first.
//! - The thread count is set for the calling thread and for one call, so other users of MKL keep theirs.
//! - Where BLAS leaves room, the contract is kept here: scal by 0 multiplies, a NaN scalar gives NaN, and
//!   dot sums short blocks pairwise.

mod gemm;
mod level1;
mod lines;
#[cfg(feature = "static")]
mod linked;
mod loaded;
mod parts;
mod table;
mod threads;

use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;

use polyblas_backend::{Backend, BackendInfo, Decline, Result, every_type};

use crate::gemm::HalfKernels;
use crate::level1::Kernels;
use crate::table::Table;
use crate::threads::Threads;

const NO_CONVOLUTION: Decline =
    Decline::Because("MKL has no convolution layers: they moved to oneDNN");
const NO_ACTIVATIONS: Decline = Decline::Because("MKL has no activations, softmax or norms");

/// The backend named `mkl`. A library that it loads stays loaded.
pub struct MklBackend {
    info: BackendInfo,
    f32: Kernels<f32>,
    f64: Kernels<f64>,
    f16: HalfKernels,
    bf16: HalfKernels,
}

impl MklBackend {
    /// The MKL that is linked in, with the `static` feature: it uses one thread. Otherwise
    /// [`load_shared`](Self::load_shared).
    pub fn load(threads: NonZeroUsize) -> Result<Self> {
        #[cfg(feature = "static")]
        return Ok(Self::new(linked::table()?, threads));
        #[cfg(not(feature = "static"))]
        Self::load_shared(threads)
    }

    /// Loads `mkl_rt` from `MKLROOT`, the active conda or Python environment, or the system's paths. One call then
    /// uses at most `threads` threads.
    ///
    /// It takes every function from that library alone, whatever the features and whatever else is loaded. So it is
    /// the constructor for a program or library that exports BLAS symbols itself.
    pub fn load_shared(threads: NonZeroUsize) -> Result<Self> {
        Ok(Self::new(loaded::table(None)?, threads))
    }

    /// As [`load_shared`](Self::load_shared), but only from `path`: the library, its folder or an install prefix.
    pub fn load_from(path: impl AsRef<Path>, threads: NonZeroUsize) -> Result<Self> {
        Ok(Self::new(loaded::table(Some(path.as_ref()))?, threads))
    }

    fn new(table: Table, threads: NonZeroUsize) -> Self {
        let most = table.set_local_threads.map_or(NonZeroUsize::MIN, |_| threads);
        let threads = Threads { set_local: table.set_local_threads, openmp: table.openmp, most };
        Self {
            info: BackendInfo::new(table.release.version, table.release.processor, Some(most)),
            f32: Kernels { blas: table.f32, threads },
            f64: Kernels { blas: table.f64, threads },
            f16: HalfKernels { gemm: table.f16_gemm, threads },
            bf16: HalfKernels { gemm: Some(table.bf16_gemm), threads },
        }
    }
}

impl Backend for MklBackend {
    every_type!("mkl", |self| {
        f32 => Some(&self.f32),
        f64 => Some(&self.f64),
        f16 => Some(&self.f16),
        bf16 => Some(&self.bf16),
    });

    fn info(&self) -> BackendInfo {
        self.info.clone()
    }
}

impl fmt::Debug for MklBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MklBackend").field(&self.info).finish()
    }
}
