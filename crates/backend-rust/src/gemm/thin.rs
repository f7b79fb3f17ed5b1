//! The drivers for products with few rows or of rank 1, which are bound by memory: each reads B once, in place.

use polyblas_backend::{Result, Scalar};

use super::grid::Grid;
use super::kernels::{Ahead, Combination, DOT_ROWS, Dots, Kernels, Output, PREFETCH_DISTANCE};
use super::path::Path;
use super::product::{Product, bytes_of, padded};
use super::tuning::{FAR_BYTES, FEW_ROWS, L1_BYTES, NEAR_BYTES, STREAM_C_BYTES};
use crate::block::Strided;
use crate::pieces::Pieces;
use crate::scratch::Scratch;

/// Adds up rows of B, weighted by one row of A, for each row of C.
///
/// # Safety
/// As for [`Path::run`]. B must have dense rows.
pub(super) unsafe fn combine<S: Scalar>(product: &Product<S>, kernels: &Kernels<S>) -> Result<()> {
    let Product { m, n, k, a, b, alpha, .. } = *product;
    // What is reread stays in a cache: for one row that is C, otherwise the one row of B.
    let most_cols = if m == 1 { NEAR_BYTES } else { L1_BYTES / 2 } / size_of::<S>();
    let prefetches = bytes_of::<S>(k, n) > FAR_BYTES;
    for cols in Pieces::at_most(n, most_cols, kernels.tile_cols).iter() {
        for row in 0..m {
            let output = product.output().from(row, cols.start);
            // SAFETY: every piece lies within the product.
            unsafe {
                // A half-precision A is widened a little at a time.
                let mut wide = [S::zero(); 64];
                for steps in
                    Pieces::at_most(k, if a.holds::<S>() { k } else { wide.len() }, 8).iter()
                {
                    let (a, b) = (a.from(row, steps.start), b.from(steps.start, cols.start));
                    let a = if a.holds::<S>() {
                        a.at.cast()
                    } else {
                        a.pack(kernels, 1, steps.len(), Strided::row_major(wide.as_mut_ptr(), 0))
                    };
                    let beta = output.for_steps(&steps, k).beta;
                    (kernels.typed(b.float).combine)(&Combination {
                        n: cols.len(),
                        k: steps.len(),
                        a,
                        b: b.at,
                        c: output.c.ptr,
                        alpha,
                        beta,
                        prefetches,
                    });
                }
                if output.bias.is_some() || output.relu {
                    // Tiles of no steps apply the epilogue alone.
                    let output = Output { alpha: S::one(), beta: S::one(), ..output };
                    Grid::new(kernels, [1, cols.len(), 0], output.c, output.c, output).by_rows(
                        kernels,
                        &mut { Ahead::NOTHING },
                        |_, _| {},
                    );
                }
            }
        }
    }
    Ok(())
}

/// Takes inner products of a few rows of A, held in the L1 cache, with each column of B.
///
/// # Safety
/// As for [`Path::run`]. B must have dense columns.
pub(super) unsafe fn dots<S: Scalar>(
    product: &Product<S>,
    path: &Path,
    kernels: &Kernels<S>,
) -> Result<()> {
    /// What every kernel takes whole. So few columns are still in the L1 or L2 cache for the next rows.
    const COLS: usize = 6;
    let Product { m, n, k, a, b, .. } = *product;
    let packs_a = !a.holds::<S>() || !a.has_dense_rows() || m > 1 && n >= 4 * COLS;
    let row_len = padded::<S>(path.steps.longest());
    let mut scratch = Scratch::<S>::new(if packs_a { m * row_len } else { 0 })?;
    let room = Strided::row_major(scratch.as_mut_ptr(), row_len);
    let (groups, dots) = (Pieces::at_most(m, DOT_ROWS, 1), &kernels.typed(b.float).dots);
    let band = if groups.len() == 1 { n } else { COLS };
    let lead = match groups.len() {
        1 => (bytes_of::<S>(k, n) > FAR_BYTES).then_some(PREFETCH_DISTANCE as isize),
        _ => (bytes_of::<S>(k, n) > NEAR_BYTES)
            .then_some(b.at.offset(0, COLS).wrapping_mul(b.float.dtype().size() as isize)),
    };
    for steps in path.steps.iter() {
        let (a, output) = (a.from(0, steps.start), product.output().for_steps(&steps, k));
        // SAFETY: every block lies within the product, and the room fits the longest.
        unsafe {
            let a = if packs_a { a.pack(kernels, m, steps.len(), room) } else { a.at.cast() };
            for col in (0..n).step_by(band) {
                for rows in groups.iter() {
                    let (a, b, output) = (
                        a.from(rows.start, 0),
                        b.from(steps.start, col).at,
                        output.from(rows.start, col),
                    );
                    dots[rows.len() - 1](&Dots {
                        n: band.min(n - col),
                        k: steps.len(),
                        a,
                        b,
                        output,
                        lead,
                    });
                }
            }
        }
    }
    Ok(())
}

