//! The one entrance to the kernel for small products.

use num_traits::Zero;
use polyblas_backend::{Args, Element, Features, Gemm, MatLayout, Operation};

use super::kernels::Small;
use super::tuning::WORK_PER_THREAD;
use crate::block::Strided;
use crate::simd::is_half;

/// Whether `op` has no option but a batch. It names what is allowed, so that a new option is refused.
#[inline(always)]
fn is_plain(op: &impl Operation) -> bool {
    Features::BATCH.contains(op.features())
}

/// Passes the call's first product, or its transpose, to `then` if the kernel for small ones suits it.
#[inline(always)]
pub(super) fn if_small<T: Element, R>(
    args: &mut Args<'_, Gemm, T>,
    then: impl Fn(&Small<T::Scalar>, bool) -> R,
) -> Option<R> {
    let op = args.op();
    if is_half::<T>() || !is_plain(op) {
        return None;
    }
    let at = |ptr: *const T, layout: &MatLayout| Strided {
        ptr: ptr.cast_mut().cast(),
        row_stride: layout.row_stride(),
        col_stride: layout.col_stride(),
    };
    let (a, b) = (
        at(args.a().ok()?.host().ok()?.as_ptr(), op.a()),
        at(args.b().ok()?.host().ok()?.as_ptr(), op.b()),
    );
    let c = at(args.c().host().ok()?.as_mut_ptr(), op.c());
    let (m, n, k) = (op.m(), op.n(), op.k());
    let product = Small { m, n, k, a, b, c, alpha: args.alpha(), beta: args.beta() };
    // A call for each order of C, so that neither shuffles strides at run time.
    match c.col_stride {
        1 => product.is_suited().then(|| then(&{ product }, false)),
        _ => product.t().is_suited().then(|| then(&product.t(), true)),
    }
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
    if_small(args, |small, _| {
        let work = small.m * small.n * small.k;
        (1..WORK_PER_THREAD / size_of::<T>()).contains(&work).then(|| kernel(small))
    })?
}
