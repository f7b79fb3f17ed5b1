//! The choice of kernel, from the descriptor and the instruction set alone.

use super::layer::Layer;
use super::transforms::Transforms;
use super::winograd::{LEAST_TILES, MOST_DEPTH};
use crate::caches::Caches;
use crate::spatial::{H, W};

#[derive(Clone, Copy)]
pub(super) enum Choice {
    /// Tiles that broadcast the elements of patches.
    Patches,
    /// A 1×1 layer with its channels first, as a gemm.
    Planes,
    /// Strips that multiply each channel by its own weights.
    Depthwise,
    /// Transforms of small squares, and a product for each of their points.
    Winograd(&'static Transforms),
}

impl Choice {
    pub fn new(layer: &Layer, allows_fast: bool, is_packed: bool) -> Self {
        if super::planes::suits(layer) {
            return Self::Planes;
        }
        let mut best = (Self::by_pixels(layer), 1.0);
        if allows_fast
            && !layer.is_depthwise
            && !layer.reads_planes()
            && layer.is_square_3()
            && layer.depth <= MOST_DEPTH
        {
            for transforms in layer.kernels.winograd {
                let time = relative_time(layer, transforms, is_packed);
                if time < best.1 {
                    best = (Self::Winograd(transforms), time);
                }
            }
        }
        best.0
    }

    /// The choice that any layer and pass can take.
    pub fn by_pixels(layer: &Layer) -> Self {
        if layer.is_depthwise { Self::Depthwise } else { Self::Patches }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Patches => "patches",
            Self::Planes => "planes",
            Self::Depthwise => "depthwise",
            Self::Winograd(transforms) => transforms.name,
        }
    }
}

/// An estimate of the time of Winograd's method over that of patches. Costs are in multiply-adds of vectors.
fn relative_time(layer: &Layer, transforms: &Transforms, is_packed: bool) -> f32 {
    /// For each point and vector of a transform.
    const TRANSFORM: f32 = 6.0;
    /// For setting up the product of each point.
    const PRODUCT: f32 = 150.0;
    /// For each vector of weights that comes from the L3 cache, from memory, or from packing.
    const NEAR: f32 = 4.0;
    const FAR: f32 = 10.0;
    const PACKING: f32 = 14.0;
    let lanes = layer.kernels.lanes;
    let [inputs, outputs] =
        [layer.depth, layer.width].map(|channels| channels.div_ceil(lanes) as f32);
    let (mut tiles, mut taps) = (layer.images as f32, layer.images as f32);
    for (inputs, outputs) in [H, W].map(|axis| layer.axis(axis).lens()) {
        tiles *= outputs.div_ceil(transforms.tile) as f32;
        taps *= (3.0 * outputs as f32 - (outputs + 2).saturating_sub(inputs) as f32).max(1.0);
    }
    let (points, weights) = (transforms.points() as f32, layer.depth as f32 * outputs);
    let bytes = layer.kernels.bytes(lanes) as f32 * points * weights * layer.groups as f32;
    let band = tiles.min(LEAST_TILES as f32);
    let per_weight = match is_packed {
        true if bytes <= Caches::TYPICAL.l3 as f32 * 0.6 => band.max(NEAR),
        true => band + FAR,
        false => band + PACKING,
    };
    let fast =
        points * (tiles * (weights * per_weight / band + TRANSFORM * (inputs + outputs)) + PRODUCT);
    1.1 * fast / (weights * (taps + if is_packed { 0.0 } else { 9.0 * NEAR }))
}
