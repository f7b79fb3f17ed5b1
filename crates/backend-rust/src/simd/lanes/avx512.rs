//! AVX-512. A mask has a bit for each lane.

use std::arch::x86_64::{
    _mm512_castpd_si512 as pd_int, _mm512_castps_si512 as ps_int, _mm512_castsi512_pd as int_pd,
    _mm512_castsi512_ps as int_ps, *,
};

use super::{Mask, PoolVector};
use crate::simd::avx512::{F32, F64};
use crate::simd::{MAX_LANES, intrinsics};

/// Not the bare integer, which anyone could make without the instruction set.
#[derive(Clone, Copy)]
pub(crate) struct Bits<B>(B);

impl Mask for Bits<__mmask16> {
    intrinsics! {
        fn and(self, other: Self) -> Self = Self(_kand_mask16(self.0, other.0));
        fn or(self, other: Self) -> Self = Self(_kor_mask16(self.0, other.0));
        fn any(self) -> bool = _cvtmask16_u32(self.0) != 0;
    }
}

impl Mask for Bits<__mmask8> {
    intrinsics! {
        fn and(self, other: Self) -> Self = Self(_kand_mask8(self.0, other.0));
        fn or(self, other: Self) -> Self = Self(_kor_mask8(self.0, other.0));
        fn any(self) -> bool = _cvtmask8_u32(self.0) != 0;
    }
}

impl PoolVector for F32 {
    type Mask = Bits<__mmask16>;
    type Order = __m512i;

    intrinsics! {
        fn greater(self, other: Self) -> Self::Mask = Bits(_mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, other.0));
        fn not_less(self, other: Self) -> Self::Mask = Bits(_mm512_cmp_ps_mask::<_CMP_NLT_UQ>(self.0, other.0));
        fn unordered(self, other: Self) -> Self::Mask = Bits(_mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, other.0));
        fn select(self, mask: Self::Mask, other: Self) -> Self = Self(_mm512_mask_blend_ps(mask.0, other.0, self.0));
        unsafe fn order(lanes: &[i32; MAX_LANES]) -> __m512i = _mm512_loadu_epi32(lanes.as_ptr());
        fn permute(self, order: __m512i) -> Self = Self(_mm512_permutexvar_ps(order, self.0));
        fn shuffle(self, high: Option<Self>, lanes: Self) -> Self = match high {
            Some(high) => Self(_mm512_permutex2var_ps(self.0, ps_int(lanes.0), high.0)),
            None => self.permute(ps_int(lanes.0)),
        };
        unsafe fn load_ints(from: *const i32) -> Self = Self(_mm512_loadu_ps(from.cast()));
        unsafe fn store_ints(self, to: *mut i32) = _mm512_storeu_ps(to.cast(), self.0);
        unsafe fn store_longs(self, to: *mut i64) = {
            let ints = ps_int(self.0);
            _mm512_storeu_epi64(to, _mm512_cvtepu32_epi64(_mm512_castsi512_si256(ints)));
            _mm512_storeu_epi64(to.add(8), _mm512_cvtepu32_epi64(_mm512_extracti64x4_epi64::<1>(ints)))
        };
        fn add_ints(self, other: Self) -> Self = Self(int_ps(_mm512_add_epi32(ps_int(self.0), ps_int(other.0))));
        fn less_ints(self, other: Self) -> Self::Mask = Bits(_mm512_cmplt_epi32_mask(ps_int(self.0), ps_int(other.0)));
        fn equal_ints(self, other: Self) -> Self::Mask = Bits(_mm512_cmpeq_epi32_mask(ps_int(self.0), ps_int(other.0)));
        fn min_ints(self, other: Self) -> Self = Self(int_ps(_mm512_min_epi32(ps_int(self.0), ps_int(other.0))));
        fn invert(self, mask: Self::Mask) -> Self =
            Self(int_ps(_mm512_mask_xor_epi32(ps_int(self.0), mask.0, ps_int(self.0), _mm512_set1_epi32(-1))));
    }
}

impl PoolVector for F64 {
    type Mask = Bits<__mmask8>;
    type Order = __m512i;

    intrinsics! {
        fn greater(self, other: Self) -> Self::Mask = Bits(_mm512_cmp_pd_mask::<_CMP_GT_OQ>(self.0, other.0));
        fn not_less(self, other: Self) -> Self::Mask = Bits(_mm512_cmp_pd_mask::<_CMP_NLT_UQ>(self.0, other.0));
        fn unordered(self, other: Self) -> Self::Mask = Bits(_mm512_cmp_pd_mask::<_CMP_UNORD_Q>(self.0, other.0));
        fn select(self, mask: Self::Mask, other: Self) -> Self = Self(_mm512_mask_blend_pd(mask.0, other.0, self.0));
        unsafe fn order(lanes: &[i32; MAX_LANES]) -> __m512i = pd_int(Self::load_ints(lanes.as_ptr()).0);
        fn permute(self, order: __m512i) -> Self = Self(_mm512_permutexvar_pd(order, self.0));
        unsafe fn load_ints(from: *const i32) -> Self = Self(int_pd(_mm512_cvtepi32_epi64(_mm256_loadu_si256(from.cast()))));
        unsafe fn store_ints(self, to: *mut i32) = _mm256_storeu_si256(to.cast(), _mm512_cvtepi64_epi32(pd_int(self.0)));
        unsafe fn store_longs(self, to: *mut i64) = _mm512_storeu_pd(to.cast(), self.0);
        fn add_ints(self, other: Self) -> Self = Self(int_pd(_mm512_add_epi64(pd_int(self.0), pd_int(other.0))));
        fn less_ints(self, other: Self) -> Self::Mask = Bits(_mm512_cmplt_epi64_mask(pd_int(self.0), pd_int(other.0)));
        fn equal_ints(self, other: Self) -> Self::Mask = Bits(_mm512_cmpeq_epi64_mask(pd_int(self.0), pd_int(other.0)));
        fn min_ints(self, other: Self) -> Self = Self(int_pd(_mm512_min_epi64(pd_int(self.0), pd_int(other.0))));
        fn invert(self, mask: Self::Mask) -> Self =
            Self(int_pd(_mm512_mask_xor_epi64(pd_int(self.0), mask.0, pd_int(self.0), _mm512_set1_epi64(-1))));
    }
}
