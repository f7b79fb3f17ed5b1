//! The pure-Rust backend of polyblas: SIMD kernels, chosen at run time.
//!
//! # Design
//!
//! - Kernels are written once, generic over a vector type, and compiled for each instruction set. No `target-cpu`
//!   flag is needed.
//! - Results are the same bits for every thread count. The choice of kernel and the order of sums depend on the
//!   descriptor and the instruction set alone; threads and cache sizes only decide who computes which outputs, and when.
//! - Scratch memory is bounded by cache sizes, and each thread keeps its own for the next call.
//! - Work too small to repay a hand-off stays on the calling thread, with no allocation and no lock.

mod activation;
mod block;
mod caches;
mod conv;
mod cpu;
mod gemm;
mod isa;
mod level1;
mod pieces;
mod pool;
mod rows;
mod scratch;
mod shortcuts;
mod simd;
mod spatial;
mod spread;
mod workers;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::{env, fmt};

pub use isa::Isa;
use polyblas_backend::{Backend, BackendInfo, Ops, Result, bf16, every_type, f16};
#[doc(hidden)]
pub use shortcuts::{Shortcut, Shortcuts};

use crate::cpu::Cpu;
use crate::gemm::KernelRecord;
use crate::workers::Workers;

/// The backend named `rust`.
pub struct RustBackend {
    isa: Isa,
    threads: NonZeroUsize,
    shortcuts: Shortcuts,
    f32: Box<dyn Ops<f32>>,
    f64: Box<dyn Ops<f64>>,
    f16: Box<dyn Ops<f16>>,
    bf16: Box<dyn Ops<bf16>>,
}

impl RustBackend {
    /// The backend on the fastest instruction set that this CPU has. One call uses at most `threads` threads, and no
    /// more than the process has cores.
    pub fn load(threads: NonZeroUsize) -> Result<Self> {
        Self::within_cores(Isa::available().next().unwrap_or(Isa::Portable), threads)
    }

    /// As [`load`](Self::load), unless `POLYBLAS_ISA` names an instruction set.
    pub fn from_env(threads: NonZeroUsize) -> Result<Self> {
        const VARIABLE: &str = "POLYBLAS_ISA";
        match env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().trim() {
            "" => Self::load(threads),
            name => name
                .parse()
                .and_then(|isa| Self::within_cores(isa, threads))
                .map_err(|error| error.context(VARIABLE)),
        }
    }

    /// Threads without a core would only keep the others waiting.
    fn within_cores(isa: Isa, threads: NonZeroUsize) -> Result<Self> {
        let busy = std::thread::available_parallelism().map_or(threads, |cores| cores.min(threads));
        Ok(Self { threads, ..Self::with_isa(isa, busy)? })
    }

    /// The backend on `isa`, with `threads` threads however few the cores. It fails if this CPU lacks `isa`.
    pub fn with_isa(isa: Isa, threads: NonZeroUsize) -> Result<Self> {
        if !isa.is_available() {
            return Err(Isa::refusal(format_args!("{isa} is not available")));
        }
        let workers = Arc::new(Workers::new(threads));
        macro_rules! on {
            ($vectors:ident) => {
                // SAFETY: the instruction set was found above.
                unsafe {
                    use simd::$vectors::{F32, F64};
                    let single = KernelRecord::with_blocks::<F32>();
                    Self {
                        isa,
                        threads,
                        shortcuts: Shortcuts::new::<F32, F64>(),
                        f32: Cpu::<F32, _>::boxed(&workers, with_int8(single, isa)),
                        f64: Cpu::<F64, _>::boxed(&workers, KernelRecord::widening::<F64>()),
                        f16: Cpu::<F32, _>::boxed(&workers, single),
                        bf16: Cpu::<F32, _>::boxed(&workers, bf16_record(isa).unwrap_or(single)),
                    }
                }
            };
        }

        Ok(match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => on!(avx512),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => on!(avx2),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => on!(neon),
            _ => on!(portable),
        })
    }

    /// For the engine of `polyblas` alone.
    #[doc(hidden)]
    pub fn shortcuts(&self) -> Shortcuts {
        self.shortcuts
    }
}

/// The gemm kernels on the CPU's bf16 instructions, if it has any that go with `isa`.
fn bf16_record(isa: Isa) -> Option<KernelRecord> {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 if isa.is_available() && is_x86_feature_detected!("avx512bf16") => {
            // SAFETY: the guard has found the instruction set and its extension.
            Some(unsafe { KernelRecord::pairing::<simd::bf16_pairs::Avx512Bf16>() })
        }
        Isa::Avx512 | Isa::Avx2 | Isa::Neon | Isa::Portable => None,
    }
}

/// `record` with the fastest tiles on integers that go with `isa`, if the CPU has any.
fn with_int8(record: KernelRecord, isa: Isa) -> KernelRecord {
    #[allow(unused_imports, reason = "other architectures have none")]
    use simd::words::*;
    match isa {
        _ if !isa.is_available() => record,
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has the instruction set, which includes AVX2, and each extension is looked for.
        Isa::Avx512 | Isa::Avx2 => unsafe {
            if isa == Isa::Avx512 && is_x86_feature_detected!("avx512vnni") {
                record.with_int8::<Avx512Vnni>()
            } else if is_x86_feature_detected!("avxvnni") {
                record.with_int8::<AvxVnni>()
            } else {
                record.with_int8::<Avx2Bytes>()
            }
        },
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the guard has found the extension.
        Isa::Neon if std::arch::is_aarch64_feature_detected!("dotprod") => unsafe {
            record.with_int8::<NeonDot>()
        },
        _ => record,
    }
}

impl Backend for RustBackend {
    every_type!("rust", |self| {
        f32 => Some(&*self.f32),
        f64 => Some(&*self.f64),
        f16 => Some(&*self.f16),
        bf16 => Some(&*self.bf16),
    });

    fn info(&self) -> BackendInfo {
        BackendInfo::new(env!("CARGO_PKG_VERSION"), self.isa.to_string(), Some(self.threads))
    }
}

impl fmt::Debug for RustBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RustBackend")
            .field("isa", &self.isa)
            .field("threads", &self.threads)
            .finish_non_exhaustive()
    }
}
