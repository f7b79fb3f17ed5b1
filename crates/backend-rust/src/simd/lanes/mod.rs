//! What pooling needs of a vector besides arithmetic.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod words;

use std::mem::transmute_copy;

use polyblas_backend::Scalar;
pub(crate) use words::{GROUP, LANE_NUMBERS, MAX_OFFSET, Words, narrow_index};

use crate::simd::{MAX_LANES, Vector};

/// A vector that pooling can run on. Its lanes may also hold indices, as unsigned integers of the lane's width.
///
/// The `unsafe` functions have the conditions of [`Vector`]'s.
pub(crate) trait PoolVector: Vector {
    type Words: Words;

    /// Takes the lanes of `self` where `mask`, made by [`Self::mask`], is set, and the others from `fill`.
    fn select(self, mask: Self, fill: Self) -> Self;

    fn div(self, divisor: Self) -> Self;

    /// The even lanes of `self` and then of `next`, in the order that is cheapest to make: see [`Self::reorder`].
    fn evens(self, next: Self) -> Self;
    /// The odd lanes, in the same order as [`Self::evens`].
    fn odds(self, next: Self) -> Self;
    /// The even lanes of `self` and the odd lanes of `next`, in that order too.
    fn evens_then_odds(self, next: Self) -> Self;
    /// Swaps the order of [`Self::evens`] for the natural one, or back.
    #[inline(always)]
    fn reorder(self) -> Self {
        self
    }

    /// Each lane twice over, in order.
    fn doubled(self) -> [Self; 2];

    /// Of two pairs of a value and its index, `later` where its value is larger or NaN, and `best` elsewhere.
    /// Where `later` wins, its index is not the lower.
    fn argmax(best: [Self; 2], later: [Self; 2]) -> [Self; 2];
    /// Of two such pairs with no NaN, that with the larger value, or else with the lower index.
    fn first_largest(left: [Self; 2], right: [Self; 2]) -> [Self; 2];
    fn add_indices(self, other: Self) -> Self;

    #[inline(always)]
    unsafe fn splat_index(index: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::splat(index_as_lane(index)) }
    }

    /// Selects the lanes from `start` up to `end`. Either may lie outside the vector.
    #[inline(always)]
    unsafe fn mask(start: isize, end: isize) -> Self {
        /// As many zeros as the widest vector has bytes, and as many ones.
        static STEP: [[u64; 8]; 2] = [[0; 8], [u64::MAX; 8]];
        let ones = STEP.as_ptr().wrapping_add(1).cast::<Self::Scalar>();
        let from = |lane: isize| ones.wrapping_offset(-lane.clamp(0, Self::LANES as isize));
        // SAFETY: the caller's promise; each load starts at most a vector before the ones, and not after their start.
        unsafe { Self::zero().select(Self::load(from(end)), Self::load(from(start))) }
    }

    /// Stores indices as `i64`.
    #[inline(always)]
    unsafe fn store_long_indices(self, to: *mut i64) {
        for (lane, &index) in self.lanes()[..Self::LANES].iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { *to.add(lane) = lane_as_index(index) as i64 };
        }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn lanes(self) -> [Self::Scalar; MAX_LANES] {
        let mut lanes = [Self::Scalar::default(); MAX_LANES];
        // SAFETY: the array has all the lanes, and holding a vector proves the instruction set.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    /// The vector whose lanes `lane` gives.
    #[inline(always)]
    unsafe fn from_fn(lane: impl Fn(usize) -> Self::Scalar) -> Self {
        let mut lanes = [Self::Scalar::default(); MAX_LANES];
        for (index, value) in lanes[..Self::LANES].iter_mut().enumerate() {
            *value = lane(index);
        }
        // SAFETY: the caller's promise; the array has all the lanes.
        unsafe { Self::load(lanes.as_ptr()) }
    }
}

/// Lanes hold the indices of planes up to this size. No such index has the bits of a NaN, which a move could change.
pub(crate) const MAX_LANE_INDEX: usize = 1 << 30;

#[inline(always)]
pub(crate) fn index_as_lane<S: Scalar>(index: usize) -> S {
    // SAFETY: the sizes match, and any bits are a valid float.
    unsafe {
        match size_of::<S>() {
            4 => transmute_copy(&(index as u32)),
            _ => transmute_copy(&(index as u64)),
        }
    }
}

#[inline(always)]
pub(crate) fn lane_as_index<S: Scalar>(lane: S) -> usize {
    // SAFETY: the sizes match, and any bits are a valid integer.
    unsafe {
        match size_of::<S>() {
            4 => transmute_copy::<S, u32>(&lane) as usize,
            _ => transmute_copy::<S, u64>(&lane) as usize,
        }
    }
}
