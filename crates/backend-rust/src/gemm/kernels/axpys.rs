//! Each row of C as a combination of rows of B, with the weights held in registers. It serves one row, and very short
//! sums, for which setting up a tile would take longer than its arithmetic.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use num_traits::{One, Zero};
use polyblas_backend::{Element, Scalar};

use super::{CACHE_LINE, Operands};
use crate::block::Strided;
use crate::simd::{Vector, is_half, opaque, opaque_offset, prefetch};

/// The vectors of C in flight. With eight weights, they fill 16 registers.
const VECTORS: usize = 4;

/// Takes eight rows of B at a time: as many streams as an 8-way cache and the hardware's prefetcher follow.
///
/// # Safety
/// The CPU must have `V`, and the operands must be valid for m × n × k, with dense rows in B and C, and k > 0.
pub(super) unsafe fn axpys<V: Vector, E: Element>(job: &Operands) {
    // Rows far apart are taken together, so that a dense B is a few long streams.
    let spread = job.k / 8;
    for row in 0..job.m {
        let (mut beta, mut step) = (job.beta, 8 * spread);
        // SAFETY: the row exists, and the groups of steps add up to k.
        unsafe {
            for first in 0..spread {
                add_rows::<V, E, 8>(job, row, first, spread, beta);
                beta = 1.0;
            }
            while step < job.k {
                step += match job.k - step {
                    _ if const { is_half::<E>() || !V::IS_NATIVE } => {
                        add_rows::<V, E, 1>(job, row, step, 1, beta)
                    }
                    1 => add_rows::<V, E, 1>(job, row, step, 1, beta),
                    2 => add_rows::<V, V::Scalar, 2>(job, row, step, 1, beta),
                    3 => add_rows::<V, V::Scalar, 3>(job, row, step, 1, beta),
                    _ => add_rows::<V, V::Scalar, 4>(job, row, step, 1, beta),
                };
                beta = 1.0;
            }
        }
    }
}

/// Adds `K` rows of B, `spread` apart from `step` on, to `beta` times one row of C. Returns `K`.
///
/// # Safety
/// As for [`axpys`], and those rows must exist.
#[inline(always)]
unsafe fn add_rows<V: Vector, E: Element, const K: usize>(
    job: &Operands,
    row: usize,
    step: usize,
    spread: usize,
    beta: f64,
) -> usize {
    // SAFETY: every access ends at or before n.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let [alpha, beta] = [V::Scalar::from_f64(job.alpha), V::Scalar::from_f64(beta)];
                let (scales, reads_c) = (!alpha.is_one(), !beta.is_zero());
                let (alpha, beta) = (V::splat(alpha), V::splat(beta));
                let (a, b): (Strided<V::Scalar>, Strided<E>) = (job.a.cast(), job.b.cast());
                let (mut weights, mut rows) = ([V::zero(); K], [std::ptr::null(); K]);
                for index in 0..K {
                    weights[index] = V::splat(*a.at(row, step + index * spread));
                    rows[index] = b.at(step + index * spread, 0).cast_const();
                }
                let mut c = job.c.cast::<V::Scalar>().at(row, 0);
                // A row of B goes through all `$count` vectors before the next, so that their sums overlap in time.
                macro_rules! combine {
                    ($count:expr, $cols:expr, $load:ident, $store:ident $(, $len:expr)?) => {{
                        let mut sums = [V::zero(); $count];
                        for index in 0..K {
                            for vector in 0..$count {
                                let value = V::$load(rows[index].add(vector * V::LANES) $(, $len)?);
                                sums[vector] = match index {
                                    0 => weights[0].mul(value),
                                    _ => weights[index].mul_add(value, sums[vector]),
                                };
                            }
                            rows[index] = opaque(rows[index].add($cols));
                        }
                        if scales {
                            for vector in 0..$count {
                                sums[vector] = sums[vector].mul(alpha);
                            }
                        }
                        if reads_c {
                            for vector in 0..$count {
                                sums[vector] = V::$load(c.add(vector * V::LANES) $(, $len)?).mul_add(beta, sums[vector]);
                            }
                        }
                        for vector in 0..$count {
                            sums[vector].$store(c.add(vector * V::LANES) $(, $len)?);
                        }
                        c = opaque(c.add($cols)).cast_mut();
                    }};
                }
                let (run, lead) = (VECTORS * V::LANES, job.lead);
                for _ in 0..job.n / run {
                    if const { K == 8 }
                        && let Some(lead) = lead
                    {
                        for index in 0..K {
                            for line in 0..(run * size_of::<E>()).div_ceil(CACHE_LINE) {
                                prefetch(
                                    rows[index]
                                        .wrapping_byte_offset(lead)
                                        .wrapping_byte_add(line * CACHE_LINE),
                                );
                            }
                        }
                    }
                    combine!(VECTORS, run, load_as, store_as);
                }
                let mut left = job.n % run;
                while left != 0 {
                    let len = V::LANES.min(left);
                    combine!(1, len, load_first_as, store_first_as, len);
                    left = opaque_offset((left - len) as isize) as usize;
                }
            },
        );
    }
    K
}
