//! Vectors of `f32` whose lanes hold 32-bit integers, and the instructions that multiply their bytes.

use super::Vector;
use super::portable::{self, Lanes};

/// The `unsafe` functions have the conditions of [`Vector`]'s. Shifts are by less than 32.
pub(crate) trait Words: Vector<Scalar = f32> {
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn add_words(self, other: Self) -> Self;
    fn shift_left(self, bits: u32) -> Self;
    fn shift_right(self, bits: u32) -> Self;
    fn shift_right_signed(self, bits: u32) -> Self;
    /// Converts signed integers.
    fn to_floats(self) -> Self;

    #[inline(always)]
    unsafe fn splat_word(word: u32) -> Self {
        // SAFETY: it needs the instruction set alone.
        unsafe { Self::splat(f32::from_bits(word)) }
    }
}

/// An instruction set's way to sum the products of the four bytes in each lane.
///
/// Every function needs the CPU to have it. Factors from A are signed, and never −128. Weights of fewer than 8 `BITS` are
/// unsigned, and no sum saturates.
pub(crate) trait ByteDots: 'static {
    type Vector: Words;
    /// Whether weights of 8 bits are unsigned too, which 128 is added for.
    const IS_UNSIGNED: bool;
    /// Whether up to eight dots of 4-bit weights are summed in pairs of 16 bits, which [`Self::join_halves`] adds.
    const SUMS_HALVES: bool = false;

    /// As [`Vector::enter`].
    unsafe fn enter(body: impl FnOnce());

    unsafe fn dot(
        bits: u32,
        weights: Self::Vector,
        a: Self::Vector,
        sums: Self::Vector,
    ) -> Self::Vector;

    #[inline(always)]
    unsafe fn join_halves(sums: Self::Vector) -> Self::Vector {
        sums
    }
}

impl portable::F32 {
    #[inline(always)]
    fn zip_words(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        self.zip(other, |left, right| f32::from_bits(combine(left.to_bits(), right.to_bits())))
    }
}

macro_rules! by_lanes {
    ($(fn $name:ident($($argument:ident: $type:ty)?) = $other:expr, |$left:ident, $right:pat_param| $word:expr;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: $type)?) -> Self {
            self.zip_words($other, |$left, $right| $word)
        }
    )*};
}

impl Words for portable::F32 {
    by_lanes! {
        fn and(other: Self) = other, |left, right| left & right;
        fn or(other: Self) = other, |left, right| left | right;
        fn xor(other: Self) = other, |left, right| left ^ right;
        fn add_words(other: Self) = other, |left, right| left.wrapping_add(right);
        fn shift_left(bits: u32) = Lanes([0.0; 4]), |word, _| word << bits;
        fn shift_right(bits: u32) = Lanes([0.0; 4]), |word, _| word >> bits;
        fn shift_right_signed(bits: u32) = Lanes([0.0; 4]), |word, _| (word as i32 >> bits) as u32;
        fn to_floats() = Lanes([0.0; 4]), |word, _| (word as i32 as f32).to_bits();
    }
}

/// Implements [`ByteDots::enter`] for these target features.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! enter_with_features {
    ($features:literal) => {
        #[inline(always)]
        unsafe fn enter(body: impl FnOnce()) {
            #[target_feature(enable = $features)]
            #[inline(never)]
            unsafe fn with_features(body: impl FnOnce()) {
                body()
            }
            // SAFETY: the caller has checked for the features.
            unsafe { with_features(body) }
        }
    };
}

