//! The descriptors of the three passes of a convolution.

use super::{Access, Axes, Axis, Describe, Lowering, Operand, ask_by, operation};
use crate::error::invalid;
use crate::layout::Joined;
use crate::{
    Activation, Conv, ConvGeometry, DType, Element, Features, MatLayout, Result, TensorLayout,
    VecLayout,
};

/// A convolution's tensors, or their gradients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tensors {
    geometry: ConvGeometry,
    x: TensorLayout,
    w: TensorLayout,
    y: TensorLayout,
}

impl Tensors {
    /// `op` is what the user called, for errors.
    fn new(op: &str, conv: &Conv, [x, w, y]: [TensorLayout; 3]) -> Result<Self> {
        let (input, output) = if conv.is_transposed() { (&y, &x) } else { (&x, &y) };
        let geometry = conv.geometry(op, input.shape(), w.shape())?;
        if !conv.output_of(&geometry).eq(output.shape().iter().copied()) {
            let expected: Vec<_> = conv.output_of(&geometry).collect();
            let [input, output, expected] =
                [input.shape(), output.shape(), &expected].map(|shape| Joined(shape, "x"));
            let name = if op.contains("backward") { "dy" } else { "y" };
            return Err(invalid!(
                "{op}: {name} is {output}, but an input of {input} gives {expected}"
            ));
        }
        Ok(Self { geometry, x, w, y })
    }

    fn compacted(&self) -> Self {
        Self { x: self.x.compacted(), w: self.w.compacted(), y: self.y.compacted(), ..*self }
    }
}

/// The options of a pass that reads the weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Options {
    bias: Option<VecLayout>,
    activation: Activation,
    allows_fast: bool,
    w_is_packed: bool,
}

/// `y = activation(conv(x, w) + beta·y + bias)`. Its operands are `x`, `w`, `y`, and `bias` if any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvForward {
    tensors: Tensors,
    options: Options,
}

/// The gradient of a convolution's input. Its operands are `dy`, `w` and `dx`. Inputs that no window reaches get 0.
///
/// A transposed convolution is this op too. Only that has a beta, a bias or an activation:
/// `dx = activation(gradient + beta·dx + bias)`. Tools list its operands as `x`, `w`, `y` and `bias`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvBackwardData {
    tensors: Tensors,
    options: Options,
    is_transposed: bool,
}

/// The gradient of a convolution's weights. Its operands are `x`, `dy` and `dw`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvBackwardWeights {
    tensors: Tensors,
}

/// Defines the accessors of the geometry and of each tensor.
macro_rules! tensors {
    ($($name:ident: $field:ident),*) => {
        /// The sizes and windows.
        #[inline]
        pub fn geometry(&self) -> &ConvGeometry {
            &self.tensors.geometry
        }

        $(#[doc = concat!("The layout of ", stringify!($name), ".")]
        #[inline]
        pub fn $name(&self) -> &TensorLayout {
            &self.tensors.$field
        })*
    };
}

