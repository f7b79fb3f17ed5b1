//! The sizes of this CPU's data caches.

use std::sync::OnceLock;

/// In bytes. They may size blocks and turn prefetching on, but never change the order of a sum: on a CPU with two kinds
/// of cores, the answer depends on which one is asked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caches {
    pub l1: usize,
    pub l2: usize,
    pub l3: usize,
}

impl Caches {
    /// What is assumed of a level that the CPU does not report, and by choices that do change the order of a sum.
    pub const TYPICAL: Self = Self { l1: 32 << 10, l2: 512 << 10, l3: 32 << 20 };

    /// The sizes are clamped, which bounds scratch and outlasts a hypervisor that reports nonsense.
    pub fn of_this_cpu() -> Self {
        static CACHES: OnceLock<Caches> = OnceLock::new();
        *CACHES.get_or_init(|| Self {
            l1: reported(1).unwrap_or(Self::TYPICAL.l1).clamp(16 << 10, 128 << 10),
            l2: reported(2).unwrap_or(Self::TYPICAL.l2).clamp(256 << 10, 2 << 20),
            l3: reported(3).unwrap_or(Self::TYPICAL.l3).clamp(4 << 20, 32 << 20),
        })
    }
}

/// From Intel's leaf 4 or AMD's leaf 8000001Dh, which list the caches in one format.
#[cfg(target_arch = "x86_64")]
fn reported(level: u32) -> Option<usize> {
    const DATA: u32 = 1;
    const UNIFIED: u32 = 3;
    #[allow(unused_unsafe, reason = "it is safe in newer versions of Rust")]
    // SAFETY: every x86-64 CPU has the instruction.
    let cpuid = |leaf, index| unsafe { std::arch::x86_64::__cpuid_count(leaf, index) };
    let leaves = [4, 0x8000_001D].into_iter().filter(|leaf| cpuid(leaf & 1 << 31, 0).eax >= *leaf);
    let cache = leaves
        .flat_map(|leaf| (0..4).map(move |index| cpuid(leaf, index)))
        .find(|cache| matches!(cache.eax & 31, DATA | UNIFIED) && cache.eax >> 5 & 7 == level)?;
    let [ways, partitions, line, sets] =
        [cache.ebx >> 22, cache.ebx >> 12 & 0x3FF, cache.ebx & 0xFFF, cache.ecx]
            .map(|less_one| less_one as usize + 1);
    (ways * partitions * line).checked_mul(sets)
}

/// Other architectures tell only the operating system.
#[cfg(not(target_arch = "x86_64"))]
fn reported(level: u32) -> Option<usize> {
    // Linux lists the L1 data cache first, and the instruction cache second.
    let index = if level == 1 { 0 } else { level };
    let path = format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size");
    let kilobytes = std::fs::read_to_string(path).ok()?;
    kilobytes.trim_end().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
}
