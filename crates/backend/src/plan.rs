//! A backend's promise to run one descriptor.

use std::sync::Arc;

use crate::error::invalid;
use crate::job::pieces;
use crate::op::Lowering;
use crate::{Args, Decline, Element, Operation, Ops, Result};

/// The code that runs an op.
pub trait Kernel<O: Operation, T: Element>: Send + Sync {
    /// Runs the op. An error here is final: the engine tries no other backend.
    ///
    /// Anyone who can name a kernel can call this with any operands. A kernel whose soundness rests on what its
    /// backend checked while planning must therefore be a private type.
    fn run(&self, args: Args<'_, O, T>) -> Result<O::Output<T>>;

    /// If this stands for several kernels, the name of the one that runs `op`, for `explain` to print.
    #[allow(unused_variables)]
    fn kernel_name(&self, op: &O) -> Option<&'static str> {
        None
    }
}

/// A plan, or the reason why there is none.
pub type Planned<'a, O, T> = Result<Plan<'a, O, T>, Decline>;

/// How a backend rates its own plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Speed {
    /// The backend is good at this op.
    Normal,
    /// An engine with no explicit list of backends should prefer another.
    Slow,
}

enum HeldKernel<'a, O: Operation, T: Element> {
    Borrowed(&'a dyn Kernel<O, T>),
    Shared(Arc<dyn Kernel<O, T>>),
    /// For an op on tensors: the kernel that these ops have for its piece.
    OfPiece(&'a dyn Ops<T>),
}

/// A kernel, and the descriptor that it was chosen for.
pub struct Plan<'a, O: Operation, T: Element> {
    kernel: HeldKernel<'a, O, T>,
    op: &'a O,
    speed: Speed,
    pub(crate) overwrites: bool,
}

impl<'a, O: Operation, T: Element> Plan<'a, O, T> {
    /// A plan that borrows its kernel from the backend.
    #[inline]
    pub fn new(kernel: &'a dyn Kernel<O, T>, op: &'a O) -> Self {
        Self { kernel: HeldKernel::Borrowed(kernel), op, speed: Speed::Normal, overwrites: false }
    }

    /// A plan that shares its kernel, say with a cache that may evict it meanwhile.
    #[inline]
    pub fn shared(kernel: Arc<dyn Kernel<O, T>>, op: &'a O) -> Self {
        Self { kernel: HeldKernel::Shared(kernel), op, speed: Speed::Normal, overwrites: false }
    }

    pub(crate) fn by_pieces(ops: &'a dyn Ops<T>, op: &'a O, speed: Speed) -> Self {
        Self { kernel: HeldKernel::OfPiece(ops), op, speed, overwrites: false }
    }

    /// Marks the plan as [`Speed::Slow`] if `slow` holds.
    #[inline]
    #[must_use]
    pub fn slow_if(mut self, slow: bool) -> Self {
        if slow {
            self.speed = Speed::Slow;
        }
        self
    }

    /// Lets the kernel have [uninitialised](crate::Uninit) outputs as they are.
    ///
    /// # Safety
    /// Of an output that the op [only writes](crate::Access::Write), the kernel must read no element before it has
    /// written it, and must have written every element when it returns `Ok`.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub unsafe fn overwriting(mut self) -> Self {
        self.overwrites = true;
        self
    }

    /// How the backend rates this plan.
    #[inline]
    pub fn speed(&self) -> Speed {
        self.speed
    }

    /// The [name](Kernel::kernel_name) of its kernel, if the backend gives one.
    pub fn kernel_name(&self) -> Option<&'static str> {
        match &self.kernel {
            HeldKernel::Borrowed(kernel) => kernel.kernel_name(self.op),
            HeldKernel::Shared(kernel) => kernel.kernel_name(self.op),
            HeldKernel::OfPiece(ops) => pieces::kernel_name(self.op, *ops),
        }
    }

    /// Runs the kernel, unless `args` has another descriptor than the plan, or empty operands that should have been
    /// [lowered](crate::Job::lower).
    #[inline(always)]
    pub fn run(&self, args: Args<'_, O, T>) -> Result<O::Output<T>> {
        if !std::ptr::eq(self.op, args.op()) || !self.op.has_work(false) {
            self.require_fit(args.op())?;
        }
        if args.may_be_uninit() && self.overwrites {
            // SAFETY: the backend has made that promise for this kernel and descriptor.
            return unsafe { args.overwrite(|args| self.run_fitting(args)) };
        }
        self.run_fitting(args)
    }

    /// The descriptor of `args` must have passed [`Self::require_fit`].
    #[inline(always)]
    pub(crate) fn run_fitting(&self, args: Args<'_, O, T>) -> Result<O::Output<T>> {
        match &self.kernel {
            HeldKernel::Borrowed(kernel) => kernel.run(args),
            HeldKernel::Shared(kernel) => kernel.run(args),
            HeldKernel::OfPiece(ops) => O::run_pieces(args, *ops).map(|()| Default::default()),
        }
    }

    #[cold]
    pub(crate) fn require_fit(&self, op: &O) -> Result<()> {
        if self.op != op {
            return Err(invalid!(
                "{}: the plan was made for {:?}, not for {op:?}",
                O::NAME,
                self.op
            ));
        }
        match op.lowering(false, false) {
            Lowering::Direct | Lowering::Reduced(_) => Ok(()),
            // Kernels rely on having elements: the pointer of an empty view may dangle.
            _ => Err(invalid!(
                "{}: a plan does not run on empty operands: lower the job first",
                O::NAME
            )),
        }
    }
}
