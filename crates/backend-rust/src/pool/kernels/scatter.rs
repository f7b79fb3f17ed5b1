//! Adds each window's gradient to the element that its index names.
//!
//! Indices come from the caller. Vectors check a block of them against their windows and turn them
//! into offsets, and scalar code then adds the block.

use std::slice::from_raw_parts;

use polyblas_backend::Scalar;

use super::reduction::Indices;
use crate::simd::lanes::PoolVector;
use crate::simd::prefetch;
use crate::spatial::narrow_index;

/// The additions whose addresses are read together.
const GROUP: usize = 8;

/// A dense block of windows.
///
/// An index is a tap if its distance from the window's first is below its span and, times `unit`, at
/// most the window's limit. With a unit of 2³² / width, whole rows wrap away in that product, and
/// leave the column in the high bits. All this arithmetic wraps.
#[derive(Clone, Copy)]
pub(in crate::pool) struct Scatter<'a> {
    pub indices: Indices,
    pub dy: *const u8,
    pub dx: *mut u8,
    /// For each window: its first tap less `first`, its span, its limit, and its `origin` less the block's.
    pub tests: [&'a [u32]; 4],
    pub first: u32,
    pub unit: u32,
    /// The first index that dx holds, and how many. Others go nowhere.
    pub held: (u32, u32),
    /// The offset in dx of index 0, and from one index to the next.
    pub origin: u32,
    pub pixel: u32,
}

/// `offsets` has an entry for each window.
pub(super) unsafe fn run<V: PoolVector>(job: &Scatter<'_>, offsets: &mut [u32]) {
    // SAFETY: the caller may read an index and a gradient for each window, and update what dx holds.
    unsafe {
        match job.indices {
            Indices::I32(from) => {
                from.copy_to_nonoverlapping(offsets.as_mut_ptr().cast(), offsets.len())
            }
            Indices::I64(from) => enter!(narrow(from_raw_parts(from, offsets.len()), offsets)),
            Indices::Nowhere => return,
        }
        enter!(check(*job, offsets));
        add::<V::Scalar>(offsets, job.dy.cast(), job.dx.cast(), job.indices);
    }
}

#[inline(always)]
fn narrow(from: &[i64], to: &mut [u32]) {
    for at in 0..from.len().min(to.len()) {
        to[at] = narrow_index(from[at]) as u32;
    }
}

/// Turns each index into its offset in dx, or `u32::MAX` if it has none.
#[inline(always)]
fn check(job: Scatter<'_>, offsets: &mut [u32]) {
    let len = offsets.len();
    let (firsts, spans, limits, origins) =
        (&job.tests[0][..len], &job.tests[1][..len], &job.tests[2][..len], &job.tests[3][..len]);
    for at in 0..len {
        let index = offsets[at];
        let distance = index.wrapping_sub(job.first).wrapping_sub(firsts[at]);
        let is_tap = (index.wrapping_sub(job.held.0) < job.held.1)
            & (distance < spans[at])
            & (distance.wrapping_mul(job.unit) <= limits[at]);
        let offset =
            index.wrapping_mul(job.pixel).wrapping_add(job.origin).wrapping_add(origins[at]);
        offsets[at] = if is_tap { offset } else { u32::MAX };
    }
}

#[inline(never)]
unsafe fn add<S: Scalar>(offsets: &[u32], dy: *const S, dx: *mut S, indices: Indices) {
    let add = |at: usize, offset: u32| {
        if offset != u32::MAX {
            // SAFETY: there is a gradient for each offset, and `check` has left only those in dx.
            unsafe { *dx.add(offset as usize) += *dy.add(at) };
        }
    };
    // The next block is prefetched meanwhile.
    let (first, size) = match indices {
        Indices::I32(first) => (first.cast::<u8>(), 4),
        Indices::I64(first) => (first.cast(), 8),
        Indices::Nowhere => return,
    };
    let next = first.wrapping_add(offsets.len() * size);
    let (groups, rest) = offsets.as_chunks::<GROUP>();
    // A load may have to wait until earlier stores know their addresses, so a group's are read first.
    for (at, &group) in (0..).step_by(GROUP).zip(groups) {
        prefetch(dy.wrapping_add(at + offsets.len()));
        prefetch(next.wrapping_add(at * size));
        (0..GROUP).for_each(|lane| add(at + lane, group[lane]));
    }
    (groups.len() * GROUP..).zip(rest).for_each(|(at, &offset)| add(at, offset));
}
