//! Uses the backend beside cudarc, which links the driver and cuBLAS, and holds the primary context.

use cudarc::driver::{result, sys};
use polyblas_backend::{Backend, Buffer, Job, Runner};
use polyblas_cuda::CudaBackend;

fn main() -> Result<(), Box<dyn std::error::Error>> {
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
