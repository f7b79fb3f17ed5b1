//! What products promise beyond their bounds.

use fastrand::Rng;
use polyblas_backend::{
    Backend, Call, Element, Factor, GemmOptions, Job, MatLayout, MatMut, MatRef, Packed, Runner,
    Scalar, bf16, f16,
};
use polyblas_rust::Isa;

use crate::backend;

fn fractions<T: Element>(len: usize, rng: &mut Rng) -> Vec<T> {
    (0..len).map(|_| T::narrow(Scalar::from_f64(rng.f64() - 0.5))).collect()
}

/// Multiplies the first m rows by weights of type `W`, for several m, and compares each row with that row alone.
fn rows_are_independent<T: Element, W: Element>(backend: &dyn Backend, [n, k]: [usize; 2])
where
    for<'a> Factor<'a, T>: From<&'a Packed<W>>,
{
    const MOST_ROWS: usize = 141;
    let mut rng = Rng::with_seed(3);
    let (a, old_c) =
        (fractions::<T>(MOST_ROWS * k, &mut rng), fractions::<T>(MOST_ROWS * n, &mut rng));
    let (weights, bias) = (fractions::<W>(k * n, &mut rng), fractions::<T>(n, &mut rng));
    let layout = |rows, cols| MatLayout::row_major(rows, cols).unwrap();
    let weights = MatRef::with_layout(&weights, 0, layout(k, n)).unwrap();
    let packed = Packed::new(weights, None, &backend).unwrap();
    let multiply = |first: usize, m: usize| {
        let mut c = old_c[first * n..][..m * n].to_vec();
        let a = MatRef::<T>::with_layout(&a, first * k, layout(m, k)).unwrap();
        let (view, options) = (
            MatMut::with_layout(&mut c, 0, layout(m, n)).unwrap(),
            GemmOptions::new().bias_per_column(&bias),
        );
        let [alpha, beta] = [0.7, 0.3].map(Scalar::from_f64);
        backend
            .run(&mut Job::gemm(alpha, own(a), (&packed).into(), beta, view, options).unwrap())
            .unwrap();
        c
    };
    let alone: Vec<T> = (0..MOST_ROWS).flat_map(|row| multiply(row, 1)).collect();
    for m in (2..=14).chain([25, 70, MOST_ROWS]) {
        let (types, shape) = ((T::DTYPE, W::DTYPE), [m, n, k]);
        assert!(multiply(0, m) == alone[..m * n], "{}: {types:?} {shape:?}", backend.info().device);
    }
}

/// Apart, so that no other conversion to a factor is in scope.
fn own<T: Element>(matrix: MatRef<'_, T>) -> Factor<'_, T> {
    matrix.into()
}

#[test]
fn with_packed_weights_a_row_gets_the_bits_that_it_would_get_alone() {
    for isa in Isa::available() {
        let backend = &backend(isa, 3);
        for shape in [[3, 9], [83, 1101]] {
            rows_are_independent::<f32, f32>(backend, shape);
            rows_are_independent::<f64, f64>(backend, shape);
            rows_are_independent::<f32, f16>(backend, shape);
            rows_are_independent::<bf16, bf16>(backend, shape);
        }
    }
}

#[test]
fn a_batch_that_shares_b_is_one_product_with_more_rows() {
    for isa in Isa::available() {
        let backend = backend(isa, 1);
        let name = |line: &str| line.parse::<Call>().unwrap().kernel_name(&backend).unwrap();
        let (one, all) =
            (name("gemm f32 m=2 n=700 k=700 b=t"), name("gemm f32 m=200 n=700 k=700 b=t"));
        assert_ne!(one, all, "{isa}");
        for rows in ["m=2 batch=100", "m=1 batch=200", "m=1 batch=200 a_batch=701"] {
            assert_eq!(
                name(&format!("gemm f32 {rows} n=700 k=700 b=t b_batch=0")),
                all,
                "{isa}: {rows}"
            );
        }
        for apart in
            ["", "b_batch=0 a_batch=1401", "b_batch=0 c_batch=1401", "b_batch=0 bias=per_row"]
        {
            assert_eq!(
                name(&format!("gemm f32 m=2 batch=100 n=700 k=700 b=t {apart}")),
                one,
                "{isa}: {apart}"
            );
        }
    }
}
