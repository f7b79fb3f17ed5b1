//! What pooling needs of a vector besides arithmetic: comparisons, shuffles and integer lanes.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use std::mem::transmute_copy;

use polyblas_backend::Scalar;

use crate::simd::{MAX_LANES, Vector};

/// The number of each lane.
pub(crate) const IOTA: [i32; MAX_LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// For each round of reducing the lanes of a vector, the lane that each meets.
pub(crate) const PARTNERS: [[i32; MAX_LANES]; 4] = {
    let (mut partners, mut at) = ([IOTA; 4], 0);
    while at < 4 * MAX_LANES {
        partners[at / MAX_LANES][at % MAX_LANES] ^= 1 << (at / MAX_LANES);
        at += 1;
    }
    partners
};

/// A vector that pooling and softmax can run on. Its lanes may also hold signed integers of their own width.
///
/// The `unsafe` functions have the conditions of [`Vector`]'s.
pub(crate) trait PoolVector: Vector {
    /// A truth value for each lane.
    type Mask: Mask;
    /// Which lane goes to each lane.
    type Order: Copy;
    /// Whether kernels repay the time to compile them for each small number of taps and of vectors.
    const UNROLLS: bool = size_of::<Self::Scalar>() == 4;

    /// False where either is NaN.
    fn greater(self, other: Self) -> Self::Mask;
    /// True where either is NaN.
    fn not_less(self, other: Self) -> Self::Mask;
    /// True where either is NaN, and nowhere else.
    fn unordered(self, other: Self) -> Self::Mask;
    /// The lanes of `self` where `mask` is set, and of `other` elsewhere.
    fn select(self, mask: Self::Mask, other: Self) -> Self;

    /// Takes a lane's number for each lane.
    unsafe fn order(lanes: &[i32; MAX_LANES]) -> Self::Order;
    fn permute(self, order: Self::Order) -> Self;

    /// The lanes that the integers of `lanes` number, among those of `self` and then of `high`. Any
    /// other number gives anything. It is fast only if the type [unrolls](Self::UNROLLS).
    #[inline(always)]
    fn shuffle(self, high: Option<Self>, lanes: Self) -> Self {
        let mut order = [0; MAX_LANES];
        // SAFETY: holding a vector proves the instruction set, and the array has all the lanes.
        unsafe {
            lanes.store_ints(order.as_mut_ptr());
            let order = Self::order(&order.map(|lane| lane & (Self::LANES as i32 - 1)));
            let is_low = lanes.less_ints(Self::splat_int(Self::LANES as i32));
            self.permute(order).select(is_low, high.unwrap_or(self).permute(order))
        }
    }

    /// The max of the lanes, none of which is NaN, in every lane.
    #[inline(always)]
    fn largest(mut self) -> Self {
        for partners in &PARTNERS[..Self::LANES.ilog2() as usize] {
            // SAFETY: holding a vector proves the instruction set.
            self = self.max(self.permute(unsafe { Self::order(partners) }));
        }
        self
    }

    unsafe fn load_ints(from: *const i32) -> Self;
    /// Stores integers that fit.
    unsafe fn store_ints(self, to: *mut i32);
    /// Stores integers that are not negative.
    unsafe fn store_longs(self, to: *mut i64);
    /// It wraps.
    fn add_ints(self, other: Self) -> Self;
    fn less_ints(self, other: Self) -> Self::Mask;
    fn equal_ints(self, other: Self) -> Self::Mask;
    /// Flips every bit of the lanes where `mask` is set.
    fn invert(self, mask: Self::Mask) -> Self;

    #[inline(always)]
    fn min_ints(self, other: Self) -> Self {
        self.select(self.less_ints(other), other)
    }

    #[inline(always)]
    unsafe fn splat_int(value: i32) -> Self {
        // SAFETY: this needs the instruction set alone, as `splat` does.
        unsafe { Self::splat(int_as_lane(value.into())) }
    }

    /// Selects the first `len` lanes.
    #[inline(always)]
    unsafe fn first_lanes(len: usize) -> Self::Mask {
        // SAFETY: the array has all the lanes.
        unsafe { Self::load_ints(IOTA.as_ptr()).less_ints(Self::splat_int(len as i32)) }
    }
}

/// Holding one proves the instruction set, as holding a vector does.
pub(crate) trait Mask: Copy {
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn any(self) -> bool;
}

#[inline(always)]
fn int_as_lane<S: Scalar>(value: i64) -> S {
    // SAFETY: the sizes match, and any bits are a valid float.
    unsafe {
        if size_of::<S>() == 4 { transmute_copy(&(value as i32)) } else { transmute_copy(&value) }
    }
}
