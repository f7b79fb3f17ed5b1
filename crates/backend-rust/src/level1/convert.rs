//! A copy between two element types, which rounds once.

use std::mem::MaybeUninit;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Args, Convert, Element, Kernel, Result, bf16, f16};

use super::Level1;
use super::lines::{Lines, Visit};
use crate::block::{CopyCode, Strided, copy_block, untyped_copy};
use crate::simd::{Vector, convert, is_half};

/// The elements that pass through the stack at a time, on their way to a half.
const RUN: usize = 256;

/// The code that converts each type to one.
pub(super) struct Conversions {
    f32: CopyCode,
    f64: CopyCode,
    f16: CopyCode,
    bf16: CopyCode,
}

impl Conversions {
    /// `V` must hold the scalar of `T`.
    pub fn new<V: Vector, T: Element>() -> Self {
        const fn code<V: Vector, X: Element, T: Element>() -> CopyCode {
            match (X::FLOAT, T::FLOAT) {
                (Float::F32, Float::F32 | Float::F16 | Float::Bf16)
                | (Float::F16 | Float::Bf16, Float::F32) => untyped_copy::<V, X, T>,
                (_, Float::F32 | Float::F64) => by_rows::<V, X, T>,
                (_, Float::F16 | Float::Bf16) => through_singles::<V, X, T>,
            }
        }
        const {
            Self {
                f32: code::<V, f32, T>(),
                f64: code::<V, f64, T>(),
                f16: code::<V, f16, T>(),
                bf16: code::<V, bf16, T>(),
            }
        }
    }
}

impl<T: Element> Kernel<Convert, T> for Level1<T> {
    fn run(&self, mut args: Args<'_, Convert, T>) -> Result<()> {
        let (op, y) = (args.op(), args.y().host()?.as_mut_ptr());
        macro_rules! from {
            ($x:ident) => {{
                let x = args.x_as::<$x>()?.host()?.as_ptr();
                (Lines::new(x, op.x(), y, op.y()), self.conversions.$x)
            }};
        }
        let (mut lines, code) = match op.x_float() {
            Float::F32 => from!(f32),
            Float::F64 => from!(f64),
            Float::F16 => from!(f16),
            Float::Bf16 => from!(bf16),
        };
        // SAFETY: holding `self` proves the instruction set. Each block lies within x and y, which have the code's types
        // and do not overlap, and no other task has its elements.
        let visit: Visit<'_> = &|from, to, rows, cols| unsafe { code(from, to, rows, cols) };
        match lines.turn_for_transpose() {
            true => lines.for_each_square(&self.workers, visit),
            false => lines.for_each_band(&self.workers, visit),
        }
    }
}

/// # Safety
/// The CPU must have `V`. `from` must be readable as `X` and `to` writable as `T` over that shape, with no overlap.
unsafe fn by_rows<V: Vector, X: Element, T: Element>(
    from: &Strided<u8>,
    to: &Strided<u8>,
    rows: usize,
    cols: usize,
) {
    for row in 0..rows {
        let (from, to) = (from.cast::<X>().from(row, 0), to.cast::<T>().from(row, 0));
        // SAFETY: the row lies within both matrices.
        unsafe { map_row::<V, _, _>(from, to, cols, |x| convert(widen(x))) };
    }
}

/// # Safety
/// As for [`by_rows`]. `V` must hold `f32`, and `T` be a half.
unsafe fn through_singles<V: Vector, X: Element, T: Element>(
    from: &Strided<u8>,
    to: &Strided<u8>,
    rows: usize,
    cols: usize,
) {
    let mut singles = MaybeUninit::<[f32; RUN]>::uninit();
    let singles = Strided::row_major(singles.as_mut_ptr().cast::<f32>(), RUN);
    for row in 0..rows {
        for first in (0..cols).step_by(RUN) {
            let (from, len) = (from.cast::<X>().from(row, first), RUN.min(cols - first));
            // SAFETY: the run lies within a row, and each element of `singles` is written before it is read.
            unsafe {
                if const { is_half::<X>() } {
                    copy_block::<V, X, f32>(&from, &singles, 1, len);
                } else {
                    narrow_to_odd::<V>(from.cast(), singles, len);
                }
                copy_block::<V, f32, T>(&singles, &to.cast().from(row, first), 1, len);
            }
        }
    }
}

/// # Safety
/// As for [`map_row`].
unsafe fn narrow_to_odd<V: Vector>(from: Strided<f64>, to: Strided<f32>, len: usize) {
    // SAFETY: the CPU has `V`, and both rows have `len` elements.
    unsafe { map_row::<V, _, _>(from, to, len, round_to_odd) }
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
