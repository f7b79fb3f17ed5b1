//! The microkernel: a tile of C held in registers, with rows of B as vectors and elements of A broadcast.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use polyblas_backend::Scalar;

use super::CACHE_LINE;
use super::factors::Factors;
use crate::block::Strided;
use crate::simd::{Vector, count_down, opaque, opaque_offset, prefetch};

/// The columns of B that are always adjacent. A tile that is wider finds the next ones `group_stride` further on.
pub(in crate::gemm) const GROUP_COLS: usize = 16;

/// How a tile ends. Enums cannot be const parameters yet.
pub(super) type Edge = u8;
/// Its columns are whole vectors.
pub(super) const WHOLE: Edge = 0;
/// Its last vector is partial.
pub(super) const MASKED: Edge = 1;
/// Its last vector overlaps the one before, which is faster than a mask. Its own columns must be adjacent.
pub(super) const OVERLAPPED: Edge = 2;

/// The offsets of `ROWS` rows. They are opaque, or the compiler walks from row to row with an addition before each load.
#[inline(always)]
pub(super) fn row_offsets<const ROWS: usize>(stride: isize) -> [isize; ROWS] {
    let mut offsets = [0isize; ROWS];
    for row in 1..ROWS {
        offsets[row] = opaque_offset(offsets[row - 1].wrapping_add(stride));
    }
    offsets
}

/// Whether it has the registers for tiles of four vectors, not two.
pub(super) const fn is_wide<V: Vector>() -> bool {
    V::REGISTERS >= 32
}

/// A cursor over the columns of `ROWS` rows of A.
pub(super) struct Column<S, const ROWS: usize> {
    /// The first row, and the one at [`Self::HALF`].
    starts: [*const S; 2],
    offsets: [isize; ROWS],
    stride: isize,
    is_dense: bool,
}

impl<S, const ROWS: usize> Column<S, ROWS> {
    /// The two halves of a high tile share their offsets, which leaves registers for B.
    const HALF: usize = if ROWS > 4 { ROWS.div_ceil(2) } else { ROWS };

    #[inline(always)]
    pub fn strided(a: Strided<S>) -> Self {
        let starts = [a.ptr.cast_const(), a.at(Self::HALF, 0).cast_const()];
        Self { starts, offsets: row_offsets(a.row_stride), stride: a.col_stride, is_dense: false }
    }

    /// On a Zen core that another thread shares, loads at constant offsets make a tile a tenth faster than loads through an
    /// index register.
    #[inline(always)]
    pub fn dense(a: Strided<S>) -> Self {
        let mut offsets = [0; ROWS];
        for row in 0..ROWS {
            offsets[row] = row as isize;
        }
        Self { starts: [a.ptr.cast_const(); 2], offsets, stride: a.col_stride, is_dense: true }
    }

    /// As [`Tile::step`] takes them.
    #[inline(always)]
    pub fn addresses(&self) -> ([*const S; ROWS], [isize; ROWS]) {
        let (mut starts, mut offsets) = ([self.starts[0]; ROWS], self.offsets);
        if !self.is_dense {
            for row in Self::HALF..ROWS {
                (starts[row], offsets[row]) = (self.starts[1], self.offsets[row - Self::HALF]);
            }
        }
        (starts, offsets)
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.starts = [
            opaque(self.starts[0].wrapping_offset(self.stride)),
            opaque(self.starts[1].wrapping_offset(self.stride)),
        ];
    }
}

/// The addresses of `ROWS` rows, of which those from `rows` on repeat the one before.
#[inline(always)]
pub(super) fn row_starts<S, const ROWS: usize>(
    matrix: Strided<S>,
    rows: usize,
) -> [*const S; ROWS] {
    let mut starts = [matrix.ptr.cast_const(); ROWS];
    for row in 1..ROWS {
        let stride = if row < rows { matrix.row_stride } else { 0 };
        starts[row] = opaque(starts[row - 1].wrapping_offset(stride));
    }
    starts
}

/// The offsets of the [groups](GROUP_COLS) of the widest tile, in a row of B.
pub(super) type Groups = [isize; 8];

/// Those of a dense row.
pub(super) const ADJACENT: Groups = [0, 16, 32, 48, 64, 80, 96, 112];

/// The registers that a tile of `a` × `b` sums leaves free, while it holds its shorter side and one vector of the other.
pub(super) const fn spare<V: Vector>(a: usize, b: usize) -> usize {
    V::REGISTERS.saturating_sub(a * b + if a < b { a } else { b } + 1)
}

