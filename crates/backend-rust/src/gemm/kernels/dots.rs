//! Inner products of a few rows of A with many columns of B, where both are dense along k. Nothing is transposed.

use polyblas_backend::Element;

use super::{CACHE_LINE, Output};
use crate::block::Strided;
use crate::simd::{Vector, opaque, prefetch};

/// The most rows that one call takes.
pub(crate) const DOT_ROWS: usize = 4;

/// The vectors of each row that are taken between two moves of the pointers.
const UNROLL: usize = 4;

/// A product of at most [`DOT_ROWS`] rows.
pub(crate) struct Dots<S> {
    pub n: usize,
    pub k: usize,
    /// Its rows are dense.
    pub a: Strided<S>,
    /// Its columns are dense, and hold the kernel's type.
    pub b: Strided<u8>,
    pub output: Output<S>,
    /// How many bytes ahead to prefetch in each column of B, if it comes from afar.
    pub lead: Option<isize>,
}

/// Computes `ROWS` rows, `COLS` columns at a time. Each sum is formed alike for every `ROWS` and `COLS`.
///
/// # Safety
/// The CPU must have `V`, and the operands must be valid for `ROWS` × n × k.
pub(super) unsafe fn dots<V: Vector, E: Element, const ROWS: usize, const COLS: usize>(
    job: &Dots<V::Scalar>,
) {
    // SAFETY: the caller's promise. Columns past n repeat the last one, and are not written.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                // Columns far apart are taken together, so that a dense B is a few long streams.
                let spread = job.n.div_ceil(COLS);
                for first in 0..spread {
                    let mut b = [std::ptr::null(); COLS];
                    for (col, start) in b.iter_mut().enumerate() {
                        *start = job
                            .b
                            .cast::<E>()
                            .at(0, (first + col * spread).min(job.n - 1))
                            .cast_const();
                    }
                    let sums = accumulate::<V, E, ROWS, COLS>(job, b);
                    let mut totals = [[V::Scalar::default(); COLS]; ROWS];
                    for row in 0..ROWS {
                        for col in 0..COLS {
                            totals[row][col] = sums[row][col].sum();
                        }
                    }
                    for (row, totals) in totals.iter().enumerate() {
                        for (index, &total) in totals.iter().enumerate() {
                            let col = first + index * spread;
                            if col < job.n {
                                job.output.write(row, col, total);
                            }
                        }
                    }
                }
            },
        );
    }
}

/// # Safety
/// As for [`dots`], with `b` the starts of columns.
#[inline(always)]
unsafe fn accumulate<V: Vector, E: Element, const ROWS: usize, const COLS: usize>(
    job: &Dots<V::Scalar>,
    mut b: [*const E; COLS],
) -> [[V; COLS]; ROWS] {
    // SAFETY: the caller's promise; every load ends at or before k.
    unsafe {
        let (mut a, mut sums) = ([job.a.ptr.cast_const(); ROWS], [[V::zero(); COLS]; ROWS]);
        for row in 1..ROWS {
            a[row] = a[row - 1].wrapping_offset(job.a.row_stride);
        }
        macro_rules! advance {
            ($by:expr) => {
                for row in &mut a {
                    *row = opaque(row.wrapping_add($by));
                }
                for col in &mut b {
                    *col = opaque(col.wrapping_add($by));
                }
            };
        }
        macro_rules! step {
            ($at:expr, |$address:ident| $load:expr) => {
                // The shorter side is held in registers.
                if ROWS < COLS {
                    let mut a_rows = [V::zero(); ROWS];
                    for (row, value) in a_rows.iter_mut().enumerate() {
                        let $address = a[row].add($at);
                        *value = $load;
                    }
                    for col in 0..COLS {
                        let $address = b[col].add($at);
                        let b_col = $load;
                        for row in 0..ROWS {
                            sums[row][col] = a_rows[row].mul_add(b_col, sums[row][col]);
                        }
                    }
                } else {
                    let mut b_cols = [V::zero(); COLS];
                    for (col, value) in b_cols.iter_mut().enumerate() {
                        let $address = b[col].add($at);
                        *value = $load;
                    }
                    for row in 0..ROWS {
                        let $address = a[row].add($at);
                        let a_row = $load;
                        for col in 0..COLS {
                            sums[row][col] = a_row.mul_add(b_cols[col], sums[row][col]);
                        }
                    }
                }
            };
        }
        let (run, mut left) = (UNROLL * V::LANES, job.k);
        while left >= run {
            if let Some(lead) = job.lead {
                for start in b {
                    let ahead = opaque(start.wrapping_byte_offset(lead));
                    for line in 0..(run * size_of::<E>()).div_ceil(CACHE_LINE) {
                        prefetch(ahead.wrapping_byte_add(line * CACHE_LINE));
                    }
                }
            }
            for vector in 0..UNROLL {
                step!(vector * V::LANES, |address| V::load_as(address));
            }
            advance!(run);
            left -= run;
        }
        while left >= V::LANES {
            step!(0, |address| V::load_as(address));
            advance!(V::LANES);
            left -= V::LANES;
        }
        if left > 0 {
            step!(0, |address| V::load_first_as(address, left));
        }
        sums
    }
}
