//! How kernels load B and multiply it. Each kernel is written once over this trait.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Element, bf16};

use crate::block::{Strided, copy_block};
use crate::simd::Vector;
use crate::simd::bf16_pairs::Bf16Pairs;

pub(super) type ScalarOf<F> = <<F as Factors>::Vector as Vector>::Scalar;

/// The operand types of a kernel. A always arrives in lanes, which hold one step of k or a pair of steps.
///
/// Every function needs the CPU to have what [`Self::enter`] enables, and the elements that it names to be readable.
pub(super) trait Factors: 'static {
    type Vector: Vector;
    /// What B holds.
    type Stored: Element;
    /// How many of those go into one lane, along k.
    const PER_LANE: usize = 1;

    /// As [`Vector::enter`].
    #[inline(always)]
    unsafe fn enter(body: impl FnOnce()) {
        // SAFETY: the CPU has the vector.
        unsafe { Self::Vector::enter(body) }
    }

    /// `LANES` columns of `PER_LANE` dense rows. `spare` is how many registers the tile leaves free.
    #[inline(always)]
    unsafe fn load_row(
        from: *const Self::Stored,
        _row_stride: isize,
        spare: usize,
    ) -> Self::Vector {
        // SAFETY: `LANES` elements of the one row are readable.
        unsafe { Self::load_column(from, spare) }
    }

    /// `LANES·PER_LANE` steps of a dense column.
    #[inline(always)]
    unsafe fn load_column(from: *const Self::Stored, spare: usize) -> Self::Vector {
        // SAFETY: `LANES` elements are readable, and the cast is to the type that they have.
        unsafe {
            match const { matches!(Self::Stored::FLOAT, Float::Bf16) } && spare > 0 {
                true => Self::Vector::shuffle_bf16(from.cast()),
                false => Self::Vector::load_as(from),
            }
        }
    }

    /// Fewer steps, followed by zeros.
    #[inline(always)]
    unsafe fn load_column_end(from: *const Self::Stored, len: usize) -> Self::Vector {
        // SAFETY: `len` elements are readable.
        unsafe { Self::Vector::load_first_as(from, len) }
    }

    #[inline(always)]
    unsafe fn mul_add(a: Self::Vector, b: Self::Vector, sums: Self::Vector) -> Self::Vector {
        a.mul_add(b, sums)
    }
}

/// B holds the scalar type, or halves that are widened in registers.
pub(super) struct Widened<V, E>(PhantomData<(V, E)>);

impl<V: Vector, E: Element> Factors for Widened<V, E> {
    type Vector = V;
    type Stored = E;
}

/// B holds pairs of bf16 that [`pack_pairs`] has made, typed as `f32`.
pub(super) struct PackedPairs<P>(PhantomData<P>);

/// B holds bf16, which are paired in registers.
pub(super) struct LoosePairs<P>(PhantomData<P>);

macro_rules! multiplies_pairs {
    () => {
        type Vector = P::Vector;

        #[inline(always)]
        unsafe fn enter(body: impl FnOnce()) {
            // SAFETY: the CPU has the extension.
            unsafe { P::enter(body) }
        }

        #[inline(always)]
        unsafe fn mul_add(a: P::Vector, b: P::Vector, sums: P::Vector) -> P::Vector {
            // SAFETY: the CPU has the extension.
            unsafe { P::dot(a, b, sums) }
        }
    };
}

impl<P: Bf16Pairs> Factors for PackedPairs<P> {
    type Stored = f32;
    multiplies_pairs!();
}

impl<P: Bf16Pairs> Factors for LoosePairs<P> {
    type Stored = bf16;
    const PER_LANE: usize = 2;
    multiplies_pairs!();

    #[inline(always)]
    unsafe fn load_row(from: *const bf16, row_stride: isize, _: usize) -> P::Vector {
        // SAFETY: `LANES` elements of both rows are readable.
        unsafe { P::interleave(from, from.offset(row_stride)) }
    }

    #[inline(always)]
    unsafe fn load_column(from: *const bf16, _: usize) -> P::Vector {
        // SAFETY: two halves for each lane are readable.
        unsafe { P::load(from, 2 * P::Vector::LANES) }
    }

    #[inline(always)]
    unsafe fn load_column_end(from: *const bf16, len: usize) -> P::Vector {
        // SAFETY: `len` halves are readable.
        unsafe { P::load(from, len) }
    }
}

/// Packs rows `2p` and `2p + 1` of `rows` × `cols` bf16 into row `p` of `to`. An odd last row is paired with zeros.
///
/// # Safety
/// The CPU must have `P`. `from` must be readable, and `to` writable over half as many rows, rounded up.
pub(super) unsafe fn pack_pairs<P: Bf16Pairs>(
    from: &Strided<u8>,
    to: &Strided<u8>,
    rows: usize,
    cols: usize,
) {
    /// The side of the squares of pairs that pass through the stack to be transposed.
    const SIDE: usize = 64;
    let (from, to) = (from.cast::<bf16>(), to.cast::<f32>());
    let is_along_rows = from.col_stride == 1;
    // SAFETY: each square lies within both matrices and fits the array, which is written before it is read.
    unsafe {
        if if is_along_rows { to.col_stride == 1 } else { to.row_stride == 1 } {
            return pair_up::<P>(from, to, rows, cols);
        }
        let mut square = MaybeUninit::<[f32; SIDE * SIDE]>::uninit();
        let square = Strided::row_major(square.as_mut_ptr().cast::<f32>(), SIDE);
        let square = if is_along_rows { square } else { square.t() };
        for col in (0..cols).step_by(SIDE) {
            for row in (0..rows).step_by(2 * SIDE) {
                let (rows, cols) = ((rows - row).min(2 * SIDE), (cols - col).min(SIDE));
                pair_up::<P>(from.from(row, col), square, rows, cols);
                let to = to.from(row / 2, col);
                copy_block::<P::Vector, f32, f32>(&square, &to, rows.div_ceil(2), cols);
            }
        }
    }
}

/// # Safety
/// As for [`pack_pairs`]. `to` must have dense rows if `from` has, and otherwise dense columns.
unsafe fn pair_up<P: Bf16Pairs>(from: Strided<bf16>, to: Strided<f32>, rows: usize, cols: usize) {
    let lanes = P::Vector::LANES;
    // SAFETY: vectors cover only whole pairs of rows and whole vectors of columns, or a column up to its end. The
    // elements that they leave are paired one by one.
    unsafe {
        P::enter(
            #[inline(always)]
            move || {
                if from.col_stride != 1 && from.row_stride == 1 {
                    for col in 0..cols {
                        for row in (0..rows).step_by(2 * lanes) {
                            let len = (rows - row).min(2 * lanes);
                            let pairs = P::load(from.at(row, col), len);
                            pairs.store_first_as(to.at(row / 2, col), len.div_ceil(2));
                        }
                    }
                    return;
                }
                for row in (0..rows).step_by(2) {
                    let (is_whole, mut col) = (row + 1 < rows, 0);
                    while is_whole && from.col_stride == 1 && col + lanes <= cols {
                        P::interleave(from.at(row, col), from.at(row + 1, col))
                            .store(to.at(row / 2, col));
                        col += lanes;
                    }
                    for col in col..cols {
                        let second = if is_whole { *from.at(row + 1, col) } else { bf16::ZERO };
                        *to.at(row / 2, col).cast() = [*from.at(row, col), second];
                    }
                }
            },
        );
    }
}
