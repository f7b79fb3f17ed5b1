//! Writing an op line. Reading it back gives an equal call.

use std::fmt::{self, Formatter};

use super::print_windows::{conv_options, convolution, pooling};
use super::{ACTIVATIONS, BIAS_AXES, default_batch_stride, default_batch_strides};
use crate::layout::Joined;
use crate::{
    Activation, Call, DType, Gemm, Layout, MatLayout, MatOrder, NormOp, Op, TensorCopy, TensorGemm,
    TensorLayout, VecLayout,
};

impl fmt::Display for Call {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.op().name(), self.dtype())?;
        match self.op() {
            Op::Gemm(op) => gemm(f, op)?,
            Op::Copy(op) => elementwise(f, op.x(), Some(op.y()))?,
            Op::TensorGemm(op) => tensor_gemm(f, op)?,
            Op::TensorCopy(op) => tensor_copy(f, op, self.dtype())?,
            Op::Convert(op) => {
                elementwise(f, op.x(), Some(op.y()))?;
                write!(f, " x_type={}", op.x_type())?;
            }
            Op::Axpy(op) => elementwise(f, op.x(), Some(op.y()))?,
            Op::Scal(op) => elementwise(f, op.x(), None)?,
            Op::Fill(op) => elementwise(f, op.x(), None)?,
            Op::Stats(op) => elementwise(f, op.x(), None)?,
            Op::Dot(op) => elementwise(f, &(*op.x()).into(), Some(&(*op.y()).into()))?,
            Op::Pool(op) => pooling(f, op.geometry(), op.x(), &self.operands())?,
            Op::PoolBackward(op) => pooling(f, op.geometry(), op.dx(), &self.operands())?,
            Op::Activate(op) => {
                let x = op.x().map(|x| ("x", x));
                matrices(f, op.y(), x.into_iter().chain([("y", op.y())]))?;
                activation(f, op.activation())?;
                f.write_str(if x.is_none() { " in_place=true" } else { "" })?;
            }
            Op::Softmax(op) => {
                rows(f, op.x(), op.y())?;
                scalar(f, self.dtype(), "scale", op.scale(), 1.0)?;
                f.write_str(if op.is_causal() { " mask=causal" } else { "" })?;
                if let Some(mask) = op.mask() {
                    let is_plain =
                        mask.is_empty() || mask.leading_dimension(MatOrder::RowMajor).is_some();
                    f.write_str(if is_plain { " mask=n" } else { "" })?;
                    matrix(f, "mask", mask)?;
                }
            }
            Op::Norm(op) => {
                rows(f, op.x(), op.y())?;
                vector(f, "gain", op.gain())?;
                if let Some(bias) = op.bias() {
                    f.write_str(" bias=per_column")?;
                    vector(f, "bias", bias)?;
                }
                scalar(f, DType::F64, "eps", op.eps(), NormOp::DEFAULT_EPS)?;
            }
            Op::Conv(op) => {
                convolution(f, op.geometry(), false, op.w_is_packed(), &self.operands())?;
                conv_options(f, op.bias(), op.activation(), op.allows_fast())?;
            }
            Op::ConvBackwardData(op) => {
                convolution(
                    f,
                    op.geometry(),
                    op.is_transposed(),
                    op.w_is_packed(),
                    &self.operands(),
                )?;
                conv_options(f, op.bias(), op.activation(), op.allows_fast())?;
            }
            Op::ConvBackwardWeights(op) => {
                convolution(f, op.geometry(), false, false, &self.operands())?
            }
        }
        let (key, default) =
            if matches!(self.op(), Op::Fill(_)) { ("value", 0.0) } else { ("alpha", 1.0) };
        scalar(f, self.dtype(), key, self.alpha(), default)?;
        scalar(f, self.dtype(), "beta", self.beta(), 0.0)
    }
}

fn scalar(f: &mut Formatter<'_>, dtype: DType, key: &str, value: f64, default: f64) -> fmt::Result {
    if value.to_bits() == default.to_bits() {
        return Ok(());
    }
    write!(f, " {key}={}", number(dtype, value))
}

fn number(dtype: DType, value: f64) -> String {
    // `Debug` gives the shortest digits that read back, with an exponent where that is shorter.
    let digits =
        if dtype == DType::F64 { format!("{value:?}") } else { format!("{:?}", value as f32) };
    digits.trim_end_matches(".0").to_lowercase()
}

pub(super) fn activation(f: &mut Formatter<'_>, activation: Activation) -> fmt::Result {
    match activation {
        Activation::Clamp { lo, hi } => {
            write!(f, " activation=clamp:{}:{}", number(DType::F64, lo), number(DType::F64, hi))
        }
        named => write!(f, " activation={}", ACTIVATIONS.word(named)),
    }
}

