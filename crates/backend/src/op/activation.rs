//! Activation functions, and the descriptor of applying one.

use std::hash::{Hash, Hasher};
use std::mem::{Discriminant, discriminant};

use super::rows::{Mapping, mapping};
use super::{Describe, Operand, ask_by, operation};
use crate::error::invalid;
use crate::{DType, Element, Features, Layout, MatLayout, Result};

/// A function of each element. NaN stays NaN, and an infinity gives the limit.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Activation {
    /// `x`
    #[default]
    Identity,
    /// `max(x, 0)`
    Relu,
    /// `min(max(x, lo), hi)`, with the bounds rounded to the [scalar type](Element::Scalar).
    Clamp {
        /// The least result. It may be −inf.
        lo: f64,
        /// The greatest result, which must not be below `lo`. It may be inf.
        hi: f64,
    },
    /// `x·(1 + erf(x/√2))/2`
    Gelu,
    /// `x·(1 + tanh(√(2/π)·(x + 0.044715·x³)))/2`
    GeluTanh,
    /// `x/(1 + exp(−x))`
    Silu,
}

impl Activation {
    /// With the bits of the bounds, so that every value equals itself.
    #[inline]
    fn key(&self) -> (Discriminant<Self>, [u64; 2]) {
        let bounds = if let Self::Clamp { lo, hi } = *self { [lo, hi] } else { [0.0; 2] };
        (discriminant(self), bounds.map(f64::to_bits))
    }

    #[inline]
    pub(crate) fn checked(self, op: &str) -> Result<Self> {
        match self {
            Self::Clamp { lo, hi } if lo > hi || lo.is_nan() || hi.is_nan() => {
                Err(invalid!("{op}: a clamp needs lo <= hi, but lo is {lo:?} and hi is {hi:?}"))
            }
            _ => Ok(self),
        }
    }

    /// What a backend must have opted in to, to apply this as an epilogue.
    #[inline]
    pub(super) fn features(self) -> Features {
        match self {
            Self::Identity => Features::NONE,
            Self::Relu => Features::EPILOGUE,
            _ => Features::EPILOGUE | Features::ACTIVATIONS,
        }
    }
}

impl PartialEq for Activation {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Activation {}

impl Hash for Activation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// `y = activation(x)`. Its operands are `x` and `y`, or in place `y` alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Activate {
    activation: Activation,
    mapping: Mapping,
}

impl Activate {
    /// The op on these layouts, which must have one shape.
    pub fn new(
        activation: Activation,
        x: impl Into<MatLayout>,
        y: impl Into<MatLayout>,
    ) -> Result<Self> {
        let mapping = Mapping::new("activate", Some(x.into()), y.into())?;
        Ok(Self { activation: activation.checked("activate")?, mapping })
    }

    /// `y = activation(y)`
    pub fn in_place(activation: Activation, y: impl Into<MatLayout>) -> Result<Self> {
        Ok(Self {
            activation: activation.checked("activate")?,
            mapping: Mapping { x: None, y: y.into() },
        })
    }

    /// The function.
    #[inline]
    pub fn activation(&self) -> Activation {
        self.activation
    }

    mapping!();
}

operation!(Activate, "activate", ());

impl Describe for Activate {
    ask_by!(activate);

    #[inline]
    fn features(&self) -> Features {
        Features::BATCH.when(self.y().batch() > 1)
    }

    fn each_operand(&self, dtype: DType, _: bool) -> impl Iterator<Item = Operand> {
        self.mapping.operands(dtype)
    }

    fn compacted(&self) -> Self {
        Self { mapping: self.mapping.compacted(), ..*self }
    }

    #[inline]
    fn has_work(&self, _: bool) -> bool {
        !self.y().is_empty()
    }
}
