//! Lanes are neighbouring outputs of a row, for any window. It suits long rows: their ends are left to scalar code.

use std::ops::Range;

use polyblas_backend::Scalar;

use super::{MAX, NanWatch, Output, Partial, Reduction, RowTaps, TapSteps, Walk, scalar};
use crate::pool::pass::Pass;
use crate::pool::tiles::{Region, W};
use crate::simd::lanes::{PoolVector, index_as_lane};

/// Vectors at once, to share the loops over taps.
const UNROLL: usize = 2;
/// Stands for a stride that is neither 1 nor 2.
const ANY_STRIDE: usize = 0;

pub(super) struct Columns;

impl Walk for Columns {
    unsafe fn run<V: PoolVector, const R: Reduction>(pass: &Pass, tile: &Region) -> bool {
        let (all, width) = (tile.range(W), &pass.axes[2]);
        let (regular, stride) = width.regular();
        let start = regular.start.clamp(all.start, all.end);
        let end = regular.end.clamp(start, all.end);
        let cols = if end - start < V::LANES { start..start } else { start..end };
        // SAFETY: the caller's promise, for parts of its tile.
        unsafe {
            scalar::reduce(pass, &tile.with(W, all.start..cols.start));
            scalar::reduce(pass, &tile.with(W, cols.end..all.end));
            match stride {
                _ if cols.is_empty() => false,
                1 => V::enter(
                    #[inline(always)]
                    || rows::<V, R, 1>(pass, tile, cols, 1),
                ),
                2 => V::enter(
                    #[inline(always)]
                    || rows::<V, R, 2>(pass, tile, cols, 2),
                ),
                _ => V::enter(
                    #[inline(always)]
                    || rows::<V, R, ANY_STRIDE>(pass, tile, cols, stride),
                ),
            }
        }
    }
}

/// Loads a vector of elements `stride` apart, and reads nothing past the last.
#[inline(always)]
unsafe fn load<V: PoolVector, const S: usize>(x: *const V::Scalar, stride: usize) -> V {
    // SAFETY: the caller may read from the first of them to the last.
    unsafe {
        match S {
            1 => V::load(x),
            2 => V::load(x).evens_then_odds(V::load(x.add(V::LANES - 1))),
            _ => V::from_fn(|lane| *x.add(lane * stride)),
        }
    }
}

/// Computes regular columns, at least a vector of them. The last vectors overlap those before.
#[inline(always)]
unsafe fn rows<V: PoolVector, const R: Reduction, const S: usize>(
    pass: &Pass,
    tile: &Region,
    cols: Range<usize>,
    stride: usize,
) -> bool {
    let (steps, span, last) =
        (TapSteps::of(pass), pass.axes[2].span(cols.start), cols.len() - V::LANES);
    // SAFETY: the caller's promise; every tap of a regular column is real.
    unsafe {
        let mut watch = NanWatch::<V, R>::new();
        let lane_indices = V::from_fn(|lane| index_as_lane(lane * stride));
        for row in tile.with(W, cols.clone()).rows() {
            let (taps, output) = (RowTaps::<V::Scalar>::of(pass, row), Output::<V>::at(pass, row));
            let scale = V::splat(V::Scalar::from_f64(1.0 / (taps.divisor * span.divisor as f64)));
            for col in (0..cols.len()).step_by(UNROLL * V::LANES) {
                let mut starts = [0; UNROLL];
                for (vector, start) in starts.iter_mut().enumerate() {
                    *start = last.min(col + vector * V::LANES);
                }
                let mut results = [Partial::<V, R> {
                    value: Partial::<V, R>::padding(),
                    index: V::splat_index(0),
                }; UNROLL];
                let mut sums = [V::zero(); UNROLL];
                for depth in 0..taps.counts[0] {
                    for row in 0..taps.counts[1] {
                        let (offset, mut index) = steps.to_row(depth, row);
                        let mut x = taps.x.wrapping_offset(offset).wrapping_add(span.first);
                        for _ in 0..span.count {
                            for vector in 0..UNROLL {
                                let value = load::<V, S>(x.add(starts[vector] * stride), stride);
                                results[vector] = results[vector]
                                    .then(Partial { value, index: V::splat_index(index) });
                                if R == MAX {
                                    sums[vector] = sums[vector].add(value);
                                }
                            }
                            (x, index) =
                                (x.wrapping_offset(steps.x[2]), index.wrapping_add(steps.index[2]));
                        }
                    }
                }
                for vector in 0..UNROLL {
                    let mut result =
                        if S == 2 { results[vector].reorder() } else { results[vector] };
                    let first_index = V::splat_index(
                        taps.index.wrapping_add(span.first + starts[vector] * stride),
                    );
                    result.index = result.index.add_indices(first_index).add_indices(lane_indices);
                    watch.see(sums[vector]);
                    output.put(starts[vector], result, scale, V::LANES);
                }
            }
        }
        watch.is_alarmed()
    }
}
