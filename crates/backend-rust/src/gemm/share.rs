//! Cutting one product into tasks for threads.

use polyblas_backend::{Result, Scalar};

use super::kernels::{GROUP_COLS, Kernels, Small, TILE_ROWS};
use super::partition::Partition;
use super::path::{Path, oriented};
use super::product::{Matrix, Product, padded};
use super::tuning::{SPLIT_OUTPUT, SPLIT_PARTS, SPLIT_STEPS, STAGED_BYTES};
use crate::block::Strided;
use crate::pieces::Pieces;
use crate::scratch::Scratch;
use crate::workers::{Shared, Workers};

/// The kernels and threads that compute products.
#[derive(Clone, Copy)]
pub(super) struct Team<'a, S> {
    pub kernels: &'a Kernels<S>,
    pub workers: &'a Workers,
    pub threads: usize,
}

impl<S: Scalar> Team<'_, S> {
    /// # Safety
    /// As for [`Self::multiply`], and the product must be [suited](Small::is_suited).
    pub unsafe fn multiply_small(self, small: Small<S>) -> Result<()> {
        let (small, rows) = (Shared(small), Pieces::count(small.m, self.threads, 4));
        self.workers.run(self.threads, rows.len(), |task| {
            let (small, rows) = (*small.get(), rows.get(task));
            let (a, c) = (small.a.from(rows.start, 0), small.c.from(rows.start, 0));
            // SAFETY: these are rows of the product, which no other task has.
            unsafe { (self.kernels.small)(&Small { m: rows.len(), a, c, ..small }) };
            Ok(())
        })
    }

    /// # Safety
    /// The product must be valid, and the CPU must have the kernels' instruction set.
    pub unsafe fn multiply(self, product: &Product<S>) -> Result<()> {
        let is_split = product.m * product.n <= SPLIT_OUTPUT && product.k >= 2 * SPLIT_STEPS;
        // A row of inner products shares out well by columns.
        let is_split = is_split
            && !(product.b.has_dense_cols() && product.n >= 256
                || product.a.has_dense_rows() && product.m >= 256);
        // SAFETY: the caller's promise.
        unsafe {
            if is_split && product.panels.is_none() {
                self.by_steps(product)
            } else {
                self.by_blocks(product)
            }
        }
    }

    /// Gives each task a block of C.
    unsafe fn by_blocks(self, product: &Product<S>) -> Result<()> {
        let product = Shared(oriented(product, self.kernels));
        let path = Path::choose(product.get(), self.kernels);
        if self.threads == 1 {
            // SAFETY: the caller's promise.
            return unsafe { run_block(product.get(), &path, self.kernels) };
        }
        let granule = column_granule(product.get(), self.kernels);
        let partition = Partition::new(product.get(), &path, self.threads, granule);
        self.workers.run(self.threads, partition.tasks(), |task| match partition.get(task) {
            (rows, cols) if rows.is_empty() || cols.is_empty() => Ok(()),
            // SAFETY: the caller's promise; each task has its own block of C.
            (rows, cols) => unsafe {
                run_block(&product.get().block(rows, cols), &path, self.kernels)
            },
        })
    }

    /// Gives each task a part of k. The parts are the same for every thread count, and are added in order.
    unsafe fn by_steps(self, product: &Product<S>) -> Result<()> {
        let Product { m, n, k, .. } = *product;
        let parts = Pieces::count(k, (1 << (k / SPLIT_STEPS).ilog2()).min(SPLIT_PARTS), 32);
        let part_len = padded::<S>(m * n);
        let mut scratch = Scratch::<S>::new(parts.len() * part_len)?;
        let (whole, sums) =
            (Shared(*product), Shared(Strided::row_major(scratch.as_mut_ptr(), part_len)));
        let alone = Self { threads: 1, ..self };
        self.workers.run(self.threads, parts.len(), |part| {
            let (whole, steps) = (whole.get(), parts.get(part));
            let (a, b) = (whole.a.from(0, steps.start), whole.b.from(steps.start, 0));
            let c = Matrix::of(Strided::row_major(sums.get().at(part, 0), n));
            let partial = Product {
                k: steps.len(),
                a,
                b,
                c,
                bias: None,
                alpha: S::one(),
                beta: S::zero(),
                relu: false,
                ..*whole
            };
            // SAFETY: the caller's promise; each task has its own sums.
            unsafe { alone.by_blocks(&partial) }
        })?;
        // A row of ones times the parts' sums adds them up, with alpha, beta and the epilogue.
        let mut ones = [S::one(); SPLIT_PARTS];
        let a = Matrix::of(Strided::row_major(ones.as_mut_ptr(), 0));
        (0..m).try_for_each(|row| {
            let b = Matrix::of(sums.get().from(0, row * n));
            // SAFETY: the caller's promise, and the sums are all written.
            unsafe {
                alone.by_blocks(&Product {
                    k: parts.len(),
                    a,
                    b,
                    ..product.block(row..row + 1, 0..n)
                })
            }
        })
    }
}

/// Blocks start at whole tiles, and at whole panels of a packed B.
fn column_granule<S: Scalar>(product: &Product<S>, kernels: &Kernels<S>) -> usize {
    product.panels.map_or(GROUP_COLS, |panels| panels.width).max(kernels.tile_cols)
}

/// Computes a block on this thread. If the path cannot write C in place, because it holds halves or is transposed or
/// strided, pieces of it are summed in scratch and stored once.
///
/// # Safety
/// `product` must be a valid block of the one that `path` was chosen for.
unsafe fn run_block<S: Scalar>(
    product: &Product<S>,
    path: &Path,
    kernels: &Kernels<S>,
) -> Result<()> {
    if path.writes_in_place(product) {
        // SAFETY: the caller's promise.
        return unsafe { path.run(product, kernels) };
    }
    let most = STAGED_BYTES / size_of::<S>();
    let columns = Pieces::at_most(
        product.n,
        (most / product.m).clamp(256, most / 8),
        column_granule(product, kernels),
    );
    let row_len = padded::<S>(columns.longest());
    let groups = Pieces::at_most(product.m, most / row_len, TILE_ROWS);
    let sums_len = groups.longest() * row_len;
    let mut scratch = Scratch::<S>::new(sums_len + row_len.max(groups.longest()))?;
    let (sums, bias_room) = (
        Strided::row_major(scratch.as_mut_ptr(), row_len),
        scratch.as_mut_ptr().wrapping_add(sums_len),
    );
    for (rows, cols) in
        groups.iter().flat_map(|rows| columns.iter().map(move |cols| (rows.clone(), cols)))
    {
        let block = product.block(rows, cols);
        // SAFETY: the caller's promise; the scratch fits the largest piece and its bias.
        unsafe {
            if !block.beta.is_zero() {
                block.c.pack(kernels, block.m, block.n, sums);
            }
            let bias = block.bias.map(|bias| match bias.at.col_stride {
                0 => bias.pack(
                    kernels,
                    block.m,
                    1,
                    Strided { ptr: bias_room, row_stride: 1, col_stride: 0 },
                ),
                _ => bias.pack(kernels, 1, block.n, Strided::row_major(bias_room, 0)),
            });
            path.run(
                &Product { c: Matrix::of(sums), bias: bias.map(Matrix::of), ..block },
                kernels,
            )?;
            (kernels.typed(block.c.float).store)(&sums, &block.c.at, block.m, block.n);
        }
    }
    Ok(())
}
