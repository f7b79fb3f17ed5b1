//! Products so small that choosing a path or taking scratch would take as long as they do.
//!
//! C is cut into strips of one to three vectors. Each kind of strip is a short function of its own, so that a call pays
//! for no set-up but its own. A tile that overhangs C repeats its last row, which costs nothing: a lower tile would
//! only wait for its sums.

use std::mem::MaybeUninit;

use super::factors::Widened;
use super::tile::{
    ADJACENT, Edge, GROUP_COLS, MASKED, OVERLAPPED, Scaling, Tile, WHOLE, adjacent_rows,
    row_offsets,
};
use crate::block::{Strided, copy_block};
use crate::caches::Caches;
use crate::simd::Vector;

/// The most bytes of a B that is copied to the stack because its rows are not dense.
const STACKED_BYTES: usize = 16 << 10;

/// `C = alpha·A·B + beta·C`
#[derive(Clone, Copy)]
pub(crate) struct Small<S> {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a: Strided<S>,
    pub b: Strided<S>,
    pub c: Strided<S>,
    pub alpha: S,
    pub beta: S,
}

impl<S: Copy> Small<S> {
    /// `Cᵀ = Bᵀ·Aᵀ`
    #[inline(always)]
    pub fn t(self) -> Self {
        Self { m: self.n, n: self.m, a: self.b.t(), b: self.a.t(), c: self.c.t(), ..self }
    }

    /// Whether [`small`] can run it, and is the fastest way to: B stays in the L1 cache, and is not copied for the
    /// sake of a row or two.
    #[inline(always)]
    pub fn is_suited(&self) -> bool {
        let Self { m, n, k, .. } = *self;
        let is_a_dense = self.a.col_stride == 1 || self.a.row_stride == 1 || m == 1;
        if (m | n | k) >= 128 || self.c.col_stride != 1 || !is_a_dense {
            return false;
        }
        match self.b.col_stride {
            1 => n * k * size_of::<S>() <= Caches::TYPICAL.l1,
            _ => {
                n.next_multiple_of(GROUP_COLS) * k * size_of::<S>() <= STACKED_BYTES
                    && (m > 4 || k < 32)
            }
        }
    }
}

/// # Safety
/// The CPU must have `V`. The operands must be valid for m × n × k, and the product be [suited](Small::is_suited) or
/// some rows of one that is.
#[inline(always)]
pub(crate) unsafe fn small<V: Vector>(product: &Small<V::Scalar>) {
    // SAFETY: the operands are valid, and each arm takes all n columns from dense rows of B.
    unsafe {
        if product.b.col_stride != 1 {
            with_stacked_b::<V>(product);
        } else if product.n == V::LANES / 2 {
            strip::<V, 4, 1, MASKED, true>(product, 0);
        } else if product.n == V::LANES {
            strip::<V, 8, 1, WHOLE, false>(product, 0);
        } else {
            strips::<V>(product);
        }
    }
}

/// # Safety
/// As for [`small`].
#[inline(never)]
unsafe fn with_stacked_b<V: Vector>(product: &Small<V::Scalar>) {
    #[repr(align(64))]
    struct Aligned(MaybeUninit<[u8; STACKED_BYTES]>);
    let mut stack = Aligned(MaybeUninit::uninit());
    let b = Strided::row_major(stack.0.as_mut_ptr().cast(), product.n.next_multiple_of(GROUP_COLS));
    // SAFETY: a suited B fits the array, and tiles read only the elements that were copied.
    unsafe {
        copy_block::<V, V::Scalar, V::Scalar>(&product.b, &b, product.k, product.n);
        strips::<V>(&Small { b, ..*product });
    }
}

/// # Safety
/// As for [`small`], with dense rows in B.
#[inline(never)]
unsafe fn strips<V: Vector>(product: &Small<V::Scalar>) {
    let mut col = 0;
    // SAFETY: the operands are valid, and each strip ends at or before n.
    unsafe {
        while product.n - col > 3 * V::LANES || product.n - col == 2 * V::LANES {
            strip::<V, 6, 2, WHOLE, false>(product, col);
            col += 2 * V::LANES;
        }
        match (product.n - col).div_ceil(V::LANES) {
            0 => {}
            1 => strip::<V, 8, 1, MASKED, false>(product, col),
            2 => strip::<V, 6, 2, OVERLAPPED, false>(product, col),
            // Twelve sums and three vectors of B leave too few of 16 registers, and the compiler spills.
            _ if const { V::REGISTERS < 32 } => strip::<V, 3, 3, OVERLAPPED, false>(product, col),
            _ => strip::<V, 6, 3, OVERLAPPED, false>(product, col),
        }
    }
}

/// Computes all the rows of `VECTORS` vectors of columns, from `col` on. `HALF` says that they are half a vector.
///
/// # Safety
/// As for [`strips`], and the strip must end at or before n.
#[inline(always)]
unsafe fn strip<
    V: Vector,
    const ROWS: usize,
    const VECTORS: usize,
    const EDGE: Edge,
    const HALF: bool,
>(
    product: &Small<V::Scalar>,
    col: usize,
) {
    // SAFETY: the CPU has `V`, and tiles read and write no row past m.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let cols = if HALF { V::LANES / 2 } else { product.n - col };
                macro_rules! tile {
                    ($height:tt, $row:expr) => {
                        tile::<V, $height, VECTORS, EDGE, true>(product, $row, $height, col, cols)
                    };
                    ($height:tt, $row:expr, $rows:expr) => {
                        tile::<V, $height, VECTORS, EDGE, false>(product, $row, $rows, col, cols)
                    };
                }
                let mut row = 0;
                // Seven or eight rows are two tiles of four, rather than one of six and one nearly empty.
                while product.m - row >= ROWS && (ROWS != 6 || !matches!(product.m - row, 7 | 8)) {
                    tile!(ROWS, row);
                    row += ROWS;
                }
                while row < product.m {
                    let rows = product.m - row;
                    if const { ROWS < 4 } {
                        tile!(ROWS, row, rows);
                    } else if const { ROWS == 6 } && rows == 5 {
                        tile!(5, row);
                        break;
                    } else {
                        tile!(4, row, rows.min(4));
                    }
                    row += 4;
                }
            },
        );
    }
}

/// # Safety
/// As for [`strip`], for `rows` rows from `row` on.
#[inline(always)]
unsafe fn tile<
    V: Vector,
    const ROWS: usize,
    const VECTORS: usize,
    const EDGE: Edge,
    const IS_WHOLE: bool,
>(
    product: &Small<V::Scalar>,
    row: usize,
    rows: usize,
    col: usize,
    cols: usize,
) {
    // SAFETY: these rows and columns lie within the operands, and B and C have dense rows.
    unsafe {
        let mut tile =
            Tile::<V, ROWS, VECTORS, EDGE>::new(cols, ADJACENT, cols as isize - V::LANES as isize);
        let b = Strided { ptr: product.b.ptr.add(col), ..product.b };
        let a = product.a.from(row, 0);
        if a.col_stride == 1 {
            tile.walk_rows::<Widened<V, V::Scalar>>(product.k, a, rows, b);
        } else {
            let offsets = if IS_WHOLE { adjacent_rows() } else { row_offsets(a.row_stride, rows) };
            tile.walk::<Widened<V, V::Scalar>>(product.k, a, offsets, b);
        }
        let c = Strided { col_stride: 1, ..product.c }.from(row, col);
        tile.write(c, rows, &Scaling::new(product.alpha, product.beta));
    }
}
