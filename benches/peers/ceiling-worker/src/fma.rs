//! Fused multiply-adds at the widest vectors that the CPU has.

use std::{arch::x86_64::*, hint::black_box};

use anyhow::{Result, ensure};
use harness::Type;

/// Independent sums: more than latency times ports on any current core, and they fit 16 registers.
const CHAINS: usize = 12;

/// Does this many floating-point operations.
pub type Spin = fn(Type, f64);

macro_rules! spin {
    ($feature:literal, $splat:ident, $fma:ident, $scalar:ty, $flops:expr) => {{
        #[target_feature(enable = $feature)]
        fn chains(flops: f64) {
            let (factor, mut sums) = black_box(($splat(1.0), [$splat(1.0); CHAINS]));
            let step = 2 * size_of_val(&sums) / size_of::<$scalar>();
            for _ in 0..(flops / step as f64).ceil() as u64 {
                sums = std::array::from_fn(|chain| $fma(sums[chain], factor, factor));
            }
            black_box(sums);
        }
        // SAFETY: `widest` picks this function only on a CPU with the feature.
        unsafe { chains($flops) }
    }};
}

/// The instruction set's name, and its loop.
pub fn widest() -> Result<(&'static str, Spin)> {
    ensure!(
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
        "the ceilings need AVX2 and FMA"
    );
    Ok(if is_x86_feature_detected!("avx512f") {
        ("AVX-512", |ty, flops| match ty {
            Type::F32 | Type::F16 | Type::Bf16 => {
                spin!("avx512f", _mm512_set1_ps, _mm512_fmadd_ps, f32, flops)
            }
            Type::F64 => spin!("avx512f", _mm512_set1_pd, _mm512_fmadd_pd, f64, flops),
        })
    } else {
        ("AVX2", |ty, flops| match ty {
            Type::F32 | Type::F16 | Type::Bf16 => {
                spin!("fma", _mm256_set1_ps, _mm256_fmadd_ps, f32, flops)
            }
            Type::F64 => spin!("fma", _mm256_set1_pd, _mm256_fmadd_pd, f64, flops),
        })
    })
}
