//! The commonest small windows of channels-first `f32`: each element of dx adds up the windows around it whose index is
//! its own. That is itself the check that an index lies in its window, and dx is written once, with no clearing.
//!
//! A strip of dx rolls down each plane, with the sums of unfinished rows in registers. That is out of order, so a tile
//! goes in chunks that fit the L1 cache, and the next is prefetched in order. Gradients are handled as their bits.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

mod dense;
mod paired;

use polyblas_backend::{PoolAxis, PoolIndex};

use super::compare::{has_near_taps, is_plain};
use crate::pool::scatter::Adder;
use crate::pool::tiles::{C, D, H, N, Region, W};
use crate::simd::lanes::{GROUP, PoolVector};
use crate::simd::{opaque, prefetch};

/// The elements of dx in a chunk, and the fewest rows of windows that repay setting up each strip.
const CHUNK_LEN: usize = 1536;
const CHUNK_WINDOWS: usize = 16;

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
    let Adder { axes, indices, dy, sums, tile } = *adder;
    let ([_, planes, _, rows, cols], PoolAxis { kernel, stride, pad_lo, .. }) =
        (tile.size, axes[1].windows);
    let strips = match (kernel, stride) {
        (3, 1) => dense::strips::<V, I>,
        (3, 2) => paired::strips::<V, I, 3>,
        _ => paired::strips::<V, I, 2>,
    };
    // Dividing by a stride of 1 or 2.
    let windows_before = |position: usize| (position + stride - 1) >> (stride - 1);
    let fitting_rows = (CHUNK_LEN / cols).max(CHUNK_WINDOWS * stride);
    let (chunk_planes, chunk_rows) =
        ((fitting_rows / rows).max(1), rows.div_ceil((rows / fitting_rows).max(1)));
    for image in tile.range(N) {
        let chunk_at = |plane: usize, row: usize| {
            let (first_row, rows) = (tile.start[H] + row, chunk_rows.min(rows - row));
            let window = windows_before((first_row + pad_lo + 1).saturating_sub(kernel));
            let at = |row: usize| [image, tile.start[C] + plane, tile.start[D], row, 0];
            let top = (window * stride).wrapping_sub(pad_lo);
            Chunk {
                adder,
                windows,
                first: Cursor::<I> {
                    indices: indices.at(at(window)),
                    dy: dy.at(at(window)),
                    to: sums.at(at(top)),
                },
                window,
                planes: chunk_planes.min(planes.saturating_sub(plane)),
                rows,
                top: top.wrapping_sub(first_row),
                steps: windows_before((first_row + rows).wrapping_sub(top)),
                existing: windows.range(H).end.saturating_sub(window),
            }
        };
        let (mut plane, mut row, mut chunk) = (0, 0, chunk_at(0, 0));
        while plane < planes {
            row += chunk_rows;
            if row >= rows {
                (plane, row) = (plane + chunk_planes, 0);
            }
            let next = chunk_at(plane, row);
            // SAFETY: the caller's promise; the chunk lies in the tile.
            unsafe { strips(&chunk, &mut { next.first }) };
            chunk = next;
        }
    }
}

/// Some rows of some planes of a tile.
struct Chunk<'a, I> {
    adder: &'a Adder<'a>,
    windows: &'a Region,
    /// At column 0 of the first plane, and of `window`: the first row of windows that reaches the chunk.
    first: Cursor<I>,
    window: usize,
    planes: usize,
    rows: usize,
    /// The first row of dx that those windows reach, counted from the chunk's first. It wraps above that.
    top: usize,
    /// The rows of windows that finish all its rows, and how many of those exist.
    steps: usize,
    existing: usize,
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

    /// Prefetches a vector of windows and their part of dx, and moves past them.
    #[inline(always)]
    fn prefetch(&mut self, stride: usize) {
        prefetch(self.indices);
        prefetch(self.dy);
        for line in 0..stride {
            prefetch(self.to.wrapping_add(2 * GROUP * line));
        }
        self.advance([GROUP, GROUP, stride * stride * GROUP].map(|len| len as isize));
    }
}
