//! Checked, strided views of host or device memory.
//!
//! The invariant of both kinds: for the view's lifetime, every element that its layout addresses from its place lies
//! in one allocation and is readable. For a [`ViewMut`], those elements are also distinct, writable and not otherwise
//! borrowed. Nothing is known of the addresses between them. Those of an [`Uninit`](crate::Uninit) become readable
//! at the first access.

mod access;
#[cfg(feature = "ndarray")]
mod arrays;
mod matrix;
mod tensor;
mod vector;

use std::fmt;
use std::marker::PhantomData;

pub use access::{DeviceAddress, HostMut, HostRef};

use crate::error::invalid;
use crate::layout::require_nested;
use crate::memory::{Place, bytes_of, bytes_of_mut};
use crate::{
    Error, Layout, MatLayout, MemoryId, Result, Storage, StorageMut, TensorLayout, Value, VecLayout,
};

/// An input vector.
pub type VecRef<'a, T> = View<'a, T, VecLayout>;
/// An output vector.
pub type VecMut<'a, T> = ViewMut<'a, T, VecLayout>;
/// An input matrix, or a batch of them.
pub type MatRef<'a, T> = View<'a, T, MatLayout>;
/// An output matrix, or a batch of them.
pub type MatMut<'a, T> = ViewMut<'a, T, MatLayout>;
/// An input tensor.
pub type TensorRef<'a, T> = View<'a, T, TensorLayout>;
/// An output tensor.
pub type TensorMut<'a, T> = ViewMut<'a, T, TensorLayout>;

/// Elements to read, with any strides: a [`VecRef`], [`MatRef`] or [`TensorRef`].
pub struct View<'a, T, L> {
    pub(crate) place: Place<'a>,
    pub(crate) layout: L,
    borrow: PhantomData<&'a T>,
}

/// Elements to write, with strides that [nest](Layout::is_nested): a [`VecMut`], [`MatMut`] or [`TensorMut`].
pub struct ViewMut<'a, T, L> {
    pub(crate) place: Place<'a>,
    pub(crate) layout: L,
    borrow: PhantomData<&'a mut T>,
}

impl<T, L: Copy> Clone for View<'_, T, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, L: Copy> Copy for View<'_, T, L> {}

/// The place of the first element, if the whole layout then lies within the storage.
#[inline]
pub(crate) fn locate<'a, L: Layout>(
    (start, len): (Place<'a>, usize),
    size: usize,
    offset: usize,
    layout: L,
) -> Result<Place<'a>> {
    let reach = layout.reach();
    match offset.checked_sub(reach.before) {
        Some(lowest) if lowest <= len && reach.span <= len - lowest => {
            Ok(start.offset(offset as isize, size))
        }
        _ => Err(out_of_bounds(layout, offset, len)),
    }
}

#[cold]
fn out_of_bounds(layout: impl Layout, offset: usize, len: usize) -> Error {
    let Some(lowest) = offset.checked_sub(layout.origin()) else {
        let origin = layout.origin();
        return invalid!(
            "a view of {layout} at offset {offset} starts before its buffer: the offset must be at least {origin}"
        );
    };
    let needed = lowest as u128 + layout.span() as u128;
    invalid!(
        "buffer too short: a view of {layout} at offset {offset} needs {needed} elements, but it has {len}"
    )
}

fn require_count(layout: &impl Layout, len: usize) -> Result<()> {
    if layout.count() == len {
        return Ok(());
    }
    Err(invalid!(
        "cannot transfer between a view of {} elements and a slice of {len}",
        layout.count()
    ))
}

impl<'a, T, L: Layout> View<'a, T, L> {
    /// The view of `data` whose first element is at `offset`.
    #[inline]
    pub fn with_layout<S: Storage<T> + ?Sized>(
        data: &'a S,
        offset: usize,
        layout: L,
    ) -> Result<Self> {
        let place = locate(data.elements(), size_of::<T>(), offset, layout)?;
        Ok(Self { place, layout, borrow: PhantomData })
    }

    /// The view of host memory whose first element is at `ptr`.
    ///
    /// # Safety
    /// For `'a`, every element that `layout` addresses from `ptr` must be aligned, initialised, inside one allocation,
    /// and not written by anyone. Any pointer will do for a view that is used only as a factor of a gemm, or as the x of
    /// an axpy, whose alpha is 0: those are not read.
    #[inline]
    pub unsafe fn from_raw_parts(ptr: *const T, layout: L) -> Self {
        Self { place: Place::host(ptr), layout, borrow: PhantomData }
    }

