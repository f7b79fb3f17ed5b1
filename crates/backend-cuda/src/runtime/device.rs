//! One device with its stream, and the session in which an op queues its work.

use std::ops::RangeInclusive;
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

/// An op that works in tiles takes pieces of scratch of at most this size, and at most a 32nd of the device's memory.
const TILE_BYTES: RangeInclusive<usize> = 32 << 10..=64 << 20;

/// What one op at a time may use.
pub(super) struct State {
    pub cublas: Handle,
    pub modules: Modules,
    scratch: Vec<Block>,
}

pub(crate) struct Device {
    pub(super) id: MemoryId,
    pub(super) stream: CUstream,
    /// Whether the stream is the caller's, who may be capturing a graph on it at any time.
    pub(super) is_guest: bool,
    /// Buffers that were dropped during a capture. The graph may use them, so they stay until the device goes.
    pub(super) held_for_graphs: Mutex<Vec<Block>>,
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
    /// A `callers` stream must be of the context, and outlive the device.
    pub(super) fn open(
        context: Context,
        driver: DriverVersion,
        callers: Option<CUstream>,
    ) -> Result<Self> {
        let target = Target { driver, capability: Some(context.properties.capability) };
        let cublas = {
            let current = context.enter()?;
            if let Some(stream) = callers {
                require_live(&current, stream, "start cuBLAS")?;
            }
            target.with_cublas(|library| Handle::create(&current, library))?
        };
        // Made now, so that its `drop` undoes as much as has succeeded.
        let mut device = Self {
            id: MemoryId::unique(),
            stream: callers.unwrap_or(ptr::null_mut()),
            is_guest: callers.is_some(),
            held_for_graphs: Mutex::default(),
            pool: None,
            versions: format!(
                "cuBLAS {}, driver for {driver}{}",
                cublas.library.release, cublas.overrides
            ),
            state: Mutex::new(State { cublas, modules: Modules::default(), scratch: Vec::new() }),
            context,
        };
        let current = device.context.enter()?;
        let mut stream = device.stream;
        if !device.is_guest {
            // A blocking stream would wait for all that other libraries queue on the default one.
            // SAFETY: `stream` is writable.
            unsafe {
                current.driver.cuStreamCreate(&mut stream, sys::CU_STREAM_NON_BLOCKING as _)
            }?;
            device.stream = stream;
        }
        let state = device.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the stream is of this context, and outlives the handle.
        unsafe { state.cublas.queue_on(&current, stream) }?;
        if device.context.properties.has_memory_pools {
            let ordinal = device.context.properties.ordinal;
            device.pool = Some(Pool::create(&current, ordinal, !device.is_guest)?);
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

    pub(super) fn is_capturing(&self, current: &Current<'_>) -> bool {
        self.is_guest && is_capturing(current, self.stream).unwrap_or(false)
    }

    /// Refuses what would spoil a capture, before the driver hears of it.
    pub(super) fn require_live(&self, current: &Current<'_>, action: &str) -> Result<()> {
        if self.is_guest { require_live(current, self.stream, action) } else { Ok(()) }
    }

    pub(super) fn wait(&self, current: &Current<'_>) -> Result<()> {
        self.require_live(current, "wait")?;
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
        self.require_live(current, "download")?;
        let (to, len) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: the source is allocated, and the wait ends the copy before the borrow does.
        unsafe { current.driver.cuMemcpyDtoHAsync_v2(to, address, len, self.stream) }?;
        self.wait(current)
    }
}

fn is_capturing(current: &Current<'_>, stream: CUstream) -> Result<bool> {
    let mut status = sys::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the stream is the device's, and `status` is writable.
    unsafe { current.driver.cuStreamIsCapturing(stream, &mut status) }?;
    Ok(status != sys::CU_STREAM_CAPTURE_STATUS_NONE)
}

fn require_live(current: &Current<'_>, stream: CUstream, action: &str) -> Result<()> {
    if !is_capturing(current, stream)? {
        return Ok(());
    }
    let message = format_args!("cannot {action} while the stream is capturing a graph");
    Err(Error::new(ErrorKind::Unsupported, message))
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Ok(mut session) = self.session() {
            session.free_scratch_over(0);
        }
        let Ok(current) = self.context.enter() else {
            return;
        };
        // The graph will need the kernels and the buffers, so they are leaked.
        if self.is_capturing(&current) {
            return;
        }
        let held = self.held_for_graphs.get_mut().unwrap_or_else(PoisonError::into_inner);
        for block in std::mem::take(held) {
            // SAFETY: its buffer is gone, and no graph outlives the device.
            unsafe { self.release(&current, block) };
        }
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
            if has_stream && !self.is_guest {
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
            // SAFETY: it is taken out of the list, and only earlier ops and steps have used it.
            unsafe { self.device.release(&self.current, std::mem::take(block)) };
            *block = self.device.reserve(&self.current, bytes)?;
        }
        self.scratch_taken += 1;
        // SAFETY: the block holds the span, and stays until the session or the step ends.
        Ok(unsafe { Region::at(block.address, dtype, layout) })
    }

    /// Has `work` queue a step of an op, whose scratch the next step will take again.
    ///
    /// # Safety
    /// No scratch that `work` takes may be used after it returns.
    pub unsafe fn step(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let taken = self.scratch_taken;
        work(self).map(|()| self.scratch_taken = taken)
    }

    /// How many elements a tile may have.
    pub fn most_scratch_elements(&self, dtype: DType) -> usize {
        let share = self.device.properties().total_bytes / 32;
        share.clamp(*TILE_BYTES.start(), *TILE_BYTES.end()) / dtype.size()
    }

    /// For an op that returns a result, before it queues anything.
    pub fn require_waiting(&self) -> Result<()> {
        self.device.require_live(&self.current, "wait for a result")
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
        // A graph keeps the addresses that it captured, so it must own its scratch: as nodes that allocate and free it.
        self.free_scratch_over(if self.device.is_guest { 0 } else { KEPT_SCRATCH_BYTES });
    }
}
