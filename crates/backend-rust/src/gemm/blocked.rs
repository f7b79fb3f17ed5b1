//! The drivers for products that are bound by arithmetic: they keep the microkernel fed from the caches.

use std::iter::once;
use std::ops::Range;

use polyblas_backend::{Result, Scalar};

use super::grid::Grid;
use super::kernels::{Ahead, DOT_ROWS, Dots, Kernels, Output, TILE_ROWS};
use super::path::Path;
use super::product::{Matrix, Product, bytes_of, padded};
use super::sweep::{Bands, band_cols, sweep};
use super::tuning::{
    COLUMN_GROUP_BYTES, NEAR_BYTES, PACKING_ROWS, PANEL_ROWS, ROW_GROUP_BYTES, SLAB_BYTES,
    SLAB_ROWS,
};
use crate::block::Strided;
use crate::pieces::Pieces;
use crate::scratch::Scratch;

/// One scratch buffer, cut into room for B, for A and for leftover columns.
struct Room<S> {
    _scratch: Scratch<S>,
    b: *mut S,
    a: Strided<S>,
    leftover: Strided<S>,
}

impl<S: Scalar> Room<S> {
    fn new(steps: usize, b_cols: usize, a_rows: usize) -> Result<Self> {
        let (row_len, b_len) = (padded::<S>(steps), padded::<S>(steps * b_cols));
        let mut scratch = Scratch::<S>::new(b_len + (a_rows + DOT_ROWS) * row_len)?;
        let b = scratch.as_mut_ptr();
        let a = Strided::row_major(b.wrapping_add(b_len), row_len);
        Ok(Self { _scratch: scratch, b, a, leftover: a.from(a_rows, 0) })
    }
}

/// The last few columns of C, computed as inner products.
struct Leftover<S> {
    first: usize,
    count: usize,
    /// Those columns of B, as rows.
    packed: Strided<S>,
}

impl<S: Scalar> Leftover<S> {
    fn count(product: &Product<S>, path: &Path, kernels: &Kernels<S>) -> usize {
        if path.dots_for_leftover { product.n % kernels.lanes } else { 0 }
    }

    /// # Safety
    /// The product must be valid, and `room` made for these steps.
    unsafe fn pack(
        product: &Product<S>,
        count: usize,
        steps: &Range<usize>,
        room: &Room<S>,
        kernels: &Kernels<S>,
    ) -> Self {
        let first = product.n - count;
        if count > 0 {
            // SAFETY: the caller's promise. They are within one vector, and so within one panel of a packed B.
            unsafe {
                product.b_from(steps.start, first).t().pack(
                    kernels,
                    count,
                    steps.len(),
                    room.leftover,
                )
            };
        }
        Self { first, count, packed: room.leftover }
    }

    /// # Safety
    /// `a`, with dense rows, and `output` must be valid for these rows.
    unsafe fn run(
        &self,
        a: Strided<S>,
        rows: usize,
        k: usize,
        output: &Output<S>,
        kernels: &Kernels<S>,
    ) {
        if self.count > 0 {
            let output = output.from(0, self.first).t();
            let dots = Dots { n: rows, k, a: self.packed, b: a.t().cast(), output, lead: None };
            // SAFETY: the caller's promise; this is the transposed product.
            unsafe { kernels.typed(S::FLOAT).dots[self.count - 1](&dots) };
        }
    }
}

/// Whether the rows of a tile of A fall into the same sets of the L1 cache, where B would evict them.
fn rows_collide(a: Matrix) -> bool {
    a.at.row_stride.unsigned_abs().wrapping_mul(a.float.dtype().size()).is_multiple_of(4096)
}

/// Holds a block of B in the L2 cache, and sweeps strips of A across it. The first strips pack it.
///
/// # Safety
/// As for [`Path::run`]. Unless `packs_b`, B must hold `S` in dense rows.
pub(super) unsafe fn blocks<S: Scalar>(
    product: &Product<S>,
    path: &Path,
    packs_b: bool,
    kernels: &Kernels<S>,
) -> Result<()> {
    let most_cols = (kernels.block_bytes / bytes_of::<S>(path.steps.longest().max(1), 1)).min(4096);
    let columns = Pieces::at_most(
        product.n - Leftover::count(product, path, kernels),
        most_cols,
        kernels.tile_cols,
    );
    // A piece of A that meets several blocks of B stays in the L3 cache, and its pages and those of C in the TLB.
    let slab_rows = match columns.len() {
        1 => product.m,
        _ => (SLAB_BYTES / bytes_of::<S>(padded::<S>(path.steps.longest()), 1)).min(SLAB_ROWS),
    };
    Pieces::at_most(product.m, slab_rows, TILE_ROWS).iter().try_for_each(|rows| {
        // SAFETY: the caller's promise, for some of its rows.
        unsafe { slab(&product.block(rows, 0..product.n), path, packs_b, columns, kernels) }
    })
}

