//! Inner products of a few rows of A with many columns of B, where both are dense along k. B is read once, in place.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use polyblas_backend::Scalar;

use super::factors::{Factors, ScalarOf};
use super::tile::{Scaling, pinned, row_starts, spare};
use super::{CACHE_LINE, Operands};
use crate::block::Strided;
use crate::simd::{MAX_LANES, Vector, opaque, opaque_offset, prefetch};

/// The most sums that a tile has, as a multiple of four.
const MAX_SUMS: usize = 28;

/// Runs `$body` for each tile of `$cols` columns, with its first column, the distance between its columns, and how many it
/// has. Columns far apart are taken together, so that a dense B is a few long streams.
macro_rules! for_each_tile {
    ($job:ident, $cols:ident, |$first:ident, $spread:ident, $count:ident| $body:block) => {
        let (whole, rest) = ($job.n / $cols, $job.n % $cols);
        for tile in 0..whole + usize::from(rest != 0) {
            // Read anew for each tile: what the compiler would prepare for all of them costs registers.
            let $job = &*opaque($job);
            let ($first, $spread, $count) =
                if tile < whole { (tile, whole, $cols) } else { (whole * $cols, 1, rest) };
            $body
        }
    };
}

/// The starts of `count` columns that are `spread` apart. Any further ones repeat the last.
#[inline(always)]
fn columns<E, const COLS: usize>(
    b: Strided<E>,
    first: usize,
    spread: usize,
    count: usize,
) -> [*const E; COLS] {
    let columns = Strided { row_stride: b.offset(0, spread), ..b.from(0, first) };
    if count == COLS { row_starts(columns, COLS) } else { row_starts(columns, count) }
}

/// Stores `alpha·sum + beta·C` to one element.
///
/// # Safety
/// It must be an element of C.
#[inline(always)]
unsafe fn write<S: Scalar>(to: *mut S, sum: S, scaling: &Scaling<S>, has_beta: bool) {
    let scaled = scaling.alpha * sum;
    // SAFETY: C is writable, and is read only if beta is not zero.
    unsafe { *to = if has_beta { scaled + scaling.beta * *to } else { scaled } };
}

/// Computes m = `ROWS` rows, `COLS` columns at a time. Each sum is formed alike for every `ROWS` and `COLS`.
///
/// # Safety
/// The CPU must have what `F` needs, and the operands must be valid for m × n × k, and dense along k.
pub(super) unsafe fn dots<F: Factors, const ROWS: usize, const COLS: usize>(job: &Operands) {
    // SAFETY: every column is one of B's, and the padding of the totals is never written to C.
    unsafe {
        F::enter(
            #[inline(always)]
            move || {
                let scaling = Scaling::of_f64(job.alpha, job.beta);
                for_each_tile!(job, COLS, |first, spread, count| {
                    let sums = accumulate::<F, ROWS, COLS>(
                        job,
                        columns(job.b.cast(), first, spread, count),
                    );
                    let mut totals = [[ScalarOf::<F>::default(); 4]; MAX_SUMS / 4];
                    for quad in 0..(ROWS * COLS).div_ceil(4) {
                        let mut four = [F::Vector::zero(); 4];
                        for lane in 0..4 {
                            let index = (4 * quad + lane).min(ROWS * COLS - 1);
                            four[lane] = sums[index / ROWS][index % ROWS];
                        }
                        totals[quad] = Vector::sums(four);
                    }
                    let (c, scaling) = (job.c.cast::<ScalarOf<F>>(), &*opaque(&raw const scaling));
                    let (mut from, mut to) =
                        (opaque(totals.as_ptr().cast::<ScalarOf<F>>()), c.at(0, first));
                    macro_rules! write_columns {
                        ($has_beta:literal) => {
                            for _ in 0..count {
                                for row in 0..ROWS {
                                    write(
                                        to.offset(row as isize * c.row_stride),
                                        *from.add(row),
                                        scaling,
                                        $has_beta,
                                    );
                                }
                                (from, to) = (
                                    from.add(ROWS),
                                    opaque(to.wrapping_offset(c.offset(0, spread))).cast_mut(),
                                );
                            }
                        };
                    }
                    if scaling.has_beta { write_columns!(true) } else { write_columns!(false) }
                });
            },
        );
    }
}

/// A step that reads a whole cache line of each column is long enough as it is.
const fn is_unrolled<F: Factors>() -> bool {
    F::Vector::LANES * F::PER_LANE * size_of::<F::Stored>() < CACHE_LINE
}

