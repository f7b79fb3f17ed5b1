//! Faults that people reported against other libraries, each reduced to a small input with its right answer.
//!
//! Each is also run on seeded data, and the other modules cover its kind at other sizes.

use polyblas_backend::DType;

use super::{Case, Cases, Method};
use crate::bits::lowest;
use crate::known::{Known, RESULT};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

type Values<'a> = &'a [(&'static str, &'a [f64])];

const ONES: Values<'_> = &[("a", &[1.0]), ("b", &[1.0])];

pub(super) fn add(cases: &mut Cases) {
    let dtype = cases.dtype;
    let mut fault = |name: &str, line: &str, before: Values<'_>, after: Values<'_>| {
        let owned = |values: Values<'_>| {
            values.iter().map(|&(name, values)| (name, values.into())).collect()
        };
        let source = format!("a known kind of fault: {name}");
        let known = Known {
            source,
            before: owned(before),
            after: owned(after),
            is_exact: !line.contains("int8"),
            grain: None,
        };
        let case = cases.parse(line).map(|call| Case { call, method: Method::Known(known) });
        cases.all.extend(case);
        if name == SIMULTANEOUS { cases.together(line) } else { cases.always(line) }
    };
    products(&mut fault);
    vectors(&mut fault);
    pooling(&mut fault, dtype);
    convolutions(&mut fault);
    rows(&mut fault);
    if dtype == DType::F32 {
        quantised(&mut fault);
    }
    if dtype.size() > 2 {
        fault(
            "silent reduced precision",
            "gemm m=1 n=1 k=1",
            &[("a", &[1024.5]), ("b", &[1.0])],
            &[("c", &[1024.5])],
        );
    }
    if dtype != DType::F16 {
        fault("false inf in a statistic", "stats n=3", &[("x", &[1e20, 1.0, 1.0])], &[]);
    }
}

const SIMULTANEOUS: &str = "simultaneous callers";

/// Takes a name, an op line without its type, and what operands hold before and after.
type Fault<'a> = &'a mut dyn FnMut(&str, &str, Values<'_>, Values<'_>);

fn products(fault: Fault<'_>) {
    fault("stale output read in an edge tile", "gemm m=17 n=19 k=3", ONES, &[("c", &[3.0])]);
    fault("empty inner dimension", "gemm m=2 n=2 k=0 beta=2", &[("c", &[1.0])], &[("c", &[2.0])]);
    fault("empty inner dimension", "gemm m=2 n=2 k=0", &[], &[("c", &[0.0])]);
    let factors: Values<'_> = &[("a", &[1.0, 2.0]), ("b", &[1.0, 2.0])];
    fault("stride of a length-1 axis", "gemm m=1 n=1 k=2 a=1,1", factors, &[("c", &[5.0])]);
    fault(
        "valid view refused",
        "gemm m=1 n=32 k=2048 a=16384,1 b=1,2048",
        ONES,
        &[("c", &[2048.0])],
    );
    for (strides, rows) in [("-2,1", [3.0, 4.0, 1.0, 2.0]), ("0,1", [1.0, 2.0, 1.0, 2.0])] {
        let (line, factors): (_, Values<'_>) = (
            format!("gemm m=2 n=2 k=2 a={strides}"),
            &[("a", &rows), ("b", &[1.0, 0.0, 0.0, 1.0])],
        );
        fault("reversed or broadcast matrix", &line, factors, &[("c", &rows)]);
    }
    fault("zero batch stride", "gemm m=32 n=32 k=32 batch=32 a_batch=0", ONES, &[("c", &[32.0])]);
    fault(SIMULTANEOUS, "gemm m=9 n=17 k=1152", ONES, &[("c", &[1152.0])]);
}

