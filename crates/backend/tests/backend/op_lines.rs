//! Op lines read back as they were written, never panic, and say what is wrong with them.

use std::collections::HashMap;

use fastrand::Rng;
use polyblas_backend::{Access, Call, DType, ErrorKind, Layout, Op, Scal, VecLayout};

use crate::assert_invalid;
use crate::numbers::{size, stride};

/// Makes lines that follow the grammar, with any numbers.
struct Lines {
    rng: Rng,
    line: String,
}

impl Lines {
    fn word(&mut self, words: &str) -> String {
        self.rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap().to_owned()
    }

    fn size(&mut self) -> String {
        size(&mut self.rng, 5, 15).to_string()
    }

    fn stride(&mut self) -> String {
        stride(&mut self.rng, 60, 15).to_string()
    }

    fn list(&mut self, len: usize, separator: &str, item: fn(&mut Self) -> String) -> String {
        (0..len).map(|_| item(self)).collect::<Vec<_>>().join(separator)
    }

    fn field(&mut self, key: &str, value: impl FnOnce(&mut Self) -> String) {
        let value = value(self);
        self.line += &format!(" {key}={value}");
    }

    fn maybe(&mut self, key: &str, value: impl FnOnce(&mut Self) -> String) -> bool {
        let given = self.rng.u32(..3) == 0;
        if given {
            self.field(key, value);
        }
        given
    }

    fn scalar(&mut self, key: &str) {
        self.maybe(key, |lines| match lines.rng.bool() {
            true => format!("{:e}", f32::from_bits(lines.rng.u32(..))),
            false => lines.word("0 -0 1 100 0.1 inf -inf nan -nan 1e-45 1e300"),
        });
    }

    fn matrix(&mut self, name: &str) {
        if !self.maybe(name, |lines| lines.list(2, ",", Self::stride)) {
            self.maybe(name, |lines| lines.word("n t"));
            self.maybe(&format!("ld{name}"), |lines| size(&mut lines.rng, 30, 15).to_string());
        }
        self.maybe(&format!("{name}_batch"), Self::stride);
    }

    fn gemm(&mut self) {
        ["m", "n", "k"].into_iter().for_each(|key| self.field(key, Self::size));
        self.maybe("batch", Self::size);
        ["a", "c"].into_iter().for_each(|name| self.matrix(name));
        if !self.maybe("b", |_| "packed".into()) {
            self.matrix("b");
        }
        if self.maybe("bias", |lines| lines.word("per_row per_column")) {
            self.maybe("incbias", Self::stride);
        }
        self.maybe("activation", Self::activation);
        if self.line.contains("f32") {
            self.maybe("a_type", |lines| lines.word("f16 bf16 f32"));
            self.maybe("b_type", |lines| lines.word("f16 bf16 f32"));
            self.maybe("precision", |lines| lines.word("full tf32"));
        }
        ["alpha", "beta"].into_iter().for_each(|key| self.scalar(key));
    }

    fn activation(&mut self) -> String {
        self.word("none relu gelu gelu_tanh silu clamp:0:6 clamp:-inf:0.1 clamp:2:1")
    }

    fn quantised(&mut self) {
        ["m", "n"].into_iter().for_each(|key| self.field(key, Self::size));
        self.field("k", |lines| lines.word("0 32 100 256 768 4611686018427387904"));
        self.field("b_type", |lines| lines.word("q8_0 q4_0 q4_k q6_k"));
        self.maybe("b", |lines| lines.word("t packed"));
        self.maybe("precision", |lines| lines.word("full int8"));
        self.maybe("batch", Self::size);
    }

    fn along_rows(&mut self, op: &str) {
        ["m", "n"].into_iter().for_each(|key| self.field(key, Self::size));
        self.maybe("batch", Self::size);
        if !self.maybe("in_place", |_| "true".into()) {
            self.matrix("x");
        }
        self.matrix("y");
        match op {
            "activate" => self.field("activation", Self::activation),
            "softmax" => {
                self.scalar("scale");
                self.maybe("mask", |lines| lines.word("none causal n t 0,1"));
            }
            _ => {
                self.scalar("eps");
                self.maybe("incgain", Self::stride);
                self.maybe("bias", |_| "per_column".into());
            }
        }
    }

