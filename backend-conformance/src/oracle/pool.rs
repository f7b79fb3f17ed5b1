//! Pooling and its gradient.

use std::array::from_fn;

use polyblas_backend::{PoolBackward, PoolForward, PoolGeometry, PoolKind};

use super::windows::Extent;
use super::{Expected, Grid, Judge, Problem, Windows};
use crate::bits::{self, lowest};
use crate::cost::{product, real_taps};
use crate::operand::{Array, Index, indices};

pub(super) fn forward_cost(geometry: &PoolGeometry, x: &Array) -> u64 {
    let distinct = x.elements.distinct_shape();
    product((0..3).map(|axis| real_taps(&geometry.dhw()[axis]).min(distinct[2 + axis])))
}

pub(super) fn backward_cost(op: &PoolBackward, arrays: &[Array]) -> u64 {
    let axes = op.geometry().dhw().iter();
    let windows = product(axes.map(|axis| match axis.is_adaptive {
        true => axis.output / axis.input + 2,
        false => axis.output.min((axis.kernel - 1) * axis.dilation / axis.stride + 1),
    }));
    windows.saturating_mul(if op.x().is_some() {
        forward_cost(op.geometry(), &arrays[2])
    } else {
        1
    })
}

/// The real elements of one window. Along a broadcast axis they are all the same, so one stands for all.
struct Window<'a> {
    windows: &'a Windows,
    x: &'a Array,
    output: Index,
    extents: [Extent; 3],
}

impl<'a> Window<'a> {
    fn new(windows: &'a Windows, x: &'a Array, output: Index) -> Self {
        Self { windows, x, output, extents: windows.of(output) }
    }

    fn is_broadcast(&self, axis: usize) -> bool {
        self.x.elements.strides[2 + axis] == 0
    }

    fn position(&self, taps: [usize; 3]) -> [usize; 3] {
        from_fn(|axis| self.extents[axis].first + taps[axis] * self.windows.axes[axis].dilation)
    }

    /// Visits the distinct elements in row-major order, with their taps.
    #[inline]
    fn for_each(&self, mut visit: impl FnMut([usize; 3], f64)) {
        if self.extents.iter().any(|extent| extent.real == 0) {
            return;
        }
        let counts: [usize; 3] =
            from_fn(|axis| if self.is_broadcast(axis) { 1 } else { self.extents[axis].real });
        let step = self.x.elements.strides[4].wrapping_mul(self.windows.axes[2].dilation as isize);
        for depth in 0..counts[0] {
            for row in 0..counts[1] {
                let [d, h, w] = self.position([depth, row, 0]);
                let mut offset = self.x.elements.offset([self.output[0], self.output[1], d, h, w]);
                for col in 0..counts[2] {
                    visit([depth, row, col], self.x.value(offset));
                    offset = offset.wrapping_add_signed(step);
                }
            }
        }
    }

    /// The value and plane index of the last NaN, or else of the first of the largest elements.
    fn max(&self) -> Option<(f64, i64)> {
        let mut best: Option<(f64, [usize; 3])> = None;
        self.for_each(|taps, value| {
            if best.is_none_or(|(largest, _)| value.is_nan() || value > largest) {
                best = Some((value, taps));
            }
        });
        let (value, taps) = best?;
        let is_last = |axis| value.is_nan() && self.is_broadcast(axis);
        let taps =
            from_fn(|axis| if is_last(axis) { self.extents[axis].real - 1 } else { taps[axis] });
        Some((value, self.windows.plane_index(self.position(taps))))
    }

    fn average(&self, problem: &Problem<'_>) -> Expected {
        let (mut sum, mut magnitude, mut distinct) = (0.0, 0.0, 0.0);
        self.for_each(|_, value| {
            (sum, magnitude, distinct) = (sum + value, magnitude + value.abs(), distinct + 1.0)
        });
        if distinct == 0.0 {
            return Expected::exactly(0.0);
        }
        let real: f64 = self.extents.iter().map(|extent| extent.real as f64).product();
        let (weight, precision) =
            (real / distinct / divisor(&self.extents), problem.precision.inexact());
        precision.sum(sum * weight, magnitude * weight, precision.relative_error(real + DIVISION))
    }
}

