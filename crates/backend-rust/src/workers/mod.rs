//! Running the tasks of one call on several threads.
//!
//! Inside a rayon pool, that pool's threads help. Elsewhere the backend's own do, because handing a job to rayon from
//! outside takes 12 µs or more, longer than a 64³ product. The caller works too and takes whatever no one else has
//! claimed, so it never waits for a thread to wake.

mod board;
mod cores;
mod float_mode;
mod own;
mod rayon;
mod signals;
#[cfg(test)]
mod tests;

/// What `board` is built on.
mod sync {
    pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

    pub fn back_off(tries: u32) {
        // A helper that takes this long may be waiting for this very core.
        if tries < 2048 { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use polyblas_backend::{Error, ErrorKind, Result, thread_limit};

use self::float_mode::FloatMode;
use self::own::OwnThreads;

/// A pointer that tasks may share. Whoever dereferences it must keep their writes apart.
#[derive(Clone, Copy)]
pub(crate) struct Shared<T>(pub T);

// SAFETY: it only carries addresses; each use of one is `unsafe`, and argues that tasks do not race.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// A method, so that a closure captures the wrapper and not its field.
    #[inline]
    pub fn get(&self) -> &T {
        &self.0
    }
}

/// The tasks of one call.
struct Tasks<'a> {
    run: &'a (dyn Fn(usize) -> Result<()> + Sync),
    /// The first unclaimed task in the low half, and one past the last in the high half.
    unclaimed: AtomicU64,
    failure: OnceLock<Error>,
}

impl Tasks<'_> {
    /// Runs tasks until none is left. The caller starts from the front and the first helper from the back, so that
    /// repeated calls find their data in the same core's cache.
    fn work(&self, from_back: bool) {
        let claim = |range: u64| {
            (range as u32 != (range >> 32) as u32)
                .then(|| if from_back { range - (1 << 32) } else { range + 1 })
        };
        while let Ok(range) = self.unclaimed.fetch_update(Relaxed, Relaxed, claim) {
            let task = if from_back { (range >> 32) as u32 - 1 } else { range as u32 };
            let result = catch_unwind(AssertUnwindSafe(|| (self.run)(task as usize)))
                .unwrap_or_else(|_| {
                    Err(Error::new(
                        ErrorKind::ExecutionFailed,
                        "a kernel of the rust backend panicked",
                    ))
                });
            if let Err(error) = result {
                let _ = self.failure.set(error);
            }
        }
    }
}

/// The threads of one backend.
pub(crate) struct Workers {
    threads: NonZeroUsize,
    own: OwnThreads,
}

impl Workers {
    pub fn new(threads: NonZeroUsize) -> Self {
        Self { threads, own: OwnThreads::new(threads.get() - 1) }
    }

    /// How many threads to use for `work`, if one needs `per_thread` of it to be worth its hand-off.
    #[inline]
    pub fn threads_for(&self, work: usize, per_thread: usize) -> usize {
        match work / 2 < per_thread {
            true => 1,
            false => self.threads.min(thread_limit()).get().min(work / per_thread),
        }
    }

    /// Calls `task` with each index below `count`, on up to `threads` threads, and returns when all are done.
    /// Results must not depend on which thread runs what.
    #[inline]
    pub fn run(
        &self,
        threads: usize,
        count: usize,
        task: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<()> {
        match u32::try_from(count) {
            Ok(count @ 2..) if threads > 1 => {
                self.share(threads.min(count as usize) - 1, count, &task)
            }
            _ => (0..count).try_for_each(task),
        }
    }

    fn share(
        &self,
        helpers: usize,
        count: u32,
        run: &(dyn Fn(usize) -> Result<()> + Sync),
    ) -> Result<()> {
        let tasks = Tasks {
            run,
            unclaimed: AtomicU64::new(u64::from(count) << 32),
            failure: OnceLock::new(),
        };
        let (mode, shared) = (FloatMode::current(), &tasks);
        let work = move |seat: usize| mode.apply_to(&|| shared.work(seat % 2 == 1));
        if rayon::is_callers_pool() {
            rayon::share(helpers, &work);
        } else {
            self.own.share(helpers, &work);
        }
        tasks.failure.into_inner().map_or(Ok(()), Err)
    }
}
