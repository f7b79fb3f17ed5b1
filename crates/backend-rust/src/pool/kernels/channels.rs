//! Reduces whole windows of any shape, a few vectors of channels at a time.

use super::reduction::{Indices, Loop, Reduction, Span, Watch, Winner, identity, join};
use super::strips::Strips;
use crate::simd::lanes::PoolVector;
use crate::simd::{opaque, prefetch};

/// How far ahead of its stores y is prefetched, in bytes.
const Y_AHEAD: usize = 1024;

/// One slice of outputs in each of some planes.
#[derive(Clone, Copy)]
pub(in crate::pool) struct Windows<'a> {
    pub reduction: Reduction,
    pub x: *const u8,
    pub y: *mut u8,
    pub indices: Indices,
    pub planes: Loop,
    pub slice: Span,
    pub rows: &'a [Span],
    pub cols: &'a [Span],
    /// From one row of y to the next, and from one column.
    pub y_steps: [isize; 2],
    /// From one tap to the next along each axis.
    pub steps: [isize; 3],
    pub index_steps: [i32; 3],
    pub channels: usize,
    /// For the kernel that needs them.
    pub strips: Strips<'a>,
}

/// One of [`Windows`].
pub(super) struct Window<V: PoolVector> {
    /// Of the first tap.
    pub x: *const V::Scalar,
    pub index: i32,
    pub taps: [usize; 3],
    pub scale: V,
    /// The offset of its result.
    pub at: isize,
}

impl Windows<'_> {
    /// The saved index of a tap, for [`Reduction::Route`].
    #[inline(always)]
    pub(super) fn saved<S>(&self, tap: *const S) -> *const i32 {
        let Indices::I32(first) = self.indices else { return std::ptr::null() };
        let bytes = tap.addr().wrapping_sub(self.x.addr()) as isize;
        first.wrapping_byte_offset(bytes >> (size_of::<S>() / 8))
    }

    /// Visits the windows in the order of memory.
    #[inline(always)]
    pub(super) unsafe fn for_each<V: PoolVector>(&self, mut visit: impl FnMut(Window<V>)) {
        let Self { planes, slice, y_steps, .. } = *self;
        for plane in 0..planes.count as isize {
            let x = self.x.cast::<V::Scalar>().wrapping_offset(plane * planes.from);
            let (x, mut row_at) = (x.wrapping_offset(slice.offset), plane * planes.to);
            for row in self.rows {
                let (row, mut at) = (*row, row_at);
                // SAFETY: the caller has the instruction set.
                let scale = unsafe { slice.scale::<V>().mul(row.scale()) };
                for col in self.cols {
                    visit(Window {
                        x: x.wrapping_offset(row.offset).wrapping_offset(col.offset),
                        index: slice.index.wrapping_add(row.index).wrapping_add(col.index),
                        taps: [slice.taps, row.taps, col.taps],
                        // SAFETY: as above.
                        scale: scale.mul(unsafe { col.scale() }),
                        at,
                    });
                    at = at.wrapping_add(y_steps[1]);
                }
                row_at = row_at.wrapping_add(y_steps[0]);
            }
        }
    }
}

pub(super) unsafe fn run<V: PoolVector>(job: &Windows<'_>) -> bool {
    // SAFETY: each has the conditions of this function.
    unsafe {
        match job.reduction {
            Reduction::Sum => blocked::<V, false, false>(job),
            Reduction::Max => blocked::<V, true, false>(job),
            Reduction::ArgMax => blocked::<V, true, true>(job),
            Reduction::Route => blocked::<V, false, true>(job),
        }
    }
}

/// Four vectors hide the latency of an addition. The last block overlaps the one before, so three
/// are faster where they repeat less.
unsafe fn blocked<V: PoolVector, const MAX: bool, const ARG: bool>(job: &Windows<'_>) -> bool {
    let block = match job.channels.div_ceil(V::LANES) {
        5 | 6 | 9 | 13..=15 | 17 | 18 => 3,
        vectors => vectors.min(4),
    };
    // SAFETY: each kernel has the conditions of this function, and enough channels for its block.
    unsafe {
        if block == 1 {
            return enter!(reduce::<V, 1, MAX, ARG>(job));
        }
        unrolled!(N = block, 4, [3 4] else 2 => enter!(reduce::<V, N, MAX, ARG>(job)))
    }
}

