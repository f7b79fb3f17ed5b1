//! Launches of the kernels in `blocks.cu`.

use std::ops::Range;

use polyblas_backend::exhaustive::{BlockFormat, Float};
use polyblas_backend::{BlockLayout, Layout, Result, VecLayout};

use super::index::{LANES, Strided, Teams};
use crate::runtime::{Entry, Matrices, Region, Session, Width};

const RUN: usize = 16;

/// Quantised weights on the device. `bytes` are all that `layout` describes.
#[derive(Clone, Copy)]
pub(crate) struct Weights<'a> {
    pub bytes: Region<'a, VecLayout>,
    pub layout: BlockLayout,
}

#[repr(C)]
struct Blocks {
    address: u64,
    row_bytes: i64,
    block_bytes: i64,
    packed_rows: i64,
    format: u32,
    unused: u32,
}

impl Weights<'_> {
    /// The most rows of A that [`Session::multiply_blocks`] takes.
    pub const FEW_ROWS: usize = LANES;

    fn argument(&self) -> Blocks {
        Blocks {
            address: self.bytes.address(),
            row_bytes: self.layout.row_bytes() as i64,
            block_bytes: self.layout.format().block_bytes() as i64,
            packed_rows: self.layout.packed_rows() as i64,
            format: match self.layout.format().exhaustive() {
                BlockFormat::Q8_0 => 0,
                BlockFormat::Q4_0 => 1,
                BlockFormat::Q4K => 2,
                BlockFormat::Q6K => 3,
            },
            unused: 0,
        }
    }

    fn entry(&self, name: &'static str, others: &[Matrices<'_>]) -> Entry {
        let spans = others.iter().map(|each| each.layout().span());
        Entry {
            name,
            dtype: Float::F32,
            width: Width::holding(spans.chain([self.layout.bytes(), self.layout.k()])),
        }
    }
}

#[repr(C)]
pub(super) struct Widening {
    blocks: Blocks,
    teams: Teams,
    first_row: i64,
    first_run: i64,
    runs: i64,
    tile: u64,
}

#[repr(C)]
pub(super) struct FewRows {
    blocks: Blocks,
    teams: Teams,
    a: Strided,
    c: Strided,
    rows: i64,
    runs: i64,
    alpha: f64,
    beta: f64,
}

impl Session<'_> {
    /// Widens whole blocks of some rows into a dense `tile` of their size.
    pub fn widen_blocks(
        &mut self,
        weights: Weights<'_>,
        [rows, depth]: [&Range<usize>; 2],
        tile: Matrices<'_>,
    ) -> Result<()> {
        let runs = depth.len() / RUN;
        let parameters = Widening {
            blocks: weights.argument(),
            teams: Teams::new([1, rows.len()], runs),
            first_row: rows.start as i64,
            first_run: (depth.start / RUN) as i64,
            runs: runs as i64,
            tile: tile.address(),
        };
        // SAFETY: the kernel takes a `Widening`, reads the blocks of these rows, and fills the tile.
        unsafe {
            self.launch(
                weights.entry("widen_blocks", &[tile]),
                parameters.teams.blocks(),
                &parameters,
            )
        }
    }

    /// `C = alpha·A·B + beta·C` on f32 matrices of a few rows.
    pub fn multiply_blocks(
        &mut self,
        alpha: f64,
        a: Matrices<'_>,
        weights: Weights<'_>,
        beta: f64,
        c: Matrices<'_>,
    ) -> Result<()> {
        let ([batch, rows, columns], runs) = (c.layout().shape(), weights.layout.k() / RUN);
        let parameters = FewRows {
            blocks: weights.argument(),
            teams: Teams::new([batch, columns], runs),
            a: a.into(),
            c: c.into(),
            rows: rows as i64,
            runs: runs as i64,
            alpha,
            beta,
        };
        // SAFETY: the kernel takes a `FewRows`, reads every block and A's points, and writes each of C's once.
        unsafe {
            self.launch(
                weights.entry("multiply_blocks", &[a, c]),
                parameters.teams.blocks(),
                &parameters,
            )
        }
    }
}
