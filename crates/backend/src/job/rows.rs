//! The jobs of softmax and the norms.

use super::Job;
use super::build::unscaled;
use crate::memory::Place;
use crate::op::MAX_OPERANDS;
use crate::{Element, MatMut, MatRef, NormOp, Operation, Result, Softmax, VecRef};

/// What a softmax leaves out.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Mask<'a, T> {
    /// Nothing.
    #[default]
    None,
    /// Row i of m sees the columns up to i + n − m, so the last row sees all.
    Causal,
    /// A view that is added after the scaling, and broadcast along the axes where it has length 1. −inf leaves an element out.
    Added(MatRef<'a, T>),
}

/// A layer norm or an RMS norm, with its weights.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Norm<'a, T> {
    is_rms: bool,
    eps: f64,
    gain: VecRef<'a, T>,
    bias: Option<VecRef<'a, T>>,
}

impl<'a, T> Norm<'a, T> {
    /// `y = (x − mean) / √(variance + eps) · gain`
    pub fn layer(gain: impl Into<VecRef<'a, T>>) -> Self {
        Self { is_rms: false, eps: NormOp::DEFAULT_EPS, gain: gain.into(), bias: None }
    }

    /// `y = x / √(mean of x² + eps) · gain`
    pub fn rms(gain: impl Into<VecRef<'a, T>>) -> Self {
        Self { is_rms: true, ..Self::layer(gain) }
    }

    /// Sets eps, from 1e-37 to 1e37. The default is 1e-5.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Adds `bias[j]` to column `j` of y.
    pub fn bias(self, bias: impl Into<VecRef<'a, T>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }
}

impl<'a, O: Operation, T: Element> Job<'a, O, T> {
    /// # Safety
    /// Those that are present must be the operands of `op`, in its order.
    unsafe fn of_present(op: O, operands: [Option<Place<'a>>; MAX_OPERANDS]) -> Result<Self> {
        let (mut places, mut count) = ([Place::ABSENT; MAX_OPERANDS], 0);
        for place in operands.into_iter().flatten() {
            (places[count], count) = (place, count + 1);
        }
        // SAFETY: these are the operands of `op`, in its order.
        unsafe { Self::new(op, unscaled::<T>(), &places[..count]) }
    }
}

impl<'a, T: Element> Job<'a, Softmax, T> {
    /// `y = softmax(scale·x + mask)` along each row. Without an `x` it works in place.
    pub fn softmax(
        scale: T::Scalar,
        mask: Mask<'a, T>,
        x: Option<MatRef<'a, T>>,
        y: MatMut<'a, T>,
    ) -> Result<Self> {
        let plain = Softmax::new(scale.into(), x.map(|x| x.layout), y.layout)?;
        let (op, mask) = match mask {
            Mask::None => (plain, None),
            Mask::Causal => (plain.causal(), None),
            Mask::Added(mask) => (plain.with_mask(mask.layout)?, Some(mask.place)),
        };
        // SAFETY: the descriptor addresses the elements of these views, in this order.
        unsafe { Self::of_present(op, [x.map(|x| x.place), Some(y.place), mask, None]) }
    }
}

impl<'a, T: Element> Job<'a, NormOp, T> {
    /// `norm` along each row. Without an `x` it works in place.
    pub fn norm(norm: Norm<'a, T>, x: Option<MatRef<'a, T>>, y: MatMut<'a, T>) -> Result<Self> {
        let Norm { is_rms, eps, gain, bias } = norm;
        let mut op =
            NormOp::new(is_rms, x.map(|x| x.layout), y.layout, gain.layout)?.with_eps(eps)?;
        if let Some(bias) = bias {
            op = op.with_bias(bias.layout)?;
        }
        // SAFETY: the descriptor has the layouts of these views, in this order.
        unsafe {
            Self::of_present(
                op,
                [x.map(|x| x.place), Some(y.place), Some(gain.place), bias.map(|bias| bias.place)],
            )
        }
    }
}
