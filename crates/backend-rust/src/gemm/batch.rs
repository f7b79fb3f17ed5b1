//! From a call to its products.

use polyblas_backend::exhaustive::{FactorType, Float};
use polyblas_backend::{
    Args, BiasAxis, Element, Gemm, MatLayout, MatRef, Result, Scalar, bf16, f16,
};

use super::blocks::Blocks;
use super::kernels::{KernelRecord, Small};
use super::matrix::{Layout, Matrix, MatrixMut, size};
use super::panels::{Panels, Source};
use super::plan::{Form, Plan, SMALL, Shape};
use super::product::{Epilogue, Output, Product};
use super::small::{first_small, is_small};
use super::threads::Threads;
use crate::block::Strided;
use crate::pieces::Pieces;
use crate::spread::{Threading, spread};
use crate::workers::{Shared, Workers};

/// The layouts of a call's products.
pub(crate) struct Batch {
    shape: Shape,
    count: usize,
    /// From one product to the next, in elements of A, B and C.
    strides: [isize; 3],
    is_small: bool,
}

impl Batch {
    /// So many products of A, B and C, which are `strides` apart.
    pub fn new([a, b, c]: [Layout; 3], count: usize, strides: [isize; 3]) -> Self {
        Self { shape: Shape { a, b, c, b_form: Form::Strided }, count, strides, is_small: false }
    }

    /// Products that share B, and whose rows follow each other evenly, are one product with more rows.
    pub fn of<T: Element>(op: &Gemm) -> Self {
        let [a_float, b_float] = op.factor_types().map(|factor| match factor {
            FactorType::Own | FactorType::Blocks => T::FLOAT,
            FactorType::F16 => Float::F16,
            FactorType::Bf16 => Float::Bf16,
        });
        let (m, n, k) = (op.m(), op.n(), op.k());
        let (b_form, b_stride) = match op.b_blocks() {
            Some(blocks) => {
                (Form::Quantised { format: blocks.format(), allows_int8: op.allows_int8() }, 0)
            }
            None if op.b_is_packed() => (Form::Packed, 0),
            None => (Form::Strided, op.b().batch_stride()),
        };
        let joined_stride = |layout: &MatLayout| match m {
            1 => Some(layout.batch_stride()),
            _ => (layout.row_stride().checked_mul(m as isize) == Some(layout.batch_stride()))
                .then_some(layout.row_stride()),
        };
        let may_join =
            op.batch() > 1 && b_stride == 0 && !matches!(op.bias(), Some((BiasAxis::PerRow, _)));
        let (m, count, [a_stride, c_stride]) =
            match (may_join, joined_stride(op.a()), joined_stride(op.c())) {
                (true, Some(a), Some(c)) => (m * op.batch(), 1, [a, c]),
                _ => (m, op.batch(), [op.a().row_stride(), op.c().row_stride()]),
            };
        let shape = Shape {
            a: Layout::new([m, k], [a_stride, op.a().col_stride()], a_float),
            b: Layout::new([k, n], [op.b().row_stride(), op.b().col_stride()], b_float),
            c: Layout::new([m, n], [c_stride, op.c().col_stride()], T::FLOAT),
            b_form,
        };
        let strides = [op.a().batch_stride(), b_stride, op.c().batch_stride()];
        Self { shape, count, strides, is_small: count == op.batch() && is_small::<T>(op) }
    }

