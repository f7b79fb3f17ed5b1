//! ResNet-18 inference with the weights of timm/resnet18.a1_in1k, on any backend.
//!
//! # Design
//!
//! - Activations keep their channels innermost, in buffers of the engine. On a device they never leave it.
//! - A convolution is im2col and one gemm. Its batch norm is folded into packed weights and a bias, its ReLU is the
//!   gemm's epilogue, and the shortcut around it is `beta = 1`.

mod conv;

use std::mem::swap;

use polyblas::{Buffer, Engine, MatMut, MatRef, Pool, PoolKind, TensorMut, TensorRef};
use polyblas_snapshot::Snapshot;

use crate::conv::{Conv, Finish, Geometry, Scratch};

/// The result of anything here: it may fail in the engine or in a file.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The height and width of an input image.
pub const SIDE: usize = 224;
/// The number of ImageNet classes.
pub const CLASSES: usize = 1000;

/// Two convolutions, and a shortcut that has one of its own where the image shrinks.
struct Block {
    first: Conv,
    second: Conv,
    shortcut: Option<Conv>,
}

/// The network, with the buffers that its passes reuse.
pub struct ResNet18 {
    engine: Engine,
    stem: Conv,
    blocks: Vec<Block>,
    classifier: Conv,
    activations: [Buffer<f32>; 3],
    scratch: Scratch,
}

impl ResNet18 {
    /// Reads the weights into the engine's memory.
    pub fn load(engine: &Engine, model: &Snapshot) -> Result<Self> {
        let conv =
            |name: &str, norm: &str, geometry| Conv::with_norm(engine, model, name, norm, geometry);
        let mut input = Geometry { side: SIDE, inputs: 3, outputs: 64, kernel: 7, stride: 2 };
        let stem = conv("conv1", "bn1", input)?;
        input = Geometry { side: SIDE / 4, inputs: 64, kernel: 3, ..input };

        let mut blocks = Vec::new();
        for index in 0..8 {
            let part = |name: &str| format!("layer{}.{}.{name}", index / 2 + 1, index % 2);
            let stride = if index > 0 && index % 2 == 0 { 2 } else { 1 };
            let first = Geometry { outputs: input.inputs * stride, stride, ..input };
            input =
                Geometry { side: first.output_side(), inputs: first.outputs, stride: 1, ..first };
            let shortcut = || {
                conv(&part("downsample.0"), &part("downsample.1"), Geometry { kernel: 1, ..first })
            };
            blocks.push(Block {
                first: conv(&part("conv1"), &part("bn1"), first)?,
                second: conv(&part("conv2"), &part("bn2"), input)?,
                shortcut: (stride == 2).then(shortcut).transpose()?,
            });
        }

        let dense = Geometry { side: 1, outputs: CLASSES, kernel: 1, ..input };
        let (weights, bias) = (model.load("fc.weight")?, model.load("fc.bias")?);
        let largest = || engine.zeros(64 * (SIDE / 2).pow(2));
        Ok(Self {
            engine: engine.clone(),
            stem,
            blocks,
            classifier: Conv::new(engine.labelled("fc"), weights.data(), bias.data(), dense)?,
            activations: [largest()?, largest()?, largest()?],
            scratch: Scratch::new(engine)?,
        })
    }

    /// The logits of a normalised image: [`SIDE`] rows of as many pixels, each red, green and blue.
    pub fn logits(&mut self, image: &[f32]) -> Result<Vec<f32>> {
        let ([x, hidden, spare], scratch) = (&mut self.activations, &mut self.scratch);
        MatMut::row_major(x, SIDE, SIDE * 3)?.upload(image)?;
        self.stem.run(x, hidden, Finish::Relu, scratch)?;
        self.engine.pool(
            &Pool::max([3, 3]).stride([2, 2]).pad([1, 1]),
            TensorRef::channels_last(hidden, [1, 64, SIDE / 2, SIDE / 2])?,
            TensorMut::channels_last(x, [1, 64, SIDE / 4, SIDE / 4])?,
        )?;
        for block in &self.blocks {
            block.first.run(x, hidden, Finish::Relu, scratch)?;
            if let Some(shortcut) = &block.shortcut {
                shortcut.run(x, spare, Finish::Linear, scratch)?;
                swap(x, spare);
            }
            block.second.run(hidden, x, Finish::AddThenRelu, scratch)?;
        }
        self.engine.pool(
            &Pool::global(PoolKind::AvgExcludePad),
            TensorRef::channels_last(x, [1, 512, SIDE / 32, SIDE / 32])?,
            TensorMut::channels_last(hidden, [1, 512, 1, 1])?,
        )?;
        self.classifier.run(hidden, x, Finish::Linear, scratch)?;
        Ok(MatRef::row_major(x, 1, CLASSES)?.to_vec()?)
    }
}

/// The image that the tests and the benchmark use: `sin(0.1·row + 0.07·(channel + 1)·column)`.
pub fn test_pattern() -> Vec<f32> {
    let value =
        |at: usize| 0.1 * (at / 3 / SIDE) as f64 + 0.07 * ((at % 3 + 1) * (at / 3 % SIDE)) as f64;
    (0..SIDE * SIDE * 3).map(|at| value(at).sin() as f32).collect()
}
