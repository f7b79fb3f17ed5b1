//! Grids of equal tiles: the loops around the microkernel.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use super::factors::{Factors, ScalarOf};
use super::tile::{
    ADJACENT, Column, Edge, GROUP_COLS, Scaling, Tile, is_wide, row_offsets, row_starts,
};
use super::{CACHE_LINE, Lookahead};
use crate::block::Strided;
use crate::simd::{Vector, count_down, opaque, opaque_offset, prefetch};

/// The fewest steps of k between two calls of [`Lookahead::step`].
pub(super) const fn lookahead_every<V: Vector>() -> usize {
    if is_wide::<V>() { 4 } else { 16 }
}

/// How many bytes ahead a tile asks for its panel, if it reads whole cache lines of it at each step.
pub(super) const PANEL_LEAD: isize = 1024;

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

/// A step of a wide tile is long enough to hide its loop.
const fn is_unrolled<V: Vector>(walk: Walk) -> bool {
    walk == UNROLLED || walk == PANEL || walk == PACKING && !is_wide::<V>()
}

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
                let last = grid.tile_cols.saturating_sub(F::Vector::LANES);
                let last_offset = opaque_offset(
                    (last / GROUP_COLS) as isize * grid.b.group_stride
                        + (last % GROUP_COLS) as isize,
                );
                while strips != 0 {
                    // Read anew for each tile: what the compiler would prepare for all of them costs registers.
                    let grid = &*opaque(grid);
                    let groups =
                        if WALK == PANEL { ADJACENT } else { row_offsets(grid.b.group_stride) };
                    let mut tile = Tile::<F::Vector, ROWS, VECTORS, EDGE>::new(
                        grid.tile_cols,
                        groups,
                        last_offset,
                    );
                    let (a_rows, b) = (Strided { ptr: a, ..grid.a.cast() }, grid.b.from(col));
                    let c_rows = || Strided { ptr: c.wrapping_add(col), ..grid.c.cast() };
                    // Low tiles wait for memory as it is.
                    let mut runs = Runs { left: grid.k, c: c_rows(), c_rows: 0 };
                    if ROWS > 3 && grid.prefetches_c {
                        runs.prefetch_c::<F::Vector, ROWS, VECTORS>();
                    }
                    let packed = grid.packed.cast::<ScalarOf<F>>().wrapping_add(col * grid.k);
                    if const { is_unrolled::<F::Vector>(WALK) } {
                        walk_unrolled::<F, ROWS, VECTORS, EDGE, WALK>(
                            &mut tile,
                            grid.lead,
                            (a_rows, b, packed),
                            runs,
                            lookahead,
                        );
                    } else {
                        walk::<F, ROWS, VECTORS, EDGE, WALK>(
                            &mut tile,
                            grid.lead,
                            (a_rows, b, packed),
                            runs,
                            lookahead,
                        );
                    }
                    tile.write(c_rows(), &*opaque(&raw const scaling));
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

/// Cuts a tile's steps into runs, and prefetches a little before each. A burst would take all the core's fill buffers, and
/// stall the loads of B.
struct Runs<S> {
    left: usize,
    /// The rows of the tile's C that are still to be asked for.
    c: Strided<S>,
    c_rows: usize,
}

impl<S> Runs<S> {
    const STEPS_PER_ROW: usize = 8;

    /// Has the first runs ask for C, or asks at once if the sum is too short.
    #[inline(always)]
    fn prefetch_c<V: Vector, const ROWS: usize, const VECTORS: usize>(&mut self) {
        self.c_rows = ROWS;
        if !is_wide::<V>() || self.left < Self::STEPS_PER_ROW * ROWS {
            for _ in 0..ROWS {
                self.prefetch_row::<V, VECTORS>();
            }
        }
    }

    /// A cache line that starts before the tile was its neighbour's.
    #[inline(always)]
    fn prefetch_row<V: Vector, const VECTORS: usize>(&mut self) {
        for line in 0..(VECTORS * size_of::<V>()).div_ceil(CACHE_LINE) {
            prefetch(self.c.ptr.wrapping_byte_add((line + 1) * CACHE_LINE - 1));
        }
        (self.c.ptr, self.c_rows) = (opaque(self.c.at(1, 0)).cast_mut(), self.c_rows - 1);
    }

    /// The length of the next run. All but the last are multiples of four.
    #[inline(always)]
    fn next<V: Vector, const VECTORS: usize>(&mut self, lookahead: &mut Lookahead) -> usize {
        // SAFETY: it is the same cursor. It is opaque, so that it stays in memory and leaves the registers to the rows.
        let lookahead = unsafe { &mut *opaque(std::ptr::from_mut(lookahead)).cast_mut() };
        let mut run = self.left;
        if is_wide::<V>() && self.c_rows != 0 {
            self.prefetch_row::<V, VECTORS>();
            run = Self::STEPS_PER_ROW;
        } else if lookahead.is_active() {
            run = run.min(lookahead.step() * lookahead_every::<V>());
        }
        self.left -= run;
        run
    }
}

/// A tile's A and B, and where it packs B to.
type Starts<F> = (Strided<ScalarOf<F>>, Strided<<F as Factors>::Stored>, *mut ScalarOf<F>);

/// # Safety
/// As for [`tiles`], for the tile at `a` and `b`.
#[inline(always)]
unsafe fn walk<
    F: Factors,
    const ROWS: usize,
    const VECTORS: usize,
    const EDGE: Edge,
    const WALK: Walk,
>(
    tile: &mut Tile<F::Vector, ROWS, VECTORS, EDGE>,
    lead: isize,
    (a, b, mut packed): Starts<F>,
    mut runs: Runs<ScalarOf<F>>,
    lookahead: &mut Lookahead,
) {
    let lanes = F::Vector::LANES;
    let mut a_col = match WALK {
        COLUMNS => Column::dense(a),
        _ => Column::<_, ROWS>::strided(a),
    };
    let mut b_row = b.ptr.cast_const();
    while runs.left != 0 {
        let mut run = match ROWS {
            ..=3 => std::mem::take(&mut runs.left),
            _ => runs.next::<F::Vector, VECTORS>(lookahead),
        };
        while run != 0 {
            // SAFETY: this is one of the k steps, and a packed panel has a row for each.
            unsafe {
                let values = tile.step::<F>(a_col.addresses(), b_row, b.row_stride);
                if const { WALK == PACKING } {
                    for vector in 0..VECTORS {
                        values[vector].store(packed.add(vector * lanes));
                    }
                    packed = opaque(packed.add(VECTORS * lanes)).cast_mut();
                }
            }
            tile.prefetch(b_row.wrapping_byte_offset(lead));
            b_row = opaque(b_row.wrapping_offset(b.row_stride * F::PER_LANE as isize));
            a_col.advance();
            run = count_down(run, 1);
        }
    }
}

/// # Safety
/// As for [`walk`].
#[inline(always)]
unsafe fn walk_unrolled<
    F: Factors,
    const ROWS: usize,
    const VECTORS: usize,
    const EDGE: Edge,
    const WALK: Walk,
>(
    tile: &mut Tile<F::Vector, ROWS, VECTORS, EDGE>,
    lead: isize,
    (a, b, mut packed): Starts<F>,
    mut runs: Runs<ScalarOf<F>>,
    lookahead: &mut Lookahead,
) {
    let (lanes, width) = (F::Vector::LANES, VECTORS * F::Vector::LANES);
    let (mut a_rows, mut b_row) = (row_starts::<_, ROWS>(a, ROWS), b.ptr.cast_const());
    // Spelled out, since the compiler would not unroll a loop this long.
    macro_rules! steps {
        ($($step:literal)*) => {
            let count = [$($step),*].len();
            $({
                let step: usize = $step;
                // SAFETY: the steps add up to k, which is the height of a packed panel.
                unsafe {
                    let from = if WALK == PANEL { b_row.add(step * width) } else { b_row };
                    let a = (a_rows, [step as isize; ROWS]);
                    let values = tile.step::<F>(a, from, b.row_stride);
                    if const { WALK == PACKING } {
                        for vector in 0..VECTORS {
                            values[vector].store(packed.add(step * width + vector * lanes));
                        }
                    }
                }
                if const { WALK == PANEL && size_of::<F::Vector>() == CACHE_LINE } {
                    tile.prefetch(b_row.wrapping_add(step * width).wrapping_byte_offset(PANEL_LEAD));
                }
                if const { WALK != PANEL } {
                    tile.prefetch(b_row.wrapping_byte_offset(lead));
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
    let mut last = runs.left % 4;
    runs.left -= last;
    while runs.left != 0 {
        let mut run = runs.next::<F::Vector, VECTORS>(lookahead);
        if const { WALK == PANEL && !is_wide::<F::Vector>() } {
            while run >= 16 {
                steps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
                run -= 16;
            }
        }
        while run != 0 {
            steps!(0 1 2 3);
            run = count_down(run, 4);
        }
    }
    while last != 0 {
        steps!(0);
        last = count_down(last, 1);
    }
}
