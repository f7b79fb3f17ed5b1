//! The batched gemms against one gemm after another.

use std::ptr::null;

use polyblas_blas::*;

use crate::{COL, PLAIN, ROW, TRANS, assert_reported};

fn values() -> [f32; 200] {
    std::array::from_fn(|index| (index * index % 17) as f32 - 8.0)
}

#[test]
fn a_strided_batch_may_broadcast_run_backward_or_add_into_one_c() {
    for [to_a, to_b, to_c] in [[8, 12, 6], [0, 13, 7], [-8, 0, -6], [8, 12, 0], [1, 1, 2]] {
        for size in [0, 1, 4] {
            let (input, mut c, mut expected) = (values(), values(), values());
            let (x, out) = (input.as_ptr().wrapping_add(100), c.as_mut_ptr().wrapping_add(100));
            for index in 0..size {
                let [a, b, c] = [to_a, to_b, to_c].map(|stride| (100 + stride * index) as usize);
                let (a, b, c) =
                    (input[a..].as_ptr(), input[b..].as_ptr(), expected[c..].as_mut_ptr());
                unsafe { cblas_sgemm(ROW, PLAIN, TRANS, 2, 3, 4, 2.0, a, 4, b, 4, -1.0, c, 3) };
            }
            unsafe {
                cblas_sgemm_batch_strided(
                    ROW, PLAIN, TRANS, 2, 3, 4, 2.0, x, 4, to_a, x, 4, to_b, -1.0, out, 3, to_c,
                    size,
                );
            }
            assert_eq!(c, expected, "{to_a} {to_b} {to_c} {size}");
        }
    }
}

#[test]
fn groups_have_their_own_arguments_and_matrices_anywhere() {
    // Evenly spaced for three products, and then not. The second group is empty.
    let places =
        [[0, 5, 0], [9, 5, 10], [18, 5, 20], [27, 6, 30], [3, 50, 90], [70, 1, 60], [2, 2, 140]];
    let (groups, sizes) = ([0, 0, 0, 0, 0, 2, 2], [5, 0, 2]);
    let (trans_a, trans_b) = (b"NTT".map(|letter| letter as _), b"TNN".map(|letter| letter as _));
    let (m, n, k) = ([2, 9, 3], [3, 9, 1], [4, 9, 2]);
    let (lda, ldb, ldc) = ([2, 9, 5], [4, 9, 2], [3, 9, 3]);
    let (alpha, beta) = ([2.0, 9.0, -1.0], [1.0, 9.0, 0.0]);
    let (input, mut c, mut expected) = (values(), values(), values());
    for ([a, b, c], g) in places.into_iter().zip(groups) {
        let (a, b, c) = (input[a..].as_ptr(), input[b..].as_ptr(), expected[c..].as_mut_ptr());
        let (ta, tb, alpha, beta) = (&trans_a[g], &trans_b[g], &alpha[g], &beta[g]);
        unsafe {
            sgemm_(ta, tb, &m[g], &n[g], &k[g], alpha, a, &lda[g], b, &ldb[g], beta, c, &ldc[g])
        };
    }
    let [a, b] =
        [0, 1].map(|operand| places.map(|place| input.as_ptr().wrapping_add(place[operand])));
    let out = c.as_mut_ptr();
    let out = places.map(|place| out.wrapping_add(place[2]));
    let [m, n, k, lda, ldb, ldc, sizes] =
        [&m, &n, &k, &lda, &ldb, &ldc, &sizes].map(|x| x.as_ptr());
    let (ta, tb, alpha, beta) = (trans_a.as_ptr(), trans_b.as_ptr(), alpha.as_ptr(), beta.as_ptr());
    let (a, b, out) = (a.as_ptr(), b.as_ptr(), out.as_ptr());
    unsafe { sgemm_batch_(ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, out, ldc, &3, sizes) };
    assert_eq!(c, expected);
}

#[test]
fn a_bad_argument_in_any_group_goes_to_xerbla_and_nothing_is_written() {
    let (x, mut c) = ([2.0; 2], [7.0]);
    let (input, out) = ([x.as_ptr(); 2], [c.as_mut_ptr(); 2]);
    for (ldc, count, sizes) in [([1, 0], 2, [1, 1]), ([1, 1], -1, [1, 1]), ([1, 1], 2, [1, -1])] {
        let [t, one, ldc, sizes] = [&[PLAIN; 2], &[1; 2], &ldc, &sizes].map(|x| x.as_ptr());
        let (x, a, c) = (x.as_ptr(), input.as_ptr(), out.as_ptr());
        unsafe {
            cblas_dgemm_batch(COL, t, t, one, one, one, x, a, one, a, one, x, c, ldc, count, sizes)
        };
    }
    assert_reported([13, 14, 15].map(|position| ("DGEMM_BATCH", position)));
    for (ldb, ldc, size) in [(0, 1, 1), (1, 0, 1), (1, 1, -1)] {
        let (no, c) = (null(), out[0]);
        unsafe {
            cblas_dgemm_batch_strided(
                COL, PLAIN, PLAIN, 1, 1, 1, 1.0, no, 1, 1, no, ldb, 1, 0.0, c, ldc, 1, size,
            );
        }
    }
    assert_reported([11, 15, 17].map(|position| ("DGEMM_BATCH_STRIDED", position)));
    assert_eq!(c, [7.0]);
}
