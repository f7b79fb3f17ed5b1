//! Jobs made from views.

use std::fmt;
use std::marker::PhantomData;

use half::{bf16, f16};
use num_traits::{One, Zero};

use super::Job;
use crate::error::invalid;
use crate::memory::Place;
use crate::{
    Activate, Activation, Axpy, BiasAxis, BlockFormat, BlockLayout, CopyOp, DType, Dot, Element,
    Fill, Gemm, MatLayout, MatMut, MatRef, Packed, PackedQuantised, Pool, PoolBackward,
    PoolForward, PoolIndex, Quantised, Result, Scal, StatsOp, TensorCopy, TensorGemm, TensorMut,
    TensorRef, Value, VecLayout, VecRef,
};

/// A or B of a gemm on `T`. It is made, by `into`, from a [`MatRef`] or (for B) a `&`[`Packed`]. These hold `T`, or
/// a half-precision type if `T` is `f32`. Then B can also be [`Quantised`] or a `&`[`PackedQuantised`].
#[derive(Clone, Copy)]
pub struct Factor<'a, T> {
    place: Place<'a>,
    layout: MatLayout,
    /// The type of the elements, unless it is `T`.
    half_type: Option<DType>,
    format: Option<BlockFormat>,
    is_packed: bool,
    borrow: PhantomData<&'a T>,
}

impl<T> fmt::Debug for Factor<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_packed { "packed factor" } else { "factor" };
        write!(f, "{kind} of {}", self.layout.dimensions())
    }
}

macro_rules! factors {
    ([$($generics:tt)*] $stored:ty => $type:ty, $half_type:expr) => {
        impl<'a, $($generics)*> From<MatRef<'a, $stored>> for Factor<'a, $type> {
            #[inline]
            fn from(matrix: MatRef<'a, $stored>) -> Self {
                let (place, layout) = (matrix.place, matrix.layout);
                Self { place, layout, half_type: $half_type, format: None, is_packed: false, borrow: PhantomData }
            }
        }

        impl<'a, $($generics)*> From<&'a Packed<$stored>> for Factor<'a, $type> {
            #[inline]
            fn from(packed: &'a Packed<$stored>) -> Self {
                let (place, layout) = (VecRef::<$stored>::new(&packed.panels).place, packed.shape);
                Self { place, layout, half_type: $half_type, format: None, is_packed: true, borrow: PhantomData }
            }
        }
    };
}
factors!([T: Element] T => T, None);
factors!([] f16 => f32, Some(DType::F16));
factors!([] bf16 => f32, Some(DType::Bf16));

impl<'a> From<Quantised<'a>> for Factor<'a, f32> {
    fn from(Quantised { bytes, layout }: Quantised<'a>) -> Self {
        let BlockLayout { format, n, k, is_packed } = layout;
        // The sizes have passed as those of a dense matrix, so the other arm is never taken.
        let layout = MatLayout::new([k, n], [0, 0]).unwrap_or(VecLayout::of_slice(0).into());
        Self {
            place: bytes.place,
            layout,
            half_type: None,
            format: Some(format),
            is_packed,
            borrow: PhantomData,
        }
    }
}

impl<'a> From<&'a PackedQuantised> for Factor<'a, f32> {
    fn from(packed: &'a PackedQuantised) -> Self {
        packed.view().into()
    }
}

/// What a gemm does besides `C = alpha·A·B + beta·C`: it adds a bias, and then applies an activation.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct GemmOptions<'a, T> {
    bias: Option<(BiasAxis, VecRef<'a, T>)>,
    activation: Activation,
    tf32: bool,
    int8: bool,
}

impl<'a, T: Element> GemmOptions<'a, T> {
    /// No option.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `bias[i]` to row `i` of C, in place of any other bias.
    pub fn bias_per_row(self, bias: impl Into<VecRef<'a, T>>) -> Self {
        Self { bias: Some((BiasAxis::PerRow, bias.into())), ..self }
    }

    /// Adds `bias[j]` to column `j` of C, in place of any other bias.
    pub fn bias_per_column(self, bias: impl Into<VecRef<'a, T>>) -> Self {
        Self { bias: Some((BiasAxis::PerColumn, bias.into())), ..self }
    }

    /// Makes negative results zero. NaN stays NaN.
    pub fn relu(self) -> Self {
        self.activation(Activation::Relu)
    }

    /// Applies `activation` last, in place of any other.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Lets a backend round `f32` inputs to TF32, which keeps 10 bits of the fraction. Other types ignore it.
    pub fn allow_tf32(self) -> Self {
        Self { tf32: T::DTYPE == DType::F32, ..self }
    }

    /// Lets a backend round the rows of A to 8 bits, in blocks of 32, if B is [`Quantised`]. Any other B ignores it.
    pub fn allow_int8(self) -> Self {
        Self { int8: true, ..self }
    }
}

