//! Products so small that choosing a path or taking scratch would take as long as they do.
//!
//! Each shape of tile is a short function of its own, so that a call pays for no set-up but its own.

use std::mem::MaybeUninit;

use polyblas_backend::Scalar;

use super::Operands;
use super::factors::Widened;
use super::grid::{COLUMNS, STRIDED, UNROLLED, Walk};
use super::tile::{ADJACENT, Column, Edge, GROUP_COLS, MASKED, OVERLAPPED, Scaling, Tile, is_wide};
use crate::block::{Strided, copy_block};
use crate::caches::Caches;
use crate::simd::{Vector, opaque, opaque_offset};

/// The most bytes of a B that is copied to the stack because its rows are not dense.
const STACKED_BYTES: usize = 16 << 10;

/// `C = alpha·A·B + beta·C`. Alpha and beta lie apart: the compiler would load both at once, and that load would wait for
/// the two stores that wrote them.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Small<S> {
    pub alpha: S,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a: Strided<S>,
    pub b: Strided<S>,
    pub c: Strided<S>,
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
            // One row reads B only once.
            1 => m == 1 || n * k * size_of::<S>() <= Caches::TYPICAL.l1,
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
    // SAFETY: the operands are valid, and either way the strips get dense rows of B.
    unsafe {
        if product.b.col_stride == 1 {
            on_dense_b::<V>(product)
        } else {
            on_stacked_b::<V>(product)
        }
    }
}

/// # Safety
/// As for [`small`], with dense rows in B.
#[inline(always)]
unsafe fn on_dense_b<V: Vector>(product: &Small<V::Scalar>) {
    let Small { m, n, .. } = *product;
    let vectors = if n <= V::Narrow::LANES { 0 } else { n.div_ceil(V::LANES) };
    if vectors <= 4
        && let Some(tile) = tiles::<V>(product, vectors).get(m.wrapping_sub(1))
    {
        // SAFETY: the operands are valid, and the tile is all of C.
        return unsafe { tile(product, 0, 0, n) };
    }
    // SAFETY: the operands are valid, and B has dense rows.
    unsafe { strips::<V>(product) }
}

/// # Safety
/// As for [`small`].
#[inline(never)]
unsafe fn on_stacked_b<V: Vector>(product: &Small<V::Scalar>) {
    #[repr(align(64))]
    struct Aligned(MaybeUninit<[u8; STACKED_BYTES]>);
    let (Small { n, k, .. }, mut stack) = (*product, Aligned(MaybeUninit::uninit()));
    let b = Strided::row_major(stack.0.as_mut_ptr().cast(), n.next_multiple_of(GROUP_COLS));
    // SAFETY: a suited B fits the array. So does a thin one once it is padded, as 128 × 16 or 8 × 128 elements at most.
    // Tiles read only the elements that were copied.
    unsafe {
        if product.b.row_stride == 1 && (n < V::LANES || k < 8) {
            transpose_padded::<V::Transposer>(&product.b, b, k, n);
        } else {
            copy_block::<V, V::Scalar, V::Scalar>(&product.b, &b, k, n);
        }
        on_dense_b::<V>(&Small { b, ..*product });
    }
}

/// Turns dense columns into dense rows. It writes whole vectors of rows and four columns at a time, so it has no edge cases.
///
/// # Safety
/// The CPU must have `V`. `from` must be readable, and `to` writable over those multiples of `rows` and `cols`.
#[inline(always)]
unsafe fn transpose_padded<V: Vector>(
    from: &Strided<V::Scalar>,
    to: Strided<V::Scalar>,
    rows: usize,
    cols: usize,
) {
    // SAFETY: columns past the last repeat it, and the tail keeps loads within the rows.
    unsafe {
        V::enter_with(
            (from, (to.ptr, to.row_stride), rows, cols),
            #[inline(always)]
            |from, (mut to, to_stride), rows, cols| {
                let mut row = 0;
                while row < rows {
                    let (tail, mut col) = (V::tail(V::LANES.min(rows - row)), 0);
                    while col < cols {
                        let mut vectors = [V::zero(); 4];
                        for index in [0, 1, 2, 3] {
                            let start = from.at(0, (col + index).min(cols - 1));
                            vectors[index] = V::load_tail(start.add(row), tail);
                        }
                        V::store_4_columns(vectors, to.add(col), to_stride);
                        col += 4;
                    }
                    (row, to) = (row + V::LANES, to.wrapping_offset(to_stride * V::LANES as isize));
                }
            },
        );
    }
}

/// # Safety
/// As for [`cached_tiles`].
#[inline(never)]
unsafe fn strips<V: Vector>(product: &Small<V::Scalar>) {
    let (Small { m, n, .. }, mut col) = (*product, 0);
    while col < n {
        // No strip leaves a single vector, whose tiles would load more than they multiply.
        let (cols, vectors) = match (n - col).div_ceil(V::LANES) {
            1 => (n, usize::from(n > V::Narrow::LANES)),
            vectors @ (2 | 3) => (n - col, vectors),
            _ if !is_wide::<V>() => (2 * V::LANES, 2),
            4 => (n - col, 4),
            5 => (3 * V::LANES, 3),
            _ => (4 * V::LANES, 4),
        };
        let (tiles, mut row) = (tiles::<V>(product, vectors), 0);
        while row < m {
            // Nor does a tile leave a very low one.
            let left = m - row;
            let rows = if left <= tiles.len() { left } else { tiles.len().min(left.div_ceil(2)) };
            // SAFETY: the operands are valid, and the tile ends at or before m and n.
            unsafe { tiles[rows - 1](product, row, col, cols) };
            row += rows;
        }
        col += cols;
    }
}

