//! NEON.

use std::arch::aarch64::*;

use super::{GROUP, PoolVector};
use crate::simd::intrinsics;
use crate::simd::neon::{F32, F64};

impl PoolVector for F32 {
    type Words = [u32; GROUP];

    intrinsics! {
        fn select(self, mask: Self, fill: Self) -> Self = Self(vbslq_f32(vreinterpretq_u32_f32(mask.0), self.0, fill.0));
        fn div(self, divisor: Self) -> Self = Self(vdivq_f32(self.0, divisor.0));
        fn evens(self, next: Self) -> Self = Self(vuzp1q_f32(self.0, next.0));
        fn odds(self, next: Self) -> Self = Self(vuzp2q_f32(self.0, next.0));
        fn evens_then_odds(self, next: Self) -> Self = Self(vuzp1q_f32(self.0, vrev64q_f32(next.0)));
        fn doubled(self) -> [Self; 2] = [Self(vzip1q_f32(self.0, self.0)), Self(vzip2q_f32(self.0, self.0))];
        fn argmax(best: [Self; 2], later: [Self; 2]) -> [Self; 2] = {
            let value = later[0].0;
            let wins = vornq_u32(vcgtq_f32(value, best[0].0), vceqq_f32(value, value));
            [Self(vbslq_f32(wins, value, best[0].0)), Self(vbslq_f32(wins, later[1].0, best[1].0))]
        };
        fn first_largest(left: [Self; 2], right: [Self; 2]) -> [Self; 2] = {
            let is_earlier = vcgtq_u32(vreinterpretq_u32_f32(left[1].0), vreinterpretq_u32_f32(right[1].0));
            let wins = vorrq_u32(vcgtq_f32(right[0].0, left[0].0), vandq_u32(vceqq_f32(right[0].0, left[0].0), is_earlier));
            [Self(vbslq_f32(wins, right[0].0, left[0].0)), Self(vbslq_f32(wins, right[1].0, left[1].0))]
        };
        fn add_indices(self, other: Self) -> Self =
            Self(vreinterpretq_f32_u32(vaddq_u32(vreinterpretq_u32_f32(self.0), vreinterpretq_u32_f32(other.0))));
    }
}

impl PoolVector for F64 {
    type Words = [u32; GROUP];

    intrinsics! {
        fn select(self, mask: Self, fill: Self) -> Self = Self(vbslq_f64(vreinterpretq_u64_f64(mask.0), self.0, fill.0));
        fn div(self, divisor: Self) -> Self = Self(vdivq_f64(self.0, divisor.0));
        fn evens(self, next: Self) -> Self = Self(vuzp1q_f64(self.0, next.0));
        fn odds(self, next: Self) -> Self = Self(vuzp2q_f64(self.0, next.0));
        fn evens_then_odds(self, next: Self) -> Self = Self(vcombine_f64(vget_low_f64(self.0), vget_high_f64(next.0)));
        fn doubled(self) -> [Self; 2] = [Self(vzip1q_f64(self.0, self.0)), Self(vzip2q_f64(self.0, self.0))];
        fn argmax(best: [Self; 2], later: [Self; 2]) -> [Self; 2] = {
            let value = later[0].0;
            let wins = vornq_u64(vcgtq_f64(value, best[0].0), vceqq_f64(value, value));
            [Self(vbslq_f64(wins, value, best[0].0)), Self(vbslq_f64(wins, later[1].0, best[1].0))]
        };
        fn first_largest(left: [Self; 2], right: [Self; 2]) -> [Self; 2] = {
            let is_earlier = vcgtq_u64(vreinterpretq_u64_f64(left[1].0), vreinterpretq_u64_f64(right[1].0));
            let wins = vorrq_u64(vcgtq_f64(right[0].0, left[0].0), vandq_u64(vceqq_f64(right[0].0, left[0].0), is_earlier));
            [Self(vbslq_f64(wins, right[0].0, left[0].0)), Self(vbslq_f64(wins, right[1].0, left[1].0))]
        };
        fn add_indices(self, other: Self) -> Self =
            Self(vreinterpretq_f64_u64(vaddq_u64(vreinterpretq_u64_f64(self.0), vreinterpretq_u64_f64(other.0))));
    }
}
