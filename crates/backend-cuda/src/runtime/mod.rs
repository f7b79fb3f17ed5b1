//! The driver and cuBLAS behind safe functions.

mod context;
mod cublas;
mod device;
mod heap;
mod library;
mod memory;
mod module;
mod precision;
mod region;
mod select;
mod status;
mod sys;

pub(crate) use cublas::{Product, Vector, blas_order};
pub(crate) use device::{Device, Session};
pub(crate) use memory::DeviceMemory;
pub(crate) use module::{Entry, THREADS, WARP, Width};
pub(crate) use region::{Matrices, Region, Slice, Tensor};
pub(crate) use select::Choice;
