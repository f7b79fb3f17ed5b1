//! What the backends do to the program around them, and what it does to them.

mod memory;
mod openmp;
mod threads;

use std::ffi::{CStr, CString, c_int};
use std::process::Command;

/// What the process asks of both libraries, which is no count of the engines here.
const AMBIENT: c_int = 3;

/// Runs `body` as the only test of a process of its own.
fn alone(body: impl FnOnce()) {
    const MARK: &str = "VENDORS_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "--exact", std::thread::current().name().unwrap()])
        .envs([MARK, "OMP_NUM_THREADS", "MKL_NUM_THREADS"].map(|name| (name, AMBIENT.to_string())))
        .env("MKL_DYNAMIC", "false")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(report.contains("test result: ok. 1 passed"), "{}", output.status);
}

/// A function of a backend's library, or of its OpenMP runtime once the backend is loaded.
///
/// # Safety
/// `F` must be its type.
unsafe fn function<F>(backend: &str, name: &CStr) -> Option<F> {
    let (root, file) = match backend {
        "mkl" => ("MKLROOT", "libmkl_rt.so"),
        _ => ("DNNLROOT", "libdnnl.so"),
    };
    let path = CString::new(format!("{}/lib/{file}", std::env::var(root).unwrap())).unwrap();
    // SAFETY: the strings are terminated, and `F` is a function pointer.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
        assert!(!library.is_null(), "cannot open {path:?}");
        let addresses =
            [libc::RTLD_DEFAULT, library].map(|scope| libc::dlsym(scope, name.as_ptr()));
        addresses
            .iter()
            .find(|address| !address.is_null())
            .map(|address| std::mem::transmute_copy(address))
    }
}

/// Calls a function that returns a setting.
fn get(backend: &str, getter: &CStr) -> c_int {
    // SAFETY: every getter that is named here has this type.
    unsafe { function::<extern "C" fn() -> c_int>(backend, getter) }.unwrap()()
}

/// Defines a module of two tests, which run `$check` alone with each backend's name.
macro_rules! on_both {
    ($($check:ident),*) => {$(
        mod $check {
            #[test]
            #[ignore = "needs MKL"]
            fn mkl() {
                crate::guest::alone(|| super::$check("mkl"));
            }

            #[test]
            #[ignore = "needs oneDNN"]
            fn onednn() {
                crate::guest::alone(|| super::$check("onednn"));
            }
        }
    )*};
}
use on_both;
