//! AVX2. Its cheap shuffles stay within halves, so de-interleaving leaves the middle quarters swapped.

use std::arch::x86_64::*;

use polyblas_backend::{PoolIndex, Scalar};

use super::{GROUP, PoolVector, Words};
use crate::simd::avx2::{F32, F64};
use crate::simd::intrinsics;

/// Swaps the second and third quarters.
const SWAP_MIDDLE: i32 = 0xD8;

#[derive(Clone, Copy)]
pub(crate) struct Avx2Words(__m256i);

impl Words for Avx2Words {
    const PAIRED: [u32; GROUP] = [0, 1, 4, 5, 2, 3, 6, 7];

    #[inline(always)]
    unsafe fn base<I: PoolIndex>(index: u32) -> Self {
        // SAFETY: the caller has AVX2.
        unsafe {
            if size_of::<I>() == 4 {
                Self::splat(index)
            } else {
                Self(_mm256_set1_epi64x(index.into()))
            }
        }
    }

    /// Saturating both halves of a 64-bit offset to 16 bits keeps a small one as it is, and makes no other small.
    #[inline(always)]
    unsafe fn load_offsets<I: PoolIndex>(from: *const I, base: Self) -> Self {
        // SAFETY: the caller has AVX2, and may read so many indices.
        unsafe {
            let first = Self::load(from.cast());
            if size_of::<I>() == 4 {
                return first.minus(base).unpaired();
            }
            let second = Self::load(from.add(GROUP / 2).cast());
            Self(_mm256_packs_epi32(
                _mm256_sub_epi64(first.0, base.0),
                _mm256_sub_epi64(second.0, base.0),
            ))
        }
    }

    /// Loading quarters into both halves of a register saves the shuffles across them.
    #[inline(always)]
    unsafe fn load_indices<I: PoolIndex>(from: *const I) -> Self {
        // SAFETY: the caller has AVX2, and may read so many indices.
        unsafe {
            if size_of::<I>() == 4 {
                return Self::load(from.cast());
            }
            let first = _mm256_loadu2_m128(from.add(4).cast(), from.cast());
            let second = _mm256_loadu2_m128(from.add(6).cast(), from.add(2).cast());
            let low = _mm256_castps_si256(_mm256_shuffle_ps::<0x88>(first, second));
            let high = _mm256_castps_si256(_mm256_shuffle_ps::<0xDD>(first, second));
            let fits = _mm256_cmpeq_epi32(high, _mm256_setzero_si256());
            Self(_mm256_or_si256(low, _mm256_xor_si256(fits, _mm256_set1_epi32(-1))))
        }
    }

    #[inline(always)]
    unsafe fn copy_selected<S: Scalar>(self, from: *const S, to: *mut S) {
        let (from, to) = (from.cast::<u32>(), to.cast::<u32>());
        // SAFETY: the caller has AVX2, and a group of `f64` is two vectors.
        unsafe {
            if size_of::<S>() == 4 {
                return self.and(Self::load(from)).store(to);
            }
            Self(_mm256_cvtepi32_epi64(_mm256_castsi256_si128(self.0)))
                .and(Self::load(from))
                .store(to);
            Self(_mm256_cvtepi32_epi64(_mm256_extracti128_si256::<1>(self.0)))
                .and(Self::load(from.add(GROUP)))
                .store(to.add(GROUP));
        }
    }

    intrinsics! {
        unsafe fn splat(word: u32) -> Self = Self(_mm256_set1_epi32(word as i32));
        unsafe fn load(from: *const u32) -> Self = Self(_mm256_loadu_si256(from.cast()));
        unsafe fn store(self, to: *mut u32) = _mm256_storeu_si256(to.cast(), self.0);
        fn plus(self, other: Self) -> Self = Self(_mm256_add_epi32(self.0, other.0));
        fn minus(self, other: Self) -> Self = Self(_mm256_sub_epi32(self.0, other.0));
        fn times(self, other: Self) -> Self = Self(_mm256_mullo_epi32(self.0, other.0));
        fn and(self, other: Self) -> Self = Self(_mm256_and_si256(self.0, other.0));
        fn equals(self, other: Self) -> Self = Self(_mm256_cmpeq_epi32(self.0, other.0));
        fn plus_as_floats(self, other: Self) -> Self =
            Self(_mm256_castps_si256(_mm256_add_ps(_mm256_castsi256_ps(self.0), _mm256_castsi256_ps(other.0))));
        fn unpaired(self) -> Self = Self(_mm256_permute4x64_epi64::<SWAP_MIDDLE>(self.0));
        fn permuted(self, order: Self) -> Self = Self(_mm256_permutevar8x32_epi32(self.0, order.0));
        fn interleave(self, odd: Self) -> [Self; 2] =
            [Self(_mm256_unpacklo_epi32(self.0, odd.0)), Self(_mm256_unpackhi_epi32(self.0, odd.0))];
        fn at_most(self, limit: Self) -> Self = Self(_mm256_cmpeq_epi32(_mm256_min_epu32(self.0, limit.0), self.0));
    }
}

/// A blend of rising indices, on the ports that comparisons and blends leave free.
#[inline(always)]
unsafe fn later_index(best: __m256, later: __m256, wins: __m256) -> __m256 {
    // SAFETY: the caller has AVX2.
    unsafe {
        _mm256_castsi256_ps(_mm256_max_epu32(
            _mm256_castps_si256(best),
            _mm256_castps_si256(_mm256_and_ps(later, wins)),
        ))
    }
}

