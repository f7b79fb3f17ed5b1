//! Vectors of 32-bit integers, in which a gradient checks its indices.

use polyblas_backend::{PoolIndex, Scalar};

/// The lanes of [`Words`], on every instruction set.
pub(crate) const GROUP: usize = 8;

pub(crate) const LANE_NUMBERS: [u32; GROUP] = [0, 1, 2, 3, 4, 5, 6, 7];

/// How far an index may be from its base for [`Words::load_offsets`] to be exact.
pub(crate) const MAX_OFFSET: usize = i16::MAX as usize - 1;

/// [`GROUP`] integers, whose arithmetic wraps. The `unsafe` functions have the conditions of a vector's.
pub(crate) trait Words: Copy {
    /// The order of lanes that is cheapest to narrow indices into, and to interleave from. It is its own inverse.
    const PAIRED: [u32; GROUP];

    unsafe fn splat(word: u32) -> Self;
    unsafe fn load(from: *const u32) -> Self;
    /// Loads indices as [`narrow_index`] gives them.
    unsafe fn load_indices<I: PoolIndex>(from: *const I) -> Self;
    /// What [`Self::load_offsets`] measures from. Bases add up with [`Self::plus`].
    unsafe fn base<I: PoolIndex>(index: u32) -> Self;
    /// Loads indices less `base`, in [paired](Self::PAIRED) order. Within [`MAX_OFFSET`] either way, a result is the
    /// offset of an element only if the index is that element's.
    unsafe fn load_offsets<I: PoolIndex>(from: *const I, base: Self) -> Self;
    unsafe fn store(self, to: *mut u32);
    /// Copies the values where `self` has all ones, and writes zeros where it has none.
    unsafe fn copy_selected<S: Scalar>(self, from: *const S, to: *mut S);

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn and(self, other: Self) -> Self;
    /// All ones where `self` is at most `limit`, both being unsigned.
    fn at_most(self, limit: Self) -> Self;
    /// All ones where they are equal.
    fn equals(self, other: Self) -> Self;
    /// Adds the `f32` whose bits they are.
    fn plus_as_floats(self, other: Self) -> Self;
    /// Swaps the [paired](Self::PAIRED) order for the natural one, or back.
    fn unpaired(self) -> Self;
    /// The lanes that `order` numbers, modulo [`GROUP`].
    fn permuted(self, order: Self) -> Self;
    /// The lanes of `self` and of `odd`, which are in [paired](Self::PAIRED) order, in turn.
    fn interleave(self, odd: Self) -> [Self; 2];
}

/// An index in 32 bits. One that is negative or does not fit is 2³¹ or more.
#[inline(always)]
pub(crate) fn narrow_index<I: PoolIndex>(index: I) -> u32 {
    let index: i64 = index.into();
    index as u32 | u32::from(index >> 32 != 0).wrapping_neg()
}

#[inline(always)]
fn by_lane(word: impl Fn(usize) -> u32) -> [u32; GROUP] {
    let mut words = [0; GROUP];
    for (lane, slot) in words.iter_mut().enumerate() {
        *slot = word(lane);
    }
    words
}

impl Words for [u32; GROUP] {
    const PAIRED: [u32; GROUP] = LANE_NUMBERS;

    #[inline(always)]
    unsafe fn base<I: PoolIndex>(index: u32) -> Self {
        [index; GROUP]
    }

    #[inline(always)]
    unsafe fn load_offsets<I: PoolIndex>(from: *const I, base: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::load_indices(from) }.minus(base)
    }

    #[inline(always)]
    fn unpaired(self) -> Self {
        self
    }

    #[inline(always)]
    fn permuted(self, order: Self) -> Self {
        by_lane(|lane| self[order[lane] as usize % GROUP])
    }

    #[inline(always)]
    unsafe fn splat(word: u32) -> Self {
        [word; GROUP]
    }

    #[inline(always)]
    unsafe fn load(from: *const u32) -> Self {
        // SAFETY: the caller's promise; an array is aligned like its elements.
        unsafe { *from.cast() }
    }

    #[inline(always)]
    unsafe fn load_indices<I: PoolIndex>(from: *const I) -> Self {
        // SAFETY: the caller's promise.
        by_lane(|lane| narrow_index(unsafe { *from.add(lane) }))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u32) {
        // SAFETY: the caller's promise; an array is aligned like its elements.
        unsafe { *to.cast() = self };
    }

    #[inline(always)]
    unsafe fn copy_selected<S: Scalar>(self, from: *const S, to: *mut S) {
        // SAFETY: the caller's promise; an array is aligned like its elements.
        unsafe {
            let mut values = *from.cast::<[S; GROUP]>();
            for (lane, value) in values.iter_mut().enumerate() {
                *value = std::hint::select_unpredictable(self[lane] != 0, *value, S::zero());
            }
            *to.cast() = values;
        }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        by_lane(|lane| self[lane].wrapping_add(other[lane]))
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        by_lane(|lane| self[lane].wrapping_sub(other[lane]))
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        by_lane(|lane| self[lane].wrapping_mul(other[lane]))
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        by_lane(|lane| self[lane] & other[lane])
    }

    #[inline(always)]
    fn at_most(self, limit: Self) -> Self {
        by_lane(|lane| u32::from(self[lane] <= limit[lane]).wrapping_neg())
    }

    #[inline(always)]
    fn equals(self, other: Self) -> Self {
        by_lane(|lane| u32::from(self[lane] == other[lane]).wrapping_neg())
    }

    #[inline(always)]
    fn plus_as_floats(self, other: Self) -> Self {
        by_lane(|lane| (f32::from_bits(self[lane]) + f32::from_bits(other[lane])).to_bits())
    }

    #[inline(always)]
    fn interleave(self, odd: Self) -> [Self; 2] {
        [
            by_lane(|lane| [self, odd][lane % 2][lane / 2]),
            by_lane(|lane| [self, odd][lane % 2][(GROUP + lane) / 2]),
        ]
    }
}
