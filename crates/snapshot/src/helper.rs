//! A second thread for reads. It is kept, because starting one takes as long as reading 400 KB from the page cache.

use std::sync::{Mutex, OnceLock};
use std::{mem, process, thread};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::system::with_signals_blocked;

/// A thread that starts when it is first needed, and ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Helper {
    /// `None` where there is one core, or no thread to be had. The lock is held while the thread works.
    pool: OnceLock<Option<Mutex<ThreadPool>>>,
    /// A forked child does not have the thread.
    process: u32,
}

impl Helper {
    pub(crate) fn new() -> Self {
        Self { pool: OnceLock::new(), process: process::id() }
    }

    /// Runs `work` on this thread, and at the same time on the helper unless that is busy or missing.
    pub(crate) fn share(&self, work: impl Fn() + Sync) {
        // While one of rayon's threads waits for a scope, it runs its program's other tasks, under any lock it holds.
        let may_wait =
            self.process == process::id() && rayon_core::current_thread_index().is_none();
        match may_wait.then(|| self.pool.get_or_init(start).as_ref()?.try_lock().ok()).flatten() {
            None => work(),
            Some(pool) => pool.in_place_scope(|scope| {
                scope.spawn(|_| work());
                work();
            }),
        }
    }
}

fn start() -> Option<Mutex<ThreadPool>> {
    thread::available_parallelism().ok().filter(|cores| cores.get() > 1)?;
    let builder = ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "polyblas-read".into());
    with_signals_blocked(|| builder.build()).ok().map(Mutex::new)
}

impl Drop for Helper {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.pool.take());
        }
    }
}
