//! Grids of equal tiles: the loops around the microkernel.

use super::factors::{Factors, ScalarOf};
use super::tile::{
    Edge, GROUP_COLS, Scaling, Tile, adjacent_rows, offset_of, prefetch_row, row_offsets,
    row_starts,
};
use super::{CACHE_LINE, Lookahead};
use crate::block::Strided;
use crate::simd::{Vector, opaque, opaque_offset, prefetch};

/// The steps of k between two calls of [`Lookahead::step`].
pub(super) const LOOKAHEAD_EVERY: usize = 16;

/// The address of a B in panels of dense rows. Strides are in elements.
#[derive(Clone, Copy)]
pub(in crate::gemm) struct RawPanels {
    first: Strided<u8>,
    width_log2: u32,
    within_panel: usize,
    panel_stride: isize,
    /// From one [group](GROUP_COLS) of a tile's columns to the next.
    group_stride: isize,
}

impl RawPanels {
    #[inline]
    pub fn new(first: Strided<u8>, width: usize, panel_stride: isize) -> Self {
        let group_stride = if width == GROUP_COLS { panel_stride } else { GROUP_COLS as isize };
        let (width_log2, within_panel) = (width.trailing_zeros(), width - 1);
        Self { first, width_log2, within_panel, panel_stride, group_stride }
    }

    #[inline]
    pub fn row_stride(&self) -> isize {
        self.first.row_stride
    }

    #[inline(always)]
    fn from<E>(&self, col: usize) -> Strided<E> {
        let panel = ((col >> self.width_log2) as isize).wrapping_mul(self.panel_stride);
        let first = self.first.cast::<E>();
        Strided {
            ptr: first.ptr.wrapping_offset(panel).wrapping_add(col & self.within_panel),
            ..first
        }
    }
}

/// `C = alpha·A·B + beta·C` for `strips` strips of rows, and the columns from `first_col` up to `end_col`.
pub(super) struct Grid {
    pub strips: usize,
    pub first_col: usize,
    pub end_col: usize,
    /// The columns of each tile.
    pub tile_cols: usize,
    /// In lanes of A.
    pub k: usize,
    pub a: Strided<u8>,
    pub b: RawPanels,
    /// Its rows are dense.
    pub c: Strided<u8>,
    pub alpha: f64,
    pub beta: f64,
    /// How many bytes ahead to prefetch B.
    pub lead: isize,
    /// Whether C is likely to be outside the L1 and L2 caches.
    pub prefetches_c: bool,
    /// Where [`PACKING`] writes its panels of B, one after another.
    pub packed: *mut u8,
}

/// How a tile goes through k.
pub(super) type Walk = u8;
/// With any strides in A.
pub(super) const STRIDED: Walk = 0;
/// Unrolled along dense rows of A, each with its own pointer, and advancing the lookahead.
pub(super) const UNROLLED: Walk = 1;
/// As `UNROLLED`, and packing B for later strips. The arithmetic hides the misses that packing alone would wait for.
pub(super) const PACKING: Walk = 2;
/// As `UNROLLED`, down a dense panel as wide as the tile: every address is a register and a constant.
pub(super) const PANEL: Walk = 3;

/// Along dense columns of A, whose rows are then at constant offsets.
pub(super) const COLUMNS: Walk = 4;

/// Computes a grid of tiles of `ROWS` × `VECTORS`.
///
/// # Safety
/// The CPU must have what `F` needs, and the operands must be valid for all the tiles, with the strides that `WALK` needs.
pub(super) unsafe fn tiles<
    F: Factors,
    const ROWS: usize,
    const VECTORS: usize,
    const EDGE: Edge,
    const WALK: Walk,
