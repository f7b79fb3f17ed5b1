//! Elements of any type as their bits in a `u64`, so that nothing else in the kit is generic over the type.

use polyblas_backend::exhaustive::DType as Type;
use polyblas_backend::{DType, Value, bf16, f16};

/// A type that an operand can hold.
pub(crate) trait Bits: Value {
    fn from_raw(bits: u64) -> Self;
    fn to_raw(self) -> u64;
}

macro_rules! bits {
    ($($type:ty: $unsigned:ty),*) => {$(
        impl Bits for $type {
            fn from_raw(bits: u64) -> Self {
                Self::from_ne_bytes((bits as $unsigned).to_ne_bytes())
            }

            fn to_raw(self) -> u64 {
                <$unsigned>::from_ne_bytes(self.to_ne_bytes()).into()
            }
        }
    )*};
}
bits!(f32: u32, f64: u64, f16: u16, bf16: u16, i32: u32, i64: u64, u8: u8);

/// The nearest element. A half goes by way of `f32`, as a kernel's result does.
#[inline]
pub(crate) fn encode(dtype: DType, value: f64) -> u64 {
    match dtype.exhaustive() {
        Type::F32 => (value as f32).to_raw(),
        Type::F16 => f16::from_f32_const(value as f32).to_raw(),
        Type::Bf16 => bf16::from_f32_const(value as f32).to_raw(),
        Type::I32 => (value as i32).to_raw(),
        Type::I64 => (value as i64).to_raw(),
        Type::U8 => (value as u8).into(),
        Type::F64 => value.to_raw(),
    }
}

#[inline]
pub(crate) fn decode(dtype: DType, bits: u64) -> f64 {
    match dtype.exhaustive() {
        Type::F32 => f32::from_raw(bits).into(),
        Type::F16 => widen_f16(bits),
        Type::Bf16 => f32::from_raw(bits << 16).into(),
        Type::I32 | Type::I64 => index(dtype, bits) as f64,
        Type::U8 => bits as f64,
        Type::F64 => f64::from_raw(bits),
    }
}

/// Moves the fields into an `f64` and corrects the exponent. `half` does this out of line, in a crate that tests leave
/// unoptimised.
#[inline]
fn widen_f16(bits: u64) -> f64 {
    const REBIAS: f64 = f64::from_bits((1023 + 1023 - 15) << 52);
    let fields = (bits & 0x8000) << 48 | (bits & 0x7fff) << 42;
    match bits & 0x7c00 {
        0x7c00 => f64::from_bits(fields | f64::INFINITY.to_bits()),
        _ => f64::from_bits(fields) * REBIAS,
    }
}

pub(crate) fn index(dtype: DType, bits: u64) -> i64 {
    if dtype == DType::I32 { i32::from_raw(bits).into() } else { i64::from_raw(bits) }
}

#[inline]
pub(crate) fn round(dtype: DType, value: f64) -> f64 {
    decode(dtype, encode(dtype, value))
}

pub(crate) fn is_index(dtype: DType) -> bool {
    matches!(dtype, DType::I32 | DType::I64)
}

/// The lowest finite value.
pub(crate) fn lowest(dtype: DType) -> f64 {
    match dtype.exhaustive() {
        Type::F32 => f32::MIN.into(),
        Type::F16 => f16::MIN.into(),
        Type::Bf16 => bf16::MIN.into(),
        Type::F64 | Type::I32 | Type::I64 | Type::U8 => f64::MIN,
    }
}

/// What an output holds before the call: a NaN that no input has, or an index that no window has.
pub(crate) fn unwritten(dtype: DType) -> u64 {
    match dtype.exhaustive() {
        Type::F32 => 0x7fc5_a5a5,
        Type::F16 => 0x7ea5,
        Type::Bf16 => 0x7fe5,
        Type::I32 | Type::I64 | Type::U8 => encode(dtype, -77.0),
        Type::F64 => 0x7ff8_a5a5_a5a5_a5a5,
    }
}

#[test]
fn every_half_decodes_as_the_half_crate_has_it() {
    for bits in 0..=u16::MAX {
        let expected = [f16::from_bits(bits).to_f64(), bf16::from_bits(bits).to_f64()];
        for (dtype, expected) in [DType::F16, DType::Bf16].into_iter().zip(expected) {
            let found = decode(dtype, bits.into());
            assert!(found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan());
        }
    }
}
