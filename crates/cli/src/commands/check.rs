//! `polyblas check`

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::Path;
use std::sync::OnceLock;

use polyblas::Call;
use polyblas::backend::Backend;
use polyblas_conformance::{Report, Suite, Vectors};
use serde::Serialize;

use super::Source;
use crate::args::Check;
use crate::engines::Reference;
use crate::failure::{Failure, Status};
use crate::limits::Limits;
use crate::output::{Output, Progress, counted};

#[derive(Serialize)]
struct Verdicts<'a> {
    backend: &'a str,
    ok: bool,
    passed: usize,
    failed: usize,
    declined: usize,
    skipped: usize,
    ops: Vec<OpVerdicts<'a>>,
    failures: Vec<Wrong<'a>>,
}

#[derive(Serialize)]
struct OpVerdicts<'a> {
    op: &'a str,
    dtype: &'static str,
    passed: usize,
    failed: usize,
    declined: &'a BTreeMap<String, usize>,
    skipped: &'a BTreeMap<String, usize>,
}

#[derive(Serialize)]
struct Wrong<'a> {
    op: String,
    problem: &'a str,
}

impl<'a> Verdicts<'a> {
    fn new(report: &'a Report) -> Self {
        let rows = || report.rows().iter();
        let ops = rows().map(|row| OpVerdicts {
            op: row.op,
            dtype: row.dtype.name(),
            passed: row.passed,
            failed: row.failed,
            declined: &row.declined,
            skipped: &row.skipped,
        });
        let failures = report
            .failures()
            .iter()
            .map(|failure| Wrong { op: failure.call.to_string(), problem: &failure.message });
        Self {
            backend: report.backend(),
            ok: report.is_ok(),
            passed: rows().map(|row| row.passed).sum(),
            failed: rows().map(|row| row.failed).sum(),
            declined: rows().flat_map(|row| row.declined.values()).sum(),
            skipped: rows().flat_map(|row| row.skipped.values()).sum(),
            ops: ops.collect(),
            failures: failures.collect(),
        }
    }
}

pub fn run(args: &Check, out: &mut Output) -> Result<(), Failure> {
    let contenders = args.engine.each(&args.engine.builder(), Reference::Always)?;
    let mut backends: Vec<&dyn Backend> = Vec::new();
    for contender in &contenders {
        // `auto` is right if every backend that it may choose is.
        for backend in contender
            .backend()
            .map_or_else(|| contender.engine.backends().collect(), |own| vec![own])
        {
            if backends.iter().all(|known| known.name() != backend.name()) {
                backends.push(backend);
            }
        }
    }
    let suites = suites(args, backends[0])?;
    let (mut wrong, mut unjudged) = (Vec::new(), 0);
    let runs =
        suites.iter().flat_map(|suite| backends.iter().map(move |&backend| (suite, backend)));
    for (index, (suite, backend)) in runs.enumerate() {
        let progress = Progress::new(0);
        progress.start(backend.name().to_owned());
        let report =
            suite.run_with_progress(backend, |done, total| progress.set(done as u64, total as u64));
        drop(progress);
        let verdicts = Verdicts::new(&report);
        if index > 0 {
            out.line("");
        }
        out.line(report.to_string().trim_end());
        out.json(&verdicts);
        out.flush();
        unjudged += verdicts.skipped as u64;
        if !verdicts.ok {
            let cases = counted(verdicts.failed as u64, "case");
            wrong.push(format!("{} failed {cases}", verdicts.backend));
        }
    }
    if !wrong.is_empty() {
        Err(Failure::new(Status::Wrong, wrong.join("; ")))
    } else if unjudged > 0 {
        let message = format!("{} could not be judged", counted(unjudged, "case"));
        Err(Failure::new(Status::Other, message))
    } else {
        Ok(())
    }
}

fn suites(args: &Check, backend: &dyn Backend) -> Result<Vec<Suite<'static>>, Failure> {
    let (mut suites, limits) = (Vec::new(), Limits::new(&args.limits));
    if !args.ops.is_empty() {
        let calls = super::calls(&args.ops)?;
        calls.iter().try_for_each(|call| limits.admit(call))?;
        suites.push(Suite::of_calls(calls));
    }
    if let Some(path) = &args.vectors {
        let vectors = vectors(path)?;
        admit_all(vectors.clone(), &limits, backend)?;
        suites.push(Suite::of_vectors(vectors));
    }
    if suites.is_empty() {
        suites.push(Suite::new());
    }
    Ok(suites)
}

/// A suite shows its calls only to a filter, so this one looks at each and lets none run.
fn admit_all(vectors: Vectors, limits: &Limits, backend: &dyn Backend) -> Result<(), Failure> {
    let refusal = OnceLock::new();
    let look = |call: &Call| {
        if let Err(failure) = limits.admit(call) {
            refusal.get_or_init(|| failure);
        }
        false
    };
    let _empty = Suite::of_vectors(vectors).only(look).run(backend);
    refusal.into_inner().map_or(Ok(()), Err)
}

fn vectors(path: &Path) -> Result<Vectors, Failure> {
    let Source { name, reader } = Source::open(path)?;
    Vectors::read(BufReader::new(crate::logs::decoded(reader)))
        .map_err(|error| Failure::from(error).at(name))
}
