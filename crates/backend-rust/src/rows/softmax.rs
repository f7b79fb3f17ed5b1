//! Softmax: the max of each row, the powers and their sum, and then the shares.

use std::f64::consts::LOG2_E;
use std::ops::Range;

use polyblas_backend::{Result, Scalar, Softmax};

use super::batch::{Batch, Format, Operand, each_batch};
use super::kernels::{Pass, Row};
use crate::block::Strided;
use crate::workers::Workers;

/// With a scale in this range and no mask, the distances of x from its max can be scaled as they are.
const PLAIN_SCALES: Range<f64> = 1e-30..1e30;

/// # Safety
/// The CPU must have the instruction set of the format, and the operands must be those of `op`, in that format.
pub(super) unsafe fn run<S: Scalar>(
    format: &Format<S>,
    op: &Softmax,
    [x, y]: [Operand; 2],
    mask: Option<Operand>,
    workers: &Workers,
) -> Result<()> {
    let scale: f64 = S::from_f64(op.scale()).into();
    let forms_logits = mask.is_some() || !PLAIN_SCALES.contains(&scale);
    // Logits are formed in a unit in which they cannot overflow: a power of two, so that it changes no rounding.
    let unit =
        if forms_logits { 0.5f64.powi(1 + scale.abs().max(1.0).log2().ceil() as i32) } else { 1.0 };
    let start = Row {
        scale: S::from_f64(scale * unit),
        mask_scale: S::from_f64(unit),
        shift: S::min_value(),
        factor: S::from_f64(if forms_logits { LOG2_E / unit } else { LOG2_E * scale })
            .min(S::max_value()),
        ..Row::default()
    };
    let passes = format.passes;
    // SAFETY: each pass gets a chunk of the batch's rows, where it lies or in a room.
    each_batch(format, &y, workers, &|batch| unsafe {
        let (chunks, [room, mask_room, _]) = (batch.chunks, batch.rooms);
        // Whether what a pass leaves of a chunk is still there for the next.
        let keeps = chunks.len() == 1 || batch.in_place(&y, &(0..2)).is_some();
        let work = |batch: &mut Batch<'_, S>, cols: &Range<usize>| {
            for (state, row) in batch.state.iter_mut().zip(batch.rows.clone()) {
                state.len = op.visible(row).saturating_sub(cols.start).min(cols.len());
            }
            // The room's rows are aligned, so it is the faster place.
            batch.in_place(&y, cols).filter(|_| chunks.len() > 1).unwrap_or(room)
        };
        let logits =
            |batch: &mut Batch<'_, S>, cols: &Range<usize>, to: Strided<S>, is_kept: bool| {
                if is_kept {
                    return batch.in_place(&x, cols).filter(|_| !forms_logits).unwrap_or(to);
                }
                let from = batch.read(&x, cols, to);
                if !forms_logits {
                    return from;
                }
                let mask = mask.map(|mask| batch.read(&mask, cols, mask_room));
                let mut pass = batch.pass(cols, from, to);
                pass.others[0] = mask.unwrap_or(pass.others[0]);
                (passes.logits)(&mut pass);
                to
            };
        batch.state.fill(start);
        for cols in chunks.iter() {
            let to = work(batch, &cols);
            let from = logits(batch, &cols, to, false);
            (passes.maxima)(&mut batch.pass(&cols, from, to));
        }
        for cols in chunks.iter() {
            let to = work(batch, &cols);
            let from = logits(batch, &cols, to, keeps);
            let others = [(&x, batch.rows.len()), (&y, 0)].map(|(operand, rows)| {
                batch.in_place(operand, &cols).map_or(room, |chunk| chunk.from(rows, 0))
            });
            (passes.powers)(&mut Pass { others, ..batch.pass(&cols, from, to) });
        }
        for row in &mut *batch.state {
            row.offset = if row.sum.is_zero() { row.sum } else { row.sum.recip() };
        }
        for cols in chunks.iter() {
            let to = work(batch, &cols);
            if !keeps {
                let from = logits(batch, &cols, to, false);
                (passes.powers)(&mut batch.pass(&cols, from, to));
            }
            let result = batch.in_place(&y, &cols).unwrap_or(to);
            (passes.shares)(&mut batch.pass(&cols, to, result));
            batch.write(result, &y, &cols);
        }
    })
}