fn rows(fault: Fault<'_>) {
    let masked: Values<'_> = &[("x", &[1.0]), ("mask", &[-INF, -INF, 0.0, -INF])];
    fault(
        "a row with nothing unmasked",
        "softmax m=2 n=2 mask=n",
        masked,
        &[("y", &[0.0, 0.0, 1.0, 0.0])],
    );
    let causal = [0.0, 0.0, 1.0, 0.0, 0.5, 0.5];
    fault(
        "the corner of the causal mask",
        "softmax m=3 n=2 mask=causal",
        &[("x", &[7.0])],
        &[("y", &causal)],
    );
    let constant: Values<'_> = &[("x", &[9999.0]), ("gain", &[3.0]), ("bias", &[0.5])];
    fault("a constant row", "layer_norm m=1 n=768 bias=per_column", constant, &[("y", &[0.5])]);
    fault(
        "a large mean",
        "layer_norm m=1 n=768",
        &[("x", &[9999.0, 10000.5, 10001.25]), ("gain", &[1.0])],
        &[],
    );
}

fn quantised(fault: Fault<'_>) {
    let block = |scale: [f64; 2], levels: &[f64], len: usize| {
        Vec::from_iter(scale.into_iter().chain(levels.iter().copied()).chain([0.0; 32]).take(len))
    };
    let (one, ramp) = ([0.0, 60.0], Vec::from_iter((1..=32).map(f64::from)));
    for precision in ["full", "int8"] {
        let mut product = |name: &str, format: &str, a: &[f64], b: &[f64], c: f64| {
            let line = format!("gemm m=1 n=17 k=32 b=packed b_type={format} precision={precision}");
            fault(name, &line, &[("a", a), ("b", b)], &[("c", &[c])]);
        };
        let pair = block([255.0, 255.0], &[], 32);
        product(
            "pairs of bytes summed in 16 bits",
            "q8_0",
            &pair,
            &block(one, &[127.0; 2], 34),
            64770.0,
        );
        product("weights of -128", "q8_0", &[-2.0], &block(one, &[128.0; 32], 34), 8192.0);
        product("the largest levels", "q4_0", &[2.0], &block(one, &[255.0; 16], 18), 448.0);
        product("a zero scale", "q8_0", &ramp, &block([0.0; 2], &[128.0; 32], 34), 0.0);
        product(
            "a subnormal scale",
            "q8_0",
            &[4.0],
            &block([1.0, 0.0], &[2.0; 32], 34),
            0.5f64.powi(16),
        );
        let levels = Vec::from_iter((240..256).map(f64::from));
        product(
            "nibbles read as neighbours",
            "q4_0",
            &ramp,
            &block([0.0, 56.0], &levels, 18),
            1508.0,
        );
        for special in [NAN, INF] {
            let (a, c) = ([&[1.0; 63][..], &[special], &[1.0; 32]].concat(), [32.0, special, 32.0]);
            let line = format!("gemm m=3 n=1 k=32 b_type=q8_0 precision={precision}");
            fault(
                "a non-finite value in one row",
                &line,
                &[("a", &a), ("b", &block(one, &[1.0; 32], 34))],
                &[("c", &c)],
            );
        }
    }
}

fn vectors(fault: Fault<'_>) {
    fault("special values in scal", "scal n=2 alpha=0", &[("x", &[NAN, INF])], &[("x", &[NAN])]);
    let operands: Values<'_> = &[("x", &[3.0, 2.0, 1.0]), ("y", &[1.0, 10.0, 100.0])];
    fault("negative increment", "dot n=3 incx=-1", operands, &[(RESULT, &[123.0])]);
    fault("zero increment", "copy n=3 incx=0", &[("x", &[7.0])], &[("y", &[7.0])]);
}

