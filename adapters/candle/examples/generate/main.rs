//! Answers a question with HuggingFaceTB/SmolLM2-135M-Instruct, in bf16 or quantised to Q8_0 on loading.

#[path = "../common/mod.rs"]
mod common;

// One source, with two meanings of `nn`.
#[path = "."]
mod adapted {
    use polyblas_candle as nn;
    pub mod llama;
}
#[path = "."]
#[allow(clippy::duplicate_mod)]
mod stock {
    use crate::common::stock::{self as nn, Options};
    pub mod llama;
}

use anyhow::{Error, Result, bail};
use candle_core::quantized::GgmlDType;
use candle_core::{D, DType, Tensor};
use common::{Arguments, compare};
use tokenizers::Tokenizer;

const USAGE: &str = "generate MODEL [--compare ROUNDS] bf16|q8_0 QUESTION";
const MOST_TOKENS: usize = 200;

#[derive(Clone, Copy, serde::Deserialize)]
struct Config {
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    max_position_embeddings: usize,
    hidden_act: candle_nn::Activation,
    rms_norm_eps: f64,
    rope_theta: f32,
    eos_token_id: u32,
}

/// Rounding shifts all logits alike, which means nothing.
fn log_chances(logits: Tensor) -> candle_core::Result<Tensor> {
    candle_nn::ops::log_softmax(&logits, D::Minus1)
}

fn main() -> Result<()> {
    let arguments = Arguments::parse(USAGE)?;
    let (dtype, blocks, question) = match &arguments.inputs[..] {
        [format, question] if format == "bf16" => (DType::BF16, None, question),
        [format, question] if format == "q8_0" => (DType::F32, Some(GgmlDType::Q8_0), question),
        _ => bail!("usage: {USAGE}"),
    };
    let config: Config = serde_json::from_slice(&std::fs::read(arguments.file("config.json")?)?)?;
    let weights = arguments.weights(dtype)?;
    let model = adapted::llama::Llama::load(config, blocks, weights.clone())?;

    let tokenizer = Tokenizer::from_file(arguments.file("tokenizer.json")?).map_err(Error::msg)?;
    let chat = format!("<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n");
    let prompt = tokenizer.encode(chat, false).map_err(Error::msg)?;
    let (mut cache, mut answer) = (model.cache(), Vec::new());
    while answer.last() != Some(&config.eos_token_id) && answer.len() < MOST_TOKENS {
        let tokens = answer.last().map_or(prompt.get_ids(), std::slice::from_ref);
        answer.push(model.next(tokens, &mut cache)?.argmax(0)?.to_scalar()?);
    }
    println!("{}", tokenizer.decode(&answer, true).map_err(Error::msg)?);

    let Some(rounds) = arguments.rounds else { return Ok(()) };
    let stock = stock::llama::Llama::load(config, blocks, weights)?;
    let text = Vec::from_iter(prompt.get_ids().iter().chain(&answer).copied().cycle().take(128));
    let mut ours = || model.next(&text, &mut model.cache());
    compare(
        "a prompt of 128 tokens",
        rounds,
        (log_chances, 0.03),
        [&mut ours, &mut || stock.next(&text, &mut stock.cache())],
    )?;
    macro_rules! decoding {
        ($model:ident) => {{
            let (mut start, model, text) = ($model.cache(), &$model, &text);
            model.next(text, &mut start)?;
            move || {
                let mut cache = start.clone();
                let logits = text[..16].iter().map(|&token| model.next(&[token], &mut cache));
                Tensor::stack(&logits.collect::<candle_core::Result<Vec<_>>>()?, 0)
            }
        }};
    }
    compare(
        "decoding 16 tokens after it",
        rounds,
        (log_chances, 0.03),
        [&mut decoding!(model), &mut decoding!(stock)],
    )
}
