//! Lanes are neighbouring outputs of a row, for the square windows that most networks use.
//!
//! A strip of outputs, one vector wide, rolls down each plane. Every input row is reduced once, and its result stays
//! in a register for the windows that share it. That reads out of order, so a tile goes in chunks that fit the L1
//! cache, and the next is prefetched in order.

use std::ops::Range;

use polyblas_backend::{Result, Scalar};

use super::strip::{MAX_LOADS, Reader, load_offset};
use super::{ARGMAX, NanWatch, Output, OutputStep, Partial, Reduction, Walk, pairs};
use crate::pool::axis::{Axis, Role};
use crate::pool::pass::Pass;
use crate::pool::tensor::Stage;
use crate::pool::tiles::{C, D, H, N, Order, Region, Tiles, W};
use crate::simd::lanes::{PoolVector, index_as_lane};
use crate::simd::prefetch;

const CACHE_LINE: usize = 64;
/// The input and output of a chunk. Two share the L1 cache, perhaps with another thread.
const CHUNK_BYTES: usize = 12 << 10;
/// The fewest rows of a chunk that repay setting up each strip.
const CHUNK_ROWS: usize = 16;

/// Whether there is a kernel for these windows.
pub(in crate::pool) fn fits([depth, height, width]: &[Axis; 3]) -> bool {
    let form = |axis: &Axis| (axis.windows.kernel, axis.windows.stride, axis.windows.dilation);
    width.role == Role::Pool
        && depth.windows.kernel == 1
        && form(height) == form(width)
        && matches!(form(width), (2, 2, 1) | (3, 2, 1) | (3, 1, 1) | (5, 1, 1))
}

/// The planes and rows of a tile's chunks.
fn chunk_size(pass: &Pass, tile: &Region) -> [usize; 2] {
    let (rows, stride) = (tile.size[H], pass.axes[2].windows.stride);
    let per_output = pass.kernels.scalar.size() * (stride * stride + 1)
        + pass.indices.map_or(0, |indices| indices.dtype.size());
    let fitting_rows = (CHUNK_BYTES / (per_output * tile.size[W])).max(CHUNK_ROWS);
    match fitting_rows / rows {
        0 => [1, rows.div_ceil(rows / fitting_rows)],
        planes => [planes.min(tile.size[C]), rows],
    }
}

/// Computes a tile. Strips at its edges load a little past their rows, and mask that away. Where that memory is not
/// the operand's own, a chunk is copied first: on some cores a masked load takes as long as the rest of the work.
pub(super) unsafe fn reduce<V: PoolVector>(pass: &Pass, tile: &Region) -> Result<()> {
    if pass.x.has_margins(&pass.reach(tile)) {
        // SAFETY: the caller's promise.
        return unsafe { super::reduce::<V, Rolling>(pass, tile) };
    }
    let [planes, rows] = chunk_size(pass, tile);
    Tiles::new(*tile, [1, planes, 1, rows, tile.size[W]], Order::Rows).for_each(&|chunk| {
        let reach = pass.reach(chunk);
        // SAFETY: the caller's promise; either x or its copy has margins.
        unsafe {
            if pass.x.has_margins(&reach) {
                return super::reduce::<V, Rolling>(pass, chunk);
            }
            let mut stage = Stage::new(&[(pass.x.dtype, reach.size)])?;
            let x = stage.take(pass.x.dtype, &reach, Order::Rows);
            (pass.kernels.copy)(&pass.x, &x, &reach);
            super::reduce::<V, Rolling>(&Pass { x, ..*pass }, chunk)
        }
    })
}

struct Rolling;

impl Walk for Rolling {
    unsafe fn run<V: PoolVector, const R: Reduction>(pass: &Pass, tile: &Region) -> bool {
        // SAFETY: the caller's promise, which includes that the windows fit.
        unsafe {
            match (pass.axes[2].windows.kernel, pass.axes[2].windows.stride) {
                (2, 2) if pairs::fits(pass, tile) => pairs::rows::<V, R>(pass, tile),
                (2, 2) => strips::<V, R, 2, 2>(pass, tile),
                (3, 2) => strips::<V, R, 3, 2>(pass, tile),
                (3, 1) => strips::<V, R, 3, 1>(pass, tile),
                _ => strips::<V, R, 5, 1>(pass, tile),
            }
        }
    }
}

