//! What the kernels share: the reductions, and their partial results.

use std::mem::{MaybeUninit, transmute_copy};

use num_traits::Float;

use crate::simd::lanes::{Mask, PoolVector};
use crate::simd::{MAX_LANES, opaque_offset, prefetch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pool) enum Reduction {
    Sum,
    /// With the CPU's plain instruction. That drops a NaN, and lets the order of taps decide
    /// between −0 and +0, so a kernel that meets either reports that it may be wrong.
    Max,
    /// A max that is always right, with its index.
    ArgMax,
    /// The gradient of a max: a sum of the taps whose saved index is the output's own. Those are
    /// `i32` in scratch, at the offsets of x.
    Route,
}

/// A loop, and how far each turn moves in the source and in the target.
#[derive(Clone, Copy, Debug)]
pub(in crate::pool) struct Loop {
    pub count: usize,
    pub from: isize,
    pub to: isize,
}

/// The taps of an output along one axis. Over the axes, offsets and indices add up, and scales
/// multiply.
#[derive(Clone, Copy)]
pub(in crate::pool) struct Span {
    /// Of the first tap.
    pub offset: isize,
    pub index: i32,
    /// Only a sum may have none.
    pub taps: usize,
    /// In both precisions, so that no kernel converts it.
    pub single: f32,
    pub double: f64,
}

impl Span {
    #[inline(always)]
    pub(super) unsafe fn scale<V: PoolVector>(&self) -> V {
        let is_single = size_of::<V::Scalar>() == 4;
        // SAFETY: the scalar is the float of its size, and the caller has the instruction set.
        unsafe {
            V::splat(if is_single {
                transmute_copy(&self.single)
            } else {
                transmute_copy(&self.double)
            })
        }
    }
}

/// Where the indices of an arg max go. They have the offsets of the values.
#[derive(Clone, Copy, Debug)]
pub(in crate::pool) enum Indices {
    Nowhere,
    I32(*mut i32),
    I64(*mut i64),
}

impl Indices {
    pub fn offset(self, by: isize) -> Self {
        match self {
            Self::Nowhere => self,
            Self::I32(to) => Self::I32(to.wrapping_offset(by)),
            Self::I64(to) => Self::I64(to.wrapping_offset(by)),
        }
    }

    /// Asks for the place of a vector of them.
    #[inline(always)]
    pub(super) fn prefetch(self, at: isize) {
        match self.offset(at) {
            Self::Nowhere => {}
            Self::I32(to) => prefetch(to),
            Self::I64(to) => [to, to.wrapping_add(8)].into_iter().for_each(|line| prefetch(line)),
        }
    }

    /// Stores the first `len` lanes.
    #[inline(always)]
    pub(super) unsafe fn store<V: PoolVector>(self, at: isize, indices: V, len: usize) {
        let mut wide = MaybeUninit::<[i64; MAX_LANES]>::uninit();
        let (wide, is_narrow) =
            (wide.as_mut_ptr().cast::<V::Scalar>(), size_of::<V::Scalar>() == 4);
        // SAFETY: the caller may write `len` indices at this offset; the array has all the lanes.
        unsafe {
            match self {
                Self::Nowhere => {}
                Self::I32(to) if len >= V::LANES => indices.store_ints(to.offset(at)),
                Self::I64(to) if len >= V::LANES => indices.store_longs(to.offset(at)),
                Self::I32(to) if is_narrow => {
                    indices.store_tail(to.offset(at).cast(), V::tail(len))
                }
                Self::I64(to) if !is_narrow => {
                    indices.store_tail(to.offset(at).cast(), V::tail(len))
                }
                Self::I32(to) => {
                    indices.store_ints(wide.cast());
                    to.offset(at).copy_from_nonoverlapping(wide.cast(), len);
                }
                Self::I64(to) => {
                    indices.store_longs(wide.cast());
                    for start in [0, V::LANES].into_iter().filter(|&start| start < 2 * len) {
                        let tail = V::tail(V::LANES.min(2 * len - start));
                        V::load(wide.add(start))
                            .store_tail(to.offset(at).cast::<V::Scalar>().add(start), tail);
                    }
                }
            }
        }
    }
}

/// What a max, or else a sum, is not changed by.
#[inline(always)]
pub(super) unsafe fn identity<V: PoolVector, const MAX: bool>() -> V {
    // SAFETY: the caller has the instruction set.
    unsafe { if MAX { V::splat(V::Scalar::neg_infinity()) } else { V::zero() } }
}

/// A max in which `earlier` wins a tie, or else a sum.
#[inline(always)]
pub(super) fn join<V: PoolVector, const MAX: bool>(earlier: V, later: V) -> V {
    if MAX { later.max(earlier) } else { earlier.add(later) }
}

