//! The ops, as methods of the engine.

use polyblas_backend::{
    Activation, Backend, Conv, ConvOptions, Element, Factor, Filters, GemmOptions, Job, Mask,
    MatMut, MatRef, Memory, MemoryId, Norm, Packed, PackedFilters, PackedQuantised, Pool,
    PoolIndex, Quantised, Result, Runner, Saved, Stats, TensorMut, TensorRef, VecRef,
};

use crate::Engine;

/// Where an op takes `impl Into<MatRef>` or `impl Into<MatMut>`, it takes a matrix, a vector, or a whole slice, `Vec`
/// or [`Buffer`](crate::Buffer). The operands of one call must be in one memory.
impl Engine {
    /// `C = alpha·A·B + beta·C`, for each matrix of C's batch. An input with one matrix is broadcast.
    ///
    /// `beta = 0` never reads C, and `alpha = 0` never reads A or B. See [`Factor`] for what A and B can be.
    #[inline(always)]
    pub fn gemm<'a, T: Element>(
        &self,
        alpha: T::Scalar,
        a: impl Into<Factor<'a, T>>,
        b: impl Into<Factor<'a, T>>,
        beta: T::Scalar,
        c: MatMut<'a, T>,
    ) -> Result<()> {
        self.run_quickly(Job::gemm(alpha, a.into(), b.into(), beta, c, GemmOptions::new())?)
    }

    /// A [`gemm`](Self::gemm) with a bias, an activation or a lower precision.
    pub fn gemm_with<'a, T: Element>(
        &self,
        alpha: T::Scalar,
        a: impl Into<Factor<'a, T>>,
        b: impl Into<Factor<'a, T>>,
        beta: T::Scalar,
        c: MatMut<'a, T>,
        options: GemmOptions<'a, T>,
    ) -> Result<()> {
        self.run(&mut Job::gemm(alpha, a.into(), b.into(), beta, c, options)?)
    }

    /// A [`gemm_with`](Self::gemm_with) at each position of up to eight batch axes. The last two axes of each tensor are
    /// its rows and columns. As in NumPy, an input is broadcast along the batch axes that it lacks or that have length 1.
    pub fn tensor_gemm<'a, T: Element>(
        &self,
        alpha: T::Scalar,
        a: TensorRef<'a, T>,
        b: TensorRef<'a, T>,
        beta: T::Scalar,
        c: TensorMut<'a, T>,
        options: GemmOptions<'a, T>,
    ) -> Result<()> {
        self.run(&mut Job::tensor_gemm(alpha, a, b, beta, c, options)?)
    }

    /// Rearranges a copy of `b`, in the same memory, for use as the B of many products.
    pub fn pack<T: Element>(&self, b: MatRef<'_, T>) -> Result<Packed<T>> {
        Packed::new(b, self.memory_of(b.memory()), self)
    }

    /// Rearranges a copy of quantised weights, in the same memory, for use as the B of many products.
    pub fn pack_quantised(&self, weights: Quantised<'_>) -> Result<PackedQuantised> {
        PackedQuantised::new(weights, self.memory_of(weights.memory()))
    }

    fn memory_of(&self, id: Option<MemoryId>) -> Option<&dyn Memory> {
        self.backends().filter_map(Backend::memory).find(|memory| Some(memory.id()) == id)
    }

    /// `y = x`, bit for bit. With a transposed view, it transposes.
    #[inline(always)]
    pub fn copy<'a, T: Element>(
        &self,
        x: impl Into<MatRef<'a, T>>,
        y: impl Into<MatMut<'a, T>>,
    ) -> Result<()> {
        self.run_quickly(Job::copy(x.into(), y.into())?)
    }

    /// `y = x` on tensors of one shape: bit for bit if they have one type, and otherwise rounded once, to nearest with
    /// ties to even.
    pub fn tensor_copy<X: Element, T: Element>(
        &self,
        x: TensorRef<'_, X>,
        y: TensorMut<'_, T>,
    ) -> Result<()> {
        self.run(&mut Job::tensor_copy(x, y)?)
    }

    /// `x = alpha·x`. It multiplies, so 0·NaN and 0·inf are NaN: to clear `x`, use [`fill`](Self::fill).
    #[inline(always)]
    pub fn scal<'a, T: Element>(
        &self,
        alpha: T::Scalar,
        x: impl Into<MatMut<'a, T>>,
    ) -> Result<()> {
        self.run_quickly(Job::scal(alpha, x.into())?)
    }

    /// Sets every element of `x` to `value`.
    #[inline]
    pub fn fill<'a, T: Element>(&self, value: T, x: impl Into<MatMut<'a, T>>) -> Result<()> {
        self.run(&mut Job::fill(value, x.into())?)
    }

    /// `y = alpha·x + y`. With `alpha = 0` it leaves `y` alone.
    #[inline(always)]
    pub fn axpy<'a, T: Element>(
        &self,
        alpha: T::Scalar,
        x: impl Into<MatRef<'a, T>>,
        y: impl Into<MatMut<'a, T>>,
    ) -> Result<()> {
        self.run_quickly(Job::axpy(alpha, x.into(), y.into())?)
    }

    /// `y = activation(x)`
    pub fn activate<'a, T: Element>(
        &self,
        activation: Activation,
        x: impl Into<MatRef<'a, T>>,
        y: impl Into<MatMut<'a, T>>,
    ) -> Result<()> {
        self.run(&mut Job::activate(activation, x.into(), y.into())?)
    }

    /// `y = activation(y)`
    pub fn activate_in_place<'a, T: Element>(
        &self,
        activation: Activation,
        y: impl Into<MatMut<'a, T>>,
    ) -> Result<()> {
        self.run(&mut Job::activate_in_place(activation, y.into())?)
    }

    /// `y = softmax(scale·x + mask)` along each row. A row with nothing unmasked gives zeros.
    pub fn softmax<'a, T: Element>(
        &self,
        scale: T::Scalar,
        mask: Mask<'a, T>,
        x: impl Into<MatRef<'a, T>>,
        y: impl Into<MatMut<'a, T>>,
    ) -> Result<()> {
        self.run(&mut Job::softmax(scale, mask, Some(x.into()), y.into())?)
    }

    /// `y = softmax(scale·y + mask)` along each row.
    pub fn softmax_in_place<'a, T: Element>(
        &self,
        scale: T::Scalar,
        mask: Mask<'a, T>,
        y: impl Into<MatMut<'a, T>>,
    ) -> Result<()> {
        self.run(&mut Job::softmax(scale, mask, None, y.into())?)
    }

    /// A layer norm or an RMS norm of each row of `x`.
    pub fn norm<'a, T: Element>(
        &self,
        norm: Norm<'a, T>,
        x: impl Into<MatRef<'a, T>>,
        y: impl Into<MatMut<'a, T>>,
    ) -> Result<()> {
        self.run(&mut Job::norm(norm, Some(x.into()), y.into())?)
    }

    /// A [`norm`](Self::norm) of each row of `y`.
    pub fn norm_in_place<'a, T: Element>(
        &self,
        norm: Norm<'a, T>,
        y: impl Into<MatMut<'a, T>>,
    ) -> Result<()> {
        self.run(&mut Job::norm(norm, None, y.into())?)
    }

    /// The inner product of two vectors. It waits for the device.
    #[inline(always)]
    pub fn dot<'a, T: Element>(
        &self,
        x: impl Into<VecRef<'a, T>>,
        y: impl Into<VecRef<'a, T>>,
    ) -> Result<T::Scalar> {
        self.run_quickly(Job::dot(x.into(), y.into())?)
    }

    /// Counts the non-finite values of `x`, and summarises the rest. It waits for the device.
    #[inline]
    pub fn stats<'a, T: Element>(&self, x: impl Into<MatRef<'a, T>>) -> Result<Stats> {
        self.run(&mut Job::stats(x.into())?)
    }

    /// Pools `x` into `y`, which must have the [output shape](Pool::output_shape).
    pub fn pool<T: Element>(
        &self,
        pool: &Pool,
        x: TensorRef<'_, T>,
        y: TensorMut<'_, T>,
    ) -> Result<()> {
        self.run(&mut Job::pool(pool, x, y)?)
    }

    /// Max pooling that also writes where each max was found: its row-major index within its channel's plane, or −1
    /// for a window with no real element.
    pub fn pool_with_indices<T: Element, I: PoolIndex>(
        &self,
        pool: &Pool,
        x: TensorRef<'_, T>,
        y: TensorMut<'_, T>,
        indices: TensorMut<'_, I>,
    ) -> Result<()> {
        self.run(&mut Job::pool_with_indices(pool, x, y, indices)?)
    }

    /// Overwrites `dx` with the gradient of `pool`. For a max, `saved` is a view of the forward input or of the indices.
    /// For an average it can be [`Saved::Nothing`].
    pub fn pool_backward<'a, T: Element>(
        &self,
        pool: &Pool,
        saved: impl Into<Saved<'a, T>>,
        dy: TensorRef<'a, T>,
        dx: TensorMut<'a, T>,
    ) -> Result<()> {
        self.run(&mut Job::pool_backward(pool, saved.into(), dy, dx)?)
    }

    /// Applies `conv`, which may be [transposed](Conv::transposed), to `x`. `y` must have the
    /// [output shape](Conv::output_shape), and `w` is a view or a `&`[`PackedFilters`].
    pub fn conv<'a, T: Element>(
        &self,
        conv: &Conv,
        x: TensorRef<'a, T>,
        w: impl Into<Filters<'a, T>>,
        y: TensorMut<'a, T>,
    ) -> Result<()> {
        self.conv_with(conv, x, w, y, ConvOptions::new())
    }

    /// A [`conv`](Self::conv) with a bias, a residual or an activation: `y = activation(conv(x, w) + beta·y + bias)`.
    pub fn conv_with<'a, T: Element>(
        &self,
        conv: &Conv,
        x: TensorRef<'a, T>,
        w: impl Into<Filters<'a, T>>,
        y: TensorMut<'a, T>,
        options: ConvOptions<'a, T>,
    ) -> Result<()> {
        match conv.is_transposed() {
            false => self.run(&mut Job::conv(conv, x, w.into(), y, options)?),
            true => self.run(&mut Job::conv_backward_data(conv, x, w.into(), y, options)?),
        }
    }

    /// Overwrites `dx` with the gradient of the input of `conv`, given that of its output.
    pub fn conv_backward_data<'a, T: Element>(
        &self,
        conv: &Conv,
        dy: TensorRef<'a, T>,
        w: impl Into<Filters<'a, T>>,
        dx: TensorMut<'a, T>,
    ) -> Result<()> {
        let (w, none) = (w.into(), ConvOptions::new());
        match conv.is_transposed() {
            false => self.run(&mut Job::conv_backward_data(conv, dy, w, dx, none)?),
            true => self.run(&mut Job::conv(conv, dy, w, dx, none)?),
        }
    }

    /// Overwrites `dw` with the gradient of the weights of `conv`, given its input and the gradient of its output.
    pub fn conv_backward_weights<T: Element>(
        &self,
        conv: &Conv,
        x: TensorRef<'_, T>,
        dy: TensorRef<'_, T>,
        dw: TensorMut<'_, T>,
    ) -> Result<()> {
        let (x, dy) = if conv.is_transposed() { (dy, x) } else { (x, dy) };
        self.run(&mut Job::conv_backward_weights(conv, x, dy, dw)?)
    }

    /// Makes a copy of `w`, in the same memory, for use as the weights of many convolutions.
    pub fn pack_filters<T: Element>(&self, w: TensorRef<'_, T>) -> Result<PackedFilters<T>> {
        PackedFilters::new(w, self.memory_of(w.memory()), self)
    }
}
