//! Writing whole lines without harm to the program.
//!
//! A line is one `write`, with no buffer and no lock: it survives a crash, does not mix with the lines of other
//! threads and processes, and cannot deadlock a forked child.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::thread;
use std::time::Duration;

/// A handle of standard error that bypasses the standard library's lock.
pub(super) fn standard_error() -> io::Result<File> {
    #[cfg(unix)]
    let file = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned().map(File::from);
    #[cfg(windows)]
    let file = std::os::windows::io::AsHandle::as_handle(&io::stderr())
        .try_clone_to_owned()
        .map(File::from);
    #[cfg(not(any(unix, windows)))]
    let file = Err(ErrorKind::Unsupported.into());
    file
}

/// Prints a line to standard error. If that fails, there is nobody left to tell.
pub(crate) fn print(message: impl Display) {
    let line = format!("polyblas: {message}\n");
    let _ = match cfg!(any(unix, windows)) {
        true => standard_error().and_then(|file| write(&file, &line)),
        false => io::stderr().write_all(line.as_bytes()),
    };
}

pub(super) fn write(mut file: &File, text: &str) -> io::Result<()> {
    without_signals(|| {
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            match file.write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // The program may have made its standard error non-blocking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    thread::sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    })
}

/// A closed pipe and the limit on a file's size each raise a signal that kills a C program. This holds both back on
/// the calling thread, and discards the one that a failed `write` raised.
#[cfg(unix)]
fn without_signals(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    use std::ptr::null_mut;

    const SIGNALS: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
    // SAFETY: a `sigset_t` is plain integers, and each call gets valid pointers to initialised ones. `sigwait` is
    // asked only for a signal that is blocked and pending, so it returns at once.
    unsafe {
        let set_of = |signals: &[libc::c_int]| {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            for &signal in signals {
                libc::sigaddset(&mut set, signal);
            }
            set
        };
        let (mut blocked_before, mut pending) = (set_of(&[]), set_of(&[]));
        libc::pthread_sigmask(libc::SIG_BLOCK, &set_of(&SIGNALS), &mut blocked_before);
        let result = write();
        if result.is_err() {
            libc::sigpending(&mut pending);
            for signal in SIGNALS {
                if libc::sigismember(&pending, signal) == 1
                    && libc::sigismember(&blocked_before, signal) == 0
                {
                    libc::sigwait(&set_of(&[signal]), &mut 0);
                }
            }
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked_before, null_mut());
        result
    }
}

#[cfg(not(unix))]
fn without_signals(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    write()
}
