//! The trace: a record of each call before it runs, and another after. `docs/diagnostics.md` has the format.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use polyblas_backend::{Error, Result, thread_limit};

use super::escape::{self, Escaped};
use super::{Context, Guard, Report, output};
use crate::Verdict;
use crate::cpu::Cpu;
use crate::env::invalid;
use crate::route::Router;

/// It changes only if a reader that skips unknown keys and records would misread the trace.
const FORMAT: u32 = 1;

/// The most bytes of a quoted value. A record has at most three long ones, so it stays within the 4096 bytes that a
/// pipe takes in one piece.
const MAX_TEXT: usize = 900;

/// Where an engine records its calls. A path converts into it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trace {
    /// Nowhere.
    #[default]
    Off,
    /// On standard error.
    Stderr,
    /// At the end of this file, which is created if need be. `%p` in the path is the process id.
    File(PathBuf),
}

impl<P: AsRef<Path>> From<P> for Trace {
    fn from(path: P) -> Self {
        Self::File(path.as_ref().to_owned())
    }
}

impl Trace {
    /// Whether the trace writes `character` as an escape. The `polyblas` program escapes the same ones.
    #[doc(hidden)]
    pub fn escapes(character: char) -> bool {
        escape::is_escaped(character)
    }

    /// Reads the value of `POLYBLAS_TRACE`.
    pub(crate) fn from_variable(value: &str) -> Self {
        match value {
            "0" => Self::Off,
            "1" => Self::Stderr,
            path => path.into(),
        }
    }
}

pub(crate) struct Tracer {
    file: File,
    destination: String,
    has_failed: AtomicBool,
    /// The host threads of each backend, by its name.
    threads: Vec<(String, usize)>,
}

impl Tracer {
    /// Opens `trace`, unless it is off, and writes the header.
    pub fn start(
        trace: &Trace,
        router: &Router,
        threads: usize,
        guard: Guard,
    ) -> Result<Option<Self>> {
        let (file, destination) = match trace {
            Trace::Off => return Ok(None),
            // Asking for the process id or the time would panic there.
            _ if cfg!(not(any(unix, windows))) => {
                return Err(invalid("the trace needs Unix or Windows"));
            }
            Trace::Stderr => (output::standard_error(), "standard error".to_owned()),
            Trace::File(pattern) => {
                let path = with_process_id(pattern);
                let file = File::options().append(true).create(true).open(&path);
                (file, format!("\"{}\"", Escaped(&path.to_string_lossy())))
            }
        };
        let file = file.map_err(|error| {
            invalid(format_args!("cannot write the trace to {destination}: {error}"))
        })?;

        let mut header = Record::new("trace")
            .field("format", FORMAT)
            .field("pid", process::id())
            .field("version", env!("CARGO_PKG_VERSION"))
            .text("cpu", Cpu::of_host().name())
            .field("threads", threads)
            .field("fallback", router.fallback)
            .field("guard", guard)
            .line();
        let mut threads = Vec::new();
        for slot in &router.slots {
            let (name, info) = (slot.backend.name(), slot.backend.info());
            header += &Record::new("backend")
                .field("pid", process::id())
                .word("name", name)
                .text("version", &info.version)
                .text("device", &info.device)
                .optional("threads", info.threads, Record::field)
                .line();
            threads.push((name.to_owned(), info.threads.map_or(1, usize::from)));
        }
        let tracer = Self { file, destination, has_failed: AtomicBool::new(false), threads };
        tracer.write(&header);
        Ok(Some(tracer))
    }

    /// Records that a call is about to run.
    pub(super) fn begin(&self, context: &Context<'_>, addresses: &[usize]) -> Begun<'_> {
        // Of the whole process, so that engines can share a file.
        static CALLS: AtomicU64 = AtomicU64::new(1);
        let begun = Begun {
            tracer: self,
            process: process::id(),
            thread: thread_id(),
            number: CALLS.fetch_add(1, Relaxed),
            op_line: context.call.to_string(),
        };
        let memory = context.memory.map(|_| "device");
        let mut record = begun.record("begin", context).optional("memory", memory, Record::field);
        for (operand, address) in context.call.operands().iter().zip(addresses) {
            record = record.field(operand.name, format_args!("{address:#x}"));
        }
        self.write(&record.line_with(&begun.op_line));
        begun
    }

    /// The first failure ends the trace, so that it has no gap in its middle.
    fn write(&self, lines: &str) {
        if !self.has_failed.load(Relaxed)
            && let Err(error) = output::write(&self.file, lines)
            && !self.has_failed.swap(true, Relaxed)
        {
            output::print(format_args!(
                "warning: the trace stops here: cannot write to {}: {error}",
                self.destination
            ));
        }
    }
}

/// A call whose end is yet to be recorded.
pub(super) struct Begun<'a> {
    tracer: &'a Tracer,
    process: u32,
    thread: u64,
    number: u64,
    op_line: String,
}

