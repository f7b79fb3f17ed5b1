//! The runs that one call is put through.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::RwLock;
use std::thread;

use polyblas_backend::exhaustive::{Op, PoolKind};
use polyblas_backend::{Backend, Call, Error, ErrorKind, Layout, Outcome};

use crate::Workload;
use crate::cost::{self, product, real_taps};
use crate::judge::{Amend, Verdict};
use crate::operand::{Data, Fence, Placement};
use crate::oracle::Pass;

/// The oracle's effort for one run, in multiply-adds: enough to compare every element of every built-in case.
const BUDGET: u64 = 1 << 27;

const PLACEMENTS: [Placement; 3] =
    [Placement::Fenced(Fence::After), Placement::Misaligned, Placement::Fenced(Fence::Before)];

/// The threads that call at once, and the calls that each makes.
const CALLERS: usize = 4;
const ROUNDS: usize = 3;

/// Why a call did not pass.
pub(crate) enum Trouble {
    Failed(String),
    /// The kit could not judge it.
    Skipped(String),
}

pub(crate) type Tried<T = ()> = Result<T, Trouble>;

impl Trouble {
    pub fn during(self, circumstances: impl FnOnce() -> String) -> Self {
        match self {
            Self::Failed(fault) => Self::Failed(format!("{fault} ({})", circumstances())),
            skipped => skipped,
        }
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Failed(format!("it returned an error: {error}"))
    }
}

/// For an error in making the operands: lack of memory is no fault of the backend.
pub(crate) fn unprepared(error: Error) -> Trouble {
    match error.kind() {
        ErrorKind::OutOfMemory => Trouble::Skipped("the operands do not fit in memory".into()),
        _ => error.into(),
    }
}

/// The data that can tell a wrong result of `call` from a right one, the most telling first.
fn data_for(call: &Call) -> Vec<Data> {
    use Data::*;
    // About half of the results get a special term, and the rest show that none leaks.
    let specials = |terms: u64| Specials(terms.saturating_mul(2).clamp(4, 1 << 13) as u32);
    let (geometry, is_forward) = match call.op().exhaustive() {
        Op::Gemm(op) => return vec![Integers, Uniform, specials(product([2, op.k()]))],
        Op::TensorGemm(op) => {
            return vec![Integers, Uniform, specials(product([2, op.matrix().k()]))];
        }
        Op::Copy(_) => return vec![AnyBits, AnyBits, Specials(4)],
        Op::Convert(_) | Op::TensorCopy(_) => return vec![Ties, AnyBits, Uniform, Specials(4)],
        Op::Scal(_) => return vec![Specials(4), AnyBits, Uniform],
        Op::Dot(op) => return vec![Integers, Constant, Uniform, specials(op.x().len() as u64)],
        Op::Stats(_) => {
            return vec![
                specials(cost::arithmetic(call) / 8),
                Offset,
                Huge,
                Constant,
                AnyBits,
                Tiny,
                Specials(1),
            ];
        }
        Op::Pool(op) => (op.geometry(), true),
        Op::PoolBackward(op) => (op.geometry(), false),
        Op::Fill(_) | Op::Axpy(_) => return vec![Uniform, Specials(4), Integers],
        Op::Softmax(op) => {
            return vec![
                Wide,
                NegativeInfinities,
                Offset,
                Huge,
                Constant,
                specials(op.y().cols() as u64),
            ];
        }
        Op::Norm(op) => {
            return vec![Uniform, Offset, Huge, Constant, Tiny, specials(op.y().cols() as u64)];
        }
        Op::Activate(_) => return vec![Wide, AnyBits, Specials(4)],
        Op::Conv(_) | Op::ConvBackwardData(_) | Op::ConvBackwardWeights(_) => {
            // Under Winograd's transforms one special value may spoil a whole tile, so there are only a few.
            let terms = Pass::of(call.op()).map_or(0, |pass| match pass.is_fast {
                true => call.operands()[0].layout.count() as u64 / 12,
                false => pass.terms().saturating_mul(2),
            });
            return vec![Integers, Uniform, specials(terms)];
        }
    };
    let specials = specials(product(geometry.axes().iter().map(real_taps)) / 2);
    match geometry.kind().exhaustive() {
        PoolKind::Max if is_forward => vec![specials, NegativeInfinities, Integers, AnyBits],
        PoolKind::Max => vec![Integers, specials, Uniform, NegativeInfinities],
        PoolKind::AvgIncludePad | PoolKind::AvgExcludePad => vec![Uniform, specials, Integers],
    }
}

