//! Calls that cross between the device's memory and the host's.

use polyblas::backend::{Backend, Memory};
use polyblas::cuda::CudaBackend;
use polyblas::{Call, Engine, ErrorKind, Fallback, MatMut, MatRef, Result, Storage, StorageMut};

use crate::rig::{Rig, assert_fails, calls_of, listing_cuda};

/// The backend's memory without its ops, since all that it declines by itself is too large to run here.
struct Declining(CudaBackend);

impl Backend for Declining {
    fn name(&self) -> &str {
        "cuda"
    }

    fn memory(&self) -> Option<&dyn Memory> {
        self.0.memory()
    }
}

const A: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
/// Two rows with a gap between them, and what [`square_into`] makes of them.
const C: [f32; 5] = [100.0, 200.0, -1.0, 300.0, 400.0];
const RESULT: [f32; 5] = [107.0, 210.0, -1.0, 315.0, 422.0];
const LINE: &str = "gemm f32 m=2 n=2 k=2 ldc=3 beta=1";
/// A and B one way, and C both ways.
const BYTES: u64 = 4 * 16;

fn square_into(engine: &Engine, a: &impl Storage<f32>, c: &mut impl StorageMut<f32>) -> Result<()> {
    let a = MatRef::row_major(a, 2, 2)?;
    engine.gemm(1.0, a, a, 1.0, MatMut::strided(c, 0, [2, 2], [3, 1])?)
}

fn transferred(engine: &Engine) -> u64 {
    engine.counts().iter().map(|counts| counts.bytes_transferred).sum()
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn a_declined_op_runs_on_the_host_if_the_policy_allows_transfers() {
    Rig::new().run(|| {
        for policy in [Fallback::AllowTransfers, Fallback::SameMemory, Fallback::Deny] {
            let engine = listing_cuda()
                .register(Declining(CudaBackend::load()?))
                .fallback(policy)
                .build()?;
            let (a, mut c) = (engine.upload(&A)?, engine.upload(&C)?);
            let outcome = square_into(&engine, &a, &mut c);
            if policy == Fallback::AllowTransfers {
                outcome?;
                assert_eq!((c.to_vec()?, transferred(&engine)), (RESULT.to_vec(), BYTES));
                let route = engine.explain_in(&LINE.parse()?, c.memory()).to_string();
                assert!(
                    route.ends_with("runs it, as a fallback, with 64 bytes transferred"),
                    "{route}"
                );
            } else {
                assert_fails(outcome, ErrorKind::Unsupported, &["cuda declined"]);
                assert_eq!((c.to_vec()?, transferred(&engine)), (C.to_vec(), 0));
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn host_operands_go_to_the_device_only_if_it_is_listed() {
    Rig::new().run(|| {
        for (builder, bytes) in [(listing_cuda(), BYTES), (Engine::builder(), 0)] {
            let (engine, mut c) = (builder.build()?, C);
            let calls = calls_of(|| square_into(&engine, &A, &mut c))?;
            assert_eq!((c, transferred(&engine)), (RESULT, bytes));
            assert_eq!(engine.explain(&LINE.parse()?).bytes_transferred(), bytes);
            assert_eq!(calls.contains(&"cublasGemmEx".into()), bytes > 0);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn sizes_past_32_bits_are_declined_with_the_reason() {
    Rig::new().run(|| {
        let engine = listing_cuda().build()?;
        let route = |sizes: &str| {
            let call: Call = format!("gemm f32 {sizes}").parse().unwrap();
            engine.explain_in(&call, engine.memory().map(Memory::id))
        };
        for sizes in ["m=N n=1 k=1", "m=1 n=N k=1", "m=1 n=1 k=N", "m=1 n=1 k=1 batch=N"] {
            assert_eq!(route(&sizes.replace('N', "2147483584")).backend(), Some("cuda"));
            let declined = route(&sizes.replace('N', "2147483585"));
            assert_eq!(declined.backend(), Some("reference"));
            assert!(declined.to_string().contains("32-bit sizes of cuBLAS"), "{declined}");
        }
        let adaptive = |input: u64| {
            let call =
                format!("pool f32 max shape=1x1x{input} adaptive=2147483648").parse().unwrap();
            engine.explain_in(&call, engine.memory().map(Memory::id))
        };
        assert_eq!(adaptive((1 << 31) - 1).backend(), Some("cuda"));
        assert!(adaptive((1 << 31) + 1).to_string().contains("times its output size is too large"));
        Ok(())
    });
}
