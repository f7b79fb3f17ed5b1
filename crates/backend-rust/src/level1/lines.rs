//! Two matrices of one shape as lines of elements, for ops that may visit them in any order.

use std::cmp::Reverse;

use polyblas_backend::{MatLayout, Result};

use super::BYTES_PER_THREAD;
use crate::block::Strided;
use crate::pieces::Pieces;
use crate::workers::{Shared, Workers};

/// The side of the squares in which a transpose proceeds: both fit the L2 cache, and their rows the TLB.
const SQUARE: usize = 128;

/// Receives a block of x, the same block of y, and their rows and columns.
type VisitBlock<'a, X, T> = &'a (dyn Fn(Strided<X>, Strided<T>, usize, usize) + Sync);

/// A piece of one line of x and y.
pub(super) struct Line<T, X = T> {
    pub len: usize,
    pub x: *const X,
    pub x_stride: isize,
    pub y: *mut T,
    pub y_stride: isize,
}

impl<T> Line<T> {
    pub fn is_dense(&self) -> bool {
        self.len == 1 || self.x_stride == 1 && self.y_stride == 1
    }
}

/// Lines of one length, evenly spaced.
pub(super) struct Band<T, X = T> {
    pub first: Line<T, X>,
    pub rows: Axis,
}

impl<T> Band<T> {
    #[inline(always)]
    pub fn lines(&self) -> impl Iterator<Item = Line<T>> {
        (0..self.rows.len as isize).map(|row| Line {
            x: self.first.x.wrapping_offset(row * self.rows.x_stride),
            y: self.first.y.wrapping_offset(row * self.rows.y_stride),
            ..self.first
        })
    }
}

/// One axis of both matrices.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub len: usize,
    pub x_stride: isize,
    pub y_stride: isize,
}

/// The same elements with y's shortest stride last and ascending, and with axes merged where both allow it.
pub(super) struct Lines<T, X = T> {
    pub x: *const X,
    pub y: *mut T,
    pub axes: [Axis; 3],
}

/// The length of a layout that is one dense row, as slices are.
#[inline(always)]
pub(super) fn dense_row(layout: &MatLayout) -> Option<usize> {
    (layout.col_stride() == 1 && layout.rows() == 1 && layout.batch() == 1).then_some(layout.cols())
}

/// The length of two layouts of one shape, if they are dense rows and too short to share between threads.
#[inline(always)]
pub(crate) fn short_row<T>(x: &MatLayout, y: &MatLayout) -> Option<usize> {
    dense_row(y).filter(|&len| x.col_stride() == 1 && len < 2 * BYTES_PER_THREAD / size_of::<T>())
}

