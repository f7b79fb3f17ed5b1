//! Measures polyblas beside its peers, and reports on the project's speed goals.
//!
//! - The libraries of a row take turns of a few milliseconds, on the same cores and with warm
//!   caches, so a slow spell of the machine hits them alike; `estimate` then takes it out.
//! - Only the library being timed can run: the other workers are stopped.
//! - A result is checked before it is timed, and a wrong one ends the run.
//! - A missed goal is a line in the report, not an exit status: timings are too noisy to gate on.

mod bench;
mod chart;
mod cores;
mod estimate;
mod goals;
mod library;
mod machine;
mod oracle;
mod plan;
mod process;
mod shapes;
mod tables;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal, Write};
use std::{fs, num::NonZeroUsize, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use bench::{Bench, Effort};
use library::{Library, Locations};
use plan::{Row, Selection, Suite};

/// With this, everything takes a few minutes.
const DEFAULT_SLICE_SECONDS: f64 = 0.003;

/// How much longer the turns of the packed suite are. A packed copy belongs to one library, and takes some ten calls to
/// settle in the L3 cache, where the others keep each other's weights warm.
const PACKED_TURN: f64 = 6.0;

/// Measures polyblas beside its peers, checks every result, and prints Markdown tables
#[derive(Parser)]
struct Options {
    /// Spread about this much time over the timed calls, and measure nothing again
    #[arg(long)]
    seconds: Option<f64>,
    /// Turns that each library gets at each shape; long calls get fewer
    #[arg(long, default_value = "9")]
    rounds: NonZeroUsize,
    /// Further passes over the shapes that are under a goal's floor
    #[arg(long, default_value = "1", value_name = "PASSES", conflicts_with = "seconds")]
    remeasure: u32,
    /// Report best times, which are sharper on a quiet machine and a lottery on a shared one
    #[arg(long)]
    best: bool,
    /// Start the operands this far into a cache line (malloc gives large blocks 16)
    #[arg(long, default_value = "0", value_name = "BYTES")]
    misalign: usize,
    /// Also write peers.md and peers.svg into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    locations: Locations,
}

fn main() -> ExitCode {
    let result = run(&Options::parse());
    show_progress("");
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

fn run(options: &Options) -> Result<()> {
    ensure!(
        options.misalign < 64 && options.misalign.is_multiple_of(8),
        "--misalign must be a multiple of 8 below 64"
    );
    ensure!(
        options.seconds.is_none_or(|s| s > 0.0 && s.is_finite()),
        "--seconds must be a positive number"
    );
    if let Some(folder) = &options.out {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let mut rows = options.selection.rows(&options.locations)?;
    let rounds = options.rounds.get();
    let turns = rows.iter().map(|row| rounds * row.entries.len()).sum::<usize>() as f64;
    let effort = Effort {
        rounds,
        best_times: options.best,
        slice: options.seconds.map_or(DEFAULT_SLICE_SECONDS, |seconds| seconds / turns),
    };
    let passes = if options.seconds.is_some() { 0 } else { options.remeasure };

    let mut bench = Bench::new(&options.locations, &rows, options.misalign)?;
    let mut measurements = String::new();
    for suite in rows.chunk_by_mut(|a, b| a.suite == b.suite) {
        let turn = if suite[0].suite == Suite::Packed { PACKED_TURN } else { 1.0 };
        measure(&mut bench, suite, Effort { slice: turn * effort.slice, ..effort }, passes)?;
        let text: String =
            tables::groups(suite).iter().map(|group| tables::measurements(group) + "\n").collect();
        show_progress("");
        io::stdout().write_all(text.as_bytes())?;
        measurements += &text;
    }
    let summary = format!("{}\n{}\n", tables::verdicts(&rows), method(&bench, effort, passes));
    io::stdout().write_all(summary.as_bytes())?;
    if let Some(folder) = &options.out {
        let chart = chart::draw(&rows, &machine::description());
        for (name, text) in [
            ("peers.md", format!("{summary}\n{}\n", measurements.trim_end())),
            ("peers.svg", chart),
        ] {
            fs::write(folder.join(name), text).with_context(|| format!("cannot write {name}"))?;
        }
    }
    Ok(())
}

/// One pass over everything, then `passes` over what is in doubt: by then a slow spell has passed.
fn measure(bench: &mut Bench, rows: &mut [Row], effort: Effort, passes: u32) -> Result<()> {
    for pass in 0..=passes {
        for row in &mut *rows {
            let slots =
                if pass == 0 { (0..row.entries.len()).collect() } else { goals::doubtful(row) };
            if !slots.is_empty() {
                show_progress(&format!("pass {}: {}: {}", pass + 1, tables::title(row), row.name));
                bench.measure(row, &slots, effort)?;
            }
        }
        goals::unify_fma_ceilings(rows);
    }
    Ok(())
}

fn method(bench: &Bench, effort: Effort, passes: u32) -> String {
    let version = |library: &Library| {
        let version = bench.version(*library).filter(|version| !version.is_empty())?;
        Some(format!("{} {version}", library.name()))
    };
    let versions: Vec<_> = Library::value_variants().iter().filter_map(version).collect();
    format!(
        "{}. {} of up to {} interleaved rounds of {:.1} ms, and {passes} more pass(es) over shapes under a floor.\nMeasured: {}.",
        machine::description(),
        if effort.best_times { "Best" } else { "Median" },
        effort.rounds,
        effort.slice * 1e3,
        versions.join(", ")
    )
}

fn show_progress(text: &str) {
    if io::stderr().is_terminal() {
        eprint!("\r\x1b[K{text}");
    }
}
