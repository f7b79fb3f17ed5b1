//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use polyblas::Fallback;

use crate::commands::inspect::Inspect;

const EXIT_STATUS: &str = "Exit status: 0; 1 for a wrong result or a damaged file; 2 for bad usage or input,\n\
                           or a listed backend that is missing; 3 for any other failure.";

/// Finds which backend is fastest for a program's gemm, level-1 and pooling calls, and whether it is right
#[derive(Parser)]
#[command(name = "polyblas", version, after_help = EXIT_STATUS, max_term_width = 110)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON Lines instead of tables; notes go to standard error
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// List each backend with its version, device and threads, or why it is missing
    Backends(EngineOptions),
    /// Run a program's logged calls on each backend, and check and time them
    #[command(
        after_help = "Example:\n  MKL_VERBOSE=1 ./train > train.log; polyblas replay train.log"
    )]
    Replay(Replay),
    /// Show which backend runs an op, and why the others do not
    #[command(
        after_help = "Example:\n  polyblas explain 'pool f32 max shape=1x256x75x75 kernel=2x2 rounding=full'"
    )]
    Explain(Explain),
    /// Check and time some ops, or a built-in set
    #[command(
        after_help = "Example:\n  polyblas bench 'gemm f32 m=128 n=768 k=768 b=t' 'copy f64 n=1000000'"
    )]
    Bench(Bench),
    /// Hold each backend to the contract: the whole suite, some ops, or a file of expected values
    Check(Check),
    /// Show the versions, tensors and statistics of snapshots or sharded checkpoints, and verify their checksums
    Inspect(Inspect),
}

#[derive(clap::Args)]
pub struct EngineOptions {
    /// Use these backends, of cuda, mkl, onednn, rust and reference; auto is the default route among them all [default: POLYBLAS_BACKENDS, or all that load]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub backends: Option<Vec<String>>,
    /// Threads for one call [default: POLYBLAS_THREADS, or one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct CallLimits {
    /// Refuse a call whose operands take more bytes, such as 512M or 8G [default: half of the RAM, or of the cgroup's limit]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    pub max_memory: Option<u64>,
    /// Refuse a call of more arithmetic operations; reading or writing an element counts as 50
    #[arg(long, value_name = "N", value_parser = count, default_value = "4e12")]
    pub max_arithmetic: u64,
}

#[derive(clap::Args)]
pub struct LogOptions {
    /// Pass over calls that cannot be read, and count them, instead of stopping
    #[arg(long)]
    pub skip_malformed: bool,
    /// Refuse a log with a longer line
    #[arg(long, value_name = "BYTES", value_parser = bytes, default_value = "1M", help_heading = "Limits")]
    pub max_line: u64,
    /// Refuse a log with more distinct calls, and run all of one with fewer [default: refuse over 1000000]
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Limits")]
    pub max_distinct: Option<u64>,
}

#[derive(clap::Args)]
pub struct Replay {
    /// An MKL_VERBOSE or oneDNN verbose log, a polyblas trace, or op lines; - for standard input
    pub log: PathBuf,
    #[command(flatten)]
    pub engine: EngineOptions,
    /// Show the N costliest of the distinct calls that are run [default: 20, or all with --json]
    #[arg(long, value_name = "N")]
    pub top: Option<NonZeroUsize>,
    /// Run only the N distinct calls that cost most in the log [default: all, or 500 of over 10000]
    #[arg(long, value_name = "N")]
    pub costliest: Option<NonZeroUsize>,
    /// Write the fastest backend of each call to this file, for POLYBLAS_ROUTES
    #[arg(long, value_name = "FILE")]
    pub save_routes: Option<PathBuf>,
    #[command(flatten)]
    pub reading: LogOptions,
    #[command(flatten)]
    pub limits: CallLimits,
}

#[derive(clap::Args)]
pub struct Explain {
    /// An op line, such as 'gemm f32 m=8 n=65536 k=50'
    #[arg(value_name = "OP", required = true)]
    pub ops: Vec<String>,
    #[command(flatten)]
    pub engine: EngineOptions,
    /// deny, same-memory or allow-transfers [default: POLYBLAS_FALLBACK, or allow-transfers]
    #[arg(long, value_name = "POLICY")]
    pub fallback: Option<Fallback>,
}

#[derive(clap::Args)]
pub struct Bench {
    /// Op lines, such as 'gemm f32 m=8 n=65536 k=50' [default: a built-in set]
    #[arg(value_name = "OP")]
    pub ops: Vec<String>,
    #[command(flatten)]
    pub engine: EngineOptions,
    #[command(flatten)]
    pub limits: CallLimits,
}

#[derive(clap::Args)]
pub struct Check {
    /// Op lines to check instead of the whole suite
    #[arg(value_name = "OP")]
    pub ops: Vec<String>,
    /// Check the expected values in this JSON Lines file instead of the whole suite; - for standard input
    #[arg(long, value_name = "FILE")]
    pub vectors: Option<PathBuf>,
    #[command(flatten)]
    pub engine: EngineOptions,
    #[command(flatten)]
    pub limits: CallLimits,
}

/// A number of bytes. Every unit is a power of 1024.
fn bytes(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let bare = lower.strip_suffix("ib").or(lower.strip_suffix('b'));
    scaled(bare.unwrap_or(&lower), 1024.0)
        .ok_or_else(|| "expected a positive size such as 1000000, 512M or 1.5GiB".to_owned())
}

fn count(text: &str) -> Result<u64, String> {
    scaled(&text.trim().to_ascii_lowercase(), 1000.0)
        .ok_or_else(|| "expected a positive number such as 50000, 2e13 or 20T".to_owned())
}

fn scaled(text: &str, base: f64) -> Option<u64> {
    let (number, power) = (1..)
        .zip(['k', 'm', 'g', 't'])
        .find_map(|(power, unit)| Some((text.strip_suffix(unit)?, power)))
        .unwrap_or((text, 0));
    let value = number.trim().parse::<f64>().ok()? * base.powi(power);
    (value >= 1.0).then_some(value as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_counts_take_units() {
        for (text, size) in
            [("1000", 1000), ("2k", 2048), ("1.5 GiB", 3 << 29), ("8MB", 8 << 20), ("7b", 7)]
        {
            assert_eq!(bytes(text), Ok(size), "{text}");
        }
        assert_eq!(count("4e12"), Ok(4_000_000_000_000));
        assert_eq!(count("20T"), Ok(20_000_000_000_000));
        for text in ["", "0", "-1", "nan", "G", "12 parsecs", "1,5G"] {
            assert!(bytes(text).is_err() && count(text).is_err(), "{text}");
        }
    }
}
