//! One file's versions and tensors, as a table or as a JSON object.

use std::collections::BTreeMap;
use std::path::Path;

use polyblas_snapshot::{Checksum, Snapshot, Statistics, Summary, TensorInfo};
use serde::Serialize;

use super::{failure, refuse_tensors};
use crate::failure::{Failure, Status};
use crate::output::{Align, Output, Progress, Table, counted, printable, units};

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
    dtype: &'static str,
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
            dtype: info.dtype().name(),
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
        [printable(self.name), self.dtype.to_owned(), shape]
            .into_iter()
            .chain(numbers.map(|number| number.unwrap_or_else(|| "-".to_owned())))
            .chain([self.checksum.replace(MISMATCH, "MISMATCH")])
            .collect()
    }
}

pub fn bytes(snapshot: &Snapshot) -> u64 {
    snapshot.tensors().map(|info| info.byte_len() as u64).sum()
}

/// Fails if a tensor cannot be read, or fails its checksum.
pub fn show(path: &Path, snapshot: &Snapshot, out: &mut Output) -> Result<(), Failure> {
    let (file, bytes) = (path.to_string_lossy(), bytes(snapshot));
    out.line(format_args!("{}: {snapshot}", printable(&file)));
    for (key, value) in snapshot.metadata() {
        out.line(format_args!("  {} = {}", printable(key), printable(value)));
    }
    let count = counted(snapshot.tensors().len() as u64, "tensor");
    out.line(format_args!("{count}, {}", units::bytes(bytes)));
    out.flush();

    let tensors = summarise(snapshot, bytes)?;
    out.json(&Contents {
        file: &file,
        format: snapshot.format(),
        writer: snapshot.written_by().map(|version| version.to_string()),
        schema: snapshot.schema(),
        checked: snapshot.is_checked(),
        metadata: snapshot.metadata(),
        tensors: &tensors,
    });
    if !tensors.is_empty() && !out.is_json() {
        out.line("");
        out.table(&table(&tensors));
    }
    let damaged = tensors.iter().filter(|tensor| tensor.checksum == MISMATCH);
    refuse_tensors(path, "damaged: the checksum fails for", damaged.map(|tensor| tensor.name))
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