/// What the backward pass of pooling knows of the forward one. It is made, by `into`, from a [`TensorRef`] of the
/// forward input or of the indices. An average needs neither.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Saved<'a, T> {
    /// Nothing, which is enough for an average.
    Nothing,
    /// The forward input.
    Input(TensorRef<'a, T>),
    /// The indices that max pooling wrote.
    Indices32(TensorRef<'a, i32>),
    /// The indices that max pooling wrote.
    Indices64(TensorRef<'a, i64>),
}

impl<'a, T: Element> From<TensorRef<'a, T>> for Saved<'a, T> {
    fn from(x: TensorRef<'a, T>) -> Self {
        Self::Input(x)
    }
}

impl<'a, T: Element> From<TensorRef<'a, i32>> for Saved<'a, T> {
    fn from(indices: TensorRef<'a, i32>) -> Self {
        Self::Indices32(indices)
    }
}

impl<'a, T: Element> From<TensorRef<'a, i64>> for Saved<'a, T> {
    fn from(indices: TensorRef<'a, i64>) -> Self {
        Self::Indices64(indices)
    }
}

/// `[alpha, beta]` of an op that has no beta.
#[inline]
fn scaled<T: Element>(alpha: T::Scalar) -> [T::Scalar; 2] {
    [alpha, T::Scalar::zero()]
}

/// `[alpha, beta]` of an op that has neither.
#[inline]
pub(super) fn unscaled<T: Element>() -> [T::Scalar; 2] {
    scaled::<T>(T::Scalar::one())
}

impl<'a, T: Element> Job<'a, Gemm, T> {
    /// `C = alpha·A·B + beta·C`, and then what `options` asks.
    #[inline(always)]
    pub fn gemm(
        alpha: T::Scalar,
        a: Factor<'a, T>,
        b: Factor<'a, T>,
        beta: T::Scalar,
        c: MatMut<'a, T>,
        options: GemmOptions<'a, T>,
    ) -> Result<Self> {
        if a.format.is_some() {
            return Err(invalid!(
                "gemm: only B can be quantised; transpose the product to make A its right factor"
            ));
        } else if a.is_packed {
            return Err(invalid!(
                "gemm: only B can be packed; transpose the product to make A its right factor"
            ));
        }
        let mut op = Gemm::new(a.layout, b.layout, c.layout)?;
        (op.a_type, op.b_type, op.tf32) = (a.half_type, b.half_type, options.tf32);
        op.activation = options.activation.checked("gemm")?;
        if let Some(format) = b.format {
            op = Gemm { tf32: false, int8: options.int8, ..op.with_blocks(format, b.is_packed)? };
        } else if b.is_packed {
            op = op.with_packed_b()?;
        }
        // SAFETY: the descriptor has the layouts and types of these views, in this order.
        unsafe {
            match options.bias {
                None => Self::new(op, [alpha, beta], &[a.place, b.place, c.place]),
                Some((axis, bias)) => {
                    let places = [a.place, b.place, c.place, bias.place];
                    Self::new(op.with_bias(axis, bias.layout)?, [alpha, beta], &places)
                }
            }
        }
    }
}

impl<'a, T: Element> Job<'a, TensorGemm, T> {
    /// A [`gemm`](Job::gemm) at each position of the batch axes of `c`.
    pub fn tensor_gemm(
        alpha: T::Scalar,
        a: TensorRef<'a, T>,
        b: TensorRef<'a, T>,
        beta: T::Scalar,
        c: TensorMut<'a, T>,
        options: GemmOptions<'a, T>,
    ) -> Result<Self> {
        let mut op = TensorGemm::new(a.layout, b.layout, c.layout)?;
        op.matrix.activation = options.activation.checked("tensor_gemm")?;
        op.matrix.tf32 = options.tf32;
        let (mut places, mut count) = ([a.place, b.place, c.place, Place::ABSENT], 3);
        if let Some((axis, bias)) = options.bias {
            op.matrix = op.matrix.with_bias(axis, bias.layout)?;
            (places[3], count) = (bias.place, 4);
        }
        // SAFETY: the descriptor addresses the elements of these views, in this order.
        unsafe { Self::new(op, [alpha, beta], &places[..count]) }
    }
}

impl<'a, T: Element> Job<'a, TensorCopy, T> {
    /// `y = x`, rounded once if their types differ.
    pub fn tensor_copy<U: Element>(x: TensorRef<'a, U>, y: TensorMut<'a, T>) -> Result<Self> {
        let op = TensorCopy::new(U::DTYPE, x.layout, y.layout)?;
        // SAFETY: the descriptor has the layouts and types of these views, in this order.
        unsafe { Self::new(op, unscaled::<T>(), &[x.place, y.place]) }
    }
}

impl<'a, T: Element> Job<'a, CopyOp, T> {
    /// `y = x`
    #[inline(always)]
    pub fn copy(x: MatRef<'a, T>, y: MatMut<'a, T>) -> Result<Self> {
        // SAFETY: the descriptor has the layouts of these views, in this order.
        unsafe { Self::new(CopyOp::new(x.layout, y.layout)?, unscaled::<T>(), &[x.place, y.place]) }
    }
}

