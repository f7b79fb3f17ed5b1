//! The descriptors of the ops that work along each row: softmax and the norms.

use super::{Access, Describe, Operand, ask_by, operation};
use crate::error::invalid;
use crate::{DType, Element, Features, Layout, MatLayout, Result, VecLayout};

/// An input and an output of one shape, or an output that is the input too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Mapping {
    pub x: Option<MatLayout>,
    pub y: MatLayout,
}

impl Mapping {
    pub fn new(op: &str, x: Option<MatLayout>, y: MatLayout) -> Result<Self> {
        if let Some(x) = x.filter(|x| x.shape() != y.shape()) {
            let (x, y) = (x.dimensions(), y.dimensions());
            return Err(invalid!("{op}: shapes do not match: x is {x}, y is {y}"));
        }
        Ok(Self { x, y })
    }

    pub fn operands(&self, dtype: DType) -> impl Iterator<Item = Operand> + use<> {
        let x = self.x.map(|x| Operand::new("x", dtype, x, Access::Read));
        x.into_iter().chain([Operand::new("y", dtype, self.y, Access::of_output(x.is_some()))])
    }

    pub fn compacted(&self) -> Self {
        Self { x: self.x.map(|x| x.compacted()), y: self.y.compacted() }
    }
}

/// Defines the accessors of a descriptor's [`Mapping`].
macro_rules! mapping {
    () => {
        /// The layout of x, or `None` if the op works in place.
        #[inline]
        pub fn x(&self) -> Option<&MatLayout> {
            self.mapping.x.as_ref()
        }

        /// The layout of y.
        #[inline]
        pub fn y(&self) -> &MatLayout {
            &self.mapping.y
        }
    };
}
pub(super) use mapping;

/// `y = softmax(scale·x + mask)` along each row. Its operands are `x` unless it works in place, `y`, and `mask` if any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Softmax {
    mapping: Mapping,
    /// The bits of an `f64`.
    scale: u64,
    mask: Option<MatLayout>,
    is_causal: bool,
}

impl Softmax {
    /// The op with no mask. Without an `x` it works in place. The scale must be finite.
    pub fn new(scale: f64, x: Option<MatLayout>, y: MatLayout) -> Result<Self> {
        if !scale.is_finite() {
            return Err(invalid!("softmax: the scale is {scale:?}, but must be finite"));
        }
        Ok(Self {
            mapping: Mapping::new("softmax", x, y)?,
            scale: scale.to_bits(),
            mask: None,
            is_causal: false,
        })
    }

    /// With the causal mask, in place of any other.
    #[must_use]
    pub fn causal(self) -> Self {
        Self { mask: None, is_causal: true, ..self }
    }

    /// With a mask that is added, in place of any other. It is broadcast along the axes where it has length 1.
    pub fn with_mask(self, mask: MatLayout) -> Result<Self> {
        let (shape, mut strides) = (self.y().shape(), mask.strides());
        for (axis, len) in
            mask.shape().into_iter().enumerate().filter(|&(axis, len)| len != shape[axis])
        {
            if len != 1 {
                let (mask, y) = (mask.dimensions(), self.y().dimensions());
                return Err(invalid!("softmax: a mask of {mask} cannot be broadcast to {y}"));
            }
            strides[axis] = 0;
        }
        Ok(Self { mask: Some(MatLayout::of_axes(shape, strides)?), is_causal: false, ..self })
    }

    mapping!();

    /// The factor of x. A kernel rounds it to its scalar type.
    #[inline]
    pub fn scale(&self) -> f64 {
        f64::from_bits(self.scale)
    }

    /// The layout of the mask that is added, if there is one. It has the shape of y.
    #[inline]
    pub fn mask(&self) -> Option<&MatLayout> {
        self.mask.as_ref()
    }

    /// Whether row i of m sees only the columns up to i + n − m.
    #[inline]
    pub fn is_causal(&self) -> bool {
        self.is_causal
    }

    /// How many of its first columns a row sees. The others of x are not read, and those of y are 0.
    #[inline]
    pub fn visible(&self, row: usize) -> usize {
        let later_rows = if self.is_causal { self.y().rows() - 1 - row } else { 0 };
        self.y().cols().saturating_sub(later_rows)
    }
}

operation!(Softmax, "softmax", ());

impl Describe for Softmax {
    ask_by!(softmax);

    #[inline]
    fn features(&self) -> Features {
        Features::BATCH.when(self.y().batch() > 1)
    }

    fn each_operand(&self, dtype: DType, _: bool) -> impl Iterator<Item = Operand> {
        self.mapping
            .operands(dtype)
            .chain(self.mask.map(|mask| Operand::new("mask", dtype, mask, Access::Read)))
    }

