//! Views of tensors.

use super::{MatMut, MatRef, TensorMut, TensorRef, VecRef};
use crate::error::invalid;
use crate::layout::Joined;
use crate::{ChannelOrder, Error, MatLayout, Result, Storage, StorageMut, TensorLayout, VecLayout};

impl<'a, T> TensorRef<'a, T> {
    /// The start of `data` as a dense tensor whose last axis is the innermost.
    pub fn dense<S: Storage<T> + ?Sized>(data: &'a S, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::with_layout(data, 0, TensorLayout::row_major(shape.as_ref())?)
    }

    /// The tensor that has axis `order[i]` in place `i`. No element moves.
    pub fn permuted(mut self, order: impl AsRef<[usize]>) -> Result<Self> {
        self.layout = self.layout.permuted(order.as_ref())?;
        Ok(self)
    }

    /// The start of `data` as a dense NCW, NCHW or NCDHW tensor of shape `[N, C, spatial...]`.
    pub fn channels_first<S: Storage<T> + ?Sized>(
        data: &'a S,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        Self::with_layout(data, 0, TensorLayout::dense(shape.as_ref(), ChannelOrder::First)?)
    }

    /// The start of `data` as a dense NWC, NHWC or NDHWC tensor. The shape is still `[N, C, spatial...]`.
    pub fn channels_last<S: Storage<T> + ?Sized>(
        data: &'a S,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        Self::with_layout(data, 0, TensorLayout::dense(shape.as_ref(), ChannelOrder::Last)?)
    }

    /// The tensor whose first element is `data[offset]`, with one stride for each axis.
    pub fn strided<S: Storage<T> + ?Sized>(
        data: &'a S,
        offset: usize,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
    ) -> Result<Self> {
        Self::with_layout(data, offset, TensorLayout::new(shape.as_ref(), strides.as_ref())?)
    }

    /// The same elements with [five axes](TensorLayout::ncdhw).
    #[must_use]
    pub fn ncdhw(mut self) -> Self {
        self.layout = self.layout.ncdhw();
        self
    }

    /// The elements in row-major order, as a few batches of matrices: one, if the tensor is dense in either order.
    pub fn matrices(self) -> impl Iterator<Item = MatRef<'a, T>> {
        let (layout, offsets) = self.layout.matrices();
        // SAFETY: each is a subset of this view's elements.
        offsets.map(move |offset| unsafe {
            MatRef::at(self.place.offset(offset, size_of::<T>()), layout)
        })
    }
}

impl<'a, T> TensorMut<'a, T> {
    /// The start of `data` as a dense tensor whose last axis is the innermost.
    pub fn dense<S: StorageMut<T> + ?Sized>(
        data: &'a mut S,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        Self::with_nested_layout(data, 0, TensorLayout::row_major(shape.as_ref())?)
    }

    /// The tensor that has axis `order[i]` in place `i`. No element moves.
    pub fn permuted(mut self, order: impl AsRef<[usize]>) -> Result<Self> {
        self.layout = self.layout.permuted(order.as_ref())?;
        Ok(self)
    }

    /// The start of `data` as a dense NCW, NCHW or NCDHW tensor of shape `[N, C, spatial...]`.
    pub fn channels_first<S: StorageMut<T> + ?Sized>(
        data: &'a mut S,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        Self::with_nested_layout(data, 0, TensorLayout::dense(shape.as_ref(), ChannelOrder::First)?)
    }

    /// The start of `data` as a dense NWC, NHWC or NDHWC tensor. The shape is still `[N, C, spatial...]`.
    pub fn channels_last<S: StorageMut<T> + ?Sized>(
        data: &'a mut S,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        Self::with_nested_layout(data, 0, TensorLayout::dense(shape.as_ref(), ChannelOrder::Last)?)
    }

    /// The tensor whose first element is `data[offset]`, with one stride for each axis.
    pub fn strided<S: StorageMut<T> + ?Sized>(
        data: &'a mut S,
        offset: usize,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
    ) -> Result<Self> {
        Self::with_layout(data, offset, TensorLayout::new(shape.as_ref(), strides.as_ref())?)
    }

    /// The same elements with [five axes](TensorLayout::ncdhw).
    #[must_use]
    pub fn ncdhw(mut self) -> Self {
        self.layout = self.layout.ncdhw();
        self
    }
}

/// The last three axes of a tensor, if any others have length 1.
fn as_matrices(layout: &TensorLayout) -> Result<MatLayout> {
    let (mut shape, mut strides) = ([1; 3], [0; 3]);
    let mut axes = layout.shape().iter().zip(layout.strides()).rev();
    for (axis, (&len, &stride)) in [2, 1, 0].into_iter().zip(&mut axes) {
        (shape[axis], strides[axis]) = (len, stride);
    }
    match axes.all(|(&len, _)| len == 1) {
        true => MatLayout::of_axes(shape, strides),
        false => Err(invalid!(
            "a tensor of {} has more axes than a batch of matrices",
            Joined(layout.shape(), "x")
        )),
    }
}

/// A tensor of up to three axes as a row, a matrix or a batch of them.
impl<'a, T> TryFrom<TensorRef<'a, T>> for MatRef<'a, T> {
    type Error = Error;

    fn try_from(tensor: TensorRef<'a, T>) -> Result<Self> {
        // SAFETY: the layouts address the same elements.
        as_matrices(&tensor.layout).map(|layout| unsafe { Self::at(tensor.place, layout) })
    }
}

/// A tensor of up to three axes as a row, a matrix or a batch of them.
impl<'a, T> TryFrom<TensorMut<'a, T>> for MatMut<'a, T> {
    type Error = Error;

    fn try_from(tensor: TensorMut<'a, T>) -> Result<Self> {
        // SAFETY: the layouts address the same elements, and the tensor is given up.
        as_matrices(&tensor.layout).map(|layout| unsafe { Self::at(tensor.place, layout) })
    }
}

/// A tensor of one row as a vector.
impl<'a, T> TryFrom<TensorRef<'a, T>> for VecRef<'a, T> {
    type Error = Error;

    fn try_from(tensor: TensorRef<'a, T>) -> Result<Self> {
        let row =
            as_matrices(&tensor.layout).ok().filter(|row| (row.batch(), row.rows()) == (1, 1));
        let row = row.ok_or_else(|| {
            invalid!("a tensor of {} is not a vector", Joined(tensor.layout.shape(), "x"))
        })?;
        // SAFETY: the layouts address the same elements.
        VecLayout::new(row.cols(), row.col_stride())
            .map(|layout| unsafe { Self::at(tensor.place, layout) })
    }
}
