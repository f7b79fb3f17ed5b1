use std::convert::Infallible;
use std::error::Error as _;
use std::io::{self, BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, panic, thread};

use polyblas_snapshot::{ErrorKind, Writer};

use crate::support::{
    Scratch, assert_fails, child_path, rerun, save_generation, values, whole_generation,
};

#[test]
fn a_saver_killed_at_random_moments_leaves_a_whole_file_and_no_pile() {
    if let Some(path) = child_path() {
        // Ends by itself if the parent is gone, when the report can no longer be written.
        for generation in whole_generation(&path) + 1.. {
            eprintln!("{generation}");
            save_generation(&path, generation).unwrap();
        }
    }
    let scratch = Scratch::new();
    let start = Instant::now();
    save_generation(&scratch.path, 0).unwrap();
    // Time only spreads the kills over a few saves; no assertion depends on it.
    let window = (3 * start.elapsed()).min(Duration::from_millis(50));

    let (mut kills, mut kills_that_left_litter) = (0, 0);
    while kills < 40 || kills_that_left_litter < 5 {
        assert!(kills < 2000, "no kill lands inside a save");
        let mut command = rerun(&[], &scratch.path);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut begun = lines.map(|line| line.unwrap().parse::<u32>().unwrap());
        let first = begun.next().unwrap();
        thread::sleep(window.mul_f64(fastrand::f64()));
        child.kill().unwrap();
        child.wait().unwrap();

        let last = begun.last().unwrap_or(first);
        assert!((last - 1..=last).contains(&whole_generation(&scratch.path)));
        let litter = scratch.litter();
        assert!(litter.len() <= 1, "{litter:?}");
        kills += 1;
        kills_that_left_litter += litter.len();
    }
    save_generation(&scratch.path, 0).unwrap();
    assert!(scratch.litter().is_empty());
}

#[test]
fn a_save_clears_what_a_dead_one_left_under_any_name_and_nothing_else() {
    if let Some(path) = child_path() {
        let writer = Writer::new().tensor("x", &[1], &[1u8]);
        return writer.progress(|_| std::process::exit(9)).save(path).unwrap();
    }
    let scratch = Scratch::new();
    let mut command = rerun(&[], &scratch.folder.path().join("step-1000"));
    assert_eq!(command.output().unwrap().status.code(), Some(9));
    assert_eq!(scratch.litter().len(), 1);
    fs::write(scratch.folder.path().join(".polyblas-notes.tmp"), "mine").unwrap();
    save_generation(&scratch.path, 1).unwrap();
    assert_eq!(scratch.litter(), [".polyblas-notes.tmp"]);
}

#[test]
fn a_save_inside_another_leaves_it_alone() {
    let scratch = Scratch::new();
    let writer = Writer::new().tensor("outer", &[1], &[1u8]).progress(|_| {
        save_generation(&scratch.path, 5).unwrap();
        assert_eq!(whole_generation(&scratch.path), 5);
    });
    assert_eq!(values::<u8>(&scratch.round_trip(writer), "outer"), [1]);
}

#[test]
fn of_simultaneous_saves_one_wins_whole() {
    let scratch = Scratch::new();
    thread::scope(|scope| {
        for saver in 0..4 {
            let path = &scratch.path;
            scope.spawn(move || {
                for round in 0..10 {
                    save_generation(path, 10 * saver + round).unwrap();
                    whole_generation(path);
                }
            });
        }
    });
    assert_eq!(whole_generation(&scratch.path) % 10, 9);
    assert!(scratch.litter().is_empty());
}

#[test]
fn saving_over_the_open_source_is_safe() {
    let scratch = Scratch::new();
    let source = scratch.round_trip(Writer::new().tensor("x", &[3], &[1f32, 2.0, 3.0]));
    let copy = scratch.round_trip(Writer::new().tensor_from(&source, "x"));
    assert_eq!(values::<f32>(&copy, "x"), [1.0, 2.0, 3.0]);
    save_generation(&scratch.path, 1).unwrap();
    assert_eq!(values::<f32>(&source, "x"), [1.0, 2.0, 3.0]);
}

#[test]
fn a_callback_that_fails_or_panics_leaves_the_old_file() {
    let scratch = Scratch::new();
    save_generation(&scratch.path, 1).unwrap();
    let begun = || Writer::new().tensor("first", &[1], &[1f64]);

    let lost = || Err::<Vec<f32>, _>(io::Error::other("device lost"));
    let saved = begun().tensor_with("w", &[2], lost).save(&scratch.path);
    let error = assert_fails(saved, ErrorKind::Callback, r#"tensor "w": device lost"#);
    assert!(error.source().unwrap().is::<io::Error>());
    assert!(scratch.litter().is_empty());

    let bug = |_, _: &mut [f32]| -> Result<(), Infallible> { panic!("a bug") };
    let path = &scratch.path;
    panic::catch_unwind(|| begun().tensor_in_pieces("w", &[2], bug).save(path)).unwrap_err();
    assert_eq!(whole_generation(path), 1);
    assert!(scratch.litter().is_empty());
}

#[test]
fn a_path_that_cannot_be_a_file_is_refused() {
    let scratch = Scratch::new();
    let save = |name| Writer::new().save(scratch.folder.path().join(name));
    assert_fails(save("."), ErrorKind::InvalidArgument, "a folder");
    assert_fails(save("new/"), ErrorKind::InvalidArgument, "does not name a file");
    assert_fails(save("absent/x"), ErrorKind::Io(io::ErrorKind::NotFound), "its folder");
    assert!(scratch.litter().is_empty());
}

#[test]
fn a_bare_name_is_saved_in_the_current_folder() {
    if let Some(name) = child_path() {
        return save_generation(&name, 3).unwrap();
    }
    let scratch = Scratch::new();
    let mut command = rerun(&[], "model.safetensors".as_ref());
    crate::support::report_of(command.current_dir(&scratch.folder));
    assert_eq!(whole_generation(&scratch.path), 3);
}

#[cfg(unix)]
#[test]
fn links_permissions_long_names_and_pipes_are_respected() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let scratch = Scratch::new();
    let beside = |name: &str| scratch.folder.path().join(name);
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    symlink("model.safetensors", beside("latest")).unwrap();
    save_generation(&beside("latest"), 1).unwrap();
    fs::write(beside("ordinary"), "").unwrap();
    assert_eq!(mode(scratch.path.clone()), mode(beside("ordinary")));
    for kept in [0o600, 0o666, 0o640] {
        fs::set_permissions(&scratch.path, PermissionsExt::from_mode(kept)).unwrap();
        save_generation(&beside("latest"), kept).unwrap();
        assert_eq!((whole_generation(&scratch.path), mode(scratch.path.clone())), (kept, kept));
    }
    assert!(beside("latest").is_symlink());

    save_generation(&beside(&"n".repeat(255)), 1).unwrap();
    symlink("loop", beside("loop")).unwrap();
    assert_fails(save_generation(&beside("loop"), 1), ErrorKind::InvalidArgument, "a loop");
    crate::support::report_of(std::process::Command::new("mkfifo").arg(beside("fifo")));
    assert_fails(save_generation(&beside("fifo"), 1), ErrorKind::InvalidArgument, "a pipe");
    let opened = polyblas_snapshot::Snapshot::open(beside("fifo"));
    assert_fails(opened, ErrorKind::InvalidArgument, "a pipe");
}