/// How far prefetching has come, in the memory that follows a chunk.
#[derive(Clone, Copy)]
struct Ahead {
    x: *const u8,
    y: *const u8,
    indices: *const u8,
}

impl Ahead {
    /// Moves on by so many vectors of inputs and of outputs.
    #[inline(always)]
    fn fetch<V: PoolVector, const R: Reduction>(
        &mut self,
        inputs: usize,
        outputs: usize,
        index_size: usize,
    ) {
        let fetch = |address: &mut *const u8, lanes: usize, most_size: usize, size: usize| {
            for line in 0..(lanes * most_size).div_ceil(CACHE_LINE) {
                prefetch(address.wrapping_add(line * CACHE_LINE));
            }
            *address = address.wrapping_add(lanes * size);
        };
        let size = size_of::<V::Scalar>();
        fetch(&mut self.x, inputs * V::LANES, size, size);
        fetch(&mut self.y, outputs * V::LANES, size, size);
        if R == ARGMAX {
            fetch(&mut self.indices, outputs * V::LANES, size_of::<i64>(), index_size);
        }
    }
}

unsafe fn strips<V: PoolVector, const R: Reduction, const K: usize, const S: usize>(
    pass: &Pass,
    tile: &Region,
) -> bool {
    let (cols, [depth, height, width]) =
        (tile.range(W), pass.axes.each_ref().map(|axis| &axis.windows));
    let (reach, len) = (pass.axes[2].reach(cols.clone()), cols.len().min(V::LANES));
    let ([chunk_planes, chunk_rows], mut alarmed) = (chunk_size(pass, tile), false);
    let [next_plane, next_row] = [OutputStep::along(pass, C), OutputStep::along(pass, H)];
    let x_strides = [pass.x.strides[C], pass.x.strides[H]];
    let spilling = match pass.spills(tile) && len < V::LANES {
        true => tile.size[C].saturating_sub(V::LANES.div_ceil(tile.size[H] * len)),
        false => 0,
    };
    for at in tile
        .with(C, tile.start[C]..tile.start[C] + 1)
        .with(H, tile.start[H]..tile.start[H] + 1)
        .rows()
    {
        let slice = at[D] * depth.stride - depth.pad_lo;
        let (first_x, first_output) =
            (pass.x.at::<V::Scalar>([at[N], at[C], slice, 0, 0]), Output::<V>::at(pass, at));
        let top_of = |row: usize| ((at[H] + row) * S) as isize - height.pad_lo as isize;
        let start_of = |plane: usize, row: usize| {
            let mut output = first_output;
            output.advance(next_plane.times(plane));
            output.advance(next_row.times(row));
            let offset = (plane as isize)
                .wrapping_mul(x_strides[0])
                .wrapping_add(top_of(row).wrapping_mul(x_strides[1]));
            (first_x.wrapping_offset(offset).cast_const(), output)
        };
        let mut strip = Strip::<V, K, S> {
            pass,
            x: first_x,
            output: first_output,
            steps: [next_plane, next_row],
            first_index: slice.wrapping_mul(pass.index_strides()[0]),
            planes: 0,
            spilling: 0,
            rows: 0,
            top: 0,
            first_whole: 0,
            whole_groups: 0,
            offset: 0,
            len,
            left: 0,
            reach: reach.start as isize..reach.end as isize,
        };
        let (mut plane, mut row) = (0, 0);
        while plane < tile.size[C] {
            (strip.x, strip.output) = start_of(plane, row);
            strip.planes = chunk_planes.min(tile.size[C] - plane);
            strip.spilling = spilling.saturating_sub(plane);
            strip.set_rows(top_of(row), chunk_rows.min(tile.size[H] - row));
            row += chunk_rows;
            if row >= tile.size[H] {
                (plane, row) = (plane + chunk_planes, 0);
            }
            // After a tile of some rows of one plane come its next rows.
            let is_cut = tile.size[H] < height.output && row == 0;
            let (x, output) = if is_cut {
                start_of(plane - chunk_planes, tile.size[H])
            } else {
                start_of(plane, row)
            };
            let indices = if pass.indices.is_some() { output.index } else { output.y.cast() };
            let mut ahead = Ahead {
                x: x.wrapping_offset(strip.reach.start).cast(),
                y: output.y.cast(),
                indices,
            };
            for index in 0..cols.len().div_ceil(V::LANES) {
                // The last strip overlaps the one before.
                strip.offset = (index * V::LANES).min(cols.len() - len);
                strip.left = ((cols.start + strip.offset) * S) as isize - width.pad_lo as isize;
                let right = strip.left + ((V::LANES - 1) * S + K) as isize;
                let is_inside =
                    len == V::LANES && strip.left >= strip.reach.start && right <= strip.reach.end;
                // SAFETY: the caller's promise; a strip that is not inside the tile's reach masks its loads.
                alarmed |= unsafe {
                    match is_inside {
                        true => V::enter(
                            #[inline(always)]
                            || strip.roll::<R, false>(&mut ahead),
                        ),
                        false => V::enter(
                            #[inline(always)]
                            || strip.roll::<R, true>(&mut ahead),
                        ),
                    }
                };
            }
        }
    }
    alarmed
}

