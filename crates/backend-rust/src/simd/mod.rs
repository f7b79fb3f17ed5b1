//! The SIMD layer: one trait, with an implementation for each instruction set.
//!
//! It is ours, not a crate's, because the kernels need half-precision loads, transposes and masked edges on raw
//! pointers, at the native width of every instruction set.
//!
//! Only constructors are `unsafe` for the instruction set's sake, so holding a vector proves that the CPU has it.
//! Everything is `#[inline(always)]`, and compiles to single instructions only inside [`Vector::enter`]. Kernels
//! therefore use plain loops: a closure that is not inlined would lose the instruction set.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
pub(crate) mod lanes;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Element, Scalar, bf16, f16};

/// The most lanes that any vector has.
pub(crate) const MAX_LANES: usize = 16;

/// A native vector of `f32` or `f64`.
///
/// Every `unsafe` function needs the CPU to have the instruction set, and its pointer to be valid for the lanes that it
/// names. No pointer need be aligned beyond its element.
pub(crate) trait Vector: Copy + Send + Sync + 'static {
    type Scalar: Scalar;
    /// Selects the first few lanes.
    type Tail: Copy;
    const LANES: usize;
    /// How many such registers the instruction set has.
    const REGISTERS: usize;

    /// Runs `body`, an `#[inline(always)]` closure, in a function of its own that has the instruction set.
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R;

    /// As [`Self::enter`], with arguments that stay in registers. What a closure captures goes through memory.
    #[inline(always)]
    unsafe fn enter_with<A, B, C, D, R>(
        (a, b, c, d): (A, B, C, D),
        body: impl FnOnce(A, B, C, D) -> R,
    ) -> R {
        body(a, b, c, d)
    }

    unsafe fn splat(value: Self::Scalar) -> Self;
    unsafe fn load(from: *const Self::Scalar) -> Self;
    unsafe fn store(self, to: *mut Self::Scalar);

    /// The first `len` lanes, from 0 to all.
    unsafe fn tail(len: usize) -> Self::Tail;
    /// Reads only the lanes of `tail`, and makes the others zero.
    unsafe fn load_tail(from: *const Self::Scalar, tail: Self::Tail) -> Self;
    /// Writes only the lanes of `tail`.
    unsafe fn store_tail(self, to: *mut Self::Scalar, tail: Self::Tail);

    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// `self·factor + addend`, rounded once where the instruction set can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `if self > other { self } else { other }` in each lane, so NaN on either side gives `other`.
    fn max(self, other: Self) -> Self;
    /// `if self < other { self } else { other }` in each lane.
    fn lesser(self, other: Self) -> Self;
    /// The sum of the lanes, in a fixed order.
    fn sum(self) -> Self::Scalar;

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::splat(Self::Scalar::default()) }
    }

    /// The two elements at `from`, over and over.
    #[inline(always)]
    unsafe fn splat_pair(from: *const Self::Scalar) -> Self {
        // SAFETY: the caller's promise; the array has all the lanes.
        unsafe { Self::load([*from.cast::<[Self::Scalar; 2]>(); MAX_LANES / 2].as_ptr().cast()) }
    }

    /// Stores past the caches, where the instruction set can. `to` must be aligned to the whole vector, and
    /// [`finish_streaming`] must follow before anyone reads it.
    #[inline(always)]
    unsafe fn stream(self, to: *mut Self::Scalar) {
        // SAFETY: the caller's promise.
        unsafe { self.store(to) }
    }

    /// Copies a square of `LANES` rows, turning rows into columns. Strides are in elements.
    #[inline(always)]
    unsafe fn transpose(
        from: *const Self::Scalar,
        from_stride: isize,
        to: *mut Self::Scalar,
        to_stride: isize,
    ) {
        for row in 0..Self::LANES as isize {
            for col in 0..Self::LANES as isize {
                // SAFETY: both squares are the caller's.
                unsafe {
                    *to.offset(col * to_stride + row) = *from.offset(row * from_stride + col)
                };
            }
        }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: the caller's promise.
        unsafe { load_by_lane(from) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        // SAFETY: the caller's promise.
        unsafe { load_by_lane(from) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        // SAFETY: the caller's promise.
        unsafe { store_by_lane(self, to) }
    }

    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut bf16) {
        // SAFETY: the caller's promise.
        unsafe { store_by_lane(self, to) }
    }

    /// Loads and widens. `E` is the scalar type, or a half if that is `f32`; so too in the three functions below.
    #[inline(always)]
    unsafe fn load_as<E: Element>(from: *const E) -> Self {
        // SAFETY: the caller's promise; each cast is to the type that `E` is.
        unsafe {
            match E::FLOAT {
                Float::F16 => Self::load_f16(from.cast()),
                Float::Bf16 => Self::load_bf16(from.cast()),
                Float::F32 | Float::F64 => Self::load(from.cast()),
            }
        }
    }

    /// Rounds to nearest, ties to even, and stores.
    #[inline(always)]
    unsafe fn store_as<E: Element>(self, to: *mut E) {
        // SAFETY: the caller's promise; each cast is to the type that `E` is.
        unsafe {
            match E::FLOAT {
                Float::F16 => self.store_f16(to.cast()),
                Float::Bf16 => self.store_bf16(to.cast()),
                Float::F32 | Float::F64 => self.store(to.cast()),
            }
        }
    }

    /// Loads and widens the first `len` lanes, and makes the others zero.
    #[inline(always)]
    unsafe fn load_first_as<E: Element>(from: *const E, len: usize) -> Self {
        // SAFETY: the caller's promise covers `len` elements, and the array has all the lanes.
        unsafe {
            if const { !is_half::<E>() } {
                return Self::load_tail(from.cast(), Self::tail(len));
            }
            let mut lanes = [E::default(); MAX_LANES];
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), len);
            Self::load_as(lanes.as_ptr())
        }
    }

    /// Rounds and stores the first `len` lanes.
    #[inline(always)]
    unsafe fn store_first_as<E: Element>(self, to: *mut E, len: usize) {
        // SAFETY: the caller's promise covers `len` elements, and the array has all the lanes.
        unsafe {
            if const { !is_half::<E>() } {
                return self.store_tail(to.cast(), Self::tail(len));
            }
            let mut lanes = [E::default(); MAX_LANES];
            self.store_as(lanes.as_mut_ptr());
            to.copy_from_nonoverlapping(lanes.as_ptr(), len);
        }
    }
}

