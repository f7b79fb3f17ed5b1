//! Running the tasks of one call on several threads.
//!
//! Inside a rayon pool, that pool's threads help. Elsewhere the backend's own do, because handing a job to rayon from
//! outside takes 12 µs or more, longer than a 64³ product. They spin briefly after a job and then sleep. The caller
//! works too and takes whatever no one else has claimed, so it never waits for a thread to wake.

use std::hint::spin_loop;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use polyblas_backend::{Error, ErrorKind, Result};

use crate::cores;

/// Long enough to span the gap between a model's layers, short enough that an idle engine uses no CPU.
const SPIN_BEFORE_SLEEP: Duration = Duration::from_micros(100);

/// A value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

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

/// What a caller offers to the threads.
#[derive(Default)]
struct Offer {
    /// How many more threads may join.
    seats: AtomicUsize,
    /// Valid for a thread that has taken a seat, until it has counted itself in `finished`.
    tasks: AtomicPtr<Tasks<'static>>,
    /// Where the latest caller ran, or `usize::MAX` if that is not known.
    callers_core: AtomicUsize,
    closing: AtomicBool,
}

#[derive(Default)]
struct Board {
    offer: Padded<Offer>,
    finished: Padded<AtomicUsize>,
    in_use: Padded<AtomicBool>,
}

/// The threads of one backend. None is started before a call needs it.
pub(crate) struct Workers {
    threads: NonZeroUsize,
    board: Arc<Board>,
    helpers: OnceLock<Vec<Thread>>,
}

impl Workers {
    pub fn new(threads: NonZeroUsize) -> Self {
        Self { threads, board: Arc::default(), helpers: OnceLock::new() }
    }

    /// How many threads to use for `work`, if one needs `per_thread` of it to be worth its hand-off.
    #[inline]
    pub fn threads_for(&self, work: usize, per_thread: usize) -> usize {
        if work / 2 < per_thread { 1 } else { self.threads.get().min(work / per_thread) }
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
        if rayon_core::current_thread_index().is_some() {
            rayon_core::in_place_scope(|scope| {
                for helper in 0..helpers.min(rayon_core::current_num_threads() - 1) {
                    let tasks = &tasks;
                    scope.spawn(move |_| tasks.work(helper % 2 == 0));
                }
                tasks.work(false);
            });
        } else if self.board.in_use.0.swap(true, Acquire) {
            // Another caller has the threads. More of them would only oversubscribe the cores.
            tasks.work(false);
        } else {
            self.share_with_own(helpers, &tasks);
            self.board.in_use.0.store(false, Release);
        }
        tasks.failure.into_inner().map_or(Ok(()), Err)
    }

    fn share_with_own(&self, helpers: usize, tasks: &Tasks<'_>) {
        let started = self.helpers.get_or_init(|| self.start());
        let (offer, finished) = (&self.board.offer.0, &self.board.finished.0);
        let expected = finished.load(Relaxed).wrapping_add(helpers);
        offer.tasks.store(std::ptr::from_ref(tasks).cast_mut().cast(), Relaxed);
        offer.callers_core.store(cores::current().unwrap_or(usize::MAX), Relaxed);
        offer.seats.store(helpers, Release);
        started.iter().take(helpers).for_each(Thread::unpark);
        tasks.work(false);

        if finished.load(Acquire) == expected {
            return;
        }
        let expected = expected.wrapping_sub(offer.seats.swap(0, AcqRel));
        let mut spins = 0u32;
        while finished.load(Acquire) != expected {
            // A helper that takes this long may be waiting for this very core.
            spins = spins.saturating_add(1);
            if spins < 2048 { spin_loop() } else { thread::yield_now() }
        }
    }

    /// Starts as many threads as the system allows. With none, the caller does all the work.
    fn start(&self) -> Vec<Thread> {
        let spawn = |index| {
            let board = Arc::clone(&self.board);
            let builder = thread::Builder::new().name(format!("polyblas-{index}"));
            builder.spawn(move || help(&board)).ok().map(|handle| handle.thread().clone())
        };
        (1..self.threads.get()).map_while(spawn).collect()
    }
}

/// The threads are told to end but not joined: in a forked child they do not exist.
impl Drop for Workers {
    fn drop(&mut self) {
        self.board.offer.0.closing.store(true, Release);
        self.helpers.get().into_iter().flatten().for_each(Thread::unpark);
    }
}

fn help(board: &Board) {
    let offer = &board.offer.0;
    while let Some(seat) = wait_for_seat(offer) {
        // SAFETY: the caller keeps its tasks alive until everyone who took a seat has finished.
        unsafe { &*offer.tasks.load(Relaxed) }.work(seat % 2 == 1);
        board.finished.0.fetch_add(1, Release);
    }
}

/// The number of the seat that this thread has taken, or `None` if the backend is gone.
fn wait_for_seat(offer: &Offer) -> Option<usize> {
    let mut idle_since = Instant::now();
    while !offer.closing.load(Acquire) {
        for _ in 0..64 {
            match offer.seats.fetch_update(Acquire, Relaxed, |seats| seats.checked_sub(1)) {
                Ok(seat) => return Some(seat),
                Err(_) => spin_loop(),
            }
        }
        if idle_since.elapsed() > SPIN_BEFORE_SLEEP {
            thread::park();
            let callers_core = offer.callers_core.load(Relaxed);
            if cores::current() == Some(callers_core) {
                cores::leave(callers_core);
            }
            idle_since = Instant::now();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn workers(threads: usize) -> Workers {
        Workers::new(NonZeroUsize::new(threads).unwrap())
    }

    fn each_task_runs_once(workers: &Workers) {
        for count in 0..200 {
            let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
            let mark = |task: usize| {
                runs[task].fetch_add(1, Relaxed);
                Ok(())
            };
            workers.run(3, count, mark).unwrap();
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
        }
    }

    #[test]
    fn simultaneous_callers_each_get_all_their_tasks_run() {
        let workers = workers(3);
        thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| each_task_runs_once(&workers))))
        });
    }

    #[test]
    fn tasks_really_run_at_once() {
        let meeting = Barrier::new(3);
        let leaders = AtomicUsize::new(0);
        let meet = |_| {
            leaders.fetch_add(meeting.wait().is_leader().into(), Relaxed);
            Ok(())
        };
        workers(3).run(3, 3, meet).unwrap();
        assert_eq!(leaders.into_inner(), 1);
    }

    #[test]
    fn inside_rayon_only_its_threads_work() {
        let (workers, pool) =
            (workers(8), rayon_core::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
        pool.broadcast(|_| each_task_runs_once(&workers));
        assert!(workers.helpers.get().is_none());
    }

    #[test]
    fn one_thread_starts_no_other() {
        let workers = workers(1);
        workers.run(workers.threads_for(usize::MAX, 1), 100, |_| Ok(())).unwrap();
        assert!(workers.helpers.get().is_none());
    }

    #[test]
    fn a_failed_task_fails_the_call_and_leaves_the_threads_usable() {
        let workers = workers(3);
        let failed = workers.run(3, 9, |task| {
            if task == 8 { Err(Error::new(ErrorKind::OutOfMemory, "no room")) } else { Ok(()) }
        });
        assert_eq!(failed.unwrap_err().kind(), ErrorKind::OutOfMemory);
        each_task_runs_once(&workers);
    }
}
