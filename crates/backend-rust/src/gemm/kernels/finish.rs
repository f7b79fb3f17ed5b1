//! The bias and the activation, applied to a block that has just been summed.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use crate::activation::{Activation, activate};
use crate::block::Strided;
use crate::simd::Vector;

/// The vectors that are finished together.
const UNROLL: usize = 4;

/// `C = activation(sums + bias)`
pub(crate) struct Finish {
    pub rows: usize,
    pub cols: usize,
    /// Both have dense rows. They are one matrix, or do not overlap.
    pub sums: Strided<u8>,
    pub c: Strided<u8>,
    /// A matrix like C. Along a row, its stride is 0 or 1.
    pub bias: Option<Strided<u8>>,
    pub activation: Activation,
}

/// # Safety
/// The CPU must have `V`. The matrices must hold its scalar, and be valid for the block.
pub(crate) unsafe fn finish<V: Vector>(job: &Finish) {
    // SAFETY: whole vectors end at or before `cols`, and tails cover what they leave.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let Finish { rows, cols, activation, .. } = *job;
                // Adding it changes no value, and no sign.
                let minus_zero = -V::Scalar::default();
                for row in 0..rows {
                    let sums = job.sums.cast::<V::Scalar>().at(row, 0);
                    let c = job.c.cast::<V::Scalar>().at(row, 0);
                    let (of_row, of_cols) = match job.bias.map(Strided::cast::<V::Scalar>) {
                        Some(bias) if bias.col_stride == 0 => (*bias.at(row, 0), None),
                        Some(bias) => (minus_zero, Some(bias.at(row, 0))),
                        None => (minus_zero, None),
                    };
                    let (of_row, mut col) = (V::splat(of_row), 0);
                    while col < cols {
                        let (mut values, left) = ([of_row; UNROLL], cols - col);
                        if let Some(bias) = of_cols {
                            values = load(bias.add(col), left);
                        }
                        let sums = load::<V>(sums.add(col), left);
                        for vector in 0..UNROLL {
                            values[vector] = sums[vector].add(values[vector]);
                        }
                        activate(activation, &mut values);
                        store(values, c.add(col), left);
                        col += UNROLL * V::LANES;
                    }
                }
            },
        );
    }
}

/// # Safety
/// The CPU must have `V`, and `len` elements must be readable. No more are read.
#[inline(always)]
unsafe fn load<V: Vector>(from: *const V::Scalar, len: usize) -> [V; UNROLL] {
    // SAFETY: each vector, or its tail, ends at or before `len`.
    unsafe {
        let mut vectors = [V::zero(); UNROLL];
        for vector in 0..UNROLL {
            let at = vector * V::LANES;
            if len >= at + V::LANES {
                vectors[vector] = V::load(from.add(at));
            } else if len > at {
                vectors[vector] = V::load_tail(from.add(at), V::tail(len - at));
            }
        }
        vectors
    }
}

/// # Safety
/// `len` elements must be writable. No more are written.
#[inline(always)]
unsafe fn store<V: Vector>(vectors: [V; UNROLL], to: *mut V::Scalar, len: usize) {
    for vector in 0..UNROLL {
        let at = vector * V::LANES;
        // SAFETY: the vector, or its tail, ends at or before `len`.
        unsafe {
            if len >= at + V::LANES {
                vectors[vector].store(to.add(at));
            } else if len > at {
                vectors[vector].store_tail(to.add(at), V::tail(len - at));
            }
        }
    }
}