pub(crate) const fn is_half<E: Element>() -> bool {
    match E::FLOAT {
        Float::F16 | Float::Bf16 => true,
        Float::F32 | Float::F64 => false,
    }
}

/// Converts between element types: exactly when widening, and to nearest when narrowing from `f32`.
#[inline(always)]
pub(crate) fn convert<From: Element, To: Element>(value: From) -> To {
    if From::DTYPE == To::DTYPE {
        // SAFETY: they are the same type. Arithmetic could change the bits of a NaN.
        return unsafe { std::mem::transmute_copy(&value) };
    }
    To::narrow(To::Scalar::from_f64(value.widen().into()))
}

/// Out of line, like its twin: converting halves in software is long, and would be copied into every loop.
#[inline(never)]
unsafe fn load_by_lane<V: Vector, E: Element>(from: *const E) -> V {
    let mut lanes = [V::Scalar::default(); MAX_LANES];
    // SAFETY: as for `Vector::load`; the array has all the lanes.
    unsafe {
        for (lane, value) in lanes.iter_mut().enumerate().take(V::LANES) {
            *value = convert(*from.add(lane));
        }
        V::load(lanes.as_ptr())
    }
}

#[inline(never)]
unsafe fn store_by_lane<V: Vector, E: Element>(vector: V, to: *mut E) {
    let mut lanes = [V::Scalar::default(); MAX_LANES];
    // SAFETY: as for `Vector::store`; the array has all the lanes.
    unsafe {
        vector.store(lanes.as_mut_ptr());
        for (lane, &value) in lanes.iter().enumerate().take(V::LANES) {
            *to.add(lane) = convert(value);
        }
    }
}

/// The same address, of which the compiler knows nothing more.
///
/// It would otherwise reach several streams through one index register. While another thread shares a Zen core, a load
/// from a base and an index costs half as much again as one from a base and a constant.
#[inline(always)]
#[allow(unused_mut, reason = "only some architectures have inline assembly")]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "nothing is read through it")]
pub(crate) fn opaque<T>(mut address: *const T) -> *const T {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: it is a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

/// The same value, of which the compiler knows nothing more.
#[inline(always)]
#[allow(unused_mut, reason = "only some architectures have inline assembly")]
pub(crate) fn opaque_offset(mut value: isize) -> isize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: it is a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
    }
    value
}

/// Orders the stores of [`Vector::stream`] before later ones.
#[inline(always)]
pub(crate) fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// Asks for the cache line at `address`, which need not be valid, to be brought into the L1 cache.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    prefetch_into::<T, 1>(address);
}

/// As [`prefetch`], into the L2 cache.
#[inline(always)]
pub(crate) fn prefetch_l2<T>(address: *const T) {
    prefetch_into::<T, 2>(address);
}

#[inline(always)]
#[allow(unused_variables, reason = "other architectures have no hint")]
fn prefetch_into<T, const LEVEL: u8>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if LEVEL == 1 {
            _mm_prefetch::<_MM_HINT_T0>(address.cast())
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address.cast())
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        use std::arch::asm;
        if LEVEL == 1 {
            asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
        } else {
            asm!("prfm pldl2keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }
}

/// Implements [`Vector::enter`] for these target features.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! entered_with {
    ($features:literal) => {
        #[inline(always)]
        unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            #[inline(never)]
            unsafe fn with_features<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: the caller has checked for the features.
            unsafe { with_features(body) }
        }

        #[inline(always)]
        unsafe fn enter_with<A, B, C, D, R>(
            (a, b, c, d): (A, B, C, D),
            body: impl FnOnce(A, B, C, D) -> R,
        ) -> R {
            #[target_feature(enable = $features)]
            #[inline(never)]
            unsafe fn with_features<A, B, C, D, R>(
                a: A,
                b: B,
                c: C,
                d: D,
                body: impl FnOnce(A, B, C, D) -> R,
            ) -> R {
                body(a, b, c, d)
            }
            // SAFETY: the caller has checked for the features.
            unsafe { with_features(a, b, c, d, body) }
        }
    };
}

/// Implements methods that are one expression of intrinsics each. `unsafe fn`s pass on their caller's promise; for the
/// others, holding a vector proves the instruction set.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    () => {};
    (unsafe fn $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr; $($rest:tt)*) => {
        #[inline(always)]
        unsafe fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: the caller's promise.
            unsafe { $body }
        }
        $crate::simd::intrinsics!($($rest)*);
    };
    (fn $name:ident($($parameters:tt)*) -> $result:ty = $body:expr; $($rest:tt)*) => {
        #[inline(always)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: holding a vector proves the instruction set.
            unsafe { $body }
        }
        $crate::simd::intrinsics!($($rest)*);
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use {entered_with, intrinsics};
