//! Strips at stride 2. A lane has two neighbouring columns, and takes shares from the one or two windows that reach them.

use polyblas_backend::PoolIndex;

use super::{Chunk, Cursor};
use crate::pool::scatter::Adder;
use crate::pool::tiles::{C, H, W};
use crate::simd::lanes::{GROUP, PoolVector, Words};

/// The most windows of one row that reach a lane.
const SOURCES: usize = 3;

/// Writes a chunk, for windows of `K` × `K`.
pub(super) unsafe fn strips<V: PoolVector, I: PoolIndex, const K: usize>(
    chunk: &Chunk<'_, I>,
    ahead: &mut Cursor<I>,
) {
    let (cols, pad) = (chunk.adder.tile.range(W), chunk.adder.axes[2].windows.pad_lo);
    for start in cols.clone().step_by(2 * GROUP) {
        // The last strip overlaps the one before.
        let col = start.min(cols.end - 2 * GROUP);
        // SAFETY: the caller's promise; the strip lies in the tile.
        unsafe {
            match (col + pad) % 2 {
                0 => V::enter(
                    #[inline(always)]
                    || roll::<V::Words, I, K, 0>(chunk, col, ahead),
                ),
                _ => V::enter(
                    #[inline(always)]
                    || roll::<V::Words, I, K, 1>(chunk, col, ahead),
                ),
            }
        }
    }
}

/// For each lane, one of the windows of a row that reach it. They are loaded from where a whole vector of them exists.
#[derive(Clone, Copy)]
struct Source<G> {
    start: usize,
    index_order: G,
    dy_order: G,
    exists: G,
}

/// Writes two vectors of columns from `col` on, which lies `PHASE` columns into a window.
#[inline(always)]
unsafe fn roll<G: Words, I: PoolIndex, const K: usize, const PHASE: usize>(
    chunk: &Chunk<'_, I>,
    col: usize,
    prefetched: &mut Cursor<I>,
) {
    let Adder { axes, indices, dy, sums, .. } = chunk.adder;
    let (pad, width, cols) =
        (axes[1].windows.pad_lo, axes[2].windows.input, chunk.windows.range(W));
    // So many windows before a column's own still reach it.
    let back = (K - 1) / 2;
    let reaches =
        |source: usize, across: usize| (PHASE + across + 2 * back).wrapping_sub(2 * source) < K;
    // SAFETY: the caller's promise; only windows that exist are read, and only rows of the chunk are written.
    unsafe {
        let (lanes, zero) = (G::load(G::PAIRED.as_ptr()), G::splat(0));
        let mut sources =
            [Source { start: 0, index_order: zero, dy_order: zero, exists: zero }; SOURCES];
        for (slot, source) in sources.iter_mut().enumerate() {
            let first = ((col + axes[2].windows.pad_lo) / 2 + slot) as isize - back as isize;
            let start = first.max(cols.start as isize).min((cols.end - GROUP) as isize);
            let order = lanes.plus(G::splat((first - start) as u32));
            let exists = order.at_most(G::splat(GROUP as u32 - 1));
            *source = Source {
                start: start as usize,
                index_order: lanes.permuted(order),
                dy_order: order,
                exists,
            };
        }
        // How far each element's index is from the base of the windows that reach it.
        let mut own = [[zero; 2]; K];
        for down in 0..K {
            for across in 0..2 {
                let offset = down.wrapping_sub(pad).wrapping_mul(width).wrapping_add(across);
                own[down][across] = lanes.plus(lanes).plus(G::splat(offset as u32));
            }
        }
        let first_base = G::base::<I>((2 * chunk.window * width + col) as u32);
        let (next_base, row_stride) = (G::base::<I>(2 * width as u32), sums.strides[H]);
        let next_row = [indices.strides[H], dy.strides[H], row_stride.wrapping_mul(2)];
        let (mut first, mut ahead) = (chunk.first, *prefetched);
        first.to = first.to.wrapping_add(col);
        for _ in 0..chunk.planes {
            let (mut at, mut base, mut row, mut open) = (first, first_base, chunk.top, [zero; 2]);
            for step in 0..chunk.steps {
                ahead.prefetch(2);
                let mut rows = [[zero; 2]; K];
                let mut is_new = [[true; 2]; K];
                if K == 3 {
                    (rows[0], is_new[0]) = (open, [false; 2]);
                }
                for slot in 0..SOURCES {
                    if step >= chunk.existing || !reaches(slot, 0) && !reaches(slot, 1) {
                        continue;
                    }
                    let Source { start, index_order, dy_order, exists } = sources[slot];
                    let offsets =
                        G::load_offsets(at.indices.wrapping_add(start), base).permuted(index_order);
                    let gradients =
                        G::load(at.dy.wrapping_add(start)).permuted(dy_order).and(exists);
                    for down in 0..K {
                        for across in 0..2 {
                            if reaches(slot, across) {
                                let (share, sum) = (
                                    offsets.equals(own[down][across]).and(gradients),
                                    rows[down][across],
                                );
                                rows[down][across] = if is_new[down][across] {
                                    share
                                } else {
                                    sum.plus_as_floats(share)
                                };
                                is_new[down][across] = false;
                            }
                        }
                    }
                }
                for down in 0..2 {
                    if row.wrapping_add(down) < chunk.rows {
                        let to = at.to.wrapping_offset(down as isize * row_stride);
                        let [left, right] = rows[down][0].interleave(rows[down][1]);
                        left.store(to);
                        right.store(to.add(GROUP));
                    }
                }
                at.advance(next_row);
                (base, row, open) = (base.plus(next_base), row.wrapping_add(2), rows[K - 1]);
            }
            first.advance([indices.strides[C], dy.strides[C], sums.strides[C]]);
        }
        *prefetched = ahead;
    }
}
