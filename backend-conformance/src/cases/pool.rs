//! Pooling and its gradient.

use polyblas_backend::DType;

use super::{Cases, joined};

const KINDS: [&str; 3] = ["max", "avg_include_pad", "avg_exclude_pad"];

/// The windows of common networks, which libraries have kernels of their own for.
const COMMON_WINDOWS: [&str; 9] = [
    "kernel=2x2",
    "kernel=2x2 rounding=full",
    "kernel=3x3 stride=2x2",
    "kernel=3x3 stride=2x2 pad=1x1",
    "kernel=3x3 stride=2x2 rounding=ceil",
    "kernel=3x3 stride=1x1",
    "kernel=3x3 stride=1x1 pad=1x1",
    "kernel=5x5 stride=1x1 pad=2x2",
    "kernel=global",
];

/// Widths that put the input or, with a stride of 2, the output around a multiple of a vector.
const WIDTHS: [usize; 19] = [3, 4, 7, 8, 9, 10, 14, 15, 16, 17, 18, 19, 31, 32, 33, 35, 64, 66, 75];
const CHANNELS: [usize; 15] = [2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 65, 130];

/// Windows that are mostly or wholly padding. Their time must follow the real elements.
const HUGE_WINDOWS: [&str; 6] = [
    "shape=1x2x5 kernel=1000000000001 stride=1 pad=500000000000",
    "shape=1x9x3x4 kernel=2000000001x2000000001 stride=1x1 pad=1000000000x1000000000",
    "shape=1x2x3x4 kernel=4294967298x2 stride=1x1 pad=4294967296:0x0",
    "shape=1x2x3x20 kernel=2x2 stride=4294967297x4294967298",
    "shape=1x2x9x9 kernel=3x3 stride=1x1 dilation=4294967297x1 pad=4294967297x1",
    "shape=2x2x2x3x4 kernel=2x3x4 stride=1000000000x1000000000x1000000000 pad=1000000000x1000000000x1000000000",
];

const EDGE_CASES: [&str; 9] = [
    "shape=1x2x1x1 kernel=1x1",
    "shape=1x9x4x18 kernel=2x2 pad=2x3",
    "shape=1x9x5x17 kernel=1x1 stride=3x3 rounding=full",
    "shape=1x9x2x2 kernel=3x3 stride=2x2 rounding=ceil",
    "shape=1x9x7x19 kernel=3x3 stride=2x2 pad=same_upper",
    "shape=1x9x8x20 kernel=3x2 stride=2x1 pad=same_lower",
    "shape=1x2x3x3 kernel=70001x70001 stride=1x1 pad=35000x35000",
    "shape=1x3x2500 kernel=global",
    "shape=2x9x3x4x5 kernel=global",
];

/// Small windows that are empty along one axis alone, where a kernel for the other two may not look.
const EMPTY_ALONG_ONE_AXIS: [&str; 5] = [
    "shape=1x8x1x2x2 kernel=2x2x2 dilation=2x1x1 pad=1x0x0 layout=nhwc",
    "shape=1x2x1x4x18 kernel=2x2x2 dilation=2x1x1 pad=1x0x0",
    "shape=1x2x1x3x19 kernel=1x3x3 stride=2x1x1 pad=1:0x1x1",
    "shape=1x9x1x5 kernel=1x3 stride=2x2 pad=1:0x1 layout=nhwc",
    "shape=1x9x5x1 kernel=3x2 stride=2x1 dilation=1x2 pad=1x1",
];

