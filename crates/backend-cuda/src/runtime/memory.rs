//! Buffers on the device, and its timer.

use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use polyblas_backend::{Allocation, Buffer, Error, ErrorKind, Memory, MemoryId, Result, Value};

use super::Device;
use super::context::Current;
use super::heap::Block;
use super::sys::{self, CUdeviceptr, CUevent};

#[derive(Clone)]
pub(crate) struct DeviceMemory(pub Arc<Device>);

impl DeviceMemory {
    /// # Safety
    /// As for [`CudaBackend::buffer_at`](crate::CudaBackend::buffer_at).
    pub unsafe fn buffer_at<T: Value>(
        &self,
        address: CUdeviceptr,
        len: usize,
    ) -> Result<Buffer<T>> {
        let size = size_of::<T>() as CUdeviceptr;
        let end =
            (len as CUdeviceptr).checked_mul(size).and_then(|bytes| address.checked_add(bytes));
        if len > 0 && (address == 0 || !address.is_multiple_of(size) || end.is_none()) {
            let message = format_args!(
                "{address:#x} cannot be the address of {len} elements of {}",
                T::DTYPE
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Buffer::of_allocation(self, len, |bytes| {
            let (device, block) = (Arc::clone(&self.0), Block { address, bytes });
            Box::new(DeviceAllocation {
                device,
                block,
                is_own: false,
                needs_clearing: Mutex::new(false),
            })
        })
    }
}

impl Memory for DeviceMemory {
    fn id(&self) -> MemoryId {
        self.0.id
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        let (device, current) = (&self.0, self.0.context.enter()?);
        device.require_live(&current, "allocate a buffer")?;
        let block = match device.reserve(&current, bytes) {
            // Kept scratch, and frees that are still queued, may be what is in the way.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                device.session()?.free_scratch_over(0);
                device.wait(&current)?;
                device.reserve(&current, bytes)?
            }
            reserved => reserved?,
        };
        let needs_clearing = Mutex::new(bytes > 0);
        let allocation =
            DeviceAllocation { device: Arc::clone(device), block, is_own: true, needs_clearing };
        // If its first use were captured, every launch of the graph would clear it again.
        if device.is_guest {
            allocation.address_of(&current, 0, 0)?;
        }
        Ok(Box::new(allocation))
    }

    fn is_capturing(&self) -> bool {
        self.0.is_guest && self.0.context.enter().is_ok_and(|current| self.0.is_capturing(&current))
    }

    fn synchronize(&self) -> Result<()> {
        self.0.wait(&self.0.context.enter()?)
    }

    /// The time between two events on the stream, so work that was queued earlier does not count.
    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let (device, current) = (&*self.0, self.0.context.enter()?);
        device.require_live(&current, "time")?;
        let (start, end) = (Event::new(&current)?, Event::new(&current)?);
        start.record(device)?;
        work()?;
        end.record(device)?;
        device.wait(&current)?;
        let mut milliseconds = 0.0;
        // SAFETY: both events have completed.
        unsafe { current.driver.cuEventElapsedTime(&mut milliseconds, start.handle, end.handle) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

struct Event<'a> {
    handle: CUevent,
    current: &'a Current<'a>,
}

impl<'a> Event<'a> {
    fn new(current: &'a Current<'a>) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` is writable.
        unsafe { current.driver.cuEventCreate(&mut handle, sys::CU_EVENT_DEFAULT as _) }?;
        Ok(Self { handle, current })
    }

    fn record(&self, device: &Device) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { self.current.driver.cuEventRecord(self.handle, device.stream) }
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: the driver defers this if the event is still queued.
        _ = unsafe { self.current.driver.cuEventDestroy_v2(self.handle) };
    }
}

/// It keeps its device open, so a buffer may outlive its engine.
pub(super) struct DeviceAllocation {
    pub device: Arc<Device>,
    block: Block,
    /// Otherwise the bytes are the caller's, and are neither cleared nor freed.
    is_own: bool,
    /// Zeros are written at the first use, unless that is an upload of the whole.
    needs_clearing: Mutex<bool>,
}

impl DeviceAllocation {
    fn needs_clearing(&self) -> MutexGuard<'_, bool> {
        self.needs_clearing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The address of `len` bytes from `offset` on, if they are all inside. Work queued next finds them initialised.
    pub fn address_of(
        &self,
        current: &Current<'_>,
        offset: usize,
        len: usize,
    ) -> Result<CUdeviceptr> {
        let size = self.block.bytes;
        if offset.checked_add(len).is_none_or(|end| end > size) {
            let message = format_args!(
                "{len} bytes at offset {offset} are outside an allocation of {size} bytes"
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        // The lock is held until the zeros are queued, so that no other thread's work comes before them.
        let mut needs_clearing = self.needs_clearing();
        if *needs_clearing {
            // SAFETY: the block has this many bytes.
            unsafe {
                current.driver.cuMemsetD8Async(self.block.address, 0, size, self.device.stream)
            }?;
            *needs_clearing = false;
        }
        Ok(self.block.address + offset as CUdeviceptr)
    }
}

impl Allocation for DeviceAllocation {
    fn upload(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (device, current) = (&self.device, self.device.context.enter()?);
        device.require_live(&current, "upload")?;
        let queue_copy = |to| match bytes.len() {
            0 => Ok(()),
            // SAFETY: both callers have checked the range, and wait while `bytes` is still borrowed.
            len => unsafe {
                current.driver.cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), len, device.stream)
            },
        };
        if (offset, bytes.len()) == (0, self.block.bytes) {
            let mut needs_clearing = self.needs_clearing();
            queue_copy(self.block.address)?;
            *needs_clearing = false;
        } else {
            queue_copy(self.address_of(&current, offset, bytes.len())?)?;
        }
        // `bytes` may be pinned, and then is read later.
        if bytes.is_empty() { Ok(()) } else { device.wait(&current) }
    }

    fn download(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let current = self.device.context.enter()?;
        let from = self.address_of(&current, offset, bytes.len())?;
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the range is checked.
        unsafe { self.device.read(&current, from, bytes) }
    }
}

impl Drop for DeviceAllocation {
    fn drop(&mut self) {
        let device = &self.device;
        if self.is_own
            && let Ok(current) = device.context.enter()
        {
            if device.is_capturing(&current) {
                let held = device.held_for_graphs.lock();
                return held.unwrap_or_else(PoisonError::into_inner).push(self.block);
            }
            // SAFETY: the block is this allocation's own.
            unsafe { device.release(&current, self.block) };
        }
    }
}