/// # Safety
/// As for [`dots`], with `b` the starts of columns.
#[inline(always)]
unsafe fn accumulate<F: Factors, const ROWS: usize, const COLS: usize>(
    job: &Operands,
    mut b: [*const F::Stored; COLS],
) -> [[F::Vector; ROWS]; COLS] {
    let (lanes, steps) = (F::Vector::LANES, F::Vector::LANES * F::PER_LANE);
    let spare = const { spare::<F::Vector>(ROWS, COLS) };
    // Pointers move once for this many vectors.
    let unroll = if ROWS * COLS <= 12 { 4 } else { 2 };
    // SAFETY: the CPU has what `F` needs, and every load ends at or before k.
    unsafe {
        let mut a = row_starts::<ScalarOf<F>, ROWS>(job.a.cast(), ROWS);
        let mut sums = [[F::Vector::zero(); ROWS]; COLS];
        macro_rules! step {
            (|$row:ident| $load_a:expr, |$col:ident| $load_b:expr) => {
                // The shorter side is held in registers.
                if const { ROWS <= COLS } {
                    let mut held = [F::Vector::zero(); ROWS];
                    for $row in 0..ROWS {
                        held[$row] = $load_a;
                    }
                    for $col in 0..COLS {
                        let value = $load_b;
                        for row in 0..ROWS {
                            sums[$col][row] = pinned::<_, ROWS, COLS>(F::mul_add(
                                held[row],
                                value,
                                sums[$col][row],
                            ));
                        }
                    }
                } else {
                    let mut held = [F::Vector::zero(); COLS];
                    for $col in 0..COLS {
                        held[$col] = $load_b;
                    }
                    for $row in 0..ROWS {
                        let value = $load_a;
                        for col in 0..COLS {
                            sums[col][$row] = pinned::<_, ROWS, COLS>(F::mul_add(
                                value,
                                held[col],
                                sums[col][$row],
                            ));
                        }
                    }
                }
            };
        }
        macro_rules! vectors {
            ($($vector:literal)*) => {$(
                let vector: usize = $vector;
                step!(
                    |row| F::Vector::load(a[row].add(vector * lanes)),
                    |col| F::load_column(b[col].add(vector * steps), spare)
                );
            )*};
        }
        let mut left = job.k;
        while const { is_unrolled::<F>() } && left >= unroll * steps {
            if let Some(lead) = job.lead {
                for start in b {
                    let ahead = opaque(start.wrapping_byte_offset(lead));
                    for line in 0..(unroll * steps * size_of::<F::Stored>()).div_ceil(CACHE_LINE) {
                        prefetch(ahead.wrapping_byte_add(line * CACHE_LINE));
                    }
                }
            }
            vectors!(0 1);
            if const { ROWS * COLS <= 12 } {
                vectors!(2 3);
            }
            for row in 0..ROWS {
                a[row] = opaque(a[row].wrapping_add(unroll * lanes));
            }
            for col in 0..COLS {
                b[col] = opaque(b[col].wrapping_add(unroll * steps));
            }
            left -= unroll * steps;
        }
        // One index is cheaper than moving every pointer, for a few steps or for long ones.
        let (mut lane, end, left) = (0, left / steps * lanes, left % steps);
        let lead = job.lead.map_or(0, |lead| lead / size_of::<F::Stored>() as isize);
        while lane != end {
            if const { !is_unrolled::<F>() } && opaque_offset(lead) != 0 {
                let ahead = opaque_offset(lead.wrapping_add((lane * F::PER_LANE) as isize));
                for start in b {
                    prefetch(start.wrapping_offset(ahead));
                }
            }
            step!(|row| F::Vector::load(a[row].add(lane)), |col| {
                F::load_column(b[col].add(lane * F::PER_LANE), spare)
            });
            // Opaque, or the compiler unrolls this loop too, for no gain.
            lane = opaque_offset((lane + lanes) as isize) as usize;
        }
        if left > 0 {
            let tail = F::Vector::tail(left.div_ceil(F::PER_LANE));
            step!(|row| F::Vector::load_tail(a[row].add(lane), tail), |col| {
                F::load_column_end(b[col].add(lane * F::PER_LANE), left)
            });
        }
        sums
    }
}

