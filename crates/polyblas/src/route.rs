//! Which backend runs a call.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use polyblas_backend::{
    Access, Backend, Call, Decline, Element, Error, ErrorKind, Job, MemoryId, Operand, Operation,
    Result, Runner, Speed,
};

use crate::counts::Counters;
use crate::env::invalid;
use crate::preference::{Preferences, Preferred};
use crate::{Verdict, builtin};

/// What happens to an op that its backend declines.
///
/// With a list of backends, an op is meant for the first, and running it on another is a fallback. With no list, it is
/// meant for any backend in its operands' memory, and a fallback is a move to the reference or to another memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fallback {
    /// It is an [`ErrorKind::Unsupported`] that gives the reasons. Operands are never transferred.
    Deny,
    /// A backend in the same memory runs it. Operands are never transferred.
    SameMemory,
    /// Any backend runs it. If need be the operands are copied to its memory and back, and the bytes are counted.
    #[default]
    AllowTransfers,
}

impl Fallback {
    const NAMES: [(Self, &str); 3] = [
        (Self::Deny, "deny"),
        (Self::SameMemory, "same-memory"),
        (Self::AllowTransfers, "allow-transfers"),
    ];
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

/// Reads `deny`, `same-memory` or `allow-transfers`, in any case and with any or no separator.
impl FromStr for Fallback {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        let known = Self::NAMES.iter().find(|(_, name)| bare(name) == bare(text));
        known.map(|(policy, _)| *policy).ok_or_else(|| {
            invalid("the fallback policy must be deny, same-memory or allow-transfers")
        })
    }
}

/// A backend's place in the order.
pub(crate) struct Slot {
    pub backend: Arc<dyn Backend>,
    pub memory: Option<MemoryId>,
    /// Whether running here is a fallback even with no transfer.
    is_fallback: bool,
    pub counters: Counters,
}

/// How a backend can come by a call's operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    InPlace,
    ByTransfer,
}

pub(crate) struct Router {
    pub slots: Box<[Slot]>,
    is_listed: bool,
    pub fallback: Fallback,
    /// There are none with a list.
    pub preferences: Preferences,
}

impl Router {
    pub fn new(mut backends: Vec<Arc<dyn Backend>>, is_listed: bool, fallback: Fallback) -> Self {
        if !is_listed {
            backends.sort_by_key(|backend| backend.memory().is_none());
        }
        let host_backends = backends.iter().filter(|backend| backend.memory().is_none()).count();
        let slots = backends.into_iter().enumerate().map(|(index, backend)| Slot {
            memory: backend.memory().map(|memory| memory.id()),
            is_fallback: if is_listed {
                index > 0
            } else {
                backend.name() == builtin::REFERENCE && host_backends > 1
            },
            counters: Counters::default(),
            backend,
        });
        Self { slots: slots.collect(), is_listed, fallback, preferences: Preferences::default() }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.slots.iter().position(|slot| slot.backend.name() == name)
    }

    /// The first slot in the order that may get the host's operands.
    pub fn first_for_host(&self) -> Option<usize> {
        self.slots.iter().position(|slot| self.is_listed || slot.memory.is_none())
    }

    pub fn is_fallback(&self, slot: &Slot, reach: Reach) -> bool {
        slot.is_fallback || reach == Reach::ByTransfer && !self.is_listed
    }

    /// How the policy lets `slot` reach operands in `memory`, or why it does not.
    #[inline]
    fn reach(&self, slot: &Slot, memory: Option<MemoryId>) -> Result<Reach, Verdict> {
        if slot.is_fallback && self.fallback == Fallback::Deny {
            Err(Verdict::Denied)
        } else if slot.memory == memory {
            Ok(Reach::InPlace)
        } else if self.fallback == Fallback::AllowTransfers
            && (self.is_listed || slot.memory.is_none())
        {
            Ok(Reach::ByTransfer)
        } else {
            Err(Verdict::Declined(Decline::Memory))
        }
    }

    /// The route of a lowered call on operands in `memory`: a verdict for each backend in turn, as far as it asked.
    pub fn verdicts(&self, call: &Call, memory: Option<MemoryId>) -> Vec<(&Slot, Verdict)> {
        let mut verdicts: Vec<(&Slot, Verdict)> = Vec::new();
        let mut first_slow = None;
        let preferred = self.preferences.of(call).filter(|_| memory.is_none());
        let others = (0..self.slots.len())
            .filter(|&index| preferred.is_none_or(|first| first.slot != index));
        for Preferred { slot, is_recorded } in
            preferred.into_iter().chain(others.map(Preferred::by_order))
        {
            let (slot, takes_slow) = (&self.slots[slot], self.is_listed || is_recorded);
            let is_in_place = |index: usize| verdicts[index].0.memory == memory;
            let verdict = match self.reach(slot, memory) {
                // A slow plan in place beats a transfer.
                Ok(Reach::ByTransfer) if first_slow.is_some_and(is_in_place) => break,
                Ok(Reach::ByTransfer) => verdict(call.staged().plan(&*slot.backend), takes_slow),
                Ok(Reach::InPlace) => verdict(call.plan(&*slot.backend), takes_slow),
                Err(verdict) => verdict,
            };
            verdicts.push((slot, verdict));
            match verdict {
                Verdict::Runs => return verdicts,
                Verdict::Slow => first_slow = first_slow.or(Some(verdicts.len() - 1)),
                _ => {}
            }
        }
        if let Some(index) = first_slow {
            verdicts.truncate(index + 1);
            verdicts[index].1 = Verdict::Runs;
        }
        verdicts
    }

