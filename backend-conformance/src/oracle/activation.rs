//! The activations, as an op and as the last step of a product.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use polyblas_backend::exhaustive::Activation as Function;
use polyblas_backend::{Activate, Activation, DType};

use super::{Expected, Grid, Judge, Problem};
use crate::bits::round;

/// The roundings that a smooth activation may be off by, relative to its input.
const ROUNDINGS: f64 = 16.0;

/// No smooth activation is steeper.
const SLOPE: f64 = 1.13;

/// Below the first the error stops growing with the input, and from the second down the result is the limit, 0.
const FLAT: f64 = -16.0;
const VANISHED: f64 = -1024.0;

pub(super) fn solve(problem: &Problem<'_>, op: &Activate, grid: &Grid, judge: Judge<'_>) {
    for at in grid.points() {
        let x = Expected::exactly(problem.arrays[0].at(at));
        judge(problem.arrays.len() - 1, at, activated(problem, op.activation(), x));
    }
}

/// What `activation` may make of anything that `input` allows.
#[inline]
pub(super) fn activated(
    problem: &Problem<'_>,
    activation: Activation,
    input: Expected,
) -> Expected {
    let (x, error) = match input {
        Expected::Near { value, error } if error.is_finite() && !value.is_nan() => (value, error),
        _ => return input,
    };
    let clamped = |bounds: [f64; 2]| {
        let is_wide = problem.call.dtype() == DType::F64;
        let [lo, hi] = if is_wide { bounds } else { bounds.map(|bound| round(DType::F32, bound)) };
        match [x - error, x + error].map(|end| end.max(lo).min(hi)) {
            [low, high] if low == high => Expected::exactly(low),
            [low, high] => Expected::Between { low, high },
        }
    };
    // Each of the others is x·(1 + s)/2, where s rises from −1 to 1.
    let s = match activation.exhaustive() {
        Function::Identity => return input,
        Function::Relu => return clamped([0.0, f64::INFINITY]),
        Function::Clamp { lo, hi } => return clamped([lo, hi]),
        Function::Gelu => erf(x * FRAC_1_SQRT_2),
        Function::GeluTanh => (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh(),
        Function::Silu => (x / 2.0).tanh(),
    };
    if x == f64::INFINITY {
        return input;
    } else if x + error <= VANISHED {
        return Expected::Near { value: 0.0, error: problem.precision.smallest() };
    }
    let own = problem.precision.relative_error(ROUNDINGS) * (x.max(FLAT).abs() + error);
    let error = SLOPE * error + own + problem.precision.smallest();
    Expected::Near { value: x * ((1.0 + s) / 2.0), error }
}

/// The trapezoid rule on `(2/π)·∫ exp(−t²)·sin(2zt)/t dt`, which with this step is exact to the last places of an `f64`.
fn erf(z: f64) -> f64 {
    const STEP: f64 = 0.25;
    if z.abs() >= 6.0 {
        return z.signum();
    }
    let term = |n: f64| (-(n * STEP).powi(2)).exp() * (2.0 * n * STEP * z).sin() / n;
    FRAC_2_PI * (STEP * z + (1..=24).rev().map(|n| term(n.into())).sum::<f64>())
}

#[test]
fn erf_has_the_tabulated_values() {
    let table = [(0.5, 0.5204998778130465), (-1.0, -0.8427007929497149), (3.0, 0.9999779095030014)];
    for (z, expected) in table.into_iter().chain([(0.0, 0.0), (5.99, 1.0)]) {
        assert!((erf(z) - expected).abs() <= 3.0 * f64::EPSILON, "erf({z}) is {}", erf(z));
    }
}
