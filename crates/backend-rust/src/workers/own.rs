//! The backend's own helper threads, which spin briefly after a call and then sleep.

use std::hint::spin_loop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::board::{Board, Work};
use super::cores;
use super::signals::with_signals_blocked;

/// Long enough to span the gap between a model's layers, short enough that an idle engine uses no CPU.
const SPIN_BEFORE_SLEEP: Duration = Duration::from_micros(100);
/// From then on another library's threads may have the core, as when LAPACK alternates between two BLAS.
const SPIN_BEFORE_YIELD: Duration = Duration::from_micros(20);

struct Common {
    /// One for each helper, so that simultaneous callers can all have some.
    boards: Box<[Board]>,
    /// The boards that were ever used. Helpers watch no others.
    boards_used: AtomicUsize,
    /// Where the latest caller ran, or `usize::MAX` if that is not known.
    callers_core: AtomicUsize,
    closing: AtomicBool,
}

/// None is started before a call needs it.
pub(super) struct OwnThreads {
    common: Arc<Common>,
    /// The helpers that the calls in progress have asked for.
    wanted: AtomicUsize,
    pub(super) started: OnceLock<Vec<Thread>>,
}

impl OwnThreads {
    pub fn new(count: usize) -> Self {
        let common = Common {
            boards: (0..count).map(|_| Board::default()).collect(),
            boards_used: AtomicUsize::new(0),
            callers_core: AtomicUsize::new(usize::MAX),
            closing: AtomicBool::new(false),
        };
        Self { common: Arc::new(common), wanted: AtomicUsize::new(0), started: OnceLock::new() }
    }

    pub fn share(&self, helpers: usize, work: Work<'_>) {
        let wanted = self.wanted.fetch_add(helpers, Relaxed) + helpers;
        let mut boards = self.common.boards.iter().enumerate();
        if !boards.any(|(index, board)| board.share(helpers, work, || self.invite(index, wanted))) {
            work(0);
        }
        self.wanted.fetch_sub(helpers, Relaxed);
    }

    /// Any helper serves any board, so it is enough that as many are awake as all callers want.
    fn invite(&self, board: usize, wanted: usize) {
        let Common { boards_used, callers_core, .. } = &*self.common;
        let core = cores::current().unwrap_or(usize::MAX);
        // A store would take the cache line from the spinning helpers on every call.
        if callers_core.load(Relaxed) != core {
            callers_core.store(core, Relaxed);
        }
        if boards_used.load(Relaxed) <= board {
            boards_used.fetch_max(board + 1, Relaxed);
        }
        self.started.get_or_init(|| self.start()).iter().take(wanted).for_each(Thread::unpark);
    }

    /// Starts as many threads as the system allows. With none, the caller does all the work.
    fn start(&self) -> Vec<Thread> {
        let spawn = |index| {
            let common = Arc::clone(&self.common);
            let builder = thread::Builder::new().name(format!("polyblas-{index}"));
            builder.spawn(move || serve(&common)).ok().map(|handle| handle.thread().clone())
        };
        with_signals_blocked(|| (1..=self.common.boards.len()).map_while(spawn).collect())
    }
}

/// The threads are told to end but not joined: in a forked child they do not exist.
impl Drop for OwnThreads {
    fn drop(&mut self) {
        self.common.closing.store(true, Release);
        self.started.get().into_iter().flatten().for_each(Thread::unpark);
    }
}

fn serve(common: &Common) {
    let mut idle_since = Instant::now();
    while !common.closing.load(Acquire) {
        let try_to_help = |_| {
            spin_loop();
            common.boards[..common.boards_used.load(Relaxed)].iter().any(Board::help)
        };
        if (0..64).any(try_to_help) {
            idle_since = Instant::now();
        } else if idle_since.elapsed() > SPIN_BEFORE_SLEEP {
            thread::park();
            let callers_core = common.callers_core.load(Relaxed);
            if cores::current() == Some(callers_core) {
                cores::leave(callers_core);
            }
            idle_since = Instant::now();
        } else if idle_since.elapsed() > SPIN_BEFORE_YIELD {
            thread::yield_now();
        }
    }
}
