//! Blocks of memory that know their extent, so that the drivers are safe code.
//!
//! Like slices of cells, they are `Copy`, may overlap, and stay on their thread. Their element type is a value, so the
//! drivers are compiled once for all types.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use polyblas_backend::Result;
use polyblas_backend::exhaustive::Float;

use super::kernels::{CACHE_LINE, Lookahead};
use crate::block::Strided;
use crate::scratch::Scratch;

/// The bytes of one element.
#[inline]
pub(super) const fn size(float: Float) -> usize {
    // `DType::size` would be a call into another crate.
    match float {
        Float::F16 | Float::Bf16 => 2,
        Float::F32 => 4,
        Float::F64 => 8,
    }
}

/// The bytes of `rows` × `cols` elements, saturating: broadcast operands can be of any size.
#[inline]
pub(super) fn bytes(float: Float, rows: usize, cols: usize) -> usize {
    rows.saturating_mul(cols).saturating_mul(size(float))
}

/// A matrix without its address. Strides are in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub rows: usize,
    pub cols: usize,
    pub row_stride: isize,
    pub col_stride: isize,
    pub float: Float,
}

impl Layout {
    /// An axis of length 1 gets the stride that makes it dense.
    #[inline]
    pub fn new(
        [rows, cols]: [usize; 2],
        [row_stride, col_stride]: [isize; 2],
        float: Float,
    ) -> Self {
        let stride = |len, stride| if len <= 1 { 1 } else { stride };
        let (row_stride, col_stride) = (stride(rows, row_stride), stride(cols, col_stride));
        Self { rows, cols, row_stride, col_stride, float }
    }

    #[inline]
    pub fn t(self) -> Self {
        let Self { rows, cols, row_stride, col_stride, float } = self;
        Self { rows: cols, cols: rows, row_stride: col_stride, col_stride: row_stride, float }
    }

    #[inline]
    pub fn has_dense_rows(&self) -> bool {
        self.col_stride == 1
    }

    #[inline]
    pub fn has_dense_cols(&self) -> bool {
        self.row_stride == 1
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        bytes(self.float, self.rows, self.cols)
    }
}

/// Panics unless `range` lies within `0..len`.
#[inline]
#[track_caller]
pub(super) fn assert_within(range: &Range<usize>, len: usize) {
    assert!(range.start <= range.end && range.end <= len, "a block exceeds its matrix");
}

/// A readable matrix.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    start: *mut u8,
    layout: Layout,
    borrow: PhantomData<&'a Cell<u8>>,
}

impl Deref for Matrix<'_> {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl Matrix<'_> {
    /// # Safety
    /// The elements must be initialised and stay readable, and no other thread may write them meanwhile.
    #[inline]
    pub unsafe fn new(start: *const u8, layout: Layout) -> Self {
        Self { start: start.cast_mut(), layout, borrow: PhantomData }
    }

    /// Its address, with strides that still count elements.
    #[inline]
    pub fn raw(&self) -> Strided<u8> {
        Strided { ptr: self.start, row_stride: self.row_stride, col_stride: self.col_stride }
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert_within(&rows, self.rows);
        assert_within(&cols, self.cols);
        let offset = self.raw().offset(rows.start, cols.start);
        let start = self.start.wrapping_offset(offset.wrapping_mul(size(self.float) as isize));
        Self { start, layout: Layout { rows: rows.len(), cols: cols.len(), ..self.layout }, ..self }
    }

    #[inline]
    pub fn t(self) -> Self {
        Self { layout: self.layout.t(), ..self }
    }

    /// Its one row, or one column, repeated.
    pub fn broadcast(self, rows: usize, cols: usize) -> Self {
        let stride = |len, new_len, stride| {
            assert!(len == new_len || len == 1, "only an axis of length 1 repeats");
            if len == 1 { 0 } else { stride }
        };
        let row_stride = stride(self.rows, rows, self.row_stride);
        let col_stride = stride(self.cols, cols, self.col_stride);
        Self { layout: Layout { rows, cols, row_stride, col_stride, ..self.layout }, ..self }
    }

