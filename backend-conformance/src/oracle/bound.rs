//! How far a result may lie from the true one.

use polyblas_backend::DType;
use polyblas_backend::exhaustive::DType as Type;

use crate::bits::{decode, round};

/// What an element must hold.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Expected {
    /// These very bits.
    Bits(u64),
    /// Some number within `error` of `value`, rounded once to the element's type; NaN if `value` is. An infinite error
    /// allows anything.
    Near { value: f64, error: f64 },
    /// Some number from `low` to `high`, rounded once to the element's type.
    Between { low: f64, high: f64 },
    /// NaN, or either infinity.
    NonFinite,
}

impl Expected {
    pub fn exactly(value: f64) -> Self {
        Self::Near { value, error: 0.0 }
    }

    #[inline]
    pub fn allows(self, dtype: DType, bits: u64) -> bool {
        match self {
            Self::Bits(expected) => bits == expected,
            Self::Near { value, error } => {
                let found = decode(dtype, bits);
                // Rounding keeps order, so the rounded ends of the interval bound the rounded result.
                found == value
                    || error == f64::INFINITY
                    || found.is_nan() && value.is_nan()
                    || round(dtype, value - error) <= found && found <= round(dtype, value + error)
            }
            Self::Between { low, high } => {
                (round(dtype, low)..=round(dtype, high)).contains(&decode(dtype, bits))
            }
            Self::NonFinite => !decode(dtype, bits).is_finite(),
        }
    }

    /// Says how `bits` differs, to follow the name of an element.
    pub fn contrast(self, dtype: DType, bits: u64) -> String {
        let show = |value: f64| match dtype.exhaustive() {
            Type::F64 => format!("{value:?}"),
            Type::I32 | Type::I64 | Type::U8 => format!("{value}"),
            Type::F32 | Type::F16 | Type::Bf16 => format!("{:?}", value as f32),
        };
        let found = show(decode(dtype, bits));
        match self {
            Self::Bits(expected) => {
                format!(
                    "is {found} ({bits:#x}), not {} ({expected:#x})",
                    show(decode(dtype, expected))
                )
            }
            Self::Near { value, error: 0.0 } => {
                format!("is {found}, not {}", show(round(dtype, value)))
            }
            Self::Near { value, error } => format!("is {found}, not {} ± {error:.1e}", show(value)),
            Self::Between { low, high } => {
                format!("is {found}, not {} to {}", show(low), show(high))
            }
            Self::NonFinite => format!("is {found}, not NaN or an infinity"),
        }
    }
}

/// The arithmetic that a backend sums in, and what is known of the terms.
#[derive(Clone, Copy)]
pub(crate) struct Precision {
    /// The largest relative error of one rounding.
    unit: f64,
    smallest: f64,
    largest: f64,
    /// Whether the terms are multiples of the grain.
    is_exact: bool,
    grain: f64,
    /// Whether a scalar could take a finite term out of range, which next to an infinite one can give NaN.
    is_extreme: bool,
}

impl Precision {
    const GRAIN: f64 = 0.25;

    pub fn new(dtype: DType, data_is_integral: bool) -> Self {
        let (unit, smallest, largest) = match dtype.exhaustive() {
            // Twice the unit, since the oracle rounds as much as the backend does.
            Type::F64 => (f64::EPSILON, f64::MIN_POSITIVE, f64::MAX),
            Type::F32 | Type::F16 | Type::Bf16 | Type::I32 | Type::I64 | Type::U8 => {
                (f64::from(f32::EPSILON) / 2.0, f32::MIN_POSITIVE.into(), f32::MAX.into())
            }
        };
        Self {
            unit,
            smallest,
            largest,
            is_exact: data_is_integral,
            grain: Self::GRAIN,
            is_extreme: false,
        }
    }

    /// For terms that are all multiples of `grain`, a power of two.
    pub fn of_multiples(self, grain: f64) -> Self {
        Self { is_exact: true, grain, ..self }
    }

    /// For terms that are themselves multiples of the grain, where a fraction would refine it.
    pub fn scaled_whole_by(self, scalar: f64) -> Self {
        Self { is_exact: self.is_exact && scalar.fract() == 0.0, ..self }
    }

    /// For terms that are multiplied by `scalar`.
    pub fn scaled_by(mut self, scalar: f64) -> Self {
        self.is_exact &= (scalar / Self::GRAIN).fract() == 0.0;
        self.is_extreme |=
            scalar != 0.0 && !(self.smallest..self.largest).contains(&(scalar * scalar));
        self
    }

    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// The least normal number.
    pub fn smallest(&self) -> f64 {
        self.smallest
    }

    /// For terms that are divided.
    pub fn inexact(self) -> Self {
        Self { is_exact: false, ..self }
    }

    /// The relative error after this many roundings: `(1 + unit)^roundings − 1`, or a little more.
    #[inline]
    pub fn relative_error(&self, roundings: f64) -> f64 {
        match roundings * self.unit {
            small if small < 0.5 => small * (1.0 + small),
            large => large.exp_m1().min(f64::MAX),
        }
    }

    /// The result of a sum in any order, whose terms' absolute values add up to `magnitude`.
    #[inline]
    pub fn sum(&self, value: f64, magnitude: f64, relative_error: f64) -> Expected {
        let error = if !magnitude.is_finite() && !value.is_finite() {
            if self.is_extreme && value.is_infinite() { f64::INFINITY } else { 0.0 }
        } else if magnitude > self.largest {
            // Whether a partial sum overflows depends on the order.
            f64::INFINITY
        } else if self.is_exact && magnitude * self.unit <= self.grain {
            0.0
        } else {
            relative_error * magnitude + self.smallest
        };
        Expected::Near { value, error }
    }
}
