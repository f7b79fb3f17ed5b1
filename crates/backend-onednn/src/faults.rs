//! The types that oneDNN accepts and then gets wrong, by instruction set.

use polyblas_backend::Decline;
use polyblas_backend::exhaustive::{Float, PoolKind};
use polyblas_onednn_sys::CpuIsa;

/// The half-precision factors along one row of an AMX tile.
const TILE_DEPTH: usize = 32;

/// An op, as far as the faults depend on it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Work {
    Product {
        a: Float,
        b: Float,
        k: usize,
    },
    /// Forward or backward.
    Pooling(Float, PoolKind),
}

/// Declines what would break the contract with the kernels of `isa`.
pub(crate) fn require_sound(isa: CpuIsa, work: Work) -> Result<(), Decline> {
    use Float::{Bf16, F16, F32, F64};
    use PoolKind::{AvgExcludePad, AvgIncludePad, Max};

    let emulates_bf16 = isa.has(CpuIsa::AVX512_CORE) && !isa.has(CpuIsa::AVX512_CORE_BF16);
    let fault = match work {
        Work::Product { a: F32 | F64, b: F32 | F64, k: _ } => None,
        // Seen with odd k. The emulation is no faster than f32, so no other k is worth the risk.
        Work::Product { a: Bf16, b: Bf16, k: _ } if emulates_bf16 => {
            Some("oneDNN emulates bf16, and would turn an infinite sum into NaN on this CPU")
        }
        // It reads past a row of A and multiplies by zero: github.com/uxlfoundation/oneDNN/issues/5717.
        Work::Product { a: F16 | Bf16, b: _, k } | Work::Product { a: _, b: F16 | Bf16, k } => {
            (isa.has(CpuIsa::AVX512_CORE_AMX) && k % TILE_DEPTH != 0).then_some(
                "k is no multiple of 32, so oneDNN would leak one row's NaN into another on this CPU",
            )
        }
        // Both `vcvtneps2bf16` and the conversion in its plain loops do, so no instruction set is spared.
        Work::Pooling(Bf16, Max) => Some("oneDNN's max would flush a subnormal bf16 to zero"),
        // An average may be off by the least normal number.
        Work::Pooling(Bf16, AvgIncludePad | AvgExcludePad)
        | Work::Pooling(F32 | F64 | F16, Max | AvgIncludePad | AvgExcludePad) => None,
    };
    fault.map_or(Ok(()), |reason| Err(Decline::Because(reason)))
}

#[cfg(test)]
mod tests {
    use Float::{Bf16, F16, F32};

    use super::*;

    /// The values of `dnnl_cpu_isa_t`.
    const ISAS: [(&str, u32); 14] = [
        ("none", 0),
        ("sse41", 0x1),
        ("avx", 0x3),
        ("avx2", 0x7),
        ("avx2_vnni", 0xf),
        ("avx2_vnni_2", 0x1f),
        ("avx512_core", 0x27),
        ("avx512_core_vnni", 0x67),
        ("avx512_core_bf16", 0xe7),
        ("avx512_core_fp16", 0x1ef),
        ("avx10_2", 0x201ff),
        ("amx", 0xfef),
        ("amx_fp16", 0x1fef),
        ("amx_2", 0x22fff),
    ];
    const NOWHERE: [&str; 0] = [];

    fn declined_on(work: Work) -> Vec<&'static str> {
        let is_declined = |&(_, bits): &(_, u32)| require_sound(CpuIsa(bits), work).is_err();
        ISAS.into_iter().filter(is_declined).map(|(name, _)| name).collect()
    }

    #[test]
    fn half_products_are_declined_under_emulation_and_on_partial_tiles() {
        let product = |a, b, k| declined_on(Work::Product { a, b, k });
        let (emulated, amx) = (["avx512_core", "avx512_core_vnni"], ["amx", "amx_fp16", "amx_2"]);
        assert_eq!(product(Bf16, Bf16, 64), emulated);
        assert_eq!(product(Bf16, Bf16, 3), [&emulated[..], &amx].concat());
        assert_eq!(product(F16, F16, 48), amx);
        assert_eq!(product(F32, Bf16, 3), amx);
        assert_eq!(product(F16, F16, 64), NOWHERE);
        assert_eq!(product(F32, F32, 3), NOWHERE);
    }

    #[test]
    fn of_pooling_only_a_bf16_max_is_declined() {
        let pooling = |float, kind| declined_on(Work::Pooling(float, kind));
        assert_eq!(pooling(Bf16, PoolKind::Max), ISAS.map(|(name, _)| name));
        assert_eq!(pooling(Bf16, PoolKind::AvgExcludePad), NOWHERE);
        assert_eq!(pooling(F16, PoolKind::Max), NOWHERE);
        assert_eq!(pooling(F32, PoolKind::Max), NOWHERE);
    }
}
