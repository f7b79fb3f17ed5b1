//! Wrong activations.

use super::*;

/// Applies `wrong`, or where that gives `None` the right function.
fn activating(
    mut args: Args<'_, Activate, f32>,
    wrong: fn(Activation, f32) -> Option<f32>,
) -> Result<()> {
    let activation = args.op().activation();
    let x = args.x().map_or_else(|| args.y().view().to_vec(), |x| x.to_vec())?;
    right(&mut args)?;
    let pairs = x.into_iter().zip(args.y().view().to_vec()?);
    args.y().upload(&Vec::from_iter(pairs.map(|(x, y)| wrong(activation, x).unwrap_or(y))))
}

/// The textbook's formulas in `f32`, with the one special case that they need.
fn plain(activation: Activation, x: f32) -> Option<f32> {
    match activation {
        Activation::Silu | Activation::GeluTanh if x == f32::NEG_INFINITY => Some(0.0),
        Activation::Silu => Some(x / (1.0 + (-x).exp())),
        Activation::GeluTanh => {
            Some(0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044_715 * x * x * x)).tanh()))
        }
        _ => None,
    }
}

#[test]
fn the_plain_formulas_pass() {
    let backend = Flawed(|args| activating(args, plain));
    f32_cases_of::<Activate>(Level::Light).run(&backend).assert_passed();
}

#[test]
fn gelu_takes_the_tanh_form() {
    caught("values up to 20", |args| {
        activating(args, |own, x| {
            plain(Activation::GeluTanh, x).filter(|_| own == Activation::Gelu)
        })
    });
}

#[test]
fn silu_has_a_rough_exponential() {
    caught("values up to 20", |args| {
        activating(args, |own, x| {
            (own == Activation::Silu).then(|| x / (1.0 + (-x).exp() * 1.00002))
        })
    });
}

#[test]
fn silu_of_negative_infinity_is_nan() {
    caught("is NaN, not 0.0", |args| {
        activating(args, |own, x| (own == Activation::Silu).then(|| x / (1.0 + (-x).exp())))
    });
}

#[test]
fn silu_stops_short_of_its_limit() {
    caught("random bits", |args| {
        activating(args, |own, x| {
            (own == Activation::Silu && x.is_finite()).then(|| x / (1.0 + (-x).min(88.0).exp()))
        })
    });
}

#[test]
fn a_clamp_loses_nan() {
    caught("not NaN", |args| {
        activating(args, |own, x| match own {
            Activation::Clamp { lo, hi } => Some(x.max(lo as f32).min(hi as f32)),
            _ => None,
        })
    });
}

#[test]
fn an_epilogue_takes_any_activation_for_relu() {
    let suite = f32_cases_of::<Gemm>(Level::Light).only(|call| !is_at_most_relu(call));
    caught_by::<Gemm>(suite, "c[", |mut args| {
        right(&mut args)?;
        REFERENCE.run(&mut Job::activate_in_place(Activation::Relu, args.c())?)
    });
}