fn gemm(f: &mut Formatter<'_>, op: &Gemm) -> fmt::Result {
    write!(f, " m={} n={} k={}", op.m(), op.n(), op.k())?;
    batch(f, op.c())?;
    matrix(f, "a", op.a())?;
    match (op.b_is_packed(), op.b_format) {
        (true, _) => f.write_str(" b=packed"),
        (false, Some(_)) => f.write_str(" b=t"),
        (false, None) => matrix(f, "b", op.b()),
    }?;
    matrix(f, "c", op.c())?;
    for (key, dtype) in [("a_type", op.a_type()), ("b_type", op.b_type())] {
        dtype.map_or(Ok(()), |dtype| write!(f, " {key}={dtype}"))?;
    }
    op.b_format.map_or(Ok(()), |format| write!(f, " b_type={format}"))?;
    gemm_options(f, op)
}

fn tensor_gemm(f: &mut Formatter<'_>, op: &TensorGemm) -> fmt::Result {
    let (product, c) = (op.matrix(), op.c());
    let batch = &c.shape()[..c.shape().len() - 2];
    write!(f, " m={} n={} k={}", product.m(), product.n(), product.k())?;
    if !batch.is_empty() {
        write!(f, " batch={}", Joined(batch, "x"))?;
    }
    for (name, tensor) in [("a", op.a()), ("b", op.b()), ("c", c)] {
        let (one, strides) = (tensor.last_two_axes(), &tensor.strides()[..batch.len()]);
        if !tensor.is_empty() {
            matrix(f, name, &one)?;
            if strides != default_batch_strides(batch, &one) {
                write!(f, " {name}_batch={}", Joined(strides, ","))?;
            }
        }
    }
    gemm_options(f, product)
}

fn tensor_copy(f: &mut Formatter<'_>, op: &TensorCopy, dtype: DType) -> fmt::Result {
    let shape = op.y().shape();
    if !shape.is_empty() {
        write!(f, " shape={}", Joined(shape, "x"))?;
    }
    for (name, layout) in [("x", op.x()), ("y", op.y())] {
        if !TensorLayout::row_major(shape).is_ok_and(|dense| dense == *layout) {
            write!(f, " {name}={}", Joined(layout.strides(), ","))?;
        }
    }
    if op.x_type() == dtype { Ok(()) } else { write!(f, " x_type={}", op.x_type()) }
}

fn gemm_options(f: &mut Formatter<'_>, op: &Gemm) -> fmt::Result {
    if let Some((axis, bias)) = op.bias() {
        write!(f, " bias={}", BIAS_AXES.word(axis))?;
        vector(f, "bias", &bias)?;
    }
    if op.activation() != Activation::Identity {
        activation(f, op.activation())?;
    }
    f.write_str(if op.allows_int8() { " precision=int8" } else { "" })?;
    f.write_str(if op.allows_tf32() { " precision=tf32" } else { "" })
}

fn rows(f: &mut Formatter<'_>, x: Option<&MatLayout>, y: &MatLayout) -> fmt::Result {
    write!(f, " m={} n={}", y.rows(), y.cols())?;
    batch(f, y)?;
    match x {
        Some(x) => matrix(f, "x", x),
        None => f.write_str(" in_place=true"),
    }?;
    matrix(f, "y", y)
}

fn elementwise(f: &mut Formatter<'_>, x: &MatLayout, y: Option<&MatLayout>) -> fmt::Result {
    matrices(f, x, [("x", x)].into_iter().chain(y.map(|y| ("y", y))))
}

/// The `operands`, which all have the shape of `x`.
fn matrices<'a>(
    f: &mut Formatter<'_>,
    x: &MatLayout,
    mut operands: impl Iterator<Item = (&'a str, &'a MatLayout)>,
) -> fmt::Result {
    let is_row = x.batch() == 1 && x.rows() == 1;
    if !is_row {
        write!(f, " m={}", x.rows())?;
    }
    write!(f, " n={}", x.cols())?;
    batch(f, x)?;
    operands.try_for_each(|(name, layout)| match layout.as_vector() {
        Some(row) if is_row => vector(f, name, &row),
        _ => matrix(f, name, layout),
    })
}

fn batch(f: &mut Formatter<'_>, layout: &MatLayout) -> fmt::Result {
    if layout.batch() == 1 { Ok(()) } else { write!(f, " batch={}", layout.batch()) }
}

pub(super) fn vector(f: &mut Formatter<'_>, name: &str, layout: &VecLayout) -> fmt::Result {
    if layout.is_dense() { Ok(()) } else { write!(f, " inc{name}={}", layout.stride()) }
}

fn matrix(f: &mut Formatter<'_>, name: &str, layout: &MatLayout) -> fmt::Result {
    if layout.is_empty() {
        return Ok(());
    }
    match [MatOrder::RowMajor, MatOrder::ColMajor].map(|order| layout.leading_dimension(order)) {
        [Some(ld), _] if ld == layout.cols() => {}
        [Some(ld), _] => write!(f, " ld{name}={ld}")?,
        [_, Some(ld)] if ld == layout.rows() => write!(f, " {name}=t")?,
        [_, Some(ld)] => write!(f, " {name}=t ld{name}={ld}")?,
        _ => write!(f, " {name}={},{}", layout.row_stride(), layout.col_stride())?,
    }
    if layout.batch() > 1 && layout.batch_stride() != default_batch_stride(layout) {
        write!(f, " {name}_batch={}", layout.batch_stride())?;
    }
    Ok(())
}