/// The roundings of a division by a product of three counts, done as multiplications by their reciprocals.
const DIVISION: f64 = 6.0;

fn divisor(extents: &[Extent; 3]) -> f64 {
    extents.iter().map(|extent| extent.counted as f64).product()
}

pub(super) fn forward(problem: &Problem<'_>, op: &PoolForward, grid: &Grid, judge: Judge<'_>) {
    let (windows, nothing) = (Windows::new(op.geometry()), (lowest(problem.call.dtype()), -1));
    for at in grid.points() {
        let window = Window::new(&windows, &problem.arrays[0], at);
        if op.geometry().kind() != PoolKind::Max {
            judge(1, at, window.average(problem));
            continue;
        }
        let (value, index) = window.max().unwrap_or(nothing);
        judge(1, at, Expected::exactly(value));
        if op.indices().is_some() {
            judge(2, at, Expected::exactly(index as f64));
        }
    }
}

pub(super) fn backward(problem: &Problem<'_>, op: &PoolBackward, grid: &Grid, judge: Judge<'_>) {
    let (windows, dy) = (Windows::new(op.geometry()), &problem.arrays[0]);
    let is_max = op.geometry().kind() == PoolKind::Max;
    let precision = if is_max { problem.precision } else { problem.precision.inexact() };
    let mut winners = problem.arrays.get(2).map(|saved| Winners::new(&windows, saved));
    let around: [Vec<_>; 3] =
        from_fn(|axis| grid.0[2 + axis].iter().map(|&at| windows.around(axis, at)).collect());
    for pick in indices(from_fn(|axis| grid.0[axis].len())) {
        let at @ [n, c, d, h, w] = from_fn(|axis| grid.0[axis][pick[axis]]);
        let taps_it = |axis: usize| {
            let (geometry, input) = (&windows.axes[axis], at[2 + axis]);
            around[axis][pick[2 + axis]].clone().filter(move |window| {
                geometry.dilation == 1
                    || (input + geometry.pad_lo - window * geometry.stride) % geometry.dilation == 0
            })
        };
        let (mut sum, mut magnitude, mut terms) = (0.0, 0.0, 0.0);
        for depth in taps_it(0) {
            for row in taps_it(1) {
                for output in taps_it(2).map(|col| [n, c, depth, row, col]) {
                    let share = match winners.as_mut().map(|winners| winners.of(output)) {
                        Some(winner) if winner != windows.plane_index([d, h, w]) => continue,
                        Some(_) => dy.at(output),
                        None => dy.at(output) / divisor(&windows.of(output)),
                    };
                    (sum, magnitude, terms) = (sum + share, magnitude + share.abs(), terms + 1.0);
                }
            }
        }
        judge(1, at, precision.sum(sum, magnitude, precision.relative_error(terms + DIVISION)));
    }
}

/// The plane index that each window passes its gradient to: the saved index, or that of the saved input's max.
struct Winners<'a> {
    windows: &'a Windows,
    saved: &'a Array,
    /// The windows that were last searched, each in the slot that its position selects.
    recent: Vec<Option<(Index, i64)>>,
}

impl<'a> Winners<'a> {
    fn new(windows: &'a Windows, saved: &'a Array) -> Self {
        let slots = product(windows.axes.map(|axis| axis.output)).min(1 << 14);
        Self { windows, saved, recent: vec![None; slots.next_power_of_two() as usize] }
    }

    fn of(&mut self, output: Index) -> i64 {
        let (saved, [_, height, width]) = (self.saved, &self.windows.axes);
        if bits::is_index(saved.operand.dtype) {
            return bits::index(saved.operand.dtype, saved.bits(saved.elements.offset(output)));
        }
        let slot = ((output[2] * height.output + output[3]) * width.output + output[4])
            & (self.recent.len() - 1);
        match self.recent[slot] {
            Some((window, winner)) if window == output => winner,
            _ => {
                let winner =
                    Window::new(self.windows, saved, output).max().map_or(-1, |(_, index)| index);
                self.recent[slot] = Some((output, winner));
                winner
            }
        }
    }
}
