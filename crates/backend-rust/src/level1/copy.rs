//! copy and fill, which move bits and never read the output.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use polyblas_backend::{Args, CopyOp, Element, Fill, Kernel, MatLayout, Result};

use super::Level1;
use super::lines::{Lines, short_row};
use crate::block::{CopyCode, Strided, copy_elements, untyped_copy};
use crate::simd::{Vector, finish_streaming, is_half};
use crate::workers::Workers;

/// From this size on, x and y together overflow most last-level caches. The output then bypasses them, which saves
/// reading it first.
const STREAMED_BYTES: usize = 12 << 20;

pub(super) struct CopyKernels {
    /// The bytes of an element.
    size: usize,
    transpose: CopyCode,
    /// For rows that are not dense on both sides.
    strided: CopyCode,
    stream: unsafe fn(*const u8, *mut u8, usize),
}

impl<T: Element> Kernel<CopyOp, T> for Level1<T> {
    fn run(&self, mut args: Args<'_, CopyOp, T>) -> Result<()> {
        let (op, x, y) = (args.op(), args.x().host()?.as_ptr(), args.y().host()?.as_mut_ptr());
        // SAFETY: the views are valid for their layouts, and an output overlaps no input.
        unsafe {
            match short_row::<T>(op.x(), op.y()) {
                Some(len) => ptr::copy_nonoverlapping(x, y, len),
                None => return self.copy.run(Lines::new(x, op.x(), y, op.y()), &self.workers),
            }
        }
        Ok(())
    }
}

impl<T: Element> Kernel<Fill, T> for Level1<T> {
    fn run(&self, mut args: Args<'_, Fill, T>) -> Result<()> {
        let (layout, value) = (args.op().x(), args.value());
        let broadcast =
            MatLayout::new([layout.rows(), layout.cols()], [0, 0])?.batched(layout.batch(), 0)?;
        let lines = Lines::new(&raw const value, &broadcast, args.x().host()?.as_mut_ptr(), layout);
        // SAFETY: every element of the broadcast input is `value`, and the view is valid for its layout.
        unsafe { self.copy.run(lines, &self.workers) }
    }
}

impl CopyKernels {
    pub fn new<V: Vector, T: Element>() -> Self {
        // Vectors would widen halves, which can change the bits of a NaN.
        let transpose: CopyCode =
            if const { is_half::<T>() } { copy_strided::<T> } else { untyped_copy::<V, T, T> };
        Self { size: size_of::<T>(), transpose, strided: copy_strided::<T>, stream: stream::<V> }
    }

    /// # Safety
    /// The CPU must be able to run the kernels. x must be readable and y writable, both must hold the kernels' type, and
    /// they must not overlap.
    unsafe fn run(&self, mut lines: Lines, workers: &Workers) -> Result<()> {
        if lines.turn_for_transpose() {
            // SAFETY: the square lies within x and y, and no other task has it.
            return lines.for_each_square(workers, &|x, y, rows, cols| unsafe {
                (self.transpose)(x, y, rows, cols)
            });
        }
        let streams = lines.bytes() >= STREAMED_BYTES;
        lines.for_each_band(workers, &|x, y, rows, cols| {
            let (size, bytes) = (self.size as isize, cols * self.size);
            let [from, to] = [x, y].map(|at| Strided { row_stride: at.row_stride * size, ..*at });
            // SAFETY: the band lies within x and y, and no other task has its elements. Each arm for short rows moves
            // no more bytes at a time than a row has.
            unsafe {
                match (x.col_stride, y.col_stride, bytes) {
                    (1, 1, 4..8) => copy_short_rows::<4>(from, to, rows, bytes),
                    (1, 1, 8..16) => copy_short_rows::<8>(from, to, rows, bytes),
                    (1, 1, 16..32) => copy_short_rows::<16>(from, to, rows, bytes),
                    (1, 1, 32..64) => copy_short_rows::<32>(from, to, rows, bytes),
                    (1, 1, 64..=128) => copy_short_rows::<64>(from, to, rows, bytes),
                    (1, 1, _) => {
                        let streams = streams && cols >= 4096;
                        let copy = if streams { self.stream } else { ptr::copy_nonoverlapping };
                        (0..rows).for_each(|row| copy(from.at(row, 0), to.at(row, 0), bytes));
                    }
                    _ => (self.strided)(x, y, rows, cols),
                }
            }
        })
    }
}

/// # Safety
/// As for a [`CopyCode`] on two matrices of `T`.
unsafe fn copy_strided<T: Element>(from: &Strided<u8>, to: &Strided<u8>, rows: usize, cols: usize) {
    let (from, to) = (from.cast::<T>(), to.cast::<T>());
    // SAFETY: each row lies within both matrices, and is filled as a slice only if it is dense.
    unsafe {
        if (from.col_stride, to.col_stride) != (0, 1) {
            return copy_elements(from, to, rows, cols);
        }
        for row in 0..rows {
            let value = MaybeUninit::new(*from.at(row, 0));
            slice::from_raw_parts_mut(to.at(row, 0).cast(), cols).fill(value);
        }
    }
}

/// Copies each row as its first and its last `BYTES`, which may overlap. A call of `memcpy` would cost more than that.
///
/// # Safety
/// The rows must be valid for `bytes`, which are from `BYTES` to twice as many. Strides count bytes.
unsafe fn copy_short_rows<const BYTES: usize>(
    from: Strided<u8>,
    to: Strided<u8>,
    rows: usize,
    bytes: usize,
) {
    for row in 0..rows {
        for at in [0, bytes - BYTES] {
            // SAFETY: both moves end within the row, and the matrices do not overlap.
            unsafe {
                to.at(row, 0).add(at).copy_from_nonoverlapping(from.at(row, 0).add(at), BYTES)
            };
        }
    }
}

/// Copies past the caches.
///
/// # Safety
/// The CPU must have `V`. Both must be valid for `bytes`, which are at least two cache lines, and must not overlap.
unsafe fn stream<V: Vector>(from: *const u8, to: *mut u8, bytes: usize) {
    const LINE: usize = 64;
    // Vectors are loaded as scalars, which must be aligned on both sides at once.
    let in_step = from.addr().wrapping_sub(to.addr()).is_multiple_of(size_of::<V::Scalar>());
    let head = if in_step { to.addr().wrapping_neg() % LINE } else { bytes };
    let end = head + (bytes - head) / LINE * LINE;
    // SAFETY: the CPU has `V`; the three parts add up to `bytes`, and the middle one is aligned in `to`.
    unsafe {
        ptr::copy_nonoverlapping(from, to, head);
        ptr::copy_nonoverlapping(from.add(end), to.add(end), bytes - end);
        V::enter(
            #[inline(always)]
            move || {
                for line in 0..(end - head) / LINE {
                    for vector in 0..LINE / size_of::<V>() {
                        let at = head + line * LINE + vector * size_of::<V>();
                        V::load(from.add(at).cast()).stream(to.add(at).cast());
                    }
                }
            },
        );
    }
    finish_streaming();
}
