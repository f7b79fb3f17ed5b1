//! Data that stays on the device, and the order of work on it.

use std::thread;

use polyblas::backend::{Allocation, Backend, Memory, MemoryId};
use polyblas::cuda::CudaBackend;
use polyblas::{
    Buffer, ErrorKind, Fallback, GemmOptions, MatMut, MatRef, Pool, Result, TensorMut, TensorRef,
    VecMut, VecRef,
};

use crate::rig::{Rig, assert_fails, calls_of, engine_on, listing_cuda};

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn a_layer_is_queued_without_a_wait_or_a_transfer() {
    Rig::new().run(|| {
        let engine = listing_cuda().fallback(Fallback::Deny).build()?;
        let (x, bias) = (engine.upload(&[1.0f32, 2.0])?, engine.upload(&[0.5f32, -9.0, 0.0, 1.0])?);
        let weights = engine.upload(&[1.0f32, 0.0, 1.0, 2.0, 0.0, 1.0, 1.0, -1.0])?;
        let (mut y, mut pooled) = (engine.zeros::<f32>(4)?, engine.zeros::<f32>(2)?);
        let calls = calls_of(|| {
            let (packed, options) =
                (engine.pack(MatRef::row_major(&weights, 2, 4)?)?, GemmOptions::new());
            let (x, c) = (MatRef::row_major(&x, 1, 2)?, MatMut::row_major(&mut y, 1, 4)?);
            engine.gemm_with(1.0, x, &packed, 0.0, c, options.bias_per_column(&bias).relu())?;
            let output = TensorMut::channels_first(&mut pooled, [1, 1, 2])?;
            engine.pool(&Pool::max([2]), TensorRef::channels_first(&y, [1, 1, 4])?, output)
        })?;
        let waits =
            |call: &&String| ["Synchronize", "HtoD", "DtoH"].iter().any(|word| call.contains(word));
        assert_eq!(calls.iter().find(waits), None);
        assert!(calls_of(|| engine.synchronize())?.contains(&"cuStreamSynchronize".into()));
        assert_eq!((y.to_vec()?, pooled.to_vec()?), (vec![1.5, 0.0, 3.0, 1.0], vec![1.5, 3.0]));
        Ok(())
    });
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn buffers_start_as_zeros_have_sub_views_and_outlive_their_inputs_and_engine() {
    for device in ["64", "64:no-pools"] {
        Rig::new().devices(device).run(|| {
            let engine = listing_cuda().build()?;
            let mut y = engine.zeros::<f64>(6)?;
            VecMut::strided(&mut y, 0, 2, 3)?.upload(&[7.0, 8.0])?;
            // The input is dropped while the work on it is still queued.
            let x = engine.upload(&[1.0f64, 2.0, 3.0, 4.0])?;
            engine.copy(
                MatRef::col_major(&x, 2, 2)?,
                MatMut::row_major(&mut y, 2, 3)?.block(.., 1..)?,
            )?;
            assert_eq!(engine.upload::<i64>(&[])?.to_vec()?, []);
            drop((x, engine));
            assert_eq!(y.to_vec()?, [7.0, 1.0, 3.0, 8.0, 2.0, 4.0]);
            assert_eq!(VecRef::strided(&y, 5, 3, -2)?.to_vec()?, [4.0, 8.0, 1.0]);
            Ok(())
        });
    }
}

fn count_of(line: &str, work: impl FnOnce() -> Result<()>) -> Result<usize> {
    Ok(calls_of(work)?.iter().filter(|call| *call == line).count())
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn memory_is_cleared_once_and_never_for_an_upload_of_the_whole() {
    Rig::new().failing("cuMemcpyHtoDAsync_v2", 1, 701).run(|| {
        let engine = listing_cuda().build()?;
        let clearings = count_of("cuMemsetD8Async", || {
            let mut x = engine.zeros::<f32>(2)?;
            assert_fails(x.upload(&[1.0, 2.0]), ErrorKind::ExecutionFailed, &["cuMemcpyHtoDAsync"]);
            assert_eq!((x.to_vec()?, engine.dot::<f32>(&x, &x)?), (vec![0.0; 2], 0.0));
            let (y, z) = (engine.upload(&[1.0f32, 2.0])?, engine.upload(&[3.0f32, 4.0])?);
            assert_eq!(engine.dot::<f32>(&y, &z)?, 11.0);
            Ok(())
        })?;
        assert_eq!(clearings, 1);
        Ok(())
    });
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn freed_memory_is_kept_across_waits_up_to_a_bound() {
    Rig::new().run(|| {
        let engine = listing_cuda().build()?;
        let _weights = engine.zeros::<f32>(1 << 30)?;
        for (mib, growths) in [(100, 1), (600, 3)] {
            let step =
                |_| engine.zeros::<f32>(mib << 18).map(drop).and_then(|()| engine.synchronize());
            assert_eq!(count_of("a pool grows", || (0..3).try_for_each(step))?, growths);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn a_large_grid_is_whole_waves_of_what_the_device_holds() {
    Rig::new().run(|| {
        let engine = listing_cuda().build()?;
        let mut x = engine.zeros::<f32>(1 << 17)?;
        // The stand-in holds five blocks at once.
        assert_eq!(count_of("20 blocks", || engine.fill(1.0f32, &mut x))?, 1);
        assert_eq!(count_of("5 blocks", || engine.stats::<f32>(&x).map(drop))?, 1);
        Ok(())
    });
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn engines_on_two_devices_work_from_many_threads_and_refuse_each_others_buffers() {
    Rig::new().devices("64,64").run(|| {
        let engines =
            [engine_on(CudaBackend::on_device(0)?)?, engine_on(CudaBackend::on_device(1)?)?];
        // A reversed dot goes through the scratch that all threads share.
        let work = |number: usize| -> Result<()> {
            for engine in engines.iter().cycle().take(20) {
                let x = engine.upload(&[number as f32; 3])?;
                assert_eq!(
                    engine.dot(VecRef::strided(&x, 2, 3, -1)?, &x)?,
                    (3 * number * number) as f32
                );
            }
            Ok(())
        };
        thread::scope(|scope| {
            for number in 1..5 {
                scope.spawn(move || work(number).unwrap());
            }
        });
        let (first, second) = (engines[0].upload(&[1.0f32])?, engines[1].upload(&[1.0f32])?);
        assert_fails(
            engines[0].dot::<f32>(&first, &second),
            ErrorKind::InvalidArgument,
            &["different memories"],
        );
        assert_fails(
            engines[0].dot::<f32>(&first, &[1.0]),
            ErrorKind::InvalidArgument,
            &["y is on the host"],
        );
        Ok(())
    });
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn elements_more_than_32_bits_apart_are_reached() {
    const FAR: isize = (1 << 32) + 3;
    Rig::new().run(|| {
        let engine = listing_cuda().fallback(Fallback::Deny).build()?;
        let (mut wide, mut near) =
            (engine.zeros::<f32>(FAR as usize + 2)?, engine.upload(&[1.0f32, 2.0, 3.0, 4.0])?);
        let (shape, strides) = ([2, 2], [FAR, 1]);
        let square = MatRef::row_major(&near, 2, 2)?;
        engine.gemm(1.0, square, square, 0.0, MatMut::strided(&mut wide, 0, shape, strides)?)?;
        engine.scal(2.0, VecMut::strided(&mut wide, 0, 2, FAR)?)?;
        let matrix = MatRef::strided(&wide, 0, shape, strides)?;
        assert_eq!(matrix.to_vec()?, [14.0, 10.0, 30.0, 22.0]);
        assert_eq!(engine.stats(matrix)?.finite.unwrap().mean, 19.0);
        let column = VecRef::strided(&wide, 1, 2, FAR)?;
        assert_eq!(engine.dot(column, column)?, 584.0);
        engine.gemm(1.0, matrix, matrix.t(), 0.0, MatMut::row_major(&mut near, 2, 2)?)?;
        assert_eq!(near.to_vec()?, [296.0, 640.0, 640.0, 1384.0]);
        let x = TensorRef::strided(&wide, 0, [1, 1, 2, 2], [0, 0, FAR, 1])?;
        engine.pool(
            &Pool::max([2, 1]),
            x,
            TensorMut::strided(&mut near, 0, [1, 1, 1, 2], [0, 0, 0, 1])?,
        )?;
        assert_eq!(near.to_vec()?[..2], [30.0, 22.0]);
        Ok(())
    });
}

/// Passes off four bytes of `source` as any number in the memory `id`.
struct Impostor {
    id: MemoryId,
    source: CudaBackend,
}

impl Memory for Impostor {
    fn id(&self) -> MemoryId {
        self.id
    }

    fn allocate(&self, _: usize) -> Result<Box<dyn Allocation>> {
        self.source.memory().unwrap().allocate(4)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn an_allocation_that_is_too_small_or_foreign_never_reaches_a_kernel() {
    Rig::new().devices("64,64").run(|| {
        let own = CudaBackend::on_device(0)?;
        let (id, engine) = (own.memory().unwrap().id(), engine_on(own.clone())?);
        for (source, len, words) in
            [(own, 2, "outside an allocation"), (CudaBackend::on_device(1)?, 1, "another backend")]
        {
            let mut x = Buffer::<f32>::zeros(Some(&Impostor { id, source }), len)?;
            assert_fails(engine.fill(1.0f32, &mut x), ErrorKind::InvalidArgument, &[words]);
        }
        engine.synchronize()
    });
}
