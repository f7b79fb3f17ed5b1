//! 256-bit vectors: AVX2, with FMA and F16C.

use std::arch::x86_64::*;

use polyblas_backend::{bf16, f16};

use super::{Vector, entered_with, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct F32(pub(crate) __m256);

#[derive(Clone, Copy)]
pub(crate) struct F64(pub(crate) __m256d);

/// The first few 32-bit words of a vector.
#[derive(Clone, Copy)]
pub(crate) struct Words {
    mask: __m256i,
    len: usize,
}

impl Words {
    #[inline(always)]
    unsafe fn first(len: usize) -> Self {
        #[repr(align(64))]
        struct Ramp([i32; 16]);
        static RAMP: Ramp = Ramp([-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0]);
        // SAFETY: `len` is at most 8, so the load stays inside the ramp.
        let mask = unsafe { _mm256_loadu_si256(RAMP.0.as_ptr().add(8 - len).cast()) };
        Self { mask, len }
    }

    /// Stores in pieces, since a masked store takes over 40 cycles on AMD's cores.
    #[inline(always)]
    unsafe fn store(self, vector: __m256, mut to: *mut f32) {
        // SAFETY: the pieces add up to `len` words, which the caller may write.
        unsafe {
            if self.len == 8 {
                return _mm256_storeu_ps(to, vector);
            }
            let mut rest = _mm256_castps256_ps128(vector);
            if self.len & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(vector));
            }
            if self.len & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if self.len & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }
}

impl Vector for F32 {
    type Scalar = f32;
    type Tail = Words;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    entered_with!("avx2,fma,f16c");

    intrinsics! {
        unsafe fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        unsafe fn splat_pair(from: *const f32) -> Self =
            Self(_mm256_castpd_ps(_mm256_set1_pd(from.cast::<f64>().read_unaligned())));
        unsafe fn load(from: *const f32) -> Self = Self(_mm256_loadu_ps(from));
        unsafe fn store(self, to: *mut f32) = _mm256_storeu_ps(to, self.0);
        unsafe fn stream(self, to: *mut f32) = _mm256_stream_ps(to, self.0);
        unsafe fn tail(len: usize) -> Words = Words::first(len);
        unsafe fn load_tail(from: *const f32, tail: Words) -> Self = Self(_mm256_maskload_ps(from, tail.mask));
        unsafe fn store_tail(self, to: *mut f32, tail: Words) = tail.store(self.0, to);
        fn add(self, other: Self) -> Self = Self(_mm256_add_ps(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm256_mul_ps(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        fn lesser(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        fn sum(self) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };

        unsafe fn load_f16(from: *const f16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        unsafe fn store_f16(self, to: *mut f16) =
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        unsafe fn load_bf16(from: *const bf16) -> Self = {
            let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(words)))
        };
        unsafe fn store_bf16(self, to: *mut bf16) = {
            let bits = _mm256_castps_si256(self.0);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF)));
            // Rounding could carry a NaN into the sign, so it is made quiet and cut instead.
            let is_nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0));
            let quiet = _mm256_or_si256(bits, _mm256_set1_epi32(0x40_0000));
            let words = _mm256_srli_epi32::<16>(_mm256_blendv_epi8(rounded, quiet, is_nan));
            let packed = _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words));
            _mm_storeu_si128(to.cast(), packed)
        };

        // Loading half rows into both halves of a register saves the shuffles across them, which are the slow ones.
        unsafe fn transpose(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) =
            for col in [0, 4] {
                let mut rows = [_mm256_setzero_ps(); 4];
                for (row, pair) in (0..).zip(&mut rows) {
                    let low = from.offset(row * from_stride + col);
                    *pair = _mm256_loadu2_m128(low.offset(4 * from_stride), low);
                }
                let (low01, high01) = (_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[0], rows[1]));
                let (low23, high23) = (_mm256_unpacklo_ps(rows[2], rows[3]), _mm256_unpackhi_ps(rows[2], rows[3]));
                _mm256_storeu_ps(to.offset(col * to_stride), _mm256_shuffle_ps::<0x44>(low01, low23));
                _mm256_storeu_ps(to.offset((col + 1) * to_stride), _mm256_shuffle_ps::<0xEE>(low01, low23));
                _mm256_storeu_ps(to.offset((col + 2) * to_stride), _mm256_shuffle_ps::<0x44>(high01, high23));
                _mm256_storeu_ps(to.offset((col + 3) * to_stride), _mm256_shuffle_ps::<0xEE>(high01, high23));
            };
    }
}

impl Vector for F64 {
    type Scalar = f64;
    type Tail = Words;
    const LANES: usize = 4;
    const REGISTERS: usize = 16;

    entered_with!("avx2,fma,f16c");

    intrinsics! {
        unsafe fn splat(value: f64) -> Self = Self(_mm256_set1_pd(value));
        unsafe fn load(from: *const f64) -> Self = Self(_mm256_loadu_pd(from));
        unsafe fn store(self, to: *mut f64) = _mm256_storeu_pd(to, self.0);
        unsafe fn stream(self, to: *mut f64) = _mm256_stream_pd(to, self.0);
        unsafe fn tail(len: usize) -> Words = Words::first(2 * len);
        unsafe fn load_tail(from: *const f64, tail: Words) -> Self = Self(_mm256_maskload_pd(from, tail.mask));
        unsafe fn store_tail(self, to: *mut f64, tail: Words) = tail.store(_mm256_castpd_ps(self.0), to.cast());
        fn add(self, other: Self) -> Self = Self(_mm256_add_pd(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm256_mul_pd(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_pd(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_pd(self.0, other.0));
        fn lesser(self, other: Self) -> Self = Self(_mm256_min_pd(self.0, other.0));
        fn sum(self) -> f64 = {
            let two = _mm_add_pd(_mm256_castpd256_pd128(self.0), _mm256_extractf128_pd::<1>(self.0));
            _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)))
        };

        unsafe fn transpose(from: *const f64, from_stride: isize, to: *mut f64, to_stride: isize) =
            for col in [0, 2] {
                let (first, second) = (from.offset(col), from.offset(from_stride + col));
                let even = _mm256_loadu2_m128d(first.offset(2 * from_stride), first);
                let odd = _mm256_loadu2_m128d(second.offset(2 * from_stride), second);
                _mm256_storeu_pd(to.offset(col * to_stride), _mm256_unpacklo_pd(even, odd));
                _mm256_storeu_pd(to.offset((col + 1) * to_stride), _mm256_unpackhi_pd(even, odd));
            };
    }
}
