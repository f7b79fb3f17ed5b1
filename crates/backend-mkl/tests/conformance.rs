//! The backend against a real MKL. `ci/vendors` installs one and runs these.

use std::num::NonZeroUsize;

use polyblas_backend::{
    Activation, Backend, Call, DType, Decline, ErrorKind, Features, MatLayout, MatOrder, Op,
};
use polyblas_conformance::Suite;
use polyblas_mkl::MklBackend;

const THREADS: NonZeroUsize = NonZeroUsize::new(2).unwrap();

fn is_blas_matrix(layout: &MatLayout) -> bool {
    [MatOrder::RowMajor, MatOrder::ColMajor]
        .iter()
        .any(|&order| layout.leading_dimension(order).is_some())
}

fn is_supported(call: &Call) -> bool {
    let strides_fit = call.operands().iter().all(|operand| {
        operand.layout.strides().iter().all(|stride| stride.unsigned_abs() < 1 << 31)
    });
    strides_fit
        && match call.op() {
            Op::Gemm(op) => {
                op.a_type().or(op.b_type()).is_none()
                    && !matches!(
                        op.activation(),
                        Activation::Gelu | Activation::GeluTanh | Activation::Silu
                    )
                    && [op.a(), op.b(), op.c()].into_iter().all(is_blas_matrix)
            }
            Op::Copy(_) | Op::Scal(_) | Op::Fill(_) | Op::Axpy(_) | Op::Dot(_) => {
                matches!(call.dtype(), DType::F32 | DType::F64)
            }
            _ => false,
        }
}

#[test]
#[ignore = "needs MKL"]
fn it_keeps_the_contract() {
    let backend = MklBackend::load(THREADS).unwrap();
    Suite::new().must_accept(is_supported).run(&backend).assert_passed();
}

/// MKL's small kernels take an alpha of NaN for 1.
#[test]
#[ignore = "needs MKL"]
fn nan_scalars_give_nan() {
    let lines = [
        "gemm f32 m=7 n=19 k=5 alpha=nan",
        "gemm f64 m=4 n=4 k=4 batch=3 beta=nan",
        "gemm f16 m=7 n=19 k=5 alpha=nan activation=relu",
        "scal f32 n=33 incx=-2 alpha=nan",
        "axpy f64 m=3 n=33 alpha=nan",
    ];
    let (calls, backend) =
        (lines.map(|line| line.parse().unwrap()), MklBackend::load(THREADS).unwrap());
    Suite::of_calls(calls).must_accept(|_| true).run(&backend).assert_passed();
}

/// Its kernel would read twice the bytes that B has.
#[test]
#[ignore = "needs MKL"]
fn half_factors_are_declined_even_when_it_is_asked_directly() {
    let backend = MklBackend::load(THREADS).unwrap();
    let call: Call = "gemm f32 m=8 n=8 k=8 b_type=f16".parse().unwrap();
    let Op::Gemm(op) = call.op() else { unreachable!() };
    assert_eq!(
        backend.f32().unwrap().gemm(op).err(),
        Some(Decline::Features(Features::HALF_FACTORS))
    );
}

#[test]
#[ignore = "needs MKL"]
fn a_path_may_be_the_prefix_the_folder_or_the_file() {
    let prefix = std::env::var("MKLROOT").unwrap();
    for rest in ["", "/lib", "/lib/libmkl_rt.so"] {
        let info = MklBackend::load_from(format!("{prefix}{rest}"), THREADS).unwrap().info();
        assert_eq!(info.threads, Some(THREADS));
    }
}

#[test]
fn a_file_that_is_no_library_is_an_error() {
    let error = MklBackend::load_from("Cargo.toml", THREADS).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BackendUnavailable);
    assert!(error.to_string().contains("Cargo.toml"), "{error}");
}
