//! Descriptors: the layouts and options of an op, without its data, scalars or element type.

mod activation;
mod axes;
mod conv;
mod convolution;
mod copy;
mod gemm;
mod geometry;
mod level1;
mod pool;
mod pooling;
mod rows;
mod tensor_gemm;

use std::fmt::Debug;
use std::hash::Hash;

pub use activation::{Activate, Activation};
pub(crate) use axes::{Axes, Axis};
pub use conv::{Conv, ConvGeometry};
pub use convolution::{ConvBackwardData, ConvBackwardWeights, ConvForward};
pub use copy::{Convert, TensorCopy};
pub use gemm::{BiasAxis, Gemm};
pub use geometry::{PoolAxis, PoolGeometry, Taps};
pub use level1::{Axpy, CopyOp, Dot, Fill, Scal, StatsOp};
pub use pool::{Pool, PoolKind, Rounding};
pub use pooling::{PoolBackward, PoolForward};
pub use rows::{NormOp, Softmax};
pub(crate) use sealed::{Describe, Lowering, Piece};
pub use tensor_gemm::TensorGemm;

use crate::{Backend, DType, Decline, Element, Op, Outcome, Planned, TensorLayout};

/// The most operands that an op has.
pub(crate) const MAX_OPERANDS: usize = 4;

/// What an op does with an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// It only reads it.
    Read,
    /// It overwrites it, and does not read it.
    Write,
    /// It reads it, then overwrites it.
    ReadWrite,
}

impl Access {
    fn of_output(is_overwritten: bool) -> Self {
        if is_overwritten { Self::Write } else { Self::ReadWrite }
    }
}

/// One operand of an op, for tools that treat all ops alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Operand {
    /// `a`, `b`, `c`, `bias`, `x`, `w`, `y`, `dx`, `dw`, `dy`, `indices`, `mask` or `gain`.
    pub name: &'static str,
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape and strides. A matrix is `[batch, rows, cols]`.
    pub layout: TensorLayout,
    /// What the op does with it.
    pub access: Access,
}

impl Operand {
    fn new(
        name: &'static str,
        dtype: DType,
        layout: impl Into<TensorLayout>,
        access: Access,
    ) -> Self {
        Self { name, dtype, layout: layout.into(), access }
    }

    /// The size of its distinct elements, in bytes, saturating: those of a broadcast axis count once.
    pub fn bytes(&self) -> u64 {
        use crate::Layout;
        (self.layout.in_storage_order().count() as u64).saturating_mul(self.dtype.size() as u64)
    }
}

pub(crate) mod sealed {
    use super::{Axes, Operand};
    use crate::{
        Args, Convert, CopyOp, DType, Element, Features, Gemm, MatLayout, Ops, Planned, Result,
    };

    /// The op on matrices that an op on tensors repeats. It has the same operands.
    pub enum Piece {
        Gemm(Gemm),
        Copy(CopyOp),
        Convert(Convert),
    }

    /// What a call with empty operands or a zero alpha becomes.
    pub enum Lowering<O> {
        /// The op itself.
        Direct,
        /// No work, and the default result.
        Nothing,
        /// The output, which is operand 2, times beta. Of an op on tensors, this is the output of each piece.
        Scale(MatLayout),
        /// That output set to zero.
        Zero(MatLayout),
        /// The same op on this descriptor, which has emptied its factors, with alpha = 1.
        Reduced(O),
    }

    pub trait Describe: Sized {
        /// The first word of its op line, if that is not the name of the op.
        fn alias(&self) -> Option<&'static str> {
            None
        }

        fn features(&self) -> Features;

        /// The operands, in the order in which a job holds them.
        fn each_operand(&self, dtype: DType, beta_is_zero: bool) -> impl Iterator<Item = Operand>;

        fn operands(&self, dtype: DType, beta_is_zero: bool) -> Vec<Operand> {
            self.each_operand(dtype, beta_is_zero).collect()
        }

        /// The same op on operands without gaps.
        fn compacted(&self) -> Self;

        /// Whether a kernel has anything to compute.
        fn has_work(&self, alpha_is_zero: bool) -> bool;

        fn lowering(&self, alpha_is_zero: bool, _beta_is_zero: bool) -> Lowering<Self> {
            if self.has_work(alpha_is_zero) { Lowering::Direct } else { Lowering::Nothing }
        }

        /// Of an op on tensors that has an output element: its piece, and the positions at which that runs. The piece
        /// has several matrices only if it `may_batch`.
        fn pieces(&self, _: DType, _may_batch: bool) -> Option<(Piece, Axes)> {
            None
        }

        /// The positions in the output at which a [`Lowering::Scale`] or [`Lowering::Zero`] runs.
        fn lowered_positions(&self, dtype: DType) -> Axes {
            self.pieces(dtype, true).map_or(Axes::NONE, |(_, outer)| outer)
        }

        fn ask<'a, T: Element>(&'a self, ops: &'a dyn Ops<T>) -> Planned<'a, Self, T>
        where
            Self: super::Operation;

        /// Only ops on tensors have this, so that no other compiles it.
        fn run_pieces<T: Element>(_: Args<'_, Self, T>, _: &dyn Ops<T>) -> Result<()> {
            Err(crate::error::invalid!("only an op on tensors has pieces"))
        }
    }
}

/// A descriptor. The set is closed: see [`Op`].
pub trait Operation:
    Describe + Clone + Eq + Hash + Debug + Into<Op> + Send + Sync + 'static
{
    /// The first word of its op line.
    const NAME: &'static str;

    /// What a call returns, besides what it writes to its operands.
    type Output<T: Element>: Copy + Default + Into<Outcome>;

    /// Asks `backend` for a plan, unless it lacks the type, or has not opted in to an option that this op uses.
    #[inline(always)]
    fn plan<'a, T: Element>(&'a self, backend: &'a dyn Backend) -> Planned<'a, Self, T> {
        let ops = T::ops(backend).ok_or(Decline::Type)?;
        let used = self.features();
        if used != crate::Features::NONE && !ops.features().contains(used) {
            return Err(Decline::Features(used.without(ops.features())));
        }
        self.ask(ops)
    }
}

/// Implements [`Operation`] for a descriptor.
macro_rules! operation {
    ($op:ident, $name:literal, $output:ty) => {
        impl crate::Operation for $op {
            const NAME: &'static str = $name;
            type Output<T: Element> = $output;
        }
    };
}
use operation;

/// Implements [`Describe::ask`] by a method of [`Ops`](crate::Ops).
macro_rules! ask_by {
    ($method:ident) => {
        #[inline]
        fn ask<'a, T: Element>(
            &'a self,
            ops: &'a dyn crate::Ops<T>,
        ) -> crate::Planned<'a, Self, T> {
            ops.$method(self)
        }
    };
}
use ask_by;

/// Implements planning and running by way of the op's piece.
macro_rules! ask_by_pieces {
    () => {
        fn ask<'a, T: Element>(
            &'a self,
            ops: &'a dyn crate::Ops<T>,
        ) -> crate::Planned<'a, Self, T> {
            crate::job::pieces::plan(self, ops)
        }

        fn run_pieces<T: Element>(
            args: crate::Args<'_, Self, T>,
            ops: &dyn crate::Ops<T>,
        ) -> Result<()> {
            args.run_pieces(ops)
        }
    };
}
use ask_by_pieces;
