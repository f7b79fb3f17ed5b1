//! Vectors whose 32-bit lanes each hold two bf16, and the instruction that multiplies them.

use polyblas_backend::bf16;

use super::Vector;

/// An extension of an instruction set that sums products of bf16 pairs. The low half of a lane is the first of its pair.
///
/// Every function needs the CPU to have the extension, and its pointers to be valid for the halves that it names.
pub(crate) trait Bf16Pairs: 'static {
    /// It holds the sums, and the bits of the pairs.
    type Vector: Vector<Scalar = f32>;

    /// As [`Vector::enter`], with the extension.
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R;

    /// `len` adjacent halves, at most twice the lanes, followed by zeros.
    unsafe fn load(from: *const bf16, len: usize) -> Self::Vector;

    /// Pairs each of `LANES` halves at `first` with its like at `second`.
    unsafe fn interleave(first: *const bf16, second: *const bf16) -> Self::Vector;

    /// Adds both products of each pair to `sums`, rounding after each. Subnormal factors and sums count as zero.
    unsafe fn dot(a: Self::Vector, b: Self::Vector, sums: Self::Vector) -> Self::Vector;
}

#[cfg(target_arch = "x86_64")]
pub(crate) use x86::Avx512Bf16;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Bf16Pairs, bf16};
    use crate::simd::avx512::F32;
    use crate::simd::intrinsics;

    /// AVX-512 BF16, as Zen 4 and Cooper Lake have it. Only `dot` needs more than the vector's own instruction set.
    pub(crate) struct Avx512Bf16;

    impl Bf16Pairs for Avx512Bf16 {
        type Vector = F32;

        #[inline(always)]
        unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")]
            #[inline(never)]
            unsafe fn with_features<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: the caller has checked for the features.
            unsafe { with_features(body) }
        }

        intrinsics! {
            unsafe fn load(from: *const bf16, len: usize) -> F32 =
                F32(_mm512_castsi512_ps(_mm512_maskz_loadu_epi16(((1u64 << len) - 1) as u32, from.cast())));
            unsafe fn interleave(first: *const bf16, second: *const bf16) -> F32 = {
                const ORDER: [u16; 32] = [
                    0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23,
                    8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31,
                ];
                let low = _mm512_castsi256_si512(_mm256_loadu_si256(first.cast()));
                let both = _mm512_inserti64x4::<1>(low, _mm256_loadu_si256(second.cast()));
                F32(_mm512_castsi512_ps(_mm512_permutexvar_epi16(transmute::<[u16; 32], __m512i>(ORDER), both)))
            };
            unsafe fn dot(a: F32, b: F32, sums: F32) -> F32 =
                F32(_mm512_dpbf16_ps(sums.0, transmute::<__m512, __m512bh>(a.0), transmute::<__m512, __m512bh>(b.0)));
        }
    }
}
