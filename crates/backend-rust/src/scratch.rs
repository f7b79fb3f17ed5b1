//! Packing buffers, which each thread keeps for its next call.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

use polyblas_backend::{Error, ErrorKind, Result};

/// As many as one call holds at once.
const KEPT_PER_THREAD: usize = 8;

/// A page, so that how a buffer falls into cache sets is the same on every run.
const ALIGNMENT: usize = 4096;

/// Zeroed memory.
pub(crate) struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
}

impl Allocation {
    #[cold]
    fn zeroed(bytes: usize, alignment: usize) -> Option<Self> {
        let layout = Layout::from_size_align(bytes.max(alignment), alignment).ok()?;
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).map(|start| Self { start, layout })
    }

    /// For what outlasts a call. It starts at a cache line.
    pub fn exactly(bytes: usize) -> Result<Self> {
        Self::zeroed(bytes, 64).ok_or_else(|| out_of_memory(bytes))
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}

/// A stack: a call takes its buffers in the same order each time, and so finds each at the size that it needs.
struct Kept {
    buffers: [Cell<Option<Allocation>>; KEPT_PER_THREAD],
    taken: Cell<usize>,
}

thread_local! {
    static KEPT: Kept = const { Kept { buffers: [const { Cell::new(None) }; KEPT_PER_THREAD], taken: Cell::new(0) } };
}

/// Memory for some `T`, initialised with anything. It is taken away from the thread while in use.
pub(crate) struct Scratch<T> {
    allocation: Option<Allocation>,
    start: *mut T,
    len: usize,
    depth: usize,
}

impl<T: Copy> Scratch<T> {
    /// Memory for `len` elements. Callers bound `len` by cache sizes, never by their operands.
    #[inline]
    pub fn new(len: usize) -> Result<Self> {
        let take = |kept: &Kept| {
            let depth = kept.taken.replace(kept.taken.get() + 1);
            (depth, kept.buffers.get(depth).and_then(Cell::take))
        };
        let (depth, kept) = KEPT.try_with(take).unwrap_or((KEPT_PER_THREAD, None));
        let bytes = len.saturating_mul(size_of::<T>());
        let allocation = kept
            .filter(|kept| kept.layout.size() >= bytes)
            .or_else(|| Allocation::zeroed(bytes.checked_next_power_of_two()?, ALIGNMENT));
        let start = allocation
            .as_ref()
            .map_or(std::ptr::null_mut(), |allocation| allocation.start.as_ptr().cast());
        let scratch = Self { allocation, start, len, depth };
        if start.is_null() { Err(out_of_memory(bytes)) } else { Ok(scratch) }
    }

    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.start
    }

    /// # Safety
    /// Any bits must be a `T`.
    #[inline]
    pub unsafe fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: the allocation is aligned, initialised, and holds so many.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl<T> Drop for Scratch<T> {
    #[inline]
    fn drop(&mut self) {
        // While the thread is ending there is nowhere to keep it, and it is freed.
        let _ = KEPT.try_with(|kept| {
            kept.taken.set(kept.taken.get().saturating_sub(1));
            if let Some(place) = kept.buffers.get(self.depth) {
                place.set(self.allocation.take());
            }
        });
    }
}

#[cold]
fn out_of_memory(bytes: usize) -> Error {
    Error::new(
        ErrorKind::OutOfMemory,
        format_args!("the rust backend cannot allocate {bytes} bytes"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_reused_but_never_while_it_is_held() {
        let mut outer = Scratch::<f32>::new(100).unwrap();
        let inner = Scratch::<f32>::new(100).unwrap().as_mut_ptr();
        assert_ne!(outer.as_mut_ptr(), inner);
        assert_eq!(Scratch::<f32>::new(50).unwrap().as_mut_ptr(), inner);
    }

    #[test]
    fn a_failed_allocation_is_an_error_and_loses_nothing() {
        let kind = Scratch::<f64>::new(usize::MAX / 4).err().map(|error| error.kind());
        assert_eq!(kind, Some(ErrorKind::OutOfMemory));
        assert_eq!(KEPT.with(|kept| kept.taken.get()), 0);
    }
}
