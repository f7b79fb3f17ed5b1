//! The two things that the standard library cannot ask of the system.
#![allow(unsafe_code)]

use std::path::Path;

/// Runs `spawn` so that the threads that it starts never take a signal that was sent to the process. They inherit
/// the mask, so there is no moment at which they could.
#[cfg(unix)]
pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    use std::{mem, ptr};

    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that the system filled in below.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }

    // SAFETY: a set is plain integers, for which zeros are valid, and each call gets pointers to live sets.
    let _restore = unsafe {
        let (mut blocked, mut previous) = mem::zeroed();
        libc::sigfillset(&mut blocked);
        // A thread's own faults must still reach the program's handlers.
        for fault in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut previous);
        Restore(previous)
    };
    spawn()
}

#[cfg(not(unix))]
pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    spawn()
}

/// Whether this process is denied writing to a file. Opening it would tell too, but would wake its watchers, and have
/// an overlay file system copy it.
#[cfg(unix)]
pub(crate) fn is_write_denied(path: &Path) -> bool {
    use std::os::unix::ffi::OsStrExt;

    std::ffi::CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| {
        // SAFETY: the path ends in a NUL, and outlives the call.
        let status =
            unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), libc::W_OK, libc::AT_EACCESS) };
        status != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EACCES)
    })
}

#[cfg(not(unix))]
pub(crate) fn is_write_denied(_: &Path) -> bool {
    false
}
