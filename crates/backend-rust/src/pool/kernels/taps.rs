//! Lanes are neighbouring taps of one window, for long windows such as global pooling's.

use num_traits::Zero;
use polyblas_backend::{Result, Scalar};

use super::{ARGMAX, MAX, NanWatch, Output, Partial, Reduction, RowTaps, SUM, TapSteps, scalar};
use crate::pool::pass::Pass;
use crate::pool::tiles::{C, Point, Region, W};
use crate::simd::lanes::{PoolVector, index_as_lane, lane_as_index};
use crate::simd::{MAX_LANES, prefetch};

/// Planes at once, to hide the latency of each one's chain.
const PLANES: usize = 4;
/// The taps up to which reducing a vector's lanes is a noticeable part of the work.
const SHORT: usize = 512;
/// The taps that are summed in vectors before their sum joins one in `f64`, which keeps long sums accurate.
const PIECE: usize = 4096;

/// Unlike the other kernels it takes any strides for its outputs.
pub(super) unsafe fn reduce<V: PoolVector>(pass: &Pass, tile: &Region) -> Result<()> {
    let (channels, steps) = (tile.range(C), TapSteps::of(pass));

    for row in tile.with(C, channels.start..channels.start + 1).rows() {
        let taps = RowTaps::of(pass, row);
        for col in tile.range(W) {
            let (span, mut at) = (pass.axes[2].span(col), row);
            at[W] = col;
            if span.count < V::LANES {
                let window = Region { start: at, size: [1, channels.len(), 1, 1, 1] };
                // SAFETY: the caller's promise, for part of its tile.
                unsafe { scalar::reduce(pass, &window) };
                continue;
            }
            let window = Window::<V> {
                pass,
                at,
                x: taps.x,
                first: span.first,
                count: span.count,
                scale: 1.0 / (taps.divisor * span.divisor as f64),
                taps,
                steps,
            };
            // SAFETY: the caller's promise.
            unsafe {
                let mut first = window.reduce_in_groups(channels.len());
                V::enter(
                    #[inline(always)]
                    || {
                        while first + PLANES <= channels.len() {
                            window.reduce::<PLANES>(first);
                            first += PLANES;
                        }
                        for plane in first..channels.len() {
                            window.reduce::<1>(plane);
                        }
                    },
                );
            }
        }
    }
    Ok(())
}

/// One window, in all of a tile's planes.
struct Window<'a, V: PoolVector> {
    pass: &'a Pass,
    /// Its output in the first plane.
    at: Point,
    x: *const V::Scalar,
    /// Its columns, at least a vector of them. The last vector of a row overlaps the one before.
    first: usize,
    count: usize,
    scale: f64,
    taps: RowTaps<V::Scalar>,
    steps: TapSteps,
}

