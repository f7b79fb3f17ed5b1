//! Reduces windows in two steps: down the rows into lines in the L1 cache, and then along those.
//!
//! An output costs the sum of its window's sides, not their product, and the first step reads whole
//! rows in the order of memory, whatever the stride and the number of channels. Backwards, that step
//! also divides each window's gradient.

use std::ops::Range;

use polyblas_backend::Result;
use polyblas_backend::exhaustive::DType;

use super::direct;
use super::kernels::{Across, Down, Lanes, Loop, Reduction, Span, Spread, Strips};
use super::pass::Pass;
use super::spans::Spans;
use crate::simd::MAX_LANES;
use crate::spatial::{C, D, Direction, H, P, Point, Region, Stage, Tensor, W, shrink, volume};

/// The lines that the first step leaves for the second: part of any L1 cache.
const BATCH_BYTES: usize = 16 << 10;
/// Lines of up to so many elements are faster to pad by filling them whole.
const SHORT_LINE: usize = 64;

/// The elements of one padded line of a tile of this size.
pub(super) fn line_len(pass: &Pass, size: Point) -> usize {
    pass.axis(W).padded_len(size[W]).saturating_mul(size[C])
}

/// Computes a tile with vectors of channels in the second step, and returns whether it is right.
///
/// # Safety
/// As for a pass. Its operands must be scalars with contiguous channels, and `reduction` no arg max.
pub(super) unsafe fn by_channels(pass: &Pass, tile: &Region, reduction: Reduction) -> Result<bool> {
    let len = tile.size[D] + tile.size[H] + tile.size[W];
    let (_stage, [table]) = Stage::new([Stage::table::<Span>(len)])?;
    // SAFETY: a span is only numbers. The lines of a batch hold the taps of its outputs along `W`.
    unsafe {
        let lines = Lines::new(pass, tile, reduction, false)?;
        let (mut along, mut free) = (*pass, table.table(len));
        for axis in [D, H] {
            along.axes[axis - D] = pass.axis(axis).identity(pass.axis(axis).lens().1);
        }
        let strides = lines.values.strides;
        let spans = [D, H, W]
            .map(|axis| Spans::new(&mut free, &along, axis, tile.range(axis), strides[axis]));
        Ok(tile.tiles(lines.batch).all(|batch| {
            let start = batch.with(W, lines.reach.range(W)).start;
            along.x = lines.values.laid_out(strides, start, 0);
            lines.fill(&batch)
                && direct::reduce(
                    &along,
                    &batch,
                    reduction,
                    pass.kernels.channels,
                    &spans,
                    Strips::default(),
                )
        }))
    }
}

