//! Ops that pass once over their elements, and so run at the speed of the cache or memory that holds them.
//!
//! Only the innermost loops are compiled for each instruction set: the drivers reach them through [`Level1`].

mod activate;
mod convert;
mod copy;
mod dot;
mod lines;
mod map;
mod stats;

use std::sync::Arc;

pub(crate) use dot::short_dot;
pub(crate) use lines::short_row;
pub(crate) use map::map_dense;
use polyblas_backend::Element;

use self::activate::ActivateKernels;
use self::convert::Conversions;
use self::copy::CopyKernels;
use self::dot::DotKernels;
use self::map::MapKernels;
use self::stats::StatsKernels;
use crate::simd::Vector;
use crate::workers::Workers;

const CACHE_LINE: usize = 64;

/// An operand of this size is taken to come from memory.
const FAR_BYTES: usize = 8 << 20;

/// The places of such an operand that are read side by side. Memory serves a few streams faster than one.
const STREAMS: usize = 4;

/// The bytes of one operand that repay handing work to one more thread.
const BYTES_PER_THREAD: usize = 48 << 10;

/// The most parts that a sum is cut into. Their number depends on its length alone, never on the threads.
const MAX_PARTS: usize = 64;

/// The kernels of these ops on one element type. Holding one proves that the CPU can run them.
pub(crate) struct Level1<T: Element> {
    workers: Arc<Workers>,
    copy: CopyKernels,
    conversions: Conversions,
    scal: MapKernels<T>,
    axpy: MapKernels<T>,
    activate: ActivateKernels,
    dot: DotKernels<T>,
    stats: StatsKernels<T>,
}

impl<T: Element> Level1<T> {
    /// # Safety
    /// The CPU must have `V`.
    pub unsafe fn new<V: Vector<Scalar = T::Scalar>>(workers: &Arc<Workers>) -> Self {
        Self {
            workers: Arc::clone(workers),
            copy: CopyKernels::new::<V, T>(),
            conversions: Conversions::new::<V, T>(),
            scal: MapKernels::new::<V, false>(),
            axpy: MapKernels::new::<V, true>(),
            activate: ActivateKernels::new::<V, T>(),
            dot: DotKernels::new::<V>(),
            stats: StatsKernels::new::<V>(),
        }
    }
}
