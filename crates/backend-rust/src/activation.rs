//! The activations, on vectors.
//!
//! GELU and SiLU are x times a gate for which g(x) + g(−x) = 1, so each is `max(x, 0) − |x|·g(−|x|)`. That cannot
//! overflow, and the tail g(−|x|) is a power of two whose exponent is a polynomial in |x|.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use std::f64::consts::LOG2_E;

use polyblas_backend::Scalar;
pub(crate) use polyblas_backend::exhaustive::Activation;

use crate::simd::Vector;

/// A polynomial's coefficients, from the highest power down.
type Polynomial = &'static [f64];

/// log₂ of the normal distribution's tail, for `f32` and `f64`. They are minimax fits of the tail's absolute error, which
/// is 5 and 3 roundings of 1, and keep falling where the tail is less than that.
#[rustfmt::skip]
const NORMAL_TAIL: [Polynomial; 2] = [
    &[-5.20711504e-4, 7.39885280e-3, -5.25635797e-2, -4.59253150e-1, -1.15109165, -1.0],
    &[
        -1.4044030438072578e-15, 7.437174386097364e-14, -1.820204486796028e-12, 2.727773278295694e-11,
        -2.7888588599813856e-10, 2.041191857982252e-9, -1.079235578211781e-8, 3.932970961281499e-8,
        -7.67176294532061e-8, -1.0276846890270526e-7, 1.3490788281619084e-6, -4.135242086907927e-6,
        -2.3059020412868595e-6, 7.523053655088057e-5, -3.0587802901401476e-4, 5.334837027726507e-5,
        6.899129680315192e-3, -5.2421193426653516e-2, -0.4592240942570767, -1.1511040990722992, -1.0,
    ],
];

/// log₂ of the odds of the logistic tails: −2·√(2/π)·(x + 0.044715·x³)·log₂e, and −x·log₂e.
const TANH_ODDS: Polynomial = &[-0.1029432395800235, 0.0, -2.3022081981443248, 0.0];
const SILU_ODDS: Polynomial = &[-LOG2_E, 0.0];

/// 2ˣ for |x| ≤ ½, to about two roundings of `f32` and of `f64`.
#[rustfmt::skip]
#[allow(clippy::approx_constant, reason = "they are fitted")]
const EXP2: [Polynomial; 2] = [
    &[1.32644157e-3, 9.67153174e-3, 5.55073478e-2, 2.40222417e-1, 6.93146977e-1, 1.0],
    &[
        7.039355272617896e-9, 1.0208365315062694e-7, 1.3215646106417273e-6, 1.5252659168828876e-5,
        1.5403530010967508e-4, 1.3333558226347301e-3, 9.61812910796799e-3, 5.550410866447725e-2,
        0.24022650695909148, 0.6931471805599493, 1.0,
    ],
];

/// Every tail is zero from here on.
const TAIL_END: f64 = 1024.0;

/// Applies `activation` to `N` vectors. Their steps are interleaved, since each is one long chain.
#[inline(always)]
pub(crate) fn activate<V: Vector, const N: usize>(activation: Activation, x: &mut [V; N]) {
    let (like, precision) = (x[0], const { size_of::<V::Scalar>() / 8 });
    let (zero, mut size) = (constant(like, 0.0), *x);
    macro_rules! each {
        ($at:ident => $statement:expr) => {
            for $at in 0..N {
                $statement
            }
        };
    }
    match activation {
        Activation::Identity => return,
        Activation::Relu => return each!(at => x[at] = zero.max(x[at])),
        Activation::Clamp { lo, hi } => {
            let (lo, hi) = (constant(like, lo), constant(like, hi));
            return each!(at => x[at] = hi.lesser(lo.max(x[at])));
        }
        Activation::Gelu | Activation::GeluTanh | Activation::Silu => {}
    }
    each!(at => size[at] = x[at].max(zero.sub(x[at])).lesser(constant(like, TAIL_END)));
    let mut tail = exp2(match activation {
        Activation::GeluTanh => polynomial(TANH_ODDS, size),
        Activation::Silu => polynomial(SILU_ODDS, size),
        _ => polynomial(NORMAL_TAIL[precision], size),
    });
    if !matches!(activation, Activation::Gelu) {
        each!(at => tail[at] = tail[at].div(tail[at].add(constant(like, 1.0))));
    }
    each!(at => x[at] = zero.max(x[at]).sub(size[at].mul(tail[at])));
}

#[inline(always)]
pub(crate) fn constant<V: Vector>(_proof: V, value: f64) -> V {
    // SAFETY: holding a vector proves the instruction set.
    unsafe { V::splat(Scalar::from_f64(value)) }
}

#[inline(always)]
fn polynomial<V: Vector, const N: usize>(coefficients: Polynomial, x: [V; N]) -> [V; N] {
    let mut sums = [constant(x[0], coefficients[0]); N];
    for term in 1..coefficients.len() {
        for at in 0..N {
            sums[at] = sums[at].mul_add(x[at], constant(x[0], coefficients[term]));
        }
    }
    sums
}

/// 2ˣ for x ≤ 0. It is zero where it would be far below the normal numbers, and NaN stays NaN.
#[inline(always)]
pub(crate) fn exp2<V: Vector, const N: usize>(mut x: [V; N]) -> [V; N] {
    let precision = const { size_of::<V::Scalar>() / 8 };
    let (bias, fraction_bits) = [(127.0, 23), (1023.0, 52)][precision];
    // Adding it rounds to a whole number, and leaves that with the exponent's bias in the lowest bits.
    let (shift, mut whole) = (constant(x[0], (1u64 << fraction_bits) as f64 + bias), x);
    for at in 0..N {
        x[at] = constant(shift, -bias).max(x[at]);
        whole[at] = x[at].add(shift);
        x[at] = x[at].sub(whole[at].sub(shift));
    }
    let mut powers = polynomial(EXP2[precision], x);
    for at in 0..N {
        powers[at] = powers[at].mul(whole[at].low_bits_as_exponent());
    }
    powers
}
