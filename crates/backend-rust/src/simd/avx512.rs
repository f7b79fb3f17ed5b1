//! 512-bit vectors: AVX-512 F, DQ, BW and VL, as every server core since Skylake and Zen 4 has them.

use std::arch::x86_64::*;
use std::mem::transmute;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Element, bf16, f16};

use super::{MAX_LANES, Vector, avx2, entered_with, intrinsics, opaque};

#[derive(Clone, Copy)]
pub(crate) struct F32(pub(crate) __m512);

#[derive(Clone, Copy)]
pub(crate) struct F64(pub(crate) __m512d);

impl F32 {
    /// Eight elements from each address, widened.
    #[inline(always)]
    unsafe fn load_halves<E: Element>(low: *const E, high: *const E) -> Self {
        // SAFETY: the CPU has the instruction set, and eight elements are readable at each.
        unsafe {
            if const { matches!(E::FLOAT, Float::F32) } {
                let low = _mm512_castps256_ps512(_mm256_loadu_ps(low.cast()));
                return Self(_mm512_insertf32x8::<1>(low, _mm256_loadu_ps(high.cast())));
            }
            let halves = _mm256_loadu2_m128i(high.cast(), low.cast());
            Self::load_as((&raw const halves).cast::<E>())
        }
    }

    /// The sum of its two halves.
    #[inline(always)]
    fn folded(self) -> avx2::F32 {
        // SAFETY: holding a vector proves the instruction set.
        avx2::F32(unsafe {
            _mm256_add_ps(_mm512_castps512_ps256(self.0), _mm512_extractf32x8_ps::<1>(self.0))
        })
    }
}

impl F64 {
    /// The sum of its two halves.
    #[inline(always)]
    fn folded(self) -> avx2::F64 {
        // SAFETY: holding a vector proves the instruction set.
        avx2::F64(unsafe {
            _mm256_add_pd(_mm512_castpd512_pd256(self.0), _mm512_extractf64x4_pd::<1>(self.0))
        })
    }
}

impl Vector for F32 {
    type Scalar = f32;
    type Tail = __mmask16;
    type Transposer = avx2::F32;
    type Narrow = Ymm<avx2::F32>;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    entered_with!("avx512f,avx512dq,avx512bw,avx512vl");

    #[inline(always)]
    unsafe fn tail(len: usize) -> __mmask16 {
        ((1u32 << len) - 1) as __mmask16
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.folded().sum()
    }

