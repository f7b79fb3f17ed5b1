//! Convolution, its gradients, and transposed convolution.

use polyblas_backend::DType;

use super::activation::ACTIVATIONS;
use super::{Cases, joined};

const OPS: [&str; 4] = ["conv", "conv_backward_data", "conv_backward_weights", "conv_transpose"];
const LAYOUTS: [&str; 2] = ["nchw", "nhwc"];

/// The windows of common networks, which libraries have kernels of their own for.
const COMMON_WINDOWS: [&str; 9] = [
    "kernel=1x1",
    "kernel=1x1 stride=2x2",
    "kernel=3x3 pad=1x1",
    "kernel=3x3",
    "kernel=3x3 stride=2x2 pad=1x1",
    "kernel=3x3 dilation=2x2 pad=2x2",
    "kernel=2x2 stride=2x2",
    "kernel=5x5 pad=2x2",
    "kernel=7x7 stride=2x2 pad=3x3",
];

/// Around the multiples of a vector and of a register tile.
const CHANNELS: [usize; 14] = [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 32, 33, 65];
const WIDTHS: [usize; 12] = [3, 4, 5, 6, 7, 8, 9, 13, 14, 16, 17, 35];

/// One of each class of layer. Every level has them in each pass.
const CLASSES: [&str; 9] = [
    "shape=2x8x6x7 filters=16 kernel=3x3 pad=1x1",
    "shape=2x17x4x5 filters=19 kernel=1x1",
    "shape=1x3x11x12 filters=8 kernel=5x5 stride=2x2 pad=2x2",
    "shape=1x19x6x18 filters=19 groups=19 kernel=3x3 pad=1x1",
    "shape=2x9x7x9 filters=9 groups=9 kernel=5x3 stride=2x2 pad=same_upper",
    "shape=1x3x5x9 filters=6 groups=3 kernel=3x3 pad=same_lower",
    "shape=1x8x7x8 filters=6 groups=2 kernel=3x2 dilation=2x3 pad=1:2x0:1",
    "shape=2x5x37 filters=7 kernel=4 stride=3 pad=2:1",
    "shape=1x4x3x4x5 filters=5 kernel=2x3x2 stride=1x2x1 pad=1x1x0",
];

const EDGE_CASES: [&str; 9] = [
    "shape=1x1x1x1 filters=1 kernel=1x1",
    "shape=3x9x1x1 filters=17 kernel=1x1",
    // Windows that lie wholly on padding, and taps that never leave it.
    "shape=1x3x7x7 filters=9 kernel=1x1 pad=2x3",
    "shape=1x9x7x7 filters=9 groups=9 kernel=2x2 pad=3x3",
    "shape=1x8x1x2 filters=8 kernel=5x5 pad=2x2",
    // Inputs that no window reaches.
    "shape=1x8x9x11 filters=8 kernel=2x1 stride=3x4",
    "shape=1x8x8x8 filters=8 groups=8 kernel=2x2 stride=2x4 dilation=2x2",
    // One window over the whole input, and a long one.
    "shape=2x5x4x6 filters=9 kernel=4x6",
    "shape=1x2x300 filters=2 kernel=270",
];

/// Sizes that would overflow 32 bits, or the memory of a padded copy.
const HUGE_STEPS: [&str; 3] = [
    "shape=1x2x3x20 filters=3 kernel=2x2 stride=4294967297x4294967298",
    "shape=1x9x4x5 filters=9 groups=9 kernel=3x3 dilation=4294967297x1 pad=4294967297x1",
    "shape=1x2x3x4 filters=2 kernel=2x3 stride=1000000000x1000000000 pad=1000000000x1000000000",
];

pub(super) fn add(cases: &mut Cases) {
    for (turn, op) in OPS.into_iter().enumerate() {
        for (side, layout) in LAYOUTS.into_iter().enumerate() {
            for (index, problem) in CLASSES.into_iter().enumerate() {
                let line = line(cases, op, problem, layout);
                let is_due = cases.dtype == DType::F32 || (turn + side + index) % 2 == 0;
                if is_due { cases.always(&line) } else { cases.add(&line) }
            }
            for problem in EDGE_CASES {
                let line = line(cases, op, problem, layout);
                cases.add(&line);
            }
            for problem in HUGE_STEPS {
                if op != "conv_transpose" && cases.one_in(cases.thinning()) {
                    let line = line(cases, op, problem, layout);
                    cases.wide(&line);
                }
            }
        }
        let weights = if op == "conv_backward_weights" { "" } else { "w=packed" };
        cases.together(&format!("{op} shape=1x8x5x5 filters=9 kernel=3x3 layout=nhwc {weights}"));
    }
    common_windows(cases);
    (0..400).for_each(|_| any_window(cases));
    fast(cases);
    large(cases);
    for line in [
        "conv shape=1x3x5x5 filters=9 kernel=3x3 beta=nan",
        "conv shape=1x3x5x5 filters=9 kernel=3x3 beta=-0 bias=per_filter incbias=-2",
        "conv_transpose shape=1x3x4 filters=2 kernel=2 dilation=3 output_pad=2 bias=per_filter",
        // The gradients of that layer, whose input has room for more windows than it has.
        "conv shape=1x2x9 filters=3 kernel=2 dilation=3 windows=4",
        "conv_backward_weights shape=1x2x9 filters=3 kernel=2 dilation=3 windows=4",
        "conv_backward_weights shape=0x4x5x5 filters=6 kernel=3x2 dw=100,20,5,2",
    ] {
        cases.always(line);
    }
    cases.far_apart(
        "conv shape=2x2x4x9 filters=3 kernel=2x2 x=2147483659,36,9,1 y=2147483693,24,8,1",
    );
    cases.far_apart("conv_backward_data shape=1x2x4x4 filters=2 kernel=2x2 dx=0,4294967311,4,1");
    cases.far_apart("conv_backward_weights shape=1x2x2x4 filters=2 kernel=2x2 x=0,4,4294967311,1");
}

