//! A 1×1 layer with its channels first is a plain product of the weights and the planes of each image.

use polyblas_backend::Result;
use polyblas_backend::exhaustive::Float;

use super::layer::{Epilogue, Layer};
use crate::gemm::{self, Batch, KernelRecord, Layout, Matrix};
use crate::spatial::{C, D, P, Point, volume};
use crate::workers::Workers;

/// Shorter planes would leave the tiles mostly idle.
const LEAST_VECTORS: usize = 3;

fn plane(layer: &Layer) -> Point {
    let mut plane = layer.pixels();
    plane[P] = 1;
    plane
}

pub(super) fn suits(layer: &Layer) -> bool {
    let is_pointwise = layer.axes.iter().all(|axis| {
        let windows = axis.windows;
        (windows.kernel, windows.stride, windows.pad_lo) == (1, 1, 0)
            && windows.input == windows.output
    });
    is_pointwise
        && layer.groups == 1
        && !layer.is_depthwise
        && volume(plane(layer)) >= LEAST_VECTORS * layer.kernels.lanes
        && layer.x.is_dense(D, plane(layer))
        && layer.y.is_dense(D, plane(layer))
}

/// # Safety
/// As for a layer, which this must [suit](suits). Its tensors and the bias must hold `float`, which the record takes.
pub(super) unsafe fn run(
    layer: &Layer,
    float: Float,
    &Epilogue { beta, bias, activation }: &Epilogue,
    record: &KernelRecord,
    workers: &Workers,
) -> Result<()> {
    let (Layer { x, w, y, depth, width, .. }, pixels) = (*layer, volume(plane(layer)));
    let layouts = [
        Layout::new([width, depth], [w.strides[C], w.strides[P]], float),
        Layout::new([depth, pixels], [x.strides[C], 1], float),
        Layout::new([width, pixels], [y.strides[C], 1], float),
    ];
    let batch = Batch::new(layouts, layer.images, [0, x.strides[P], y.strides[P]]);
    // SAFETY: the matrices are the layer's tensors, whose planes are dense, and the bias has a value for each row.
    unsafe {
        let bias = bias.map(|bias| {
            let column = Layout::new([width, 1], [bias.strides[C], 0], float);
            Matrix::new(bias.origin, column).broadcast(width, pixels)
        });
        let epilogue = gemm::Epilogue { alpha: 1.0, beta, bias, activation };
        batch.multiply([w.origin, x.origin, y.origin], epilogue, record, workers)
    }
}
