//! The report: verdicts on the goals first, then the tables.

use harness::{Case, Gemm};

use crate::goals::GOALS;
use crate::library::Library;
use crate::machine::{self, InstructionSet};
use crate::row::{Entry, Row};
use crate::suite::Set;
use crate::summary::{distinct, group};
use crate::tables::{self, markdown};

/// A call that allocates less than this makes no packing buffer.
const SMALLEST_BUFFER: u64 = 4096;

/// With `each`, it ends with every library's figure on every shape.
pub fn write(rows: &[Row], isa: InstructionSet, each: bool) -> String {
    let suites = |set, table: fn(&[&Row]) -> String| -> String {
        let suites = group(rows.iter().filter(|row| row.series.set == set), |row| row.series.suite);
        let section =
            |rows: &Vec<&Row>| format!("\n### {}\n\n{}", rows[0].series.suite.title(), table(rows));
        suites.iter().map(section).collect()
    };
    let figures = group(rows.iter().filter(|_| each), |row| row.series).into_iter().map(|rows| {
        let series = rows[0].series;
        format!("\n### {}: {series}\n\n{}", series.suite.title(), tables::figures(&rows))
    });
    let sections = [
        ("Goals", "A ratio is our speed over a rival's.", format!("\n{}", verdicts(rows, isa))),
        (
            "Seeded shapes",
            "A cell is the geometric mean, with the tenth percentile in brackets.",
            suites(Set::Seeded, tables::classes),
        ),
        (
            "Named shapes",
            "A cell is our figure, our speed over the fastest rival, and that rival.",
            suites(Set::Named, tables::named),
        ),
        ("Not run", "These libraries declined a case.", declines(rows)),
        ("Each library", "A peer that falls far behind gets fewer rounds.", figures.collect()),
    ];
    let sections = sections.iter().filter(|(.., body)| !body.is_empty());
    sections.map(|(title, note, body)| format!("\n## {title}\n\n{note}\n{body}")).collect()
}

/// A line for each goal and series that was measured.
pub fn verdicts(rows: &[Row], isa: InstructionSet) -> String {
    let header = ["Goal", "On", "Shapes", "Needs", "Mean", "9 in 10", "Worst", "Verdict"];
    let mut lines = vec![header.map(String::from).to_vec()];
    let mut unmeasured = Vec::new();
    for goal in &GOALS {
        let title = format!("{}: {}", goal.suite.title(), goal.ratio.title);
        for rows in group(rows.iter().filter(|row| goal.covers(row)), |row| row.series) {
            let Some(summary) = goal.ratio.summary(&rows) else {
                unmeasured.push(title.clone());
                continue;
            };
            let conditions = goal.conditions(&summary, isa);
            let list = |missed_only: bool| {
                let listed = conditions.iter().filter(|(_, holds)| !(missed_only && *holds));
                listed.map(|(text, _)| text.as_str()).collect::<Vec<_>>().join(", ")
            };
            let (needs, missed) = (list(false), list(true));
            if !needs.is_empty() {
                lines.push(vec![
                    title.clone(),
                    rows[0].series.to_string(),
                    summary.shapes.to_string(),
                    needs,
                    format!("{:.3}", summary.mean),
                    format!("{:.3}", summary.tenth),
                    format!("{:.3} {}", summary.worst.0, summary.worst.1.name),
                    if missed.is_empty() { "met".into() } else { format!("missed: {missed}") },
                ]);
            }
        }
    }
    lines.extend(heap_verdicts(rows));
    let mut text = markdown(&lines, |_| false);
    if !unmeasured.is_empty() {
        text +=
            &format!("\nNo verdict, since no rival ran: {}.\n", distinct(unmeasured).join("; "));
    }
    text
}

fn heap_verdicts(rows: &[Row]) -> Vec<Vec<String>> {
    type Bytes = fn(&Entry) -> Option<u64>;
    let goals: [(&str, Option<u64>, Bytes); 3] = [
        ("Bytes allocated by a 4×4×4 gemm", Some(0), |entry| {
            matches!(entry.case, Case::Gemm(Gemm { m: 4, n: 4, k: 4, .. }))
                .then_some(entry.heap.per_call)
        }),
        ("Bytes allocated by a repeated call", Some(SMALLEST_BUFFER), |entry| {
            Some(entry.heap.per_call)
        }),
        ("Bytes of scratch, against the cache", machine::largest_cache_bytes(), |entry| {
            Some(entry.heap.peak)
        }),
    ];
    let line = |(title, most, bytes): (&str, Option<u64>, Bytes)| {
        let entries = rows.iter().flat_map(|row| row.entries.iter().map(move |entry| (row, entry)));
        let ours = entries.filter(|(_, entry)| entry.library == Library::Polyblas);
        // Reversed, so that of equals the first is named: the peak never falls again.
        let (worst, row) = ours
            .filter_map(|(row, entry)| Some((bytes(entry)?, row)))
            .rev()
            .max_by_key(|(bytes, _)| *bytes)?;
        let (needs, verdict) = match most {
            Some(most) => (format!("each ≤ {most}"), if worst <= most { "met" } else { "missed" }),
            None => (String::new(), "unknown: the system gives no cache size"),
        };
        let worst = if worst == 0 { "0".into() } else { format!("{worst} {}", row.name) };
        Some([title, "", "", &needs, "", "", &worst, verdict].map(String::from).to_vec())
    };
    goals.into_iter().filter_map(line).collect()
}

/// A list item for each suite, library and reason.
fn declines(rows: &[Row]) -> String {
    let mut items = Vec::new();
    for rows in group(rows, |row| row.series.suite) {
        let entries = || rows.iter().flat_map(|row| &row.entries);
        let refusals =
            entries().filter_map(|entry| Some((entry.label(), entry.declined.as_ref()?)));
        for (label, reason) in distinct(refusals) {
            let own: Vec<_> = entries().filter(|entry| entry.label() == label).collect();
            let count = own.iter().filter(|entry| entry.declined.as_ref() == Some(reason)).count();
            let suite = rows[0].series.suite.title();
            items.push(format!("- {suite}, {label}, {count} of {} cases: {reason}.\n", own.len()));
        }
    }
    if items.is_empty() { String::new() } else { format!("\n{}", items.concat()) }
}
