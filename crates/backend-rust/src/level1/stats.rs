//! Statistics in one pass. Each block is summed in vectors around a pivot, in units that keep its squares in range.
//! Only a block that holds a non-finite value is redone one element at a time.

use std::sync::OnceLock;

use num_traits::{Float, One, Zero};
use polyblas_backend::{
    Args, Element, FiniteStats, Kernel, Layout, Result, Scalar, Stats, StatsOp,
};

use super::lines::{Lines, dense_row};
use super::{FAR_BYTES, Level1, MAX_PARTS, STREAMS};
use crate::block::{CopyCode, Strided, untyped_copy};
use crate::pieces::Pieces;
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector, opaque, prefetch_l2};
use crate::workers::Shared;

/// The elements that are summed in the operand's own precision. A second look at them hits the L1 or L2 cache.
const BLOCK: usize = 8192;

/// [`sums_around`] on one instruction set.
type SumsCode<T, Scalar> = unsafe fn(Scalar, Scalar, &[T], usize) -> Sums;

pub(super) struct StatsKernels<T: Element> {
    in_place: SumsCode<T, T::Scalar>,
    /// For a block that is not dense, and then for its copy.
    widen: CopyCode,
    widened: SumsCode<T::Scalar, T::Scalar>,
}

impl<T: Element> StatsKernels<T> {
    pub fn new<V: Vector<Scalar = T::Scalar>>() -> Self {
        Self {
            in_place: sums_around::<V, T>,
            widen: untyped_copy::<V, T, T::Scalar>,
            widened: sums_around::<V, T::Scalar>,
        }
    }
}

impl<T: Element> Kernel<StatsOp, T> for Level1<T> {
    fn run(&self, args: Args<'_, StatsOp, T>) -> Result<Stats> {
        let (layout, x) = (args.op().x(), args.x().host()?);
        if let Some(len @ ..=BLOCK) = dense_row(layout) {
            // SAFETY: the view holds these elements, and holding `self` proves the instruction set.
            return Ok(unsafe { block_stats(self.stats.in_place, x.as_ptr(), len, 0) });
        }
        // SAFETY: the view is valid for its layout.
        let mut stats = unsafe {
            self.stats_of(&Lines::new(x.as_ptr(), layout, x.as_ptr().cast_mut(), layout))
        }?;
        if stats.non_finite() > 0 && layout.as_vector().is_none_or(|vector| vector.stride() < 0) {
            // The elements were visited in the order of memory, but the index is row-major.
            let (rows, cols) = (layout.rows(), layout.cols());
            let value = |index| x[[index / cols / rows, index / cols % rows, index % cols]].widen();
            stats.first_non_finite = (0..layout.count()).find(|&index| !value(index).is_finite());
        }
        Ok(stats)
    }
}

impl<T: Element> Level1<T> {
    /// # Safety
    /// The x of `lines` must be readable.
    unsafe fn stats_of(&self, lines: &Lines) -> Result<Stats> {
        let [matrices, rows, cols] = lines.axes;
        // A block is a piece of one long line, or several short ones.
        let (bands, columns) =
            (Pieces::at_most(rows.len, BLOCK / cols.len, 1), Pieces::at_most(cols.len, BLOCK, 64));
        let (per_matrix, results) =
            (bands.len() * columns.len(), [const { OnceLock::new() }; MAX_PARTS]);
        let parts = Pieces::count(matrices.len * per_matrix, MAX_PARTS, 1);
        let lead = if lines.bytes() >= FAR_BYTES { BLOCK } else { 0 };
        let (threads, lines) = (lines.threads(&self.workers), Shared(lines));
        self.workers.run(threads, parts.len(), |part| {
            let mut stats = Stats::default();
            for block in parts.get(part) {
                let (band, column) = (
                    bands.get(block % per_matrix / columns.len()),
                    columns.get(block % columns.len()),
                );
                let [x, _] = lines.get().from([block / per_matrix, band.start, column.start]);
                // SAFETY: the block lies within x, and the scratch fits it.
                stats = stats.followed_by(unsafe {
                    if band.len() == 1 && cols.x_stride == 1 {
                        block_stats(self.stats.in_place, x.ptr.cast::<T>(), column.len(), lead)
                    } else {
                        let mut scratch = Scratch::<T::Scalar>::new(BLOCK)?;
                        let dense = Strided::row_major(scratch.as_mut_ptr(), column.len());
                        (self.stats.widen)(&x, &dense.cast(), band.len(), column.len());
                        block_stats(self.stats.widened, dense.ptr, band.len() * column.len(), 0)
                    }
                });
            }
            results[part].get_or_init(|| stats);
            Ok(())
        })?;
        Ok(results
            .iter()
            .map_while(OnceLock::get)
            .copied()
            .fold(Stats::default(), Stats::followed_by))
    }
}

