//! The descriptor of a matrix product.

use super::{Access, Describe, Lowering, Operand, ask_by, operation};
use crate::error::invalid;
use crate::packed::panels_layout;
use crate::{
    Activation, BlockFormat, BlockLayout, DType, Element, Error, Features, Layout, MatLayout,
    Result, VecLayout,
};

/// Which index of C selects the bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BiasAxis {
    /// `C[i, j] += bias[i]`: one value for each of the m rows.
    PerRow,
    /// `C[i, j] += bias[j]`: one value for each of the n columns.
    PerColumn,
}

/// `C = activation(alpha·A·B + beta·C + bias)` for each matrix of a batch. Its operands are `a`, `b`, `c`, and `bias` if any.
///
/// Unless a backend has opted in to more [`Features`], this is one plain product of three matrices of its type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    pub(crate) a: MatLayout,
    pub(crate) b: MatLayout,
    pub(crate) c: MatLayout,
    pub(crate) bias: Option<(BiasAxis, VecLayout)>,
    pub(crate) a_type: Option<DType>,
    pub(crate) b_type: Option<DType>,
    pub(crate) b_format: Option<BlockFormat>,
    pub(crate) b_is_packed: bool,
    pub(crate) activation: Activation,
    pub(crate) tf32: bool,
    pub(crate) int8: bool,
}

impl Gemm {
    /// A plain product. An input with one matrix is broadcast over the batch of `c`.
    #[inline(always)]
    pub fn new(mut a: MatLayout, mut b: MatLayout, c: MatLayout) -> Result<Self> {
        if a.cols() != b.rows() || a.rows() != c.rows() || b.cols() != c.cols() {
            return Err(mismatch(a, b, c));
        }
        // Only the check is out of line: a layout that came back through memory would slow every tiny call.
        if a.batch() != c.batch() || b.batch() != c.batch() {
            require_broadcast(a, b, c)?;
            let over_batch = |input: MatLayout| {
                if input.batch() == 1 { input.broadcast(c.batch()) } else { input }
            };
            (a, b) = (over_batch(a), over_batch(b));
        }
        let (bias, a_type, b_type, activation) = (None, None, None, Activation::Identity);
        Ok(Self {
            a,
            b,
            c,
            bias,
            a_type,
            b_type,
            b_format: None,
            b_is_packed: false,
            activation,
            tf32: false,
            int8: false,
        })
    }

    /// Adds a bias, which must have one value for each row or column of C.
    pub fn with_bias(mut self, axis: BiasAxis, bias: VecLayout) -> Result<Self> {
        let (len, lines) = match axis {
            BiasAxis::PerRow => (self.m(), "rows"),
            BiasAxis::PerColumn => (self.n(), "columns"),
        };
        if bias.len() != len {
            return Err(invalid!(
                "gemm: the bias has {} values, but C has {len} {lines}",
                bias.len()
            ));
        }
        self.bias = Some((axis, bias));
        Ok(self)
    }

    /// Applies ReLU last.
    #[must_use]
    pub fn with_relu(mut self) -> Self {
        self.activation = Activation::Relu;
        self
    }

    /// Applies `activation` last, in place of any other.
    pub fn with_activation(self, activation: Activation) -> Result<Self> {
        Ok(Self { activation: activation.checked("gemm")?, ..self })
    }

    pub(crate) fn with_packed_b(mut self) -> Result<Self> {
        self.b = panels_layout(self.k(), self.n())?;
        self.b_is_packed = true;
        Ok(self)
    }

    pub(crate) fn with_blocks(mut self, format: BlockFormat, is_packed: bool) -> Result<Self> {
        let layout = BlockLayout::new(format, self.n(), self.k(), is_packed)
            .map_err(|error| error.context("gemm"))?;
        (self.b, self.b_format, self.b_is_packed) = (layout.as_bytes()?, Some(format), is_packed);
        Ok(self)
    }

    /// The number of products.
    #[inline]
    pub fn batch(&self) -> usize {
        self.c.batch()
    }

    /// The rows of A and C.
    #[inline]
    pub fn m(&self) -> usize {
        self.c.rows()
    }

    /// The columns of B and C.
    #[inline]
    pub fn n(&self) -> usize {
        self.c.cols()
    }

    /// The columns of A and rows of B.
    #[inline]
    pub fn k(&self) -> usize {
        self.a.cols()
    }

    /// The layout of A: `batch` × m × k.
    #[inline]
    pub fn a(&self) -> &MatLayout {
        &self.a
    }

    /// The layout of B: `batch` × k × n, unless it [is packed](Self::b_is_packed) or [quantised](Self::b_blocks).
    #[inline]
    pub fn b(&self) -> &MatLayout {
        &self.b
    }

    /// The layout of C: `batch` × m × n.
    #[inline]
    pub fn c(&self) -> &MatLayout {
        &self.c
    }

    /// The bias, which all matrices of the batch share ([`Features::EPILOGUE`]).
    #[inline]
    pub fn bias(&self) -> Option<(BiasAxis, VecLayout)> {
        self.bias
    }

    /// Whether negative results become zero; NaN stays NaN ([`Features::EPILOGUE`]).
    #[inline]
    pub fn relu(&self) -> bool {
        matches!(self.activation, Activation::Relu)
    }

