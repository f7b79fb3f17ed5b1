//! Inner products for up to one vector of rows, which would leave half of a tile empty.
//!
//! Each row of A takes two lanes, one for the even steps of k and one for the odd. Two neighbouring elements of a
//! column of B are broadcast together, so the tile is full, and B is still read once and in place.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use super::{Dots, TILE_ROWS};
use crate::simd::{MAX_LANES, Vector, opaque, opaque_offset};

/// The pairs of steps between two moves of the pointers.
const UNROLL: usize = 8;

/// Computes `rows` rows, at most `V::LANES`. Row `p` of the job's A holds steps `2p` and `2p + 1` of each of them in turn.
/// It does not prefetch: the hardware follows these streams better.
///
/// # Safety
/// The CPU must have `V`, and the operands must be valid for `rows` × n × k. Each row of A must be two vectors.
pub(super) unsafe fn pairs<V: Vector>(job: &Dots<V::Scalar>, rows: usize) {
    // SAFETY: the caller's promise. Columns past n repeat the last one, and are not written.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let b = job.b.cast::<V::Scalar>();
                for first in (0..job.n).step_by(TILE_ROWS) {
                    let mut cols = [std::ptr::null(); TILE_ROWS];
                    for col in 0..TILE_ROWS {
                        cols[col] = b.at(0, (first + col).min(job.n - 1)).cast_const();
                    }
                    let sums = accumulate::<V>(job, cols);
                    let mut lanes = [[V::Scalar::default(); 2 * MAX_LANES]; TILE_ROWS];
                    for col in 0..TILE_ROWS {
                        sums[col][0].store(lanes[col].as_mut_ptr());
                        sums[col][1].store(lanes[col].as_mut_ptr().add(V::LANES));
                    }
                    for (col, lanes) in (first..job.n).zip(&lanes) {
                        for row in 0..rows.min(V::LANES) {
                            let mut sum = lanes[2 * row] + lanes[2 * row + 1];
                            if job.k % 2 == 1 {
                                sum += *job.a.at(job.k / 2, 2 * row) * *b.at(job.k - 1, col);
                            }
                            job.output.write(row, col, sum);
                        }
                    }
                }
            },
        );
    }
}

/// Sums the whole pairs of steps.
///
/// # Safety
/// As for [`pairs`], with `b` the starts of columns.
#[inline(always)]
unsafe fn accumulate<V: Vector>(
    job: &Dots<V::Scalar>,
    mut b: [*const V::Scalar; TILE_ROWS],
) -> [[V; 2]; TILE_ROWS] {
    // SAFETY: the caller's promise; every load ends at or before k.
    unsafe {
        let (mut a, mut sums) = (job.a.ptr.cast_const(), [[V::zero(); 2]; TILE_ROWS]);
        macro_rules! steps {
            ($pairs:expr) => {
                for pair in 0..$pairs {
                    let from = a.add(pair * 2 * V::LANES);
                    let (low, high) = (V::load(from), V::load(from.add(V::LANES)));
                    for col in 0..TILE_ROWS {
                        let both = V::splat_pair(b[col].add(2 * pair));
                        sums[col] =
                            [both.mul_add(low, sums[col][0]), both.mul_add(high, sums[col][1])];
                    }
                }
                a = opaque(a.add($pairs * 2 * V::LANES));
                for col in &mut b {
                    *col = opaque(col.add(2 * $pairs));
                }
            };
        }
        for _ in 0..job.k / (2 * UNROLL) {
            steps!(UNROLL);
        }
        // Opaque, or the compiler unrolls this loop too, for no gain.
        for _ in 0..opaque_offset((job.k / 2 % UNROLL) as isize) {
            steps!(1);
        }
        sums
    }
}
