//! Prints the likeliest ImageNet classes of JPEG or PNG images, by timm/resnet18.a1_in1k.

#[path = "../common/mod.rs"]
mod common;

// One source, with two meanings of `nn`.
#[path = "."]
mod adapted {
    use polyblas_candle as nn;
    pub mod resnet;
}
#[path = "."]
#[allow(clippy::duplicate_mod)]
mod stock {
    use crate::common::stock::{self as nn, Options};
    pub mod resnet;
}

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};
use common::{Arguments, compare};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};

const SIDE: usize = 224;

/// The central square of an image, normalised as ImageNet's were.
fn prepare(path: &str) -> Result<Tensor> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let (orientation, mut image) = (decoder.orientation()?, DynamicImage::from_decoder(decoder)?);
    image.apply_orientation(orientation);
    let pixels = image
        .resize_to_fill(SIDE as u32, SIDE as u32, FilterType::CatmullRom)
        .into_rgb32f()
        .into_raw();
    let pixels = Tensor::from_vec(pixels, (1, SIDE, SIDE, 3), &Device::Cpu)?;
    let [mean, deviation] = [[0.485f32, 0.456, 0.406], [0.229, 0.224, 0.225]]
        .map(|rgb| Tensor::new(&rgb, &Device::Cpu));
    Ok(pixels.broadcast_sub(&mean?)?.broadcast_div(&deviation?)?.permute((0, 3, 1, 2))?)
}

fn main() -> Result<()> {
    let arguments = Arguments::parse("classify MODEL [--compare ROUNDS] IMAGE...")?;
    let weights = arguments.weights(DType::F32)?;
    let model = adapted::resnet::ResNet::load(weights.clone())?;
    for path in &arguments.inputs {
        let logits = model.logits(&prepare(path).with_context(|| path.clone())?)?.squeeze(0)?;
        let mut classes = Vec::from_iter(
            polyblas_candle::softmax(&logits, 0)?.to_vec1::<f32>()?.into_iter().enumerate(),
        );
        classes.sort_by(|left, right| right.1.total_cmp(&left.1));
        for (class, chance) in &classes[..3] {
            println!("{path}: {:5.1}%  class {class}", 100.0 * chance);
        }
    }

    let Some(rounds) = arguments.rounds else { return Ok(()) };
    let stock = stock::resnet::ResNet::load(weights)?;
    let image = (Tensor::arange(0.0, (3 * SIDE * SIDE) as f32, &Device::Cpu)? * 0.1)?
        .sin()?
        .reshape((1, 3, SIDE, SIDE))?;
    compare(
        "one image",
        rounds,
        (Ok, 1e-4),
        [&mut || model.logits(&image), &mut || stock.logits(&image)],
    )
}
