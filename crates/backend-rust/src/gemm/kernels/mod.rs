//! The inner loops of gemm, and the record through which the drivers call them.
//!
//! The record's methods are safe: they check the shapes and types of their matrices, which know their extents.

mod axpys;
mod dots;
mod factors;
mod finish;
mod formats;
mod grid;
mod int8;
mod lookahead;
mod operands;
mod patches;
mod quantised;
mod small;
mod table;
mod tile;
mod tiling;

pub(crate) use finish::{Finish, finish};
pub(super) use formats::{GROUP, PANEL};
pub(super) use grid::RawPanels;
pub(super) use int8::{Ahead, Rounded};
pub(super) use lookahead::{CACHE_LINE, Lookahead};
pub(crate) use patches::{PatchTiles, Patches, Row, Run};
use polyblas_backend::exhaustive::Float;
pub(super) use quantised::Int8;
pub(crate) use small::{Small, small};
pub(super) use tile::GROUP_COLS;
pub(super) use tiling::Prefetch;

use self::operands::Operands;
use self::table::{MOST_ROWS, MR, Table};
use super::matrix::{Buffer, Matrix, MatrixMut, bytes, size};
use super::product::Output;
use crate::caches::Caches;
use crate::simd::Vector;
use crate::simd::bf16_pairs::Bf16Pairs;

/// The kernels for one instruction set and pair of operand types, with their tile, blocks and packing. Holding one proves
/// that the CPU can run them.
#[derive(Clone, Copy)]
pub(crate) struct KernelRecord {
    table: &'static Table,
    blocks: Option<quantised::BlockKernels>,
    pub(super) caches: Caches,
    /// The type of the sums, and of packed factors.
    pub(super) scalar: Float,
    pub(super) lanes: usize,
    /// The rows and columns of a whole tile.
    pub(super) mr: usize,
    pub(super) nr: usize,
    /// The steps of k that one lane of a packed factor holds.
    pub(super) kr: usize,
    /// The steps of k in a block: MR rows of A stay in any L1 cache while B streams through it. It sets the order of
    /// sums, so it does not follow the caches.
    pub(super) kc: usize,
}

impl KernelRecord {
    /// For factors of `V`'s scalar, and halves that are widened to it.
    ///
    /// # Safety
    /// The CPU must have `V`.
    pub unsafe fn widening<V: Vector>() -> Self {
        Self::new(const { &Table::widening::<V>() })
    }

    /// For two factors of bf16, which are multiplied in pairs.
    ///
    /// # Safety
    /// The CPU must have `P`.
    #[cfg_attr(not(any(test, target_arch = "x86_64")), allow(dead_code))]
    pub unsafe fn pairing<P: Bf16Pairs>() -> Self {
        Self::new(const { &Table::pairing::<P>() })
    }

    fn new(table: &'static Table) -> Self {
        let (&Table { scalar, lanes, nr, .. }, caches) = (table, Caches::of_this_cpu());
        let kr = if table.pack_pairs.is_some() { 2 } else { 1 };
        Self { table, blocks: None, caches, scalar, lanes, mr: MR, nr, kr, kc: 256 * kr }
    }

    /// Whether its tiles are four vectors wide, not two.
    #[inline]
    pub(super) fn is_wide(&self) -> bool {
        self.nr == 4 * self.lanes
    }

    /// The lanes that hold so many steps of k.
    #[inline]
    pub(super) fn packed_len(&self, steps: usize) -> usize {
        (steps + self.kr - 1) >> (self.kr - 1)
    }

    /// The bytes of a packed row of A, or column of B.
    #[inline]
    pub(super) fn packed_bytes(&self, steps: usize) -> usize {
        bytes(self.scalar, self.packed_len(steps).max(1), 1)
    }

    /// How many bytes ahead a kernel that waits for memory asks for each of its streams.
    pub(super) fn stream_lead(&self) -> isize {
        (8 * self.lanes * size(self.scalar)) as isize
    }

    /// The vectors, and the tiles, that hold so many columns.
    #[inline]
    pub(super) fn vectors(&self, cols: usize) -> usize {
        (cols + self.lanes - 1) >> self.lanes.trailing_zeros()
    }

    #[inline]
    pub(super) fn panels(&self, cols: usize) -> usize {
        (cols + self.nr - 1) >> self.nr.trailing_zeros()
    }

    /// The strips of tiles over a C of the scalar type.
    #[inline]
    pub(super) fn strips(&self, rows: usize, cols: usize) -> usize {
        match self.tile_rows(self.scalar, cols) {
            MR => rows.div_ceil(MR),
            _ => rows.div_ceil(MOST_ROWS),
        }
    }

    /// NC: the columns of a block of B that stays in half of the L2 cache while strips of A pass.
    pub(super) fn nc(&self, steps: usize) -> usize {
        (self.caches.l2 * 15 / 32 / self.packed_bytes(steps)).min(4096)
    }

    /// MC: the rows of A that stay in the L3 cache while blocks of B pass. Each is a page of A and of C in the TLB.
    pub(super) fn mc(&self, steps: usize) -> usize {
        ((self.caches.l3 / 8).min(3 << 20) / self.packed_bytes(steps)).min(180 * self.mr)
    }

    /// How many of B's first columns tiles can read in place. Halves have kernels only for whole tiles and lanes.
    #[inline]
    pub(super) fn cols_in_place(&self, float: Float, rows: usize, cols: usize) -> usize {
        match float == self.scalar {
            true => cols,
            false => match self.table.format(float).readers.tiles[0].last() {
                Some(narrowest) if rows & (self.kr - 1) == 0 => cols & !(narrowest.cols - 1),
                _ => 0,
            },
        }
    }

