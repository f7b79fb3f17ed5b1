//! The microkernel: a tile of C held in registers, with rows of B as vectors and elements of A broadcast.

use num_traits::{One, Zero};

use super::Output;
use crate::block::Strided;
use crate::simd::{Vector, opaque, opaque_offset};

/// The columns of B that are always adjacent. A tile that is wider finds the next ones `group_stride` further on.
pub(crate) const GROUP_COLS: usize = 16;

/// How a tile ends. Enums cannot be const parameters yet.
pub(super) type Edge = u8;
/// Its columns are whole vectors.
pub(super) const WHOLE: Edge = 0;
/// Its last vector is partial.
pub(super) const MASKED: Edge = 1;
/// Its last vector overlaps the one before, which is faster than a mask. B's rows must be dense throughout.
pub(super) const OVERLAPPED: Edge = 2;

/// The offsets of `ROWS` rows, of which those from `rows` on repeat the one before. They are opaque, or the compiler
/// walks from row to row with an addition before each load.
#[inline(always)]
fn row_offsets<const ROWS: usize>(stride: isize, rows: usize) -> [isize; ROWS] {
    let mut offsets = [0isize; ROWS];
    for row in 1..ROWS {
        offsets[row] =
            opaque_offset(offsets[row - 1].wrapping_add(if row < rows { stride } else { 0 }));
    }
    offsets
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

/// The sums of one tile. Every method needs the CPU to have `V`, and its operands to be valid for the tile.
pub(super) struct Tile<V: Vector, const ROWS: usize, const VECTORS: usize, const EDGE: Edge> {
    sums: [[V; VECTORS]; ROWS],
    cols: usize,
    tail: V::Tail,
}

/// Runs `$body` on each vector of a tile. The bounds are constants, so the loops unroll and the sums stay in registers.
macro_rules! each_sum {
    ($tile:ident, |$sum:ident, $row:pat_param, $vector:pat_param| $body:expr) => {
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                let ($sum, $row, $vector) = ($tile.sums[row][vector], row, vector);
                $tile.sums[row][vector] = $body;
            }
        }
    };
}

impl<V: Vector, const ROWS: usize, const VECTORS: usize, const EDGE: Edge>
    Tile<V, ROWS, VECTORS, EDGE>
{
    /// A tile of `cols` columns, which must need exactly `VECTORS` vectors.
    #[inline(always)]
    pub unsafe fn new(cols: usize) -> Self {
        let in_last = if EDGE == MASKED { cols - (VECTORS - 1) * V::LANES } else { V::LANES };
        // SAFETY: the caller's promise.
        unsafe { Self { sums: [[V::zero(); VECTORS]; ROWS], cols, tail: V::tail(in_last) } }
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

    /// Loads vector number `vector` of a row from `address`.
    #[inline(always)]
    unsafe fn load(&self, address: *const V::Scalar, vector: usize) -> V {
        // SAFETY: the caller's promise; the tail keeps the last vector within the tile.
        unsafe {
            if EDGE == MASKED && vector == VECTORS - 1 {
                V::load_tail(address, self.tail)
            } else {
                V::load(address)
            }
        }
    }

    /// Adds the product of one column of A, at `offsets` from the addresses `a`, and one row of B. Returns that row.
    #[inline(always)]
    pub unsafe fn step(
        &mut self,
        a: [*const V::Scalar; ROWS],
        offsets: [isize; ROWS],
        b: *const V::Scalar,
        group_stride: isize,
    ) -> [V; VECTORS] {
        // SAFETY: the caller's promise.
        unsafe {
            let mut b_row = [V::zero(); VECTORS];
            for (vector, value) in b_row.iter_mut().enumerate() {
                let col = self.col(vector);
                let (group, col) = if EDGE == OVERLAPPED {
                    (0, col)
                } else {
                    (col / GROUP_COLS, col % GROUP_COLS)
                };
                *value = self.load(b.offset(group as isize * group_stride + col as isize), vector);
            }
            each_sum!(self, |sum, row, vector| V::splat(*a[row].offset(offsets[row]))
                .mul_add(b_row[vector], sum));
            b_row
        }
    }

    /// Takes `k` steps along `rows` rows of A. Any further rows of the tile repeat the last.
    #[inline(always)]
    pub unsafe fn accumulate(
        &mut self,
        k: usize,
        a: Strided<V::Scalar>,
        rows: usize,
        b: Strided<V::Scalar>,
        group_stride: isize,
    ) {
        const UNROLL: usize = 4;
        let mut b_row = b.ptr.cast_const();
        macro_rules! step {
            ($a:expr, $offsets:expr) => {
                // SAFETY: the caller's promise; the steps add up to k.
                unsafe { self.step($a, $offsets, b_row, group_stride) };
                b_row = opaque(b_row.wrapping_offset(b.row_stride));
            };
        }
        if a.col_stride != 1 {
            let (mut a_col, offsets) = (a.ptr.cast_const(), row_offsets(a.row_stride, rows));
            for _ in 0..k {
                step!([a_col; ROWS], offsets);
                a_col = a_col.wrapping_offset(a.col_stride);
            }
            return;
        }
        let (mut a_rows, mut left) = (row_starts::<_, ROWS>(a, rows), k);
        while left >= UNROLL {
            for step in 0..UNROLL as isize {
                step!(a_rows, [step; ROWS]);
            }
            for row in &mut a_rows {
                *row = opaque(row.wrapping_add(UNROLL));
            }
            left -= UNROLL;
        }
        // Opaque, or the compiler unrolls this loop too, for no gain.
        for step in 0..opaque_offset(left as isize) {
            step!(a_rows, [step; ROWS]);
        }
    }

    /// Scales the sums, adds C and the bias, applies ReLU, and stores the tile at (`first_row`, `first_col`).
    /// Rows from `rows` on are left out, which a bias for each row does not allow.
    #[inline(always)]
    pub unsafe fn write(
        mut self,
        output: &Output<V::Scalar>,
        first_row: usize,
        first_col: usize,
        rows: usize,
    ) {
        let c = row_starts::<_, ROWS>(
            Strided { col_stride: 1, ..output.c }.from(first_row, first_col),
            rows,
        );
        // SAFETY: the caller's promise; C is read only if beta is not zero, and a bias only if there is one.
        unsafe {
            if !output.alpha.is_one() {
                let alpha = V::splat(output.alpha);
                each_sum!(self, |sum, _, _| sum.mul(alpha));
            }
            if !output.beta.is_zero() {
                let beta = V::splat(output.beta);
                each_sum!(self, |sum, row, vector| self
                    .load(c[row].add(self.col(vector)), vector)
                    .mul_add(beta, sum));
            }
            if let Some(bias) = output.bias {
                let bias = bias.from(first_row, first_col);
                if bias.col_stride == 0 {
                    each_sum!(self, |sum, row, _| sum.add(V::splat(*bias.at(row, 0))));
                } else {
                    each_sum!(self, |sum, _, vector| sum
                        .add(self.load(bias.ptr.add(self.col(vector)), vector)));
                }
            }
            if output.relu {
                each_sum!(self, |sum, _, _| V::zero().max(sum));
            }
            for (row, start) in c.into_iter().enumerate() {
                if row == rows {
                    break;
                }
                for vector in 0..VECTORS {
                    let (sum, to) =
                        (self.sums[row][vector], start.add(self.col(vector)).cast_mut());
                    if EDGE == MASKED && vector == VECTORS - 1 {
                        sum.store_tail(to, self.tail)
                    } else {
                        sum.store(to)
                    }
                }
            }
        }
    }
}
