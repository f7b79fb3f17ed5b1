//! Operands on the device, with their element type as a value.

use std::marker::PhantomData;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{
    DType, Error, ErrorKind, Layout, MatLayout, Result, TensorLayout, Value, View,
};

use super::Session;
use super::memory::DeviceAllocation;
use super::sys::CUdeviceptr;

/// Elements that are allocated on a session's device: those of a checked view, or scratch. Holding one is what makes
/// it safe to hand their address to a kernel.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a, L> {
    address: CUdeviceptr,
    dtype: DType,
    layout: L,
    borrow: PhantomData<&'a ()>,
}

pub(crate) type Matrices<'a> = Region<'a, MatLayout>;
pub(crate) type Tensor<'a> = Region<'a, TensorLayout>;

impl<'a, L: Layout> Region<'a, L> {
    /// # Safety
    /// Every element that `layout` reaches from `address` must be allocated.
    pub(super) unsafe fn at(address: CUdeviceptr, dtype: DType, layout: L) -> Self {
        Self { address, dtype, layout, borrow: PhantomData }
    }

    /// The address of the first element.
    pub fn address(&self) -> CUdeviceptr {
        self.address
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its type, which must not be that of indices.
    pub fn float(&self) -> Result<Float> {
        self.dtype.float().ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, format_args!("nothing computes on {}", self.dtype))
        })
    }

    pub fn layout(&self) -> &L {
        &self.layout
    }

    /// The same memory through another layout, which must stay within the span of this one.
    pub fn viewed_as<M: Layout>(&self, layout: M) -> Result<Region<'a, M>> {
        self.viewed_at(0, layout)
    }

    /// Like [`Self::viewed_as`], from `offset` elements past the first.
    pub fn viewed_at<M: Layout>(&self, offset: isize, layout: M) -> Result<Region<'a, M>> {
        let own = &self.layout;
        let lowest = own.origin() as i128 + offset as i128 - layout.origin() as i128;
        if !layout.is_empty() && (lowest < 0 || lowest + layout.span() as i128 > own.span() as i128)
        {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                format_args!("{layout} at {offset} reaches outside {own}"),
            ));
        }
        let bytes = (offset as i64).wrapping_mul(self.dtype.size() as i64);
        // SAFETY: one allocation holds the whole span.
        Ok(unsafe { Region::at(self.address.wrapping_add_signed(bytes), self.dtype, layout) })
    }
}

/// Evenly spaced indices along an axis. The default has none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Slice {
    pub first: usize,
    pub step: isize,
    pub len: usize,
}

impl Tensor<'_> {
    fn axes(&self) -> (Vec<usize>, Vec<isize>) {
        (self.layout.shape().to_vec(), self.layout.strides().to_vec())
    }

    pub fn with_axes_swapped(self, a: usize, b: usize) -> Result<Self> {
        let (mut shape, mut strides) = self.axes();
        shape.swap(a, b);
        strides.swap(a, b);
        self.viewed_as(TensorLayout::new(&shape, &strides)?)
    }

    pub fn sliced(self, axis: usize, Slice { first, step, len }: Slice) -> Result<Self> {
        let (mut shape, mut strides) = self.axes();
        let offset = first as isize * strides[axis];
        // It wraps only if there is no second element.
        (shape[axis], strides[axis]) = (len, strides[axis].wrapping_mul(step));
        self.viewed_at(offset, TensorLayout::new(&shape, &strides)?)
    }
}

impl Matrices<'_> {
    /// The transpose of each matrix.
    pub fn t(self) -> Self {
        Self { layout: self.layout.t(), ..self }
    }
}

impl<'a> Session<'a> {
    /// The elements of an operand of the op that is being queued.
    pub fn region<T: Value, L: Layout>(&self, view: View<'_, T, L>) -> Result<Region<'a, L>> {
        let found = view.device::<DeviceAllocation>()?;
        if found.allocation.device.id != self.device.id {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "an operand is in the memory of another backend",
            ));
        }
        let address =
            found.allocation.address_of(&self.current, found.offset, found.end - found.offset)?;
        // SAFETY: the view has checked its lowest element against the allocation's start, and the line above its
        // highest against the true end. A buffer that is dropped later is freed after the queued work.
        Ok(unsafe { Region::at(address, T::DTYPE, *view.layout()) })
    }
}