/// Defines the methods for the [`Options`] of a pass that writes `$output`.
macro_rules! options {
    ($output:ident) => {
        /// Adds a bias, which must have one value for each channel of the output.
        pub fn with_bias(mut self, bias: VecLayout) -> Result<Self> {
            let (op, len, filters) = (self.fused()?, bias.len(), self.$output().shape()[1]);
            if len != filters {
                return Err(invalid!(
                    "{op}: the bias has {len} values, but there are {filters} filters"
                ));
            }
            self.options.bias = Some(bias);
            Ok(self)
        }

        /// Applies `activation` last.
        pub fn with_activation(mut self, activation: Activation) -> Result<Self> {
            if activation != self.options.activation {
                self.options.activation = activation.checked(self.fused()?)?;
            }
            Ok(self)
        }

        /// The same op on [packed](crate::PackedFilters) weights.
        pub fn with_packed_w(mut self) -> Result<Self> {
            self.tensors.w = TensorLayout::row_major(self.w().shape())?;
            self.options.w_is_packed = true;
            Ok(self)
        }

        /// The layout of the bias, if there is one ([`Features::EPILOGUE`]).
        #[inline]
        pub fn bias(&self) -> Option<VecLayout> {
            self.options.bias
        }

        /// What is applied last ([`Features::EPILOGUE`], and past ReLU [`Features::ACTIVATIONS`]).
        #[inline]
        pub fn activation(&self) -> Activation {
            self.options.activation
        }

        /// Whether the caller [allows](Conv::allow_fast) Winograd's transforms. A backend may ignore this.
        #[inline]
        pub fn allows_fast(&self) -> bool {
            self.options.allows_fast
        }

        /// Whether the weights are [packed](crate::PackedFilters). They are then dense and row-major, and keep any form
        /// that a kernel makes of them with `Args::packed_form`. A backend may ignore this.
        #[inline]
        pub fn w_is_packed(&self) -> bool {
            self.options.w_is_packed
        }
    };
}

/// Implements what [`Describe`] asks of both passes that have [`Options`].
macro_rules! describe_with_options {
    () => {
        #[inline]
        fn features(&self) -> Features {
            Features::EPILOGUE.when(self.bias().is_some()) | self.activation().features()
        }

        fn compacted(&self) -> Self {
            let mut op = self.clone();
            op.tensors = self.tensors.compacted();
            op.options.bias = self.bias().map(|bias| bias.compacted());
            op
        }

        #[inline]
        fn has_work(&self, _: bool) -> bool {
            self.geometry().batch() > 0
        }
    };
}

impl Options {
    fn of(conv: &Conv) -> Self {
        Self { allows_fast: conv.allows_fast, ..Self::default() }
    }

    fn operands(
        &self,
        dtype: DType,
        [input, w, output]: [(&'static str, TensorLayout); 3],
        beta_is_zero: bool,
    ) -> impl Iterator<Item = Operand> + use<> {
        let read = |(name, layout)| Operand::new(name, dtype, layout, Access::Read);
        let output = Operand::new(output.0, dtype, output.1, Access::of_output(beta_is_zero));
        let bias = self.bias.map(|bias| read(("bias", bias.into())));
        [read(input), read(w), output].into_iter().chain(bias)
    }
}

impl ConvForward {
    /// `conv` from `x` into `y`. If `conv` is transposed, this is the gradient of its input: `x` is the gradient of its
    /// output, and `y` that of its input.
    pub fn new(conv: &Conv, x: TensorLayout, w: TensorLayout, y: TensorLayout) -> Result<Self> {
        let op = if conv.is_transposed() { "conv_backward_data" } else { "conv" };
        Ok(Self { tensors: Tensors::new(op, conv, [x, w, y])?, options: Options::of(conv) })
    }

    tensors!(x: x, w: w, y: y);
    options!(y);

    fn fused(&self) -> Result<&'static str> {
        Ok("conv")
    }
}

operation!(ConvForward, "conv", ());

impl Describe for ConvForward {
    ask_by!(conv);
    describe_with_options!();

    fn each_operand(&self, dtype: DType, beta_is_zero: bool) -> impl Iterator<Item = Operand> {
        let Tensors { x, w, y, .. } = self.tensors;
        self.options.operands(dtype, [("x", x), ("w", w), ("y", y)], beta_is_zero)
    }
}

impl ConvBackwardData {
    pub(crate) const TRANSPOSED_NAME: &str = "conv_transpose";

    /// The gradient of `conv`. If `conv` is transposed, this is the layer itself: `dy` is its input, and `dx` its output.
    pub fn new(conv: &Conv, dy: TensorLayout, w: TensorLayout, dx: TensorLayout) -> Result<Self> {
        let is_transposed = conv.is_transposed();
        let op = if is_transposed { Self::TRANSPOSED_NAME } else { "conv_backward_data" };
        let tensors = Tensors::new(op, conv, [dx, w, dy])?;
        Ok(Self { tensors, options: Options::of(conv), is_transposed })
    }

