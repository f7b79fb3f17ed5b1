//! Pooling and its gradient.
//!
//! [`layout`] sees every tensor as planes of pixels, and an [`Axis`] says which inputs each output
//! reads. Forward pooling, and the gradient of an average, are a [`Pass`]: [`choice`] names its
//! kernel, [`execute`] may restate it as simpler passes, and [`plan`] cuts those into tiles for
//! [`direct`], [`separable`] or [`scalar`]. The gradient of a max is an [`Unpool`]. Types are values
//! in all of these, so only [`kernels`] is compiled for each vector type.

mod choice;
mod direct;
mod execute;
mod kernels;
mod layout;
mod pass;
mod plan;
mod scalar;
mod scatter;
mod separable;
mod spans;
mod unpool;

use std::ptr::null_mut;

use polyblas_backend::exhaustive::{DType, PoolKind, Saved};
use polyblas_backend::{
    Args, Element, IndicesMut, Kernel, PoolBackward, PoolForward, Result, TensorLayout, TensorMut,
    TensorRef, Value,
};

use self::choice::{MaxGradient, Method};
use self::kernels::Microkernels;
use self::layout::View;
use self::pass::Pass;
use self::unpool::{Unpool, Winners};
use crate::cpu::Cpu;
use crate::simd::lanes::PoolVector;
use crate::spatial::{Axis, C, Point, Region};
use crate::workers::Workers;

fn input<E: Value>(view: TensorRef<'_, E>) -> Result<*mut u8> {
    Ok(view.host()?.as_ptr().cast_mut().cast())
}

fn output<E: Value>(view: TensorMut<'_, E>) -> Result<*mut u8> {
    Ok(view.host()?.as_mut_ptr().cast())
}

impl<V: PoolVector, T: Element<Scalar = V::Scalar>> Kernel<PoolForward, T> for Cpu<V, T> {
    fn run(&self, mut args: Args<'_, PoolForward, T>) -> Result<()> {
        let (op, x) = (args.op(), input(args.x())?);
        let (y, indices) = args.y_and_indices();
        let indices = match indices {
            Some(IndicesMut::I32(indices)) => output(indices)?,
            Some(IndicesMut::I64(indices)) => output(indices)?,
            None => null_mut(),
        };
        // SAFETY: `self` proves the instruction set, and `args` holds operands of the descriptor's layouts.
        unsafe {
            Call::forward(op, T::DTYPE.exhaustive(), Microkernels::of::<V>())
                .run([x, output(y)?, indices], &self.workers)
        }
    }

    fn kernel_name(&self, op: &PoolForward) -> Option<&'static str> {
        Some(Call::forward(op, T::DTYPE.exhaustive(), Microkernels::of::<V>()).kernel_name())
    }
}

impl<V: PoolVector, T: Element<Scalar = V::Scalar>> Kernel<PoolBackward, T> for Cpu<V, T> {
    fn run(&self, mut args: Args<'_, PoolBackward, T>) -> Result<()> {
        let saved = match args.saved().exhaustive() {
            Saved::Nothing => null_mut(),
            Saved::Input(x) => input(x)?,
            Saved::Indices32(indices) => input(indices)?,
            Saved::Indices64(indices) => input(indices)?,
        };
        let (op, dy, dx) = (args.op(), input(args.dy())?, output(args.dx())?);
        // SAFETY: `self` proves the instruction set, and `args` holds operands of the descriptor's layouts.
        unsafe {
            Call::backward(op, T::DTYPE.exhaustive(), Microkernels::of::<V>())
                .run([dy, dx, saved], &self.workers)
        }
    }

    fn kernel_name(&self, op: &PoolBackward) -> Option<&'static str> {
        Some(Call::backward(op, T::DTYPE.exhaustive(), Microkernels::of::<V>()).kernel_name())
    }
}

