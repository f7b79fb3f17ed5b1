//! The kinds of seeded data.

use fastrand::Rng;
use polyblas_backend::DType;
use polyblas_backend::exhaustive::DType as Type;

use crate::bits::{encode, lowest, unwritten};
use crate::cases::ELEMENT_TYPES;

/// What the inputs of one run hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Data {
    /// From -4 to 4: sums are exact in any order, and maxima tie.
    Integers,
    /// From -1 to 1, with every bit of the type in use.
    Uniform,
    /// From -20 to 20 and mostly small: where activations curve, and where they level off.
    Wide,
    /// Integers, with NaN or an infinity in one element out of so many.
    Specials(u32),
    /// Mostly -inf, so that whole windows are.
    NegativeInfinities,
    /// Any bits: subnormals, the largest values, signalling NaNs.
    AnyBits,
    /// Up to the largest finite value, so that sums and squares overflow.
    Huge,
    /// So small that squares underflow.
    Tiny,
    /// A large mean and a small deviation.
    Offset,
    /// One inexact value, whose rounding errors all point one way.
    Constant,
    /// On or right beside the midpoint of two values of a narrower type, where rounding twice goes wrong.
    Ties,
    /// Values that the caller sets element by element. Any that it leaves are random.
    Given,
}

impl Data {
    pub fn name(self) -> &'static str {
        match self {
            Self::Integers => "small integers",
            Self::Uniform => "random values",
            Self::Wide => "values up to 20",
            Self::Specials(_) => "integers, infinities and NaN",
            Self::NegativeInfinities => "mostly -inf",
            Self::AnyBits => "random bits",
            Self::Huge => "huge values",
            Self::Tiny => "tiny values",
            Self::Offset => "values far from zero",
            Self::Constant => "equal values",
            Self::Ties => "ties and their neighbours",
            Self::Given => "given values",
        }
    }

    /// Whether every finite value is an integer.
    pub fn is_integral(self) -> bool {
        matches!(self, Self::Integers | Self::Specials(_) | Self::NegativeInfinities)
    }

    /// The bits of `len` elements.
    pub fn draw(self, dtype: DType, len: usize, rng: &mut Rng) -> Vec<u64> {
        let integers = [-4, -3, -2, -1, 0, 1, 2, 3, 4].map(|value| encode(dtype, value.into()));
        let specials =
            [f64::NEG_INFINITY, f64::INFINITY, f64::NAN].map(|value| encode(dtype, value));
        let (offset, tiny) = match dtype.exhaustive() {
            Type::F64 => (1e9, 1e-300),
            Type::F32 => (4e3, 1e-30),
            Type::F16 => (30.0, 1e-5),
            Type::Bf16 | Type::I32 | Type::I64 => (30.0, 1e-30),
            // Any two of these make a scale from 1/4 to 2, so they are quantised weights however they repeat.
            Type::U8 => {
                return Vec::from_iter((0..len).map(|_| rng.u64(0x34..0x40) | rng.u64(..2) << 7));
            }
        };
        let element = |_| match self {
            Self::Uniform | Self::Given => encode(dtype, rng.f64() * 2.0 - 1.0),
            Self::Wide => encode(dtype, (rng.f64() * 2.0 - 1.0).powi(3) * 20.0),
            Self::Huge => encode(dtype, (rng.f64() * 1.5 - 1.0) * lowest(dtype)),
            Self::Tiny => encode(dtype, rng.f64() * tiny),
            Self::Offset => encode(dtype, rng.f64() + offset),
            Self::Constant => encode(dtype, 0.3),
            Self::AnyBits => any_bits(dtype, rng),
            Self::Ties => tie(dtype, rng),
            Self::Specials(rarity) if rng.u32(..rarity) == 0 => specials[rng.usize(..3)],
            Self::NegativeInfinities if rng.u32(..8) != 0 => specials[0],
            _ => integers[rng.usize(..integers.len())],
        };
        (0..len).map(element).collect()
    }
}

fn tie(dtype: DType, rng: &mut Rng) -> u64 {
    // The bits of the fraction and the range of the exponent, of f16, bf16 and f32.
    let (digits, least, most) = [(10, -14, 15), (7, -126, 127), (23, -126, 127)][rng.usize(..3)];
    let (normal, anywhere) = (1 << digits, rng.u32(..1 << digits));
    let (steps, exponent) = match rng.u8(..16) {
        0 => (0, least),
        1 | 2 => (anywhere, least),
        3 => (2 * normal - 1, most),
        _ => (normal + anywhere, rng.i32(least..=most)),
    };
    let midpoint = (f64::from(steps) + 0.5) * 2f64.powi(exponent - digits);
    let bits = encode(dtype, midpoint).max(1) + rng.u64(..3) - 1;
    bits | if rng.bool() { encode(dtype, -0.0) } else { 0 }
}

/// Random bits, with more of the rare kinds than chance would give.
fn any_bits(dtype: DType, rng: &mut Rng) -> u64 {
    let (bits, exponent) = (rng.u64(..) >> (64 - 8 * dtype.size()), encode(dtype, f64::INFINITY));
    let bits = match rng.u8(..32) {
        0 => bits | exponent,
        1 => bits & encode(dtype, -0.0),
        2 => encode(dtype, lowest(dtype)),
        3..8 => bits & !exponent,
        _ => bits,
    };
    // A kernel may make a NaN quiet, or cut it to a narrower type. Neither must give the mark of an unwritten element.
    let digits = |dtype| encode(dtype, f64::INFINITY).trailing_zeros();
    let payload = |dtype, bits: u64| bits << (64 - digits(dtype)) | 1 << 63;
    let passes_in = |other| {
        (payload(dtype, bits) ^ payload(other, unwritten(other))) >> (64 - digits(other)) == 0
    };
    if bits & exponent == exponent && ELEMENT_TYPES.into_iter().any(passes_in) { 0 } else { bits }
}

#[test]
fn no_random_nan_passes_for_an_unwritten_element_once_it_is_quiet() {
    for (dtype, quiet_bit) in [(DType::F16, 0x200), (DType::Bf16, 0x40)] {
        let drawn = Data::AnyBits.draw(dtype, 1 << 20, &mut Rng::with_seed(0));
        assert!(drawn.iter().all(|bits| bits | quiet_bit != unwritten(dtype)));
    }
}
