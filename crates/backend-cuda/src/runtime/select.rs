//! Starting the driver, and choosing a device.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use polyblas_backend::Result;

use super::Device;
use super::context::Context;
use super::library::{Target, find_driver};
use super::status::unavailable;
use super::sys::CU_STREAM_LEGACY;

/// Which device a backend takes.
#[derive(Clone, Copy)]
pub(crate) enum Choice {
    First,
    Ordinal(usize),
    MostFreeMemory,
}

impl Device {
    /// # Safety
    /// `context` must be a `CUcontext` and `stream` one of its streams, and both must outlive the result.
    pub unsafe fn on_stream(context: *mut c_void, stream: *mut c_void) -> Result<Self> {
        let (driver, version) = find_driver()?;
        let stream = if stream.is_null() { CU_STREAM_LEGACY } else { stream.cast() };
        // SAFETY: the context outlives the device that holds it.
        Self::open(unsafe { Context::borrow(driver, context.cast()) }?, version, Some(stream))
    }
}

impl Choice {
    /// The best device that can be used, with a cuBLAS that starts on it.
    pub fn open(self) -> Result<Device> {
        let (driver, version) = find_driver()?;
        // Starting the driver is slow, and spoils `fork`, so a host without cuBLAS is spared it.
        Target { driver: version, capability: None }.with_cublas(|_| Ok(()))?;
        let mut count = 0;
        // SAFETY: `count` is writable.
        unsafe {
            driver.cuInit(0)?;
            driver.cuDeviceGetCount(&mut count)?;
        }
        let mut ordinals: Vec<c_int> = (0..count).collect();
        match self {
            Self::First => {}
            Self::Ordinal(ordinal) => {
                ordinals.retain(|&shown| shown as usize == ordinal);
                if ordinals.is_empty() {
                    let reason =
                        format_args!("there is no device {ordinal}: the driver shows {count}");
                    return Err(unavailable(reason));
                }
            }
            // Free memory can only be asked of a context, so each device gets one for a moment. A failure comes last.
            Self::MostFreeMemory => ordinals.sort_by_cached_key(|&ordinal| {
                Reverse(
                    Context::retain(driver, ordinal).and_then(|context| context.free_bytes()).ok(),
                )
            }),
        }
        let mut refused = BTreeMap::<String, Vec<String>>::new();
        for ordinal in ordinals {
            match Context::retain(driver, ordinal)
                .and_then(|context| Device::open(context, version, None))
            {
                Ok(device) => return Ok(device),
                Err(error) => {
                    refused.entry(error.to_string()).or_default().push(format!("device {ordinal}"))
                }
            }
        }
        let mut reasons: Vec<_> = refused
            .iter()
            .map(|(reason, devices)| format!("{}: {reason}", devices.join(", ")))
            .collect();
        reasons.sort();
        Err(match reasons.is_empty() {
            true => unavailable("the driver shows no device"),
            false => unavailable(format_args!("no device can be used: {}", reasons.join("; "))),
        })
    }
}
