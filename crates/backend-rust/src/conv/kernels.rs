//! What is compiled for each vector type, and the one call through which every pass multiplies.

use std::ops::Range;

use polyblas_backend::Value;
use polyblas_backend::exhaustive::DType;

use super::strips::{self, Strips};
use super::transforms::Transforms;
use crate::gemm::{Finish, PatchTiles, Patches, Row, Run, finish};
use crate::simd::Vector;
use crate::spatial::{Region, Tensor, copy, size_of_type};

pub(super) struct Microkernels {
    pub scalar: DType,
    pub lanes: usize,
    /// The columns of a whole panel.
    pub nr: usize,
    pub copy: unsafe fn(&Tensor, &Tensor, &Region),
    pub finish: unsafe fn(&Finish),
    tiles: &'static [PatchTiles],
    pub strips: &'static [unsafe fn(&Strips<'_>)],
    /// The smallest tile first. Only `f32` on native vectors has any.
    pub winograd: &'static [Transforms],
}

/// One operand of a [`Product`]. Offsets and strides count elements.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub tensor: &'a Tensor,
    /// Of its first column in the first group.
    pub offset: isize,
    /// From one whole panel to the next, and from one group.
    pub panel_stride: isize,
    pub group_stride: isize,
}

/// `C = A·B + beta·C` for each group: see [`Patches`].
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub rows: &'a [Row],
    pub runs: &'a [Run],
    pub steps: usize,
    pub step: Run,
    /// A, B and C.
    pub operands: [Operand<'a>; 3],
    pub groups: usize,
    pub cols: usize,
    pub beta: f64,
}

impl Microkernels {
    pub const fn new<V: Vector>() -> Self {
        let tiles = PatchTiles::all::<V>();
        Self {
            scalar: V::Scalar::DTYPE.exhaustive(),
            lanes: V::LANES,
            nr: tiles[tiles.len() - 1].cols,
            copy: copy::<V>,
            finish: finish::<V>,
            tiles,
            strips: strips::all::<V>(),
            winograd: Transforms::all::<V>(),
        }
    }

    /// The bytes of so many scalars.
    #[inline]
    pub fn bytes(&self, scalars: usize) -> usize {
        scalars.saturating_mul(size_of_type(self.scalar))
    }

    /// The distance between rows of so many scalars in scratch. Long rows are an odd number of cache lines, so that they
    /// fall into different sets.
    pub fn pitch(&self, len: usize) -> usize {
        let line = 64 / self.bytes(1);
        if len < line { len } else { (len.div_ceil(line) | 1) * line }
    }

    /// # Safety
    /// The CPU must have the instruction set. The tensors must hold scalars, and be valid wherever the product reaches.
    pub unsafe fn multiply(&self, product: &Product<'_>) {
        let Product { rows, runs, steps, step, operands, groups, cols, beta } = *product;
        let mut done = 0;
        while done < cols {
            let left = cols - done;
            let mut usable =
                self.tiles.iter().filter(|tiles| !tiles.is_whole || tiles.cols <= left);
            let Some(tiles) =
                usable.clone().find(|tiles| tiles.cols >= left).or(usable.next_back())
            else {
                return;
            };
            let width = tiles.cols.min(left);
            // A has no columns.
            let columns = |count: usize| [0, count as isize, count as isize];
            let (panel, within) = ((done / self.nr) as isize, columns(done % self.nr));
            let across = if width == self.nr {
                operands.map(|each| each.panel_stride)
            } else {
                columns(width)
            };
            // The kernel loops over panels or, if each has only one, over groups.
            let mut loops =
                [(left / width, across), (groups, operands.map(|each| each.group_stride))];
            done += left / width * width;
            if loops[0].0 == 1 {
                loops.swap(0, 1);
            }
            let [(panels, panel_strides), (repeats, strides)] = loops;
            for repeat in 0..repeats as isize {
                let starts = [0, 1, 2].map(|at| {
                    let Operand { tensor, offset, panel_stride, .. } = operands[at];
                    let first = offset
                        .wrapping_add(panel_stride.wrapping_mul(panel))
                        .wrapping_add(within[at])
                        .wrapping_add(strides[at].wrapping_mul(repeat));
                    if cfg!(debug_assertions) {
                        let len = if at == 0 { 1 } else { width };
                        product.assert_within(at, first, (panels, panel_strides[at]), len);
                    }
                    tensor.address(first)
                });
                let job = Patches {
                    rows,
                    runs,
                    steps,
                    step,
                    starts,
                    panels,
                    panel_strides,
                    cols: width,
                    beta,
                };
                // SAFETY: these are columns of the product, and as many as the tiles take.
                unsafe { tiles.run(&job) };
            }
        }
    }
}

impl Product<'_> {
    /// Asserts that some panels of an operand lie in its tensor's memory.
    fn assert_within(&self, operand: usize, first: isize, panels: (usize, isize), len: usize) {
        fn hull(offsets: impl Iterator<Item = isize> + Clone) -> Option<Range<isize>> {
            Some(offsets.clone().min()?..offsets.max()?)
        }
        let rows = hull(self.rows.iter().map(|row| [row.a, 0, row.c][operand]));
        let runs = hull(self.runs.iter().map(|run| [run.a, run.b, 0][operand]));
        if let (Some(rows), Some(runs)) = (rows, runs.or((operand == 2).then_some(0..0))) {
            let steps = (self.steps, [self.step.a, self.step.b, 0][operand]);
            let loops = [panels, steps, (2, rows.end - rows.start), (2, runs.end - runs.start)];
            let first = first.wrapping_add(rows.start).wrapping_add(runs.start);
            self.operands[operand].tensor.block(first, &loops, len);
        }
    }
}
