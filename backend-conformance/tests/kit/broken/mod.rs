//! Backends with one deliberate fault each. The kit must catch it, and print a line that reproduces it.

mod activation;
mod conduct;
mod conv;
mod gemm;
mod level1;
mod pool;
mod quantised;
mod rows;
mod tensors;

use polyblas_backend::*;
use polyblas_conformance::{Level, Suite};

use crate::flawed::{Flawed, Run, each, right};
use crate::{REFERENCE, call};

fn f32_cases_of<O: Operation>(level: Level) -> Suite<'static> {
    Suite::new().level(level).only(|call| {
        call.op().name() == O::NAME && call.dtype() == DType::F32 && !is_quantised(call)
    })
}

fn is_quantised(call: &Call) -> bool {
    matches!(call.op(), Op::Gemm(op) if op.b_blocks().is_some())
}

/// Whether `call` has no other activation than ReLU.
fn is_at_most_relu(call: &Call) -> bool {
    call.to_string().split_once("activation=").is_none_or(|(_, rest)| rest.starts_with("relu"))
}

#[track_caller]
fn caught_by<O: Operation>(suite: Suite<'_>, symptom: &str, run: Run<O>) {
    let report = suite.run(&Flawed(run));
    // The first lines come with data of their own. A seeded case shows that the whole kind of fault is caught.
    let mut seeded = report.failures().iter().filter(|failure| failure.message.contains("(on "));
    let failure = seeded.find(|failure| failure.message.contains(symptom));
    let printed = failure.unwrap_or_else(|| panic!("no `{symptom}` in {report}")).to_string();
    let line = printed.lines().next().unwrap().strip_prefix("FAILED ").unwrap();
    let again = Suite::of_calls([call(line)]);
    assert_eq!(again.run(&Flawed(run)).failures()[0].to_string(), printed);
    again.run(REFERENCE).assert_passed();
}

#[track_caller]
fn caught<O: Operation>(symptom: &str, run: Run<O>) {
    caught_by(f32_cases_of::<O>(Level::Light), symptom, run);
}