/// Joins `K` taps in their order, or so many, at least one, if that is 0.
#[inline(always)]
pub(super) fn fold<const K: usize, T>(
    taps: usize,
    mut next: impl FnMut() -> T,
    join: impl Fn(T, T) -> T,
) -> T {
    let (mut result, mut taken) = (next(), 1);
    // Pairs halve the latency of a long chain.
    while K == 0 && taken + 1 < taps {
        (result, taken) =
            (join(result, join(next(), next())), opaque_offset(taken as isize + 2) as usize);
    }
    for _ in 0..if K == 0 { usize::from(taken < taps) } else { K - 1 } {
        result = join(result, next());
    }
    result
}

/// The largest tap so far, and its index or its rank.
#[derive(Clone, Copy)]
pub(super) struct Winner<V> {
    pub value: V,
    pub index: V,
}

impl<V: PoolVector> Winner<V> {
    /// In place of an index, a plain max carries the sum of its taps, for a [`Watch`].
    #[inline(always)]
    pub fn tap<const ARG: bool>(value: V, index: i32) -> Self {
        // SAFETY: holding a vector proves the instruction set.
        Self { value, index: if ARG { unsafe { V::splat_int(index) } } else { value } }
    }

    /// Joins a later [tap](Self::tap): a max, with indices if `ARG`, or else a sum.
    #[inline(always)]
    pub fn join<const MAX: bool, const ARG: bool>(self, later: Self) -> Self {
        let value = join::<V, MAX>(self.value, later.value);
        if ARG { self.then(later) } else { Self { value, index: self.index.add(later.index) } }
    }

    /// Stores at most `len` values at an offset, and their indices if `ARG`.
    #[inline(always)]
    pub unsafe fn store<const ARG: bool>(
        self,
        y: *mut u8,
        indices: Indices,
        at: isize,
        len: usize,
    ) {
        // SAFETY: the caller may write so many.
        unsafe {
            let y = y.cast::<V::Scalar>().offset(at);
            if len >= V::LANES {
                self.value.store(y)
            } else {
                self.value.store_tail(y, V::tail(len))
            }
            if ARG {
                indices.store(at, self.index, len);
            }
        }
    }

    /// It loses to any tap in [`Self::merge`].
    #[inline(always)]
    pub unsafe fn padding() -> Self {
        // SAFETY: the caller has the instruction set.
        unsafe { Self { value: identity::<V, true>(), index: V::splat_int(i32::MAX) } }
    }

    #[inline(always)]
    pub fn select(self, mask: V::Mask, other: Self) -> Self {
        let value = self.value.select(mask, other.value);
        Self { value, index: self.index.select(mask, other.index) }
    }

    #[inline(always)]
    pub fn permute(self, order: V::Order) -> Self {
        Self { value: self.value.permute(order), index: self.index.permute(order) }
    }

    /// The winner of this and a later tap.
    #[inline(always)]
    pub fn then(self, later: Self) -> Self {
        later.select(later.value.greater(self.value).or(later.value.unordered(later.value)), self)
    }

    /// Turns an index into a rank, or back. The rank of a number is its index, and that of a NaN
    /// the index inverted, so the lowest belongs to the last NaN, or to the first of equal numbers.
    #[inline(always)]
    pub fn toggle_rank(self) -> Self {
        Self { index: self.index.invert(self.value.unordered(self.value)), ..self }
    }

    /// The winner of two with ranks, in either order.
    #[inline(always)]
    pub fn merge(self, other: Self) -> Self {
        let ranks_first = other.value.not_less(self.value).and(other.index.less_ints(self.index));
        other.select(other.value.greater(self.value).or(ranks_first), self)
    }

    /// As [`Self::merge`] if both `MAX` and `ARG`. Otherwise it joins the values.
    #[inline(always)]
    pub fn merge_as<const MAX: bool, const ARG: bool>(self, other: Self) -> Self {
        if MAX && ARG {
            self.merge(other)
        } else {
            Self { value: join::<V, MAX>(self.value, other.value), ..self }
        }
    }
}

/// Looks for what makes a [`Reduction::Max`] wrong.
pub(super) struct Watch<V: PoolVector> {
    /// Of all taps. Opposite infinities raise a false alarm.
    sum: V,
    /// As an integer, −0 is lower than any other value.
    lowest: V,
}

impl<V: PoolVector> Watch<V> {
    #[inline(always)]
    pub unsafe fn new() -> Self {
        // SAFETY: the caller has the instruction set.
        let zero = unsafe { V::zero() };
        Self { sum: zero, lowest: zero }
    }

    /// Takes a tap, or a sum of some.
    #[inline(always)]
    pub fn taps(&mut self, sum: V) {
        self.sum = self.sum.add(sum);
    }

    /// For a max whose taps are not joined in row-major order.
    #[inline(always)]
    pub fn result(&mut self, max: V) {
        self.lowest = self.lowest.min_ints(max);
    }

    #[inline(always)]
    pub fn is_right(&self) -> bool {
        // SAFETY: holding a vector proves the instruction set.
        let next_lowest = unsafe { V::splat(V::Scalar::neg_zero()).add_ints(V::splat_int(1)) };
        !self.sum.unordered(self.sum).or(self.lowest.less_ints(next_lowest)).any()
    }
}
