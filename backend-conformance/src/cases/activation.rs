//! The activations, as an op and as the epilogue of a matrix product.

use polyblas_backend::DType;

use super::Cases;

pub(super) const ACTIVATIONS: [&str; 6] =
    ["relu", "clamp:0:6", "clamp:-0.3:1.7", "gelu", "gelu_tanh", "silu"];

/// One for each kind of kernel that a library may have.
const PRODUCTS: [&str; 10] = [
    "m=4 n=4 k=4",
    "m=3 n=5 k=4 batch=3",
    "m=1 n=131 k=67",
    "m=1 n=131 k=67 b=t",
    "m=67 n=1 k=31",
    "m=4 n=133 k=70 b=t",
    "m=23 n=37 k=19 c=t",
    "m=29 n=41 k=17 b=packed",
    "m=5 n=19 k=0",
    "m=9 n=17 k=7 a=-15,2 c=-37,2",
];

pub(super) fn add(cases: &mut Cases) {
    for activation in ACTIVATIONS.into_iter().chain(["none", "clamp:-inf:0.1", "clamp:2:2"]) {
        let op = format!("activate activation={activation}");
        cases.always(&format!("{op} n=531"));
        for n in [1, 3, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 129] {
            let form = cases.pick(&["", "", "in_place=true", "incx=-2 incy=3", "incx=0 incy=-1"]);
            cases.sweep(&format!("{op} n={n} {form}"));
        }
        for _ in 0..6 {
            let shape @ [batch, m, n] = [cases.size(1, 3), cases.size(1, 9), cases.size(1, 40)];
            let (x, y) = (cases.strided("x", shape, true), cases.strided("y", shape, false));
            let x = cases.pick::<&str>(&[&x, &x, "x=t", "in_place=true"]);
            cases.sweep(&format!("{op} m={m} n={n} batch={batch} {x} {y}"));
        }
    }
    cases.always("activate m=3 n=37 batch=2 ldy=40 activation=silu in_place=true");
    cases.add("activate n=270001 activation=silu");
    cases.together("activate n=1100 activation=gelu_tanh");
    cases.far_apart("activate n=3 incx=2147483659 incy=-2147483693 activation=gelu");
    epilogues(cases);
}

fn epilogues(cases: &mut Cases) {
    for (index, product) in PRODUCTS.into_iter().enumerate() {
        for (turn, activation) in ACTIVATIONS[1..].iter().enumerate() {
            let bias = cases.pick(&["", "bias=per_row", "bias=per_column"]);
            let scalars = cases.pick(&["", "", "beta=1", "alpha=0.25 beta=-0.5"]);
            let line = format!("gemm {product} {bias} {scalars} activation={activation}");
            if turn == index % 5 { cases.always(&line) } else { cases.sweep(&line) }
        }
    }
    // A long sum is taken in blocks, and only the last may apply the activation.
    cases.always("gemm m=7 n=19 k=1100 alpha=0.0625 beta=1 bias=per_column activation=silu");
    cases.add("gemm m=70 n=90 k=530 b=t alpha=0.0625 beta=1 bias=per_row activation=gelu_tanh");
    cases.add("gemm m=3 n=5 k=4500 b=t alpha=0.015625 activation=gelu");
    cases.always("tensor_gemm m=3 n=5 k=4 batch=2x3 b_batch=0,0 bias=per_column activation=gelu");
    if cases.dtype == DType::F32 {
        cases.always("gemm m=2 n=70 k=33 b=packed b_type=f16 bias=per_column activation=silu");
    }
}
