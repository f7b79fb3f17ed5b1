//! The `polyblas` program. `docs/cli.md` is its manual.
//!
//! # Design
//!
//! - Every log format is read into [`polyblas::Call`]s, so all that follows knows of op lines alone.
//! - All input is read and held against the limits before anything runs, so a refusal is quick.
//! - Results are judged by the conformance kit, on the same operands that are then timed.
//! - Nothing prints but through [`output::Output`], which outlives a closed pipe: the exit status still tells whether
//!   the results were right.

#[cfg(unix)]
mod allocator;
mod args;
mod commands;
mod engines;
mod failure;
mod limits;
mod logs;
mod measure;
mod output;

use std::process::ExitCode;

use clap::Parser;

use args::{Args, Command};
use failure::Status;
use output::Output;

fn main() -> ExitCode {
    let args = Args::parse();
    let mut out = Output::new(args.json);
    let ended = match &args.command {
        Command::Backends(args) => commands::backends::run(args, &mut out),
        Command::Replay(args) => commands::replay::run(args, &mut out),
        Command::Explain(args) => commands::explain::run(args, &mut out),
        Command::Bench(args) => commands::bench::run(args, &mut out),
        Command::Check(args) => commands::check::run(args, &mut out),
        Command::Inspect(args) => commands::inspect::run(args, &mut out),
    };
    let mut status = Status::Success;
    for failure in [ended.err(), out.finish().err()].into_iter().flatten() {
        output::complain(&failure.message);
        status = status.or(failure.status);
    }
    ExitCode::from(status as u8)
}
