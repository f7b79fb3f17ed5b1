//! MKL and oneDNN behind one engine. `ci/vendors` installs both and runs these.
#![cfg(all(feature = "mkl", feature = "onednn", feature = "rust"))]

#[cfg(all(target_os = "linux", not(feature = "mkl-static")))]
mod guest;
mod routing;
mod support_matrix;
mod together;

use polyblas::{Engine, Fallback, MatMut, MatRef, Pool, TensorMut, TensorRef};

/// An engine that runs everything on `backend`, or fails.
fn only(backend: &str, threads: usize) -> Engine {
    let builder = Engine::builder().backends([backend]).threads(threads);
    builder.fallback(Fallback::Deny).build().unwrap()
}

/// Small integers, whose sums are exact in any order.
fn integers(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|at| ((at + seed) * 2_654_435_761 % 1021 % 9) as f32 - 4.0).collect()
}

/// `2·A·B + beta·C` on square matrices.
fn product(engine: &Engine, n: usize, beta: f32) -> Vec<f32> {
    let [a, b, mut c] = [1, 2, 3].map(|seed| integers(n * n, seed));
    let [a, b] = [&a, &b].map(|factor| MatRef::row_major(factor, n, n).unwrap());
    engine.gemm(2.0, a, b, beta, MatMut::row_major(&mut c, n, n).unwrap()).unwrap();
    c
}

/// `pool` of a channels-last tensor.
fn pooled(engine: &Engine, pool: &Pool, shape: [usize; 4]) -> polyblas::Result<Vec<f32>> {
    let (x, output) = (integers(shape.iter().product(), 0), pool.output_shape(shape)?);
    let mut y = vec![f32::NAN; output.iter().product()];
    engine.pool(
        pool,
        TensorRef::channels_last(&x, shape)?,
        TensorMut::channels_last(&mut y, output)?,
    )?;
    Ok(y)
}
