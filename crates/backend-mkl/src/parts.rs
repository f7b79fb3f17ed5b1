//! The files behind `mkl_rt`. It only dispatches: its first calls load these, and end the process if one is missing.

use std::env::consts::DLL_PREFIX;
use std::path::{Path, PathBuf};

use polyblas_vendor::SharedLibrary;

/// Checks the folder of `mkl_rt`, and that of its target if it is a link.
pub(crate) fn require_beside(mkl_rt: &Path) -> Result<(), String> {
    let paths = [Some(mkl_rt.to_owned()), mkl_rt.canonicalize().ok()];
    let listings = paths.iter().flatten().filter_map(|path| path.parent()?.read_dir().ok());
    let files: Vec<PathBuf> = listings.flatten().flatten().map(|entry| entry.path()).collect();
    // A folder that cannot be listed says nothing.
    if files.is_empty() {
        return Ok(());
    }
    let is_there = |part: &&str| {
        let start = format!("{DLL_PREFIX}{part}.");
        let mut candidates = files.iter().filter(|file| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with(&start) && !name.ends_with(".a") && file.is_file()
        });
        match *part {
            // It may be on the system's paths instead. Older releases look only there, unless it is loaded already.
            "tbb" => candidates
                .chain([&"libtbb.so.12".into()])
                .any(|file| SharedLibrary::open(file).is_ok()),
            _ => candidates.next().is_some(),
        }
    };
    match needed().iter().find(|choices| !choices.iter().any(is_there)) {
        Some(choices) => Err(format!("its folder has no {}", choices.join(" or "))),
        None => Ok(()),
    }
}

/// Each part, as the files that would do for it.
#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn needed() -> Vec<Vec<&'static str>> {
    vec![vec!["mkl_core"]]
}

/// Each part, as the files that would do for it.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn needed() -> Vec<Vec<&'static str>> {
    let setting = |name| std::env::var(name).unwrap_or_default();
    let is_loaded = |name: &std::ffi::CStr| {
        // SAFETY: the name is terminated, and with this flag no library is loaded, so no initialiser runs.
        !unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null()
    };
    let threading = match setting("MKL_THREADING_LAYER").as_str() {
        "SEQUENTIAL" | "sequential" => "mkl_sequential",
        "TBB" | "tbb" => "mkl_tbb_thread",
        "GNU" | "gnu" => "mkl_gnu_thread",
        "INTEL" | "intel" => "mkl_intel_thread",
        // Left to choose, MKL joins a GNU runtime that is there already.
        _ if is_loaded(c"libgomp.so.1") => "mkl_gnu_thread",
        _ => "mkl_intel_thread",
    };
    let interface = setting("MKL_INTERFACE_LAYER").to_uppercase();
    let interface = match (interface.contains("GNU"), interface.contains("ILP64")) {
        (false, false) => "mkl_intel_lp64",
        (false, true) => "mkl_intel_ilp64",
        (true, false) => "mkl_gf_lp64",
        (true, true) => "mkl_gf_ilp64",
    };
    let mut parts = vec![vec!["mkl_core"], vec![threading], vec![interface], kernels()];
    parts.extend((threading == "mkl_tbb_thread").then(|| vec!["tbb"]));
    parts
}

/// MKL has tuned kernels for Intel's processors, and takes `mkl_def` without them and on all others.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn kernels() -> Vec<&'static str> {
    #[allow(unused_unsafe, reason = "newer compilers know that it is safe")]
    // SAFETY: every x86-64 processor has CPUID.
    let is_intel = unsafe { std::arch::x86_64::__cpuid(0) }.ebx.to_le_bytes() == *b"Genu";
    let is_capped = std::env::var_os("MKL_ENABLE_INSTRUCTIONS").is_some();
    if !is_intel || is_capped || !is_x86_feature_detected!("avx2") {
        vec!["mkl_def"]
    } else if is_x86_feature_detected!("avx512vl") {
        vec!["mkl_avx512", "mkl_def"]
    } else {
        vec!["mkl_avx2", "mkl_def"]
    }
}
