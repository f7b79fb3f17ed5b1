//! Matrix products.
//!
//! From the outside in: this file turns a call into raw [`Product`]s, and runs small ones at once. `share` cuts a
//! product into tasks, which `partition` lays over C. `path` chooses an algorithm, whose driver is in `blocked` or
//! `thin`. The drivers cover C through `sweep` and `grid`, which call `kernels`, with block sizes from
//! `tuning`.

mod blocked;
mod grid;
mod kernels;
mod partition;
mod path;
mod product;
mod share;
mod small;
mod sweep;
mod thin;
mod tuning;

use polyblas_backend::exhaustive::FactorType;
use polyblas_backend::{
    Args, BiasAxis, Element, Gemm, Kernel, MatLayout, MatRef, Result, Scalar, bf16, f16,
};

use self::kernels::Kernels;
pub(crate) use self::kernels::{Small, small};
use self::product::{Matrix, Panels, Product};
use self::share::Team;
use self::small::if_small;
pub(crate) use self::small::tiny;
use self::tuning::WORK_PER_THREAD;
use crate::block::Strided;
use crate::cpu::Cpu;
use crate::pieces::Pieces;
use crate::simd::Vector;
use crate::workers::{Shared, Workers};

impl<V: Vector, T: Element<Scalar = V::Scalar>> Kernel<Gemm, T> for Cpu<V, T> {
    fn run(&self, mut args: Args<'_, Gemm, T>) -> Result<()> {
        // SAFETY: holding `self` proves the instruction set, and the product is that of the views.
        match tiny(&mut args, |product| unsafe { small::<V>(product) }) {
            Some(()) => Ok(()),
            None => self.multiply(args),
        }
    }
}

impl<V: Vector, T: Element<Scalar = V::Scalar>> Cpu<V, T> {
    #[inline(never)]
    fn multiply(&self, mut args: Args<'_, Gemm, T>) -> Result<()> {
        // SAFETY: holding `self` proves the instruction set, and `args` borrows the operands.
        unsafe { Batch::new(&mut args)?.multiply(const { &Kernels::new::<V>() }, &self.workers) }
    }
}

/// The products of one call.
struct Batch<S> {
    first: Product<S>,
    count: usize,
    /// From one product to the next, in A, B and C.
    strides: [isize; 3],
    /// The first product as the kernel for small ones takes it, and the strides that go with that.
    small: Option<(Small<S>, [isize; 3])>,
}

/// The first matrix at `ptr`. An axis of length 1 gets the stride that makes it dense.
fn matrix<E: Element>(ptr: *const E, layout: &MatLayout) -> Matrix {
    let stride = |len, stride| if len <= 1 { 1 } else { stride };
    let (row_stride, col_stride) =
        (stride(layout.rows(), layout.row_stride()), stride(layout.cols(), layout.col_stride()));
    Matrix { at: Strided { ptr: ptr.cast_mut().cast(), row_stride, col_stride }, float: E::FLOAT }
}

fn input<E: Element>(view: Result<MatRef<'_, E>>) -> Result<Matrix> {
    view?.host().map(|view| matrix(view.as_ptr(), view.layout()))
}

impl<S: Scalar> Batch<S> {
    #[inline(never)]
    fn new<T: Element<Scalar = S>>(args: &mut Args<'_, Gemm, T>) -> Result<Self> {
        let op = args.op();
        macro_rules! factor {
            ($type:expr, $view:ident) => {
                match $type {
                    FactorType::F16 => input(args.$view::<f16>()),
                    FactorType::Bf16 => input(args.$view::<bf16>()),
                    FactorType::Own => input(args.$view::<T>()),
                }?
            };
        }
        let [a_type, b_type] = op.factor_types();
        let a = factor!(a_type, a_as);
        let b = if op.b_is_packed() { factor!(b_type, panels) } else { factor!(b_type, b_as) };
        let panels = op
            .b_is_packed()
            .then(|| Panels { width: op.b().cols(), stride: op.b().batch_stride() });
        let bias = args.bias().map(|(axis, bias)| {
            let bias = bias.host()?;
            let row = Strided {
                ptr: bias.as_ptr().cast_mut().cast(),
                row_stride: 0,
                col_stride: bias.layout().stride(),
            };
            Ok(Matrix {
                at: if axis == BiasAxis::PerColumn { row } else { row.t() },
                float: T::FLOAT,
            })
        });
        let (bias, alpha, beta, relu) = (bias.transpose()?, args.alpha(), args.beta(), op.relu());
        let c = matrix(args.c().host()?.as_mut_ptr(), op.c());
        let first =
            Product { m: op.m(), n: op.n(), k: op.k(), a, b, panels, c, bias, alpha, beta, relu };
        let b_stride = if op.b_is_packed() { 0 } else { op.b().batch_stride() };
        let strides @ [to_a, to_b, to_c] = [op.a().batch_stride(), b_stride, op.c().batch_stride()];
        let small = if_small(args, |small, is_transposed| {
            (*small, if is_transposed { [to_b, to_a, to_c] } else { strides })
        });
        Ok(Self { first, count: op.batch(), strides, small })
    }

    /// # Safety
    /// As for [`Self::multiply`], and no other task may have this product.
    unsafe fn multiply_one(&self, index: usize, team: Team<'_, S>) -> Result<()> {
        let Some((small, strides)) = self.small else {
            // SAFETY: the product is one of the borrowed operands.
            return unsafe { team.multiply(&self.product(index)) };
        };
        let [a, b, c] = [(small.a, 0), (small.b, 1), (small.c, 2)].map(|(at, operand)| Strided {
            ptr: at.ptr.wrapping_offset(strides[operand] * index as isize),
            ..at
        });
        // SAFETY: the product is one of the borrowed operands, and has the shape that `if_small` accepted.
        unsafe { team.multiply_small(Small { a, b, c, ..small }) }
    }

    fn product(&self, index: usize) -> Product<S> {
        let Product { a, b, c, .. } = self.first;
        let [to_a, to_b, to_c] = self.strides.map(|stride| stride * index as isize);
        Product { a: a.shifted(to_a), b: b.shifted(to_b), c: c.shifted(to_c), ..self.first }
    }

    /// # Safety
    /// The operands must still be borrowed, and the CPU must have the kernels' instruction set.
    unsafe fn multiply(&self, kernels: &Kernels<S>, workers: &Workers) -> Result<()> {
        let work = self.first.work();

        let (for_one, for_all) = (
            workers.threads_for(work, WORK_PER_THREAD),
            workers.threads_for(work.saturating_mul(self.count), WORK_PER_THREAD),
        );
        // Whole products would leave threads idle at the end, and each can keep all of them busy.
        let splits_each =
            for_one == for_all && self.count < 4 * for_all && !self.count.is_multiple_of(for_all);
        if splits_each || for_all == 1 {
            let team = Team { kernels, workers, threads: for_one };
            // SAFETY: the caller's promise.
            return (0..self.count).try_for_each(|index| unsafe { self.multiply_one(index, team) });
        }
        let (batch, alone, groups) = (
            Shared(self),
            Team { kernels, workers, threads: 1 },
            Pieces::count(self.count, 8 * for_all, 1),
        );
        workers.run(for_all, groups.len(), |group| {
            // SAFETY: the caller's promise; each task has its own matrices of C.
            groups
                .get(group)
                .try_for_each(|index| unsafe { batch.get().multiply_one(index, alone) })
        })
    }
}
