//! Finding the libraries, and choosing a device.

use std::fs;

use polyblas::ErrorKind::BackendUnavailable;
use polyblas::backend::Backend;
use polyblas::cuda::CudaBackend;
use polyblas::{Engine, Result};
use tempfile::TempDir;

use crate::rig::{Rig, assert_fails, calls_of, engine_on, listing_cuda, stand_in};

/// An engine still starts and computes, and one that lists cuda is refused with the reason.
fn is_unavailable(words: &[&str]) -> Result<()> {
    assert_fails(listing_cuda().build(), BackendUnavailable, words);
    let engine = Engine::builder().build()?;
    assert!(engine.unavailable().any(|(name, _)| name == "cuda"));
    assert_eq!(engine.dot(&[1.0f32, 2.0], &[3.0, 4.0])?, 11.0);
    Ok(())
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn one_binary_computes_and_times_on_cuda_12_and_13() {
    for major in [12, 13] {
        Rig::installation(&format!("driver{major} toolkit{major}")).run(|| {
            let engine = listing_cuda().build()?;
            let info = engine.backends().next().unwrap().info();
            assert_eq!(info.version, format!("cuBLAS {major}.0.1, driver for CUDA {major}.0"));
            assert_eq!(info.device, "Stand-in GPU (device 0, sm_90)");
            let mut x = engine.upload(&[1.0f32, 2.0])?;
            // Each queued item takes the stand-in a millisecond, and what came before must not count.
            engine.fill(3.0f32, &mut x)?;
            let mut twice = || (0..2).try_for_each(|_| engine.scal::<f32>(2.0, &mut x));
            assert_eq!(engine.memory().unwrap().time(&mut twice)?.as_micros(), 2000);
            assert_eq!(x.to_vec()?, [12.0, 12.0]);
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs the stand-ins, and a machine without CUDA: ci/cuda runs it"]
fn whatever_is_missing_is_named() {
    let cases = [
        (Rig::installation("nothing"), ["cannot load the NVIDIA driver", "libcuda.so.1"]),
        (
            Rig::installation("driver13"),
            ["libcublas.so.13: cannot open", "libcublas.so.12: cannot open"],
        ),
        (
            Rig::installation("driver12 incomplete12"),
            ["incomplete12/libcublas.so.12", "no function cublasDdot_v2"],
        ),
        (Rig::installation("driver12 unresolved12"), ["undefined symbol", "cublasLtGetVersion"]),
        (
            Rig::installation("driver11 toolkit11"),
            ["the driver is for CUDA 11.0", "CUDA 12.0 or later"],
        ),
        (
            Rig::installation("driver12 toolkit11"),
            ["libcublas.so: cuBLAS 11.0.1 is too old", "12 or 13"],
        ),
        (Rig::installation("driver12 toolkit13"), ["cuBLAS 13 is too new", "driver for CUDA 12.0"]),
        (
            Rig::installation("driver13 toolkit13").devices("64:sm70,64:sm70"),
            ["device 0, device 1: no cuBLAS", "cuBLAS 13 needs a device of sm_75"],
        ),
        (Rig::new().devices(""), ["cuInit", "no device is detected"]),
        (
            Rig::new().devices("64:busy,64:sm52"),
            ["the device is busy", "device 1, sm_52) is too old"],
        ),
        // NVIDIA's link-time stub exports what the real driver does, so no function is found missing in it.
        (Rig::installation("nvidia-driver"), ["cuDriverGetVersion", "CUDA error 34"]),
    ];
    for (rig, words) in cases {
        rig.run(|| is_unavailable(&words));
    }
}

/// A folder that holds only these files of the stand-ins.
fn folder_of(files: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in files.iter().map(|file| stand_in(file)) {
        fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    folder
}

#[test]
#[ignore = "needs the stand-ins, and a machine without CUDA: ci/cuda runs it"]
fn the_cublas_suits_the_driver_the_device_and_its_cublaslt() {
    let stray_lt = folder_of(&["wheel12/libcublasLt.so.12"]);
    let unversioned = folder_of(&["toolkit12/libcublas.so", "toolkit12/libcublasLt.so.12"]);
    let both = || Rig::installation("driver13 toolkit13 toolkit12");
    let holding_the_wheels_lt = |folders| {
        let lt = stand_in("wheel12/libcublasLt.so.12");
        Rig::installation(folders).setting("LD_PRELOAD", lt.to_str().unwrap())
    };
    let cases = [
        (holding_the_wheels_lt("driver12 toolkit12 wheel12"), "12.4.1"),
        (Rig::installation("driver12 wheel12 toolkit12"), "12.4.1"),
        (Rig::installation("driver12 toolkit12 wheel12"), "12.0.1"),
        (Rig::installation("driver13 toolkit12 toolkit13"), "13.0.1"),
        (Rig::installation("driver12 toolkit13 toolkit12"), "12.0.1"),
        (Rig::installation("driver13 wheel12"), "12.4.1"),
        (both().devices("64:sm70"), "12.0.1"),
        (both().devices("64:sm75"), "13.0.1"),
        (both().failing("cublasCreate_v2", 1, 1), "12.0.1"),
        (Rig::installation("driver12 incomplete12 unresolved12 wheel12"), "12.4.1"),
        (Rig::installation(&format!("driver12 {} toolkit12", stray_lt.path().display())), "12.0.1"),
        (Rig::installation(&format!("driver12 {}", unversioned.path().display())), "12.0.1"),
    ];
    for (rig, release) in cases {
        rig.run(|| {
            let engine = listing_cuda().build()?;
            let version = engine.backends().next().unwrap().info().version;
            assert!(version.starts_with(&format!("cuBLAS {release},")), "{version}");
            let x = engine.upload(&[3.0f64, 4.0])?;
            assert_eq!(engine.dot::<f64>(&x, &x)?, 25.0);
            Ok(())
        });
    }
    holding_the_wheels_lt("driver12 toolkit12")
        .run(|| is_unavailable(&["wheel12/libcublasLt.so.12, not to its own cuBLASLt"]));
}

#[test]
#[ignore = "needs the stand-ins, and a machine without CUDA: ci/cuda runs it"]
fn each_device_gets_its_own_choice_of_cublas() {
    Rig::installation("driver13 toolkit13 toolkit12").devices("64:sm70,64").run(|| {
        let [old, new] = [CudaBackend::on_device(0)?, CudaBackend::on_device(1)?];
        assert!(old.info().version.starts_with("cuBLAS 12"));
        assert!(new.info().version.starts_with("cuBLAS 13"));
        Ok(())
    });
    Rig::installation("driver13 toolkit13").devices("900:sm70,64").run(|| {
        assert_eq!(CudaBackend::load()?.ordinal(), 1);
        assert_eq!(CudaBackend::with_most_free_memory()?.ordinal(), 1);
        Ok(())
    });
}

#[test]
#[ignore = "needs the stand-ins, and a machine without CUDA: ci/cuda runs it"]
fn the_driver_is_not_started_without_a_cublas() {
    Rig::installation("driver12").run(|| {
        assert_eq!(calls_of(|| Engine::builder().build().map(drop))?, ["cuDriverGetVersion"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn a_failure_at_any_step_of_loading_leaks_nothing_and_can_be_retried() {
    let steps = "cuInit cuDriverGetVersion cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute \
                 cuDeviceTotalMem_v2 cuDevicePrimaryCtxRetain cuCtxPushCurrent_v2 cuStreamCreate \
                 cuMemPoolCreate cublasCreate_v2 cublasSetStream_v2 cublasSetMathMode";
    for step in steps.split_whitespace() {
        Rig::installation("driver12 wheel12").failing(step, 1, 3).run(|| {
            assert_fails(CudaBackend::load(), BackendUnavailable, &[step.trim_end_matches("_v2")]);
            CudaBackend::load().map(drop)
        });
    }
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn devices_are_chosen_by_ordinal_or_free_memory_and_busy_ones_passed_over() {
    Rig::new().devices("900:busy,20,40,30").run(|| {
        assert_eq!(CudaBackend::load()?.ordinal(), 1);
        assert_eq!(CudaBackend::on_device(3)?.ordinal(), 3);
        assert_fails(CudaBackend::on_device(0), BackendUnavailable, &["device 0", "busy"]);
        for ordinal in [4, 1 << 32, usize::MAX] {
            let words = [&format!("there is no device {ordinal}"), "shows 4"];
            assert_fails(CudaBackend::on_device(ordinal), BackendUnavailable, &words);
        }
        let roomiest = CudaBackend::with_most_free_memory()?;
        assert_eq!(roomiest.ordinal(), 2);
        let _taken = engine_on(roomiest)?.zeros::<f32>(4 << 20)?;
        assert_eq!(CudaBackend::with_most_free_memory()?.ordinal(), 3);
        Ok(())
    });
}
