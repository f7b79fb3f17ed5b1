//! What a user sees of errors, overflows and fallbacks.

use std::collections::HashMap;

use candle_core::{DType, Module, Result, Tensor};
use candle_nn::VarBuilder;
use polyblas_candle::polyblas::{Engine, Fallback, Guard};
use polyblas_candle::{self as nn, Pool};

use crate::{CPU, assert_fails, assert_near, wave};

#[test]
fn the_guard_and_the_trace_name_a_layer_by_its_path() -> anyhow::Result<()> {
    let weights = [("mlp.up.weight", 1e20f32), ("mlp.down.weight", 1e30)]
        .map(|(name, value)| (name.to_string(), Tensor::full(value, (4, 4), CPU).unwrap()));
    let vb = VarBuilder::from_tensors(HashMap::from(weights), DType::F32, CPU).pp("mlp");
    let model = nn::seq().add(nn::linear_no_bias(4, 4, vb.pp("up"))?).add(nn::linear_no_bias(
        4,
        4,
        vb.pp("down"),
    )?);
    let trace = tempfile::NamedTempFile::new()?;
    let engine = Engine::builder().guard(Guard::Error).trace(trace.path()).build()?;
    let x = Tensor::ones((1, 4), DType::F32, CPU)?;
    assert_fails(nn::with_engine(&engine, || model.forward(&x)), &["mlp.down: `gemm", "made here"]);
    assert!(std::fs::read_to_string(trace.path())?.contains(r#"label="mlp.up""#));
    assert_eq!(model.forward(&x)?.max_all()?.to_scalar::<f32>()?, f32::INFINITY);
    Ok(())
}

#[test]
fn a_type_that_polyblas_lacks_runs_on_candle_and_is_recorded() -> anyhow::Result<()> {
    let x = ((wave(&[1, 2, 4, 4])? + 1.0)? * 100.0)?.to_dtype(DType::U8)?;
    assert_near(&nn::pool(&x, &Pool::max([2, 2]))?, &x.max_pool2d(2)?, 0.0);
    let recorded = nn::fallbacks().into_iter().find(|fallback| fallback.op == "pooling").unwrap();
    assert_eq!((recorded.reason.as_str(), recorded.calls), ("polyblas does not compute on u8", 1));

    assert_fails(nn::pool(&x, &Pool::max([2, 2]).pad([1, 1])), &["u8", "no padding"]);
    let strict = Engine::builder().fallback(Fallback::Deny).build()?;
    assert_fails(nn::with_engine(&strict, || nn::relu(&x)), &["u8", "denies fallbacks"]);
    Ok(())
}

#[test]
fn errors_arrive_with_their_cause() -> Result<()> {
    let (matrix, image) = (wave(&[3, 5])?, wave(&[1, 3, 4, 4])?);
    let linear = nn::Linear::new(wave(&[2, 7])?, None).labelled("head");
    assert_fails(linear.forward(&matrix), &["linear in head", "5", "7"]);
    assert_fails(linear.forward(&wave(&[3, 7])?.to_dtype(DType::F64)?), &["F32", "F64"]);
    assert_fails(linear.forward(&Tensor::new(1.0f32, CPU)?), &["out of range"]);
    assert_fails(nn::matmul(&matrix, &wave(&[5])?), &["two axes"]);
    assert_fails(nn::pool(&image, &Pool::max([2, 2]).stride([0, 1])), &["stride"]);
    let conv = nn::Conv2d::new(wave(&[2, 4, 3, 3])?, None, Default::default());
    assert_fails(conv.forward(&image), &["convolution", "2x4x3x3", "C = 3"]);
    let huge = wave(&[1, 1])?.broadcast_as((1 << 40, 1))?;
    assert_fails(nn::matmul(&huge, &huge.t()?), &["polyblas: matmul", "allocate"]);
    Ok(())
}
