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
mod draw;
mod estimate;
mod goals;
mod library;
mod machine;
mod oracle;
mod plan;
mod process;
mod report;
mod row;
mod shapes;
mod suite;
mod summary;
mod tables;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal, Write};
use std::{fs, num::NonZeroUsize, path::PathBuf, process::ExitCode, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use bench::{Bench, Effort};
use library::{Library, Locations};
use machine::InstructionSet;
use plan::Selection;
use row::Row;
use suite::Set;

/// With this, everything takes a few minutes.
const DEFAULT_SLICE_SECONDS: f64 = 0.002;

/// Measures polyblas beside its peers, checks every result, and prints Markdown tables
#[derive(Parser)]
struct Options {
    /// Spread about this much time over the timed calls, and measure nothing again
    #[arg(long)]
    seconds: Option<f64>,
    /// Turns that each library gets at each shape; long calls get fewer [default: 7 if seeded, 5 if named]
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// Further passes over the shapes that are under a goal's floor
    #[arg(long, default_value = "1", value_name = "PASSES", conflicts_with = "seconds")]
    remeasure: u32,
    /// Report best times, which are sharper on a quiet machine and a lottery on a shared one
    #[arg(long)]
    best: bool,
    /// Start the operands this far into a cache line (malloc gives large blocks 16)
    #[arg(long, default_value = "0", value_name = "BYTES")]
    misalign: usize,
    /// Also print every library's figure on every shape
    #[arg(long)]
    each: bool,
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
    let host = InstructionSet::of_host();
    let isa = if options.locations.avx2 { InstructionSet::Avx2 } else { host };
    let mut rows = options.selection.rows(&options.locations, isa != host)?;
    let mut effort =
        Effort { rounds: options.rounds, best_times: options.best, slice: DEFAULT_SLICE_SECONDS };
    if let Some(seconds) = options.seconds {
        let turns = rows.iter().map(|row| effort.rounds(row.series.set) * row.entries.len());
        effort.slice = seconds / turns.sum::<usize>() as f64;
    }
    let passes = if options.seconds.is_some() { 0 } else { options.remeasure };

    let mut bench = Bench::new(&options.locations, &rows, options.misalign)?;
    let start = Instant::now();
    for suite in rows.chunk_by_mut(|a, b| a.series.suite == b.series.suite) {
        measure(&mut bench, suite, effort, passes)?;
    }
    let machine = format!("{}, {}", machine::description(), isa.name());
    let heading = format!(
        "# polyblas beside its peers\n\n{machine}. Seed {}. {} The run took {:.0} s.\n",
        options.selection.seed,
        method(&bench, effort, passes),
        start.elapsed().as_secs_f64(),
    );
    let report = heading + &report::write(&rows, isa, options.each);
    show_progress("");
    io::stdout().write_all(report.as_bytes())?;
    if let Some(folder) = &options.out {
        for (name, text) in [("peers.md", report), ("peers.svg", chart::draw(&rows, &machine))] {
            fs::write(folder.join(name), text).with_context(|| format!("cannot write {name}"))?;
        }
    }
    Ok(())
}

/// One pass over everything, then `passes` over what is in doubt: by then a slow spell has passed.
fn measure(bench: &mut Bench, rows: &mut [Row], effort: Effort, passes: u32) -> Result<()> {
    for pass in 0..=passes {
        for row in &mut *rows {
            let slots = if pass == 0 { row.runnable() } else { goals::doubtful(row) };
            if !slots.is_empty() {
                let suite = row.series.suite.title();
                show_progress(&format!("pass {}: {suite}: {}: {}", pass + 1, row.series, row.name));
                bench.measure(row, slots, effort)?;
            }
        }
        goals::unify_fma_ceilings(rows);
    }
    Ok(())
}

fn method(bench: &Bench, effort: Effort, passes: u32) -> String {
    let version = |library: &Library| {
        Some(format!("{} {}", library.name(), bench.version(*library)?).trim_end().to_owned())
    };
    let versions: Vec<_> = Library::value_variants().iter().filter_map(version).collect();
    format!(
        "{} of up to {} interleaved rounds ({} on named shapes) of {:.1} ms, and {passes} more pass(es) over shapes under a floor.\nMeasured: {}.",
        if effort.best_times { "Best" } else { "Median" },
        effort.rounds(Set::Seeded),
        effort.rounds(Set::Named),
        effort.slice * 1e3,
        versions.join(", ")
    )
}

fn show_progress(text: &str) {
    if io::stderr().is_terminal() {
        eprint!("\r\x1b[K{text}");
    }
}
