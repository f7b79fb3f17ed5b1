//! The three passes of a convolution, each as correlations of views of its operands.

use polyblas_backend::{
    Activation, Args, ConvBackwardData, ConvBackwardWeights, ConvForward, ConvGeometry, Element,
    Kernel, Layout, MatLayout, PoolAxis, Result, TensorLayout, TensorRef, Value, VecRef,
};

use crate::correlation::Correlation;
use crate::kernels::{Epilogue, Windows, gcd_and_inverse};
use crate::runtime::{Device, Session, Slice};

impl<T: Element> Kernel<ConvForward, T> for Device {
    fn run(&self, mut args: Args<'_, ConvForward, T>) -> Result<()> {
        self.run("conv", |gpu| {
            let (op, geometry) = (args.op(), args.op().geometry());
            let epilogue = epilogue(gpu, geometry, args.beta(), args.bias(), op.activation())?;
            let forward = forward(gpu, geometry, args.x(), args.w(), args.y().view())?;
            Correlation { epilogue, ..forward }.run(gpu)
        })
    }
}

impl<T: Element> Kernel<ConvBackwardWeights, T> for Device {
    /// Images and channels trade places, and so do windows and taps: dy is the filter that slides over x.
    fn run(&self, mut args: Args<'_, ConvBackwardWeights, T>) -> Result<()> {
        self.run("conv_backward_weights", |gpu| {
            let (geometry, x, dy) = (args.op().geometry(), args.x(), args.dy());
            let forward = forward(gpu, geometry, x, args.dw().view(), dy)?;
            let swapped = |Windows { stride, dilation, pad }| Windows {
                stride: dilation,
                dilation: stride,
                pad,
            };
            let gradient = Correlation {
                input: forward.input.with_axes_swapped(1, 2)?,
                weights: forward.output.with_axes_swapped(1, 2)?,
                output: forward.weights.with_axes_swapped(1, 2)?,
                windows: forward.windows.map(swapped),
                ..forward
            };
            gradient.run(gpu)
        })
    }
}

impl<T: Element> Kernel<ConvBackwardData, T> for Device {
    fn run(&self, mut args: Args<'_, ConvBackwardData, T>) -> Result<()> {
        let name = if args.op().is_transposed() { "conv_transpose" } else { "conv_backward_data" };
        self.run(name, |gpu| {
            let (op, geometry, dy, w) = (args.op(), args.op().geometry(), args.dy(), args.w());
            let epilogue = epilogue(gpu, geometry, args.beta(), args.bias(), op.activation())?;
            let forward = forward(gpu, geometry, args.dx().view(), w, dy)?;
            let gradient = Correlation {
                input: forward.output,
                weights: forward.weights.with_axes_swapped(1, 2)?,
                output: forward.input,
                epilogue,
                ..forward
            };
            run_phases(gpu, gradient, &geometry.dhw().each_ref().map(phases))
        })
    }
}

/// The forward pass on these tensors, without an epilogue.
fn forward<'a, T: Element>(
    gpu: &Session<'a>,
    geometry: &ConvGeometry,
    x: TensorRef<'_, T>,
    w: TensorRef<'_, T>,
    y: TensorRef<'_, T>,
) -> Result<Correlation<'a>> {
    let groups = geometry.groups();
    let split = |tensor: TensorRef<'_, T>, axis: usize| {
        let tensor = gpu.region(tensor.ncdhw())?;
        let mut shape = [&[groups], tensor.layout().shape()].concat();
        let mut strides = [&[0], tensor.layout().strides()].concat();
        shape[1 + axis] /= groups;
        strides[0] = strides[1 + axis].wrapping_mul(shape[1 + axis] as isize);
        tensor.viewed_as(TensorLayout::new(&shape, &strides)?)
    };
    let windows = |PoolAxis { stride, dilation, pad_lo, .. }| Windows {
        stride,
        dilation,
        pad: pad_lo as isize,
    };
    Ok(Correlation {
        input: split(x, 1)?,
        weights: split(w, 0)?,
        output: split(y, 1)?,
        windows: geometry.dhw().map(windows),
        epilogue: Epilogue::default(),
        scalar: T::Scalar::DTYPE,
    })
}

