//! The adapter beside stock candle.

mod diagnostics;
mod gradients;
mod layers;

use candle_core::{DType, Device, Result, Tensor};

const CPU: &Device = &Device::Cpu;

/// Values from −1 to 1, which differ with the shape.
fn wave(dims: &[usize]) -> Result<Tensor> {
    let len: usize = dims.iter().product();
    Tensor::from_iter((0..len).map(|at| ((at * at + len) as f32 * 0.37).sin()), CPU)?.reshape(dims)
}

fn values(x: &Tensor) -> Result<Vec<f64>> {
    x.to_dtype(DType::F64)?.flatten_all()?.to_vec1()
}

/// Each element may be off by `tolerance` of the largest expected one.
#[track_caller]
fn assert_near(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(found.dims(), expected.dims());
    let (found, expected) = (values(found).unwrap(), values(expected).unwrap());
    let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    assert!(largest > 0.0, "there is nothing to compare");
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance * largest, "{found} at {at}, not {expected}");
    }
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, causes: &[&str]) {
    let message = result.err().expect("it should fail").to_string();
    assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
}
