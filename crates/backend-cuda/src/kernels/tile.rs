//! Launches of the kernels in `tile.cu`.

use polyblas_backend::{Layout, Result};

use super::epilogue::{ActivationArgument, Epilogue};
use super::index::{LANES, Strided, Walk};
use super::unfold::{Tile, Unfolded, UnfoldedArgument};
use crate::runtime::{Entry, Matrices, Session, THREADS, Width};

const ROWS_EACH: usize = 8;

#[repr(C)]
pub(super) struct Transfer {
    tensor: UnfoldedArgument,
    cells: Walk,
    first: [i64; 3],
    rows: i64,
    columns: i64,
    matrices: Strided,
    bias: Strided,
    beta: f64,
    activation: ActivationArgument,
    widens: u32,
    unused: u32,
}

impl Session<'_> {
    /// Copies a tile, with zeros for its padding, to matrices of its shape and of its type or that type's scalars.
    pub fn gather_tile(&mut self, from: Unfolded<'_>, tile: &Tile, to: Matrices<'_>) -> Result<()> {
        self.transfer("gather_tile", from, tile, to, Epilogue::default())
    }

    /// Finishes a tile of an output from its sums, which are scalars. The bias has the shape of the tile.
    pub fn scatter_tile(
        &mut self,
        sums: Matrices<'_>,
        epilogue: Epilogue<'_>,
        to: Unfolded<'_>,
        tile: &Tile,
    ) -> Result<()> {
        self.transfer("scatter_tile", to, tile, sums, epilogue)
    }

    fn transfer(
        &mut self,
        name: &'static str,
        mut unfolded: Unfolded<'_>,
        tile: &Tile,
        mut matrices: Matrices<'_>,
        Epilogue { beta, mut bias, activation }: Epilogue<'_>,
    ) -> Result<()> {
        let mut first = tile.each_ref().map(|range| range.start as i64);
        if !unfolded.is_row_major() {
            (unfolded, matrices, bias) = (unfolded.t(), matrices.t(), bias.map(Matrices::t));
            first.swap(1, 2);
        }
        let [groups, rows, columns] = matrices.layout().shape();
        let cells = [groups, rows.div_ceil(ROWS_EACH), columns.div_ceil(LANES)];
        let spans = [Some(matrices), bias].into_iter().flatten().map(|each| each.layout().span());
        let width = Width::holding(unfolded.sizes().chain(spans));
        let parameters = Transfer {
            tensor: unfolded.argument(),
            cells: Walk::over(cells),
            first,
            rows: rows as i64,
            columns: columns as i64,
            matrices: matrices.into(),
            bias: bias.map(Strided::from).unwrap_or_default(),
            beta,
            activation: activation.into(),
            widens: (matrices.dtype() != unfolded.tensor.dtype()).into(),
            unused: 0,
        };
        let entry = Entry { name, dtype: unfolded.tensor.float()?, width };
        let blocks = cells.iter().product::<usize>().div_ceil(THREADS);
        // SAFETY: both kernels take a `Transfer`, and visit the points of `matrices`. Those of the tile are in the
        // tensor or in its padding, which an output has none of and `gather_tile` does not read.
        unsafe { self.launch(entry, blocks, &parameters) }
    }
}