/// `op` on `problem`, with some of the options that it can have.
fn line(cases: &mut Cases, op: &str, problem: &str, layout: &str) -> String {
    let mut words = vec![format!("{op} {problem} layout={layout}")];
    if op != "conv_backward_weights" {
        words.push(cases.pick(&["", "w=packed"]).into());
    }
    if !op.contains("backward") && !cases.one_in(3) {
        words.push(cases.pick(&["", "bias=per_filter", "bias=per_filter"]).into());
        words.push(cases.pick(&["", "", "beta=1", "beta=-0.5"]).into());
        let any = cases.pick(&ACTIVATIONS);
        words.push(format!("activation={}", cases.pick(&["none", "relu", any])));
    }
    words.join(" ")
}

/// A pass, the forward one most often, on `problem` in either layout.
fn any_pass(cases: &mut Cases, ops: &[&str], problem: &str) -> String {
    let op = if cases.one_in(3) { "conv" } else { cases.pick(ops) };
    let layout = cases.pick(&LAYOUTS);
    line(cases, op, problem, layout)
}

fn common_windows(cases: &mut Cases) {
    for window in COMMON_WINDOWS {
        for channels in CHANNELS {
            for groups in [1, 1, channels, channels, cases.size(2, 3)] {
                let (batch, height) = (cases.pick(&[1, 1, 2]), cases.size(3, 7));
                let (width, any) = (cases.pick(&WIDTHS), cases.pick(&CHANNELS));
                let (channels, filters) = match groups {
                    1 => (channels, any),
                    _ if groups == channels => (channels, channels * cases.pick(&[1, 1, 1, 2])),
                    _ => (groups * channels.min(17), groups * any.min(17)),
                };
                let shape = format!("shape={batch}x{channels}x{height}x{width}");
                let problem = format!("{shape} filters={filters} groups={groups} {window}");
                let line = any_pass(cases, &OPS, &problem);
                cases.sweep(&line);
            }
        }
    }
}

/// Any rank, stride, dilation, padding and groups, in a dense layout or with any strides.
fn any_window(cases: &mut Cases) {
    let (rank, op, groups) = (cases.size(1, 3), cases.pick(&OPS), cases.pick(&[1, 1, 1, 2, 3, 9]));
    let (longest, widest) = [(40, 6), (9, 4), (4, 3)][rank - 1];
    let [channels, filters] =
        [(); 2].map(|()| groups * if groups == 9 { 1 } else { cases.pick(&[1, 2, 3, 5]) });
    let (is_transposed, is_dilated) = (op == "conv_transpose", cases.one_in(3));
    let (mut shape, mut axes) = (vec![cases.size(1, 2), channels], Vec::new());
    for _ in 0..rank {
        let (kernel, stride) = (cases.size(1, widest), cases.size(1, widest.min(4)));
        let dilation = if is_dilated { cases.size(1, 3) } else { 1 };
        let (lo, hi) = (cases.size(0, kernel), cases.size(0, kernel));
        let extent = (kernel - 1) * dilation + 1;
        let shortest = match is_transposed {
            true => (lo + hi + 1).saturating_sub(extent).div_ceil(stride) + 1,
            false => extent.saturating_sub(lo + hi).max(1),
        };
        shape.push(cases.size(shortest, shortest.max(longest)));
        let sizes = [kernel, stride, dilation, cases.size(0, stride.max(dilation) - 1)];
        axes.push((sizes, format!("{lo}:{hi}")));
    }
    let [kernel, stride, dilation, output_pad] =
        [0, 1, 2, 3].map(|key| joined(axes.iter().map(|(sizes, _)| sizes[key]), "x"));
    let pad = joined(axes.iter().map(|(_, pad)| pad), "x");
    let mut problem = format!("shape={} filters={filters} groups={groups}", joined(shape, "x"));
    problem += &format!(" kernel={kernel} stride={stride} dilation={dilation}");
    problem += &match cases.size(0, 7) {
        0 => " pad=same_upper".into(),
        1 => " pad=same_lower".into(),
        _ if is_transposed => format!(" pad={pad} output_pad={output_pad}"),
        _ => format!(" pad={pad}"),
    };
    let layout = cases.pick(&LAYOUTS);
    let mut line = line(cases, op, &problem, layout);
    if cases.one_in(3) {
        line = cases.with_any_strides(line);
    }
    cases.sweep(&line);
}