/// Up to a vector of columns of a chunk's planes, for windows of `K` × `K` at stride `S`.
struct Strip<'a, V: PoolVector, const K: usize, const S: usize> {
    pass: &'a Pass,
    /// In the first plane: column 0 of the input row `top`, and the chunk's first output.
    x: *const V::Scalar,
    output: Output<V>,
    /// To the next plane, and to the next row.
    steps: [OutputStep; 2],
    first_index: usize,
    planes: usize,
    /// The planes that store whole vectors though their rows are shorter: later rows overwrite the excess.
    spilling: usize,
    rows: usize,
    /// The input row of the first tap, negative in the padding.
    top: isize,
    /// The first row whose taps are all real, and how many groups of such rows there are.
    first_whole: usize,
    whole_groups: usize,
    /// The strip's first column within the tile, and how many it has.
    offset: usize,
    len: usize,
    /// The input column of the first tap, negative in the padding.
    left: isize,
    /// The input columns that may be read.
    reach: Range<isize>,
}

/// The positions that count towards a divisor.
#[inline]
pub(super) fn counted(axis: &Axis) -> Range<isize> {
    let windows = &axis.windows;
    match axis.counts_padding {
        true => -(windows.pad_lo as isize)..(windows.input + windows.pad_hi) as isize,
        false => 0..windows.input as isize,
    }
}

/// How many of `K` taps from `first` count.
#[inline(always)]
pub(super) fn divisor<const K: usize>(first: isize, counted: &Range<isize>) -> i32 {
    ((first + K as isize).min(counted.end) - first.max(counted.start)) as i32
}

