//! What a kernel is given.

use std::any::Any;
use std::sync::Arc;

use super::Job;
use crate::error::invalid;
use crate::filters::Purpose;
use crate::{
    Activate, Axpy, BiasAxis, ConvBackwardData, ConvBackwardWeights, ConvForward, Convert, CopyOp,
    DType, Dot, Element, Error, Fill, Gemm, Layout, MatMut, MatRef, NormOp, Operation, Ops,
    PoolBackward, PoolForward, Result, Saved, Scal, Softmax, StatsOp, TensorMut, TensorRef,
    VecLayout, VecRef, View, ViewMut,
};

/// The scalars and operands of one run of a kernel. Holding it is the right to write the outputs.
pub struct Args<'a, O, T: Element>(&'a Job<'a, O, T>);

/// Where max pooling writes its indices.
#[derive(Debug)]
pub enum IndicesMut<'a> {
    /// 32-bit indices.
    I32(TensorMut<'a, i32>),
    /// 64-bit indices.
    I64(TensorMut<'a, i64>),
}

impl<'a, O: Operation, T: Element> Args<'a, O, T> {
    /// The exclusive borrow is what makes the outputs writable.
    #[inline(always)]
    pub(super) fn new(job: &'a mut Job<'_, O, T>) -> Self {
        Self(job)
    }

    /// The descriptor.
    #[inline(always)]
    pub fn op(&self) -> &'a O {
        &self.0.op
    }

    /// The same arguments for a shorter time, to hand to another backend's plan and keep these.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Args<'_, O, T> {
        Args(self.0)
    }

    #[inline(always)]
    pub(crate) fn may_be_uninit(&self) -> bool {
        self.0.may_be_uninit()
    }

    /// # Safety
    /// `run` must keep the promise of [`Plan::overwriting`](crate::Plan::overwriting).
    #[inline(always)]
    pub(crate) unsafe fn overwrite<R>(
        self,
        run: impl FnOnce(Args<'_, O, T>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: holding `self` is the right to write the outputs, and `run` overwrites them.
        unsafe { self.0.overwrite(|job| run(job.args())) }
    }

    pub(crate) fn run_pieces(self, ops: &dyn Ops<T>) -> Result<()> {
        // SAFETY: holding `self` is the right to write the outputs.
        unsafe { self.0.run_pieces(ops) }
    }

    /// # Safety
    /// Operand `index` must be an input with this type and layout.
    #[inline(always)]
    unsafe fn input<U, L: Layout>(&self, index: usize, layout: L) -> View<'a, U, L> {
        // SAFETY: by the invariant of a job.
        unsafe { View::at(self.0.places[index], layout) }
    }

    /// # Safety
    /// Operand `index` must be an output with this type and layout, and the view must be tied to a `&mut self`.
    #[inline(always)]
    unsafe fn output<U, L: Layout>(&self, index: usize, layout: L) -> ViewMut<'_, U, L> {
        // SAFETY: by the invariant of a job.
        unsafe { ViewMut::at(self.0.places[index], layout) }
    }
}

/// Defines the accessor of an operand that every descriptor of the op has, with the op's type.
macro_rules! operand {
    ($name:ident: $view:ident at $index:literal) => {
        /// The input of this name.
        #[inline(always)]
        pub fn $name(&self) -> $view<'a, T> {
            // SAFETY: the descriptor lists this input at this index.
            unsafe { self.input($index, *self.op().$name()) }
        }
    };
    (mut $name:ident: $view:ident at $index:literal) => {
        /// The output of this name.
        #[inline(always)]
        pub fn $name(&mut self) -> $view<'_, T> {
            // SAFETY: the descriptor lists this output at this index.
            unsafe { self.output($index, *self.op().$name()) }
        }
    };
}

macro_rules! alpha {
    () => {
        /// The factor alpha.
        #[inline(always)]
        pub fn alpha(&self) -> T::Scalar {
            self.0.alpha
        }
    };
}

impl<'a, T: Element> Args<'a, Gemm, T> {
    alpha!();
    operand!(mut c: MatMut at 2);

    /// The factor beta. If it is zero, C must not be read.
    #[inline(always)]
    pub fn beta(&self) -> T::Scalar {
        self.0.beta
    }

