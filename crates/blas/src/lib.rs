//! `libpolyblas_blas.so`: s/d gemm, batched gemm, syrk, gemv, copy, scal, axpy and dot under their CBLAS and Fortran
//! names, with 32-bit and 64-bit integers, for Linux.
//!
//! Preload it, and an unchanged program runs those calls on polyblas, where they can be traced and guarded.
//! `docs/drop-in-blas.md` is the manual.
//!
//! # Design
//!
//! - Netlib's reference BLAS defines the behaviour, down to zero increments and the numbers that `xerbla` is given.
//! - All arithmetic is the engine's, so the trace and the guard see all of it. Each routine calls a handle that is
//!   labelled with its plain name. Only LAPACK's short strided copies and axpys skip it, and only while nothing watches.
//! - Nothing runs when the library is loaded, since every shell that the program starts loads it too.
//! - No call waits for another. A forked child drops the parent's engine unused, and starts its own on one thread.
//! - It exports the routines and nothing else: not even `xerbla`, which would change what the rest of BLAS does.
//! - C cannot be told of a failure, so a failure aborts. A program never goes on with output that was not computed.
#![cfg(target_os = "linux")]

mod arguments;
mod batch;
mod exports;
mod limits;
mod overlap;
mod products;
mod routine;
mod runtime;
mod syrk;
mod vectors;
mod xerbla;

pub use exports::*;
