//! Calls after the program has changed what its threads do.

use std::ffi::{CStr, c_int, c_uint, c_void};

use polyblas::{Engine, Pool};

use super::{function, get, on_both};
use crate::{only, pooled, product};

on_both!(all_is_written_under_any_setting);
#[cfg(target_arch = "x86_64")]
on_both!(every_thread_rounds_as_the_caller);

/// A product for each of oneDNN's two routes, and a pooling.
fn results(engine: &Engine, pools: bool) -> Vec<Vec<f32>> {
    let pool = Pool::max([3, 3]).stride([2, 2]);
    let pooling = pools.then(|| pooled(engine, &pool, [4, 32, 28, 28]).unwrap());
    [product(engine, 96, 1.0), product(engine, 256, 1.0)].into_iter().chain(pooling).collect()
}

/// Calls `body` on each thread of a region of the program's own.
fn in_region<Body: Fn() + Sync>(backend: &str, threads: c_uint, body: Body) {
    type Parallel =
        unsafe extern "C" fn(unsafe extern "C" fn(*const c_void), *const c_void, c_uint, c_uint);
    unsafe extern "C" fn call<Body: Fn()>(body: *const c_void) {
        // SAFETY: this is the closure below, which outlives the region.
        unsafe { (*body.cast::<Body>())() }
    }
    // SAFETY: that is its type, and it returns once every thread is done.
    unsafe {
        let parallel: Parallel = function(backend, c"GOMP_parallel").unwrap();
        parallel(call::<Body>, (&raw const body).cast(), threads, 0);
    }
}

/// One engine does it all, so it has primitives from earlier settings.
fn all_is_written_under_any_setting(backend: &str) {
    let (engine, pools) = (only(backend, 4), backend == "onednn");
    let expected = results(&only("reference", 1), pools);
    let check = |setting: &str| assert!(results(&engine, pools) == expected, "{setting}");
    // SAFETY: each setter that is named here has this type.
    let setter = |name: &CStr| unsafe { function::<extern "C" fn(c_int)>(backend, name) };
    let set = |name: &CStr, value| setter(name).unwrap()(value);
    check("at first");

    for levels in [1, 2] {
        set(c"omp_set_max_active_levels", levels);
        in_region(backend, 2, || check("inside a region"));
        in_region(backend, 1, || check("inside a region of one thread"));
    }
    set(c"omp_set_max_active_levels", 0);
    check("with no active level");
    set(c"omp_set_max_active_levels", 1);

    set(c"omp_set_num_threads", 1);
    set(c"omp_set_dynamic", 1);
    check("with dynamic teams");
    assert_eq!([c"omp_get_dynamic", c"omp_get_max_threads"].map(|name| get(backend, name)), [1, 1]);

    // GNU's runtime has no such mode.
    if let Some(set_library) = setter(c"kmp_set_library") {
        set_library(1);
        check("in serial mode");
    }
}

#[cfg(target_arch = "x86_64")]
fn every_thread_rounds_as_the_caller(backend: &str) {
    use polyblas::{MatMut, MatRef};
    unsafe extern "C" {
        fn fesetround(mode: c_int) -> c_int;
    }
    const TO_NEAREST: c_int = 0;
    const UPWARD: c_int = 0x800;
    const N: usize = 256;

    // Each sum is 1 + 2⁻⁶⁰.
    let (mut a, b) = (vec![0.0; N * N], vec![1.0f32; N * N]);
    a.chunks_mut(N).for_each(|row| row[..2].copy_from_slice(&[1.0, 0.5f32.powi(60)]));
    let [a, b] = [&a, &b].map(|factor| MatRef::row_major(factor, N, N).unwrap());
    let engine = only(backend, 2);
    for (mode, sum) in [(TO_NEAREST, 1.0), (UPWARD, 1.0 + f32::EPSILON), (TO_NEAREST, 1.0)] {
        let mut c = vec![0.0; N * N];
        // SAFETY: only the library computes while the mode is changed.
        unsafe {
            assert_eq!(fesetround(mode), 0);
            engine.gemm(1.0, a, b, 0.0, MatMut::row_major(&mut c, N, N).unwrap()).unwrap();
            fesetround(TO_NEAREST);
        }
        assert_eq!(c.iter().filter(|&&value| value != sum).count(), 0, "in mode {mode}");
    }
}
