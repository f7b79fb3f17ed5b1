//! Views of vectors.

use super::{MatMut, MatRef, VecMut, VecRef};
use crate::{Result, Storage, StorageMut, VecLayout};

impl<'a, T> VecRef<'a, T> {
    /// All the elements of `data`.
    #[inline]
    pub fn new<S: Storage<T> + ?Sized>(data: &'a S) -> Self {
        let (place, len) = data.elements();
        // SAFETY: the storage has these elements.
        unsafe { Self::at(place, VecLayout::of_slice(len)) }
    }

    /// `len` elements of `data`: the one at `offset`, and then one every `stride`, which may be zero or negative.
    #[inline]
    pub fn strided<S: Storage<T> + ?Sized>(
        data: &'a S,
        offset: usize,
        len: usize,
        stride: isize,
    ) -> Result<Self> {
        Self::with_layout(data, offset, VecLayout::new(len, stride)?)
    }
}

impl<'a> VecRef<'a, u8> {
    /// The bytes as a slice, which fails unless they are on the host and adjacent.
    pub fn host_slice(self) -> Result<&'a [u8]> {
        match (self.host()?.as_ptr(), self.layout.len()) {
            (_, 0) => Ok(&[]),
            (first, len) if self.layout.is_dense() => {
                // SAFETY: a dense view is all the bytes from its first on.
                Ok(unsafe { std::slice::from_raw_parts(first, len) })
            }
            _ => Err(crate::error::invalid!("the bytes are not adjacent")),
        }
    }
}

impl<'a, T> VecMut<'a, T> {
    /// All the elements of `data`.
    #[inline]
    pub fn new<S: StorageMut<T> + ?Sized>(data: &'a mut S) -> Self {
        let (place, len) = data.elements_mut();
        // SAFETY: the storage has these elements, and is borrowed exclusively.
        unsafe { Self::at(place, VecLayout::of_slice(len)) }
    }

    /// `len` elements of `data`: the one at `offset`, and then one every `stride`, which may be negative.
    #[inline]
    pub fn strided<S: StorageMut<T> + ?Sized>(
        data: &'a mut S,
        offset: usize,
        len: usize,
        stride: isize,
    ) -> Result<Self> {
        Self::with_layout(data, offset, VecLayout::new(len, stride)?)
    }
}

impl<'a, T, S: Storage<T> + ?Sized> From<&'a S> for VecRef<'a, T> {
    #[inline]
    fn from(data: &'a S) -> Self {
        Self::new(data)
    }
}

impl<'a, T, S: StorageMut<T> + ?Sized> From<&'a mut S> for VecMut<'a, T> {
    #[inline]
    fn from(data: &'a mut S) -> Self {
        Self::new(data)
    }
}

/// A vector is a matrix of one row.
impl<'a, T> From<VecRef<'a, T>> for MatRef<'a, T> {
    #[inline]
    fn from(vector: VecRef<'a, T>) -> Self {
        // SAFETY: these are the same elements.
        unsafe { Self::at(vector.place, vector.layout.into()) }
    }
}

/// A vector is a matrix of one row.
impl<'a, T> From<VecMut<'a, T>> for MatMut<'a, T> {
    #[inline]
    fn from(vector: VecMut<'a, T>) -> Self {
        // SAFETY: these are the same elements, and the vector is consumed.
        unsafe { Self::at(vector.place, vector.layout.into()) }
    }
}

/// All the elements, as one row.
impl<'a, T, S: Storage<T> + ?Sized> From<&'a S> for MatRef<'a, T> {
    #[inline]
    fn from(data: &'a S) -> Self {
        VecRef::new(data).into()
    }
}

/// All the elements, as one row.
impl<'a, T, S: StorageMut<T> + ?Sized> From<&'a mut S> for MatMut<'a, T> {
    #[inline]
    fn from(data: &'a mut S) -> Self {
        VecMut::new(data).into()
    }
}
