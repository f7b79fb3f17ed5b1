//! Checks and times calls on each backend.

use std::time::Duration;

use polyblas::Call;
use polyblas::backend::Access;
use polyblas::backend::exhaustive::Op;
use polyblas_conformance::{Verdict, Workload};
use serde::Serialize;

use crate::engines::Contender;
use crate::failure::{Failure, Status};
use crate::output::{Output, Progress, counted};

/// The timing of all calls on one backend aims at this, within the bounds for one call.
const BUDGET: Duration = Duration::from_secs(10);
const MIN_CALL_BUDGET: Duration = Duration::from_millis(2);
const SAMPLES: u32 = 15;
/// Fewer samples have no meaningful median, but a call longer than `PATIENCE` gets just one.
const MIN_SAMPLES: usize = 3;
const PATIENCE: Duration = Duration::from_secs(1);
/// Idle OpenMP workers spin for 200 ms, and would take cores from the next backend.
const OPENMP_SPIN: Duration = Duration::from_millis(250);

/// What the comparison with the reference result found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Ok,
    /// A sample of the output is right.
    Sampled,
    Unchecked,
    Wrong,
    /// The call did not run to its end.
    Failed,
}

/// One call on one backend.
pub struct Measurement {
    /// There is none if the call has nothing to compute, or nobody may run it.
    pub ran_on: Option<String>,
    /// Why the listed backend did not run it.
    pub fallback: Option<String>,
    /// The median time of one call.
    pub seconds: Option<f64>,
    pub check: Check,
    /// What is wrong, or what failed.
    pub problem: Option<String>,
}

/// One call on each backend.
pub struct Comparison {
    pub call: Call,
    pub measurements: Vec<Measurement>,
}

/// Measures each call on each contender, giving a call up to `call_budget` on each.
pub fn compare(
    calls: Vec<Call>,
    contenders: &[Contender],
    call_budget: Duration,
) -> Vec<Comparison> {
    let share = BUDGET.div_f64(calls.len().max(1) as f64);
    let budget = share.min(call_budget).max(MIN_CALL_BUDGET);
    let progress = Progress::new(calls.len() * contenders.len());
    let new = |call| Comparison { call, measurements: Vec::new() };
    let mut comparisons: Vec<Comparison> = calls.into_iter().map(new).collect();
    for (index, contender) in contenders.iter().enumerate() {
        let name = contender.name.as_str();
        for Comparison { call, measurements } in &mut comparisons {
            progress.start(format!("{name}: {call}"));
            measurements.push(measure(call, contender, budget));
            progress.advance();
        }
        let ran_openmp = (contender.engine.counts().iter())
            .any(|counts| counts.calls > 0 && matches!(&*counts.backend, "mkl" | "onednn"));
        if ran_openmp && contender.engine.threads() > 1 && index + 1 < contenders.len() {
            std::thread::sleep(OPENMP_SPIN);
        }
    }
    comparisons
}

fn measure(call: &Call, contender: &Contender, budget: Duration) -> Measurement {
    let (engine, route) = (&contender.engine, contender.route(call));
    let refusal = route.verdicts().next().filter(|_| route.is_fallback());
    let mut measurement = Measurement {
        ran_on: route.backend().map(str::to_owned),
        fallback: refusal.map(|(name, verdict)| format!("{name} {verdict}")),
        seconds: None,
        check: Check::Failed,
        problem: None,
    };
    let measured = Workload::new(call, contender.memory()).and_then(|mut workload| {
        // This run also warms the caches, the threads and any compiled kernel.
        (measurement.check, measurement.problem) = match workload.check(engine)? {
            Verdict::Right { compared, total } if compared < total => (Check::Sampled, None),
            Verdict::Right { .. } => (Check::Ok, None),
            Verdict::Wrong(problem) => (Check::Wrong, Some(problem)),
            _ => (Check::Unchecked, None),
        };
        median_seconds(budget, |runs| workload.time(engine, runs))
    });
    match measured {
        Ok(seconds) => measurement.seconds = Some(seconds),
        Err(_) if measurement.check == Check::Wrong => {}
        Err(error) => {
            (measurement.check, measurement.problem) = (Check::Failed, Some(error.to_string()));
        }
    }
    measurement
}

/// The median time of one run. `time` gives that of so many runs, which grow until the clock's cost is lost in them.
fn median_seconds(
    budget: Duration,
    mut time: impl FnMut(u64) -> polyblas::Result<Duration>,
) -> polyblas::Result<f64> {
    const MAX_RUNS: u64 = 1 << 24;
    let (mut runs, mut samples, mut spent) = (1, Vec::new(), Duration::ZERO);
    while spent < budget || samples.len() < MIN_SAMPLES && spent < PATIENCE {
        let elapsed = time(runs)?;
        if elapsed * 2 < budget / SAMPLES && runs < MAX_RUNS {
            runs *= 2;
        } else {
            samples.push(elapsed.as_secs_f64() / runs as f64);
            spent += elapsed.max(budget / SAMPLES / 2);
        }
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples[(samples.len() - 1) / 2])
}

/// What sets the speed of an op.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bound {
    Arithmetic,
    Traffic,
}

impl Bound {
    pub fn of(call: &Call) -> Self {
        match call.op().exhaustive() {
            Op::Gemm(_) | Op::TensorGemm(_) => Self::Arithmetic,
            Op::Conv(_) | Op::ConvBackwardData(_) | Op::ConvBackwardWeights(_) => Self::Arithmetic,
            Op::Copy(_)
            | Op::Convert(_)
            | Op::TensorCopy(_)
            | Op::Scal(_)
            | Op::Fill(_)
            | Op::Axpy(_)
            | Op::Activate(_)
            | Op::Softmax(_)
            | Op::Norm(_)
            | Op::Dot(_)
            | Op::Stats(_)
            | Op::Pool(_)
            | Op::PoolBackward(_) => Self::Traffic,
        }
    }
}

