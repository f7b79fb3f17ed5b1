//! Saves and loads under system calls that fail.

use std::{fs, io};

use polyblas_snapshot::{ErrorKind, Snapshot, Writer};

use crate::support::{
    Scratch, assert_fails, child_path, report_of, rerun, save_generation, whole_generation,
};

fn limit_file_size(bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes as _, rlim_max: 1 << 30 };
    // SAFETY: ignoring a signal installs no handler, and `limit` outlives the call.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit), 0);
    }
}

#[test]
fn a_write_that_fails_at_any_byte_leaves_the_old_file() {
    let scratch = Scratch::new();
    // The limit binds a whole process, so the test needs its own.
    if child_path().is_none() {
        return assert_eq!(report_of(&mut rerun(&[], &scratch.path)), "done\n");
    }
    // Generations 1 and 8 have one size.
    save_generation(&scratch.path, 1).unwrap();
    let size = fs::metadata(&scratch.path).unwrap().len();
    let random = (0..60).map(|_| fastrand::u64(..size));
    for room in [0, 1, 8, 300, size - 12, size - 1].into_iter().chain(random) {
        limit_file_size(room);
        let too_large = ErrorKind::Io(io::ErrorKind::FileTooLarge);
        assert_fails(save_generation(&scratch.path, 8), too_large, "cannot write");
        assert_eq!(whole_generation(&scratch.path), 1, "with room for {room} bytes");
        assert!(scratch.litter().is_empty());
    }
    limit_file_size(size);
    save_generation(&scratch.path, 8).unwrap();
    assert_eq!(whole_generation(&scratch.path), 8);
    eprintln!("done");
}

/// In a child: saves generation 2, and reports the outcome.
fn child_saved() -> bool {
    child_path().is_some_and(|path| {
        match save_generation(&path, 2) {
            Ok(()) => eprintln!("saved"),
            Err(error) => eprintln!("{error}"),
        }
        true
    })
}

/// Saves generation 2 over 1 under strace. Returns the child's report and the trace.
fn save_under_strace(scratch: &Scratch, expression: &str) -> (String, String) {
    save_generation(&scratch.path, 1).unwrap();
    let trace = Scratch::new();
    let strace = ["strace", "-fy", "-o", trace.path.to_str().unwrap(), "-e", expression];
    let output = rerun(&strace, &scratch.path).output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    (report, fs::read_to_string(&trace.path).unwrap())
}

#[test]
#[ignore = "needs strace"]
fn the_file_is_flushed_then_renamed_then_its_folder_is_flushed() {
    if child_saved() {
        return;
    }
    let scratch = Scratch::new();
    let (report, trace) = save_under_strace(&scratch, "trace=write,fsync,/^rename");
    assert_eq!(report, "saved\n");
    let folder = scratch.folder.path().file_name().unwrap().to_str().unwrap();
    let mut calls: Vec<_> = (trace.lines().filter(|line| line.contains(folder)))
        .map(|line| match (line.contains(" fsync("), line.contains(".tmp>")) {
            (false, true) => "write",
            (true, true) => "flush the file",
            (false, false) => "rename",
            (true, false) => "flush the folder",
        })
        .collect();
    calls.dedup();
    assert_eq!(calls, ["write", "flush the file", "rename", "flush the folder"]);
}

#[test]
#[ignore = "needs strace"]
fn a_full_or_failing_disk_leaves_a_whole_file() {
    if child_saved() {
        return;
    }
    let cases = [
        ("write:error=ENOSPC:when=3", "cannot write: No space left", 1),
        ("fsync:error=ENOSPC:when=1", "flush the new file to disk: No space", 1),
        ("fsync:error=EIO:when=1", "flush the new file to disk: Input/output", 1),
        ("/^rename:error=EIO", "cannot move the new file", 1),
        ("fsync:error=EIO:when=2", "the new file is in place, but", 2),
        // File systems that cannot flush a folder, or have no locks.
        ("fsync:error=EINVAL:when=2", "saved", 2),
        ("flock:error=ENOLCK", "saved", 2),
    ];
    for (fault, words, generation) in cases {
        let scratch = Scratch::new();
        let (report, trace) = save_under_strace(&scratch, &format!("inject={fault}"));
        assert!(trace.contains("(INJECTED)") && report.contains(words), "{fault}: {report}");
        assert_eq!(whole_generation(&scratch.path), generation, "{fault}");
        assert!(scratch.litter().is_empty(), "{fault}");
    }
}

/// A large file is flushed by another thread while it is written. The system tells only that thread of a lost write.
#[test]
#[ignore = "needs strace"]
fn a_failure_of_an_early_flush_fails_the_save() {
    if let Some(path) = child_path() {
        let saved = Writer::new().tensor("large", &[40 << 20], &vec![7u8; 40 << 20]).save(path);
        return eprintln!("{}", saved.map_or_else(|error| error.to_string(), |()| "saved".into()));
    }
    let scratch = Scratch::new();
    let (report, _) = save_under_strace(&scratch, "inject=fdatasync:error=EIO:when=1");
    assert!(report.contains("flush the new file to disk: Input/output"), "{report}");
    assert_eq!(whole_generation(&scratch.path), 1);
    assert!(scratch.litter().is_empty());
}

/// The parent has started a thread for its reads, which the child lacks.
#[test]
fn a_forked_child_loads_from_its_parents_snapshot() {
    let scratch = Scratch::new();
    // In a process of its own, so that no other test's thread holds a lock at the fork.
    if child_path().is_none() {
        return assert_eq!(report_of(&mut rerun(&[], &scratch.path)), "done\n");
    }
    let values = Vec::from_iter(0..1_300_001u32);
    Writer::new().tensor("x", &[values.len()], &values).save(&scratch.path).unwrap();
    let snapshot = Snapshot::open(&scratch.path).unwrap();
    let loads = |snapshot: &Snapshot| snapshot.load::<u32>("x").is_ok_and(|x| x.data() == values);
    assert!(loads(&snapshot));
    let mut status = -1;
    // SAFETY: the child only loads and exits, and the alarm ends it if it hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            let is_right = loads(&snapshot);
            drop(snapshot);
            libc::_exit(i32::from(!is_right));
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0);
    eprintln!("done");
}

#[test]
#[ignore = "needs strace"]
fn without_locks_only_day_old_temporary_files_are_removed() {
    if child_saved() {
        return;
    }
    let scratch = Scratch::new();
    let names = [".polyblas-0000000000000023.tmp", ".polyblas-0000000000000025.tmp"];
    for (name, hours) in names.into_iter().zip([23, 25]) {
        let time = std::time::SystemTime::now() - std::time::Duration::from_secs(hours * 3600);
        let file = fs::File::create(scratch.folder.path().join(name)).unwrap();
        file.set_modified(time).unwrap();
    }
    let strace = ["strace", "-f", "-e", "trace=flock", "-e", "inject=flock:error=ENOLCK"];
    report_of(&mut rerun(&strace, &scratch.path));
    assert_eq!(scratch.litter(), [names[0]]);
}
