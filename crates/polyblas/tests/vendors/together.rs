//! Both libraries at once, from many threads.

use std::sync::Barrier;

use polyblas::Pool;

use crate::{only, pooled, product};

/// Two OpenMP runtimes in one process have made threaded MKL add a product to C twice, with no other sign.
#[test]
#[ignore = "needs MKL and oneDNN"]
fn simultaneous_threaded_calls_are_exact() {
    const CALLERS: usize = 4;
    let (pool, shape) = (Pool::max([3, 3]).stride([2, 2]).pad([1, 1]), [2, 32, 28, 28]);
    let [reference, onednn, mkl] = ["reference", "onednn", "mkl"].map(|name| only(name, 2));
    let expected = [1.0, -0.5].map(|beta| (beta, product(&reference, 200, beta)));
    let expected_pool = pooled(&reference, &pool, shape).unwrap();

    let start = Barrier::new(CALLERS);
    std::thread::scope(|scope| {
        for _ in 0..CALLERS {
            scope.spawn(|| {
                start.wait();
                for (beta, expected) in expected.iter().cycle().take(6) {
                    assert!(product(&mkl, 200, *beta) == *expected, "mkl, beta = {beta}");
                    assert!(product(&onednn, 200, *beta) == *expected, "onednn, beta = {beta}");
                    assert!(pooled(&onednn, &pool, shape).unwrap() == expected_pool);
                }
            });
        }
    });
}

/// More primitives than the cache holds, so that callers evict what others are running.
#[test]
#[ignore = "needs oneDNN"]
fn evicted_primitives_stay_right() {
    let (reference, onednn, pool) = (only("reference", 1), only("onednn", 1), Pool::max([1, 64]));
    std::thread::scope(|scope| {
        for caller in 0..3 {
            let (reference, onednn) = (&reference, &onednn);
            scope.spawn(move || {
                for step in 0..300 {
                    let shape = [1, 3, 1, 64 + (step + 100 * caller) % 300];
                    assert_eq!(
                        pooled(onednn, &pool, shape).unwrap(),
                        pooled(reference, &pool, shape).unwrap()
                    );
                }
            });
        }
    });
}
