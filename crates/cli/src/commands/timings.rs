//! The table and the JSON that `bench` and `replay` share.

use std::collections::BTreeMap;

use serde::Serialize;

use super::backends::describe;
use super::replay::coverage::Coverage;
use crate::engines::Contender;
use crate::measure::{Check, Comparison, Measurement, Rate};
use crate::output::{Align, Output, Table, counted, units};

/// A distinct call, measured.
pub struct Row {
    pub comparison: Comparison,
    pub calls: u64,
    /// What its log says, if it is from one.
    pub logged: Option<Logged>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Logged {
    /// The mean time of one call.
    #[serde(rename = "logged_seconds")]
    pub seconds: Option<f64>,
    pub unfinished: u64,
}

impl Row {
    /// The time of all its calls on the contender at `index`.
    pub fn total_seconds(&self, index: usize) -> Option<f64> {
        Some(self.comparison.measurements[index].seconds? * self.calls as f64)
    }
}

#[derive(Serialize)]
struct Timing<'a> {
    op: &'a str,
    backend: &'a str,
    ran_on: &'a str,
    calls: u64,
    seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gflops: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gigabytes_per_second: Option<f64>,
    threads: usize,
    check: Check,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fallback: Option<&'a str>,
    #[serde(flatten)]
    logged: Option<Logged>,
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<&'a Coverage>,
}

pub fn introduce(contenders: &[Contender], out: &mut Output) {
    for contender in contenders {
        let choice = || {
            let on_host = contender.engine.backends().filter(|backend| backend.memory().is_none());
            format!(
                "the default route among {}",
                on_host.map(|backend| backend.name()).collect::<Vec<_>>().join(", ")
            )
        };
        out.paragraph(
            &format!("{}: ", contender.name),
            &contender.backend().map_or_else(choice, describe),
        );
    }
}

/// In JSON, the first object carries `log`: an object of its own would break readers that expect an op on each line.
pub fn show(rows: &[Row], contenders: &[Contender], mut log: Option<&Coverage>, out: &mut Output) {
    let mut table = Table::new(&[
        ("op", Align::Left),
        ("calls", Align::Right),
        ("backend", Align::Left),
        ("per call", Align::Right),
        ("total", Align::Right),
        ("rate", Align::Right),
        ("log/call", Align::Right),
        ("check", Align::Left),
    ]);
    for row in rows {
        let op = row.comparison.call.to_string();
        for (index, contender) in contenders.iter().enumerate() {
            let measurement = &row.comparison.measurements[index];
            let backend = contender.name.as_str();
            let rate =
                (measurement.seconds).and_then(|seconds| Rate::of(&row.comparison.call, seconds));
            let (gflops, gigabytes_per_second) = match rate {
                Some(Rate::Gflops(rate)) => (Some(rate), None),
                Some(Rate::GigabytesPerSecond(rate)) => (None, Some(rate)),
                None => (None, None),
            };
            out.json(&Timing {
                op: &op,
                backend,
                ran_on: measurement.ran_on.as_deref().unwrap_or(backend),
                calls: row.calls,
                seconds: measurement.seconds,
                gflops,
                gigabytes_per_second,
                threads: contender.engine.threads(),
                check: measurement.check,
                problem: measurement.problem.as_deref(),
                fallback: measurement.fallback.as_deref(),
                logged: row.logged,
                log: log.take(),
            });
            let logged = row.logged.filter(|_| index == 0);
            let cells = [
                (index == 0).then(|| op.clone()),
                logged.map(|_| row.calls.to_string()),
                Some(backend_cell(backend, measurement)),
                measurement.seconds.map(units::seconds),
                row.logged.and(row.total_seconds(index)).map(units::seconds),
                rate.map(rate_cell),
                logged.and_then(|logged| logged.seconds).map(units::seconds),
                Some(check_cell(measurement.check).to_owned()),
            ];
            table.row(cells.map(Option::unwrap_or_default));
        }
    }
    out.line("");
    out.table(&table);
}

fn backend_cell(listed: &str, measurement: &Measurement) -> String {
    match measurement.ran_on.as_deref() {
        Some(ran_on) if ran_on != listed => format!("{listed}>{ran_on}"),
        _ => listed.to_owned(),
    }
}

fn rate_cell(rate: Rate) -> String {
    match rate {
        Rate::Gflops(rate) => format!("{} GFLOP/s", units::three_digits(rate)),
        Rate::GigabytesPerSecond(rate) => format!("{} GB/s   ", units::three_digits(rate)),
    }
}

fn check_cell(check: Check) -> &'static str {
    match check {
        Check::Ok => "ok",
        Check::Sampled => "ok, sampled",
        Check::Unchecked => "unchecked",
        Check::Wrong => "WRONG",
        Check::Failed => "FAILED",
    }
}

/// Each reason for a fallback, with the number of calls.
pub fn fallbacks(rows: &[Row], contenders: &[Contender]) -> Vec<String> {
    let mut reasons = BTreeMap::new();
    for (index, row) in
        (0..contenders.len()).flat_map(|index| rows.iter().map(move |row| (index, row)))
    {
        let measurement = &row.comparison.measurements[index];
        if let (Some(reason), Some(ran_on)) = (&measurement.fallback, &measurement.ran_on) {
            let calls: &mut u64 = reasons.entry((index, reason, ran_on)).or_default();
            *calls = calls.saturating_add(row.calls);
        }
    }
    let line = |((index, reason, ran_on), calls): ((usize, _, _), _)| {
        let transfers = match contenders[index].memory() {
            Some(_) => ", timed with the transfers",
            None => "",
        };
        format!("{reason} ({} on the {ran_on}{transfers})", counted(calls, "call"))
    };
    reasons.into_iter().map(line).collect()
}

/// What makes the times other than a program's would be.
pub fn remarks(may_be_observed: bool) -> Vec<String> {
    let mut remarks = Vec::new();
    for variable in ["POLYBLAS_TRACE", "POLYBLAS_GUARD"] {
        let value = std::env::var(variable).unwrap_or_default().to_lowercase();
        if may_be_observed && !["", "0", "off"].contains(&value.trim()) {
            remarks.push(format!("{variable} is set, and the times include its cost"));
        }
    }
    if cfg!(debug_assertions) {
        remarks.push("This is a debug build: for true times, build with --release".to_owned());
    }
    remarks
}
