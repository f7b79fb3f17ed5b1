//! The registers of the [rolling](super::rolling) kernel: what one strip keeps as it goes down a plane.

use super::{NanWatch, Partial, Reduction};
use crate::simd::lanes::PoolVector;
use crate::simd::opaque;

/// The most vectors that one row of a strip loads.
pub(super) const MAX_LOADS: usize = 5;

/// Reduces the input rows of one strip, one after another.
pub(super) struct Reader<
    V: PoolVector,
    const R: Reduction,
    const K: usize,
    const S: usize,
    const EDGE: bool,
> {
    /// The first tap of the next row, and the index of its column 0.
    pub x: *const V::Scalar,
    pub index: V,
    pub row_stride: isize,
    pub index_stride: V,
    /// The lanes of each load that lie in the row.
    pub masks: [V; MAX_LOADS],
    /// The column of each tap. Padding on the left has that of the first real tap, so that it can tie with −inf.
    pub columns: [V; K],
    /// Entry `i` has reduced the last `i + 1` rows.
    pub recent: [Partial<V, R>; K],
    pub watch: NanWatch<V, R>,
}

impl<V: PoolVector, const R: Reduction, const K: usize, const S: usize, const EDGE: bool>
    Reader<V, R, K, S, EDGE>
{
    const LOADS: usize = if S == 1 { K } else { 2 * (K - 1) };

    /// Takes in the next row, or `padding` if it is not real.
    #[inline(always)]
    pub unsafe fn take(&mut self, is_real: bool, padding: Partial<V, R>) {
        let row = if is_real {
            // SAFETY: the caller may read a real row.
            unsafe { self.across(self.load(self.x)) }
        } else {
            padding
        };
        self.push(row);
    }

    /// Takes in the next `S` rows, which are real.
    #[inline(always)]
    pub unsafe fn take_real(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            for _ in 0..S {
                let row = self.across(self.load(self.x));
                self.push(row);
            }
        }
    }

    /// The window that ends with the last row taken.
    #[inline(always)]
    pub fn result(&self) -> Partial<V, R> {
        if S == 2 { self.recent[K - 1].reorder() } else { self.recent[K - 1] }
    }

    #[inline(always)]
    fn push(&mut self, row: Partial<V, R>) {
        Partial::roll(&mut self.recent, row);
        self.x = opaque(self.x.wrapping_offset(self.row_stride));
        self.index = self.index.add_indices(self.index_stride);
    }

    #[inline(always)]
    unsafe fn load(&self, x: *const V::Scalar) -> [V; MAX_LOADS] {
        let mut loads = self.masks;
        for load in 0..Self::LOADS {
            // SAFETY: the caller's promise, which covers the margins that an edge strip masks away.
            let (value, padding) =
                unsafe { (V::load(x.add(load_offset::<V, S>(load))), Partial::<V, R>::padding()) };
            loads[load] = if EDGE { value.select(self.masks[load], padding) } else { value };
        }
        loads
    }

    /// Reduces the taps of one row.
    #[inline(always)]
    fn across(&mut self, loads: [V; MAX_LOADS]) -> Partial<V, R> {
        // A few loads hold every input between them.
        let mut sum = loads[0];
        for load in 1..Self::LOADS {
            if load == Self::LOADS - 1 || load_offset::<V, S>(load).is_multiple_of(V::LANES) {
                sum = sum.add(loads[load]);
            }
        }
        self.watch.see(sum);
        let mut taps = loads;
        if S == 2 {
            [taps[0], taps[1], taps[2]] =
                [loads[0].evens(loads[1]), loads[0].odds(loads[1]), loads[2].odds(loads[3])];
        }
        let mut result = Partial { value: taps[0], index: self.columns[0] };
        for tap in 1..K {
            result = result.then(Partial { value: taps[tap], index: self.columns[tap] });
        }
        Partial { index: result.index.add_indices(self.index), ..result }
    }
}

/// Where a row's loads start. At stride 2, the first two hold taps 0 and 1, and the others tap 2 in their odd lanes.
#[inline(always)]
pub(super) fn load_offset<V: PoolVector, const S: usize>(load: usize) -> usize {
    if S == 1 { load } else { load / 2 + load % 2 * V::LANES }
}
