//! Copying a block of a matrix between any strides and element types: the one routine behind all packing.

use polyblas_backend::Element;

use crate::simd::{MAX_LANES, Vector, convert, is_half, opaque, opaque_offset};

/// The address of a matrix. Strides are in elements; where an axis has length 1, a stride of 1 is the faster.
pub(crate) struct Strided<E> {
    pub ptr: *mut E,
    pub row_stride: isize,
    pub col_stride: isize,
}

impl<E> Clone for Strided<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Strided<E> {}

impl<E> Strided<E> {
    #[inline(always)]
    pub fn row_major(ptr: *mut E, row_stride: usize) -> Self {
        Self { ptr, row_stride: row_stride as isize, col_stride: 1 }
    }

    #[inline(always)]
    pub fn t(self) -> Self {
        Self { ptr: self.ptr, row_stride: self.col_stride, col_stride: self.row_stride }
    }

    /// The address of an element, which need not exist: prefetches look past the edges.
    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *mut E {
        self.ptr.wrapping_offset(self.offset(row, col))
    }

    #[inline(always)]
    pub fn offset(self, row: usize, col: usize) -> isize {
        (row as isize)
            .wrapping_mul(self.row_stride)
            .wrapping_add((col as isize).wrapping_mul(self.col_stride))
    }

    /// The matrix that starts at an element of this one.
    #[inline(always)]
    pub fn from(self, row: usize, col: usize) -> Self {
        Self { ptr: self.at(row, col), ..self }
    }

    #[inline(always)]
    pub fn cast<Other>(self) -> Strided<Other> {
        Strided { ptr: self.ptr.cast(), row_stride: self.row_stride, col_stride: self.col_stride }
    }
}

/// Copies `rows` × `cols` elements. Each type is the scalar of `V` or, if that is `f32`, a half.
///
/// # Safety
/// The CPU must have `V`. `from` must be readable and `to` writable over that shape, and they must not overlap.
pub(crate) unsafe fn copy_block<V: Vector, From: Element, To: Element>(
    from: &Strided<From>,
    to: &Strided<To>,
    rows: usize,
    cols: usize,
) {
    // SAFETY: the caller's promise; the transpose of both is the same copy.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let along_rows = to.col_stride == 1 && cols > 1 || to.row_stride != 1;
                let (from, to, rows, cols) = if along_rows {
                    (*from, *to, rows, cols)
                } else {
                    (from.t(), to.t(), cols, rows)
                };
                if to.col_stride == 1 && from.col_stride == 1 {
                    copy_rows::<V, From, To>(from, to, rows, cols);
                } else if to.col_stride == 1 && from.row_stride == 1 && rows.min(cols) >= V::LANES {
                    copy_squares::<V, From, To>(from, to, rows, cols);
                } else if rows > cols {
                    copy_elements(from.t(), to.t(), cols, rows);
                } else {
                    copy_elements(from, to, rows, cols);
                }
            },
        );
    }
}

/// # Safety
/// As for [`copy_block`], with dense rows on both sides.
#[inline(always)]
unsafe fn copy_rows<V: Vector, From: Element, To: Element>(
    from: Strided<From>,
    to: Strided<To>,
    rows: usize,
    cols: usize,
) {
    // SAFETY: every access lies within the first `cols` elements of a row.
    unsafe {
        // The width of a panel, with no inner loop.
        if cols == 2 * V::LANES {
            for row in 0..rows {
                let (from, to) = (from.at(row, 0), to.at(row, 0));
                let (left, right) = (V::load_as(from), V::load_as(from.add(V::LANES)));
                left.store_as(to);
                right.store_as(to.add(V::LANES));
            }
            return;
        }
        for row in 0..rows {
            let (from, to) = (from.at(row, 0), to.at(row, 0));
            if cols < V::LANES {
                V::load_first_as(from, cols).store_first_as(to, cols);
                continue;
            }
            let (last, mut col) = (cols - V::LANES, 0);
            while col + 3 * V::LANES <= last {
                let (from, to) = (opaque(from.add(col)), opaque(to.add(col)).cast_mut());
                for vector in 0..4 {
                    V::load_as(from.add(vector * V::LANES)).store_as(to.add(vector * V::LANES));
                }
                col += 4 * V::LANES;
            }
            while col < cols {
                V::load_as(from.add(col.min(last))).store_as(to.add(col.min(last)));
                col = opaque_offset((col + V::LANES) as isize) as usize;
            }
        }
    }
}

/// Where pieces of `step` start so as to cover `len`, which is no less. The last overlaps the one before.
#[inline(always)]
fn overlapping_starts(len: usize, step: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(step)).map(move |piece| (piece * step).min(len - step))
}

/// # Safety
/// As for [`copy_block`], from dense columns to dense rows, at least `V::LANES` of each.
#[inline(always)]
unsafe fn copy_squares<V: Vector, From: Element, To: Element>(
    from: Strided<From>,
    to: Strided<To>,
    rows: usize,
    cols: usize,
) {
    let lanes = V::LANES;
    let mut squares = [std::mem::MaybeUninit::<[V::Scalar; MAX_LANES * MAX_LANES]>::uninit(); 2];
    let (wide_from, wide_to) = (
        Strided::row_major(squares[0].as_mut_ptr().cast(), lanes),
        Strided::row_major(squares[1].as_mut_ptr().cast(), lanes),
    );
    // Bands a cache line wide, so that each line of `to` is written whole while few lines of `from` are open.
    let band = (64 / size_of::<To>()).clamp(lanes, cols);
    for first_col in overlapping_starts(cols, band) {
        for row in overlapping_starts(rows, lanes) {
            for col in overlapping_starts(band, lanes) {
                let (from, to) =
                    (from.from(row, first_col + col).t(), to.from(row, first_col + col));
                // SAFETY: the square lies within both matrices. Halves pass through squares on the stack, each written
                // before it is read; other types are the scalar type.
                unsafe {
                    if is_half::<From>() {
                        copy_rows::<V, From, V::Scalar>(from, wide_from, lanes, lanes);
                    }
                    let source = if is_half::<From>() { wide_from } else { from.cast() };
                    let target = if is_half::<To>() { wide_to } else { to.cast() };
                    V::transpose(source.ptr, source.row_stride, target.ptr, target.row_stride);
                    if is_half::<To>() {
                        copy_rows::<V, V::Scalar, To>(wide_to, to, lanes, lanes);
                    }
                }
            }
        }
    }
}

/// # Safety
/// As for [`copy_block`].
#[inline(always)]
pub(crate) unsafe fn copy_elements<From: Element, To: Element>(
    from: Strided<From>,
    to: Strided<To>,
    rows: usize,
    cols: usize,
) {
    for row in 0..rows {
        for col in 0..cols {
            // SAFETY: the element lies within both matrices.
            unsafe { *to.at(row, col) = convert(*from.at(row, col)) };
        }
    }
}
