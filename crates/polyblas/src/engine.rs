//! The engine: its backends, its memory, and what it tells of its calls.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use polyblas_backend::{
    Backend, Buffer, Call, Element, Error, Job, Memory, MemoryId, Operation, Result, Runner,
    ThreadLimit, Value,
};

use crate::observe::Observer;
use crate::route::Router;
use crate::shortcuts::{Shortcut, Shortcuts};
use crate::{Counts, EngineBuilder, Explanation, Fallback};

/// Runs ops on its backends. It is cheap to clone, and any number of threads may call it at once.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    label: Option<Arc<str>>,
    /// Only if it is below the engine's own count.
    thread_limit: Option<NonZeroUsize>,
}

struct Shared {
    router: Router,
    /// With the slot of the built-in `rust`, which declines no call: only if it is asked first, and nothing watches.
    shortcuts: Option<(Shortcuts, usize)>,
    observer: Option<Box<Observer>>,
    threads: NonZeroUsize,
    unavailable: Vec<(String, Error)>,
}

impl Engine {
    /// An engine with every compiled-in backend that loads, unless the [environment](EngineBuilder::with_env) says
    /// otherwise.
    pub fn new() -> Result<Self> {
        Self::builder().with_env().build()
    }

    /// Settings for a new engine.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    pub(crate) fn from_parts(
        router: Router,
        shortcuts: Option<(Shortcuts, usize)>,
        observer: Option<Box<Observer>>,
        threads: NonZeroUsize,
        unavailable: Vec<(String, Error)>,
    ) -> Self {
        let shortcuts = shortcuts.filter(|_| observer.is_none());
        let shared = Shared { router, shortcuts, observer, threads, unavailable };
        Self { shared: Arc::new(shared), label: None, thread_limit: None }
    }

    /// Runs a job by a short cut if it has one, and otherwise by its route.
    #[inline(always)]
    pub(crate) fn run_quickly<O: Shortcut, T: Element>(
        &self,
        mut job: Job<'_, O, T>,
    ) -> Result<O::Output<T>> {
        let Shared { router, shortcuts, .. } = &*self.shared;
        if let Some((shortcuts, rust)) = shortcuts
            && !router.preferences.may_be_recorded(job.op())
            // A short cut has no plan, so it would clear the output.
            && !job.may_be_uninit()
            && let Some(output) = O::run(shortcuts, job.args())
        {
            router.slots[*rust].counters.count_call(false);
            return Ok(output);
        }
        // Moved, so that only this path writes the job to memory.
        self.run(&mut { job })
    }

    /// A handle of this engine whose calls carry `label` in the [trace](crate::Trace) and in the
    /// [guard](crate::Guard)'s reports, on whichever thread they are made. It replaces this handle's label.
    #[must_use]
    pub fn labelled(&self, label: impl Into<Arc<str>>) -> Self {
        Self { label: Some(label.into()), ..self.clone() }
    }

    /// A handle of this engine whose calls use at most `threads` threads, and never more than it was built with. It
    /// replaces this handle's count. It costs as little as a clone, and starts no thread.
    #[must_use]
    pub fn with_threads(&self, threads: NonZeroUsize) -> Self {
        Self { thread_limit: (threads < self.shared.threads).then_some(threads), ..self.clone() }
    }

    /// The [label](Self::labelled) of this handle.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// Its backends, in the order in which it tries them by default.
    pub fn backends(&self) -> impl Iterator<Item = &dyn Backend> {
        self.shared.router.slots.iter().map(|slot| &*slot.backend)
    }

    /// The built-in backends that an engine with no list could not load, each with the reason.
    pub fn unavailable(&self) -> impl Iterator<Item = (&str, &Error)> {
        self.shared.unavailable.iter().map(|(name, error)| (name.as_str(), error))
    }

    /// The most threads that one call through this handle uses on a built-in backend.
    pub fn threads(&self) -> usize {
        self.thread_limit.unwrap_or(self.shared.threads).get()
    }

    /// Its fallback policy.
    pub fn fallback(&self) -> Fallback {
        self.shared.router.fallback
    }

    /// What each backend has run so far.
    pub fn counts(&self) -> Vec<Counts> {
        self.shared
            .router
            .slots
            .iter()
            .map(|slot| slot.counters.read(slot.backend.name()))
            .collect()
    }

    /// The route of `call` on operands in the host's memory.
    pub fn explain(&self, call: &Call) -> Explanation {
        self.explain_in(call, None)
    }

    /// The route of `call` on operands in `memory`: that of a [buffer](Buffer::memory), or `None` for the host's.
    pub fn explain_in(&self, call: &Call, memory: Option<MemoryId>) -> Explanation {
        let _limit = self.thread_limit.map(ThreadLimit::new);
        Explanation::new(&self.shared.router, call, memory)
    }

    /// Where its buffers live: in the memory of its first backend. That is a device's, or `None` for the host's.
    pub fn memory(&self) -> Option<&dyn Memory> {
        self.backends().next().and_then(Backend::memory)
    }

    /// A buffer of `len` zeros in the engine's [memory](Self::memory).
    pub fn zeros<T: Value>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeros(self.memory(), len)
    }

    /// A copy of `values` in the engine's [memory](Self::memory).
    pub fn upload<T: Value>(&self, values: &[T]) -> Result<Buffer<T>> {
        Buffer::from_slice(self.memory(), values)
    }

    /// Waits until its devices have done all the calls so far, and reports their faults. Calls on the host are done
    /// when they return.
    pub fn synchronize(&self) -> Result<()> {
        self.backends().filter_map(Backend::memory).try_for_each(Memory::synchronize)
    }
}

impl Runner for Engine {
    #[inline(always)]
    fn run<O: Operation, T: Element>(&self, job: &mut Job<'_, O, T>) -> Result<O::Output<T>> {
        let _limit = self.thread_limit.map(ThreadLimit::new);
        match &self.shared.observer {
            None => job.lower(&self.shared.router),
            Some(observer) => observer.run(&self.shared.router, self.label(), job),
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("backends", &self.backends().map(Backend::name).collect::<Vec<_>>())
            .field("threads", &self.threads())
            .field("fallback", &self.fallback())
            .field("label", &self.label())
            .finish_non_exhaustive()
    }
}
