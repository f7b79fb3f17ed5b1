//! Convolution, and its gradients.
//!
//! All three passes are products on the [tiles of patches](crate::gemm::Patches), with vectors of channels. [`layer`]
//! states the forward pass and the gradient of x alike, and [`choice`] names the kernel. [`bands`] cuts the output into
//! tasks, which [`patches`], [`depthwise`] or [`winograd`] compute on blocks of [`weights`]. [`gradient`] is the gradient of the
//! weights. An operand that holds halves, or whose channels are not adjacent, passes through scratch one band at a time.
//! Types are values in all of these, so only [`kernels`] is compiled for each vector type.

mod bands;
mod choice;
mod depthwise;
mod gradient;
mod kernels;
mod layer;
mod loops;
mod patches;
mod planes;
mod strips;
#[cfg(test)]
mod tests;
mod transforms;
mod weights;
mod winograd;

use std::sync::Arc;

use polyblas_backend::exhaustive::DType;
use polyblas_backend::{
    Args, ConvBackwardData, ConvBackwardWeights, ConvForward, Element, Kernel, Result, TensorLayout,
};

use self::choice::Choice;
use self::kernels::Microkernels;
use self::layer::{Epilogue, Layer};
use self::weights::Packed;
use crate::gemm::KernelRecord;
use crate::simd::Vector;
use crate::spatial::{Direction, Tensor};
use crate::workers::Workers;

/// The kernels of convolution on one vector type. Holding one proves that the CPU can run them.
pub(crate) struct Convolver {
    kernels: &'static Microkernels,
    record: KernelRecord,
    workers: Arc<Workers>,
}

impl Convolver {
    /// # Safety
    /// The CPU must have `V`, and it must only be given types that compute in `V`'s scalar.
    pub unsafe fn new<V: Vector>(workers: &Arc<Workers>) -> Self {
        // SAFETY: the CPU has `V`.
        let record = unsafe { KernelRecord::widening::<V>() };
        Self { kernels: const { &Microkernels::new::<V>() }, record, workers: Arc::clone(workers) }
    }
}

fn tensors<T: Element>(layouts: [&TensorLayout; 3], origins: [*const T; 3]) -> [Tensor; 3] {
    let dtype: DType = T::DTYPE.exhaustive();
    [0, 1, 2].map(|at| Tensor::of_images(layouts[at], dtype, origins[at].cast_mut().cast()))
}

/// Implements a pass that reads the weights.
macro_rules! with_weights {
    ($op:ident, $direction:ident, $input:ident, $output:ident) => {
        impl<T: Element> Kernel<$op, T> for Convolver {
            fn run(&self, mut args: Args<'_, $op, T>) -> Result<()> {
                let (op, output) = (args.op(), args.$output().host()?.as_mut_ptr().cast_const());
                let origins = [args.$input().host()?.as_ptr(), args.w().host()?.as_ptr(), output];
                let tensors = tensors([op.$input(), op.w(), op.$output()], origins);
                let layer = Layer::new(self.kernels, op.geometry(), Direction::$direction, tensors);
                let bias = args.bias().map(|bias| {
                    let origin = bias.host()?.as_ptr().cast_mut().cast();
                    Ok(Tensor::of_channels(bias.layout(), layer.y.dtype, origin))
                });
                let (beta, activation) = (args.beta().into(), op.activation().exhaustive());
                let epilogue = Epilogue { beta, bias: bias.transpose()?, activation };
                let choice = Choice::new(&layer, op.allows_fast(), op.w_is_packed());
                // SAFETY: `self` proves the instruction set, and the tensors are the views that `args` borrows. A kept
                // form was made for this pass, shape and number of groups.
                unsafe {
                    if matches!(choice, Choice::Planes) {
                        return planes::run(
                            &layer,
                            T::FLOAT,
                            &epilogue,
                            &self.record,
                            &self.workers,
                        );
                    }
                    let suits = |packed: &Packed| packed.suits(&layer, choice);
                    let packed = op
                        .w_is_packed()
                        .then(|| args.packed_form(suits, || Packed::new(&layer, choice)));
                    bands::run(
                        &layer,
                        choice,
                        packed.transpose()?.as_deref(),
                        &epilogue,
                        &self.workers,
                    )
                }
            }

            fn kernel_name(&self, op: &$op) -> Option<&'static str> {
                let tensors =
                    tensors([op.$input(), op.w(), op.$output()], [std::ptr::null::<T>(); 3]);
                let layer = Layer::new(self.kernels, op.geometry(), Direction::$direction, tensors);
                Some(Choice::new(&layer, op.allows_fast(), op.w_is_packed()).name())
            }
        }
    };
}
with_weights!(ConvForward, Forward, x, y);
with_weights!(ConvBackwardData, Backward, dy, dx);

impl<T: Element> Kernel<ConvBackwardWeights, T> for Convolver {
    fn run(&self, mut args: Args<'_, ConvBackwardWeights, T>) -> Result<()> {
        let (op, dw) = (args.op(), args.dw().host()?.as_mut_ptr().cast_const());
        let origins = [args.x().host()?.as_ptr(), dw, args.dy().host()?.as_ptr()];
        let tensors = tensors([op.x(), op.dw(), op.dy()], origins);
        let layer = Layer::new(self.kernels, op.geometry(), Direction::Forward, tensors);
        // SAFETY: `self` proves the instruction set, and the tensors are the views that `args` borrows.
        unsafe { gradient::run(&layer, &self.workers) }
    }

    fn kernel_name(&self, op: &ConvBackwardWeights) -> Option<&'static str> {
        let tensors = tensors([op.x(), op.dw(), op.dy()], [std::ptr::null::<T>(); 3]);
        let layer = Layer::new(self.kernels, op.geometry(), Direction::Forward, tensors);
        Some(Choice::by_pixels(&layer).name())
    }
}