    pub fn kernel_name(&self, record: &KernelRecord) -> &'static str {
        if self.is_small { SMALL } else { Plan::new(&self.shape, record).name(record) }
    }

    /// Calls `multiply` with the index of each product, and the threads that it may use.
    fn share(
        &self,
        workers: &Workers,
        multiply: &(dyn Fn(usize, usize) -> Result<()> + Sync),
    ) -> Result<()> {
        spread(workers, self.count, self.shape.work(), &|mut products, threading| {
            let threads = match threading {
                Threading::Within(threads) => threads,
                Threading::Across => 1,
            };
            products.try_for_each(|index| multiply(index, threads))
        })
    }

    /// # Safety
    /// `first` must be the first product of this batch, and the CPU must be able to run `kernel`.
    unsafe fn multiply_small<S: Scalar>(
        &self,
        (first, is_transposed): (Small<S>, bool),
        kernel: unsafe fn(&Small<S>),
        workers: &Workers,
    ) -> Result<()> {
        let (first, [to_a, to_b, to_c]) = (Shared(first), self.strides);
        let [to_a, to_b] = if is_transposed { [to_b, to_a] } else { [to_a, to_b] };
        self.share(workers, &|index, threads| {
            let strips = Pieces::count(first.get().m, threads, 4);
            workers.run(threads, strips.len(), |task| {
                let (first, rows) = (first.get(), strips.get(task));
                let shifted = |matrix: Strided<S>, stride: isize| Strided {
                    ptr: matrix.ptr.wrapping_offset(stride * index as isize),
                    ..matrix
                };
                let a = shifted(first.a, to_a).from(rows.start, 0);
                let c = shifted(first.c, to_c).from(rows.start, 0);
                // SAFETY: these are rows of one of the batch's products, which no other task has.
                unsafe {
                    kernel(&Small { m: rows.len(), a, b: shifted(first.b, to_b), c, ..*first })
                };
                Ok(())
            })
        })
    }

    /// # Safety
    /// `starts` must be the addresses of its A, B and C, which are strided, borrowed for the call.
    pub unsafe fn multiply(
        &self,
        starts: [*mut u8; 3],
        epilogue: Epilogue<'_>,
        record: &KernelRecord,
        workers: &Workers,
    ) -> Result<()> {
        // SAFETY: a strided B needs only its address.
        unsafe { self.multiply_by(None, starts, epilogue, record, workers) }
    }

    /// # Safety
    /// `starts` must be the addresses of its A, B and C, borrowed for the call. That of B counts only if it is strided:
    /// any other is `shared_b`.
    pub(super) unsafe fn multiply_by(
        &self,
        shared_b: Option<Source<'_>>,
        starts: [*mut u8; 3],
        epilogue: Epilogue<'_>,
        record: &KernelRecord,
        workers: &Workers,
    ) -> Result<()> {
        let (Shape { a, b, c, .. }, plan) = (self.shape, Plan::new(&self.shape, record));
        let call = Shared((starts, shared_b, epilogue));
        self.share(workers, &|index, count| {
            let (starts, shared_b, epilogue) = *call.get();
            let start = |operand: usize, float| {
                let offset = self.strides[operand] * index as isize;
                starts[operand].wrapping_offset(offset.wrapping_mul(size(float) as isize))
            };
            // SAFETY: these are the matrices of one product. Inputs are only read, and no other task has its C.
            let product = unsafe {
                let b = shared_b.unwrap_or(Source::Strided(Matrix::new(start(1, b.float), b)));
                let output = Output { c: MatrixMut::new(start(2, c.float), c), epilogue };
                Product { a: Matrix::new(start(0, a.float), a), b, output }
            };
            Threads { workers, count }.multiply(&product, &plan, record)
        })
    }
}

fn start<E: Element>(view: Result<MatRef<'_, E>>) -> Result<*mut u8> {
    Ok(view?.host()?.as_ptr().cast_mut().cast())
}

/// Runs any call.
///
/// # Safety
/// The CPU must be able to run `small`, a kernel for small products.
#[inline(never)]
pub(super) unsafe fn multiply<T: Element>(
    mut args: Args<'_, Gemm, T>,
    record: &KernelRecord,
    small: unsafe fn(&Small<T::Scalar>),
    workers: &Workers,
) -> Result<()> {
    let op = args.op();
    let batch = Batch::of::<T>(op);
    if batch.is_small
        && let Some(first) = first_small(&mut args)
    {
        // SAFETY: it is the first product of the call that the batch describes.
        return unsafe { batch.multiply_small(first, small, workers) };
    }
    macro_rules! factor {
        ($factor_type:expr, $view:ident) => {
            match $factor_type {
                FactorType::Own => start(args.$view::<T>()),
                FactorType::F16 => start(args.$view::<f16>()),
                FactorType::Bf16 => start(args.$view::<bf16>()),
                FactorType::Blocks => Ok(std::ptr::null_mut()),
            }?
        };
    }
    let [a_type, b_type] = op.factor_types();
    let a = factor!(a_type, a_as);
    let b = if op.b_is_packed() { factor!(b_type, panels) } else { factor!(b_type, b_as) };
    let shared_b = match op.b_blocks() {
        Some(layout) => Some(Source::Quantised(Blocks::new(args.blocks()?.host_slice()?, layout))),
        // SAFETY: they are the panels of the view, which `args` borrows.
        None => op.b_is_packed().then(|| unsafe {
            let first = Matrix::new(b, Layout { cols: op.b().cols(), ..batch.shape.b });
            Source::Packed(Panels::new(first, op.n(), op.b().batch_stride()))
        }),
    };
    let Layout { rows, cols, .. } = batch.shape.c;
    let bias = args.bias().map(|(axis, bias)| {
        let (start, vector) = (bias.host()?.as_ptr().cast(), bias.layout());
        let layout = Layout::new([1, vector.len()], [0, vector.stride()], T::FLOAT);
        // SAFETY: it is the view of the bias, which `args` borrows.
        let row = unsafe { Matrix::new(start, layout) };
        Ok(match axis {
            BiasAxis::PerColumn => row.broadcast(rows, cols),
            BiasAxis::PerRow => row.t().broadcast(rows, cols),
        })
    });
    let epilogue = Epilogue {
        alpha: args.alpha().into(),
        beta: args.beta().into(),
        bias: bias.transpose()?,
        activation: op.activation().exhaustive(),
    };
    let c = args.c().host()?.as_mut_ptr().cast();
    // SAFETY: they are the addresses of the views, which `args` borrows.
    unsafe { batch.multiply_by(shared_b, [a, b, c], epilogue, record, workers) }
}