/// Computes a tile with vectors that span pixels, and returns whether it is right.
///
/// # Safety
/// As for a pass. Its operands must be scalars with dense rows. Along `W`, unless the stride is 1,
/// a pixel must fit in a vector, and a backward pass have no dilation.
pub(super) unsafe fn by_pixels(pass: &Pass, tile: &Region, reduction: Reduction) -> Result<bool> {
    let (width, vector, channels) = (pass.axis(W), pass.kernels.lanes, tile.size[C]);
    let (len, stride, is_forward) =
        (tile.size[W] * channels, width.windows.stride, pass.direction() == Direction::Forward);
    let vectors =
        if is_forward || stride == 1 { 0 } else { len.div_ceil(vector).min(stride * channels) };
    let (_stage, [scales, table]) =
        Stage::new([(pass.kernels.scalar, len), Stage::table::<Spread>(vectors)])?;
    // SAFETY: there is a scale for each output of a row, and a `Spread` is only numbers. The lines of
    // a batch hold its padded taps. Batches follow the order of memory, so only later outputs of the
    // tile are spilled into.
    unsafe {
        let (lines, mut order) = (Lines::new(pass, tile, reduction, true)?, [0; MAX_LANES]);
        let (mut taps, mut lanes) =
            (width.windows.kernel, Lanes::picked(&mut order, vector, channels, stride));
        if vectors > 0 {
            let vectors = table.table(vectors);
            fill_spreads(pass, tile, vectors);
            (taps, lanes) =
                (taps.div_ceil(stride), Lanes::Spread { vectors, period: vector * channels });
        } else if !is_forward {
            scales.fill(0, len + vector, 1.0);
        } else if reduction == Reduction::Sum {
            fill_scales(pass, W, tile.range(W), channels, &scales);
            scales.fill(len as isize, vector, 0.0);
        }
        let (pitch, to, is_dense) =
            (lines.values.strides[H], pass.y.strides, pass.y.is_dense(P, tile.size));
        let (y, indices) =
            pass.outputs(tile.start, &[P, D, H].map(|axis| (tile.size[axis], to[axis])), len);
        // While the second step works in the cache, it prefetches the next batch if that is one stream.
        let is_stream = is_forward && pass.x.is_dense(H, lines.reach.size);
        let ahead = usize::from(is_stream)
            * pass.bytes(vector).saturating_mul(pass.axis(H).windows.stride).min(64);
        let mut job = Across {
            reduction,
            lines: lines.values.origin,
            ranks: lines.ranks.origin.cast(),
            y,
            indices,
            rows: Loop { count: 0, from: pitch, to: if is_dense { len as isize } else { to[H] } },
            len,
            exact_from: None,
            taps,
            step: (channels * width.windows.dilation) as isize,
            scales: scales.origin,
            lanes,
            ahead: (pass.x.origin, ahead),
        };
        // The rows of a dense tile may spill into those that follow, if these fill a vector.
        let spilling = (volume(tile.size) / len).saturating_sub(vector.div_ceil(len));
        let (mut spilling, read) =
            (spilling * usize::from(is_dense), line_len(pass, tile.size) + vector);
        Ok(tile.tiles(lines.batch).all(|batch| {
            let (is_right, mut next) = (lines.fill(&batch), lines.reach.start);
            (next[P], next[H]) = (batch.range(P).end - 1, pass.axis(H).reach(batch.range(H)).end);
            job.ahead.0 = pass.x.at(next);
            let first = pass.y.offset(batch.start).wrapping_sub(pass.y.offset(tile.start));
            let rows = batch.size[P] * batch.size[H];
            let spilled = spilling.min(rows);
            spilling -= spilled;
            // The other rows take the vectors that end within them, and then the rest.
            let whole = if len >= 4 * vector { len + 1 - vector } else { 0 };
            let parts = [
                (0..spilled, len, None),
                (spilled..rows, whole, None),
                (spilled..rows, len, Some(whole)),
            ];
            for (part, len, exact_from) in
                parts.into_iter().filter(|(part, len, _)| part.len() * len > 0)
            {
                let from = lines.start + part.start as isize * pitch;
                let to = first + part.start as isize * job.rows.to;
                (job.rows.count, job.len, job.exact_from) = (part.len(), len, exact_from);
                job.lines = lines.values.block(from, &[(part.len(), pitch)], read);
                job.ranks = lines.ranks.address(from).cast();
                (job.y, job.indices) = (y.offset(to * pass.bytes(1) as isize), indices.offset(to));
                (pass.kernels.across)(&job);
            }
            is_right
        }))
    }
}

/// Says for the first vectors of a row of the tile which windows of a padded line hold each lane.
fn fill_spreads(pass: &Pass, tile: &Region, vectors: &mut [Spread]) {
    let (width, channels, lanes) = (pass.axis(W).windows, tile.size[C], pass.kernels.lanes);
    // The first of a column's windows starts so far before its last.
    let back = (width.kernel - 1) / width.stride * width.stride;
    let (mut window, mut phase, mut channel) =
        (0, (tile.start[W] + width.pad_lo) % width.stride, 0);
    for vector in vectors {
        // A vector that starts within a pixel may come back to its first channel.
        vector.from = window * channels + if phase + 1 < width.stride { 0 } else { channel };
        for lane in 0..lanes {
            vector.order[lane] = (window * channels + channel - vector.from) as i32;
            vector.has_first[lane] = -i32::from(phase + back < width.kernel);
            channel += 1;
            if channel == channels {
                (channel, phase) = (0, phase + 1);
            }
            if phase == width.stride {
                (phase, window) = (0, window + 1);
            }
        }
    }
}

