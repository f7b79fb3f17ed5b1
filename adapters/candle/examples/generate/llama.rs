//! A Llama decoder, with grouped heads and tied embeddings.

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Module, Result, Tensor};

use super::*;
use crate::Config;
use crate::common::Layer;

/// The keys and values of each block, for the tokens so far.
pub type Cache = Vec<nn::kv_cache::KvCache>;

struct Block {
    /// Query, key, value and output.
    attention: [Layer; 4],
    /// Gate, up and down.
    mlp: [Layer; 3],
    norms: [nn::RmsNorm; 2],
}

pub struct Llama {
    config: Config,
    words: nn::Embedding,
    blocks: Vec<Block>,
    norm: nn::RmsNorm,
    head: Layer,
    /// The cosine and sine of each position's angles.
    rotations: [Tensor; 2],
}

fn linear(
    vb: nn::VarBuilder,
    blocks: Option<GgmlDType>,
    activation: Option<nn::Activation>,
) -> Result<Layer> {
    macro_rules! boxed {
        ($layer:expr) => {
            match ($layer.labelled(vb.prefix()), activation) {
                (layer, Some(activation)) => Box::new(layer.with_activation(activation)),
                (layer, None) => Box::new(layer),
            }
        };
    }
    let weight = vb.get_unchecked("weight")?;
    Ok(match blocks {
        Some(format) => boxed!(nn::QLinear::new(QTensor::quantize(&weight, format)?, None)?),
        None => boxed!(nn::Linear::new(weight, None)),
    })
}

impl Llama {
    /// With `blocks`, it quantises the weights of its linear layers.
    pub fn load(config: Config, blocks: Option<GgmlDType>, vb: nn::VarBuilder) -> Result<Self> {
        let (vb, depth) = (vb.pp("model"), config.hidden_size / config.num_attention_heads);
        let norm = |vb| nn::rms_norm(config.hidden_size, config.rms_norm_eps, vb);
        let block = |index: usize| {
            let vb = vb.pp("layers").pp(index);
            let plain = |name| linear(vb.pp(name), blocks, None);
            Ok(Block {
                attention: [
                    plain("self_attn.q_proj")?,
                    plain("self_attn.k_proj")?,
                    plain("self_attn.v_proj")?,
                    plain("self_attn.o_proj")?,
                ],
                mlp: [
                    linear(vb.pp("mlp.gate_proj"), blocks, Some(config.hidden_act))?,
                    plain("mlp.up_proj")?,
                    plain("mlp.down_proj")?,
                ],
                norms: [norm(vb.pp("input_layernorm"))?, norm(vb.pp("post_attention_layernorm"))?],
            })
        };
        let rates =
            (0..depth / 2).map(|pair| config.rope_theta.powf(-2.0 * pair as f32 / depth as f32));
        let positions = Tensor::arange(0.0, config.max_position_embeddings as f32, vb.device())?
            .unsqueeze(1)?;
        let angles = positions.broadcast_mul(&Tensor::from_iter(rates, vb.device())?)?;
        Ok(Self {
            config,
            words: nn::Embedding::new(vb.get_unchecked("embed_tokens.weight")?, config.hidden_size),
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            norm: norm(vb.pp("norm"))?,
            head: linear(vb.pp("embed_tokens"), blocks, None)?,
            rotations: [angles.cos()?.to_dtype(vb.dtype())?, angles.sin()?.to_dtype(vb.dtype())?],
        })
    }

    pub fn cache(&self) -> Cache {
        self.blocks.iter().map(|_| nn::kv_cache::KvCache::new(2, 256)).collect()
    }

    /// The logits of the token that follows these, which follow those of the cache.
    pub fn next(&self, tokens: &[u32], cache: &mut Cache) -> Result<Tensor> {
        let Config { num_attention_heads: heads, num_key_value_heads: groups, hidden_size, .. } =
            self.config;
        let (len, depth, seen) = (tokens.len(), hidden_size / heads, cache[0].current_seq_len());
        let (cos, sin) =
            (self.rotations[0].narrow(0, seen, len)?, self.rotations[1].narrow(0, seen, len)?);
        let mut x = self.words.forward(&Tensor::new(tokens, cos.device())?)?;
        for (
            Block { attention: [query, key, value, output], mlp: [gate, up, down], norms },
            cache,
        ) in self.blocks.iter().zip(cache)
        {
            let normal = x.apply(&norms[0])?;
            let split = |layer: &Layer| {
                layer.forward(&normal)?.reshape((1, len, (), depth))?.transpose(1, 2)?.contiguous()
            };
            let rotated = |layer| nn::rotary_emb::rope(&split(layer)?, &cos, &sin);
            let (k, v) = cache.append(&rotated(key)?, &split(value)?)?;
            // The heads of a group share their keys and values, so they are rows of one product.
            let scores = nn::matmul(&rotated(query)?.reshape((1, groups, (), depth))?, &k.t()?)?;
            let weights = nn::masked_softmax(
                &scores.reshape((heads, len, ()))?,
                (depth as f64).powf(-0.5),
                nn::Mask::Causal,
            )?;
            let attended =
                nn::matmul(&weights.reshape(scores.shape())?, &v)?.reshape((heads, len, depth))?;
            x = (output.forward(&attended.transpose(0, 1)?.reshape(x.shape())?)? + x)?;
            let normal = x.apply(&norms[1])?;
            x = (down.forward(&(gate.forward(&normal)? * up.forward(&normal)?)?)? + x)?;
        }
        self.head
            .forward(&x.narrow(0, len - 1, 1)?.apply(&self.norm)?)?
            .squeeze(0)?
            .to_dtype(DType::F32)
    }
}
