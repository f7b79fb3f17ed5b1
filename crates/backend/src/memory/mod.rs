//! Where operands live: the host's memory, or a device's.

mod buffer;
mod place;
mod storage;
mod uninit;

use std::any::Any;
use std::fmt;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub use buffer::Buffer;
pub(crate) use buffer::{Block, bytes_of, bytes_of_mut};
pub(crate) use place::Place;
pub use storage::{Storage, StorageMut};
use uninit::Pending;
pub use uninit::Uninit;

use crate::Result;

/// Tells one device memory from all others in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryId(NonZeroU64);

impl MemoryId {
    /// An identity that no other memory has.
    pub fn unique() -> Self {
        static TAKEN: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(TAKEN.fetch_add(1, Ordering::Relaxed)))
    }
}

impl fmt::Display for MemoryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device memory {}", self.0)
    }
}

/// The memory of a device.
pub trait Memory: Send + Sync {
    /// The identity of this memory, which never changes.
    fn id(&self) -> MemoryId;

    /// Allocates `bytes` zeroed bytes, possibly none, aligned for any element.
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>>;

    /// Waits for the work that is queued on the device, and reports its faults.
    fn synchronize(&self) -> Result<()>;

    /// Whether work is being recorded for later, as into a CUDA graph, so that nothing can wait for it. The trace then
    /// does not wait, and the guard does not look.
    fn is_capturing(&self) -> bool {
        false
    }

    /// How long the device takes for what `work` queues. A device with timers of its own should use them.
    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        self.synchronize()?;
        let start = Instant::now();
        work()?;
        self.synchronize()?;
        Ok(start.elapsed())
    }
}

/// Bytes on a device, freed on drop. A kernel gets its own type back from [`View::device`](crate::View::device).
///
/// Transfers take `&self` because views of disjoint parts share one allocation. They are ordered after the work that is
/// already queued, and are done with the host's bytes when they return.
pub trait Allocation: Any + Send + Sync {
    /// Copies `bytes` to the device, `offset` bytes into the allocation.
    fn upload(&self, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Fills `bytes` from the device, from `offset` bytes into the allocation.
    fn download(&self, offset: usize, bytes: &mut [u8]) -> Result<()>;
}

/// What holds an operand that a pointer alone does not lead to.
pub(crate) enum Home {
    Device(DeviceBlock),
    Uninit(Pending),
}

/// An allocation that knows which memory it came from.
pub(crate) struct DeviceBlock {
    pub allocation: Box<dyn Allocation>,
    pub memory: MemoryId,
}