/// The same tiles for a product of any size. They prefetch nothing.
///
/// # Safety
/// The CPU must have `V`, and the operands must hold its scalar and be valid for m × n × k. B and C must have dense rows,
/// and A dense rows or columns.
pub(super) unsafe fn cached_tiles<V: Vector>(job: &Operands) {
    let Operands { m, n, k, .. } = *job;
    let [alpha, beta] = [job.alpha, job.beta].map(V::Scalar::from_f64);
    let (a, b, c) = (job.a.cast(), job.b.cast(), job.c.cast());
    // SAFETY: the operands are valid, with the strides that the strips need.
    unsafe { strips::<V>(&Small { alpha, m, n, k, a, b, c, beta }) }
}

/// A tile at a row and a column, with so many columns.
type Code<S> = unsafe fn(&Small<S>, usize, usize, usize);

/// The tiles of so many vectors that suit the product's A, by their height less one. No vectors means a narrow one.
#[inline(always)]
fn tiles<V: Vector>(product: &Small<V::Scalar>, vectors: usize) -> &'static [Code<V::Scalar>] {
    let table = const { &[widths::<V, UNROLLED>(), widths::<V, COLUMNS>()] };
    table[usize::from(product.a.col_stride != 1)][vectors]
}

/// Only tiles with short steps repay a walk for each layout of A.
const fn widths<V: Vector, const WALK: Walk>() -> [&'static [Code<V::Scalar>]; 5] {
    macro_rules! heights {
        ($vector:ty, $vectors:literal, $edge:ident, $walk:ident: $($rows:literal)*) => {
            const { &[$(tile::<$vector, $rows, $vectors, $edge, $walk> as Code<V::Scalar>),*] }
        };
    }
    if !V::IS_NATIVE {
        let one = heights!(V, 1, MASKED, STRIDED: 1 2 3 4);
        let (two, three) = (
            heights!(V, 2, OVERLAPPED, STRIDED: 1 2 3 4),
            heights!(V, 3, OVERLAPPED, STRIDED: 1 2),
        );
        return [one, one, two, three, &[]];
    }
    let narrow = heights!(V::Narrow, 1, MASKED, WALK: 1 2 3 4 5 6 7 8);
    let one = heights!(V, 1, MASKED, WALK: 1 2 3 4 5 6 7 8);
    match is_wide::<V>() {
        true => [
            narrow,
            one,
            heights!(V, 2, OVERLAPPED, STRIDED: 1 2 3 4 5 6 7 8),
            heights!(V, 3, OVERLAPPED, STRIDED: 1 2 3 4 5 6 7 8),
            heights!(V, 4, OVERLAPPED, STRIDED: 1 2 3 4 5 6),
        ],
        // Twelve sums and three vectors of B leave too few of 16 registers, and the compiler spills.
        false => [
            narrow,
            one,
            heights!(V, 2, OVERLAPPED, WALK: 1 2 3 4 5 6),
            heights!(V, 3, OVERLAPPED, STRIDED: 1 2 3),
            &[],
        ],
    }
}

/// # Safety
/// As for [`strips`]. The tile must lie within C, `cols` must need `VECTORS` vectors, and A must suit the walk.
unsafe fn tile<
    V: Vector,
    const ROWS: usize,
    const VECTORS: usize,
    const EDGE: Edge,
    const WALK: Walk,
>(
    product: &Small<V::Scalar>,
    row: usize,
    col: usize,
    cols: usize,
) {
    // SAFETY: these rows and columns lie within the operands, and B and C have dense rows.
    unsafe {
        V::enter_with(
            (product, row, col, cols),
            #[inline(always)]
            |product, row, col, cols| {
                let last_offset = opaque_offset(cols as isize - V::LANES as isize);
                let mut tile = Tile::<V, ROWS, VECTORS, EDGE>::new(cols, ADJACENT, last_offset);
                let b = Strided { ptr: product.b.ptr.wrapping_add(col), ..product.b };
                let (a, k) = (product.a.from(row, 0), product.k);
                if const { WALK == UNROLLED } {
                    tile.walk_rows::<Widened<V, V::Scalar>>(k, a, b);
                } else {
                    let a = if WALK == COLUMNS { Column::dense(a) } else { Column::strided(a) };
                    tile.walk::<Widened<V, V::Scalar>>(k, a, b);
                }
                // Read only now, or the compiler keeps it in registers that the walk needs.
                let product = &*opaque(product);
                let c = Strided { col_stride: 1, ..product.c }.from(row, col);
                tile.write(c, &Scaling::new(product.alpha, product.beta));
            },
        );
    }
}
