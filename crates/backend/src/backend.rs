//! What a backend implements.

use std::num::NonZeroUsize;

use half::{bf16, f16};

use crate::{
    Activate, Axpy, ConvBackwardData, ConvBackwardWeights, ConvForward, Convert, CopyOp, Decline,
    Dot, Element, Features, Fill, Gemm, Memory, NormOp, Planned, PoolBackward, PoolForward, Scal,
    Softmax, Spread, StatsOp,
};

/// A provider of ops. Everything but the name is optional.
pub trait Backend: Send + Sync {
    /// The name by which users list it, such as `"mkl"`.
    fn name(&self) -> &str;

    /// What it runs on, for people to read.
    fn info(&self) -> BackendInfo {
        BackendInfo::default()
    }

    /// The device memory in which it computes, or `None` for the host's.
    fn memory(&self) -> Option<&dyn Memory> {
        None
    }

    /// Its ops on `f32`.
    fn f32(&self) -> Option<&dyn Ops<f32>> {
        None
    }

    /// Its ops on `f64`.
    fn f64(&self) -> Option<&dyn Ops<f64>> {
        None
    }

    /// Its ops on `f16`.
    fn f16(&self) -> Option<&dyn Ops<f16>> {
        None
    }

    /// Its ops on `bf16`.
    fn bf16(&self) -> Option<&dyn Ops<bf16>> {
        None
    }
}

/// A backend's ops on one element type. Each gives a plan, or the reason for declining.
///
/// Operands are never empty, and the `alpha` of a gemm or axpy is never zero: see [`Job::lower`](crate::Job::lower).
#[allow(unused_variables)]
pub trait Ops<T: Element>: Send + Sync {
    /// The options that this backend reads. It is not asked about an op that uses any other.
    fn features(&self) -> Features {
        Features::NONE
    }

    /// Plans `C = alpha·A·B + beta·C`.
    fn gemm<'a>(&'a self, op: &'a Gemm) -> Planned<'a, Gemm, T> {
        Err(Decline::Op)
    }

    /// Plans `y = x`.
    fn copy<'a>(&'a self, op: &'a CopyOp) -> Planned<'a, CopyOp, T> {
        Err(Decline::Op)
    }

    /// Plans `y = x`, where y holds `T` and x another type.
    fn convert<'a>(&'a self, op: &'a Convert) -> Planned<'a, Convert, T> {
        Err(Decline::Op)
    }

    /// Plans `x = alpha·x`.
    fn scal<'a>(&'a self, op: &'a Scal) -> Planned<'a, Scal, T> {
        Err(Decline::Op)
    }

    /// Plans `x = value`.
    fn fill<'a>(&'a self, op: &'a Fill) -> Planned<'a, Fill, T> {
        Err(Decline::Op)
    }

    /// Plans `y = alpha·x + y`.
    fn axpy<'a>(&'a self, op: &'a Axpy) -> Planned<'a, Axpy, T> {
        Err(Decline::Op)
    }

    /// Plans `x·y`.
    fn dot<'a>(&'a self, op: &'a Dot) -> Planned<'a, Dot, T> {
        Err(Decline::Op)
    }

    /// Plans the [`Stats`](crate::Stats) of `x`.
    fn stats<'a>(&'a self, op: &'a StatsOp) -> Planned<'a, StatsOp, T> {
        Err(Decline::Op)
    }

    /// Plans pooling.
    fn pool<'a>(&'a self, op: &'a PoolForward) -> Planned<'a, PoolForward, T> {
        Err(Decline::Op)
    }

    /// Plans the gradient of pooling.
    fn pool_backward<'a>(&'a self, op: &'a PoolBackward) -> Planned<'a, PoolBackward, T> {
        Err(Decline::Op)
    }

    /// Plans a convolution.
    fn conv<'a>(&'a self, op: &'a ConvForward) -> Planned<'a, ConvForward, T> {
        Err(Decline::Op)
    }

    /// Plans the gradient of a convolution's input, which is also a transposed convolution.
    fn conv_backward_data<'a>(
        &'a self,
        op: &'a ConvBackwardData,
    ) -> Planned<'a, ConvBackwardData, T> {
        Err(Decline::Op)
    }

    /// Plans the gradient of a convolution's weights.
    fn conv_backward_weights<'a>(
        &'a self,
        op: &'a ConvBackwardWeights,
    ) -> Planned<'a, ConvBackwardWeights, T> {
        Err(Decline::Op)
    }

    /// Plans `y = activation(x)`.
    fn activate<'a>(&'a self, op: &'a Activate) -> Planned<'a, Activate, T> {
        Err(Decline::Op)
    }

    /// Plans a softmax.
    fn softmax<'a>(&'a self, op: &'a Softmax) -> Planned<'a, Softmax, T> {
        Err(Decline::Op)
    }

    /// Plans a layer norm or an RMS norm.
    fn norm<'a>(&'a self, op: &'a NormOp) -> Planned<'a, NormOp, T> {
        Err(Decline::Op)
    }

    #[doc(hidden)]
    fn spreader(&self) -> Option<&dyn Spread> {
        None
    }
}

/// What a backend runs on. Start from the default and set the fields that apply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackendInfo {
    /// The version of the library that does the work.
    pub version: String,
    /// The device's name, or the instruction set.
    pub device: String,
    /// The most host threads that one call uses, if it computes on the host.
    pub threads: Option<NonZeroUsize>,
}

impl BackendInfo {
    /// The information of a backend with this version, device and thread count.
    pub fn new(
        version: impl Into<String>,
        device: impl Into<String>,
        threads: Option<NonZeroUsize>,
    ) -> Self {
        Self { version: version.into(), device: device.into(), threads }
    }
}
