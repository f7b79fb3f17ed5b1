//! The job of the kernels that reduce each window in one step.

use super::reduction::{Indices, Loop, Reduction, Span};
use crate::simd::MAX_LANES;
use crate::simd::lanes::{IOTA, PoolVector};

/// The most taps along a row of a strip.
pub(in crate::pool) const MAX_SHUFFLES: usize = 8;

/// One slice of outputs in each of some planes.
#[derive(Clone, Copy)]
pub(in crate::pool) struct Windows<'a> {
    pub reduction: Reduction,
    pub x: *const u8,
    pub y: *mut u8,
    pub indices: Indices,
    pub planes: Loop,
    pub slice: Span,
    pub rows: &'a [Span],
    pub cols: &'a [Span],
    /// From one row of y to the next, and from one column.
    pub y_steps: [isize; 2],
    /// From one tap to the next along each axis.
    pub steps: [isize; 3],
    pub index_steps: [i32; 3],
    pub channels: usize,
    /// For the kernel that needs them.
    pub strips: Strips<'a>,
}

/// One of [`Windows`].
pub(super) struct Window<V: PoolVector> {
    /// Of the first tap.
    pub x: *const V::Scalar,
    pub index: i32,
    pub taps: [usize; 3],
    pub scale: V,
    /// The offset of its result.
    pub at: isize,
}

impl Windows<'_> {
    /// The saved index of a tap, for [`Reduction::Route`].
    #[inline(always)]
    pub(super) fn saved<S>(&self, tap: *const S) -> *const i32 {
        let Indices::I32(first) = self.indices else { return std::ptr::null() };
        let bytes = tap.addr().wrapping_sub(self.x.addr()) as isize;
        first.wrapping_byte_offset(bytes >> (size_of::<S>() / 8))
    }

    /// Visits the windows in the order of memory.
    #[inline(always)]
    pub(super) unsafe fn for_each<V: PoolVector>(&self, mut visit: impl FnMut(Window<V>)) {
        let Self { planes, slice, y_steps, .. } = *self;
        for plane in 0..planes.count as isize {
            let x = self.x.cast::<V::Scalar>().wrapping_offset(plane * planes.from);
            let (x, mut row_at) = (x.wrapping_offset(slice.offset), plane * planes.to);
            for row in self.rows {
                let (row, mut at) = (*row, row_at);
                // SAFETY: the caller has the instruction set.
                let scale = unsafe { slice.scale::<V>().mul(row.scale()) };
                for col in self.cols {
                    visit(Window {
                        x: x.wrapping_offset(row.offset).wrapping_offset(col.offset),
                        index: slice.index.wrapping_add(row.index).wrapping_add(col.index),
                        taps: [slice.taps, row.taps, col.taps],
                        // SAFETY: as above.
                        scale: scale.mul(unsafe { col.scale() }),
                        at,
                    });
                    at = at.wrapping_add(y_steps[1]);
                }
                row_at = row_at.wrapping_add(y_steps[0]);
            }
        }
    }
}

/// The outputs of a row that one vector holds.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(in crate::pool) struct Strip {
    /// For each tap, the lane of the sources that each output takes. An output with fewer taps takes
    /// its last again, or in a sum a negative lane.
    pub(super) orders: [[i32; MAX_LANES]; MAX_SHUFFLES],
    /// Of each output of a sum.
    pub(super) scales: [f32; MAX_LANES],
    /// The index of each lane of the sources, for an arg max. For its gradient, of each output.
    pub(super) columns: [[i32; MAX_LANES]; 2],
    /// The offset of the first source in a row of x, and of the outputs in a row of y.
    pub(super) from: isize,
    pub(super) to: isize,
    /// The lanes that it may store: it may spill into the next strips.
    pub(super) room: usize,
}

/// How the rows of [`Windows`] are cut.
#[derive(Clone, Copy, Default)]
pub(in crate::pool) struct Strips<'a> {
    pub(super) strips: &'a [Strip],
    pub(super) taps: usize,
    /// The lanes of the first source, and how far on the second is: 0 if there is none.
    pub(super) len: usize,
    pub(super) second: isize,
}

impl<'a> Strips<'a> {
    /// Rows must be dense, and a window's taps neighbours that fit a vector. `room` has a strip for
    /// each column.
    pub fn new(
        room: &'a mut [Strip],
        cols: &[Span],
        index_step: i32,
        reduction: Reduction,
        lanes: usize,
    ) -> Self {
        let end = |col: &Span| col.offset + col.taps as isize;
        let row = cols[0].offset..end(&cols[cols.len() - 1]);
        let taps = cols.iter().fold(1, |most, col| col.taps.max(most));
        // One source is enough for a short row, or if it fills most of a vector with outputs.
        let fills = 4 * cols.len() >= 3 * row.len() && 4 * (taps - 1) <= lanes
            || reduction == Reduction::Route;
        let second = if fills { 0 } else { row.len().saturating_sub(lanes).min(lanes) as isize };
        let (width, mut rest, mut count) = (lanes as isize + second, cols, 0);
        while let Some(first) = rest.first() {
            let (strip, from) =
                (&mut room[count], first.offset.min(row.end - width).max(row.start));
            let own =
                &rest[..rest.iter().take(lanes).take_while(|col| end(col) <= from + width).count()];
            let (mut firsts, mut lens) = ([0; MAX_LANES], [0; MAX_LANES]);
            strip.scales = [0.0; MAX_LANES];
            for (lane, col) in own.iter().enumerate() {
                (firsts[lane], lens[lane]) = ((col.offset - from) as i32, col.taps as i32);
                (strip.scales[lane], strip.columns[0][lane]) = (col.single, col.index);
            }
            let is_sum = matches!(reduction, Reduction::Sum | Reduction::Route);
            for (order, tap) in strip.orders[..taps].iter_mut().zip(0..) {
                for lane in 0..MAX_LANES {
                    let at = firsts[lane] + tap.min(lens[lane] - 1).max(0);
                    let at = if at < lanes as i32 { at } else { at + lanes as i32 - second as i32 };
                    order[lane] = if is_sum && tap >= lens[lane] { -1 } else { at };
                }
            }
            if reduction == Reduction::ArgMax {
                strip.columns = [from, from + second].map(|from| {
                    IOTA.map(|lane| (from as i32).wrapping_add(lane).wrapping_mul(index_step))
                });
            }
            (strip.from, strip.to, strip.room) =
                (from, (cols.len() - rest.len()) as isize, rest.len());
            (rest, count) = (&rest[own.len()..], count + 1);
        }
        Self { strips: &room[..count], taps, len: row.len().min(lanes), second }
    }
}
