//! Wrong convolutions.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use polyblas_conformance::Workload;

use super::*;

fn small_layers(op: &'static str) -> Suite<'static> {
    Suite::new().level(Level::Light).only(move |call| {
        (call.op().name(), call.dtype()) == (op, DType::F32)
            && Workload::arithmetic(call) < 12_000
            && is_at_most_relu(call)
    })
}

fn only(line: &str) -> Suite<'static> {
    Suite::of_calls([call(line)])
}

/// Where a tap of a window falls, counted from the first real element.
type Place = fn(&PoolAxis, usize, usize) -> isize;

const PLACE: Place = |axis, window, tap| {
    (window * axis.stride + tap * axis.dilation) as isize - axis.pad_lo as isize
};
const FLIPPED: Place = |axis, window, tap| PLACE(axis, window, axis.kernel - 1 - tap);
const UNDILATED: Place = |axis, window, tap| PLACE(axis, window, 0) + tap as isize;
const PADS_SWAPPED: Place =
    |axis, window, tap| PLACE(axis, window, tap) + axis.pad_lo as isize - axis.pad_hi as isize;

/// Visits the indices in x, w and y of each term.
fn each_term(geometry: &ConvGeometry, place: Place, mut visit: impl FnMut([[usize; 5]; 3])) {
    let (axes, groups) = (geometry.dhw(), geometry.groups());
    let (channels, filters) = (geometry.channels() / groups, geometry.filters() / groups);
    let at = |outer, inner, [d, h, w]: [usize; 3]| [outer, inner, d, h, w];
    for window in each::<3>(&axes.map(|axis| axis.output)) {
        for tap in each::<3>(&axes.map(|axis| axis.kernel)) {
            let input = [0, 1, 2].map(|axis| place(&axes[axis], window[axis], tap[axis]) as usize);
            if (0..3).all(|axis| input[axis] < axes[axis].input) {
                for [n, f, c] in each(&[geometry.batch(), geometry.filters(), channels]) {
                    visit([
                        at(n, f / filters * channels + c, input),
                        at(f, c, tap),
                        at(n, f, window),
                    ]);
                }
            }
        }
    }
}