impl<'a, T: Element> Job<'a, Scal, T> {
    /// `x = alpha·x`
    #[inline(always)]
    pub fn scal(alpha: T::Scalar, x: MatMut<'a, T>) -> Result<Self> {
        // SAFETY: the descriptor has the layout of this view.
        unsafe { Self::new(Scal::new(x.layout), scaled::<T>(alpha), &[x.place]) }
    }
}

impl<'a, T: Element> Job<'a, Fill, T> {
    /// `x = value`
    #[inline]
    pub fn fill(value: T, x: MatMut<'a, T>) -> Result<Self> {
        // SAFETY: the descriptor has the layout of this view.
        unsafe { Self::new(Fill::new(x.layout), scaled::<T>(value.widen()), &[x.place]) }
    }
}

impl<'a, T: Element> Job<'a, Axpy, T> {
    /// `y = alpha·x + y`
    #[inline(always)]
    pub fn axpy(alpha: T::Scalar, x: MatRef<'a, T>, y: MatMut<'a, T>) -> Result<Self> {
        // SAFETY: the descriptor has the layouts of these views, in this order.
        unsafe {
            Self::new(Axpy::new(x.layout, y.layout)?, scaled::<T>(alpha), &[x.place, y.place])
        }
    }
}

impl<'a, T: Element> Job<'a, Activate, T> {
    /// `y = activation(x)`
    pub fn activate(activation: Activation, x: MatRef<'a, T>, y: MatMut<'a, T>) -> Result<Self> {
        let op = Activate::new(activation, x.layout, y.layout)?;
        // SAFETY: the descriptor has the layouts of these views, in this order.
        unsafe { Self::new(op, unscaled::<T>(), &[x.place, y.place]) }
    }

    /// `y = activation(y)`
    pub fn activate_in_place(activation: Activation, y: MatMut<'a, T>) -> Result<Self> {
        // SAFETY: the descriptor has the layout of this view.
        unsafe { Self::new(Activate::in_place(activation, y.layout)?, unscaled::<T>(), &[y.place]) }
    }
}

impl<'a, T: Element> Job<'a, Dot, T> {
    /// `x·y`
    #[inline(always)]
    pub fn dot(x: VecRef<'a, T>, y: VecRef<'a, T>) -> Result<Self> {
        // SAFETY: the descriptor has the layouts of these views, in this order.
        unsafe { Self::new(Dot::new(x.layout, y.layout)?, unscaled::<T>(), &[x.place, y.place]) }
    }
}

impl<'a, T: Element> Job<'a, StatsOp, T> {
    /// The statistics of `x`.
    #[inline]
    pub fn stats(x: MatRef<'a, T>) -> Result<Self> {
        // SAFETY: the descriptor has the layout of this view.
        unsafe { Self::new(StatsOp::new(x.layout), unscaled::<T>(), &[x.place]) }
    }
}

impl<'a, T: Element> Job<'a, PoolForward, T> {
    /// `pool` from `x` into `y`.
    pub fn pool(pool: &Pool, x: TensorRef<'a, T>, y: TensorMut<'a, T>) -> Result<Self> {
        // SAFETY: the descriptor has the layouts of these views, in this order.
        unsafe {
            Self::new(
                PoolForward::new(pool, x.layout, y.layout)?,
                unscaled::<T>(),
                &[x.place, y.place],
            )
        }
    }

    /// Max pooling that also writes where each max was found.
    pub fn pool_with_indices<I: PoolIndex>(
        pool: &Pool,
        x: TensorRef<'a, T>,
        y: TensorMut<'a, T>,
        indices: TensorMut<'a, I>,
    ) -> Result<Self> {
        let op =
            PoolForward::new(pool, x.layout, y.layout)?.with_indices(I::DTYPE, indices.layout)?;
        // SAFETY: the descriptor has the layouts and types of these views, in this order.
        unsafe { Self::new(op, unscaled::<T>(), &[x.place, y.place, indices.place]) }
    }
}

impl<'a, T: Element> Job<'a, PoolBackward, T> {
    /// The gradient of `pool`, from `dy` into `dx`.
    pub fn pool_backward(
        pool: &Pool,
        saved: Saved<'a, T>,
        dy: TensorRef<'a, T>,
        dx: TensorMut<'a, T>,
    ) -> Result<Self> {
        let from_input = |x| PoolBackward::new(pool, x, dy.layout, dx.layout);
        let from_indices =
            |dtype, indices| PoolBackward::from_indices(pool, dtype, indices, dy.layout, dx.layout);
        let (op, saved) = match saved {
            Saved::Nothing => (from_input(None)?, Place::ABSENT),
            Saved::Input(x) => (from_input(Some(x.layout))?, x.place),
            Saved::Indices32(indices) => (from_indices(i32::DTYPE, indices.layout)?, indices.place),
            Saved::Indices64(indices) => (from_indices(i64::DTYPE, indices.layout)?, indices.place),
        };
        let count = if op.x().is_some() || op.indices().is_some() { 3 } else { 2 };
        // SAFETY: the descriptor has the layouts and types of these views, in this order.
        unsafe { Self::new(op, unscaled::<T>(), &[dy.place, dx.place, saved][..count]) }
    }
}
