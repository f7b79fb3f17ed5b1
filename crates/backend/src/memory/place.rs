//! The untyped address of an operand, and transfers to and from it.

use std::ptr;

use super::{DeviceBlock, Home, MemoryId, Pending};
use crate::{Result, TensorLayout};

/// A host pointer, or a byte offset into a device's allocation.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// On a device, only its address counts: it is the offset.
    pub(crate) ptr: *mut u8,
    /// `None` for initialised host memory. One word tells that from both other kinds, for the sake of tiny calls.
    pub(crate) home: Option<&'a Home>,
}

// SAFETY: a place is only an address. The views and jobs that hold one carry the borrow that allows access, and the
// auto traits of that borrow.
unsafe impl Send for Place<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Place<'_> {}

impl<'a> Place<'a> {
    /// Stands for an operand that the op does not have.
    pub(crate) const ABSENT: Self = Self { ptr: ptr::null_mut(), home: None };

    #[inline]
    pub(crate) fn host<T>(ptr: *const T) -> Self {
        Self { ptr: ptr.cast_mut().cast(), home: None }
    }

    #[inline]
    pub(crate) fn memory(&self) -> Option<MemoryId> {
        self.device().map(|block| block.memory)
    }

    #[inline]
    pub(crate) fn device(&self) -> Option<&'a DeviceBlock> {
        match self.home? {
            Home::Device(block) => Some(block),
            Home::Uninit(_) => None,
        }
    }

    pub(crate) fn pending(&self) -> Option<&'a Pending> {
        match self.home? {
            Home::Device(_) => None,
            Home::Uninit(pending) => Some(pending),
        }
    }

    /// For an access to an element: the device that holds it, or else `None` once the pointer may be followed.
    fn prepare(&self) -> Option<&'a DeviceBlock> {
        self.pending().inspect(|pending| pending.clear());
        self.device()
    }

    /// The place `elements` of `size` bytes further on.
    #[inline]
    pub(crate) fn offset(self, elements: isize, size: usize) -> Self {
        Self { ptr: self.ptr.wrapping_offset(elements.wrapping_mul(size as isize)), ..self }
    }

    /// Copies the elements of `layout`, each of `size` bytes, into `dense` in row-major order.
    ///
    /// # Safety
    /// Those elements must be readable, and free of padding.
    pub(crate) unsafe fn gather(
        self,
        layout: &TensorLayout,
        size: usize,
        dense: &mut [u8],
    ) -> Result<()> {
        let mut done = 0;
        layout.for_each_run(|offset, len| {
            let (from, run) = (self.offset(offset, size).ptr, &mut dense[done..][..len * size]);
            done += run.len();
            match self.prepare() {
                Some(block) => return block.allocation.download(from.addr(), run),
                // SAFETY: the run holds only elements of the layout, and `dense` is borrowed exclusively.
                None => unsafe { ptr::copy_nonoverlapping(from, run.as_mut_ptr(), run.len()) },
            }
            Ok(())
        })
    }

    /// The reverse of [`Self::gather`]. It writes nothing between the strides.
    ///
    /// # Safety
    /// The elements of `layout` must be writable, and valid with any bits.
    pub(crate) unsafe fn scatter(
        self,
        layout: &TensorLayout,
        size: usize,
        dense: &[u8],
    ) -> Result<()> {
        let mut done = 0;
        layout.for_each_run(|offset, len| {
            let (to, run) = (self.offset(offset, size).ptr, &dense[done..][..len * size]);
            done += run.len();
            match self.prepare() {
                Some(block) => return block.allocation.upload(to.addr(), run),
                // SAFETY: the run holds only elements of the layout, which no shared borrow can overlap.
                None => unsafe { ptr::copy_nonoverlapping(run.as_ptr(), to, run.len()) },
            }
            Ok(())
        })
    }
}
