//! Lanes are channels, so all of them have the same window. It takes any geometry.

use std::mem::MaybeUninit;

use polyblas_backend::Scalar;

use super::{
    ARGMAX, MAX, NanWatch, Output, OutputStep, Partial, Reduction, RowTaps, SUM, TapSteps, Walk,
};
use crate::pool::axis::{Role, Span};
use crate::pool::pass::Pass;
use crate::pool::tiles::{C, Region, W};
use crate::simd::lanes::PoolVector;
use crate::simd::{prefetch, prefetch_l2};

/// The spans of so many columns are worked out once for all rows.
const COLUMNS: usize = 128;
/// How many outputs ahead to prefetch.
const AHEAD: usize = 128;

pub(super) struct Channels;

impl Walk for Channels {
    unsafe fn run<V: PoolVector, const R: Reduction>(pass: &Pass, tile: &Region) -> bool {
        let (mut spans, mut alarmed) = ([MaybeUninit::uninit(); COLUMNS], false);
        for first in tile.range(W).step_by(COLUMNS) {
            let part = tile.with(W, first..tile.range(W).end.min(first + COLUMNS));
            let spans = pass.axes[2].spans(part.range(W), &mut spans);
            // SAFETY: the caller's promise.
            alarmed |= unsafe { rows::<V, R>(pass, &part, spans) };
        }
        alarmed
    }
}

unsafe fn rows<V: PoolVector, const R: Reduction>(
    pass: &Pass,
    tile: &Region,
    spans: &[Span],
) -> bool {
    let (steps, next_col, mut alarmed) = (TapSteps::of(pass), OutputStep::along(pass, W), false);
    // Windows that differ from one column to the next would each take a call.
    let is_ragged = matches!(pass.axes[2].role, Role::Spread { .. })
        && !pass.axes[2].extent().is_multiple_of(pass.axes[2].windows.stride);
    // Only the windows at the ends lack taps, so most are one run that need not be searched for in each row.
    let middle = spans[spans.len() / 2].count;
    let start = spans.iter().position(|span| span.count == middle).unwrap_or(0);
    let alike = spans[start..].iter().take_while(|span| span.count == middle).count();
    for row in tile.with(C, tile.start[C]..tile.start[C] + 1).rows() {
        let (taps, channels) = (RowTaps::of(pass, row), tile.size[C]);
        let mut run = Run::<V> {
            taps,
            col_stride: pass.x.strides[W],
            steps,
            channels,
            output: Output::at(pass, row),
            next_col,
            is_strided: pass.axes[2].windows.stride > 1,
        };
        // The side of a window that has an unrolled kernel, or else 0.
        let side = match [taps.counts[0], taps.counts[1], middle] {
            _ if channels < V::LANES || is_ragged => 0,
            [1, 1, 1] if R == SUM => 1,
            [1, 2, 2] => 2,
            [1, 3, 3] => 3,
            _ => 0,
        };
        let (start, end) = if side == 0 { (0, spans.len()) } else { (start, start + alike) };
        for (spans, side) in [(&spans[..start], 0), (&spans[start..end], side), (&spans[end..], 0)]
        {
            if spans.is_empty() {
                continue;
            }
            // SAFETY: the caller's promise; spans name real inputs. Each loop has a function, and so all the registers,
            // to itself.
            alarmed |= unsafe {
                match side {
                    1 if R == SUM => V::enter(
                        #[inline(always)]
                        || run.each::<R, 1>(spans),
                    ),
                    2 => V::enter(
                        #[inline(always)]
                        || run.each::<R, 2>(spans),
                    ),
                    3 => V::enter(
                        #[inline(always)]
                        || run.each::<R, 3>(spans),
                    ),
                    _ => V::enter(
                        #[inline(always)]
                        || run.each::<R, 0>(spans),
                    ),
                }
            };
            run.output.advance(next_col.times(spans.len()));
        }
    }
    alarmed
}

/// Neighbouring windows of a row.
#[derive(Clone, Copy)]
struct Run<V: PoolVector> {
    taps: RowTaps<V::Scalar>,
    col_stride: isize,
    steps: TapSteps,
    channels: usize,
    output: Output<V>,
    next_col: OutputStep,
    is_strided: bool,
}

impl<V: PoolVector> Run<V> {
    /// Computes the windows of `spans`, which are `K` × `K` unless that is 0.
    #[inline(always)]
    unsafe fn each<const R: Reduction, const K: usize>(&self, spans: &[Span]) -> bool {
        let Self { taps, col_stride, steps, channels, mut output, next_col, is_strided } = *self;
        // SAFETY: the caller's promise; vectors stay within the channels.
        unsafe {
            let (mut watch, mut divisor, mut scale) = (NanWatch::<V, R>::new(), 0, V::zero());
            for span in spans {
                if R == SUM && span.divisor != divisor {
                    divisor = span.divisor;
                    scale = V::splat(V::Scalar::from_f64(1.0 / (taps.divisor * divisor as f64)));
                }
                let x = taps.x.wrapping_offset((span.first as isize).wrapping_mul(col_stride));
                let window = Window {
                    x,
                    index: taps.index.wrapping_add(span.first),
                    steps,
                    output,
                    scale,
                    is_strided,
                };
                let counts = [taps.counts[0], taps.counts[1], span.count];
                if K > 0 {
                    window.square::<R, K>(channels, &mut watch);
                } else if channels < V::LANES {
                    window.any::<R, 1>(counts, 0, channels, &mut watch);
                } else {
                    let mut channel = 0;
                    while channel + 4 * V::LANES <= channels {
                        window.any::<R, 4>(counts, channel, channels, &mut watch);
                        channel += 4 * V::LANES;
                    }
                    while channel < channels {
                        window.any::<R, 2>(
                            counts,
                            channel.min(channels.saturating_sub(2 * V::LANES)),
                            channels,
                            &mut watch,
                        );
                        channel += 2 * V::LANES;
                    }
                }
                output.advance(next_col);
            }
            watch.is_alarmed()
        }
    }
}

