//! Convolution and transposed convolution, in one and two axes.

use candle_core::{Error, Module, Result, Shape, Tensor};
pub use candle_nn::conv::{
    Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig,
};
use candle_nn::{BatchNorm, VarBuilder};
use polyblas::{Conv, ConvOptions, Engine, Filters, TensorMut, TensorRef, VecRef};

use crate::curve::{Ending, layer_options};
use crate::op::{Label, Op, Real, if_tracked};
use crate::packing::Packing;

/// Its inputs are x, the weight, and perhaps the bias.
struct Forward<L> {
    conv: Conv,
    ending: Ending,
    packing: Option<Packing>,
    /// candle's own layer, which holds those same weights.
    layer: L,
}

impl<L: Module + Send + Sync + 'static> Op for Forward<L> {
    fn name(&self) -> &'static str {
        if self.conv.is_transposed() { "transposed convolution" } else { "convolution" }
    }

    fn shape(&self, inputs: &[&Tensor]) -> Result<Shape> {
        self.conv
            .output_shape(inputs[0].dims(), inputs[1].dims())
            .map(Shape::from)
            .map_err(Error::wrap)
    }

    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()> {
        let packed = self
            .packing
            .as_ref()
            .map_or(Ok(None), |packing| packing.get(|| engine.pack_filters(inputs[1])))?;
        let mut options = ConvOptions::new().activation(self.ending.curve());
        if let Some(&bias) = inputs.get(2) {
            options = options.bias(VecRef::try_from(bias)?);
        }
        engine.conv_with(
            &self.conv,
            inputs[0],
            packed.map_or(inputs[1].into(), Filters::from),
            y,
            options,
        )
    }

    fn by_candle(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        self.ending.by_candle(self.layer.forward(inputs[0])?)
    }

    fn gradients(&self, inputs: &[&Tensor], dy: &Tensor) -> Result<Vec<Option<Tensor>>> {
        let (x, weight) = (inputs[0], inputs[1]);
        let gradient = |of, input: &Tensor, other: &Tensor| {
            if_tracked(input, || {
                Gradient { conv: self.conv, of, shape: input.shape().clone() }
                    .apply(&None, &[dy, &other.detach()])
            })
        };
        let but_channels = Vec::from_iter((0..dy.rank()).filter(|&axis| axis != 1));
        Ok(vec![
            gradient(Operand::X, x, weight)?,
            gradient(Operand::Weight, weight, x)?,
            inputs.get(2).map_or(Ok(None), |bias| {
                if_tracked(bias, || dy.sum(but_channels)?.reshape(bias.shape()))
            })?,
        ])
    }
}

enum Operand {
    X,
    Weight,
}

/// Its inputs are dy, and the other operand.
struct Gradient {
    conv: Conv,
    of: Operand,
    shape: Shape,
}

impl Op for Gradient {
    fn name(&self) -> &'static str {
        "gradient of a convolution"
    }

    fn shape(&self, _: &[&Tensor]) -> Result<Shape> {
        Ok(self.shape.clone())
    }

    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()> {
        match self.of {
            Operand::X => engine.conv_backward_data(&self.conv, inputs[0], inputs[1], y),
            Operand::Weight => engine.conv_backward_weights(&self.conv, inputs[1], inputs[0], y),
        }
    }

    fn by_candle(&self, _: &[&Tensor]) -> Result<Tensor> {
        Err(Error::BackwardNotSupported { op: self.name() })
    }
}

/// Defines a layer with the name of candle's, and the functions that load it with and without a bias.
macro_rules! layer {
    ($name:ident, $config:ident, [$($load:ident),*], |$cfg:ident| $conv:expr) => {
        #[doc = concat!("As [`candle_nn::", stringify!($name), "`].")]
        #[derive(Clone, Debug)]
        pub struct $name {
            layer: candle_nn::$name,
            conv: Conv,
            ending: Ending,
            label: Label,
            packing: Packing,
        }

        impl $name {
            /// The layer with these weights.
            pub fn new(weight: Tensor, bias: Option<Tensor>, config: $config) -> Self {
                candle_nn::$name::new(weight, bias, config).into()
            }

            /// Its padding, stride and so on.
            pub fn config(&self) -> &$config {
                self.layer.config()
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
        }

        impl From<candle_nn::$name> for $name {
            fn from(layer: candle_nn::$name) -> Self {
                let $cfg = *layer.config();
                Self { layer, conv: $conv, ending: Ending::default(), label: None, packing: Packing::default() }
            }
        }

        impl Module for $name {
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                let inputs = Vec::from_iter([x, self.weight()].into_iter().chain(self.bias()));
                let (conv, packing, layer) = (self.conv, self.packing.if_constant(self.weight()), self.layer.clone());
                self.ending.after(&self.label, &inputs, |ending| Forward { conv, ending, packing, layer }.apply(&self.label, &inputs))
            }
        }

        $(#[doc = concat!("As [`candle_nn::", stringify!($load), "`].")]
        pub fn $load(in_channels: usize, out_channels: usize, kernel_size: usize, cfg: $config, vb: VarBuilder) -> Result<$name> {
            let path = vb.prefix();
            Ok($name::from(candle_nn::$load(in_channels, out_channels, kernel_size, cfg, vb)?).labelled(path))
        })*
    };
}

/// `conv` with the windows of a configuration, along each of its axes.
macro_rules! windows {
    ($conv:expr, $cfg:ident, $axes:literal) => {
        $conv
            .stride([$cfg.stride; $axes])
            .dilation([$cfg.dilation; $axes])
            .pad([$cfg.padding; $axes])
    };
}

layer!(Conv1d, Conv1dConfig, [conv1d, conv1d_no_bias], |cfg| windows!(Conv::new(), cfg, 1)
    .groups(cfg.groups));
layer!(Conv2d, Conv2dConfig, [conv2d, conv2d_no_bias], |cfg| windows!(Conv::new(), cfg, 2)
    .groups(cfg.groups));
layer!(
    ConvTranspose1d,
    ConvTranspose1dConfig,
    [conv_transpose1d, conv_transpose1d_no_bias],
    |cfg| {
        windows!(Conv::transposed(), cfg, 1).output_pad([cfg.output_padding]).groups(cfg.groups)
    }
);
layer!(
    ConvTranspose2d,
    ConvTranspose2dConfig,
    [conv_transpose2d, conv_transpose2d_no_bias],
    |cfg| { windows!(Conv::transposed(), cfg, 2).output_pad([cfg.output_padding; 2]) }
);

impl Conv2d {
    /// The layer with the batch norm that follows it folded in, as [`candle_nn::Conv2d::absorb_bn`]. It keeps its label
    /// and options, so its activation then follows the norm.
    pub fn absorb_bn(&self, bn: &BatchNorm) -> Result<Self> {
        Ok(Self { layer: self.layer.absorb_bn(bn)?, packing: Packing::default(), ..self.clone() })
    }

    /// Allows [Winograd's transforms](Conv::allow_fast), which make 3×3 filters about twice as fast, and less exact.
    #[must_use]
    pub fn allow_fast(self) -> Self {
        Self { conv: self.conv.allow_fast(), ..self }
    }
}
