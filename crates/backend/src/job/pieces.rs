//! Running an op on tensors as many runs of one op on matrices, its *piece*, which any backend knows.

use std::ops::Range;

use super::Job;
use crate::error::invalid;
use crate::op::{Axes, Describe, Piece};
use crate::{
    Decline, Element, Error, ErrorKind, Features, Layout, Operation, Ops, Plan, Planned, Result,
};

/// A backend's threads, on which the pieces of a call run side by side.
///
/// # Safety
/// `spread` must pass `run` ranges within `0..count` that do not overlap. It must return only after they have all
/// returned, and succeed only if they cover `0..count` and have all succeeded.
#[doc(hidden)]
pub unsafe trait Spread {
    /// Each piece has so many `multiply_adds`, and writes so many `elements`.
    fn spread(
        &self,
        count: usize,
        multiply_adds: usize,
        elements: usize,
        run: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
    ) -> Result<()>;
}

macro_rules! with_piece {
    ($any:expr, |$piece:ident| $body:expr) => {
        match $any {
            Piece::Gemm($piece) => $body,
            Piece::Copy($piece) => $body,
            Piece::Convert($piece) => $body,
        }
    };
}

fn pieces<T: Element>(op: &impl Operation, ops: &dyn Ops<T>) -> Option<(Piece, Axes)> {
    op.pieces(T::DTYPE, ops.features().contains(Features::BATCH))
}

/// The backend's answer for the piece is its answer for the whole.
pub(crate) fn plan<'a, O: Operation, T: Element>(
    op: &'a O,
    ops: &'a dyn Ops<T>,
) -> Planned<'a, O, T> {
    let (piece, _) = pieces(op, ops).ok_or(Decline::Because("there is nothing to compute"))?;
    let speed = with_piece!(&piece, |piece| piece.ask(ops)?.speed());
    Ok(Plan::by_pieces(ops, op, speed))
}

pub(crate) fn kernel_name<T: Element>(
    op: &impl Operation,
    ops: &dyn Ops<T>,
) -> Option<&'static str> {
    with_piece!(&pieces(op, ops)?.0, |piece| piece.ask(ops).ok()?.kernel_name())
}

impl<O: Operation, T: Element> Job<'_, O, T> {
    /// A plan has no room for the piece, so this asks `ops` about it again.
    ///
    /// # Safety
    /// The caller must hold the right to write the outputs.
    pub(super) unsafe fn run_pieces(&self, ops: &dyn Ops<T>) -> Result<()> {
        let Some((piece, outer)) = pieces(&self.op, ops) else {
            return Err(invalid!("{}: it has no pieces", O::NAME));
        };
        // SAFETY: the pieces are the op's, and the caller may write their outputs.
        unsafe {
            match piece {
                Piece::Gemm(op) => self.run_each(&op, &outer, ops, [op.c().count(), op.k()]),
                Piece::Copy(op) => self.run_each(&op, &outer, ops, [op.y().count(), 0]),
                Piece::Convert(op) => self.run_each(&op, &outer, ops, [op.y().count(), 0]),
            }
        }
    }

    /// # Safety
    /// As for [`Self::run_pieces`]; `piece` and `outer` must be what the descriptor is cut into.
    unsafe fn run_each<P: Operation>(
        &self,
        piece: &P,
        outer: &Axes,
        ops: &dyn Ops<T>,
        [elements, terms]: [usize; 2],
    ) -> Result<()> {
        let plan = piece.ask(ops).map_err(|decline| {
            let message =
                format_args!("{}: the backend accepted it, and then declined: {decline}", O::NAME);
            Error::new(ErrorKind::Unsupported, message)
        })?;
        plan.require_fit(piece)?;
        let work = [elements.saturating_mul(terms), elements];
        // SAFETY: the plan fits the piece, and `whole` has the descriptor and the outputs of `self`.
        let run = |whole: &Job<'_, O, T>| unsafe {
            whole.repeat(&plan, piece, outer, ops.spreader(), work)
        };
        if self.may_be_uninit() && plan.overwrites {
            // SAFETY: this one plan runs every piece, and their outputs together are that of the whole.
            return unsafe { self.overwrite(|whole| run(whole)) };
        }
        run(self)
    }

    /// # Safety
    /// As for [`Self::run_each`]; `plan` must fit `piece`.
    unsafe fn repeat<P: Operation>(
        &self,
        plan: &Plan<'_, P, T>,
        piece: &P,
        outer: &Axes,
        spreader: Option<&dyn Spread>,
        [multiply_adds, elements]: [usize; 2],
    ) -> Result<()> {
        let mut sizes = [0; 3];
        for (size, operand) in sizes.iter_mut().zip(piece.each_operand(T::DTYPE, true)) {
            *size = operand.dtype.size();
        }
        let Self { alpha, beta, places, forms, borrow, .. } = *self;
        let run = |indices: Range<usize>| {
            let mut job = Job { op: piece.clone(), alpha, beta, places, forms, borrow };
            for index in indices {
                // Each position has its own elements of the output, since the strides of the whole nest.
                for (operand, offset) in outer.offsets(index).into_iter().enumerate() {
                    job.places[operand] = places[operand].offset(offset, sizes[operand]);
                }
                plan.run_fitting(job.args())?;
            }
            Ok(())
        };
        match (outer.count(), spreader) {
            (count @ 2.., Some(threads)) => threads.spread(count, multiply_adds, elements, &run),
            (count, _) => run(0..count),
        }
    }
}
