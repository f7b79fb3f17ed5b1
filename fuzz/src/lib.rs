//! The log readers of the `polyblas` program, which has no library to depend on.
#![allow(dead_code, reason = "the program uses the rest")]

#[path = "../../crates/cli/src/failure.rs"]
mod failure;
#[path = "../../crates/cli/src/logs/tests/laws.rs"]
pub mod laws;
#[path = "../../crates/cli/src/logs/mod.rs"]
pub mod logs;
#[path = "../../crates/cli/src/output/text.rs"]
mod output;