    /// Runs the job on `slot`, which has its operands in place, unless that declines or is passed over.
    #[inline(always)]
    fn try_in_place<O: Operation, T: Element>(
        &self,
        slot: &Slot,
        takes_slow: bool,
        job: &mut Job<'_, O, T>,
    ) -> Option<Result<O::Output<T>>> {
        let args = job.args();
        // By reference: moving a plan that was just written stalls the core.
        match &args.op().plan(&*slot.backend) {
            Ok(plan) if takes_slow || plan.speed() == Speed::Normal => {
                slot.counters.count_call(slot.is_fallback);
                Some(plan.run(args))
            }
            _ => None,
        }
    }

    /// Tries the backend that is preferred for this job, if there is one, and then all in their order.
    #[inline(never)]
    fn run_preferred<O: Operation, T: Element>(
        &self,
        job: &mut Job<'_, O, T>,
    ) -> Result<O::Output<T>> {
        if let Some(Preferred { slot, is_recorded }) = self.preferences.of(&job.call())
            && self.reach(&self.slots[slot], job.memory()) == Ok(Reach::InPlace)
            && let Some(result) = self.try_in_place(&self.slots[slot], is_recorded, job)
        {
            return result;
        }
        self.run_after(0, job)
    }

    /// Tries the backends after the first `asked`, and allocates nothing if one accepts the operands in place.
    #[inline(never)]
    fn run_after<O: Operation, T: Element>(
        &self,
        asked: usize,
        job: &mut Job<'_, O, T>,
    ) -> Result<O::Output<T>> {
        for slot in self.slots.iter().skip(asked) {
            match self.reach(slot, job.memory()) {
                Ok(Reach::InPlace) => {}
                Ok(Reach::ByTransfer) => break,
                Err(_) => continue,
            }
            if let Some(result) = self.try_in_place(slot, self.is_listed, job) {
                return result;
            }
        }
        self.run_by_verdicts(job)
    }

    /// Runs what `run_after` leaves: a transfer, a slow plan, or nothing.
    #[cold]
    fn run_by_verdicts<O: Operation, T: Element>(
        &self,
        job: &mut Job<'_, O, T>,
    ) -> Result<O::Output<T>> {
        let slot = self.chosen(&job.call(), job.memory())?;
        let backend: &dyn Backend = &*slot.backend;
        if slot.memory == job.memory() {
            slot.counters.count_call(slot.is_fallback);
            return backend.run(job);
        }
        slot.counters.count_call(self.is_fallback(slot, Reach::ByTransfer));
        slot.counters.count_transfer(transferred_bytes(&job.operands()));
        job.run_staged(backend.memory(), |staged| backend.run(staged))
    }

    fn chosen(&self, call: &Call, memory: Option<MemoryId>) -> Result<&Slot> {
        let verdicts = self.verdicts(call, memory);
        if let Some(&(slot, Verdict::Runs)) = verdicts.last() {
            return Ok(slot);
        }
        let reasons: Vec<_> = verdicts
            .iter()
            .map(|(slot, verdict)| format!("{} {verdict}", slot.backend.name()))
            .collect();
        Err(Error::new(
            ErrorKind::Unsupported,
            format_args!("no backend may run `{call}`: {}", reasons.join("; ")),
        ))
    }
}

fn verdict(planned: Result<Speed, Decline>, takes_slow: bool) -> Verdict {
    match planned {
        Ok(speed) if takes_slow || speed == Speed::Normal => Verdict::Runs,
        Ok(_) => Verdict::Slow,
        Err(decline) => Verdict::Declined(decline),
    }
}

/// The bytes that staging moves: inputs one way, and outputs back.
pub(crate) fn transferred_bytes(operands: &[Operand]) -> u64 {
    let moved = |operand: &Operand| {
        operand.bytes().saturating_mul(if operand.access == Access::ReadWrite { 2 } else { 1 })
    };
    operands.iter().map(moved).fold(0, u64::saturating_add)
}

/// Routes jobs that are already lowered.
impl Runner for Router {
    /// Only the usual route, to the first backend, is inlined into the caller.
    #[inline(always)]
    fn run<O: Operation, T: Element>(&self, job: &mut Job<'_, O, T>) -> Result<O::Output<T>> {
        match self.slots.first() {
            _ if self.preferences.may_divert(job.op()) => self.run_preferred(job),
            Some(first) if first.memory == job.memory() => {
                match self.try_in_place(first, self.is_listed, job) {
                    Some(result) => result,
                    None => self.run_after(1, job),
                }
            }
            _ => self.run_after(0, job),
        }
    }
}
