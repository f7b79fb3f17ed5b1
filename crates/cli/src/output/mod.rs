//! Everything that the program prints.

mod json;
mod progress;
mod table;
mod text;
pub mod units;

use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};

use console::{Term, measure_text_width};
pub use progress::Progress;
use serde::Serialize;
pub use table::{Align, Table};
pub use text::{counted, printable, quoted};

use crate::failure::{Failure, Status};

/// The width of output that goes to a file or a pipe.
const DEFAULT_WIDTH: usize = 100;

/// Standard output, as tables and prose or as JSON Lines. After an error it drops what it is given.
pub struct Output {
    stdout: BufWriter<Stdout>,
    error: Option<io::Error>,
    is_json: bool,
    width: usize,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        let terminal = Term::stdout().size_checked();
        let width = (terminal.map(|(_, columns)| usize::from(columns)))
            .or_else(|| std::env::var("COLUMNS").ok()?.parse().ok());
        Self {
            stdout: BufWriter::new(io::stdout()),
            error: None,
            is_json,
            width: width.unwrap_or(DEFAULT_WIDTH).max(40),
        }
    }

    pub fn is_json(&self) -> bool {
        self.is_json
    }

    /// A line for people, which JSON output leaves out.
    pub fn line(&mut self, text: impl Display) {
        if !self.is_json {
            self.write(|stdout| writeln!(stdout, "{text}"));
        }
    }

    pub fn table(&mut self, table: &Table) {
        for line in table.lines(self.width) {
            self.line(line);
        }
    }

    /// A line of JSON, which only JSON output has.
    pub fn json(&mut self, object: &impl Serialize) {
        if self.is_json {
            self.write(|stdout| {
                json::write(&mut *stdout, object)?;
                writeln!(stdout)
            });
        }
    }

    /// Prose, wrapped to the width, with `prefix` before its first line and a hanging indent.
    pub fn paragraph(&mut self, prefix: &str, text: &str) {
        let indent = measure_text_width(prefix);
        for (at, line) in wrapped(text, self.width.saturating_sub(indent)).iter().enumerate() {
            self.line(format_args!("{:indent$}{line}", if at == 0 { prefix } else { "" }));
        }
    }

    /// Remarks that must not be lost: a list under a heading, or lines on standard error beside JSON.
    pub fn notes(&mut self, heading: &str, notes: &[String]) {
        if !notes.is_empty() {
            self.line(format_args!("\n{heading}"));
        }
        for note in notes {
            if self.is_json {
                self.complain(&format!("{}: {note}", heading.to_lowercase()));
            }
            self.paragraph("- ", note);
        }
    }

    /// Writes to standard error, after all that has been printed so far.
    pub fn complain(&mut self, message: &str) {
        self.flush();
        complain(message);
    }

    pub fn flush(&mut self) {
        self.write(Write::flush);
    }

    fn write(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) {
        if self.error.is_none() {
            self.error = write(&mut self.stdout).err();
        }
    }

    /// Fails if output was lost, unless its reader had seen enough.
    pub fn finish(mut self) -> Result<(), Failure> {
        self.flush();
        match self.error {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Failure::new(Status::Other, format!("cannot write the output: {error}")))
            }
            _ => Ok(()),
        }
    }
}

pub fn complain(message: &str) {
    let lines: Vec<String> = message.lines().map(printable).collect();
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "polyblas: {}", lines.join("\n"));
}

fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if measure_text_width(line) + measure_text_width(word) < width => {
                line.extend([" ", word]);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