/// The range of a block, and the sums of its scaled distances from a pivot and of their squares.
struct Sums {
    min: f64,
    max: f64,
    distances: f64,
    squares: f64,
}

/// It prefetches `lead` elements ahead.
///
/// # Safety
/// The CPU must be able to run `sums_around`, and x must be readable for `len` elements, at least one.
unsafe fn block_stats<T: Element>(
    sums_around: SumsCode<T, T::Scalar>,
    x: *const T,
    len: usize,
    lead: usize,
) -> Stats {
    // SAFETY: x is readable for `len` elements, and nothing writes an input.
    let values = unsafe { std::slice::from_raw_parts(x, len) };
    let smallest_range = (T::Scalar::min_positive_value().sqrt() / T::Scalar::epsilon()).into();
    let first = values[0].widen();
    // A guess from a few values, which the first pass checks.
    let sample =
        values.iter().take(4).fold(0.0, |most, value| value.widen().abs().into().max(most));
    let mut scale = if sample > 0.0 { scale_for(sample) } else { T::Scalar::one() };
    let (mut pivot, share) = (first * scale, 1.0 / len as f64);
    let (mut is_scaled, mut is_centred) = (false, false);
    loop {
        // SAFETY: the CPU can run it, and `values` is not empty.
        let Sums { min, max, distances, squares } =
            unsafe { sums_around(pivot, scale, values, lead) };
        if !squares.is_finite() || max != min && (max - min) * scale.into() < smallest_range {
            if is_scaled || !(min.is_finite() && max.is_finite()) {
                break;
            }
            scale = scale_for(max.max(-min));
            (pivot, is_scaled) = (first * scale, true);
            continue;
        }
        let shift = distances * share;
        let (mean, variance) = (pivot.into() + shift, squares * share - shift * shift);
        // A pivot far from the mean makes the subtraction above cancel.
        if is_centred || shift * shift <= 8.0 * variance {
            let (deviation, unit) = (variance.max(0.0).sqrt(), 1.0 / scale.into());
            return FiniteStats::new(len, min, max, mean * unit, deviation * unit).into();
        }
        (pivot, is_centred) = (T::Scalar::from_f64(mean), true);
    }
    careful_stats(values)
}

/// The power of two that takes `magnitude` to between 1 and 4, or the nearest that is a normal `S`.
fn scale_for<S: Scalar>(magnitude: f64) -> S {
    let least = S::min_positive_value().into();
    S::from_f64(1.0 / power_of_two_below(magnitude).clamp(least, 1.0 / least))
}

fn power_of_two_below(magnitude: f64) -> f64 {
    f64::from_bits(magnitude.to_bits() >> 52 << 52)
}

