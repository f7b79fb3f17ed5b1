//! Views of tensors.

use super::{MatRef, TensorMut, TensorRef};
use crate::{ChannelOrder, Result, Storage, StorageMut, TensorLayout};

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
