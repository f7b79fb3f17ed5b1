use polyblas_backend::{Element, ErrorKind, Job, Operation, Result, Runner};
use polyblas_conformance::{Verdict, Workload};

use crate::{REFERENCE, call};

/// Returns at once, and writes nothing.
struct Idle;

impl Runner for Idle {
    fn run<O: Operation, T: Element>(&self, _: &mut Job<'_, O, T>) -> Result<O::Output<T>> {
        Ok(Default::default())
    }
}

#[test]
fn every_op_is_right_on_the_reference_after_timing_and_wrong_when_skipped() {
    for line in [
        "gemm f32 m=33 n=70 k=300 b=t beta=0.5 alpha=-0.3",
        "gemm f16 m=5 n=7 k=3000 batch=2 c=t ldc=9",
        "gemm f32 m=5 n=37 k=9 b=packed b_type=bf16 bias=per_column activation=relu",
        "gemm f64 m=3 n=3 k=0 beta=2",
        "gemm f32 m=3 n=2 k=2 lda=2147483653 ldc=2147483651",
        "copy bf16 m=200 n=300 x=t y=-301,1",
        "scal f32 n=70000 alpha=0.99",
        "fill f64 n=9 incx=-2 value=3",
        "axpy f16 n=100 alpha=0.1",
        "dot f32 n=100000 incx=-1",
        "stats f64 m=30 n=50 x=0,2",
        "pool f32 max shape=2x3x9x9 kernel=2x2 rounding=full indices=i32",
        "pool f16 avg_include_pad shape=2x3x9 kernel=3 stride=2 pad=1 rounding=ceil layout=nwc",
        "pool_backward f32 max shape=1x2x5x6x7 kernel=2x3x2 stride=1x2x1 dilation=2x1x2",
        "pool_backward f32 max shape=2x3x9x9 kernel=3x3 stride=2x2 pad=1x1 indices=i64",
        "pool_backward f64 avg_exclude_pad shape=2x3x9x9 kernel=3x3 stride=2x2 pad=1x1",
        "pool_backward f32 max shape=2x3x9x4 adaptive=4x7 indices=i32",
        "activate bf16 n=300 activation=gelu in_place=true",
        "conv f32 shape=2x4x9x9 filters=6 groups=2 kernel=3x3 w=packed beta=1 activation=silu",
        "conv f32 shape=1x4x9x9 filters=6 kernel=3x3 pad=1x1 precision=fast",
        "conv_transpose f16 shape=1x4x5 filters=3 kernel=3 stride=2 output_pad=1 bias=per_filter",
        "conv_backward_data f64 shape=1x2x4x5x6 filters=3 kernel=2x2x2 layout=ndhwc",
        "conv_backward_weights f32 shape=3x2x30x30 filters=2 kernel=2x2",
    ] {
        let mut workload = Workload::new(&call(line), None).unwrap();
        workload.time(&REFERENCE, 2).unwrap();
        let verdict = workload.check(&REFERENCE).unwrap();
        assert!(
            matches!(verdict, Verdict::Right { compared, total } if compared == total),
            "{line}: {verdict:?}"
        );
        assert!(matches!(workload.check(&Idle).unwrap(), Verdict::Wrong(_)), "{line}");
    }
}

#[test]
fn a_large_product_is_sampled() {
    let mut workload = Workload::new(&call("gemm f32 m=1100 n=1000 k=2"), None).unwrap();
    let verdict = workload.check(&REFERENCE).unwrap();
    assert!(
        matches!(verdict, Verdict::Right { compared: 100_000..1_100_000, total: 1_100_000 }),
        "{verdict:?}"
    );
}

#[test]
fn costs_saturate_and_too_large_operands_are_an_error() {
    let broadcast = call("gemm f32 m=1048576 n=1024 k=1099511627776 a=0,0 b=0,0");
    assert_eq!(Workload::arithmetic(&broadcast), u64::MAX);
    assert_eq!(Workload::bytes(&broadcast), (4 << 30) + 8);
    for line in ["copy f64 n=4611686018427387904", "copy f64 n=2 incx=4611686018427387904"] {
        assert_eq!(Workload::bytes(&call(line)), u64::MAX);
        assert_eq!(Workload::new(&call(line), None).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}

#[test]
fn the_oracle_finishes_on_enormous_broadcast_operands() {
    let verdict = |line| Workload::new(&call(line), None).unwrap().check(&Idle).unwrap();
    for line in [
        "dot f64 n=1152921504606846976 incx=0 incy=0",
        "stats f32 m=1099511627776 n=100 x=0,1",
        "gemm f64 m=9 n=9 k=1099511627776 a=1,0 b=0,1 beta=1",
    ] {
        assert!(matches!(verdict(line), Verdict::Wrong(_)), "{line}");
    }
    assert_eq!(verdict("stats f32 m=1000000 n=1000000 x=1,1"), Verdict::Unchecked);
}
