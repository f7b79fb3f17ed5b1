//! Runs part of a test in a process of its own, since a library is loaded and a driver started only once.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use polyblas::cuda::CudaBackend;
use polyblas::{Engine, EngineBuilder, Error, ErrorKind, Result};

/// Tells the child which of its test's rigs it is.
const CHOSEN: &str = "POLYBLAS_TEST_RIG";
const FINISHED: &str = "the rig's body has finished";

thread_local! {
    static RIGS_SO_FAR: Cell<usize> = const { Cell::new(0) };
}

/// One installation of CUDA, and the settings of `stand_in.h`.
#[must_use]
pub struct Rig(Vec<(&'static str, String)>);

impl Rig {
    pub fn new() -> Self {
        Self::installation("driver12 toolkit12")
    }

    /// A search path of the folders that the stand-ins' Makefile fills, or of absolute ones, with spaces between.
    pub fn installation(folders: &str) -> Self {
        let path = env::join_paths(folders.split(' ').map(stand_in)).unwrap();
        Self(vec![("LD_LIBRARY_PATH", path.into_string().unwrap())])
    }

    pub fn setting(mut self, variable: &'static str, value: &str) -> Self {
        self.0.push((variable, value.into()));
        self
    }

    pub fn devices(self, list: &str) -> Self {
        self.setting("STAND_IN_DEVICES", list)
    }

    /// Makes the `nth` call of `function` return `code`.
    pub fn failing(self, function: &str, nth: usize, code: u32) -> Self {
        self.setting("STAND_IN_FAIL", &format!("{function}:{nth}:{code}"))
    }

    /// `body` must succeed, print nothing, misuse nothing and release all that it took.
    pub fn run(self, body: impl FnOnce() -> Result<()>) {
        let number = RIGS_SO_FAR.replace(RIGS_SO_FAR.get() + 1).to_string();
        if let Ok(chosen) = env::var(CHOSEN) {
            if chosen == number {
                body().unwrap();
                println!("{FINISHED}");
            }
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let output = Command::new(env::current_exe().unwrap())
            .args(["--ignored", "--exact", "--nocapture", thread::current().name().unwrap()])
            .env(CHOSEN, number)
            .env("STAND_IN_LEAKS", "1")
            .env("STAND_IN_LOG", folder.path().join("log"))
            .envs(self.0.clone())
            .output()
            .unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        let passed = output.status.success() && stdout.contains(FINISHED) && stderr.is_empty();
        assert!(passed, "{:?}: {}\n{stderr}", self.0, output.status);
    }
}

/// The path of something that the stand-ins' Makefile builds.
pub fn stand_in(name: &str) -> PathBuf {
    Path::new(&env::var("POLYBLAS_STAND_INS").expect("ci/cuda sets POLYBLAS_STAND_INS")).join(name)
}

/// What `work` calls in the driver and cuBLAS, and the kernels that it launches.
pub fn calls_of(work: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
    let log = PathBuf::from(env::var("STAND_IN_LOG").unwrap());
    let read = |log: &Path| fs::read_to_string(log).unwrap_or_default();
    let before = read(&log).len();
    work()?;
    Ok(read(&log)[before..].lines().map(String::from).collect())
}

pub fn listing_cuda() -> EngineBuilder {
    Engine::builder().backends(["cuda"])
}

pub fn engine_on(backend: CudaBackend) -> Result<Engine> {
    listing_cuda().register(backend).build()
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error: Error = outcome.err().expect("it should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
}
