//! The types that operands hold.

use std::fmt::{self, Debug, Display};

use half::{bf16, f16};

use crate::exhaustive::Float;
use crate::{Backend, Ops};

/// The type of an operand's elements, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// [`f32`]
    F32,
    /// [`f64`]
    F64,
    /// [`struct@f16`]
    F16,
    /// [`bf16`]
    Bf16,
    /// [`i32`], for pooling indices.
    I32,
    /// [`i64`], for pooling indices.
    I64,
    /// [`u8`], for the bytes of [quantised](crate::Quantised) weights.
    U8,
}

impl DType {
    /// The types that ops compute on: those of [`Element`].
    pub const ELEMENTS: &[Self] = &[Self::F32, Self::F64, Self::F16, Self::Bf16];

    /// The size of one element, in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// The name in an op line, which is also the Rust type's.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
        }
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A number that an operand can hold: an [`Element`], a [`PoolIndex`] or a byte. It has no padding, and any bits are valid.
pub trait Value:
    sealed::Sealed + Copy + Default + PartialOrd + Debug + Display + Send + Sync + 'static
{
    /// This type, as a value.
    const DTYPE: DType;
}

/// A floating-point type that ops compute on: `f32`, `f64`, `f16` or `bf16`.
pub trait Element: Value {
    /// The type of alpha, beta and running sums: `f64` for `f64`, otherwise `f32`.
    type Scalar: Scalar;

    /// Converts exactly.
    fn widen(self) -> Self::Scalar;

    /// Rounds to the nearest value, ties to even.
    fn narrow(value: Self::Scalar) -> Self;

    /// The lowest finite value, which is the max of a window with no real element.
    const LOWEST: Self;

    #[doc(hidden)]
    const FLOAT: Float;

    /// The ops that `backend` has for this type.
    fn ops(backend: &dyn Backend) -> Option<&dyn Ops<Self>>;
}

/// A type that arithmetic is done in: `f32` or `f64`.
pub trait Scalar:
    Element<Scalar = Self> + num_traits::Float + num_traits::NumAssign + Into<f64>
{
    /// Rounds to the nearest value.
    fn from_f64(value: f64) -> Self;
}

/// The type of max pooling's indices: `i64`, or `i32` where a channel's plane fits.
pub trait PoolIndex: Value + Into<i64> {
    /// Converts an index that the descriptor has shown to fit.
    fn from_index(index: i64) -> Self;
}

macro_rules! values {
    ($($type:ident: $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Value for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
values!(f32: F32, f64: F64, f16: F16, bf16: Bf16, i32: I32, i64: I64, u8: U8);

macro_rules! element {
    ($type:ident: $float:ident, $scalar:ident, $narrow:path) => {
        impl Element for $type {
            type Scalar = $scalar;
            const LOWEST: Self = $type::MIN;
            const FLOAT: Float = Float::$float;

            #[inline]
            fn widen(self) -> $scalar {
                self.into()
            }

            #[inline]
            fn narrow(value: $scalar) -> Self {
                $narrow(value)
            }

            #[inline]
            fn ops(backend: &dyn Backend) -> Option<&dyn Ops<Self>> {
                backend.$type()
            }
        }
    };
}
element!(f32: F32, f32, std::convert::identity);
element!(f64: F64, f64, std::convert::identity);
element!(f16: F16, f32, f16::from_f32);
element!(bf16: Bf16, f32, bf16::from_f32);

impl Scalar for f32 {
    #[inline]
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Scalar for f64 {
    #[inline]
    fn from_f64(value: f64) -> Self {
        value
    }
}

impl PoolIndex for i32 {
    #[inline]
    fn from_index(index: i64) -> Self {
        index as i32
    }
}

impl PoolIndex for i64 {
    #[inline]
    fn from_index(index: i64) -> Self {
        index
    }
}
