//! The C functions, types and constants of the driver and cuBLAS that this crate uses, under NVIDIA's names.
//!
//! They are the same in CUDA 12 and 13. Enums are integers, because a newer library may give values that are not known.
#![allow(non_camel_case_types, non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_longlong, c_uint, c_void};

use libloading::Library;
use polyblas_backend::Result;

macro_rules! handles {
    ($($handle:ident: $target:ident),*) => {$(
        #[repr(C)]
        pub struct $target([u8; 0]);
        pub type $handle = *mut $target;
    )*};
}
handles!(CUcontext: CUctx_st, CUstream: CUstream_st, CUevent: CUevent_st, CUmodule: CUmod_st, CUfunction: CUfunc_st);
handles!(CUmemoryPool: CUmemPoolHandle_st, cublasHandle_t: cublasContext);

pub type CUdevice = c_int;
pub type CUdeviceptr = u64;
pub type CUresult = c_int;
pub type CUdevice_attribute = c_int;
pub type CUmemPool_attribute = c_int;
pub type CUstreamCaptureMode = c_int;
pub type CUstreamCaptureStatus = c_int;
pub type cublasStatus_t = c_int;
pub type cublasMath_t = c_int;
pub type cublasOperation_t = c_int;
pub type cublasComputeType_t = c_int;
pub type cublasGemmAlgo_t = c_int;
pub type cudaDataType = c_int;
pub type libraryPropertyType = c_int;

/// The stream that the null handle stands for.
pub const CU_STREAM_LEGACY: CUstream = std::ptr::without_provenance_mut(1);

#[derive(Default)]
#[repr(C)]
pub struct CUmemPoolProps {
    pub allocType: c_int,
    pub handleTypes: c_int,
    /// Its type, and the device's ordinal.
    pub location: [c_int; 2],
    /// All must be 0.
    pub rest: [u64; 9],
}

macro_rules! constants {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: c_int = $value;)*
        #[cfg(test)]
        const CONSTANTS: &[(&str, c_int)] = &[$((stringify!($name), $name)),*];
    };
}
constants! {
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,
    CU_EVENT_DEFAULT = 0,
    CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    CU_MEM_LOCATION_TYPE_DEVICE = 1,
    CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    CU_STREAM_CAPTURE_STATUS_NONE = 0,
    CU_STREAM_NON_BLOCKING = 1,
    CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_32F_PEDANTIC = 69,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
    CUBLAS_COMPUTE_64F = 70,
    CUBLAS_COMPUTE_64F_PEDANTIC = 71,
    CUBLAS_GEMM_DEFAULT = -1,
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16,
    CUBLAS_OP_N = 0,
    CUBLAS_OP_T = 1,
    CUBLAS_STATUS_NOT_INITIALIZED = 1,
    CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7,
    CUBLAS_STATUS_ARCH_MISMATCH = 8,
    CUBLAS_STATUS_MAPPING_ERROR = 11,
    CUBLAS_STATUS_EXECUTION_FAILED = 13,
    CUBLAS_STATUS_INTERNAL_ERROR = 14,
    CUBLAS_STATUS_NOT_SUPPORTED = 15,
    CUDA_R_32F = 0,
    CUDA_R_64F = 1,
    CUDA_R_16F = 2,
    CUDA_R_16BF = 14,
    MAJOR_VERSION = 0,
    MINOR_VERSION = 1,
    PATCH_LEVEL = 2,
}