pub(super) fn add(cases: &mut Cases) {
    for kind in KINDS {
        common_windows(cases, kind);
        for layout in ["nchw", "nhwc"] {
            for op in ["pool", "pool_backward"] {
                let line = |cases: &mut Cases, problem| {
                    format!("{op} {kind} {problem} layout={layout} {}", indices(cases, kind))
                };
                for problem in EDGE_CASES {
                    let line = line(cases, problem);
                    cases.add(&line);
                }
                for problem in HUGE_WINDOWS {
                    let line = line(cases, problem);
                    cases.wide(&line);
                }
            }
        }
    }
    for problem in EMPTY_ALONG_ONE_AXIS {
        for kind in ["max", "max indices=i32", "avg_include_pad"] {
            cases.always(&format!("pool {kind} {problem}"));
            cases.always(&format!("pool_backward {kind} {problem}"));
        }
    }
    (0..500).for_each(|_| any_window(cases));
    large(cases);
    // A backend may take large windows one axis at a time.
    for op in ["pool max indices=i32", "pool avg_exclude_pad", "pool_backward avg_exclude_pad"] {
        cases.always(&format!("{op} shape=1x2x35x36 kernel=17x18 stride=1x1 pad=1x2"));
    }
    cases.together("pool max shape=1x9x9x19 kernel=3x3 stride=2x2 pad=1x1");
    cases.together("pool avg_exclude_pad shape=1x17x7x7 kernel=3x3 stride=2x2 pad=1x1 layout=nhwc");
    cases.together("pool_backward max shape=1x9x9x9 kernel=3x3 stride=2x2 layout=nhwc");
    cases.far_apart("pool max shape=3x2x4x18 kernel=2x2 x=2147483659,72,18,1 y=2147483693,18,9,1");
    cases.far_apart("pool_backward avg_include_pad shape=1x2x4x4 kernel=2x2 dx=0,4294967311,4,1");
}

fn indices(cases: &mut Cases, kind: &str) -> &'static str {
    if kind == "max" { cases.pick(&["", "", "indices=i32", "indices=i64"]) } else { "" }
}

fn common_windows(cases: &mut Cases, kind: &str) {
    for window in COMMON_WINDOWS {
        let mut problems = Vec::new();
        for width in WIDTHS {
            // Narrow planes are sometimes pooled several at a time.
            let channels = if width < 12 { cases.pick(&[1, 3, 9, 17]) } else { cases.size(1, 2) };
            problems.push(format!("shape=1x{channels}x{}x{width}", cases.size(3, 8)));
        }
        for channels in CHANNELS {
            let (batch, longest) = if channels < 20 { (cases.size(1, 2), 7) } else { (1, 5) };
            let (height, width) = (cases.size(3, longest), cases.size(3, longest + 2));
            problems.push(format!("shape={batch}x{channels}x{height}x{width} layout=nhwc"));
        }
        for problem in problems {
            let problem = format!("{kind} {window} {problem}");
            if kind == "max" || cases.one_in(2) {
                cases.sweep(&format!("pool {problem}"));
            }
            if kind == "max" && cases.one_in(2) {
                let index_type = cases.pick(&["i32", "i64"]);
                cases.sweep(&format!("pool {problem} indices={index_type}"));
            }
            if cases.one_in(if kind == "max" { 2 } else { 5 }) {
                let saved = indices(cases, kind);
                cases.sweep(&format!("pool_backward {problem} {saved}"));
            }
        }
    }
}

/// Any rank, rounding, dilation and padding, in a dense layout or with any strides.
fn any_window(cases: &mut Cases) {
    let (rank, kind, op) =
        (cases.size(1, 3), cases.pick(&KINDS), cases.pick(&["pool", "pool", "pool_backward"]));
    let (longest, widest) = [(40, 6), (12, 4), (5, 3)][rank - 1];
    let mut shape = vec![cases.size(1, 2), cases.pick(&[1, 2, 3, 9])];
    let (is_dilated, is_even) = (cases.one_in(3), cases.one_in(2));
    let mut axes = Vec::new();
    for _ in 0..rank {
        let (kernel, dilation) =
            (cases.size(1, widest), if is_dilated { cases.size(1, 3) } else { 1 });
        let lo = cases.size(0, if is_even { kernel / 2 } else { kernel });
        let hi = if is_even { lo } else { cases.size(0, kernel) };
        let shortest = ((kernel - 1) * dilation + 1).saturating_sub(lo + hi).max(1);
        shape.push(cases.size(shortest, shortest.max(longest)));
        axes.push([
            kernel.to_string(),
            cases.size(1, 4).to_string(),
            dilation.to_string(),
            format!("{lo}:{hi}"),
        ]);
    }
    let [kernel, stride, dilation, pad] =
        [0, 1, 2, 3].map(|key| joined(axes.iter().map(|axis| &axis[key]), "x"));
    let (shape, rounding) = (joined(shape, "x"), cases.pick(&["floor", "ceil", "full"]));
    let (layout, indices) = (cases.pick(&["nchw", "nhwc"]), indices(cases, kind));
    let mut line = format!(
        "{op} {kind} shape={shape} kernel={kernel} stride={stride} dilation={dilation} pad={pad}"
    );
    line += &format!(" rounding={rounding} layout={layout} {indices}");
    if cases.one_in(3) {
        line = cases.with_any_strides(line);
    }
    cases.sweep(&line);
}

