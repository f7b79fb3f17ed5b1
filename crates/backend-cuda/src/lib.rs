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
//! - On a stream of the caller's it keeps no scratch between calls, and refuses whatever would spoil a graph's capture.
//! - Every layout, type and option runs on the device. What cuBLAS cannot address is copied to scratch first, and what
//!   it does not promise to compute by the contract goes to a kernel.
//! - Each pass of a convolution is a correlation, which unfolds tiles of its input into bounded scratch for cuBLAS, or
//!   with few filters is one kernel.
//! - Kernels ship as PTX, so no toolkit is needed. The driver compiles those of an element type at their first use.

mod conv;
mod correlation;
mod gemm;
mod kernels;
mod level1;
mod pool;
mod quantised;
mod rows;
mod runtime;

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use polyblas_backend::exhaustive::Options;
use polyblas_backend::{
    Backend, BackendInfo, Buffer, Element, Error, ErrorKind, Memory, Ops, Plan, Result, Value,
    every_op, every_type,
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

    /// The backend on a `CUcontext` and a `CUstream` of the caller's. The stream may be null, `CU_STREAM_LEGACY` or
    /// `CU_STREAM_PER_THREAD`.
    ///
    /// Its calls may be captured into a graph. During a capture, what would have to wait or allocate a buffer fails as
    /// [`ErrorKind::Unsupported`] and leaves the capture intact. This constructor must come before the capture.
    ///
    /// # Safety
    /// - The stream must be of the context. Both must outlive the backend, its clones and its buffers.
    /// - The backend, and each buffer that a captured call used, must outlive the launches of that graph. A buffer
    ///   of its own that is dropped during the capture lasts as long as the backend.
    /// - With `CU_STREAM_PER_THREAD`, each call goes to the calling thread's stream. So give each thread a backend of its
    ///   own, or have one thread's work finish before another uses or drops the backend or its buffers.
    pub unsafe fn on_stream(context: *mut c_void, stream: *mut c_void) -> Result<Self> {
        if context.is_null() {
            return Err(Error::new(ErrorKind::InvalidArgument, "the CUDA context is null"));
        }
        // SAFETY: the handles belong together, and outlive every holder of the device.
        Self::new(unsafe { Device::on_stream(context, stream) })
    }

    /// `len` elements of the caller's at a `CUdeviceptr`, as a buffer in this backend's memory. It makes no call to the
    /// driver, and the buffer never clears or frees them. A null or misaligned address is an error.
    ///
    /// # Safety
    /// - The elements must be allocated in the backend's context until all the work that uses the buffer is done.
    /// - Other work that writes them, or reads them while they are an output here, must be ordered with the backend's
    ///   stream. Work on the stream that was given to [`on_stream`](Self::on_stream) is.
    /// - An output must not overlap another operand of its call, as it could through a second buffer.
    pub unsafe fn buffer_at<T: Value>(&self, address: u64, len: usize) -> Result<Buffer<T>> {
        // SAFETY: it has these same conditions.
        unsafe { self.memory.buffer_at(address, len) }
    }

    /// The ordinal of its device.
    pub fn ordinal(&self) -> usize {
        self.device().properties().ordinal
    }

    fn open(choice: Choice) -> Result<Self> {
        Self::new(choice.open())
    }

    fn new(opened: Result<Device>) -> Result<Self> {
        let device = opened.map_err(|error| Error::new(ErrorKind::BackendUnavailable, error))?;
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
        Options { batch: true, epilogue: true, packed: true, half_factors: true, indices: true, activations: true, adaptive: true, quantised: true },
        |self, op| {
            gemm => gemm::check_sizes(op).map(|()| Plan::new(self, op)),
            pool | pool_backward => pool::check_sizes(op.geometry()).map(|()| Plan::new(self, op)),
            copy | convert | scal | fill | axpy | dot | stats | activate | softmax | norm => Ok(Plan::new(self, op)),
            conv | conv_backward_data | conv_backward_weights => Ok(Plan::new(self, op)),
        }
    );
}