    tensors!(dy: y, w: w, dx: x);
    options!(dx);

    /// Whether it stands for a transposed convolution. That changes its op line, and not what a kernel computes.
    #[inline]
    pub fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// The name of the op, if it may have an epilogue.
    pub(crate) fn fused(&self) -> Result<&'static str> {
        match self.is_transposed {
            true => Ok(Self::TRANSPOSED_NAME),
            false => {
                Err(invalid!("conv_backward_data: a gradient has no beta, bias or activation"))
            }
        }
    }
}

operation!(ConvBackwardData, "conv_backward_data", ());

impl Describe for ConvBackwardData {
    ask_by!(conv_backward_data);
    describe_with_options!();

    fn alias(&self) -> Option<&'static str> {
        self.is_transposed.then_some(Self::TRANSPOSED_NAME)
    }

    fn each_operand(&self, dtype: DType, beta_is_zero: bool) -> impl Iterator<Item = Operand> {
        let Tensors { x, w, y, .. } = self.tensors;
        let [input, output] = if self.is_transposed { ["x", "y"] } else { ["dy", "dx"] };
        self.options.operands(dtype, [(input, y), ("w", w), (output, x)], beta_is_zero)
    }
}

impl ConvBackwardWeights {
    /// The gradient of the weights of `conv`. If `conv` is transposed, `x` is the gradient of its output, and `dy` its
    /// input.
    pub fn new(conv: &Conv, x: TensorLayout, dy: TensorLayout, dw: TensorLayout) -> Result<Self> {
        Ok(Self { tensors: Tensors::new("conv_backward_weights", conv, [x, dw, dy])? })
    }

    tensors!(x: x, dy: y, dw: w);

    /// dw as a batch of matrices, and the positions at which that repeats.
    fn dw_in_matrices(&self) -> Result<(MatLayout, Axes)> {
        let axes = self.dw().shape().iter().zip(self.dw().strides());
        let mut outer =
            Axes::new(axes.map(|(&len, &stride)| Axis { len, strides: [0, 0, stride] })).merged(2);
        let [cols, rows, batch] = [(); 3].map(|()| outer.take(|_| true).unwrap_or(Axis::UNIT));
        let axes = [batch, rows, cols];
        let strides = axes.map(|axis| axis.strides[2]);
        Ok((MatLayout::of_axes(axes.map(|axis| axis.len), strides)?, outer))
    }
}

operation!(ConvBackwardWeights, "conv_backward_weights", ());

impl Describe for ConvBackwardWeights {
    ask_by!(conv_backward_weights);

    #[inline]
    fn features(&self) -> Features {
        Features::NONE
    }

    fn each_operand(&self, dtype: DType, _: bool) -> impl Iterator<Item = Operand> {
        let Tensors { x, w, y, .. } = self.tensors;
        [("x", x, Access::Read), ("dy", y, Access::Read), ("dw", w, Access::Write)]
            .map(|(name, layout, access)| Operand::new(name, dtype, layout, access))
            .into_iter()
    }

    fn compacted(&self) -> Self {
        Self { tensors: self.tensors.compacted() }
    }

    #[inline]
    fn has_work(&self, _: bool) -> bool {
        self.geometry().batch() > 0
    }

    /// The sum over an empty batch is zero.
    fn lowering(&self, _: bool, _: bool) -> Lowering<Self> {
        if self.has_work(false) {
            return Lowering::Direct;
        }
        // Some axes of a valid layout are valid, so the other arm is never taken.
        self.dw_in_matrices().map_or(Lowering::Nothing, |(dw, _)| Lowering::Zero(dw))
    }

    fn lowered_positions(&self, _: DType) -> Axes {
        self.dw_in_matrices().map_or(Axes::NONE, |(_, outer)| outer)
    }
}
