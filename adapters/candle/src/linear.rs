//! The linear layer.

use candle_core::{D, Module, Result, Shape, Tensor};
use candle_nn::VarBuilder;
use polyblas::{Engine, Factor, GemmOptions, MatRef, TensorMut, TensorRef, VecRef};

use crate::curve::{Ending, layer_options};
use crate::matmul;
use crate::op::{Label, Op, Real, if_tracked};
use crate::packing::Packing;

/// `y = x·weightᵀ + bias`, as [`candle_nn::Linear`].
#[derive(Clone, Debug)]
pub struct Linear {
    layer: candle_nn::Linear,
    ending: Ending,
    label: Label,
    packing: Packing,
}

impl Linear {
    /// The weight is `[outputs, inputs]`.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        candle_nn::Linear::new(weight, bias).into()
    }

    /// Its weight.
    pub fn weight(&self) -> &Tensor {
        self.layer.weight()
    }

    /// Its bias.
    pub fn bias(&self) -> Option<&Tensor> {
        self.layer.bias()
    }

    layer_options!();

    /// Applies it to a matrix, with these options in place of its own.
    pub(crate) fn forward_as(&self, x: &Tensor, ending: Ending, label: &Label) -> Result<Tensor> {
        let inputs = Vec::from_iter([x, self.weight()].into_iter().chain(self.bias()));
        let packing = self.packing.if_constant(self.weight());
        ending.after(label, &inputs, |ending| Dense { ending, packing }.apply(label, &inputs))
    }
}

impl From<candle_nn::Linear> for Linear {
    fn from(layer: candle_nn::Linear) -> Self {
        Self { layer, ending: Ending::default(), label: None, packing: Packing::default() }
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        on_rows(x, |x| self.forward_as(x, self.ending, &self.label))
    }
}

/// Applies `map` to the rows of `x` as one matrix, and gives the result the leading axes of `x`.
pub(crate) fn on_rows(x: &Tensor, map: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    if x.rank() == 2 {
        return map(x);
    }
    let (len, leading) = (x.dim(D::Minus1)?, &x.dims()[..x.rank() - 1]);
    let y = map(&x.reshape((leading.iter().product::<usize>(), len))?)?;
    y.reshape([leading, &[y.dim(1)?]].concat())
}

/// `y = ending(x·weights + bias)`
pub(crate) fn affine<'a, T: Real>(
    engine: &Engine,
    x: TensorRef<'a, T>,
    weights: Factor<'a, T>,
    bias: Option<&TensorRef<'a, T>>,
    y: TensorMut<'a, T>,
    mut options: GemmOptions<'a, T>,
) -> polyblas::Result<()> {
    if let Some(&bias) = bias {
        options = options.bias_per_column(VecRef::try_from(bias)?);
    }
    engine.gemm_with(
        T::scalar(1.0),
        MatRef::try_from(x)?,
        weights,
        T::scalar(0.0),
        y.try_into()?,
        options,
    )
}

/// Its inputs are x, the weight, and perhaps the bias.
struct Dense {
    ending: Ending,
    packing: Option<Packing>,
}

impl Op for Dense {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn shape(&self, inputs: &[&Tensor]) -> Result<Shape> {
        Ok((inputs[0].dim(0)?, inputs[1].dims2()?.0).into())
    }

    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()> {
        let weights = MatRef::try_from(inputs[1])?.t();
        let packed = self
            .packing
            .as_ref()
            .map_or(Ok(None), |packing| packing.get(|| engine.pack(weights)))?;
        let options = GemmOptions::new().activation(self.ending.curve());
        affine(
            engine,
            inputs[0],
            packed.map_or(weights.into(), Factor::from),
            inputs.get(2),
            y,
            options,
        )
    }

    fn by_candle(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        let layer = candle_nn::Linear::new(inputs[1].clone(), inputs.get(2).copied().cloned());
        self.ending.by_candle(layer.forward(inputs[0])?)
    }

    fn gradients(&self, inputs: &[&Tensor], dy: &Tensor) -> Result<Vec<Option<Tensor>>> {
        let (x, weight) = (inputs[0], inputs[1]);
        Ok(vec![
            if_tracked(x, || matmul(dy, &weight.detach()))?,
            if_tracked(weight, || matmul(&dy.t()?, &x.detach()))?,
            inputs
                .get(2)
                .map_or(Ok(None), |bias| if_tracked(bias, || dy.sum(0)?.reshape(bias.shape())))?,
        ])
    }
}

/// As [`candle_nn::linear()`].
pub fn linear(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, true, vb)
}

/// As [`candle_nn::linear_no_bias`].
pub fn linear_no_bias(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, false, vb)
}

/// As [`candle_nn::linear_b`].
pub fn linear_b(in_dim: usize, out_dim: usize, bias: bool, vb: VarBuilder) -> Result<Linear> {
    let path = vb.prefix();
    Ok(Linear::from(candle_nn::linear_b(in_dim, out_dim, bias, vb)?).labelled(path))
}
