//! The exported routines, as values.

use std::fmt;

use polyblas::Scalar;
use polyblas::backend::exhaustive::Float;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Gemm,
    GemmBatch,
    GemmBatchStrided,
    Syrk,
    Gemv,
    Copy,
    Scal,
    Axpy,
    Dot,
}

const KINDS: [&str; 9] =
    ["gemm", "gemm_batch", "gemm_batch_strided", "syrk", "gemv", "copy", "scal", "axpy", "dot"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interface {
    Fortran,
    Cblas,
}

/// One routine in one interface. `Display` is its plain name.
#[derive(Clone, Copy)]
pub(crate) struct Routine(usize);

impl Routine {
    pub const COUNT: usize = KINDS.len() * 4;

    #[inline]
    pub fn new<T: Scalar>(kind: Kind, interface: Interface) -> Self {
        let precision = const {
            match T::FLOAT {
                Float::F32 => 0,
                Float::F64 => 1,
                Float::F16 | Float::Bf16 => panic!("no routine is exported for this type"),
            }
        };
        Self(kind as usize * 4 + precision * 2 + interface as usize)
    }

    pub fn from_index(index: usize) -> Self {
        Self(index)
    }

    /// Less than [`COUNT`](Self::COUNT).
    #[inline]
    pub fn index(self) -> usize {
        self.0
    }

    pub fn interface(self) -> Interface {
        [Interface::Fortran, Interface::Cblas][self.0 % 2]
    }

    /// The name in either interface, without its decoration: `sgemm`.
    pub fn stem(self) -> String {
        [["s", "d"][self.0 / 2 % 2], KINDS[self.0 / 4]].concat()
    }
}

impl fmt::Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.interface() {
            Interface::Fortran => write!(f, "{}_", self.stem()),
            Interface::Cblas => write!(f, "cblas_{}", self.stem()),
        }
    }
}