/// Writes the scale of each of some windows along an axis, `copies` times.
unsafe fn fill_scales(
    pass: &Pass,
    axis: usize,
    windows: Range<usize>,
    copies: usize,
    table: &Tensor,
) {
    let (interior, mut start) = (pass.axis(axis).interior(), windows.start);
    while start < windows.end {
        let end = if interior.contains(&start) { interior.end.min(windows.end) } else { start + 1 };
        let (first, len) = ((start - windows.start) * copies, (end - start) * copies);
        // SAFETY: the caller's table has so many entries for each window.
        unsafe { table.fill(first as isize, len, pass.scale(axis, start)) };
        start = end;
    }
}

/// The first step of a tile. Its functions have the conditions of [`by_channels`] or [`by_pixels`].
struct Lines<'a> {
    _stage: Stage,
    pass: &'a Pass,
    reach: Region,
    /// The size of the outputs whose lines there is room for.
    batch: Point,
    values: Tensor,
    ranks: Tensor,
    /// The offsets of the first line's padding, and of its first real element.
    start: isize,
    first: isize,
    rows: Spans<'a>,
    job: Down<'a>,
}

impl<'a> Lines<'a> {
    unsafe fn new(
        pass: &'a Pass,
        tile: &Region,
        reduction: Reduction,
        is_padded: bool,
    ) -> Result<Self> {
        let (vector, scalar, reach) = (pass.kernels.lanes, pass.kernels.scalar, pass.reach(tile));
        let (has_ranks, has_weights) =
            (reduction == Reduction::ArgMax, pass.direction() == Direction::Backward);
        let is_flat = is_padded || pass.x.is_dense(W, reach.size);
        let pixel = if is_flat { tile.size[C] } else { tile.size[C].next_multiple_of(vector) };
        // A line's padding is also that of its neighbours.
        let (real, mut before, mut padding) = (reach.size[W] * pixel, 0, 0);
        if is_padded {
            before = pass.axis(W).padding_before(tile.range(W)) * pixel;
            padding = before.max(line_len(pass, tile.size).saturating_sub(before + real));
        }
        let (first, pitch) =
            (before.next_multiple_of(vector), (real + padding).next_multiple_of(vector));
        let batch = shrink(tile.with(D, 0..1).size, &[(P, 1), (H, 1)], &|size| {
            pass.bytes(size[P] * size[H] * pitch) <= BATCH_BYTES >> usize::from(has_ranks)
                && (size[P] == 1
                    || tile.size[D] == 1 && (!is_padded || pass.y.is_dense(P, tile.size)))
        });
        let len = first + batch[P] * batch[H] * pitch;
        let (_stage, [table, mut values, ranks, columns, weights]) = Stage::new([
            Stage::table::<Span>(tile.size[H]),
            (scalar, len),
            (DType::I32, if has_ranks { len } else { 0 }),
            (scalar, if has_ranks || has_weights { real + vector } else { 0 }),
            (scalar, if has_weights { reach.size[H] } else { 0 }),
        ])?;
        values.strides = [batch[H] * pitch, 0, pitch, pixel, 1].map(|stride| stride as isize);
        // SAFETY: each part has the length that it was given above, and a span is only numbers.
        let rows = unsafe {
            // Idle lanes get padding too: stale bits may be subnormal, and slow to multiply.
            let gaps = if real > SHORT_LINE { batch[P] * batch[H] } else { 0 };
            for gap in (0..=gaps).filter(|_| is_padded) {
                let start = if gap == 0 { 0 } else { first + (gap - 1) * pitch + real };
                let len = if gap == gaps { len + vector } else { first + gap * pitch } - start;
                let identity = if reduction == Reduction::Sum { 0.0 } else { f64::NEG_INFINITY };
                values.fill(start as isize, len, identity);
                ranks.fill(start as isize, if has_ranks { len } else { 0 }, i32::MAX.into());
            }
            if has_ranks {
                for (col, indices) in reach.range(W).zip(columns.table(real).chunks_mut(pixel)) {
                    indices.fill((col * pass.index_strides[W]) as i32);
                }
            } else if has_weights {
                fill_scales(pass, H, reach.range(H), 1, &weights);
                fill_scales(pass, W, reach.range(W), pixel, &columns);
                columns.fill(real as isize, vector, 0.0);
            }
            Spans::new(&mut table.table(tile.size[H]), pass, H, tile.range(H), pass.x.strides[H])
        };
        let blocks = if is_flat { P } else { W };
        let job = Down {
            reduction,
            x: pass.x.origin,
            index: 0,
            lines: values.origin,
            ranks: ranks.address(first as isize).cast(),
            blocks: Loop {
                count: reach.size[blocks],
                from: pass.x.strides[blocks],
                to: values.strides[blocks],
            },
            rows: &[],
            pitch: pitch as isize,
            len: if is_flat { real } else { tile.size[C] },
            step: rows.step,
            index_step: rows.index_step,
            columns: columns.origin,
            columns_step: if is_flat { 0 } else { pixel },
            weights: has_weights.then(|| weights.address(-(reach.start[H] as isize)).cast_const()),
            scale: 1.0,
            resumes: false,
        };
        let (start, first) = ((first - before) as isize, first as isize);
        Ok(Self { _stage, pass, reach, batch, values, ranks, start, first, rows, job })
    }

