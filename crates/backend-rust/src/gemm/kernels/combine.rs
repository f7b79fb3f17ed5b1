//! One row of C as a combination of rows of B. It serves vector-matrix and rank-1 products, which run at the speed of
//! memory.

use num_traits::{One, Zero};
use polyblas_backend::Element;

use super::{CACHE_LINE, PREFETCH_DISTANCE};
use crate::block::Strided;
use crate::level1::map_dense;
use crate::simd::{Vector, is_half, prefetch};

/// The vectors of C in flight. With eight weights, they fill 16 registers.
const VECTORS: usize = 4;

/// `c = alpha·Σ a[p]·B[p, :] + beta·c`
pub(crate) struct Combination<S> {
    pub n: usize,
    pub k: usize,
    /// Its first row.
    pub a: Strided<S>,
    /// Its rows are dense, and hold the kernel's type.
    pub b: Strided<u8>,
    pub c: *mut S,
    pub alpha: S,
    pub beta: S,
    /// Whether B comes from memory.
    pub prefetches: bool,
}

/// Takes eight rows at a time: as many streams as an 8-way cache and the hardware's prefetcher follow.
///
/// # Safety
/// The CPU must have `V`, and the operands must be valid for 1 × n × k.
pub(super) unsafe fn combine<V: Vector, E: Element>(job: &Combination<V::Scalar>) {
    // SAFETY: the caller's promise; the groups of rows add up to k.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                // Rows far apart are taken together, so that a dense B is a few long streams.
                let (spread, one) = (job.k / 8, V::Scalar::one());
                let mut beta = job.beta;
                for first in 0..spread {
                    add_rows::<V, E, 8>(job, first, spread, beta);
                    beta = one;
                }
                let mut step = 8 * spread;
                if job.k - step >= 4 {
                    add_rows::<V, E, 4>(job, step, 1, beta);
                    (step, beta) = (step + 4, one);
                }
                for step in step..job.k {
                    if !is_half::<E>() && job.alpha.is_one() && beta.is_one() {
                        let row = job.b.cast::<V::Scalar>().at(step, 0);
                        map_dense::<V, V::Scalar, true>(*job.a.at(0, step), row, job.c, job.n);
                    } else {
                        add_rows::<V, E, 1>(job, step, 1, beta);
                    }
                    beta = one;
                }
            },
        );
    }
}

/// Adds `K` rows, `spread` apart, from `step` on.
///
/// # Safety
/// As for [`combine`], and those rows must exist.
#[inline(always)]
unsafe fn add_rows<V: Vector, E: Element, const K: usize>(
    job: &Combination<V::Scalar>,
    step: usize,
    spread: usize,
    beta: V::Scalar,
) {
    // SAFETY: the caller's promise; every access ends at or before n.
    unsafe {
        let (n, c, reads_c) = (job.n, job.c, !beta.is_zero());
        let b = Strided { row_stride: job.b.offset(spread, 0), ..job.b.cast::<E>().from(step, 0) };
        let (alpha, beta, mut weights) = (V::splat(job.alpha), V::splat(beta), [V::zero(); K]);
        for (row, weight) in weights.iter_mut().enumerate() {
            *weight = V::splat(*job.a.at(0, step + row * spread));
        }
        // A row of B goes through all `$count` vectors before the next, so that their sums overlap in time.
        macro_rules! combine {
            ($count:expr, $at:expr, $load:ident, $store:ident $(, $len:expr)?) => {{
                let mut sums = [V::zero(); VECTORS];
                for (row, weight) in weights.iter().enumerate() {
                    for (vector, sum) in sums.iter_mut().enumerate().take($count) {
                        let at = $at + vector * V::LANES;
                        let value = V::$load(b.ptr.offset(row as isize * b.row_stride).add(at) $(, $len)?);
                        *sum = if row == 0 { weight.mul(value) } else { weight.mul_add(value, *sum) };
                    }
                }
                for (vector, &sum) in sums.iter().enumerate().take($count) {
                    let c = c.add($at + vector * V::LANES);
                    let value = match reads_c {
                        true => alpha.mul_add(sum, beta.mul(V::$load(c $(, $len)?))),
                        false => alpha.mul(sum),
                    };
                    value.$store(c $(, $len)?);
                }
            }};
        }
        let (run, prefetches, mut at) = (VECTORS * V::LANES, job.prefetches, 0);
        while at + run <= n {
            if K > 1 && prefetches {
                for row in 0..K {
                    for line in 0..(run * size_of::<E>()).div_ceil(CACHE_LINE) {
                        prefetch(
                            b.at(row, 0)
                                .wrapping_add(at)
                                .wrapping_byte_add(PREFETCH_DISTANCE + line * CACHE_LINE),
                        );
                    }
                }
            }
            combine!(VECTORS, at, load_as, store_as);
            at += run;
        }
        while at < n {
            let len = V::LANES.min(n - at);
            combine!(1, at, load_first_as, store_first_as, len);
            at += len;
        }
    }
}
