//! The backend against a real oneDNN. `ci/vendors` installs one and runs these.

use std::num::NonZeroUsize;

use polyblas_backend::{
    Activation, Backend, Call, ChannelOrder, ConvGeometry, DType, Decline, ErrorKind, Features,
    Layout, MatOrder, Op, PoolAxis, PoolGeometry, PoolKind, Rounding,
};
use polyblas_conformance::Suite;
use polyblas_onednn::OneDnnBackend;

fn load() -> OneDnnBackend {
    OneDnnBackend::load(NonZeroUsize::new(2).unwrap()).unwrap()
}

/// Whether each window is of a usual size and has a real element, and only those overhang that ceil adds to a max
/// or to an average of real elements.
fn has_plain_windows(geometry: &PoolGeometry) -> bool {
    let may_overhang =
        geometry.rounding() == Rounding::Ceil && geometry.kind() != PoolKind::AvgIncludePad;
    let is_plain = |axis: &PoolAxis| {
        !axis.is_adaptive
            && axis.kernel <= 16.min(4 * axis.input)
            && axis.dilation <= axis.input
            && (0..axis.output).all(|window| {
                axis.taps(window).count > 0
                    && (may_overhang || axis.padded_taps(window) == axis.kernel)
            })
    };
    geometry.axes().iter().all(is_plain)
}

/// What it runs on every CPU.
fn is_supported(call: &Call) -> bool {
    let operands = call.operands();
    let is_dense = |order| operands.iter().all(|operand| operand.layout.is_dense(order));
    let is_plain = |geometry| {
        (is_dense(ChannelOrder::First) || is_dense(ChannelOrder::Last))
            && has_plain_windows(geometry)
    };
    let has_dense_rows = is_dense(ChannelOrder::First);
    let is_convolved = |geometry: &ConvGeometry, activation| {
        let is_usual = |axis: &PoolAxis| {
            axis.kernel <= axis.input.min(7)
                && axis.stride <= 2
                && axis.dilation == 1
                && axis.pad_lo.max(axis.pad_hi) <= axis.kernel / 2
        };
        has_dense_rows
            && activation == Activation::Identity
            && operands.iter().all(|operand| !operand.layout.is_empty())
            && geometry.axes().iter().all(is_usual)
    };
    operands.iter().all(|operand| operand.dtype == DType::F32 && operand.layout.span() < 1 << 28)
        && match call.op() {
            Op::Gemm(op) => {
                !matches!(
                    op.activation(),
                    Activation::Gelu | Activation::GeluTanh | Activation::Silu
                ) && [op.a(), op.b(), op.c()].iter().all(|matrix| {
                    matrix
                        .leading_dimension(MatOrder::RowMajor)
                        .or(matrix.leading_dimension(MatOrder::ColMajor))
                        .is_some()
                })
            }
            Op::Pool(op) => is_plain(op.geometry()),
            Op::PoolBackward(op) => is_plain(op.geometry()),
            Op::Conv(op) => is_convolved(op.geometry(), op.activation()),
            Op::ConvBackwardData(op) => is_convolved(op.geometry(), op.activation()),
            Op::ConvBackwardWeights(op) => is_convolved(op.geometry(), Activation::Identity),
            Op::Softmax(op) => {
                has_dense_rows
                    && op.x().is_some()
                    && op.scale() == 1.0
                    && !op.is_causal()
                    && op.mask().is_none()
            }
            Op::Norm(op) => has_dense_rows && op.x().is_some(),
            _ => false,
        }
}

#[test]
#[ignore = "needs oneDNN"]
fn it_keeps_the_contract() {
    Suite::new().must_accept(is_supported).run(&load()).assert_passed();
}

/// Around the limits of what it accepts, and the 256 taps at which its workspace grows from bytes to words.
#[test]
#[ignore = "needs oneDNN"]
fn windows_at_its_limits_are_right() {
    let problems = [
        "shape=1x9x300 kernel=255 stride=20",
        "shape=1x9x300 kernel=256 stride=20",
        "shape=1x9x64 kernel=256 stride=9 pad=200:250",
        "shape=1x9x20x20 kernel=16x16 stride=2x2",
        "shape=1x9x20x20 kernel=16x17 stride=2x2",
        "shape=1x3x128x128 kernel=global",
        "shape=1x9x1x1 kernel=4x4 stride=1x1 pad=3x3",
        "shape=1x9x5x40 kernel=3x31 stride=1x1 pad=2x30",
        "shape=1x9x3x4 kernel=2x3 stride=1x1 dilation=3x4 pad=3x8",
        "shape=1x9x3x4 kernel=2x1 stride=5000000000x1 dilation=1x5000000000",
        "shape=1x9x3x4x5 kernel=3x3x3 stride=2x2x2 pad=2x2x2",
    ];
    let mut calls = Vec::new();
    for op in ["pool", "pool_backward"] {
        for kind in ["max", "avg_include_pad", "avg_exclude_pad"] {
            for layout in ["nchw", "nhwc"] {
                calls.extend(problems.map(|problem| {
                    format!("{op} f32 {kind} {problem} layout={layout}").parse().unwrap()
                }));
            }
        }
    }
    Suite::of_calls(calls).must_accept(|_| true).run(&load()).assert_passed();
}

/// Small single products have a route of their own, so these are just too large for it, or batched.
#[test]
#[ignore = "needs oneDNN"]
fn products_that_take_a_primitive_are_right() {
    let mut calls = Vec::new();
    for shape in
        ["m=129 n=127 k=65", "m=1 n=2050 k=520", "m=1031 n=1 k=1021", "m=7 n=9 k=5 batch=3"]
    {
        for options in ["", "a=t alpha=-0.3", "b=t beta=1", "a=t b=t alpha=2 beta=-0.5"] {
            calls.push(format!("gemm f32 {shape} {options}").parse().unwrap());
        }
    }
    Suite::of_calls(calls).must_accept(|_| true).run(&load()).assert_passed();
}

/// Whatever a processor accepts of these must be right.
#[test]
#[ignore = "needs oneDNN"]
fn half_precision_faults_of_some_processors_are_declined() {
    let lines = [
        "pool bf16 max shape=1x17x5x4 kernel=2x2",
        "pool_backward bf16 max shape=1x1x6x64 kernel=6x64",
        "gemm bf16 m=4 n=9 k=3 b=t ldc=16 alpha=-0.3",
        "gemm bf16 m=80 n=64 k=70",
        "gemm f32 m=4 n=9 k=3 b=t ldc=16 alpha=-0.3",
    ];
    Suite::of_calls(lines.map(|line| line.parse().unwrap())).run(&load()).assert_passed();
}

/// Its kernel would run without the workspace that a max needs.
#[test]
#[ignore = "needs oneDNN"]
fn indices_are_declined_even_when_it_is_asked_directly() {
    let call: Call = "pool_backward f32 max shape=1x8x8 kernel=2 indices=i64".parse().unwrap();
    let Op::PoolBackward(op) = call.op() else { unreachable!() };
    assert_eq!(
        load().f32().unwrap().pool_backward(op).err(),
        Some(Decline::Features(Features::INDICES))
    );
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn another_library_is_an_error() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap();
    let error = OneDnnBackend::load_from(libc, NonZeroUsize::MIN).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BackendUnavailable);
    assert!(error.to_string().contains("libc.so.6: it has no function dnnl_version"), "{error}");
}
