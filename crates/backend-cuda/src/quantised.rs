//! Products on quantised weights, which stay quantised in device memory.

use std::ops::Range;

use polyblas_backend::{DType, MatLayout, Result};

use crate::kernels::Weights;
use crate::runtime::{Matrices, Product, Session};

/// `C = alpha·A·B + beta·C`, on f32 matrices that cuBLAS can address. With more than a few rows, it widens one tile of
/// the weights at a time for cuBLAS.
pub(crate) fn multiply<'a>(
    gpu: &mut Session<'a>,
    alpha: f64,
    a: Matrices<'a>,
    weights: Weights<'a>,
    beta: f64,
    c: Matrices<'a>,
    tf32: bool,
) -> Result<()> {
    if c.layout().rows() <= Weights::FEW_ROWS {
        return gpu.multiply_blocks(alpha, a, weights, beta, c);
    }
    let (n, k, most) =
        (weights.layout.n(), weights.layout.k(), gpu.most_scratch_elements(DType::F32));
    let deepest = k.min(most - most % weights.layout.format().block_len());
    let widest = n.min(most / deepest);
    let scratch = gpu.scratch(DType::F32, MatLayout::row_major(widest, deepest)?)?;
    let pieces = |len: usize, step: usize| {
        (0..len).step_by(step).map(move |start| start..len.min(start + step))
    };
    for rows in pieces(n, widest) {
        for depth in pieces(k, deepest) {
            let tile = scratch.viewed_as(MatLayout::row_major(rows.len(), depth.len())?)?;
            gpu.widen_blocks(weights, [&rows, &depth], tile)?;
            let beta = if depth.start == 0 { beta } else { 1.0 };
            gpu.cublas_gemm(Product {
                alpha,
                a: columns(a, &depth)?,
                b: tile.t(),
                beta,
                c: columns(c, &rows)?,
                tf32,
            })?;
        }
    }
    Ok(())
}

fn columns<'a>(matrices: Matrices<'a>, range: &Range<usize>) -> Result<Matrices<'a>> {
    let ([batch, rows, _], [step, down, across]) =
        (matrices.layout().shape(), matrices.layout().strides());
    let layout = MatLayout::new([rows, range.len()], [down, across])?.batched(batch, step)?;
    matrices.viewed_at(range.start as isize * across, layout)
}
