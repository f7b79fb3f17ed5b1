//! NEON. A mask is a vector whose lanes are all ones or all zeros, and an order numbers bytes.

use std::arch::aarch64::{
    vreinterpretq_f32_s32 as int_f32, vreinterpretq_f64_s64 as int_f64,
    vreinterpretq_s32_f32 as f32_int, vreinterpretq_s64_f64 as f64_int,
    vreinterpretq_u32_u64 as as_words, *,
};

use super::{Mask, PoolVector};
use crate::simd::neon::{F32, F64};
use crate::simd::{MAX_LANES, intrinsics};

impl Mask for uint32x4_t {
    intrinsics! {
        fn and(self, other: Self) -> Self = vandq_u32(self, other);
        fn or(self, other: Self) -> Self = vorrq_u32(self, other);
        fn any(self) -> bool = vmaxvq_u32(self) != 0;
    }
}

/// The numbers of the bytes of these 32-bit words.
#[inline(always)]
unsafe fn bytes_of(words: int32x4_t) -> uint8x16_t {
    // SAFETY: the caller has NEON.
    unsafe { vreinterpretq_u8_s32(vmlaq_n_s32(vdupq_n_s32(0x0302_0100), words, 0x0404_0404)) }
}

impl PoolVector for F32 {
    type Mask = uint32x4_t;
    type Order = uint8x16_t;

    intrinsics! {
        fn greater(self, other: Self) -> uint32x4_t = vcgtq_f32(self.0, other.0);
        fn not_less(self, other: Self) -> uint32x4_t = vmvnq_u32(vcltq_f32(self.0, other.0));
        fn unordered(self, other: Self) -> uint32x4_t = {
            let nan_if_either = vmaxq_f32(self.0, other.0);
            vmvnq_u32(vceqq_f32(nan_if_either, nan_if_either))
        };
        fn select(self, mask: uint32x4_t, other: Self) -> Self = Self(vbslq_f32(mask, self.0, other.0));
        unsafe fn order(lanes: &[i32; MAX_LANES]) -> uint8x16_t = bytes_of(vld1q_s32(lanes.as_ptr()));
        fn permute(self, order: uint8x16_t) -> Self = Self(vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(self.0), order)));
        fn shuffle(self, high: Option<Self>, lanes: Self) -> Self = {
            let table = uint8x16x2_t(vreinterpretq_u8_f32(self.0), vreinterpretq_u8_f32(high.unwrap_or(self).0));
            Self(vreinterpretq_f32_u8(vqtbl2q_u8(table, bytes_of(f32_int(lanes.0)))))
        };
        unsafe fn load_ints(from: *const i32) -> Self = Self(int_f32(vld1q_s32(from)));
        unsafe fn store_ints(self, to: *mut i32) = vst1q_s32(to, f32_int(self.0));
        unsafe fn store_longs(self, to: *mut i64) = {
            vst1q_s64(to, vmovl_s32(vget_low_s32(f32_int(self.0))));
            vst1q_s64(to.add(2), vmovl_high_s32(f32_int(self.0)))
        };
        fn add_ints(self, other: Self) -> Self = Self(int_f32(vaddq_s32(f32_int(self.0), f32_int(other.0))));
        fn less_ints(self, other: Self) -> uint32x4_t = vcltq_s32(f32_int(self.0), f32_int(other.0));
        fn equal_ints(self, other: Self) -> uint32x4_t = vceqq_s32(f32_int(self.0), f32_int(other.0));
        fn min_ints(self, other: Self) -> Self = Self(int_f32(vminq_s32(f32_int(self.0), f32_int(other.0))));
        fn invert(self, mask: uint32x4_t) -> Self = Self(int_f32(veorq_s32(f32_int(self.0), vreinterpretq_s32_u32(mask))));
    }
}

impl PoolVector for F64 {
    type Mask = uint32x4_t;
    type Order = uint8x16_t;

    intrinsics! {
        fn greater(self, other: Self) -> uint32x4_t = as_words(vcgtq_f64(self.0, other.0));
        fn not_less(self, other: Self) -> uint32x4_t = vmvnq_u32(as_words(vcltq_f64(self.0, other.0)));
        fn unordered(self, other: Self) -> uint32x4_t = {
            let nan_if_either = vmaxq_f64(self.0, other.0);
            vmvnq_u32(as_words(vceqq_f64(nan_if_either, nan_if_either)))
        };
        fn select(self, mask: uint32x4_t, other: Self) -> Self = Self(vbslq_f64(vreinterpretq_u64_u32(mask), self.0, other.0));
        unsafe fn order(lanes: &[i32; MAX_LANES]) -> uint8x16_t = {
            let (low, high) = (2 * lanes[0], 2 * lanes[1]);
            bytes_of(vld1q_s32([low, low + 1, high, high + 1].as_ptr()))
        };
        fn permute(self, order: uint8x16_t) -> Self = Self(vreinterpretq_f64_u8(vqtbl1q_u8(vreinterpretq_u8_f64(self.0), order)));
        unsafe fn load_ints(from: *const i32) -> Self = Self(int_f64(vmovl_s32(vld1_s32(from))));
        unsafe fn store_ints(self, to: *mut i32) = vst1_s32(to, vmovn_s64(f64_int(self.0)));
        unsafe fn store_longs(self, to: *mut i64) = vst1q_s64(to, f64_int(self.0));
        fn add_ints(self, other: Self) -> Self = Self(int_f64(vaddq_s64(f64_int(self.0), f64_int(other.0))));
        fn less_ints(self, other: Self) -> uint32x4_t = as_words(vcltq_s64(f64_int(self.0), f64_int(other.0)));
        fn equal_ints(self, other: Self) -> uint32x4_t = as_words(vceqq_s64(f64_int(self.0), f64_int(other.0)));
        fn invert(self, mask: uint32x4_t) -> Self = Self(int_f64(veorq_s64(f64_int(self.0), vreinterpretq_s64_u32(mask))));
    }
}
