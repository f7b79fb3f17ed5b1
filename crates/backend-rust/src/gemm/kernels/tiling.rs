//! The safe calls of tiles: which ones cover a block of C, and what they prefetch.

use super::grid::{Grid, PANEL_LEAD};
use super::table::{MOST_ROWS, MR, TileCode};
use super::{CACHE_LINE, GROUP_COLS, KernelRecord, Lookahead};
use crate::gemm::matrix::{Matrix, size};
use crate::gemm::panels::{Panels, PanelsMut};
use crate::gemm::product::Output;

/// What tiles prefetch as they run.
pub(in crate::gemm) struct Prefetch {
    /// A later block of A or B.
    pub lookahead: Lookahead,
    /// How many bytes ahead they ask for the B that they read in place. By default that is the next tile across.
    pub lead: Option<isize>,
    pub c: bool,
}

impl Prefetch {
    pub const NOTHING: Self = Self { lookahead: Lookahead::NOTHING, lead: None, c: false };
}

impl KernelRecord {
    #[inline]
    fn grid(
        &self,
        a: &Matrix<'_>,
        b: &Panels<'_>,
        output: &Output<'_>,
        prefetch: &Prefetch,
    ) -> Grid {
        self.assert_fit(a, (b.rows(), b.cols(), b.float()), &output.c);
        assert!(output.c.has_dense_rows() && b.width() >= self.nr.min(GROUP_COLS));
        assert!(self.cols_in_place(b.float(), b.rows(), b.cols()) == b.cols());
        Grid {
            strips: 1,
            first_col: 0,
            end_col: b.cols(),
            tile_cols: self.nr,
            k: a.cols,
            a: a.raw(),
            b: b.raw(),
            c: output.c.raw(),
            alpha: output.epilogue.alpha,
            beta: output.epilogue.beta,
            lead: 0,
            prefetches_c: prefetch.c,
            packed: std::ptr::null_mut(),
        }
    }

    /// `C = alpha·A·B + beta·C`, by tiles. C must have dense rows, and A dense rows or, unless B holds halves, dense columns.
    pub(in crate::gemm) fn tiles(
        &self,
        a: Matrix<'_>,
        b: &Panels<'_>,
        output: &Output<'_>,
        prefetch: &mut Prefetch,
    ) {
        assert!(a.has_dense_rows() || a.has_dense_cols());
        let (mut grid, n) = (self.grid(&a, b, output, prefetch), b.cols());
        let (readers, is_scalar) =
            (&self.table.format(b.float()).readers, b.float() == self.scalar);
        let is_dense_panel =
            is_scalar && b.width() == self.nr && grid.b.row_stride() == self.nr as isize;
        // A tile lies within one panel, or across whole groups.
        let widest = if b.width() == GROUP_COLS { usize::MAX } else { b.width() };
        // Each strip is a pass over B, so a few rows take tiles of three vectors if that saves one.
        let takes_three = n <= b.width() || b.width() == GROUP_COLS && self.lanes == GROUP_COLS;
        let saves_pass = matches!(a.rows, 7 | 8 | 13..=16) && takes_three;
        for (height, strips) in
            heights(a.rows, self.tile_rows(b.float(), if saves_pass { 1 } else { n }))
        {
            if strips == 0 {
                continue;
            }
            (grid.strips, grid.first_col) = (strips, 0);
            // Covers as many of the remaining columns as make whole tiles of `cols`.
            let mut cover = |code: TileCode, cols: usize, grid: &mut Grid| {
                let left = n - grid.first_col;
                if left >= cols {
                    let covered = if cols.is_power_of_two() {
                        left & !(cols - 1)
                    } else {
                        left - left % cols
                    };
                    (grid.tile_cols, grid.end_col) = (cols, grid.first_col + covered);
                    grid.lead = match prefetch.lead {
                        Some(lead) => lead,
                        None if is_dense_panel => PANEL_LEAD,
                        None => self.lead(b, cols),
                    };
                    // SAFETY: the record proves the instruction set. The tiles lie within the matrices, whose shapes and
                    // types are checked, and each kernel is chosen below only for the strides that it needs.
                    unsafe { code(grid, &mut prefetch.lookahead) };
                    grid.first_col = grid.end_col;
                }
            };
            if is_scalar {
                let (table, lanes) = (self.table, self.lanes);
                let codes = if a.has_dense_rows() { &table.row_tiles } else { &table.column_tiles }
                    [height - 1];
                let code = |cols: usize| codes[(cols - 1) >> lanes.trailing_zeros()];
                let (cols, panel_code) =
                    ((codes.len() * lanes).min(widest), table.panel_tiles[height - 1]);
                let panel_code = panel_code.filter(|_| is_dense_panel && a.has_dense_rows());
                cover(panel_code.unwrap_or(code(cols)), cols, &mut grid);
                // An overlapped vector must not lie across two panels.
                let groups = (n - grid.first_col) & !(GROUP_COLS - 1);
                if b.width() == GROUP_COLS && groups != 0 {
                    cover(code(groups), groups, &mut grid);
                }
                if let rest @ 1.. = n - grid.first_col {
                    cover(code(rest), rest, &mut grid);
                }
            } else {
                assert!(a.has_dense_rows());
                for tile in readers.tiles[height - 1].iter().filter(|tile| tile.cols <= widest) {
                    cover(tile.code, tile.cols, &mut grid);
                }
            }
            assert!(grid.first_col == n);
            let rows = (height * strips * size(self.scalar)) as isize;
            grid.a.ptr = grid.a.ptr.wrapping_offset(grid.a.row_stride.wrapping_mul(rows));
            grid.c.ptr = grid.c.ptr.wrapping_offset(grid.c.row_stride.wrapping_mul(rows));
        }
    }

