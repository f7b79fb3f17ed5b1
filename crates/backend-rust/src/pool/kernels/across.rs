//! Reduces along padded lines in scratch, with vectors that span pixels.

use super::reduction::{Indices, Loop, Reduction, Winner, fold};
use crate::simd::lanes::{IOTA, PoolVector};
use crate::simd::{MAX_LANES, opaque, opaque_offset, prefetch_l2};

/// Makes a row of `len` outputs of each line. A vector of results is the reduction of the vectors
/// at `t·step` for `t < taps`, and `lanes` says which outputs those are.
#[derive(Clone, Copy)]
pub(in crate::pool) struct Across<'a> {
    pub reduction: Reduction,
    /// Whole vectors are read, past the end of a line too.
    pub lines: *const u8,
    /// Of an arg max. They have the offsets of the lines.
    pub ranks: *const i32,
    pub y: *mut u8,
    pub indices: Indices,
    pub rows: Loop,
    pub len: usize,
    /// Vectors are stored whole, past `len` too, unless this is set. Only those that start at this
    /// output or later are then computed, and they end with the row.
    pub exact_from: Option<usize>,
    pub taps: usize,
    pub step: isize,
    /// For each output of a row, the factor of a sum whose lanes are picked.
    pub scales: *const u8,
    pub lanes: Lanes<'a>,
    /// Input that is needed next, and how many bytes of it to prefetch for each vector.
    pub ahead: (*const u8, usize),
}

#[derive(Clone, Copy)]
pub(in crate::pool) enum Lanes<'a> {
    /// From a vector, `order` picks the first `together` outputs. The next one is `apart` further on.
    Picked { order: &'a [i32; MAX_LANES], apart: usize, together: usize },
    /// A sum of windows goes to all the elements that they hold. The vectors of a row take these in
    /// turn, and after each round move `period` further along the line.
    Spread { vectors: &'a [Spread], period: usize },
}

impl<'a> Lanes<'a> {
    /// For pixels of so many channels: at most a vector, unless the stride is 1.
    pub fn picked(
        order: &'a mut [i32; MAX_LANES],
        lanes: usize,
        channels: usize,
        stride: usize,
    ) -> Self {
        let (mut apart, mut together) = if stride == 1 { (lanes, lanes) } else { (0, 0) };
        *order = IOTA;
        while apart + channels <= lanes {
            (0..channels).for_each(|channel| order[together + channel] = (apart + channel) as i32);
            (apart, together) = (apart + stride * channels, together + channels);
        }
        Self::Picked { order, apart, together }
    }
}

/// One vector of [`Lanes::Spread`].
#[derive(Clone, Copy)]
pub(in crate::pool) struct Spread {
    /// The offset of its first tap in the line.
    pub from: usize,
    /// Where each lane comes from, and whether it has the first tap (−1) or only the others (0).
    pub order: [i32; MAX_LANES],
    pub has_first: [i32; MAX_LANES],
}

pub(super) unsafe fn run<V: PoolVector>(job: &Across<'_>) {
    // SAFETY: each kernel has the conditions of this function, and gets its own number of taps.
    unsafe {
        let taps = if job.exact_from.is_none() { job.taps } else { 0 };
        match (job.lanes, job.reduction) {
            (Lanes::Spread { .. }, _) => {
                unrolled!(K = taps, 4, [1 2 3 4] else 0 => enter!(spread::<V, K>(*job)))
            }
            (_, Reduction::Sum | Reduction::Route) => {
                unrolled!(K = taps, 8, [2 3 4 5 6 7 8] else 0 => enter!(pick::<V, K, false, false>(*job)))
            }
            (_, Reduction::Max) => {
                unrolled!(K = taps, 8, [2 3 4 5 6 7 8] else 0 => enter!(pick::<V, K, true, false>(*job)))
            }
            (_, Reduction::ArgMax) => {
                unrolled!(K = taps, 4, [2 3 4] else 0 => enter!(pick::<V, K, true, true>(*job)))
            }
        }
    }
}

impl Across<'_> {
    /// Stores a vector in the row at offset `row`. Only kernels for any number of taps can be exact.
    #[inline(always)]
    unsafe fn store<V: PoolVector, const K: usize, const ARG: bool>(
        &self,
        best: Winner<V>,
        row: isize,
        at: usize,
    ) {
        let len =
            if K > 0 || self.exact_from.is_none() { V::LANES } else { V::LANES.min(self.len - at) };
        // SAFETY: the caller may write the row, and past it unless it is exact.
        unsafe { best.store::<ARG>(self.y, self.indices, row + at as isize, len) }
    }

    /// The tap so many steps from this offset.
    #[inline(always)]
    unsafe fn tap<V: PoolVector, const ARG: bool>(&self, from: isize, steps: isize) -> Winner<V> {
        // SAFETY: the caller may read a vector of values, and of an arg max's ranks, at this tap.
        unsafe {
            let value = V::load(
                opaque(self.lines.cast::<V::Scalar>().offset(from)).offset(steps * self.step),
            );
            let ranks = opaque(self.ranks.wrapping_offset(from)).wrapping_offset(steps * self.step);
            Winner { value, index: if ARG { V::load_ints(ranks) } else { value } }
        }
    }
}

