//! Reduces whole windows of any shape, a few vectors of channels at a time.

use super::reduction::{Reduction, Watch, Winner, identity, join};
use super::windows::{Window, Windows};
use crate::simd::lanes::PoolVector;
use crate::simd::{opaque, prefetch};

/// How far ahead of its stores y is prefetched, in bytes.
const Y_AHEAD: usize = 1024;

pub(super) unsafe fn run<V: PoolVector>(job: &Windows<'_>) -> bool {
    // SAFETY: each has the conditions of this function.
    unsafe {
        match job.reduction {
            Reduction::Sum => blocked::<V, false, false>(job),
            Reduction::Max => blocked::<V, true, false>(job),
            Reduction::ArgMax => blocked::<V, true, true>(job),
            Reduction::Route => blocked::<V, false, true>(job),
        }
    }
}

/// Four vectors hide the latency of an addition. The last block overlaps the one before, so three
/// are faster where they repeat less.
unsafe fn blocked<V: PoolVector, const MAX: bool, const ARG: bool>(job: &Windows<'_>) -> bool {
    let block = match job.channels.div_ceil(V::LANES) {
        5 | 6 | 9 | 13..=15 | 17 | 18 => 3,
        vectors => vectors.min(4),
    };
    // SAFETY: each kernel has the conditions of this function, and enough channels for its block.
    unsafe {
        if block == 1 {
            return enter!(reduce::<V, 1, MAX, ARG>(job));
        }
        unrolled!(N = block, 4, [3 4] else 2 => enter!(reduce::<V, N, MAX, ARG>(job)))
    }
}

/// A max or else a sum, in blocks of `N` vectors. The channels fill more than `N` − 1 vectors, and
/// at most one if `N` is 1.
///
/// With `ARG`, a max stores its indices. A sum is then a [`Reduction::Route`].
#[inline(always)]
unsafe fn reduce<V: PoolVector, const N: usize, const MAX: bool, const ARG: bool>(
    job: &Windows<'_>,
) -> bool {
    let job @ Windows { steps, index_steps, indices, channels, .. } = *job;
    // The last block ends with the channels, and so does the last vector of an only block.
    let last_block = channels.saturating_sub(N * V::LANES);
    let last_vector = (channels - last_block).saturating_sub(V::LANES);
    let start =
        inline!(|vector: usize| if vector + 1 < N { vector * V::LANES } else { last_vector });
    // SAFETY: every vector lies within the channels of a real tap, or of an output.
    unsafe {
        let (tail, mut watch) = (V::tail(channels.min(V::LANES)), Watch::<V>::new());
        let mut take = inline!(|best: &mut [Winner<V>; N], tap: *const V::Scalar, index: V| {
            let (mut sum, saved) = (index, job.saved(tap));
            for vector in 0..N {
                let value =
                    if N == 1 { V::load_tail(tap, tail) } else { V::load(tap.add(start(vector))) };
                if MAX && ARG {
                    prefetch(tap.wrapping_add(start(vector)).wrapping_byte_add(2 * Y_AHEAD));
                }
                sum = if vector == 0 { value } else { sum.add(value) };
                let earlier = best[vector];
                best[vector] = match (MAX, ARG) {
                    (true, true) => earlier.then(Winner { value, index }),
                    (false, true) => {
                        let is_own =
                            V::load_ints(saved.add(start(vector))).equal_ints(earlier.index);
                        Winner {
                            value: earlier.value.add(value).select(is_own, earlier.value),
                            ..earlier
                        }
                    }
                    (_, false) => Winner { value: join::<V, MAX>(earlier.value, value), index },
                };
            }
            if MAX && !ARG {
                watch.taps(sum);
            }
        });
        let index_steps = [
            V::splat_int(index_steps[0]),
            V::splat_int(index_steps[1]),
            V::splat_int(index_steps[2]),
        ];
        macro_rules! taps {
            ($window:ident, $axis:literal, $tap:ident, $index:ident, $body:expr) => {{
                let (mut $tap, mut $index) = ($tap, $index);
                for _ in 0..$window.taps[$axis] {
                    $body;
                    $tap = opaque($tap.wrapping_offset(steps[$axis]));
                    $index = $index.add_ints(index_steps[$axis]);
                }
            }};
        }
        job.for_each(inline!(|window: Window<V>| {
            let mut block = 0;
            loop {
                let (x, index) = (window.x.wrapping_add(block), V::splat_int(window.index));
                let mut best = [Winner { value: identity::<V, MAX>(), index }; N];
                taps!(window, 0, x, index, {
                    taps!(
                        window,
                        1,
                        x,
                        index,
                        taps!(window, 2, x, index, take(&mut best, x, index))
                    )
                });
                for vector in 0..N {
                    let (Winner { value, index }, at) =
                        (best[vector], window.at + (block + start(vector)) as isize);
                    let value = if MAX || ARG { value } else { value.mul(window.scale) };
                    let y = job.y.cast::<V::Scalar>().offset(at);
                    prefetch(y.wrapping_byte_add(Y_AHEAD));
                    if N == 1 {
                        value.store_tail(y, tail)
                    } else {
                        value.store(y)
                    }
                    if MAX && ARG {
                        indices.prefetch(at + Y_AHEAD as isize / 4);
                        indices.store(at, index, if N == 1 { channels } else { V::LANES });
                    }
                }
                if block == last_block {
                    break;
                }
                block = last_block.min(block + N * V::LANES);
            }
        }));
        watch.is_right()
    }
}
