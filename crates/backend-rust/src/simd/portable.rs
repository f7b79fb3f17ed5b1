//! 128-bit vectors as arrays, which the compiler maps to whatever the target has.

use std::array::from_fn;
use std::mem::transmute_copy;

use polyblas_backend::Scalar;

use super::Vector;

#[derive(Clone, Copy)]
pub(crate) struct Lanes<S, const N: usize>(pub(crate) [S; N]);

pub(crate) type F32 = Lanes<f32, 4>;
pub(crate) type F64 = Lanes<f64, 2>;

impl<S: Scalar, const N: usize> Lanes<S, N> {
    #[inline(always)]
    pub(crate) fn zip(self, other: Self, combine: impl Fn(S, S) -> S) -> Self {
        Self(from_fn(|lane| combine(self.0[lane], other.0[lane])))
    }
}

impl<S: Scalar, const N: usize> Vector for Lanes<S, N> {
    type Scalar = S;
    type Tail = usize;
    type Transposer = Self;
    type Narrow = Self;
    const LANES: usize = N;
    const REGISTERS: usize = 16;
    const IS_NATIVE: bool = false;

    #[inline(never)]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    unsafe fn splat(value: S) -> Self {
        Self([value; N])
    }

    #[inline(always)]
    unsafe fn load(from: *const S) -> Self {
        // SAFETY: `N` elements are readable, and an array is aligned like its elements.
        Self(unsafe { *from.cast() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut S) {
        // SAFETY: `N` elements are writable, and an array is aligned like its elements.
        unsafe { *to.cast() = self.0 };
    }

    #[inline(always)]
    unsafe fn tail(len: usize) -> usize {
        len
    }

    #[inline(always)]
    unsafe fn load_tail(from: *const S, len: usize) -> Self {
        // SAFETY: the caller may read `len` elements.
        unsafe { Self(from_fn(|lane| if lane < len { *from.add(lane) } else { S::zero() })) }
    }

    #[inline(always)]
    unsafe fn store_tail(self, to: *mut S, len: usize) {
        for (lane, value) in self.0.into_iter().enumerate() {
            if lane < len {
                // SAFETY: the caller may write `len` elements.
                unsafe { *to.add(lane) = value };
            }
        }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.zip(other, |left, right| left + right)
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.zip(other, |left, right| left - right)
    }

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        self.zip(other, |left, right| left / right)
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        // SAFETY: each arm's integer has the size of the scalar, and any bits are a valid float.
        self.zip(self, |lane, _| unsafe {
            match size_of::<S>() {
                4 => transmute_copy(&(transmute_copy::<S, u32>(&lane) << 23)),
                _ => transmute_copy(&(transmute_copy::<S, u64>(&lane) << 52)),
            }
        })
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        self.zip(other, |left, right| left * right)
    }

    /// Two roundings: without the instruction, a fused one is a library call.
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.mul(factor).add(addend)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.zip(other, |left, right| if left > right { left } else { right })
    }

    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        self.zip(other, |left, right| if left < right { left } else { right })
    }

    #[inline(always)]
    fn sum(self) -> S {
        self.0[1..].iter().fold(self.0[0], |sum, &lane| sum + lane)
    }
}
