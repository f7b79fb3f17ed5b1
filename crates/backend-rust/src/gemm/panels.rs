//! B as the tiles read it, and the sources that it comes from.

use std::ops::{Deref, Range};

use polyblas_backend::BlockFormat;
use polyblas_backend::exhaustive::Float;

use super::blocks::Blocks;
use super::kernels::{GROUP, KernelRecord, Lookahead, PANEL, RawPanels};
use super::matrix::{Buffer, Layout, Matrix, MatrixMut, assert_within, size};

/// The most steps of k of quantised weights that are packed at a time: a multiple of every block.
pub(super) const WIDENED_STEPS: usize = 256;

/// A width that every matrix fits in.
const ONE_PANEL: usize = 1 << (usize::BITS - 1);

/// A readable matrix, cut into panels of dense rows. Column `j` is column `j % width` of panel `j / width`.
#[derive(Clone, Copy)]
pub(super) struct Panels<'a> {
    /// The columns of the first panel.
    first: Matrix<'a>,
    cols: usize,
    /// A power of two.
    width: usize,
    /// From one panel to the next, in elements.
    stride: isize,
}

impl<'a> Panels<'a> {
    /// A matrix with dense rows, as one panel.
    #[inline]
    pub fn whole(matrix: Matrix<'a>) -> Self {
        assert!(matrix.has_dense_rows());
        Self { first: matrix, cols: matrix.cols, width: ONE_PANEL, stride: 0 }
    }

    /// # Safety
    /// Each further panel of the `cols` columns, `stride` elements after the last, must be as readable as `first`.
    #[inline]
    pub unsafe fn new(first: Matrix<'a>, cols: usize, stride: isize) -> Self {
        assert!(first.has_dense_rows() && first.cols.is_power_of_two());
        Self { first, cols, width: first.cols, stride }
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.first.rows
    }

    #[inline]
    pub fn cols(&self) -> usize {
        self.cols
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.width
    }

    #[inline]
    pub fn float(&self) -> Float {
        self.first.float
    }

    #[inline]
    pub fn raw(&self) -> RawPanels {
        RawPanels::new(self.first.raw(), self.width, self.stride)
    }

    /// Some of its columns that lie within one panel.
    #[inline]
    fn columns(&self, cols: Range<usize>) -> Matrix<'a> {
        assert_within(&cols, self.cols);
        let (panel, within) =
            (cols.start >> self.width.trailing_zeros(), cols.start & (self.width - 1));
        let part = self.first.block(0..self.rows(), within..within + cols.len());
        let offset = panel as isize * self.stride * size(part.float) as isize;
        // SAFETY: the columns exist, so their panel does, and is as readable as the first.
        unsafe { Matrix::new(part.raw().ptr.wrapping_offset(offset), *part) }
    }

    /// The block must start at a panel, or lie within one.
    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert_within(&cols, self.cols);
        let first = self.columns(cols.start..cols.start + cols.len().min(self.width));
        Self { first: first.block(rows, 0..first.cols), cols: cols.len(), ..self }
    }
}

/// Panels in scratch, which can be written.
#[derive(Clone, Copy)]
pub(super) struct PanelsMut<'a>(Panels<'a>);

impl<'a> Deref for PanelsMut<'a> {
    type Target = Panels<'a>;

    #[inline]
    fn deref(&self) -> &Panels<'a> {
        &self.0
    }
}

impl<'a> PanelsMut<'a> {
    /// Dense panels of `width` columns, one after another.
    #[inline]
    pub fn new(buffer: Buffer<'a>, rows: usize, cols: usize, width: usize) -> Self {
        let count = (cols + width - 1) >> width.trailing_zeros();
        let all = buffer.with_row_len(count.max(1) * rows, width, width);
        // SAFETY: the panels are the rows of `all`, `rows` at a time.
        Self(unsafe { Panels::new(*all.block(0..rows, 0..width), cols, (rows * width) as isize) })
    }

    #[inline]
    pub fn whole(matrix: MatrixMut<'a>) -> Self {
        Self(Panels::whole(*matrix))
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self(self.0.block(rows, cols))
    }

