//! The rust backend as a user of the backend traits sees it, on every instruction set that this CPU has.

mod conformance;
mod gemm;
mod operands;
mod random;
mod threads;

use std::num::NonZeroUsize;

use polyblas_rust::{Isa, RustBackend};

fn backend(isa: Isa, threads: usize) -> RustBackend {
    RustBackend::with_isa(isa, NonZeroUsize::new(threads).unwrap()).unwrap()
}
