//! Flushing a large file while it is still being written, so that the disk does not wait for the last byte.

use std::fs::File;
use std::sync::mpsc;
use std::{panic, thread};

use crate::system::with_signals_blocked;
use crate::{Error, Result};

/// The bytes between two requests to flush. A file of fewer than two such parts is flushed only at its end.
const PART: u64 = 8 << 20;

/// Runs `write`, which puts `len` bytes into `file` and tells its argument how many it has written so far.
pub(crate) fn while_writing(
    file: &File,
    len: u64,
    write: impl FnOnce(&mut dyn FnMut(u64)) -> Result<()>,
) -> Result<()> {
    if len < 2 * PART {
        return write(&mut |_| ());
    }
    thread::scope(|scope| {
        let (requests, pending) = mpsc::sync_channel(1);
        let flush = move || pending.into_iter().try_for_each(|()| file.sync_data());
        let builder = thread::Builder::new().name("polyblas-flush".into());
        let Ok(flusher) = with_signals_blocked(|| builder.spawn_scoped(scope, flush)) else {
            return write(&mut |_| ());
        };
        let mut parts = 0;
        let written = write(&mut |done| {
            if done / PART > parts {
                parts = done / PART;
                // It fails if a request is waiting already, or the thread has ended with an error.
                _ = requests.try_send(());
            }
        });
        drop(requests);
        // The system reports a lost write only once, so the last flush would not see this error.
        let flushed = flusher.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        written.and(flushed.map_err(Error::io("cannot flush the new file to disk")))
    })
}
