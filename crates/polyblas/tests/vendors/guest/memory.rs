//! What oneDNN holds after many distinct shapes.

use std::ffi::c_int;

use polyblas::{MatMut, MatRef};

use super::{alone, function};
use crate::only;

fn resident_megabytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() / 1024
}

/// The megabytes that `count` distinct products add, each with `depth` more than a small k.
fn growth(count: usize, depth: usize) -> usize {
    let (engine, ones) = (only("onednn", 1), vec![1.0f32; 130 * (40 + depth)]);
    let (mut c, before) = (vec![0.0; 130 * 46], resident_megabytes());
    for at in 0..count {
        let (m, n, k) = (81 + at % 50, 27 + at / 50 % 20, 40 + depth - at / 1000);
        let [a, b] = [(m, k), (k, n)]
            .map(|(rows, cols)| MatRef::row_major(&ones[..rows * cols], rows, cols).unwrap());
        engine.gemm(1.0, a, b, 0.0, MatMut::row_major(&mut c[..m * n], m, n).unwrap()).unwrap();
        assert_eq!([c[0], c[m * n - 1]], [k as f32; 2]);
    }
    let growth = resident_megabytes().saturating_sub(before);
    println!("{count} products hold {growth} MB");
    growth
}

#[test]
#[ignore = "needs oneDNN"]
#[cfg(target_arch = "x86_64")]
fn small_products_keep_next_to_nothing() {
    alone(|| assert!(growth(12_000, 0) < 8));
}

#[test]
#[ignore = "needs oneDNN"]
fn primitives_stay_within_their_budget_and_the_program_keeps_its_cache_size() {
    alone(|| {
        // SAFETY: these are their types in `dnnl.h`.
        let (set, get) = unsafe {
            (
                function::<extern "C" fn(c_int) -> c_int>(
                    "onednn",
                    c"dnnl_set_primitive_cache_capacity",
                ),
                function::<extern "C" fn(&mut c_int) -> c_int>(
                    "onednn",
                    c"dnnl_get_primitive_cache_capacity",
                ),
            )
        };
        let mut capacity = 0;
        set.unwrap()(5000);
        // 64 MB in each cache, and room for the allocator.
        assert!(growth(1200, 500) < 192);
        get.unwrap()(&mut capacity);
        assert_eq!(capacity, 5000);
    });
}
