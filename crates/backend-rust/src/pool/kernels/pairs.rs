//! Windows of 2 × 2 that lie side by side. No row is shared, so the input is read in order.

use polyblas_backend::Scalar;

use super::rolling::{counted, divisor};
use super::{ARGMAX, NanWatch, Output, OutputStep, Partial, Reduction, SUM};
use crate::pool::pass::Pass;
use crate::pool::tiles::{C, D, H, N, Point, Region, W};
use crate::simd::lanes::{PoolVector, index_as_lane};
use crate::simd::{opaque, prefetch};

/// How many outputs ahead to prefetch.
const AHEAD: usize = 256;

/// Whether [`rows`] takes a tile of 2 × 2 windows at stride 2.
pub(super) fn fits(pass: &Pass, tile: &Region) -> bool {
    tile.size[W] >= pass.kernels.lanes && pass.axes[1..].iter().all(|axis| axis.windows.pad_lo == 0)
}

/// Computes a tile whose rows have margins. For `MAX`, returns whether it may have lost a NaN.
pub(super) unsafe fn rows<V: PoolVector, const R: Reduction>(pass: &Pass, tile: &Region) -> bool {
    let tops =
        tile.with(C, tile.start[C]..tile.start[C] + 1).with(H, tile.start[H]..tile.start[H] + 1);
    tops.rows().fold(false, |alarmed, at| {
        // SAFETY: the caller's promise.
        alarmed
            | unsafe {
                V::enter(
                    #[inline(always)]
                    || planes::<V, R>(pass, tile, at),
                )
            }
    })
}

/// Computes the planes of one slice of the tile, from `at` on.
#[inline(always)]
unsafe fn planes<V: PoolVector, const R: Reduction>(pass: &Pass, tile: &Region, at: Point) -> bool {
    let [depth, height, width] = pass.axes.each_ref().map(|axis| &axis.windows);
    let (slice, last) = (at[D] * depth.stride - depth.pad_lo, tile.size[W] - V::LANES);
    let (last_left, index_strides) = (2 * (at[W] + last) as isize, pass.index_strides());
    let whole_rows = (height.input / 2).saturating_sub(at[H]).min(tile.size[H]);
    let (mut first_x, mut first_output) = (
        pass.x.at::<V::Scalar>([at[N], at[C], slice, 2 * at[H], 2 * at[W]]).cast_const(),
        Output::<V>::at(pass, at),
    );
    let (row_stride, next_row) = (pass.x.strides[H], OutputStep::along(pass, H));
    // SAFETY: the caller's promise, which covers the margin that the last vector masks away.
    unsafe {
        let (scalar, cols) =
            (|count: i32| V::Scalar::from_f64(f64::from(count)), counted(&pass.axes[2]));
        let last_divisors =
            V::from_fn(|lane| scalar(divisor::<2>(last_left + 2 * lane as isize, &cols)));
        let last_scale = V::splat(scalar(1)).div(last_divisors);
        let scales_for =
            |rows: i32| [0.5, 1.0].map(|share| V::Scalar::from_f64(share / f64::from(rows)));
        let [whole, partial] =
            [2, divisor::<2>(height.input as isize - 1, &counted(&pass.axes[1]))].map(scales_for);
        let whole_scales = [V::splat(whole[0]), last_scale.mul(V::splat(whole[1]))];
        let first_index = slice * index_strides[0] + 2 * at[H] * index_strides[1] + 2 * at[W];
        let first_indices = V::from_fn(|lane| index_as_lane(first_index + 2 * lane)).reorder();
        let mut row = Row::<V, R> {
            last,
            last_mask: V::mask(0, width.input as isize - last_left - V::LANES as isize),
            down: V::splat_index(index_strides[1]),
            watch: NanWatch::new(),
        };
        for _ in 0..tile.size[C] {
            let (mut x, mut output, mut indices) = (first_x, first_output, first_indices);
            for _ in 0..whole_rows {
                row.reduce([x, x.offset(row_stride)], indices, output, whole_scales);
                (x, indices) = (
                    x.wrapping_offset(2 * row_stride),
                    indices.add_indices(row.down.add_indices(row.down)),
                );
                output.advance(next_row);
            }
            if whole_rows < tile.size[H] {
                row.reduce(
                    [x],
                    indices,
                    output,
                    [V::splat(partial[0]), last_scale.mul(V::splat(partial[1]))],
                );
            }
            first_x = first_x.wrapping_offset(pass.x.strides[C]);
            first_output.advance(OutputStep::along(pass, C));
        }
        row.watch.is_alarmed()
    }
}

