//! A descriptor together with its scalars and operands.
//!
//! The invariant of a [`Job`]: for its lifetime, `places[i]` holds operand `i` of the descriptor, with that operand's
//! type and layout. All are in one memory. Outputs are exclusive; inputs are shared.

mod args;
mod build;
mod conv;
mod overwrite;
pub(crate) mod pieces;
mod rows;
mod staging;

use std::marker::PhantomData;

pub use args::{Args, IndicesMut};
pub use build::{Factor, GemmOptions, Saved};
pub use conv::ConvOptions;
use num_traits::{One, Zero};
pub use rows::{Mask, Norm};

use crate::error::invalid;
use crate::memory::Place;
use crate::op::{Lowering, MAX_OPERANDS};
use crate::{
    Backend, Call, Element, Error, ErrorKind, Fill, Forms, MemoryId, Operand, Operation, Result,
    Scal, TensorRef, Value,
};

/// Something that runs any job: an engine, or one `dyn Backend` with no fallback.
pub trait Runner {
    /// Runs `job`. It can be run again.
    fn run<O: Operation, T: Element>(&self, job: &mut Job<'_, O, T>) -> Result<O::Output<T>>;
}

/// One checked call: a descriptor with its scalars and operands. It can be run any number of times.
pub struct Job<'a, O, T: Element> {
    op: O,
    alpha: T::Scalar,
    beta: T::Scalar,
    places: [Place<'a>; MAX_OPERANDS],
    /// Those of packed weights.
    pub(crate) forms: Option<&'a Forms>,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, O: Operation, T: Element> Job<'a, O, T> {
    /// # Safety
    /// The invariant of the module must hold, but for the one memory, which is checked here.
    #[inline(always)]
    pub(crate) unsafe fn new(
        op: O,
        [alpha, beta]: [T::Scalar; 2],
        operands: &[Place<'a>],
    ) -> Result<Self> {
        let mut places = [Place::ABSENT; MAX_OPERANDS];
        places[..operands.len()].copy_from_slice(operands);
        for place in operands {
            if place.memory() != operands[0].memory() {
                return Err(mixed_memories::<O, T>(op, places));
            }
        }
        Ok(Self { op, alpha, beta, places, forms: None, borrow: PhantomData })
    }

    /// The descriptor.
    #[inline]
    pub fn op(&self) -> &O {
        &self.op
    }

    /// The call without its data, whose `Display` is the op line.
    pub fn call(&self) -> Call {
        Call::unchecked(self.op.clone().into(), T::FLOAT, self.alpha.into(), self.beta.into())
    }

    /// The device memory that the operands are in, or `None` for the host's.
    #[inline]
    pub fn memory(&self) -> Option<MemoryId> {
        self.places[0].memory()
    }

    /// The operands, in order.
    pub fn operands(&self) -> Vec<Operand> {
        self.op.operands(T::DTYPE, self.beta.is_zero())
    }

    /// Operand `index` as an input, if there is one and it holds `U`.
    pub fn operand<U: Value>(&self, index: usize) -> Option<TensorRef<'_, U>> {
        let operand =
            self.operands().into_iter().nth(index).filter(|operand| operand.dtype == U::DTYPE)?;
        // SAFETY: the place holds this operand, and `&self` keeps the job from writing it.
        Some(unsafe { TensorRef::at(self.places[index], operand.layout) })
    }

    /// The address of each operand's first element; on a device, its byte offset in its allocation.
    pub fn addresses(&self) -> impl Iterator<Item = usize> {
        self.places.iter().take(self.operands().len()).map(|place| place.ptr.addr())
    }

    /// What a [`Plan`](crate::Plan) runs on.
    #[inline(always)]
    pub fn args(&mut self) -> Args<'_, O, T> {
        Args::new(self)
    }

    /// Has `kernels` run the job, or what it comes down to.
    ///
    /// An op on empty operands, or an axpy with `alpha = 0`, does nothing. A gemm with `k = 0` or `alpha = 0` becomes
    /// a scal or fill of C or, if it has an epilogue, a gemm with `k = 0` and `alpha = 1`. The gradient of a
    /// convolution's weights over an empty batch becomes a fill.
    #[inline(always)]
    pub fn lower(&mut self, kernels: &impl Runner) -> Result<O::Output<T>> {
        if self.op.has_work(self.alpha.is_zero()) {
            kernels.run(self)
        } else {
            self.run_lowered(kernels)
        }
    }

    #[cold]
    fn run_lowered(&mut self, kernels: &impl Runner) -> Result<O::Output<T>> {
        let (one, zero) = (T::Scalar::one(), T::Scalar::zero());
        let outer = self.op.lowered_positions(T::DTYPE);
        let outputs = (0..outer.count())
            .map(|index| [self.places[2].offset(outer.offsets(index)[2], size_of::<T>())]);
        match self.op.lowering(self.alpha.is_zero(), self.beta.is_zero()) {
            Lowering::Direct => return kernels.run(self),
            Lowering::Nothing => {}
            Lowering::Scale(layout) => {
                for c in outputs {
                    // SAFETY: the layout is that of the output in `c`, which `self` lends.
                    let scal =
                        unsafe { Job::<_, T>::new(Scal::new(layout), [self.beta, zero], &c) };
                    kernels.run(&mut scal?)?;
                }
            }
            Lowering::Zero(layout) => {
                for c in outputs {
                    // SAFETY: as above.
                    let fill = unsafe { Job::<_, T>::new(Fill::new(layout), [zero, zero], &c) };
                    kernels.run(&mut fill?)?;
                }
            }
            Lowering::Reduced(op) => {
                // The emptied factors have the product's type, for which half-precision ones were not aligned.
                let [_, _, output, bias] = self.places;
                return kernels.run(&mut Job::<O, T> {
                    op,
                    alpha: one,
                    places: [output, output, output, bias],
                    ..*self
                });
            }
        }
        Ok(Default::default())
    }
}

#[cold]
fn mixed_memories<O: Operation, T: Element>(op: O, places: [Place<'_>; MAX_OPERANDS]) -> Error {
    let whereabouts =
        op.operands(T::DTYPE, false).into_iter().zip(places).map(|(operand, place)| {
            match place.memory() {
                None => format!("{} is on the host", operand.name),
                Some(memory) => format!("{} is in {memory}", operand.name),
            }
        });
    invalid!(
        "{}: the operands are in different memories: {}",
        op.alias().unwrap_or(O::NAME),
        whereabouts.collect::<Vec<_>>().join(", ")
    )
}

/// Runs jobs as they are on one backend.
struct Kernels<'a>(&'a dyn Backend);

impl Runner for Kernels<'_> {
    fn run<O: Operation, T: Element>(&self, job: &mut Job<'_, O, T>) -> Result<O::Output<T>> {
        let (backend, memory) = (self.0, job.memory());
        let args = job.args();
        let planned = match backend.memory().map(|own| own.id()) == memory {
            true => args.op().plan(backend),
            false => Err(crate::Decline::Memory),
        };
        match planned {
            Ok(plan) => plan.run(args),
            Err(decline) => {
                let op = args.op().alias().unwrap_or(O::NAME);
                let message = format_args!("{op}: {} declined: {decline}", backend.name());
                Err(Error::new(ErrorKind::Unsupported, message))
            }
        }
    }
}

/// Lowers, plans and runs on this backend alone. If it declines, the error is [`ErrorKind::Unsupported`].
impl Runner for &dyn Backend {
    fn run<O: Operation, T: Element>(&self, job: &mut Job<'_, O, T>) -> Result<O::Output<T>> {
        job.lower(&Kernels(*self))
    }
}
