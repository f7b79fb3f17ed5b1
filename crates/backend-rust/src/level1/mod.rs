//! Ops that pass once over their elements, and so run at the speed of the cache or memory that holds them.

mod convert;
mod copy;
mod dot;
mod lines;
mod map;
mod stats;

pub(crate) use dot::short_dot;
pub(crate) use lines::short_row;
pub(crate) use map::map_dense;

const CACHE_LINE: usize = 64;

/// An operand of this size is taken to come from memory.
const FAR_BYTES: usize = 8 << 20;

/// The places of such an operand that are read side by side. Memory serves a few streams faster than one.
const STREAMS: usize = 4;

/// The bytes of one operand that repay handing work to one more thread.
const BYTES_PER_THREAD: usize = 48 << 10;

/// The most parts that a sum is cut into. Their number depends on its length alone, never on the threads.
const MAX_PARTS: usize = 64;
