//! The ops that pass once over their elements.

use std::array::from_fn;

use polyblas_backend::{DType, FiniteStats, Op, Stats};

use super::{Expected, Grid, Judge, Problem};
use crate::bits::{decode, encode};
use crate::cost::product;
use crate::operand::{Array, Index, indices};

/// "Accurate on long vectors" means that the error stops growing at this many terms, as it does for a sum in blocks.
const LONGEST_PLAIN_SUM: usize = 4096;

pub(super) fn elementwise(problem: &Problem<'_>, grid: &Grid, judge: Judge<'_>) {
    let (x, alpha, dtype) = (&problem.arrays[0], problem.call.alpha(), problem.call.dtype());
    let (output, precision) = (problem.arrays.len() - 1, problem.precision.scaled_by(alpha));
    let bits_of = |array: &Array, at| Expected::Bits(array.bits(array.elements.offset(at)));
    for at in grid.points() {
        let expected = match problem.call.op() {
            Op::Copy(_) | Op::TensorCopy(_) if x.operand.dtype == dtype => bits_of(x, at),
            Op::Convert(_) | Op::TensorCopy(_) => rounded_once(dtype, x.at(at)),
            Op::Scal(_) => Expected::exactly(alpha * x.at(at)),
            Op::Axpy(_) if alpha == 0.0 => bits_of(&problem.arrays[1], at),
            Op::Axpy(_) => {
                let (scaled, y) = (alpha * x.at(at), problem.arrays[1].at(at));
                precision.sum(scaled + y, scaled.abs() + y.abs(), precision.relative_error(2.0))
            }
            _ if alpha.is_nan() => Expected::exactly(alpha),
            _ => Expected::Bits(encode(dtype, alpha)),
        };
        judge(output, at, expected);
    }
}

/// `encode` rounds twice on the way to a half, so it can be off by one place. This looks at both neighbours too.
fn rounded_once(dtype: DType, value: f64) -> Expected {
    if value.is_nan() {
        return Expected::exactly(value);
    }
    let (near, infinity) = (encode(dtype, value.abs()), encode(dtype, f64::INFINITY));
    let size = |bits| match bits == infinity {
        // It rounds as the next power of two would.
        true => 2.0 * decode(dtype, bits - 1) - decode(dtype, bits - 2),
        false => decode(dtype, bits),
    };
    let is_past = |low: u64| {
        let midpoint = (size(low) + size(low + 1)) / 2.0;
        value.abs() > midpoint || value.abs() == midpoint && low % 2 == 1
    };
    let bits = match near {
        _ if dtype.size() > 2 => near,
        1.. if !is_past(near - 1) => near - 1,
        _ if near < infinity && is_past(near) => near + 1,
        _ => near,
    };
    Expected::Bits(bits | encode(dtype, 0f64.copysign(value)))
}

/// The shape without the axes along which every operand is broadcast.
fn distinct_shape(arrays: &[Array]) -> Index {
    from_fn(|axis| {
        arrays.iter().map(|array| array.elements.distinct_shape()[axis]).max().unwrap_or(0)
    })
}

pub(super) fn distinct_terms(arrays: &[Array]) -> u64 {
    product(distinct_shape(arrays))
}

/// A sum that keeps what each addition rounds away (Knuth's two-sum), and the sum of the absolute values.
#[derive(Default)]
struct LongSum {
    high: f64,
    low: f64,
    absolute: f64,
}

impl LongSum {
    fn of(terms: impl Iterator<Item = f64>) -> Self {
        terms.fold(Self::default(), |sum, term| {
            let high = sum.high + term;
            let taken = high - sum.high;
            let lost = (sum.high - (high - taken)) + (term - taken);
            Self { high, low: sum.low + lost, absolute: sum.absolute + term.abs() }
        })
    }

    fn total(&self) -> f64 {
        if self.high.is_finite() { self.high + self.low } else { self.high }
    }
}

fn long_sum_error(problem: &Problem<'_>, terms: usize) -> f64 {
    problem.precision.relative_error((terms.min(LONGEST_PLAIN_SUM) + 4) as f64)
}

pub(crate) fn dot(problem: &Problem<'_>) -> Expected {
    let (x, y) = (&problem.arrays[0], &problem.arrays[1]);
    let (len, distinct) = (x.elements.shape[0], distinct_shape(problem.arrays)[0]);
    let sum =
        LongSum::of((0..distinct).map(|index| [index, 0, 0, 0, 0]).map(|at| x.at(at) * y.at(at)));
    let repeats = (len / distinct.max(1)) as f64;
    problem.precision.sum(
        repeats * sum.total(),
        repeats * sum.absolute,
        long_sum_error(problem, len),
    )
}

/// The statistics, and the errors that their mean and deviation may have.
pub(crate) fn stats(problem: &Problem<'_>) -> (Stats, [f64; 2]) {
    let x = &problem.arrays[0];
    let (shape, distinct) = (x.elements.shape, x.elements.distinct_shape());
    let repeats = (product(shape) / product(distinct).max(1)) as usize;
    let (mut stats, mut count, mut min, mut max) =
        (Stats::default(), 0, f64::INFINITY, f64::NEG_INFINITY);
    for at in indices(distinct) {
        let counter = match x.at(at) {
            value if value.is_finite() => {
                (count, min, max) = (count + 1, min.min(value), max.max(value));
                continue;
            }
            f64::INFINITY => &mut stats.positive_infinity,
            f64::NEG_INFINITY => &mut stats.negative_infinity,
            _ => &mut stats.nan,
        };
        *counter += repeats;
        stats.first_non_finite.get_or_insert((at[0] * shape[1] + at[1]) * shape[2] + at[2]);
    }
    if count == 0 {
        return (stats, [0.0; 2]);
    }
    // Squares of the largest and the smallest doubles are out of range.
    let scale = match max.max(-min) {
        1e100.. => 2f64.powi(600),
        ..1e-100 => 2f64.powi(-600),
        _ => 1.0,
    };
    let finite = indices(distinct).map(|at| x.at(at) / scale).filter(|value| value.is_finite());
    let sum = LongSum::of(finite.clone());
    let (mean, size) = (sum.total() / count as f64, sum.absolute / count as f64);
    let squares = LongSum::of(finite.map(|value| (value - mean) * (value - mean)));
    let deviation = (squares.total() / count as f64).sqrt();
    stats.finite =
        Some(FiniteStats::new(count * repeats, min, max, mean * scale, deviation * scale));
    let error = long_sum_error(problem, count * repeats);
    (stats, [size, size + deviation].map(|size| error * size * scale + f64::MIN_POSITIVE))
}
