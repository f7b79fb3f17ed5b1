//! Pooling and its gradient.

use polyblas_backend::exhaustive::Saved;
use polyblas_backend::{
    Args, DType, Decline, Element, IndicesMut, Kernel, PoolAxis, PoolBackward, PoolForward,
    PoolGeometry, Result, TensorLayout,
};

use crate::kernels::channel_order;
use crate::runtime::Device;

/// The kernels find an adaptive window from a product of the two lengths.
pub(crate) fn check_sizes(geometry: &PoolGeometry) -> Result<(), Decline> {
    let fits = |axis: &PoolAxis| axis.input.saturating_mul(axis.output) < 1 << (usize::BITS - 2);
    match geometry.axes().iter().filter(|axis| axis.is_adaptive).all(fits) {
        true => Ok(()),
        false => Err(Decline::Because(
            "an adaptive axis's input size times its output size is too large",
        )),
    }
}

impl<T: Element> Kernel<PoolForward, T> for Device {
    fn run(&self, mut args: Args<'_, PoolForward, T>) -> Result<()> {
        self.run("pool", |gpu| {
            let (geometry, x) = (args.op().geometry(), gpu.region(args.x().ncdhw())?);
            let (y, indices) = args.y_and_indices();
            let indices = match indices {
                Some(IndicesMut::I32(indices)) => Some(gpu.region(indices.view().ncdhw())?),
                Some(IndicesMut::I64(indices)) => Some(gpu.region(indices.view().ncdhw())?),
                None => None,
            };
            gpu.pool(geometry, x, Some(gpu.region(y.view().ncdhw())?), indices)
        })
    }
}

impl<T: Element> Kernel<PoolBackward, T> for Device {
    fn run(&self, mut args: Args<'_, PoolBackward, T>) -> Result<()> {
        self.run("pool_backward", |gpu| {
            let (geometry, dy) = (args.op().geometry(), gpu.region(args.dy().ncdhw())?);
            let dx = gpu.region(args.dx().view().ncdhw())?;
            let indices = match args.saved().exhaustive() {
                Saved::Indices32(indices) => Some(gpu.region(indices.ncdhw())?),
                Saved::Indices64(indices) => Some(gpu.region(indices.ncdhw())?),
                // Finding each window's max once is cheaper than once for each element that it covers.
                Saved::Input(x) => {
                    let plane: usize = geometry.axes().iter().map(|axis| axis.input).product();
                    let dtype = if i32::try_from(plane).is_ok() { DType::I32 } else { DType::I64 };
                    let layout =
                        TensorLayout::dense(dy.layout().shape(), channel_order(dx.layout()))?;
                    let indices = gpu.scratch(dtype, layout)?;
                    gpu.pool(geometry, gpu.region(x.ncdhw())?, None, Some(indices))?;
                    Some(indices)
                }
                Saved::Nothing => None,
            };
            gpu.pool_backward(geometry, indices, dy, dx)
        })
    }
}
