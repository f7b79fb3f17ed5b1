//! Runs a [candle](https://github.com/huggingface/candle) model on polyblas, by changing its imports.
//!
//! This crate is all of `candle_nn`, with its linear, convolution and norm layers and its softmax replaced.
//!
//! ```
//! use candle_core::{DType, Device, Tensor};
//! use polyblas_candle as nn; // was: use candle_nn as nn;
//!
//! let vb = nn::VarBuilder::zeros(DType::F32, &Device::Cpu);
//! let layer = nn::linear(8, 4, vb.pp("mlp.up"))?.with_activation(nn::Activation::Gelu);
//! let y = Tensor::ones((2, 8), DType::F32, &Device::Cpu)?.apply(&layer)?;
//! assert_eq!(nn::matmul(&y, &y.t()?)?.dims(), [2, 2]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! # Design
//!
//! - Every op is one of candle's custom ops, on views of its tensors' storage. Results are contiguous tensors.
//! - Each op can also say itself in candle's ops. That form runs what polyblas cannot take, and gives the gradient where
//!   polyblas has no backward pass.
//! - A layer packs its weights at its first call, unless candle tracks them for training.

pub mod conv;
#[cfg(feature = "cuda")]
mod cuda;
mod curve;
mod engine;
mod fallback;
pub mod layer_norm;
pub mod linear;
mod matmul;
mod op;
mod packing;
mod pool;
mod quantised;
mod softmax;

pub use candle_nn::*;
pub use conv::{
    Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, conv_transpose1d, conv_transpose1d_no_bias,
    conv_transpose2d, conv_transpose2d_no_bias, conv1d, conv1d_no_bias, conv2d, conv2d_no_bias,
};
pub use curve::{activate, gelu, gelu_erf, relu, silu};
pub use engine::{engine, set_engine, with_engine};
pub use fallback::{Fallback, fallbacks};
pub use layer_norm::{LayerNorm, RmsNorm, layer_norm, layer_norm_no_bias, rms_norm};
pub use linear::{Linear, linear, linear_b, linear_no_bias};
pub use matmul::matmul;
pub use polyblas::{self, Pool, PoolKind, Rounding};
pub use pool::pool;
pub use quantised::QLinear;
pub use softmax::{Mask, masked_softmax, softmax, softmax_last_dim};

/// `candle_nn::ops`, with those replaced that polyblas has.
pub mod ops {
    pub use candle_nn::ops::*;

    pub use crate::layer_norm::functions::{layer_norm, rms_norm};
    pub use crate::{silu, softmax, softmax_last_dim};
}
