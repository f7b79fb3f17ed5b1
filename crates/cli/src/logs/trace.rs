//! The records of a polyblas trace: `polyblas KIND key=value ... | OP LINE`.

use std::collections::HashMap;

use polyblas::Call;

use super::record::{Fault, FaultKind, Record, integer};
use crate::output::quoted;

pub const MARKER: &str = "polyblas ";

const FORMAT: u32 = 1;

const TWO_OP_LINES: &str = "A call ends with another op line than it began with: the trace is cut or damaged, or \
                            two of its processes had one id";

/// Whether the text after the marker is a record, of any kind, and not prose.
pub fn is_record(text: &str) -> bool {
    let fields = text.split_once(' ').map_or("", |(_, fields)| fields);
    fields.starts_with("pid=") || text.starts_with("trace format=")
}

/// `line` without a message of the guard's, whose label may look like any record.
pub fn without_guard_message(line: &str) -> &str {
    const SITE: &str = "` on ";
    if !line.contains(SITE) {
        return line;
    }
    // A trace record can quote such a message, but then its op line follows.
    let after_site = line.rsplit('|').next().and_then(|last| last.rsplit_once(SITE));
    let is_finding =
        |(_, text): (_, &str)| text.contains(" is not finite (") || text.contains(" non_finite=");
    if !after_site.is_some_and(is_finding) {
        return line;
    }
    // The guard may write into the middle of the program's line, and a message may be pasted into a comment.
    let comment = || line.find('#').filter(|&at| line[..at].parse::<Call>().is_ok());
    &line[..line.find("polyblas: ").or_else(comment).unwrap_or(0)]
}

/// A call that began and never finished.
pub struct Unfinished {
    pub line: u64,
    pub call: Call,
    /// Its process, thread, label, backend and operands' addresses, as the trace has them.
    pub details: String,
    op_line: String,
}

/// The process, the thread and the call's number.
type CallId = [u64; 3];

/// Pairs the beginning of each call with its end.
#[derive(Default)]
pub struct Pairing {
    open: HashMap<CallId, Unfinished>,
    /// Calls whose identity a later process took over.
    abandoned: Vec<Unfinished>,
}

impl Pairing {
    /// Reads a record from after its marker. A call counts once it has ended.
    pub fn read(&mut self, text: &str, line: u64) -> Result<Option<Record>, Fault> {
        let (kind, text) = text.split_once(' ').unwrap_or((text, ""));
        let fields = Fields::new(text);
        match kind {
            "begin" => {
                let (details, op_line) = (fields.head.to_owned(), fields.op_text().to_owned());
                let begun = Unfinished { line, call: fields.call()?, details, op_line };
                self.abandoned.extend(self.open.insert(fields.id()?, begun));
                Ok(None)
            }
            "end" => self.end(&fields).map(Some),
            "trace" => match integer::<u32>("the format", fields.required("format")?)? {
                format if format > FORMAT => Err(Fault::new(
                    FaultKind::NewerFormat,
                    format!(
                        "the trace has format {format}, and this polyblas reads up to {FORMAT}: use a newer one"
                    ),
                )),
                _ => Ok(None),
            },
            _ => Ok(None),
        }
    }

    fn end(&mut self, fields: &Fields<'_>) -> Result<Record, Fault> {
        let seconds = fields.required("seconds")?;
        let seconds = (seconds.parse::<f64>().ok())
            .filter(|seconds| seconds.is_finite() && *seconds >= 0.0)
            .ok_or_else(|| Fault::malformed(format!("{} is not a time", quoted(seconds))))?;
        let begun = self.open.remove(&fields.id()?);
        let differs = begun.as_ref().is_some_and(|begun| begun.op_line != fields.op_text());
        // The op line of the beginning is whole even if this one is cut.
        let mut record = Record::of(match begun {
            Some(begun) if begun.op_line.starts_with(fields.op_text()) => begun.call,
            _ => fields.call()?,
        });
        if differs {
            record.note(TWO_OP_LINES);
        }
        record.seconds = Some(seconds);
        record.threads = fields.get("threads").and_then(|count| count.parse().ok());
        if fields.get("error").is_some() {
            record.note("Calls that ended in an error in the trace are replayed too");
        }
        if fields.get("fallback").is_some() {
            record.note("The trace's times include calls that ran as a fallback");
        }
        Ok(record)
    }

    /// The number of calls that have begun and not ended.
    pub fn waiting(&self) -> usize {
        self.open.len() + self.abandoned.len()
    }

    /// The calls that never finished, in the order in which they began.
    pub fn unfinished(self) -> Vec<Unfinished> {
        let mut calls = self.abandoned;
        calls.extend(self.open.into_values());
        calls.sort_by_key(|call| call.line);
        calls
    }
}

struct Fields<'a> {
    /// The text before the op line.
    head: &'a str,
    /// Values keep their quotes and escapes.
    pairs: Vec<(&'a str, &'a str)>,
    op_line: Option<&'a str>,
}

impl<'a> Fields<'a> {
    fn new(text: &'a str) -> Self {
        let (mut pairs, mut start) = (Vec::new(), 0);
        let (mut is_quoted, mut is_escaped) = (false, false);
        for (at, c) in text.char_indices().chain([(text.len(), ' ')]) {
            match c {
                _ if is_escaped => is_escaped = false,
                '\\' if is_quoted => is_escaped = true,
                '"' => is_quoted = !is_quoted,
                _ if is_quoted => {}
                '|' => {
                    return Self {
                        head: text[..at].trim_end(),
                        pairs,
                        op_line: Some(&text[at + 1..]),
                    };
                }
                c if c.is_whitespace() => {
                    pairs.extend(text[start..at].split_once('='));
                    start = at + c.len_utf8();
                }
                _ => {}
            }
        }
        Self { head: text, pairs, op_line: None }
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        let pair = self.pairs.iter().find(|(known, _)| *known == key);
        pair.map(|(_, value)| *value)
    }

    fn required(&self, key: &str) -> Result<&'a str, Fault> {
        let kind = match self.op_line {
            Some(_) => FaultKind::Malformed,
            None => FaultKind::Cut,
        };
        self.get(key).ok_or_else(|| Fault::new(kind, format!("the trace record has no `{key}=`")))
    }

    fn id(&self) -> Result<CallId, Fault> {
        let number = |key| integer(key, self.required(key)?);
        Ok([number("pid")?, number("thread")?, number("call")?])
    }

    fn op_text(&self) -> &'a str {
        self.op_line.unwrap_or_default().trim()
    }

    fn call(&self) -> Result<Call, Fault> {
        let cut = || Fault::new(FaultKind::Cut, "the trace record has no op line");
        Ok(self.op_line.ok_or_else(cut)?.parse()?)
    }
}
