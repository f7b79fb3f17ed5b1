//! One module for each command, and the reading of their arguments.

pub mod backends;
pub mod bench;
pub mod check;
pub mod explain;
pub mod inspect;
pub mod replay;
mod timings;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use polyblas::{Call, DType};

use crate::failure::Failure;
use crate::output::quoted;

/// The calls in some arguments. An op line that was not quoted is joined up again.
fn calls(arguments: &[String]) -> Result<Vec<Call>, Failure> {
    let mut lines: Vec<String> = Vec::new();
    for argument in arguments {
        let first_word = argument.split_whitespace().next().unwrap_or_default();
        let is_kind = first_word == "max" || first_word.starts_with("avg");
        let is_type = DType::ELEMENTS.iter().any(|dtype| dtype.name() == first_word);
        match lines.last_mut() {
            Some(line) if first_word.contains('=') || is_type || is_kind => {
                line.extend([" ", argument]);
            }
            _ => lines.push(argument.clone()),
        }
    }
    let parse = |line: &String| {
        line.parse().map_err(|error: polyblas::Error| match Path::new(line).is_file() {
            true => Failure::input(format!(
                "{} is a file, not an op line: `polyblas replay` reads files",
                quoted(line)
            )),
            false => Failure::from(error).at(quoted(line)),
        })
    };
    lines.iter().map(parse).collect()
}

/// A text file, or standard input.
struct Source {
    name: String,
    reader: Box<dyn BufRead>,
}

impl Source {
    fn open(path: &Path) -> Result<Self, Failure> {
        let name = match path.to_str() {
            Some("-") => "standard input".to_owned(),
            _ => crate::output::printable(&path.to_string_lossy()),
        };
        let unreadable = |error| Failure::input(format!("cannot read {name}: {error}"));
        let mut reader: Box<dyn BufRead> = match path.to_str() {
            Some("-") => Box::new(io::stdin().lock()),
            _ => Box::new(BufReader::new(File::open(path).map_err(unreadable)?)),
        };
        let compressed: [(&[u8], &str); 5] = [
            (b"\x1f\x8b", "zcat"),
            (b"\xfd7zXZ", "xzcat"),
            (b"\x28\xb5\x2f\xfd", "zstdcat"),
            (b"BZh9", "bzcat"),
            (b"PK\x03\x04", "unzip -p"),
        ];
        let start = reader.fill_buf().map_err(unreadable)?;
        if let Some((_, tool)) = compressed.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(Failure::input(format!(
                "{name} is compressed: pipe it through `{tool}`, and give - as the file"
            )));
        }
        Ok(Self { name, reader })
    }
}
