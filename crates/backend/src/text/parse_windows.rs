//! Reading the op lines of pooling and convolution.

use super::fields::{Fields, integer, integers, quoted};
use super::parse::{activation, vector};
use super::{CHANNEL_ORDERS, CONV_BIASES, CONV_PRECISIONS, INDEX_TYPES, ROUNDINGS};
use crate::error::invalid;
use crate::{
    ChannelOrder, Conv, ConvBackwardData, ConvBackwardWeights, ConvForward, Op, Pool, PoolBackward,
    PoolForward, PoolKind, Result, TensorLayout,
};

fn sizes(text: &str) -> Result<Vec<usize>> {
    integers(text, 'x')
}

/// `pool` with the line's stride, dilation and padding.
fn placed(mut pool: Pool, fields: &mut Fields<'_>) -> Result<Pool> {
    pool = fields.optional("stride", sizes)?.map_or(pool, |stride| pool.stride(stride));
    pool = fields.optional("dilation", sizes)?.map_or(pool, |dilation| pool.dilation(dilation));
    Ok(fields.optional("pad", |text| padded(pool, text))?.unwrap_or(pool))
}

fn padded(pool: Pool, text: &str) -> Result<Pool> {
    match text {
        "same_upper" => Ok(pool.same_upper()),
        "same_lower" => Ok(pool.same_lower()),
        _ => {
            let ends = text.split('x').map(|axis| axis.split_once(':').unwrap_or((axis, axis)));
            let (lo, hi): (Vec<usize>, Vec<usize>) = ends
                .map(|(lo, hi)| Ok((integer::<usize>(lo)?, integer::<usize>(hi)?)))
                .collect::<Result<_>>()?;
            Ok(pool.pad_ends(lo, hi))
        }
    }
}

fn channel_order(fields: &mut Fields<'_>) -> Result<ChannelOrder> {
    Ok(fields.optional("layout", |word| CHANNEL_ORDERS.parse(word))?.unwrap_or(ChannelOrder::First))
}

/// The layout that `form` gives as a channel order or as strides. Without one, it is dense in `order`.
fn layout(form: Option<&str>, shape: &[usize], order: ChannelOrder) -> Result<TensorLayout> {
    match form.map(|text| CHANNEL_ORDERS.value(text).ok_or(text)).unwrap_or(Ok(order)) {
        Ok(order) => TensorLayout::dense(shape, order),
        Err(strides) => TensorLayout::new(shape, &integers(strides, ',')?),
    }
}

fn tensor(
    key: &str,
    shape: &[usize],
    order: ChannelOrder,
    fields: &mut Fields<'_>,
) -> Result<TensorLayout> {
    let given = fields.optional(key, |text| layout(Some(text), shape, order))?;
    given.map_or_else(|| layout(None, shape, order), Ok)
}

fn pool(kind: PoolKind, fields: &mut Fields<'_>) -> Result<Pool> {
    if let Some(output) = fields.optional("adaptive", sizes)? {
        return Ok(Pool::adaptive(kind, output));
    }
    let pool = fields.required("kernel", |text| match text {
        "global" => Ok(Pool::global(kind)),
        text => Ok(Pool::new(kind, sizes(text)?)),
    })?;
    let pool = placed(pool, fields)?;
    let rounded = fields.optional("rounding", |word| match word {
        "caffe" => Ok(pool.caffe_rounding()),
        word => ROUNDINGS
            .value(word)
            .map(|rounding| pool.rounding(rounding))
            .ok_or_else(|| invalid!("{} is not one of {}, caffe", quoted(word), ROUNDINGS.list())),
    });
    Ok(rounded?.unwrap_or(pool))
}

pub(super) fn pooling(name: &str, kind: PoolKind, fields: &mut Fields<'_>) -> Result<Op> {
    let input = fields.required("shape", sizes)?;
    let pool = pool(kind, fields)?;
    let (output, order) = (pool.output_shape(&input)?, channel_order(fields)?);
    let index_type = fields.optional("indices", |word| INDEX_TYPES.parse(word))?;
    let mut tensor = |key: &str, shape: &[usize]| tensor(key, shape, order, fields);
    if name == "pool" {
        let op = PoolForward::new(&pool, tensor("x", &input)?, tensor("y", &output)?)?;
        return Ok(match index_type {
            Some(dtype) => op.with_indices(dtype, tensor("idx", &output)?)?.into(),
            None => op.into(),
        });
    }
    let (dy, dx) = (tensor("dy", &output)?, tensor("dx", &input)?);
    let op = match index_type {
        Some(dtype) => PoolBackward::from_indices(&pool, dtype, tensor("idx", &output)?, dy, dx),
        None => PoolBackward::new(
            &pool,
            (kind == PoolKind::Max).then(|| tensor("x", &input)).transpose()?,
            dy,
            dx,
        ),
    };
    op.map(Into::into)
}

fn conv(is_transposed: bool, fields: &mut Fields<'_>) -> Result<Conv> {
    let mut conv = if is_transposed { Conv::transposed() } else { Conv::new() };
    conv.windows = placed(conv.windows, fields)?;
    conv = conv.groups(fields.optional("groups", integer)?.unwrap_or(1));
    conv = match is_transposed {
        true => fields.optional("output_pad", sizes)?.map_or(conv, |pad| conv.output_pad(pad)),
        false => {
            fields.optional("windows", sizes)?.map_or(conv, |count| conv.window_counts(&count))
        }
    };
    let is_fast = fields.optional("precision", |word| CONV_PRECISIONS.parse(word))? == Some(true);
    Ok(if is_fast { conv.allow_fast() } else { conv })
}

pub(super) fn convolution(name: &str, fields: &mut Fields<'_>) -> Result<Op> {
    let (input, filters) = (fields.required("shape", sizes)?, fields.required("filters", integer)?);
    let kernel = fields.required("kernel", sizes)?;
    let conv = conv(name == "conv_transpose", fields)?;
    let weights = conv.weights_shape(&input, filters, &kernel)?;
    let (output, order) = (conv.output_shape(&input, &weights)?, channel_order(fields)?);
    let is_layer = !name.contains("backward");
    let x = tensor(if name == "conv_backward_data" { "dx" } else { "x" }, &input, order, fields)?;
    let y = tensor(if is_layer { "y" } else { "dy" }, &output, order, fields)?;
    if name == "conv_backward_weights" {
        let dw = tensor("dw", &weights, order, fields)?;
        return Ok(ConvBackwardWeights::new(&conv, x, y, dw)?.into());
    }
    let w_form = fields.optional("w", Ok)?;
    let is_packed = w_form == Some("packed");
    let w = layout(w_form.filter(|_| !is_packed), &weights, order)
        .map_err(|error| error.context("w"))?;
    macro_rules! with_options {
        ($op:expr) => {{
            let mut op = if is_packed { $op.with_packed_w()? } else { $op };
            if is_layer {
                if fields.optional("bias", |word| CONV_BIASES.parse(word))?.is_some() {
                    op = op.with_bias(vector("bias", filters, fields)?)?;
                }
                op = op.with_activation(
                    fields.optional("activation", activation)?.unwrap_or_default(),
                )?;
            }
            op.into()
        }};
    }
    let (dy, dx) = if is_layer { (x, y) } else { (y, x) };
    Ok(match name {
        "conv" => with_options!(ConvForward::new(&conv, x, w, y)?),
        _ => with_options!(ConvBackwardData::new(&conv, dy, w, dx)?),
    })
}
