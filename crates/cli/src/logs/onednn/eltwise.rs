//! oneDNN's functions of each element, as post-ops and as a primitive.

use polyblas::backend::Activate;
use polyblas::{Activation, Call, VecLayout};

use super::Primitive;
use super::sizes::Sizes;
use super::tensor::Tensor;
use crate::logs::record::{Fault, Record, integer};
use crate::output::printable;

const SEPARATE: &str = "The log does not say whether an activation worked in place: it is replayed between two buffers";

/// What an algorithm is, with its alpha, beta and scale, of which the usual ones may be missing at the end.
pub fn activation(fields: &[&str]) -> Option<Activation> {
    let (name, texts) = fields.split_first()?;
    let mut parameters = [0.0, 0.0, 1.0];
    for (parameter, text) in parameters.iter_mut().zip(texts) {
        *parameter = text.parse().ok()?;
    }
    let name = name.strip_prefix("eltwise_")?;
    Some(match (name.split("_use_dst").next()?, parameters) {
        // A slope makes it a leaky ReLU.
        ("relu", [0.0, _, 1.0]) => Activation::Relu,
        ("bounded_relu", [hi, _, 1.0]) if hi >= 0.0 => Activation::Clamp { lo: 0.0, hi },
        ("clip" | "clip_v2", [lo, hi, 1.0]) if lo <= hi => Activation::Clamp { lo, hi },
        ("gelu_erf", [.., 1.0]) => Activation::Gelu,
        // Before version 1.4 there was only this one.
        ("gelu_tanh" | "gelu", [.., 1.0]) => Activation::GeluTanh,
        ("swish", [1.0, _, 1.0]) => Activation::Silu,
        _ => return None,
    })
}

/// Its auxiliary field is `alg:eltwise_clip alpha:0 beta:6`.
pub(super) fn record(primitive: &Primitive<'_>) -> Result<Record, Fault> {
    let fields: Vec<_> = primitive
        .auxiliary
        .split_whitespace()
        .filter_map(|word| Some(word.split_once(':')?.1))
        .collect();
    let data = Tensor::data(primitive.tensors)?;
    if !primitive.pass.starts_with("forward") {
        return Ok(Record::skipped("eltwise gradient"));
    }
    // MKL-DNN 0.x prints no parameters, and four sizes whatever the axes.
    let is_early = primitive.problem.starts_with("mb");
    let is_known = |activation: &Activation| {
        !is_early || *activation == Activation::Relu && data.rank() <= Some(4)
    };
    let (Some(activation), Some(dtype)) = (activation(&fields).filter(is_known), data.dtype())
    else {
        let name = printable(fields.first().unwrap_or(&"eltwise"));
        return Ok(Record::skipped(format!("{name} of {}", data.type_name)));
    };
    let sizes = if is_early {
        let mut sizes = Sizes::new(primitive.problem);
        let shape = ["mb", "ic", "ih", "iw"].map(|key| sizes.required(key));
        sizes.finish()?;
        shape.into()
    } else {
        primitive.problem.split('x').map(|size| integer("a size", size)).collect::<Vec<_>>()
    };
    let len = sizes
        .into_iter()
        .try_fold(1, |len: usize, size| size.map(|size| len.saturating_mul(size)))?;
    let vector = VecLayout::new(len, 1)?;
    let mut record = Record::of(Call::new(Activate::new(activation, vector, vector)?, dtype)?);
    record.note(SEPARATE);
    super::attributes::leave_out_post_ops(primitive.attributes, &mut record);
    Ok(record)
}
