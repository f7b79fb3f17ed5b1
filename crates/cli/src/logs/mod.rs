//! Reads the calls in a log: MKL's, oneDNN's, a polyblas trace, op lines, or any mixture of them and other output.
//!
//! A record is found by its marker anywhere on a line, so timestamps and other prefixes need no grammar. Text without a
//! marker is passed over, but a record that cannot be read is an error: a replay that lost calls silently would give
//! wrong totals.

mod lines;
mod mkl;
mod onednn;
mod op_lines;
mod record;
mod tally;
#[cfg(test)]
mod tests;
mod trace;

use std::io::Read;

pub use lines::decoded;
use lines::{Line, LineError, Lines};
use onednn::Library;
use record::{Fault, FaultKind, Record};
pub use tally::{Group, Occurrences, Tally};
pub use trace::Unfinished;

use crate::failure::Failure;
use crate::output::{counted, printable, quoted};

pub struct Options {
    pub skip_malformed: bool,
    pub max_line: u64,
    pub max_distinct: u64,
}

/// All that a replay needs of a log.
pub struct Log {
    pub tally: Tally,
    pub unfinished: Vec<Unfinished>,
    /// Lines that may have been calls, and were not read.
    pub warnings: Vec<String>,
    pub is_trace: bool,
}

pub fn read(source: impl Read, options: &Options) -> Result<Log, Failure> {
    let mut lines = Lines::new(source, options.max_line);
    let mut reader = Reader::new(options);
    loop {
        match lines.next_line() {
            Ok(Some(mut line)) => {
                line.text.truncate(trace::without_guard_message(&line.text).len());
                reader.line(&line)?;
            }
            Ok(None) => return reader.finish(),
            Err(LineError::Io(error)) => {
                return Err(Failure::input(format!("cannot read it: {error}")));
            }
            Err(LineError::TooLong { number }) => {
                return Err(Failure::input(format!(
                    "line {number} is longer than {} bytes: if this is a text log, raise --max-line",
                    options.max_line
                )));
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Mkl,
    OneDnn(Library),
    Trace,
}

struct Marker {
    format: Format,
    start: usize,
    end: usize,
}

/// The markers in `text`, from left to right. None of them can overlap another.
fn markers(text: &str) -> Vec<Marker> {
    let known = [
        (Format::Mkl, &[mkl::MARKER][..]),
        (Format::OneDnn(Library::OneDnn), &onednn::MARKERS),
        (Format::OneDnn(Library::MklDnn), &[onednn::MKL_DNN_MARKER]),
        (Format::Trace, &[trace::MARKER]),
    ];
    let mut found = Vec::new();
    for (format, markers) in known {
        // `contains` is vectorised, and most markers are absent.
        for marker in markers.iter().filter(|marker| text.contains(**marker)) {
            found.extend(text.match_indices(marker).map(|(start, _)| Marker {
                format,
                start,
                end: start + marker.len(),
            }));
        }
    }
    found.retain(|marker| marker.format != Format::Trace || trace::is_record(&text[marker.end..]));
    found.sort_by_key(|marker| marker.start);
    found
}

/// The first of some faults, and their number.
struct Faults {
    line: u64,
    cause: String,
    count: u64,
}

impl Faults {
    fn add(faults: &mut Option<Self>, line: u64, cause: String) {
        let count = 0;
        faults.get_or_insert(Self { line, cause, count }).count += 1;
    }

    fn refusal(&self) -> Failure {
        Failure::input(format!(
            "line {}: {} (--skip-malformed passes over such lines)",
            self.line, self.cause
        ))
    }

    fn warning(&self, what: &str) -> String {
        format!(
            "Passed over {}, first on line {}: {}",
            counted(self.count, what),
            self.line,
            self.cause
        )
    }
}

struct Reader<'a> {
    options: &'a Options,
    tally: Tally,
    mkl: mkl::Reader,
    pairing: trace::Pairing,
    has_markers: bool,
    is_trace: bool,
    /// The line of a trace record that no line end follows. An op line that is cut can still be valid.
    open_ended: Option<u64>,
    /// A record that stops early. It is malformed if another call follows.
    cut: Option<Faults>,
    malformed: Option<Faults>,
    doubtful: Option<Faults>,
    /// Text that is neither a record nor a comment.
    other_text: Option<Faults>,
}

impl<'a> Reader<'a> {
    fn new(options: &'a Options) -> Self {
        Self {
            options,
            tally: Tally::default(),
            mkl: mkl::Reader::default(),
            pairing: trace::Pairing::default(),
            has_markers: false,
            is_trace: false,
            open_ended: None,
            cut: None,
            malformed: None,
            doubtful: None,
            other_text: None,
        }
    }

    fn line(&mut self, line: &Line) -> Result<(), Failure> {
        let markers = markers(&line.text);
        if markers.is_empty() {
            self.mkl.other_line(&line.text);
            let mut call = op_lines::read(&line.text);
            // It would count its call a second time.
            if self.is_trace
                && matches!(call, Ok(Some(_)))
                && op_lines::uncommented(&line.text).contains('|')
            {
                call = Err(Fault::new(
                    FaultKind::Doubtful,
                    "it is the rest of a damaged trace record",
                ));
            }
            if matches!(call, Ok(None)) && !op_lines::uncommented(&line.text).is_empty() {
                let shown = self.other_text.is_none().then(|| quoted(line.text.trim()));
                Faults::add(&mut self.other_text, line.number, shown.unwrap_or_default());
            }
            return self.take(call.map(|call| call.map(Record::of)), line);
        }
        self.has_markers = true;
        // Threads that print at once can put several records on one line.
        for (index, marker) in markers.iter().enumerate() {
            let end = markers.get(index + 1).map_or(line.text.len(), |next| next.start);
            let text = &line.text[marker.end..end];
            let record = match marker.format {
                Format::Mkl => self.mkl.read(text, line.is_terminated),
                Format::OneDnn(library) => {
                    onednn::read(text, library, line.is_terminated).map(|entry| match entry {
                        onednn::Entry::Call(record) => Some(record),
                        onednn::Entry::Threads(count) => {
                            self.tally.add_threads(count);
                            None
                        }
                        onednn::Entry::Other => None,
                    })
                }
                // Its quoted values may hold anything, markers too.
                Format::Trace => {
                    self.is_trace = true;
                    self.open_ended = (!line.is_terminated).then_some(line.number);
                    let record = self.pairing.read(&line.text[marker.end..], line.number);
                    return self.take(record, line);
                }
            };
            self.take(record, line)?;
        }
        Ok(())
    }

    fn take(&mut self, record: Result<Option<Record>, Fault>, line: &Line) -> Result<(), Failure> {
        let is_call = match &record {
            Ok(record) => record.is_some(),
            Err(fault) => fault.kind != FaultKind::Doubtful,
        };
        if let Some(cut) = self.cut.take_if(|_| is_call) {
            self.reject(cut.line, cut.cause)?;
        }
        match record {
            Ok(Some(record)) => self.tally.add(record, line.number),
            Ok(None) => {}
            Err(Fault { cause, kind }) => match kind {
                FaultKind::NewerFormat => {
                    return Err(Failure::input(format!("line {}: {cause}", line.number)));
                }
                FaultKind::Doubtful => Faults::add(&mut self.doubtful, line.number, cause),
                FaultKind::Malformed if line.is_terminated => self.reject(line.number, cause)?,
                FaultKind::Cut | FaultKind::Malformed => {
                    Faults::add(&mut self.cut, line.number, cause);
                }
            },
        }
        let limit = self.options.max_distinct;
        let excess = match (self.tally.groups.len(), self.pairing.waiting()) {
            (groups, _) if groups as u64 > limit => "distinct",
            (_, waiting) if waiting as u64 > limit.max(MIN_UNFINISHED_LIMIT) => "unfinished",
            _ => return Ok(()),
        };
        Err(Failure::input(format!(
            "line {}: the log has more than {limit} {excess} calls: raise --max-distinct",
            line.number
        )))
    }

    fn reject(&mut self, line: u64, cause: String) -> Result<(), Failure> {
        Faults::add(&mut self.malformed, line, cause);
        match &self.malformed {
            Some(malformed) if !self.options.skip_malformed => Err(malformed.refusal()),
            _ => Ok(()),
        }
    }

    fn finish(mut self) -> Result<Log, Failure> {
        // Among a library's records it is the program's output. In a file of op lines it is a slip.
        if let Some(doubtful) = &self.doubtful
            && !self.has_markers
            && !self.options.skip_malformed
        {
            return Err(doubtful.refusal());
        }
        let unfinished = std::mem::take(&mut self.pairing).unfinished();
        for call in &unfinished {
            self.tally.add_unfinished(call.call.clone(), call.line);
        }
        if self.tally.groups.is_empty() {
            return Err(self.no_calls());
        }
        let warnings = [
            self.malformed.map(|faults| faults.warning("malformed call")),
            self.doubtful.map(|faults| faults.warning("doubtful op line")),
            (self.other_text.filter(|_| !self.has_markers))
                .map(|faults| faults.warning("other line")),
            self.open_ended.filter(|_| self.cut.is_none()).map(|line| {
                format!("The trace stops within line {line}, whose op line may be cut short")
            }),
            self.cut.map(|Faults { line, cause, .. }| {
                format!("The last call, on line {line}, is cut short and was passed over: {cause}")
            }),
        ];
        Ok(Log {
            tally: self.tally,
            unfinished,
            warnings: warnings.into_iter().flatten().collect(),
            is_trace: self.is_trace,
        })
    }

    fn no_calls(&self) -> Failure {
        let routines = self.tally.skipped.costliest_first();
        let skipped: Vec<String> =
            routines.iter().take(8).map(|(routine, _)| printable(routine)).collect();
        let unread = [&self.malformed, &self.cut, &self.doubtful];
        let reason = match (unread.into_iter().flatten().next(), &self.other_text) {
            (Some(Faults { line, cause, .. }), _) => format!("line {line}: {cause}"),
            _ if !skipped.is_empty() => {
                format!("it has only routines that are skipped: {}", skipped.join(", "))
            }
            (_, Some(Faults { line, cause, .. })) if !self.has_markers => {
                format!("its text starts on line {line} with {cause}. {HOW_TO_LOG}")
            }
            _ if self.has_markers => format!("it has only headers. {HOW_TO_LOG}"),
            _ => format!("it is empty, or all comments. {HOW_TO_LOG}"),
        };
        Failure::input(format!("no calls to replay: {reason}"))
    }
}

/// A small `--max-distinct` should not refuse a trace for its many threads.
const MIN_UNFINISHED_LIMIT: u64 = 10_000;

const HOW_TO_LOG: &str = "Run the program with MKL_VERBOSE=1, ONEDNN_VERBOSE=1 or POLYBLAS_TRACE=FILE, \
                          or write op lines such as `gemm f32 m=64 n=64 k=64`";
