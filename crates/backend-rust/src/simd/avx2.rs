//! 256-bit vectors: AVX2, with FMA and F16C.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use polyblas_backend::{bf16, f16};

use super::{MAX_LANES, Vector, entered_with, intrinsics};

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

/// For [`Vector::pinned`]. Assembly can name these registers only in a function that enables them.
#[inline]
#[target_feature(enable = "avx")]
fn pin(mut vector: __m256) -> __m256 {
    // SAFETY: the assembly is only a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

/// Transposes the 4 × 4 square in each half of four vectors.
#[inline(always)]
unsafe fn transpose_halves([a, b, c, d]: [__m256; 4]) -> [F32; 4] {
    // SAFETY: holding the vectors proves AVX.
    unsafe {
        let (low_ab, high_ab) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        let (low_cd, high_cd) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
        [
            F32(_mm256_shuffle_ps::<0x44>(low_ab, low_cd)),
            F32(_mm256_shuffle_ps::<0xEE>(low_ab, low_cd)),
            F32(_mm256_shuffle_ps::<0x44>(high_ab, high_cd)),
            F32(_mm256_shuffle_ps::<0xEE>(high_ab, high_cd)),
        ]
    }
}

impl Vector for F32 {
    type Scalar = f32;
    type Tail = Words;
    type Transposer = Self;
    type Narrow = Self;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    entered_with!("avx2,fma,f16c");

    intrinsics! {
        unsafe fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        unsafe fn splat_pair(from: *const f32) -> Self =
            Self(_mm256_castpd_ps(_mm256_set1_pd(from.cast::<f64>().read_unaligned())));
        unsafe fn splat_quad(from: *const f32) -> Self = Self(_mm256_loadu2_m128(from, from));
        unsafe fn load(from: *const f32) -> Self = Self(_mm256_loadu_ps(from));
        unsafe fn store(self, to: *mut f32) = _mm256_storeu_ps(to, self.0);
        unsafe fn stream(self, to: *mut f32) = _mm256_stream_ps(to, self.0);
        unsafe fn tail(len: usize) -> Words = Words::first(len);
        unsafe fn load_tail(from: *const f32, tail: Words) -> Self = Self(_mm256_maskload_ps(from, tail.mask));
        unsafe fn store_tail(self, to: *mut f32, tail: Words) = tail.store(self.0, to);
        fn add(self, other: Self) -> Self = Self(_mm256_add_ps(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm256_sub_ps(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm256_div_ps(self.0, other.0));
        fn low_bits_as_exponent(self) -> Self =
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn mul(self, other: Self) -> Self = Self(_mm256_mul_ps(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        fn lesser(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        fn pinned(self) -> Self = Self(pin(self.0));
        fn sum(self) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        fn sums(vectors: [Self; 4]) -> [f32; 4] = {
            let [a, b, c, d] = vectors;
            let ab = _mm256_add_ps(_mm256_unpacklo_ps(a.0, b.0), _mm256_unpackhi_ps(a.0, b.0));
            let cd = _mm256_add_ps(_mm256_unpacklo_ps(c.0, d.0), _mm256_unpackhi_ps(c.0, d.0));
            let all = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xEE>(ab, cd));
            transmute::<__m128, [f32; 4]>(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
        };

        // Masks select whole words, so an odd last half is loaded alone.
        unsafe fn first_halves(from: *const u16, len: usize) -> [u16; MAX_LANES] = {
            let mut halves = _mm_maskload_epi32(from.cast(), _mm256_castsi256_si128(Words::first(len / 2).mask));
            if len % 2 == 1 {
                let is_last = _mm_cmpeq_epi16(_mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8), _mm_set1_epi16(len as i16));
                halves = _mm_or_si128(halves, _mm_and_si128(is_last, _mm_set1_epi16(*from.add(len - 1) as i16)));
            }
            transmute::<__m256i, [u16; MAX_LANES]>(_mm256_zextsi128_si256(halves))
        };
        unsafe fn load_f16(from: *const f16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        unsafe fn store_f16(self, to: *mut f16) =
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        unsafe fn load_bf16(from: *const bf16) -> Self = {
            let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(words)))
        };
        unsafe fn shuffle_bf16(from: *const bf16) -> Self = {
            let order = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908, -1, 0xB0A, -1, 0xD0C, -1, 0xF0E);
            let twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast()));
            Self(_mm256_castsi256_ps(_mm256_shuffle_epi8(twice, order)))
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
        unsafe fn load_4_columns(from: *const f32, stride: isize) -> [Self; 4] = {
            let high = from.offset(4 * stride);
            transpose_halves([
                _mm256_loadu2_m128(high, from),
                _mm256_loadu2_m128(high.offset(stride), from.offset(stride)),
                _mm256_loadu2_m128(high.offset(2 * stride), from.offset(2 * stride)),
                _mm256_loadu2_m128(high.offset(3 * stride), from.offset(3 * stride)),
            ])
        };
        unsafe fn store_4_columns(columns: [Self; 4], to: *mut f32, stride: isize) = {
            let rows = transpose_halves([columns[0].0, columns[1].0, columns[2].0, columns[3].0]);
            for row in [0, 1, 2, 3] {
                let low = to.offset(row as isize * stride);
                _mm256_storeu2_m128(low.offset(4 * stride), low, rows[row].0);
            }
        };
        unsafe fn load_2_columns(from: *const f32, stride: isize) -> [Self; 2] = {
            let row = |row: isize| from.offset(row * stride).cast::<f64>().read_unaligned();
            let first = _mm256_castpd_ps(_mm256_setr_pd(row(0), row(1), row(4), row(5)));
            let second = _mm256_castpd_ps(_mm256_setr_pd(row(2), row(3), row(6), row(7)));
            [Self(_mm256_shuffle_ps::<0x88>(first, second)), Self(_mm256_shuffle_ps::<0xDD>(first, second))]
        };
        unsafe fn store_2_columns(columns: [Self; 2], to: *mut f32, stride: isize) = {
            let first = transmute::<__m256, [f64; 4]>(_mm256_unpacklo_ps(columns[0].0, columns[1].0));
            let second = transmute::<__m256, [f64; 4]>(_mm256_unpackhi_ps(columns[0].0, columns[1].0));
            for (index, row) in [(0, 0), (1, 1), (2, 4), (3, 5)] {
                to.offset(row * stride).cast::<f64>().write_unaligned(first[index]);
                to.offset((row + 2) * stride).cast::<f64>().write_unaligned(second[index]);
            }
        };
    }
}

impl Vector for F64 {
    type Scalar = f64;
    type Tail = Words;
    type Transposer = Self;
    type Narrow = Self;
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
        fn sub(self, other: Self) -> Self = Self(_mm256_sub_pd(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm256_div_pd(self.0, other.0));
        fn low_bits_as_exponent(self) -> Self =
            Self(_mm256_castsi256_pd(_mm256_slli_epi64::<52>(_mm256_castpd_si256(self.0))));
        fn mul(self, other: Self) -> Self = Self(_mm256_mul_pd(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_pd(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_pd(self.0, other.0));
        fn lesser(self, other: Self) -> Self = Self(_mm256_min_pd(self.0, other.0));
        fn pinned(self) -> Self = Self(_mm256_castps_pd(pin(_mm256_castpd_ps(self.0))));
        fn sum(self) -> f64 = {
            let two = _mm_add_pd(_mm256_castpd256_pd128(self.0), _mm256_extractf128_pd::<1>(self.0));
            _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)))
        };
        fn sums(vectors: [Self; 4]) -> [f64; 4] = {
            let [a, b, c, d] = vectors;
            let ab = _mm256_add_pd(_mm256_unpacklo_pd(a.0, b.0), _mm256_unpackhi_pd(a.0, b.0));
            let cd = _mm256_add_pd(_mm256_unpacklo_pd(c.0, d.0), _mm256_unpackhi_pd(c.0, d.0));
            let all = _mm256_add_pd(_mm256_blend_pd::<0b1100>(ab, cd), _mm256_permute2f128_pd::<0x21>(ab, cd));
            transmute::<__m256d, [f64; 4]>(all)
        };

        unsafe fn load_2_columns(from: *const f64, stride: isize) -> [Self; 2] = {
            let even = _mm256_loadu2_m128d(from.offset(2 * stride), from);
            let odd = _mm256_loadu2_m128d(from.offset(3 * stride), from.offset(stride));
            [Self(_mm256_unpacklo_pd(even, odd)), Self(_mm256_unpackhi_pd(even, odd))]
        };
        unsafe fn store_2_columns(columns: [Self; 2], to: *mut f64, stride: isize) = {
            _mm256_storeu2_m128d(to.offset(2 * stride), to, _mm256_unpacklo_pd(columns[0].0, columns[1].0));
            _mm256_storeu2_m128d(to.offset(3 * stride), to.offset(stride), _mm256_unpackhi_pd(columns[0].0, columns[1].0));
        };
    }
}
