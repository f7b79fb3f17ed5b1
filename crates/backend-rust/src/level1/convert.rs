//! A copy between two element types, which rounds once.

use std::mem::MaybeUninit;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Args, Convert, Element, Kernel, Result, bf16, f16};

use super::lines::{Band, Lines};
use crate::block::{Strided, copy_block};
use crate::cpu::Cpu;
use crate::simd::{Vector, convert, is_half};

/// The elements that pass through the stack at a time, between `f64` and a half.
const RUN: usize = 256;

impl<V: Vector, T: Element<Scalar = V::Scalar>> Kernel<Convert, T> for Cpu<V, T> {
    fn run(&self, args: Args<'_, Convert, T>) -> Result<()> {
        match args.op().x_float() {
            Float::F32 => self.convert::<f32>(args),
            Float::F64 => self.convert::<f64>(args),
            Float::F16 => self.convert::<f16>(args),
            Float::Bf16 => self.convert::<bf16>(args),
        }
    }
}

impl<V: Vector, T: Element<Scalar = V::Scalar>> Cpu<V, T> {
    fn convert<X: Element>(&self, mut args: Args<'_, Convert, T>) -> Result<()> {
        let (op, x) = (args.op(), args.x_as::<X>()?.host()?.as_ptr());
        let mut lines = Lines::new(x, op.x(), args.y().host()?.as_mut_ptr(), op.y());
        // SAFETY: holding `self` proves the instruction set. Each block lies within x and y, which do not overlap, and
        // no other task has its elements.
        let block =
            |from, to, rows, cols| unsafe { convert_block::<V, X, T>(from, to, rows, cols) };
        if lines.turn_for_transpose() {
            return lines.for_each_square(&self.workers, &block);
        }
        lines.for_each(&self.workers, &|Band { first, rows }: Band<T, X>| {
            let ptr = first.x.cast_mut();
            let from = Strided { ptr, row_stride: rows.x_stride, col_stride: first.x_stride };
            let to =
                Strided { ptr: first.y, row_stride: rows.y_stride, col_stride: first.y_stride };
            block(from, to, rows.len, first.len);
        })
    }
}

/// # Safety
/// The CPU must have `V`, whose scalar is that of `T`. `from` must be readable and `to` writable over that shape, and
/// they must not overlap.
unsafe fn convert_block<V: Vector, X: Element, T: Element>(
    from: Strided<X>,
    to: Strided<T>,
    rows: usize,
    cols: usize,
) {
    // SAFETY: `copy_block` gets only `f32` and halves, and then `V` holds `f32`. Every access lies within a row, and
    // each element of `singles` is written before it is read.
    unsafe {
        if const { size_of::<X>() < 8 && size_of::<T>() < 8 } {
            return copy_block::<V, X, T>(&from, &to, rows, cols);
        }
        let mut singles = MaybeUninit::<[f32; RUN]>::uninit();
        let singles = Strided::row_major(singles.as_mut_ptr().cast::<f32>(), RUN);
        for row in 0..rows {
            if const { !is_half::<T>() } {
                map_row::<V, _, _>(from.from(row, 0), to.from(row, 0), cols, |x| convert(widen(x)));
                continue;
            }
            for first in (0..cols).step_by(RUN) {
                let len = RUN.min(cols - first);
                map_row::<V, _, _>(from.from(row, first), singles, len, |x| round_to_odd(widen(x)));
                if const { is_half::<T>() } {
                    copy_block::<V, f32, T>(&singles, &to.from(row, first), 1, len);
                }
            }
        }
    }
}

/// A plain loop that the compiler vectorises, since `V` has only one width of element.
///
/// # Safety
/// The CPU must have `V`. The first `len` elements of the first rows must be valid, and must not overlap.
unsafe fn map_row<V: Vector, X: Copy, T>(
    from: Strided<X>,
    to: Strided<T>,
    len: usize,
    map: impl Fn(X) -> T,
) {
    // SAFETY: the CPU has `V`, and both loops stay within `len` elements.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                if from.col_stride == 1 && to.col_stride == 1 {
                    for col in 0..len {
                        to.ptr.add(col).write(map(from.ptr.add(col).read()));
                    }
                } else {
                    for col in 0..len {
                        to.at(0, col).write(map(from.at(0, col).read()));
                    }
                }
            },
        );
    }
}

/// Exact, and without the branches and calls of `half`.
#[inline(always)]
fn widen<X: Element>(x: X) -> f64 {
    match X::FLOAT {
        Float::F32 | Float::F64 => x.widen().into(),
        Float::Bf16 => f32::from_bits(u32::from(convert::<X, bf16>(x).to_bits()) << 16).into(),
        Float::F16 => {
            let bits = u32::from(convert::<X, f16>(x).to_bits());
            let magnitude = match bits & 0x7fff {
                subnormal @ ..0x400 => (subnormal as i32 as f32 / (1 << 24) as f32).to_bits(),
                finite @ ..0x7c00 => (finite << 13) + ((127 - 15) << 23),
                special => special << 13 | 0x7f80_0000,
            };
            f32::from_bits(magnitude | (bits & 0x8000) << 16).into()
        }
    }
}

/// Rounds towards zero, and sets the last bit if that lost anything. Rounding the result to a half then gives what
/// rounding `x` would: the nearest `f32` could be a tie that `x` is not.
#[inline(always)]
fn round_to_odd(x: f64) -> f32 {
    let nearest = x as f32;
    let (size, rounded) = (x.abs(), f64::from(nearest).abs());
    let is_inexact = u32::from(rounded > size) | u32::from(rounded < size);
    f32::from_bits((nearest.to_bits() - u32::from(rounded > size)) | is_inexact)
}
