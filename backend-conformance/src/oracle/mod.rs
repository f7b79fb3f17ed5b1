//! What the contract says each result must be, worked out in `f64` from the operands' seeded values.
//!
//! It shares no code with any backend, and takes only the numbers of a descriptor: not even its count of windows.

mod activation;
mod bound;
mod conv;
mod gemm;
mod grid;
mod level1;
mod pool;
mod rows;
mod windows;

pub(crate) use bound::{Expected, Precision};
pub(crate) use conv::{Pass, TERM};
pub(crate) use grid::Grid;
pub(crate) use level1::{dot, stats};
use polyblas_backend::Call;
use polyblas_backend::exhaustive::Op;
pub(crate) use windows::{Windows, wrong_window_count};

use crate::operand::{Array, Index};

/// The cost of visiting one element, in the multiply-adds of a gemm.
pub(crate) const VISIT: u64 = 16;

/// Receives the operand's number, an element of it, and what that must hold.
pub(crate) type Judge<'a> = &'a mut dyn FnMut(usize, Index, Expected);

/// The inputs of a run.
pub(crate) struct Problem<'a> {
    pub call: &'a Call,
    pub arrays: &'a [Array],
    pub precision: Precision,
}

impl Problem<'_> {
    /// The cost of one element of the output on its own, or of the returned value.
    pub fn cost_of_one(&self) -> u64 {
        let of_product = |op| (gemm::distinct_terms(self.call, op) as u64).saturating_add(VISIT);
        let terms = match self.call.op().exhaustive() {
            Op::Gemm(op) => return of_product(op),
            Op::TensorGemm(op) => return of_product(op.matrix()),
            Op::Pool(op) => pool::forward_cost(op.geometry(), &self.arrays[0]),
            Op::PoolBackward(op) => pool::backward_cost(op, self.arrays),
            Op::Dot(_) | Op::Stats(_) => level1::distinct_terms(self.arrays),
            Op::Copy(_) | Op::Scal(_) | Op::Fill(_) | Op::Axpy(_) => 1,
            Op::Convert(_) | Op::TensorCopy(_) => 1,
            Op::Activate(_) => 1,
            // The elements of a row share its sums.
            Op::Softmax(_) | Op::Norm(_) => 4,
            Op::Conv(_) | Op::ConvBackwardData(_) | Op::ConvBackwardWeights(_) => {
                let terms = Pass::of(self.call.op()).map_or(0, |pass| pass.terms());
                return terms.saturating_mul(TERM).saturating_add(VISIT);
            }
        };
        terms.saturating_mul(VISIT)
    }

    /// Tells `judge` what the outputs must hold at each point of `grid`.
    pub fn solve(&self, grid: &Grid, judge: Judge<'_>) {
        match self.call.op().exhaustive() {
            Op::Gemm(op) => gemm::solve(self, op, grid, judge),
            Op::TensorGemm(op) => gemm::solve(self, op.matrix(), grid, judge),
            Op::Convert(_) | Op::TensorCopy(_) => level1::elementwise(self, grid, judge),
            Op::Pool(op) => pool::forward(self, op, grid, judge),
            Op::PoolBackward(op) => pool::backward(self, op, grid, judge),
            Op::Copy(_) | Op::Scal(_) | Op::Fill(_) | Op::Axpy(_) => {
                level1::elementwise(self, grid, judge)
            }
            // They return their result.
            Op::Dot(_) | Op::Stats(_) => {}
            Op::Softmax(op) => rows::softmax(self, op, grid, judge),
            Op::Norm(op) => rows::norm(self, op, grid, judge),
            Op::Activate(op) => activation::solve(self, op, grid, judge),
            Op::Conv(_) | Op::ConvBackwardData(_) | Op::ConvBackwardWeights(_) => {
                if let Some(pass) = Pass::of(self.call.op()) {
                    conv::solve(self, &pass, grid, judge);
                }
            }
        }
    }
}
