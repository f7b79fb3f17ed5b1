//! The reference backend runs everything, and the oracle judges it like any other.

use polyblas_backend::{MatMut, MatRef, VecMut};
use polyblas_conformance::{Level, Suite, Vectors};

use crate::{REFERENCE, call};

#[test]
fn it_passes_the_light_level() {
    let suite = Suite::new().level(Level::Light).must_accept(|_| true);
    suite.run(REFERENCE).assert_passed();
}

#[test]
#[ignore = "slow on plain loops; ci/conformance runs it"]
fn it_passes_the_full_level() {
    Suite::new().must_accept(|_| true).run(REFERENCE).assert_passed();
}

#[test]
#[ignore = "slow on plain loops; ci/conformance runs it"]
fn it_reproduces_every_vector_in_every_type() {
    let files = [
        (include_str!("../../vectors/pool-pytorch.jsonl"), 250),
        (include_str!("../../vectors/pool-mxnet.jsonl"), 200),
        (include_str!("../../vectors/conv-pytorch.jsonl"), 60),
        (include_str!("../../vectors/adaptive-pytorch.jsonl"), 40),
    ];
    for (text, count) in files {
        let vectors = Vectors::read(text.as_bytes()).unwrap();
        assert_eq!(vectors.count(), count);
        Suite::of_vectors(vectors).must_accept(|_| true).run(REFERENCE).assert_passed();
    }
}

/// These reach no kernel, or only a simpler one, so the suite leaves most of them out.
#[test]
fn empty_and_lowered_calls_are_right() {
    let lines = [
        "gemm f32 m=0 n=3 k=2",
        "gemm f16 m=3 n=3 k=2 batch=0",
        "gemm f32 m=1000000000 n=0 k=1000000000 a=0,0",
        "gemm f32 m=3 n=20 k=0 b=packed beta=2",
        "gemm f64 m=3 n=2 k=2 alpha=0 beta=1",
        "gemm f64 m=3 n=2 k=0 alpha=inf beta=2",
        "tensor_gemm f32 m=2 n=3 k=2 batch=2x0x3 beta=1",
        "tensor_gemm f32 m=2 n=0 k=2 batch=2x3",
        "tensor_copy f16 shape=2x0x3x4 x_type=f64",
        "copy f32 n=0",
        "axpy f32 n=9 alpha=0",
        "dot f32 n=0",
        "stats bf16 m=0 n=4",
        "pool f32 max shape=0x3x4x4 kernel=2x2 indices=i32",
        "pool f32 max shape=0x1x1000000000000 kernel=global",
        "pool_backward f32 max shape=2x0x4x4 kernel=2x2 indices=i64",
        "pool f32 max shape=0x3x4 adaptive=3",
        "activate f32 m=3 n=0 activation=gelu",
        "conv f32 shape=0x4x5x5 filters=2 kernel=3x3 bias=per_filter beta=1",
        "conv_transpose f16 shape=0x4x5 filters=2 kernel=3 w=packed",
        "conv_backward_data f64 shape=0x4x1000000000000 filters=2 kernel=3",
        "conv_backward_weights f32 shape=0x2x3x3x3 filters=2 kernel=2x2x2 dw=-200,70,25,7,2",
    ];
    Suite::of_calls(lines.map(call)).run(REFERENCE).assert_passed();
}

#[test]
fn extreme_scalars_are_no_false_failure() {
    let lines = [
        "alpha=inf",
        "alpha=1e38",
        "alpha=1e-44",
        "beta=inf",
        "beta=1e38 activation=relu",
        "alpha=nan activation=relu",
    ];
    let products = lines.map(|scalars| call(&format!("gemm f32 m=9 n=9 k=5 {scalars}")));
    let others = [
        "axpy f32 n=99 alpha=3e38",
        "axpy f16 n=99 alpha=inf",
        "scal f16 n=99 alpha=1e-7",
        "gemm f64 m=9 n=9 k=5 alpha=1e308",
    ];
    Suite::of_calls(products.into_iter().chain(others.map(call))).run(REFERENCE).assert_passed();
}

/// These reported faults never reach a backend: no view can be made.
#[test]
fn views_past_the_end_of_a_buffer_are_refused() {
    let (m, n, k) = (300, 100, 200);
    let (a, b, mut c) = (vec![0f32; m * k], vec![0f32; k * n], vec![0f32; m * n]);
    let errors = [
        MatRef::<f32>::strided(&a, 0, [m, k], [300, 1]).unwrap_err(),
        MatRef::<f32>::strided(&b, 0, [k, n], [200, 1]).unwrap_err(),
        MatMut::<f32>::strided(&mut c, 0, [m, n], [300, 1]).unwrap_err(),
        VecMut::<f32>::strided(&mut c[..1024], 1024, 1024, 1).unwrap_err(),
    ];
    for error in errors {
        assert!(error.to_string().contains("buffer too short"), "{error}");
    }
}
