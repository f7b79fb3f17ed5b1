//! oneDNN's softmax and layer normalization.

use polyblas::backend::{NormOp, Softmax};
use polyblas::{Call, DType, MatLayout, VecLayout};

use super::tensor::Tensor;
use super::{Primitive, attributes};
use crate::logs::record::{Fault, Record, integer};

const ONE_LAYOUT: &str = "A softmax or a norm is replayed between two dense buffers, of its input's type and order of axes";
const NO_EPS: &str = "The log omits a norm's eps: it is replayed as 1e-5";
const NO_GAIN: &str = "A norm without a gain is replayed with one";

/// Its auxiliary field is `alg:softmax_accurate axis:1`.
pub(super) fn softmax(primitive: &Primitive<'_>) -> Result<Record, Fault> {
    if primitive.auxiliary.contains("log") {
        return Ok(Record::skipped("log softmax"));
    }
    let Some(axis) = primitive.option("axis") else {
        return Ok(Record::skipped("softmax whose axis is not in the log"));
    };
    along(primitive, Some(integer("the axis", axis)?), |rows, dtype| {
        Ok(Record::of(Call::new(Softmax::new(1.0, Some(rows), rows)?, dtype)?))
    })
}

/// Its flags are G for statistics that are given, C for a gain, H for a bias, S for both, and M for an RMS norm.
pub(super) fn norm(primitive: &Primitive<'_>) -> Result<Record, Fault> {
    let flags = primitive.option("flags").unwrap_or_default();
    if flags.contains('G') {
        return Ok(Record::skipped("layer_normalization by given statistics"));
    }
    along(primitive, None, |rows, dtype| {
        let vector = VecLayout::new(rows.cols(), 1)?;
        let op = if flags.contains('M') { NormOp::rms } else { NormOp::layer }(
            Some(rows),
            rows,
            vector,
        )?;
        let op = if flags.contains(['H', 'S']) { op.with_bias(vector)? } else { op };
        let mut record = Record::of(Call::new(op, dtype)?);
        record.note(NO_EPS);
        if !flags.contains(['C', 'S']) {
            record.note(NO_GAIN);
        }
        Ok(record)
    })
}

/// The record of an op on the rows along `axis`, or along the last one.
fn along(
    primitive: &Primitive<'_>,
    axis: Option<usize>,
    op: impl FnOnce(MatLayout, DType) -> Result<Record, Fault>,
) -> Result<Record, Fault> {
    let (name, data) = (primitive.name, Tensor::data(primitive.tensors)?);
    if !primitive.pass.starts_with("forward") {
        return Ok(Record::skipped(format!("{name} gradient")));
    }
    let Some(dtype) = data.dtype() else {
        return Ok(Record::skipped(format!("{name} of {}", data.type_name)));
    };
    let shape: Vec<usize> = primitive
        .problem
        .split('x')
        .map(|size| integer("a size", size))
        .collect::<Result<_, _>>()?;
    let axis = axis.unwrap_or(shape.len() - 1);
    if axis >= shape.len() {
        return Err(Fault::malformed(format!("the axis is {axis}, but there are {}", shape.len())));
    }
    let innermost = Vec::from_iter((0..shape.len()).filter(|&other| other != axis).chain([axis]));
    let strides = data.strides(&shape, &innermost)?;
    let (mut outer, len, mut inner) = (1usize, shape[axis], 1usize);
    for other in (0..shape.len()).filter(|&other| other != axis) {
        let side = if strides[other] < strides[axis] { &mut inner } else { &mut outer };
        *side = side.saturating_mul(shape[other]);
    }
    let rows = match inner {
        1 => MatLayout::row_major(outer, len)?,
        _ => MatLayout::col_major(inner, len)?.batched(outer, (inner * len) as isize)?,
    };
    let mut record = op(rows, dtype)?;
    record.note(ONE_LAYOUT);
    attributes::leave_out_post_ops(primitive.attributes, &mut record);
    Ok(record)
}
