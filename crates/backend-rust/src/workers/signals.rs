//! Keeping the host program's signals away from our threads.

/// Runs `spawn` with signals blocked. Its threads inherit that, so not one signal reaches them before they could
/// block it themselves. Faults stay unblocked, for the program's crash handlers.
#[cfg(target_os = "linux")]
pub(super) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

    // SAFETY: zeros are a valid set, and each call reads or writes only the sets that it is given.
    let before = unsafe {
        let [mut blocked, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for fault in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        before
    };
    let spawned = spawn();
    // SAFETY: `before` is the mask that the system gave above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    spawned
}

#[cfg(not(target_os = "linux"))]
pub(super) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    spawn()
}
