//! One device with its stream, and the session in which an op queues its work.

use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use polyblas_backend::{DType, Error, ErrorKind, Layout, MemoryId, Result};

use super::Region;
use super::context::{Context, Current, Properties};
use super::cublas::Handle;
use super::heap::{Block, Pool};
use super::library::{DriverVersion, Target};
use super::module::Modules;
use super::sys::{self, CUdeviceptr, CUstream};

/// A piece of scratch up to this size is kept for the next op. It holds 4096×8192 weights widened to f32.
const KEPT_SCRATCH_BYTES: usize = 128 << 20;

/// What one op at a time may use.
pub(super) struct State {
    pub cublas: Handle,
    pub modules: Modules,
    scratch: Vec<Block>,
}

pub(crate) struct Device {
    pub(super) id: MemoryId,
    pub(super) stream: CUstream,
    /// `None` on a device without memory pools.
    pub(super) pool: Option<Pool>,
    versions: String,
    state: Mutex<State>,
    pub(super) context: Context,
}

// SAFETY: the driver's handles may be used from any thread on which their context is current. The cuBLAS handle and
// the modules are behind the mutex.
unsafe impl Send for Device {}
// SAFETY: as for `Send`.
unsafe impl Sync for Device {}

impl Device {
    pub(super) fn open(context: Context, driver: DriverVersion) -> Result<Self> {
        let target = Target { driver, capability: Some(context.properties.capability) };
        let cublas = {
            let current = context.enter()?;
            target.with_cublas(|library| Handle::create(&current, library))?
        };
        // Made now, so that its `drop` undoes as much as has succeeded.
        let mut device = Self {
            id: MemoryId::unique(),
            stream: ptr::null_mut(),
            pool: None,
            versions: format!(
                "cuBLAS {}, driver for {driver}{}",
                cublas.library.release, cublas.overrides
            ),
            state: Mutex::new(State { cublas, modules: Modules::default(), scratch: Vec::new() }),
            context,
        };
        let current = device.context.enter()?;
        let mut stream = ptr::null_mut();
        // A blocking stream would wait for all that other libraries queue on the default one.
        // SAFETY: `stream` is writable.
        unsafe { current.driver.cuStreamCreate(&mut stream, sys::CU_STREAM_NON_BLOCKING as _) }?;
        device.stream = stream;
        let state = device.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the stream is of this context, and `drop` destroys it after the handle.
        unsafe { state.cublas.queue_on(&current, stream) }?;
        if device.context.properties.has_memory_pools {
            device.pool = Some(Pool::create(&current, device.context.properties.ordinal)?);
        }
        drop(current);
        Ok(device)
    }

    pub fn properties(&self) -> &Properties {
        &self.context.properties
    }

    pub fn versions(&self) -> &str {
        &self.versions
    }

    /// Has `work` queue one op. Nothing of another op comes between its steps, so they can share scratch.
    pub fn run<R>(&self, op: &str, work: impl FnOnce(&mut Session<'_>) -> Result<R>) -> Result<R> {
        let outcome = self.session().and_then(|mut session| work(&mut session));
        outcome.map_err(|error| error.context(format_args!("{op} on cuda")))
    }

    pub(super) fn session(&self) -> Result<Session<'_>> {
        Ok(Session {
            device: self,
            state: self.state.lock().unwrap_or_else(PoisonError::into_inner),
            scratch_taken: 0,
            current: self.context.enter()?,
        })
    }

    pub(super) fn wait(&self, current: &Current<'_>) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { current.driver.cuStreamSynchronize(self.stream) }
    }

    /// Fills `bytes` from `address` after the queued work, and waits.
    ///
    /// # Safety
    /// That many bytes at `address` must be allocated.
    pub(super) unsafe fn read(
        &self,
        current: &Current<'_>,
        address: CUdeviceptr,
        bytes: &mut [u8],
    ) -> Result<()> {
        let (to, len) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: the source is allocated, and the wait ends the copy before the borrow does.
        unsafe { current.driver.cuMemcpyDtoHAsync_v2(to, address, len, self.stream) }?;
        self.wait(current)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Ok(mut session) = self.session() {
            session.free_scratch_over(0);
        }
        let Ok(current) = self.context.enter() else {
            return;
        };
        let has_stream = !self.stream.is_null();
        if has_stream {
            _ = self.wait(&current);
        }
        if let Some(pool) = self.pool.take() {
            pool.destroy(&current);
        }
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: no work is queued, and nothing can use the handles after this.
        unsafe {
            state.modules.unload(&current);
            state.cublas.destroy(&current);
            if has_stream {
                _ = current.driver.cuStreamDestroy_v2(self.stream);
            }
        }
    }
}

/// The right to queue work on a device.
pub(crate) struct Session<'a> {
    pub device: &'a Device,
    pub(super) state: MutexGuard<'a, State>,
    scratch_taken: usize,
    pub(super) current: Current<'a>,
}

impl<'a> Session<'a> {
    /// Uninitialised elements for this op alone. The strides of `layout` must not be negative.
    pub fn scratch<L: Layout>(&mut self, dtype: DType, layout: L) -> Result<Region<'a, L>> {
        let bytes = layout.span().checked_mul(dtype.size()).ok_or_else(|| {
            Error::new(ErrorKind::OutOfMemory, format_args!("cannot allocate scratch for {layout}"))
        })?;
        if self.scratch_taken == self.state.scratch.len() {
            self.state.scratch.push(Block::default());
        }
        let block = &mut self.state.scratch[self.scratch_taken];
        if block.bytes < bytes {
            // SAFETY: it is taken out of the list, and only earlier ops have used it.
            unsafe { self.device.release(&self.current, std::mem::take(block)) };
            *block = self.device.reserve(&self.current, bytes)?;
        }
        self.scratch_taken += 1;
        // SAFETY: the block holds the span, and stays until the session ends.
        Ok(unsafe { Region::at(block.address, dtype, layout) })
    }

    pub(super) fn free_scratch_over(&mut self, bytes: usize) {
        for block in self.state.scratch.iter_mut().filter(|block| block.bytes > bytes) {
            // SAFETY: it is taken out of the list, and the op has queued all its work.
            unsafe { self.device.release(&self.current, std::mem::take(block)) };
        }
    }

    /// The whole span of scratch that a kernel has written, as 8-byte words. It waits for the device.
    pub fn read_words<L: Layout>(&self, region: &Region<'_, L>) -> Result<Vec<[u8; 8]>> {
        let mut words = vec![[0; 8]; region.layout().span() * region.dtype().size() / 8];
        // SAFETY: a region's span is allocated, and that of scratch starts at its address.
        unsafe { self.device.read(&self.current, region.address(), words.as_flattened_mut()) }?;
        Ok(words)
    }

    /// # Safety
    /// `bytes` bytes at each address must be allocated, and the two must not overlap.
    pub unsafe fn copy_bytes(
        &self,
        from: CUdeviceptr,
        to: CUdeviceptr,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: both ranges are allocated and apart, and a later free is ordered after the copy.
        unsafe { self.current.driver.cuMemcpyDtoDAsync_v2(to, from, bytes, self.device.stream) }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.free_scratch_over(KEPT_SCRATCH_BYTES);
    }
}
