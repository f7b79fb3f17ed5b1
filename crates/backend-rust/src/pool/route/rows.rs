//! A row of windows at a time, with vectors along the row or along the channels.

use num_traits::Zero;
use polyblas_backend::PoolIndex;

use super::ColumnTest;
use super::batch::{AHEAD, Batch, RUN};
use crate::pool::scatter::Adder;
use crate::pool::tiles::{C, D, H, N, Point, Region, W};
use crate::simd::lanes::{GROUP, LANE_NUMBERS, PoolVector, Words, narrow_index};
use crate::simd::prefetch;

/// Where the gradients of one row of windows may go, within one slice of depth.
#[derive(Clone, Copy)]
struct Target {
    /// The indices that lie both in the tile and in the windows' rows.
    first: u32,
    len: u32,
    /// The unit of the column tests, and the column of `first` in such units.
    unit: u32,
    first_column: u32,
    /// The offset of `first` in the tile, and of each index from the one before.
    offset: i32,
    stride: i32,
}

impl Target {
    /// The offset of an index from that of `first`, and whether it is a tap of a window with this column test.
    #[inline(always)]
    fn locate(self, index: u32, start: u32, limit: u32) -> (u32, bool) {
        let index = index.wrapping_sub(self.first);
        let column = index.wrapping_mul(self.unit).wrapping_add(self.first_column);
        (index, (index < self.len) & (column.wrapping_sub(start) <= limit))
    }
}

/// Neighbouring windows, along the channels or along a row.
#[derive(Clone, Copy)]
struct Run<S, I> {
    indices: *const I,
    dy: *const S,
    /// The strides of those two, and of the offset of the run's channels.
    strides: [isize; 3],
    len: usize,
    /// The column tests: one for each window along a row, and one for all along the channels.
    starts: *const u32,
    limits: *const u32,
}

/// Checks a run, and adds it to the batch.
#[inline(always)]
unsafe fn push<V: PoolVector, I: PoolIndex, const ALONG_ROW: bool>(
    batch: &mut Batch<V::Scalar>,
    run: Run<V::Scalar, I>,
    target: Target,
) {
    // SAFETY: the caller may read the run, which has at most `RUN` windows.
    unsafe {
        let (offsets, values) = batch.room();
        let channel_stride = if ALONG_ROW { 0 } else { run.strides[2] as i32 };
        let test = |window: usize| {
            if ALONG_ROW {
                (*run.starts.add(window), *run.limits.add(window))
            } else {
                (*run.starts, *run.limits)
            }
        };
        let is_dense = if ALONG_ROW {
            target.stride == 1 && target.len >= GROUP as u32
        } else {
            channel_stride == 1
        };
        if run.len >= GROUP && run.strides[0] == 1 && run.strides[1] == 1 && is_dense {
            let splat = V::Words::splat;
            let (last, mut first, shared) = (run.len - GROUP, 0, test(0));
            let (lanes, stride) =
                (V::Words::load(LANE_NUMBERS.as_ptr()), splat(target.stride as u32));
            loop {
                let (start, limit) = match ALONG_ROW {
                    true => (
                        V::Words::load(run.starts.add(first)),
                        V::Words::load(run.limits.add(first)),
                    ),
                    false => (splat(shared.0), splat(shared.1)),
                };
                prefetch(run.indices.wrapping_add(first + AHEAD));
                prefetch(run.dy.wrapping_add(first + AHEAD));
                let index =
                    V::Words::load_indices(run.indices.add(first)).minus(splat(target.first));
                let column =
                    index.times(splat(target.unit)).plus(splat(target.first_column)).minus(start);
                let is_tap = index.at_most(splat(target.len - 1)).and(column.at_most(limit));
                // Zeros go to different elements, since additions to one would wait for each other.
                let offset = match ALONG_ROW {
                    true => index.minus(lanes).and(is_tap),
                    false => index.and(is_tap).times(stride).plus(splat(first as u32)),
                };
                offset.plus(lanes.plus(splat(target.offset as u32))).store(offsets.add(first));
                is_tap.copy_selected(run.dy.add(first), values.add(first));
                if first == last {
                    break;
                }
                first = last.min(first + GROUP);
            }
        } else {
            for window in 0..run.len {
                let index = narrow_index(*run.indices.offset(window as isize * run.strides[0]));
                let (index, is_tap) = target.locate(index, test(window).0, test(window).1);
                *offsets.add(window).cast::<i32>() = target.offset
                    + window as i32 * channel_stride
                    + if is_tap { index as i32 } else { 0 } * target.stride;
                *values.add(window) = if is_tap {
                    *run.dy.offset(window as isize * run.strides[1])
                } else {
                    V::Scalar::zero()
                };
            }
        }
        batch.commit(run.len);
    }
}

