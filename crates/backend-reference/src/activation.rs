//! The activations, worked out in `f64`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use polyblas_backend::exhaustive::Activation as Function;
use polyblas_backend::{Activate, Activation, Args, Element, Kernel, Result, Scalar};

use crate::{Loops, elements};

impl<T: Element> Kernel<Activate, T> for Loops {
    fn run(&self, mut args: Args<'_, Activate, T>) -> Result<()> {
        let (activation, x) = (args.op().activation(), args.x().map(|x| x.host()).transpose()?);
        let mut y = args.y().host()?;
        for at in elements(y.layout()) {
            let value = x.as_ref().map_or_else(|| y[at], |x| x[at]);
            y.set(at, T::narrow(activated(activation, value.widen())));
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn activated<S: Scalar>(activation: Activation, value: S) -> S {
    let x: f64 = value.into();
    // −inf times its gate of 0 would be NaN.
    let gated = |gate: f64| if gate == 0.0 { -0.0 } else { x * gate };
    let sigmoid = |z: f64| 1.0 / (1.0 + (-z).exp());
    S::from_f64(match activation.exhaustive() {
        Function::Identity => return value,
        Function::Relu => x.clamp(0.0, f64::INFINITY),
        Function::Clamp { lo, hi } => x.clamp(lo, hi),
        Function::Gelu => gated(erfc(-x * FRAC_1_SQRT_2) / 2.0),
        // (1 + tanh(z))/2 is the sigmoid of 2z, which does not cancel.
        Function::GeluTanh => {
            gated(sigmoid(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)))
        }
        Function::Silu => gated(sigmoid(x)),
    })
}

/// `1 − erf(z)`: by a series of positive terms near zero, and by Laplace's continued fraction further out.
fn erfc(z: f64) -> f64 {
    let (size, density) = (z.abs(), FRAC_2_SQRT_PI * (-z * z).exp());
    let of_size = if size < 1.5 {
        let series = (1..30).rev().fold(1.0, |rest, n| 1.0 + rest * z * z / (f64::from(n) + 0.5));
        1.0 - density * size * series
    } else {
        density / 2.0 / (1..100).rev().fold(size, |rest, n| size + f64::from(n) / 2.0 / rest)
    };
    if z < 0.0 { 2.0 - of_size } else { of_size }
}
