//! Taking bytes from the driver, and giving them back.

use std::ptr;
use std::sync::{Mutex, PoisonError};

use polyblas_backend::Result;

use super::Device;
use super::context::Current;
use super::sys::{self, CUdeviceptr, CUmemPoolProps, CUmemoryPool};

/// How much freed memory a pool keeps. By default it keeps none past a wait, and has to map it again.
const KEPT_FREE_BYTES: u64 = 512 << 20;

/// Bytes from the driver, with no owner to free them. Address 0 stands for none.
#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    pub address: CUdeviceptr,
    pub bytes: usize,
}

/// A memory pool of the backend's own, since the settings of the device's pool are the host program's.
pub(super) struct Pool {
    handle: CUmemoryPool,
    /// `None` on a stream of the caller's, where changing a setting could spoil a capture.
    used_bytes: Option<Mutex<u64>>,
}

impl Pool {
    pub fn create(current: &Current<'_>, ordinal: usize, counts_use: bool) -> Result<Self> {
        let properties = CUmemPoolProps {
            allocType: sys::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: [sys::CU_MEM_LOCATION_TYPE_DEVICE, ordinal as _],
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` is writable.
        unsafe { current.driver.cuMemPoolCreate(&mut handle, &properties) }?;
        let pool = Self { handle, used_bytes: counts_use.then(Mutex::default) };
        pool.keep(current, KEPT_FREE_BYTES);
        Ok(pool)
    }

    /// The release threshold counts the memory in use too, so it has to follow that.
    fn count_use(&self, current: &Current<'_>, change: i64) {
        if let Some(used) = &self.used_bytes {
            let mut used = used.lock().unwrap_or_else(PoisonError::into_inner);
            *used = used.saturating_add_signed(change);
            self.keep(current, *used + KEPT_FREE_BYTES);
        }
    }

    fn keep(&self, current: &Current<'_>, mut threshold: u64) {
        let attribute = sys::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: this attribute is a `u64`. A failure costs only time.
        _ = unsafe {
            current.driver.cuMemPoolSetAttribute(
                self.handle,
                attribute,
                (&raw mut threshold).cast(),
            )
        };
    }

    pub fn destroy(self, current: &Current<'_>) {
        // SAFETY: the handle is live, and the driver defers this until the pool's blocks are freed.
        _ = unsafe { current.driver.cuMemPoolDestroy(self.handle) };
    }
}

impl Device {
    /// Uninitialised bytes, which work queued from now on may use.
    pub(super) fn reserve(&self, current: &Current<'_>, bytes: usize) -> Result<Block> {
        let mut address = 0;
        // SAFETY: `address` is writable. The driver refuses a size of 0.
        let reserved = unsafe {
            match &self.pool {
                _ if bytes == 0 => Ok(()),
                Some(pool) => current
                    .driver
                    .cuMemAllocFromPoolAsync(&mut address, bytes, pool.handle, self.stream)
                    .map(|()| pool.count_use(current, bytes as i64)),
                None => self
                    .require_live(current, "allocate without a memory pool")
                    .and_then(|()| current.driver.cuMemAlloc_v2(&mut address, bytes)),
            }
        };
        reserved.map_err(|error| {
            error.context(format_args!("cannot allocate {bytes} bytes on {}", self.properties()))
        })?;
        Ok(Block { address, bytes })
    }

    /// Frees `block` once the queued work is done. It can fail only on a dead device, which the next wait reports.
    ///
    /// # Safety
    /// `block` must come from [`Self::reserve`], and not be used again.
    pub(super) unsafe fn release(&self, current: &Current<'_>, block: Block) {
        if block.bytes == 0 {
            return;
        }
        // SAFETY: only queued work can still use the block, and the free is ordered after that either way.
        unsafe {
            if let Some(pool) = &self.pool {
                _ = current.driver.cuMemFreeAsync(block.address, self.stream);
                pool.count_use(current, -(block.bytes as i64));
            } else {
                _ = self.wait(current);
                _ = current.driver.cuMemFree_v2(block.address);
            }
        }
    }
}