impl<T, X> Lines<T, X> {
    pub fn new(mut x: *const X, x_layout: &MatLayout, mut y: *mut T, y_layout: &MatLayout) -> Self {
        let mut sorted = [0, 1, 2].map(|axis| {
            let (len, x_stride, y_stride) =
                (y_layout.shape()[axis], x_layout.strides()[axis], y_layout.strides()[axis]);
            if y_stride >= 0 {
                return Axis { len, x_stride, y_stride };
            }
            (x, y) = (
                x.wrapping_offset((len - 1) as isize * x_stride),
                y.wrapping_offset((len - 1) as isize * y_stride),
            );
            Axis { len, x_stride: -x_stride, y_stride: -y_stride }
        });
        sorted.sort_unstable_by_key(|axis| Reverse(axis.y_stride));
        let (mut axes, mut at) = ([Axis { len: 1, x_stride: 1, y_stride: 1 }; 3], 2);
        for outer in sorted.into_iter().rev().filter(|axis| axis.len > 1) {
            let inner = axes[at];
            let after_inner = [inner.x_stride, inner.y_stride]
                .map(|stride| stride.checked_mul(inner.len as isize));
            if inner.len == 1 {
                axes[at] = outer;
            } else if after_inner == [Some(outer.x_stride), Some(outer.y_stride)] {
                axes[at].len *= outer.len;
            } else {
                at -= 1;
                axes[at] = outer;
            }
        }
        Self { x, y, axes }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// The addresses of an element in x and y.
    pub fn at(&self, index: [usize; 3]) -> (*const X, *mut T) {
        index.iter().zip(&self.axes).fold((self.x, self.y), |(x, y), (&at, axis)| {
            (
                x.wrapping_offset(at as isize * axis.x_stride),
                y.wrapping_offset(at as isize * axis.y_stride),
            )
        })
    }

    /// Whether x is dense along another axis than y's last. If so, that becomes the middle one.
    pub fn turn_for_transpose(&mut self) -> bool {
        let is_dense = |axis: &Axis| axis.x_stride == 1 && axis.len > 1;
        let dense = self.axes[..2].iter().rposition(is_dense);
        let dense = dense.filter(|_| self.axes[2].x_stride.unsigned_abs() > 1);
        dense.inspect(|&dense| self.axes.swap(dense, 1)).is_some()
    }

    /// Calls `visit` on squares of the last two axes that hold each element once, on several threads if that pays.
    pub fn for_each_square(&self, workers: &Workers, visit: VisitBlock<'_, X, T>) -> Result<()> {
        let [matrices, rows, cols] = self.axes;
        let (bands, columns) =
            (Pieces::at_most(rows.len, SQUARE, 16), Pieces::at_most(cols.len, SQUARE, 16));
        let threads = workers.threads_for(self.count(), BYTES_PER_THREAD / size_of::<T>());
        let (squares, lines) = (bands.len() * columns.len(), Shared(self));
        let tasks = Pieces::count(matrices.len * squares, 4 * threads, 1);
        workers.run(threads, tasks.len(), |task| {
            for square in tasks.get(task) {
                let band = bands.get(square % squares / columns.len());
                let column = columns.get(square % columns.len());
                let (x, y) = lines.get().at([square / squares, band.start, column.start]);
                let ptr = x.cast_mut();
                let from = Strided { ptr, row_stride: rows.x_stride, col_stride: cols.x_stride };
                let to = Strided { ptr: y, row_stride: rows.y_stride, col_stride: cols.y_stride };
                visit(from, to, band.len(), column.len());
            }
            Ok(())
        })
    }

    /// Calls `visit` on bands that hold each element once, on several threads if that pays.
    pub fn for_each(&self, workers: &Workers, visit: &(dyn Fn(Band<T, X>) + Sync)) -> Result<()> {
        let (count, [_, middle, inner]) = (self.count(), self.axes);
        let threads = workers.threads_for(count, BYTES_PER_THREAD / size_of::<T>());
        let tasks_per_thread = (count / threads / (1 << 18)).clamp(1, 8);
        let (tasks, lines) = (
            Pieces::count(count, if threads > 1 { threads * tasks_per_thread } else { 1 }, 64),
            Shared(self),
        );
        workers.run(threads, tasks.len(), |task| {
            let mut range = tasks.get(task);
            let (line, mut first) = (range.start / inner.len, range.start % inner.len);
            let (mut matrix, mut row) = (line / middle.len, line % middle.len);
            while !range.is_empty() {
                let ((x, y), len) =
                    (lines.get().at([matrix, row, first]), range.len().min(inner.len - first));
                let whole_lines = if len == inner.len { range.len() / len } else { 1 };
                let rows = Axis { len: whole_lines.min(middle.len - row), ..middle };
                let line = Line { len, x, x_stride: inner.x_stride, y, y_stride: inner.y_stride };
                visit(Band { first: line, rows });
                (range.start, first, row) = (range.start + rows.len * len, 0, row + rows.len);
                if row == middle.len {
                    (matrix, row) = (matrix + 1, 0);
                }
            }
            Ok(())
        })
    }
}
