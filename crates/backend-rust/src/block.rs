//! Copying a block of a matrix between any strides and element types: the one routine behind all packing.

use polyblas_backend::Element;

use crate::simd::{Vector, convert, is_half, opaque, opaque_offset};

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

/// Copies rows × columns between matrices whose types it alone knows. Their strides count elements.
pub(crate) type CopyCode = unsafe fn(&Strided<u8>, &Strided<u8>, usize, usize);

/// [`copy_block`] as a [`CopyCode`].
///
/// # Safety
/// As for [`copy_block`], on matrices of these types.
pub(crate) unsafe fn untyped_copy<V: Vector, From: Element, To: Element>(
    from: &Strided<u8>,
    to: &Strided<u8>,
    rows: usize,
    cols: usize,
) {
    // SAFETY: the casts are to the types that the matrices hold.
    unsafe { copy_block::<V, From, To>(&from.cast(), &to.cast(), rows, cols) }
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
    let along_rows = to.col_stride == 1 && cols > 1 || to.row_stride != 1;
    let (from, to, rows, cols) =
        if along_rows { (*from, *to, rows, cols) } else { (from.t(), to.t(), cols, rows) };
    // Halves are converted as whole vectors, along their dense axis.
    let lanes = V::Transposer::LANES;
    let transposes = to.col_stride == 1 && from.row_stride == 1 && rows.min(cols) >= 2;
    // SAFETY: the transpose of both is the same copy, and each routine gets the strides and sizes that it asks for.
    unsafe {
        if to.col_stride == 1 && from.col_stride == 1 {
            copy_rows::<V, From, To>(from, to, rows, cols);
        } else if const { V::LANES > V::Transposer::LANES && !is_half::<To>() }
            && transposes
            && rows >= 8
            && cols >= V::LANES
        {
            gather_wide_columns::<V, From>(from, to.cast(), rows, cols);
        } else if const { !is_half::<From>() } && transposes && cols >= lanes {
            gather_columns::<V::Transposer, To>(from.cast(), to, rows, cols);
        } else if const { !is_half::<To>() } && transposes && rows >= lanes {
            scatter_columns::<V::Transposer, From>(from, to.cast(), rows, cols);
        } else {
            copy_by_element(from, to, rows, cols);
        }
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
    // SAFETY: the CPU has `V`, and every access lies within the first `cols` elements of a row.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                // The width of a panel, with no inner loop.
                if cols == 2 * V::LANES {
                    for row in 0..rows {
                        let (from, to) = (opaque(from.at(row, 0)), to.at(row, 0));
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
                            let at = vector * V::LANES;
                            V::load_as(from.add(at)).store_as(to.add(at));
                        }
                        col += 4 * V::LANES;
                    }
                    while col < cols {
                        V::load_as(from.add(col.min(last))).store_as(to.add(col.min(last)));
                        col = opaque_offset((col + V::LANES) as isize) as usize;
                    }
                }
            },
        );
    }
}

/// Runs `$body` with the start of each piece of `$step` that covers `$len`, which is no less. The last overlaps the one
/// before.
macro_rules! for_overlapping {
    ($start:ident in $len:expr, $step:expr, $body:block) => {{
        let (last, mut $start) = ($len - $step, 0);
        loop {
            $body
            if $start == last {
                break;
            }
            $start = last.min($start + $step);
        }
    }};
}

