//! The products that go to MKL first on Intel's CPUs, for which it is tuned.

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Call, Gemm, Op};

use crate::cpu::Cpu;

/// Where m, n or k is shorter, the rust backend measured faster.
const SHORTEST_SIDE: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct LargeProducts {
    pub slot: usize,
    /// MKL is ahead in bf16 only where it has AMX's tiles.
    has_amx: bool,
}

impl LargeProducts {
    pub fn new(cpu: &Cpu, slot: usize) -> Option<Self> {
        cpu.is_intel().then(|| Self { slot, has_amx: cpu.has("amx_bf16") })
    }

    #[inline(always)]
    pub fn may_include(op: &Op) -> bool {
        op.product().is_some_and(is_large)
    }

    pub fn includes(self, call: &Call) -> bool {
        let suits_type = match call.float() {
            Float::F32 | Float::F64 => true,
            Float::Bf16 => self.has_amx,
            Float::F16 => false,
        };
        suits_type && Self::may_include(call.op())
    }
}

#[inline(always)]
fn is_large(gemm: &Gemm) -> bool {
    let has_half_factor = gemm.a_type().or(gemm.b_type()).is_some();
    gemm.m().min(gemm.n()).min(gemm.k()) >= SHORTEST_SIDE
        && !has_half_factor
        && gemm.b_blocks().is_none()
}

#[test]
fn only_large_products_on_intel_are_included() {
    let includes = |cpuinfo: &str, line: &str| {
        LargeProducts::new(&cpuinfo.into(), 0)
            .is_some_and(|large| large.includes(&line.parse().unwrap()))
    };
    let (intel, large) = ("vendor_id: GenuineIntel\nflags: avx2", "gemm f64 m=900 n=900 k=900");
    assert!(includes(intel, large) && !includes("vendor_id: AuthenticAMD", large));
    assert!(
        !includes(intel, "gemm f64 m=9 n=900 k=900") && !includes(intel, "copy f64 m=900 n=900")
    );
    assert!(includes(intel, &format!("tensor_{large} batch=2x3")));
    let half = large.replace("f64", "bf16");
    assert!(!includes(intel, &half) && includes(&format!("{intel} amx_bf16"), &half));
}
