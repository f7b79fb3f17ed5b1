//! The one entrance to the kernel for small products.

use num_traits::Zero;
use polyblas_backend::{Args, Element, Features, Gemm, MatLayout, Operation};

use super::kernels::Small;
use crate::block::Strided;
use crate::simd::is_half;
use crate::spread::WORK_PER_THREAD;

/// The addresses of A, B and C, and alpha and beta.
type Operands<S> = ([*mut S; 3], [S; 2]);

/// Whether `op` has no option but a batch. It names what is allowed, so that a new option is refused.
#[inline(always)]
fn is_plain(op: &impl Operation) -> bool {
    Features::BATCH.contains(op.features())
}

/// If the kernel for small products suits `op`, passes its first product to `then`, and whether that is transposed.
#[inline(always)]
fn if_small<T: Element, R>(
    op: &Gemm,
    operands: impl FnOnce() -> Option<Operands<T::Scalar>>,
    then: impl Fn(&Small<T::Scalar>, bool) -> R,
) -> Option<R> {
    if is_half::<T>() || !is_plain(op) {
        return None;
    }
    let ([a, b, c], [alpha, beta]) = operands()?;
    let at = |ptr, layout: &MatLayout| Strided {
        ptr,
        row_stride: layout.row_stride(),
        col_stride: layout.col_stride(),
    };
    let (a, b, c) = (at(a, op.a()), at(b, op.b()), at(c, op.c()));
    let product = Small { m: op.m(), n: op.n(), k: op.k(), a, b, c, alpha, beta };
    // A call for each order of C, so that neither shuffles strides at run time.
    match c.col_stride {
        1 => product.is_suited().then(|| then(&{ product }, false)),
        _ => product.t().is_suited().then(|| then(&product.t(), true)),
    }
}

#[inline(always)]
fn operands<T: Element>(args: &mut Args<'_, Gemm, T>) -> Option<Operands<T::Scalar>> {
    let (a, b) = (args.a().ok()?.host().ok()?.as_ptr(), args.b().ok()?.host().ok()?.as_ptr());
    let c = args.c().host().ok()?.as_mut_ptr();
    Some(([a.cast_mut().cast(), b.cast_mut().cast(), c.cast()], [args.alpha(), args.beta()]))
}

pub(super) fn is_small<T: Element>(op: &Gemm) -> bool {
    let nowhere = ([std::ptr::null_mut(); 3], [T::Scalar::zero(); 2]);
    if_small::<T, _>(op, || Some(nowhere), |_, _| ()).is_some()
}

/// The call's first product and whether it is transposed, if it [is small](is_small).
pub(super) fn first_small<T: Element>(
    args: &mut Args<'_, Gemm, T>,
) -> Option<(Small<T::Scalar>, bool)> {
    if_small::<T, _>(args.op(), || operands(args), |small, is_transposed| (*small, is_transposed))
}

/// Runs the call with `kernel` if it is one small product that needs no lowering, and is too quick to share.
#[inline(always)]
pub(crate) fn tiny<T: Element>(
    args: &mut Args<'_, Gemm, T>,
    kernel: impl Fn(&Small<T::Scalar>),
) -> Option<()> {
    if args.alpha().is_zero() || args.op().batch() != 1 {
        return None;
    }
    // A closure that was not inlined would have the whole call written to memory.
    if_small::<T, _>(
        args.op(),
        #[inline(always)]
        || operands(args),
        #[inline(always)]
        |small, _| {
            let work = small.m * small.n * small.k;
            (1..WORK_PER_THREAD / size_of::<T>()).contains(&work).then(|| kernel(small))
        },
    )?
}