    /// Whether it has [`Self::tiles_that_pack`] for a B of this type.
    #[inline]
    pub(super) fn packs_as_it_reads(&self, float: Float) -> bool {
        self.table.format(float).readers.packing.is_some()
    }

    /// The columns of the widest tile of so many rows.
    pub(super) fn tile_cols(&self, rows: usize) -> usize {
        self.table.row_tiles[rows.clamp(1, MR) - 1].len() * self.lanes
    }

    /// The rows of the highest tile for a B of so many columns of this type.
    #[inline]
    pub(super) fn tile_rows(&self, float: Float, cols: usize) -> usize {
        let fits = cols <= self.table.row_tiles[MOST_ROWS - 1].len() * self.lanes;
        if fits && float == self.scalar { MOST_ROWS } else { MR }
    }

    /// Whether it has [`Self::cached_tiles`].
    #[inline]
    pub(super) fn has_cached_tiles(&self) -> bool {
        self.table.cached_tiles.is_some()
    }

    /// Whether it has [`Self::axpys`] for a B of this type.
    #[inline]
    pub(super) fn has_axpys(&self, float: Float) -> bool {
        self.table.format(float).readers.axpys.is_some()
    }

    /// The most rows of [`Self::dots`] on a B of this type, which may be 0.
    #[inline]
    pub(super) fn dot_rows(&self, float: Float) -> usize {
        self.table.format(float).readers.dots.len()
    }

    /// The columns that it takes at a time for so many rows.
    #[inline]
    pub(super) fn dot_cols(&self, float: Float, rows: usize) -> usize {
        self.table.format(float).readers.dots[rows - 1].cols
    }

    /// The rows that [`Self::interleaved_dots`] would compute for the sake of these, if it can.
    pub(super) fn interleaved_rows(&self, rows: usize) -> Option<usize> {
        self.table.interleaved.iter().map(|kernel| kernel.rows).find(|&most| most >= rows)
    }

    /// How many times the tiles of an m × n × k product advance the lookahead.
    #[inline]
    pub(super) fn lookahead_calls(&self, [m, n, k]: [usize; 3]) -> usize {
        self.strips(m, n)
            * self.panels(n)
            * (self.packed_len(k) >> self.table.lookahead_every.trailing_zeros())
    }

    /// Copies a matrix to or from the scalar type. The two must not overlap.
    #[inline]
    pub(super) fn convert(&self, from: Matrix<'_>, to: MatrixMut<'_>) {
        assert!((from.rows, from.cols) == (to.rows, to.cols));
        let code = match to.float == self.scalar {
            true => self.table.format(from.float).load,
            false => {
                assert!(from.float == self.scalar);
                self.table.format(to.float).store
            }
        };
        if from.rows != 0 && from.cols != 0 {
            // SAFETY: the record proves the instruction set, and both have this shape and the code's types.
            unsafe { code(&from.raw(), &to.raw(), from.rows, from.cols) }
        }
    }

    /// Packs a factor, whose rows are the steps of k, into lanes.
    #[inline]
    pub(super) fn pack(&self, from: Matrix<'_>, to: MatrixMut<'_>) {
        let Some(code) = self.table.pack_pairs else { return self.convert(from, to) };
        assert!((self.packed_len(from.rows), from.cols) == (to.rows, to.cols));
        assert!((from.float, to.float) == (Float::Bf16, Float::F32));
        // SAFETY: the record proves the instruction set, and `to` has a lane for each pair of `from`.
        unsafe { code(&from.raw(), &to.raw(), from.rows, from.cols) }
    }

    /// Packs A into dense rows.
    #[inline]
    pub(super) fn pack_a<'a>(&self, a: Matrix<'_>, buffer: Buffer<'a>) -> Matrix<'a> {
        let packed = buffer.matrix(a.rows, self.packed_len(a.cols));
        self.pack(a.t(), packed.t());
        *packed
    }

    /// Checks that kernels may take these as the operands of one product.
    #[inline]
    fn assert_fit(
        &self,
        a: &Matrix<'_>,
        (rows, cols, float): (usize, usize, Float),
        c: &Matrix<'_>,
    ) {
        let lanes = if float == self.scalar { rows } else { self.packed_len(rows) };
        assert!((a.rows, a.cols, cols) == (c.rows, lanes, c.cols), "the shapes do not match");
        assert!(a.float == self.scalar && c.float == self.scalar, "A or C is not converted");
    }

    /// Whether [`Self::finish`] can read this bias.
    pub(super) fn reads_bias(&self, bias: &Matrix<'_>) -> bool {
        bias.float == self.scalar && matches!(bias.col_stride, 0 | 1)
    }

    /// Applies the bias and the activation, if there are any, to dense rows of C.
    #[inline]
    pub(super) fn finish(&self, Output { c, epilogue }: &Output<'_>) {
        if epilogue.only_scales() {
            return;
        }
        let (rows, cols, activation) = (c.rows, c.cols, epilogue.activation);
        assert!(c.float == self.scalar && c.has_dense_rows());
        let bias = epilogue.bias.map(|bias| {
            assert!((bias.rows, bias.cols) == (rows, cols) && self.reads_bias(&bias));
            bias.raw()
        });
        if cols != 0 {
            // SAFETY: the record proves the instruction set, and the shapes, types and strides are checked.
            unsafe {
                (self.table.finish)(&Finish {
                    rows,
                    cols,
                    sums: c.raw(),
                    c: c.raw(),
                    bias,
                    activation,
                })
            }
        }
    }
}