    /// The address of panels that follow each other without gaps.
    #[inline]
    pub fn dense_start(&self) -> *mut u8 {
        assert!(self.first.row_stride as usize == self.width);
        assert!(self.stride as usize == self.rows() * self.width);
        self.first.raw().ptr
    }

    #[inline]
    fn columns(&self, cols: Range<usize>) -> MatrixMut<'a> {
        let part = self.0.columns(cols);
        // SAFETY: both constructors take writable memory.
        unsafe { MatrixMut::new(part.raw().ptr, *part) }
    }
}

/// Where B comes from. The drivers ask a source for blocks, which it shows in place or packs, so a new kind of source
/// needs no new driver or kernel.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Strided(Matrix<'a>),
    /// Packed by the caller.
    Packed(Panels<'a>),
    Quantised(Blocks<'a>),
}

impl<'a> Source<'a> {
    /// Its size and type, with the strides of its first panel if it is packed.
    #[inline]
    pub fn layout(&self) -> Layout {
        match self {
            Self::Strided(matrix) => **matrix,
            Self::Packed(panels) => Layout { cols: panels.cols, ..*panels.first },
            Self::Quantised(blocks) => Layout::new([blocks.rows, blocks.cols], [0, 1], Float::F32),
        }
    }

    /// The columns must start at a multiple of the [granule](Self::granule), or end before the next.
    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        match self {
            Self::Strided(matrix) => Self::Strided(matrix.block(rows, cols)),
            Self::Packed(panels) => Self::Packed(panels.block(rows, cols)),
            Self::Quantised(blocks) => Self::Quantised(blocks.block(rows, cols)),
        }
    }

    /// What the columns of its blocks start at multiples of.
    #[inline]
    pub fn granule(&self) -> usize {
        match self {
            Self::Strided(_) => 1,
            Self::Packed(panels) => panels.width,
            Self::Quantised(_) => PANEL,
        }
    }

    #[inline]
    pub fn as_matrix(self) -> Option<Matrix<'a>> {
        match self {
            Self::Strided(matrix) => Some(matrix),
            Self::Packed(_) | Self::Quantised(_) => None,
        }
    }

    /// Its panels, if they exist in memory as they are.
    #[inline]
    pub fn in_place(self) -> Option<Panels<'a>> {
        match self {
            Self::Strided(matrix) => matrix.has_dense_rows().then(|| Panels::whole(matrix)),
            Self::Packed(panels) => Some(panels),
            Self::Quantised(_) => None,
        }
    }

    /// Copies it to `to`, in the form that the record's kernels multiply.
    pub fn pack(&self, to: PanelsMut<'_>, record: &KernelRecord) {
        let runs = |cols: Range<usize>, run: usize| {
            cols.clone().step_by(run).map(move |start| start..start + run.min(cols.end - start))
        };
        match self {
            Self::Strided(matrix) => runs(0..to.cols, to.width).for_each(|cols| {
                record.pack(matrix.block(0..matrix.rows, cols.clone()), to.columns(cols))
            }),
            Self::Packed(panels) => runs(0..to.cols, to.width.min(panels.width))
                .for_each(|cols| record.pack(panels.columns(cols.clone()), to.columns(cols))),
            Self::Quantised(blocks) => {
                let mut room = [0; PANEL * BlockFormat::Q8_0.block_bytes() * WIDENED_STEPS / GROUP];
                for own in runs(0..to.cols, PANEL) {
                    let panel = blocks.panel(own.start, &mut room);
                    for cols in runs(own.clone(), to.width) {
                        record.widen(
                            blocks.format,
                            panel,
                            cols.start - own.start,
                            to.columns(cols),
                        );
                    }
                }
            }
        }
    }

    /// A cursor that prefetches what packing or reading it will need, within `calls` calls.
    pub fn lookahead(&self, calls: usize) -> Lookahead {
        match self {
            Self::Strided(matrix) => matrix.lookahead(calls),
            Self::Quantised(blocks) => blocks.lookahead(calls),
            Self::Packed(Panels { first, cols, width, stride }) => {
                let (size, count) = (size(first.float), cols.div_ceil(*width));
                let run_bytes = first.rows * width * size;
                Lookahead::new(first.raw().ptr, count, stride * size as isize, run_bytes, calls)
            }
        }
    }
}
