//! An activation as an op of its own. Its kernel is the one that finishes products.

use std::mem::MaybeUninit;

use polyblas_backend::{Activate, Args, Element, Kernel, Result};

use super::Level1;
use super::lines::Lines;
use crate::block::{CopyCode, Strided, untyped_copy};
use crate::gemm::{Finish, finish};
use crate::simd::{Vector, is_half};

/// The elements that pass through the stack at a time, if they are halves or strided.
const STAGED: usize = 1024;

pub(super) struct ActivateKernels {
    finish: unsafe fn(&Finish),
    /// To the scalar type, and back.
    load: CopyCode,
    store: CopyCode,
}

impl ActivateKernels {
    pub fn new<V: Vector, T: Element>() -> Self {
        let (load, store) = (untyped_copy::<V, T, V::Scalar>, untyped_copy::<V, V::Scalar, T>);
        Self { finish: finish::<V>, load, store }
    }
}

impl<T: Element> Kernel<Activate, T> for Level1<T> {
    fn run(&self, mut args: Args<'_, Activate, T>) -> Result<()> {
        let (op, y) = (args.op(), args.y().host()?.as_mut_ptr());
        let x = args.x().map(|x| x.host()).transpose()?.map_or(y.cast_const(), |x| x.as_ptr());
        let (ActivateKernels { finish, load, store }, activation) =
            (&self.activate, op.activation().exhaustive());
        let job = |sums, c, rows, cols| Finish { rows, cols, sums, c, bias: None, activation };
        Lines::new(x, op.x().unwrap_or(op.y()), y, op.y()).for_each_band(
            &self.workers,
            &|x, y, rows, len| {
                if !is_half::<T>() && x.col_stride == 1 && y.col_stride == 1 {
                    // SAFETY: `self` proves the instruction set. The band is dense rows of scalars, and no other task has it.
                    return unsafe { finish(&job(*x, *y, rows, len)) };
                }
                let (mut staged, width) =
                    (MaybeUninit::<[T::Scalar; STAGED]>::uninit(), len.min(STAGED));
                for row in (0..rows).step_by(STAGED / width) {
                    for col in (0..len).step_by(width) {
                        let (rows, cols) =
                            ((rows - row).min(STAGED / width), (len - col).min(width));
                        let staged = Strided::row_major(staged.as_mut_ptr().cast(), cols);
                        // SAFETY: the block lies within the band and fits the array, which is written before it is read.
                        unsafe {
                            load(&x.cast::<T>().from(row, col).cast(), &staged, rows, cols);
                            finish(&job(staged, staged, 1, rows * cols));
                            store(&staged, &y.cast::<T>().from(row, col).cast(), rows, cols);
                        }
                    }
                }
            },
        )
    }
}
