//! Owned elements, on the host or on a device.

use std::marker::PhantomData;
use std::{fmt, ptr, slice};

use super::storage::sealed::{Elements, ElementsMut};
use super::{Allocation, DeviceBlock, Home, Memory, MemoryId, Place};
use crate::error::invalid;
use crate::{Error, Result, Value, VecMut, VecRef};

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct CacheLine([u8; 64]);

/// Zero-initialised bytes in either kind of memory.
pub(crate) enum Block {
    Host(Vec<CacheLine>),
    Device(Home),
}

impl Block {
    pub fn zeroed(memory: Option<&dyn Memory>, count: usize, size: usize) -> Result<Self> {
        let failed = || Error::out_of_memory(count, size);
        let bytes = count.checked_mul(size).filter(|&bytes| isize::try_from(bytes).is_ok());
        let bytes = bytes.ok_or_else(failed)?;
        if let Some(memory) = memory {
            let allocation = memory.allocate(bytes)?;
            return Ok(Self::Device(Home::Device(DeviceBlock { allocation, memory: memory.id() })));
        }
        let (mut lines, len) = (Vec::new(), bytes.div_ceil(size_of::<CacheLine>()));
        lines.try_reserve_exact(len).map_err(|_| failed())?;
        lines.resize(len, CacheLine([0; 64]));
        Ok(Self::Host(lines))
    }

    #[inline]
    pub fn place(&self) -> Place<'_> {
        match self {
            Self::Host(lines) => Place::host(lines.as_ptr()),
            Self::Device(home) => Place { ptr: ptr::null_mut(), home: Some(home) },
        }
    }

    #[inline]
    pub fn place_mut(&mut self) -> Place<'_> {
        match self {
            Self::Host(lines) => Place::host(lines.as_mut_ptr()),
            device => device.place(),
        }
    }

    /// The bytes of a host block, rounded up to whole cache lines. A device's has none here.
    pub fn host_bytes(&mut self) -> &mut [u8] {
        let Self::Host(lines) = self else {
            return &mut [];
        };
        // SAFETY: a cache line is initialised bytes with no padding, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), size_of_val(&lines[..])) }
    }
}

pub(crate) fn bytes_of<T: Value>(values: &[T]) -> &[u8] {
    // SAFETY: a `Value` has no padding.
    unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

pub(crate) fn bytes_of_mut<T: Value>(values: &mut [T]) -> &mut [u8] {
    // SAFETY: a `Value` has no padding, and any bits are valid.
    unsafe { slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

/// Owned elements in a device's memory or the host's. Views are made from it as from a `Vec`, so one program serves
/// both. On the host it is aligned to a cache line.
pub struct Buffer<T> {
    block: Block,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Value> Buffer<T> {
    /// `len` zeros in `memory`, or on the host for `None`.
    pub fn zeros(memory: Option<&dyn Memory>, len: usize) -> Result<Self> {
        Ok(Self { block: Block::zeroed(memory, len, size_of::<T>())?, len, element: PhantomData })
    }

    /// A copy of `values` in `memory`, or on the host for `None`.
    pub fn from_slice(memory: Option<&dyn Memory>, values: &[T]) -> Result<Self> {
        let mut buffer = Self::zeros(memory, values.len())?;
        buffer.upload(values)?;
        Ok(buffer)
    }

    /// `len` elements in an allocation that `memory` has made in a way of its own.
    #[doc(hidden)]
    pub fn of_allocation(
        memory: &dyn Memory,
        len: usize,
        allocate: impl FnOnce(usize) -> Box<dyn Allocation>,
    ) -> Result<Self> {
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
        let bytes = bytes.ok_or_else(|| invalid!("{len} elements are too many to address"))?;
        let block = DeviceBlock { allocation: allocate(bytes), memory: memory.id() };
        Ok(Self { block: Block::Device(Home::Device(block)), len, element: PhantomData })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device memory that it is in, or `None` for the host's.
    pub fn memory(&self) -> Option<MemoryId> {
        self.block.place().memory()
    }

    /// Overwrites all the elements with `values`, which must be as many.
    pub fn upload(&mut self, values: &[T]) -> Result<()> {
        VecMut::new(self).upload(values)
    }

    /// Copies all the elements into `values`, which must be as many. It waits for the device.
    pub fn download(&self, values: &mut [T]) -> Result<()> {
        VecRef::new(self).download(values)
    }

    /// A copy of the elements on the host. It waits for the device.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        VecRef::new(self).to_vec()
    }

    /// The elements, if they are on the host.
    pub fn as_slice(&self) -> Option<&[T]> {
        let Block::Host(lines) = &self.block else {
            return None;
        };
        // SAFETY: the lines are aligned for `T`, and hold `len` values, for which any bits are valid.
        Some(unsafe { slice::from_raw_parts(lines.as_ptr().cast(), self.len) })
    }

    /// The elements, if they are on the host.
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        let Block::Host(lines) = &mut self.block else {
            return None;
        };
        // SAFETY: as in `as_slice`, and the borrow is exclusive.
        Some(unsafe { slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), self.len) })
    }
}

impl<T> Elements<T> for Buffer<T> {
    #[inline]
    fn elements(&self) -> (Place<'_>, usize) {
        (self.block.place(), self.len)
    }
}

impl<T> ElementsMut<T> for Buffer<T> {
    #[inline]
    fn elements_mut(&mut self) -> (Place<'_>, usize) {
        (self.block.place_mut(), self.len)
    }
}

impl<T: Value> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Buffer");
        fields
            .field("type", &T::DTYPE)
            .field("len", &self.len)
            .field("memory", &self.memory())
            .finish()
    }
}
