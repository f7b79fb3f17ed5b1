//! The ops on f32 and f64, and the kernels of those that pass once over their elements.

use std::ffi::c_int;
use std::ops::Range;

use polyblas_backend::{
    Args, Axpy, CopyOp, Decline, Dot, Fill, Kernel, MatLayout, MatMut, Operation, Ops, Plan,
    Planned, Result, Scal, Scalar, every_op,
};
use polyblas_vendor::{Load, refusal};

use crate::gemm;
use crate::lines::{Line, Lines};
use crate::table::{Blas, int};
use crate::threads::Threads;

/// The most terms that MKL sums in one dot. Its rounding error grows with their number.
const DOT_BLOCK: usize = 1024;

pub(crate) struct Kernels<S> {
    pub blas: Blas<S>,
    pub threads: Threads,
}

impl<S: Scalar> Kernels<S> {
    fn plan_lines<'a, O: Operation>(
        &'a self,
        op: &'a O,
        x: &MatLayout,
        y: &MatLayout,
    ) -> Planned<'a, O, S>
    where
        Self: Kernel<O, S>,
    {
        Ok(Plan::new(self, op).slow_if(Lines::new(x, y)?.are_slow()))
    }

    /// Calls `visit` with the length of each line, then the address and increment of its part of x and of y.
    fn for_each_line(
        &self,
        (x, x_layout): (*const S, &MatLayout),
        y: MatMut<'_, S>,
        visit: impl Fn(c_int, *const S, c_int, *mut S, c_int),
    ) -> Result<()> {
        let lines = Lines::new(x_layout, y.layout()).map_err(refusal)?;
        let (y, _limit) = (y.host()?.as_mut_ptr(), self.threads.limit(Load::of_pass(lines.len)));
        lines.for_each(|Line { len, offsets, increments: [incx, incy] }| {
            visit(len, x.wrapping_offset(offsets[0]), incx, y.wrapping_offset(offsets[1]), incy);
        });
        Ok(())
    }

    /// The same for one operand, whose order does not matter: the increment is positive.
    fn for_each_line_of(
        &self,
        x: MatMut<'_, S>,
        visit: impl Fn(c_int, *mut S, c_int),
    ) -> Result<()> {
        let layout = *x.layout();
        self.for_each_line((std::ptr::null(), &layout), x, |len, _, _, x, inc| {
            visit(len, x, inc.abs())
        })
    }

    /// `x = alpha·x`, without MKL.
    fn scale_plainly(&self, alpha: S, x: MatMut<'_, S>) -> Result<()> {
        self.for_each_line_of(x, |len, x, inc| {
            // SAFETY: this is a line of the operand.
            (0..len as usize).for_each(|at| unsafe { *x.add(at * inc as usize) *= alpha });
        })
    }

    /// # Safety
    /// `vectors` must hold the elements in `range`, `increments` apart.
    unsafe fn pairwise_dot(
        &self,
        vectors: [*const S; 2],
        increments: [c_int; 2],
        range: Range<usize>,
    ) -> S {
        if range.len() > DOT_BLOCK {
            let middle = range.start + (range.len() / 2).next_multiple_of(DOT_BLOCK);
            // SAFETY: both halves lie in the range.
            return unsafe {
                self.pairwise_dot(vectors, increments, range.start..middle)
                    + self.pairwise_dot(vectors, increments, middle..range.end)
            };
        }
        let firsts = increments.map(|increment| range.start as isize * increment as isize);
        let line = Line::new(range.len() as c_int, firsts, increments);
        let [x, y] = [0, 1].map(|at| vectors[at].wrapping_offset(line.offsets[at]));
        // SAFETY: the line is that range of both vectors.
        unsafe { (self.blas.dot)(line.len, x, increments[0], y, increments[1]) }
    }
}

fn increments(op: &Dot) -> Result<[c_int; 2], Decline> {
    Ok([int(op.x().stride())?, int(op.y().stride())?])
}

impl<S: Scalar> Ops<S> for Kernels<S> {
    every_op!(S, gemm::OPTIONS, |self, op| {
        gemm => gemm::plan(self, op),
        copy | axpy => self.plan_lines(op, op.x(), op.y()),
        scal => self.plan_lines(op, op.x(), op.x()),
        // It is here so that a gemm with `k = 0` needs no fallback.
        fill => Ok(self.plan_lines(op, op.x(), op.x())?.slow_if(true)),
        // Its blocks are too short for MKL to thread, and each costs a call.
        dot => increments(op).map(|_| Plan::new(self, op).slow_if(true)),
        convert | stats | pool | pool_backward => Err(Decline::Op),
        activate | softmax | norm => Err(crate::NO_ACTIVATIONS),
        conv | conv_backward_data | conv_backward_weights => Err(crate::NO_CONVOLUTION),
    });
}

impl<S: Scalar> Kernel<CopyOp, S> for Kernels<S> {
    fn run(&self, mut args: Args<'_, CopyOp, S>) -> Result<()> {
        let x = args.x().host()?;
        self.for_each_line((x.as_ptr(), x.layout()), args.y(), |len, x, incx, y, incy| {
            // SAFETY: these are lines of the operands.
            unsafe { (self.blas.copy)(len, x, incx, y, incy) }
        })
    }
}

impl<S: Scalar> Kernel<Axpy, S> for Kernels<S> {
    fn run(&self, mut args: Args<'_, Axpy, S>) -> Result<()> {
        let (alpha, x) = (args.alpha(), args.x().host()?);
        if alpha.is_nan() {
            return self.scale_plainly(alpha, args.y());
        }
        self.for_each_line((x.as_ptr(), x.layout()), args.y(), |len, x, incx, y, incy| {
            // SAFETY: these are lines of the operands.
            unsafe { (self.blas.axpy)(len, alpha, x, incx, y, incy) }
        })
    }
}

impl<S: Scalar> Kernel<Scal, S> for Kernels<S> {
    fn run(&self, mut args: Args<'_, Scal, S>) -> Result<()> {
        let alpha = args.alpha();
        // BLAS lets scal by 0 store zeros over NaN and inf, and MKL can take a NaN scalar for 1.
        if alpha.is_zero() || alpha.is_nan() {
            return self.scale_plainly(alpha, args.x());
        }
        // SAFETY: this is a line of the operand.
        self.for_each_line_of(args.x(), |len, x, inc| unsafe {
            (self.blas.scal)(len, alpha, x, inc)
        })
    }
}

impl<S: Scalar> Kernel<Fill, S> for Kernels<S> {
    fn run(&self, mut args: Args<'_, Fill, S>) -> Result<()> {
        let value = args.value();
        // SAFETY: this is a line of the operand, and an increment of 0 reads `value` alone.
        self.for_each_line_of(args.x(), |len, x, inc| unsafe {
            (self.blas.copy)(len, &value, 0, x, inc)
        })
    }
}

impl<S: Scalar> Kernel<Dot, S> for Kernels<S> {
    fn run(&self, args: Args<'_, Dot, S>) -> Result<S> {
        let (op, vectors) = (args.op(), [args.x().host()?.as_ptr(), args.y().host()?.as_ptr()]);
        let (increments, _limit) =
            (increments(op).map_err(refusal)?, self.threads.limit(Load::Light));
        // SAFETY: these are the length and strides of the operands.
        Ok(unsafe { self.pairwise_dot(vectors, increments, 0..op.x().len()) })
    }
}
