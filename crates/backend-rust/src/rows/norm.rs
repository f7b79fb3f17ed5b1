//! The norms: the moments of each row in one pass, and then the result.
//!
//! A variance from one pass cancels if the mean exceeds the deviation, and overflows for huge values. Such a row is taken
//! again: around the mean that was found, or scaled down.

use polyblas_backend::{NormOp, Result, Scalar};

use super::batch::{Format, Operand, each_batch};
use super::kernels::{Pass, Row};
use crate::workers::Workers;

/// Enough to scale a row, and to find its mean to the last bit.
const MOST_PASSES: usize = 5;

/// # Safety
/// The CPU must have the instruction set of the format, and the operands must be those of `op`, in that format.
pub(super) unsafe fn run<S: Scalar>(
    format: &Format<S>,
    op: &NormOp,
    [x, y]: [Operand; 2],
    (gain, bias): (Operand, Option<Operand>),
    workers: &Workers,
) -> Result<()> {
    let (cols, eps, passes) = (op.y().cols(), S::from_f64(op.eps()), format.passes);
    let per_element = S::from_f64(1.0 / cols as f64);
    // Sets the factor and the offset, and returns whether they are accurate. If not, it prepares the next pass.
    let settle = |row: &mut Row<S>, may_repeat: bool| {
        let (mean, square) = (
            if op.is_rms() { S::zero() } else { row.sum * per_element },
            row.squares * per_element,
        );
        let variance = (square - mean * mean).max(S::zero())
            + (eps * row.scale * row.scale).max(S::min_positive_value());
        row.factor = if square.is_finite() { variance.sqrt().recip() } else { S::nan() };
        row.offset = -mean * row.factor;
        if !square.is_finite() && row.scale.is_one() && may_repeat {
            // The squares of a whole row then fit, and those that matter do not underflow.
            let half_exponent = if size_of::<S>() == 4 { 64 } else { 512 };
            row.scale = S::from_f64(0.5f64.powi(half_exponent + 2 + cols.ilog2() as i32 / 2));
            row.shift *= row.scale;
        } else if square.is_finite() && mean * mean > variance && may_repeat {
            row.shift += mean;
        } else {
            return true;
        }
        false
    };
    // SAFETY: each pass gets a chunk of the batch's rows, where it lies or in a room.
    each_batch(format, &y, workers, &|batch| unsafe {
        let (chunks, [room, gain_room, bias_room]) = (batch.chunks, batch.rooms);
        let mut from = room;
        batch.state.fill(Row { scale: S::one(), ..Row::default() });
        let mut unsettled = 0..batch.rows.len();
        for count in 1..=MOST_PASSES {
            for cols in chunks.iter() {
                if count == 1 || chunks.len() > 1 {
                    from = batch.read(&x, &cols, room);
                }
                batch.state.iter_mut().for_each(|row| row.len = cols.len());
                let all = batch.pass(&cols, from.from(unsettled.start, 0), room);
                (passes.moments)(&mut Pass { rows: &mut all.rows[unsettled.clone()], ..all });
            }
            // Rows between two that are taken again are too, which gives them the same moments.
            let mut again: Option<(usize, usize)> = None;
            for index in unsettled {
                if !settle(&mut batch.state[index], count < MOST_PASSES) {
                    again = Some((again.map_or(index, |(first, _)| first), index));
                }
            }
            let Some((first, last)) = again else { break };
            unsettled = first..last + 1;
            batch.state[unsettled.clone()]
                .iter_mut()
                .for_each(|row| (row.sum, row.squares) = (S::zero(), S::zero()));
        }
        for cols in chunks.iter() {
            if chunks.len() > 1 {
                from = batch.read(&x, &cols, room);
            }
            batch.state.iter_mut().for_each(|row| row.len = cols.len());
            let (gain, bias) = (
                batch.read(&gain, &cols, gain_room),
                bias.map(|bias| batch.read(&bias, &cols, bias_room)),
            );
            let to = batch.in_place(&y, &cols).unwrap_or(room);
            let mut pass = batch.pass(&cols, from, to);
            pass.others = [gain, bias.unwrap_or(pass.others[1])];
            (passes.affine)(&mut pass);
            batch.write(to, &y, &cols);
        }
    })
}
