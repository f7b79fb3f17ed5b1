//! copy and fill, which move bits and never read the output.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use polyblas_backend::{Args, CopyOp, Element, Fill, Kernel, MatLayout, Result};

use super::lines::{Band, Line, Lines, short_row};
use crate::block::{copy_block, copy_elements};
use crate::cpu::Cpu;
use crate::simd::{Vector, finish_streaming, is_half};

/// From this size on, x and y together overflow most last-level caches. The output then bypasses them, which saves
/// reading it first.
const STREAMED_BYTES: usize = 12 << 20;

impl<V: Vector, T: Element<Scalar = V::Scalar>> Kernel<CopyOp, T> for Cpu<V, T> {
    fn run(&self, mut args: Args<'_, CopyOp, T>) -> Result<()> {
        let (op, x, y) = (args.op(), args.x().host()?.as_ptr(), args.y().host()?.as_mut_ptr());
        // SAFETY: the views are valid for their layouts, and an output overlaps no input.
        unsafe {
            match short_row::<T>(op.x(), op.y()) {
                Some(len) => ptr::copy_nonoverlapping(x, y, len),
                None => return self.copy(x, op.x(), y, op.y()),
            }
        }
        Ok(())
    }
}

impl<V: Vector, T: Element<Scalar = V::Scalar>> Kernel<Fill, T> for Cpu<V, T> {
    fn run(&self, mut args: Args<'_, Fill, T>) -> Result<()> {
        let (layout, value) = (args.op().x(), args.value());
        let broadcast =
            MatLayout::new([layout.rows(), layout.cols()], [0, 0])?.batched(layout.batch(), 0)?;
        // SAFETY: every element of the broadcast input is `value`, and the view is valid for its layout.
        unsafe { self.copy(&raw const value, &broadcast, args.x().host()?.as_mut_ptr(), layout) }
    }
}

impl<V: Vector, T: Element<Scalar = V::Scalar>> Cpu<V, T> {
    /// # Safety
    /// x must be readable and y writable for their layouts, which have one shape. They must not overlap.
    #[inline(never)]
    unsafe fn copy(
        &self,
        x: *const T,
        x_layout: &MatLayout,
        y: *mut T,
        y_layout: &MatLayout,
    ) -> Result<()> {
        let mut lines = Lines::new(x, x_layout, y, y_layout);
        if lines.turn_for_transpose() {
            // SAFETY: the square lies within x and y, and no other task has it.
            return lines.for_each_square(&self.workers, &|from, to, rows, cols| unsafe {
                // Vectors would widen halves, which can change the bits of a NaN.
                if const { is_half::<T>() } {
                    copy_elements(from, to, rows, cols);
                } else {
                    copy_block::<V, T, T>(&from, &to, rows, cols);
                }
            });
        }
        let streams = lines.count() >= STREAMED_BYTES / size_of::<T>();
        lines.for_each(&self.workers, &|band: Band<T>| {
            let Line { len, x_stride, y_stride, .. } = band.first;
            // SAFETY: the band lies within x and y, and no other task has its elements. Each arm for short lines moves
            // no more bytes at a time than a line has.
            unsafe {
                match (x_stride, y_stride, len * size_of::<T>()) {
                    (1, 1, 4..8) => copy_short_lines::<T, 4>(&band),
                    (1, 1, 8..16) => copy_short_lines::<T, 8>(&band),
                    (1, 1, 16..32) => copy_short_lines::<T, 16>(&band),
                    (1, 1, 32..64) => copy_short_lines::<T, 32>(&band),
                    (1, 1, 64..=128) => copy_short_lines::<T, 64>(&band),
                    (1, 1, bytes) if streams && len >= 4096 => band
                        .lines()
                        .for_each(|line| stream::<V>(line.x.cast(), line.y.cast(), bytes)),
                    (1, 1, _) => {
                        band.lines().for_each(|line| ptr::copy_nonoverlapping(line.x, line.y, len))
                    }
                    (0, 1, _) => band.lines().for_each(|line| {
                        slice::from_raw_parts_mut(line.y.cast(), len)
                            .fill(MaybeUninit::new(*line.x))
                    }),
                    _ => band.lines().for_each(|Line { x, y, .. }| {
                        (0..len as isize)
                            .for_each(|at| *y.offset(at * y_stride) = *x.offset(at * x_stride))
                    }),
                }
            }
        })
    }
}

/// Copies each line as its first and its last `BYTES`, which may overlap. A call of `memcpy` would cost more than that.
///
/// # Safety
/// The lines must be valid and dense, and have from `BYTES` to twice as many bytes.
unsafe fn copy_short_lines<T, const BYTES: usize>(band: &Band<T>) {
    let last = band.first.len * size_of::<T>() - BYTES;
    for line in band.lines() {
        for at in [0, last] {
            // SAFETY: both moves end within the line, and x and y do not overlap.
            unsafe {
                line.y
                    .cast::<u8>()
                    .add(at)
                    .copy_from_nonoverlapping(line.x.cast::<u8>().add(at), BYTES)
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