fn seed_of(call: &Call) -> u64 {
    let line = call.to_string();
    line.bytes().fold(0, |hash: u64, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
}

/// Runs `call` on up to `most` kinds of data.
pub(crate) fn alone(backend: &dyn Backend, call: &Call, most: usize) -> Tried {
    let (trials, seed) =
        (data_for(call).into_iter().zip(PLACEMENTS.into_iter().cycle()), seed_of(call));
    trials.take(most).zip(0..).try_for_each(|(trial, index)| {
        let workload =
            Workload::seeded(call, backend.memory(), trial, seed.wrapping_add(index), &|_| {});
        let workload = workload.map_err(unprepared)?;
        let tried = run_and_judge(backend, workload, BUDGET, &|_, _, expected| expected);
        tried.map_err(|trouble| trouble.during(|| format!("on {}", trial.0.name())))
    })
}

pub(crate) fn run_and_judge(
    backend: &dyn Backend,
    mut workload: Workload<'_>,
    budget: u64,
    amend: Amend<'_>,
) -> Tried {
    let keeps_forms = Pass::of(workload.call().op()).is_some_and(|pass| pass.w_is_packed);
    let mut run = || {
        workload.reset()?;
        let outcome = catching(|| workload.run(&backend))?;
        judged(&workload, outcome, budget, amend)
    };
    run()?;
    if keeps_forms {
        run().map_err(|trouble| trouble.during(|| "with the kept form of the weights".into()))?;
    }
    Ok(())
}

fn judged(workload: &Workload<'_>, outcome: Outcome, budget: u64, amend: Amend<'_>) -> Tried {
    match workload.judge(outcome, budget, amend)? {
        Verdict::Right { .. } => Ok(()),
        Verdict::Wrong(fault) => Err(Trouble::Failed(fault)),
        Verdict::Unchecked => Err(Trouble::Skipped("the oracle would take too long".into())),
    }
}

/// Makes a backend's panic a failure like any other.
pub(crate) fn catching<T>(work: impl FnOnce() -> polyblas_backend::Result<T>) -> Tried<T> {
    let returned = catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Trouble::Failed(format!("it panicked: {text}"))
    });
    Ok(returned??)
}

/// Runs `call` from several threads at once, each with outputs of its own. Half share one set of inputs and half
/// another, so that both writing to an input and sharing scratch show.
pub(crate) fn together(backend: &dyn Backend, call: &Call) -> Tried {
    let trial = (data_for(call)[0], Placement::Aligned);
    let prepare = |caller: usize| {
        let seed = seed_of(call) ^ (caller as u64 % 2);
        Workload::seeded(call, backend.memory(), trial, seed, &|_| {}).map_err(unprepared)
    };
    let shared = [prepare(0)?, prepare(1)?];
    let rounds_of = |caller| (0..ROUNDS).map(|_| prepare(caller)).collect::<Tried<Vec<_>>>();
    let callers = (0..CALLERS).map(rounds_of).collect::<Tried<Vec<_>>>()?;

    let gate = RwLock::new(());
    let call_and_judge = |mut rounds: Vec<Workload<'_>>, shared: &Workload<'_>| {
        drop(gate.read());
        // Judging comes after all the runs, which then overlap as much as they can.
        let outcomes =
            rounds.iter_mut().map(|own| catching(|| own.run_on_inputs_of(shared, backend)));
        let outcomes = outcomes.collect::<Tried<Vec<_>>>()?;
        rounds
            .iter()
            .zip(outcomes)
            .try_for_each(|(own, outcome)| judged(own, outcome, BUDGET, &|_, _, expected| expected))
    };
    let tried = thread::scope(|scope| {
        let closed = gate.write();
        let start = |(rounds, shared)| {
            thread::Builder::new().spawn_scoped(scope, move || call_and_judge(rounds, shared))
        };
        let threads: Vec<_> = callers.into_iter().zip(shared.iter().cycle()).map(start).collect();
        drop(closed);
        threads.into_iter().try_for_each(|thread| {
            let thread = thread
                .map_err(|error| Trouble::Skipped(format!("cannot start a thread: {error}")))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    });
    tried.map_err(|trouble| trouble.during(|| format!("with {CALLERS} callers at once")))
}
