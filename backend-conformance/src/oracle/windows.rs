//! Pooling windows, found by searching their taps. Backends use closed forms, so the two cannot share a slip.

use std::array::from_fn;
use std::ops::Range;

use polyblas_backend::exhaustive::Rounding;
use polyblas_backend::{PoolAxis, PoolGeometry, PoolKind};

use crate::operand::Index;

/// The windows of each axis that are worked out ahead.
const TABULATED: usize = 1 << 12;

/// The first number below `end` for which `is_past` holds, or `end`. It must hold for all that follow.
fn first_where(end: usize, is_past: impl Fn(i128) -> bool) -> usize {
    let (mut low, mut high) = (0, end);
    while low < high {
        let middle = low + (high - low) / 2;
        if is_past(middle as i128) { high = middle } else { low = middle + 1 }
    }
    low
}

/// Where tap `tap` of window `window` falls, counted from the first real element.
pub(super) fn position(axis: &PoolAxis, window: i128, tap: i128) -> i128 {
    window * axis.stride as i128 + tap * axis.dilation as i128 - axis.pad_lo as i128
}

/// Adaptive windows cut an axis into equal parts, and hold each element that their part touches. This says whether
/// part `index` of `count` ends after part `other` of `others` starts.
fn ends_after(index: i128, count: usize, other: i128, others: usize) -> bool {
    (index + 1) * others as i128 > other * count as i128
}

/// The parts out of `count` that touch part `other` of `others`.
fn touching(count: usize, other: usize, others: usize) -> Range<usize> {
    let first = first_where(count, |index| ends_after(index, count, other as i128, others));
    first..first_where(count, |index| !ends_after(other as i128, others, index, count))
}

/// Describes an axis whose number of windows is not the contract's.
pub(crate) fn wrong_window_count(geometry: &PoolGeometry) -> Option<String> {
    let mut counted = geometry.axes().iter().enumerate().filter(|(_, axis)| !axis.is_adaptive);
    counted.find_map(|(index, axis)| {
        let last_tap = |window| position(axis, window, axis.kernel as i128 - 1);
        let (input, end) = (axis.input as i128, (axis.input + axis.pad_hi) as i128);
        let count = match geometry.rounding().exhaustive() {
            Rounding::Floor => first_where(usize::MAX, |window| last_tap(window) >= end),
            rounding @ (Rounding::Ceil | Rounding::Full) => {
                // There is another window for as long as the one before it stops short of the end.
                let full = first_where(usize::MAX, |window| last_tap(window - 1) >= end - 1);
                full - usize::from(
                    rounding == Rounding::Ceil && position(axis, full as i128 - 1, 0) >= input,
                )
            }
        };
        (count != axis.output)
            .then(|| format!("spatial axis {index} has {} windows, not {count}", axis.output))
    })
}

/// One window along one axis.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// The position of its first real element, if it has any.
    pub first: usize,
    pub real: usize,
    /// The taps that an average divides by.
    pub counted: usize,
}

pub(crate) struct Windows {
    pub axes: [PoolAxis; 3],
    kind: PoolKind,
    tables: [Vec<Extent>; 3],
}

impl Windows {
    pub fn new(geometry: &PoolGeometry) -> Self {
        let (axes, kind) = (*geometry.dhw(), geometry.kind());
        let table = |axis: PoolAxis| {
            (0..axis.output.min(TABULATED)).map(|window| search(&axis, kind, window)).collect()
        };
        Self { axes, kind, tables: axes.map(table) }
    }

    /// The window of an element of the output.
    #[inline]
    pub fn of(&self, output: Index) -> [Extent; 3] {
        from_fn(|axis| match self.tables[axis].get(output[2 + axis]) {
            Some(&extent) => extent,
            None => search(&self.axes[axis], self.kind, output[2 + axis]),
        })
    }

    /// The row-major index of a position in a channel's plane.
    #[inline]
    pub fn plane_index(&self, [d, h, w]: [usize; 3]) -> i64 {
        ((d * self.axes[1].input + h) * self.axes[2].input + w) as i64
    }

    /// The windows along `axis` that start at or before `input` and end at or after it.
    pub fn around(&self, axis: usize, input: usize) -> Range<usize> {
        let axis = &self.axes[axis];
        if axis.is_adaptive {
            return touching(axis.output, input, axis.input);
        }
        let input = input as i128;
        let first = first_where(axis.output, |window| {
            position(axis, window, axis.kernel as i128 - 1) >= input
        });
        first..first_where(axis.output, |window| position(axis, window, 0) > input)
    }
}

fn search(axis: &PoolAxis, kind: PoolKind, window: usize) -> Extent {
    if axis.is_adaptive {
        let elements = touching(axis.input, window, axis.output);
        return Extent { first: elements.start, real: elements.len(), counted: elements.len() };
    }
    let tap_at = |tap| position(axis, window as i128, tap);
    let taps_before = |limit: usize| first_where(axis.kernel, |tap| tap_at(tap) >= limit as i128);
    let (skipped, real) = (taps_before(0), taps_before(axis.input) - taps_before(0));
    let counted =
        if kind == PoolKind::AvgIncludePad { taps_before(axis.input + axis.pad_hi) } else { real };
    Extent { first: if real == 0 { 0 } else { tap_at(skipped as i128) as usize }, real, counted }
}
