//! oneDNN's convolution and deconvolution, forward and backward.

use polyblas::backend::{ConvBackwardData, ConvBackwardWeights, ConvForward, Op};
use polyblas::{Call, ChannelOrder, Conv, TensorLayout, VecLayout};

use super::sizes::Sizes;
use super::tensor::Tensor;
use super::windows::{Limit, Windows};
use super::{Primitive, attributes};
use crate::logs::record::{Fault, Fused, Record};

const BLOCKED: &str =
    "A convolution's image in a blocked layout is replayed with the channels last";
const OWN_WEIGHTS: &str = "A convolution's weights in a layout of oneDNN's own are replayed packed, and their gradient \
                           with the channels last";
const BIAS_GRADIENT: &str = "The gradient of a convolution's bias is left out";
const RESULT_TYPE: &str =
    "A convolution whose result has another type than its inputs is replayed in theirs";
const SCALE: &str = "A convolution's scale and its TF32 are left out";

/// What is computed, in terms of the convolution whose gradient a deconvolution is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Forward,
    BackwardData,
    BackwardWeights,
}

pub(super) fn record(primitive: &Primitive<'_>) -> Result<Record, Fault> {
    let (name, is_transposed) = (primitive.name, primitive.name == "deconvolution");
    // Its tensors and problem are partly those of the second convolution.
    if attributes::post_ops(primitive.attributes).any(|post_op| post_op.starts_with("dw")) {
        return Ok(Record::skipped(format!("{name} fused with a depthwise one")));
    }
    let is_layer = primitive.pass.starts_with("forward");
    let pass = match primitive.pass {
        "backward_weights" => Pass::BackwardWeights,
        pass if !is_layer && pass != "backward_data" => return Err(primitive.unknown_pass()),
        _ if is_layer == is_transposed => Pass::BackwardData,
        _ => Pass::Forward,
    };
    let (names, keys, ends) = match is_transposed {
        false => (["src", "dst"], ["ic", "oc"], ['i', 'o']),
        true => (["dst", "src"], ["oc", "ic"], ['o', 'i']),
    };
    let tensor = |name| Tensor::required(primitive.tensors, name);
    let (x, w, y) = (tensor(names[0])?, tensor("wei")?, tensor(names[1])?);
    let [a, b, result] = match pass {
        Pass::Forward => [&x, &w, &y],
        Pass::BackwardData => [&y, &w, &x],
        Pass::BackwardWeights => [&x, &y, &w],
    };
    let Some(dtype) = a.dtype().filter(|_| a.type_name == b.type_name && result.dtype().is_some())
    else {
        let [a, b, result] = [a, b, result].map(|tensor| tensor.type_name);
        return Ok(Record::skipped(format!("{name} of {a} and {b} into {result}")));
    };
    let mut record = Record::default();
    if result.type_name != a.type_name {
        record.note(RESULT_TYPE);
    }
    if !x.is_plain() || !y.is_plain() {
        record.note(BLOCKED);
    }

    let mut sizes = Sizes::new(primitive.problem);
    let (batch, groups) = (sizes.required("mb")?, sizes.optional("g")?.unwrap_or(1));
    let (channels, filters) = (sizes.required(keys[0])?, sizes.required(keys[1])?);
    let mut windows = Windows::read(&mut sizes, ends, Limit::None)?;
    sizes.finish()?;
    if groups == 0 || channels % groups != 0 || filters % groups != 0 {
        return Err(Fault::malformed(format!(
            "g={groups} does not divide both {}={channels} and {}={filters}",
            keys[0], keys[1]
        )));
    }
    windows.fit_rank(x.rank());
    windows.note_end_padding(&mut record);
    let x = x.image(&windows.shape([batch, channels], |axis| axis.input))?;
    let y = y.image(&windows.shape([batch, filters], |axis| axis.output))?;
    let w_shape = windows.shape([filters, channels / groups], |axis| axis.kernel);
    let strided = weights(&w, &w_shape, groups, is_transposed)?;
    if strided.is_none() {
        record.note(OWN_WEIGHTS);
    }
    let w = strided.map_or_else(|| TensorLayout::dense(&w_shape, ChannelOrder::Last), Ok)?;

    let conv = layer(&windows, is_transposed && is_layer).groups(groups);
    let conv = if primitive.auxiliary.contains("winograd") { conv.allow_fast() } else { conv };
    let fused = if is_layer {
        attributes::read(primitive.attributes, &mut record)?
    } else {
        Fused::NOTHING
    };
    if fused.alpha != 1.0 || fused.tf32 {
        record.note(SCALE);
    }
    let has_bias = Tensor::find(primitive.tensors, "bia").is_some();
    macro_rules! with_options {
        ($op:expr, $biases:ident) => {{
            let mut op = $op.with_activation(fused.activation)?;
            if has_bias && is_layer {
                op = op.with_bias(VecLayout::new($biases, 1)?)?;
            }
            if strided.is_none() { op.with_packed_w()? } else { op }.into()
        }};
    }
    let op: Op = match pass {
        Pass::Forward => with_options!(ConvForward::new(&conv, x, w, y)?, filters),
        Pass::BackwardData => with_options!(ConvBackwardData::new(&conv, y, w, x)?, channels),
        Pass::BackwardWeights => ConvBackwardWeights::new(&conv, x, y, w)?.into(),
    };
    if has_bias && pass == Pass::BackwardWeights {
        record.note(BIAS_GRADIENT);
    }
    record.add(Call::new(op, dtype)?.with_beta(fused.beta), 1);
    Ok(record)
}

fn layer(windows: &Windows, is_transposed: bool) -> Conv {
    match is_transposed {
        true => Conv::transposed().output_pad(windows.each(|axis| axis.left_over)),
        false => Conv::new(),
    }
    .stride(windows.each(|axis| axis.stride))
    .dilation(windows.each(|axis| axis.dilation))
    .pad_ends(windows.each(|axis| axis.pad_lo), windows.each(|axis| axis.pad_hi))
}

/// The layout of weights of `shape`, if strides can describe it. oneDNN has the groups as one more axis, and a
/// deconvolution's two axes of channels the other way round.
fn weights(
    tensor: &Tensor<'_>,
    shape: &[usize],
    groups: usize,
    is_transposed: bool,
) -> Result<Option<TensorLayout>, Fault> {
    if !tensor.is_plain() {
        return Ok(None);
    }
    let (filters, has_groups) =
        (shape[0] / groups, groups > 1 || tensor.rank() > Some(shape.len()));
    let channels = if is_transposed { [shape[1], filters] } else { [filters, shape[1]] };
    let logged = [&[groups][..usize::from(has_groups)], &channels, &shape[2..]].concat();
    let mut strides = tensor.strides(&logged, &[])?;
    let group_stride = if has_groups { strides.remove(0) } else { 0 };
    if is_transposed {
        strides.swap(0, 1);
    }
    if filters == 1 {
        strides[0] = group_stride;
    } else if groups > 1 && strides[0] as i128 * filters as i128 != group_stride as i128 {
        return Ok(None);
    }
    Ok(Some(TensorLayout::new(shape, &strides)?))
}
