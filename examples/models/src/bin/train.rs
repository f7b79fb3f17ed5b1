//! Trains a small conv net to tell the direction of a line in a noisy image.
//!
//! The net is a 3×3 convolution with ReLU, 2×2 "full" max pooling and a dense layer. It descends the squared error.
//! Each step's images follow from the step's number, so a run that resumes from a snapshot ends with the same bits as
//! one that never stopped.

use std::env;
use std::path::Path;
use std::process::ExitCode;

use fastrand::Rng;
use polyblas::{
    Activation, Conv, ConvOptions, Engine, GemmOptions, Guard, MatMut, MatRef, Pool, Rounding,
    TensorLayout, TensorMut, TensorRef,
};
use polyblas_models::Result;
use polyblas_snapshot::{Snapshot, Writer};

const USAGE: &str = "usage: train SNAPSHOT STEPS [RATE]
Trains up to step STEPS, from SNAPSHOT if that file exists, and saves there. The learning rate is 0.1 by default.";

const BATCH: usize = 16;
const SIDE: usize = 9;
const CHANNELS: usize = 8;
const TAPS: usize = 3 * 3;
/// The side after the convolution is odd, so "full" pooling ends with a partial window.
const CONVOLVED: [usize; 4] = [BATCH, CHANNELS, SIDE - 2, SIDE - 2];
const POOLED: [usize; 4] = [BATCH, CHANNELS, (SIDE - 2).div_ceil(2), (SIDE - 2).div_ceil(2)];
const PIXELS: usize = BATCH * CONVOLVED[2] * CONVOLVED[3];
const FEATURES: usize = CHANNELS * POOLED[2] * POOLED[3];
const CLASSES: usize = 4;
/// How far apart a line's pixels are if it runs across, down, or along either diagonal.
const DIRECTIONS: [usize; CLASSES] = [1, SIDE, SIDE + 1, SIDE - 1];

/// Noisy images with one line of five pixels each, and their classes, one-hot.
fn generate(step: u64) -> (Vec<f32>, Vec<f32>) {
    let mut rng = Rng::with_seed(step);
    let mut images: Vec<f32> = (0..BATCH * SIDE * SIDE).map(|_| 0.4 * rng.f32() - 0.2).collect();
    let mut targets = vec![0.0; BATCH * CLASSES];
    for (image, target) in images.chunks_mut(SIDE * SIDE).zip(targets.chunks_mut(CLASSES)) {
        let (class, centre) =
            (rng.usize(..CLASSES), rng.usize(2..SIDE - 2) * SIDE + rng.usize(2..SIDE - 2));
        (0..5).for_each(|at| image[centre + at * DIRECTIONS[class] - 2 * DIRECTIONS[class]] += 1.0);
        target[class] = 1.0;
    }
    (images, targets)
}

/// The weights have a row for each input or tap, and a column for each output.
struct Layer {
    name: &'static str,
    /// Labelled with the name, which is how the guard knows it.
    engine: Engine,
    shape: [usize; 2],
    weights: Vec<f32>,
    bias: Vec<f32>,
}

impl Layer {
    fn new(
        engine: &Engine,
        name: &'static str,
        shape @ [inputs, outputs]: [usize; 2],
        rng: &mut Rng,
    ) -> Self {
        let weights = (0..inputs * outputs)
            .map(|_| (2.0 * rng.f32() - 1.0) / (inputs as f32).sqrt())
            .collect();
        Self { name, engine: engine.labelled(name), shape, weights, bias: vec![0.0; outputs] }
    }

    /// One step against the gradient. That of the bias is the sum of the rows of `dy`.
    fn descend(&mut self, d_weights: &[f32], dy: MatRef<'_, f32>, rate: f32) -> Result<()> {
        let (alpha, ones) =
            (-rate / BATCH as f32, MatRef::strided(&[1.0f32], 0, [1, dy.layout().rows()], [0, 0])?);
        self.engine.axpy(alpha, d_weights, &mut self.weights)?;
        Ok(self.engine.gemm(alpha, ones, dy, 1.0, MatMut::from(&mut self.bias))?)
    }
}