/// A distance is `value·scale − pivot`.
///
/// # Safety
/// The CPU must have `V`.
unsafe fn sums_around<V: Vector, T: Element<Scalar = V::Scalar>>(
    pivot: V::Scalar,
    scale: V::Scalar,
    values: &[T],
    lead: usize,
) -> Sums {
    /// The vectors that are taken from one stream at a time.
    const RUN: usize = 2;
    // SAFETY: the CPU has `V`, and every load lies within `values` or an array of all the lanes.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let (first, minus_pivot) = (V::splat(values[0].widen()), V::splat(-pivot));
                let scales = V::splat(scale);
                let (mut min, mut max) = ([first; RUN], [first; RUN]);
                let (mut distances, mut squares) = ([V::zero(); STREAMS], [V::zero(); STREAMS]);
                let run = RUN * V::LANES;
                let gap = values.len() / (STREAMS * run) * run;
                let mut streams = [values.as_ptr(); STREAMS];
                for (index, stream) in streams.iter_mut().enumerate() {
                    *stream = stream.add(index * gap);
                }
                for _ in 0..gap / run {
                    for (index, stream) in streams.iter_mut().enumerate() {
                        // The arithmetic leaves the core no room to run ahead by itself.
                        prefetch_l2(stream.wrapping_add(lead));
                        for vector in 0..RUN {
                            let value = V::load_as(stream.add(vector * V::LANES));
                            let distance = value.mul_add(scales, minus_pivot);
                            (min[vector], max[vector]) =
                                (min[vector].lesser(value), max[vector].max(value));
                            distances[index] = distances[index].add(distance);
                            squares[index] = distance.mul_add(distance, squares[index]);
                        }
                        *stream = opaque(stream.add(run));
                    }
                }
                let mut lanes = [[V::Scalar::zero(); MAX_LANES]; 2];
                min[0].lesser(min[1]).store(lanes[0].as_mut_ptr());
                max[0].max(max[1]).store(lanes[1].as_mut_ptr());
                let (mut min, mut max) = (lanes[0][0], lanes[1][0]);
                let mut include = |low, high| {
                    (min, max) =
                        (if low < min { low } else { min }, if high > max { high } else { max })
                };
                (1..V::LANES).for_each(|lane| include(lanes[0][lane], lanes[1][lane]));
                let ([a, b, c, d], [e, f, g, h]) = (distances, squares);
                let (mut distances, mut squares) =
                    (a.add(b).add(c.add(d)).sum(), e.add(f).add(g.add(h)).sum());
                for value in values[STREAMS * gap..].iter().map(|value| value.widen()) {
                    include(value, value);
                    let distance = value * scale - pivot;
                    (distances, squares) = (distances + distance, squares + distance * distance);
                }
                Sums {
                    min: min.into(),
                    max: max.into(),
                    distances: distances.into(),
                    squares: squares.into(),
                }
            },
        )
    }
}

/// Takes any values, at a few nanoseconds each.
#[cold]
fn careful_stats<T: Element>(values: &[T]) -> Stats {
    let values = values.iter().map(|value| -> f64 { value.widen().into() });
    let (mut stats, mut min, mut max) = (Stats::default(), f64::MAX, f64::MIN);
    for (index, value) in values.clone().enumerate() {
        if value.is_finite() {
            (min, max) = (min.min(value), max.max(value));
            continue;
        }
        stats.first_non_finite.get_or_insert(index);
        stats.nan += usize::from(value.is_nan());
        stats.positive_infinity += usize::from(value > 0.0);
        stats.negative_infinity += usize::from(value < 0.0);
    }
    let count = values.len() - stats.non_finite();
    if count > 0 {
        // In units of the largest value's power of two, no sum or square leaves the range of f64.
        let unit = power_of_two_below(max.max(-min)).max(f64::MIN_POSITIVE);
        let scaled = values.filter(|value| value.is_finite()).map(|value| value / unit);
        let rough_mean = scaled.clone().sum::<f64>() / count as f64;
        let (distances, squares) =
            scaled.map(|value| value - rough_mean).fold((0.0, 0.0), |(sum, squares), distance| {
                (sum + distance, squares + distance * distance)
            });
        let shift = distances / count as f64;
        let deviation = (squares / count as f64 - shift * shift).max(0.0).sqrt();
        stats.finite =
            Some(FiniteStats::new(count, min, max, (rough_mean + shift) * unit, deviation * unit));
    }
    stats
}
