//! A tensor's description, and a loaded tensor.

use crate::{DType, Element, Error, ErrorKind, Result};

/// A tensor's name, type and shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    len: usize,
}

impl TensorInfo {
    /// Checks that the size in bits fits a `usize`, as safetensors requires, and is whole bytes.
    pub(crate) fn new(name: &str, dtype: DType, shape: &[usize]) -> Result<Self> {
        let refuse = |why| Error::invalid(format!("{dtype} {shape:?} {why}")).in_tensor(name);
        let len = (shape.iter().copied())
            .try_fold(1, usize::checked_mul)
            .filter(|len| len.checked_mul(dtype.bits()).is_some())
            .ok_or_else(|| refuse("is too large to address"))?;
        if !(len * dtype.bits()).is_multiple_of(8) {
            return Err(refuse("does not fill whole bytes"));
        }
        Ok(Self { name: name.to_owned(), dtype, shape: shape.to_vec(), len })
    }

    /// The name. It may hold any character, so escape it before it reaches a terminal.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis, outermost first. A scalar has no axes.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of the data in bytes.
    pub fn byte_len(&self) -> usize {
        self.len * self.dtype.bits() / 8
    }

    pub(crate) fn check_type<T: Element>(&self) -> Result<()> {
        if self.dtype == T::DTYPE {
            return Ok(());
        }
        let message = format!("it holds {}, not {}", self.dtype, T::DTYPE);
        Err(Error::new(ErrorKind::WrongType, message).in_tensor(&self.name))
    }

    pub(crate) fn check_len(&self, given: usize) -> Result<()> {
        if given == self.len {
            return Ok(());
        }
        let Self { shape, len, .. } = self;
        let message = format!("shape {shape:?} has {len} elements, but the buffer has {given}");
        Err(Error::invalid(message).in_tensor(&self.name))
    }
}

/// A loaded tensor, in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor<T> {
    pub(crate) shape: Vec<usize>,
    pub(crate) data: Vec<T>,
}

impl<T> Tensor<T> {
    /// The length of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements.
    pub fn data(&self) -> &[T] {
        &self.data
    }

    /// The elements, without a copy.
    pub fn into_vec(self) -> Vec<T> {
        self.data
    }
}

/// A buffer of zeros, or an error where `vec!` would abort.
pub(crate) fn zeroed<T: Element>(len: usize) -> Result<Vec<T>> {
    T::zeroed(len).ok_or_else(|| {
        let message = format!("cannot allocate {} bytes", len * size_of::<T>());
        Error::new(ErrorKind::OutOfMemory, message)
    })
}
