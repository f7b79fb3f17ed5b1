//! Checks an activation against its definition in f64.

use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI, SQRT_2};

use anyhow::Result;
use harness::{Activate, Activation, Arena, Regions};

use super::{Data, Expected};

/// Inputs reach almost this far from zero, which takes in the whole bend of each curve.
const SCALE: f64 = 4.0;
const TOLERANCE: f64 = 1e-5;

pub fn expected(case: Activate, arena: &mut Arena, regions: &Regions) -> Result<Expected> {
    let activate = |x: f64| match case.activation {
        Activation::Relu => x.max(0.0),
        Activation::Gelu => x / 2.0 * (1.0 + erf(x / SQRT_2)),
        Activation::GeluTanh => {
            x / 2.0 * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
        Activation::Silu => x / (1.0 + (-x).exp()),
    };
    Data::A.fill(arena.operands::<f32, f32>(regions)?.a, |x| (SCALE * x) as f32);
    let mut values = vec![0.0; case.n];
    Data::A.fill(&mut values, |x| activate(SCALE * x));
    Ok(Expected { values, tolerance: TOLERANCE })
}

/// Maclaurin's series, which has converged for |x| up to 3.
fn erf(x: f64) -> f64 {
    let (_, sum) = (0..60).map(f64::from).fold((x, 0.0), |(power, sum), n| {
        (-power * x * x / (n + 1.0), sum + power / (2.0 * n + 1.0))
    });
    FRAC_2_SQRT_PI * sum
}
