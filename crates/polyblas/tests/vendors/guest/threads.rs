//! The threads that a call starts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use polyblas::Pool;

use super::{AMBIENT, get, on_both};
use crate::{only, pooled, product};

on_both!(the_count_holds_for_our_calls_alone, workers_leave_signals_to_the_program);

fn live_threads() -> BTreeSet<PathBuf> {
    std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path()).collect()
}

fn the_count_holds_for_our_calls_alone(backend: &str) {
    let before = live_threads().len();
    product(&only(backend, 2), 8, 1.0);
    assert_eq!(live_threads().len(), before, "a tiny product needs no thread");

    for threads in [1, 2, 1024] {
        let engine = only(backend, threads);
        product(&engine, 400, 1.0);
        if backend == "onednn" {
            pooled(&engine, &Pool::max([2, 2]), [4, 32, 28, 28]).unwrap();
        }
        let cores = get(backend, c"omp_get_num_procs") as usize;
        let team = live_threads().len() - before + 1;
        // A library may leave some of many cores idle.
        assert!((threads.min(2)..=threads.min(cores)).contains(&team), "{team} of {threads}");
        assert_eq!(get(backend, c"omp_get_max_threads"), AMBIENT);
        if backend == "mkl" {
            assert_eq!(get(backend, c"MKL_Get_Max_Threads"), AMBIENT);
        }
    }
}

/// Otherwise a program that blocks SIGTERM later, to wait for it, dies of it on a worker.
fn workers_leave_signals_to_the_program(backend: &str) {
    let blocks = |thread: &Path, signal: i32| {
        let status = std::fs::read_to_string(thread.join("status")).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() >> (signal - 1) & 1 == 1
    };
    let before = live_threads();
    product(&only(backend, 2), 400, 1.0);
    let workers = &live_threads() - &before;
    assert_eq!(workers.len(), 1);
    assert!(
        workers
            .iter()
            .all(|worker| blocks(worker, libc::SIGTERM) && !blocks(worker, libc::SIGSEGV))
    );
    assert!(!blocks("/proc/thread-self".as_ref(), libc::SIGTERM));
}
