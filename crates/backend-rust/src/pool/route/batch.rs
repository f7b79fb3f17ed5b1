//! Gradients that have been checked, and are ready to be added to a tile.

use std::mem::MaybeUninit;
use std::ops::Range;

use polyblas_backend::Scalar;

use crate::pool::scatter::Adder;
use crate::simd::lanes::GROUP;
use crate::simd::prefetch;

/// The most gradients that join a batch at once.
pub(super) const RUN: usize = 512;
/// A batch is added once it has this many.
const FULL: usize = 256;
/// How many windows ahead to prefetch indices and gradients: past the next batch.
pub(super) const AHEAD: usize = 2 * FULL;

pub(super) struct Batch<S> {
    offsets: [MaybeUninit<i32>; FULL + RUN],
    values: [MaybeUninit<S>; FULL + RUN],
    len: usize,
    sums: *mut S,
    /// A dense tile is cleared just ahead of the additions, so that they find it in the cache. These offsets are not
    /// clear yet, and the batch needs those before `needed` to be.
    stale: Range<usize>,
    needed: usize,
    /// How far prefetching has come, and whether a group of windows spans two cache lines of sums or less than one.
    ahead: *const S,
    is_sparse: bool,
}

impl<S: Scalar> Batch<S> {
    #[inline(always)]
    pub unsafe fn new(adder: &Adder<'_>, is_stale: bool) -> Self {
        let sums = adder.sums.at::<S>(adder.tile.start);
        Self {
            offsets: [MaybeUninit::uninit(); _],
            values: [MaybeUninit::uninit(); _],
            len: 0,
            sums,
            stale: 0..if is_stale {
                // SAFETY: the caller may write the tile.

                unsafe { adder.clear_unless_dense() }
            } else {
                0
            },
            needed: 0,
            ahead: sums,
            is_sparse: adder.axes[2].windows.stride > 1,
        }
    }

    /// Says that offsets up to `last` are coming.
    #[inline(always)]
    pub fn expect(&mut self, last: isize) {
        self.needed = self.needed.max((last + 1) as usize);
    }

    /// Room for the offsets and the values of a run.
    #[inline(always)]
    pub fn room(&mut self) -> (*mut u32, *mut S) {
        (
            self.offsets.as_mut_ptr().wrapping_add(self.len).cast(),
            self.values.as_mut_ptr().wrapping_add(self.len).cast(),
        )
    }

    /// Takes in `len` entries of the [room](Self::room), whose offsets lie in the tile and are expected.
    #[inline(always)]
    pub unsafe fn commit(&mut self, len: usize) {
        self.len += len;
        if self.len >= FULL {
            // SAFETY: the caller's promise.
            unsafe { self.flush() };
        }
    }

    /// Adds what is left, and clears what no window has reached.
    pub unsafe fn finish(&mut self) {
        self.needed = usize::MAX;
        // SAFETY: the promises of `new` and `commit`.
        unsafe { self.flush() };
    }

    /// Clears what is expected, and adds what is committed.
    #[inline(never)]
    pub unsafe fn flush(&mut self) {
        let (sums, len, is_sparse) = (self.sums, std::mem::take(&mut self.len), self.is_sparse);
        let (offsets, values) =
            (self.offsets.as_ptr().cast::<i32>(), self.values.as_ptr().cast::<S>());
        // SAFETY: stale offsets, and those that were committed, lie in the tile.
        unsafe {
            let end = self.needed.min(self.stale.end);
            if end > self.stale.start {
                sums.add(self.stale.start).write_bytes(0, end - self.stale.start);
                (self.stale.start, self.ahead) = (end, self.ahead.max(sums.add(end)));
            }
            let mut ahead = self.ahead;
            for group in 0..len / GROUP {
                if is_sparse {
                    prefetch(ahead);
                    prefetch(ahead.wrapping_add(2 * GROUP));
                    ahead = ahead.wrapping_add(4 * GROUP);
                }
                // A load may have to wait until earlier stores know their addresses, so a group's are all read first.
                let found = *offsets.add(group * GROUP).cast::<[i32; GROUP]>();
                for (lane, offset) in found.into_iter().enumerate() {
                    *sums.offset(offset as isize) += *values.add(group * GROUP + lane);
                }
            }
            for entry in len - len % GROUP..len {
                *sums.offset(*offsets.add(entry) as isize) += *values.add(entry);
            }
            self.ahead = ahead;
        }
    }
}
