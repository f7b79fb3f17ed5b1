//! Which cases are run, and what a backend must accept.

use std::fmt;

use polyblas_backend::{Backend, Call, Decline, Features, Op};

use crate::cases::{self, Case, Method};
use crate::operand::is_sparse;
use crate::trial::{self, Tried, Trouble, catching};
use crate::{Failure, Report, Vectors};

/// Runs the whole suite on `backend`.
pub fn check(backend: &dyn Backend) -> Report {
    Suite::new().run(backend)
}

/// How many of the built-in cases are run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Some of every kind, and few large ones: for emulators, sanitizers and unoptimised kernels.
    Light,
    /// All of them.
    #[default]
    Full,
}

type Predicate<'a> = Box<dyn Fn(&Call) -> bool + 'a>;

enum Source {
    BuiltIn,
    Calls(Vec<Call>),
    Vectors(Vectors),
}

/// A set of cases to run on backends.
///
/// ```
/// use polyblas_backend::{DType, Op};
/// use polyblas_conformance::{Level, Suite};
///
/// # let backend = polyblas_reference::ReferenceBackend;
/// Suite::new()
///     .level(Level::Light)
///     .only(|call| matches!(call.op(), Op::Scal(_)))
///     .must_accept(|call| call.dtype() == DType::F32)
///     .run(&backend)
///     .assert_passed();
/// ```
///
/// Predicates see a call as the backend would, once [lowered](Call::lowered).
#[must_use]
pub struct Suite<'a> {
    source: Source,
    level: Level,
    filters: Vec<Predicate<'a>>,
    pins: Vec<Predicate<'a>>,
}

impl Default for Suite<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Suite<'a> {
    /// The built-in cases, which cover the whole contract.
    pub fn new() -> Self {
        Self { source: Source::BuiltIn, level: Level::Full, filters: Vec::new(), pins: Vec::new() }
    }

    /// These calls, each in every way in which a built-in case is run. Their size is not limited: see
    /// [`Workload::bytes`](crate::Workload::bytes).
    pub fn of_calls(calls: impl IntoIterator<Item = Call>) -> Self {
        Self { source: Source::Calls(calls.into_iter().collect()), ..Self::new() }
    }

    /// These vectors, each in both layouts and in every type that holds its inputs exactly.
    pub fn of_vectors(vectors: Vectors) -> Self {
        Self { source: Source::Vectors(vectors), ..Self::new() }
    }

    /// How many of the built-in cases are run. Given calls and vectors are all run.
    pub fn level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// Leaves out the cases for which `filter` does not hold.
    pub fn only(mut self, filter: impl Fn(&Call) -> bool + 'a) -> Self {
        self.filters.push(Box::new(filter));
        self
    }

    /// Makes it a failure to decline a case for which `pin` holds, or any earlier pin.
    ///
    /// So that a pin means the same in every release, a built-in case may still be declined for the lack of a whole op or
    /// feature that came after 0.1. To pin those, give the calls.
    pub fn must_accept(mut self, pin: impl Fn(&Call) -> bool + 'a) -> Self {
        self.pins.push(Box::new(pin));
        self
    }

    /// Runs the cases on `backend` alone, in its own memory.
    ///
    /// If a kernel touches an unmapped page beside an operand, this prints the op line to standard error and ends the
    /// process with status 1.
    pub fn run(&self, backend: &dyn Backend) -> Report {
        self.run_with_progress(backend, |_, _| {})
    }

    /// Like [`run`](Self::run), and tells `progress` how many cases are done, and how many there are.
    pub fn run_with_progress(
        &self,
        backend: &dyn Backend,
        mut progress: impl FnMut(usize, usize),
    ) -> Report {
        self.run_cases(backend, &mut progress)
    }

    fn run_cases(&self, backend: &dyn Backend, progress: &mut dyn FnMut(usize, usize)) -> Report {
        let given: Vec<_> = match &self.source {
            Source::BuiltIn => Vec::new(),
            Source::Calls(calls) => calls.iter().cloned().map(Case::given).collect(),
            Source::Vectors(vectors) => vectors.cases(&mut |_| true),
        };
        let built_in = match self.source {
            Source::BuiltIn => cases::built_in(self.level),
            _ => &[],
        };
        // Elements that lie gigabytes apart are free on the host, but a device must allocate the gaps.
        let fits = |case: &&Case| {
            backend.memory().is_none()
                || !case.call.operands().iter().any(|operand| is_sparse(&operand.layout))
        };
        let is_wanted = |case: &&Case| self.filters.iter().all(|filter| filter(&case.asked()));
        let cases: Vec<_> = built_in.iter().filter(fits).chain(&given).filter(is_wanted).collect();
        let mut report = Report::new(backend.name());
        for (done, case) in cases.iter().enumerate() {
            progress(done, cases.len());
            self.record(backend, case, &mut report);
        }
        progress(cases.len(), cases.len());
        report
    }

    fn is_pinned(&self, call: &Call, decline: &Decline) -> bool {
        let is_first_op = matches!(
            call.op(),
            Op::Gemm(_)
                | Op::Copy(_)
                | Op::Scal(_)
                | Op::Fill(_)
                | Op::Axpy(_)
                | Op::Dot(_)
                | Op::Stats(_)
                | Op::Pool(_)
                | Op::PoolBackward(_)
        );
        let first_features = Features::BATCH
            | Features::EPILOGUE
            | Features::PACKED
            | Features::HALF_FACTORS
            | Features::INDICES;
        let came_later = match *decline {
            Decline::Op => !is_first_op,
            Decline::Features(lacking) => !is_first_op || !first_features.contains(lacking),
            _ => false,
        };
        !(came_later && matches!(self.source, Source::BuiltIn))
            && self.pins.iter().any(|pin| pin(call))
    }

    fn record(&self, backend: &dyn Backend, case: &Case, report: &mut Report) {
        let asked = case.asked();
        let row = report.row(&asked);
        let tried = match catching(|| Ok(case.call.plan(backend))) {
            Ok(Ok(_)) => try_case(backend, case),
            Ok(Err(decline)) if self.is_pinned(&asked, &decline) => {
                Err(Trouble::Failed(format!("it must be accepted, but was declined: {decline}")))
            }
            Ok(Err(decline)) => return *row.declined.entry(decline.to_string()).or_default() += 1,
            Err(trouble) => Err(trouble.during(|| "while planning".into())),
        };
        match tried {
            Ok(()) => row.passed += 1,
            Err(Trouble::Skipped(reason)) => *row.skipped.entry(reason).or_default() += 1,
            Err(Trouble::Failed(message)) => {
                row.failed += 1;
                report.failures.push(Failure { call: case.call.clone(), message });
            }
        }
    }
}

fn try_case(backend: &dyn Backend, Case { call, method }: &Case) -> Tried {
    match method {
        Method::Seeded { runs, together } => {
            trial::alone(backend, call, *runs)?;
            if *together { trial::together(backend, call) } else { Ok(()) }
        }
        Method::Known(known) => known.run(backend, call),
        Method::Refuted(fault) => Err(Trouble::Failed(fault.clone())),
    }
}

impl fmt::Debug for Suite<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite").field("level", &self.level).finish_non_exhaustive()
    }
}
