//! The matrix product.

use polyblas_backend::{Activation, BiasAxis, Call, DType, Gemm};

use super::activation::activated;
use super::{Expected, Grid, Judge, Problem};
use crate::bits::round;
use crate::blocks::Blocks;
use crate::operand::{Array, Index};

/// The rows and columns that are solved together, and the terms that are gathered at a time: they fit the L2 cache.
const BLOCK: usize = 64;
const DEPTH: usize = 256;

/// TF32 keeps 10 bits of each factor's fraction, and may truncate.
const TF32_ERROR: f64 = 2.0 / 1024.0;

/// With `precision=int8`, an element of A is off by at most this share of the largest in its group, or else by the least.
const INT8_GROUP: usize = 32;
const INT8_ERROR: f64 = 1.0 / 253.0;
const INT8_LEAST_ERROR: f64 = 1e-38;

/// How many of the k terms of a sum can differ. A and B are not read when alpha is zero.
pub(super) fn distinct_terms(call: &Call, op: &Gemm) -> usize {
    match (op.a().col_stride(), op.b().row_stride()) {
        _ if call.alpha() == 0.0 => 0,
        (0, 0) if op.b_blocks().is_none() => op.k().min(1),
        _ => op.k(),
    }
}

/// A sum, and the sum of its terms' absolute values.
#[derive(Clone, Copy, Default)]
struct Sums {
    signed: f64,
    absolute: f64,
    /// What rounding A to 8 bits may add to the error.
    slack: f64,
}

pub(super) fn solve(problem: &Problem<'_>, op: &Gemm, grid: &Grid, judge: Judge<'_>) {
    let [batches, rows, cols, ..] = &grid.0;
    let expected = epilogue(problem, op);
    for &batch in batches {
        for rows in rows.chunks(BLOCK) {
            for cols in cols.chunks(BLOCK) {
                let points = rows
                    .iter()
                    .flat_map(|&row| cols.iter().map(move |&col| [batch, row, col, 0, 0]));
                for (at, sums) in points.zip(block(problem, op, batch, rows, cols)) {
                    judge(2, at, expected(at, sums));
                }
            }
        }
    }
}

/// The inner products of some rows of A with some columns of B, row after row.
fn block(
    problem: &Problem<'_>,
    op: &Gemm,
    batch: usize,
    rows: &[usize],
    cols: &[usize],
) -> Vec<Sums> {
    let (a, b, terms) = (&problem.arrays[0], &problem.arrays[1], distinct_terms(problem.call, op));
    let mut sums = vec![Sums::default(); rows.len() * cols.len()];
    for first in (0..terms).step_by(DEPTH) {
        let depth = DEPTH.min(terms - first);
        let in_b = |col: usize| match op.b_is_packed() {
            true => [col / op.b().cols(), first, col % op.b().cols(), 0, 0],
            false => [batch, first, col, 0, 0],
        };
        let left = gather(a, rows.iter().map(|&row| [batch, row, first, 0, 0]), 2, depth);
        let right = match Blocks::of(problem.call) {
            None => gather(b, cols.iter().map(|&col| in_b(col)), 1, depth),
            Some(blocks) => {
                let weights =
                    Vec::from_iter(cols.iter().flat_map(|&col| blocks.widen(b, col, first, depth)));
                if op.allows_int8() {
                    add_int8_bounds(&mut sums, &left, &weights, depth);
                }
                Vec::from_iter(weights.iter().map(|[scaled, min]| round(DType::F32, scaled - min)))
            }
        };
        for (row, sums) in left.chunks(depth).zip(sums.chunks_mut(cols.len())) {
            right.chunks(depth).zip(sums).for_each(|(col, sums)| accumulate(sums, row, col));
        }
    }
    sums
}

