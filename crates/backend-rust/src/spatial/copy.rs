//! Copies a region between tensors of any strides, and converts its type.

use polyblas_backend::exhaustive::DType;
use polyblas_backend::{bf16, f16};

use super::region::{C, P, Point, Region, W};
use super::tensor::Tensor;
use crate::block::{Strided, copy_block};
use crate::simd::Vector;

/// Copies rows × columns between the first bytes of two matrices, whose strides are in elements.
type CopyMatrix = unsafe fn(Strided<u8>, Strided<u8>, usize, usize);

/// Copies a region. Either both tensors hold indices, or one holds the scalar of `V`.
///
/// # Safety
/// The CPU must have `V`. The region must be readable in `from` and writable in `to`, and they must not overlap.
pub(crate) unsafe fn copy<V: Vector>(from: &Tensor, to: &Tensor, region: &Region) {
    macro_rules! floats {
        ($from:ty, $to:ty) => {
            // SAFETY: `copy_matrices` passes two matrices of the region, and these are their types.
            |from, to, rows, cols| unsafe {
                copy_block::<V, $from, $to>(&from.cast(), &to.cast(), rows, cols)
            }
        };
    }
    macro_rules! indices {
        ($convert:expr) => {
            // SAFETY: as for floats.
            |from, to, rows, cols| unsafe { indices::<V, _, _>(from, to, rows, cols, $convert) }
        };
    }
    let has_halves = const { size_of::<V::Scalar>() == 4 };
    let matrix: CopyMatrix = match (from.dtype, to.dtype) {
        (DType::I32, DType::I32) => indices!(|index: i32| index),
        (DType::I32, DType::I64) => indices!(|index: i32| i64::from(index)),
        (DType::I64, DType::I32) => indices!(narrow_index),
        (DType::F16, DType::F32) if has_halves => floats!(f16, V::Scalar),
        (DType::Bf16, DType::F32) if has_halves => floats!(bf16, V::Scalar),
        (DType::F32, DType::F16) if has_halves => floats!(V::Scalar, f16),
        (DType::F32, DType::Bf16) if has_halves => floats!(V::Scalar, bf16),
        (DType::F32, DType::F32) | (DType::F64, DType::F64) => floats!(V::Scalar, V::Scalar),
        (from, to) => unreachable!("no op copies {from:?} to {to:?}"),
    };
    // SAFETY: the function is that of the tensors' types, and the caller vouches for the region.
    unsafe { copy_matrices(from, to, region, matrix) }
}

/// Copies a region as a few large matrices. Columns are the innermost axis of `to`, and rows that of `from` if it is
/// another.
unsafe fn copy_matrices(from: &Tensor, to: &Tensor, region: &Region, copy: CopyMatrix) {
    let innermost = |tensor: &Tensor, size: Point, taken: usize| {
        let free = (P..=C).filter(|&axis| axis != taken);
        free.min_by_key(|&axis| (size[axis] == 1, tensor.strides[axis].unsigned_abs())).unwrap_or(P)
    };
    let (mut size, mut inner) = (region.size, C);
    for outer in (P..=W).rev().filter(|&outer| region.size[outer] != 1) {
        if size[inner] != 1
            && from.continues(outer, inner, size[inner])
            && to.continues(outer, inner, size[inner])
        {
            (size[inner], size[outer]) = (size[inner] * size[outer], 1);
        } else {
            inner = outer;
        }
    }
    let col = innermost(to, size, usize::MAX);
    let row = innermost(from, size, col);
    let mut matrix_size = [1; 5];
    (matrix_size[row], matrix_size[col]) = (size[row], size[col]);
    for Region { start, .. } in (Region { start: region.start, size }).tiles(matrix_size) {
        let matrix = |tensor: &Tensor| {
            let (row_stride, col_stride) = (tensor.strides[row], tensor.strides[col]);
            let loops = [(size[row], row_stride), (size[col], col_stride)];
            Strided { ptr: tensor.block(tensor.offset(start), &loops, 1), row_stride, col_stride }
        };
        // SAFETY: both matrices lie in the region.
        unsafe { copy(matrix(from), matrix(to), size[row], size[col]) };
    }
}

/// An index that is negative or does not fit becomes a negative one.
#[inline(always)]
pub(crate) fn narrow_index(index: i64) -> i32 {
    (index as u64).min(u32::MAX.into()) as i32
}

unsafe fn indices<V: Vector, From: Copy, To>(
    from: Strided<u8>,
    to: Strided<u8>,
    rows: usize,
    cols: usize,
    convert: impl Fn(From) -> To,
) {
    let (from, to) = (from.cast::<From>(), to.cast::<To>());
    // SAFETY: each element lies in both matrices, and the caller has the instruction set.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for row in 0..rows {
                    for col in 0..cols {
                        *to.at(row, col) = convert(*from.at(row, col));
                    }
                }
            },
        )
    }
}