    fn convolution(&mut self, op: &str) {
        let (rank, groups) = (self.rng.usize(1..=3), self.rng.usize(1..=2));
        let positive = |lines: &mut Self| size(&mut lines.rng, 2, 20).wrapping_add(1).to_string();
        let channels = move |lines: &mut Self| {
            size(&mut lines.rng, 2, 20).wrapping_add(1).wrapping_mul(groups).to_string()
        };
        self.field("shape", |lines| {
            [lines.size(), channels(lines), lines.list(rank, "x", positive)].join("x")
        });
        self.field("filters", channels);
        self.field("groups", |_| groups.to_string());
        self.field("kernel", |lines| lines.list(rank, "x", positive));
        self.maybe("stride", |lines| lines.list(rank, "x", positive));
        self.maybe("dilation", |lines| lines.list(rank, "x", positive));
        if !self.maybe("pad", |lines| lines.word("same_upper same_lower")) && op != "conv_transpose"
        {
            self.field("pad", |lines| {
                lines.list(rank, "x", |lines| lines.list(2, ":", Self::size))
            });
        }
        self.maybe("layout", |lines| lines.word("nchw nhwc"));
        if op != "conv_backward_weights" {
            self.maybe("precision", |lines| lines.word("full fast"));
            self.maybe("w", |lines| {
                if lines.rng.bool() {
                    "packed".into()
                } else {
                    lines.list(rank + 2, ",", Self::stride)
                }
            });
        }
        if op == "conv_transpose" {
            self.maybe("output_pad", |lines| lines.list(rank, "x", |lines| lines.word("0 0 1")));
        }
        if !op.contains("backward") {
            self.maybe("bias", |_| "per_filter".into());
            self.maybe("activation", Self::activation);
            self.scalar("beta");
        }
    }

    fn tensor_gemm(&mut self) {
        ["m", "n", "k"].into_iter().for_each(|key| self.field(key, Self::size));
        let rank = self.rng.usize(1..=4) + 5 * usize::from(self.rng.u8(..8) == 0);
        self.field("batch", |lines| lines.list(rank, "x", Self::size));
        for name in ["a", "b", "c"] {
            self.maybe(name, |lines| lines.list(2, ",", Self::stride));
            self.maybe(&format!("{name}_batch"), |lines| lines.list(rank, ",", Self::stride));
        }
        self.maybe("bias", |lines| lines.word("per_row per_column"));
        ["alpha", "beta"].into_iter().for_each(|key| self.scalar(key));
    }

    fn tensor_copy(&mut self) {
        let rank = self.rng.usize(1..=11);
        self.field("shape", |lines| lines.list(rank, "x", Self::size));
        for name in ["x", "y"] {
            self.maybe(name, |lines| lines.list(rank, ",", Self::stride));
        }
        self.maybe("x_type", |lines| lines.word("f32 f64 f16 bf16"));
    }

    fn elementwise(&mut self, op: &str) {
        self.field("n", Self::size);
        let is_matrix =
            op != "dot" && (self.maybe("m", Self::size) | self.maybe("batch", Self::size));
        let operands = 1 + usize::from(["copy", "convert", "axpy", "dot"].contains(&op));
        for name in &["x", "y"][..operands] {
            match is_matrix {
                true => self.matrix(name),
                false => drop(self.maybe(&format!("inc{name}"), Self::stride)),
            }
        }
        match op {
            "scal" | "axpy" => self.scalar("alpha"),
            "fill" => self.scalar("value"),
            "convert" => self.field("x_type", |lines| lines.word("f32 f64 f16 bf16")),
            _ => {}
        }
    }

