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
pub(crate) mod bf16_pairs;
mod hints;
pub(crate) mod lanes;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;
pub(crate) mod words;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Element, Scalar, bf16, f16};

pub(crate) use self::hints::{
    count_down, finish_streaming, opaque, opaque_offset, prefetch, prefetch_l2,
};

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
    /// The vector that matrices are transposed in. The CPU has it whenever it has this one.
    type Transposer: Vector<Scalar = Self::Scalar>;
    /// A vector of half the width where that is as capable, and otherwise this one. The CPU has it too.
    type Narrow: Vector<Scalar = Self::Scalar>;
    const LANES: usize;
    /// How many such registers the instruction set has.
    const REGISTERS: usize;
    /// Whether it is written in intrinsics. The fallback is not worth the compile time of many kernels.
    const IS_NATIVE: bool = true;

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
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// `self·factor + addend`, rounded once where the instruction set can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `if self > other { self } else { other }` in each lane, so NaN on either side gives `other`.
    fn max(self, other: Self) -> Self;
    /// `if self < other { self } else { other }` in each lane.
    fn lesser(self, other: Self) -> Self;
    /// Shifts the bits of each lane left by the width of the fraction.
    fn low_bits_as_exponent(self) -> Self;
    /// The sum of the lanes, in a fixed order.
    fn sum(self) -> Self::Scalar;

    /// The same vector, which the compiler must have computed by this point. A tile that needs every register pins each
    /// sum, or the compiler hoists later loads above the arithmetic and spills.
    #[inline(always)]
    fn pinned(self) -> Self {
        self
    }

    /// The sum of the lanes of each, in one fixed order, which need not be that of [`Self::sum`].
    #[inline(always)]
    fn sums([a, b, c, d]: [Self; 4]) -> [Self::Scalar; 4] {
        [a.sum(), b.sum(), c.sum(), d.sum()]
    }

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: it touches no memory, and the CPU has the instruction set.
        unsafe { Self::splat(Self::Scalar::default()) }
    }

    /// The two elements at `from`, over and over.
    #[inline(always)]
    unsafe fn splat_pair(from: *const Self::Scalar) -> Self {
        // SAFETY: two elements are readable at `from`, and the array has all the lanes.
        unsafe { Self::load([*from.cast::<[Self::Scalar; 2]>(); MAX_LANES / 2].as_ptr().cast()) }
    }

    /// The four elements at `from`, over and over.
    #[inline(always)]
    unsafe fn splat_quad(from: *const Self::Scalar) -> Self {
        // SAFETY: four elements are readable at `from`, and the array has all the lanes.
        unsafe { Self::load([*from.cast::<[Self::Scalar; 4]>(); MAX_LANES / 4].as_ptr().cast()) }
    }

    /// Stores past the caches, where the instruction set can. `to` must be aligned to the whole vector, and
    /// [`finish_streaming`] must follow before anyone reads it.
    #[inline(always)]
    unsafe fn stream(self, to: *mut Self::Scalar) {
        // SAFETY: a whole vector is writable at `to`.
        unsafe { self.store(to) }
    }

    /// The first two columns of `LANES` rows, which are `stride` elements apart.
    #[inline(always)]
    unsafe fn load_2_columns(from: *const Self::Scalar, stride: isize) -> [Self; 2] {
        let mut columns = [[Self::Scalar::default(); MAX_LANES]; 2];
        // SAFETY: two elements of each row are readable, and the arrays have all the lanes.
        unsafe {
            for row in (0..MAX_LANES).take(Self::LANES) {
                [columns[0][row], columns[1][row]] = *from.offset(row as isize * stride).cast();
            }
            [Self::load(columns[0].as_ptr()), Self::load(columns[1].as_ptr())]
        }
    }

    /// The same for four columns.
    #[inline(always)]
    unsafe fn load_4_columns(from: *const Self::Scalar, stride: isize) -> [Self; 4] {
        // SAFETY: four elements of each row are readable.
        let ([a, b], [c, d]) = unsafe {
            (Self::load_2_columns(from, stride), Self::load_2_columns(from.add(2), stride))
        };
        [a, b, c, d]
    }

    /// The same for eight columns, which are widened as by [`Self::load_as`]. Only a vector that is wider than its
    /// [transposer](Self::Transposer) has it.
    #[inline(always)]
    unsafe fn load_8_columns<E: Element>(_from: *const E, _stride: isize) -> [Self; 8] {
        unreachable!("narrow vectors take four columns at a time")
    }

    /// The reverse of [`Self::load_2_columns`].
    #[inline(always)]
    unsafe fn store_2_columns([first, second]: [Self; 2], to: *mut Self::Scalar, stride: isize) {
        let mut columns = [[Self::Scalar::default(); MAX_LANES]; 2];
        // SAFETY: the arrays have all the lanes, and two elements of each row are writable.
        unsafe {
            first.store(columns[0].as_mut_ptr());
            second.store(columns[1].as_mut_ptr());
            for row in (0..MAX_LANES).take(Self::LANES) {
                *to.offset(row as isize * stride).cast() = [columns[0][row], columns[1][row]];
            }
        }
    }

    /// The reverse of [`Self::load_4_columns`].
    #[inline(always)]
    unsafe fn store_4_columns([a, b, c, d]: [Self; 4], to: *mut Self::Scalar, stride: isize) {
        // SAFETY: four elements of each row are writable.
        unsafe {
            Self::store_2_columns([a, b], to, stride);
            Self::store_2_columns([c, d], to.add(2), stride);
        }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: `LANES` halves are readable at `from`.
        unsafe { load_by_lane(from) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        // SAFETY: `LANES` halves are readable at `from`.
        unsafe { load_by_lane(from) }
    }

    /// As [`Self::load_bf16`]. It may be faster, but takes a register for its pattern.
    #[inline(always)]
    unsafe fn shuffle_bf16(from: *const bf16) -> Self {
        // SAFETY: `LANES` halves are readable at `from`.
        unsafe { Self::load_bf16(from) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        // SAFETY: `LANES` halves are writable at `to`.
        unsafe { store_by_lane(self, to) }
    }

    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut bf16) {
        // SAFETY: `LANES` halves are writable at `to`.
        unsafe { store_by_lane(self, to) }
    }

    /// The bits of `len` halves, at most `LANES`, followed by zeros.
    #[inline(always)]
    unsafe fn first_halves(from: *const u16, len: usize) -> [u16; MAX_LANES] {
        let mut lanes = [0; MAX_LANES];
        // SAFETY: `len` halves are readable at `from`, and the array has all the lanes.
        unsafe { from.copy_to_nonoverlapping(lanes.as_mut_ptr(), len) };
        lanes
    }

    /// Loads and widens. `E` is the scalar type, or a half if that is `f32`; so too in the three functions below.
    #[inline(always)]
    unsafe fn load_as<E: Element>(from: *const E) -> Self {
        // SAFETY: `LANES` elements are readable, and each cast is to the type that `E` is.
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
        // SAFETY: `LANES` elements are writable, and each cast is to the type that `E` is.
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
        // SAFETY: `len` elements are readable at `from`, and the array has all the lanes.
        unsafe {
            if const { !is_half::<E>() } {
                return Self::load_tail(from.cast(), Self::tail(len));
            }
            Self::load_as(Self::first_halves(from.cast(), len).as_ptr().cast::<E>())
        }
    }

    /// Rounds and stores the first `len` lanes.
    #[inline(always)]
    unsafe fn store_first_as<E: Element>(self, to: *mut E, len: usize) {
        // SAFETY: `len` elements are writable at `to`, and the array has all the lanes.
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
    // SAFETY: `LANES` elements are readable at `from`, and the array has all the lanes.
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
    // SAFETY: `LANES` elements are writable at `to`, and the array has all the lanes.
    unsafe {
        vector.store(lanes.as_mut_ptr());
        for (lane, &value) in lanes.iter().enumerate().take(V::LANES) {
            *to.add(lane) = convert(value);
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

/// Implements methods that are one expression of intrinsics each. `unsafe fn`s have the conditions of [`Vector`]; for the
/// others, holding a vector proves the instruction set.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    () => {};
    (unsafe fn $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr; $($rest:tt)*) => {
        #[inline(always)]
        unsafe fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: the CPU has the instruction set, and the body reaches only the lanes that the method names.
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
