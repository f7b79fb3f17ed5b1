//! The crate's threads as guests of a program. A test that looks at all threads has a process of its own.

use std::cell::Cell;
use std::path::Path;
use std::{fs, thread};

use polyblas_snapshot::{Snapshot, Writer};

use crate::support::{Scratch, child_path, report_of, rerun, values};

/// Saves and loads enough for both to ask for a thread, and calls `meanwhile` during the save.
fn save_and_load(path: &Path, meanwhile: impl FnOnce()) -> Snapshot {
    let (data, mut meanwhile) = (vec![7u8; 16 << 20], Some(meanwhile));
    let writer = Writer::new().tensor("x", &[data.len()], &data);
    writer.progress(|_| meanwhile.take().into_iter().for_each(|call| call())).save(path).unwrap();
    let snapshot = Snapshot::open(path).unwrap();
    assert!(values::<u8>(&snapshot, "x") == data);
    snapshot
}

/// The signals that a thread blocks, as bits from signal 1 on.
fn blocked(task: &Path) -> u64 {
    let status = fs::read_to_string(task.join("status")).unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
    u64::from_str_radix(mask.trim(), 16).unwrap()
}

fn assert_blocks_signals(name: &str) {
    // A thread names itself once it runs.
    let task = (0..30_000).find_map(|_| {
        thread::sleep(std::time::Duration::from_millis(1));
        let mut tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        tasks.find(|task| fs::read_to_string(task.join("comm")).is_ok_and(|is| is.trim() == name))
    });
    let mask = blocked(&task.expect(name));
    let signals = [libc::SIGTERM, libc::SIGINT, libc::SIGCHLD, libc::SIGRTMIN(), libc::SIGSEGV];
    assert_eq!(signals.map(|signal| mask >> (signal - 1) & 1), [1, 1, 1, 1, 0], "{name}");
}

#[test]
fn helper_threads_block_signals_and_the_caller_keeps_its_mask() {
    let Some(path) = child_path() else {
        return assert_eq!(report_of(&mut rerun(&[], &Scratch::new().path)), "done\n");
    };
    let own_mask = || blocked("/proc/thread-self".as_ref());
    let before = own_mask();
    let _snapshot = save_and_load(&path, || assert_blocks_signals("polyblas-flush"));
    // With one core, a load starts no thread.
    if thread::available_parallelism().unwrap().get() > 1 {
        assert_blocks_signals("polyblas-read");
    }
    assert_eq!(own_mask(), before);
    eprintln!("done");
}

#[test]
fn saves_and_loads_succeed_when_no_thread_can_start() {
    let Some(path) = child_path() else {
        let scratch = Scratch::new();
        let mut command = rerun(&[], &scratch.path);
        command.arg("--test-threads=1").env("RUST_MIN_STACK", (isize::MAX / 2).to_string());
        return assert_eq!(report_of(&mut command), "done\n");
    };
    assert!(thread::Builder::new().spawn(|| ()).is_err());
    save_and_load(&path, || ());
    eprintln!("done");
}

#[test]
fn a_load_inside_rayon_runs_none_of_the_caller_s_tasks() {
    thread_local!(static IS_LOADING: Cell<bool> = const { Cell::new(false) });
    let (scratch, data) = (Scratch::new(), vec![7u8; 300_000]);
    let snapshot = scratch.round_trip(Writer::new().tensor("x", &[data.len()], &data));
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    pool.scope(|scope| {
        for _ in 0..100 {
            scope.spawn(|_| {
                assert!(!IS_LOADING.replace(true), "a task ran inside another's load");
                assert!(values::<u8>(&snapshot, "x") == data);
                IS_LOADING.set(false);
            });
        }
    });
}