/// Enough work to be shared among threads, by planes, by rows or by channels.
fn large(cases: &mut Cases) {
    for layout in ["nchw", "nhwc"] {
        cases.add(&format!("pool max shape=1x48x75x75 kernel=2x2 rounding=full layout={layout}"));
        if cases.dtype != DType::F32 {
            continue;
        }
        for line in [
            "pool max shape=2x20x81x83 kernel=3x3 stride=2x2 pad=1x1 indices=i32",
            "pool max shape=1x2x300x530 kernel=3x3 stride=2x2",
            "pool avg_include_pad shape=1x70x35x35 kernel=3x3 stride=1x1 pad=1x1",
            "pool avg_exclude_pad shape=3x2050x7x7 kernel=global",
            "pool max shape=1x3x2x9001 kernel=2x3 stride=1x1",
            "pool_backward max shape=2x20x57x59 kernel=3x3 stride=2x2 pad=1x1",
            "pool_backward avg_exclude_pad shape=1x33x57x59 kernel=3x3 stride=2x2 pad=1x1",
        ] {
            cases.add(&format!("{line} layout={layout}"));
        }
    }
}

/// Windows of unequal sizes that overlap, and more outputs than inputs.
pub(super) fn add_adaptive(cases: &mut Cases) {
    for op in ["pool", "pool_backward"] {
        for layout in ["nchw", "nhwc"] {
            for kind in ["max", "max indices=i32", "avg_exclude_pad"] {
                let line = |problem| format!("{op} {kind} {problem} layout={layout}");
                cases.always(&line("shape=2x9x10x19 adaptive=3x7"));
                cases.add(&line("shape=1x17x3x2 adaptive=7x19"));
                cases.add(&line("shape=1x3x1x1 adaptive=2x33"));
                cases.add(&line("shape=1x2x2501 adaptive=2"));
                cases.add(&line("shape=1x2x4200 adaptive=4199"));
                cases.sweep(&line("shape=2x70x37x41 adaptive=7x7"));
            }
        }
    }
    for _ in 0..200 {
        let (rank, kind) = (cases.size(1, 3), cases.pick(&["max", "max", KINDS[1], KINDS[2]]));
        let sizes: Vec<_> = (0..rank).map(|_| cases.size(1, [70, 19, 6][rank - 1])).collect();
        let output = joined(sizes.iter().map(|&size| cases.size(1, size + 3)), "x");
        let shape = [cases.size(1, 2), cases.pick(&[1, 2, 3, 9, 17])].into_iter().chain(sizes);
        let (op, layout) = (cases.pick(&["pool", "pool_backward"]), cases.pick(&["nchw", "nhwc"]));
        let (shape, indices) = (joined(shape, "x"), indices(cases, kind));
        let mut line =
            format!("{op} {kind} shape={shape} adaptive={output} layout={layout} {indices}");
        if cases.one_in(3) {
            line = cases.with_any_strides(line);
        }
        cases.sweep(&line);
    }
    cases.together("pool avg_exclude_pad shape=1x17x10x10 adaptive=3x3 layout=nhwc");
}
