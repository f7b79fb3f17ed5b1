//! Conversions from the views of ndarray, of any strides. No element is copied.
//!
//! One axis is a vector, two are a matrix, and three are a batch of matrices. Up to ten are a tensor. A conversion is
//! a `TryFrom` where ndarray allows more than we do: more axes, or an output whose strides do not nest.

use ndarray::{ArrayView, ArrayView1, ArrayViewMut, ArrayViewMut1, Dimension, Ix1, Ix2, Ix3};

use super::{MatMut, MatRef, TensorMut, TensorRef, VecMut, VecRef};
use crate::memory::Place;
use crate::{Error, Factor, MatLayout, Result, TensorLayout, Value, VecLayout};

const FITS: &str = "ndarray keeps the count and the span in bytes within isize";

fn vector_layout(shape: &[usize], strides: &[isize]) -> VecLayout {
    VecLayout::new(shape[0], strides[0]).expect(FITS)
}

/// The layout of one to three axes, which are the last of `[batch, rows, cols]`.
fn matrix_layout(shape: &[usize], strides: &[isize]) -> MatLayout {
    let (mut all_shape, mut all_strides, first) = ([1; 3], [0; 3], 3 - shape.len());
    all_shape[first..].copy_from_slice(shape);
    all_strides[first..].copy_from_slice(strides);
    MatLayout::of_axes(all_shape, all_strides).expect(FITS)
}

impl<'a, T: Value> From<ArrayView1<'a, T>> for VecRef<'a, T> {
    fn from(array: ArrayView1<'a, T>) -> Self {
        // SAFETY: the layout addresses the array's elements, which are shared for `'a`.
        unsafe {
            Self::from_raw_parts(array.as_ptr(), vector_layout(array.shape(), array.strides()))
        }
    }
}

impl<'a, T: Value> From<ArrayViewMut1<'a, T>> for VecMut<'a, T> {
    fn from(mut array: ArrayViewMut1<'a, T>) -> Self {
        let layout = vector_layout(array.shape(), array.strides());
        // SAFETY: the layout addresses the array's elements, which are distinct, and exclusive for `'a`.
        unsafe { Self::at(Place::host(array.as_mut_ptr()), layout) }
    }
}

impl<'a, T: Value> From<ArrayViewMut1<'a, T>> for MatMut<'a, T> {
    fn from(array: ArrayViewMut1<'a, T>) -> Self {
        VecMut::from(array).into()
    }
}

macro_rules! matrix_inputs {
    ($($axes:ty),*) => {$(
        impl<'a, T: Value> From<ArrayView<'a, T, $axes>> for MatRef<'a, T> {
            fn from(array: ArrayView<'a, T, $axes>) -> Self {
                // SAFETY: the layout addresses the array's elements, which are shared for `'a`.
                unsafe { Self::from_raw_parts(array.as_ptr(), matrix_layout(array.shape(), array.strides())) }
            }
        }
    )*};
}
matrix_inputs!(Ix1, Ix2, Ix3);

macro_rules! matrices {
    ($($axes:ty),*) => {$(
        impl<'a, T: Value> TryFrom<ArrayViewMut<'a, T, $axes>> for MatMut<'a, T> {
            type Error = Error;

            fn try_from(mut array: ArrayViewMut<'a, T, $axes>) -> Result<Self> {
                let layout = matrix_layout(array.shape(), array.strides());
                // SAFETY: the layout addresses the array's elements, which are exclusive for `'a`.
                unsafe { Self::from_raw_parts(array.as_mut_ptr(), layout) }
            }
        }

        impl<'a, Stored: Value, T> From<ArrayView<'a, Stored, $axes>> for Factor<'a, T>
        where
            MatRef<'a, Stored>: Into<Self>,
        {
            fn from(array: ArrayView<'a, Stored, $axes>) -> Self {
                MatRef::from(array).into()
            }
        }
    )*};
}
matrices!(Ix2, Ix3);

impl<'a, T: Value, D: Dimension> TryFrom<ArrayView<'a, T, D>> for TensorRef<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        let layout = TensorLayout::new(array.shape(), array.strides())?;
        // SAFETY: the layout addresses the array's elements, which are shared for `'a`.
        Ok(unsafe { Self::from_raw_parts(array.as_ptr(), layout) })
    }
}

impl<'a, T: Value, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for TensorMut<'a, T> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let layout = TensorLayout::new(array.shape(), array.strides())?;
        // SAFETY: the layout addresses the array's elements, which are exclusive for `'a`.
        unsafe { Self::from_raw_parts(array.as_mut_ptr(), layout) }
    }
}