/// What all rows of outputs have in common.
struct Row<V, const R: Reduction> {
    /// The first output of the last vector, which overlaps the one before, and the real lanes of its second load.
    last: usize,
    last_mask: V,
    /// From an index to the one below it.
    down: V,
    watch: NanWatch<V, R>,
}

impl<V: PoolVector, const R: Reduction> Row<V, R> {
    /// Reduces the input rows `x`. `indices` are those of the first vector's first taps. The last vector has its own scale.
    #[inline(always)]
    unsafe fn reduce<const ROWS: usize>(
        &mut self,
        starts: [*const V::Scalar; ROWS],
        indices: V,
        first_output: Output<V>,
        [scale, last_scale]: [V; 2],
    ) {
        let next =
            OutputStep { y: 1, index_bytes: first_output.index_size as isize }.times(V::LANES);
        let (mut x, mut output, mut first_taps) = (starts, first_output, indices);
        // SAFETY: the caller's promise.
        unsafe {
            let end = starts[0].add(2 * self.last);
            while x[0] < end {
                output.put(0, self.vector::<ROWS, false>(x, first_taps, output), scale, V::LANES);
                for row in &mut x {
                    *row = opaque(row.add(2 * V::LANES));
                }
                output.advance(next);
                (output.y, first_taps) = (
                    opaque(output.y).cast_mut(),
                    first_taps.add_indices(V::splat_index(2 * V::LANES)),
                );
            }
            for (row, start) in x.iter_mut().zip(starts) {
                *row = start.add(2 * self.last);
            }
            let first_taps = indices.add_indices(V::splat_index(2 * self.last));
            first_output.put(
                self.last,
                self.vector::<ROWS, true>(x, first_taps, output),
                last_scale,
                V::LANES,
            );
        }
    }

    /// One vector of windows. It prefetches ahead of `x` and `output`.
    #[inline(always)]
    unsafe fn vector<const ROWS: usize, const IS_LAST: bool>(
        &mut self,
        x: [*const V::Scalar; ROWS],
        first_taps: V,
        output: Output<V>,
    ) -> Partial<V, R> {
        prefetch(output.y.wrapping_add(AHEAD));
        if R == ARGMAX {
            prefetch(output.index.wrapping_add(AHEAD * size_of::<i64>()));
        }
        // SAFETY: the caller's promise.
        let (mut loads, one) = unsafe { ([[V::zero(); 2]; ROWS], V::splat_index(1)) };
        for row in 0..ROWS {
            prefetch(x[row].wrapping_add(4 * AHEAD));
            // SAFETY: the caller's promise.
            let (left, right, padding) = unsafe {
                (V::load(x[row]), V::load(x[row].add(V::LANES)), Partial::<V, R>::padding())
            };
            loads[row] =
                [left, if IS_LAST { right.select(self.last_mask, padding) } else { right }];
        }
        // A sum may go down the columns first, which halves the shuffles.
        if R == SUM && ROWS == 2 {
            loads[0] = [loads[0][0].add(loads[ROWS - 1][0]), loads[0][1].add(loads[ROWS - 1][1])];
        }
        // A max keeps a NaN in its first tap, so only the later ones are watched.
        let (mut result, mut later) = across(loads[0], first_taps, one);
        if R != SUM && ROWS == 2 {
            let (lower, odd) = across(loads[ROWS - 1], first_taps.add_indices(self.down), one);
            (result, later) = (result.then(lower), later.add(odd).add(lower.value));
        }
        self.watch.see(later);
        result.reorder()
    }
}

/// Reduces each pair of neighbours, the first of which have these indices. It also returns the second.
#[inline(always)]
fn across<V: PoolVector, const R: Reduction>(
    [left, right]: [V; 2],
    index: V,
    one: V,
) -> (Partial<V, R>, V) {
    let even = Partial { value: left.evens(right), index };
    let odd = Partial { value: left.odds(right), index: index.add_indices(one) };
    (even.then(odd), odd.value)
}