/// Inner products for more rows than [`dots`] can hold: up to `VECTORS·LANES / STEPS`.
///
/// A is copied so that each of its rows takes `STEPS` lanes, one for each of so many steps of k. As many neighbours in a
/// column of B are broadcast together, so the tile is full. It does not prefetch: the hardware follows these streams better.
///
/// # Safety
/// The CPU must have `V`, and the operands must hold its scalar and be valid for m × n × k. The scratch must have
/// `VECTORS` vectors for every `STEPS` steps.
pub(super) unsafe fn interleaved<
    V: Vector,
    const STEPS: usize,
    const VECTORS: usize,
    const COLS: usize,
>(
    job: &Operands,
) {
    const { assert!(matches!(STEPS, 1 | 2 | 4) && VECTORS <= 4) };
    const UNROLL: usize = 4;
    let (width, runs) = (VECTORS * V::LANES, job.k / STEPS);
    // SAFETY: the runs end at or before k and fit the scratch, and every column is one of B's.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let (source, scratch) =
                    (job.a.cast::<V::Scalar>(), job.scratch.cast::<V::Scalar>());
                // Unused lanes repeat the last row: what an earlier call left there could be slow to multiply.
                for row in 0..width / STEPS {
                    let from = source.at(row.min(job.m - 1), 0).cast::<[V::Scalar; STEPS]>();
                    for run in 0..runs {
                        *scratch.add(run * width + row * STEPS).cast() = *opaque(from.add(run));
                    }
                }
                for_each_tile!(job, COLS, |first, spread, count| {
                    let mut a = scratch.cast_const();
                    let mut b = columns::<V::Scalar, COLS>(job.b.cast(), first, spread, count);
                    let mut sums = [[V::zero(); VECTORS]; COLS];
                    macro_rules! runs {
                        ($($run:literal)*) => {
                            let count = [$($run),*].len();
                            $({
                                let run: usize = $run;
                                let mut rows = [V::zero(); VECTORS];
                                for vector in 0..VECTORS {
                                    rows[vector] = V::load(a.add(run * width + vector * V::LANES));
                                }
                                for col in 0..COLS {
                                    let from = b[col].add(run * STEPS);
                                    let steps = match STEPS {
                                        1 => V::splat(*from),
                                        2 => V::splat_pair(from),
                                        _ => V::splat_quad(from),
                                    };
                                    for vector in 0..VECTORS {
                                        sums[col][vector] =
                                            pinned::<V, VECTORS, COLS>(steps.mul_add(rows[vector], sums[col][vector]));
                                    }
                                }
                            })*
                            a = opaque(a.add(count * width));
                            for col in 0..COLS {
                                b[col] = opaque(b[col].add(count * STEPS));
                            }
                        };
                    }
                    for _ in 0..runs / UNROLL {
                        runs!(0 1 2 3);
                    }
                    // Opaque, or the compiler unrolls this loop too, for no gain.
                    for _ in 0..opaque_offset((runs % UNROLL) as isize) {
                        runs!(0);
                    }
                    let mut lanes = [[V::Scalar::default(); 4 * MAX_LANES]; COLS];
                    for col in 0..COLS {
                        for vector in 0..VECTORS {
                            sums[col][vector].store(lanes[col].as_mut_ptr().add(vector * V::LANES));
                        }
                    }
                    write_interleaved::<V::Scalar, STEPS>(job, &lanes[..count], first, spread);
                });
            },
        );
    }
}

/// Adds up the lanes of each row, and the steps that fill no run, and writes the columns.
///
/// # Safety
/// As for [`interleaved`].
#[inline(never)]
unsafe fn write_interleaved<S: Scalar, const STEPS: usize>(
    job: &Operands,
    columns: &[[S; 4 * MAX_LANES]],
    first: usize,
    spread: usize,
) {
    let (a, b, c) = (job.a.cast::<S>(), job.b.cast::<S>(), job.c.cast::<S>());
    let scaling = Scaling::of_f64(job.alpha, job.beta);
    for (index, lanes) in columns.iter().enumerate() {
        let col = first + index * spread;
        for (row, run) in lanes.as_chunks::<STEPS>().0.iter().take(job.m).enumerate() {
            let mut sum = run[1..].iter().fold(run[0], |sum, &lane| sum + lane);
            // SAFETY: the row, the steps and the column are all within the product.
            unsafe {
                for step in job.k - job.k % STEPS..job.k {
                    sum += *a.at(row, step) * *b.at(step, col);
                }
                write(c.at(row, col), sum, &scaling, scaling.has_beta);
            }
        }
    }
}