/// A product of rounded rows sums the scaled levels and the mins apart, so both count in full.
fn add_int8_bounds(sums: &mut [Sums], left: &[f64], weights: &[[f64; 2]], depth: usize) {
    let size = |group: &[[f64; 2]]| {
        group.iter().map(|[scaled, min]| scaled.abs() + min.abs()).sum::<f64>()
    };
    let sizes = Vec::from_iter(weights.chunks(INT8_GROUP).map(size));
    for (row, sums) in left.chunks(depth).zip(sums.chunks_mut(weights.len() / depth)) {
        let largest = Vec::from_iter(
            row.chunks(INT8_GROUP).map(|group| group.iter().fold(0.0, |most, a| a.abs().max(most))),
        );
        for (sizes, sums) in sizes.chunks(largest.len()).zip(sums) {
            sums.slack += largest
                .iter()
                .zip(sizes)
                .map(|(largest, size)| (largest * INT8_ERROR).max(INT8_LEAST_ERROR) * size)
                .sum::<f64>();
        }
    }
}

/// `depth` values along `axis` from each start.
fn gather(
    array: &Array,
    starts: impl ExactSizeIterator<Item = Index>,
    axis: usize,
    depth: usize,
) -> Vec<f64> {
    let (mut values, stride) =
        (Vec::with_capacity(starts.len() * depth), array.elements.strides[axis]);
    for start in starts.map(|at| array.elements.offset(at)) {
        values.extend(
            (0..depth as isize).map(|step| array.value(start.wrapping_add_signed(step * stride))),
        );
    }
    values
}

fn accumulate(sums: &mut Sums, left: &[f64], right: &[f64]) {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<4>(), right.as_chunks::<4>());
    let (mut signed, mut absolute) = ([0.0; 4], [0.0; 4]);
    for (left, right) in left.iter().zip(right) {
        for lane in 0..4 {
            signed[lane] += left[lane] * right[lane];
            absolute[lane] += (left[lane] * right[lane]).abs();
        }
    }
    for (left, right) in left_rest.iter().zip(right_rest) {
        signed[0] += left * right;
        absolute[0] += (left * right).abs();
    }
    sums.signed += signed.iter().sum::<f64>();
    sums.absolute += absolute.iter().sum::<f64>();
}

/// Turns an inner product into an element of C.
fn epilogue<'a>(problem: &'a Problem<'_>, op: &'a Gemm) -> impl Fn(Index, Sums) -> Expected + 'a {
    let (beta, terms) = (problem.call.beta(), distinct_terms(problem.call, op));
    let alpha = if terms == 0 { 0.0 } else { problem.call.alpha() };
    let repeats = (op.k() / terms.max(1)) as f64;
    let precision = match op.b_blocks() {
        Some(_) if op.allows_int8() => problem.precision.inexact(),
        Some(_) => problem.precision.scaled_whole_by(alpha),
        None => problem.precision,
    };
    let precision = precision.scaled_by(alpha).scaled_by(beta);
    let roundings = if terms == 0 { 4.0 } else { op.k() as f64 + 4.0 };
    let relative_error =
        precision.relative_error(roundings) + if op.allows_tf32() { TF32_ERROR } else { 0.0 };
    move |at, sums| {
        let earlier = if beta == 0.0 { 0.0 } else { beta * problem.arrays[2].at(at) };
        let bias = op.bias().map_or(0.0, |(axis, _)| {
            let line = if axis == BiasAxis::PerRow { at[1] } else { at[2] };
            problem.arrays[3].at([line, 0, 0, 0, 0])
        });
        let value = alpha * (repeats * sums.signed) + earlier + bias;
        let scaled = alpha.abs() * (repeats * sums.absolute);
        if scaled.is_infinite() && sums.absolute.is_finite() || alpha.is_infinite() {
            // The result depends on where alpha is applied, which the contract leaves open.
            return Expected::Near { value, error: f64::INFINITY };
        }
        if op.allows_int8() && !sums.signed.is_finite() {
            // An activation may take an infinity anywhere.
            let anything = Expected::Near { value, error: f64::INFINITY };
            return if op.activation() == Activation::Identity {
                Expected::NonFinite
            } else {
                anything
            };
        }
        let slack = alpha.abs() * sums.slack;
        let magnitude = scaled + slack / INT8_ERROR + earlier.abs() + bias.abs();
        let mut sum = precision.sum(value, magnitude, relative_error);
        if let Expected::Near { error, .. } = &mut sum
            && value.is_finite()
        {
            *error += slack;
        }
        activated(problem, op.activation(), sum)
    }
}
