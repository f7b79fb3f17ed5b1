//! The inner loops of gemm, and the record through which the drivers call them.
//!
//! The record's methods are safe: they check the shapes and types of their matrices, which know their extents.

mod axpys;
mod dots;
mod factors;
mod finish;
mod grid;
mod lookahead;
mod small;
mod table;
mod tile;

pub(super) use grid::RawPanels;
pub(super) use lookahead::{CACHE_LINE, Lookahead};
use polyblas_backend::exhaustive::Float;
pub(crate) use small::{Small, small};
pub(super) use tile::GROUP_COLS;

use self::finish::Finish;
use self::grid::{Grid, PANEL_LEAD};
use self::table::{MOST_ROWS, MR, Table, TileCode};
use super::matrix::{Buffer, Matrix, MatrixMut, bytes, size};
use super::panels::{Panels, PanelsMut};
use super::product::Output;
use crate::block::Strided;
use crate::caches::Caches;
use crate::simd::Vector;
use crate::simd::bf16_pairs::Bf16Pairs;

/// The kernels for one instruction set and pair of operand types, with their tile, blocks and packing. Holding one proves
/// that the CPU can run them.
#[derive(Clone, Copy)]
pub(crate) struct KernelRecord {
    table: &'static Table,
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

/// `C = alpha·A·B + beta·C`, for the kernels that read a matrix B in place.
struct Operands {
    m: usize,
    n: usize,
    /// In elements of B.
    k: usize,
    a: Strided<u8>,
    b: Strided<u8>,
    c: Strided<u8>,
    alpha: f64,
    beta: f64,
    /// How many bytes ahead to prefetch in each stream of B, if at all.
    lead: Option<isize>,
    /// Where interleaved inner products copy A to.
    scratch: *mut u8,
}

/// What tiles prefetch as they run.
pub(super) struct Prefetch {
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
        Self { table, caches, scalar, lanes, mr: MR, nr, kr, kc: 256 * kr }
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
    pub(super) fn tiles(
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
    pub(super) fn tiles_that_pack(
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

    #[inline]
    fn operands(&self, a: &Matrix<'_>, b: &Matrix<'_>, output: &Output<'_>) -> Operands {
        self.assert_fit(a, (b.rows, b.cols, b.float), &output.c);
        Operands {
            m: a.rows,
            n: b.cols,
            k: b.rows,
            a: a.raw(),
            b: b.raw(),
            c: output.c.raw(),
            alpha: output.epilogue.alpha,
            beta: output.epilogue.beta,
            lead: None,
            scratch: std::ptr::null_mut(),
        }
    }

    /// As [`Self::tiles`] on a matrix of the scalar type, one strip of B after another, with no prefetching.
    pub(super) fn cached_tiles(&self, a: Matrix<'_>, b: Matrix<'_>, output: &Output<'_>) {
        assert!(b.has_dense_rows() && b.float == self.scalar && output.c.has_dense_rows());
        assert!(a.has_dense_rows() || a.has_dense_cols());
        let code = self.table.cached_tiles.expect("the caller has asked");
        // SAFETY: the record proves the instruction set, and the shapes, types and strides are checked.
        unsafe { code(&self.operands(&a, &b, output)) }
    }

    /// `C = alpha·A·B + beta·C` by adding up dense rows of B into dense rows of C. It prefetches each `lead` bytes ahead.
    pub(super) fn axpys(
        &self,
        a: Matrix<'_>,
        b: Matrix<'_>,
        output: &Output<'_>,
        lead: Option<isize>,
    ) {
        assert!(b.has_dense_rows() && output.c.has_dense_rows() && b.rows != 0);
        let job = Operands { lead, ..self.operands(&a, &b, output) };
        let code = self.table.format(b.float).readers.axpys.expect("the caller has asked");
        // SAFETY: the record proves the instruction set, and the shapes, types and strides are checked.
        unsafe { code(&job) }
    }

    /// `C = alpha·A·B + beta·C` by inner products, for up to [`Self::dot_rows`] dense rows of A and dense columns of B.
    /// It prefetches each column `lead` bytes ahead.
    #[inline]
    pub(super) fn dots(
        &self,
        a: Matrix<'_>,
        b: Matrix<'_>,
        output: &Output<'_>,
        lead: Option<isize>,
    ) {
        assert!(a.has_dense_rows() && b.has_dense_cols());
        let job = Operands { lead, ..self.operands(&a, &b, output) };
        // SAFETY: the record proves the instruction set, the operands are checked, and the kernel is for these rows.
        unsafe { (self.table.format(b.float).readers.dots[a.rows - 1].code)(&job) }
    }

    /// As [`Self::dots`], on a B of the scalar type, by the kernel for exactly `rows` [rows](Self::interleaved_rows). A may
    /// have fewer. The buffer must hold `rows` × k.
    pub(super) fn interleaved_dots(
        &self,
        a: Matrix<'_>,
        b: Matrix<'_>,
        output: &Output<'_>,
        rows: usize,
        buffer: Buffer<'_>,
    ) {
        let scratch = buffer.with_row_len(rows, a.cols, a.cols);
        let job = Operands { scratch: scratch.raw().ptr, ..self.operands(&a, &b, output) };
        assert!(a.has_dense_rows() && b.has_dense_cols());
        assert!(
            (1..=rows).contains(&a.rows) && b.float == self.scalar && scratch.float == self.scalar
        );
        let kernel = self.table.interleaved.iter().find(|kernel| kernel.rows == rows);
        // SAFETY: the record proves the instruction set, the operands are checked, and the scratch holds the kernel's rows.
        unsafe { (kernel.expect("the caller has asked").code)(&job) }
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
            unsafe { (self.table.finish)(&Finish { rows, cols, c: c.raw(), bias, activation }) }
        }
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
fn heights(m: usize, most: usize) -> [(usize, usize); 2] {
    let tiles = if most == MR { m.div_ceil(MR) } else { m.div_ceil(MOST_ROWS) };
    let short_by = tiles * most - m;
    if short_by <= tiles {
        return [(most, tiles - short_by), (most - 1, short_by)];
    }
    // Only m < 42 gets here, for which bytes divide faster.
    let (height, taller) = (usize::from(m as u8 / tiles as u8), usize::from(m as u8 % tiles as u8));
    [(height + 1, taller), (height, tiles - taller)]
}