    fn pooling(&mut self, op: &str) {
        let (kind, rank) =
            (self.word("max max avg_include_pad avg_exclude_pad"), self.rng.usize(1..=3));
        self.line += &format!(" {kind}");
        let positive = |lines: &mut Self| size(&mut lines.rng, 2, 20).wrapping_add(1).to_string();
        self.field("shape", |lines| {
            lines.list(2, "x", Self::size) + "x" + &lines.list(rank, "x", positive)
        });
        if !self.maybe("kernel", |_| "global".into()) {
            self.field("kernel", |lines| lines.list(rank, "x", positive));
        }
        self.maybe("stride", |lines| lines.list(rank, "x", positive));
        self.maybe("dilation", |lines| lines.list(rank, "x", positive));
        if !self.maybe("pad", |lines| lines.word("same_upper same_lower")) {
            self.field("pad", |lines| {
                lines.list(rank, "x", |lines| lines.list(2, ":", Self::size))
            });
        }
        self.maybe("rounding", |lines| lines.word("floor ceil full caffe"));
        self.maybe("layout", |lines| lines.word("nchw nhwc"));
        let has_indices = kind == "max" && self.maybe("indices", |lines| lines.word("i32 i64"));
        let mut operands = if op == "pool" { vec!["x", "y"] } else { vec!["dy", "dx"] };
        operands.extend(has_indices.then_some("idx"));
        operands.extend((op != "pool" && kind == "max" && !has_indices).then_some("x"));
        for name in operands {
            self.maybe(name, |lines| match lines.rng.bool() {
                true => lines.word("nchw nhwc"),
                false => lines.list(rank + 2, ",", Self::stride),
            });
        }
    }

    fn next(&mut self) -> String {
        let op = self.word(
            "gemm gemm gemm copy scal fill axpy dot stats pool pool pool_backward pool_backward \
             convert convert tensor_copy tensor_gemm tensor_gemm activate activate softmax softmax layer_norm rms_norm \
             conv conv_transpose conv_backward_data conv_backward_weights",
        );
        self.line = format!("{op} {}", self.word("f32 f32 f64 f16 bf16"));
        match op.as_str() {
            "gemm" if self.line.ends_with("f32") && self.rng.u8(..3) == 0 => self.quantised(),
            "gemm" => self.gemm(),
            "activate" | "softmax" | "layer_norm" | "rms_norm" => self.along_rows(&op),
            "conv" | "conv_transpose" | "conv_backward_data" | "conv_backward_weights" => {
                self.convolution(&op)
            }
            "tensor_gemm" => self.tensor_gemm(),
            "tensor_copy" => self.tensor_copy(),
            "pool" | "pool_backward" => self.pooling(&op),
            _ => self.elementwise(&op),
        }
        self.line.clone()
    }
}

fn lines(seed: u64, count: usize) -> impl Iterator<Item = String> {
    let mut lines = Lines { rng: Rng::with_seed(seed), line: String::new() };
    (0..count).map(move |_| lines.next())
}

/// The call of a line, if it is valid. It and the calls derived from it must read back, and have outputs that nest.
fn checked(line: &str) -> Option<Call> {
    let call = line
        .parse::<Call>()
        .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::InvalidArgument))
        .ok()?;
    for derived in [call.clone(), call.staged()].into_iter().chain(call.lowered()) {
        let printed = derived.to_string();
        let read =
            printed.parse::<Call>().unwrap_or_else(|error| panic!("{line}\n{printed}\n{error}"));
        assert_eq!(read, derived, "{line}\n{printed}");
        for output in derived.operands().iter().filter(|operand| operand.access != Access::Read) {
            assert!(output.layout.is_nested(), "{line}");
        }
    }
    for (given, staged) in call.operands().iter().zip(call.staged().operands()) {
        let bytes = (staged.layout.span() as u64).saturating_mul(staged.dtype.size() as u64);
        assert_eq!((staged.layout.shape(), bytes), (given.layout.shape(), given.bytes()), "{line}");
    }
    Some(call)
}

#[test]
fn lines_with_any_numbers_read_back_or_are_refused() {
    let mut valid = HashMap::new();
    for call in lines(1, 14_000).filter_map(|line| checked(&line)) {
        *valid.entry(call.op().name()).or_insert(0) += 1;
    }
    assert!(
        valid.len() == Op::NAMES.len() && valid.values().all(|&count| count > 150),
        "{valid:?}"
    );
}

