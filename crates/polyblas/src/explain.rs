//! The route of a call, for people to read.

use std::fmt;

use polyblas_backend::{Call, Decline, MemoryId};

use crate::route::{Reach, Router, transferred_bytes};

/// What became of one backend on a call's route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It runs the call.
    Runs,
    /// It does not, for this reason.
    Declined(Decline),
    /// It could, but marked its plan slow, and a later backend did not.
    Slow,
    /// It was not asked, because [`Fallback::Deny`](crate::Fallback::Deny) forbids it.
    Denied,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Runs => f.write_str("runs it"),
            Self::Declined(decline) => write!(f, "declined: {decline}"),
            Self::Slow => f.write_str("passed over: it is slow at this op"),
            Self::Denied => f.write_str("not asked: the fallback policy is deny"),
        }
    }
}

/// Who runs a call, who does not, and why. `Display` shows all but the [kernel](Self::kernel).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    call: Call,
    lowered: Option<Call>,
    verdicts: Vec<(String, Verdict)>,
    reason: Option<String>,
    kernel: Option<&'static str>,
    is_fallback: bool,
    bytes_transferred: u64,
}

impl Explanation {
    pub(crate) fn new(router: &Router, call: &Call, memory: Option<MemoryId>) -> Self {
        let lowered = call.lowered();
        let (mut verdicts, mut is_fallback, mut bytes_transferred) = (Vec::new(), false, 0);
        let mut kernel = None;
        if let Some(lowered) = &lowered {
            for (slot, verdict) in router.verdicts(lowered, memory) {
                verdicts.push((slot.backend.name().to_owned(), verdict));
                if verdict == Verdict::Runs {
                    let in_place = slot.memory == memory;
                    is_fallback = router.is_fallback(
                        slot,
                        if in_place { Reach::InPlace } else { Reach::ByTransfer },
                    );
                    kernel = match in_place {
                        true => lowered.kernel_name(&*slot.backend),
                        false => lowered.staged().kernel_name(&*slot.backend),
                    };
                    bytes_transferred =
                        if in_place { 0 } else { transferred_bytes(&lowered.operands()) };
                }
            }
        }
        let on_host = lowered.as_ref().filter(|_| memory.is_none());
        let reason = on_host.and_then(|call| router.preferences.reason(call, &router.slots));
        Self {
            call: call.clone(),
            lowered,
            verdicts,
            reason,
            kernel,
            is_fallback,
            bytes_transferred,
        }
    }

    /// What the call comes down to: usually itself, a scal or fill for a gemm with `k = 0` or `alpha = 0`, and `None`
    /// if there is nothing to compute.
    pub fn lowered(&self) -> Option<&Call> {
        self.lowered.as_ref()
    }

    /// The backend that runs it. There is none if the call would fail, or has nothing to compute.
    pub fn backend(&self) -> Option<&str> {
        self.verdicts().find(|(_, verdict)| *verdict == Verdict::Runs).map(|(name, _)| name)
    }

    /// Why an engine with no list asks the backends in this order, for people to read. There is none if it has no
    /// choice.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The kernel that its backend has chosen, if that has several. The names may change between releases.
    pub fn kernel(&self) -> Option<&str> {
        self.kernel
    }

    /// Each backend in turn, up to the one that runs it.
    pub fn verdicts(&self) -> impl Iterator<Item = (&str, Verdict)> {
        self.verdicts.iter().map(|(name, verdict)| (name.as_str(), *verdict))
    }

    /// Whether it runs as a [fallback](crate::Fallback).
    pub fn is_fallback(&self) -> bool {
        self.is_fallback
    }

    /// The bytes that each call moves between memories.
    pub fn bytes_transferred(&self) -> u64 {
        self.bytes_transferred
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.call)?;
        match &self.lowered {
            None => return f.write_str("\n  there is nothing to compute"),
            Some(lowered) if *lowered != self.call => write!(f, "\n  lowered to: {lowered}")?,
            Some(_) => {}
        }
        let width = self.verdicts().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, verdict) in self.verdicts() {
            write!(f, "\n  {name:width$}  {verdict}")?;
        }
        if self.is_fallback {
            f.write_str(", as a fallback")?;
        }
        if self.bytes_transferred > 0 {
            write!(f, ", with {} bytes transferred", self.bytes_transferred)?;
        }
        if self.backend().is_none() {
            f.write_str("\n  no backend may run it")?;
        }
        self.reason().map_or(Ok(()), |reason| write!(f, "\n  why: {reason}"))
    }
}
