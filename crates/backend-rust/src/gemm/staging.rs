//! Summing in scratch, for a C that the kernels cannot write: one that holds halves, or is transposed or strided.

use polyblas_backend::Result;

use super::kernels::KernelRecord;
use super::matrix::{buffers, padded, size};
use super::product::{Epilogue, Output, Product};
use crate::pieces::Pieces;

/// Whether every kernel can write C and read the bias where they are.
pub(super) fn is_direct(Output { c, epilogue }: &Output<'_>, record: &KernelRecord) -> bool {
    c.float == record.scalar
        && c.has_dense_rows()
        && epilogue.bias.is_none_or(|bias| record.reads_bias(&bias))
}

/// Has `multiply` compute one piece of C after another in scratch, where it [is direct](is_direct), and stores each once.
pub(super) fn staged(
    product: &Product<'_>,
    record: &KernelRecord,
    multiply: &dyn Fn(&Product<'_>) -> Result<()>,
) -> Result<()> {
    let (KernelRecord { scalar, caches, mr, nr, .. }, [m, n, k]) = (*record, product.sizes());
    // A short sum wants a piece that stays hot. A long one wants a large piece, since each packs A and B anew.
    let most = (caches.l2 / 16 * (k / 32).clamp(1, 16)) / size(scalar);
    let columns = Pieces::at_most(n, (most / m).max(256), nr.max(product.b.granule()));
    let row_len = padded(scalar, columns.longest());
    let groups = Pieces::at_most(m, (most / columns.longest()).max(4 * mr), mr);
    let (sums_len, mut scratch) = (groups.longest() * row_len, None);
    let bias_len = padded(scalar, columns.longest().max(groups.longest()));
    let [sums, bias_buffer] = buffers(&mut scratch, scalar, [sums_len, bias_len])?;

    for rows in groups.iter() {
        for cols in columns.iter() {
            let (height, width) = (rows.len(), cols.len());
            let piece = product.block(rows.clone(), cols);
            let (Output { c, epilogue }, sums) = (piece.output, sums.matrix(height, width));
            if epilogue.beta != 0.0 {
                record.convert(*c, sums);
            }
            let bias = epilogue.bias.map(|bias| {
                let (line, to) = match bias.col_stride == 0 {
                    true => (bias.block(0..height, 0..1), bias_buffer.matrix(1, height).t()),
                    false => (bias.block(0..1, 0..width), bias_buffer.matrix(1, width)),
                };
                record.convert(line, to);
                to.broadcast(height, width)
            });
            let output = Output { c: sums, epilogue: Epilogue { bias, ..epilogue } };
            multiply(&Product { output, ..piece })?;
            record.convert(*sums, c);
        }
    }
    Ok(())
}
