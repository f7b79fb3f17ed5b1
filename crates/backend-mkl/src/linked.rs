//! The table of the sequential LP64 MKL that intel-mkl-src links in.

use std::ffi::c_int;

use cblas_sys::{CBLAS_LAYOUT, CBLAS_TRANSPOSE};
use intel_mkl_src as _;
use polyblas_backend::{Error, ErrorKind, Result};

use crate::table::{Blas, RawVersion, Release, Table};

/// Declares MKL's extensions of gemm, which cblas-sys lacks.
macro_rules! extensions {
    (batched: $($batched:ident($scalar:ty)),*; half: $($half:ident),*) => {
        unsafe extern "C" {
            $(fn $batched(
                layout: CBLAS_LAYOUT, trans_a: CBLAS_TRANSPOSE, trans_b: CBLAS_TRANSPOSE, m: c_int, n: c_int, k: c_int,
                alpha: $scalar, a: *const $scalar, lda: c_int, step_a: c_int, b: *const $scalar, ldb: c_int,
                step_b: c_int, beta: $scalar, c: *mut $scalar, ldc: c_int, step_c: c_int, batch: c_int,
            );)*
            $(fn $half(
                layout: CBLAS_LAYOUT, trans_a: CBLAS_TRANSPOSE, trans_b: CBLAS_TRANSPOSE, m: c_int, n: c_int, k: c_int,
                alpha: f32, a: *const u16, lda: c_int, b: *const u16, ldb: c_int, beta: f32, c: *mut f32, ldc: c_int,
            );)*
        }
    };
}
extensions! {
    batched: cblas_sgemm_batch_strided(f32), cblas_dgemm_batch_strided(f64);
    half: cblas_gemm_f16f16f32, cblas_gemm_bf16bf16f32
}

unsafe extern "C" {
    fn MKL_Get_Version(version: *mut RawVersion);
}

pub(crate) fn table() -> Result<Table> {
    // SAFETY: it is MKL's function.
    let release = unsafe { Release::read(MKL_Get_Version) }.map_err(|fault| {
        Error::new(ErrorKind::BackendUnavailable, fault).context("the linked MKL")
    })?;
    Ok(Table {
        release,
        f32: Blas {
            gemm: cblas_sys::cblas_sgemm,
            gemm_batch: cblas_sgemm_batch_strided,
            copy: cblas_sys::cblas_scopy,
            scal: cblas_sys::cblas_sscal,
            axpy: cblas_sys::cblas_saxpy,
            dot: cblas_sys::cblas_sdot,
        },
        f64: Blas {
            gemm: cblas_sys::cblas_dgemm,
            gemm_batch: cblas_dgemm_batch_strided,
            copy: cblas_sys::cblas_dcopy,
            scal: cblas_sys::cblas_dscal,
            axpy: cblas_sys::cblas_daxpy,
            dot: cblas_sys::cblas_ddot,
        },
        f16_gemm: Some(cblas_gemm_f16f16f32),
        bf16_gemm: cblas_gemm_bf16bf16f32,
        set_local_threads: None,
        openmp: None,
    })
}