/// Learns from the images of one step, and returns their mean squared error.
fn learn(engine: &Engine, [conv, dense]: &mut [Layer; 2], step: u64, rate: f32) -> Result<f64> {
    let (images, targets) = generate(step);
    let (images, mut convolved) =
        (TensorRef::dense(&images, [BATCH, 1, SIDE, SIDE])?, vec![0.0; PIXELS * CHANNELS]);
    let filters =
        TensorLayout::new(&[CHANNELS, 1, 3, 3], &[1, 0, 3 * CHANNELS as isize, CHANNELS as isize])?;
    let (w, y) = (
        TensorRef::with_layout(&conv.weights, 0, filters)?,
        TensorMut::channels_last(&mut convolved, CONVOLVED)?,
    );
    conv.engine.conv_with(
        &Conv::new(),
        images,
        w,
        y,
        ConvOptions::new().bias(&conv.bias).activation(Activation::Relu),
    )?;

    let (pool, pooler) = (Pool::max([2, 2]).rounding(Rounding::Full), engine.labelled("pool"));
    let (to_pool, mut pooled) =
        (TensorRef::channels_last(&convolved, CONVOLVED)?, vec![0.0; BATCH * FEATURES]);
    pooler.pool(&pool, to_pool, TensorMut::channels_last(&mut pooled, POOLED)?)?;
    let (features, w) = (
        MatRef::row_major(&pooled, BATCH, FEATURES)?,
        MatRef::row_major(&dense.weights, FEATURES, CLASSES)?,
    );
    let (mut errors, options) =
        (vec![0.0; BATCH * CLASSES], GemmOptions::new().bias_per_column(&dense.bias));
    dense.engine.gemm_with(
        1.0,
        features,
        w,
        0.0,
        MatMut::row_major(&mut errors, BATCH, CLASSES)?,
        options,
    )?;
    dense.engine.axpy(-1.0, &targets, &mut errors)?;

    let (dy, mut d_pooled, mut dw) =
        (MatRef::row_major(&errors, BATCH, CLASSES)?, pooled.clone(), dense.weights.clone());
    dense.engine.gemm(1.0, dy, w.t(), 0.0, MatMut::row_major(&mut d_pooled, BATCH, FEATURES)?)?;
    dense.engine.gemm(
        1.0,
        features.t(),
        dy,
        0.0,
        MatMut::row_major(&mut dw, FEATURES, CLASSES)?,
    )?;
    dense.descend(&dw, dy, rate)?;
    // ReLU passes no gradient where it gave zero. Only each window's max gets any, so it is enough to look at those.
    d_pooled
        .iter_mut()
        .zip(&pooled)
        .filter(|(_, max)| **max == 0.0)
        .for_each(|(gradient, _)| *gradient = 0.0);
    let (dy, mut d_convolved) = (TensorRef::channels_last(&d_pooled, POOLED)?, convolved.clone());
    pooler.pool_backward(
        &pool,
        to_pool,
        dy,
        TensorMut::channels_last(&mut d_convolved, CONVOLVED)?,
    )?;
    let (dy, mut dw) = (TensorRef::channels_last(&d_convolved, CONVOLVED)?, conv.weights.clone());
    conv.engine.conv_backward_weights(
        &Conv::new(),
        images,
        dy,
        TensorMut::with_layout(&mut dw, 0, filters)?,
    )?;
    conv.descend(&dw, MatRef::row_major(&d_convolved, PIXELS, CHANNELS)?, rate)?;
    Ok(errors.iter().map(|&error| f64::from(error).powi(2)).sum::<f64>() / BATCH as f64)
}

/// Reads the layers, and returns the number of steps that made them.
fn resume(path: &Path, layers: &mut [Layer]) -> Result<u64> {
    let snapshot = Snapshot::open(path)?;
    for layer in layers {
        snapshot.load_into(&format!("{}.weight", layer.name), &mut layer.weights)?;
        snapshot.load_into(&format!("{}.bias", layer.name), &mut layer.bias)?;
    }
    Ok(snapshot.metadata().get("steps").ok_or("the snapshot has no count of steps")?.parse()?)
}

fn save(path: &Path, layers: &[Layer], steps: u64) -> Result<()> {
    let mut writer = Writer::new().metadata("steps", steps.to_string());
    for layer in layers {
        writer = writer.tensor(format!("{}.weight", layer.name), &layer.shape, &layer.weights);
        writer = writer.tensor(format!("{}.bias", layer.name), &layer.shape[1..], &layer.bias);
    }
    Ok(writer.save(path)?)
}

fn train() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    if !(2..=3).contains(&arguments.len()) {
        return Err(USAGE.into());
    }
    let (path, text) = (Path::new(&arguments[0]), |at: usize| arguments[at].to_string_lossy());
    let steps: u64 = text(1).parse().map_err(|error| format!("STEPS: {error}"))?;
    let rate = if arguments.len() == 3 {
        text(2).parse().map_err(|error| format!("RATE: {error}"))?
    } else {
        0.1
    };

    let (engine, rng) =
        (Engine::builder().with_env().guard(Guard::Error).build()?, &mut Rng::with_seed(u64::MAX));
    let conv = Layer::new(&engine, "conv", [TAPS, CHANNELS], rng);
    let mut layers = [conv, Layer::new(&engine, "dense", [FEATURES, CLASSES], rng)];
    let done = if path.exists() { resume(path, &mut layers)? } else { 0 };
    for step in (done..steps).map(|done| done + 1) {
        let loss = learn(&engine, &mut layers, step, rate)
            .map_err(|error| format!("step {step}: {error}"))?;
        if step == done + 1 || step % 50 == 0 {
            println!("step {step:4}  loss {loss:.4}");
        }
    }
    save(path, &layers, steps.max(done))
}

fn main() -> ExitCode {
    train()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
