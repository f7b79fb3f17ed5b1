//! Pooling and its gradient.
//!
//! Forward pooling, and the gradient of an average, are a [`Pass`]: each output reduces a box of inputs. [`lanes`]
//! picks the kernel that fits the layout and the windows, and [`method`] the passes and their tiles. An operand that the
//! kernel cannot use in place (halves, the other layout, odd strides) goes through a dense copy of its tile, so only
//! [`kernels`] and [`route`] are compiled for each vector type. The gradient of a max is a [`Scatter`].

mod axis;
mod kernels;
mod lanes;
mod method;
mod pass;
mod route;
mod scatter;
mod tensor;
mod tiles;

use std::array::from_fn;

use polyblas_backend::{
    Args, Element, IndicesMut, Kernel, PoolBackward, PoolForward, PoolGeometry, PoolKind, Result,
    Saved, TensorLayout,
};

use self::axis::Axis;
use self::kernels::{Kernels, rolling};
use self::pass::Pass;
use self::scatter::{Scatter, Winners};
use self::tensor::Tensor;
use self::tiles::Point;
use crate::cpu::Cpu;
use crate::simd::lanes::PoolVector;

fn axes(geometry: &PoolGeometry) -> [Axis; 3] {
    geometry.dhw().map(|windows| Axis::new(windows, geometry.kind()))
}

fn size(layout: &TensorLayout) -> Point {
    let layout = layout.ncdhw();
    from_fn(|axis| layout.shape()[axis])
}

impl<V: PoolVector, T: Element<Scalar = V::Scalar>> Kernel<PoolForward, T> for Cpu<V, T> {
    fn run(&self, mut args: Args<'_, PoolForward, T>) -> Result<()> {
        let (op, x) = (args.op(), Tensor::input(args.x())?);
        let (y, indices) = args.y_and_indices();
        let pass = Pass {
            kernels: Kernels::of::<V>(),
            is_max: op.geometry().kind() == PoolKind::Max,
            axes: axes(op.geometry()),
            x,
            y: Tensor::output(y)?,
            indices: match indices {
                Some(IndicesMut::I32(indices)) => Some(Tensor::output(indices)?),
                Some(IndicesMut::I64(indices)) => Some(Tensor::output(indices)?),
                None => None,
            },
        };
        // SAFETY: `self` proves the instruction set, and `args` holds operands of the descriptor's shapes.
        unsafe { pass.run_all(size(op.y()), &self.workers) }
    }
}

impl<V: PoolVector, T: Element<Scalar = V::Scalar>> Kernel<PoolBackward, T> for Cpu<V, T> {
    fn run(&self, mut args: Args<'_, PoolBackward, T>) -> Result<()> {
        let (kernels, axes, size) =
            (Kernels::of::<V>(), axes(args.op().geometry()), size(args.op().dx()));
        let winners = match args.saved() {
            Saved::Input(x) => Some(Winners::Input(Tensor::input(x)?)),
            Saved::Indices32(indices) => Some(Winners::Indices(Tensor::input(indices)?)),
            Saved::Indices64(indices) => Some(Winners::Indices(Tensor::input(indices)?)),
            _ => None,
        };
        let (dy, dx) = (Tensor::input(args.dy())?, Tensor::output(args.dx())?);
        // SAFETY: `self` proves the instruction set, and `args` holds operands of the descriptor's shapes.
        unsafe {
            match winners {
                Some(winners) => {
                    Scatter { kernels, axes, winners, dy, dx }.run(size, &self.workers)
                }
                None => {
                    let axes = match axes.map(Axis::mirrored) {
                        // Only these have a faster kernel forwards.
                        [Some(depth), Some(height), Some(width)]
                            if rolling::fits(&axes) && axes[2].windows.output > 1 =>
                        {
                            [depth, height, width]
                        }
                        _ => axes.map(Axis::reversed),
                    };
                    Pass { kernels, is_max: false, axes, x: dy, y: dx, indices: None }
                        .run_all(size, &self.workers)
                }
            }
        }
    }
}