/// A max or else a sum, in blocks of `N` vectors. The channels fill more than `N` − 1 vectors, and
/// at most one if `N` is 1.
///
/// With `ARG`, a max stores its indices. A sum is then a [`Reduction::Route`].
#[inline(always)]
unsafe fn reduce<V: PoolVector, const N: usize, const MAX: bool, const ARG: bool>(
    job: &Windows<'_>,
) -> bool {
    let job @ Windows { steps, index_steps, indices, channels, .. } = *job;
    // The last block ends with the channels, and so does the last vector of an only block.
    let last_block = channels.saturating_sub(N * V::LANES);
    let last_vector = (channels - last_block).saturating_sub(V::LANES);
    let start =
        inline!(|vector: usize| if vector + 1 < N { vector * V::LANES } else { last_vector });
    // SAFETY: every vector lies within the channels of a real tap, or of an output.
    unsafe {
        let (tail, mut watch) = (V::tail(channels.min(V::LANES)), Watch::<V>::new());
        let mut take = inline!(|best: &mut [Winner<V>; N], tap: *const V::Scalar, index: V| {
            let (mut sum, saved) = (index, job.saved(tap));
            for vector in 0..N {
                let value =
                    if N == 1 { V::load_tail(tap, tail) } else { V::load(tap.add(start(vector))) };
                if MAX && ARG {
                    prefetch(tap.wrapping_add(start(vector)).wrapping_byte_add(2 * Y_AHEAD));
                }
                sum = if vector == 0 { value } else { sum.add(value) };
                let earlier = best[vector];
                best[vector] = match (MAX, ARG) {
                    (true, true) => earlier.then(Winner { value, index }),
                    (false, true) => {
                        let is_own =
                            V::load_ints(saved.add(start(vector))).equal_ints(earlier.index);
                        Winner {
                            value: earlier.value.add(value).select(is_own, earlier.value),
                            ..earlier
                        }
                    }
                    (_, false) => Winner { value: join::<V, MAX>(earlier.value, value), index },
                };
            }
            if MAX && !ARG {
                watch.taps(sum);
            }
        });
        let index_steps = [
            V::splat_int(index_steps[0]),
            V::splat_int(index_steps[1]),
            V::splat_int(index_steps[2]),
        ];
        macro_rules! taps {
            ($window:ident, $axis:literal, $tap:ident, $index:ident, $body:expr) => {{
                let (mut $tap, mut $index) = ($tap, $index);
                for _ in 0..$window.taps[$axis] {
                    $body;
                    $tap = opaque($tap.wrapping_offset(steps[$axis]));
                    $index = $index.add_ints(index_steps[$axis]);
                }
            }};
        }
        job.for_each(inline!(|window: Window<V>| {
            let mut block = 0;
            loop {
                let (x, index) = (window.x.wrapping_add(block), V::splat_int(window.index));
                let mut best = [Winner { value: identity::<V, MAX>(), index }; N];
                taps!(window, 0, x, index, {
                    taps!(
                        window,
                        1,
                        x,
                        index,
                        taps!(window, 2, x, index, take(&mut best, x, index))
                    )
                });
                for vector in 0..N {
                    let (Winner { value, index }, at) =
                        (best[vector], window.at + (block + start(vector)) as isize);
                    let value = if MAX || ARG { value } else { value.mul(window.scale) };
                    let y = job.y.cast::<V::Scalar>().offset(at);
                    prefetch(y.wrapping_byte_add(Y_AHEAD));
                    if N == 1 {
                        value.store_tail(y, tail)
                    } else {
                        value.store(y)
                    }
                    if MAX && ARG {
                        indices.prefetch(at + Y_AHEAD as isize / 4);
                        indices.store(at, index, if N == 1 { channels } else { V::LANES });
                    }
                }
                if block == last_block {
                    break;
                }
                block = last_block.min(block + N * V::LANES);
            }
        }));
        watch.is_right()
    }
}
