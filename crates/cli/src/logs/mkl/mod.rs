//! `MKL_VERBOSE` records: `SGEMM(N,N,8,8,8,0x7f..,...) 2.22ms CNR:OFF Dyn:1 FastMM:1 TID:0 NThr:24`.
//!
//! MKL prints the Fortran arguments even of a CBLAS call, so every matrix is column-major.

mod arguments;
mod routines;
mod sycl;

use super::record::{Fault, FaultKind, ON_A_GPU, Record, leading_number};
use arguments::split_list;
use routines::Routine;

pub const MARKER: &str = "MKL_VERBOSE";

#[derive(Default)]
pub struct Reader {
    /// The routine that MKL has just complained of. Its record follows, with the invalid arguments.
    refused: Option<String>,
}

impl Reader {
    /// Looks at a line that has no record.
    pub fn other_line(&mut self, text: &str) {
        const COMPLAINT: &str = "was incorrect on entry to ";
        if text.contains(COMPLAINT) {
            let routine =
                text.split_once(COMPLAINT).and_then(|(_, rest)| rest.split([' ', '.']).next());
            self.refused = routine.map(str::to_owned);
        }
    }

    /// Reads what follows the marker. A banner, or a mention of the variable, is no record.
    pub fn read(&mut self, text: &str, is_terminated: bool) -> Result<Option<Record>, Fault> {
        let Some(text) = text.strip_prefix(char::is_whitespace).map(str::trim) else {
            return Ok(None);
        };
        let (name, rest) = split_name(text);
        let routine = Routine::named(name);
        let cut = |cause| Err(Fault::new(FaultKind::Cut, cause).within(name));
        let Some(rest) = rest.trim_start().strip_prefix('(') else {
            let is_cut = routine.is_some() || !is_terminated && rest.is_empty();
            return if is_cut { cut("the line has no arguments") } else { Ok(None) };
        };
        if name.is_empty() || name == "Intel" {
            return Ok(None);
        }
        let is_refused = self
            .refused
            .take()
            .is_some_and(|refused| refused.trim_end_matches("_64") == name.trim_end_matches("_64"));
        let (values, details) = match split_list(rest, ')') {
            Some((values, details)) => (Some(values), Some(details)),
            None => (None, details_after_cut(rest)),
        };
        let mut record = match (routine, values) {
            _ if is_refused => Record::skipped(format!("{name} whose arguments MKL refused")),
            (Some(routine), Some(values)) => {
                routine.record(name, &values).map_err(|fault| fault.within(name))?
            }
            (Some(_), None) if details.is_some() => {
                Record::skipped(format!("{name} whose line MKL cut short"))
            }
            (Some(_), None) => return cut("the line ends inside the arguments"),
            (None, values) => (values.and_then(|values| sycl::gemm(name, &values)))
                .unwrap_or_else(|| Record::skipped(name)),
        };
        read_details(details.unwrap_or_default().trim_start(), &mut record);
        Ok(Some(record))
    }
}

/// The routine's name, with any types as in `gemm[half,half,float]`, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "_:".contains(c);
    let mut len = text.find(|c| !in_name(c)).unwrap_or(text.len());
    if text[len..].starts_with(['[', '<']) {
        len = text.find('(').unwrap_or(text.len());
    }
    text.split_at(len)
}

/// Before 2020.4, MKL stops a long list of arguments anywhere, and goes on with the time.
fn details_after_cut(text: &str) -> Option<&str> {
    let (before, _) = text.split_once(" CNR:")?;
    let details = &text[before.trim_end().rfind(' ')? + 1..];
    seconds(details).map(|_| details)
}

fn read_details(details: &str, record: &mut Record) {
    let value = |key| details.split_once(key).map(|(_, value)| value);
    record.threads = value("NThr:").and_then(leading_number).map(|(count, _)| count as u32);
    record.seconds = seconds(details);
    if details.contains("GPU") {
        // Without MKL_VERBOSE=2 a GPU's calls are not timed, and show 0 or nan.
        let times = [value("device:"), value("host:"), Some(details)];
        record.seconds = times.into_iter().flatten().filter_map(seconds).find(|&time| time > 0.0);
        if record.seconds.is_some() {
            record.note(ON_A_GPU);
        }
    }
}

/// The time with which `text` starts. It has a decimal comma in some locales.
fn seconds(text: &str) -> Option<f64> {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !".,e+-".contains(c))?);
    let (number, _) = leading_number(&number.replace(',', "."))?;
    let per_second = match rest.trim_start().split(|c: char| !c.is_alphabetic()).next()? {
        "s" => 1.0,
        "ms" => 1e3,
        "us" | "µs" => 1e6,
        "ns" => 1e9,
        _ => return None,
    };
    Some(number / per_second)
}
