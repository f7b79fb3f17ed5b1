//! 128-bit vectors on AArch64.

use std::arch::aarch64::*;
use std::arch::asm;

use polyblas_backend::{bf16, f16};

use super::{Vector, entered_with, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct F32(pub(crate) float32x4_t);

#[derive(Clone, Copy)]
pub(crate) struct F64(pub(crate) float64x2_t);

impl Vector for F32 {
    type Scalar = f32;
    type Tail = usize;
    type Transposer = Self;
    type Narrow = Self;
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    entered_with!("neon");

    #[inline(always)]
    unsafe fn tail(len: usize) -> usize {
        len
    }

    intrinsics! {
        unsafe fn splat(value: f32) -> Self = Self(vdupq_n_f32(value));
        unsafe fn load(from: *const f32) -> Self = Self(vld1q_f32(from));
        unsafe fn store(self, to: *mut f32) = vst1q_f32(to, self.0);
        unsafe fn load_tail(from: *const f32, len: usize) -> Self = Self(match len {
            0 => vdupq_n_f32(0.0),
            1 => vld1q_lane_f32::<0>(from, vdupq_n_f32(0.0)),
            2 => vcombine_f32(vld1_f32(from), vdup_n_f32(0.0)),
            3 => vcombine_f32(vld1_f32(from), vld1_lane_f32::<0>(from.add(2), vdup_n_f32(0.0))),
            _ => vld1q_f32(from),
        });
        unsafe fn store_tail(self, to: *mut f32, len: usize) = match len {
            0 => {}
            1 => vst1q_lane_f32::<0>(to, self.0),
            2 | 3 => {
                vst1_f32(to, vget_low_f32(self.0));
                if len == 3 {
                    vst1q_lane_f32::<2>(to.add(2), self.0);
                }
            }
            _ => vst1q_f32(to, self.0),
        };
        fn add(self, other: Self) -> Self = Self(vaddq_f32(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(vsubq_f32(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(vdivq_f32(self.0, other.0));
        fn low_bits_as_exponent(self) -> Self =
            Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0))));
        fn mul(self, other: Self) -> Self = Self(vmulq_f32(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f32(addend.0, self.0, factor.0));
        fn max(self, other: Self) -> Self = Self(vbslq_f32(vcgtq_f32(self.0, other.0), self.0, other.0));
        fn lesser(self, other: Self) -> Self = Self(vbslq_f32(vcltq_f32(self.0, other.0), self.0, other.0));
        fn sum(self) -> f32 = vaddvq_f32(self.0);

        // The intrinsics for these two conversions need a newer Rust than this crate does.
        unsafe fn load_f16(from: *const f16) -> Self = {
            let wide;
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) vld1_u16(from.cast()), options(pure, nomem, nostack));
            Self(wide)
        };
        unsafe fn store_f16(self, to: *mut f16) = {
            let halves;
            asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) halves, in(vreg) self.0, options(pure, nomem, nostack));
            vst1_u16(to.cast(), halves)
        };
        unsafe fn load_bf16(from: *const bf16) -> Self = Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from.cast()))));
        unsafe fn store_bf16(self, to: *mut bf16) = {
            let bits = vreinterpretq_u32_f32(self.0);
            let odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
            let rounded = vaddq_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7FFF)));
            // Rounding could carry a NaN into the sign, so it is made quiet and cut instead.
            let words = vbslq_u32(vceqq_f32(self.0, self.0), rounded, vorrq_u32(bits, vdupq_n_u32(0x40_0000)));
            vst1_u16(to.cast(), vshrn_n_u32::<16>(words))
        };

        unsafe fn load_4_columns(from: *const f32, stride: isize) -> [Self; 4] = {
            let even = vzipq_f32(vld1q_f32(from), vld1q_f32(from.offset(2 * stride)));
            let odd = vzipq_f32(vld1q_f32(from.offset(stride)), vld1q_f32(from.offset(3 * stride)));
            let (low, high) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
            [Self(low.0), Self(low.1), Self(high.0), Self(high.1)]
        };
    }
}

impl Vector for F64 {
    type Scalar = f64;
    type Tail = usize;
    type Transposer = Self;
    type Narrow = Self;
    const LANES: usize = 2;
    const REGISTERS: usize = 32;

    entered_with!("neon");

    #[inline(always)]
    unsafe fn tail(len: usize) -> usize {
        len
    }

    intrinsics! {
        unsafe fn splat(value: f64) -> Self = Self(vdupq_n_f64(value));
        unsafe fn load(from: *const f64) -> Self = Self(vld1q_f64(from));
        unsafe fn store(self, to: *mut f64) = vst1q_f64(to, self.0);
        unsafe fn load_tail(from: *const f64, len: usize) -> Self = Self(match len {
            0 => vdupq_n_f64(0.0),
            1 => vld1q_lane_f64::<0>(from, vdupq_n_f64(0.0)),
            _ => vld1q_f64(from),
        });
        unsafe fn store_tail(self, to: *mut f64, len: usize) = match len {
            0 => {}
            1 => vst1q_lane_f64::<0>(to, self.0),
            _ => vst1q_f64(to, self.0),
        };
        fn add(self, other: Self) -> Self = Self(vaddq_f64(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(vsubq_f64(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(vdivq_f64(self.0, other.0));
        fn low_bits_as_exponent(self) -> Self =
            Self(vreinterpretq_f64_u64(vshlq_n_u64::<52>(vreinterpretq_u64_f64(self.0))));
        fn mul(self, other: Self) -> Self = Self(vmulq_f64(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f64(addend.0, self.0, factor.0));
        fn max(self, other: Self) -> Self = Self(vbslq_f64(vcgtq_f64(self.0, other.0), self.0, other.0));
        fn lesser(self, other: Self) -> Self = Self(vbslq_f64(vcltq_f64(self.0, other.0), self.0, other.0));
        fn sum(self) -> f64 = vaddvq_f64(self.0);

        unsafe fn load_2_columns(from: *const f64, stride: isize) -> [Self; 2] = {
            let (first, second) = (vld1q_f64(from), vld1q_f64(from.offset(stride)));
            [Self(vzip1q_f64(first, second)), Self(vzip2q_f64(first, second))]
        };
    }
}
