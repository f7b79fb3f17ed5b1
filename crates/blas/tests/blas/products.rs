//! gemm and gemv: layouts, quick returns and bad arguments.

use std::mem::MaybeUninit;
use std::ptr::null;

use polyblas_blas::*;

use crate::{COL, PLAIN, ROW, TRANS, assert_reported};

const CONJ_PLAIN: i32 = 114;
const NAN: f32 = f32::NAN;

/// A matrix with a leading dimension of 5, and NaN in the gaps.
fn stored<const C: usize>(rows: &[[f32; C]], has_dense_rows: bool) -> [f32; 25] {
    let mut data = [NAN; 25];
    for (i, row) in rows.iter().enumerate() {
        for (j, value) in row.iter().enumerate() {
            data[if has_dense_rows { 5 * i + j } else { i + 5 * j }] = *value;
        }
    }
    data
}

const A: [[f32; 3]; 2] = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];

#[test]
fn gemm_takes_both_orders_and_every_transposition() {
    for case in 0..8 {
        let [is_row, trans_a, trans_b] = [1, 2, 4].map(|bit| case & bit != 0);
        let a = stored(&A, is_row != trans_a);
        let b = stored(&[[1.0, 0.0], [10.0, 1.0], [100.0, 0.0]], is_row != trans_b);
        let mut c = stored(&[[1.0, 2.0], [3.0, 4.0]], is_row);
        let [ta, tb] = [trans_a, trans_b].map(|trans| if trans { TRANS } else { PLAIN });
        let layout = if is_row { ROW } else { COL };
        let (a, b, out) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        unsafe { cblas_sgemm(layout, ta, tb, 2, 2, 3, 2.0, a, 5, b, 5, -1.0, out, 5) };
        let expected = stored(&[[641.0, 2.0], [1305.0, 6.0]], is_row);
        assert_eq!(c.map(f32::to_bits), expected.map(f32::to_bits), "{case}");
    }
}

#[test]
fn so_does_gemm_without_gaps() {
    let dense =
        |data: [f32; 25]| -> Vec<f32> { data.into_iter().filter(|x| !x.is_nan()).collect() };
    for case in 0..8 {
        let [is_row, trans_a, trans_b] = [1, 2, 4].map(|bit| case & bit != 0);
        let a = dense(stored(&A, is_row != trans_a));
        let b = dense(stored(&[[1.0, 0.0], [10.0, 1.0], [100.0, 0.0]], is_row != trans_b));
        let lda = if is_row != trans_a { 3 } else { 2 };
        let ldb = if is_row != trans_b { 2 } else { 3 };
        let [ta, tb] = [trans_a, trans_b].map(|trans| if trans { TRANS } else { PLAIN });
        let (layout, mut c) = (if is_row { ROW } else { COL }, [NAN; 4]);
        let (a, b, out) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        unsafe { cblas_sgemm(layout, ta, tb, 2, 2, 3, 1.0, a, lda, b, ldb, 0.0, out, 2) };
        assert_eq!(c[..], dense(stored(&[[321.0, 2.0], [654.0, 5.0]], is_row)), "{case}");
    }
}

#[test]
fn a_conjugate_without_a_transpose_is_the_matrix_and_outputs_may_be_uninitialised() {
    let (a, b) = ([1.0f32, 2.0, 3.0, 4.0], [1.0f32, 10.0, 100.0, 1000.0]);
    let (a, b, r) = (a.as_ptr(), b.as_ptr(), c"r".as_ptr());
    fn written<const N: usize>(write: impl Fn(*mut f32)) -> [f32; N] {
        let mut output = MaybeUninit::<[f32; N]>::uninit();
        write(output.as_mut_ptr().cast());
        unsafe { output.assume_init() }
    }
    let products = [
        written(|c| unsafe {
            cblas_sgemm(COL, CONJ_PLAIN, CONJ_PLAIN, 2, 2, 2, 1.0, a, 2, b, 2, 0.0, c, 2);
        }),
        written(|c| unsafe { sgemm_(r, r, &2, &2, &2, &1.0, a, &2, b, &2, &0.0, c, &2) }),
    ];
    assert_eq!(products, [[31.0, 42.0, 3100.0, 4200.0]; 2]);
    let vectors = [
        written(|y| unsafe { cblas_sgemv(COL, CONJ_PLAIN, 2, 2, 1.0, a, 2, b, 1, 0.0, y, 1) }),
        written(|y| unsafe { sgemv_(r, &2, &2, &1.0, a, &2, b, &1, &0.0, y, &1) }),
    ];
    assert_eq!(vectors, [[31.0, 42.0]; 2]);
}

#[test]
fn gemv_takes_negative_increments_and_lower_case() {
    let (a, x, mut y) = (stored(&A, false), [10.0, NAN, 1.0], [NAN; 3]);
    let (a, x, out) = (a.as_ptr(), x.as_ptr(), y.as_mut_ptr());
    unsafe { sgemv_(c"t".as_ptr(), &2, &3, &1.0, a, &5, x, &-2, &0.0, out, &-1) };
    assert_eq!(y, [63.0, 52.0, 41.0]);
}

#[test]
fn without_a_product_gemm_scales_but_gemv_does_not() {
    let mut c = [3.0];
    let (no, out) = (null(), c.as_mut_ptr());
    unsafe { cblas_dgemm(ROW, PLAIN, PLAIN, 1, 1, 0, 1.0, no, 1, no, 1, 2.0, out, 1) };
    unsafe { cblas_dgemm(ROW, PLAIN, PLAIN, 1, 1, 1, 0.0, no, 1, no, 1, 2.0, out, 1) };
    unsafe { cblas_dgemv(ROW, PLAIN, 1, 0, 1.0, no, 1, no, 1, 0.0, out, 1) };
    assert_eq!(c, [12.0]);
}

#[test]
fn a_bad_argument_goes_to_xerbla_and_nothing_is_written() {
    let mut c = [7.0f32; 4];
    let (no, out, n) = (null(), c.as_mut_ptr(), c"N".as_ptr());
    let x = c"X".as_ptr();
    unsafe { sgemm_(n, x, &2, &2, &2, &1.0, no, &2, no, &2, &0.0, out, &2) };
    unsafe { sgemm_(n, n, &2, &2, &2, &1.0, no, &1, no, &2, &0.0, out, &2) };
    unsafe { sgemv_(n, &2, &2, &1.0, no, &2, no, &1, &0.0, out, &0) };
    unsafe { cblas_sgemm(ROW, PLAIN, PLAIN, 1, -1, 1, 1.0, no, 1, no, 1, 0.0, out, 1) };
    assert_reported([("SGEMM ", 2), ("SGEMM ", 8), ("SGEMV ", 11), ("SGEMM ", 4)]);
    assert_eq!(c, [7.0; 4]);
}
