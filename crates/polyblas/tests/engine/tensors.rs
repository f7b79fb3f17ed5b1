//! Products and copies with many axes.

use polyblas::{Engine, ErrorKind, GemmOptions, Result, TensorMut, TensorRef, bf16, f16};

use crate::mocks::{Device, Does, Mock};
use crate::{assert_fails, call, ran};

fn integers(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index * 7 % 11) as f32 - 5.0).collect()
}

/// Scores of 6 query heads that share 2 key heads, both stored as `[batch, position, head, depth]`.
fn grouped_scores(engine: &Engine) -> Result<()> {
    let (batch, rows, cols, heads, group, depth) = (2, 3, 5, 2, 3, 4);
    let q = integers(batch * rows * heads * group * depth);
    let k = integers(batch * cols * heads * depth);
    let mut scores = vec![f32::NAN; batch * heads * group * rows * cols];
    engine.tensor_gemm(
        0.5,
        TensorRef::dense(&q, [batch, rows, heads, group, depth])?.permuted([0, 2, 3, 1, 4])?,
        TensorRef::dense(&k, [batch, cols, heads, 1, depth])?.permuted([0, 2, 3, 4, 1])?,
        0.0,
        TensorMut::dense(&mut scores, [batch, heads, group, rows, cols])?,
        GemmOptions::new(),
    )?;
    for (index, &score) in scores.iter().enumerate() {
        let (col, row, head) = (index % cols, index / cols % rows, index / cols / rows);
        let (item, head) = (head / (heads * group), head % (heads * group));
        let q = &q[((item * rows + row) * heads * group + head) * depth..][..depth];
        let k = &k[((item * cols + col) * heads + head / group) * depth..][..depth];
        assert_eq!(score, 0.5 * q.iter().zip(k).map(|(q, k)| q * k).sum::<f32>(), "{index}");
    }
    Ok(())
}

#[test]
fn grouped_attention_is_one_call() {
    let engine = Engine::builder().build().unwrap();
    grouped_scores(&engine).unwrap();
    assert_eq!(engine.counts().iter().map(|counts| counts.calls).sum::<u64>(), 1);
}

#[test]
fn a_backend_with_only_a_plain_gemm_serves_on_the_host_or_by_one_transfer() {
    let device = Device::new();
    for mock in [Mock::host("plain", Does::Run), Mock::on(&device, "plain", Does::Run)] {
        let engine = Engine::builder().register(mock).backends(["plain"]).build().unwrap();
        grouped_scores(&engine).unwrap();
        assert_eq!(ran(&engine), ["plain 1/0"]);
    }
    // The keys move once, not once for each head of their group.
    assert_eq!(device.take_moved(), 4 * (144 + 80 + 180));
}

#[test]
fn the_answer_for_a_piece_is_the_answer_for_the_whole() {
    let engine = Engine::builder().register(Mock::host("shy", Does::Decline));
    let engine = engine.backends(["shy"]).build().unwrap();
    let route = engine.explain(&call("tensor_gemm f32 m=2 n=2 k=2 batch=2x3")).to_string();
    assert!(route.contains("declined: it was told to") && route.contains("runs it"), "{route}");
    grouped_scores(&engine).unwrap();
    assert_eq!(ran(&engine), ["reference 1/1"]);
}

#[test]
fn inputs_broadcast_as_in_numpy_and_other_shapes_are_refused() -> Result<()> {
    let (engine, ones, mut c) = (Engine::builder().build()?, [1.0f32; 64], [7.0f32; 24]);
    let mut product = |a: &[usize], b: &[usize], shape: &[usize]| {
        let (a, b) = (TensorRef::dense(&ones, a)?, TensorRef::dense(&ones, b)?);
        engine.tensor_gemm(1.0, a, b, 1.0, TensorMut::dense(&mut c, shape)?, GemmOptions::new())
    };
    let wrong: [[&[usize]; 3]; 5] = [
        [&[2, 2, 4], &[4, 2], &[3, 2, 2]],
        [&[2, 4], &[3, 2], &[2, 2]],
        [&[1, 2, 4], &[4, 2], &[2, 2]],
        [&[4], &[4, 2], &[2]],
        [&[3, 2, 4], &[4, 2], &[1, 2, 2]],
    ];
    for [a, b, shape] in wrong {
        assert_fails(product(a, b, shape), ErrorKind::InvalidArgument, "shapes do not match");
    }
    product(&[2, 1, 2, 4], &[3, 4, 2], &[2, 3, 2, 2])?;
    product(&[0, 1, 2, 4], &[4, 2], &[0, 3, 2, 2])?;
    assert_eq!(c, [11.0; 24]);
    Ok(())
}

#[test]
fn bad_views_are_refused() {
    let (mut data, invalid) = ([0.0f32; 64], ErrorKind::InvalidArgument);
    let strides = [32, 16, 8, 4, 2, 2];
    assert_fails(TensorMut::<f32>::strided(&mut data, 0, [2; 6], strides), invalid, "overlap");
    assert_fails(TensorRef::<f32>::strided(&data, 0, [2; 6], strides), invalid, "too short");
    assert_fails(TensorRef::<f32>::dense(&data, [1; 11]), invalid, "at most 10 axes");
    let x = TensorRef::<f32>::dense(&[1.0; 6], [2, 3]).unwrap();
    for order in [&[0, 0][..], &[1, 2], &[0], &[0, 1, 2]] {
        assert_fails(x.permuted(order), invalid, "not an order");
    }
    let engine = Engine::builder().build().unwrap();
    let y = TensorMut::<f32>::dense(&mut data, [3, 2]).unwrap();
    assert_fails(engine.tensor_copy(x, y), invalid, "x is 2x3, y is 3x2");
    assert_eq!(data, [0.0; 64]);
}

#[test]
fn a_double_is_rounded_to_a_half_once() -> Result<()> {
    for engine in [Engine::builder().build()?, Engine::builder().backends(["reference"]).build()?] {
        // By way of f32, the first two would become ties and go down, and the last would overflow.
        let (nudge, mut halves, mut brains) = (2f64.powi(-40), [f16::ZERO; 4], [bf16::ZERO; 4]);
        let x = [1.0 + 2f64.powi(-11) + nudge, 1.0 + 2f64.powi(-8) + nudge, -0.0, 65519.9999999];
        engine.tensor_copy(TensorRef::dense(&x, [4])?, TensorMut::dense(&mut halves, [4])?)?;
        engine.tensor_copy(TensorRef::dense(&x, [4])?, TensorMut::dense(&mut brains, [4])?)?;
        assert_eq!(halves.map(f16::to_bits), [0x3c01, 0x3c04, 0x8000, 0x7bff]);
        assert_eq!(brains.map(bf16::to_bits), [0x3f80, 0x3f81, 0x8000, 0x4780]);
    }
    Ok(())
}

#[test]
fn every_half_widens_exactly() -> Result<()> {
    let halves = Vec::from_iter((0..=u16::MAX).map(f16::from_bits));
    let (engine, mut doubles) = (Engine::builder().build()?, vec![0f64; 1 << 16]);
    let y = TensorMut::dense(&mut doubles, [1 << 16])?;
    engine.tensor_copy(TensorRef::dense(&halves, [1 << 16])?, y)?;
    for (half, double) in halves.into_iter().zip(doubles) {
        assert!(half.to_f64().to_bits() == double.to_bits() || half.is_nan() && double.is_nan());
    }
    Ok(())
}
