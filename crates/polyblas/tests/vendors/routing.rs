//! Who runs what.

use polyblas::{Engine, ErrorKind, Pool, Rounding};

use crate::{only, pooled};

const NO_FULL: &str = "onednn declined: oneDNN has no \"full\" rounding";

/// The third pooling layer of SSD-VGG16.
#[test]
#[ignore = "needs oneDNN"]
fn full_rounding_falls_back_and_says_why() {
    let (pool, shape) = (Pool::max([2, 2]).rounding(Rounding::Full), [1, 256, 75, 75]);
    let engine = Engine::builder().backends(["onednn"]).build().unwrap();
    let line = "pool f32 max shape=1x256x75x75 kernel=2x2 stride=2x2 rounding=full";
    let explanation = engine.explain(&line.parse().unwrap());
    let verdicts: Vec<_> =
        explanation.verdicts().map(|(name, verdict)| format!("{name} {verdict}")).collect();
    assert!(verdicts[0].starts_with(NO_FULL), "{explanation}");
    assert_eq!(verdicts[1..], ["reference runs it"]);

    let y = pooled(&engine, &pool, shape).unwrap();
    assert_eq!(y.len(), 256 * 38 * 38);
    // Here ceil has the same windows, and oneDNN runs that itself.
    assert!(y == pooled(&only("onednn", 2), &pool.rounding(Rounding::Ceil), shape).unwrap());

    let denied = pooled(&only("onednn", 2), &pool, shape).unwrap_err();
    assert_eq!(denied.kind(), ErrorKind::Unsupported);
    assert!(denied.to_string().contains(NO_FULL), "{denied}");
}

#[test]
#[ignore = "needs MKL and oneDNN"]
fn with_no_list_only_large_products_on_intel_leave_the_rust_backend() {
    let engine = Engine::builder().build().unwrap();
    let is_intel = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains("GenuineIntel");
    let large = if is_intel { "mkl" } else { "rust" };
    for (line, backend) in [
        ("gemm f32 m=900 n=900 k=900", large),
        ("gemm f64 m=900 n=900 k=900 b=t beta=1", large),
        ("gemm f32 m=8 n=8 k=8", "rust"),
        ("gemm f32 m=900 n=900 k=900 a=-900,1", "rust"),
        ("gemm f32 m=900 n=900 k=900 b=packed", "rust"),
        ("scal f32 n=64", "rust"),
        ("copy f32 m=2048 n=2048 x=t", "rust"),
        ("pool f32 avg_exclude_pad shape=1x64x56x56 kernel=2x2 layout=nhwc", "rust"),
    ] {
        let explanation = engine.explain(&line.parse().unwrap());
        assert_eq!(explanation.backend(), Some(backend), "{explanation}");
        assert!(!explanation.is_fallback() && explanation.reason().is_some(), "{explanation}");
    }
}

#[test]
#[ignore = "needs MKL and oneDNN"]
fn a_product_in_pieces_overwrites_an_uninitialised_output() -> polyblas::Result<()> {
    use polyblas::{GemmOptions, TensorMut, TensorRef, Uninit};

    let ones = [1.0f32; 1600];
    let (a, b) = (TensorRef::dense(&ones, [4, 1, 10, 40])?, TensorRef::dense(&ones, [4, 40, 10])?);
    for backend in ["mkl", "onednn"] {
        let mut memory = [std::mem::MaybeUninit::new(f32::NAN); 1600];
        let mut output = Uninit::slice(&mut memory);
        let c = TensorMut::dense(&mut output, [4, 4, 10, 10])?;
        only(backend, 2).tensor_gemm(1.0, a, b, 0.0, c, GemmOptions::new())?;
        assert!(format!("{output:?}").contains("Overwritten"), "{backend}");
        assert_eq!(output.finish(), [40.0; 1600]);
    }
    Ok(())
}
