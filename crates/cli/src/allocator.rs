//! Makes a lack of memory an exit status, where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_int;

use crate::failure::Status;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// The system's allocator. A failure is still returned, for the callers that can handle it. Rust aborts for the others.
struct Watched;

fn watch(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        let handler: extern "C" fn(c_int) = exit_without_memory;
        // SAFETY: the handler calls only functions that are allowed in one.
        unsafe { libc::signal(libc::SIGABRT, handler as libc::sighandler_t) };
    }
    block
}

extern "C" fn exit_without_memory(_signal: c_int) {
    const MESSAGE: &str = "polyblas: out of memory\n";
    // SAFETY: the pointer and the length are those of a constant.
    unsafe {
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::_exit(Status::Other as c_int);
    }
}

// SAFETY: every request goes to `System` unchanged, and so does its answer to the caller.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `System` asks the same of a layout.
        watch(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `System` asks the same of a layout.
        watch(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: every block of this allocator is one of `System`'s.
        watch(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: every block of this allocator is one of `System`'s.
        unsafe { System.dealloc(block, layout) }
    }
}
