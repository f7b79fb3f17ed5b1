//! Strips at stride 1. Lanes are windows, with a sum for each column of taps. Only a finished row is moved to the columns
//! of dx, since moving lanes is slow.

use polyblas_backend::PoolIndex;

use super::{Chunk, Cursor};
use crate::pool::scatter::Adder;
use crate::pool::tiles::{C, H, W};
use crate::simd::lanes::{GROUP, LANE_NUMBERS, PoolVector, Words};

const K: usize = 3;

/// A vector of windows, and the columns that no other window reaches.
#[derive(Clone, Copy)]
struct Strip {
    window: usize,
    start: usize,
    end: usize,
}

/// Writes a chunk, for windows of 3 × 3.
pub(super) unsafe fn strips<V: PoolVector, I: PoolIndex>(
    chunk: &Chunk<'_, I>,
    ahead: &mut Cursor<I>,
) {
    let (cols, windows) = (chunk.adder.tile.range(W), chunk.windows.range(W));
    let (pad, mut start) = (chunk.adder.axes[2].windows.pad_lo, cols.start);
    while start < cols.end {
        let window = (start + pad).saturating_sub(K - 1).clamp(windows.start, windows.end - GROUP);
        let reached = if window + GROUP == windows.end { cols.end } else { window + GROUP - pad };
        let strip = Strip { window, start, end: reached.min(start + GROUP).min(cols.end) };
        // SAFETY: the caller's promise; the strip lies in the tile.
        unsafe {
            V::enter(
                #[inline(always)]
                || roll::<V::Words, I>(chunk, strip, ahead),
            );
        }
        start = strip.end;
    }
}

#[inline(always)]
unsafe fn roll<G: Words, I: PoolIndex>(
    chunk: &Chunk<'_, I>,
    strip: Strip,
    prefetched: &mut Cursor<I>,
) {
    let Adder { axes, indices, dy, sums, tile } = chunk.adder;
    let ([_, pad_above, pad], width) =
        (axes.map(|axis| axis.windows.pad_lo), axes[2].windows.input);
    // A whole vector of the tile is stored, in which the columns before the strip's keep their values.
    let col = strip.start.min(tile.range(W).end - GROUP);
    // SAFETY: the caller's promise; only windows that exist are read, and only rows of the chunk are written.
    unsafe {
        let (paired, lanes, zero) =
            (G::load(G::PAIRED.as_ptr()), G::load(LANE_NUMBERS.as_ptr()), G::splat(0));
        let is_new = G::splat((strip.start - col) as u32).at_most(lanes);
        let is_kept = is_new.equals(zero);
        // For each column of taps: its offsets from a window's base, and the lane that each column of dx takes of it.
        let (mut own, mut orders, mut masks) = ([[zero; K]; K], [zero; K], [zero; K]);
        for across in 0..K {
            for down in 0..K {
                let offset = down
                    .wrapping_sub(pad_above)
                    .wrapping_mul(width)
                    .wrapping_add(across)
                    .wrapping_sub(pad);
                own[down][across] = G::splat(offset as u32);
            }
            let lane = lanes.plus(G::splat((col + pad).wrapping_sub(across + strip.window) as u32));
            orders[across] = paired.permuted(lane);
            masks[across] = lane.at_most(G::splat(GROUP as u32 - 1)).and(is_new);
        }
        let first_base = G::base::<I>((chunk.window * width + strip.window) as u32);
        let (next_base, next_row) =
            (G::base::<I>(width as u32), [indices.strides[H], dy.strides[H], sums.strides[H]]);
        let (mut first, mut ahead) = (chunk.first, *prefetched);
        first.advance([strip.window, strip.window, col].map(|by| by as isize));
        for _ in 0..chunk.planes {
            let (mut at, mut base, mut row, mut open) =
                (first, first_base, chunk.top, [[zero; K]; K]);
            for step in 0..chunk.steps {
                ahead.prefetch(1);
                open = [open[1], open[2], [zero; K]];
                if step < chunk.existing {
                    let offsets = G::load_offsets(at.indices, base).minus(paired);
                    let gradients = G::load(at.dy).unpaired();
                    for down in 0..K {
                        for across in 0..K {
                            let share = offsets.equals(own[down][across]).and(gradients);
                            open[down][across] = if down == K - 1 {
                                share
                            } else {
                                open[down][across].plus_as_floats(share)
                            };
                        }
                    }
                }
                if row < chunk.rows {
                    let mut sum = open[0][0].permuted(orders[0]).and(masks[0]);
                    for across in 1..K {
                        sum = sum.plus_as_floats(
                            open[0][across].permuted(orders[across]).and(masks[across]),
                        );
                    }
                    sum.plus(G::load(at.to).and(is_kept)).store(at.to);
                }
                at.advance(next_row);
                (base, row) = (base.plus(next_base), row.wrapping_add(1));
            }
            first.advance([indices.strides[C], dy.strides[C], sums.strides[C]]);
        }
        *prefetched = ahead;
    }
}
