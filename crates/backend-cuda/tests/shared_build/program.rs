//! Uses the backend beside cudarc, which links the driver and cuBLAS, and holds the primary context.

use cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut, result, sys};
use polyblas::backend::{Backend, Job, Runner};
use polyblas::cuda::CudaBackend;
use polyblas::{Buffer, Engine, Fallback, MatMut, MatRef};

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn main() -> Outcome {
    on_its_own_stream()?;
    on_the_stream_and_slices_of_cudarc()
}

/// The example of `docs/cuda.md`, on the stream that candle uses.
fn on_the_stream_and_slices_of_cudarc() -> Outcome {
    let stream = CudaContext::new(0)?.per_thread_stream();
    // SAFETY: there is one stream. The stand-in's events are only for timing.
    unsafe { stream.context().disable_event_tracking() };
    let (context, handle) = (stream.context().cu_ctx().cast(), stream.cu_stream().cast());
    // SAFETY: `stream` keeps the context alive and is dropped last, and there is one thread.
    let backend = unsafe { CudaBackend::on_stream(context, handle) }?;
    let engine = Engine::builder().register(backend.clone()).backends(["cuda"]);
    let engine = engine.fallback(Fallback::Deny).build()?;

    let x = stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0])?;
    // SAFETY: the product overwrites it.
    let mut y = unsafe { stream.alloc::<f32>(4) }?;
    {
        let (x_address, _reading) = x.device_ptr(&stream);
        let (y_address, _writing) = y.device_ptr_mut(&stream);
        // SAFETY: they are two slices of four elements, which are used and freed on the same stream.
        let (x, mut y) = unsafe {
            (backend.buffer_at::<f32>(x_address, 4)?, backend.buffer_at::<f32>(y_address, 4)?)
        };
        let square = MatRef::row_major(&x, 2, 2)?;
        engine.gemm(1.0, square, square, 0.0, MatMut::row_major(&mut y, 2, 2)?)?;
    }
    let product = stream.clone_dtoh(&y)?;
    stream.synchronize()?;
    assert_eq!(product, [7.0, 10.0, 15.0, 22.0]);
    Ok(())
}

fn on_its_own_stream() -> Outcome {
    result::init()?;
    let mut context = std::ptr::null_mut();
    // SAFETY: the driver is started, and `context` is writable.
    unsafe {
        sys::cuDevicePrimaryCtxRetain(&mut context, 0).result()?;
        sys::cuCtxPushCurrent_v2(context).result()?;
    }

    let backend: &dyn Backend = &CudaBackend::load()?;
    let memory = backend.memory().ok_or("no device memory")?;
    let mut x = Buffer::from_slice(Some(memory), &[1.0f32, 2.0])?;
    let time = memory.time(&mut || backend.run(&mut Job::<_, f32>::scal(3.0, (&mut x).into())?))?;
    assert_eq!((x.to_vec()?, time.as_millis()), (vec![3.0, 6.0], 1));

    let mut current = std::ptr::null_mut();
    // SAFETY: this undoes the push.
    unsafe { sys::cuCtxPopCurrent_v2(&mut current) }.result()?;
    assert_eq!(current, context, "the other crate's context must be left current");
    Ok(())
}