impl PoolVector for F32 {
    type Words = Avx2Words;

    intrinsics! {
        fn select(self, mask: Self, fill: Self) -> Self = Self(_mm256_blendv_ps(fill.0, self.0, mask.0));
        fn div(self, divisor: Self) -> Self = Self(_mm256_div_ps(self.0, divisor.0));
        fn evens(self, next: Self) -> Self = Self(_mm256_shuffle_ps::<0x88>(self.0, next.0));
        fn odds(self, next: Self) -> Self = Self(_mm256_shuffle_ps::<0xDD>(self.0, next.0));
        fn evens_then_odds(self, next: Self) -> Self = Self(_mm256_shuffle_ps::<0xD8>(self.0, next.0));
        fn reorder(self) -> Self = Self(_mm256_castpd_ps(_mm256_permute4x64_pd::<SWAP_MIDDLE>(_mm256_castps_pd(self.0))));
        fn doubled(self) -> [Self; 2] = {
            let lanes = self.reorder().0;
            [Self(_mm256_unpacklo_ps(lanes, lanes)), Self(_mm256_unpackhi_ps(lanes, lanes))]
        };
        fn argmax(best: [Self; 2], later: [Self; 2]) -> [Self; 2] = {
            let value = later[0].0;
            let wins = _mm256_or_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(value, best[0].0), _mm256_cmp_ps::<_CMP_UNORD_Q>(value, value));
            [Self(_mm256_blendv_ps(best[0].0, value, wins)), Self(later_index(best[1].0, later[1].0, wins))]
        };
        fn first_largest(left: [Self; 2], right: [Self; 2]) -> [Self; 2] = {
            let is_earlier = _mm256_castsi256_ps(_mm256_cmpgt_epi32(_mm256_castps_si256(left[1].0), _mm256_castps_si256(right[1].0)));
            let ties = _mm256_and_ps(_mm256_cmp_ps::<_CMP_EQ_OQ>(right[0].0, left[0].0), is_earlier);
            let wins = _mm256_or_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(right[0].0, left[0].0), ties);
            [Self(_mm256_blendv_ps(left[0].0, right[0].0, wins)), Self(_mm256_blendv_ps(left[1].0, right[1].0, wins))]
        };
        fn add_indices(self, other: Self) -> Self =
            Self(_mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self.0), _mm256_castps_si256(other.0))));
        unsafe fn store_long_indices(self, to: *mut i64) = {
            let indices = _mm256_castps_si256(self.0);
            _mm256_storeu_si256(to.cast(), _mm256_cvtepu32_epi64(_mm256_castsi256_si128(indices)));
            _mm256_storeu_si256(to.add(4).cast(), _mm256_cvtepu32_epi64(_mm256_extracti128_si256::<1>(indices)))
        };
    }
}

impl PoolVector for F64 {
    type Words = Avx2Words;

    intrinsics! {
        fn select(self, mask: Self, fill: Self) -> Self = Self(_mm256_blendv_pd(fill.0, self.0, mask.0));
        fn div(self, divisor: Self) -> Self = Self(_mm256_div_pd(self.0, divisor.0));
        fn evens(self, next: Self) -> Self = Self(_mm256_unpacklo_pd(self.0, next.0));
        fn odds(self, next: Self) -> Self = Self(_mm256_unpackhi_pd(self.0, next.0));
        fn evens_then_odds(self, next: Self) -> Self = Self(_mm256_blend_pd::<0b1010>(self.0, next.0));
        fn reorder(self) -> Self = Self(_mm256_permute4x64_pd::<SWAP_MIDDLE>(self.0));
        fn doubled(self) -> [Self; 2] = [Self(_mm256_permute4x64_pd::<0x50>(self.0)), Self(_mm256_permute4x64_pd::<0xFA>(self.0))];
        fn argmax(best: [Self; 2], later: [Self; 2]) -> [Self; 2] = {
            let value = later[0].0;
            let wins = _mm256_or_pd(_mm256_cmp_pd::<_CMP_GT_OQ>(value, best[0].0), _mm256_cmp_pd::<_CMP_UNORD_Q>(value, value));
            let index = later_index(_mm256_castpd_ps(best[1].0), _mm256_castpd_ps(later[1].0), _mm256_castpd_ps(wins));
            [Self(_mm256_blendv_pd(best[0].0, value, wins)), Self(_mm256_castps_pd(index))]
        };
        fn first_largest(left: [Self; 2], right: [Self; 2]) -> [Self; 2] = {
            let is_earlier = _mm256_castsi256_pd(_mm256_cmpgt_epi64(_mm256_castpd_si256(left[1].0), _mm256_castpd_si256(right[1].0)));
            let ties = _mm256_and_pd(_mm256_cmp_pd::<_CMP_EQ_OQ>(right[0].0, left[0].0), is_earlier);
            let wins = _mm256_or_pd(_mm256_cmp_pd::<_CMP_GT_OQ>(right[0].0, left[0].0), ties);
            [Self(_mm256_blendv_pd(left[0].0, right[0].0, wins)), Self(_mm256_blendv_pd(left[1].0, right[1].0, wins))]
        };
        fn add_indices(self, other: Self) -> Self =
            Self(_mm256_castsi256_pd(_mm256_add_epi64(_mm256_castpd_si256(self.0), _mm256_castpd_si256(other.0))));
    }
}
