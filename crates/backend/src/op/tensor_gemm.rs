//! The descriptor of a product with any number of batch axes, and its lowering to products with one.

use std::array::from_fn;

use super::{Access, Axes, Axis, Describe, Lowering, Operand, Piece, ask_by_pieces, operation};
use crate::error::invalid;
use crate::layout::Joined;
use crate::{
    BiasAxis, DType, Element, Features, Gemm, Layout, MAX_AXES, MatLayout, MatOrder, Result,
    TensorLayout,
};

/// A [`Gemm`] at each position of up to eight batch axes. Its operands are `a`, `b`, `c`, and `bias` if any, and the
/// last two axes of each tensor are its rows and columns.
///
/// No backend sees it. Each is asked for a gemm, which then runs once for each position of the axes that are left over.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorGemm {
    pub(crate) matrix: Gemm,
    batch: Axes,
}

impl TensorGemm {
    /// A plain product. As in NumPy, an input is broadcast along the batch axes that it lacks or that have length 1.
    pub fn new(a: TensorLayout, b: TensorLayout, c: TensorLayout) -> Result<Self> {
        let mismatch = || {
            let [a, b, c] = [&a, &b, &c].map(|layout| Joined(layout.shape(), "x"));
            invalid!("tensor_gemm: shapes do not match: A is {a}, B is {b}, C is {c}")
        };
        let ([.., a_rows, k], [.., b_rows, b_cols], [batch @ .., m, n]) =
            (a.shape(), b.shape(), c.shape())
        else {
            return Err(mismatch());
        };
        if (a_rows, k, b_cols) != (m, b_rows, n) {
            return Err(mismatch());
        }
        let rank = batch.len();
        let over_batch = |input: &TensorLayout| {
            let lacking = (rank + 2).checked_sub(input.shape().len()).ok_or_else(mismatch)?;
            let (mut shape, mut strides) = ([1; MAX_AXES], [0; MAX_AXES]);
            shape[lacking..rank + 2].copy_from_slice(input.shape());
            strides[lacking..rank + 2].copy_from_slice(input.strides());
            if shape.iter().zip(batch).any(|(own, len)| *own != 1 && own != len) {
                return Err(mismatch());
            }
            shape[..rank].copy_from_slice(batch);
            TensorLayout::new(&shape[..rank + 2], &strides[..rank + 2])
        };
        let tensors = [over_batch(&a)?, over_batch(&b)?, c];
        let matrix = |operand: usize, shape| {
            MatLayout::new(shape, from_fn(|axis| tensors[operand].strides()[rank + axis]))
        };
        let axis = |axis| Axis {
            len: batch[axis],
            strides: from_fn(|operand| tensors[operand].strides()[axis]),
        };
        Ok(Self {
            matrix: Gemm::new(matrix(0, [*m, *k])?, matrix(1, [*k, *n])?, matrix(2, [*m, *n])?)?,
            batch: Axes::new((0..rank).map(axis)),
        })
    }

    /// The product at one position of the batch, with the options that all share.
    #[inline]
    pub fn matrix(&self) -> &Gemm {
        &self.matrix
    }

    /// The layout of A, broadcast over the batch of C.
    pub fn a(&self) -> TensorLayout {
        self.tensor(0, self.matrix.a)
    }

    /// The layout of B, broadcast over the batch of C.
    pub fn b(&self) -> TensorLayout {
        self.tensor(1, self.matrix.b)
    }

    /// The layout of C.
    pub fn c(&self) -> TensorLayout {
        self.tensor(2, self.matrix.c)
    }

    fn tensor(&self, operand: usize, matrix: MatLayout) -> TensorLayout {
        let batch = self.batch.as_slice().iter().map(|axis| (axis.len, axis.strides[operand]));
        let own = [(matrix.rows(), matrix.row_stride()), (matrix.cols(), matrix.col_stride())];
        TensorLayout::of_checked_axes(batch.chain(own))
    }

