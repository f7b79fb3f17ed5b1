//! Help from the idle threads of the caller's rayon pool.
//!
//! A rayon scope will not do: a thread that waits for one runs the pool's other tasks, which may want a lock that it
//! holds. So the jobs here are detached. Each takes a seat if one is still on offer, and nobody waits for it otherwise.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::AcqRel;

use super::board::{Board, Work};

#[derive(Default)]
struct Invitations {
    board: Board,
    /// Jobs that have not started. They serve the next call, so a busy pool's queue does not grow with the calls.
    queued: AtomicUsize,
}

thread_local! {
    static INVITATIONS: Arc<Invitations> = Arc::default();
}

pub(super) fn is_callers_pool() -> bool {
    rayon_core::current_thread_index().is_some()
}

pub(super) fn share(helpers: usize, work: Work<'_>) {
    let helpers = helpers.min(rayon_core::current_num_threads() - 1);
    let shared = INVITATIONS.try_with(|invitations| {
        invitations.board.share(helpers, work, || {
            for _ in invitations.queued.fetch_max(helpers, AcqRel)..helpers {
                let invitations = Arc::clone(invitations);
                rayon_core::spawn(move || {
                    invitations.queued.fetch_sub(1, AcqRel);
                    invitations.board.help();
                });
            }
        })
    });
    // A thread that is ending has no board.
    if shared != Ok(true) {
        work(0);
    }
}

#[test]
fn jobs_do_not_pile_up_in_a_busy_pool() {
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let meeting = std::sync::Barrier::new(3);
    let holders = pool.broadcast(|_| {
        meeting.wait();
        (0..1000).for_each(|_| share(2, &|_| {}));
        let holders = INVITATIONS.with(Arc::strong_count);
        meeting.wait();
        holders
    });
    assert_eq!(holders, [3; 3]);
}