#[test]
fn keys_come_in_any_order() {
    let mut rng = Rng::with_seed(2);
    for line in lines(2, 500) {
        let mut words: Vec<_> = line.split(' ').collect();
        rng.shuffle(&mut words[if line.starts_with("pool") { 3 } else { 2 }..]);
        assert_eq!(words.join(" \t").parse::<Call>().ok(), line.parse().ok(), "{line}");
    }
}

#[test]
fn damaged_lines_do_not_panic_or_echo_control_characters() {
    let mut rng = Rng::with_seed(3);
    for line in lines(3, 3_000) {
        let mut characters: Vec<_> = line.chars().collect();
        let at = rng.usize(..characters.len());
        match rng
            .choice("=x,:- 09é\0\u{1b}".chars().collect::<Vec<_>>())
            .filter(|_| rng.u32(..4) > 0)
        {
            Some(character) => characters[at] = character,
            None => characters.truncate(at),
        }
        let line: String = characters.into_iter().collect();
        if checked(&line).is_none() {
            let message = line.parse::<Call>().unwrap_err().to_string();
            assert!(!message.contains(char::is_control), "{message:?}");
        }
    }
}

#[test]
fn defaults_are_left_out() {
    for (given, printed) in [
        (
            "gemm f32 k=50 m=8 n=65536 a=n lda=50 alpha=1 beta=0 batch=1",
            "gemm f32 m=8 n=65536 k=50",
        ),
        ("gemm f64 m=2 n=3 k=4 b=1,4 beta=1", "gemm f64 m=2 n=3 k=4 b=t beta=1"),
        (
            "gemm f32 m=2 n=3 k=4 batch=5 a_batch=8 b_batch=0",
            "gemm f32 m=2 n=3 k=4 batch=5 b_batch=0",
        ),
        ("scal f64 n=64 incx=1 alpha=100.0", "scal f64 n=64 alpha=100"),
        ("copy f16 m=1 n=3 x=0,-1", "copy f16 n=3 incx=-1"),
        (
            "pool f32 max shape=1x256x75x75 kernel=2x2 rounding=caffe",
            "pool f32 max shape=1x256x75x75 kernel=2x2 stride=2x2 pad=0x0 rounding=full layout=nchw",
        ),
    ] {
        assert_eq!(checked(given).unwrap().to_string(), printed);
    }
}

#[test]
fn a_line_means_these_strides() {
    let call: Call =
        "gemm f32 m=2 n=3 k=4 batch=5 lda=6 b=t ldb=7 c=-1,2 c_batch=10".parse().unwrap();
    let Op::Gemm(op) = call.op() else { panic!("{call}") };
    assert_eq!(
        [op.a(), op.b(), op.c()].map(|matrix| matrix.strides()),
        [[12, 6, 1], [21, 1, 7], [10, -1, 2]]
    );
    let call: Call = "pool f32 max shape=2x3x4x6 kernel=2x2 layout=nhwc y=nchw".parse().unwrap();
    let Op::Pool(op) = call.op() else { panic!("{call}") };
    assert_eq!([op.x().strides(), op.y().strides()], [[72, 1, 18, 3], [18, 6, 3, 1]]);
}

#[test]
fn every_nan_is_the_same_scalar() {
    let call = Call::new(Scal::new(VecLayout::new(2, 1).unwrap()), DType::F64).unwrap();
    assert_eq!(
        call.with_alpha(f64::from_bits(u64::MAX)),
        "scal f64 n=2 alpha=nan".parse().unwrap()
    );
}

