//! Runs of equal tiles: what the drivers call.

use super::tile::{Edge, GROUP_COLS, Tile, row_starts};
use super::{Ahead, CACHE_LINE, Output};
use crate::block::Strided;
use crate::simd::{Vector, opaque, opaque_offset, prefetch};

/// The rows of a whole tile. With two vectors a row it fills 16 registers, and with four it fits 32.
pub(crate) const TILE_ROWS: usize = 6;

/// The steps of k between two calls of [`Ahead::step`].
pub(crate) const AHEAD_EVERY: usize = 16;

/// Which way one tile follows another.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    /// Over the same rows of A. The next tile's B is this many elements further on.
    Across(isize),
    /// Over the same columns of B.
    Down,
}

/// A run of equal tiles.
#[derive(Clone, Copy)]
pub(crate) struct Tiles<S> {
    pub count: usize,
    pub direction: Direction,
    pub k: usize,
    pub a: Strided<S>,
    /// Its rows are dense.
    pub b: Strided<S>,
    pub group_stride: isize,
    /// Its rows are dense.
    pub output: Output<S>,
    /// The columns of each tile.
    pub cols: usize,
    /// Whether C is likely to be outside the L1 and L2 caches.
    pub prefetch_c: bool,
    /// Where [`PACKING`] writes its panels of B, one after another.
    pub panel: *mut S,
}

/// How a tile goes through k.
pub(super) type Walk = u8;
/// With any strides in A, and no prefetching.
pub(super) const PLAIN: Walk = 0;
/// Unrolled, along dense rows of A. Each row of B is prefetched for the next tile across.
pub(super) const UNROLLED: Walk = 1;
/// As `UNROLLED`, and packing B for the tiles that follow. The arithmetic hides the misses that packing alone would
/// wait for.
pub(super) const PACKING: Walk = 2;
/// As `UNROLLED`, down a dense panel of B: every address is a register and a constant.
pub(super) const PANEL: Walk = 3;

/// Computes a run of tiles of `ROWS` × `VECTORS`.
///
/// # Safety
/// The CPU must have `V`, and A, B and the output must be valid for all the tiles.
pub(super) unsafe fn tiles<
    V: Vector,
    const ROWS: usize,
    const VECTORS: usize,
    const EDGE: Edge,
    const WALK: Walk,
>(
    run: &Tiles<V::Scalar>,
    ahead: &mut Ahead,
) {
    // SAFETY: the caller's promise.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let (mut a, mut b, mut row, mut col) = (run.a.ptr, run.b.ptr, 0, 0);
                for _ in 0..run.count {
                    // Read anew for each tile: what the compiler would prepare for all of them costs registers.
                    let run = &*opaque(run);
                    let mut tile = Tile::<V, ROWS, VECTORS, EDGE>::new(run.cols);
                    let (a_rows, b_rows) =
                        (Strided { ptr: a, ..run.a }, Strided { ptr: b, ..run.b });
                    if const { WALK == PLAIN } {
                        tile.accumulate(run.k, a_rows, ROWS, b_rows, run.group_stride);
                    } else {
                        if run.prefetch_c {
                            let c = Strided { col_stride: 1, ..run.output.c };
                            prefetch_tile::<V, ROWS, VECTORS>(c.from(row, col));
                        }
                        walk_unrolled::<V, ROWS, VECTORS, EDGE, WALK>(
                            &mut tile,
                            run,
                            a_rows,
                            b_rows,
                            run.panel.wrapping_add(col * run.k),
                            ahead,
                        );
                    }
                    tile.write(&run.output, row, col, ROWS);
                    match run.direction {
                        Direction::Across(step) => {
                            (b, col) = (b.wrapping_offset(step), col + VECTORS * V::LANES)
                        }
                        Direction::Down => (a, row) = (a_rows.at(ROWS, 0), row + ROWS),
                    }
                }
            },
        );
    }
}

/// # Safety
/// As for [`tiles`], for the tile at `a` and `b`.
#[inline(always)]
unsafe fn walk_unrolled<
    V: Vector,
    const ROWS: usize,
    const VECTORS: usize,
    const EDGE: Edge,
    const WALK: Walk,
>(
    tile: &mut Tile<V, ROWS, VECTORS, EDGE>,
    run: &Tiles<V::Scalar>,
    a: Strided<V::Scalar>,
    b: Strided<V::Scalar>,
    mut panel: *mut V::Scalar,
    ahead: &mut Ahead,
) {
    let width = VECTORS * V::LANES;
    let group_stride = if WALK == PANEL { GROUP_COLS as isize } else { run.group_stride };
    let (mut a_rows, mut b_row) = (row_starts::<_, ROWS>(a, ROWS), b.ptr.cast_const());
    macro_rules! steps {
        ($($step:literal)*) => {{
            // SAFETY: the caller's promise; the steps add up to k.
            $(unsafe {
                let from = if WALK == PANEL { b_row.add($step * width) } else { b_row };
                let values = tile.step(a_rows, [$step; ROWS], from, group_stride);
                for (vector, value) in values.into_iter().enumerate() {
                    if WALK == PACKING {
                        value.store(panel.add($step * width + vector * V::LANES));
                    }
                }
                if WALK == UNROLLED {
                    prefetch_lines::<V, VECTORS>(b_row.wrapping_add(width));
                }
                if WALK != PANEL {
                    b_row = opaque(b_row.wrapping_offset(b.row_stride));
                }
            })*
            let count = [$($step),*].len();
            for row in &mut a_rows {
                *row = opaque(row.wrapping_add(count));
            }
            if WALK == PACKING {
                panel = opaque(panel.wrapping_add(count * width)).cast_mut();
            }
            if WALK == PANEL {
                b_row = opaque(b_row.wrapping_add(count * width));
            }
        }};
    }
    for _ in 0..run.k / AHEAD_EVERY {
        // Opaque, so that the cursor stays in memory and leaves the registers to the rows.
        // SAFETY: it is the same cursor.
        unsafe { &mut *opaque(std::ptr::from_mut(ahead)).cast_mut() }.step();
        if const { ROWS * VECTORS <= 12 } {
            steps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        } else {
            for _ in 0..opaque_offset(AHEAD_EVERY as isize / 4) {
                steps!(0 1 2 3);
            }
        }
    }
    // Opaque, or the compiler unrolls this loop too, for no gain.
    for _ in 0..opaque_offset((run.k % AHEAD_EVERY) as isize) {
        steps!(0);
    }
}

/// Asks for one row of a tile. A cache line that starts before it was its neighbour's.
#[inline(always)]
fn prefetch_lines<V: Vector, const VECTORS: usize>(row: *const V::Scalar) {
    for line in 1..=(VECTORS * size_of::<V>()).div_ceil(CACHE_LINE) {
        prefetch(row.wrapping_byte_add(line * CACHE_LINE - 1));
    }
}

#[inline(always)]
fn prefetch_tile<V: Vector, const ROWS: usize, const VECTORS: usize>(c: Strided<V::Scalar>) {
    for row in row_starts::<_, ROWS>(c, ROWS) {
        prefetch_lines::<V, VECTORS>(row);
    }
}