    /// The product with `axis` as further rows, if it shares B and BLAS can address the result. Grouped heads then
    /// read their keys once.
    fn taller(product: &Gemm, axis: &Axis) -> Option<Gemm> {
        let rows =
            Axis { len: product.m(), strides: [product.a.row_stride(), 0, product.c.row_stride()] };
        let strides = if rows.len == 1 { axis.strides } else { rows.strides };
        let has_row_bias = matches!(product.bias, Some((BiasAxis::PerRow, _)));
        if has_row_bias || axis.strides[1] != 0 || rows.len > 1 && !axis.continues(&rows) {
            return None;
        }
        let taller = |matrix: &MatLayout, row_stride| {
            let shape = [rows.len * axis.len, matrix.cols()];
            let taller = MatLayout::new(shape, [row_stride, matrix.col_stride()]).ok()?;
            let mut orders = [MatOrder::RowMajor, MatOrder::ColMajor].into_iter();
            orders.find_map(|order| taller.leading_dimension(order)).map(|_| taller)
        };
        let (a, c) = (taller(&product.a, strides[0])?, taller(&product.c, strides[2])?);
        Some(Gemm { a, c, ..*product })
    }

    fn products(&self, may_batch: bool) -> Option<(Gemm, Axes)> {
        if self.c().is_empty() {
            return None;
        }
        let (mut piece, mut outer) = (self.matrix.clone(), self.batch.merged(2));
        while let Some(axis) = outer.take(|axis| Self::taller(&piece, axis).is_some()) {
            piece = Self::taller(&piece, &axis)?;
        }
        let Axis { len, strides } = if may_batch { outer.take_longest() } else { Axis::UNIT };
        for (matrix, stride) in [&mut piece.a, &mut piece.b, &mut piece.c].into_iter().zip(strides)
        {
            *matrix = matrix.batched(len, stride).ok()?;
        }
        Some((piece, outer))
    }
}

operation!(TensorGemm, "tensor_gemm", ());

impl Describe for TensorGemm {
    ask_by_pieces!();

    fn features(&self) -> Features {
        self.matrix.features()
    }

    fn each_operand(&self, dtype: DType, beta_is_zero: bool) -> impl Iterator<Item = Operand> {
        let c_access = Access::of_output(beta_is_zero);
        let tensors = [
            Operand::new("a", dtype, self.a(), Access::Read),
            Operand::new("b", dtype, self.b(), Access::Read),
            Operand::new("c", dtype, self.c(), c_access),
        ];
        let bias =
            self.matrix.bias.map(|(_, bias)| Operand::new("bias", dtype, bias, Access::Read));
        tensors.into_iter().chain(bias)
    }

    fn compacted(&self) -> Self {
        let rank = self.batch.as_slice().len();
        let tensors = [self.a(), self.b(), self.c()].map(|tensor| tensor.compacted());
        let [a, b, c] = tensors.map(|tensor| tensor.last_two_axes());
        let strides = |axis: usize| tensors.map(|tensor| tensor.strides()[axis]);
        let axis =
            |axis: usize| Axis { len: self.batch.as_slice()[axis].len, strides: strides(axis) };
        Self {
            matrix: Gemm { a, b, c, ..self.matrix.compacted() },
            batch: Axes::new((0..rank).map(axis)),
        }
    }

    fn has_work(&self, alpha_is_zero: bool) -> bool {
        self.matrix.has_work(alpha_is_zero) && self.batch.as_slice().iter().all(|axis| axis.len > 0)
    }

    fn lowering(&self, alpha_is_zero: bool, beta_is_zero: bool) -> Lowering<Self> {
        let piece = self.products(true).map(|(piece, _)| piece);
        match piece.map_or(Lowering::Nothing, |piece| piece.lowering(alpha_is_zero, beta_is_zero)) {
            Lowering::Direct => Lowering::Direct,
            Lowering::Nothing => Lowering::Nothing,
            Lowering::Scale(c) => Lowering::Scale(c),
            Lowering::Zero(c) => Lowering::Zero(c),
            Lowering::Reduced(_) => {
                let only_c = |axis: &Axis| Axis { strides: [0, 0, axis.strides[2]], ..*axis };
                let batch = Axes::new(self.batch.as_slice().iter().map(only_c));
                let reduced = self.matrix.without_factors().map(|matrix| Self { matrix, batch });
                reduced.map_or(Lowering::Direct, Lowering::Reduced)
            }
        }
    }

    fn pieces(&self, _: DType, may_batch: bool) -> Option<(Piece, Axes)> {
        self.products(may_batch).map(|(piece, outer)| (Piece::Gemm(piece), outer))
    }
}
