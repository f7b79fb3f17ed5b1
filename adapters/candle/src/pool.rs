//! Pooling, with all of polyblas's options.

use candle_core::{Error, Result, Shape, Tensor, bail};
use polyblas::backend::{PoolAxis, PoolForward};
use polyblas::{ChannelOrder, Engine, Pool, PoolKind, TensorLayout, TensorMut, TensorRef};

use crate::op::{Op, Real};

/// Pools `x`, which is `[N, C, spatial...]`, with any padding, dilation and rounding, or adaptively.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use polyblas_candle::{Pool, Rounding, pool};
///
/// let x = Tensor::new(&[[[1.0f32, 5.0, 2.0]]], &Device::Cpu)?;
/// assert_eq!(pool(&x, &Pool::max([2]).rounding(Rounding::Full))?.to_vec3::<f32>()?, [[[5.0, 2.0]]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn pool(x: &Tensor, pool: &Pool) -> Result<Tensor> {
    Forward(*pool).apply(&None, &[x])
}

struct Forward(Pool);

impl Op for Forward {
    fn name(&self) -> &'static str {
        "pooling"
    }

    fn shape(&self, inputs: &[&Tensor]) -> Result<Shape> {
        self.0.output_shape(inputs[0].dims()).map(Shape::from).map_err(Error::wrap)
    }

    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()> {
        engine.pool(&self.0, inputs[0], y)
    }

    fn by_candle(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        let (x, shape) = (inputs[0], self.shape(inputs)?);
        let dense = |dims| TensorLayout::dense(dims, ChannelOrder::First);
        let op = dense(x.dims())
            .and_then(|input| PoolForward::new(&self.0, input, dense(shape.dims())?))
            .map_err(Error::wrap)?;
        let is_plain = |axis: &PoolAxis| {
            !axis.is_adaptive
                && (0..axis.output).all(|window| axis.taps(window).count == axis.kernel)
                && axis.dilation == 1
        };
        match op.geometry().axes() {
            [rows, cols] if is_plain(rows) && is_plain(cols) => {
                let pool = if op.geometry().kind() == PoolKind::Max {
                    Tensor::max_pool2d_with_stride
                } else {
                    Tensor::avg_pool2d_with_stride
                };
                pool(x, (rows.kernel, cols.kernel), (rows.stride, cols.stride))
            }
            _ => bail!("candle pools only whole windows of two axes, with no padding or dilation"),
        }
    }

    fn gradients(&self, inputs: &[&Tensor], dy: &Tensor) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(Gradient(self.0).apply(&None, &[&inputs[0].detach(), dy])?)])
    }
}

/// Its inputs are x and dy.
struct Gradient(Pool);

impl Op for Gradient {
    fn name(&self) -> &'static str {
        "gradient of a pooling"
    }

    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()> {
        engine.pool_backward(&self.0, inputs[0], inputs[1], y)
    }

    fn by_candle(&self, _: &[&Tensor]) -> Result<Tensor> {
        Err(Error::BackwardNotSupported { op: self.name() })
    }
}
