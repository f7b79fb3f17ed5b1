//! Calls whose op and element type are known only at run time, for tools that treat all ops alike.

use half::{bf16, f16};

use crate::error::invalid;
use crate::exhaustive::Float;
use crate::layout::require_nested;
use crate::memory::Place;
use crate::op::{Describe, Lowering};
use crate::view::locate;
use crate::{
    Access, Activate, Axpy, Backend, ConvBackwardData, ConvBackwardWeights, ConvForward, Convert,
    CopyOp, DType, Decline, Dot, Element, Fill, Forms, Gemm, Job, NormOp, Operand, Operation,
    PoolBackward, PoolForward, Result, Runner, Scal, Scalar, Softmax, Speed, Stats, StatsOp,
    Storage, StorageMut, TensorCopy, TensorGemm, Value,
};

macro_rules! ops {
    ($($variant:ident($op:ident)),*) => {
        /// Any descriptor.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[allow(clippy::large_enum_variant, reason = "not on a hot path, and plain to match on")]
        pub enum Op {
            $(#[doc = concat!("See [`", stringify!($op), "`].")] $variant($op)),*
        }

        $(impl From<$op> for Op {
            fn from(op: $op) -> Self {
                Self::$variant(op)
            }
        })*

        /// Evaluates `$body` with `$name` bound to the descriptor in its own type.
        macro_rules! with_op {
            ($any:expr, |$name:ident| $body:expr) => {
                match $any { $(Op::$variant($name) => $body),* }
            };
        }

        impl Op {
            /// The words that an op line can start with.
            pub const NAMES: &[&str] = &[$($op::NAME,)* ConvBackwardData::TRANSPOSED_NAME, NormOp::RMS_NAME];

            /// The first word of its op line.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant(op) => op.alias().unwrap_or($op::NAME)),* }
            }
        }
    };
}
ops!(
    Gemm(Gemm),
    Copy(CopyOp),
    Scal(Scal),
    Fill(Fill),
    Axpy(Axpy),
    Dot(Dot),
    Stats(StatsOp),
    Pool(PoolForward),
    PoolBackward(PoolBackward),
    Convert(Convert),
    TensorGemm(TensorGemm),
    TensorCopy(TensorCopy),
    Activate(Activate),
    Conv(ConvForward),
    ConvBackwardData(ConvBackwardData),
    ConvBackwardWeights(ConvBackwardWeights),
    Softmax(Softmax),
    Norm(NormOp)
);

impl Op {
    /// A gemm, or the product at each position of a tensor gemm.
    #[doc(hidden)]
    #[inline(always)]
    pub fn product(&self) -> Option<&Gemm> {
        match self {
            Self::Gemm(op) => Some(op),
            Self::TensorGemm(op) => Some(op.matrix()),
            _ => None,
        }
    }
}

/// Calls a method of [`Call`] that is generic over the element type and the descriptor.
macro_rules! typed {
    ($call:ident.$method:ident($($argument:expr),*)) => {
        with_op!(&$call.op, |op| match $call.float {
            Float::F32 => $call.$method::<f32, _>(op, $($argument),*),
            Float::F64 => $call.$method::<f64, _>(op, $($argument),*),
            Float::F16 => $call.$method::<f16, _>(op, $($argument),*),
            Float::Bf16 => $call.$method::<bf16, _>(op, $($argument),*),
        })
    };
}

/// What a [`Call`] returned.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// Nothing: the result is in the output operands.
    Written,
    /// The result of a dot.
    Scalar(f64),
    /// The result of a stats.
    Stats(Stats),
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::Written
    }
}

impl<S: Scalar> From<S> for Outcome {
    fn from(value: S) -> Self {
        Self::Scalar(value.into())
    }
}

impl From<Stats> for Outcome {
    fn from(stats: Stats) -> Self {
        Self::Stats(stats)
    }
}

/// The data of one operand of a [`Call`].
pub struct Binding<'a> {
    storage: (Place<'a>, usize),
    offset: usize,
    dtype: DType,
    writable: bool,
    forms: Option<&'a Forms>,
}

impl<'a> Binding<'a> {
    /// An input whose first element is `data[offset]`.
    pub fn input<T: Value, S: Storage<T> + ?Sized>(data: &'a S, offset: usize) -> Self {
        Self { storage: data.elements(), offset, dtype: T::DTYPE, writable: false, forms: None }
    }

