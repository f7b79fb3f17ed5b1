//! Refuses a call that would exhaust the memory or the user's patience.

mod cgroup;

use polyblas::{Call, Layout};
use polyblas_conformance::Workload;

use crate::args::CallLimits;
use crate::failure::Failure;
use crate::measure::Bound;
use crate::output::units;

/// About how many of a tuned gemm's operations take as long as one strided access. Without it, a dot of two broadcast
/// vectors would pass the limit and run for an hour.
const OPERATIONS_PER_ELEMENT: u64 = 50;

/// The default for `--max-memory` where the size of the RAM cannot be read.
const ASSUMED_RAM: u64 = 8 << 30;

pub struct Limits {
    memory: u64,
    arithmetic: u64,
}

impl Limits {
    pub fn new(options: &CallLimits) -> Self {
        Self {
            memory: (options.max_memory).unwrap_or_else(|| ram().unwrap_or(ASSUMED_RAM) / 2),
            arithmetic: options.max_arithmetic,
        }
    }

    pub fn admit(&self, call: &Call) -> Result<(), Failure> {
        let (bytes, operations) = (Workload::bytes(call), operations(call));
        let at_least = |amount| if amount == u64::MAX { "over " } else { "" };
        if bytes > self.memory {
            Err(Failure::input(format!(
                "`{call}` needs {}{} for its operands, and the limit is {}: raise --max-memory",
                at_least(bytes),
                units::bytes(bytes),
                units::bytes(self.memory)
            )))
        } else if operations > self.arithmetic {
            Err(Failure::input(format!(
                "`{call}` takes {}{operations:.2e} operations, and the limit is {:.2e}: raise --max-arithmetic",
                at_least(operations),
                self.arithmetic
            )))
        } else {
            Ok(())
        }
    }
}

/// The work in a call, in operations of a tuned gemm.
pub fn operations(call: &Call) -> u64 {
    let operands = call.operands();
    let counts = operands.iter().map(|operand| operand.layout.count() as u64);
    let mut elements = counts.fold(0, u64::saturating_add);
    let arithmetic = Workload::arithmetic(call);
    if Bound::of(call) == Bound::Traffic {
        elements = elements.max(arithmetic);
    }
    arithmetic.max(elements.saturating_mul(OPERATIONS_PER_ELEMENT))
}

/// The RAM that this process may use: the machine's, or its container's or job's.
fn ram() -> Option<u64> {
    let limit = cgroup::memory_limit(|path| std::fs::read_to_string(path).ok());
    Some(physical_ram()?.min(limit.unwrap_or(u64::MAX)))
}

#[cfg(unix)]
fn physical_ram() -> Option<u64> {
    // SAFETY: `sysconf` takes any name, and touches no memory of ours.
    let read = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    read(libc::_SC_PHYS_PAGES)?.checked_mul(read(libc::_SC_PAGESIZE)?)
}

#[cfg(not(unix))]
fn physical_ram() -> Option<u64> {
    None
}