    /// A. It fails only if A has a [half-precision type](Gemm::a_type) of its own.
    #[inline(always)]
    pub fn a(&self) -> Result<MatRef<'a, T>> {
        self.a_as()
    }

    /// B. It fails only if B is [packed](Self::panels), or has a [half-precision type](Gemm::b_type) of its own.
    #[inline(always)]
    pub fn b(&self) -> Result<MatRef<'a, T>> {
        self.b_as()
    }

    /// A, which must hold `U`.
    #[inline(always)]
    pub fn a_as<U: Element>(&self) -> Result<MatRef<'a, U>> {
        require_type::<U>("gemm: A", self.op().a_type.unwrap_or(T::DTYPE))?;
        // SAFETY: operand 0 is A, and has that type.
        Ok(unsafe { self.input(0, self.op().a) })
    }

    /// B, which must hold `U` and not be packed.
    #[inline(always)]
    pub fn b_as<U: Element>(&self) -> Result<MatRef<'a, U>> {
        self.right_factor(false)
    }

    /// The panels of a [packed](Gemm::b_is_packed) B, which must hold `U`.
    #[inline(always)]
    pub fn panels<U: Element>(&self) -> Result<MatRef<'a, U>> {
        self.right_factor(true)
    }

    /// The bytes of a [quantised](Gemm::b_blocks) B.
    pub fn blocks(&self) -> Result<VecRef<'a, u8>> {
        let blocks = self.op().b_blocks().ok_or_else(|| invalid!("gemm: B is not quantised"))?;
        // SAFETY: operand 1 is B, whose rows of bytes are dense.
        Ok(unsafe { self.input(1, VecLayout::of_slice(blocks.bytes())) })
    }

    /// Anyone can ask a backend for a plan directly, past its [features](crate::Features). This check is what keeps
    /// one that knows nothing of panels from reading them as a k × n matrix.
    #[inline(always)]
    fn right_factor<U: Element>(&self, as_panels: bool) -> Result<MatRef<'a, U>> {
        if self.op().b_is_packed != as_panels {
            return Err(invalid!(
                "gemm: a kernel reads a packed B with `panels`, and any other with `b` or `b_as`"
            ));
        }
        require_type::<U>("gemm: B", self.op().b_stored(T::DTYPE))?;
        // SAFETY: operand 1 is B, and has that type.
        Ok(unsafe { self.input(1, self.op().b) })
    }

    /// The bias, if there is one.
    #[inline(always)]
    pub fn bias(&self) -> Option<(BiasAxis, VecRef<'a, T>)> {
        // SAFETY: if there is a bias, it is operand 3.
        self.op().bias.map(|(axis, layout)| (axis, unsafe { self.input(3, layout) }))
    }
}

#[inline(always)]
fn require_type<U: Element>(name: &str, stored: DType) -> Result<()> {
    #[cold]
    fn wrong_type(name: &str, stored: DType, asked: DType) -> Error {
        invalid!("{name} holds {stored}, but the kernel asked for {asked}")
    }
    if stored == U::DTYPE { Ok(()) } else { Err(wrong_type(name, stored, U::DTYPE)) }
}

impl<'a, T: Element> Args<'a, CopyOp, T> {
    operand!(x: MatRef at 0);
    operand!(mut y: MatMut at 1);
}

impl<'a, T: Element> Args<'a, Convert, T> {
    operand!(mut y: MatMut at 1);

    /// x, which must hold `U`: see [`Convert::x_type`].
    pub fn x_as<U: Element>(&self) -> Result<MatRef<'a, U>> {
        require_type::<U>("convert: x", self.op().x_type())?;
        // SAFETY: operand 0 is x, and has that type.
        Ok(unsafe { self.input(0, *self.op().x()) })
    }
}

impl<T: Element> Args<'_, Scal, T> {
    alpha!();
    operand!(mut x: MatMut at 0);
}

impl<T: Element> Args<'_, Fill, T> {
    operand!(mut x: MatMut at 0);

    /// The value to write.
    #[inline(always)]
    pub fn value(&self) -> T {
        T::narrow(self.0.alpha)
    }
}

impl<'a, T: Element> Args<'a, Axpy, T> {
    alpha!();
    operand!(x: MatRef at 0);
    operand!(mut y: MatMut at 1);
}

impl<'a, T: Element> Args<'a, Dot, T> {
    operand!(x: VecRef at 0);
    operand!(y: VecRef at 1);
}

impl<'a, T: Element> Args<'a, StatsOp, T> {
    operand!(x: MatRef at 0);
}

impl<'a, T: Element> Args<'a, PoolForward, T> {
    operand!(x: TensorRef at 0);
    operand!(mut y: TensorMut at 1);

    /// The output, and the indices if they are asked for.
    pub fn y_and_indices(&mut self) -> (TensorMut<'_, T>, Option<IndicesMut<'_>>) {
        let op = self.op();
        // SAFETY: y is operand 1 and the indices, of type i32 or i64, are operand 2. They are disjoint outputs.
        unsafe {
            let indices = op.indices().map(|(dtype, &layout)| match dtype {
                DType::I32 => IndicesMut::I32(self.output(2, layout)),
                _ => IndicesMut::I64(self.output(2, layout)),
            });
            (self.output(1, *op.y()), indices)
        }
    }
}

