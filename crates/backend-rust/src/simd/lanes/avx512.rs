//! AVX-512. One permute de-interleaves two vectors, in the natural order.

use std::arch::x86_64::*;

use super::PoolVector;
use super::avx2::Avx2Words;
use crate::simd::avx512::{F32, F64};
use crate::simd::intrinsics;

impl PoolVector for F32 {
    type Words = Avx2Words;

    intrinsics! {
        fn select(self, mask: Self, fill: Self) -> Self = Self(_mm512_mask_blend_ps(_mm512_movepi32_mask(_mm512_castps_si512(mask.0)), fill.0, self.0));
        fn div(self, divisor: Self) -> Self = Self(_mm512_div_ps(self.0, divisor.0));
        fn evens(self, next: Self) -> Self = {
            let lanes = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            Self(_mm512_permutex2var_ps(self.0, lanes, next.0))
        };
        fn odds(self, next: Self) -> Self = {
            let lanes = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
            Self(_mm512_permutex2var_ps(self.0, lanes, next.0))
        };
        fn evens_then_odds(self, next: Self) -> Self = {
            let lanes = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31);
            Self(_mm512_permutex2var_ps(self.0, lanes, next.0))
        };
        fn doubled(self) -> [Self; 2] = [
            Self(_mm512_permutexvar_ps(_mm512_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7), self.0)),
            Self(_mm512_permutexvar_ps(_mm512_setr_epi32(8, 8, 9, 9, 10, 10, 11, 11, 12, 12, 13, 13, 14, 14, 15, 15), self.0)),
        ];
        fn argmax(best: [Self; 2], later: [Self; 2]) -> [Self; 2] = {
            let value = later[0].0;
            let wins = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(value, best[0].0) | _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(value, value);
            [Self(_mm512_mask_blend_ps(wins, best[0].0, value)), Self(_mm512_mask_blend_ps(wins, best[1].0, later[1].0))]
        };
        fn first_largest(left: [Self; 2], right: [Self; 2]) -> [Self; 2] = {
            let is_earlier = _mm512_cmpgt_epi32_mask(_mm512_castps_si512(left[1].0), _mm512_castps_si512(right[1].0));
            let ties = _mm512_mask_cmp_ps_mask::<_CMP_EQ_OQ>(is_earlier, right[0].0, left[0].0);
            let wins = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(right[0].0, left[0].0) | ties;
            [Self(_mm512_mask_blend_ps(wins, left[0].0, right[0].0)), Self(_mm512_mask_blend_ps(wins, left[1].0, right[1].0))]
        };
        fn add_indices(self, other: Self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0))));
        unsafe fn store_long_indices(self, to: *mut i64) = {
            let indices = _mm512_castps_si512(self.0);
            _mm512_storeu_epi64(to, _mm512_cvtepu32_epi64(_mm512_castsi512_si256(indices)));
            _mm512_storeu_epi64(to.add(8), _mm512_cvtepu32_epi64(_mm512_extracti64x4_epi64::<1>(indices)))
        };
    }
}

impl PoolVector for F64 {
    type Words = Avx2Words;

    intrinsics! {
        fn select(self, mask: Self, fill: Self) -> Self = Self(_mm512_mask_blend_pd(_mm512_movepi64_mask(_mm512_castpd_si512(mask.0)), fill.0, self.0));
        fn div(self, divisor: Self) -> Self = Self(_mm512_div_pd(self.0, divisor.0));
        fn evens(self, next: Self) -> Self = Self(_mm512_permutex2var_pd(self.0, _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), next.0));
        fn odds(self, next: Self) -> Self = Self(_mm512_permutex2var_pd(self.0, _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15), next.0));
        fn evens_then_odds(self, next: Self) -> Self =
            Self(_mm512_permutex2var_pd(self.0, _mm512_setr_epi64(0, 2, 4, 6, 9, 11, 13, 15), next.0));
        fn doubled(self) -> [Self; 2] = [
            Self(_mm512_permutexvar_pd(_mm512_setr_epi64(0, 0, 1, 1, 2, 2, 3, 3), self.0)),
            Self(_mm512_permutexvar_pd(_mm512_setr_epi64(4, 4, 5, 5, 6, 6, 7, 7), self.0)),
        ];
        fn argmax(best: [Self; 2], later: [Self; 2]) -> [Self; 2] = {
            let value = later[0].0;
            let wins = _mm512_cmp_pd_mask::<_CMP_GT_OQ>(value, best[0].0) | _mm512_cmp_pd_mask::<_CMP_UNORD_Q>(value, value);
            [Self(_mm512_mask_blend_pd(wins, best[0].0, value)), Self(_mm512_mask_blend_pd(wins, best[1].0, later[1].0))]
        };
        fn first_largest(left: [Self; 2], right: [Self; 2]) -> [Self; 2] = {
            let is_earlier = _mm512_cmpgt_epi64_mask(_mm512_castpd_si512(left[1].0), _mm512_castpd_si512(right[1].0));
            let ties = _mm512_mask_cmp_pd_mask::<_CMP_EQ_OQ>(is_earlier, right[0].0, left[0].0);
            let wins = _mm512_cmp_pd_mask::<_CMP_GT_OQ>(right[0].0, left[0].0) | ties;
            [Self(_mm512_mask_blend_pd(wins, left[0].0, right[0].0)), Self(_mm512_mask_blend_pd(wins, left[1].0, right[1].0))]
        };
        fn add_indices(self, other: Self) -> Self =
            Self(_mm512_castsi512_pd(_mm512_add_epi64(_mm512_castpd_si512(self.0), _mm512_castpd_si512(other.0))));
    }
}