/// A sum of a tile of `A` × `B` sums, [pinned](Vector::pinned) if registers are short.
#[inline(always)]
pub(super) fn pinned<V: Vector, const A: usize, const B: usize>(sum: V) -> V {
    if const { spare::<V>(A, B) <= 1 } { sum.pinned() } else { sum }
}

/// Alpha and beta, and whether they are other than 1 and 0.
#[derive(Clone, Copy)]
pub(super) struct Scaling<S> {
    pub alpha: S,
    pub beta: S,
    pub has_alpha: bool,
    pub has_beta: bool,
}

impl<S: Scalar> Scaling<S> {
    #[inline(always)]
    pub fn new(alpha: S, beta: S) -> Self {
        Self { alpha, beta, has_alpha: !alpha.is_one(), has_beta: !beta.is_zero() }
    }

    #[inline(always)]
    pub fn of_f64(alpha: f64, beta: f64) -> Self {
        Self::new(S::from_f64(alpha), S::from_f64(beta))
    }
}

/// The sums of one tile. Each is one chain along k, whatever the tile's shape, so all tiles give the same bits.
///
/// Every method needs the CPU to have its instruction set, and the operands to be valid for the tile.
pub(super) struct Tile<V: Vector, const ROWS: usize, const VECTORS: usize, const EDGE: Edge> {
    sums: [[V; VECTORS]; ROWS],
    cols: usize,
    /// Where an overlapped last vector lies in a row of B.
    last_offset: isize,
    groups: Groups,
    tail: V::Tail,
}

