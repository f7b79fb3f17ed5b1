//! oneDNN's pooling, forward and backward.

use polyblas::backend::{Op, PoolBackward, PoolForward};
use polyblas::{Call, Pool, PoolKind, TensorLayout};

use super::sizes::Sizes;
use super::tensor::Tensor;
use super::{Primitive, attributes};
use crate::logs::record::{Fault, Record};
use crate::output::quoted;

const END_PADDING: &str = "The log omits the padding at the end of an axis: where the output needs another than at \
                           the start, it is worked out from the sizes";
const BLOCKED: &str = "Pooling in a blocked layout is replayed with the channels last";
const WORKSPACE: &str = "Max pooling is replayed without oneDNN's workspace: the forward pass writes no indices, \
                         and the backward pass searches the input again";

struct Axis {
    input: usize,
    output: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    pad_lo: usize,
    pad_hi: usize,
}

impl Axis {
    /// The axis `d`, `h` or `w`, if the problem has it.
    fn read(sizes: &mut Sizes<'_>, letter: char, kind: PoolKind) -> Result<Option<Self>, Fault> {
        let key = |prefix: char| String::from_iter([prefix, letter]);
        let Some(input) = sizes.optional(&key('i'))? else {
            return if letter == 'w' { Err(sizes.missing("iw")) } else { Ok(None) };
        };
        let pad_lo = sizes.required(&key('p'))?;
        let mut axis = Self {
            input,
            output: sizes.required(&key('o'))?,
            kernel: sizes.required(&key('k'))?,
            stride: sizes.required(&key('s'))?,
            // oneDNN counts the gaps between taps.
            dilation: sizes.optional(&key('d'))?.unwrap_or(0).saturating_add(1),
            pad_lo,
            pad_hi: pad_lo,
        };
        axis.pad_hi = axis.end_padding(kind).ok_or_else(|| {
            Fault::malformed(format!(
                "no padding gives o{letter}={} from i{letter}={input}, k{letter}={} and s{letter}={}",
                axis.output, axis.kernel, axis.stride
            ))
        })?;
        Ok(Some(axis))
    }

    /// The padding after the input that gives this many whole windows: the same as before it, if that does.
    fn end_padding(&self, kind: PoolKind) -> Option<usize> {
        let gaps = |count: usize, step: usize| count.checked_sub(1)?.checked_mul(step);
        let extent = gaps(self.kernel, self.dilation)?.checked_add(1)?;
        let needed = gaps(self.output, self.stride)?.checked_add(extent)?;
        let unpadded = self.input.checked_add(self.pad_lo)?;
        let least = needed.saturating_sub(unpadded);
        let most = needed.checked_add(self.stride.checked_sub(1)?)?.checked_sub(unpadded)?;
        let pad = if (least..=most).contains(&self.pad_lo) { self.pad_lo } else { least };
        // Where padding does not count, oneDNN takes no more than rounding up adds. Elsewhere it takes any.
        let is_usual = pad < self.pad_lo.saturating_add(self.stride).max(extent);
        (is_usual || kind != PoolKind::AvgExcludePad).then_some(pad)
    }
}

pub(super) fn record(primitive: &Primitive<'_>) -> Result<Record, Fault> {
    let src = Tensor::required(primitive.tensors, "src")?;
    let dst = Tensor::required(primitive.tensors, "dst")?;
    let Some(dtype) = src.dtype().filter(|&dtype| dst.dtype() == Some(dtype)) else {
        let (from, to) = (src.type_name, dst.type_name);
        return Ok(Record::skipped(format!("pooling of {from} into {to}")));
    };
    let kind = kind(primitive.auxiliary)?;
    let mut sizes = Sizes::new(primitive.problem);
    let axes = ['d', 'h', 'w'].map(|letter| Axis::read(&mut sizes, letter, kind).transpose());
    let axes = axes.into_iter().flatten().collect::<Result<Vec<_>, _>>()?;
    let each = |size: fn(&Axis) -> usize| axes.iter().map(size).collect::<Vec<_>>();
    let pool = Pool::new(kind, each(|axis| axis.kernel))
        .stride(each(|axis| axis.stride))
        .dilation(each(|axis| axis.dilation))
        .pad_ends(each(|axis| axis.pad_lo), each(|axis| axis.pad_hi));

    let planes = vec![sizes.required("mb")?, sizes.required("ic")?];
    sizes.finish()?;
    let layout = |tensor: &Tensor<'_>, spatial: Vec<usize>| {
        let shape = [planes.clone(), spatial].concat();
        let channels_last: Vec<usize> = [0].into_iter().chain(2..shape.len()).chain([1]).collect();
        let strides = tensor.strides(&shape, &channels_last)?;
        Ok::<_, Fault>(TensorLayout::new(&shape, &strides)?)
    };
    let x = layout(&src, each(|axis| axis.input))?;
    let y = layout(&dst, each(|axis| axis.output))?;
    let op: Op = match primitive.pass {
        pass if pass.starts_with("forward") => PoolForward::new(&pool, x, y)?.into(),
        pass if pass.starts_with("backward") => PoolBackward::new(&pool, Some(x), y, x)?.into(),
        _ => return Err(primitive.unknown_pass()),
    };

    let mut record = Record::of(Call::new(op, dtype)?);
    if axes.iter().any(|axis| axis.pad_hi != axis.pad_lo) {
        record.note(END_PADDING);
    }
    if !src.is_plain() || !dst.is_plain() {
        record.note(BLOCKED);
    }
    if Tensor::find(primitive.tensors, "ws").is_some() {
        record.note(WORKSPACE);
    }
    for post_op in attributes::post_ops(primitive.attributes) {
        attributes::note_left_out(post_op, &mut record);
    }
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