    /// Reduces x along `D` and `H` for a batch of the tile, and returns whether that is right.
    unsafe fn fill(&self, batch: &Region) -> bool {
        let (pass, depth, mut job) = (self.pass, self.pass.axis(D), self.job);
        let (slices, mut planes) = (depth.taps(batch.start[D]), batch.size[P]);
        if job.columns_step == 0 {
            (job.blocks.count, planes) = (planes, 1);
        }
        job.rows = self.rows.of(batch.range(H));
        let (blocks, mut is_right) = (job.blocks, true);
        for plane in 0..planes {
            let line = self.first + self.values.step(P, plane);
            let loops = [(blocks.count, blocks.to), (job.rows.len(), job.pitch)];
            job.lines =
                self.values.block(line, &loops, job.len.next_multiple_of(pass.kernels.lanes));
            for tap in 0..slices.count {
                let slice = slices.first + tap * depth.step;
                let first = pass.x.offset([
                    batch.start[P] + plane,
                    slice,
                    0,
                    self.reach.start[W],
                    batch.start[C],
                ]);
                for row in job.rows.iter().filter(|_| cfg!(debug_assertions)) {
                    let loops = [(blocks.count, blocks.from), (row.taps, job.step)];
                    pass.x.block(first.wrapping_add(row.offset), &loops, job.len);
                }
                (job.x, job.resumes) = (pass.x.address(first), tap > 0);
                job.index = (slice * pass.index_strides[D]) as i32;
                job.scale =
                    pass.scale(D, if job.weights.is_some() { slice } else { batch.start[D] });
                // SAFETY: x holds the taps of these rows, and the lines have room for whole vectors.
                is_right &= unsafe { (pass.kernels.down)(&job) };
            }
        }
        if slices.count == 0 {
            // SAFETY: these are the batch's lines. No window holds the slice, so it has no gradient.
            unsafe {
                self.values.fill(self.first, self.values.step(P, batch.size[P]) as usize, 0.0)
            };
        }
        is_right
    }
}
