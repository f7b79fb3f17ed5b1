//! `polyblas inspect`

mod checkpoint;
mod contents;

use std::io;
use std::path::{Path, PathBuf};

use polyblas_snapshot::{ErrorKind, Snapshot};

use crate::failure::{Failure, Status};
use crate::output::{Output, counted, printable, units};
use checkpoint::{Part, Parts};

#[derive(clap::Args)]
pub struct Inspect {
    /// Snapshots or any safetensors files, folders of them, or a sharded checkpoint's index
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

/// Shows all that can be shown, and then says what is wrong.
pub fn run(args: &Inspect, out: &mut Output) -> Result<(), Failure> {
    let Parts { list: parts, mut failures, .. } = Parts::find(&args.files);
    let (mut files, mut tensors, mut bytes) = (0, 0, 0);
    for part in &parts {
        let snapshot = match open(part) {
            Ok(snapshot) => snapshot,
            Err(failure) => {
                failures.push(failure);
                continue;
            }
        };
        if files > 0 {
            out.line("");
        }
        failures.extend(contents::show(&part.path, &snapshot, out).err());
        failures.extend(require_promised(part, &snapshot).err());
        files += 1;
        tensors += snapshot.tensors().len() as u64;
        bytes += contents::bytes(&snapshot);
    }
    if parts.len() > 1 {
        let of = if files < parts.len() { format!("{files} of ") } else { String::new() };
        let (tensors, bytes) = (counted(tensors, "tensor"), units::bytes(bytes));
        out.line(format_args!("\n{of}{} files: {tensors}, {bytes}", parts.len()));
    }

    let Some((last, earlier)) = failures.split_last() else {
        return Ok(());
    };
    earlier.iter().for_each(|failure| out.complain(&failure.message));
    Err(Failure::new(failures[0].status, &last.message))
}

fn open(part: &Part) -> Result<Snapshot, Failure> {
    Snapshot::open(&part.path).map_err(|error| {
        if !part.is_shard || error.kind() != ErrorKind::Io(io::ErrorKind::NotFound) {
            return failure(&error, Status::Input);
        }
        let message = match part.promised.len() as u64 {
            0 => "this shard is missing".to_owned(),
            count => format!("this shard is missing, and with it {}", counted(count, "tensor")),
        };
        Failure::new(Status::Wrong, message).at(shown(&part.path))
    })
}

fn require_promised(part: &Part, snapshot: &Snapshot) -> Result<(), Failure> {
    let absent = part.promised.iter().filter(|name| snapshot.info(name).is_err());
    refuse_tensors(&part.path, "despite the index, this shard lacks", absent.map(String::as_str))
}

/// Fails if there are any `names`, and gives each in full: those of a model differ near their ends.
fn refuse_tensors<'a>(
    path: &Path,
    fault: &str,
    names: impl Iterator<Item = &'a str>,
) -> Result<(), Failure> {
    let names: Vec<String> = names.map(|name| format!("`{}`", printable(name))).collect();
    if names.is_empty() {
        return Ok(());
    }
    let message =
        format!("{fault} {}: {}", counted(names.len() as u64, "tensor"), names.join(", "));
    Err(Failure::new(Status::Wrong, message).at(shown(path)))
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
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