    /// An output, or an input, whose first element is `data[offset]`.
    pub fn output<T: Value, S: StorageMut<T> + ?Sized>(data: &'a mut S, offset: usize) -> Self {
        Self { storage: data.elements_mut(), offset, dtype: T::DTYPE, writable: true, forms: None }
    }

    /// For packed weights: where backends keep their forms of this data from one run to the next.
    #[doc(hidden)]
    #[must_use]
    pub fn with_forms(self, forms: &'a Forms) -> Self {
        Self { forms: Some(forms), ..self }
    }

    fn place_of(&self, operand: &Operand) -> Result<Place<'a>> {
        if self.dtype != operand.dtype {
            return Err(invalid!("it holds {}, not {}", self.dtype, operand.dtype));
        }
        if operand.access != Access::Read && !self.writable {
            return Err(invalid!("it is an output, but was bound as an input"));
        }
        locate(self.storage, self.dtype.size(), self.offset, operand.layout)
    }
}

/// An op with its element type and scalars: everything but the data. `Display` and `FromStr` are the op line.
///
/// ```
/// use polyblas_backend::Call;
///
/// let call: Call = "gemm f32 beta=1 m=128 n=768 k=768 b=t".parse()?;
/// assert_eq!(call.to_string(), "gemm f32 m=128 n=768 k=768 b=t beta=1");
/// # Ok::<(), polyblas_backend::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    op: Op,
    float: Float,
    /// Bits, so that a call equals itself whatever its scalars.
    alpha: u64,
    beta: u64,
}

/// An op line has one word for every NaN.
fn canonical_bits(value: f64) -> u64 {
    if value.is_nan() { f64::NAN } else { value }.to_bits()
}

impl Call {
    /// `op` on elements of type `dtype`, with alpha = 1 and beta = 0. The strides of its outputs must nest.
    pub fn new(op: impl Into<Op>, dtype: DType) -> Result<Self> {
        let op = op.into();
        let name = op.name();
        let Some(float) = dtype.float() else {
            return Err(invalid!("{name}: ops compute on f32, f64, f16 or bf16, not on {dtype}"));
        };
        let call = Self::unchecked(op, float, 1.0, 0.0);
        if matches!(&call.op, Op::Convert(convert) if convert.x_type() == dtype) {
            return Err(invalid!("convert: x and y both hold {dtype}, which makes it a copy"));
        }
        if let Some(gemm) = call.op.product()
            && (gemm.a_type.is_some() || gemm.b_type.is_some() || gemm.tf32)
            && dtype != DType::F32
        {
            return Err(invalid!(
                "{name}: half-precision factors and TF32 belong to an f32 product, not to {dtype}"
            ));
        }
        if call.op.product().is_some_and(|gemm| gemm.b_format.is_some()) && dtype != DType::F32 {
            return Err(invalid!(
                "{name}: quantised weights belong to an f32 product, not to {dtype}"
            ));
        }
        if matches!(&call.op, Op::Softmax(op) if dtype != DType::F64 && (op.scale() as f32).is_infinite())
        {
            return Err(invalid!("softmax: the scale is too large for {dtype}"));
        }
        for output in call.operands().iter().filter(|operand| operand.access != Access::Read) {
            require_nested(&output.layout)
                .map_err(|error| error.context(format_args!("{name}: {}", output.name)))?;
        }
        Ok(call)
    }

    pub(crate) fn unchecked(op: Op, float: Float, alpha: f64, beta: f64) -> Self {
        Self { op, float, alpha: canonical_bits(alpha), beta: canonical_bits(beta) }
    }

    /// Sets the alpha of a gemm, scal or axpy, or the value of a fill, rounded to the call's precision. Other ops have
    /// none, and stay as they are.
    #[must_use]
    pub fn with_alpha(mut self, alpha: f64) -> Self {
        if self.op.product().is_some() || matches!(self.op, Op::Scal(_) | Op::Axpy(_) | Op::Fill(_))
        {
            self.alpha = self.scalar_bits(alpha);
        }
        self
    }

    /// Sets the beta of a gemm or convolution, rounded to the call's precision. Other ops have none, and stay as they are.
    #[must_use]
    pub fn with_beta(mut self, beta: f64) -> Self {
        let is_transposed = matches!(&self.op, Op::ConvBackwardData(op) if op.is_transposed());
        if self.op.product().is_some() || matches!(self.op, Op::Conv(_)) || is_transposed {
            self.beta = self.scalar_bits(beta);
        }
        self
    }