/// Sets `output` to `beta·output + bias`, has `add` add the terms, and applies any ReLU.
fn with_epilogue(
    output: TensorMut<'_, f32>,
    (beta, bias, activation): (f32, Option<VecRef<'_, f32>>, Activation),
    add: impl FnOnce(&mut HostMut<'_, f32, TensorLayout>),
) -> Result<()> {
    let (mut output, bias) = (output.ncdhw().host()?, bias.map(|bias| bias.to_vec()).transpose()?);
    for at in each::<5>(output.layout().shape()) {
        let earlier = if beta == 0.0 { 0.0 } else { beta * output[at] };
        output[at] = earlier + bias.as_ref().map_or(0.0, |bias| bias[at[1]]);
    }
    add(&mut output);
    for at in each::<5>(output.layout().shape()) {
        if activation == Activation::Relu && output[at] < 0.0 {
            output[at] = 0.0;
        }
    }
    Ok(())
}

fn forward(mut args: Args<'_, ConvForward, f32>, place: Place, beta: f32) -> Result<()> {
    let (op, x, w) = (args.op(), args.x().ncdhw().host()?, args.w().ncdhw().host()?);
    let last = (beta * args.beta(), args.bias(), op.activation());
    with_epilogue(args.y(), last, |y| {
        each_term(op.geometry(), place, |[i, t, o]| y[o] += x[i] * w[t]);
    })
}

fn of_data(mut args: Args<'_, ConvBackwardData, f32>, place: Place, kept: f32) -> Result<()> {
    let (op, dy, w) = (args.op(), args.dy().ncdhw().host()?, args.w().ncdhw().host()?);
    let last = (args.beta() + kept, args.bias(), op.activation());
    with_epilogue(args.dx(), last, |dx| {
        each_term(op.geometry(), place, |[i, t, o]| dx[i] += dy[o] * w[t]);
    })
}

fn of_weights(
    mut args: Args<'_, ConvBackwardWeights, f32>,
    place: Place,
    images: usize,
) -> Result<()> {
    let (op, x, dy) = (args.op(), args.x().ncdhw().host()?, args.dy().ncdhw().host()?);
    with_epilogue(args.dw(), (0.0, None, Activation::Identity), |dw| {
        each_term(op.geometry(), place, |[i, t, o]| {
            dw[t] += if i[0] < images { x[i] * dy[o] } else { 0.0 }
        });
    })
}

/// Otherwise the tests below could be catching some other fault than theirs.
#[test]
fn the_kernels_pass_without_a_fault() {
    small_layers("conv").run(&Flawed(|args| forward(args, PLACE, 1.0))).assert_passed();
    for op in ["conv_backward_data", "conv_transpose"] {
        small_layers(op).run(&Flawed(|args| of_data(args, PLACE, 0.0))).assert_passed();
    }
    let backend = Flawed(|args| of_weights(args, PLACE, usize::MAX));
    small_layers("conv_backward_weights").run(&backend).assert_passed();
}

#[test]
fn the_ends_of_uneven_padding_are_swapped() {
    caught_by(small_layers("conv"), "y[", |args| forward(args, PADS_SWAPPED, 1.0));
}

#[test]
fn the_residual_is_dropped() {
    caught_by(small_layers("conv"), "y[", |args| forward(args, PLACE, 0.0));
}

#[test]
fn a_transposed_kernel_is_flipped() {
    caught_by(small_layers("conv_transpose"), "y[", |args| of_data(args, FLIPPED, 0.0));
}

#[test]
fn the_gradients_ignore_the_dilation() {
    caught_by(small_layers("conv_backward_data"), "dx[", |args| of_data(args, UNDILATED, 0.0));
    caught_by(small_layers("conv_backward_weights"), "dw[", |args| {
        of_weights(args, UNDILATED, usize::MAX)
    });
}

#[test]
fn the_gradient_of_x_adds_to_its_output() {
    let symptom = "what it held before";
    caught_by(small_layers("conv_backward_data"), symptom, |args| of_data(args, PLACE, 1.0));
}

#[test]
fn the_gradient_of_w_sums_one_image() {
    caught_by(small_layers("conv_backward_weights"), "dw[", |args| of_weights(args, PLACE, 1));
}

/// Has the reference compute y, and then `spoil` change it.
fn spoiling(mut args: Args<'_, ConvForward, f32>, spoil: impl FnOnce(&mut [f32])) -> Result<()> {
    right(&mut args)?;
    let mut y = args.y().view().to_vec()?;
    spoil(&mut y);
    args.y().upload(&y)
}

#[test]
fn a_kept_form_of_the_weights_goes_stale() {
    caught_by::<ConvForward>(small_layers("conv"), "with the kept form", |args| {
        let form = args.packed_form(|_: &AtomicBool| true, || Ok(AtomicBool::new(false)))?;
        spoiling(args, |y| y[0] += f32::from(form.swap(true, Relaxed)))
    });
}

#[test]
fn winograds_rounding_needs_leave_and_has_a_bound() {
    let layer = "conv f32 shape=1x4x6x26 filters=2 kernel=3x3 pad=1x1";
    let fast = || only(&format!("{layer} precision=fast"));
    let rounds: Run<ConvForward> = |args| spoiling(args, |y| y.iter_mut().for_each(|y| *y += 1e-3));
    fast().run(&Flawed(rounds)).assert_passed();
    caught_by(only(layer), "y[", rounds);
    caught_by(only(&format!("{layer} stride=1x2 precision=fast")), "y[", rounds);
    caught_by(fast(), "small integers", |args| spoiling(args, |y| y[40] += 1.0));
}

#[test]
fn under_winograd_nan_may_neither_vanish_nor_spread_far() {
    let fast = || only("conv f32 shape=1x4x4x90 filters=1 kernel=3x3 precision=fast");
    caught_by(fast(), "not NaN", |args| {
        spoiling(args, |y| y.iter_mut().filter(|y| y.is_nan()).for_each(|y| *y = 0.0))
    });
    caught_by(fast(), "is NaN", |args| {
        spoiling(args, |y| {
            if y.iter().any(|y| !y.is_finite()) {
                y.fill(f32::NAN);
            }
        })
    });
}
