//! Uses the backend beside candle, whose cudarc links the driver and cuBLAS, and holds the primary context.

use candle_core::cuda::cudarc::driver::{result, sys};
use candle_core::{Device, Module, Tensor};
use polyblas_candle::polyblas::backend::{Backend, Job, Runner};
use polyblas_candle::polyblas::cuda::CudaBackend;
use polyblas_candle::{self as nn, Activation, Mask, Pool, polyblas::Buffer};

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn main() -> Outcome {
    on_its_own_stream()?;
    on_the_stream_of_candle()
}

/// candle's own kernels are empty in this build, so only polyblas can have computed the result.
fn on_the_stream_of_candle() -> Outcome {
    let gpu = Device::new_cuda(0)?;
    // SAFETY: there is one stream. The stand-in's events are only for timing.
    unsafe { gpu.as_cuda_device()?.disable_event_tracking() };
    let (found, expected) = (model(&gpu)?, model(&Device::Cpu)?);
    let is_near = found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-5);
    assert!(is_near && found.len() == 16, "{found:?} is not {expected:?}");
    assert_eq!(nn::fallbacks(), []);
    Ok(())
}

fn model(device: &Device) -> candle_core::Result<Vec<f32>> {
    let wave = |dims: &[usize]| {
        let values = (0..dims.iter().product()).map(|at: usize| (at as f32).sin());
        Tensor::from_vec(values.collect(), dims, device)
    };
    let conv = nn::Conv2d::new(wave(&[6, 3, 3, 3])?, Some(wave(&[6])?), Default::default());
    let linear = nn::Linear::new(wave(&[5, 6])?, Some(wave(&[5])?));
    let x = conv.with_activation(Activation::Silu).forward(&wave(&[1, 3, 6, 6])?)?;
    let x = nn::pool(&x, &Pool::max([2, 2]))?.reshape((6, 4))?.t()?.apply(&linear)?;
    let x = nn::ops::rms_norm(&x, &wave(&[5])?, 1e-5)?;
    nn::masked_softmax(&nn::matmul(&x, &x.t()?)?, 0.5, Mask::Causal)?.flatten_all()?.to_vec1()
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
