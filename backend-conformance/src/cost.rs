//! What a call costs, from its descriptor alone. Every figure saturates.

use polyblas_backend::{Access, Call, Layout, Op, PoolAxis, PoolGeometry, TensorLayout};

use crate::bits::is_index;
use crate::operand::is_sparse;
use crate::oracle::{Pass, TERM, VISIT};

pub(crate) fn product(factors: impl IntoIterator<Item = usize>) -> u64 {
    let factors = factors.into_iter().map(|factor| factor as u64);
    factors.fold(1, u64::saturating_mul)
}

/// The most real elements that a window has along `axis`.
pub(crate) fn real_taps(axis: &PoolAxis) -> usize {
    axis.kernel.min(axis.input.div_ceil(axis.dilation))
}

pub(crate) fn arithmetic(call: &Call) -> u64 {
    let call = match (call.op(), call.lowered()) {
        (_, None) => return 0,
        // It was lowered to one of its pieces.
        (Op::TensorGemm(op), Some(piece)) if piece.op().product().is_none() => {
            return op.c().count() as u64;
        }
        (_, Some(call)) => call,
    };
    if let Some(pass) = Pass::of(call.op()) {
        return pass.multiply_adds().saturating_mul(2);
    }
    let taps = |geometry: &PoolGeometry, output: &TensorLayout| {
        product(geometry.axes().iter().map(real_taps).chain([output.count()]))
    };
    match call.op() {
        Op::Gemm(op) => product([2, op.c().count(), op.k().max(1)]),
        Op::TensorGemm(op) => product([2, op.c().count(), op.matrix().k().max(1)]),
        Op::Axpy(op) => product([2, op.x().count()]),
        Op::Dot(op) => product([2, op.x().count()]),
        Op::Pool(op) => taps(op.geometry(), op.y()),
        Op::PoolBackward(op) => taps(op.geometry(), op.dy()).max(op.dx().count() as u64),
        _ => product(call.operands().first().map(|x| x.layout.count())),
    }
}

pub(crate) fn bytes(call: &Call) -> u64 {
    let sizes = call.operands().into_iter().map(|operand| {
        // Indices that are read depend on their window, so the oracle keeps them all.
        let is_kept = is_index(operand.dtype)
            && operand.access == Access::Read
            && !is_sparse(&operand.layout);
        let kept = if is_kept { size_of::<u64>() } else { 0 };
        product([operand.layout.span(), operand.dtype.size() + kept])
    });
    sizes.fold(0, u64::saturating_add)
}

/// About what one run costs the kit, in the multiply-adds of a gemm.
pub(crate) fn effort(call: &Call) -> u64 {
    let elements =
        call.operands().into_iter().map(|operand| operand.bytes() / operand.dtype.size() as u64);
    let visits = elements.fold(0, u64::saturating_add).saturating_mul(VISIT);
    visits.saturating_add(match call.op() {
        Op::Gemm(_) | Op::TensorGemm(_) => arithmetic(call) / 2,
        op if Pass::of(op).is_some() => (arithmetic(call) / 2).saturating_mul(TERM),
        _ => arithmetic(call).saturating_mul(VISIT / 2),
    })
}
