//! `polyblas explain`

use polyblas::backend::{Access, Memory, Op};
use polyblas::{Call, Verdict};
use serde::Serialize;

use crate::args::Explain;
use crate::failure::{Failure, Status};
use crate::output::Output;

#[derive(Serialize)]
struct Route<'a> {
    op: String,
    lowered: Option<String>,
    output_shape: Option<Vec<usize>>,
    ran_on: Option<&'a str>,
    kernel: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    fallback: bool,
    bytes_transferred: u64,
    route: Vec<Step<'a>>,
}

#[derive(Serialize)]
struct Step<'a> {
    backend: &'a str,
    verdict: &'static str,
    reason: Option<String>,
}

pub fn run(args: &Explain, out: &mut Output) -> Result<(), Failure> {
    let calls = super::calls(&args.ops)?;
    let mut builder = args.engine.builder();
    if let Some(policy) = args.fallback {
        builder = builder.fallback(policy);
    }
    let engine = builder.build()?;
    let mut ended = Ok(());
    for call in &calls {
        let route = engine.explain_in(call, engine.memory().map(Memory::id));
        let output_shape = pooled_shape(call);
        out.line(&route);
        if let Some(kernel) = route.kernel() {
            out.line(format_args!("  the kernel is {kernel}"));
        }
        if let Some(shape) = &output_shape {
            let sizes: Vec<String> = shape.iter().map(usize::to_string).collect();
            out.line(format_args!("  the output is {}", sizes.join("x")));
        }
        out.json(&Route {
            op: call.to_string(),
            lowered: route.lowered().map(Call::to_string),
            output_shape,
            ran_on: route.backend(),
            kernel: route.kernel(),
            reason: route.reason(),
            fallback: route.is_fallback(),
            bytes_transferred: route.bytes_transferred(),
            route: route.verdicts().map(step).collect(),
        });
        if route.lowered().is_some() && route.backend().is_none() {
            let reasons = route.verdicts().map(|(name, verdict)| format!("{name} {verdict}"));
            let reasons = reasons.collect::<Vec<_>>().join("; ");
            let message = format!("no backend may run `{call}`: {reasons}");
            ended = Err(Failure::new(Status::Other, message));
        }
    }
    ended
}

/// The one shape that an op line does not state.
fn pooled_shape(call: &Call) -> Option<Vec<usize>> {
    let operands = matches!(call.op(), Op::Pool(_)).then(|| call.operands())?;
    let output = operands.iter().find(|operand| operand.access == Access::Write)?;
    Some(output.layout.shape().to_vec())
}

fn step((backend, verdict): (&str, Verdict)) -> Step<'_> {
    let (verdict, reason) = match verdict {
        Verdict::Runs => ("runs", None),
        Verdict::Declined(decline) => ("declined", Some(decline.to_string())),
        Verdict::Denied => ("denied", Some(verdict.to_string())),
        _ => ("passed_over", Some(verdict.to_string())),
    };
    Step { backend, verdict, reason }
}