/// Layers that may take Winograd's transforms: whole and partial tiles, and enough channels to repay them.
fn fast(cases: &mut Cases) {
    let ops = ["conv", "conv_backward_data", "conv_transpose"];
    for _ in 0..60 {
        let [channels, filters] = [(); 2].map(|()| cases.pick(&[3, 8, 16, 17, 24, 32, 40]));
        let (batch, height, width) = (cases.size(1, 2), cases.size(5, 13), cases.size(5, 19));
        let pad = cases.pick(&["1x1", "1x1", "1x1", "0x0", "2x2", "0:1x2:0"]);
        let groups = cases.pick(&[1, 1, 1, 1, 2]);
        let (channels, filters) = (channels * groups, filters * groups);
        let problem = format!(
            "shape={batch}x{channels}x{height}x{width} filters={filters} groups={groups} kernel=3x3 pad={pad} precision=fast"
        );
        let mut line = any_pass(cases, &ops, &problem);
        if cases.one_in(6) {
            line = cases.with_any_strides(line);
        }
        cases.sweep(&line);
    }
    let layer = "kernel=3x3 pad=1x1 precision=fast";
    let fused = "layout=nhwc w=packed bias=per_filter beta=1 activation=relu";
    let runs = if cases.is_full() { 3 } else { 1 };
    cases.runs(&format!("conv shape=1x16x9x26 filters=16 {layer} {fused}"), runs);
    // Two rows of results suit the smallest tiles.
    let two_rows = "filters=35 kernel=3x3 precision=fast";
    cases.runs(&format!("conv shape=1x33x4x31 {two_rows} {fused}"), runs);
    cases.runs(&format!("conv_backward_data shape=1x33x2x29 pad=2x2 {two_rows} w=packed"), runs);
    if cases.is_full() && cases.dtype == DType::F32 {
        cases.runs(&format!("conv shape=2x64x14x27 filters=72 {layer} {fused}"), 3);
        cases.runs(&format!("conv shape=1x48x29x30 filters=48 {layer}"), 3);
        cases.runs(&format!("conv_backward_data shape=1x64x15x16 filters=64 {layer} w=packed"), 2);
        cases.always(&format!("conv shape=1x530x8x8 filters=40 {layer} {fused}"));
    }
    // Where the transforms do not apply, the plain bound does.
    cases.always("conv shape=1x8x9x9 filters=8 kernel=3x3 stride=2x1 precision=fast");
    cases.add("conv shape=1x8x9x9 filters=8 kernel=3x3 dilation=1x2 precision=fast");
    cases.add("conv shape=1x8x4x6x6 filters=8 kernel=3x3x3 pad=1x1x1 precision=fast");
}

/// Several cache blocks of positions, of filters and of terms, and enough work to be shared among threads.
fn large(cases: &mut Cases) {
    let long_sum = "shape=1x130x3x4 filters=17 kernel=3x3 pad=1x1";
    cases.always(&format!("conv {long_sum} layout=nhwc bias=per_filter beta=1 activation=relu"));
    cases.always("conv_backward_weights shape=2x2x25x27 filters=3 kernel=2x2");
    for problem in [
        "shape=2x72x13x15 filters=40 kernel=3x3 pad=1x1",
        "shape=1x600x5x7 filters=290 kernel=1x1",
        "shape=1x3x75x71 filters=24 kernel=7x7 stride=2x2 pad=3x3",
        "shape=3x4x41x43 filters=8 kernel=3x3 stride=1x2 pad=1x1",
        "shape=2x70x29x31 filters=70 groups=70 kernel=3x3 pad=1x1",
        "shape=1x40x33x35 filters=40 groups=40 kernel=5x5 stride=2x2 pad=2x2",
        "shape=1x64x14x14 filters=96 groups=4 kernel=3x3 pad=1x1",
        "shape=1x3x9001 filters=5 kernel=5 pad=2",
    ] {
        for op in OPS {
            for layout in LAYOUTS {
                let line = line(cases, op, problem, layout);
                // A transposed layer is the second pass again, on a larger output.
                if cases.one_in(cases.thinning() * if op == "conv_transpose" { 4 } else { 1 }) {
                    cases.sweep(&line);
                }
            }
        }
    }
}