#[cfg(target_arch = "aarch64")]
pub(crate) use arm::NeonDot;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86::{Avx2Bytes, Avx512Vnni, AvxVnni};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{ByteDots, Words};
    use crate::simd::{avx2, avx512, intrinsics};

    /// Applies a function of integer vectors to these.
    macro_rules! ymm {
        ($function:ident($($vector:expr),*)) => { avx2::F32(_mm256_castsi256_ps($function($(_mm256_castps_si256($vector.0)),*))) };
    }
    macro_rules! zmm {
        ($function:ident($($vector:expr),*)) => { avx512::F32(_mm512_castsi512_ps($function($(_mm512_castps_si512($vector.0)),*))) };
    }

    macro_rules! words {
        ($vector:ty, $apply:ident: $and:ident $or:ident $xor:ident $add:ident $left:ident $right:ident $signed:ident $convert:ident $cast:ident) => {
            impl Words for $vector {
                intrinsics! {
                    fn and(self, other: Self) -> Self = $apply!($and(self, other));
                    fn or(self, other: Self) -> Self = $apply!($or(self, other));
                    fn xor(self, other: Self) -> Self = $apply!($xor(self, other));
                    fn add_words(self, other: Self) -> Self = $apply!($add(self, other));
                    fn shift_left(self, bits: u32) -> Self = $apply!($left(self, Self::splat_word(bits)));
                    fn shift_right(self, bits: u32) -> Self = $apply!($right(self, Self::splat_word(bits)));
                    fn shift_right_signed(self, bits: u32) -> Self = $apply!($signed(self, Self::splat_word(bits)));
                    fn to_floats(self) -> Self = Self($convert($cast(self.0)));
                }
            }
        };
    }
    words!(avx2::F32, ymm: _mm256_and_si256 _mm256_or_si256 _mm256_xor_si256 _mm256_add_epi32
        _mm256_sllv_epi32 _mm256_srlv_epi32 _mm256_srav_epi32 _mm256_cvtepi32_ps _mm256_castps_si256);
    words!(avx512::F32, zmm: _mm512_and_si512 _mm512_or_si512 _mm512_xor_si512 _mm512_add_epi32
        _mm512_sllv_epi32 _mm512_srlv_epi32 _mm512_srav_epi32 _mm512_cvtepi32_ps _mm512_castps_si512);

    /// As Cascade Lake and Zen 4 have it.
    pub(crate) struct Avx512Vnni;

    impl ByteDots for Avx512Vnni {
        type Vector = avx512::F32;
        const IS_UNSIGNED: bool = true;
        enter_with_features!("avx512f,avx512dq,avx512bw,avx512vl,avx512vnni");
        intrinsics! {
            unsafe fn dot(_bits: u32, weights: avx512::F32, a: avx512::F32, sums: avx512::F32) -> avx512::F32 =
                zmm!(_mm512_dpbusd_epi32(sums, weights, a));
        }
    }

    /// The same instruction on 256 bits, as Alder Lake has it.
    pub(crate) struct AvxVnni;

    impl ByteDots for AvxVnni {
        type Vector = avx2::F32;
        const IS_UNSIGNED: bool = true;
        enter_with_features!("avx2,fma,f16c,avxvnni");
        intrinsics! {
            unsafe fn dot(_bits: u32, weights: avx2::F32, a: avx2::F32, sums: avx2::F32) -> avx2::F32 =
                ymm!(_mm256_dpbusd_avx_epi32(sums, weights, a));
        }
    }

    /// AVX2 adds pairs of products in 16 bits, and saturates. Signed weights give their sign to A, so that a pair is at
    /// most 2 · 128 · 127.
    pub(crate) struct Avx2Bytes;

    impl ByteDots for Avx2Bytes {
        type Vector = avx2::F32;
        const IS_UNSIGNED: bool = false;
        const SUMS_HALVES: bool = true;
        enter_with_features!("avx2,fma,f16c");
        intrinsics! {
            unsafe fn dot(bits: u32, weights: avx2::F32, a: avx2::F32, sums: avx2::F32) -> avx2::F32 = {
                let pairs = match bits {
                    8 => ymm!(_mm256_maddubs_epi16(ymm!(_mm256_abs_epi8(weights)), ymm!(_mm256_sign_epi8(a, weights)))),
                    _ => ymm!(_mm256_maddubs_epi16(weights, a)),
                };
                if bits == 4 { ymm!(_mm256_add_epi16(sums, pairs)) } else { sums.add_words(Self::join_halves(pairs)) }
            };
            unsafe fn join_halves(sums: avx2::F32) -> avx2::F32 =
                ymm!(_mm256_madd_epi16(sums, avx2::F32::splat_word(0x0001_0001)));
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;
    use std::arch::asm;

    use super::{ByteDots, Words};
    use crate::simd::intrinsics;
    use crate::simd::neon::F32;

    /// Applies a function of unsigned vectors to these, and to any further argument.
    macro_rules! unsigned {
        ($function:ident($($vector:expr),* $(; $other:expr)?)) => {
            F32(vreinterpretq_f32_u32($function($(vreinterpretq_u32_f32($vector.0)),* $(, $other)?)))
        };
    }

    impl Words for F32 {
        intrinsics! {
            fn and(self, other: Self) -> Self = unsigned!(vandq_u32(self, other));
            fn or(self, other: Self) -> Self = unsigned!(vorrq_u32(self, other));
            fn xor(self, other: Self) -> Self = unsigned!(veorq_u32(self, other));
            fn add_words(self, other: Self) -> Self = unsigned!(vaddq_u32(self, other));
            fn shift_left(self, bits: u32) -> Self = unsigned!(vshlq_u32(self; vdupq_n_s32(bits as i32)));
            fn shift_right(self, bits: u32) -> Self = unsigned!(vshlq_u32(self; vdupq_n_s32(-(bits as i32))));
            fn shift_right_signed(self, bits: u32) -> Self =
                Self(vreinterpretq_f32_s32(vshlq_s32(vreinterpretq_s32_f32(self.0), vdupq_n_s32(-(bits as i32)))));
            fn to_floats(self) -> Self = Self(vcvtq_f32_s32(vreinterpretq_s32_f32(self.0)));
        }
    }

    /// Its intrinsic needs a newer Rust than this crate does, and assembly can name it only where it is enabled.
    #[inline]
    #[target_feature(enable = "neon,dotprod")]
    fn sdot(mut sums: float32x4_t, left: float32x4_t, right: float32x4_t) -> float32x4_t {
        // SAFETY: the instruction is enabled, and touches only these registers.
        unsafe {
            asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) left, in(vreg) right, options(pure, nomem, nostack));
        }
        sums
    }

    /// The dot product of Armv8.2.
    pub(crate) struct NeonDot;

    impl ByteDots for NeonDot {
        type Vector = F32;
        const IS_UNSIGNED: bool = false;
        enter_with_features!("neon,dotprod");
        intrinsics! {
            unsafe fn dot(_bits: u32, weights: F32, a: F32, sums: F32) -> F32 = F32(sdot(sums.0, weights.0, a.0));
        }
    }
}
