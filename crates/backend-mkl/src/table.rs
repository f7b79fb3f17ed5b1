//! The MKL functions that the kernels call, in their LP64 form.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null;

use cblas_sys::{CBLAS_LAYOUT, CBLAS_TRANSPOSE};
use polyblas_backend::Decline;
use polyblas_vendor::OpenMp;

/// The first release with every function that is not optional here, and a name for its library that has a version.
const OLDEST_YEAR: c_int = 2021;

/// `cblas_?gemm` on factors of `F` and a result of `S`.
#[rustfmt::skip]
pub(crate) type GemmFn<F, S> = unsafe extern "C" fn(
    layout: CBLAS_LAYOUT, trans_a: CBLAS_TRANSPOSE, trans_b: CBLAS_TRANSPOSE, m: c_int, n: c_int, k: c_int,
    alpha: S, a: *const F, lda: c_int, b: *const F, ldb: c_int, beta: S, c: *mut S, ldc: c_int,
);

/// `cblas_?gemm_batch_strided`
#[rustfmt::skip]
pub(crate) type GemmBatchFn<S> = unsafe extern "C" fn(
    layout: CBLAS_LAYOUT, trans_a: CBLAS_TRANSPOSE, trans_b: CBLAS_TRANSPOSE, m: c_int, n: c_int, k: c_int,
    alpha: S, a: *const S, lda: c_int, step_a: c_int, b: *const S, ldb: c_int, step_b: c_int,
    beta: S, c: *mut S, ldc: c_int, step_c: c_int, batch: c_int,
);

/// `MKL_Set_Num_Threads_Local`, which returns the calling thread's last setting.
pub(crate) type SetThreadsFn = unsafe extern "C" fn(c_int) -> c_int;

/// `MKL_Get_Version`
pub(crate) type VersionFn = unsafe extern "C" fn(*mut RawVersion);

/// The functions on one type.
#[derive(Clone, Copy)]
pub(crate) struct Blas<S> {
    pub gemm: GemmFn<S, S>,
    pub gemm_batch: GemmBatchFn<S>,
    pub copy: unsafe extern "C" fn(c_int, *const S, c_int, *mut S, c_int),
    pub scal: unsafe extern "C" fn(c_int, S, *mut S, c_int),
    pub axpy: unsafe extern "C" fn(c_int, S, *const S, c_int, *mut S, c_int),
    pub dot: unsafe extern "C" fn(c_int, *const S, c_int, *const S, c_int) -> S,
}

/// One MKL.
pub(crate) struct Table {
    pub release: Release,
    pub f32: Blas<f32>,
    pub f64: Blas<f64>,
    /// Older releases lack it.
    pub f16_gemm: Option<GemmFn<u16, f32>>,
    pub bf16_gemm: GemmFn<u16, f32>,
    /// `None` if it is sequential.
    pub set_local_threads: Option<SetThreadsFn>,
    /// `None` if it has other threads, or keeps its runtime out of reach.
    pub openmp: Option<OpenMp>,
}

/// `MKLVersion`
#[repr(C)]
pub(crate) struct RawVersion {
    year: c_int,
    minor: c_int,
    update: c_int,
    /// Padding in older releases.
    patch: c_int,
    status: *const c_char,
    build: *const c_char,
    processor: *const c_char,
    platform: *const c_char,
}

/// A release that is new enough.
pub(crate) struct Release {
    pub version: String,
    /// The processors that its chosen kernels are for.
    pub processor: String,
}

impl Release {
    /// # Safety
    /// `get_version` must be MKL's.
    pub unsafe fn read(get_version: VersionFn) -> Result<Self, String> {
        let (status, build, processor, platform) = (null(), null(), null(), null());
        let mut raw = RawVersion {
            year: 0,
            minor: 0,
            update: 0,
            patch: 0,
            status,
            build,
            processor,
            platform,
        };
        // SAFETY: the struct has MKL's layout.
        unsafe { get_version(&mut raw) };
        let version = format!("{}.{}", raw.year, raw.update);
        if raw.year < OLDEST_YEAR {
            return Err(format!("it is version {version}, and {OLDEST_YEAR} or later is needed"));
        }
        // SAFETY: MKL's strings are static and terminated.
        let processor =
            (!raw.processor.is_null()).then(|| unsafe { CStr::from_ptr(raw.processor) });
        let processor = processor.unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { version, processor })
    }
}

/// A size or stride as MKL takes it.
pub(crate) fn int(value: impl TryInto<c_int>) -> Result<c_int, Decline> {
    // The lowest value has no negation, which BLAS takes of a negative increment.
    let value = value.try_into().ok().filter(|&value| value != c_int::MIN);
    value.ok_or(Decline::Because("a size or stride does not fit MKL's 32-bit integers"))
}
