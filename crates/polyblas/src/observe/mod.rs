//! Watching calls: the trace and the guard.
//!
//! An engine with neither has no [`Observer`]. With one, each job is wrapped as a [`Watched`], so that only that thin
//! wrapper is compiled for each op and element type.

mod escape;
mod finding;
mod guard;
mod output;
mod scan;
mod trace;

use std::time::{Duration, Instant};

pub(crate) use escape::Escaped;
pub use finding::{NonFinite, Origin};
pub use guard::Guard;
pub(crate) use guard::Inspector;
pub(crate) use output::print;
use polyblas_backend::exhaustive::Float;
use polyblas_backend::{
    Call, DType, Element, Job, MemoryId, Operation, Outcome, Result, TensorRef, bf16, f16,
};
pub use trace::Trace;
pub(crate) use trace::Tracer;

use crate::Explanation;
use crate::route::Router;

/// An operand of any floating-point type.
enum Floats<'a> {
    F32(TensorRef<'a, f32>),
    F64(TensorRef<'a, f64>),
    F16(TensorRef<'a, f16>),
    Bf16(TensorRef<'a, bf16>),
}

/// A job of any op and element type.
trait Watched {
    fn addresses(&self) -> Vec<usize>;

    /// Operand `index`, if it holds `dtype` and that is a floating-point type.
    fn floats(&self, index: usize, dtype: DType) -> Option<Floats<'_>>;

    /// Operand `index`, if it holds bytes.
    fn bytes(&self, index: usize) -> Option<TensorRef<'_, u8>>;

    fn run(&mut self, router: &Router) -> Result<Outcome>;
}

struct WatchedJob<'j, 'a, O: Operation, T: Element> {
    job: &'j mut Job<'a, O, T>,
    output: O::Output<T>,
}

impl<O: Operation, T: Element> Watched for WatchedJob<'_, '_, O, T> {
    fn addresses(&self) -> Vec<usize> {
        self.job.addresses().collect()
    }

    fn floats(&self, index: usize, dtype: DType) -> Option<Floats<'_>> {
        match dtype.float()? {
            Float::F32 => self.job.operand(index).map(Floats::F32),
            Float::F64 => self.job.operand(index).map(Floats::F64),
            Float::F16 => self.job.operand(index).map(Floats::F16),
            Float::Bf16 => self.job.operand(index).map(Floats::Bf16),
        }
    }

    fn bytes(&self, index: usize) -> Option<TensorRef<'_, u8>> {
        self.job.operand(index)
    }

    fn run(&mut self, router: &Router) -> Result<Outcome> {
        self.output = self.job.lower(router)?;
        Ok(self.output.into())
    }
}

/// What is known of a call before it runs.
struct Context<'a> {
    call: Call,
    label: Option<&'a str>,
    memory: Option<MemoryId>,
    route: Explanation,
    /// Whether its device only records it, so that there is nothing to wait for or to scan.
    is_captured: bool,
}

impl Context<'_> {
    fn backend(&self) -> &str {
        self.route.backend().unwrap_or("none")
    }
}

/// What became of a call, besides its result.
#[derive(Default)]
struct Report {
    time: Duration,
    warning: Option<NonFinite>,
}

pub(crate) struct Observer {
    tracer: Option<Tracer>,
    inspector: Option<Inspector>,
}

impl Observer {
    /// `None` if there is nothing to watch for.
    pub fn new(tracer: Option<Tracer>, inspector: Option<Inspector>) -> Option<Box<Self>> {
        (tracer.is_some() || inspector.is_some()).then(|| Box::new(Self { tracer, inspector }))
    }

    #[cold]
    #[inline(never)]
    pub fn run<O: Operation, T: Element>(
        &self,
        router: &Router,
        label: Option<&str>,
        job: &mut Job<'_, O, T>,
    ) -> Result<O::Output<T>> {
        let (call, memory, output) = (job.call(), job.memory(), Default::default());
        let mut watched = WatchedJob { job, output };
        self.watch(router, label, call, memory, &mut watched)?;
        Ok(watched.output)
    }

    fn watch(
        &self,
        router: &Router,
        label: Option<&str>,
        call: Call,
        memory: Option<MemoryId>,
        job: &mut dyn Watched,
    ) -> Result<()> {
        let route = Explanation::new(router, &call, memory);
        let mut devices = router.slots.iter().filter_map(|slot| slot.backend.memory());
        let is_captured =
            devices.any(|device| Some(device.id()) == memory && device.is_capturing());
        let context = Context { call, label, memory, route, is_captured };
        // The record comes before the guard's scans, which a bad pointer crashes just as it would the kernel.
        let begun = self.tracer.as_ref().map(|tracer| tracer.begin(&context, &job.addresses()));
        let mut report = Report::default();
        let result = self.guarded(router, &context, job, &mut report);
        if let Some(begun) = begun {
            begun.end(&context, &report, result.as_ref().err());
        }
        result
    }

    fn guarded(
        &self,
        router: &Router,
        context: &Context<'_>,
        job: &mut dyn Watched,
        report: &mut Report,
    ) -> Result<()> {
        let Some(inspector) = self.inspector.as_ref().filter(|_| !context.is_captured) else {
            return self.timed(router, context, job, report).map(drop);
        };
        inspector.before(context, job, report)?;
        let outcome = self.timed(router, context, job, report)?;
        inspector.after(context, job, outcome, report)
    }

    /// A traced call waits for its device: only then is its time its own, and its end record true.
    fn timed(
        &self,
        router: &Router,
        context: &Context<'_>,
        job: &mut dyn Watched,
        report: &mut Report,
    ) -> Result<Outcome> {
        if self.tracer.is_none() || context.is_captured {
            return job.run(router);
        }
        let mut backends = router.slots.iter().map(|slot| &slot.backend);
        let device = backends
            .find(|backend| Some(backend.name()) == context.route.backend())
            .and_then(|backend| backend.memory());
        let start = Instant::now();
        let result = job.run(router);
        let waited = device.map_or(Ok(()), |memory| memory.synchronize());
        report.time = start.elapsed();
        result.and_then(|outcome| waited.map(|()| outcome))
    }
}
