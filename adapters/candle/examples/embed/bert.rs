//! BERT, with the mean of its tokens as a sentence's embedding.

use candle_core::{D, Module, Result, Tensor};

use super::*;
use crate::Config;
use crate::common::Layer;

struct Block {
    projections: [nn::Linear; 4],
    up: Layer,
    down: nn::Linear,
    norms: [nn::LayerNorm; 2],
}

pub struct Bert {
    tables: [nn::Embedding; 3],
    norm: nn::LayerNorm,
    blocks: Vec<Block>,
    heads: usize,
}

impl Bert {
    pub fn load(config: &Config, vb: nn::VarBuilder) -> Result<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let norm =
            |vb: nn::VarBuilder| nn::layer_norm(width, config.layer_norm_eps, vb.pp("LayerNorm"));
        let block = |index: usize| {
            let vb = vb.pp("encoder.layer").pp(index);
            let square = |name| nn::linear(width, width, vb.pp("attention").pp(name));
            Ok(Block {
                projections: [
                    square("self.query")?,
                    square("self.key")?,
                    square("self.value")?,
                    square("output.dense")?,
                ],
                up: Box::new(
                    nn::linear(width, inner, vb.pp("intermediate.dense"))?
                        .with_activation(config.hidden_act),
                ),
                down: nn::linear(inner, width, vb.pp("output.dense"))?,
                norms: [norm(vb.pp("attention.output"))?, norm(vb.pp("output"))?],
            })
        };
        let table = |name: &str| {
            Ok::<_, candle_core::Error>(nn::Embedding::new(
                vb.get_unchecked(&format!("embeddings.{name}_embeddings.weight"))?,
                width,
            ))
        };
        Ok(Self {
            tables: [table("word")?, table("position")?, table("token_type")?],
            norm: norm(vb.pp("embeddings"))?,
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            heads: config.num_attention_heads,
        })
    }

    /// Both are `[sentences, tokens]`. `is_real` is 1, or 0 for padding.
    pub fn embed(&self, ids: &Tensor, is_real: &Tensor) -> Result<Tensor> {
        let ([words, positions, types], (batch, len)) = (&self.tables, ids.dims2()?);
        let places =
            positions.embeddings().narrow(0, 0, len)?.broadcast_add(&types.embeddings().get(0)?)?;
        let mut x = words.forward(ids)?.broadcast_add(&places)?.apply(&self.norm)?;
        let mask = is_real.log()?.reshape((batch, 1, 1, len))?;
        for Block { projections: [query, key, value, output], up, down, norms } in &self.blocks {
            let heads =
                |layer| x.apply(layer)?.reshape((batch, len, self.heads, ()))?.transpose(1, 2);
            let (q, k, v) = (heads(query)?, heads(key)?, heads(value)?);
            let scale = (q.dim(D::Minus1)? as f64).powf(-0.5);
            let weights =
                nn::masked_softmax(&nn::matmul(&q, &k.t()?)?, scale, nn::Mask::Added(&mask))?;
            let attended = nn::matmul(&weights, &v)?.transpose(1, 2)?.reshape(x.shape())?;
            x = (attended.apply(output)? + x)?.apply(&norms[0])?;
            x = (up.forward(&x)?.apply(down)? + x)?.apply(&norms[1])?;
        }
        let sums = nn::matmul(&is_real.unsqueeze(1)?, &x)?.squeeze(1)?;
        sums.broadcast_div(&sums.sqr()?.sum_keepdim(1)?.sqrt()?)
    }
}
