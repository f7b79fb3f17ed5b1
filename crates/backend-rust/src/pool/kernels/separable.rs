//! Any window of a channels-first tensor: down the columns at full width first, which leaves one line for each row of
//! outputs. A few lines are then transposed, so that lanes are lines and all have the same window.
//!
//! A max always finds its index, since in this order only the index says which of two zeros came first.

use std::mem::MaybeUninit;
use std::ops::Range;

use num_traits::Float;
use polyblas_backend::{Result, Scalar};

use super::{ARGMAX, Buffer, Output, OutputStep, Partial, Reduction, SUM, TapSteps, scalar};
use crate::pool::axis::Span;
use crate::pool::pass::Pass;
use crate::pool::tiles::{C, D, H, N, Region, W};
use crate::scratch::Scratch;
use crate::simd::lanes::{MAX_LANE_INDEX, PoolVector, index_as_lane};
use crate::simd::{MAX_LANES, prefetch};

/// The most rows and columns of outputs in a tile, and the most columns of inputs that they reach.
pub(in crate::pool) const MAX_ROWS: usize = 128;
pub(in crate::pool) const MAX_COLS: usize = 256;

/// The vectors of lines that are transposed together.
const VECTORS: usize = 2;
/// How many elements ahead to prefetch.
const AHEAD: usize = 1024;

/// Computes a tile within [`MAX_ROWS`] and [`MAX_COLS`].
pub(super) unsafe fn reduce<V: PoolVector>(pass: &Pass, tile: &Region) -> Result<()> {
    let (mut rows, mut cols) =
        ([MaybeUninit::uninit(); MAX_ROWS], [MaybeUninit::uninit(); MAX_COLS]);
    let reach = pass.axes[2].reach(tile.range(W));
    let pitch = reach.len().max(tile.size[W]).next_multiple_of(V::LANES);
    let len = pitch * Job::<V>::LINES;
    let mut scratch = Scratch::<V::Scalar>::new(4 * len)?;
    let buffer = |start: *mut V::Scalar| Buffer { values: start, indices: start.wrapping_add(len) };
    let job = Job::<V> {
        pass,
        tile,
        rows: pass.axes[1].spans(tile.range(H), &mut rows),
        cols: pass.axes[2].spans(tile.range(W), &mut cols),
        steps: TapSteps::of(pass),
        reach,
        pitch,
        lines: buffer(scratch.as_mut_ptr()),
        columns: buffer(scratch.as_mut_ptr().wrapping_add(2 * len)),
    };
    // SAFETY: the caller's promise.
    unsafe {
        if !pass.is_max {
            job.run::<SUM>();
        } else if job.run::<ARGMAX>() {
            scalar::reduce(pass, tile);
        }
    }
    Ok(())
}

struct Job<'a, V: PoolVector> {
    pass: &'a Pass,
    tile: &'a Region,
    rows: &'a [Span],
    cols: &'a [Span],
    steps: TapSteps,
    /// The columns of the input.
    reach: Range<usize>,
    /// Two buffers of `LINES` × `pitch`. The inputs are in `lines` as they come, and then transposed in `columns`. The
    /// results are in `lines` transposed, and then in `columns` as they are stored.
    pitch: usize,
    lines: Buffer<V::Scalar>,
    columns: Buffer<V::Scalar>,
}

/// The next line of a slice.
#[derive(Clone, Copy)]
struct Cursor<S> {
    /// The first column of the reach, in row 0 of the first input slice.
    x: *const S,
    row: usize,
}

