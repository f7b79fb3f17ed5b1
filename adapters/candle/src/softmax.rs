//! Softmax, with attention's scale and masks.

use candle_core::shape::Dim;
use candle_core::{D, Result, Tensor};
use polyblas::{Engine, MatMut, MatRef, TensorMut, TensorRef};

use crate::matmul::summed_to;
use crate::op::{Op, Real, if_tracked};

/// What a softmax leaves out.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Mask<'a> {
    /// Nothing.
    None,
    /// Of the last two axes, row i of m sees the columns up to i + n − m, so the last row sees all.
    Causal,
    /// It is broadcast to x, and added after the scaling. −inf leaves an element out.
    Added(&'a Tensor),
}

/// The softmax along `dim`. Unlike candle's, it gives zeros where every element is −inf.
pub fn softmax<A: Dim>(x: &Tensor, dim: A) -> Result<Tensor> {
    let dim = dim.to_index(x.shape(), "softmax")?;
    let (outer, len, inner) = (count(&x.dims()[..dim]), x.dims()[dim], count(&x.dims()[dim + 1..]));
    let op = Softmax { scale: 1.0, is_causal: false, is_along_columns: inner != 1 };
    let shape = if op.is_along_columns { (outer, len, inner) } else { (1, outer, len) };
    op.apply(&None, &[&x.reshape(shape)?])?.reshape(x.shape())
}

/// The [`softmax`] along the last axis.
pub fn softmax_last_dim(x: &Tensor) -> Result<Tensor> {
    softmax(x, D::Minus1)
}

/// `softmax(scale·x + mask)` along the last axis, in one op. A row with nothing unmasked gives zeros.
pub fn masked_softmax(x: &Tensor, scale: f64, mask: Mask<'_>) -> Result<Tensor> {
    let (len, leading) = (x.dim(D::Minus1)?, &x.dims()[..x.rank() - 1]);
    // The leading axes become a batch and rows.
    let matrices =
        |dims: &[usize], split: usize, len| (count(&dims[..split]), count(&dims[split..]), len);
    let op = Softmax { scale, is_causal: matches!(mask, Mask::Causal), is_along_columns: false };
    let y = match mask {
        Mask::None | Mask::Causal => {
            op.apply(&None, &[&x.reshape(matrices(leading, leading.len().saturating_sub(1), len))?])
        }
        Mask::Added(mask) => {
            let whole = mask.broadcast_as(x.shape())?;
            let own = [&vec![1; x.rank() - mask.rank()], mask.dims()].concat();
            let merges = |axes: std::ops::Range<usize>| {
                own[axes.clone()] == leading[axes.clone()] || count(&own[axes]) == 1
            };
            // Only a mask that is broadcast along some axes of each group has to be written out.
            let (split, mask) = match (0..=leading.len())
                .find(|&split| merges(0..split) && merges(split..leading.len()))
            {
                Some(split) => (
                    split,
                    mask.reshape(matrices(&own[..leading.len()], split, own[leading.len()]))?,
                ),
                None => (0, whole.reshape(matrices(leading, 0, len))?),
            };
            op.apply(&None, &[&x.reshape(matrices(leading, split, len))?, &mask])
        }
    };
    y?.reshape(x.shape())
}

fn count(dims: &[usize]) -> usize {
    dims.iter().product()
}

/// Its inputs are x, and perhaps a mask, with three axes each.
struct Softmax {
    scale: f64,
    is_causal: bool,
    is_along_columns: bool,
}

impl Op for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()> {
        let mask = match inputs.get(1) {
            Some(&mask) => polyblas::Mask::Added(mask.try_into()?),
            None if self.is_causal => polyblas::Mask::Causal,
            None => polyblas::Mask::None,
        };
        let (x, y) = (MatRef::try_from(inputs[0])?, MatMut::try_from(y)?);
        let (x, y) = if self.is_along_columns { (x.t(), y.t()) } else { (x, y) };
        engine.softmax(T::scalar(self.scale), mask, x, y)
    }

    fn by_candle(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        let mut logits = (inputs[0] * self.scale)?;
        let (_, rows, cols) = logits.dims3()?;
        if self.is_causal {
            let added = |at: usize| {
                if at % cols + rows > at / cols + cols { f32::NEG_INFINITY } else { 0.0 }
            };
            let mask = Tensor::from_iter((0..rows * cols).map(added), logits.device())?;
            logits =
                logits.broadcast_add(&mask.reshape((rows, cols))?.to_dtype(logits.dtype())?)?;
        }
        if let Some(mask) = inputs.get(1) {
            logits = logits.broadcast_add(mask)?;
        }
        candle_nn::ops::softmax(&logits, if self.is_along_columns { 1 } else { 2 })
    }

    /// From polyblas's own result, so that a row with nothing unmasked passes zeros and not NaN.
    fn gradients(&self, inputs: &[&Tensor], dy: &Tensor) -> Result<Vec<Option<Tensor>>> {
        let detached = Vec::from_iter(inputs.iter().map(|input| input.detach()));
        let y = Self { ..*self }.apply(&None, &Vec::from_iter(&detached))?;
        let mean = (&y * dy)?.sum_keepdim(if self.is_along_columns { 1 } else { 2 })?;
        let d_logits = (dy.broadcast_sub(&mean)? * y)?;
        let d_mask = inputs
            .get(1)
            .map_or(Ok(None), |mask| if_tracked(mask, || summed_to(&d_logits, mask.dims())))?;
        Ok(vec![Some((d_logits * self.scale)?), d_mask])
    }
}
