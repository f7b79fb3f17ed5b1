//! Small windows of `f32`: comparing a vector of indices with each tap's is faster than adding gradients one by one,
//! and is itself the check that an index lies in its window.

use std::ops::Range;

use polyblas_backend::{DType, PoolAxis, PoolIndex};

use super::batch::{AHEAD, Batch};
use crate::pool::scatter::Adder;
use crate::pool::tiles::{C, D, H, N, Region, W};
use crate::simd::lanes::{GROUP, LANE_NUMBERS, MAX_OFFSET, PoolVector, Words};
use crate::simd::{opaque, prefetch};

/// Above this, adding one by one is faster.
const MOST_TAPS: usize = 9;

pub(super) fn is_plain(adder: &Adder<'_>, axis: usize) -> bool {
    let depth = adder.axes[0].windows;
    // Padding or dilation may make the only window miss the only slice.
    (adder.sums.dtype, depth.input, depth.output, depth.taps(0).count) == (DType::F32, 1, 1, 1)
        && [adder.indices, adder.dy, adder.sums].iter().all(|tensor| tensor.strides[axis] == 1)
}

/// Whether the indices of a window, and of a few beside it, are near enough to be told apart as offsets.
pub(super) fn has_near_taps(adder: &Adder<'_>) -> bool {
    adder.axes[1].taps().max(3) * adder.axes[2].windows.input + 4 * GROUP <= MAX_OFFSET
}

/// Whether [`channels`] takes these windows.
pub(super) fn fits_channels(adder: &Adder<'_>, windows: &Region) -> bool {
    is_plain(adder, C)
        && windows.size[C] >= GROUP
        && adder.axes[1].taps() * adder.axes[2].taps() <= MOST_TAPS
        && has_near_taps(adder)
}

fn overlaps(adder: &Adder<'_>) -> bool {
    adder.axes[1..].iter().any(|axis| axis.windows.kernel > axis.windows.stride)
}

/// Whether each element lies in exactly one window, so that [`channels`] needs no clearing first.
pub(super) fn overwrites(adder: &Adder<'_>) -> bool {
    let is_tiled = |axis: PoolAxis| {
        axis.kernel == axis.stride && axis.output * axis.stride >= axis.pad_lo + axis.input
    };
    is_tiled(adder.axes[1].windows) && is_tiled(adder.axes[2].windows)
}

/// The taps of a window that lie in `own`.
#[inline(always)]
fn own_taps(axis: &PoolAxis, window: usize, own: Range<usize>) -> Range<usize> {
    let start = window * axis.stride;
    start.saturating_sub(axis.pad_lo).max(own.start)
        ..(start + axis.kernel - axis.pad_lo).min(own.end)
}

/// Lanes are channels.
pub(super) unsafe fn channels<V: PoolVector, I: PoolIndex>(
    adder: &Adder<'_>,
    windows: &Region,
    batch: &mut Batch<V::Scalar>,
) {
    let Adder { axes, indices, dy, sums, tile } = *adder;
    let (height, width, adds) = (axes[1].windows, axes[2].windows, overlaps(adder));
    let ahead = if overwrites(adder) {
        AHEAD as isize
    } else {
        sums.strides[H].wrapping_mul(height.kernel as isize)
    };
    // The windows with all their columns in the tile.
    let (all, own) = (windows.range(W), tile.range(W));
    let start = (own.start + width.pad_lo).div_ceil(width.stride).clamp(all.start, all.end);
    let end = (own.end + width.pad_lo + 1)
        .saturating_sub(width.kernel)
        .div_ceil(width.stride)
        .clamp(start, all.end);
    for mut at in windows.with(C, tile.start[C]..tile.start[C] + 1).rows() {
        let rows = own_taps(&height, at[H], tile.range(H));
        let mut last = tile.last();
        (last[N], last[H]) = (at[N], rows.end - 1);
        batch.expect(sums.offset(last) - sums.offset(tile.start));
        // SAFETY: the caller's promise; only taps in the tile are touched, once it is clear that far.
        unsafe {
            batch.flush();
            let mut col = all.start;
            while col < all.end {
                let (cols, count) = (
                    own_taps(&width, col, own.clone()),
                    if col == start { (end - start).max(1) } else { 1 },
                );
                at[W] = col;
                let run = Run::<I> {
                    indices: indices.at(at),
                    dy: dy.at(at),
                    sums: sums.at([at[N], at[C], tile.start[D], rows.start, cols.start]),
                    steps: [
                        indices.strides[W],
                        dy.strides[W],
                        sums.strides[W].wrapping_mul(width.stride as isize),
                    ],
                    tap_strides: [sums.strides[H], sums.strides[W]],
                    index: (rows.start * width.input + cols.start) as u32,
                    index_step: width.stride as u32,
                    width: width.input as u32,
                    channels: tile.size[C],
                    count,
                    ahead,
                };
                match (adds, [rows.len(), cols.len()]) {
                    (false, [2, 2]) => V::enter(
                        #[inline(always)]
                        || run.add::<V::Words>(false, [2, 2]),
                    ),
                    (true, [3, 3]) => V::enter(
                        #[inline(always)]
                        || run.add::<V::Words>(true, [3, 3]),
                    ),
                    // These are cut by the edge of a tile.
                    (true, [2, 3]) => V::enter(
                        #[inline(always)]
                        || run.add::<V::Words>(true, [2, 3]),
                    ),
                    (true, [1, 3]) => V::enter(
                        #[inline(always)]
                        || run.add::<V::Words>(true, [1, 3]),
                    ),
                    (_, taps) => V::enter(
                        #[inline(always)]
                        || run.add::<V::Words>(adds, taps),
                    ),
                }
                col += count;
            }
        }
    }
}

