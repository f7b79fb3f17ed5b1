//! `--save-routes`: the winner of each call, for an engine to follow.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use polyblas::RoutesFile;

use super::Row;
use crate::engines::Contender;
use crate::failure::{Failure, Status};
use crate::measure::Check;
use crate::output::{Output, counted, printable};

/// Refuses, before anything is measured, a path in no folder or with another kind of file, such as the log.
pub fn admit(path: &Path) -> Result<(), Failure> {
    let refuse =
        |cause| Err(Failure::input(format!("cannot save the routes as {}: {cause}", name(path))));
    let mut start = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start));
    }
    if path.is_dir() {
        refuse("it is a folder")
    } else if !path.parent().is_some_and(|folder| Path::new(".").join(folder).is_dir()) {
        refuse("there is no such folder")
    } else if !start.is_empty() && !String::from_utf8_lossy(&start).contains(RoutesFile::SIGNATURE)
    {
        refuse("it holds something other than routes")
    } else {
        Ok(())
    }
}

pub fn save(
    path: &Path,
    rows: &[Row],
    contenders: &[Contender],
    out: &mut Output,
) -> Result<(), Failure> {
    let routes =
        rows.iter().filter_map(|row| Some((winner(row, contenders)?, row.comparison.call.clone())));
    let routes: Vec<_> = routes.collect();
    let saved = format!(
        "Saved {} in {}, for POLYBLAS_ROUTES",
        counted(routes.len() as u64, "route"),
        name(path)
    );
    fs::write(path, RoutesFile::of_host(routes).to_string()).map_err(|error| {
        Failure::new(Status::Other, format!("cannot save the routes as {}: {error}", name(path)))
    })?;
    out.notes("Routes", &[saved]);
    Ok(())
}

/// The fastest backend that ran the call itself, on the host's operands, and was not found wrong.
fn winner(row: &Row, contenders: &[Contender]) -> Option<String> {
    let sound =
        row.comparison.measurements.iter().zip(contenders).filter(|(measured, contender)| {
            let failed = matches!(measured.check, Check::Wrong | Check::Failed);
            !failed && measured.fallback.is_none() && contender.memory().is_none()
        });
    let times =
        sound.filter_map(|(measured, _)| Some((measured.seconds?, measured.ran_on.as_ref()?)));
    times.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, backend)| backend.clone())
}

fn name(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