    /// # Safety
    /// The invariant of the module must hold.
    #[inline]
    pub(crate) unsafe fn at(place: Place<'a>, layout: L) -> Self {
        Self { place, layout, borrow: PhantomData }
    }

    /// The shape and strides.
    #[inline]
    pub fn layout(&self) -> &L {
        &self.layout
    }

    /// The device memory that it is in, or `None` for the host's.
    #[inline]
    pub fn memory(&self) -> Option<MemoryId> {
        self.place.memory()
    }
}

impl<T: Value, L: Layout> View<'_, T, L> {
    /// Copies the elements, in row-major order, into `values`, which must be as many. It waits for the device.
    pub fn download(&self, values: &mut [T]) -> Result<()> {
        require_count(&self.layout, values.len())?;
        // SAFETY: the view's elements are readable values.
        unsafe { self.place.gather(&self.layout.into(), size_of::<T>(), bytes_of_mut(values)) }
    }

    /// The elements in row-major order. It waits for the device.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let (mut values, count) = (Vec::new(), self.layout.count());
        values.try_reserve_exact(count).map_err(|_| Error::out_of_memory(count, size_of::<T>()))?;
        values.resize(count, T::default());
        self.download(&mut values)?;
        Ok(values)
    }
}

impl<'a, T, L: Layout> ViewMut<'a, T, L> {
    /// The view of `data` whose first element is at `offset`.
    #[inline]
    pub fn with_layout<S: StorageMut<T> + ?Sized>(
        data: &'a mut S,
        offset: usize,
        layout: L,
    ) -> Result<Self> {
        require_nested(&layout)?;
        Self::with_nested_layout(data, offset, layout)
    }

    /// For layouts that nest by construction.
    #[inline]
    fn with_nested_layout<S: StorageMut<T> + ?Sized>(
        data: &'a mut S,
        offset: usize,
        layout: L,
    ) -> Result<Self> {
        let place = locate(data.elements_mut(), size_of::<T>(), offset, layout)?;
        Ok(Self { place, layout, borrow: PhantomData })
    }

    /// The view of host memory whose first element is at `ptr`. It fails if the strides do not nest.
    ///
    /// # Safety
    /// For `'a`, every element that `layout` addresses from `ptr` must be aligned, writable, inside one allocation,
    /// and not read or written by anyone else.
    ///
    /// They must be initialised too, unless the view is used only as an output that its op [does not
    /// read](crate::Access::Write), such as C when beta is 0, on backends that keep the contract.
    #[inline(always)]
    pub unsafe fn from_raw_parts(ptr: *mut T, layout: L) -> Result<Self> {
        require_nested(&layout)?;
        Ok(Self { place: Place::host(ptr), layout, borrow: PhantomData })
    }

    /// # Safety
    /// The invariant of the module must hold.
    #[inline]
    pub(crate) unsafe fn at(place: Place<'a>, layout: L) -> Self {
        Self { place, layout, borrow: PhantomData }
    }

    /// The shape and strides.
    #[inline]
    pub fn layout(&self) -> &L {
        &self.layout
    }

    /// The device memory that it is in, or `None` for the host's.
    #[inline]
    pub fn memory(&self) -> Option<MemoryId> {
        self.place.memory()
    }

    /// The same elements as an input.
    #[inline]
    pub fn view(&self) -> View<'_, T, L> {
        View { place: self.place, layout: self.layout, borrow: PhantomData }
    }

    /// The same view for a shorter time, to pass to a call and keep this one.
    #[inline]
    pub fn reborrow(&mut self) -> ViewMut<'_, T, L> {
        ViewMut { place: self.place, layout: self.layout, borrow: PhantomData }
    }
}

impl<T: Value, L: Layout> ViewMut<'_, T, L> {
    /// Overwrites the elements, in row-major order, with `values`, which must be as many.
    pub fn upload(&mut self, values: &[T]) -> Result<()> {
        require_count(&self.layout, values.len())?;
        // SAFETY: the view's elements are writable values.
        unsafe { self.place.scatter(&self.layout.into(), size_of::<T>(), bytes_of(values)) }
    }
}

impl<T, L: Layout> fmt::Debug for View<'_, T, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let memory = if self.memory().is_some() { "device" } else { "host" };
        write!(f, "{memory} view of {}", self.layout)
    }
}

impl<T, L: Layout> fmt::Debug for ViewMut<'_, T, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