>(
    grid: &Grid,
    lookahead: &mut Lookahead,
) {
    // SAFETY: each tile is one of the grid's.
    unsafe {
        F::enter(
            #[inline(always)]
            move || {
                let (mut a, mut c) =
                    (grid.a.cast::<ScalarOf<F>>().ptr, grid.c.cast::<ScalarOf<F>>().ptr);
                let (mut strips, mut col) = (grid.strips, grid.first_col);
                let scaling = Scaling::of_f64(grid.alpha, grid.beta);
                let last_offset =
                    offset_of(grid.tile_cols.saturating_sub(F::Vector::LANES), grid.b.group_stride);
                while strips != 0 {
                    // Read anew for each tile: what the compiler would prepare for all of them costs registers.
                    let grid = &*opaque(grid);
                    let mut tile =
                        Tile::<F::Vector, ROWS, VECTORS, EDGE>::new(grid.tile_cols, last_offset);
                    let (a_rows, b) = (Strided { ptr: a, ..grid.a.cast() }, grid.b.from(col));
                    let c_rows = || Strided { ptr: c.wrapping_add(col), ..grid.c.cast() };
                    if const { WALK == STRIDED || WALK == COLUMNS } {
                        let offsets = if WALK == COLUMNS {
                            adjacent_rows()
                        } else {
                            row_offsets(a_rows.row_stride, ROWS)
                        };
                        tile.walk::<F>(
                            grid.k,
                            a_rows,
                            offsets,
                            b,
                            grid.b.group_stride,
                            Some(grid.lead),
                        );
                    } else {
                        if grid.prefetches_c {
                            prefetch_tile::<F::Vector, ROWS, VECTORS>(c_rows());
                        }
                        let packed = grid.packed.cast::<ScalarOf<F>>().wrapping_add(col * grid.k);
                        walk_unrolled::<F, ROWS, VECTORS, EDGE, WALK>(
                            &mut tile, grid, a_rows, b, packed, lookahead,
                        );
                    }
                    tile.write(c_rows(), ROWS, &*opaque(&raw const scaling));
                    col += VECTORS * F::Vector::LANES;
                    if col >= grid.end_col {
                        a = a.wrapping_offset(grid.a.row_stride.wrapping_mul(ROWS as isize));
                        c = c.wrapping_offset(grid.c.row_stride.wrapping_mul(ROWS as isize));
                        (strips, col) = (strips - 1, grid.first_col);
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
    F: Factors,
    const ROWS: usize,
    const VECTORS: usize,
    const EDGE: Edge,
    const WALK: Walk,
>(
    tile: &mut Tile<F::Vector, ROWS, VECTORS, EDGE>,
    grid: &Grid,
    a: Strided<ScalarOf<F>>,
    b: Strided<F::Stored>,
    mut packed: *mut ScalarOf<F>,
    lookahead: &mut Lookahead,
) {
    let (lanes, width) = (F::Vector::LANES, VECTORS * F::Vector::LANES);
    let group_stride = if WALK == PANEL { GROUP_COLS as isize } else { grid.b.group_stride };
    let (mut a_rows, mut b_row) = (row_starts::<_, ROWS>(a, ROWS), b.ptr.cast_const());
    let lead = grid.lead;
    // Spelled out, since the compiler would not unroll a loop this long.
    macro_rules! steps {
        ($($step:literal)*) => {
 let count = [$($step),*].len();
 $({ let step: usize = $step;
                // SAFETY: the steps add up to k, which is the height of a packed panel.
                unsafe {
                    let from = if WALK == PANEL { b_row.add(step * width) } else { b_row };
                    let a = (a_rows, [step as isize; ROWS]);
                    let values = tile.step::<F>(a, from, [b.row_stride, group_stride]);
                    if const { WALK == PACKING } {
                        for vector in 0..VECTORS {
                            values[vector].store(packed.add(step * width + vector * lanes));
                        }
                    }
                }
                if const { WALK != PANEL } {
                    prefetch_row(b_row, width, group_stride, lead);
                    b_row = opaque(b_row.wrapping_offset(b.row_stride * F::PER_LANE as isize));
                }
            })*
            for row in 0..ROWS {
                a_rows[row] = opaque(a_rows[row].wrapping_add(count));
            }
            if const { WALK == PACKING } {
                packed = opaque(packed.wrapping_add(count * width)).cast_mut();
            }
            if const { WALK == PANEL } {
                b_row = opaque(b_row.wrapping_add(count * width));
            }
        };
    }
    // Opaque, so that the cursor stays in memory and leaves the registers to the rows.
    macro_rules! look_ahead {
        () => {
            // SAFETY: it is the same cursor.
            unsafe { &mut *opaque(std::ptr::from_mut(lookahead)).cast_mut() }.step()
        };
    }
    let mut left = grid.k;
    if const { WALK == PANEL && ROWS * VECTORS <= 12 } {
        while left >= LOOKAHEAD_EVERY {
            look_ahead!();
            steps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            left -= LOOKAHEAD_EVERY;
        }
    }
    // The counts are opaque, or the compiler unrolls these loops further, for no gain.
    while left >= 4 {
        // Before the steps: the compiler would move their arithmetic past a branch that follows, and spill its operands.
        if left & (LOOKAHEAD_EVERY - 4) == 4 {
            look_ahead!();
        }
        steps!(0 1 2 3);
        left = opaque_offset(left as isize - 4) as usize;
    }
    while left != 0 {
        steps!(0);
        left = opaque_offset(left as isize - 1) as usize;
    }
}

/// Asks for a tile of C. A cache line that starts before it was its neighbour's.
#[inline(always)]
fn prefetch_tile<V: Vector, const ROWS: usize, const VECTORS: usize>(c: Strided<V::Scalar>) {
    for row in row_starts::<_, ROWS>(c, ROWS) {
        for line in 0..(VECTORS * size_of::<V>()).div_ceil(CACHE_LINE) {
            prefetch(row.wrapping_byte_add((line + 1) * CACHE_LINE - 1));
        }
    }
}
