//! Which arithmetic cuBLAS is asked for, given the environment variables that would lower it.

use std::{env, fmt};

use polyblas_backend::exhaustive::Float;

use super::sys::{self, cublasComputeType_t};

/// For each type, a variable that is set and lets cuBLAS give its usual compute type other arithmetic.
///
/// The pedantic compute types keep to standard arithmetic. They forgo tensor cores, so they are not the default.
#[derive(Clone, Copy)]
pub(super) struct Overrides {
    f32: Option<&'static str>,
    f64: Option<&'static str>,
}

impl Overrides {
    pub fn from_environment() -> Self {
        let first_set = |names: &[&'static str]| {
            names.iter().copied().find(|name| env::var_os(name).is_some_and(|value| value != "0"))
        };
        Self {
            f32: first_set(&["NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION"]),
            f64: first_set(&["CUBLAS_EMULATE_DOUBLE_PRECISION"]),
        }
    }

    pub fn compute_type(self, factors: Float, tf32: bool) -> cublasComputeType_t {
        match factors {
            Float::F32 if tf32 => sys::CUBLAS_COMPUTE_32F_FAST_TF32,
            Float::F32 if self.f32.is_some() => sys::CUBLAS_COMPUTE_32F_PEDANTIC,
            // TF32 holds every value of the halves.
            Float::F32 | Float::F16 | Float::Bf16 => sys::CUBLAS_COMPUTE_32F,
            Float::F64 if self.f64.is_some() => sys::CUBLAS_COMPUTE_64F_PEDANTIC,
            Float::F64 => sys::CUBLAS_COMPUTE_64F,
        }
    }
}

/// What follows the backend's versions, which is nothing unless a variable is set.
impl fmt::Display for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (dtype, variable) in [("f32", self.f32), ("f64", self.f64)] {
            if let Some(variable) = variable {
                write!(f, ", pedantic {dtype} because of {variable}")?;
            }
        }
        Ok(())
    }
}