/// One window, in all of a tile's channels.
struct Window<V: PoolVector> {
    x: *const V::Scalar,
    index: usize,
    steps: TapSteps,
    output: Output<V>,
    scale: V,
    is_strided: bool,
}

impl<V: PoolVector> Window<V> {
    /// Hardware follows these streams too late. At stride 2, each vector of outputs takes two from two new rows.
    #[inline(always)]
    fn prefetch<const R: Reduction, const K: usize>(&self, channel: usize, channels: usize) {
        let x = self.x.wrapping_add(2 * (channels + channel) + 4 * AHEAD);
        prefetch(x.wrapping_offset((K as isize - 2) * self.steps.x[1]));
        prefetch(x.wrapping_offset((K as isize - 1) * self.steps.x[1]));
        prefetch(self.output.y.wrapping_add(channel + AHEAD));
        if R == ARGMAX {
            prefetch(self.output.index.wrapping_add((channel + AHEAD) * self.output.index_size));
        }
    }

    /// A window of `K` × `K` real taps, unrolled. The last vector of channels overlaps the one before.
    #[inline(always)]
    unsafe fn square<const R: Reduction, const K: usize>(
        &self,
        channels: usize,
        watch: &mut NanWatch<V, R>,
    ) {
        let (last, mut channel) = (channels - V::LANES, 0);
        // SAFETY: the caller's promise.
        unsafe {
            loop {
                if K > 1 && self.is_strided {
                    self.prefetch::<R, K>(channel, channels);
                }
                let first = V::load(self.x.add(channel));
                let (mut result, mut sum) =
                    (Partial::<V, R> { value: first, index: V::splat_index(self.index) }, first);
                for tap in 1..K * K {
                    let ((offset, index), col) = (self.steps.to_row(0, tap / K), tap % K);
                    let value = V::load(
                        self.x.offset(offset + col as isize * self.steps.x[2]).add(channel),
                    );
                    let index =
                        self.index.wrapping_add(index).wrapping_add(col * self.steps.index[2]);
                    result = result.then(Partial { value, index: V::splat_index(index) });
                    sum = sum.add(value);
                }
                watch.see(sum);
                self.output.put(channel, result, self.scale, V::LANES);
                if channel == last {
                    return;
                }
                channel = last.min(channel + V::LANES);
            }
        }
    }

    /// Any window, in `U` vectors of channels. One alone has only `len` lanes; the second of two moves back as far as
    /// it must to end within `len` channels.
    #[inline(always)]
    unsafe fn any<const R: Reduction, const U: usize>(
        &self,
        counts: [usize; 3],
        channel: usize,
        len: usize,
        watch: &mut NanWatch<V, R>,
    ) {
        let mut offsets = [0; U];
        for (vector, offset) in offsets.iter_mut().enumerate() {
            *offset = if U == 2 {
                (vector * V::LANES).min(len - V::LANES - channel)
            } else {
                vector * V::LANES
            };
        }
        let len = if U == 1 { len } else { V::LANES };
        // SAFETY: the caller's promise.
        unsafe {
            let mut results = [Partial::<V, R> {
                value: Partial::<V, R>::padding(),
                index: V::splat_index(self.index),
            }; U];
            let (mut sums, tail) = ([V::zero(); U], V::tail(len));
            for depth in 0..if counts[1] == 0 || counts[2] == 0 { 0 } else { counts[0] } {
                for row in 0..counts[1] {
                    let (offset, index) = self.steps.to_row(depth, row);
                    let (mut x, mut index) =
                        (self.x.offset(offset).add(channel), self.index.wrapping_add(index));
                    for _ in 0..counts[2] {
                        // A large window is more streams than the hardware follows.
                        for line in 0..if U == 4 { U * size_of::<V>() / 64 } else { 0 } {
                            prefetch_l2(
                                x.wrapping_add(2 * U * V::LANES).wrapping_byte_add(64 * line),
                            );
                        }
                        for vector in 0..U {
                            let value = if U == 1 {
                                V::load_tail(x, tail)
                            } else {
                                V::load(x.add(offsets[vector]))
                            };
                            results[vector] = results[vector]
                                .then(Partial { value, index: V::splat_index(index) });
                            if R == MAX {
                                sums[vector] = sums[vector].add(value);
                            }
                        }
                        (x, index) = (
                            x.wrapping_offset(self.steps.x[2]),
                            index.wrapping_add(self.steps.index[2]),
                        );
                    }
                }
            }
            for vector in 0..U {
                watch.see(sums[vector]);
                self.output.put(channel + offsets[vector], results[vector], self.scale, len);
            }
        }
    }
}
