//! The messages between `compare` and a worker.

use serde::{Deserialize, Serialize};

use crate::{Case, HeapUse, Regions};

/// A line on a worker's standard input.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Prepare a call and make it once, so that its result can be checked.
    Load {
        /// Names the call, in place of any earlier one of this number.
        slot: usize,
        /// The call.
        case: Case,
        /// Its operands.
        regions: Regions,
    },
    /// Repeat a loaded call in batches, at least one, and report the best.
    Time {
        /// The call.
        slot: usize,
        /// How long to go on.
        seconds: f64,
    },
}

/// A line on a worker's standard output. A worker that fails says why on standard error, and exits.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// Sent once, at the start: the library's version, or nothing.
    Ready(String),
    /// The library cannot run the case on this machine, for this reason.
    Declined(String),
    /// The call was made.
    Done {
        /// The time of one call.
        seconds: f64,
        /// Its use of the heap.
        #[serde(default)]
        heap: HeapUse,
    },
}
