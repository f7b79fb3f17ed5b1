//! Cuts the rows of a depthwise layer into [strips](super::strips).
//!
//! The gradient of the weights is the same correlation along a row, with the roles of outputs and taps exchanged.

use super::layer::Layer;
use super::loops::{pixel_loops, tabulate, term_loops};
use super::strips::{MOST_TAPS, Slide, Strips};
use crate::gemm::{Row, Run};
use crate::pieces::Pieces;
use crate::spatial::{C, Cohort, D, H, Region, Tensor, W, gcd, steps_within};

/// Room for the lists of one part: a row and a run for each of its pixels or taps, and a slide for each run.
pub(super) struct Tables<'a> {
    pub rows: &'a mut [Row],
    pub runs: &'a mut [Run],
    pub slides: &'a mut [Slide],
}

/// The outputs or the taps along `W`.
#[derive(Clone, Copy)]
struct Series<'a> {
    tensor: &'a Tensor,
    count: usize,
    /// The offset of the first one's first channel in its tensor, and the distance to the next there and in x.
    offset: isize,
    step: isize,
    shift: usize,
}

/// Which of y and w is the result.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// `y = sums + beta·y`
    Y { beta: f64 },
    /// The sums are added to w.
    W,
}

/// Correlates some pixels and taps, for the channels that `pixels` has. The first of those is column 0 of `w`.
///
/// # Safety
/// As for a layer. The tensors must hold all that as scalars with adjacent channels.
pub(super) unsafe fn correlate(
    layer: &Layer,
    (pixels, part): (&Region, &Region),
    [x, w, y]: [&Tensor; 3],
    target: Target,
    tables: &mut Tables<'_>,
) {
    let along = |axis| layer.axis(axis).cohorts(pixels.range(axis), part.range(axis));
    for (cols, start) in layer.axis(W).phases(pixels.range(W), part.range(W)) {
        let offset = y.step(W, cols.first_output).wrapping_add(y.step(C, pixels.start[C]));
        let outputs = Series {
            tensor: y,
            count: cols.outputs,
            offset,
            step: y.step(W, cols.output_step),
            shift: cols.shift,
        };
        let (offset, step) = (w.step(W, cols.first_tap), w.strides[W].wrapping_mul(cols.tap_step));
        let taps = Series { tensor: w, count: cols.taps, offset, step, shift: cols.input_step };
        let origin =
            Cohort { first_output: 0, outputs: 1, first_tap: 0, taps: 1, first_input: 0, ..cols };
        for slices in along(D) {
            for rows in along(H) {
                let cohorts = [slices, rows, origin];
                let of_pixels = pixel_loops(&cohorts, pixels, [x, y]);
                let of_terms = term_loops(&cohorts, part, [x, w]);
                let ([rows, runs], series, beta) = match target {
                    Target::Y { beta } => ([of_pixels, of_terms], [outputs, taps], beta),
                    Target::W => ([of_terms, of_pixels], [taps, outputs], 1.0),
                };
                let rows = tabulate(tables.rows, rows.0, rows.1, |a, c| Row { a, c });
                let runs = tabulate(tables.runs, runs.0, runs.1, |a, b| Run { a, b });
                // SAFETY: these are the rows and runs of a cohort, and both series those of a phase.
                unsafe {
                    sweep(layer, (x, pixels, start), (rows, runs), series, beta, tables.slides)
                };
            }
        }
    }
}

/// Computes all the outputs along `W` of some rows. The first tap of the first lies at column `start` of x.
unsafe fn sweep(
    layer: &Layer,
    (x, pixels, start): (&Tensor, &Region, isize),
    (rows, runs): (&[Row], &[Run]),
    [outputs, taps]: [Series<'_>; 2],
    beta: f64,
    slides: &mut [Slide],
) {
    // Outputs that are a period apart share inputs, by way of taps that are a period apart.
    let common = gcd(outputs.shift, taps.shift);
    let (output_period, tap_period) = (taps.shift / common, outputs.shift / common);
    let column_step = outputs.shift.saturating_mul(output_period).min(isize::MAX as usize);
    let (kernels, len, channels) = (layer.kernels.strips, layer.axis(W).lens().0, pixels.size[C]);
    let pieces = |count: usize, period: usize, most: usize| {
        (0..count.min(period)).flat_map(move |phase| {
            let pieces = Pieces::at_most((count - phase).div_ceil(period), most, 1).iter();
            pieces.map(move |piece| (phase + piece.start * period, piece.len()))
        })
    };
    let scaled = |step: isize, count: usize| step.wrapping_mul(count as isize);
    let steps = [
        x.step(W, column_step),
        scaled(taps.step, tap_period),
        scaled(outputs.step, output_period),
    ];
    for (first_output, count) in pieces(outputs.count, output_period, kernels.len()) {
        let mut used = 0;
        for (first_tap, tap_count) in pieces(taps.count, tap_period, MOST_TAPS) {
            let column = start + (first_output * outputs.shift + first_tap * taps.shift) as isize;
            let columns = steps_within(column, column_step, count + tap_count - 1, len);
            let first = x.step(C, pixels.start[C]).wrapping_add(x.strides[W].wrapping_mul(column));
            let (tap, real) = (
                scaled(taps.step, first_tap).wrapping_add(taps.offset),
                (1 << columns.end) - (1 << columns.start),
            );
            for run in runs.iter().filter(|_| real != 0) {
                let (a, b) = (run.a.wrapping_add(first), run.b.wrapping_add(tap));
                (slides[used], used) = (Slide { a, b, taps: tap_count as u32, real }, used + 1);
                for row in rows.iter().filter(|_| cfg!(debug_assertions)) {
                    let first = a.wrapping_add(row.a).wrapping_add(scaled(steps[0], columns.start));
                    x.block(first, &[(columns.len(), steps[0])], channels);
                    taps.tensor.block(b, &[(tap_count, steps[1])], channels);
                }
            }
        }
        let offset = scaled(outputs.step, first_output).wrapping_add(outputs.offset);
        for row in rows.iter().filter(|_| cfg!(debug_assertions)) {
            outputs.tensor.block(offset.wrapping_add(row.c), &[(count, steps[2])], channels);
        }
        let starts = [x.origin, taps.tensor.origin, outputs.tensor.address(offset)];
        // SAFETY: the slides name the real columns and the taps of this strip, which has so many outputs.
        unsafe {
            kernels[count - 1](&Strips {
                rows,
                slides: &slides[..used],
                starts,
                steps,
                channels,
                beta,
            })
        };
    }
}
