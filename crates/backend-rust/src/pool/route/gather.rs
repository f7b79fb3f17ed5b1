//! The commonest small windows of channels-first `f32`: each element of dx adds up the windows around it whose index is
//! its own. That is itself the check that an index lies in its window, and dx is written once, with no clearing.
//!
//! A strip of dx rolls down each plane, with the sums of unfinished rows in registers. That is out of order, so a tile
//! goes in chunks that fit the L1 cache, and the next is prefetched in order. Gradients are handled as their bits.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use polyblas_backend::{PoolAxis, PoolIndex};

use super::compare::{has_near_taps, is_plain};
use crate::pool::scatter::Adder;
use crate::pool::tiles::{C, D, H, N, Region, W};
use crate::pool::vector::{GROUP, PoolVector, Words};
use crate::simd::{opaque, prefetch};

/// The elements of dx in a chunk, and the fewest rows of windows that repay setting up each strip.
const CHUNK_LEN: usize = 1536;
const CHUNK_WINDOWS: usize = 16;
/// The most windows of one row that reach a column.
const SOURCES: usize = 3;

/// Whether [`overwrite`] takes these windows.
pub(super) fn fits(adder: &Adder<'_>, windows: &Region) -> bool {
    let [_, height, width] = adder.axes.map(|axis| axis.windows);
    let form = |axis: PoolAxis| (axis.kernel, axis.stride, axis.pad_lo < axis.kernel);
    is_plain(adder, W)
        && has_near_taps(adder)
        && form(height) == form(width)
        && matches!(form(width), (2, 2, true) | (3, 1 | 2, true))
        && adder.tile.size[W] >= width.stride * GROUP
        && windows.size[W] >= GROUP
}

/// Writes the whole tile. `windows` must [fit](fits), and be all that meet it.
pub(super) unsafe fn overwrite<V: PoolVector, I: PoolIndex>(adder: &Adder<'_>, windows: &Region) {
    let width = adder.axes[2].windows;
    // SAFETY: the caller's promise.
    unsafe {
        match (width.kernel, width.stride) {
            (3, 1) => chunks::<V, I, 3, 1>(adder, windows),
            (3, 2) => chunks::<V, I, 3, 2>(adder, windows),
            _ => chunks::<V, I, 2, 2>(adder, windows),
        }
    }
}

/// For windows of `K` × `K` at stride `S`.
unsafe fn chunks<V: PoolVector, I: PoolIndex, const K: usize, const S: usize>(
    adder: &Adder<'_>,
    windows: &Region,
) {
    let Adder { axes, indices, dy, sums, tile } = *adder;
    let ([_, planes, _, rows, cols], pad) = (tile.size, axes[1].windows.pad_lo);
    let fitting_rows = (CHUNK_LEN / cols).max(CHUNK_WINDOWS * S);
    let (chunk_planes, chunk_rows) =
        ((fitting_rows / rows).max(1), rows.div_ceil((rows / fitting_rows).max(1)));
    for image in tile.range(N) {
        let start_of = |plane: usize, row: usize| {
            let (channel, row) = (tile.start[C] + plane, tile.start[H] + row);
            let window = (row + pad + 1).saturating_sub(K).div_ceil(S);
            let at = |row: usize| [image, channel, tile.start[D], row, 0];
            // The first row that these windows reach may lie above the plane.
            let to = sums.at(at((window * S).wrapping_sub(pad)));
            (Cursor::<I> { indices: indices.at(at(window)), dy: dy.at(at(window)), to }, window)
        };
        let (mut plane, mut row) = (0, 0);
        while plane < planes {
            let (first, window) = start_of(plane, row);
            let mut strip = Strip::<I, K, S> {
                adder,
                windows,
                first,
                window,
                planes: chunk_planes.min(planes - plane),
                first_row: tile.start[H] + row,
                rows: chunk_rows.min(rows - row),
                col: 0,
            };
            row += chunk_rows;
            if row >= rows {
                (plane, row) = (plane + chunk_planes, 0);
            }
            let mut ahead = start_of(plane, row).0;
            for index in 0..cols.div_ceil(S * GROUP) {
                // The last strip overlaps the one before.
                strip.col = tile.start[W] + (index * S * GROUP).min(cols - S * GROUP);
                // SAFETY: the caller's promise; the strip lies in the tile.
                unsafe {
                    match (strip.col + axes[2].windows.pad_lo) % S {
                        1 if S == 2 => V::enter(
                            #[inline(always)]
                            || strip.roll::<V::Words, 1>(&mut ahead),
                        ),
                        _ => V::enter(
                            #[inline(always)]
                            || strip.roll::<V::Words, 0>(&mut ahead),
                        ),
                    }
                }
            }
        }
    }
}

/// A row of windows, and the first row of dx that it reaches.
#[derive(Clone, Copy)]
struct Cursor<I> {
    indices: *const I,
    dy: *const u32,
    to: *mut u32,
}

impl<I> Cursor<I> {
    #[inline(always)]
    fn advance(&mut self, [indices, dy, to]: [isize; 3]) {
        self.indices = opaque(self.indices.wrapping_offset(indices));
        self.dy = opaque(self.dy.wrapping_offset(dy));
        self.to = opaque(self.to.wrapping_offset(to)).cast_mut();
    }
}

