//! The linear layer on candle's quantised tensors.

use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{Context, DType, Error, Module, Result, Shape, Tensor};
use polyblas::{
    BlockFormat, Engine, ErrorKind, GemmOptions, PackedQuantised, Quantised, TensorMut, TensorRef,
};

use crate::curve::{Ending, layer_options};
use crate::linear::{affine, on_rows};
use crate::op::{Label, Op, Real, labelled_engine};
use crate::{Linear, engine, fallback};

/// `y = x·weightᵀ + bias` for a quantised weight, in place of candle's [`QMatMul`]. It has no gradient.
///
/// As there, the rows of x are rounded to 8 bits, unless the layer is [exact](Self::exact). polyblas takes Q8_0, Q4_0,
/// Q4_K and Q6_K on the CPU.
#[derive(Clone, Debug)]
pub struct QLinear {
    weight: Weight,
    bias: Option<Tensor>,
    ending: Ending,
    label: Label,
    is_exact: bool,
}

#[derive(Clone, Debug)]
enum Weight {
    Packed {
        blocks: Arc<PackedQuantised>,
        outputs: usize,
    },
    /// A GGUF file may keep some layers in floating point.
    Plain(Linear),
    Candle {
        weight: QMatMul,
        reason: String,
    },
}

impl QLinear {
    /// Packs `weight`, which is `[outputs, inputs]`. The layer keeps only the packed copy.
    pub fn new(weight: impl Into<Arc<QTensor>>, bias: Option<Tensor>) -> Result<Self> {
        let (weight, bias) =
            (weight.into(), bias.map(|bias| bias.to_dtype(DType::F32)).transpose()?);
        let (outputs, inputs) = weight.shape().dims2()?;
        let format = match weight.dtype() {
            GgmlDType::Q8_0 => Ok(BlockFormat::Q8_0),
            GgmlDType::Q4_0 => Ok(BlockFormat::Q4_0),
            GgmlDType::Q4K => Ok(BlockFormat::Q4K),
            GgmlDType::Q6K => Ok(BlockFormat::Q6K),
            other => Err(format!("polyblas has no {other:?} blocks")),
        };
        let on_cpu = |format| {
            weight
                .device()
                .is_cpu()
                .then_some(format)
                .ok_or("quantised weights on a device stay candle's".into())
        };
        let weight = match format.and_then(on_cpu) {
            Ok(format) => {
                let (engine, bytes) = (engine()?, weight.data()?);
                let blocks = Quantised::new(&*bytes, format, outputs, inputs)
                    .and_then(|blocks| engine.pack_quantised(blocks));
                Weight::Packed {
                    blocks: Arc::new(blocks.context("polyblas: quantised linear")?),
                    outputs,
                }
            }
            Err(_) if weight.dtype().block_size() == 1 => {
                Weight::Plain(Linear::new(weight.dequantize(&weight.device())?, bias.clone()))
            }
            Err(reason) => Weight::Candle { weight: QMatMul::from_arc(weight)?, reason },
        };
        Ok(Self { weight, bias, ending: Ending::default(), label: None, is_exact: false })
    }

    /// Multiplies by the rows of x as they are, which is several times slower.
    #[must_use]
    pub fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    layer_options!();

    fn of_rows(&self, x: &Tensor) -> Result<Tensor> {
        let inputs = Vec::from_iter([x].into_iter().chain(&self.bias));
        self.ending.after(&self.label, &inputs, |ending| match &self.weight {
            Weight::Packed { blocks, outputs } => Product {
                blocks: blocks.clone(),
                outputs: *outputs,
                ending,
                is_exact: self.is_exact,
            }
            .apply(&self.label, &inputs),
            Weight::Plain(layer) => layer.forward_as(x, ending, &self.label),
            Weight::Candle { weight, reason } => {
                fallback::run(&labelled_engine(&self.label)?, NAME, reason.clone(), || {
                    // candle's own op would drop the gradient without a word.
                    if x.track_op() {
                        return Err(Error::BackwardNotSupported { op: NAME });
                    }
                    let y = weight.forward(&x.contiguous()?)?;
                    ending.by_candle(
                        self.bias.as_ref().map_or(Ok(y.clone()), |bias| y.broadcast_add(bias))?,
                    )
                })
            }
        })
    }
}

impl Module for QLinear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        on_rows(&x.to_dtype(DType::F32)?, |x| self.of_rows(x))?.to_dtype(x.dtype())
    }
}

const NAME: &str = "quantised linear";

/// Its inputs are x, and perhaps the bias.
struct Product {
    blocks: Arc<PackedQuantised>,
    outputs: usize,
    ending: Ending,
    is_exact: bool,
}

impl Op for Product {
    fn name(&self) -> &'static str {
        NAME
    }

    fn shape(&self, inputs: &[&Tensor]) -> Result<Shape> {
        Ok((inputs[0].dim(0)?, self.outputs).into())
    }

    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()> {
        let weights = T::quantised(&self.blocks)
            .ok_or_else(|| polyblas::Error::new(ErrorKind::Unsupported, "x must be f32"))?;
        let options = GemmOptions::new().activation(self.ending.curve());
        affine(
            engine,
            inputs[0],
            weights,
            inputs.get(1),
            y,
            if self.is_exact { options } else { options.allow_int8() },
        )
    }

    fn by_candle(&self, _: &[&Tensor]) -> Result<Tensor> {
        Err(Error::msg("the weights are on the CPU, and x is not"))
    }

    fn gradients(&self, _: &[&Tensor], _: &Tensor) -> Result<Vec<Option<Tensor>>> {
        Err(Error::BackwardNotSupported { op: NAME })
    }
}