/// Transposes with whole vectors in `to`.
///
/// # Safety
/// As for [`copy_block`], from dense columns to dense rows, with at least two rows and `V::LANES` columns.
unsafe fn gather_columns<V: Vector, To: Element>(
    from: Strided<V::Scalar>,
    to: Strided<To>,
    rows: usize,
    cols: usize,
) {
    // SAFETY: the CPU has `V`, and each piece starts early enough to end within both matrices.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                macro_rules! piece {
                    ($load:ident, $row:expr, $col:expr) => {
                        let vectors = V::$load(opaque(from.at($row, $col)), from.col_stride);
                        let mut row = to.at($row, $col).cast_const();
                        for vector in vectors {
                            vector.store_as(row.cast_mut());
                            row = opaque(row.wrapping_offset(to.row_stride));
                        }
                    };
                }
                if rows < 4 {
                    for_overlapping!(row in rows, 2, {
                        for_overlapping!(col in cols, V::LANES, { piece!(load_2_columns, row, col); });
                    });
                } else if rows < 8 {
                    for_overlapping!(row in rows, 4, {
                        for_overlapping!(col in cols, V::LANES, { piece!(load_4_columns, row, col); });
                    });
                } else {
                    // Bands a cache line wide, so that each line of `to` is written whole while few lines of `from` are open.
                    let band = (64 / size_of::<To>()).clamp(V::LANES, cols);
                    for_overlapping!(first in cols, band, {
                        for_overlapping!(row in rows, 8, {
                            for_overlapping!(col in band, V::LANES, {
                                piece!(load_4_columns, row, first + col);
                                piece!(load_4_columns, row + 4, first + col);
                            });
                        });
                    });
                }
            },
        );
    }
}

/// Transposes with a whole cache line in each vector of `to`.
///
/// # Safety
/// As for [`copy_block`], from dense columns to dense rows, with at least eight rows and `V::LANES` columns.
unsafe fn gather_wide_columns<V: Vector, From: Element>(
    from: Strided<From>,
    to: Strided<V::Scalar>,
    rows: usize,
    cols: usize,
) {
    // SAFETY: the CPU has `V`, and each piece starts early enough to end within both matrices.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for_overlapping!(col in cols, V::LANES, {
                    for_overlapping!(row in rows, 8, {
                        let start = opaque(from.at(0, col).add(row));
                        let mut line = to.at(row, 0).add(col).cast_const();
                        for vector in V::load_8_columns(start, from.col_stride) {
                            vector.store(line.cast_mut());
                            line = opaque(line.wrapping_offset(to.row_stride));
                        }
                    });
                });
            },
        );
    }
}

/// Transposes with whole vectors in `from`.
///
/// # Safety
/// As for [`copy_block`], from dense columns to dense rows, with at least `V::LANES` rows and two columns.
unsafe fn scatter_columns<V: Vector, From: Element>(
    from: Strided<From>,
    to: Strided<V::Scalar>,
    rows: usize,
    cols: usize,
) {
    // SAFETY: the CPU has `V`, and each piece starts early enough to end within both matrices.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                // The lines of a band of `to` stay open until they are whole.
                let band = rows.min(64);
                macro_rules! pieces {
                    ($store:ident, $width:literal) => {
                        for_overlapping!(first in rows, band, {
                            for_overlapping!(col in cols, $width, {
                                for_overlapping!(row in band, V::LANES, {
                                    let mut start = from.at(first + row, col).cast_const();
                                    let mut vectors = [V::zero(); $width];
                                    for vector in &mut vectors {
                                        *vector = V::load_as(start);
                                        start = opaque(start.wrapping_offset(from.col_stride));
                                    }
                                    let to_start = opaque(to.at(first + row, col)).cast_mut();
                                    V::$store(vectors, to_start, to.row_stride);
                                });
                            });
                        })
                    };
                }
                if cols < 4 { pieces!(store_2_columns, 2) } else { pieces!(store_4_columns, 4) }
            },
        );
    }
}

/// [`copy_elements`] along the longer axis, compiled once for all instruction sets.
///
/// # Safety
/// As for [`copy_block`].
#[inline(never)]
unsafe fn copy_by_element<From: Element, To: Element>(
    from: Strided<From>,
    to: Strided<To>,
    rows: usize,
    cols: usize,
) {
    let (from, to, rows, cols) =
        if rows > cols { (from.t(), to.t(), cols, rows) } else { (from, to, rows, cols) };
    // SAFETY: the transpose of both is the same copy.
    unsafe { copy_elements(from, to, rows, cols) }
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
