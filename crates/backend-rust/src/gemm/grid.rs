//! Covering a block of C with tiles.

use polyblas_backend::Scalar;

use super::kernels::{
    AHEAD_EVERY, Ahead, Direction, GROUP_COLS, Kernels, Output, TILE_ROWS, Tiles,
};
use super::product::Matrix;
use crate::block::Strided;

/// A product whose operands are ready for the microkernel: of its type, with dense rows in B and C.
#[derive(Clone, Copy)]
pub(super) struct Grid<S> {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a: Strided<S>,
    pub b: Strided<S>,
    /// From one tile's columns of B to the next's.
    pub tile_stride: isize,
    /// From one [group](GROUP_COLS) of a tile's columns to the next.
    pub group_stride: isize,
    pub output: Output<S>,
    pub prefetch_c: bool,
}

/// Heights that cover `m` rows in as few tiles as possible, as `(height, count)`. They differ by at most one, since a
/// low tile has too few sums to keep the multipliers busy.
#[inline]
pub(super) fn heights(m: usize) -> [(usize, usize); 2] {
    let tiles = m.div_ceil(TILE_ROWS);
    let short_by = tiles * TILE_ROWS - m;
    if short_by <= tiles {
        return [(TILE_ROWS, tiles - short_by), (TILE_ROWS - 1, short_by)];
    }
    // Only m < 20 gets here, for which bytes divide faster.
    let (height, taller) = (usize::from(m as u8 / tiles as u8), usize::from(m as u8 % tiles as u8));
    [(height + 1, taller), (height, tiles - taller)]
}

impl<S: Scalar> Grid<S> {
    /// The grid of a B that is not cut into panels.
    #[inline]
    pub fn new(
        kernels: &Kernels<S>,
        [m, n, k]: [usize; 3],
        a: Strided<S>,
        b: Strided<S>,
        output: Output<S>,
    ) -> Self {
        let (tile_stride, group_stride) = (kernels.tile_cols as isize, GROUP_COLS as isize);
        Self { m, n, k, a, b, tile_stride, group_stride, output, prefetch_c: false }
    }

    /// How many times its tiles advance a prefetch cursor.
    pub fn ahead_steps(&self, kernels: &Kernels<S>) -> usize {
        let across = self.n / kernels.tile_cols / if self.m <= 2 { 2 } else { 1 };
        self.m.div_ceil(TILE_ROWS) * across * (self.k / AHEAD_EVERY).max(1)
    }

    #[inline]
    fn tiles(
        &self,
        direction: Direction,
        count: usize,
        row: usize,
        tile: usize,
        cols: usize,
        tile_cols: usize,
    ) -> Tiles<S> {
        let b =
            Strided { ptr: self.b.ptr.wrapping_offset(tile as isize * self.tile_stride), ..self.b };
        let (a, output) = (self.a.from(row, 0), self.output.from(row, tile * tile_cols));
        Tiles {
            count,
            direction,
            k: self.k,
            a,
            b,
            group_stride: self.group_stride,
            output,
            cols,
            prefetch_c: self.prefetch_c,
            panel: self.b.ptr,
        }
    }

    /// Computes it one strip of rows after another, and calls `after_strip` with the first row and height of each.
    ///
    /// # Safety
    /// The operands must be valid for m × n × k.
    #[inline]
    pub unsafe fn by_rows(
        &self,
        kernels: &Kernels<S>,
        ahead: &mut Ahead,
        mut after_strip: impl FnMut(usize, usize),
    ) {
        let tile_cols = kernels.tile_cols;
        let (whole, rest) = (self.n >> tile_cols.trailing_zeros(), self.n & (tile_cols - 1));
        let (across, mut row) = (Direction::Across(self.tile_stride), 0);
        for (height, count) in heights(self.m) {
            for _ in 0..count {
                // SAFETY: the tiles lie within m × n.
                unsafe {
                    let from =
                        |tile| self.tiles(across, whole - tile, row, tile, tile_cols, tile_cols);
                    let paired =
                        if height <= 2 { kernels.run_pairs(height, &from(0), ahead) } else { 0 };
                    if paired < whole {
                        kernels.run_tiles(height, &from(paired), ahead);
                    }
                    if rest > 0 {
                        kernels.run_tiles(
                            height,
                            &self.tiles(across, 1, row, whole, rest, tile_cols),
                            ahead,
                        );
                    }
                }
                after_strip(row, height);
                row += height;
            }
        }
    }

    /// Computes a grid that is more than one tile high, while its first strip fills its B from `source`.
    ///
    /// # Safety
    /// The operands must be valid for m × n × k, A and `source` must have dense rows, and B must be room for dense panels.
    pub unsafe fn packing(&self, source: Strided<S>, kernels: &Kernels<S>, ahead: &mut Ahead) {
        let width = kernels.tile_cols;
        let (whole, rest) = (self.n >> width.trailing_zeros(), self.n & (width - 1));
        let across = Direction::Across(width as isize);
        let first = Tiles { b: source, ..self.tiles(across, whole, 0, 0, width, width) };
        let (a, output) = (self.a.from(TILE_ROWS, 0), self.output.from(TILE_ROWS, 0));
        // SAFETY: the caller's promise.
        unsafe {
            // It waits for the caches as it is, so it leaves prefetching to the other strips if there are enough.
            let mut nothing = Ahead::NOTHING;
            (kernels.packing_tiles)(
                &first,
                if self.m >= 5 * TILE_ROWS { &mut nothing } else { ahead },
            );
            if rest > 0 {
                let last = self.tiles(across, 1, 0, whole, rest, width);
                Matrix::of(source.from(0, whole * width)).pack(kernels, self.k, rest, last.b);
                kernels.run_tiles(TILE_ROWS, &last, ahead);
            }
            Self { m: self.m - TILE_ROWS, a, output, ..*self }.by_rows(kernels, ahead, |_, _| {});
        }
    }

    /// Computes it one column of tiles after another.
    ///
    /// # Safety
    /// The operands must be valid for m × n × k.
    #[inline]
    pub unsafe fn by_columns(&self, kernels: &Kernels<S>, ahead: &mut Ahead) {
        let (tile_cols, heights, mut tile) = (kernels.tile_cols, heights(self.m), 0);
        while tile * tile_cols < self.n {
            let (cols, mut row) = (tile_cols.min(self.n - tile * tile_cols), 0);
            for (height, count) in heights {
                if count > 0 {
                    // SAFETY: the tiles lie within m × n.
                    unsafe {
                        kernels.run_tiles(
                            height,
                            &self.tiles(Direction::Down, count, row, tile, cols, tile_cols),
                            ahead,
                        )
                    };
                }
                row += height * count;
            }
            tile += 1;
        }
    }
}
