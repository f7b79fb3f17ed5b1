//! ResNet-18, with each batch norm folded into its convolution.

use candle_core::{D, Result, Tensor};
use polyblas_candle::Pool;

use super::*;
use crate::common::Layer;

struct Block {
    first: Layer,
    second: nn::Conv2d,
    shortcut: Option<nn::Conv2d>,
}

pub struct ResNet {
    stem: Layer,
    blocks: Vec<Block>,
    classifier: nn::Linear,
}

fn conv(
    vb: &nn::VarBuilder,
    [name, norm]: [&str; 2],
    [inputs, outputs, kernel, stride]: [usize; 4],
) -> Result<nn::Conv2d> {
    let config = nn::Conv2dConfig { padding: kernel / 2, stride, ..Default::default() };
    let layer = nn::conv2d_no_bias(inputs, outputs, kernel, config, vb.pp(name))?;
    Ok(layer.absorb_bn(&nn::batch_norm(outputs, 1e-5, vb.pp(norm))?)?.allow_fast())
}

impl ResNet {
    pub fn load(vb: nn::VarBuilder) -> Result<Self> {
        let block = |index: usize| {
            let (vb, outputs) =
                (vb.pp(format!("layer{}.{}", index / 2 + 1, index % 2)), 64 << (index / 2));
            let stride = if matches!(index, 2 | 4 | 6) { 2 } else { 1 };
            let shortcut =
                || conv(&vb, ["downsample.0", "downsample.1"], [outputs / 2, outputs, 1, 2]);
            Ok(Block {
                first: Box::new(
                    conv(&vb, ["conv1", "bn1"], [outputs / stride, outputs, 3, stride])?
                        .with_activation(nn::Activation::Relu),
                ),
                second: conv(&vb, ["conv2", "bn2"], [outputs, outputs, 3, 1])?,
                shortcut: (stride == 2).then(shortcut).transpose()?,
            })
        };
        Ok(Self {
            stem: Box::new(
                conv(&vb, ["conv1", "bn1"], [3, 64, 7, 2])?.with_activation(nn::Activation::Relu),
            ),
            blocks: (0..8).map(block).collect::<Result<_>>()?,
            classifier: nn::linear(512, 1000, vb.pp("fc"))?,
        })
    }

    pub fn logits(&self, images: &Tensor) -> Result<Tensor> {
        let mut x =
            nn::pool(&self.stem.forward(images)?, &Pool::max([3, 3]).stride([2, 2]).pad([1, 1]))?;
        for Block { first, second, shortcut } in &self.blocks {
            x = nn::relu(&(first.forward(&x)?.apply(second)? + x.apply(&shortcut.as_ref())?)?)?;
        }
        x.flatten_from(2)?.mean(D::Minus1)?.apply(&self.classifier)
    }
}
