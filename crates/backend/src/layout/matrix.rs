//! The layout of a matrix, or of a batch of matrices.

use std::fmt;

use super::{Joined, LIMIT, Layout, VecLayout, checked_strides, nests, sealed, too_large};
use crate::Result;

/// How BLAS would describe a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatOrder {
    /// Each row is dense.
    RowMajor,
    /// Each column is dense.
    ColMajor,
}

/// Rows and columns with any strides, repeated [`batch`](Self::batch) times.
///
/// The stride of an axis of length 1 reads as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatLayout {
    pub(super) shape: [usize; 3],
    pub(super) strides: [isize; 3],
}

impl MatLayout {
    /// One matrix of `[rows, cols]`, with the distances between rows and between columns.
    #[inline(always)]
    pub fn new(shape: [usize; 2], strides: [isize; 2]) -> Result<Self> {
        let [rows, cols] = shape;
        let [row_stride, col_stride] =
            checked_strides(shape, strides).ok_or_else(|| too_large(&[rows, cols]))?;
        Ok(Self { shape: [1, rows, cols], strides: [0, row_stride, col_stride] })
    }

    /// One dense matrix, stored row after row.
    #[inline(always)]
    pub fn row_major(rows: usize, cols: usize) -> Result<Self> {
        Self::dense_within(rows, cols, LIMIT).ok_or_else(|| too_large(&[rows, cols]))
    }

    /// One dense matrix, stored column after column.
    #[inline(always)]
    pub fn col_major(rows: usize, cols: usize) -> Result<Self> {
        Self::dense_within(cols, rows, LIMIT).map(Self::t).ok_or_else(|| too_large(&[rows, cols]))
    }

    /// The row-major layout, if it has at most `len` elements. A tiny product takes as long as a few dozen
    /// instructions, so this avoids the checks that any strides need.
    #[inline(always)]
    pub(crate) fn dense_within(rows: usize, cols: usize, len: usize) -> Option<Self> {
        let count =
            rows.checked_mul(cols).filter(|&count| count <= len && count | rows | cols <= LIMIT)?;
        let strides = [0, if rows > 1 { cols as isize } else { 0 }, (cols > 1 && count > 0).into()];
        Some(Self { shape: [1, rows, cols], strides })
    }

    /// One matrix repeated `batch` times in place. The caller has checked that [`Self::batched`] allows it.
    #[inline(always)]
    pub(crate) fn broadcast(self, batch: usize) -> Self {
        let [_, row_stride, col_stride] = if batch == 0 { [0; 3] } else { self.strides };
        Self { shape: [batch, self.rows(), self.cols()], strides: [0, row_stride, col_stride] }
    }

    /// `batch` matrices like this one, `stride` apart. A stride of 0 broadcasts an input.
    ///
    /// A layout has one batch axis, so a second call replaces the first one's batch; it does not nest inside it.
    ///
    /// ```
    /// # use polyblas_backend::MatLayout;
    /// let matrix = MatLayout::new([2, 2], [2, 1])?;
    /// assert_eq!(matrix.batched(3, 4)?.batched(5, 100)?, matrix.batched(5, 100)?);
    /// # Ok::<(), polyblas_backend::Error>(())
    /// ```
    #[inline]
    pub fn batched(self, batch: usize, stride: isize) -> Result<Self> {
        Self::of_axes(
            [batch, self.rows(), self.cols()],
            [stride, self.row_stride(), self.col_stride()],
        )
    }

    #[inline]
    pub(crate) fn of_axes(shape: [usize; 3], strides: [isize; 3]) -> Result<Self> {
        let strides = checked_strides(shape, strides).ok_or_else(|| too_large(&shape))?;
        Ok(Self { shape, strides })
    }

    /// The transpose of each matrix.
    #[inline]
    #[must_use]
    pub fn t(mut self) -> Self {
        self.shape.swap(1, 2);
        self.strides.swap(1, 2);
        self
    }

    /// The number of matrices.
    #[inline]
    pub fn batch(&self) -> usize {
        self.shape[0]
    }

    /// The number of rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.shape[1]
    }

    /// The number of columns.
    #[inline]
    pub fn cols(&self) -> usize {
        self.shape[2]
    }

    /// `[batch, rows, cols]`
    #[inline]
    pub fn shape(&self) -> [usize; 3] {
        self.shape
    }

    /// The distance from one matrix to the next.
    #[inline]
    pub fn batch_stride(&self) -> isize {
        self.strides[0]
    }

    /// The distance from one row to the next.
    #[inline]
    pub fn row_stride(&self) -> isize {
        self.strides[1]
    }

    /// The distance from one column to the next.
    #[inline]
    pub fn col_stride(&self) -> isize {
        self.strides[2]
    }

    /// `[batch_stride, row_stride, col_stride]`
    #[inline]
    pub fn strides(&self) -> [isize; 3] {
        self.strides
    }

    /// The leading dimension with which BLAS can address each matrix in `order`, if it can. It is at least 1, and at
    /// least the length of a dense line.
    #[inline]
    pub fn leading_dimension(&self, order: MatOrder) -> Option<usize> {
        let lines = if order == MatOrder::RowMajor { *self } else { self.t() };
        if lines.is_empty() || lines.rows() == 1 && (lines.cols() == 1 || lines.col_stride() == 1) {
            return Some(lines.cols().max(1));
        }
        let dense_lines = lines.cols() == 1 || lines.col_stride() == 1;
        usize::try_from(lines.row_stride()).ok().filter(|&ld| dense_lines && ld >= lines.cols())
    }

    /// All the elements in row-major order as one vector, if they are evenly spaced.
    #[inline]
    pub fn as_vector(&self) -> Option<VecLayout> {
        let mut vector = VecLayout { len: self.cols(), stride: self.col_stride() };
        for axis in [1, 0] {
            let (len, stride) = (self.shape[axis], self.strides[axis]);
            if vector.len == 1 {
                vector.stride = stride;
            } else if len != 1 && Some(stride) != vector.stride.checked_mul(vector.len as isize) {
                return None;
            }
            vector.len = vector.len.wrapping_mul(len);
        }
        Some(vector)
    }

    /// The shape as errors show it.
    pub(crate) fn dimensions(&self) -> Joined<'_, usize> {
        Joined(&self.shape[usize::from(self.batch() == 1)..], "x")
    }
}

/// A vector is a matrix of one row.
impl From<VecLayout> for MatLayout {
    #[inline]
    fn from(vector: VecLayout) -> Self {
        Self { shape: [1, 1, vector.len], strides: [0, 0, vector.stride] }
    }
}

impl sealed::Axes for MatLayout {
    #[inline]
    fn axes(&self) -> impl Iterator<Item = (usize, isize)> + Clone {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }
}

impl Layout for MatLayout {
    #[inline(always)]
    fn is_nested(&self) -> bool {
        // What BLAS can describe needs no sorting of strides, which would take as long as a tiny product.
        let ([batch, rows, cols], [_, row_stride, col_stride]) = (self.shape, self.strides);
        let has_lines = col_stride == 1 && row_stride >= cols as isize
            || row_stride == 1 && col_stride >= rows as isize;
        batch == 1 && has_lines || nests(*self)
    }
}

impl fmt::Display for MatLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let strides = &self.strides[usize::from(self.batch() == 1)..];
        write!(f, "{} with strides ({})", self.dimensions(), Joined(strides, ", "))
    }
}