impl<V: PoolVector> Job<'_, V> {
    const LINES: usize = VECTORS * V::LANES;

    /// For `ARGMAX`, returns whether there may be a NaN, which it gets wrong.
    unsafe fn run<const R: Reduction>(&self) -> bool {
        let Self { pass, tile, .. } = *self;
        let slices = tile
            .with(C, tile.start[C]..tile.start[C] + 1)
            .with(H, tile.start[H]..tile.start[H] + 1);
        let (mut alarmed, count) = (false, tile.size[C] * tile.size[H]);
        for at in slices.rows() {
            let depth = pass.axes[0].span(at[D]);
            let mut cursor =
                Cursor { x: pass.x.at([at[N], at[C], depth.first, 0, self.reach.start]), row: 0 };
            let mut plane = Output::<V>::at(pass, at);
            for first in (0..count).step_by(Self::LINES) {
                let (lines, row) = (Self::LINES.min(count - first), cursor.row);
                let mut divisors = [V::Scalar::from_f64(1.0); VECTORS * MAX_LANES];
                // SAFETY: the caller's promise. Each loop has a function, and so all the registers, to itself.
                unsafe {
                    macro_rules! down {
                        ($vectors:literal) => {
                            V::enter(
                                #[inline(always)]
                                || {
                                    self.down::<R, $vectors>(
                                        depth,
                                        &mut cursor,
                                        &mut divisors[..lines],
                                    )
                                },
                            )
                        };
                    }
                    alarmed |= match self.reach.len() {
                        len if len < V::LANES => down!(1),
                        len if len <= 2 * V::LANES => down!(2),
                        _ => down!(4),
                    };
                    V::enter(
                        #[inline(always)]
                        || self.across::<R>(&divisors),
                    );
                    V::enter(
                        #[inline(always)]
                        || self.put::<R>(&mut plane, row, lines, count - first),
                    );
                }
            }
        }
        alarmed
    }

    /// Fills a line and its divisor for each of `divisors`, `U` vectors at a time. Returns whether a max may be NaN.
    #[inline(always)]
    unsafe fn down<const R: Reduction, const U: usize>(
        &self,
        depth: Span,
        next: &mut Cursor<V::Scalar>,
        divisors: &mut [V::Scalar],
    ) -> bool {
        let Self { pass, rows, steps, pitch, lines, .. } = *self;
        let (len, index_strides, mut cursor) = (self.reach.len(), pass.index_strides(), *next);
        let first_index = depth.first.wrapping_mul(index_strides[0]).wrapping_add(self.reach.start);
        // SAFETY: the caller's promise; spans name real rows, and vectors end within the reach.
        unsafe {
            let (tail, lanes, mut watch) =
                (V::tail(len.min(V::LANES)), V::from_fn(index_as_lane), V::zero());
            let next_index = V::splat_index(steps.index[1]);
            for (line, divisor) in divisors.iter_mut().enumerate() {
                let span = rows[cursor.row];
                if R == SUM {
                    *divisor = V::Scalar::from_f64(
                        depth.divisor as isize as f64 * span.divisor as isize as f64,
                    );
                }
                let top =
                    cursor.x.wrapping_offset((span.first as isize).wrapping_mul(pass.x.strides[H]));
                let top_index = first_index.wrapping_add(span.first.wrapping_mul(index_strides[1]));
                let mut first = 0;
                while first < len {
                    // The last vectors overlap those before.
                    let mut starts = [0; U];
                    for (vector, start) in starts.iter_mut().enumerate() {
                        *start = if U == 1 {
                            0
                        } else {
                            (first + vector * V::LANES).min(len - V::LANES)
                        };
                    }
                    let padding = Partial::<V, R> {
                        value: Partial::<V, R>::padding(),
                        index: V::splat_index(top_index),
                    };
                    let mut results = [padding; U];
                    for slice in 0..depth.count {
                        let (offset, index) = steps.to_row(slice, 0);
                        let (mut x, mut index) = (
                            top.wrapping_offset(offset),
                            V::splat_index(top_index.wrapping_add(index)),
                        );
                        for _ in 0..span.count {
                            for vector in 0..U {
                                let x = x.add(starts[vector]);
                                if vector % 2 == 0 || size_of::<V>() >= 64 {
                                    prefetch(x.wrapping_add(AHEAD));
                                }
                                let value = if U == 1 { V::load_tail(x, tail) } else { V::load(x) };
                                results[vector] = results[vector].then(Partial { value, index });
                            }
                            (x, index) =
                                (x.wrapping_offset(steps.x[1]), index.add_indices(next_index));
                        }
                    }
                    for (mut result, start) in results.into_iter().zip(starts) {
                        result.index =
                            result.index.add_indices(lanes.add_indices(V::splat_index(start)));
                        lines.store(line * pitch + start, result);
                        watch = watch.add(result.value);
                    }
                    first += U * V::LANES;
                }
                cursor.row += 1;
                if cursor.row == rows.len() {
                    cursor = Cursor { x: cursor.x.wrapping_offset(pass.x.strides[C]), row: 0 };
                }
            }
            *next = cursor;
            R == ARGMAX && watch.sum().is_nan()
        }
    }

    /// Reduces each window of the lines.
    #[inline(always)]
    unsafe fn across<const R: Reduction>(&self, divisors: &[V::Scalar; VECTORS * MAX_LANES]) {
        let Self { cols, lines, columns, .. } = *self;
        let (first_col, step) =
            (self.reach.start, self.pass.axes[2].step().wrapping_mul(Self::LINES));
        // SAFETY: the caller has the instruction set; spans lie within the reach, and the buffers hold that.
        unsafe {
            self.transpose::<R, false>(self.reach.len());
            let (mut divisor, mut scales) = (0, [V::zero(); VECTORS]);
            for (col, span) in cols.iter().enumerate() {
                if R == SUM && span.divisor != divisor {
                    divisor = span.divisor;
                    let [one, own] = [1.0, divisor as f64].map(V::Scalar::from_f64);
                    for (vector, scale) in scales.iter_mut().enumerate() {
                        *scale = V::splat(one).div(
                            V::load(divisors.as_ptr().add(vector * V::LANES)).mul(V::splat(own)),
                        );
                    }
                }
                let mut at = span.first.wrapping_sub(first_col).wrapping_mul(Self::LINES);
                // Any real tap ties with this and has a lower index.
                let mut results = [Partial::<V, R> {
                    value: Partial::<V, R>::padding(),
                    index: V::splat_index(MAX_LANE_INDEX),
                }; VECTORS];
                for _ in 0..span.count {
                    for (vector, result) in results.iter_mut().enumerate() {
                        *result = result.with(columns.load(at + vector * V::LANES));
                    }
                    at = at.wrapping_add(step);
                }
                for (vector, mut result) in results.into_iter().enumerate() {
                    if R == SUM {
                        result.value = result.value.mul(scales[vector]);
                    }
                    lines.store(col * Self::LINES + vector * V::LANES, result);
                }
            }
        }
    }

    /// Transposes `len` columns of inputs, or of results if it goes `BACK`, from `lines` to `columns`.
    #[inline(always)]
    unsafe fn transpose<const R: Reduction, const BACK: bool>(&self, len: usize) {
        let Self { pass, pitch, lines: from, columns: to, .. } = *self;
        let has_indices = R == ARGMAX && (!BACK || pass.indices.is_some());
        for &(from, to) in
            &[(from.values, to.values), (from.indices, to.indices)][..1 + usize::from(has_indices)]
        {
            for col in (0..len.div_ceil(V::LANES)).map(|block| block * V::LANES) {
                for line in (0..VECTORS).map(|vector| vector * V::LANES) {
                    let (by_line, by_col) =
                        ((line * pitch + col, pitch), (col * Self::LINES + line, Self::LINES));
                    let (source, target) = if BACK { (by_col, by_line) } else { (by_line, by_col) };
                    // SAFETY: the caller has the instruction set, and the pitch is whole vectors.
                    unsafe {
                        V::transpose(
                            from.add(source.0),
                            source.1 as isize,
                            to.add(target.0),
                            target.1 as isize,
                        )
                    };
                }
            }
        }
    }

    /// Stores the results of `count` lines, from `row` of `plane` on. The slice has `left` lines from there.
    #[inline(always)]
    unsafe fn put<const R: Reduction>(
        &self,
        plane: &mut Output<V>,
        mut row: usize,
        count: usize,
        left: usize,
    ) {
        let Self { pass, tile, pitch, columns, .. } = *self;
        let (len, [next_plane, next_row]) =
            (tile.size[W], [C, H].map(|axis| OutputStep::along(pass, axis)));
        let spilling =
            if pass.spills(tile) { (left + 1).saturating_sub(V::LANES.div_ceil(len)) } else { 0 };
        let mut output = *plane;
        output.advance(next_row.times(row));
        // SAFETY: the caller's promise; what spills past a row is overwritten by the rows that follow it.
        unsafe {
            self.transpose::<R, true>(len);
            let one = V::splat(V::Scalar::from_f64(1.0));
            for line in 0..count {
                let mut col = 0;
                while col + V::LANES < len {
                    output.put(col, columns.load::<V, R>(line * pitch + col), one, V::LANES);
                    col += V::LANES;
                }
                let (last, lanes) = (
                    len.saturating_sub(V::LANES),
                    if line < spilling { V::LANES } else { len.min(V::LANES) },
                );
                output.put(last, columns.load::<V, R>(line * pitch + last), one, lanes);
                output.advance(next_row);
                row += 1;
                if row == tile.size[H] {
                    plane.advance(next_plane);
                    (output, row) = (*plane, 0);
                }
            }
        }
    }
}