    /// What is applied last. Without [`Features::ACTIVATIONS`] it is the identity or [ReLU](Self::relu).
    #[inline]
    pub fn activation(&self) -> Activation {
        self.activation
    }

    /// Whether the caller allows f32 inputs to be rounded to TF32. A backend may ignore this.
    #[inline]
    pub fn allows_tf32(&self) -> bool {
        self.tf32
    }

    /// The half-precision type of A in an f32 product, if it has one ([`Features::HALF_FACTORS`]).
    #[inline]
    pub fn a_type(&self) -> Option<DType> {
        self.a_type
    }

    /// The half-precision type of B in an f32 product, if it has one ([`Features::HALF_FACTORS`]).
    #[inline]
    pub fn b_type(&self) -> Option<DType> {
        self.b_type
    }

    /// Whether B is one matrix, shared by the batch and cut into panels ([`Features::PACKED`]).
    ///
    /// [`b`](Self::b) is then the dense layout panels × k × w, and `B[p, j]` is its element `[j / w, p, j % w]`.
    /// Columns of the last panel past n may be read, but may hold anything. Quantised weights have [panels of their own](BlockLayout).
    #[inline]
    pub fn b_is_packed(&self) -> bool {
        self.b_is_packed
    }

    /// Where the weights lie, if B is the transpose of quantised rows that the batch shares ([`Features::QUANTISED`]).
    /// [`b`](Self::b) then describes their bytes, as n dense rows.
    #[inline]
    pub fn b_blocks(&self) -> Option<BlockLayout> {
        self.b_format.map(|format| BlockLayout {
            format,
            n: self.n(),
            k: self.k(),
            is_packed: self.b_is_packed,
        })
    }

    /// Whether the caller allows A to be rounded to 8 bits, beside quantised weights. A backend may ignore this.
    #[inline]
    pub fn allows_int8(&self) -> bool {
        self.int8
    }

    /// What the operand B holds, in a product of `dtype`.
    #[inline]
    pub(crate) fn b_stored(&self, dtype: DType) -> DType {
        if self.b_format.is_some() { DType::U8 } else { self.b_type.unwrap_or(dtype) }
    }

    /// The same product with k = 0.
    pub(super) fn without_factors(&self) -> Result<Self> {
        let empty = |rows, cols| MatLayout::of_axes([self.batch(), rows, cols], [0; 3]);
        let plain = Self::new(empty(self.m(), 0)?, empty(0, self.n())?, self.c)?;
        Ok(Self { bias: self.bias, activation: self.activation, ..plain })
    }
}

#[cold]
fn mismatch(a: MatLayout, b: MatLayout, c: MatLayout) -> Error {
    let (a, b, c) = (a.dimensions(), b.dimensions(), c.dimensions());
    invalid!("gemm: shapes do not match: A is {a}, B is {b}, C is {c}")
}

#[cold]
fn require_broadcast(a: MatLayout, b: MatLayout, c: MatLayout) -> Result<()> {
    [a, b].into_iter().try_for_each(|input| match input.batch() {
        batch if batch == c.batch() => Ok(()),
        1 => input.batched(c.batch(), 0).map(drop),
        _ => Err(mismatch(a, b, c)),
    })
}

operation!(Gemm, "gemm", ());

impl Describe for Gemm {
    ask_by!(gemm);

    #[inline]
    fn features(&self) -> Features {
        Features::BATCH.when(self.batch() > 1)
            | Features::EPILOGUE.when(self.bias.is_some())
            | self.activation.features()
            | Features::PACKED.when(self.b_is_packed && self.b_format.is_none())
            | Features::QUANTISED.when(self.b_format.is_some())
            | Features::HALF_FACTORS.when(self.a_type.is_some() || self.b_type.is_some())
    }

    fn each_operand(&self, dtype: DType, beta_is_zero: bool) -> impl Iterator<Item = Operand> {
        let c_access = Access::of_output(beta_is_zero);
        let operands = [
            Operand::new("a", self.a_type.unwrap_or(dtype), self.a, Access::Read),
            Operand::new("b", self.b_stored(dtype), self.b, Access::Read),
            Operand::new("c", dtype, self.c, c_access),
        ];
        let bias = self.bias.map(|(_, bias)| Operand::new("bias", dtype, bias, Access::Read));
        operands.into_iter().chain(bias)
    }

    fn compacted(&self) -> Self {
        let bias = self.bias.map(|(axis, bias)| (axis, bias.compacted()));
        Self { a: self.a.compacted(), b: self.b.compacted(), c: self.c.compacted(), bias, ..*self }
    }

    #[inline]
    fn has_work(&self, alpha_is_zero: bool) -> bool {
        !alpha_is_zero && self.k() != 0 && !self.c.is_empty()
    }

    fn lowering(&self, alpha_is_zero: bool, beta_is_zero: bool) -> Lowering<Self> {
        if self.has_work(alpha_is_zero) {
            Lowering::Direct
        } else if self.c.is_empty() {
            Lowering::Nothing
        } else if self.features().contains(Features::EPILOGUE) {
            // Empty layouts of a valid shape are valid, so the other arm is never taken.
            self.without_factors().map_or(Lowering::Direct, Lowering::Reduced)
        } else if beta_is_zero {
            Lowering::Zero(self.c)
        } else {
            Lowering::Scale(self.c)
        }
    }
}
