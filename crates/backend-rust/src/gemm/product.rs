//! One matrix product as raw addresses, which the drivers cut into smaller ones.

use std::ops::Range;

use polyblas_backend::Scalar;
use polyblas_backend::exhaustive::Float;

use super::kernels::{Ahead, CACHE_LINE, GROUP_COLS, Kernels, Output};
use super::tuning::FAR_BYTES;
use crate::block::Strided;

/// A matrix whose element type is known only at run time. Its strides are in elements.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub at: Strided<u8>,
    pub float: Float,
}

impl Matrix {
    #[inline]
    pub fn of<S: Scalar>(at: Strided<S>) -> Self {
        Self { at: at.cast(), float: S::FLOAT }
    }

    /// The matrix `elements` further on.
    #[inline]
    pub fn shifted(mut self, elements: isize) -> Self {
        self.at.ptr =
            self.at.ptr.wrapping_offset(elements.wrapping_mul(self.float.dtype().size() as isize));
        self
    }

    /// The matrix that starts at an element of this one.
    #[inline]
    pub fn from(self, row: usize, col: usize) -> Self {
        self.shifted(self.at.offset(row, col))
    }

    #[inline]
    pub fn t(self) -> Self {
        Self { at: self.at.t(), ..self }
    }

    #[inline]
    pub fn has_dense_rows(self) -> bool {
        self.at.col_stride == 1
    }

    #[inline]
    pub fn has_dense_cols(self) -> bool {
        self.at.row_stride == 1
    }

    /// Whether kernels on `S` can use it without converting.
    #[inline]
    pub fn holds<S: Scalar>(self) -> bool {
        self.float == S::FLOAT
    }

    /// Converts its first `rows` × `cols` elements into `to`.
    ///
    /// # Safety
    /// Both must be valid for that shape.
    #[inline]
    pub unsafe fn pack<S: Scalar>(
        self,
        kernels: &Kernels<S>,
        rows: usize,
        cols: usize,
        to: Strided<S>,
    ) -> Strided<S> {
        // SAFETY: the caller's promise.
        unsafe { (kernels.typed(self.float).load)(&self.at, &to, rows, cols) };
        to
    }

    /// A cursor that prefetches its first `rows` × `cols` elements within `steps` steps.
    pub fn ahead(self, rows: usize, cols: usize, steps: usize) -> Ahead {
        let size = self.float.dtype().size();
        let (runs, stride, len) = match (self.has_dense_rows(), self.has_dense_cols()) {
            (true, _) => (rows, self.at.row_stride, cols),
            (_, true) => (cols, self.at.col_stride, rows),
            _ => return Ahead::NOTHING,
        };
        if stride == len as isize {
            return Ahead::new(self.at.ptr, 1, 0, runs * len * size, steps);
        }
        // A run that is not aligned ends in one more line. Its first is shared with the block before.
        let start = self.at.ptr.wrapping_add((len * size - 1) % CACHE_LINE);
        Ahead::new(start, runs, stride.wrapping_mul(size as isize), len * size, steps)
    }
}

/// How a packed B is cut into panels. Column `j` is column `j % width` of the panel `j / width`.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub width: usize,
    pub stride: isize,
}

/// `C = relu(alpha·A·B + beta·C + bias)`, on matrices that are valid for m × n × k. C belongs to whoever holds it.
#[derive(Clone, Copy)]
pub(super) struct Product<S> {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a: Matrix,
    /// If it is packed, its first panel.
    pub b: Matrix,
    pub panels: Option<Panels>,
    pub c: Matrix,
    /// A matrix like C, broadcast along one axis.
    pub bias: Option<Matrix>,
    pub alpha: S,
    pub beta: S,
    pub relu: bool,
}

impl<S: Scalar> Product<S> {
    /// `Cᵀ = Bᵀ·Aᵀ`. B must not be packed.
    pub fn t(&self) -> Self {
        let (a, b, c, bias) = (self.b.t(), self.a.t(), self.c.t(), self.bias.map(Matrix::t));
        Self { m: self.n, n: self.m, a, b, c, bias, ..*self }
    }

    /// B from row `step` and column `col` on. If it is packed, this reaches to the end of that panel only.
    #[inline]
    pub fn b_from(&self, step: usize, col: usize) -> Matrix {
        match self.panels {
            Some(Panels { width, stride }) => {
                self.b.shifted((col / width) as isize * stride).from(step, col % width)
            }
            None => self.b.from(step, col),
        }
    }

    /// A cursor that prefetches a block of B within `steps` steps. If it is packed, the block starts at a panel.
    pub fn b_ahead(
        &self,
        [step, col]: [usize; 2],
        [rows, cols]: [usize; 2],
        steps: usize,
    ) -> Ahead {
        let first = self.b_from(step, col);
        let Some(Panels { width, stride }) = self.panels else {
            return first.ahead(rows, cols, steps);
        };
        let size = first.float.dtype().size();
        let stride = stride.wrapping_mul(size as isize);
        Ahead::new(first.at.ptr, cols.div_ceil(width), stride, rows * width * size, steps)
    }

    /// The panels of a packed B, if tiles can read them where they are.
    #[inline]
    pub fn ready_panels(&self) -> Option<Panels> {
        self.panels.filter(|panels| self.b.holds::<S>() && panels.width == GROUP_COLS)
    }

    /// Whether B is in ready panels that the hardware prefetches well enough: they are near, or two are read at once.
    #[inline]
    pub fn streams_panels(&self) -> bool {
        self.ready_panels().is_some() && (self.m <= 2 || bytes_of::<S>(self.k, self.n) <= FAR_BYTES)
    }

    /// The product that gives a block of C. If B is packed, `cols` starts at a panel.
    #[inline]
    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        let (row, col) = (rows.start, cols.start);
        let (a, b, c) = (self.a.from(row, 0), self.b_from(0, col), self.c.from(row, col));
        Self {
            m: rows.len(),
            n: cols.len(),
            a,
            b,
            c,
            bias: self.bias.map(|bias| bias.from(row, col)),
            ..*self
        }
    }

    /// What kernels write to. C and the bias must hold `S`.
    #[inline]
    pub fn output(&self) -> Output<S> {
        let bias = self.bias.map(|bias| bias.at.cast());
        Output { c: self.c.at.cast(), alpha: self.alpha, beta: self.beta, bias, relu: self.relu }
    }

    /// Its cost in the units of [`WORK_PER_THREAD`](super::tuning::WORK_PER_THREAD). A thin product waits for memory,
    /// so it counts as a thicker one.
    pub fn work(&self) -> usize {
        let [m, n, k] = [self.m, self.n, self.k].map(|len| len.saturating_add(3));
        m.saturating_mul(n).saturating_mul(k).saturating_mul(size_of::<S>())
    }
}

/// The bytes of `rows` × `cols` of `S`, saturating: broadcast operands can be of any size.
pub(super) fn bytes_of<S>(rows: usize, cols: usize) -> usize {
    rows.saturating_mul(cols).saturating_mul(size_of::<S>())
}

/// A row length of at least `len` that is an odd number of cache lines, so that rows fall into different sets.
pub(super) fn padded<S>(len: usize) -> usize {
    let line = CACHE_LINE / size_of::<S>();
    (len.div_ceil(line) | 1) * line
}
