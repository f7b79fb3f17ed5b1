//! Reduces small windows of one channel in registers: down one or two vectors of each row, and
//! then across their lanes, by a shuffle for each tap.

use super::reduction::{Indices, Reduction, Span, Watch, Winner, fold};
use super::windows::{Strip, Windows};
use crate::simd::lanes::{Mask, PoolVector};
use crate::simd::{opaque, prefetch};

/// How far ahead x is prefetched, in bytes, and y, in elements.
const X_AHEAD: usize = 4096;
const Y_AHEAD: isize = 256;

/// The scalar is `f32`, and a window has at most one slice.
pub(super) unsafe fn run<V: PoolVector>(job: &Windows<'_>) -> bool {
    macro_rules! by_taps {
        ($max:literal, $arg:literal, $two:literal, $taps:tt) => {
            unrolled!(K = job.strips.taps, 8, $taps else 0 => walk::<V, K, $max, $arg, $two>(job))
        };
    }
    // SAFETY: each kernel has the conditions of this function, and gets its own taps and sources.
    unsafe {
        match (job.reduction, job.strips.second > 0) {
            (Reduction::Sum, false) => by_taps!(false, false, false, [1 2 3 4 5]),
            (Reduction::Sum, true) => by_taps!(false, false, true, [2 3 4 5]),
            (Reduction::Max, false) => by_taps!(true, false, false, [2 3 4 5]),
            (Reduction::Max, true) => by_taps!(true, false, true, [2 3 4 5]),
            (Reduction::ArgMax, false) => by_taps!(true, true, false, [2 3]),
            (Reduction::ArgMax, true) => by_taps!(true, true, true, [2 3]),
            (Reduction::Route, _) => by_taps!(false, true, false, [1 2 3]),
        }
    }
}

/// A strip goes down all the rows with its shuffles in registers. Several of small windows, whose
/// rows may be long, take each row in the order of memory instead.
unsafe fn walk<V: PoolVector, const K: usize, const MAX: bool, const ARG: bool, const TWO: bool>(
    job: &Windows<'_>,
) -> bool {
    let strips = job.strips.strips;
    // SAFETY: both have the conditions of this function.
    unsafe {
        if const { 0 < K && K <= 3 } && strips.len() > 1 {
            return enter!(rows::<V, K, MAX, ARG, TWO>(*job, strips));
        }
        strips.iter().all(|strip| enter!(rows::<V, K, MAX, ARG, TWO>(*job, &[*strip])))
    }
}

#[inline(always)]
unsafe fn rows<V: PoolVector, const K: usize, const MAX: bool, const ARG: bool, const TWO: bool>(
    job: Windows<'_>,
    strips: &[Strip],
) -> bool {
    let Windows { planes, slice, .. } = job;
    // SAFETY: these are the rows of the job.
    unsafe {
        let mut watch = Watch::<V>::new();
        for plane in 0..planes.count as isize {
            let x = job
                .x
                .cast::<V::Scalar>()
                .wrapping_offset((plane * planes.from).wrapping_add(slice.offset));
            let mut at = plane * planes.to;
            for &row in job.rows {
                let (x, taps) = (
                    x.wrapping_offset(row.offset),
                    if MAX || slice.taps > 0 { row.taps } else { 0 },
                );
                let mut take = inline!(|taps: usize| for strip in strips {
                    let best = reduce::<V, K, MAX, ARG, TWO>(
                        &job,
                        strip,
                        Span { taps, ..row },
                        x,
                        &mut watch,
                    );
                    let indices = if MAX && ARG { job.indices } else { Indices::Nowhere };
                    let last = x
                        .wrapping_offset(strip.from + (taps as isize - 1) * job.steps[1])
                        .wrapping_byte_add(X_AHEAD);
                    prefetch(last);
                    if TWO {
                        let before = last.wrapping_offset(-job.steps[1]);
                        for ahead in
                            [last.wrapping_add(V::LANES), before, before.wrapping_add(V::LANES)]
                        {
                            prefetch(ahead);
                        }
                    }
                    let ahead = at + strip.to + Y_AHEAD;
                    prefetch(job.y.cast::<V::Scalar>().wrapping_offset(ahead));
                    indices.prefetch(ahead);
                    best.store::<true>(job.y, indices, at + strip.to, strip.room);
                });
                if K > 0 && taps == K {
                    take(K)
                } else {
                    take(taps)
                }
                at = at.wrapping_add(job.y_steps[0]);
            }
        }
        watch.is_right()
    }
}