    /// A cursor that prefetches it within `calls` calls.
    pub(super) fn lookahead(&self, calls: usize) -> Lookahead {
        let size = size(self.float);
        let (runs, stride, len) = match (self.has_dense_rows(), self.has_dense_cols()) {
            _ if self.rows == 0 || self.cols == 0 => return Lookahead::NOTHING,
            (true, _) => (self.rows, self.row_stride, self.cols),
            (_, true) => (self.cols, self.col_stride, self.rows),
            (false, false) => return Lookahead::NOTHING,
        };
        if stride == len as isize {
            return Lookahead::new(self.start, 1, 0, runs * len * size, calls);
        }
        // A run that is not aligned ends in one more line. Its first is shared with the block before.
        let start = self.start.wrapping_add((len * size - 1) % CACHE_LINE);
        Lookahead::new(start, runs, stride.wrapping_mul(size as isize), len * size, calls)
    }
}

/// A matrix that is writable too.
#[derive(Clone, Copy)]
pub(super) struct MatrixMut<'a>(Matrix<'a>);

impl<'a> Deref for MatrixMut<'a> {
    type Target = Matrix<'a>;

    #[inline]
    fn deref(&self) -> &Matrix<'a> {
        &self.0
    }
}

impl MatrixMut<'_> {
    /// # Safety
    /// The elements must be initialised and stay writable, and no other thread may use them meanwhile.
    #[inline]
    pub unsafe fn new(start: *mut u8, layout: Layout) -> Self {
        // SAFETY: what this thread alone may write, it may read.
        Self(unsafe { Matrix::new(start, layout) })
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self(self.0.block(rows, cols))
    }

    #[inline]
    pub fn t(self) -> Self {
        Self(self.0.t())
    }
}

/// Scratch elements that have no shape yet.
#[derive(Clone, Copy)]
pub(super) struct Buffer<'a> {
    start: *mut u8,
    len: usize,
    float: Float,
    borrow: PhantomData<&'a Cell<u8>>,
}

/// Cuts one allocation of scratch into buffers of so many elements, each of which starts at a cache line.
#[inline]
pub(super) fn buffers<const N: usize>(
    scratch: &mut Option<Scratch<u8>>,
    float: Float,
    lens: [usize; N],
) -> Result<[Buffer<'_>; N]> {
    let bytes_of = |len: usize| (len * size(float)).next_multiple_of(CACHE_LINE);
    let mut next = match lens.into_iter().map(bytes_of).sum() {
        0 => std::ptr::null_mut(),
        total => scratch.insert(Scratch::new(total)?).as_mut_ptr(),
    };
    Ok(lens.map(|len| {
        let start = next;
        next = next.wrapping_add(bytes_of(len));
        Buffer { start, len, float, borrow: PhantomData }
    }))
}

/// A row length of at least `len` that is an odd number of cache lines, so that rows fall into different sets.
#[inline]
pub(super) fn padded(float: Float, len: usize) -> usize {
    let per_line = CACHE_LINE >> size(float).trailing_zeros();
    (((len + per_line - 1) >> per_line.trailing_zeros()) | 1) * per_line
}

impl<'a> Buffer<'a> {
    /// The buffer without its first `len` elements.
    #[inline]
    pub fn skip(self, len: usize) -> Self {
        assert_within(&(0..len), self.len);
        Self { start: self.start.wrapping_add(len * size(self.float)), len: self.len - len, ..self }
    }

    /// A matrix at its start, with rows of `row_len`.
    #[inline]
    pub fn with_row_len(self, rows: usize, cols: usize, row_len: usize) -> MatrixMut<'a> {
        assert!(
            cols <= row_len && rows.saturating_mul(row_len) <= self.len,
            "scratch is too short"
        );
        let layout =
            Layout { rows, cols, row_stride: row_len as isize, col_stride: 1, float: self.float };
        // SAFETY: the rows end within the buffer, which is initialised scratch that this thread has borrowed.
        unsafe { MatrixMut::new(self.start, layout) }
    }

    /// A matrix at its start, with [`padded`] rows.
    #[inline]
    pub fn matrix(self, rows: usize, cols: usize) -> MatrixMut<'a> {
        self.with_row_len(rows, cols, padded(self.float, cols))
    }
}
