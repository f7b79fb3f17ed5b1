//! The activations, alone and fused into a layer.

use candle_core::{Module, Result, Tensor};
use candle_nn::Activation;
use polyblas::{Activation as Curve, Engine, MatMut, MatRef, TensorMut, TensorRef};

use crate::fallback;
use crate::op::{Label, Op, Real, labelled_engine};

/// polyblas's name for it, if it has one.
fn curve(activation: Activation) -> Option<Curve> {
    match activation {
        Activation::Relu => Some(Curve::Relu),
        Activation::Relu6 => Some(Curve::Clamp { lo: 0.0, hi: 6.0 }),
        Activation::Gelu => Some(Curve::Gelu),
        Activation::NewGelu | Activation::GeluPytorchTanh => Some(Curve::GeluTanh),
        Activation::Silu | Activation::Swish => Some(Curve::Silu),
        _ => None,
    }
}

struct Activate(Activation, Curve);

impl Op for Activate {
    fn name(&self) -> &'static str {
        "activation"
    }

    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()> {
        engine.activate(self.1, MatRef::try_from(inputs[0])?, MatMut::try_from(y)?)
    }

    fn by_candle(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        self.0.forward(inputs[0])
    }
}

fn labelled(x: &Tensor, activation: Activation, label: &Label) -> Result<Tensor> {
    match curve(activation) {
        Some(curve) => {
            Activate(activation, curve).apply(label, &[&x.flatten_all()?])?.reshape(x.shape())
        }
        None => fallback::run(
            &labelled_engine(label)?,
            "activation",
            format!("polyblas has no {activation:?}"),
            || activation.forward(x),
        ),
    }
}

/// Applies one of candle's activations. polyblas has ReLU, ReLU6, both GELUs and SiLU.
pub fn activate(x: &Tensor, activation: Activation) -> Result<Tensor> {
    labelled(x, activation, &None)
}

/// `max(x, 0)`
pub fn relu(x: &Tensor) -> Result<Tensor> {
    activate(x, Activation::Relu)
}

/// GELU by its tanh approximation, as [`Tensor::gelu`].
pub fn gelu(x: &Tensor) -> Result<Tensor> {
    activate(x, Activation::NewGelu)
}

/// GELU by the error function, as [`Tensor::gelu_erf`].
pub fn gelu_erf(x: &Tensor) -> Result<Tensor> {
    activate(x, Activation::Gelu)
}

/// `x · sigmoid(x)`
pub fn silu(x: &Tensor) -> Result<Tensor> {
    activate(x, Activation::Silu)
}

/// What ends a layer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ending(pub Option<Activation>);

impl Ending {
    /// Runs `layer` with the part of the ending that can be fused, and then the rest. A gradient needs what the activation
    /// was applied to, so nothing is fused if candle tracks an input.
    pub fn after(
        self,
        label: &Label,
        inputs: &[&Tensor],
        layer: impl FnOnce(Self) -> Result<Tensor>,
    ) -> Result<Tensor> {
        match self.0 {
            Some(activation)
                if curve(activation).is_none() || inputs.iter().any(|input| input.track_op()) =>
            {
                labelled(&layer(Self(None))?, activation, label)
            }
            _ => layer(self),
        }
    }

    pub fn curve(self) -> Curve {
        self.0.and_then(curve).unwrap_or_default()
    }

    pub fn by_candle(self, y: Tensor) -> Result<Tensor> {
        self.0.map_or(Ok(y.clone()), |activation| activation.forward(&y))
    }
}

/// Defines the options that linear layers and convolutions share.
macro_rules! layer_options {
    () => {
        /// Ends the layer with `activation`, which is applied while each tile of the result is in the cache.
        #[must_use]
        pub fn with_activation(self, activation: candle_nn::Activation) -> Self {
            Self { ending: $crate::curve::Ending(Some(activation)), ..self }
        }

        /// Names the layer in the trace, the guard's reports and errors. One that a `VarBuilder` loaded has its path.
        #[must_use]
        pub fn labelled(self, label: impl Into<std::sync::Arc<str>>) -> Self {
            Self { label: $crate::op::label(label), ..self }
        }
    };
}
pub(crate) use layer_options;