impl Begun<'_> {
    fn record(&self, kind: &str, context: &Context<'_>) -> Record {
        Record::new(kind)
            .field("pid", self.process)
            .field("thread", self.thread)
            .field("call", self.number)
            .optional("label", context.label, Record::text)
            .word("backend", context.backend())
    }

    pub fn end(self, context: &Context<'_>, report: &Report, error: Option<&Error>) {
        let route = &context.route;
        let mut backends = self.tracer.threads.iter();
        let threads = backends
            .find(|(name, _)| Some(name.as_str()) == route.backend())
            .map_or(0, |(_, threads)| thread_limit().get().min(*threads));
        let fallback = route.is_fallback().then(|| {
            let passed = route.verdicts().filter(|(_, verdict)| *verdict != Verdict::Runs);
            let reasons: Vec<_> =
                passed.map(|(name, verdict)| format!("{name} {verdict}")).collect();
            reasons.join("; ")
        });
        let transferred = Some(route.bytes_transferred()).filter(|&bytes| bytes > 0);
        let problem = match (error, &report.warning) {
            (Some(error), _) => Some(("error", error.to_string())),
            (None, warning) => warning.as_ref().map(|found| ("warning", found.to_string())),
        };
        let mut record = self
            .record("end", context)
            .field("threads", threads)
            .field("seconds", format_args!("{:.9}", report.time.as_secs_f64()))
            .optional("fallback", fallback.as_deref(), Record::text)
            .optional("transferred", transferred, Record::field);
        if let Some((key, message)) = problem {
            record = record.text(key, &message);
        }
        self.tracer.write(&record.line_with(&self.op_line));
    }
}

/// One line of the trace, as far as it is written.
struct Record(String);

impl Record {
    fn new(kind: &str) -> Self {
        let mut line = String::with_capacity(256);
        line.extend(["polyblas ", kind]);
        Self(line)
    }

    /// Adds a value that never needs quotes.
    fn field(mut self, key: &str, value: impl Display) -> Self {
        self.0.extend([" ", key, "=", &value.to_string()]);
        self
    }

    /// Adds a value that seldom needs quotes.
    fn word(self, key: &str, value: &str) -> Self {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if (1..64).contains(&value.len()) && value.bytes().all(is_plain) {
            self.field(key, value)
        } else {
            self.text(key, value)
        }
    }

    /// Adds a value as a JSON string, cut short if it is too long.
    fn text(mut self, key: &str, value: &str) -> Self {
        self.0.extend([" ", key, "=\""]);
        let limit = self.0.len() + MAX_TEXT;
        for character in value.chars() {
            if self.0.len() >= limit {
                self.0.push_str("...");
                break;
            }
            match character {
                '"' | '\\' => self.0.extend(['\\', character]),
                _ if escape::is_escaped(character) => {
                    self.0 += &Escaped(character.encode_utf8(&mut [0; 4])).to_string();
                }
                _ => self.0.push(character),
            }
        }
        self.0.push('"');
        self
    }

    fn optional<V>(self, key: &str, value: Option<V>, add: fn(Self, &str, V) -> Self) -> Self {
        match value {
            Some(value) => add(self, key, value),
            None => self,
        }
    }

    fn line(self) -> String {
        self.0 + "\n"
    }

    fn line_with(self, op_line: &str) -> String {
        self.0 + " | " + op_line + "\n"
    }
}

fn with_process_id(pattern: &Path) -> PathBuf {
    let id = process::id().to_string();
    let expand = |text: &str| OsString::from(text.replace("%p", &id));
    match pattern.to_str() {
        Some(text) => expand(text).into(),
        None => pattern
            .iter()
            .map(|part| part.to_str().map_or_else(|| part.to_owned(), expand))
            .collect(),
    }
}

/// The id that a debugger or a core dump shows.
#[cfg(target_os = "linux")]
fn thread_id() -> u64 {
    // SAFETY: `gettid` takes no argument and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u64 }
}

#[cfg(not(target_os = "linux"))]
fn thread_id() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(1);
    thread_local!(static ID: u64 = THREADS.fetch_add(1, Relaxed));
    ID.with(|id| *id)
}