/// `S` vectors of columns of a chunk's planes. A lane has `S` neighbouring columns.
struct Strip<'a, I, const K: usize, const S: usize> {
    adder: &'a Adder<'a>,
    windows: &'a Region,
    /// At column 0 of the first plane, and of the row of windows `window`.
    first: Cursor<I>,
    window: usize,
    planes: usize,
    first_row: usize,
    rows: usize,
    col: usize,
}

/// For each lane, one of the windows of a row that reach it. They are loaded from where a whole vector of them exists.
#[derive(Clone, Copy)]
struct Source<G> {
    start: usize,
    index_order: G,
    dy_order: G,
    exists: G,
}

impl<I: PoolIndex, const K: usize, const S: usize> Strip<'_, I, K, S> {
    /// How many windows before a column's own still reach it.
    const BACK: usize = (K - 1) / S;

    /// The strip's first column lies `PHASE` columns into a window.
    #[inline(always)]
    unsafe fn roll<G: Words, const PHASE: usize>(&self, prefetched: &mut Cursor<I>) {
        let Adder { axes, indices, dy, sums, .. } = self.adder;
        let (pad, width) = (axes[1].windows.pad_lo, axes[2].windows.input);
        let reaches = |source: usize, across: usize| {
            (PHASE + across + Self::BACK * S).wrapping_sub(source * S) < K
        };
        let (cols, existing) =
            (self.windows.range(W), self.windows.range(H).end.saturating_sub(self.window));
        // Rows are counted from the chunk's first, and wrap above it.
        let top = (self.window * S).wrapping_sub(pad + self.first_row);
        let steps = self.rows.wrapping_sub(top).div_ceil(S);
        // SAFETY: the caller's promise; only windows that exist are read, and only rows of the chunk are written.
        unsafe {
            let (paired, zero) = (G::load(G::PAIRED.as_ptr()), G::splat(0));
            let lanes = if S == 2 { paired } else { paired.unpaired() };
            let mut sources =
                [Source { start: 0, index_order: zero, dy_order: zero, exists: zero }; SOURCES];
            for (slot, source) in sources.iter_mut().enumerate() {
                let first =
                    ((self.col + axes[2].windows.pad_lo) / S + slot) as isize - Self::BACK as isize;
                let start = first.max(cols.start as isize).min((cols.end - GROUP) as isize);
                let order = lanes.plus(G::splat((first - start) as u32));
                let exists = order.at_most(G::splat(GROUP as u32 - 1));
                *source = Source {
                    start: start as usize,
                    index_order: paired.permuted(order),
                    dy_order: order,
                    exists,
                };
            }
            // How far each element's index is from the base of the windows that reach it.
            let mut own = [[zero; S]; K];
            for down in 0..K {
                for across in 0..S {
                    let offset = (down.wrapping_sub(pad).wrapping_mul(width)).wrapping_add(across);
                    own[down][across] =
                        lanes.times(G::splat(S as u32)).plus(G::splat(offset as u32));
                }
            }
            let first_base = G::base::<I>((self.window * S * width + self.col) as u32);
            let (next_base, row_stride) = (G::base::<I>((S * width) as u32), sums.strides[H]);
            let next_row = [indices.strides[H], dy.strides[H], row_stride.wrapping_mul(S as isize)];
            let (mut first, mut ahead) = (self.first, *prefetched);
            first.to = first.to.wrapping_add(self.col);
            for _ in 0..self.planes {
                let (mut at, mut base, mut row, mut open) =
                    (first, first_base, top, [[zero; S]; K]);
                for step in 0..steps {
                    prefetch(ahead.indices);
                    prefetch(ahead.dy);
                    for line in 0..S {
                        prefetch(ahead.to.wrapping_add(2 * GROUP * line));
                    }
                    ahead.advance([GROUP, GROUP, S * S * GROUP].map(|len| len as isize));
                    // The last rows are new, and take their first share as it is.
                    let mut is_new = [[false; S]; K];
                    for down in K - S..K {
                        (open[down], is_new[down]) = ([zero; S], [true; S]);
                    }
                    for slot in 0..SOURCES {
                        if step >= existing || !reaches(slot, 0) && !reaches(slot, S - 1) {
                            continue;
                        }
                        let Source { start, index_order, dy_order, exists } = sources[slot];
                        let offsets = G::load_offsets(at.indices.wrapping_add(start), base)
                            .permuted(index_order);
                        let gradients =
                            G::load(at.dy.wrapping_add(start)).permuted(dy_order).and(exists);
                        for down in 0..K {
                            for across in 0..S {
                                if reaches(slot, across) {
                                    let (share, sum) = (
                                        offsets.equals(own[down][across]).and(gradients),
                                        open[down][across],
                                    );
                                    open[down][across] = if is_new[down][across] {
                                        share
                                    } else {
                                        sum.plus_as_floats(share)
                                    };
                                    is_new[down][across] = false;
                                }
                            }
                        }
                    }
                    for down in 0..S {
                        if row.wrapping_add(down) < self.rows {
                            let (to, done) =
                                (at.to.wrapping_offset(down as isize * row_stride), open[down]);
                            let done =
                                if S == 2 { done[0].interleave(done[S - 1]) } else { [done[0]; 2] };
                            for vector in 0..S {
                                done[vector].store(to.add(vector * GROUP));
                            }
                        }
                    }
                    for down in S..K {
                        open[down - S] = open[down];
                    }
                    at.advance(next_row);
                    (base, row) = (base.plus(next_base), row.wrapping_add(S));
                }
                first.advance([indices.strides[C], dy.strides[C], sums.strides[C]]);
            }
            *prefetched = ahead;
        }
    }
}
