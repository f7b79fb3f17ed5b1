//! Layer norm and RMS norm.

use std::sync::Arc;

use candle_core::{D, DType, Module, Result, Tensor};
use candle_nn::VarBuilder;
pub use candle_nn::layer_norm::LayerNormConfig;
use polyblas::{Engine, MatMut, MatRef, Norm, TensorMut, TensorRef, VecRef};

use crate::fallback;
use crate::linear::on_rows;
use crate::op::{self, Label, Op, Real, labelled_engine};

/// As [`candle_nn::LayerNorm`].
#[derive(Clone, Debug)]
pub struct LayerNorm {
    layer: candle_nn::LayerNorm,
    label: Label,
}

impl LayerNorm {
    /// A layer norm with a bias.
    pub fn new(weight: Tensor, bias: Tensor, eps: f64) -> Self {
        candle_nn::LayerNorm::new(weight, bias, eps).into()
    }

    /// A layer norm without one.
    pub fn new_no_bias(weight: Tensor, eps: f64) -> Self {
        candle_nn::LayerNorm::new_no_bias(weight, eps).into()
    }

    /// An RMS norm.
    pub fn rms_norm(weight: Tensor, eps: f64) -> Self {
        candle_nn::LayerNorm::rms_norm(weight, eps).into()
    }

    /// Its gain.
    pub fn weight(&self) -> &Tensor {
        self.layer.weight()
    }

    /// Its bias.
    pub fn bias(&self) -> Option<&Tensor> {
        self.layer.bias()
    }

    /// What it adds to the variance.
    pub fn eps(&self) -> f64 {
        self.layer.eps()
    }

    /// Whether it subtracts the mean, as an RMS norm does not.
    pub fn remove_mean(&self) -> bool {
        self.layer.remove_mean()
    }

    /// Names the layer in the trace, the guard's reports and errors. One that a `VarBuilder` loaded has its path.
    #[must_use]
    pub fn labelled(self, label: impl Into<Arc<str>>) -> Self {
        Self { label: op::label(label), ..self }
    }
}

impl From<candle_nn::LayerNorm> for LayerNorm {
    fn from(layer: candle_nn::LayerNorm) -> Self {
        Self { layer, label: None }
    }
}

impl Module for LayerNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        on_rows(x, |x| {
            let inputs = Vec::from_iter([x, self.weight()].into_iter().chain(self.bias()));
            let op = Normalise { eps: self.eps(), removes_mean: self.remove_mean() };
            if op.eps == 0.0 {
                let reason = "polyblas needs an eps above 0".into();
                return fallback::run(&labelled_engine(&self.label)?, op.name(), reason, || {
                    op.by_candle(&inputs)
                });
            }
            op.apply(&self.label, &inputs)
        })
    }
}

/// As [`candle_nn::RmsNorm`].
#[derive(Clone, Debug)]
pub struct RmsNorm(LayerNorm);

impl RmsNorm {
    /// The norm with this gain.
    pub fn new(weight: Tensor, eps: f64) -> Self {
        Self(LayerNorm::rms_norm(weight, eps))
    }

    /// The same norm as the other type.
    pub fn into_inner(self) -> LayerNorm {
        self.0
    }

    /// Its gain.
    pub fn weight(&self) -> &Tensor {
        self.0.weight()
    }

    /// What it adds to the mean of the squares.
    pub fn eps(&self) -> f64 {
        self.0.eps()
    }

    /// The same as `forward`, which here has a gradient too.
    pub fn forward_diff(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }

    /// As [`LayerNorm::labelled`].
    #[must_use]
    pub fn labelled(self, label: impl Into<Arc<str>>) -> Self {
        Self(self.0.labelled(label))
    }
}

impl Module for RmsNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }
}

/// Its inputs are x, the gain, and perhaps the bias.
struct Normalise {
    eps: f64,
    removes_mean: bool,
}

impl Op for Normalise {
    fn name(&self) -> &'static str {
        if self.removes_mean { "layer norm" } else { "RMS norm" }
    }

    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()> {
        let gain = VecRef::try_from(inputs[1])?;
        let mut norm =
            if self.removes_mean { Norm::layer(gain) } else { Norm::rms(gain) }.eps(self.eps);
        if let Some(&bias) = inputs.get(2) {
            norm = norm.bias(VecRef::try_from(bias)?);
        }
        engine.norm(norm, MatRef::try_from(inputs[0])?, MatMut::try_from(y)?)
    }

    /// candle's fused norms have no gradient, so this is in its plain ops.
    fn by_candle(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        let dtype = inputs[0].dtype();
        let x = inputs[0].to_dtype(if dtype == DType::F64 { dtype } else { DType::F32 })?;
        let x = if self.removes_mean { x.broadcast_sub(&x.mean_keepdim(D::Minus1)?)? } else { x };
        let deviation = (x.sqr()?.mean_keepdim(D::Minus1)? + self.eps)?.sqrt()?;
        let y = x.broadcast_div(&deviation)?.to_dtype(dtype)?.broadcast_mul(inputs[1])?;
        inputs.get(2).map_or(Ok(y.clone()), |bias| y.broadcast_add(bias))
    }
}

/// As [`candle_nn::layer_norm()`].
pub fn layer_norm<C: Into<LayerNormConfig>>(
    size: usize,
    config: C,
    vb: VarBuilder,
) -> Result<LayerNorm> {
    let path = vb.prefix();
    Ok(LayerNorm::from(candle_nn::layer_norm(size, config, vb)?).labelled(path))
}

/// As [`candle_nn::layer_norm_no_bias`].
pub fn layer_norm_no_bias(size: usize, eps: f64, vb: VarBuilder) -> Result<LayerNorm> {
    layer_norm(size, LayerNormConfig { eps, remove_mean: true, affine: false }, vb)
}

/// As [`candle_nn::rms_norm`].
pub fn rms_norm(size: usize, eps: f64, vb: VarBuilder) -> Result<RmsNorm> {
    layer_norm(size, LayerNormConfig { eps, remove_mean: false, affine: false }, vb).map(RmsNorm)
}

/// Those of `ops`, which share their names with the constructors.
pub(crate) mod functions {
    use super::*;

    /// As [`candle_nn::ops::layer_norm`].
    pub fn layer_norm(x: &Tensor, alpha: &Tensor, beta: &Tensor, eps: f32) -> Result<Tensor> {
        LayerNorm::new(alpha.clone(), beta.clone(), eps.into()).forward(x)
    }

    /// As [`candle_nn::ops::rms_norm`].
    pub fn rms_norm(x: &Tensor, alpha: &Tensor, eps: f32) -> Result<Tensor> {
        RmsNorm::new(alpha.clone(), eps.into()).forward(x)
    }
}