/// The speed of a call: arithmetic for a gemm or convolution, and memory traffic for the other ops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    Gflops(f64),
    GigabytesPerSecond(f64),
}

impl Rate {
    pub fn of(call: &Call, seconds: f64) -> Option<Self> {
        let call = call.lowered().filter(|_| seconds > 0.0)?;
        if Bound::of(&call) == Bound::Arithmetic {
            return Some(Self::Gflops(Workload::arithmetic(&call) as f64 / seconds / 1e9));
        }
        let operands = call.operands();
        let traffic = operands.iter().map(|operand| match operand.access {
            Access::ReadWrite => 2.0 * operand.bytes() as f64,
            Access::Read | Access::Write => operand.bytes() as f64,
        });
        Some(Self::GigabytesPerSecond(traffic.sum::<f64>() / seconds / 1e9))
    }
}

/// Names every wrong result and failed call, and fails if there is one.
pub fn conclude<'a>(
    comparisons: impl Iterator<Item = &'a Comparison>,
    contenders: &[Contender],
    out: &mut Output,
) -> Result<(), Failure> {
    let (mut wrong, mut failed) = (0, 0);
    for Comparison { call, measurements } in comparisons {
        for (measurement, contender) in measurements.iter().zip(contenders) {
            let Some(problem) = &measurement.problem else {
                continue;
            };
            let (count, verb) = match measurement.check {
                Check::Wrong => (&mut wrong, "is wrong"),
                _ => (&mut failed, "failed"),
            };
            *count += 1;
            let listed = contender.name.as_str();
            let backend = measurement.ran_on.as_deref().unwrap_or(listed);
            out.complain(&format!("{backend} {verb} on `{call}`: {problem}"));
        }
    }
    match (wrong, failed) {
        (0, 0) => Ok(()),
        (0, _) => Err(Failure::new(Status::Other, counted(failed, "failed call"))),
        _ => Err(Failure::new(Status::Wrong, counted(wrong, "wrong result"))),
    }
}

#[cfg(test)]
mod tests {
    use polyblas::backend::{Args, Backend, Kernel, Ops, Plan, Planned, Scal};
    use polyblas::{Engine, Error, ErrorKind};

    use super::*;

    #[test]
    fn the_median_ignores_an_interrupted_sample() {
        let mut batches = 0;
        let seconds = median_seconds(Duration::from_millis(30), |runs| {
            batches += 1;
            let pause = if batches == 14 { 5_000_000 } else { 0 };
            Ok(Duration::from_nanos(runs * 500 + pause))
        });
        assert!((seconds.unwrap() - 500e-9).abs() < 1e-12);
        assert!(batches > 14);
    }

    #[test]
    fn a_long_call_runs_once_and_a_stopped_clock_ends() {
        let mut total_runs = 0;
        let seconds = median_seconds(Duration::from_millis(30), |runs| {
            total_runs += runs;
            Ok(Duration::from_secs(2 * runs))
        });
        assert_eq!((seconds.unwrap(), total_runs), (2.0, 1));
        let stopped = median_seconds(Duration::from_millis(30), |_| Ok(Duration::ZERO));
        assert_eq!(stopped.unwrap(), 0.0);
    }

    #[test]
    fn rates_count_flops_or_traffic() {
        let rate = |line: &str| Rate::of(&line.parse().unwrap(), 1e-3);
        assert_eq!(rate("gemm f32 m=100 n=100 k=100 batch=3"), Some(Rate::Gflops(6.0)));
        assert_eq!(rate("axpy f64 n=1000000"), Some(Rate::GigabytesPerSecond(24.0)));
        assert_eq!(rate("copy f32 n=0"), None);
    }

    /// Its scal does nothing, or fails.
    struct Broken(Option<ErrorKind>);

    impl Backend for Broken {
        fn name(&self) -> &str {
            "broken"
        }

        fn f32(&self) -> Option<&dyn Ops<f32>> {
            Some(self)
        }
    }

    impl Ops<f32> for Broken {
        fn scal<'a>(&'a self, op: &'a Scal) -> Planned<'a, Scal, f32> {
            Ok(Plan::new(self, op))
        }
    }

    impl Kernel<Scal, f32> for Broken {
        fn run(&self, _: Args<'_, Scal, f32>) -> polyblas::Result<()> {
            self.0.map_or(Ok(()), |kind| Err(Error::new(kind, "the fuse blew")))
        }
    }

    #[test]
    fn wrong_results_and_failures_set_the_exit_status() {
        for (fault, check, status) in [
            (None, Check::Wrong, Status::Wrong),
            (Some(ErrorKind::ExecutionFailed), Check::Failed, Status::Other),
        ] {
            let builder = Engine::builder().register(Broken(fault));
            let contenders = [Contender::new(&builder, "broken").unwrap()];
            let calls = ["scal f32 n=9 alpha=2", "copy f32 n=9"].map(|line| line.parse().unwrap());
            let compared = compare(calls.into(), &contenders, Duration::ZERO);
            let [scal, copy] = [0, 1].map(|at| &compared[at].measurements[0]);
            assert_eq!((scal.check, scal.ran_on.as_deref()), (check, Some("broken")));
            assert_eq!((copy.check, copy.ran_on.as_deref()), (Check::Ok, Some("reference")));
            assert_eq!(copy.fallback.as_deref(), Some("broken declined: it does not have this op"));
            let ended = conclude(compared.iter(), &contenders, &mut Output::new(false));
            assert_eq!(ended.unwrap_err().status, status);
        }
    }
}
