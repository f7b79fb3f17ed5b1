//! Softmax and the norms: a few passes over each batch of rows, while it is in the L1 cache.
//!
//! Halves and strided rows pass through scratch. A long row is taken in chunks, which bounds that scratch and the error
//! of its sums.

mod batch;
mod kernels;
mod norm;
mod softmax;

use std::sync::Arc;

use polyblas_backend::{Args, Element, Kernel, MatLayout, NormOp, Result, Softmax};

use self::batch::{Format, Operand};
use self::kernels::Passes;
use crate::block::untyped_copy;
use crate::simd::lanes::PoolVector;
use crate::workers::Workers;

/// The kernels of these ops on one element type. Holding one proves that the CPU can run them.
pub(crate) struct RowOps<T: Element> {
    format: Format<T::Scalar>,
    workers: Arc<Workers>,
}

impl<T: Element> RowOps<T> {
    /// # Safety
    /// The CPU must have `V`.
    pub unsafe fn new<V: PoolVector<Scalar = T::Scalar>>(workers: &Arc<Workers>) -> Self {
        let format = Format {
            passes: const { &Passes::new::<V>() },
            size: size_of::<T>(),
            load: untyped_copy::<V, T, V::Scalar>,
            store: untyped_copy::<V, V::Scalar, T>,
        };
        Self { format, workers: Arc::clone(workers) }
    }
}

/// x, which in place is y, and y.
macro_rules! mapping {
    ($args:ident) => {{
        let y = Operand::new($args.y().host()?.as_mut_ptr(), *$args.op().y());
        [
            $args
                .x()
                .map(|x| Ok(Operand::new(x.host()?.as_ptr(), *x.layout())))
                .unwrap_or(Ok(y))?,
            y,
        ]
    }};
}

impl<T: Element> Kernel<Softmax, T> for RowOps<T> {
    fn run(&self, mut args: Args<'_, Softmax, T>) -> Result<()> {
        let mapping = mapping!(args);
        let mask = args
            .mask()
            .map(|mask| Ok(Operand::new(mask.host()?.as_ptr(), *mask.layout())))
            .transpose()?;
        // SAFETY: `self` proves the instruction set, and the operands are the views that `args` borrows.
        unsafe { softmax::run(&self.format, args.op(), mapping, mask, &self.workers) }
    }
}

impl<T: Element> Kernel<NormOp, T> for RowOps<T> {
    fn run(&self, mut args: Args<'_, NormOp, T>) -> Result<()> {
        let mapping = mapping!(args);
        let row = |vector: polyblas_backend::VecRef<'_, T>| {
            Ok(Operand::new(vector.host()?.as_ptr(), MatLayout::from(*vector.layout())))
        };
        let (gain, bias) = (row(args.gain())?, args.bias().map(row).transpose()?);
        // SAFETY: `self` proves the instruction set, and the operands are the views that `args` borrows.
        unsafe { norm::run(&self.format, args.op(), mapping, (gain, bias), &self.workers) }
    }
}