impl<V: Vector, const ROWS: usize, const VECTORS: usize, const EDGE: Edge>
    Tile<V, ROWS, VECTORS, EDGE>
{
    /// A tile of `cols` columns, which must need exactly `VECTORS` vectors.
    #[inline(always)]
    pub unsafe fn new(cols: usize, groups: Groups, last_offset: isize) -> Self {
        let in_last = if EDGE == MASKED { cols - (VECTORS - 1) * V::LANES } else { V::LANES };
        // SAFETY: the CPU has `V`, and the last vector has 1 to `LANES` columns.
        unsafe {
            Self {
                sums: [[V::zero(); VECTORS]; ROWS],
                cols,
                last_offset,
                groups,
                tail: V::tail(in_last),
            }
        }
    }

    /// The first column of a vector.
    #[inline(always)]
    fn col(&self, vector: usize) -> usize {
        if EDGE == OVERLAPPED && vector == VECTORS - 1 {
            self.cols - V::LANES
        } else {
            vector * V::LANES
        }
    }

    /// Where a vector lies in a row of B.
    #[inline(always)]
    fn offset(&self, vector: usize) -> isize {
        let col = vector * V::LANES;
        match const { EDGE == OVERLAPPED } && vector == VECTORS - 1 {
            true => self.last_offset,
            false => self.groups[col / GROUP_COLS] + (col % GROUP_COLS) as isize,
        }
    }

    /// Asks for the tile's cache lines of a row of B.
    #[inline(always)]
    pub fn prefetch<E>(&self, row: *const E) {
        let cols_per_line = (CACHE_LINE / size_of::<E>()).min(GROUP_COLS);
        for vector in 0..VECTORS {
            if (vector * V::LANES).is_multiple_of(cols_per_line) {
                prefetch(row.wrapping_offset(self.offset(vector)));
            }
        }
    }

    /// Adds the product of one column of A, at `offsets` from the addresses `a`, and the row of B at `b`. Returns that row.
    #[inline(always)]
    pub unsafe fn step<F: Factors<Vector = V>>(
        &mut self,
        (a, offsets): ([*const V::Scalar; ROWS], [isize; ROWS]),
        b: *const F::Stored,
        row_stride: isize,
    ) -> [V; VECTORS] {
        const { assert!(EDGE != MASKED || size_of::<F::Stored>() == size_of::<V::Scalar>()) };
        // SAFETY: the column and the row are the tile's. The tail keeps a partial vector, of scalars, within the row.
        unsafe {
            let (mut a_col, mut b_row) = ([V::zero(); ROWS], [V::zero(); VECTORS]);
            // The shorter side is held in registers.
            if const { ROWS < VECTORS } {
                for row in 0..ROWS {
                    a_col[row] = V::splat(*a[row].offset(offsets[row]));
                }
            }
            for vector in 0..VECTORS {
                let from = b.offset(self.offset(vector));
                b_row[vector] = match const { EDGE == MASKED } && vector == VECTORS - 1 {
                    true => V::load_tail(from.cast(), self.tail),
                    false => F::load_row(from, row_stride, const { spare::<V>(ROWS, VECTORS) }),
                };
                if const { ROWS < VECTORS } {
                    for row in 0..ROWS {
                        let sum = &mut self.sums[row][vector];
                        *sum =
                            pinned::<V, ROWS, VECTORS>(F::mul_add(a_col[row], b_row[vector], *sum));
                    }
                }
            }
            if const { ROWS >= VECTORS } {
                for row in 0..ROWS {
                    let factor = V::splat(*a[row].offset(offsets[row]));
                    for vector in 0..VECTORS {
                        let sum = &mut self.sums[row][vector];
                        *sum = pinned::<V, ROWS, VECTORS>(F::mul_add(factor, b_row[vector], *sum));
                    }
                }
            }
            b_row
        }
    }

    /// Takes `k` steps, for a B in the L1 cache.
    #[inline(always)]
    pub unsafe fn walk<F: Factors<Vector = V>>(
        &mut self,
        mut k: usize,
        mut a: Column<V::Scalar, ROWS>,
        b: Strided<F::Stored>,
    ) {
        let mut b_row = b.ptr.cast_const();
        while k != 0 {
            // SAFETY: this is one of the k steps.
            unsafe { self.step::<F>(a.addresses(), b_row, b.row_stride) };
            b_row = opaque(b_row.wrapping_offset(b.row_stride));
            a.advance();
            k = count_down(k, 1);
        }
    }

    /// As [`Self::walk`], unrolled along dense rows of A.
    #[inline(always)]
    pub unsafe fn walk_rows<F: Factors<Vector = V>>(
        &mut self,
        k: usize,
        a: Strided<V::Scalar>,
        b: Strided<F::Stored>,
    ) {
        const UNROLL: usize = 4;
        let (mut a_rows, mut b_row, mut left) = (row_starts(a, ROWS), b.ptr.cast_const(), k);
        macro_rules! step {
            ($step:expr) => {
                // SAFETY: the steps add up to k.
                unsafe { self.step::<F>((a_rows, [$step; ROWS]), b_row, b.row_stride) };
                b_row = opaque(b_row.wrapping_offset(b.row_stride));
            };
        }
        while left >= UNROLL {
            step!(0);
            step!(1);
            step!(2);
            step!(3);
            for row in 0..ROWS {
                a_rows[row] = opaque(a_rows[row].wrapping_add(UNROLL));
            }
            left = count_down(left, UNROLL);
        }
        let mut step = 0;
        while step != left as isize {
            step!(step);
            step = opaque_offset(step) + 1;
        }
    }

    /// Stores `alpha·sums + beta·C` to `c`, whose rows are dense.
    #[inline(always)]
    pub unsafe fn write(self, c: Strided<V::Scalar>, scaling: &Scaling<V::Scalar>) {
        // SAFETY: these are the tile's rows.
        unsafe { self.write_rows(row_starts(c, ROWS), scaling) }
    }

    /// As [`Self::write`], with the address of each row.
    #[inline(always)]
    pub unsafe fn write_rows(mut self, c: [*const V::Scalar; ROWS], scaling: &Scaling<V::Scalar>) {
        let is_partial = |vector| EDGE == MASKED && vector == VECTORS - 1;
        // SAFETY: the addresses are those of the tile's rows, and the tail keeps a partial vector within its columns.
        unsafe {
            if scaling.has_alpha {
                let alpha = V::splat(scaling.alpha);
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        self.sums[row][vector] = self.sums[row][vector].mul(alpha);
                    }
                }
            }
            if scaling.has_beta {
                let beta = V::splat(scaling.beta);
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        let from = c[row].add(self.col(vector));
                        let old = match is_partial(vector) {
                            true => V::load_tail(from, self.tail),
                            false => V::load(from),
                        };
                        self.sums[row][vector] = old.mul_add(beta, self.sums[row][vector]);
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let (sum, to) =
                        (self.sums[row][vector], c[row].add(self.col(vector)).cast_mut());
                    if is_partial(vector) { sum.store_tail(to, self.tail) } else { sum.store(to) }
                }
            }
        }
    }
}
