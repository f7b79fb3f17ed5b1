//! ResNet-18 inference with the weights of timm/resnet18.a1_in1k, on any backend.
//!
//! # Design
//!
//! - Activations keep their channels innermost, in buffers of the engine. On a device they never leave it.
//! - A layer is one convolution, with Winograd's transforms allowed. Its batch norm is folded into packed weights and a
//!   bias, its ReLU is the epilogue, and the shortcut around it is `beta = 1`.

mod conv;

use std::mem::swap;

use polyblas::Activation::{Identity, Relu};
use polyblas::{Buffer, Engine, GemmOptions, MatMut, MatRef, Pool, PoolKind, TensorMut, TensorRef};
use polyblas_snapshot::Snapshot;

use crate::conv::Layer;

/// The result of anything here: it may fail in the engine or in a file.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The height and width of an input image.
pub const SIDE: usize = 224;
/// The number of ImageNet classes.
pub const CLASSES: usize = 1000;

/// Two convolutions, and a shortcut that has one of its own where the image shrinks.
struct Block {
    first: Layer,
    second: Layer,
    shortcut: Option<Layer>,
}

/// The network, with the buffers that its passes reuse.
pub struct ResNet18 {
    engine: Engine,
    stem: Layer,
    blocks: Vec<Block>,
    /// Its weights and its bias.
    classifier: [Buffer<f32>; 2],
    activations: [Buffer<f32>; 3],
}

impl ResNet18 {
    /// Reads the weights into the engine's memory.
    pub fn load(engine: &Engine, model: &Snapshot) -> Result<Self> {
        let stem = Layer::load(engine, model, ["conv1", "bn1"], [1, 3, SIDE, SIDE], [64, 7, 2])?;
        let (mut blocks, mut input) = (Vec::new(), [1, 64, SIDE / 4, SIDE / 4]);
        for index in 0..8 {
            let stride = if index > 0 && index % 2 == 0 { 2 } else { 1 };
            let layer = |names: [&str; 2], from, kernel, stride| {
                let [name, norm] =
                    names.map(|name| format!("layer{}.{}.{name}", index / 2 + 1, index % 2));
                Layer::load(
                    engine,
                    model,
                    [&name, &norm],
                    from,
                    [64 << (index / 2), kernel, stride],
                )
            };
            let first = layer(["conv1", "bn1"], input, 3, stride)?;
            let shortcut = (stride == 2)
                .then(|| layer(["downsample.0", "downsample.1"], input, 1, 2))
                .transpose()?;
            input = first.output;
            blocks.push(Block { first, second: layer(["conv2", "bn2"], input, 3, 1)?, shortcut });
        }
        let upload = |name| -> Result<_> { Ok(engine.upload(model.load(name)?.data())?) };
        let largest = || engine.zeros(64 * (SIDE / 2).pow(2));
        Ok(Self {
            engine: engine.clone(),
            stem,
            blocks,
            classifier: [upload("fc.weight")?, upload("fc.bias")?],
            activations: [largest()?, largest()?, largest()?],
        })
    }

    /// The logits of a normalised image: [`SIDE`] rows of as many pixels, each red, green and blue.
    pub fn logits(&mut self, image: &[f32]) -> Result<Vec<f32>> {
        let ([x, hidden, spare], [weights, bias]) = (&mut self.activations, &self.classifier);
        MatMut::row_major(x, SIDE, SIDE * 3)?.upload(image)?;
        self.stem.run(x, 0.0, hidden, Relu)?;
        self.engine.pool(
            &Pool::max([3, 3]).stride([2, 2]).pad([1, 1]),
            TensorRef::channels_last(hidden, self.stem.output)?,
            TensorMut::channels_last(x, [1, 64, SIDE / 4, SIDE / 4])?,
        )?;
        for block in &self.blocks {
            block.first.run(x, 0.0, hidden, Relu)?;
            if let Some(shortcut) = &block.shortcut {
                shortcut.run(x, 0.0, spare, Identity)?;
                swap(x, spare);
            }
            block.second.run(hidden, 1.0, x, Relu)?;
        }
        self.engine.pool(
            &Pool::global(PoolKind::AvgExcludePad),
            TensorRef::channels_last(x, [1, 512, SIDE / 32, SIDE / 32])?,
            TensorMut::channels_last(hidden, [1, 512, 1, 1])?,
        )?;
        let (features, weights) =
            (MatRef::row_major(hidden, 1, 512)?, MatRef::row_major(weights, CLASSES, 512)?);
        let (logits, options) =
            (MatMut::row_major(x, 1, CLASSES)?, GemmOptions::new().bias_per_column(bias));
        self.engine.labelled("fc").gemm_with(1.0, features, weights.t(), 0.0, logits, options)?;
        Ok(MatRef::row_major(x, 1, CLASSES)?.to_vec()?)
    }
}

/// The image that the tests and the benchmark use: `sin(0.1·row + 0.07·(channel + 1)·column)`.
pub fn test_pattern() -> Vec<f32> {
    let value =
        |at: usize| 0.1 * (at / 3 / SIDE) as f64 + 0.07 * ((at % 3 + 1) * (at / 3 % SIDE)) as f64;
    (0..SIDE * SIDE * 3).map(|at| value(at).sin() as f32).collect()
}
