//! The descriptors of a copy that converts, and of a copy with any number of axes.

use super::{Access, Axes, Axis, Describe, Operand, Piece, ask_by, ask_by_pieces, operation};
use crate::error::invalid;
use crate::exhaustive::Float;
use crate::layout::Joined;
use crate::{CopyOp, DType, Element, Features, Layout, MatLayout, Result, TensorLayout};

fn float(op: &str, x_type: DType) -> Result<Float> {
    x_type.float().ok_or_else(|| invalid!("{op}: x holds f32, f64, f16 or bf16, not {x_type}"))
}

/// `y = x`, where x has another type than y. Each element is rounded once, to nearest with ties to even.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convert {
    x: MatLayout,
    y: MatLayout,
    x_type: Float,
}

impl Convert {
    /// The op on these layouts, which must have one shape. The type of y is the call's.
    pub fn new(x_type: DType, x: impl Into<MatLayout>, y: impl Into<MatLayout>) -> Result<Self> {
        let (x, y) = (x.into(), y.into());
        if x.shape() != y.shape() {
            let (x, y) = (x.dimensions(), y.dimensions());
            return Err(invalid!("convert: shapes do not match: x is {x}, y is {y}"));
        }
        Ok(Self { x, y, x_type: float("convert", x_type)? })
    }

    /// The layout of x.
    pub fn x(&self) -> &MatLayout {
        &self.x
    }

    /// The layout of y.
    pub fn y(&self) -> &MatLayout {
        &self.y
    }

    /// The type of x.
    pub fn x_type(&self) -> DType {
        self.x_type.dtype()
    }

    #[doc(hidden)]
    pub fn x_float(&self) -> Float {
        self.x_type
    }
}

operation!(Convert, "convert", ());

impl Describe for Convert {
    ask_by!(convert);

    fn features(&self) -> Features {
        Features::BATCH.when(self.y.batch() > 1)
    }

    fn each_operand(&self, dtype: DType, _: bool) -> impl Iterator<Item = Operand> {
        let x = Operand::new("x", self.x_type(), self.x, Access::Read);
        [x, Operand::new("y", dtype, self.y, Access::Write)].into_iter()
    }

    fn compacted(&self) -> Self {
        Self { x: self.x.compacted(), y: self.y.compacted(), ..*self }
    }

    fn has_work(&self, _: bool) -> bool {
        !self.y.is_empty()
    }
}

/// `y = x` on tensors: bit for bit if they have one type, and otherwise as a [`Convert`].
///
/// No backend sees it. Each is asked for a copy or a conversion of matrices, which then runs once for each position of
/// the axes that are left over.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorCopy {
    x: TensorLayout,
    y: TensorLayout,
    x_type: Float,
}

impl TensorCopy {
    /// The op on these layouts, which must have one shape. The type of y is the call's.
    pub fn new(x_type: DType, x: TensorLayout, y: TensorLayout) -> Result<Self> {
        if x.shape() != y.shape() {
            let (x, y) = (Joined(x.shape(), "x"), Joined(y.shape(), "x"));
            return Err(invalid!("tensor_copy: shapes do not match: x is {x}, y is {y}"));
        }
        Ok(Self { x, y, x_type: float("tensor_copy", x_type)? })
    }

    /// The layout of x.
    pub fn x(&self) -> &TensorLayout {
        &self.x
    }

    /// The layout of y.
    pub fn y(&self) -> &TensorLayout {
        &self.y
    }

    /// The type of x.
    pub fn x_type(&self) -> DType {
        self.x_type.dtype()
    }
}

operation!(TensorCopy, "tensor_copy", ());

impl Describe for TensorCopy {
    ask_by_pieces!();

    fn features(&self) -> Features {
        Features::NONE
    }

    fn each_operand(&self, dtype: DType, _: bool) -> impl Iterator<Item = Operand> {
        let x = Operand::new("x", self.x_type(), self.x, Access::Read);
        [x, Operand::new("y", dtype, self.y, Access::Write)].into_iter()
    }

    fn compacted(&self) -> Self {
        Self { x: self.x.compacted(), y: self.y.compacted(), ..*self }
    }

    fn has_work(&self, _: bool) -> bool {
        !self.y.is_empty()
    }

    /// A piece has the densest axis of each operand, so that it uses whole cache lines, and then the longest.
    fn pieces(&self, dtype: DType, may_batch: bool) -> Option<(Piece, Axes)> {
        if self.y.is_empty() {
            return None;
        }
        let strides = self.x.strides().iter().zip(self.y.strides());
        let axes = self.y.shape().iter().zip(strides);
        let mut outer =
            Axes::new(axes.map(|(&len, (&x, &y))| Axis { len, strides: [x, y, 0] })).merged(1);
        let x_steps = outer.as_slice().iter().map(|axis| axis.strides[0].abs());
        let densest_in_x = x_steps.filter(|&step| step > 0).min();
        let cols = outer.take(|_| true).unwrap_or(Axis::UNIT);
        let mut rows = outer
            .take(|axis| Some(axis.strides[0].abs()) == densest_in_x)
            .unwrap_or_else(|| outer.take_longest());
        let mut batch = if may_batch { outer.take_longest() } else { Axis::UNIT };
        if batch.len > 1 && batch.strides[1].abs() < rows.strides[1].abs() && cols.strides[0] == 1 {
            (batch, rows) = (rows, batch);
        }
        let axes = [batch, rows, cols];
        let layout = |operand: usize| {
            MatLayout::of_axes(axes.map(|axis| axis.len), axes.map(|axis| axis.strides[operand]))
        };
        let (x, y) = (layout(0).ok()?, layout(1).ok()?);
        let piece = match self.x_type() == dtype {
            true => Piece::Copy(CopyOp::new(x, y).ok()?),
            false => Piece::Convert(Convert { x, y, x_type: self.x_type }),
        };
        Some((piece, outer))
    }
}
