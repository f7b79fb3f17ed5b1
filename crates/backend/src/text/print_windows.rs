//! Writing the op lines of pooling and convolution.

use std::fmt::{self, Formatter};

use super::print::{activation, vector};
use super::{CHANNEL_ORDERS, POOL_KINDS, ROUNDINGS};
use crate::layout::Joined;
use crate::{
    Activation, ChannelOrder, ConvGeometry, Operand, PoolAxis, PoolGeometry, TensorLayout,
    VecLayout,
};

fn per_axis<D: ToString>(axes: &[PoolAxis], value: impl Fn(&PoolAxis) -> D) -> String {
    axes.iter().map(|axis| value(axis).to_string()).collect::<Vec<_>>().join("x")
}

fn windows(f: &mut Formatter<'_>, axes: &[PoolAxis]) -> fmt::Result {
    write!(f, " kernel={}", per_axis(axes, |axis| axis.kernel))?;
    write!(f, " stride={}", per_axis(axes, |axis| axis.stride))?;
    if axes.iter().any(|axis| axis.dilation != 1) {
        write!(f, " dilation={}", per_axis(axes, |axis| axis.dilation))?;
    }
    let pads = per_axis(axes, |axis| match (axis.pad_lo, axis.pad_hi) {
        (lo, hi) if lo == hi => lo.to_string(),
        (lo, hi) => format!("{lo}:{hi}"),
    });
    write!(f, " pad={pads}")
}

/// The channel order that most operands have, and the layout of each that differs.
fn layouts<'a>(
    f: &mut Formatter<'_>,
    rank: usize,
    operands: impl Iterator<Item = &'a Operand> + Clone,
) -> fmt::Result {
    let order_word =
        |order| CHANNEL_ORDERS.0[2 * (rank - 1) + usize::from(order == ChannelOrder::Last)].0;
    let dense_in =
        |order| operands.clone().filter(|operand| operand.layout.is_dense(order)).count();
    let (order, other) = match dense_in(ChannelOrder::Last) > dense_in(ChannelOrder::First) {
        true => (ChannelOrder::Last, ChannelOrder::First),
        false => (ChannelOrder::First, ChannelOrder::Last),
    };
    write!(f, " layout={}", order_word(order))?;
    for operand in operands {
        let mut key = operand.name;
        if key == "indices" {
            write!(f, " indices={}", operand.dtype)?;
            key = "idx";
        }
        match &operand.layout {
            layout if layout.is_dense(order) => {}
            layout if layout.is_dense(other) => write!(f, " {key}={}", order_word(other))?,
            layout => write!(f, " {key}={}", Joined(layout.strides(), ","))?,
        }
    }
    Ok(())
}

pub(super) fn pooling(
    f: &mut Formatter<'_>,
    geometry: &PoolGeometry,
    input: &TensorLayout,
    operands: &[Operand],
) -> fmt::Result {
    let axes = geometry.axes();
    write!(f, " {} shape={}", POOL_KINDS.word(geometry.kind()), Joined(input.shape(), "x"))?;
    if geometry.is_adaptive() {
        write!(f, " adaptive={}", per_axis(axes, |axis| axis.output))?;
    } else {
        windows(f, axes)?;
        write!(f, " rounding={}", ROUNDINGS.word(geometry.rounding()))?;
    }
    layouts(f, axes.len(), operands.iter())
}

/// How much of the padded input lies past the last window.
fn left_over(axis: &PoolAxis) -> usize {
    let reached = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
    axis.pad_lo + axis.input + axis.pad_hi - reached
}

pub(super) fn convolution(
    f: &mut Formatter<'_>,
    geometry: &ConvGeometry,
    is_transposed: bool,
    w_is_packed: bool,
    operands: &[Operand],
) -> fmt::Result {
    let (axes, outputs) = (geometry.axes(), per_axis(geometry.axes(), |axis| axis.output));
    let (channels, size, filters) = match is_transposed {
        true => (geometry.filters(), outputs.clone(), geometry.channels()),
        false => (geometry.channels(), per_axis(axes, |axis| axis.input), geometry.filters()),
    };
    write!(f, " shape={}x{channels}x{size} filters={filters}", geometry.batch())?;
    windows(f, axes)?;
    if is_transposed && axes.iter().any(|axis| left_over(axis) > 0) {
        write!(f, " output_pad={}", per_axis(axes, left_over))?;
    } else if axes.iter().any(|axis| left_over(axis) >= axis.stride) {
        write!(f, " windows={outputs}")?;
    }
    if geometry.groups() != 1 {
        write!(f, " groups={}", geometry.groups())?;
    }
    let tensors = operands[..3].iter().filter(|operand| !(w_is_packed && operand.name == "w"));
    layouts(f, axes.len(), tensors)?;
    f.write_str(if w_is_packed { " w=packed" } else { "" })
}

pub(super) fn conv_options(
    f: &mut Formatter<'_>,
    bias: Option<VecLayout>,
    last: Activation,
    allows_fast: bool,
) -> fmt::Result {
    if let Some(bias) = bias {
        f.write_str(" bias=per_filter")?;
        vector(f, "bias", &bias)?;
    }
    if last != Activation::Identity {
        activation(f, last)?;
    }
    f.write_str(if allows_fast { " precision=fast" } else { "" })
}
