//! The engine of the process: its start, its replacement after a fork, and the end of a call that fails.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Duration;
use std::{array, env, process, ptr, thread};

use polyblas::{Engine, Error, ErrorKind, Result};

use crate::limits::{self, MIN_SHARED_WORK};
use crate::routine::Routine;

/// The most that the engine takes.
const MAX_THREADS: usize = 1024;

struct Handles {
    /// One engine, with a labelled handle for each routine.
    engines: [Engine; Routine::COUNT],
    /// The threads that another library has until the program limits it. Only a lower count is such a limit, so that
    /// `POLYBLAS_THREADS` overrides the other libraries' variables.
    threads_at_start: usize,
    /// Whether the user has asked neither to watch the calls nor to route them.
    may_skip_engine: bool,
}

/// Null, or leaked: calls may come from destructors, and from threads that outlive `main`.
static HANDLES: AtomicPtr<Handles> = AtomicPtr::new(ptr::null_mut());
/// Not a `Once`, which a child could inherit locked by a thread that it does not have.
static IS_CLAIMED: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Has `call` use the engine for `routine`, and aborts if it fails. `work` is in the unit of [`MIN_SHARED_WORK`].
#[inline(always)]
pub(crate) fn run<R>(routine: Routine, work: usize, call: impl FnOnce(&Engine) -> Result<R>) -> R {
    let handles = handles().unwrap_or_else(|| start(routine));
    let engine = &handles.engines[routine.index()];
    let limited =
        if work < MIN_SHARED_WORK { None } else { limited(engine, handles.threads_at_start) };
    call(limited.as_ref().unwrap_or(engine)).unwrap_or_else(|error| fail(routine, error))
}

/// A handle with fewer threads than `engine`, if the program has set such a limit.
#[inline(never)]
fn limited(engine: &Engine, threads_at_start: usize) -> Option<Engine> {
    let most = engine.threads().min(threads_at_start);
    let limit = if most > 1 { limits::lowest()? } else { return None };
    (limit.get() < most).then(|| engine.with_threads(limit))
}

/// Whether the library has started, and a call may be computed without the engine.
#[inline(always)]
pub(crate) fn may_skip_engine() -> bool {
    handles().is_some_and(|handles| handles.may_skip_engine)
}

#[inline(always)]
fn handles() -> Option<&'static Handles> {
    // SAFETY: the pointer is null, or to handles that are never freed or changed.
    unsafe { HANDLES.load(Acquire).as_ref() }
}

#[cold]
#[inline(never)]
fn start(routine: Routine) -> &'static Handles {
    // Before the claim, so that no fork can inherit one without the handler. Racing threads only repeat it.
    if !IS_FORKED.load(Relaxed) {
        // SAFETY: the handler only stores to atomics, which is allowed in the child of a fork.
        unsafe { libc::pthread_atfork(None, None, Some(forget_engine)) };
    }
    if !IS_CLAIMED.swap(true, Acquire) {
        let handles = build().unwrap_or_else(|error| fail(routine, error));
        HANDLES.store(Box::into_raw(Box::new(handles)), Release);
    }
    loop {
        match handles() {
            Some(handles) => return handles,
            None => thread::sleep(Duration::from_micros(100)),
        }
    }
}

/// A child has none of the parent's workers, so the parent's engine can be neither used nor dropped.
extern "C" fn forget_engine() {
    HANDLES.store(ptr::null_mut(), Relaxed);
    IS_CLAIMED.store(false, Relaxed);
    IS_FORKED.store(true, Relaxed);
}

fn build() -> Result<Handles> {
    let mut builder = Engine::builder().with_env().for_drop_in_blas();
    let mut threads_at_start = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    if IS_FORKED.load(Relaxed) {
        builder = builder.threads(1);
    } else {
        limits::prepare_for_forks();
        if let Some(threads) = threads_of_other_libraries() {
            threads_at_start = threads_at_start.min(threads);
            if setting("POLYBLAS_THREADS").is_none() {
                builder = builder.threads(threads);
            }
        }
    }
    let engine = builder.build()?;
    let engines = array::from_fn(|index| engine.labelled(Routine::from_index(index).to_string()));
    let variables = ["POLYBLAS_TRACE", "POLYBLAS_GUARD", "POLYBLAS_BACKENDS", "POLYBLAS_ROUTES"];
    let may_skip_engine = variables.into_iter().all(|variable| setting(variable).is_none());
    Ok(Handles { engines, threads_at_start, may_skip_engine })
}

/// The value of a variable that is set and not blank.
fn setting(variable: &str) -> Option<String> {
    let value = env::var_os(variable)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// The lowest of the limits that the user has set for other libraries.
fn threads_of_other_libraries() -> Option<usize> {
    let limit = |variable: &str| {
        let value = setting(variable)?;
        // OpenMP takes a list, whose first number is for the outermost level.
        let count = value.split(',').next()?.trim().parse().inspect_err(|_| {
            print(format_args!("warning: {variable}={value:?} is ignored: it is no thread count"));
        });
        NonZeroUsize::new(count.ok()?)
    };
    let variables = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"];
    let lowest = variables.into_iter().filter_map(limit).min()?;
    Some(lowest.get().min(MAX_THREADS))
}

/// Prints a line in one write, and without the lock that a fork may have left held.
pub(crate) fn print(message: impl Display) {
    let line = format!("polyblas: {message}\n");
    let standard_error = io::stderr().as_fd().try_clone_to_owned();
    // If it fails, there is nobody left to tell.
    let _ = standard_error.and_then(|handle| File::from(handle).write_all(line.as_bytes()));
}

/// The trace has no buffer, so it is complete already.
#[cold]
#[inline(never)]
fn fail(routine: Routine, error: Error) -> ! {
    match error.kind() {
        // The guard's message starts with the label, which is the routine.
        ErrorKind::NonFinite => print(format_args!("error: {error}")),
        _ => print(format_args!("error: {routine}: {error}")),
    }
    process::abort()
}
