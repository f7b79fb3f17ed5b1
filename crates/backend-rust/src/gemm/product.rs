//! One matrix product, which the drivers cut into smaller ones.

use std::ops::Range;

use super::matrix::{Matrix, MatrixMut};
use super::panels::Source;
use crate::activation::Activation;

/// What becomes of a sum: `C = activation(alpha·sum + beta·C + bias)`.
///
/// The multiplying kernels apply alpha and beta as they store. One [other kernel](super::kernels::KernelRecord::finish)
/// applies the rest to each block while it is hot, so a new activation compiles no tile again.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue<'a> {
    /// Like beta, it holds an `f32` exactly.
    pub alpha: f64,
    /// C is not read if it is zero.
    pub beta: f64,
    /// A matrix like C, broadcast along one axis.
    pub bias: Option<Matrix<'a>>,
    pub activation: Activation,
}

impl Epilogue<'_> {
    /// `C = sum`
    pub const PLAIN: Self =
        Self { alpha: 1.0, beta: 0.0, bias: None, activation: Activation::Identity };

    /// Whether alpha and beta are all that it has.
    #[inline]
    pub fn only_scales(&self) -> bool {
        let Self { alpha: _, beta: _, bias, activation } = self;
        bias.is_none() && matches!(activation, Activation::Identity)
    }
}

/// A block of C, and how sums get into it.
#[derive(Clone, Copy)]
pub(super) struct Output<'a> {
    pub c: MatrixMut<'a>,
    pub epilogue: Epilogue<'a>,
}

impl Output<'_> {
    #[inline]
    pub fn block(mut self, rows: Range<usize>, cols: Range<usize>) -> Self {
        if let Some(bias) = &mut self.epilogue.bias {
            *bias = bias.block(rows.clone(), cols.clone());
        }
        Self { c: self.c.block(rows, cols), ..self }
    }

    #[inline]
    pub fn t(self) -> Self {
        let bias = self.epilogue.bias.map(Matrix::t);
        Self { c: self.c.t(), epilogue: Epilogue { bias, ..self.epilogue } }
    }

    /// The output for some `steps` of a sum over `k`: beta applies to the first, and bias and activation to the last.
    #[inline]
    pub fn for_steps(mut self, steps: &Range<usize>, k: usize) -> Self {
        let Epilogue { alpha, beta, .. } = self.epilogue;
        if steps.end < k {
            self.epilogue = Epilogue { alpha, beta, ..Epilogue::PLAIN };
        }
        if steps.start > 0 {
            self.epilogue.beta = 1.0;
        }
        self
    }
}

/// `output = A·B`
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub a: Matrix<'a>,
    pub b: Source<'a>,
    pub output: Output<'a>,
}

impl Product<'_> {
    /// `[m, n, k]`
    #[inline]
    pub fn sizes(&self) -> [usize; 3] {
        [self.output.c.rows, self.output.c.cols, self.a.cols]
    }

    /// `Cᵀ = Bᵀ·Aᵀ`, if B is a matrix.
    pub fn t(&self) -> Option<Self> {
        let a = self.b.as_matrix()?.t();
        Some(Self { a, b: Source::Strided(self.a.t()), output: self.output.t() })
    }

    /// The product that gives a block of C.
    #[inline]
    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        let steps = 0..self.a.cols;
        Self {
            a: self.a.block(rows.clone(), steps.clone()),
            b: self.b.block(steps, cols.clone()),
            output: self.output.block(rows, cols),
        }
    }

    /// The product that adds some steps of k to C.
    #[inline]
    pub fn steps(&self, steps: Range<usize>) -> Self {
        let [m, n, k] = self.sizes();
        let output = self.output.for_steps(&steps, k);
        Self { a: self.a.block(0..m, steps.clone()), b: self.b.block(steps, 0..n), output }
    }
}
