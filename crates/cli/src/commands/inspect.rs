//! `polyblas inspect`

use std::collections::BTreeMap;
use std::path::PathBuf;

use polyblas_snapshot::{Checksum, ErrorKind, Snapshot, Statistics, Summary, TensorInfo};
use serde::Serialize;

use crate::failure::{Failure, Status};
use crate::output::{Align, Output, Progress, Table, counted, printable, quoted, units};

#[derive(clap::Args)]
pub struct Inspect {
    /// A snapshot, or any safetensors file
    pub file: PathBuf,
}

#[derive(Serialize)]
struct Contents<'a> {
    file: &'a str,
    format: Option<u32>,
    writer: Option<String>,
    schema: u32,
    checked: bool,
    metadata: &'a BTreeMap<String, String>,
    tensors: &'a [Tensor<'a>],
}

#[derive(Serialize)]
struct Tensor<'a> {
    name: &'a str,
    dtype: String,
    shape: &'a [usize],
    bytes: usize,
    mean: Option<f64>,
    deviation: Option<f64>,
    min: Option<f64>,
    max: Option<f64>,
    nan: Option<u64>,
    positive_infinity: Option<u64>,
    negative_infinity: Option<u64>,
    checksum: &'static str,
}

const MISMATCH: &str = "mismatch";

impl<'a> Tensor<'a> {
    fn new(info: &'a TensorInfo, summary: &Summary) -> Self {
        let statistics = summary.statistics();
        Self {
            name: info.name(),
            dtype: info.dtype().to_string(),
            shape: info.shape(),
            bytes: info.byte_len(),
            mean: statistics.and_then(Statistics::mean),
            deviation: statistics.and_then(Statistics::deviation),
            min: statistics.and_then(Statistics::min),
            max: statistics.and_then(Statistics::max),
            nan: statistics.map(Statistics::nan),
            positive_infinity: statistics.map(Statistics::positive_infinity),
            negative_infinity: statistics.map(Statistics::negative_infinity),
            checksum: match summary.checksum() {
                Checksum::Verified => "ok",
                Checksum::Mismatch => MISMATCH,
                Checksum::Unchecked => "none",
            },
        }
    }

    fn cells(&self) -> Vec<String> {
        let sizes: Vec<String> = self.shape.iter().map(usize::to_string).collect();
        let shape = if sizes.is_empty() { "scalar".to_owned() } else { sizes.join("x") };
        let statistics = [self.mean, self.deviation].map(|value| value.map(units::statistic));
        let counts = [self.nan, self.positive_infinity, self.negative_infinity]
            .map(|count| count.map(|count| count.to_string()));
        let numbers = statistics.into_iter().chain(counts);
        [printable(self.name), self.dtype.clone(), shape]
            .into_iter()
            .chain(numbers.map(|number| number.unwrap_or_else(|| "-".to_owned())))
            .chain([self.checksum.replace(MISMATCH, "MISMATCH")])
            .collect()
    }
}

pub fn run(args: &Inspect, out: &mut Output) -> Result<(), Failure> {
    let snapshot = Snapshot::open(&args.file).map_err(|error| failure(&error, Status::Input))?;
    let file = args.file.to_string_lossy();
    let bytes: u64 = snapshot.tensors().map(|info| info.byte_len() as u64).sum();
    out.line(format_args!("{}: {snapshot}", printable(&file)));
    for (key, value) in snapshot.metadata() {
        out.line(format_args!("  {} = {}", printable(key), printable(value)));
    }
    let count = counted(snapshot.tensors().len() as u64, "tensor");
    out.line(format_args!("{count}, {}", units::bytes(bytes)));
    out.flush();

    let tensors = summarise(&snapshot, bytes)?;
    out.json(&Contents {
        file: &file,
        format: snapshot.format(),
        writer: snapshot.written_by().map(|version| version.to_string()),
        schema: snapshot.schema(),
        checked: snapshot.is_checked(),
        metadata: snapshot.metadata(),
        tensors: &tensors,
    });
    if !tensors.is_empty() {
        out.line("");
        out.table(&table(&tensors));
    }
    let damaged = tensors.iter().filter(|tensor| tensor.checksum == MISMATCH);
    let names: Vec<String> = damaged.map(|tensor| quoted(tensor.name)).collect();
    if names.is_empty() {
        return Ok(());
    }
    let message = format!(
        "{}: damaged: the checksum fails for {}: {}",
        printable(&file),
        counted(names.len() as u64, "tensor"),
        names.join(", ")
    );
    Err(Failure::new(Status::Wrong, message))
}

fn summarise(snapshot: &Snapshot, bytes: u64) -> Result<Vec<Tensor<'_>>, Failure> {
    let (progress, mut done) = (Progress::new(0), 0);
    let summarised = snapshot.tensors().map(|info| {
        progress.set(done, bytes);
        progress.start(printable(info.name()));
        done += info.byte_len() as u64;
        match snapshot.summary(info.name()) {
            Ok(summary) => Ok(Tensor::new(info, &summary)),
            Err(error) => Err(failure(&error, Status::Other)),
        }
    });
    summarised.collect()
}

fn table(tensors: &[Tensor<'_>]) -> Table {
    let mut table = Table::new(&[
        ("tensor", Align::Left),
        ("type", Align::Left),
        ("shape", Align::Left),
        ("mean", Align::Right),
        ("deviation", Align::Right),
        ("NaN", Align::Right),
        ("+inf", Align::Right),
        ("-inf", Align::Right),
        ("checksum", Align::Left),
    ]);
    for tensor in tensors {
        table.row(tensor.cells());
    }
    table
}

/// A file that will not open is bad input, but one that fails halfway is not: the caller says which this is.
fn failure(error: &polyblas_snapshot::Error, of_io: Status) -> Failure {
    let status = match error.kind() {
        _ if error.is_damage() => Status::Wrong,
        ErrorKind::Io(_) => of_io,
        ErrorKind::OutOfMemory => Status::Other,
        _ => Status::Input,
    };
    Failure::new(status, error.to_string())
}