    /// As [`Self::tiles`] for MR dense rows and whole tiles, and packs B into `to` meanwhile.
    pub(in crate::gemm) fn tiles_that_pack(
        &self,
        a: Matrix<'_>,
        b: &Panels<'_>,
        to: PanelsMut<'_>,
        output: &Output<'_>,
        prefetch: &mut Prefetch,
    ) {
        let lead = prefetch.lead.unwrap_or(self.lead(b, self.nr));
        let grid = Grid { packed: to.dense_start(), lead, ..self.grid(&a, b, output, prefetch) };
        assert!(
            a.rows == MR && a.has_dense_rows() && b.cols() != 0 && b.cols() & (self.nr - 1) == 0
        );
        assert!(self.nr <= b.width() || b.width() == GROUP_COLS);
        assert!(
            (to.rows(), to.cols(), to.width(), to.float())
                == (a.cols, b.cols(), self.nr, self.scalar)
        );
        let code = self.table.format(b.float()).readers.packing.expect("the caller has asked");
        // SAFETY: the record proves the instruction set, and the shapes, types and strides are checked.
        unsafe { code(&grid, &mut prefetch.lookahead) }
    }

    /// How far ahead tiles of `cols` ask for a B in place: to the next tile across if there is one and it would stay in the
    /// L1 cache, and otherwise some rows down.
    #[inline]
    fn lead(&self, b: &Panels<'_>, cols: usize) -> isize {
        let row_bytes = cols * size(b.float());
        if b.cols() > cols && b.rows() * row_bytes <= self.caches.l1 / 2 {
            // If rows are not aligned, its first cache line is this tile's last.
            return (row_bytes + CACHE_LINE - 1) as isize;
        }
        b.raw().row_stride().wrapping_mul((8 * size(b.float())) as isize)
    }
}

/// Heights of at most `most` that cover `m` rows in as few tiles as possible, as `(height, count)`. They differ by at most
/// one, since a low tile has too few sums to keep the multipliers busy.
#[inline]
pub(super) fn heights(m: usize, most: usize) -> [(usize, usize); 2] {
    let tiles = if most == MR { m.div_ceil(MR) } else { m.div_ceil(MOST_ROWS) };
    let short_by = tiles * most - m;
    if short_by <= tiles {
        return [(most, tiles - short_by), (most - 1, short_by)];
    }
    // Only m < 42 gets here, for which bytes divide faster.
    let (height, taller) = (usize::from(m as u8 / tiles as u8), usize::from(m as u8 % tiles as u8));
    [(height + 1, taller), (height, tiles - taller)]
}
