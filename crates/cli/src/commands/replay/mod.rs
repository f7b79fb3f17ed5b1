//! `polyblas replay`

pub(super) mod coverage;
mod routes;

use std::time::Duration;

use coverage::Coverage;
use polyblas::{Guard, Trace};

use super::Source;
use super::timings::{self, Logged, Row};
use crate::args::{LogOptions, Replay};
use crate::engines::{Contender, Reference};
use crate::failure::Failure;
use crate::limits::Limits;
use crate::logs::{self, Group, Log, Unfinished};
use crate::measure::{self, Check, Comparison};
use crate::output::{Align, Output, Table, counted, printable, units};

const CALL_BUDGET: Duration = Duration::from_millis(30);
/// Of a log with more distinct calls, only the costliest are run, and each for less time.
const LONG_LOG: usize = 10_000;
const LONG_LOG_CALLS: usize = 500;
const LONG_LOG_CALL_BUDGET: Duration = Duration::from_millis(3);
const MAX_DISTINCT: u64 = 1_000_000;
const DEFAULT_TOP: usize = 20;
const MAX_UNFINISHED_SHOWN: usize = 64;

pub fn run(args: &Replay, out: &mut Output) -> Result<(), Failure> {
    args.save_routes.as_deref().map_or(Ok(()), routes::admit)?;
    let Source { name, reader } = Source::open(&args.log)?;
    let LogOptions { skip_malformed, max_line, max_distinct } = args.reading;
    let long_log = if max_distinct.is_some() { usize::MAX } else { LONG_LOG };
    let max_distinct = max_distinct.unwrap_or(MAX_DISTINCT);
    let options = logs::Options { skip_malformed, max_line, max_distinct };
    let log = logs::read(reader, &options).map_err(|failure| failure.at(&name))?;
    let all = &log.tally.groups;
    let calls = total(all.iter().map(|group| group.logged.calls));
    out.line(format_args!("{name}: {}, {} distinct", counted(calls, "call"), all.len()));
    // Before anything runs, since the call that killed the program may do the same here.
    name_unfinished(&log.unfinished, out);

    let (count, budget) = match all.len() > long_log {
        true => (LONG_LOG_CALLS, LONG_LOG_CALL_BUDGET),
        false => (all.len(), CALL_BUDGET),
    };
    let (groups, cheaper) = coverage::choose(all, args.costliest.map_or(count, usize::from));
    let coverage = Coverage::new(&log.tally, &groups, &cheaper);
    let limits = Limits::new(&args.limits);
    for group in &groups {
        let place =
            |failure: Failure| failure.at(format_args!("{name}: line {}", group.first_line));
        limits.admit(&group.call).map_err(place)?;
    }
    let mut builder = args.engine.builder();
    if log.is_trace {
        // POLYBLAS_TRACE is probably still set, and names this very file.
        builder = builder.trace(Trace::Off).guard(Guard::Off);
    }
    if args.save_routes.is_some() {
        // Likewise POLYBLAS_ROUTES may name the file that is yet to be written.
        builder = builder.routes("");
    }
    let contenders = args.engine.each(&builder, Reference::IfAlone)?;
    timings::introduce(&contenders, out);
    out.flush();

    let distinct = groups.iter().map(|group| group.call.clone()).collect();
    let comparisons = measure::compare(distinct, &contenders, budget);
    let mut rows: Vec<Row> = comparisons.into_iter().zip(groups).map(row).collect();
    let cost = |row: &Row| row.total_seconds(0).unwrap_or(f64::INFINITY);
    rows.sort_by(|a, b| cost(b).total_cmp(&cost(a)));

    let default_top = if out.is_json() { rows.len() } else { DEFAULT_TOP };
    let top = args.top.map_or(default_top, usize::from).min(rows.len());
    timings::show(&rows[..top], &contenders, Some(&coverage), out);
    if top < rows.len() {
        let rest = counted((rows.len() - top) as u64, "cheaper distinct call");
        out.line(format_args!("and {rest}, which --top {} shows", rows.len()));
    }
    show_totals(&rows, &contenders, &coverage, out);
    out.notes("Fallbacks", &timings::fallbacks(&rows, &contenders));
    coverage.show(cheaper.len(), out);
    out.notes("Notes", &notes(&log, &contenders));
    if let Some(path) = &args.save_routes {
        routes::save(path, &rows, &contenders, out)?;
    }
    measure::conclude(rows.iter().map(|row| &row.comparison), &contenders, out)
}

fn row((comparison, group): (Comparison, &Group)) -> Row {
    Row {
        comparison,
        calls: group.logged.calls,
        logged: Some(Logged { seconds: group.logged.mean_seconds(), unfinished: group.unfinished }),
    }
}

