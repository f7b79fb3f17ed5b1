//! Adds each window's gradient to the element that its index names.
//!
//! Indices come from the caller. Vectors check a batch of them against their windows and turn them into offsets, and
//! scalar code then adds the batch.

use std::mem::MaybeUninit;

use super::reduction::{Indices, Loop};
use crate::simd::lanes::PoolVector;
use crate::simd::prefetch;

/// The most windows in a row of a [`Scatter`].
pub(in crate::pool) const BATCH: usize = 512;
/// The windows that are checked together. Loops over so many become vector code on any instruction set.
const GROUP: usize = 8;

/// Which indices are taps of a window: those up to `span` past `first` whose distance from it, times a unit of
/// 2³² / width, is at most `limit`. In that product whole rows wrap away, and the column is left in the high bits.
#[derive(Clone, Copy, Debug)]
pub(in crate::pool) struct TapTest<T = u32> {
    pub first: T,
    pub span: T,
    pub limit: T,
    /// The offset in dx of index 0.
    pub origin: T,
}

/// What each window of a row adds to a [`TapTest`].
pub(in crate::pool) type TapTable = TapTest<[MaybeUninit<u32>; BATCH]>;

impl TapTest {
    pub const ZERO: Self = Self { first: 0, span: 0, limit: 0, origin: 0 };
}

impl TapTable {
    /// # Safety
    /// The entry must exist, and have been written.
    #[inline(always)]
    pub unsafe fn get(&self, at: usize) -> TapTest {
        // SAFETY: the caller vouches for this entry of each column.
        let entry =
            |column: &[MaybeUninit<u32>; BATCH]| unsafe { column.get_unchecked(at).assume_init() };
        TapTest {
            first: entry(&self.first),
            span: entry(&self.span),
            limit: entry(&self.limit),
            origin: entry(&self.origin),
        }
    }
}

/// Some rows of `len` windows.
#[derive(Clone, Copy)]
pub(in crate::pool) struct Scatter<'a> {
    /// They have the offsets of dy.
    pub indices: Indices,
    pub dy: *const u8,
    /// A dense tile. Gradients whose offset is not in it go nowhere.
    pub dx: *mut u8,
    pub dx_len: usize,
    /// A turn adds `advance` to the test's `first`, and `to` to its `origin`.
    pub rows: Loop,
    pub advance: u32,
    pub len: usize,
    pub test: TapTest,
    /// Without one, a row is the channels of one window.
    pub table: Option<&'a TapTable>,
    pub unit: u32,
    /// How far apart neighbouring indices are in dx.
    pub pixel: u32,
    /// The first row adds to nothing past this offset, which may be negative.
    pub reach: isize,
}

/// dx is zero or a sum up to `cleared`, and stale from there. It is cleared just ahead of the additions, so that they find
/// it in the cache.
pub(super) unsafe fn run<V: PoolVector>(job: &Scatter<'_>, cleared: &mut usize) {
    let mut offsets = MaybeUninit::<[u32; BATCH]>::uninit();
    let (offsets, dx) = (offsets.as_mut_ptr().cast::<u32>(), job.dx.cast::<V::Scalar>());
    let (Scatter { rows, len, dx_len, .. }, mut row) = (*job, 0);
    let row_reach = rows.to + job.advance as isize * job.pixel as isize;
    while row < rows.count {
        let count = (BATCH / len).min(rows.count - row);
        let reach =
            (job.reach + (row + count - 1) as isize * row_reach).clamp(0, dx_len as isize) as usize;
        // SAFETY: the batch has room for these rows, and `check` writes an offset for each of their windows. Only offsets
        // below `dx_len` are used.
        unsafe {
            match job.indices {
                Indices::I32(indices) => check::<V, i32>(job, indices, row, count, offsets),
                Indices::I64(indices) => check::<V, i64>(job, indices, row, count, offsets),
                Indices::Nowhere => return,
            }
            if reach > *cleared {
                dx.add(*cleared).write_bytes(0, reach - *cleared);
                *cleared = reach;
            }
            let (runs, run) =
                if rows.from == len as isize { (1, count * len) } else { (count, len) };
            for at in 0..runs {
                let dy = job.dy.cast::<V::Scalar>().offset((row + at) as isize * rows.from);
                add(offsets.add(at * run), dy, run, dx, dx_len);
            }
        }
        row += count;
    }
}

