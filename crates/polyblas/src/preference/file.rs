//! The text of a routes file. `docs/backends.md` has its format.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use polyblas_backend::{Call, Error, Result};

use crate::cpu::Cpu;
use crate::env::invalid;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 128 << 20;

/// The fastest backend of each of some calls, on one CPU. `Display` is the file. For the `polyblas` program alone.
#[doc(hidden)]
#[derive(Debug, PartialEq)]
pub struct RoutesFile {
    pub(super) cpu: String,
    pub(super) routes: Vec<(String, Call)>,
}

impl RoutesFile {
    /// What every routes file starts with, before its version.
    pub const SIGNATURE: &str = "polyblas routes";

    /// Routes that were measured on this machine.
    pub fn of_host(routes: Vec<(String, Call)>) -> Self {
        Self { cpu: Cpu::of_host().identity(), routes }
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(invalid)? as u64 > MAX_BYTES {
            return Err(invalid(format_args!("it is over the limit of {} MiB", MAX_BYTES >> 20)));
        }
        Self::parse(&bytes)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let text = str::from_utf8(bytes).map_err(|error| {
            let before = &bytes[..error.valid_up_to()];
            at(before.split(|&byte| byte == b'\n').count())(invalid("it is not UTF-8"))
        })?;
        let numbered = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let mut lines = numbered.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let mut next = |what| {
            let cut = || invalid(format_args!("the file is cut short: {what} is missing"));
            lines.next().ok_or_else(|| at(text.lines().count().max(1))(cut()))
        };

        let (line, number) = next("`polyblas routes 1`")?;
        check_version(line).map_err(at(number))?;
        let (line, number) = next("the CPU's name")?;
        let Some(("cpu", cpu)) = line.split_once(char::is_whitespace) else {
            return Err(at(number)(invalid("expected `cpu` and the CPU's name")));
        };
        let mut routes = Vec::new();
        loop {
            match next("its last line, `end`,")? {
                ("end", _) => break,
                (line, number) => routes.push(route(line).map_err(at(number))?),
            }
        }
        match lines.next() {
            Some((_, number)) => Err(at(number)(invalid("nothing may follow `end`"))),
            None => Ok(Self { cpu: cpu.to_owned(), routes }),
        }
    }
}

fn at(line: usize) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("line {line}"))
}

fn check_version(line: &str) -> Result<()> {
    match line.strip_prefix(RoutesFile::SIGNATURE).map(|version| version.trim().parse::<u32>()) {
        Some(Ok(VERSION)) => Ok(()),
        Some(Ok(version)) => Err(invalid(format_args!(
            "it has version {version}, and this polyblas reads version {VERSION}"
        ))),
        _ => Err(invalid("it is no routes file: those start with `polyblas routes` and a version")),
    }
}

fn route(line: &str) -> Result<(String, Call)> {
    let (backend, op) = (line.split_once(char::is_whitespace))
        .ok_or_else(|| invalid("expected a backend's name and an op line"))?;
    Ok((backend.to_owned(), op.parse()?))
}

impl Display for RoutesFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {VERSION}\ncpu {}", Self::SIGNATURE, self.cpu)?;
        self.routes.iter().try_for_each(|(backend, call)| writeln!(f, "{backend:6} {call}"))?;
        writeln!(f, "end")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str =
        "polyblas routes 1\ncpu Z80\nmkl    gemm f32 m=8 n=9 k=10\nrust   scal f64 n=5\nend\n";

    #[test]
    fn it_reads_back_however_an_editor_saved_it() {
        let edited =
            format!("\u{feff}# Mine\n{}", FILE.replace("    ", "\t").replace('\n', " \r\n\r\n  "));
        for text in [FILE, FILE.trim_end(), &edited] {
            assert_eq!(RoutesFile::parse(text.as_bytes()).unwrap().to_string(), FILE);
        }
    }

    #[test]
    fn a_file_that_is_cut_anywhere_is_an_error_with_a_line() {
        for len in 0..FILE.len() - 1 {
            let error = RoutesFile::parse(&FILE.as_bytes()[..len]).unwrap_err().to_string();
            assert!(
                error.starts_with(&format!("line {}: ", FILE[..len].lines().count().max(1))),
                "{error}"
            );
        }
    }

    #[test]
    fn damage_is_named_with_its_line() {
        for (old, new, message) in [
            (
                "routes 1",
                &b"routes 2"[..],
                "line 1: it has version 2, and this polyblas reads version 1",
            ),
            ("polyblas", b"MKL_VERBOSE", "line 1: it is no routes file"),
            ("cpu Z80\n", b"", "line 2: expected `cpu`"),
            ("k=10", b"k=ten", "line 3: "),
            ("mkl ", b"", "line 3: "),
            ("f64", b"f\xff4", "line 4: it is not UTF-8"),
            ("end", b"end\nrust dot f32 n=1", "line 6: nothing may follow `end`"),
        ] {
            let (before, after) = FILE.split_once(old).unwrap();
            let error = RoutesFile::parse(&[before.as_bytes(), new, after.as_bytes()].concat())
                .unwrap_err();
            assert!(error.to_string().starts_with(message), "{error}");
        }
    }
}
