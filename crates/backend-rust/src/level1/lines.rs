//! Two matrices of one shape as lines of elements, for ops that may visit them in any order.

use polyblas_backend::{MatLayout, Result};

use super::BYTES_PER_THREAD;
use crate::block::Strided;
use crate::pieces::Pieces;
use crate::workers::{Shared, Workers};

/// The side of the squares in which a transpose proceeds: both fit the L2 cache, and their rows the TLB.
const SQUARE: usize = 128;

/// Receives a block of x, the same block of y, and their rows and columns. Strides count elements.
pub(super) type Visit<'a> = &'a (dyn Fn(&Strided<u8>, &Strided<u8>, usize, usize) + Sync);

/// One axis of both matrices.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub len: usize,
    pub x_stride: isize,
    pub y_stride: isize,
}

/// The address of a matrix, and the bytes of one of its elements.
#[derive(Clone, Copy)]
struct Start {
    ptr: *mut u8,
    size: usize,
}

impl Start {
    fn of<T>(ptr: *const T) -> Self {
        Self { ptr: ptr.cast_mut().cast(), size: size_of::<T>() }
    }

    fn advanced(self, steps: usize, stride: isize) -> Self {
        let bytes = (steps as isize * stride).wrapping_mul(self.size as isize);
        Self { ptr: self.ptr.wrapping_offset(bytes), ..self }
    }
}

/// The same elements with y's shortest stride last and ascending, and with axes merged where both allow it.
pub(super) struct Lines {
    x: Start,
    y: Start,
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

impl Lines {
    #[inline]
    pub fn new<X, Y>(x: *const X, x_layout: &MatLayout, y: *mut Y, y_layout: &MatLayout) -> Self {
        Self::sorted(Start::of(x), x_layout, Start::of(y), y_layout)
    }

    fn sorted(mut x: Start, x_layout: &MatLayout, mut y: Start, y_layout: &MatLayout) -> Self {
        let mut sorted = [0, 1, 2].map(|axis| {
            let (len, x_stride, y_stride) =
                (y_layout.shape()[axis], x_layout.strides()[axis], y_layout.strides()[axis]);
            if y_stride >= 0 {
                return Axis { len, x_stride, y_stride };
            }
            (x, y) = (x.advanced(len - 1, x_stride), y.advanced(len - 1, y_stride));
            Axis { len, x_stride: -x_stride, y_stride: -y_stride }
        });
        // The standard sort would take longer to compile than all the rest.
        for at in [0, 1, 0] {
            if sorted[at].y_stride < sorted[at + 1].y_stride {
                sorted.swap(at, at + 1);
            }
        }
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

    /// The bytes of y.
    pub fn bytes(&self) -> usize {
        self.count().saturating_mul(self.y.size)
    }

    pub fn threads(&self, workers: &Workers) -> usize {
        workers.threads_for(self.bytes(), BYTES_PER_THREAD)
    }

    /// The last two axes of x and of y, from an element on.
    pub fn from(&self, index: [usize; 3]) -> [Strided<u8>; 2] {
        let (mut x, mut y, [_, rows, cols]) = (self.x, self.y, self.axes);
        for (at, axis) in index.into_iter().zip(&self.axes) {
            (x, y) = (x.advanced(at, axis.x_stride), y.advanced(at, axis.y_stride));
        }
        [
            Strided { ptr: x.ptr, row_stride: rows.x_stride, col_stride: cols.x_stride },
            Strided { ptr: y.ptr, row_stride: rows.y_stride, col_stride: cols.y_stride },
        ]
    }

    /// Whether x is dense along another axis than y's last. If so, that becomes the middle one.
    pub fn turn_for_transpose(&mut self) -> bool {
        let is_dense = |axis: &Axis| axis.x_stride == 1 && axis.len > 1;
        let dense = self.axes[..2].iter().rposition(is_dense);
        let dense = dense.filter(|_| self.axes[2].x_stride.unsigned_abs() > 1);
        dense.inspect(|&dense| self.axes.swap(dense, 1)).is_some()
    }

    /// Calls `visit` on squares of the last two axes that hold each element once, on several threads if that pays.
    pub fn for_each_square(&self, workers: &Workers, visit: Visit<'_>) -> Result<()> {
        let ([matrices, rows, cols], threads) = (self.axes, self.threads(workers));
        let (bands, columns) =
            (Pieces::at_most(rows.len, SQUARE, 16), Pieces::at_most(cols.len, SQUARE, 16));
        let (squares, lines) = (bands.len() * columns.len(), Shared(self));
        let tasks = Pieces::count(matrices.len * squares, 4 * threads, 1);
        workers.run(threads, tasks.len(), |task| {
            for square in tasks.get(task) {
                let band = bands.get(square % squares / columns.len());
                let column = columns.get(square % columns.len());
                let [x, y] = lines.get().from([square / squares, band.start, column.start]);
                visit(&x, &y, band.len(), column.len());
            }
            Ok(())
        })
    }

    /// The same on bands of whole lines, and pieces of one line.
    pub fn for_each_band(&self, workers: &Workers, visit: Visit<'_>) -> Result<()> {
        let (count, threads, [_, middle, inner]) = (self.count(), self.threads(workers), self.axes);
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
                let ([x, y], len) =
                    (lines.get().from([matrix, row, first]), range.len().min(inner.len - first));
                let whole_lines = if len == inner.len { range.len() / len } else { 1 };
                let rows = whole_lines.min(middle.len - row);
                visit(&x, &y, rows, len);
                (range.start, first, row) = (range.start + rows * len, 0, row + rows);
                if row == middle.len {
                    (matrix, row) = (matrix + 1, 0);
                }
            }
            Ok(())
        })
    }
}
