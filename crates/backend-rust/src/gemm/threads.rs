//! Cutting one product into tasks for threads, and handing each to its driver.

use polyblas_backend::Result;

use super::kernels::{GROUP_COLS, KernelRecord};
use super::matrix::{buffers, padded};
use super::partition::Partition;
use super::plan::{Method, Plan};
use super::product::{Epilogue, Output, Product};
use super::staging::{is_direct, staged};
use super::{blocked, int8, thin};
use crate::pieces::Pieces;
use crate::workers::{Shared, Workers};

/// The threads that one product may use.
#[derive(Clone, Copy)]
pub(super) struct Threads<'a> {
    pub workers: &'a Workers,
    pub count: usize,
}

impl Threads<'_> {
    /// Computes the product that `plan` was made for.
    pub fn multiply(self, product: &Product<'_>, plan: &Plan, record: &KernelRecord) -> Result<()> {
        let transposed = if plan.transposes { product.t() } else { None };
        let product = transposed.as_ref().unwrap_or(product);
        if plan.parts > 1 {
            return match is_direct(&product.output, record) {
                true => self.by_steps(product, plan, record),
                false => staged(product, record, &|piece| self.by_steps(piece, plan, record)),
            };
        }
        if self.count == 1 {
            return multiply_alone(product, plan, record);
        }
        let granule = record.nr.max(GROUP_COLS).max(product.b.granule());
        let partition = Partition::new(product, plan, self.count, [record.mr, granule]);
        // The tasks' blocks of C do not overlap, which is what allows sharing the product.
        let product = Shared(product);
        self.workers.run(self.count, partition.tasks(), |task| match partition.get(task) {
            (rows, cols) if rows.is_empty() || cols.is_empty() => Ok(()),
            (rows, cols) => multiply_alone(&product.get().block(rows, cols), plan, record),
        })
    }

    /// Gives each task a part of k. The first sums into C, the others into scratch, and those are added in order.
    fn by_steps(self, product: &Product<'_>, plan: &Plan, record: &KernelRecord) -> Result<()> {
        let ([m, n, k], output) = (product.sizes(), product.output);
        let (parts, mut scratch) = (Pieces::count(k, plan.parts, 32), None);
        let part_len = padded(record.scalar, m * n);
        let [buffer] = buffers(&mut scratch, record.scalar, [(parts.len() - 1) * part_len])?;
        let sums = |part: usize| buffer.skip((part - 1) * part_len).with_row_len(m, n, n);
        // Each task writes its own sums, which is what allows sharing them.
        let shared = Shared((product, &sums));
        self.workers.run(self.count, parts.len(), |part| {
            let (product, sums) = shared.get();
            let mut piece = product.steps(parts.get(part));
            if part > 0 {
                let epilogue = Epilogue { alpha: piece.output.epilogue.alpha, ..Epilogue::PLAIN };
                piece.output = Output { c: sums(part), epilogue };
            }
            drive(&piece, plan, record)
        })?;
        for part in 1..parts.len() {
            let epilogue = Epilogue { bias: Some(*sums(part)), ..Epilogue::PLAIN };
            record.finish(&Output { epilogue, ..output });
        }
        record.finish(&output);
        Ok(())
    }
}

/// Computes a block of C on this thread.
fn multiply_alone(product: &Product<'_>, plan: &Plan, record: &KernelRecord) -> Result<()> {
    let Output { c, epilogue } = &product.output;
    let takes_any_strides = matches!(plan.method, Method::Dots | Method::InterleavedDots { .. })
        && c.float == record.scalar
        && epilogue.only_scales();
    match takes_any_strides || is_direct(&product.output, record) {
        true => drive(product, plan, record),
        false => staged(product, record, &|piece| drive(piece, plan, record)),
    }
}

fn drive(product: &Product<'_>, plan: &Plan, record: &KernelRecord) -> Result<()> {
    match plan.method {
        Method::Dots | Method::InterleavedDots { .. } => thin::dots(product, plan, record),
        Method::Axpys => thin::axpys(product, plan, record),
        Method::StreamedTiles => thin::stream(product, plan, record),
        Method::CachedTiles => thin::cached(product, record),
        Method::Int8Tiles => int8::multiply(product, record),
        Method::TilesInPlace | Method::PackingTiles => blocked::blocked(product, plan, record),
    }
}
