//! Matrix products.
//!
//! From the outside in: `batch` turns a call into products, unless `small` takes it straight to a kernel. `plan` chooses
//! how to compute one. `threads` cuts it into tasks, and `staging` sums in scratch what cannot be summed in C. The
//! drivers, `blocked`, `thin` and `int8`, take blocks of B from a source in `panels`, and call `kernels` through their record.
//! The drivers are safe code on the types of `matrix`, and are compiled once for all types and instruction sets.

mod batch;
mod blocked;
mod blocks;
mod int8;
mod kernels;
mod matrix;
mod panels;
mod partition;
mod plan;
mod product;
mod small;
mod staging;
#[cfg(test)]
mod tests;
mod thin;
mod threads;

use polyblas_backend::{Args, Element, Gemm, Kernel, Result};

pub(crate) use self::batch::Batch;
pub(crate) use self::kernels::{
    Finish, KernelRecord, PatchTiles, Patches, Row, Run, Small, finish, small,
};
pub(crate) use self::matrix::{Layout, Matrix};
pub(crate) use self::product::Epilogue;
pub(crate) use self::small::tiny;
use crate::cpu::Cpu;
use crate::simd::Vector;

impl<V: Vector, T: Element<Scalar = V::Scalar>> Kernel<Gemm, T> for Cpu<V, T> {
    fn run(&self, mut args: Args<'_, Gemm, T>) -> Result<()> {
        // SAFETY: holding `self` proves the instruction set, and the product is that of the views.
        match tiny(&mut args, |product| unsafe { small::<V>(product) }) {
            Some(()) => Ok(()),
            // SAFETY: holding `self` proves the instruction set of the small kernel.
            None => unsafe { batch::multiply(args, &self.gemm, small::<V>, &self.workers) },
        }
    }

    fn kernel_name(&self, op: &Gemm) -> Option<&'static str> {
        Some(Batch::of::<T>(op).kernel_name(&self.gemm))
    }
}
