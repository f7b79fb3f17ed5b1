//! AVX2. A mask is a vector whose lanes are all ones or all zeros.

use std::arch::x86_64::{
    _mm256_castpd_ps as pd_ps, _mm256_castpd_si256 as pd_int, _mm256_castps_pd as ps_pd,
    _mm256_castps_si256 as ps_int, _mm256_castsi256_pd as int_pd, _mm256_castsi256_ps as int_ps, *,
};

use super::{Mask, PoolVector};
use crate::simd::avx2::{F32, F64};
use crate::simd::{MAX_LANES, intrinsics};

impl Mask for __m256 {
    intrinsics! {
        fn and(self, other: Self) -> Self = _mm256_and_ps(self, other);
        fn or(self, other: Self) -> Self = _mm256_or_ps(self, other);
        fn any(self) -> bool = _mm256_movemask_ps(self) != 0;
    }
}

impl PoolVector for F32 {
    type Mask = __m256;
    type Order = __m256i;

    intrinsics! {
        fn greater(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_GT_OQ>(self.0, other.0);
        fn not_less(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_NLT_UQ>(self.0, other.0);
        fn unordered(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, other.0);
        fn select(self, mask: __m256, other: Self) -> Self = Self(_mm256_blendv_ps(other.0, self.0, mask));
        unsafe fn order(lanes: &[i32; MAX_LANES]) -> __m256i = _mm256_loadu_si256(lanes.as_ptr().cast());
        fn permute(self, order: __m256i) -> Self = Self(_mm256_permutevar8x32_ps(self.0, order));
        fn shuffle(self, high: Option<Self>, lanes: Self) -> Self = {
            let (low, is_high) = (self.permute(ps_int(lanes.0)), int_ps(_mm256_slli_epi32::<28>(ps_int(lanes.0))));
            if let Some(high) = high { high.permute(ps_int(lanes.0)).select(is_high, low) } else { low }
        };
        unsafe fn load_ints(from: *const i32) -> Self = Self(_mm256_loadu_ps(from.cast()));
        unsafe fn store_ints(self, to: *mut i32) = _mm256_storeu_ps(to.cast(), self.0);
        unsafe fn store_longs(self, to: *mut i64) = {
            let ints = ps_int(self.0);
            _mm256_storeu_si256(to.cast(), _mm256_cvtepu32_epi64(_mm256_castsi256_si128(ints)));
            _mm256_storeu_si256(to.add(4).cast(), _mm256_cvtepu32_epi64(_mm256_extracti128_si256::<1>(ints)))
        };
        fn add_ints(self, other: Self) -> Self = Self(int_ps(_mm256_add_epi32(ps_int(self.0), ps_int(other.0))));
        fn less_ints(self, other: Self) -> __m256 = int_ps(_mm256_cmpgt_epi32(ps_int(other.0), ps_int(self.0)));
        fn equal_ints(self, other: Self) -> __m256 = int_ps(_mm256_cmpeq_epi32(ps_int(other.0), ps_int(self.0)));
        fn min_ints(self, other: Self) -> Self = Self(int_ps(_mm256_min_epi32(ps_int(self.0), ps_int(other.0))));
        fn invert(self, mask: __m256) -> Self = Self(_mm256_xor_ps(self.0, mask));
    }
}

impl PoolVector for F64 {
    type Mask = __m256;
    type Order = __m256i;

    intrinsics! {
        fn greater(self, other: Self) -> __m256 = pd_ps(_mm256_cmp_pd::<_CMP_GT_OQ>(self.0, other.0));
        fn not_less(self, other: Self) -> __m256 = pd_ps(_mm256_cmp_pd::<_CMP_NLT_UQ>(self.0, other.0));
        fn unordered(self, other: Self) -> __m256 = pd_ps(_mm256_cmp_pd::<_CMP_UNORD_Q>(self.0, other.0));
        fn select(self, mask: __m256, other: Self) -> Self = Self(_mm256_blendv_pd(other.0, self.0, ps_pd(mask)));
        // A lane moves as its two halves.
        unsafe fn order(lanes: &[i32; MAX_LANES]) -> __m256i = {
            let [a, b, c, d] = [2 * lanes[0], 2 * lanes[1], 2 * lanes[2], 2 * lanes[3]];
            _mm256_setr_epi32(a, a + 1, b, b + 1, c, c + 1, d, d + 1)
        };
        fn permute(self, order: __m256i) -> Self = Self(ps_pd(_mm256_permutevar8x32_ps(pd_ps(self.0), order)));
        unsafe fn load_ints(from: *const i32) -> Self = Self(int_pd(_mm256_cvtepi32_epi64(_mm_loadu_si128(from.cast()))));
        unsafe fn store_ints(self, to: *mut i32) = {
            let lanes = pd_ps(self.0);
            _mm_storeu_ps(to.cast(), _mm_shuffle_ps::<0x88>(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes)))
        };
        unsafe fn store_longs(self, to: *mut i64) = _mm256_storeu_pd(to.cast(), self.0);
        fn add_ints(self, other: Self) -> Self = Self(int_pd(_mm256_add_epi64(pd_int(self.0), pd_int(other.0))));
        fn less_ints(self, other: Self) -> __m256 = int_ps(_mm256_cmpgt_epi64(pd_int(other.0), pd_int(self.0)));
        fn equal_ints(self, other: Self) -> __m256 = int_ps(_mm256_cmpeq_epi64(pd_int(other.0), pd_int(self.0)));
        fn invert(self, mask: __m256) -> Self = Self(_mm256_xor_pd(self.0, ps_pd(mask)));
    }
}
