//! Softmax and the norms.

use polyblas_backend::{DType, NormOp, Softmax};

use super::{Expected, Grid, Judge, Problem};
use crate::bits::round;
use crate::operand::Array;

/// The roundings that a logit may be off by, relative to the sizes of its two terms.
const LOGIT_ROUNDINGS: f64 = 8.0;

fn row(array: &Array, [matrix, row]: [usize; 2], len: usize) -> Vec<f64> {
    Vec::from_iter((0..len).map(|col| array.at([matrix, row, col, 0, 0])))
}

/// Judges the grid's elements of each of its rows by what `expect` makes of the whole row.
fn each_row(
    problem: &Problem<'_>,
    grid: &Grid,
    judge: Judge<'_>,
    expect: &dyn Fn([usize; 2]) -> Vec<Expected>,
) {
    let y = problem.arrays.iter().position(Array::is_output).unwrap_or(0);
    for &matrix in &grid.0[0] {
        for &row in &grid.0[1] {
            let expected = expect([matrix, row]);
            grid.0[2].iter().for_each(|&col| judge(y, [matrix, row, col, 0, 0], expected[col]));
        }
    }
}

fn named<'a>(problem: &Problem<'a>, name: &str) -> Option<&'a Array> {
    problem.arrays.iter().find(|array| array.operand.name == name)
}

pub(super) fn softmax(problem: &Problem<'_>, op: &Softmax, grid: &Grid, judge: Judge<'_>) {
    let ([_, rows, cols], precision) = (op.y().shape(), problem.precision);
    let scale =
        if problem.call.dtype() == DType::F64 { op.scale() } else { round(DType::F32, op.scale()) };
    // Logits count in this unit, so that none overflows.
    let unit = 4.0 * scale.abs().clamp(1.0, f64::MAX / 4.0);
    each_row(problem, grid, judge, &|at| {
        let seen = if op.is_causal() { (cols + at[1] + 1).saturating_sub(rows) } else { cols };
        let x = row(&problem.arrays[0], at, seen);
        let mask = named(problem, "mask").map_or(vec![0.0; seen], |mask| row(mask, at, seen));
        let terms =
            Vec::from_iter(x.iter().zip(mask).map(|(x, mask)| [scale / unit * x, mask / unit]));
        // The least and the greatest value of each logit.
        let [lows, highs] = [-1.0, 1.0].map(|side| {
            let slack = |size: f64| {
                if size.is_finite() {
                    side * precision.relative_error(LOGIT_ROUNDINGS) * size
                } else {
                    0.0
                }
            };
            Vec::from_iter(terms.iter().map(|[x, mask]| x + mask + slack(x.abs() + mask.abs())))
        });
        let shares = |own: &[f64], all: &[f64]| {
            let max = all.iter().copied().fold(f64::MIN, f64::max);
            let sum: f64 = all.iter().map(|logit| ((logit - max) * unit).exp()).sum();
            Vec::from_iter(own.iter().map(|logit| (((logit - max) * unit).exp() / sum).min(1.0)))
        };
        let mut expected = if lows.iter().any(|logit| logit.is_nan() || *logit == f64::INFINITY) {
            vec![Expected::exactly(f64::NAN); seen]
        } else {
            let (least, most) = (shares(&lows, &highs), shares(&highs, &lows));
            let (error, total) =
                (precision.relative_error(cols as f64 + 16.0), most.iter().sum::<f64>());
            Vec::from_iter((0..seen).map(|col| {
                match lows[col] == f64::NEG_INFINITY {
                    true => Expected::exactly(0.0),
                    false => Expected::Between {
                        low: (least[col].max(1.0 - (total - most[col]) - error) * (1.0 - error)
                            - precision.smallest())
                        .max(0.0),
                        high: most[col] * (1.0 + error) + precision.smallest(),
                    },
                }
            }))
        };
        expected.resize(cols, Expected::exactly(0.0));
        expected
    });
}

pub(super) fn norm(problem: &Problem<'_>, op: &NormOp, grid: &Grid, judge: Judge<'_>) {
    let (cols, precision) = (op.y().cols(), problem.precision.inexact());
    let of_column =
        |name, col| named(problem, name).map_or(0.0, |vector| vector.at([col, 0, 0, 0, 0]));
    each_row(problem, grid, judge, &|at| {
        let mut x = row(&problem.arrays[0], at, cols);
        if x.iter().any(|x| !x.is_finite()) {
            return vec![Expected::exactly(f64::NAN); cols];
        }
        // A power of two, by which no square overflows.
        let largest = x.iter().fold(1.0, |largest, x| x.abs().max(largest));
        let unit = f64::from_bits(largest.to_bits() & f64::INFINITY.to_bits());
        x.iter_mut().for_each(|x| *x /= unit);
        // The second round takes off what rounding has left of the mean.
        for _ in 0..if op.is_rms() { 0 } else { 2 } {
            let first = x[0];
            let mean = x.iter().map(|x| x - first).sum::<f64>() / cols as f64;
            x.iter_mut().for_each(|x| *x = *x - first - mean);
        }
        let variance = x.iter().map(|x| x * x).sum::<f64>() / cols as f64 + op.eps() / unit / unit;
        let error = precision.relative_error(2.0 * cols as f64 + 32.0);
        let expect = |(col, x): (usize, &f64)| {
            let (normal, gain, bias) = (
                x / variance.sqrt().max(f64::MIN_POSITIVE),
                of_column("gain", col),
                of_column("bias", col),
            );
            // Whether a result so near 0 is 0, or of which sign, is not known.
            if gain.is_infinite() && normal.abs() <= 2.0 * error {
                return Expected::Near { value: 0.0, error: f64::INFINITY };
            }
            precision.sum(
                normal * gain + bias,
                (1.0 + normal.abs()) * gain.abs() + bias.abs(),
                error,
            )
        };
        Vec::from_iter(x.iter().enumerate().map(expect))
    });
}
