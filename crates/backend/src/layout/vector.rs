//! The layout of a vector.

use std::fmt;

use super::{Layout, checked_strides, sealed, too_large};
use crate::Result;

/// A length and a stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VecLayout {
    pub(super) len: usize,
    pub(super) stride: isize,
}

impl VecLayout {
    /// `len` elements, `stride` apart.
    #[inline]
    pub fn new(len: usize, stride: isize) -> Result<Self> {
        let [stride] = checked_strides([len], [stride]).ok_or_else(|| too_large(&[len]))?;
        Ok(Self { len, stride })
    }

    /// The layout of a slice. Only one of zero-sized elements can be too long, and is cut short.
    #[inline]
    pub(crate) fn of_slice(len: usize) -> Self {
        Self { len: len.min(super::LIMIT), stride: (len > 1).into() }
    }

    /// The number of elements.
    #[inline]
    #[allow(clippy::len_without_is_empty, reason = "Layout has it")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The distance between elements: 0 if there are fewer than two.
    #[inline]
    pub fn stride(&self) -> isize {
        self.stride
    }

    /// Whether the elements are adjacent and ascending.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.len <= 1 || self.stride == 1
    }
}

impl sealed::Axes for VecLayout {
    #[inline]
    fn axes(&self) -> impl Iterator<Item = (usize, isize)> + Clone {
        std::iter::once((self.len, self.stride))
    }
}

impl Layout for VecLayout {
    #[inline(always)]
    fn is_nested(&self) -> bool {
        self.len <= 1 || self.stride != 0
    }
}

impl fmt::Display for VecLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} elements with stride {}", self.len, self.stride)
    }
}
