//! What goes wrong on a device, which call says so, and what can be used afterwards.

use polyblas::ErrorKind::{ExecutionFailed, OutOfMemory};
use polyblas::{Buffer, Engine, MatMut, MatRef, Result, VecRef};

use crate::rig::{Rig, assert_fails, listing_cuda};

const MIB_OF_F32: usize = 1 << 18;

/// A product whose broadcast A is copied to `mib` MiB of scratch.
fn product_with_scratch(engine: &Engine, one: &Buffer<f32>, mib: usize) -> Result<Vec<f32>> {
    let (k, mut c) = (mib * MIB_OF_F32, engine.zeros::<f32>(1)?);
    let a = MatRef::strided(one, 0, [1, k / 2], [0, 0])?;
    engine.gemm(1.0, a, a.t(), 0.0, MatMut::row_major(&mut c, 1, 1)?)?;
    c.to_vec()
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn running_out_of_memory_leaves_the_engine_usable() {
    for device in ["4", "4:no-pools"] {
        Rig::new().devices(device).run(|| {
            let engine = listing_cuda().build()?;
            let one = engine.upload(&[1.0f32])?;
            assert_fails(
                engine.zeros::<f32>(5 * MIB_OF_F32),
                OutOfMemory,
                &["5242880 bytes", "Stand-in GPU"],
            );
            assert_fails(
                product_with_scratch(&engine, &one, 16),
                OutOfMemory,
                &["gemm on cuda", "out of memory"],
            );
            assert_eq!(product_with_scratch(&engine, &one, 2)?, [MIB_OF_F32 as f32]);
            // Neither the scratch that was kept nor a buffer whose free is still queued is in the way.
            for _ in 0..3 {
                engine.zeros::<f32>(3 * MIB_OF_F32)?;
            }
            engine.synchronize()
        });
    }
}

/// Calls every function of the driver and cuBLAS that an f32 op can.
fn everything(engine: &Engine) -> Result<()> {
    let (mut x, mut y) = (engine.upload(&[1.0f32, 2.0])?, engine.zeros::<f32>(2)?);
    engine.memory().unwrap().time(&mut || engine.fill(2.0f32, &mut x))?;
    engine.copy::<f32>(&x, &mut y)?;
    engine.scal::<f32>(2.0, &mut y)?;
    engine.axpy::<f32>(1.0, &x, &mut y)?;
    let one = MatRef::row_major(&x, 2, 1)?.block(..1, ..)?;
    engine.gemm(1.0, MatRef::row_major(&x, 2, 1)?, one, 1.0, MatMut::row_major(&mut y, 2, 1)?)?;
    engine.gemm(1.0, one, one, 1.0, MatMut::batched(&mut y, 2, 1, 1)?)?;
    assert_eq!((engine.dot::<f32>(&x, &y)?, y.to_vec()?), (56.0, vec![14.0, 14.0]));
    Ok(())
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn a_refused_call_is_a_final_error_that_names_it_and_the_next_call_works() {
    let driver = "cuMemAllocFromPoolAsync cuMemsetD8Async cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 \
                  cuMemcpyDtoDAsync_v2 cuModuleLoadData cuModuleGetFunction cuLaunchKernel cuEventCreate \
                  cuEventRecord cuOccupancyMaxActiveBlocksPerMultiprocessor";
    let cublas =
        "cublasSscal_v2 cublasSaxpy_v2 cublasSdot_v2 cublasGemmEx cublasGemmStridedBatchedEx";
    for (functions, code, cause) in
        [(driver, 701, "CUDA error 701"), (cublas, 13, "CUBLAS_STATUS_EXECUTION_FAILED")]
    {
        for function in functions.split_whitespace() {
            Rig::new().failing(function, 1, code).run(|| {
                let engine = listing_cuda().build()?;
                assert_fails(
                    everything(&engine),
                    ExecutionFailed,
                    &[function.trim_end_matches("_v2"), cause],
                );
                assert!(engine.counts().iter().all(|counts| counts.fallbacks == 0));
                everything(&engine)
            });
        }
    }
    Rig::new().failing("cublasGemmEx", 1, 3).run(|| {
        assert_fails(
            everything(&listing_cuda().build()?),
            OutOfMemory,
            &["CUBLAS_STATUS_ALLOC_FAILED"],
        );
        Ok(())
    });
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn a_fault_in_a_kernel_is_reported_by_every_later_wait_and_spares_the_host() {
    type Wait = fn(&Engine, &mut Buffer<f32>) -> Result<()>;
    let waits: [Wait; 5] = [
        |engine, _| engine.synchronize(),
        |_, x| x.to_vec().map(drop),
        |_, x| x.upload(&[0.0]),
        |engine, x| engine.dot(VecRef::new(x), VecRef::new(x)).map(drop),
        |engine, x| engine.stats::<f32>(&*x).map(drop),
    ];
    for first in 0..waits.len() {
        Rig::new().failing("kernel", 1, 700).run(|| {
            let engine = Engine::builder().build()?;
            let mut x = engine.zeros::<f32>(1)?;
            engine.fill(1.0f32, &mut x)?;
            for wait in &waits[first..] {
                assert_fails(
                    wait(&engine, &mut x),
                    ExecutionFailed,
                    &["illegal memory access", "cannot be used again"],
                );
            }
            assert_fails(engine.fill(1.0f32, &mut x), ExecutionFailed, &["fill on cuda"]);
            assert_eq!(engine.dot(&[2.0f32], &[3.0])?, 6.0);
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn only_the_errors_that_end_cuda_say_so_and_unknown_codes_are_shown() {
    for (code, is_fatal) in [(226, true), (721, true), (701, false), (9999, false)] {
        Rig::new().failing("cuLaunchKernel", 1, code).run(|| {
            let message = everything(&listing_cuda().build()?).unwrap_err().to_string();
            assert!(message.contains(&format!("CUDA error {code}")), "{message}");
            assert_eq!(message.contains("cannot be used again"), is_fatal, "{message}");
            Ok(())
        });
    }
    Rig::new().failing("cublasGemmEx", 1, 99).run(|| {
        assert_fails(everything(&listing_cuda().build()?), ExecutionFailed, &["cuBLAS status 99"]);
        Ok(())
    });
}