/// A max or else a sum, with `K` taps along a row: any number if that is 0. `ARG` is as for
/// [channels](super::channels).
#[inline(always)]
unsafe fn reduce<
    V: PoolVector,
    const K: usize,
    const MAX: bool,
    const ARG: bool,
    const TWO: bool,
>(
    job: &Windows<'_>,
    strip: &Strip,
    row: Span,
    x: *const V::Scalar,
    watch: &mut Watch<V>,
) -> Winner<V> {
    // SAFETY: the sources lie within the real columns of the row's taps.
    unsafe {
        let (x, step, tail, zero) =
            (x.wrapping_offset(strip.from), job.steps[1], V::tail(job.strips.len), V::zero());
        let load =
            inline!(|x: *const V::Scalar| if TWO { V::load(x) } else { V::load_tail(x, tail) });
        let first = V::splat_int(job.slice.index.wrapping_add(row.index));
        let indices =
            inline!(|side: usize| V::load_ints(strip.columns[side].as_ptr()).add_ints(first));
        let across = inline!(|low: Winner<V>, high: Winner<V>| {
            let mut orders = strip.orders.as_ptr();
            let next = inline!(|| {
                let lanes = V::load_ints(orders.cast());
                let value = low.value.shuffle(TWO.then_some(high.value), lanes);
                let index = low.index.shuffle(TWO.then_some(high.index), lanes);
                let is_tap = V::splat_int(-1).less_ints(lanes);
                let is_tap = if ARG { is_tap.and(index.equal_ints(indices(0))) } else { is_tap };
                orders = orders.add(1);
                Winner { value: if MAX { value } else { value.select(is_tap, zero) }, index }
            });
            fold::<K, _>(job.strips.taps, next, Winner::merge_as::<MAX, ARG>)
        });
        let mut sum = Winner { value: zero, index: zero };
        if !MAX && (ARG || row.taps == 0) {
            for tap in 0..row.taps as isize {
                let x = opaque(x.offset(tap * step));
                let source = Winner { value: load(x), index: V::load_ints(job.saved(x)) };
                sum.value = sum.value.add(across(source, source).value);
            }
            return sum;
        }
        let down = inline!(|mut x: *const V::Scalar, side: usize| {
            let mut index = 0i32;
            let next = inline!(|| {
                let tap = Winner::tap::<ARG>(load(x), index);
                (x, index) = (x.wrapping_offset(step), index.wrapping_add(job.index_steps[1]));
                tap
            });
            let join = Winner::join::<MAX, ARG>;
            let best = if K > 0 && row.taps == K {
                fold::<K, _>(K, next, join)
            } else {
                fold::<0, _>(row.taps, next, join)
            };
            if ARG {
                Winner { index: best.index.add_ints(indices(side)), ..best }.toggle_rank()
            } else {
                best
            }
        });
        let low = down(x, 0);
        let high = if TWO { down(x.offset(job.strips.second), 1) } else { low };
        let best = across(low, high);
        if !MAX {
            let scale = job.slice.scale::<V>().mul(V::load(strip.scales.as_ptr().cast()));
            return Winner { value: best.value.mul(scale.mul(row.scale())), ..best };
        }
        if !ARG {
            watch.taps(if TWO { low.index.add(high.index) } else { low.index });
            watch.result(best.value);
        }
        best.toggle_rank()
    }
}