/// Writes the offset in dx of each window of some rows, or `u32::MAX` if its index is none of its taps.
unsafe fn check<V: PoolVector, I: Copy + Into<i64>>(
    job: &Scatter<'_>,
    indices: *const I,
    first_row: usize,
    count: usize,
    offsets: *mut u32,
) {
    // SAFETY: the caller may read these rows of indices and write as many offsets; a row is no longer than a table.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                let Scatter { rows, len, unit, pixel, table, mut test, .. } = *job;
                for row in first_row..first_row + count {
                    let (indices, offsets) = (
                        indices.offset(row as isize * rows.from),
                        offsets.add((row - first_row) * len),
                    );
                    test.first =
                        job.test.first.wrapping_add((row as u32).wrapping_mul(job.advance));
                    test.origin =
                        job.test.origin.wrapping_add((row as u32).wrapping_mul(rows.to as u32));
                    let offset = |at: usize, own: TapTest| {
                        let index: i64 = (*indices.add(at)).into();
                        let distance =
                            (index as u32).wrapping_sub(test.first.wrapping_add(own.first));
                        // A negative `i32` is past every plane.
                        let is_tap = (size_of::<I>() == 4 || (index >> 32) as u32 == 0)
                            & (distance <= test.span + own.span)
                            & (distance.wrapping_mul(unit) <= test.limit + own.limit);
                        let offset = (index as u32)
                            .wrapping_mul(pixel)
                            .wrapping_add(test.origin)
                            .wrapping_add(own.origin);
                        offset | u32::from(!is_tap).wrapping_neg()
                    };
                    match table {
                        Some(table) => by_group(
                            len,
                            offsets,
                            #[inline(always)]
                            |at| offset(at, table.get(at)),
                        ),
                        None => by_group(
                            len,
                            offsets,
                            #[inline(always)]
                            |at| offset(at, TapTest { origin: at as u32, ..TapTest::ZERO }),
                        ),
                    }
                }
            },
        );
    }
}

/// Sets `len` offsets. The last group overlaps the one before.
#[inline(always)]
unsafe fn by_group(len: usize, offsets: *mut u32, offset: impl Fn(usize) -> u32) {
    // SAFETY: the caller may write `len` offsets.
    unsafe {
        if len < GROUP {
            for at in 0..len {
                *offsets.add(at) = offset(at);
            }
            return;
        }
        for group in 0..len.div_ceil(GROUP) {
            let (first, mut found) = ((group * GROUP).min(len - GROUP), [0; GROUP]);
            for lane in 0..GROUP {
                found[lane] = offset(first + lane);
            }
            *offsets.add(first).cast() = found;
        }
    }
}

#[inline(never)]
unsafe fn add<S: polyblas_backend::Scalar>(
    offsets: *const u32,
    dy: *const S,
    len: usize,
    dx: *mut S,
    dx_len: usize,
) {
    // SAFETY: the caller may read `len` offsets and gradients, and update `dx_len` elements.
    unsafe {
        let add = |offset: u32, at: usize| {
            if (offset as usize) < dx_len {
                *dx.add(offset as usize) += *dy.add(at);
            }
        };
        for group in 0..len / GROUP {
            prefetch(dy.wrapping_add(group * GROUP + BATCH));
            // A load may have to wait until earlier stores know their addresses, so a group's are all read first.
            let found = *offsets.add(group * GROUP).cast::<[u32; GROUP]>();
            for lane in 0..GROUP {
                add(found[lane], group * GROUP + lane);
            }
        }
        for at in len - len % GROUP..len {
            add(*offsets.add(at), at);
        }
    }
}