impl<'a, T: Element> Args<'a, PoolBackward, T> {
    operand!(dy: TensorRef at 0);
    operand!(mut dx: TensorMut at 1);

    /// The forward input or the indices of a max; nothing for an average.
    pub fn saved(&self) -> Saved<'a, T> {
        // SAFETY: whichever of them the descriptor has is operand 2; indices are i32 or i64.
        unsafe {
            match (self.op().x(), self.op().indices()) {
                (Some(&x), _) => Saved::Input(self.input(2, x)),
                (None, Some((DType::I32, &indices))) => Saved::Indices32(self.input(2, indices)),
                (None, Some((_, &indices))) => Saved::Indices64(self.input(2, indices)),
                (None, None) => Saved::Nothing,
            }
        }
    }
}

/// Defines the accessors of an op that may work in place.
macro_rules! mapping {
    () => {
        /// The input, or `None` if the op works in place.
        pub fn x(&self) -> Option<MatRef<'a, T>> {
            // SAFETY: if there is an x, it is operand 0.
            self.op().x().map(|&x| unsafe { self.input(0, x) })
        }

        /// The output, which in place is the input too.
        pub fn y(&mut self) -> MatMut<'_, T> {
            // SAFETY: y is the output, and has this index.
            unsafe { self.output(self.y_index(), *self.op().y()) }
        }

        fn y_index(&self) -> usize {
            self.op().x().is_some().into()
        }
    };
}

impl<'a, T: Element> Args<'a, Activate, T> {
    mapping!();
}

impl<'a, T: Element> Args<'a, Softmax, T> {
    mapping!();

    /// The mask that is added, in the shape of y, if there is one.
    pub fn mask(&self) -> Option<MatRef<'a, T>> {
        // SAFETY: if there is a mask, it follows y.
        self.op().mask().map(|&mask| unsafe { self.input(self.y_index() + 1, mask) })
    }
}

impl<'a, T: Element> Args<'a, NormOp, T> {
    mapping!();

    /// The factor of each column.
    pub fn gain(&self) -> VecRef<'a, T> {
        // SAFETY: the gain follows y.
        unsafe { self.input(self.y_index() + 1, *self.op().gain()) }
    }

    /// The bias of each column, if there is one.
    pub fn bias(&self) -> Option<VecRef<'a, T>> {
        // SAFETY: if there is a bias, it follows the gain.
        self.op().bias().map(|&bias| unsafe { self.input(self.y_index() + 2, bias) })
    }
}

/// Defines the accessors that both passes with weights have.
macro_rules! with_weights {
    ($op:ident) => {
        operand!(w: TensorRef at 1);

        /// The factor of the old output. If it is zero, the output must not be read.
        pub fn beta(&self) -> T::Scalar {
            self.0.beta
        }

        /// The bias of each channel of the output, if there is one.
        pub fn bias(&self) -> Option<VecRef<'a, T>> {
            // SAFETY: if there is a bias, it is operand 3.
            self.op().bias().map(|layout| unsafe { self.input(3, layout) })
        }

        /// The weights in a form of the kernel's own. Packed weights keep what `make` gives, and return it to later
        /// calls of the same pass with the same groups that it `suits`. For any others, `make` runs each time.
        pub fn packed_form<F: Any + Send + Sync>(
            &self,
            suits: impl Fn(&F) -> bool,
            make: impl FnOnce() -> Result<F>,
        ) -> Result<Arc<F>> {
            let Some(forms) = self.0.forms.filter(|_| self.op().w_is_packed()) else {
                return make().map(Arc::new);
            };
            let (w, groups) = (*self.op().w(), self.op().geometry().groups());
            forms.get_or_make(Purpose { pass: $op::NAME, dtype: T::DTYPE, w, groups }, suits, make)
        }
    };
}

impl<'a, T: Element> Args<'a, ConvForward, T> {
    operand!(x: TensorRef at 0);
    operand!(mut y: TensorMut at 2);
    with_weights!(ConvForward);
}

impl<'a, T: Element> Args<'a, ConvBackwardData, T> {
    operand!(dy: TensorRef at 0);
    operand!(mut dx: TensorMut at 2);
    with_weights!(ConvBackwardData);
}

impl<'a, T: Element> Args<'a, ConvBackwardWeights, T> {
    operand!(x: TensorRef at 0);
    operand!(dy: TensorRef at 1);
    operand!(mut dw: TensorMut at 2);
}