#[test]
fn refusals_name_the_cause() {
    for (line, cause) in [
        ("", "is not an op"),
        ("gemv f32 m=1", "`gemv` is not an op: a line starts with one of gemm,"),
        ("gemm i32 m=1 n=1 k=1", "gemm: element type: `i32` is not one of f32, f64, f16, bf16"),
        ("gemm f32 m=1 n=1", "gemm: `k=` is missing"),
        ("gemm f32 m=1 n=1 k=1 m=2", "`m` is given twice"),
        ("gemm f32 m=1 n=1 k", "expected key=value, but found `k`"),
        ("gemm f32 m=-1 n=1 k=1", "m: `-1` must not be negative"),
        ("gemm f32 m=1.5 n=1 k=1", "m: `1.5` is not a whole number"),
        ("gemm f32 m=99999999999999999999 n=1 k=1", "is too large"),
        ("gemm f32 m=2 n=2 k=3 lda=2", "lda: 2 is less than the 3 elements of a line"),
        ("gemm f32 m=2 n=2 k=2 a=T", "a: `T` is not n, t, or two strides"),
        ("gemm f32 m=2 n=2 k=2 c=1,1", "gemm: c: the elements of an output must not overlap"),
        ("gemm f32 m=2 n=2 k=2 batch=2 c_batch=0", "must not overlap"),
        ("gemm f32 m=1 n=1 k=1 alpha=1e39", "alpha: `1e39` is too large for f32"),
        ("gemm f32 m=1 n=1 k=1 beta=one", "beta: `one` is not a number"),
        ("gemm f64 m=1 n=1 k=1 b_type=f16", "belong to an f32 product"),
        ("gemm f32 m=1 n=1 k=1 b_type=f64", "or f16 or bf16, not f64"),
        ("scal f32 n=4 beta=1", "unknown key `beta`; this line can have n, m, batch, incx, alpha"),
        ("copy f32 n=4 incy=0", "copy: y: the elements of an output must not overlap"),
        ("pool f32 mean shape=1x1x4 kernel=2", "kind: `mean` is not one of max,"),
        ("pool f32 max shape=1x1x4x4 kernel=2", "the kernel has 1 axes, but the input has 2"),
        ("pool f32 max shape=1x1x4 kernel=5", "there is no output"),
        (
            "pool f32 max shape=1x1x4 kernel=2 rounding=up",
            "rounding: `up` is not one of floor, ceil, full, caffe",
        ),
        ("pool f32 max shape=1x1x4 kernel=2 pad=same", "pad: `same` is not"),
        ("pool f32 avg_exclude_pad shape=1x1x4 kernel=2 indices=i64", "belong to max pooling"),
        ("gemm f32 m=1 n=1 k=48 b_type=q4_0", "k is 48, which is no multiple of the 32 weights"),
        ("softmax f32 m=1 n=1 scale=inf", "the scale is inf, but must be finite"),
        ("layer_norm f32 m=1 n=1 eps=0", "eps is 0.0, but must be from 1e-37"),
        ("activate f32 n=1 activation=tanh", "`tanh` is not one of"),
    ] {
        assert_invalid(line.parse::<Call>(), cause);
    }
}

#[test]
fn a_huge_line_gets_a_short_message() {
    let many_keys: String = (0..100_000).map(|key| format!(" k{key}=1")).collect();
    let axes = "1x".repeat(100_000);
    for line in [
        format!("scal f32{many_keys}"),
        format!("scal f32 n={}", "9".repeat(100_000)),
        format!("pool f32 max shape={axes}1 kernel=1"),
        format!("pool f32 max shape=1x1x1 kernel=1 x={}1", "1,".repeat(100_000)),
    ] {
        let message = line.parse::<Call>().unwrap_err().to_string();
        assert!(message.len() < 200, "{message:.200}");
    }
}

/// The page's examples are the lines in its `text` blocks that start with an op.
#[test]
fn the_documented_lines_are_valid() {
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/op-lines.md"))
            .unwrap();
    let is_example = |line: &&str| {
        line.split(' ').nth(1).is_some_and(|word| ["f32", "f64", "f16", "bf16"].contains(&word))
    };
    let examples: Vec<_> = page.lines().filter(is_example).collect();
    assert!(examples.len() > 15);
    examples.iter().for_each(|line| assert!(checked(line).is_some(), "{line}"));
}