impl<V: PoolVector, const K: usize, const S: usize> Strip<'_, V, K, S> {
    /// The rows that go together, so that their inputs fill a cache line.
    const GROUP: usize = 3 - S;

    #[inline(always)]
    fn set_rows(&mut self, top: isize, rows: usize) {
        let real_rows = self.pass.axes[1].windows.input as isize - top - (K - S) as isize;
        let whole_end = (real_rows.max(0) as usize / S).min(rows);
        (self.top, self.rows, self.first_whole) = (top, rows, ((-top).max(0) as usize).div_ceil(S));
        self.whole_groups = whole_end.saturating_sub(self.first_whole) / Self::GROUP;
    }

    #[inline(always)]
    unsafe fn reader<const R: Reduction, const EDGE: bool>(&self) -> Reader<V, R, K, S, EDGE> {
        // SAFETY: the caller has the instruction set.
        unsafe {
            let zero = V::zero();
            let mut reader = Reader {
                x: std::ptr::null(),
                index: zero,
                row_stride: self.pass.x.strides[H],
                index_stride: V::splat_index(self.pass.index_strides()[1]),
                masks: [zero; MAX_LOADS],
                columns: [zero; K],
                recent: [Partial { value: zero, index: zero }; K],
                watch: NanWatch::new(),
            };
            for (load, mask) in reader.masks.iter_mut().enumerate() {
                let first = self.left + load_offset::<V, S>(load) as isize;
                *mask = V::mask(self.reach.start - first, self.reach.end - first);
            }
            for (tap, columns) in reader.columns.iter_mut().enumerate() {
                *columns = V::from_fn(|lane| {
                    index_as_lane((self.left as i32 + (lane * S + tap) as i32).max(0) as usize)
                });
                if S == 2 {
                    *columns = columns.reorder();
                }
            }
            reader
        }
    }

    #[inline(always)]
    unsafe fn roll<const R: Reduction, const EDGE: bool>(&self, prefetched: &mut Ahead) -> bool {
        let Self {
            pass,
            steps: [next_plane, next_row],
            first_index,
            rows,
            top,
            first_whole,
            whole_groups,
            left,
            ..
        } = *self;
        let (height, index_strides, group) =
            (pass.axes[1].windows, pass.index_strides(), Self::GROUP);
        let (counted_rows, counted_cols) = (counted(&pass.axes[1]), counted(&pass.axes[2]));
        // SAFETY: the caller's promise; rows outside the input are not read.
        unsafe {
            let scalar = |count: i32| V::Scalar::from_f64(f64::from(count));
            let col_divisors =
                V::from_fn(|lane| scalar(divisor::<K>(left + (lane * S) as isize, &counted_cols)));
            let whole_scale = V::splat(scalar(1)).div(col_divisors.mul(V::splat(scalar(K as i32))));
            let (mut reader, mut ahead) = (self.reader::<R, EDGE>(), *prefetched);
            let mut first_x = self.x.wrapping_offset(left);
            let mut first_output = self.output;
            first_output.advance(
                OutputStep { y: 1, index_bytes: first_output.index_size as isize }
                    .times(self.offset),
            );
            let padding = Partial {
                value: Partial::<V, R>::padding(),
                index: reader.columns[0].add_indices(V::splat_index(first_index)),
            };
            let top_index = V::splat_index(
                first_index.wrapping_add((top as usize).wrapping_mul(index_strides[1])),
            );
            for plane in 0..self.planes {
                let len = if EDGE && plane >= self.spilling { self.len } else { V::LANES };
                (reader.x, reader.index, reader.recent) = (first_x, top_index, [padding; K]);
                let (mut output, mut row) = (first_output, 0);
                let is_real = |row: usize| row.wrapping_add_signed(top) < height.input;
                for tap in 0..K - S {
                    reader.take(is_real(tap), padding);
                }
                while row < rows {
                    if row == first_whole && whole_groups > 0 {
                        for _ in 0..whole_groups {
                            ahead.fetch::<V, R>(group * S * S, group, output.index_size);
                            for _ in 0..group {
                                reader.take_real();
                                output.put(0, reader.result(), whole_scale, len);
                                output.advance(next_row);
                            }
                        }
                        row += whole_groups * group;
                        continue;
                    }
                    ahead.fetch::<V, R>(S * S, 1, output.index_size);
                    for tap in K - S..K {
                        reader.take(is_real(row * S + tap), padding);
                    }
                    let row_divisor =
                        V::splat(scalar(divisor::<K>(top + (row * S) as isize, &counted_rows)));
                    output.put(
                        0,
                        reader.result(),
                        V::splat(scalar(1)).div(col_divisors.mul(row_divisor)),
                        len,
                    );
                    output.advance(next_row);
                    row += 1;
                }
                first_x = first_x.wrapping_offset(pass.x.strides[C]);
                first_output.advance(next_plane);
            }
            *prefetched = ahead;
            reader.watch.is_alarmed()
        }
    }
}
