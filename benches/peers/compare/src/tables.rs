//! The report's tables, as Markdown that also lines up in a terminal.

use harness::{Case, VectorOp};

use crate::goals::{LIBXSMM, PEER, RATIOS};
use crate::row::{Entry, Row};
use crate::summary::{Summary, by_class, distinct, geometric_mean, group};

/// An entry's figure, and its unit.
fn figure(entry: &Entry) -> (f64, &'static str) {
    match entry.case {
        Case::Gemm(g) => (g.flops() / entry.seconds / 1e9, "GFLOP/s"),
        Case::Conv(conv) => (conv.flops() / entry.seconds / 1e9, "GFLOP/s"),
        Case::Quantised(q) => (q.flops() / entry.seconds / 1e9, "GFLOP/s"),
        Case::Pool(_) | Case::Activate(_) | Case::Rows(_) => (entry.seconds * 1e6, "µs a call"),
        Case::Vector(v) => {
            let passes = match v.op {
                VectorOp::Stats => 1,
                VectorOp::Copy | VectorOp::Scal | VectorOp::Dot => 2,
                VectorOp::Axpy => 3,
            };
            ((passes * v.n * v.ty.size()) as f64 / entry.seconds / 1e9, "GB/s")
        }
    }
}

fn number(value: Option<f64>, decimals: usize) -> String {
    value.map(|value| format!("{value:.decimals$}")).unwrap_or_default()
}

fn mean_and_tenth(summary: Option<Summary>) -> String {
    summary.map(|summary| format!("{:.2} ({:.2})", summary.mean, summary.tenth)).unwrap_or_default()
}

/// One suite: a line for each ratio and series, and a column for each class.
pub fn classes(rows: &[&Row]) -> String {
    let mut header = vec!["Ratio".into(), "On".into()];
    let classes = by_class(rows);
    header.extend(classes.iter().map(|(class, _)| (*class).to_owned()));
    let mut lines = vec![header];
    for ratio in RATIOS {
        for rows in group(rows.iter().copied(), |row| row.series) {
            if ratio.summary(&rows).is_some() {
                let mut line = vec![ratio.title.into(), rows[0].series.to_string()];
                line.extend(classes.iter().map(|(_, class)| {
                    let own = class.iter().copied().filter(|row| row.series == rows[0].series);
                    mean_and_tenth(ratio.summary(&own.collect::<Vec<_>>()))
                }));
                lines.push(line);
            }
        }
    }
    markdown(&lines, |column| column >= 2)
}

/// One suite: a line for each shape and for each ratio's summary, and a column for each series.
pub fn named(rows: &[&Row]) -> String {
    let columns = group(rows.iter().copied(), |row| row.series);
    let mut header = vec![figure(&rows[0].entries[0]).1.into()];
    header.extend(columns.iter().map(|rows| rows[0].series.to_string()));
    let mut lines = vec![header];
    let cell = |row: &&Row| {
        let own = number(row.ours(row.series.suite.packs()).map(|ours| figure(ours).0), 1);
        match PEER.pair(row).or(LIBXSMM.pair(row)) {
            Some((ours, rival)) => {
                format!("{own}, {:.2} {}", rival.seconds / ours.seconds, rival.label())
            }
            None => own,
        }
    };
    for name in distinct(rows.iter().map(|row| &row.name)) {
        let cells = columns.iter().map(|rows| rows.iter().find(|row| row.name == *name).map(cell));
        lines
            .push([name.clone()].into_iter().chain(cells.map(Option::unwrap_or_default)).collect());
    }
    for ratio in RATIOS.iter().filter(|ratio| ratio.summary(rows).is_some()) {
        let cells = columns.iter().map(|rows| mean_and_tenth(ratio.summary(rows)));
        lines.push([format!("**{}**", ratio.title)].into_iter().chain(cells).collect());
    }
    markdown(&lines, |_| false)
}

/// One series: every entry's figure and every ratio, and each entry's mean over the fastest peer.
pub fn figures(rows: &[&Row]) -> String {
    let labels = distinct(rows.iter().flat_map(|row| &row.entries).map(Entry::label));
    let ratios: Vec<_> = RATIOS.iter().filter(|ratio| ratio.summary(rows).is_some()).collect();
    let mut header = vec!["Class".into(), figure(&rows[0].entries[0]).1.into()];
    header.extend(labels.iter().cloned());
    header.extend(ratios.iter().map(|ratio| ratio.title.into()));
    let mut lines = vec![header];
    for row in rows {
        let own = |label: &String| row.fastest(|entry| entry.label() == *label);
        let mut line = vec![row.class.clone(), row.name.clone()];
        line.extend(labels.iter().map(|label| number(own(label).map(|entry| figure(entry).0), 1)));
        line.extend(ratios.iter().map(|ratio| number(ratio.of(row), 2)));
        lines.push(line);
    }
    for (class, rows) in by_class(rows) {
        let over_peers = |label: &String| {
            geometric_mean(rows.iter().filter_map(|row| {
                let own = row.fastest(|entry| entry.label() == *label)?;
                Some(PEER.pair(row)?.1.seconds / own.seconds)
            }))
        };
        let mut line = vec![class.into(), "mean ÷ fastest peer".into()];
        line.extend(labels.iter().map(|label| number(over_peers(label), 2)));
        line.extend(ratios.iter().map(|ratio| number(ratio.summary(&rows).map(|all| all.mean), 2)));
        lines.push(line);
    }
    markdown(&lines, |column| column >= 2)
}

/// The first line is the header.
pub fn markdown(lines: &[Vec<String>], is_numeric: fn(usize) -> bool) -> String {
    let width =
        |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    let line = |cell: &dyn Fn(usize, usize) -> String| {
        let cells: Vec<_> =
            widths.iter().enumerate().map(|(column, &width)| cell(column, width)).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let padded = |cells: &Vec<String>| {
        line(&|column, width| match is_numeric(column) {
            true => format!("{:>width$}", cells[column]),
            false => format!("{:width$}", cells[column]),
        })
    };
    let rule =
        line(&|column, width| format!("{:->width$}", if is_numeric(column) { ":" } else { "" }));
    [padded(&lines[0]), rule].into_iter().chain(lines[1..].iter().map(padded)).collect()
}