    #[inline(always)]
    fn sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        Vector::sums([a.folded(), b.folded(), c.folded(), d.folded()])
    }

    /// Loading two rows into the halves of a register saves one round of shuffles in four.
    #[inline(always)]
    unsafe fn load_8_columns<E: Element>(from: *const E, stride: isize) -> [Self; 8] {
        // SAFETY: the CPU has the instruction set, and eight elements of each of 16 rows are readable.
        unsafe {
            let mut quads = [[_mm512_setzero_ps(); 4]; 2];
            for half in [0, 1] {
                let (mut low, mut rows) = (from.offset(8 * half as isize * stride), quads[half]);
                for row in [0, 1, 2, 3] {
                    rows[row] = Self::load_halves(low, low.offset(4 * stride)).0;
                    low = opaque(low.wrapping_offset(stride));
                }
                let [a, b, c, d] = rows;
                let (low_ab, high_ab) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
                let (low_cd, high_cd) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
                quads[half] = [
                    _mm512_shuffle_ps::<0x44>(low_ab, low_cd),
                    _mm512_shuffle_ps::<0xEE>(low_ab, low_cd),
                    _mm512_shuffle_ps::<0x44>(high_ab, high_cd),
                    _mm512_shuffle_ps::<0xEE>(high_ab, high_cd),
                ];
            }
            let mut columns = [Self::zero(); 8];
            for col in [0, 1, 2, 3] {
                columns[col] = Self(_mm512_shuffle_f32x4::<0x88>(quads[0][col], quads[1][col]));
                columns[col + 4] = Self(_mm512_shuffle_f32x4::<0xDD>(quads[0][col], quads[1][col]));
            }
            columns
        }
    }

    intrinsics! {
        unsafe fn splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        unsafe fn splat_pair(from: *const f32) -> Self =
            Self(_mm512_castpd_ps(_mm512_set1_pd(from.cast::<f64>().read_unaligned())));
        unsafe fn splat_quad(from: *const f32) -> Self = Self(_mm512_broadcast_f32x4(_mm_loadu_ps(from)));
        unsafe fn load(from: *const f32) -> Self = Self(_mm512_loadu_ps(from));
        unsafe fn store(self, to: *mut f32) = _mm512_storeu_ps(to, self.0);
        unsafe fn stream(self, to: *mut f32) = _mm512_stream_ps(to, self.0);
        unsafe fn load_tail(from: *const f32, tail: __mmask16) -> Self = Self(_mm512_maskz_loadu_ps(tail, from));
        unsafe fn store_tail(self, to: *mut f32, tail: __mmask16) = _mm512_mask_storeu_ps(to, tail, self.0);
        fn add(self, other: Self) -> Self = Self(_mm512_add_ps(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm512_sub_ps(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm512_div_ps(self.0, other.0));
        fn low_bits_as_exponent(self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn mul(self, other: Self) -> Self = Self(_mm512_mul_ps(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_ps(self.0, other.0));
        fn lesser(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));

        unsafe fn first_halves(from: *const u16, len: usize) -> [u16; MAX_LANES] =
            transmute::<__m256i, [u16; MAX_LANES]>(_mm256_maskz_loadu_epi16(Self::tail(len), from.cast()));
        unsafe fn load_f16(from: *const f16) -> Self = Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        unsafe fn store_f16(self, to: *mut f16) =
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        unsafe fn load_bf16(from: *const bf16) -> Self = {
            let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(words)))
        };
        unsafe fn store_bf16(self, to: *mut bf16) = {
            avx2::F32(_mm512_castps512_ps256(self.0)).store_bf16(to);
            avx2::F32(_mm512_extractf32x8_ps::<1>(self.0)).store_bf16(to.add(8))
        };
    }
}

impl Vector for F64 {
    type Scalar = f64;
    type Tail = __mmask8;
    type Transposer = avx2::F64;
    type Narrow = Ymm<avx2::F64>;
    const LANES: usize = 8;
    const REGISTERS: usize = 32;

    entered_with!("avx512f,avx512dq,avx512bw,avx512vl");

    #[inline(always)]
    unsafe fn tail(len: usize) -> __mmask8 {
        ((1u32 << len) - 1) as __mmask8
    }

    #[inline(always)]
    fn sum(self) -> f64 {
        self.folded().sum()
    }

    #[inline(always)]
    fn sums([a, b, c, d]: [Self; 4]) -> [f64; 4] {
        Vector::sums([a.folded(), b.folded(), c.folded(), d.folded()])
    }

