//! Each layer and function gives what candle's does.

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{D, DType, Module, Result, Tensor};
use candle_nn::{Activation, VarBuilder, VarMap};
use polyblas_candle::{self as nn, Mask, Pool, PoolKind, Rounding};

use crate::{CPU, assert_near, values, wave};

/// Loads both layers from the same constant weights, and applies them twice, so that a packed copy is reused.
macro_rules! assert_same_layer {
    ($load:ident($($argument:expr),*), $dims:expr) => {{
        let variables = VarMap::new();
        candle_nn::$load($($argument,)* VarBuilder::from_varmap(&variables, DType::F32, CPU))?;
        let mut weights = std::collections::HashMap::new();
        for (name, variable) in variables.data().lock().unwrap().iter() {
            weights.insert(name.clone(), wave(variable.dims())?);
        }
        let (vb, x) = (|dtype| VarBuilder::from_tensors(weights.clone(), dtype, CPU), wave(&$dims)?);
        let expected = candle_nn::$load($($argument,)* vb(DType::F32))?.forward(&x)?;
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F64, 1e-5), (DType::F16, 3e-3), (DType::BF16, 2e-2)] {
            let layer = nn::$load($($argument,)* vb(dtype))?;
            for _ in 0..2 {
                let y = layer.forward(&x.to_dtype(dtype)?)?;
                assert_eq!(y.dtype(), dtype);
                assert_near(&y, &expected, tolerance);
            }
        }
    }};
}

#[test]
fn linear_layers_and_norms() -> Result<()> {
    assert_same_layer!(linear(37, 21), [5, 37]);
    assert_same_layer!(linear_no_bias(37, 21), [2, 3, 5, 37]);
    assert_same_layer!(layer_norm(37, 1e-5), [3, 5, 37]);
    assert_same_layer!(layer_norm_no_bias(37, 1e-3), [5, 37]);
    assert_same_layer!(rms_norm(37, 1e-6), [3, 5, 37]);
    Ok(())
}

#[test]
fn convolutions() -> Result<()> {
    let (padding, stride, dilation, groups, output_padding) = (2, 2, 2, 3, 1);
    let line = nn::Conv1dConfig { padding, stride, dilation, groups, ..Default::default() };
    let plane = nn::Conv2dConfig { padding, stride, dilation, groups, ..Default::default() };
    assert_same_layer!(conv1d(6, 9, 3, line), [2, 6, 23]);
    assert_same_layer!(conv2d(6, 9, 3, plane), [2, 6, 11, 14]);
    assert_same_layer!(conv2d_no_bias(6, 20, 1, Default::default()), [1, 6, 5, 4]);
    let line = nn::ConvTranspose1dConfig { padding, stride, dilation, groups: 1, output_padding };
    let plane = nn::ConvTranspose2dConfig { padding, stride, dilation, output_padding };
    assert_same_layer!(conv_transpose1d(6, 9, 3, line), [2, 6, 13]);
    assert_same_layer!(conv_transpose2d(6, 9, 3, plane), [2, 6, 5, 7]);
    Ok(())
}

#[test]
fn activations_alone_and_fused() -> Result<()> {
    let (x, weight) = (wave(&[7, 19])?, wave(&[33, 19])?);
    let product = x.matmul(&weight.t()?)?;
    use Activation::*;
    for activation in [Relu, Relu6, Gelu, NewGelu, GeluPytorchTanh, Silu, Swish, Sigmoid] {
        let expected = activation.forward(&product)?;
        let layer = nn::Linear::new(weight.clone(), None).with_activation(activation);
        assert_near(&layer.forward(&x)?, &expected, 1e-5);
        assert_near(&nn::activate(&product.t()?, activation)?, &expected.t()?, 1e-5);
    }
    Ok(())
}

#[test]
fn quantised_layers() -> Result<()> {
    let (x, weight, bias) = (wave(&[2, 3, 256])?, wave(&[19, 256])?, wave(&[19])?);
    use GgmlDType::*;
    for format in [Q8_0, Q4_0, Q4K, Q6K, F16, Q5_0] {
        let blocks = QTensor::quantize(&weight, format)?;
        let expected =
            candle_nn::Linear::new(blocks.dequantize(CPU)?, Some(bias.clone())).forward(&x)?;
        let layer = nn::QLinear::new(blocks, Some(bias.clone()))?;
        assert_near(&layer.forward(&x)?, &expected, 1e-2);
        if format != Q5_0 {
            assert_near(&layer.exact().forward(&x)?, &expected, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn matmul_broadcasts_any_strides() -> Result<()> {
    let a = wave(&[2, 5, 3, 9])?.transpose(1, 2)?.narrow(3, 1, 7)?;
    for b in [wave(&[7, 4])?, wave(&[4, 3, 7])?.permute((1, 2, 0))?, wave(&[6, 2, 1, 7, 4])?] {
        // candle's own product takes at most four axes.
        let terms = a.unsqueeze(4)?.broadcast_mul(&b.unsqueeze(b.rank() - 2)?)?;
        let expected = terms.sum(D::Minus2)?;
        assert_near(&nn::matmul(&a, &b)?, &expected, 1e-5);
    }
    assert_eq!(nn::matmul(&wave(&[0, 7])?, &wave(&[7, 4])?)?.dims(), [0, 4]);
    assert_eq!(values(&nn::matmul(&wave(&[1, 0])?, &wave(&[0, 2])?)?)?, [0.0; 2]);
    Ok(())
}

#[test]
fn softmax_along_each_axis_and_with_masks() -> Result<()> {
    let x = wave(&[2, 3, 4, 6])?;
    for axis in 0..4 {
        assert_near(&nn::softmax(&x, axis)?, &candle_nn::ops::softmax(&x, axis)?, 1e-6);
    }
    let expected = |mask| candle_nn::ops::softmax(&(&x * 0.5)?.broadcast_add(mask)?, D::Minus1);
    let masks = [&[6][..], &[4, 6], &[2, 1, 1, 6], &[2, 1, 4, 6], &[3, 1, 1], &[2, 3, 4, 6]]
        .map(|dims| wave(dims).unwrap());
    for mask in &masks {
        assert_near(&nn::masked_softmax(&x, 0.5, Mask::Added(mask))?, &expected(mask)?, 1e-6);
    }
    let causal = Tensor::tril2(6, DType::F32, CPU)?.narrow(0, 2, 4)?.log()?;
    assert_near(&nn::masked_softmax(&x, 0.5, Mask::Causal)?, &expected(&causal)?, 1e-6);
    Ok(())
}

#[test]
fn pooling_with_what_candle_lacks() -> Result<()> {
    let x = wave(&[2, 3, 9, 8])?;
    let (max, average) = (Pool::max([3, 2]), Pool::new(PoolKind::AvgIncludePad, [3, 2]));
    assert_near(&nn::pool(&x, &max)?, &x.max_pool2d((3, 2))?, 0.0);
    let padded = x.pad_with_zeros(2, 1, 1)?.avg_pool2d((3, 2))?;
    assert_near(&nn::pool(&x, &average.pad([1, 0]))?, &padded, 1e-6);
    let full = x.pad_with_same(2, 0, 1)?.max_pool2d(2)?;
    for rounding in [Rounding::Ceil, Rounding::Full] {
        assert_near(&nn::pool(&x, &Pool::max([2, 2]).rounding(rounding))?, &full, 0.0);
    }
    Ok(())
}
