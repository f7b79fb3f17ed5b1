//! Which backend an engine with no list asks first about a call on the host, and why.
//!
//! Nothing here times anything: the answer depends on the call, the CPU and the routes file alone.

mod file;
mod large;
mod recorded;

use std::collections::BTreeSet;
use std::path::Path;

pub use file::RoutesFile;
use large::LargeProducts;
use polyblas_backend::{Call, Op, Result};
use recorded::Recorded;

use crate::cpu::Cpu;
use crate::observe::{Escaped, print};
use crate::route::Slot;

/// The slots of the built-in backends that the default chooses between.
#[derive(Clone, Copy)]
pub(crate) struct Candidates {
    /// Only if it is the first on the host.
    pub rust: Option<usize>,
    pub mkl: Option<usize>,
}

/// A slot to ask before the others.
#[derive(Clone, Copy)]
pub(crate) struct Preferred {
    pub slot: usize,
    /// A measured route holds even for a plan that marks itself slow.
    pub is_recorded: bool,
}

impl Preferred {
    pub fn by_order(slot: usize) -> Self {
        Self { slot, is_recorded: false }
    }
}

#[derive(Default)]
pub(crate) struct Preferences {
    large: Option<LargeProducts>,
    recorded: Option<Recorded>,
    /// Why a call that is neither takes the default order, if there is anything to choose.
    default_reason: Option<String>,
}

impl Preferences {
    pub fn new(slots: &[Slot], candidates: Candidates, routes: Option<&Path>) -> Result<Self> {
        let large = (candidates.rust.and(candidates.mkl))
            .and_then(|mkl| LargeProducts::new(&Cpu::of_host(), mkl));
        let mut reasons = Vec::new();
        let mut recorded = None;
        if let Some(path) = routes {
            let place = format!("the routes file {}", Escaped(&path.to_string_lossy()));
            let file = RoutesFile::read(path).map_err(|error| error.context(&place))?;
            let is_default = |call: &Call, slot| {
                Some(slot) == candidates.rust && !large.is_some_and(|large| large.includes(call))
            };
            let (usable, notices) = usable_routes(file, slots);
            for notice in &notices {
                print(format_args!("{place} {notice}"));
            }
            reasons.push(format!("{place} has no route to follow for this call"));
            recorded = Some(Recorded::new(usable, is_default));
        }
        let on_host = slots.iter().filter(|slot| slot.memory.is_none());
        if candidates.rust.is_some() && on_host.count() > 2 {
            reasons.push(
                "rust is asked first, as it is usually the fastest at such calls on this CPU"
                    .into(),
            );
        }
        Ok(Self {
            large,
            recorded,
            default_reason: (!reasons.is_empty()).then(|| reasons.join("; ")),
        })
    }

    /// If this is false, no recorded route diverts `op`.
    #[inline(always)]
    pub fn may_be_recorded(&self, op: &(impl Clone + Into<Op>)) -> bool {
        // Once this is inlined, nothing is left of the copy.
        self.recorded.as_ref().is_some_and(|recorded| recorded.may_divert(&op.clone().into()))
    }

    /// If this is false, `op` takes the default order.
    #[inline(always)]
    pub fn may_divert(&self, op: &(impl Clone + Into<Op>)) -> bool {
        self.may_be_recorded(op)
            || self.large.is_some() && LargeProducts::may_include(&op.clone().into())
    }

    pub fn of(&self, call: &Call) -> Option<Preferred> {
        let recorded = self.recorded.as_ref().and_then(|recorded| recorded.slot(call));
        let large = || self.large.filter(|large| large.includes(call));
        (recorded.map(|slot| Preferred { slot, is_recorded: true }))
            .or_else(|| large().map(|large| Preferred::by_order(large.slot)))
    }

    pub fn reason(&self, call: &Call, slots: &[Slot]) -> Option<String> {
        let Some(Preferred { slot, is_recorded }) = self.of(call) else {
            return self.default_reason.clone();
        };
        let why = match is_recorded {
            true => "the routes file names it for this call",
            false => "it is tuned for large products on Intel's CPUs",
        };
        Some(format!("{} is asked first, as {why}", slots[slot].backend.name()))
    }
}

/// The routes of `file` that hold for this CPU and these backends, and what to say of the others.
fn usable_routes(file: RoutesFile, slots: &[Slot]) -> (Vec<(Call, usize)>, BTreeSet<String>) {
    let (mut usable, mut notices) = (Vec::new(), BTreeSet::new());
    let cpu = Cpu::of_host().identity();
    if !file.cpu.split_whitespace().eq(cpu.split_whitespace()) {
        let other = Escaped(&file.cpu);
        notices.insert(format!(
            "is for another CPU ({other}) than this ({cpu}): all calls take the default route"
        ));
        return (usable, notices);
    }
    for (backend, call) in file.routes {
        match slots.iter().position(|slot| slot.memory.is_none() && slot.backend.name() == backend)
        {
            Some(slot) => usable.extend(call.lowered().map(|call| (call, slot))),
            None => {
                let backend = Escaped(&backend);
                notices.insert(format!("names {backend}, which is not available on the host: its calls take the default route"));
            }
        }
    }
    (usable, notices)
}
