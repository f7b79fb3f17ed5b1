//! Cuts matrices into batches of rows and chunks of columns, and shows each as dense rows of scalars.

use std::ops::Range;

use polyblas_backend::{MatLayout, Result, Scalar};

use super::kernels::{Pass, Passes, Row};
use crate::block::{CopyCode, Strided};
use crate::pieces::Pieces;
use crate::scratch::Scratch;
use crate::workers::{Shared, Workers};

/// The most columns of a chunk, and the most rows and, if it has several, bytes of a batch.
const CHUNK: usize = 4096;
const MOST_ROWS: usize = 16;
const BATCH_BYTES: usize = 16 << 10;
/// The elements that repay handing work to one more thread.
const ELEMENTS_PER_THREAD: usize = 8 << 10;

/// How to compute on one element type.
pub(super) struct Format<S: 'static> {
    pub passes: &'static Passes<S>,
    /// The bytes of an element.
    pub size: usize,
    /// To the scalar type, and back.
    pub load: CopyCode,
    pub store: CopyCode,
}

#[derive(Clone, Copy)]
pub(super) struct Operand {
    start: *mut u8,
    layout: MatLayout,
}

// SAFETY: it only carries an address; each use of one is `unsafe`, and batches write disjoint rows.
unsafe impl Sync for Operand {}

impl Operand {
    pub fn new<T>(start: *const T, layout: MatLayout) -> Self {
        Self { start: start.cast_mut().cast(), layout }
    }
}

/// Some rows of one matrix.
///
/// Its `unsafe` functions need the CPU to have the instruction set of the format, and the operands to hold its elements.
/// They must have these rows, or else just one.
pub(super) struct Batch<'a, S: 'static> {
    pub format: &'a Format<S>,
    matrix: usize,
    pub rows: Range<usize>,
    pub state: &'a mut [Row<S>],
    pub chunks: Pieces,
    /// Places for a copy of one chunk each.
    pub rooms: [Strided<S>; 3],
}

/// Calls `compute` on batches that cover `y`, on several threads if that pays.
pub(super) fn each_batch<S: Scalar>(
    format: &Format<S>,
    y: &Operand,
    workers: &Workers,
    compute: &(dyn Fn(&mut Batch<'_, S>) + Sync),
) -> Result<()> {
    let [matrices, rows, cols] = y.layout.shape();
    let (chunks, threads) = (
        Pieces::at_most(cols, CHUNK, 64),
        workers.threads_for(matrices * rows * cols, ELEMENTS_PER_THREAD),
    );
    let (pitch, tasks) = (
        chunks.longest().next_multiple_of(16),
        Pieces::count(matrices * rows, if threads > 1 { 4 * threads } else { 1 }, 1),
    );
    let (height, format) =
        ((BATCH_BYTES / size_of::<S>() / pitch).clamp(1, MOST_ROWS), Shared(format));
    workers.run(threads, tasks.len(), |task| {
        let (mut left, mut state) = (tasks.get(task), [Row::default(); MOST_ROWS]);
        let mut scratch = Scratch::<S>::new(3 * height * pitch)?;
        let rooms = [0, 1, 2].map(|room| {
            Strided::row_major(scratch.as_mut_ptr().wrapping_add(room * height * pitch), pitch)
        });
        let (mut matrix, mut row) = (left.start / rows, left.start % rows);
        while !left.is_empty() {
            let count = height.min(left.len()).min(rows - row);
            compute(&mut Batch {
                format: format.get(),
                matrix,
                rows: row..row + count,
                state: &mut state[..count],
                chunks,
                rooms,
            });
            (left.start, row) = (left.start + count, row + count);
            if row == rows {
                (matrix, row) = (matrix + 1, 0);
            }
        }
        Ok(())
    })
}

impl<S: Scalar> Batch<'_, S> {
    /// Where a chunk of an operand lies, with strides that count its own elements.
    #[inline]
    fn locate(&self, operand: &Operand, cols: &Range<usize>) -> Strided<u8> {
        // An axis of length 1 has a stride of 0.
        let [batch_stride, row_stride, col_stride] = operand.layout.strides();
        let first = batch_stride * self.matrix as isize
            + row_stride * self.rows.start as isize
            + col_stride * cols.start as isize;
        let col_stride = if cols.len() == 1 { 1 } else { col_stride };
        Strided {
            ptr: operand.start.wrapping_offset(first * self.format.size as isize),
            row_stride,
            col_stride,
        }
    }

    /// A chunk of an operand, if the passes can use it where it lies.
    #[inline]
    pub fn in_place(&self, operand: &Operand, cols: &Range<usize>) -> Option<Strided<S>> {
        let chunk = self.locate(operand, cols);
        (self.format.size == size_of::<S>() && chunk.col_stride == 1).then(|| chunk.cast())
    }

    /// A chunk of an operand: in place, or else copied to `room`.
    #[inline]
    pub unsafe fn read(
        &self,
        operand: &Operand,
        cols: &Range<usize>,
        room: Strided<S>,
    ) -> Strided<S> {
        self.in_place(operand, cols).unwrap_or_else(|| {
            // A gain has one row for all.
            let rows = self.rows.len().min(operand.layout.rows());
            // SAFETY: the chunk lies in the operand, and the room holds one.
            unsafe {
                (self.format.load)(&self.locate(operand, cols), &room.cast(), rows, cols.len())
            };
            room
        })
    }

    /// Stores a chunk of y, unless it was computed [in place](Self::in_place).
    #[inline]
    pub unsafe fn write(&self, from: Strided<S>, y: &Operand, cols: &Range<usize>) {
        if self.in_place(y, cols).is_none() {
            // SAFETY: the chunk lies in y, and no other task has its rows.
            unsafe {
                (self.format.store)(
                    &from.cast(),
                    &self.locate(y, cols),
                    self.rows.len(),
                    cols.len(),
                )
            };
        }
    }

    /// A pass from one chunk to another.
    #[inline]
    pub fn pass(&mut self, cols: &Range<usize>, from: Strided<S>, to: Strided<S>) -> Pass<'_, S> {
        let (ahead, absent) = (
            from.row_stride.wrapping_mul(self.rows.len() as isize),
            Strided::row_major(std::ptr::null_mut(), 0),
        );
        Pass { rows: self.state, cols: cols.len(), from, to, others: [absent; 2], ahead }
    }
}
