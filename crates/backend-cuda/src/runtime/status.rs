//! The driver's and cuBLAS's status codes, as errors.

use std::ffi::CStr;
use std::fmt::Display;
use std::ptr;

use polyblas_backend::{Error, ErrorKind};

use super::sys::{self, CUresult, Cublas, Driver, cublasStatus_t};

/// The codes after which, by `cuda.h` of CUDA 13.2, all CUDA work in the process fails.
const FATAL: [CUresult; 13] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

impl Driver {
    pub(super) fn failure(&self, function: &str, code: CUresult) -> Error {
        let mut text = ptr::null();
        // SAFETY: the driver sets `text` to a static string, or to null for a code that it does not know.
        let cause = unsafe {
            (self.cuGetErrorString)(code, &mut text);
            if text.is_null() { c"no description" } else { CStr::from_ptr(text) }
        };
        let outlook = match FATAL.contains(&code) {
            true => {
                "; this can be the fault of an earlier call, and CUDA cannot be used again in this process"
            }
            false => "",
        };
        let cause = format!("{} (CUDA error {code}){outlook}", cause.to_string_lossy());
        failure(function, &cause, code == sys::CUDA_ERROR_OUT_OF_MEMORY)
    }
}

impl Cublas {
    pub(super) fn failure(&self, function: &str, status: cublasStatus_t) -> Error {
        macro_rules! name_among {
        ($($name:ident),*) => {
            match status {
                $(sys::$name => stringify!($name).to_string(),)*
                unknown => format!("cuBLAS status {unknown}"),
            }
        };
    }
        let name = name_among!(
            CUBLAS_STATUS_NOT_INITIALIZED,
            CUBLAS_STATUS_ALLOC_FAILED,
            CUBLAS_STATUS_INVALID_VALUE,
            CUBLAS_STATUS_ARCH_MISMATCH,
            CUBLAS_STATUS_MAPPING_ERROR,
            CUBLAS_STATUS_EXECUTION_FAILED,
            CUBLAS_STATUS_INTERNAL_ERROR,
            CUBLAS_STATUS_NOT_SUPPORTED
        );
        failure(function, &name, status == sys::CUBLAS_STATUS_ALLOC_FAILED)
    }
}

fn failure(function: &str, cause: &str, is_out_of_memory: bool) -> Error {
    let kind = match is_out_of_memory {
        true => ErrorKind::OutOfMemory,
        false => ErrorKind::ExecutionFailed,
    };
    Error::new(kind, format_args!("{} failed: {cause}", function.trim_end_matches("_v2")))
}

pub(super) fn unavailable(reason: impl Display) -> Error {
    Error::new(ErrorKind::BackendUnavailable, reason)
}