/// As [`dots`], for up to one vector of rows, two steps of k at a time.
///
/// # Safety
/// As for [`Path::run`]. A must have dense rows and B dense columns, both of `S`, and m must be at most a vector.
pub(super) unsafe fn pairs<S: Scalar>(
    product: &Product<S>,
    path: &Path,
    kernels: &Kernels<S>,
) -> Result<()> {
    let Product { m, n, k, a, b, .. } = *product;
    let (width, most_pairs) = (2 * kernels.lanes, path.steps.longest().div_ceil(2));
    let mut scratch = Scratch::<S>::new(most_pairs * width)?;
    let room = Strided::row_major(scratch.as_mut_ptr(), width);
    if m < kernels.lanes {
        // SAFETY: this is the scratch. What an earlier call left in the unused lanes could be slow to multiply.
        unsafe { room.ptr.write_bytes(0, most_pairs * width) };
    }
    for steps in path.steps.iter() {
        let (a, depth) = (a.from(0, steps.start).at.cast::<S>(), steps.len());
        let (b, output) = (b.from(steps.start, 0).at, product.output().for_steps(&steps, k));
        // SAFETY: every block lies within the product, and the room fits the longest.
        unsafe {
            for row in 0..m {
                let (from, to) = (a.at(row, 0).cast::<[S; 2]>(), room.from(0, 2 * row));
                for pair in 0..depth / 2 {
                    *to.at(pair, 0).cast() = *from.add(pair);
                }
                if depth % 2 == 1 {
                    *to.at(depth / 2, 0) = *a.at(row, depth - 1);
                }
            }
            (kernels.pairs)(&Dots { n, k: depth, a: room, b, output, lead: None }, m);
        }
    }
    Ok(())
}

/// Adds a few rows of B at a time into a piece of C that stays in a cache. Few rows mean few streams, and no fight over
/// cache sets however far apart they are.
///
/// # Safety
/// As for [`Path::run`]. B must have dense rows.
pub(super) unsafe fn stream<S: Scalar>(
    product: &Product<S>,
    path: &Path,
    kernels: &Kernels<S>,
) -> Result<()> {
    let Product { m, n, k, a, b, .. } = *product;
    let columns =
        Pieces::at_most(n, STREAM_C_BYTES / bytes_of::<S>(m.max(FEW_ROWS), 1), kernels.tile_cols);
    let (row_len, most_steps) = (padded::<S>(columns.longest()), path.steps.longest());
    let mut scratch = Scratch::<S>::new(most_steps * (row_len + m))?;
    let b_room = Strided::row_major(scratch.as_mut_ptr(), row_len);
    let a_room = Strided::row_major(b_room.at(most_steps, 0), most_steps);
    for cols in columns.iter() {
        for steps in path.steps.iter() {
            let (depth, b_block) = (steps.len(), b.from(steps.start, cols.start));
            let output = product.output().from(0, cols.start).for_steps(&steps, k);
            // SAFETY: every block lies within the product, and the room fits the longest.
            unsafe {
                let a = a.from(0, steps.start).pack(kernels, m, depth, a_room);
                let b_rows = if b.holds::<S>() {
                    b_block.at.cast()
                } else {
                    b_block.pack(kernels, depth, cols.len(), b_room)
                };
                let grid = Grid::new(kernels, [m, cols.len(), depth], a, b_rows, output);
                grid.by_rows(kernels, &mut { Ahead::NOTHING }, |_, _| {});
            }
        }
    }
    Ok(())
}
