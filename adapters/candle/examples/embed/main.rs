//! Prints how alike sentences are, by the embeddings of sentence-transformers/all-MiniLM-L6-v2.

#[path = "../common/mod.rs"]
mod common;

// One source, with two meanings of `nn`.
#[path = "."]
mod adapted {
    use polyblas_candle as nn;
    pub mod bert;
}
#[path = "."]
#[allow(clippy::duplicate_mod)]
mod stock {
    use crate::common::stock::{self as nn, Options};
    pub mod bert;
}

use anyhow::{Error, Result};
use candle_core::{DType, Device, Tensor};
use common::{Arguments, compare};
use tokenizers::{PaddingParams, Tokenizer};

#[derive(serde::Deserialize)]
struct Config {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    hidden_act: candle_nn::Activation,
    layer_norm_eps: f64,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse("embed MODEL [--compare ROUNDS] SENTENCE...")?;
    let config: Config = serde_json::from_slice(&std::fs::read(arguments.file("config.json")?)?)?;
    let weights = arguments.weights(DType::F32)?;
    let model = adapted::bert::Bert::load(&config, weights.clone())?;

    let mut tokenizer =
        Tokenizer::from_file(arguments.file("tokenizer.json")?).map_err(Error::msg)?;
    tokenizer.with_padding(Some(PaddingParams::default()));
    let sentences = tokenizer.encode_batch(arguments.inputs.clone(), true).map_err(Error::msg)?;
    if !sentences.is_empty() {
        let ids = Tensor::new(
            Vec::from_iter(sentences.iter().map(|tokens| tokens.get_ids())),
            &Device::Cpu,
        )?;
        let is_real = Tensor::new(
            Vec::from_iter(sentences.iter().map(|tokens| tokens.get_attention_mask())),
            &Device::Cpu,
        )?;
        let embeddings = model.embed(&ids, &is_real.to_dtype(DType::F32)?)?;
        let cosines = polyblas_candle::matmul(&embeddings, &embeddings.t()?)?.to_vec2::<f32>()?;
        for (row, sentence) in cosines.iter().zip(&arguments.inputs) {
            println!("{row:5.2?}  {sentence}");
        }
    }

    let Some(rounds) = arguments.rounds else { return Ok(()) };
    let stock = stock::bert::Bert::load(&config, weights)?;
    let ids = Tensor::arange(2000u32, 3024, &Device::Cpu)?.reshape((8, 128))?;
    let is_real = ids.lt(3000u32)?.to_dtype(DType::F32)?;
    compare(
        "8 sentences of 128 tokens",
        rounds,
        (Ok, 1e-4),
        [&mut || model.embed(&ids, &is_real), &mut || stock.embed(&ids, &is_real)],
    )
}