/// A descriptor of either direction.
struct Call<'a> {
    kernels: &'static Microkernels,
    dtype: DType,
    kind: PoolKind,
    view: View,
    is_backward: bool,
    /// x and y, or dy and dx.
    layouts: [&'a TensorLayout; 2],
    /// The indices, or the x that a gradient searches.
    third: Option<(DType, &'a TensorLayout)>,
}

/// One repeat of a call.
#[allow(clippy::large_enum_variant, reason = "it lives on the stack, and a call must not allocate")]
enum Work {
    Pass(Pass),
    Unpool(Unpool),
}

impl<'a> Call<'a> {
    fn forward(op: &'a PoolForward, dtype: DType, kernels: &'static Microkernels) -> Self {
        let third = op.indices().map(|(dtype, layout)| (dtype.exhaustive(), layout));
        let view = View::new(
            op.geometry(),
            dtype,
            op.x(),
            [Some(op.y()), third.map(|(_, layout)| layout)],
        );
        let kind = op.geometry().kind().exhaustive();
        Self { kernels, dtype, kind, view, is_backward: false, layouts: [op.x(), op.y()], third }
    }

    fn backward(op: &'a PoolBackward, dtype: DType, kernels: &'static Microkernels) -> Self {
        let indices = op.indices().map(|(dtype, layout)| (dtype.exhaustive(), layout));
        let third = indices.or(op.x().map(|x| (dtype, x)));
        let view = View::new(
            op.geometry(),
            dtype,
            op.dx(),
            [Some(op.dy()), third.map(|(_, layout)| layout)],
        );
        let kind = op.geometry().kind().exhaustive();
        Self { kernels, dtype, kind, view, is_backward: true, layouts: [op.dy(), op.dx()], third }
    }

    /// The size of what it writes.
    fn size(&self) -> Point {
        if self.is_backward { self.view.inputs() } else { self.view.outputs() }
    }

    fn work(&self, [x, y, third]: [*mut u8; 3], repeat: usize) -> Work {
        let Self { kernels, dtype, kind, ref view, layouts, .. } = *self;
        let (x, y) =
            (view.tensor(layouts[0], dtype, x, repeat), view.tensor(layouts[1], dtype, y, repeat));
        let third = self.third.map(|(dtype, layout)| view.tensor(layout, dtype, third, repeat));
        let axes = view.axes;
        match (self.is_backward, kind, third) {
            (false, ..) => {
                Work::Pass(Pass { indices: third, ..Pass::new(kernels, kind, axes, x, y) })
            }
            (true, PoolKind::Max, Some(saved)) => {
                let winners = if saved.dtype == dtype {
                    Winners::Input(saved)
                } else {
                    Winners::Indices(saved)
                };
                let method = MaxGradient::choose(&axes, view.inputs()[C], kernels);
                Work::Unpool(Unpool { kernels, method, axes, winners, dy: x, dx: y })
            }
            (true, PoolKind::Max, None) => {
                unreachable!("the descriptor of a max's gradient has x or indices")
            }
            (true, PoolKind::AvgIncludePad | PoolKind::AvgExcludePad, _) => {
                Work::Pass(Pass::new(kernels, kind, axes.map(Axis::backward), x, y))
            }
        }
    }

    fn kernel_name(&self) -> &'static str {
        match self.work([null_mut(); 3], 0) {
            Work::Pass(pass) => {
                Method::choose(&pass, execute::occupied(&pass, &Region::whole(self.size())).size)
                    .name()
            }
            Work::Unpool(unpool) => unpool.method.name(),
        }
    }

    /// # Safety
    /// The CPU must have the instruction set of the kernels, and these must be the first elements of the operands.
    unsafe fn run(&self, operands: [*mut u8; 3], workers: &Workers) -> Result<()> {
        // SAFETY: the view covers each operand once, over its repeats.
        (0..self.view.repeats).try_for_each(|repeat| unsafe {
            match self.work(operands, repeat) {
                Work::Pass(pass) => execute::run(&pass, &Region::whole(self.size()), Some(workers)),
                Work::Unpool(unpool) => unpool.run(self.size(), workers),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::BTreeSet;
    use std::num::NonZeroUsize;

    use polyblas_backend::Op;
    use polyblas_conformance::{Level, Suite};

    use super::*;
    use crate::{Isa, RustBackend};

    /// The light level is all that emulators have time for.
    #[test]
    fn the_light_kit_reaches_every_kernel() {
        let methods = Method::ALL.iter().map(|method| method.name());
        let all =
            BTreeSet::from_iter(methods.chain(MaxGradient::ALL.iter().map(|method| method.name())));
        for isa in Isa::available() {
            let (backend, reached) = (
                RustBackend::with_isa(isa, NonZeroUsize::MIN).unwrap(),
                RefCell::new(BTreeSet::new()),
            );
            let note = |call: &polyblas_backend::Call| {
                if matches!(call.op(), Op::Pool(_) | Op::PoolBackward(_)) {
                    reached.borrow_mut().extend(call.kernel_name(&backend));
                }
                false
            };
            let _ran_nothing = Suite::new().level(Level::Light).only(note).run(&backend);
            let mut all = all.clone();
            // Arrays have no fast shuffle.
            all.retain(|name| isa != Isa::Portable || !name.ends_with("strips"));
            assert_eq!(reached.into_inner(), all, "on {isa}");
        }
    }
}