fn total(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

fn name_unfinished(calls: &[Unfinished], out: &mut Output) {
    if calls.is_empty() {
        return;
    }
    let count = counted(calls.len() as u64, "call");
    out.line(format_args!("\n{count} never finished:"));
    // The last to begin are the likeliest to have ended the program.
    let (earlier, shown) = calls.split_at(calls.len().saturating_sub(MAX_UNFINISHED_SHOWN));
    if !earlier.is_empty() {
        out.line(format_args!("({} of them are not shown)", earlier.len()));
    }
    for Unfinished { line, call, details, .. } in shown {
        let place = format!("line {line}: {}", printable(details));
        if out.is_json() {
            out.complain(&format!("never finished: `{call}` ({place})"));
        }
        out.line(call);
        out.paragraph("  ", &place);
    }
    out.line("");
    out.flush();
}

/// The sums over all calls on one backend.
struct Total<'a> {
    backend: &'a str,
    seconds: f64,
    fallbacks: u64,
    /// How many distinct calls ended in each way, from the worst.
    checks: [(u64, &'static str); 3],
}

impl<'a> Total<'a> {
    fn new(rows: &[Row], index: usize, contender: &'a Contender) -> Self {
        let measured = || rows.iter().map(|row| (row, &row.comparison.measurements[index]));
        let count = |check| measured().filter(|(_, one)| one.check == check).count() as u64;
        let fallen = measured().filter(|(_, one)| one.fallback.is_some());
        Self {
            backend: contender.name.as_str(),
            seconds: rows.iter().filter_map(|row| row.total_seconds(index)).sum(),
            fallbacks: total(fallen.map(|(row, _)| row.calls)),
            checks: [
                (count(Check::Wrong), "WRONG"),
                (count(Check::Failed), "FAILED"),
                (count(Check::Unchecked), "unchecked"),
            ],
        }
    }

    /// Whether it ran every call, and none is known to be wrong.
    fn is_sound(&self) -> bool {
        self.checks[..2].iter().all(|(count, _)| *count == 0)
    }

    fn results(&self) -> String {
        let flaws = self.checks.iter().filter(|(count, _)| *count > 0);
        let flaws: Vec<String> = flaws.map(|(count, how)| format!("{count} {how}")).collect();
        match flaws.is_empty() {
            true => "all right".to_owned(),
            false => flaws.join(", "),
        }
    }
}

fn show_totals(rows: &[Row], contenders: &[Contender], coverage: &Coverage, out: &mut Output) {
    let totals = contenders.iter().enumerate();
    let totals: Vec<Total<'_>> =
        totals.map(|(index, contender)| Total::new(rows, index, contender)).collect();
    let sound = totals.iter().filter(|total| total.is_sound());
    let fastest =
        (sound.min_by(|a, b| a.seconds.total_cmp(&b.seconds))).filter(|_| totals.len() > 1);
    let is_partial = coverage.replayed.calls < coverage.calls;
    let mut table = Table::new(&[
        (if is_partial { "replayed calls" } else { "all calls" }, Align::Left),
        ("time", Align::Right),
        ("relative", Align::Right),
        ("fallbacks", Align::Right),
        ("results", Align::Left),
    ]);
    for total in &totals {
        let relative = fastest.filter(|_| total.is_sound()).map(|fastest| {
            match total.backend == fastest.backend {
                true => "fastest".to_owned(),
                false => format!("{}x", units::three_digits(total.seconds / fastest.seconds)),
            }
        });
        table.row([
            total.backend.to_owned(),
            units::seconds(total.seconds),
            relative.unwrap_or_default(),
            total.fallbacks.to_string(),
            total.results(),
        ]);
    }
    let logged = [
        ("in the log, these calls", coverage.replayed.seconds.filter(|_| is_partial)),
        (
            if coverage.untimed_calls == 0 { "in the log" } else { "in the log, where timed" },
            coverage.seconds,
        ),
    ];
    for (name, seconds) in logged {
        if let Some(seconds) = seconds {
            table.row([name.to_owned(), units::seconds(seconds)]);
        }
    }
    out.line("");
    out.table(&table);
}

fn notes(log: &Log, contenders: &[Contender]) -> Vec<String> {
    let mut notes = log.warnings.clone();
    let noted = log.tally.notes.0.iter();
    notes.extend(noted.map(|(note, logged)| format!("{note} ({})", counted(logged.calls, "call"))));
    if let (Some(logged), Some(Contender { engine, .. })) = (&log.tally.threads, contenders.first())
    {
        let (least, most) = (u64::from(*logged.start()), u64::from(*logged.end()));
        let from = if least < most { format!("{least} to ") } else { String::new() };
        notes.push(format!(
            "The log's calls ran on {from}{}, and the replay's on up to {} (--threads)",
            counted(most, "thread"),
            engine.threads()
        ));
    }
    notes.extend(timings::remarks(!log.is_trace));
    notes
}
