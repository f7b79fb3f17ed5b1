//! Lanes are channels, for large windows of many channels. A few taps at a time are read in the order of memory, and
//! join partial results that stay in the L1 cache.

use std::mem::MaybeUninit;

use polyblas_backend::Scalar;

use super::{Buffer, NanWatch, Output, Partial, Reduction, RowTaps, TapSteps, Walk};
use crate::pool::pass::Pass;
use crate::pool::tiles::{C, Region, W};
use crate::simd::lanes::PoolVector;
use crate::simd::prefetch;

/// The most channels in a tile.
pub(in crate::pool) const MAX_CHANNELS: usize = 2048;
/// Vectors at once: a cache line or more.
pub(in crate::pool) const VECTORS: usize = 2;

/// How many elements ahead to prefetch.
const AHEAD: isize = 256;

/// It needs from [`VECTORS`] vectors of channels to [`MAX_CHANNELS`].
pub(super) struct Wide;

impl Walk for Wide {
    unsafe fn run<V: PoolVector, const R: Reduction>(pass: &Pass, tile: &Region) -> bool {
        let (steps, mut alarmed) = (TapSteps::of(pass), false);
        for mut at in tile.with(C, tile.start[C]..tile.start[C] + 1).rows() {
            let taps = RowTaps::<V::Scalar>::of(pass, at);
            for col in tile.range(W) {
                at[W] = col;
                let span = pass.axes[2].span(col);
                let window = Window::<V> {
                    x: taps
                        .x
                        .wrapping_offset((span.first as isize).wrapping_mul(pass.x.strides[W])),
                    index: taps.index.wrapping_add(span.first),
                    counts: [taps.counts[0], taps.counts[1], span.count],
                    steps,
                    channels: tile.size[C],
                    scale: V::Scalar::from_f64(1.0 / (taps.divisor * span.divisor as f64)),
                    output: Output::at(pass, at),
                };
                // SAFETY: the caller's promise; spans name real inputs.
                alarmed |= unsafe {
                    V::enter(
                        #[inline(always)]
                        || window.reduce::<R>(),
                    )
                };
            }
        }
        alarmed
    }
}

/// The values and the indices of whole cache lines of channels.
#[repr(align(64))]
struct Room<S>([[MaybeUninit<S>; MAX_CHANNELS]; 2]);

struct Window<V: PoolVector> {
    x: *const V::Scalar,
    index: usize,
    counts: [usize; 3],
    steps: TapSteps,
    channels: usize,
    scale: V::Scalar,
    output: Output<V>,
}

impl<V: PoolVector> Window<V> {
    const RUN: usize = VECTORS * V::LANES;

    #[inline(always)]
    unsafe fn reduce<const R: Reduction>(&self) -> bool {
        let Self { counts, steps, channels, .. } = *self;
        let mut room = Room::<V::Scalar>([[MaybeUninit::uninit(); _]; _]);
        let partials = Buffer::<V::Scalar> {
            values: (&raw mut room.0[0]).cast(),
            indices: (&raw mut room.0[1]).cast(),
        };
        // SAFETY: the caller's promise; each run has its own place in the room, which is written first.
        unsafe {
            let mut watch = NanWatch::<V, R>::new();
            let padding = Partial::<V, R> {
                value: Partial::<V, R>::padding(),
                index: V::splat_index(self.index),
            };
            for vector in 0..channels.div_ceil(Self::RUN) * VECTORS {
                partials.store(vector * V::LANES, padding);
            }
            for depth in 0..counts[0] {
                for row in 0..counts[1] {
                    let (offset, index) = steps.to_row(depth, row);
                    let mut col = 0;
                    while col < counts[2] {
                        let x = self.x.offset(offset + col as isize * steps.x[2]);
                        let index =
                            self.index.wrapping_add(index).wrapping_add(col * steps.index[2]);
                        col += match counts[2] - col {
                            1 => self.take::<R, 1>(x, index, partials, &mut watch),
                            2 => self.take::<R, 2>(x, index, partials, &mut watch),
                            3 => self.take::<R, 3>(x, index, partials, &mut watch),
                            _ => self.take::<R, 4>(x, index, partials, &mut watch),
                        };
                    }
                }
            }
            for run in (0..channels).step_by(Self::RUN) {
                for offset in (0..VECTORS).map(|vector| vector * V::LANES) {
                    let (result, channel) = (
                        partials.load::<V, R>(run + offset),
                        run.min(channels - Self::RUN) + offset,
                    );
                    self.output.put(channel, result, V::splat(self.scale), V::LANES);
                }
            }
            watch.is_alarmed()
        }
    }

    /// Takes in `TAPS` neighbouring taps, and returns that number. The last run of channels overlaps the one before.
    #[inline(always)]
    unsafe fn take<const R: Reduction, const TAPS: usize>(
        &self,
        x: *const V::Scalar,
        first_index: usize,
        partials: Buffer<V::Scalar>,
        watch: &mut NanWatch<V, R>,
    ) -> usize {
        let Self { steps, channels, .. } = *self;
        // SAFETY: the caller's promise.
        unsafe {
            let mut run = 0;
            while run < channels {
                let (x, mut sum) = (x.add(run.min(channels - Self::RUN)), V::zero());
                for tap in 0..TAPS as isize {
                    for line in 0..(Self::RUN * size_of::<V::Scalar>()).div_ceil(64) {
                        prefetch(
                            x.wrapping_offset(tap * steps.x[2] + AHEAD)
                                .wrapping_byte_add(64 * line),
                        );
                    }
                }
                for vector in 0..VECTORS {
                    let at = run + vector * V::LANES;
                    let mut result = partials.load::<V, R>(at);
                    for tap in 0..TAPS {
                        let value =
                            V::load(x.offset(tap as isize * steps.x[2]).add(vector * V::LANES));
                        let index = V::splat_index(first_index.wrapping_add(tap * steps.index[2]));
                        result = result.then(Partial { value, index });
                        sum = if vector + tap == 0 { value } else { sum.add(value) };
                    }
                    partials.store(at, result);
                }
                watch.see(sum);
                run += Self::RUN;
            }
        }
        TAPS
    }
}
