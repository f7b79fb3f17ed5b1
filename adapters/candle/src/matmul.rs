//! The product of two tensors.

use candle_core::{Result, Shape, Tensor, bail};
use polyblas::{Engine, GemmOptions, TensorMut, TensorRef};

use crate::op::{Op, Real, if_tracked};

/// The product of the last two axes of `a` and `b`, with the others broadcast. Neither is copied, whatever its strides.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    MatMul.apply(&None, &[a, b])
}

struct MatMul;

impl Op for MatMul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn shape(&self, inputs: &[&Tensor]) -> Result<Shape> {
        let ([a_batch @ .., m, _], [b_batch @ .., _, n]) = (inputs[0].dims(), inputs[1].dims())
        else {
            bail!(
                "each factor needs two axes or more, but they are {:?} and {:?}",
                inputs[0].dims(),
                inputs[1].dims()
            )
        };
        Ok(Shape::from(a_batch)
            .broadcast_shape_binary_op(&Shape::from(b_batch), "matmul")?
            .extend(&[*m, *n]))
    }

    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()> {
        engine.tensor_gemm(
            T::scalar(1.0),
            inputs[0],
            inputs[1],
            T::scalar(0.0),
            y,
            GemmOptions::new(),
        )
    }

    fn by_candle(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        inputs[0].contiguous()?.broadcast_matmul(&inputs[1].contiguous()?)
    }

    fn gradients(&self, inputs: &[&Tensor], dy: &Tensor) -> Result<Vec<Option<Tensor>>> {
        let (a, b) = (inputs[0], inputs[1]);
        Ok(vec![
            if_tracked(a, || summed_to(&matmul(dy, &b.detach().t()?)?, a.dims()))?,
            if_tracked(b, || summed_to(&matmul(&a.detach().t()?, dy)?, b.dims()))?,
        ])
    }
}

/// Sums a gradient along the axes that an input of `dims` was broadcast along.
pub(crate) fn summed_to(gradient: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let lacking = gradient.rank() - dims.len();
    let is_broadcast =
        |&axis: &usize| axis < lacking || dims[axis - lacking] != gradient.dims()[axis];
    match Vec::from_iter((0..gradient.rank()).filter(is_broadcast)) {
        axes if axes.is_empty() => Ok(gradient.clone()),
        axes => gradient.sum_keepdim(axes)?.reshape(dims),
    }
}