    #[inline(always)]
    unsafe fn load_8_columns<E: Element>(from: *const E, stride: isize) -> [Self; 8] {
        // SAFETY: the CPU has the instruction set, and eight elements, which are f64, of each of eight rows are readable.
        unsafe {
            let (mut rows, mut low) = ([[_mm512_setzero_pd(); 4]; 2], from.cast::<f64>());
            // Each register holds half of a row, and of the row after next.
            for (row, to_next) in [(0, 1), (1, 3), (2, 1), (3, 0)] {
                for half in [0, 1] {
                    let (low, high) = (low.add(4 * half), low.offset(2 * stride).add(4 * half));
                    let low = _mm512_castpd256_pd512(_mm256_loadu_pd(low));
                    rows[half][row] = _mm512_insertf64x4::<1>(low, _mm256_loadu_pd(high));
                }
                low = opaque(low.wrapping_offset(to_next * stride));
            }
            let mut columns = [Self::zero(); 8];
            for half in [0, 1] {
                let [a, b, c, d] = rows[half];
                let (even_ab, odd_ab) = (_mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b));
                let (even_cd, odd_cd) = (_mm512_unpacklo_pd(c, d), _mm512_unpackhi_pd(c, d));
                columns[4 * half] = Self(_mm512_shuffle_f64x2::<0x88>(even_ab, even_cd));
                columns[4 * half + 1] = Self(_mm512_shuffle_f64x2::<0x88>(odd_ab, odd_cd));
                columns[4 * half + 2] = Self(_mm512_shuffle_f64x2::<0xDD>(even_ab, even_cd));
                columns[4 * half + 3] = Self(_mm512_shuffle_f64x2::<0xDD>(odd_ab, odd_cd));
            }
            columns
        }
    }

    intrinsics! {
        unsafe fn splat(value: f64) -> Self = Self(_mm512_set1_pd(value));
        unsafe fn splat_pair(from: *const f64) -> Self = Self(_mm512_broadcast_f64x2(_mm_loadu_pd(from)));
        unsafe fn load(from: *const f64) -> Self = Self(_mm512_loadu_pd(from));
        unsafe fn store(self, to: *mut f64) = _mm512_storeu_pd(to, self.0);
        unsafe fn stream(self, to: *mut f64) = _mm512_stream_pd(to, self.0);
        unsafe fn load_tail(from: *const f64, tail: __mmask8) -> Self = Self(_mm512_maskz_loadu_pd(tail, from));
        unsafe fn store_tail(self, to: *mut f64, tail: __mmask8) = _mm512_mask_storeu_pd(to, tail, self.0);
        fn add(self, other: Self) -> Self = Self(_mm512_add_pd(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm512_sub_pd(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm512_div_pd(self.0, other.0));
        fn low_bits_as_exponent(self) -> Self =
            Self(_mm512_castsi512_pd(_mm512_slli_epi64::<52>(_mm512_castpd_si512(self.0))));
        fn mul(self, other: Self) -> Self = Self(_mm512_mul_pd(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_pd(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_pd(self.0, other.0));
        fn lesser(self, other: Self) -> Self = Self(_mm512_min_pd(self.0, other.0));
    }
}

/// A 256-bit vector with AVX-512's masks and registers. On short rows it crosses half as many cache lines.
#[derive(Clone, Copy)]
pub(crate) struct Ymm<V>(V);

macro_rules! ymm {
    ($vector:ident, $scalar:ty, $load_tail:ident, $store_tail:ident) => {
        impl Vector for Ymm<avx2::$vector> {
            type Scalar = $scalar;
            type Tail = __mmask8;
            type Transposer = avx2::$vector;
            type Narrow = Self;
            const LANES: usize = avx2::$vector::LANES;
            const REGISTERS: usize = 32;

            entered_with!("avx512f,avx512dq,avx512bw,avx512vl");

            intrinsics! {
                unsafe fn splat(value: $scalar) -> Self = Self(Vector::splat(value));
                unsafe fn load(from: *const $scalar) -> Self = Self(Vector::load(from));
                unsafe fn store(self, to: *mut $scalar) = self.0.store(to);
                unsafe fn tail(len: usize) -> __mmask8 = F64::tail(len);
                unsafe fn load_tail(from: *const $scalar, tail: __mmask8) -> Self =
                    Self(avx2::$vector($load_tail(tail, from)));
                unsafe fn store_tail(self, to: *mut $scalar, tail: __mmask8) = $store_tail(to, tail, self.0.0);
            }

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                Self(self.0.add(other.0))
            }

            #[inline(always)]
            fn sub(self, other: Self) -> Self {
                Self(self.0.sub(other.0))
            }

            #[inline(always)]
            fn div(self, other: Self) -> Self {
                Self(self.0.div(other.0))
            }

            #[inline(always)]
            fn low_bits_as_exponent(self) -> Self {
                Self(self.0.low_bits_as_exponent())
            }

            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                Self(self.0.mul(other.0))
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                Self(self.0.mul_add(factor.0, addend.0))
            }

            #[inline(always)]
            fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                Self(self.0.lesser(other.0))
            }

            #[inline(always)]
            fn sum(self) -> $scalar {
                self.0.sum()
            }
        }
    };
}

ymm!(F32, f32, _mm256_maskz_loadu_ps, _mm256_mask_storeu_ps);
ymm!(F64, f64, _mm256_maskz_loadu_pd, _mm256_mask_storeu_pd);