    fn compacted(&self) -> Self {
        Self {
            mapping: self.mapping.compacted(),
            mask: self.mask.map(|mask| mask.compacted()),
            ..*self
        }
    }

    #[inline]
    fn has_work(&self, _: bool) -> bool {
        !self.y().is_empty()
    }
}

/// `y = (x − mean) / √(variance + eps) · gain + bias` along each row: a layer norm. An RMS norm takes the mean as 0.
/// Its operands are `x` unless it works in place, `y`, `gain`, and `bias` if any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NormOp {
    mapping: Mapping,
    /// The bits of an `f64`.
    eps: u64,
    gain: VecLayout,
    bias: Option<VecLayout>,
    is_rms: bool,
}

impl NormOp {
    pub(crate) const RMS_NAME: &str = "rms_norm";
    pub(crate) const DEFAULT_EPS: f64 = 1e-5;

    /// A layer norm with an eps of 1e-5 and no bias. Without an `x` it works in place.
    pub fn layer(x: Option<MatLayout>, y: MatLayout, gain: VecLayout) -> Result<Self> {
        Self::new(false, x, y, gain)
    }

    /// The same for an RMS norm.
    pub fn rms(x: Option<MatLayout>, y: MatLayout, gain: VecLayout) -> Result<Self> {
        Self::new(true, x, y, gain)
    }

    pub(crate) fn new(
        is_rms: bool,
        x: Option<MatLayout>,
        y: MatLayout,
        gain: VecLayout,
    ) -> Result<Self> {
        let mapping = Mapping::new(if is_rms { Self::RMS_NAME } else { "layer_norm" }, x, y)?;
        let op = Self { mapping, eps: Self::DEFAULT_EPS.to_bits(), gain, bias: None, is_rms };
        op.require_row("gain", gain).map(|()| op)
    }

    /// With another eps, from 1e-37 to 1e37. It keeps a constant row from dividing by 0.
    pub fn with_eps(self, eps: f64) -> Result<Self> {
        if !(1e-37..=1e37).contains(&eps) {
            return Err(invalid!(
                "{}: eps is {eps:?}, but must be from 1e-37 to 1e37",
                self.name()
            ));
        }
        Ok(Self { eps: eps.to_bits(), ..self })
    }

    /// Adds a bias, which must have one value for each column.
    pub fn with_bias(self, bias: VecLayout) -> Result<Self> {
        self.require_row("bias", bias).map(|()| Self { bias: Some(bias), ..self })
    }

    fn name(&self) -> &'static str {
        self.alias().unwrap_or("layer_norm")
    }

    fn require_row(&self, name: &str, vector: VecLayout) -> Result<()> {
        match (vector.len(), self.y().cols()) {
            (len, cols) if len == cols => Ok(()),
            (len, cols) => {
                Err(invalid!("{}: the {name} has {len} values, but a row has {cols}", self.name()))
            }
        }
    }

    mapping!();

    /// Whether it is an RMS norm, which does not subtract the mean.
    #[inline]
    pub fn is_rms(&self) -> bool {
        self.is_rms
    }

    /// What is added to the variance.
    #[inline]
    pub fn eps(&self) -> f64 {
        f64::from_bits(self.eps)
    }

    /// The layout of the gain.
    #[inline]
    pub fn gain(&self) -> &VecLayout {
        &self.gain
    }

    /// The layout of the bias, if there is one.
    #[inline]
    pub fn bias(&self) -> Option<&VecLayout> {
        self.bias.as_ref()
    }
}

operation!(NormOp, "layer_norm", ());

impl Describe for NormOp {
    ask_by!(norm);

    fn alias(&self) -> Option<&'static str> {
        self.is_rms.then_some(Self::RMS_NAME)
    }

    #[inline]
    fn features(&self) -> Features {
        Features::BATCH.when(self.y().batch() > 1)
    }

    fn each_operand(&self, dtype: DType, _: bool) -> impl Iterator<Item = Operand> {
        let read = |name, layout| Operand::new(name, dtype, layout, Access::Read);
        let (gain, bias) = (read("gain", self.gain), self.bias.map(|bias| read("bias", bias)));
        self.mapping.operands(dtype).chain([gain]).chain(bias)
    }

    fn compacted(&self) -> Self {
        let (gain, bias) = (self.gain.compacted(), self.bias.map(|bias| bias.compacted()));
        Self { mapping: self.mapping.compacted(), gain, bias, ..*self }
    }

    #[inline]
    fn has_work(&self, _: bool) -> bool {
        !self.y().is_empty()
    }
}