/// Neighbouring windows of one shape, in at least a group of channels. Gradients are handled as their bits.
#[derive(Clone, Copy)]
struct Run<I> {
    indices: *const I,
    dy: *const u32,
    /// At the first tap.
    sums: *mut u32,
    /// How those three move from one window to the next.
    steps: [isize; 3],
    tap_strides: [isize; 2],
    /// The index of the first tap, and how it moves to the next window and to the next row.
    index: u32,
    index_step: u32,
    width: u32,
    channels: usize,
    count: usize,
    /// From the first tap to the two rows of sums that are prefetched.
    ahead: isize,
}

impl<I: PoolIndex> Run<I> {
    #[inline(always)]
    unsafe fn add<G: Words>(mut self, adds: bool, [rows, cols]: [usize; 2]) {
        let (last, [row_stride, col_stride]) = (self.channels - GROUP, self.tap_strides);
        // SAFETY: the caller's promise; the last group moves back to end with the channels.
        unsafe {
            for _ in 0..self.count {
                let base = G::base::<I>(self.index);
                macro_rules! group {
                    ($channel:expr, $dy:expr) => {
                        let (indices, first) =
                            (opaque(self.indices.add($channel)), self.sums.add($channel));
                        prefetch(indices.wrapping_add(AHEAD / 2));
                        prefetch(self.dy.wrapping_add($channel + AHEAD / 2));
                        let ahead =
                            self.sums.wrapping_offset(self.ahead).wrapping_add(2 * $channel);
                        prefetch(ahead);
                        prefetch(ahead.wrapping_offset(row_stride));
                        let (offsets, dy) = (G::load_offsets(indices, base).unpaired(), $dy);
                        for row in 0..rows {
                            for col in 0..cols {
                                let sum =
                                    opaque(first.offset(
                                        row as isize * row_stride + col as isize * col_stride,
                                    ))
                                    .cast_mut();
                                let share = dy.and(
                                    offsets.equals(G::splat(row as u32 * self.width + col as u32)),
                                );
                                if adds { G::load(sum).plus_as_floats(share) } else { share }
                                    .store(sum);
                            }
                        }
                    };
                }
                for group in 0..self.channels / GROUP {
                    group!(group * GROUP, G::load(self.dy.add(group * GROUP)));
                }
                if let rest @ 1.. = self.channels % GROUP {
                    // The lanes that it shares with the group before must not be added twice.
                    let done = G::splat(if adds { (GROUP - rest) as u32 } else { 0 });
                    group!(
                        last,
                        G::load(self.dy.add(last))
                            .and(done.at_most(G::load(LANE_NUMBERS.as_ptr())))
                    );
                }
                self.indices = self.indices.wrapping_offset(self.steps[0]);
                (self.dy, self.sums) = (
                    self.dy.wrapping_offset(self.steps[1]),
                    self.sums.wrapping_offset(self.steps[2]),
                );
                self.index = self.index.wrapping_add(self.index_step);
            }
        }
    }
}
