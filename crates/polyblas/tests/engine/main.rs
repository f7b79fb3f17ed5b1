//! The engine as a program sees it: routing, device memory, settings, and the cost of a call.

mod allocation;
#[cfg(feature = "ndarray")]
mod arrays;
mod device;
mod layers;
mod mocks;
mod ops;
mod routes;
mod routing;
mod settings;
#[cfg(feature = "rust")]
mod shortcuts;
mod tensors;
mod uninit;

use polyblas::{Call, Engine, ErrorKind, Result};

fn call(line: &str) -> Call {
    line.parse().unwrap()
}

/// The name, calls and fallbacks of each backend that has run anything.
fn ran(engine: &Engine) -> Vec<String> {
    let busy = engine.counts().into_iter().filter(|counts| counts.calls > 0);
    busy.map(|counts| format!("{} {}/{}", counts.backend, counts.calls, counts.fallbacks)).collect()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.err().unwrap_or_else(|| panic!("it should fail with `{cause}`"));
    assert!(
        error.kind() == kind && error.to_string().contains(cause),
        "{error:?} is not {kind:?} with `{cause}`"
    );
}
