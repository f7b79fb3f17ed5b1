//! oneDNN's pooling, forward and backward.

use polyblas::backend::{Op, PoolBackward, PoolForward};
use polyblas::{Call, Pool, PoolKind};

use super::sizes::Sizes;
use super::tensor::Tensor;
use super::windows::{Limit, Windows};
use super::{Primitive, attributes};
use crate::logs::record::{Fault, Record};
use crate::output::quoted;

const BLOCKED: &str = "Pooling in a blocked layout is replayed with the channels last";
const WORKSPACE: &str = "Max pooling is replayed without oneDNN's workspace: the forward pass writes no indices, \
                         and the backward pass searches the input again";

pub(super) fn record(primitive: &Primitive<'_>) -> Result<Record, Fault> {
    let src = Tensor::required(primitive.tensors, "src")?;
    let dst = Tensor::required(primitive.tensors, "dst")?;
    let Some(dtype) = src.dtype().filter(|&dtype| dst.dtype() == Some(dtype)) else {
        let (from, to) = (src.type_name, dst.type_name);
        return Ok(Record::skipped(format!("pooling of {from} into {to}")));
    };
    let kind = kind(primitive.auxiliary)?;
    let mut sizes = Sizes::new(primitive.problem);
    // Where padding counts, oneDNN takes any.
    let limit = if kind == PoolKind::AvgExcludePad { Limit::Rounding } else { Limit::None };
    let mut windows = Windows::read(&mut sizes, ['i', 'o'], limit)?;
    windows.fit_rank(src.rank());
    let pool = Pool::new(kind, windows.each(|axis| axis.kernel))
        .stride(windows.each(|axis| axis.stride))
        .dilation(windows.each(|axis| axis.dilation))
        .pad_ends(windows.each(|axis| axis.pad_lo), windows.each(|axis| axis.pad_hi));

    let planes = [sizes.required("mb")?, sizes.required("ic")?];
    sizes.finish()?;
    let x = src.image(&windows.shape(planes, |axis| axis.input))?;
    let y = dst.image(&windows.shape(planes, |axis| axis.output))?;
    let op: Op = match primitive.pass {
        pass if pass.starts_with("forward") => PoolForward::new(&pool, x, y)?.into(),
        pass if pass.starts_with("backward") => PoolBackward::new(&pool, Some(x), y, x)?.into(),
        _ => return Err(primitive.unknown_pass()),
    };

    let mut record = Record::of(Call::new(op, dtype)?);
    windows.note_end_padding(&mut record);
    if !src.is_plain() || !dst.is_plain() {
        record.note(BLOCKED);
    }
    if Tensor::find(primitive.tensors, "ws").is_some() {
        record.note(WORKSPACE);
    }
    attributes::leave_out_post_ops(primitive.attributes, &mut record);
    Ok(record)
}

fn kind(auxiliary: &str) -> Result<PoolKind, Fault> {
    match auxiliary {
        "alg:pooling_max" => Ok(PoolKind::Max),
        "alg:pooling_avg_include_padding" => Ok(PoolKind::AvgIncludePad),
        "alg:pooling_avg_exclude_padding" | "alg:pooling_avg" => Ok(PoolKind::AvgExcludePad),
        other => Err(Fault::malformed(format!("{} is not a kind of pooling", quoted(other)))),
    }
}
