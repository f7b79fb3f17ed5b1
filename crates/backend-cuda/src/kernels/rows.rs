//! Launches of the kernels in `rows.cu`.

use polyblas_backend::{Layout, NormOp, Result, Softmax};

use super::index::{Strided, Teams};
use crate::runtime::{Entry, Matrices, Session, Width};

/// x, y, the mask or the gain, and the bias, all in the shape of y.
pub(crate) type RowOperands<'a> = (Matrices<'a>, Matrices<'a>, [Option<Matrices<'a>>; 2]);

#[repr(C)]
pub(super) struct Rows {
    teams: Teams,
    operands: [Strided; 4],
    columns: i64,
    first_hidden: i64,
    scale: f64,
    unit: f64,
    eps: f64,
    is_rms: u32,
    unused: u32,
}

impl Session<'_> {
    pub fn softmax(&mut self, op: &Softmax, operands: RowOperands<'_>) -> Result<()> {
        let [_, rows, columns] = op.y().shape().map(|len| len as i64);
        let first_hidden = if op.is_causal() { columns - rows + 1 } else { columns };
        let unit = 0.5f64.powf(op.scale().abs().max(1.0).log2().ceil() + 1.0);
        self.along_rows("softmax", operands, |rows| Rows {
            first_hidden,
            scale: op.scale(),
            unit,
            ..rows
        })
    }

    pub fn norm(&mut self, op: &NormOp, operands: RowOperands<'_>) -> Result<()> {
        self.along_rows("normalise", operands, |rows| Rows {
            eps: op.eps(),
            is_rms: op.is_rms().into(),
            ..rows
        })
    }

    fn along_rows(
        &mut self,
        name: &'static str,
        (x, y, [third, bias]): RowOperands<'_>,
        options: impl FnOnce(Rows) -> Rows,
    ) -> Result<()> {
        let ([batch, rows, columns], operands) =
            (y.layout().shape(), [Some(x), Some(y), third, bias]);
        let width = Width::holding(operands.iter().flatten().map(|each| each.layout().span()));
        let parameters = options(Rows {
            teams: Teams::new([batch, rows], columns),
            operands: operands.map(|each| each.map(Strided::from).unwrap_or_default()),
            columns: columns as i64,
            first_hidden: 0,
            scale: 0.0,
            unit: 0.0,
            eps: 0.0,
            is_rms: 0,
            unused: 0,
        });
        let entry = Entry { name, dtype: y.float()?, width };
        // SAFETY: both kernels take a `Rows`, and visit the points of y in regions of its shape.
        unsafe { self.launch(entry, parameters.teams.blocks(), &parameters) }
    }
}