/// A max, with indices if `ARG`, or else a sum, of `K` taps: any number if that is 0.
#[inline(always)]
unsafe fn pick<V: PoolVector, const K: usize, const MAX: bool, const ARG: bool>(job: Across<'_>) {
    let Lanes::Picked { order, apart, together } = job.lanes else { return };
    // SAFETY: each vector starts in a line, in the scales and in a row.
    unsafe {
        let (order, mut ahead) = (V::order(order), job.ahead.0);
        for row in 0..job.rows.count as isize {
            let (mut from, mut at) = (row * job.rows.from, 0);
            loop {
                if K == 0 && at < job.exact_from.unwrap_or(0) {
                    (from, at) = (from + apart as isize, at + together);
                    if at < job.len { continue } else { break }
                }
                prefetch_l2(ahead);
                let mut taken = 0;
                let next = inline!(|| {
                    taken += 1;
                    job.tap::<V, ARG>(from, taken - 1)
                });
                let mut best = fold::<K, _>(job.taps, next, Winner::merge_as::<MAX, ARG>);
                if K > 0 || apart != together {
                    best = best.permute(order);
                }
                if !MAX {
                    best.value = best.value.mul(V::load(job.scales.cast::<V::Scalar>().add(at)));
                }
                job.store::<V, K, ARG>(best.toggle_rank(), row * job.rows.to, at);
                (from, at, ahead) =
                    (from + apart as isize, at + together, ahead.wrapping_add(job.ahead.1));
                if at >= job.len {
                    break;
                }
            }
        }
    }
}

/// A sum of `K` taps: any number if that is 0.
#[inline(always)]
unsafe fn spread<V: PoolVector, const K: usize>(job: Across<'_>) {
    let Lanes::Spread { vectors, period } = job.lanes else { return };
    let taps = if K == 0 { job.taps } else { K } as isize;
    for row in 0..job.rows.count as isize {
        let (mut line, mut at) = (row * job.rows.from, 0);
        'row: loop {
            for vector in vectors {
                if K > 0 || at >= job.exact_from.unwrap_or(0) {
                    // SAFETY: each vector starts in a line and in a row.
                    unsafe {
                        let (from, order) = (line + vector.from as isize, V::order(&vector.order));
                        let has_first =
                            V::load_ints(vector.has_first.as_ptr()).less_ints(V::zero());
                        let mut sum = job.tap::<V, false>(from, 0).permute(order);
                        sum.value = sum.value.select(has_first, V::zero());
                        if taps > 1 {
                            let mut others = job.tap::<V, false>(from, 1).value;
                            for tap in 2..taps {
                                others =
                                    others.add(job.tap::<V, false>(from, opaque_offset(tap)).value);
                            }
                            sum.value = sum.value.add(others.permute(order));
                        }
                        job.store::<V, K, false>(sum, row * job.rows.to, at);
                    }
                }
                at += V::LANES;
                if at >= job.len {
                    break 'row;
                }
            }
            line += period as isize;
        }
    }
}