    fn scalar_bits(&self, value: f64) -> u64 {
        canonical_bits(match self.float {
            Float::F64 => value,
            Float::F32 | Float::F16 | Float::Bf16 => f64::from(value as f32),
        })
    }

    /// The descriptor.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.float.dtype()
    }

    #[doc(hidden)]
    pub fn float(&self) -> Float {
        self.float
    }

    /// Alpha, or the value of a fill; 1 if the op has none.
    pub fn alpha(&self) -> f64 {
        f64::from_bits(self.alpha)
    }

    /// Beta; 0 if the op has none.
    pub fn beta(&self) -> f64 {
        f64::from_bits(self.beta)
    }

    /// The operands, in the order in which [`run`](Self::run) takes them.
    pub fn operands(&self) -> Vec<Operand> {
        with_op!(&self.op, |op| op.operands(self.dtype(), self.beta() == 0.0))
    }

    /// The call that a backend would see after [`Job::lower`], or `None` if there is nothing to do.
    pub fn lowered(&self) -> Option<Self> {
        let with = |op: Op, alpha, beta| Some(Self::unchecked(op, self.float, alpha, beta));
        with_op!(&self.op, |op| match op.lowering(self.alpha() == 0.0, self.beta() == 0.0) {
            Lowering::Direct => Some(self.clone()),
            Lowering::Nothing => None,
            Lowering::Scale(c) => with(Scal::new(c).into(), self.beta(), 0.0),
            Lowering::Zero(c) => with(Fill::new(c).into(), 0.0, 0.0),
            Lowering::Reduced(op) => with(op.into(), 1.0, self.beta()),
        })
    }

    /// The call that a backend would see in [`Job::run_staged`]: the same, on operands without gaps.
    #[must_use]
    pub fn staged(&self) -> Self {
        Self { op: with_op!(&self.op, |op| op.compacted().into()), ..*self }
    }

    /// Whether `backend` would run this call, once [lowered](Self::lowered), and how it rates its plan.
    pub fn plan(&self, backend: &dyn Backend) -> Result<Speed, Decline> {
        self.lowered().map_or(Ok(Speed::Normal), |call| typed!(call.plan_typed(backend)))
    }

    fn plan_typed<T: Element, O: Operation>(
        &self,
        op: &O,
        backend: &dyn Backend,
    ) -> Result<Speed, Decline> {
        op.plan::<T>(backend).map(|plan| plan.speed())
    }

    /// The [name](crate::Kernel::kernel_name) of the kernel with which `backend` would run this call, once lowered.
    pub fn kernel_name(&self, backend: &dyn Backend) -> Option<&'static str> {
        let call = self.lowered()?;
        typed!(call.kernel_name_typed(backend))
    }

    fn kernel_name_typed<T: Element, O: Operation>(
        &self,
        op: &O,
        backend: &dyn Backend,
    ) -> Option<&'static str> {
        op.plan::<T>(backend).ok()?.kernel_name()
    }

    /// Makes a job of this call and one binding for each of its [operands](Self::operands), and has `runner` run it.
    pub fn run(&self, bindings: &mut [Binding<'_>], runner: &impl Runner) -> Result<Outcome> {
        let (name, operands) = (self.op.name(), self.operands());
        if bindings.len() != operands.len() {
            return Err(invalid!(
                "{name}: it has {} operands, but {} were bound",
                operands.len(),
                bindings.len()
            ));
        }
        let places = operands.iter().zip(&*bindings).map(|(operand, binding)| {
            binding
                .place_of(operand)
                .map_err(|error| error.context(format_args!("{name}: {}", operand.name)))
        });
        let places = places.collect::<Result<Vec<_>>>()?;
        let forms = bindings.iter().find_map(|binding| binding.forms);
        // SAFETY: each place has its operand's type and bounds. Outputs nest, as `new` or their views checked, and are
        // borrowed exclusively through `bindings`.
        unsafe { typed!(self.run_typed(&places, forms, runner)) }
    }

    /// # Safety
    /// `places` must hold the operands of `op` on `T`, as a job needs.
    unsafe fn run_typed<T: Element, O: Operation>(
        &self,
        op: &O,
        places: &[Place<'_>],
        forms: Option<&Forms>,
        runner: &impl Runner,
    ) -> Result<Outcome> {
        let scalars = [self.alpha(), self.beta()].map(T::Scalar::from_f64);
        // SAFETY: the caller's promise.
        let mut job = unsafe { Job::<O, T>::new(op.clone(), scalars, places) }?;
        job.forms = forms;
        runner.run(&mut job).map(Into::into)
    }
}
