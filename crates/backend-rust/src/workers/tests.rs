use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::*;

fn workers(threads: usize) -> Workers {
    Workers::new(NonZeroUsize::new(threads).unwrap())
}

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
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

/// What `probe` finds on each of three threads that work at once, in order.
fn on_three_threads<R: Send + Ord>(workers: &Workers, probe: impl Fn() -> R + Sync) -> Vec<R> {
    let (meeting, found) = (Barrier::new(3), Mutex::new(Vec::new()));
    let meet = |_| {
        meeting.wait();
        found.lock().unwrap().push(probe());
        Ok(())
    };
    workers.run(3, 3, meet).unwrap();
    let mut found = found.into_inner().unwrap();
    found.sort();
    found
}

#[test]
fn simultaneous_callers_each_get_all_their_tasks_run() {
    let workers = workers(3);
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| each_task_runs_once(&workers)))));
}

#[test]
fn simultaneous_callers_each_get_their_helpers() {
    let (workers, meeting) = (workers(4), Barrier::new(4));
    let meet = |_| {
        meeting.wait();
        Ok(())
    };
    for _ in 0..50 {
        let both = thread::scope(|scope| {
            [(); 2].map(|()| scope.spawn(|| workers.run(2, 2, meet))).map(|call| call.join())
        });
        assert!(both.iter().all(|call| matches!(call, Ok(Ok(())))));
    }
}

#[test]
fn a_call_keeps_to_its_thread_limit() {
    let workers = workers(4);
    let limit = polyblas_backend::ThreadLimit::new(NonZeroUsize::new(3).unwrap());
    assert_eq!(workers.threads_for(1000, 1), 3);
    drop(limit);
    assert_eq!(workers.threads_for(1000, 1), 4);
}

#[test]
fn inside_rayon_only_its_threads_work() {
    let (workers, pool) = (workers(8), pool(3));
    pool.broadcast(|_| each_task_runs_once(&workers));
    let threads = pool.install(|| on_three_threads(&workers, rayon_core::current_thread_index));
    assert_eq!(threads, [Some(0), Some(1), Some(2)]);
    assert!(workers.own.started.get().is_none());
}

#[test]
fn a_waiting_call_runs_no_task_of_its_caller() {
    thread_local!(static HELD: RefCell<()> = const { RefCell::new(()) });
    let (workers, meeting, intrusions) = (workers(2), Barrier::new(2), AtomicUsize::new(0));
    pool(2).scope(|scope| {
        let caller = thread::current().id();
        // The helper leaves a task of the program's in the pool, and keeps the caller waiting with it in sight.
        let task = |_| {
            meeting.wait();
            if thread::current().id() != caller {
                scope.spawn(|_| {
                    intrusions
                        .fetch_add(HELD.with(|held| held.try_borrow().is_err()).into(), Relaxed);
                });
                thread::sleep(Duration::from_millis(100));
            }
            Ok(())
        };
        HELD.with_borrow_mut(|()| workers.run(2, 2, task)).unwrap();
    });
    assert_eq!(intrusions.into_inner(), 0);
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn helpers_take_the_callers_mode_on_each_call_and_give_it_back() {
    use std::hint::black_box;

    let probe = || {
        let (sum, half) = (black_box(1.0) + 1e-18f64, black_box(f64::MIN_POSITIVE) * 0.5);
        (sum.to_bits() != 1f64.to_bits(), half.to_bits() == 0)
    };
    let (workers, pool) = (workers(3), pool(3));
    let each_mode = || {
        let modes = [
            (FloatMode::current(), (false, false)),
            (FloatMode::UPWARD, (true, false)),
            (FloatMode::FLUSHING, (false, true)),
        ];
        for (mode, expected) in modes.iter().chain(&modes) {
            mode.apply_to(&|| assert_eq!(on_three_threads(&workers, probe), [*expected; 3]));
        }
    };
    each_mode();
    pool.install(each_mode);
    assert_eq!(pool.broadcast(|_| probe()), [(false, false); 3]);
}

#[test]
#[cfg(target_os = "linux")]
fn helpers_block_signals_but_not_faults_and_the_caller_keeps_its_mask() {
    // SAFETY: zeros are a valid set, and with no new mask the call only fills it in.
    let blocked = || unsafe {
        let mut mask = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
        [libc::SIGTERM, libc::SIGRTMIN(), libc::SIGSEGV]
            .map(|signal| libc::sigismember(&mask, signal))
    };
    assert_eq!(on_three_threads(&workers(3), blocked), [[0, 0, 0], [1, 1, 0], [1, 1, 0]]);
}

#[test]
fn one_thread_starts_no_other() {
    let workers = workers(1);
    workers.run(workers.threads_for(usize::MAX, 1), 100, |_| Ok(())).unwrap();
    assert!(workers.own.started.get().is_none());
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
