//! Stock candle, with what `polyblas_candle` has beyond `candle_nn` written as candle's own models write it.
#![allow(dead_code, reason = "each example uses a part")]

use candle_core::quantized::{QMatMul, QTensor};
use candle_core::{D, Result, Tensor};
pub use candle_nn::*;
pub use polyblas_candle::Mask;

pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    // Its product takes each factor as it is or transposed, and no other strides.
    let b = if b.stride()[b.rank() - 2] == 1 { b.t()?.contiguous()?.t()? } else { b.contiguous()? };
    a.contiguous()?.broadcast_matmul(&b)
}

pub fn masked_softmax(x: &Tensor, scale: f64, mask: Mask<'_>) -> Result<Tensor> {
    let (logits, rows, cols) = ((x * scale)?, x.dim(D::Minus2)?, x.dim(D::Minus1)?);
    ops::softmax_last_dim(&match mask {
        Mask::Added(mask) => logits.broadcast_add(mask)?,
        Mask::Causal if rows > 1 => {
            let added = |at: usize| {
                if at % cols + rows > at / cols + cols { f32::NEG_INFINITY } else { 0.0 }
            };
            let mask = Tensor::from_iter((0..rows * cols).map(added), x.device())?;
            logits.broadcast_add(&mask.reshape((rows, cols))?.to_dtype(x.dtype())?)?
        }
        _ => logits,
    })
}

pub fn relu(x: &Tensor) -> Result<Tensor> {
    x.relu()
}

/// The one pooling that the examples ask for: a 3×3 max at stride 2, padded by 1, after a ReLU.
pub fn pool(x: &Tensor, _: &polyblas_candle::Pool) -> Result<Tensor> {
    x.pad_with_zeros(2, 1, 1)?.pad_with_zeros(3, 1, 1)?.max_pool2d_with_stride(3, 2)
}

pub struct QLinear;

impl QLinear {
    #[allow(clippy::new_ret_no_self, reason = "it stands for candle's layer")]
    pub fn new(weight: QTensor, _bias: Option<Tensor>) -> Result<QMatMul> {
        QMatMul::from_qtensor(weight)
    }
}

/// The options of the adapter's layers.
pub trait Options: Module + Send + Sync + Sized + 'static {
    fn with_activation(self, activation: Activation) -> Func<'static> {
        func(move |x| x.apply(&self)?.apply(&activation))
    }

    fn allow_fast(self) -> Self {
        self
    }

    fn labelled(self, _: String) -> Self {
        self
    }
}

impl<M: Module + Send + Sync + 'static> Options for M {}
