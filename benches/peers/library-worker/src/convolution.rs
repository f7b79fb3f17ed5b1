//! oneDNN's convolution and its gradients.

use anyhow::{Result, ensure};
use harness::{Conv, ConvPass, Declined, Operands, Runner, Type};

use crate::Symbols;
use crate::onednn::dense_strides;
use crate::primitive::{Argument, Builder, Format};

/// Convolves images in `format`, or else in the case's own layout. The weights are always in the format that oneDNN
/// prefers. Reorders are timed, unless the case lets the operand stay in the library's format.
pub fn convolve(
    library: Symbols,
    conv: Conv,
    format: Option<Format>,
    operands: Operands<u8>,
) -> Result<Runner<'static>> {
    let mut builder = Builder::new(library)?;
    let strides = |shape| dense_strides(shape, conv.channels_last);
    let x = builder.strided(conv.input, strides(conv.input), Type::F32)?;
    let y = builder.strided(conv.output, strides(conv.output), Type::F32)?;
    let ([filters, channels, rows, columns], groups) = (conv.weights(), conv.groups);
    let [filter, channel, row, column] = strides(conv.weights());
    // Groups are one more axis of the weights.
    let skipped = usize::from(groups == 1);
    let shape = &[groups, filters / groups, channels, rows, columns][skipped..];
    let steps = &[filters / groups * filter, filter, channel, row, column][skipped..];
    let w = builder.strided(shape, steps, Type::F32)?;

    let any_w = builder.formatted(shape, Format::Any, Type::F32)?;
    let wanted = match format {
        None => [x, any_w, y],
        // The blocked kernels want the few channels of a first layer unblocked.
        Some(format) => [
            builder.formatted(conv.input, Format::Any, Type::F32)?,
            any_w,
            builder.formatted(conv.output, format, Type::F32)?,
        ],
    };
    let convolution = builder.convolution(&conv, wanted)?;
    ensure!(
        !builder.implementation(convolution)?.starts_with("ref"),
        Declined("it has only its reference loops for this layout")
    );

    use Argument::*;
    let roles = match conv.pass {
        ConvPass::Forward => [Source, Weights, Result],
        ConvPass::BackwardData => [ResultGradient, Weights, SourceGradient],
        ConvPass::BackwardWeights => [Source, ResultGradient, WeightsGradient],
    };
    let given = conv.pass.order([(x, conv.own_layout), (w, conv.packed), (y, conv.own_layout)]);
    let (mut arguments, mut reorders) = (Vec::new(), Vec::new());
    for (place, data) in [operands.a, operands.b, operands.out].into_iter().enumerate() {
        let (role, (layout, stays)) = (roles[place], given[place]);
        let mut ends = [(layout, builder.memory(layout, data)?); 2];
        ends[1].0 = builder.layout(convolution, role)?;
        let differs = !builder.are_equal(ends[0].0, ends[1].0)?;
        if differs {
            ends[1].1 = builder.own_memory(convolution, role)?;
        }
        arguments.push((role, ends[1].1));
        if differs {
            let is_result = place == 2;
            let [from, to] = if is_result { [ends[1], ends[0]] } else { ends };
            let reorder = builder.reorder(from.0, to.0)?;
            let call = builder.bind(reorder, &[(Source, from.1), (Result, to.1)])?;
            reorders.push((is_result, !stays, call));
        }
    }
    let inputs = reorders.iter().filter(|(is_result, ..)| !is_result).count();
    let mut steps: Vec<_> =
        reorders.into_iter().map(|(_, is_timed, call)| (is_timed, call)).collect();
    steps.insert(inputs, (true, builder.bind(convolution, &arguments)?));
    // The whole sequence once, which leaves a result to check.
    steps.iter().try_for_each(|(_, call)| builder.execute(call))?;
    Ok(builder.runner_of(
        steps.into_iter().filter_map(|(is_timed, call)| is_timed.then_some(call)).collect(),
    ))
}
