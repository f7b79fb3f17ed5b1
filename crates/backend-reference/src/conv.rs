//! Convolution and its gradients, on tensors seen as `[N, C, D, H, W]`. Each output is one sum in `f64`.

use num_traits::Zero;
use polyblas_backend::{
    Activation, Args, ConvBackwardData, ConvBackwardWeights, ConvForward, ConvGeometry, Element,
    Kernel, PoolAxis, Result, Scalar, TensorMut, VecRef,
};

use crate::activation::activated;
use crate::{Loops, indices, to_f64};

type Index = [usize; 5];

/// Along one axis, tap `tap` of window `output` falls on `input`.
#[derive(Clone, Copy)]
struct Link {
    input: usize,
    tap: usize,
    output: usize,
}

/// The links of window `output`.
fn of_output(axis: &PoolAxis, output: usize, links: &mut Vec<Link>) {
    let taps = axis.taps(output);
    links.extend((0..taps.count).map(|step| {
        let input = taps.first + step * axis.dilation;
        Link { input, tap: (input + axis.pad_lo - output * axis.stride) / axis.dilation, output }
    }));
}

/// The links of the windows that have a tap on `input`.
fn of_input(axis: &PoolAxis, input: usize, links: &mut Vec<Link>) {
    let padded = input + axis.pad_lo;
    let first = padded.saturating_sub((axis.kernel - 1) * axis.dilation).div_ceil(axis.stride);
    links.extend((first..axis.output.min(padded / axis.stride + 1)).filter_map(|output| {
        let offset = padded - output * axis.stride;
        offset.is_multiple_of(axis.dilation).then_some(Link {
            input,
            tap: offset / axis.dilation,
            output,
        })
    }));
}

/// The links of `tap`, in the windows where it falls on the input.
fn of_tap(axis: &PoolAxis, tap: usize, links: &mut Vec<Link>) {
    links.extend((0..axis.output).filter_map(|output| {
        let input = (output * axis.stride + tap * axis.dilation).checked_sub(axis.pad_lo)?;
        (input < axis.input).then_some(Link { input, tap, output })
    }));
}

/// `activation(sum + beta·output + bias)`
#[derive(Default)]
struct Epilogue<'a, T: Element> {
    beta: T::Scalar,
    bias: Option<VecRef<'a, T>>,
    activation: Activation,
}

/// Sets each element of `output` from a sum over the links of its position. `terms` gets the first two indices of the
/// element, and the depth, height and width of a link's input, tap and output.
fn write<T: Element>(
    geometry: &ConvGeometry,
    output: TensorMut<'_, T>,
    Epilogue { beta, bias, activation }: Epilogue<'_, T>,
    links_of: fn(&PoolAxis, usize, &mut Vec<Link>),
    terms: impl Fn([usize; 2], [[usize; 3]; 3]) -> f64,
) -> Result<()> {
    let (mut output, bias) = (output.ncdhw().host()?, bias.map(VecRef::host).transpose()?);
    let shape: Index = std::array::from_fn(|axis| output.layout().shape()[axis]);
    let mut links: [Vec<Link>; 3] = Default::default();
    for position in indices([shape[2], shape[3], shape[4]]) {
        for (axis, links) in links.iter_mut().enumerate() {
            links.clear();
            links_of(&geometry.dhw()[axis], position[axis], links);
        }
        for [_, outer, inner] in indices([1, shape[0], shape[1]]) {
            let mut sum = 0.0;
            for d in &links[0] {
                for h in &links[1] {
                    for w in &links[2] {
                        let (input, tap) = ([d.input, h.input, w.input], [d.tap, h.tap, w.tap]);
                        sum += terms([outer, inner], [input, tap, [d.output, h.output, w.output]]);
                    }
                }
            }
            let at = index(outer, inner, position);
            if !beta.is_zero() {
                sum += to_f64(beta) * to_f64(output[at]);
            }
            sum += bias.as_ref().map_or(0.0, |bias| to_f64(bias[inner]));
            output[at] = T::narrow(activated(activation, T::Scalar::from_f64(sum)));
        }
    }
    Ok(())
}

#[inline]
fn index(outer: usize, inner: usize, [d, h, w]: [usize; 3]) -> Index {
    [outer, inner, d, h, w]
}

/// The channels and the filters of one group.
fn group_sizes(geometry: &ConvGeometry) -> [usize; 2] {
    [geometry.channels(), geometry.filters()].map(|count| count / geometry.groups())
}

impl<T: Element> Kernel<ConvForward, T> for Loops {
    fn run(&self, mut args: Args<'_, ConvForward, T>) -> Result<()> {
        let (op, x, w) = (args.op(), args.x().ncdhw().host()?, args.w().ncdhw().host()?);
        let [channels, filters] = group_sizes(op.geometry());
        let last = Epilogue { beta: args.beta(), bias: args.bias(), activation: op.activation() };
        write(op.geometry(), args.y(), last, of_output, |[n, f], [input, tap, _]| {
            let first = f / filters * channels;
            let term = |c| to_f64(x[index(n, first + c, input)]) * to_f64(w[index(f, c, tap)]);
            (0..channels).map(term).sum()
        })
    }
}

impl<T: Element> Kernel<ConvBackwardData, T> for Loops {
    fn run(&self, mut args: Args<'_, ConvBackwardData, T>) -> Result<()> {
        let (op, dy, w) = (args.op(), args.dy().ncdhw().host()?, args.w().ncdhw().host()?);
        let [channels, filters] = group_sizes(op.geometry());
        let last = Epilogue { beta: args.beta(), bias: args.bias(), activation: op.activation() };
        write(op.geometry(), args.dx(), last, of_input, |[n, c], [_, tap, output]| {
            let (first, c) = (c / channels * filters, c % channels);
            let term = |f| to_f64(dy[index(n, f, output)]) * to_f64(w[index(f, c, tap)]);
            (first..first + filters).map(term).sum()
        })
    }
}

impl<T: Element> Kernel<ConvBackwardWeights, T> for Loops {
    fn run(&self, mut args: Args<'_, ConvBackwardWeights, T>) -> Result<()> {
        let (geometry, x) = (args.op().geometry(), args.x().ncdhw().host()?);
        let (dy, [channels, filters]) = (args.dy().ncdhw().host()?, group_sizes(geometry));
        write(geometry, args.dw(), Epilogue::default(), of_tap, |[f, c], [input, _, output]| {
            let c = f / filters * channels + c;
            let term = |n| to_f64(x[index(n, c, input)]) * to_f64(dy[index(n, f, output)]);
            (0..geometry.batch()).map(term).sum()
        })
    }
}