/// # Safety
/// As for [`blocks`]. The `columns` are all but the leftover ones.
unsafe fn slab<S: Scalar>(
    product: &Product<S>,
    path: &Path,
    packs_b: bool,
    columns: Pieces,
    kernels: &Kernels<S>,
) -> Result<()> {
    let Product { m, n, k, a, b, .. } = *product;
    let (width, most_steps) = (kernels.tile_cols, path.steps.longest());
    let leftover_count = Leftover::count(product, path, kernels);
    let packs_a = !a.holds::<S>()
        || packs_b && !a.has_dense_rows()
        || rows_collide(a) && n >= 4 * width && k >= 64;
    let (a_is_far, prefetch_c) =
        (bytes_of::<S>(m, k) > NEAR_BYTES, bytes_of::<S>(m, n) > NEAR_BYTES);
    let packing_rows = match packs_b {
        true if m < PACKING_ROWS + TILE_ROWS => m,
        true => PACKING_ROWS,
        false => 0,
    };
    // A group and the next, which is prefetched, share the L2 cache with B.
    let group_rows = match (packs_a || a_is_far, a.has_dense_rows()) {
        (false, _) => m,
        (true, true) => ROW_GROUP_BYTES / size_of::<S>(),
        (true, false) => COLUMN_GROUP_BYTES / size_of::<S>(),
    };
    let groups = Pieces::at_most(m - packing_rows, group_rows, TILE_ROWS);
    let keeps_a = packs_a && columns.len() > 1;
    let room = Room::<S>::new(
        most_steps,
        if packs_b { columns.longest().next_multiple_of(width) } else { 0 },
        if keeps_a {
            m
        } else if packs_a {
            packing_rows.max(groups.longest())
        } else {
            0
        },
    )?;

    for steps in path.steps.iter() {
        for cols in columns.iter() {
            let (depth, output) = (steps.len(), product.output().for_steps(&steps, k));
            let in_place = b.from(steps.start, cols.start).at.cast();
            let mut grid = Grid::new(kernels, [0, cols.len(), depth], room.a, in_place, output);
            grid.prefetch_c = prefetch_c;
            if packs_b {
                (grid.b, grid.tile_stride) =
                    (Strided::row_major(room.b, width), (depth * width) as isize);
            }
            let is_packed = keeps_a && cols.start > 0;
            let source = if is_packed { Matrix::of(room.a) } else { a.from(0, steps.start) };
            let later =
                groups.iter().map(|rows| rows.start + packing_rows..rows.end + packing_rows);
            // SAFETY: every block lies within the product, and the room fits the longest.
            unsafe {
                let count = if cols.start == 0 { leftover_count } else { 0 };
                let leftover = Leftover::pack(product, count, &steps, &room, kernels);
                for rows in once(0..packing_rows).chain(later).filter(|rows| !rows.is_empty()) {
                    let group = source.from(rows.start, 0);
                    grid.a = if packs_a && !is_packed {
                        group.pack(
                            kernels,
                            rows.len(),
                            depth,
                            room.a.from(if keeps_a { rows.start } else { 0 }, 0),
                        )
                    } else {
                        group.at.cast()
                    };
                    (grid.m, grid.output) = (rows.len(), output.from(rows.start, cols.start));
                    if rows.end <= packing_rows {
                        sweep(product, &grid, [steps.start, cols.start], Bands::Kept, kernels);
                        leftover.run(grid.a, rows.len(), depth, &output, kernels);
                        continue;
                    }
                    let next = match (rows.end < m, cols.end + leftover_count < n) {
                        (true, _) => source.from(rows.end, 0),
                        (_, true) => source,
                        _ => a.from(0, steps.end),
                    };
                    let mut ahead = if a_is_far {
                        next.ahead(rows.len(), depth, grid.ahead_steps(kernels))
                    } else {
                        Ahead::NOTHING
                    };
                    if grid.n <= width && leftover.count == 0 {
                        grid.by_columns(kernels, &mut ahead);
                        continue;
                    }
                    grid.by_rows(kernels, &mut ahead, |row, height| {
                        let output = output.from(rows.start + row, 0);
                        leftover.run(grid.a.from(row, 0), height, depth, &output, kernels);
                    });
                }
            }
        }
    }
    Ok(())
}

/// Holds a block of A in the L2 cache, and sweeps it over one band of B after another.
///
/// # Safety
/// As for [`Path::run`].
pub(super) unsafe fn panels<S: Scalar>(
    product: &Product<S>,
    path: &Path,
    kernels: &Kernels<S>,
) -> Result<()> {
    let Product { m, n, k, a, .. } = *product;
    let (width, groups) =
        (kernels.tile_cols, Pieces::at_most(m, PANEL_ROWS + TILE_ROWS, TILE_ROWS));
    let leftover_count = Leftover::count(product, path, kernels);
    let packs_a = !a.holds::<S>() || !a.has_dense_rows() || rows_collide(a) && n >= 8 * width;
    let room = Room::<S>::new(
        path.steps.longest(),
        if product.ready_panels().is_some() { 0 } else { band_cols(product, kernels) },
        if packs_a { groups.longest() } else { 0 },
    )?;

    for rows in groups.iter() {
        for steps in path.steps.iter() {
            let (depth, group) = (steps.len(), a.from(rows.start, steps.start));
            let output = product.output().for_steps(&steps, k).from(rows.start, 0);
            // SAFETY: every block lies within the product, and the room fits the longest.
            unsafe {
                let a = if packs_a {
                    group.pack(kernels, rows.len(), depth, room.a)
                } else {
                    group.at.cast()
                };
                let (size, b) =
                    ([rows.len(), n - leftover_count, depth], Strided::row_major(room.b, width));
                let grid = Grid {
                    tile_stride: (depth * width) as isize,
                    prefetch_c: bytes_of::<S>(m, n) > NEAR_BYTES,
                    ..Grid::new(kernels, size, a, b, output)
                };
                sweep(product, &grid, [steps.start, 0], Bands::Overwritten, kernels);
                let leftover = Leftover::pack(product, leftover_count, &steps, &room, kernels);
                leftover.run(a, rows.len(), depth, &output, kernels);
            }
        }
    }
    Ok(())
}
