//! Arrays.

use std::mem::transmute_copy;

use polyblas_backend::Scalar;

use super::{Mask, PoolVector, int_as_lane};
use crate::simd::MAX_LANES;
use crate::simd::portable::Lanes;

#[inline(always)]
fn lane_as_int<S: Scalar>(lane: S) -> i64 {
    // SAFETY: the sizes match, and any bits are a valid integer.
    unsafe {
        if size_of::<S>() == 4 {
            transmute_copy::<S, i32>(&lane).into()
        } else {
            transmute_copy(&lane)
        }
    }
}

/// As `array::from_fn`, which takes much longer to compile.
#[inline(always)]
fn by_lane<T: Copy + Default, const N: usize>(value: impl Fn(usize) -> T) -> [T; N] {
    let (mut lanes, mut lane) = ([T::default(); N], 0);
    while lane < N {
        lanes[lane] = value(lane);
        lane += 1;
    }
    lanes
}

/// All ones for true, as comparisons of vectors give it.
impl<const N: usize> Mask for [i32; N] {
    #[inline(always)]
    fn and(self, other: Self) -> Self {
        by_lane(|lane| self[lane] & other[lane])
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        by_lane(|lane| self[lane] | other[lane])
    }

    #[inline(always)]
    fn any(self) -> bool {
        self != [0; N]
    }
}

impl<S: Scalar, const N: usize> Lanes<S, N> {
    #[inline(always)]
    fn compare(self, other: Self, holds: impl Fn(S, S) -> bool) -> [i32; N] {
        by_lane(|lane| -i32::from(holds(self.0[lane], other.0[lane])))
    }
}

impl<S: Scalar, const N: usize> PoolVector for Lanes<S, N> {
    type Mask = [i32; N];
    type Order = [i32; N];
    const UNROLLS: bool = false;

    #[inline(always)]
    fn greater(self, other: Self) -> [i32; N] {
        self.compare(other, |left, right| left > right)
    }

    #[inline(always)]
    #[allow(clippy::neg_cmp_op_on_partial_ord, reason = "NaN must pass")]
    fn not_less(self, other: Self) -> [i32; N] {
        self.compare(other, |left, right| !(left < right))
    }

    #[inline(always)]
    fn unordered(self, other: Self) -> [i32; N] {
        self.compare(other, |left, right| left.is_nan() | right.is_nan())
    }

    #[inline(always)]
    fn select(self, mask: [i32; N], other: Self) -> Self {
        Self(by_lane(|lane| {
            std::hint::select_unpredictable(mask[lane] != 0, self.0[lane], other.0[lane])
        }))
    }

    #[inline(always)]
    unsafe fn order(lanes: &[i32; MAX_LANES]) -> [i32; N] {
        by_lane(|lane| lanes[lane])
    }

    #[inline(always)]
    fn permute(self, order: [i32; N]) -> Self {
        Self(by_lane(|lane| self.0[order[lane] as usize % N]))
    }

    #[inline(always)]
    unsafe fn load_ints(from: *const i32) -> Self {
        // SAFETY: the caller may read an integer for each lane.
        Self(by_lane(|lane| int_as_lane(unsafe { *from.add(lane) }.into())))
    }

    #[inline(always)]
    unsafe fn store_ints(self, to: *mut i32) {
        // SAFETY: the caller may write an integer for each lane, and an array is aligned like its elements.
        unsafe { *to.cast::<[i32; N]>() = by_lane(|lane| lane_as_int(self.0[lane]) as i32) };
    }

    #[inline(always)]
    unsafe fn store_longs(self, to: *mut i64) {
        // SAFETY: the caller may write an integer for each lane, and an array is aligned like its elements.
        unsafe { *to.cast::<[i64; N]>() = by_lane(|lane| lane_as_int(self.0[lane])) };
    }

    #[inline(always)]
    fn add_ints(self, other: Self) -> Self {
        Self(by_lane(|lane| {
            int_as_lane(lane_as_int(self.0[lane]).wrapping_add(lane_as_int(other.0[lane])))
        }))
    }

    #[inline(always)]
    fn less_ints(self, other: Self) -> [i32; N] {
        self.compare(other, |left, right| lane_as_int(left) < lane_as_int(right))
    }

    #[inline(always)]
    fn equal_ints(self, other: Self) -> [i32; N] {
        self.compare(other, |left, right| lane_as_int(left) == lane_as_int(right))
    }

    #[inline(always)]
    fn invert(self, mask: [i32; N]) -> Self {
        Self(by_lane(|lane| int_as_lane(lane_as_int(self.0[lane]) ^ i64::from(mask[lane]))))
    }
}