impl<V: PoolVector> Window<'_, V> {
    /// Reduces a window of one short row, a vector of planes at a time, whose lanes are then reduced together.
    /// Returns how many planes it has done.
    unsafe fn reduce_in_groups(&self, planes: usize) -> usize {
        let Self { pass, .. } = *self;
        let is_dense =
            pass.y.strides[C] == 1 && pass.indices.is_none_or(|indices| indices.strides[C] == 1);
        if !is_dense || self.taps.counts != [1, 1] || self.count > SHORT {
            return 0;
        }
        // SAFETY: the caller's promise. Each loop has a function, and so all the registers, to itself.
        unsafe {
            match (pass.is_max, pass.indices) {
                (false, _) => V::enter(
                    #[inline(always)]
                    || self.groups::<SUM>(planes),
                ),
                (true, None) => V::enter(
                    #[inline(always)]
                    || self.groups::<MAX>(planes),
                ),
                (true, Some(_)) => V::enter(
                    #[inline(always)]
                    || self.groups::<ARGMAX>(planes),
                ),
            }
        }
    }

    /// It stops at a group whose max may be NaN.
    #[inline(always)]
    unsafe fn groups<const R: Reduction>(&self, planes: usize) -> usize {
        let (output, stride, count) =
            (Output::<V>::at(self.pass, self.at), self.pass.x.strides[C], self.count);
        // SAFETY: the caller's promise covers these planes.
        unsafe {
            let (x, tail, scale) = (
                self.x.add(self.first),
                self.tail(count),
                V::splat(V::Scalar::from_f64(self.scale)),
            );
            for first in (0..planes / V::LANES).map(|group| group * V::LANES) {
                let x = x.offset(first as isize * stride);
                if R != ARGMAX {
                    let (result, watch) = Self::group::<R>(x, stride, count, tail);
                    // Only an index says which of two zeros came first.
                    let has_zero =
                        R == MAX && result.value.lanes()[..V::LANES].contains(&V::Scalar::zero());
                    if !has_zero && !watch.is_alarmed() {
                        output.put(first, result, scale, V::LANES);
                        continue;
                    }
                }
                match self.group_with_indices(x) {
                    Some(largest) => output.put(first, largest, scale, V::LANES),
                    None => return first,
                }
            }
        }
        planes - planes % V::LANES
    }

    /// The sum or the plain max of each of a vector of planes.
    #[inline(always)]
    unsafe fn group<const R: Reduction>(
        x: *const V::Scalar,
        stride: isize,
        count: usize,
        tail: V,
    ) -> (Partial<V, R>, NanWatch<V, R>) {
        // SAFETY: the caller's promise covers these planes.
        unsafe {
            let mut watch = NanWatch::new();
            let mut results = [Partial::<V, R> { value: V::zero(), index: V::zero() }; MAX_LANES];
            for plane in 0..V::LANES {
                let last = V::load(x.offset(plane as isize * stride).add(count - V::LANES));
                results[plane].value = if R == SUM { last.select(tail, V::zero()) } else { last };
                watch.see(last);
            }
            for vector in 0..count / V::LANES {
                Self::prefetch_group(x, stride, vector);
                let mut sum = V::zero();
                for plane in 0..V::LANES {
                    let value = V::load(x.offset(plane as isize * stride).add(vector * V::LANES));
                    results[plane] = results[plane].then(Partial { value, index: value });
                    sum = if plane == 0 { value } else { sum.add(value) };
                }
                watch.see(sum);
            }
            (reduce_lanes(results), watch)
        }
    }

    /// The max and its index in each of a vector of planes, unless one may hold a NaN.
    #[inline(always)]
    unsafe fn group_with_indices(&self, x: *const V::Scalar) -> Option<Partial<V, ARGMAX>> {
        let stride = self.pass.x.strides[C];
        // SAFETY: the caller's promise covers these planes, and vectors have an even number of lanes.
        unsafe {
            let mut watch = NanWatch::<V, MAX>::new();
            let mut results = [Partial { value: V::zero(), index: V::zero() }; MAX_LANES];
            for vector in 0..self.count / V::LANES {
                Self::prefetch_group(x, stride, vector);
            }
            for pair in 0..V::LANES / 2 {
                let maxima = self.maxima::<2>(x.offset(2 * pair as isize * stride), stride);
                [results[2 * pair], results[2 * pair + 1]] = maxima;
                watch.see(maxima[0].value.add(maxima[1].value));
            }
            let largest = reduce_lanes(results);
            (!watch.is_alarmed()).then_some(largest)
        }
    }

    /// Prefetches one vector's share of the group after the next.
    #[inline(always)]
    fn prefetch_group(x: *const V::Scalar, stride: isize, vector: usize) {
        let group = x.wrapping_offset((2 * V::LANES as isize).wrapping_mul(stride));
        for line in 0..(V::LANES * V::LANES * size_of::<V::Scalar>()).div_ceil(64) {
            prefetch(group.wrapping_add(vector * V::LANES * V::LANES).wrapping_byte_add(64 * line));
        }
    }

    /// Selects, in the last vector of a row of `len`, the lanes that no whole vector has.
    #[inline(always)]
    unsafe fn tail(&self, len: usize) -> V {
        // SAFETY: the caller has the instruction set.
        unsafe { V::mask((V::LANES - len % V::LANES) as isize, isize::MAX) }
    }

    #[inline(always)]
    unsafe fn reduce<const U: usize>(&self, plane: usize) {
        let stride = self.pass.x.strides[C];
        let x = self.x.wrapping_offset(plane as isize * stride).wrapping_add(self.first);
        let (y, y_stride) = (self.pass.y.at::<V::Scalar>(self.at), self.pass.y.strides[C]);
        // SAFETY: the caller's promise covers these planes.
        unsafe {
            if !self.pass.is_max {
                for (plane, sum) in (plane..).zip(self.sums::<U>(x, stride)) {
                    *y.offset(plane as isize * y_stride) = V::Scalar::from_f64(sum * self.scale);
                }
                return;
            }
            for (plane, best) in (plane..).zip(self.maxima::<U>(x, stride)) {
                let (value, index) = pick(&best.value.lanes()[..V::LANES], &best.index.lanes());
                *y.offset(plane as isize * y_stride) = value;
                if let Some(indices) = &self.pass.indices {
                    let mut at = self.at;
                    at[C] += plane;
                    indices.set_index(at, index as i64);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn sums<const U: usize>(&self, x: *const V::Scalar, stride: isize) -> [f64; U] {
        let mut totals = [0.0; U];
        // SAFETY: the caller's promise; each piece lies in a row of the window.
        unsafe {
            for depth in 0..self.taps.counts[0] {
                for row in 0..self.taps.counts[1] {
                    let (mut x, mut left) = (x.offset(self.steps.to_row(depth, row).0), self.count);
                    while left > 0 {
                        let len = left.min(PIECE);
                        let (tail, mut sums) = (self.tail(len), [V::zero(); U]);
                        for (plane, sum) in (0..).zip(&mut sums) {
                            *sum = V::load(x.offset(plane * stride).add(len).sub(V::LANES))
                                .select(tail, V::zero());
                        }
                        for vector in 0..len / V::LANES {
                            for (plane, sum) in (0..).zip(&mut sums) {
                                *sum = sum
                                    .add(V::load(x.offset(plane * stride).add(vector * V::LANES)));
                            }
                        }
                        for (total, sum) in totals.iter_mut().zip(sums) {
                            *total += sum.sum().into();
                        }
                        (x, left) = (x.add(len), left - len);
                    }
                }
            }
        }
        totals
    }

    #[inline(always)]
    unsafe fn maxima<const U: usize>(
        &self,
        x: *const V::Scalar,
        stride: isize,
    ) -> [Partial<V, ARGMAX>; U] {
        let (first_index, last) = (self.taps.index + self.first, self.count - V::LANES);
        // SAFETY: the caller's promise.
        unsafe {
            let (padding, tail) = (Partial::<V, ARGMAX>::padding(), self.tail(self.count));
            let (lanes, next) = (V::from_fn(index_as_lane), V::splat_index(V::LANES));
            let mut best = [Partial { value: padding, index: V::splat_index(first_index) }; U];
            for depth in 0..self.taps.counts[0] {
                for row in 0..self.taps.counts[1] {
                    let (offset, index) = self.steps.to_row(depth, row);
                    let (x, mut index) =
                        (x.offset(offset), lanes.add_indices(V::splat_index(first_index + index)));
                    let last_index = index.add_indices(V::splat_index(last));
                    for vector in 0..self.count / V::LANES {
                        for (plane, best) in (0..).zip(&mut best) {
                            *best = best.then(Partial {
                                value: V::load(x.offset(plane * stride).add(vector * V::LANES)),
                                index,
                            });
                        }
                        index = index.add_indices(next);
                    }
                    for (plane, best) in (0..).zip(&mut best) {
                        *best = best.then(Partial {
                            value: V::load(x.offset(plane * stride).add(last))
                                .select(tail, padding),
                            index: last_index,
                        });
                    }
                }
            }
            best
        }
    }
}

/// Lane `i` of the result reduces the lanes of `planes[i]`. For `ARGMAX` none may be NaN.
#[inline(always)]
fn reduce_lanes<V: PoolVector, const R: Reduction>(
    mut planes: [Partial<V, R>; MAX_LANES],
) -> Partial<V, R> {
    for pair in 0..V::LANES - 1 {
        // A queue: each result joins at the back, in a slot that has been read.
        let (first, second) = (planes[2 * pair % V::LANES], planes[(2 * pair + 1) % V::LANES]);
        let evens = Partial {
            value: first.value.evens(second.value),
            index: first.index.evens(second.index),
        };
        let odds = Partial {
            value: first.value.odds(second.value),
            index: first.index.odds(second.index),
        };
        planes[pair] = evens.with(odds).reorder();
    }
    planes[V::LANES - 2]
}

/// Picks among lanes, which are in no order: the last NaN, or else the first of the largest.
fn pick<S: Scalar>(values: &[S], indices: &[S]) -> (S, usize) {
    let lanes = values.iter().zip(indices).map(|(&value, &index)| (value, lane_as_index(index)));
    if values.iter().any(|value| value.is_nan()) {
        return lanes.filter(|lane| lane.0.is_nan()).max_by_key(|lane| lane.1).unwrap_or_default();
    }
    let largest = values
        .iter()
        .fold(S::neg_infinity(), |best, &value| if value > best { value } else { best });
    lanes
        .min_by_key(|&(value, index)| if value == largest { index } else { usize::MAX })
        .unwrap_or_default()
}