#[inline(always)]
pub(super) unsafe fn add<V: PoolVector, I: PoolIndex>(
    adder: &Adder<'_>,
    windows: &Region,
    batch: &mut Batch<V::Scalar>,
) {
    let Adder { axes, indices, dy, sums, tile } = *adder;
    let (depth, height, width) = (axes[0].windows, axes[1].windows, axes[2].windows);
    let index_of = |at: Point| (at[D] * height.input + at[H]) * width.input + at[W];
    let own = index_of(tile.start)..index_of(tile.last()) + 1;
    let along_row = windows.size[C] == 1
        || indices.strides[C] != 1 && windows.size[W] >= GROUP.min(windows.size[C]);
    let (axis, stride) = (if along_row { W } else { C }, sums.strides[W]);
    let (channels, channel_stride) = (if along_row { 1 } else { tile.size[C] }, sums.strides[C]);
    let (unit, mut starts, mut limits) = (ColumnTest::unit(&width), [0; RUN], [0; RUN]);
    // SAFETY: the caller's promise; each target lies in the tile, as `fits` and the range of own indices ensure.
    unsafe {
        for first_col in windows.range(W).step_by(RUN) {
            let cols = first_col..windows.range(W).end.min(first_col + RUN);
            for (slot, col) in cols.clone().enumerate() {
                ColumnTest { start: starts[slot], limit: limits[slot] } =
                    ColumnTest::new(&width, unit, col);
            }
            let heads = windows.with(W, cols.clone()).with(H, 0..1);
            for mut at in
                if along_row { heads } else { heads.with(C, tile.start[C]..tile.start[C] + 1) }
                    .rows()
            {
                let slices = depth.taps(at[D]);
                let channel = (at[N] - tile.start[N]) as isize * sums.strides[N]
                    + (at[C] - tile.start[C]) as isize * channel_stride;
                at[H] = windows.start[H];
                for slice in 0..slices.count {
                    let slice = index_of([0, 0, slices.first + slice * depth.dilation, 0, 0]);
                    let mut run = Run::<V::Scalar, I> {
                        indices: indices.at(at),
                        dy: dy.at(at),
                        strides: [indices.strides[axis], dy.strides[axis], channel_stride],
                        len: cols.len(),
                        starts: starts.as_ptr(),
                        limits: limits.as_ptr(),
                    };
                    for row in windows.range(H) {
                        let (this, top) = (run, row * height.stride);
                        (run.indices, run.dy) = (
                            run.indices.wrapping_offset(indices.strides[H]),
                            run.dy.wrapping_offset(dy.strides[H]),
                        );
                        let start = slice + top.saturating_sub(height.pad_lo) * width.input;
                        let end = slice
                            + (top + height.kernel - height.pad_lo).min(height.input) * width.input;
                        let (first, end) = (start.max(own.start), end.min(own.end));
                        if first >= end {
                            continue;
                        }
                        let offset = |index: usize| channel + (index - own.start) as isize * stride;
                        let target = Target {
                            first: first as u32,
                            len: (end - first) as u32,
                            unit,
                            first_column: ((first - start) as u32).wrapping_mul(unit),
                            offset: offset(first) as i32,
                            stride: stride as i32,
                        };
                        batch.expect(offset(end - 1) + (channels - 1) as isize * channel_stride);
                        if along_row {
                            push::<V, I, true>(batch, this, target);
                            continue;
                        }
                        for col in 0..cols.len() {
                            let mut first = 0;
                            while first < channels {
                                let along = |strides: [isize; 5]| {
                                    col as isize * strides[W] + first as isize * strides[C]
                                };
                                let run = Run {
                                    indices: this.indices.offset(along(indices.strides)),
                                    dy: this.dy.offset(along(dy.strides)),
                                    len: RUN.min(channels - first),
                                    starts: this.starts.add(col),
                                    limits: this.limits.add(col),
                                    ..this
                                };
                                let offset = target.offset + first as i32 * channel_stride as i32;
                                push::<V, I, false>(batch, run, Target { offset, ..target });
                                first += RUN;
                            }
                        }
                    }
                }
            }
        }
    }
}
