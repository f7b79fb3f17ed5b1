//! The safe calls of the kernels on quantised blocks.

use polyblas_backend::BlockFormat;
use polyblas_backend::exhaustive::Float;

use super::KernelRecord;
use super::formats::{ByFormat, GROUP, PANEL, Widen, by_format, widen};
use super::int8::{Ahead, Int8Kernels, Int8Tile, Rounded};
use crate::gemm::matrix::{Matrix, MatrixMut};
use crate::gemm::product::Output;
use crate::simd::words::{ByteDots, Words};

/// The kernels that a record on `f32` has for quantised weights.
#[derive(Clone, Copy)]
pub(super) struct BlockKernels {
    widen: &'static ByFormat<unsafe fn(&Widen)>,
    int8: Option<&'static ByFormat<Int8Kernels>>,
}

impl KernelRecord {
    /// A [widening](Self::widening) record that also takes quantised weights.
    ///
    /// # Safety
    /// The CPU must have `V`.
    pub unsafe fn with_blocks<V: Words>() -> Self {
        const fn widening<V: Words, F: super::formats::Format>() -> unsafe fn(&Widen) {
            widen::<V, F>
        }
        let blocks =
            BlockKernels { widen: const { &by_format!(|F| widening::<V, F>()) }, int8: None };
        // SAFETY: the CPU has `V`.
        Self { blocks: Some(blocks), ..unsafe { Self::widening::<V>() } }
    }

    /// The same record with tiles on integers.
    ///
    /// # Safety
    /// The CPU must have `B`.
    #[cfg_attr(not(any(test, target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
    pub unsafe fn with_int8<B: ByteDots>(self) -> Self {
        let int8 = Some(const { &Int8Kernels::all::<B>() });
        Self { blocks: self.blocks.map(|blocks| BlockKernels { int8, ..blocks }), ..self }
    }

    /// Its tiles on integers for this format, if it has any.
    pub(in crate::gemm) fn int8(&self, format: BlockFormat) -> Option<Int8> {
        Some(Int8 { kernels: self.blocks?.int8?.get(format), format })
    }

    /// Writes the weights of a panel's columns from `first_col` on.
    pub(in crate::gemm) fn widen(
        &self,
        format: BlockFormat,
        panel: &[u8],
        first_col: usize,
        to: MatrixMut<'_>,
    ) {
        let code = self.blocks.expect("only an f32 product has blocks").widen.get(format);
        assert!(
            to.float == Float::F32 && to.has_dense_rows() && first_col.is_multiple_of(self.lanes)
        );
        assert!(first_col + to.cols <= PANEL && holds(panel, format, to.rows));
        for col in (0..to.cols).step_by(self.lanes) {
            let job = Widen {
                panel: panel.as_ptr(),
                lane: first_col + col,
                cols: self.lanes.min(to.cols - col),
                groups: to.rows / GROUP,
                to: to.raw().cast::<f32>().at(0, col),
                row_stride: to.row_stride,
            };
            // SAFETY: the record proves the instruction set, and the sizes of the panel and of `to` are checked.
            unsafe { code(&job) };
        }
    }
}

/// Whether a panel is exactly so many steps of k.
fn holds(panel: &[u8], format: BlockFormat, steps: usize) -> bool {
    steps.is_multiple_of(format.block_len())
        && panel.len() == PANEL * steps / format.block_len() * format.block_bytes()
}

/// The tiles on integers for one format. Holding it proves that the CPU can run them.
#[derive(Clone, Copy)]
pub(in crate::gemm) struct Int8 {
    kernels: &'static Int8Kernels,
    format: BlockFormat,
}

impl Int8 {
    /// The rows and columns of a whole tile.
    pub fn tile(&self) -> [usize; 2] {
        [self.kernels.tiles.len(), self.kernels.cols]
    }

    /// Rounds a strip of dense rows of `f32`, as [`Self::multiply`] reads it.
    pub fn round(&self, a: Matrix<'_>, to: &mut [Rounded]) {
        assert!(a.float == Float::F32 && a.has_dense_rows() && to.len() * GROUP == a.rows * a.cols);
        for row in 0..a.rows {
            let from = a.raw().cast::<f32>().at(row, 0);
            // SAFETY: the row is dense, and `to` has a place for each of its groups, as far apart as there are rows.
            unsafe { (self.kernels.round)(from, a.cols / GROUP, to.as_mut_ptr().add(row), a.rows) };
        }
    }

    /// `C = alpha·A·B + beta·C` for one tile. If C has no more columns than the first panel, the second may be any like it.
    pub fn multiply(
        &self,
        a: &[Rounded],
        panels: [&[u8]; 2],
        groups: usize,
        Output { c, epilogue }: &Output<'_>,
        ahead: Ahead,
    ) {
        assert!(c.float == Float::F32 && c.has_dense_rows() && c.cols <= self.kernels.cols);
        assert!(
            a.len() == groups * c.rows
                && panels.iter().all(|panel| holds(panel, self.format, groups * GROUP))
        );
        let job = Int8Tile {
            a: a.as_ptr(),
            panels: panels.map(<[u8]>::as_ptr),
            groups,
            c: c.raw().cast(),
            cols: c.cols,
            alpha: epilogue.alpha as f32,
            beta: epilogue.beta as f32,
            ahead,
        };
        // SAFETY: the sizes of A, the panels and C are checked, and the kernel is that for so many rows.
        unsafe { self.kernels.tiles[c.rows - 1](&job) }
    }
}
