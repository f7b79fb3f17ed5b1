//! Gradients agree with candle's own, and training sees its newest weights.

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{D, Module, Result, Tensor, Var};
use candle_nn::Activation;
use polyblas_candle::{self as nn, Mask, Pool, PoolKind};

use crate::{assert_fails, assert_near, wave};

type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

#[track_caller]
fn assert_same_gradients(shapes: &[&[usize]], ours: Function<'_>, theirs: Function<'_>) {
    let leaves =
        Vec::from_iter(shapes.iter().map(|dims| Var::from_tensor(&wave(dims).unwrap()).unwrap()));
    let inputs = Vec::from_iter(leaves.iter().map(|leaf| leaf.as_tensor().clone()));
    let [ours, theirs] = [ours, theirs].map(|function| {
        let y = function(&inputs).unwrap();
        (wave(y.dims()).unwrap() * y).unwrap().backward().unwrap()
    });
    for leaf in &leaves {
        assert_near(ours.get(leaf).unwrap(), theirs.get(leaf).unwrap(), 1e-4);
    }
}

/// The same for a layer of both crates, whose inputs are x, the weight and the bias.
macro_rules! assert_same_for_layer {
    ($name:ident $(, $config:expr)?; $shapes:expr) => {
        assert_same_gradients(
            $shapes,
            &|v| nn::$name::new(v[1].clone(), Some(v[2].clone()) $(, $config)?).with_activation(Activation::Silu).forward(&v[0]),
            &|v| candle_nn::$name::new(v[1].clone(), Some(v[2].clone()) $(, $config)?).forward(&v[0])?.silu(),
        )
    };
}

#[test]
fn through_products_and_convolutions() {
    assert_same_gradients(&[&[2, 1, 5, 7], &[3, 7, 4]], &|v| nn::matmul(&v[0], &v[1]), &|v| {
        v[0].broadcast_matmul(&v[1])
    });
    assert_same_for_layer!(Linear; &[&[2, 3, 7], &[5, 7], &[5]]);
    let line = nn::Conv1dConfig { padding: 1, stride: 2, ..Default::default() };
    assert_same_for_layer!(Conv1d, line; &[&[1, 4, 9], &[6, 4, 3], &[6]]);
    let plane = nn::Conv2dConfig { padding: 1, stride: 2, groups: 2, ..Default::default() };
    assert_same_for_layer!(Conv2d, plane; &[&[2, 4, 9, 9], &[6, 2, 3, 3], &[6]]);
    let plane = nn::ConvTranspose2dConfig { padding: 1, stride: 2, ..Default::default() };
    assert_same_for_layer!(ConvTranspose2d, plane; &[&[2, 4, 5, 5], &[4, 6, 3, 3], &[6]]);
}

#[test]
fn through_pooling_softmax_and_norms() {
    let (planes, rows): (&[usize], &[usize]) = (&[2, 3, 6, 8], &[3, 4, 9]);
    let average = Pool::new(PoolKind::AvgIncludePad, [2, 2]);
    assert_same_gradients(&[planes], &|v| nn::pool(&v[0], &average), &|v| v[0].avg_pool2d(2));
    // candle's own max pooling scales its gradient by the share of the window that ties, so its reductions are the oracle.
    assert_same_gradients(&[planes], &|v| nn::pool(&v[0], &Pool::max([2, 2])), &|v| {
        v[0].reshape((2, 3, 3, 2, 4, 2))?.max(5)?.max(3)
    });
    assert_same_gradients(
        &[rows, &[4, 9]],
        &|v| nn::masked_softmax(&v[0], 0.5, Mask::Added(&v[1])),
        &|v| candle_nn::ops::softmax(&(&v[0] * 0.5)?.broadcast_add(&v[1])?, D::Minus1),
    );
    assert_same_gradients(
        &[rows, &[9], &[9]],
        &|v| nn::ops::layer_norm(&v[0], &v[1], &v[2], 1e-5),
        &|v| candle_nn::ops::layer_norm_slow(&v[0], &v[1], &v[2], 1e-5),
    );
    assert_same_gradients(&[rows, &[9]], &|v| nn::ops::rms_norm(&v[0], &v[1], 1e-5), &|v| {
        candle_nn::ops::rms_norm_slow(&v[0], &v[1], 1e-5)
    });
}

#[test]
fn trained_weights_are_never_stale() -> Result<()> {
    let (x, weight) = (wave(&[3, 40])?, Var::from_tensor(&wave(&[20, 40])?)?);
    let (image, filters) = (wave(&[1, 4, 6, 6])?, Var::from_tensor(&wave(&[20, 4, 3, 3])?)?);
    // A detached tensor still shares the variable's storage.
    for view in [Tensor::clone, Tensor::detach] {
        let linear = nn::Linear::new(view(&weight), None);
        let conv = nn::Conv2d::new(view(&filters), None, Default::default());
        for _ in 0..3 {
            assert_near(&linear.forward(&x)?, &x.matmul(&weight.t()?)?, 1e-5);
            assert_near(&conv.forward(&image)?, &image.conv2d(&filters, 0, 1, 1, 1)?, 1e-5);
            weight.set(&weight.affine(0.9, 0.1)?)?;
            filters.set(&filters.affine(0.9, 0.1)?)?;
        }
    }
    Ok(())
}

#[test]
fn an_op_without_a_gradient_says_so() -> Result<()> {
    let x = Var::from_tensor(&wave(&[2, 32])?)?;
    for format in [GgmlDType::Q8_0, GgmlDType::Q5_0] {
        let layer = nn::QLinear::new(QTensor::quantize(&wave(&[4, 32])?, format)?, None)?;
        let gradients = layer.forward(&x).and_then(|y| y.backward());
        assert_fails(gradients, &["backward is not supported", "quantised linear"]);
    }
    Ok(())
}
