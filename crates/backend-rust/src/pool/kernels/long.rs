//! Reduces windows that are each a long run of memory, with vectors along the window.

use super::reduction::{Loop, Reduction, Watch, Winner, fold, identity, join};
use super::windows::{Window, Windows};
use crate::simd::lanes::{IOTA, PARTNERS, PoolVector};
use crate::simd::prefetch;

/// How far ahead x is prefetched, in bytes.
const X_AHEAD: usize = 2048;

/// Pixels have one channel, and windows one row of contiguous taps.
pub(super) unsafe fn run<V: PoolVector>(job: &Windows<'_>) -> bool {
    // SAFETY: each kernel has the conditions of this function.
    unsafe {
        match job.reduction {
            Reduction::Sum | Reduction::Route => enter!(values::<V, false>(*job)),
            Reduction::Max => enter!(values::<V, true>(*job)),
            Reduction::ArgMax => enter!(winners::<V>(*job)),
        }
    }
}

/// Visits the windows with the planes innermost, which mostly have one each.
#[inline(always)]
unsafe fn for_each<V: PoolVector>(job: &Windows<'_>, mut visit: impl FnMut(Window<V>)) {
    let Loop { count, from, to } = job.planes;
    let planes = inline!(|window: Window<V>| {
        for plane in 0..count as isize {
            visit(Window {
                x: window.x.wrapping_offset(plane * from),
                at: window.at + plane * to,
                ..window
            });
        }
    });
    // SAFETY: the caller has the instruction set.
    unsafe { Windows { planes: Loop { count: 1, from, to }, ..*job }.for_each(planes) }
}

#[inline(always)]
unsafe fn values<V: PoolVector, const MAX: bool>(job: Windows<'_>) -> bool {
    // SAFETY: loads are of the taps of a window, and a store is of its one result.
    unsafe {
        let mut watch = Watch::<V>::new();
        for_each(
            &job,
            inline!(|Window::<V> { mut x, taps: [.., taps], scale, at, .. }| {
                let (whole, rest) = (taps / V::LANES, taps % V::LANES);
                let last = V::load_tail(x.add(taps - rest), V::tail(rest));
                let mut result = last.select(V::first_lanes(rest), identity::<V, MAX>());
                let mut sum = last;
                if whole > 0 {
                    let next = inline!(|| {
                        let tap = V::load(x);
                        prefetch(x.wrapping_byte_add(X_AHEAD));
                        x = x.add(V::LANES);
                        (tap, tap)
                    });
                    let both =
                        inline!(|a: (V, V), b: (V, V)| (join::<V, MAX>(a.0, b.0), a.1.add(b.1)));
                    let others = fold::<0, _>(whole, next, both);
                    (result, sum) = (join::<V, MAX>(others.0, result), others.1.add(last));
                }
                watch.taps(sum);
                watch.result(result);
                for round in 0..V::LANES.ilog2() as usize {
                    result = join::<V, MAX>(result, result.permute(V::order(&PARTNERS[round])));
                }
                let result = if MAX { result } else { result.mul(scale) };
                result.store_tail(job.y.cast::<V::Scalar>().offset(at), V::tail(1));
            }),
        );
        !MAX || watch.is_right()
    }
}

#[inline(always)]
unsafe fn winners<V: PoolVector>(job: Windows<'_>) -> bool {
    // SAFETY: loads are of the taps of a window, and stores are of its one result and index.
    unsafe {
        for_each(
            &job,
            inline!(|Window::<V> { x, index, taps: [.., taps], at, .. }| {
                let mut index = V::load_ints(IOTA.as_ptr()).add_ints(V::splat_int(index));
                // If every tap is −inf the first wins, and lane 0 starts with its index.
                let (mut best, rest) =
                    (Winner { value: identity::<V, true>(), index }, taps % V::LANES);
                for vector in 0..taps / V::LANES {
                    best = best.then(Winner { value: V::load(x.add(vector * V::LANES)), index });
                    index = index.add_ints(V::splat_int(V::LANES as i32));
                }
                let last = Winner { value: V::load_tail(x.add(taps - rest), V::tail(rest)), index };
                best =
                    best.then(last.select(V::first_lanes(rest), Winner::padding())).toggle_rank();
                for round in 0..V::LANES.ilog2() as usize {
                    best = best.merge(best.permute(V::order(&PARTNERS[round])));
                }
                best.value.store_tail(job.y.cast::<V::Scalar>().offset(at), V::tail(1));
                job.indices.store(at, best.toggle_rank().index, 1);
            }),
        );
    }
    true
}
