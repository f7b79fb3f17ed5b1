//! What holds for any input. The seeded tests and the fuzz targets both assert it.

use polyblas::{Call, Trace};

use crate::logs::{Group, Log, Options, read};

fn assert_printable(message: &str) {
    assert!(!message.contains(Trace::escapes), "{message:?}");
}

fn read_with(bytes: &[u8], skip_malformed: bool) -> Option<Log> {
    let options = Options { skip_malformed, max_line: 1 << 20, max_distinct: 1 << 20 };
    read(bytes, &options).inspect_err(|failure| assert_printable(&failure.message)).ok()
}

fn calls(log: &Log) -> Vec<(&Call, u64)> {
    log.tally.groups.iter().map(|group| (&group.call, group.logged.calls)).collect()
}

/// A line is refused, or its call prints as a line that reads back, alone and in a file.
pub fn op_line(line: &str) -> Option<Call> {
    let call: Call = line
        .parse()
        .inspect_err(|error: &polyblas::Error| assert_printable(&error.to_string()))
        .ok()?;
    let printed = call.to_string();
    assert_eq!(printed.parse::<Call>().ok().as_ref(), Some(&call), "{line}");
    assert_eq!(calls(&read_with(printed.as_bytes(), false).expect(line)), [(&call, 1)]);
    Some(call)
}

/// A log is refused, or gives valid calls and times, which `--skip-malformed` does not change.
pub fn log(bytes: &[u8]) -> Option<Log> {
    let lenient = read_with(bytes, true);
    if let Some(log) = &lenient {
        log.warnings.iter().for_each(|warning| assert_printable(warning));
        log.tally.notes.0.iter().for_each(|(note, _)| assert_printable(note));
        for Group { call, logged, .. } in &log.tally.groups {
            assert_eq!(call.to_string().parse::<Call>().ok().as_ref(), Some(call));
            assert!(logged.total_seconds().is_none_or(|time| time.is_finite() && time >= 0.0));
        }
    }
    let strict = read_with(bytes, false)?;
    assert_eq!(Some(calls(&strict)), lenient.as_ref().map(calls));
    Some(strict)
}

/// Besides, each call of a trace that never finished is among its calls.
pub fn trace(bytes: &[u8]) -> Option<Log> {
    let log = log(bytes)?;
    let unfinished: u64 = log.tally.groups.iter().map(|group| group.unfinished).sum();
    assert_eq!(unfinished, log.unfinished.len() as u64);
    assert!(log.unfinished.is_sorted_by_key(|call| call.line));
    Some(log)
}
