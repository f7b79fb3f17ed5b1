//! syrk against the plain loops that define it, on integers that make every sum exact.

use std::ptr::null;

use polyblas_blas::*;

use crate::{COL, PLAIN, ROW, TRANS, assert_reported};

const UPPER: i32 = 121;
const LOWER: i32 = 122;

#[test]
fn syrk_updates_one_triangle_and_leaves_the_rest() {
    for (n, k) in [(1, 1), (5, 0), (7, 3), (64, 2), (65, 9), (203, 4)] {
        for case in 0..16 {
            let [is_row, is_upper, transposes, has_beta] = [1, 2, 4, 8].map(|bit| case & bit != 0);
            let (ld, beta) = (n + 9, if has_beta { -3.0 } else { 0.0 });
            let at = |i, j, has_dense_rows| if has_dense_rows { i * ld + j } else { i + j * ld };
            let a: Vec<f64> =
                (0..ld * ld).map(|index| (index * index % 23) as f64 - 11.0).collect();
            let a_at = |i, p| a[at(i, p, is_row != transposes)];
            let (mut c, mut expected) = (vec![f64::NAN; n * ld], vec![f64::NAN; n * ld]);
            for i in 0..n {
                for j in if is_upper { i..n } else { 0..i + 1 } {
                    let old = (i + 2 * j) as f64;
                    let product: f64 = (0..k).map(|p| a_at(i, p) * a_at(j, p)).sum();
                    c[at(i, j, is_row)] = if has_beta { old } else { f64::NAN };
                    expected[at(i, j, is_row)] = 2.0 * product + beta * old;
                }
            }
            let layout = if is_row { ROW } else { COL };
            let uplo = if is_upper { UPPER } else { LOWER };
            let trans = if transposes { TRANS } else { PLAIN };
            let ([n, k, ld], a, out) = ([n, k, ld].map(|x| x as i32), a.as_ptr(), c.as_mut_ptr());
            unsafe { cblas_dsyrk(layout, uplo, trans, n, k, 2.0, a, ld, beta, out, ld) };
            let agrees =
                |(c, expected): (&f64, f64)| *c == expected || c.is_nan() && expected.is_nan();
            assert!(c.iter().zip(expected).all(agrees), "n={n} k={k} case={case}");
        }
    }
}

#[test]
fn a_zero_alpha_scales_the_triangle_without_reading_a() {
    let mut c = [1.0, 2.0, 3.0, 4.0];
    let (lower, plain) = (c"l".as_ptr(), c"n".as_ptr());
    unsafe { ssyrk_(lower, plain, &2, &3, &0.0, null(), &2, &10.0, c.as_mut_ptr(), &2) };
    assert_eq!(c, [10.0, 20.0, 3.0, 40.0]);
}

#[test]
fn a_bad_argument_goes_to_xerbla_and_nothing_is_written() {
    let mut c = [7.0; 4];
    for (uplo, k, lda, ldc) in
        [(PLAIN, 3, 3, 2), (UPPER, -1, 3, 2), (UPPER, 3, 2, 2), (UPPER, 3, 3, 1)]
    {
        unsafe { cblas_ssyrk(ROW, uplo, PLAIN, 2, k, 1.0, null(), lda, 0.0, c.as_mut_ptr(), ldc) };
    }
    assert_reported([1, 4, 7, 10].map(|position| ("SSYRK ", position)));
    assert_eq!(c, [7.0; 4]);
}
