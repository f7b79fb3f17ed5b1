//! What Linux says of the processor.

use std::{fs, thread};

/// The widest instruction set that the libraries may use. The goals differ by it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstructionSet {
    Avx2,
    Avx512,
}

impl InstructionSet {
    pub fn of_host() -> Self {
        if is_x86_feature_detected!("avx512bw") { Self::Avx512 } else { Self::Avx2 }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx2 => "AVX2",
            Self::Avx512 => "AVX-512",
        }
    }
}

/// The processor's name, which a virtual machine may cut short, its family and model, and its number of usable cores.
pub fn description() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name| {
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map_or("unknown", |(_, value)| value.trim())
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let [name, family, model] = ["model name", "cpu family", "model"].map(field);
    format!("{name} (family {family}, model {model}), {cores} core(s)")
}

/// The size of the last-level cache.
pub fn largest_cache_bytes() -> Option<u64> {
    let size = |index| {
        let text =
            fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size"))
                .ok()?;
        Some(text.trim().strip_suffix('K')?.parse::<u64>().ok()? << 10)
    };
    (0..).map_while(size).max()
}
