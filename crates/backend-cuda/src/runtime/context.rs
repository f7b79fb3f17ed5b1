//! A device's context, and what the driver says of the device.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::{fmt, ptr};

use polyblas_backend::Result;

use super::status::unavailable;
use super::sys::{self, CUcontext, CUdevice, Driver};

/// A compute capability: major and minor.
pub(super) type Capability = (c_int, c_int);

/// The architecture that the PTX is built for.
const LOWEST_CAPABILITY: Capability = (6, 0);

pub(crate) struct Properties {
    pub ordinal: usize,
    name: String,
    pub(super) capability: Capability,
    pub multiprocessors: usize,
    pub(super) total_bytes: usize,
    pub(super) has_memory_pools: bool,
}

impl Properties {
    /// Whether its tensor cores take bf16 and TF32.
    pub fn has_bf16_and_tf32(&self) -> bool {
        self.capability >= (8, 0)
    }

    fn of_usable_device(self) -> Result<Self> {
        if self.capability >= LOWEST_CAPABILITY {
            return Ok(self);
        }
        let (major, minor) = LOWEST_CAPABILITY;
        Err(unavailable(format_args!("{self} is too old: the kernels need sm_{major}{minor}")))
    }

    fn query(driver: &Driver, device: CUdevice, ordinal: usize) -> Result<Self> {
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: `value` is writable.
            unsafe { driver.cuDeviceGetAttribute(&mut value, which, device) }.map(|()| value)
        };
        let mut name = [0u8; 256];
        // SAFETY: the length given is less than the buffer's.
        unsafe { driver.cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) }?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let mut total_bytes = 0;
        // SAFETY: `total_bytes` is writable.
        unsafe { driver.cuDeviceTotalMem_v2(&mut total_bytes, device) }?;
        Ok(Self {
            ordinal,
            total_bytes,
            name: name.to_string_lossy().into_owned(),
            capability: (
                attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors: attribute(sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.max(1)
                as usize,
            has_memory_pools: attribute(sys::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
        })
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.capability;
        write!(f, "{} (device {}, sm_{major}{minor})", self.name, self.ordinal)
    }
}

/// A reference to a primary context, which other CUDA libraries in the process share, or a context of the caller's.
pub(super) struct Context {
    driver: &'static Driver,
    pub properties: Properties,
    /// The device whose primary context was retained, if one was.
    retained: Option<CUdevice>,
    handle: CUcontext,
}

impl Context {
    pub fn retain(driver: &'static Driver, ordinal: c_int) -> Result<Self> {
        let (mut device, mut handle) = (0, ptr::null_mut());
        // SAFETY: `device` is writable.
        unsafe { driver.cuDeviceGet(&mut device, ordinal) }?;
        let properties = Properties::query(driver, device, ordinal as usize)?.of_usable_device()?;
        // SAFETY: `handle` is writable. This is the call that fails on a busy device in exclusive mode.
        unsafe { driver.cuDevicePrimaryCtxRetain(&mut handle, device) }?;
        Ok(Self { driver, properties, retained: Some(device), handle })
    }

    /// # Safety
    /// `handle` must be a context that outlives the result.
    pub unsafe fn borrow(driver: &'static Driver, handle: CUcontext) -> Result<Self> {
        // SAFETY: the context is live.
        unsafe { driver.cuCtxPushCurrent_v2(handle) }?;
        let (_current, mut device) = (Current { driver, _context: PhantomData }, 0);
        // SAFETY: `device` is writable. It is the ordinal too, as the memory pool's properties take it.
        unsafe { driver.cuCtxGetDevice(&mut device) }?;
        let properties = Properties::query(driver, device, device as usize)?.of_usable_device()?;
        Ok(Self { driver, properties, retained: None, handle })
    }

    /// Makes it this thread's context for a while. Whichever another library had made current comes back afterwards.
    pub fn enter(&self) -> Result<Current<'_>> {
        // SAFETY: the context is retained, or outlives `self`.
        unsafe { self.driver.cuCtxPushCurrent_v2(self.handle) }?;
        Ok(Current { driver: self.driver, _context: PhantomData })
    }

    pub fn free_bytes(&self) -> Result<usize> {
        let (_current, mut free, mut total) = (self.enter()?, 0, 0);
        // SAFETY: both are writable.
        unsafe { self.driver.cuMemGetInfo_v2(&mut free, &mut total) }?;
        Ok(free)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(device) = self.retained {
            // SAFETY: this undoes the one retain.
            _ = unsafe { self.driver.cuDevicePrimaryCtxRelease_v2(device) };
        }
    }
}

/// Proof that a context is current. It cannot leave its thread.
pub(super) struct Current<'a> {
    pub driver: &'static Driver,
    _context: PhantomData<(&'a Context, *const ())>,
}

impl Current<'_> {
    /// Runs `work`, which queues nothing, without spoiling a graph that any thread is capturing.
    pub fn beside_captures<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut mode = sys::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: `mode` is writable.
        unsafe { self.driver.cuThreadExchangeStreamCaptureMode(&mut mode) }?;
        let result = work();
        // SAFETY: `mode` is writable, and holds the thread's earlier mode.
        unsafe { self.driver.cuThreadExchangeStreamCaptureMode(&mut mode) }.and(result)
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: this undoes the push that made `self`.
        _ = unsafe { self.driver.cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}