fn pooling(fault: Fault<'_>, dtype: DType) {
    let ramp: Vec<f64> = (1..=42).map(f64::from).collect();
    let x: Values<'_> = &[("x", &ramp)];
    fault(
        "ceil keeps a window outside the input",
        "pool max shape=1x1x6x7 kernel=1x1 stride=2x2 rounding=ceil",
        x,
        &[("y", &[1.0, 3.0, 5.0, 7.0, 15.0, 17.0, 19.0, 21.0, 29.0, 31.0, 33.0, 35.0])],
    );
    let line = "pool max shape=1x1x5 kernel=2 pad=1 rounding=ceil";
    fault("ceil keeps a window in the end padding", line, x, &[("y", &[1.0, 3.0, 5.0])]);
    let line = "pool avg_include_pad shape=1x1x3 kernel=2 rounding=ceil";
    fault("overhang counted in the divisor", line, x, &[("y", &[1.5, 3.0])]);
    let line = "pool_backward avg_include_pad shape=1x1x5 kernel=2 rounding=ceil";
    fault(
        "backward uses another divisor",
        line,
        &[("dy", &[1.0])],
        &[("dx", &[0.5, 0.5, 0.5, 0.5, 1.0])],
    );
    fault(
        "empty window passes a gradient",
        "pool_backward max shape=1x8x1x2x2 kernel=2x2x2 dilation=2x1x1 pad=1x0x0 layout=nhwc indices=i32",
        &[("dy", &[1.0]), ("indices", &[0.0])],
        &[("dx", &[0.0])],
    );
    let line = "pool avg_exclude_pad shape=1x1x10 adaptive=3";
    fault("an adaptive window's end is rounded down", line, x, &[("y", &[2.5, 5.5, 8.5])]);
    let stepping = "max shape=1x1x1x224 kernel=3x3 stride=6x6 pad=1x1 dilation=2x2 rounding=ceil";
    for indices in ["", "indices=i64"] {
        let line = format!("pool max shape=1x1x2x2 kernel=2x2 {indices}");
        fault(
            "sentinel leaks out",
            &line,
            &[("x", &[-INF])],
            &[("y", &[-INF]), ("indices", &[0.0])],
        );
        let line = format!("pool max shape=1x1x3x3 kernel=3x3 {indices}");
        fault("NaN hidden", &line, &[("x", &[NAN])], &[("y", &[NAN]), ("indices", &[8.0])]);
        let name = "dilation steps over the only row";
        fault(
            name,
            &format!("pool {stepping} {indices}"),
            x,
            &[("y", &[lowest(dtype)]), ("indices", &[-1.0])],
        );
        fault(
            name,
            &format!("pool_backward {stepping} {indices}"),
            &[("dy", &[1.0])],
            &[("dx", &[0.0])],
        );
    }
}

fn convolutions(fault: Fault<'_>) {
    let ramp: Vec<f64> = (1..=12).map(f64::from).collect();
    let decades: &[f64] = &[1.0, 10.0, 100.0];
    fault(
        "same padding takes the other axis's dilation",
        "conv shape=1x1x3x4 filters=1 kernel=2x2 dilation=1x3 pad=same_upper",
        &[("x", &ramp), ("w", &ramp)],
        &[("y", &[34.0, 56.0, 20.0, 24.0, 58.0, 96.0, 36.0, 40.0, 22.0, 33.0, 10.0, 11.0])],
    );
    for op in ["conv_backward_data", "conv_backward_weights"] {
        fault(
            "the stride leaves an input over",
            &format!("{op} shape=1x1x6 filters=1 kernel=3 stride=2"),
            &[("x", &ramp), ("w", decades), ("dy", &ramp)],
            &[("dx", &[1.0, 10.0, 102.0, 20.0, 200.0, 0.0]), ("dw", &[7.0, 10.0, 13.0])],
        );
    }
    fault(
        "same padding ignored when transposed",
        "conv_transpose shape=1x1x3 filters=1 kernel=3 stride=2 pad=same_upper",
        &[("x", &ramp), ("w", decades)],
        &[("y", &[1.0, 10.0, 102.0, 20.0, 203.0, 30.0])],
    );
    let (name, layer) =
        ("a 1-wide transposed kernel ignores its stride", "filters=1 kernel=1 stride=2");
    let line = format!("conv_transpose shape=1x1x2 {layer}");
    fault(name, &line, &[("x", &ramp), ("w", &[3.0])], &[("y", &[3.0, 0.0, 6.0])]);
    // Its gradients are the other two passes, with its dy as their x.
    for op in ["conv", "conv_backward_weights"] {
        fault(
            name,
            &format!("{op} shape=1x1x3 {layer}"),
            &[("x", decades), ("w", &[3.0]), ("dy", &ramp)],
            &[("y", &[3.0, 300.0]), ("dw", &[201.0])],
        );
    }
}