fn epilogue<'a, T: Element>(
    gpu: &Session<'a>,
    geometry: &ConvGeometry,
    beta: T::Scalar,
    bias: Option<VecRef<'_, T>>,
    activation: Activation,
) -> Result<Epilogue<'a>> {
    let in_groups = |bias: VecRef<'_, T>| {
        let (len, stride) = (bias.layout().len() / geometry.groups(), bias.layout().stride());
        let row = MatLayout::new([1, len], [0, stride])?;
        gpu.region(bias)?
            .viewed_as(row.batched(geometry.groups(), stride.wrapping_mul(len as isize))?)
    };
    Ok(Epilogue { beta: beta.into(), bias: bias.map(in_groups).transpose()?, activation })
}

/// Inputs along one axis that the same taps reach. Their gradient is a correlation of dy with those taps, last first,
/// at a stride of 1. So no product is spent on the zeros between windows, and each input is written once.
struct Phase {
    inputs: Slice,
    taps: Slice,
    windows: Windows,
}

/// Phases that hold each input once.
fn phases(&PoolAxis { input, kernel, stride, dilation, pad_lo, .. }: &PoolAxis) -> Vec<Phase> {
    let common = gcd_and_inverse(stride, dilation).0;
    // Taps this far apart reach the same inputs.
    let period = stride / common;
    let every_stride = |first: usize| Slice {
        first,
        step: stride as isize,
        len: input.saturating_sub(first).div_ceil(stride),
    };
    let ending_at = |last: usize| {
        let offset = (last * dilation) as isize - pad_lo as isize;
        let pad = offset.div_euclid(stride as isize);
        Phase {
            inputs: every_stride(offset.rem_euclid(stride as isize) as usize),
            taps: Slice { first: last, step: -(period as isize), len: last / period + 1 },
            windows: Windows { stride: 1, dilation: dilation / common, pad },
        }
    };
    let reached = (kernel.saturating_sub(period)..kernel).map(ending_at);
    let mut phases: Vec<_> = reached.filter(|phase| phase.inputs.len > 0).collect();
    phases.sort_by_key(|phase| phase.inputs.first);

    // The gaps between them get the epilogue too: by phase or by stride, whichever takes fewer launches.
    let (mut gaps, mut start) = (Vec::new(), 0);
    for end in phases.iter().map(|phase| phase.inputs.first).chain([stride.min(input)]) {
        let width = end - start;
        if width <= input.div_ceil(stride) {
            gaps.extend((start..end).map(every_stride));
        } else {
            let run = |first| Slice { first, step: 1, len: width.min(input - first) };
            gaps.extend((start..input).step_by(stride).map(run));
        }
        start = end + 1;
    }
    let (taps, windows) = (Slice::default(), Windows::default());
    phases.extend(gaps.into_iter().map(|inputs| Phase { inputs, taps, windows }));
    phases
}

/// Runs `whole` on each combination of the phases of its last axes.
fn run_phases<'a>(
    gpu: &mut Session<'a>,
    whole: Correlation<'a>,
    axes: &[Vec<Phase>],
) -> Result<()> {
    // Once no tap is left, the other axes need no splitting.
    let Some((phases, inner)) = axes.split_first().filter(|_| !whole.weights.layout().is_empty())
    else {
        return whole.run(gpu);
    };
    let axis = whole.windows.len() - axes.len();
    phases.iter().try_for_each(|phase| {
        let mut part = whole;
        part.output = whole.output.sliced(3 + axis, phase.inputs)?;
        part.weights = whole.weights.sliced(3 + axis, phase.taps)?;
        part.windows[axis] = phase.windows;
        run_phases(gpu, part, inner)
    })
}
