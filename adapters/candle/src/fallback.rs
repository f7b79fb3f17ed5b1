//! The record of what ran on candle's own ops.

use std::sync::{Mutex, PoisonError};

use candle_core::{Result, Tensor, bail};
use polyblas::Engine;

static RECORD: Mutex<Vec<Fallback>> = Mutex::new(Vec::new());

/// Calls that polyblas could not take, and that candle ran instead.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fallback {
    /// The op, such as `linear`.
    pub op: &'static str,
    /// Why polyblas did not run it.
    pub reason: String,
    /// How often that happened.
    pub calls: u64,
}

/// Every kind of fallback of this process so far. The first call of each kind also prints a line on standard error.
pub fn fallbacks() -> Vec<Fallback> {
    RECORD.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Runs an op `by_candle`, if the engine's policy allows that.
pub(crate) fn run(
    engine: &Engine,
    op: &'static str,
    reason: String,
    by_candle: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    let layer = || engine.label().map(|label| format!(" in {label}")).unwrap_or_default();
    if engine.fallback() == polyblas::Fallback::Deny {
        bail!("{op}{}: {reason}, and the engine denies fallbacks", layer());
    }
    let result = by_candle()
        .map_err(|error| error.context(format!("{op}{} went to candle: {reason}", layer())))?;
    let mut record = RECORD.lock().unwrap_or_else(PoisonError::into_inner);
    match record.iter_mut().find(|known| known.op == op && known.reason == reason) {
        Some(known) => known.calls += 1,
        None => {
            eprintln!("polyblas: {op}{} runs on candle's own op: {reason}", layer());
            record.push(Fallback { op, reason, calls: 1 });
        }
    }
    Ok(result)
}
