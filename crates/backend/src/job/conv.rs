//! The jobs of a convolution.

use num_traits::{One, Zero};

use super::Job;
use crate::memory::Place;
use crate::{
    Activation, Conv, ConvBackwardData, ConvBackwardWeights, ConvForward, Element, Filters,
    Operation, Result, TensorMut, TensorRef, VecRef,
};

/// What is fused into a convolution: `y = activation(conv(x, w) + beta·y + bias)`.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct ConvOptions<'a, T: Element> {
    bias: Option<VecRef<'a, T>>,
    beta: T::Scalar,
    activation: Activation,
}

impl<'a, T: Element> ConvOptions<'a, T> {
    /// No option.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `bias[f]` to channel `f` of y.
    pub fn bias(self, bias: impl Into<VecRef<'a, T>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Adds `beta` times what y holds: 1 makes a residual connection. With 0, the default, y is not read.
    pub fn beta(self, beta: T::Scalar) -> Self {
        Self { beta, ..self }
    }

    /// Applies `activation` last.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }
}

/// The descriptor `$op` with the options that `$w` and `$options` have.
macro_rules! with_options {
    ($op:expr, $w:ident, $options:ident) => {{
        let mut op = $op.with_activation($options.activation)?;
        if let Some(bias) = $options.bias {
            op = op.with_bias(bias.layout)?;
        }
        if $w.forms.is_some() { op.with_packed_w()? } else { op }
    }};
}

impl<'a, O: Operation, T: Element> Job<'a, O, T> {
    /// # Safety
    /// The operands of `op` must be the input, `w`, the output and any bias of `options`, in this order.
    unsafe fn with_weights(
        op: O,
        [input, output]: [Place<'a>; 2],
        w: Filters<'a, T>,
        options: ConvOptions<'a, T>,
    ) -> Result<Self> {
        let bias = options.bias.map_or(Place::ABSENT, |bias| bias.place);
        let places =
            &[input, w.view.place, output, bias][..3 + usize::from(options.bias.is_some())];
        // SAFETY: these are the operands of `op`, in its order.
        let job = unsafe { Self::new(op, [T::Scalar::one(), options.beta], places) }?;
        Ok(Self { forms: w.forms, ..job })
    }
}

impl<'a, T: Element> Job<'a, ConvForward, T> {
    /// The job of [`ConvForward::new`].
    pub fn conv(
        conv: &Conv,
        x: TensorRef<'a, T>,
        w: Filters<'a, T>,
        y: TensorMut<'a, T>,
        options: ConvOptions<'a, T>,
    ) -> Result<Self> {
        let op =
            with_options!(ConvForward::new(conv, x.layout, w.view.layout, y.layout)?, w, options);
        // SAFETY: the descriptor has the layouts of these views; packed weights are row-major already.
        unsafe { Self::with_weights(op, [x.place, y.place], w, options) }
    }
}

impl<'a, T: Element> Job<'a, ConvBackwardData, T> {
    /// The job of [`ConvBackwardData::new`]. Only a transposed `conv` can have `options`.
    pub fn conv_backward_data(
        conv: &Conv,
        dy: TensorRef<'a, T>,
        w: Filters<'a, T>,
        dx: TensorMut<'a, T>,
        options: ConvOptions<'a, T>,
    ) -> Result<Self> {
        let plain = ConvBackwardData::new(conv, dy.layout, w.view.layout, dx.layout)?;
        if !options.beta.is_zero() {
            plain.fused()?;
        }
        let op = with_options!(plain, w, options);
        // SAFETY: the descriptor has the layouts of these views; packed weights are row-major already.
        unsafe { Self::with_weights(op, [dy.place, dx.place], w, options) }
    }
}

impl<'a, T: Element> Job<'a, ConvBackwardWeights, T> {
    /// The job of [`ConvBackwardWeights::new`].
    pub fn conv_backward_weights(
        conv: &Conv,
        x: TensorRef<'a, T>,
        dy: TensorRef<'a, T>,
        dw: TensorMut<'a, T>,
    ) -> Result<Self> {
        let op = ConvBackwardWeights::new(conv, x.layout, dy.layout, dw.layout)?;
        // SAFETY: the descriptor has the layouts of these views, in this order.
        unsafe { Self::new(op, super::build::unscaled::<T>(), &[x.place, dy.place, dw.place]) }
    }
}
