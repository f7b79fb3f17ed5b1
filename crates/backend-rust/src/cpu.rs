//! The ops of one element type on one instruction set.

use std::marker::PhantomData;
use std::sync::Arc;

use polyblas_backend::exhaustive::Options;
use polyblas_backend::{Element, Ops, Plan, Spread, every_op};

use crate::conv::Convolver;
use crate::gemm::KernelRecord;
use crate::level1::Level1;
use crate::rows::RowOps;
use crate::simd::lanes::PoolVector;
use crate::workers::Workers;

/// The kernel of every op on `T`, computing in vectors `V`. Holding one proves that the CPU has `V`.
pub(crate) struct Cpu<V, T: Element> {
    pub workers: Arc<Workers>,
    pub gemm: KernelRecord,
    level1: Level1<T>,
    convolver: Convolver,
    rows: RowOps<T>,
    types: PhantomData<fn(V)>,
}

impl<V: PoolVector, T: Element<Scalar = V::Scalar>> Cpu<V, T> {
    /// # Safety
    /// The CPU must have the instruction set of `V`.
    pub unsafe fn boxed(workers: &Arc<Workers>, gemm: KernelRecord) -> Box<dyn Ops<T>> {
        // SAFETY: the CPU has `V`.
        unsafe {
            Box::new(Self {
                workers: Arc::clone(workers),
                gemm,
                level1: Level1::new::<V>(workers),
                convolver: Convolver::new::<V>(workers),
                rows: RowOps::new::<V>(workers),
                types: PhantomData,
            })
        }
    }
}

impl<V: PoolVector, T: Element<Scalar = V::Scalar>> Ops<T> for Cpu<V, T> {
    every_op!(
        T,
        Options { batch: true, epilogue: true, packed: true, half_factors: true, indices: true, activations: true, adaptive: true, quantised: true },
        |self, op| {
            copy | convert | scal | fill | axpy | dot | stats | activate => {
                // SAFETY: copy, convert, fill and an activation of x never load from their output, and visit each element of it.
                Ok(unsafe { Plan::new(&self.level1, op).overwriting() })
            },
            gemm | pool | pool_backward => {
                // SAFETY: no kernel loads an element of an output that the op only writes before it has stored it, or
                // leaves one out. The kit checks both, on outputs that start as NaN.
                Ok(unsafe { Plan::new(self, op).overwriting() })
            },
            softmax | norm => {
                // SAFETY: unless y is the input, each of its elements is stored before any pass loads it.
                Ok(unsafe { Plan::new(&self.rows, op).overwriting() })
            },
            conv | conv_backward_data | conv_backward_weights => {
                // SAFETY: with beta = 0, the first part of each sum is stored without a load, and every output has one.
                Ok(unsafe { Plan::new(&self.convolver, op).overwriting() })
            },
        }
    );

    fn spreader(&self) -> Option<&dyn Spread> {
        Some(self)
    }
}
