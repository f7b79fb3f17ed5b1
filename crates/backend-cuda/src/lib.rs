//! The CUDA backend of polyblas: cuBLAS and its own kernels, on buffers that stay on the device.
//!
//! It has not yet run on a GPU. It is tested on stand-ins for the driver and cuBLAS, which run its kernels on the host.
//!
//! # Design
//!
//! - The driver and cuBLAS, of CUDA 12 or 13, load at run time, and every function is looked up before the first call.
//!   The bindings are this crate's own. cudarc's hold one cuBLAS for the process, chosen by file name alone, and do not
//!   build beside an `nvcc` that is newer than they are.
//! - A backend has one stream in its device's primary context, which it makes current only for the length of a call.
//!   Calls queue work and return; dot, stats, transfers and `synchronize` wait.
//! - Every layout, type and option runs on the device. What cuBLAS cannot address is copied to scratch first, and what
//!   it does not promise to compute by the contract goes to a kernel.
//! - Kernels ship as PTX, so no toolkit is needed. The driver compiles those of an element type at their first use.

mod gemm;
mod kernels;
mod level1;
mod pool;
mod runtime;

use std::fmt;
use std::sync::Arc;

use polyblas_backend::exhaustive::Options;
use polyblas_backend::{
    Backend, BackendInfo, Element, Error, ErrorKind, Memory, Ops, Plan, Result, every_op,
    every_type,
};

use crate::runtime::{Choice, Device, DeviceMemory};

/// The backend named `cuda`, on one device. Register it on an engine to choose the device.
///
/// Clones share one stream and one memory, so engines that hold them can use each other's buffers. Backends that were
/// loaded separately cannot, even on one device.
///
/// The constructors fail with [`ErrorKind::BackendUnavailable`], and say what is missing.
#[derive(Clone)]
pub struct CudaBackend {
    memory: DeviceMemory,
}

impl CudaBackend {
    /// The backend on the first device that can be used. It passes over those that are too old for the kernels
    /// or for the cuBLAS that is installed, or are held by another process in exclusive mode.
    pub fn load() -> Result<Self> {
        Self::open(Choice::First)
    }

    /// The backend on the device with this ordinal, counting from 0 among those that `CUDA_VISIBLE_DEVICES` shows.
    pub fn on_device(ordinal: usize) -> Result<Self> {
        Self::open(Choice::Ordinal(ordinal))
    }

    /// The backend on the device with the most free memory, of those that [`load`](Self::load) could use.
    pub fn with_most_free_memory() -> Result<Self> {
        Self::open(Choice::MostFreeMemory)
    }

    /// The ordinal of its device.
    pub fn ordinal(&self) -> usize {
        self.device().properties().ordinal
    }

    fn open(choice: Choice) -> Result<Self> {
        let device =
            choice.open().map_err(|error| Error::new(ErrorKind::BackendUnavailable, error))?;
        Ok(Self { memory: DeviceMemory(Arc::new(device)) })
    }

    fn device(&self) -> &Device {
        &self.memory.0
    }
}

impl fmt::Debug for CudaBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaBackend({})", self.device().properties())
    }
}

impl Backend for CudaBackend {
    every_type!("cuda", |self| {
        f32 | f64 | f16 | bf16 => Some(self.device()),
    });

    fn info(&self) -> BackendInfo {
        let device = self.device();
        BackendInfo::new(device.versions(), device.properties().to_string(), None)
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(&self.memory)
    }
}

impl<T: Element> Ops<T> for Device {
    every_op!(
        T,
        Options { batch: true, epilogue: true, packed: true, half_factors: true, indices: true },
        |self, op| {
            gemm => gemm::check_sizes(op).map(|()| Plan::new(self, op)),
            copy | convert | scal | fill | axpy | dot | stats | pool | pool_backward => Ok(Plan::new(self, op)),
        }
    );
}