/// Defines a library with all its functions found. Each is a field, and a method that turns its status into an error.
macro_rules! library {
    ($table:ident -> $status:ty { $($name:ident $(or $newer:ident)? ($($argument:ident: $type:ty),*);)* }) => {
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($type),*) -> $status,)*
            _library: Library,
        }

        impl $table {
            #[cfg(test)]
            const DECLARATIONS: &[tests::Declaration] = &[$(tests::Declaration {
                name: stringify!($name),
                status: stringify!($status),
                parameters: &[$((stringify!($type), size_of::<$type>())),*],
            }),*];

            /// Fails with the name of a function that `library` lacks.
            pub fn new(library: Library) -> Result<Self, &'static str> {
                $(
                    let $name = [$(stringify!($newer),)? stringify!($name)]
                        .into_iter()
                        // SAFETY: the field has the type that NVIDIA declares, and is dropped with the library.
                        .find_map(|name| unsafe { library.get(name) }.ok().map(|symbol| *symbol))
                        .ok_or(stringify!($name))?;
                )*
                Ok(Self { $($name,)* _library: library })
            }

            $(
                #[allow(dead_code, reason = "the function that describes errors is called through its field")]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                    // SAFETY: the library is loaded, and this method has the preconditions of the C function.
                    match unsafe { (self.$name)($($argument),*) } {
                        0 => Ok(()),
                        status => Err(self.failure(stringify!($name), status)),
                    }
                }
            )*
        }
    };
}

library!(Driver -> CUresult {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorString(error: CUresult, text: *mut *const c_char);

    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxGetDevice(device: *mut CUdevice);

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamSynchronize(stream: CUstream);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventElapsedTime or cuEventElapsedTime_v2(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuEventDestroy_v2(event: CUevent);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    cuMemPoolDestroy(pool: CUmemoryPool);
    cuMemAllocFromPoolAsync(address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream);
    cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);

    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: CUfunction, threads: c_int, shared_bytes: usize
    );
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
});

library!(Cublas -> cublasStatus_t {
    cublasGetProperty(property: libraryPropertyType, value: *mut c_int);
    cublasCreate_v2(handle: *mut cublasHandle_t);
    cublasSetStream_v2(handle: cublasHandle_t, stream: CUstream);
    cublasSetMathMode(handle: cublasHandle_t, mode: cublasMath_t);
    cublasDestroy_v2(handle: cublasHandle_t);

    cublasSscal_v2(handle: cublasHandle_t, n: c_int, alpha: *const f32, x: *mut f32, incx: c_int);
    cublasDscal_v2(handle: cublasHandle_t, n: c_int, alpha: *const f64, x: *mut f64, incx: c_int);
    cublasSaxpy_v2(
        handle: cublasHandle_t, n: c_int, alpha: *const f32, x: *const f32, incx: c_int, y: *mut f32, incy: c_int
    );
    cublasDaxpy_v2(
        handle: cublasHandle_t, n: c_int, alpha: *const f64, x: *const f64, incx: c_int, y: *mut f64, incy: c_int
    );
    cublasSdot_v2(
        handle: cublasHandle_t, n: c_int, x: *const f32, incx: c_int, y: *const f32, incy: c_int, sum: *mut f32
    );
    cublasDdot_v2(
        handle: cublasHandle_t, n: c_int, x: *const f64, incx: c_int, y: *const f64, incy: c_int, sum: *mut f64
    );
    cublasGemmEx(
        handle: cublasHandle_t, op_a: cublasOperation_t, op_b: cublasOperation_t, m: c_int, n: c_int, k: c_int,
        alpha: *const c_void, a: *const c_void, a_type: cudaDataType, lda: c_int,
        b: *const c_void, b_type: cudaDataType, ldb: c_int,
        beta: *const c_void, c: *mut c_void, c_type: cudaDataType, ldc: c_int,
        compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t
    );
    cublasGemmStridedBatchedEx(
        handle: cublasHandle_t, op_a: cublasOperation_t, op_b: cublasOperation_t, m: c_int, n: c_int, k: c_int,
        alpha: *const c_void, a: *const c_void, a_type: cudaDataType, lda: c_int, a_stride: c_longlong,
        b: *const c_void, b_type: cudaDataType, ldb: c_int, b_stride: c_longlong,
        beta: *const c_void, c: *mut c_void, c_type: cudaDataType, ldc: c_int, c_stride: c_longlong,
        batch: c_int, compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t
    );
});

#[cfg(test)]
mod tests;
