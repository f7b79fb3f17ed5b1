//! Matrix products.

use polyblas_backend::DType;

use super::Cases;

/// Sizes around the edges of every register tile in use, from 128-bit to 512-bit vectors.
const EDGES: [usize; 36] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 23, 24, 25, 31, 32, 33, 47, 48,
    49, 63, 64, 65, 95, 96, 97, 127, 128, 129,
];

const FORMS: [[&str; 2]; 4] = [["n", "n"], ["n", "t"], ["t", "n"], ["t", "t"]];

/// Shapes that tuned libraries have a path for, large enough to be shared among threads.
const SHAPES: [[usize; 3]; 16] = [
    // A matrix and a vector.
    [1, 1031, 517],
    [1031, 1, 517],
    [1, 9001, 19],
    [1, 1, 70001],
    // A few rows, or a few columns.
    [2, 531, 263],
    [3, 1100, 131],
    [4, 300, 1030],
    [8, 2051, 50],
    [13, 531, 263],
    [531, 3, 263],
    [700, 10, 131],
    // Updates of low rank.
    [8, 9001, 1],
    [301, 259, 1],
    [259, 301, 3],
    // Long sums.
    [8, 50, 5003],
    [3, 2, 40009],
];

pub(super) fn add(cases: &mut Cases) {
    tile_edges(cases);
    shapes(cases);
    blocks(cases);
    options(cases);
    for _ in 0..120 {
        let ([m, n, k], batch) = (small_shape(cases), cases.pick(&[1, 1, 1, 2, 3]));
        let (a, b) =
            (cases.strided("a", [batch, m, k], true), cases.strided("b", [batch, k, n], true));
        let (c, scalars) = (cases.strided("c", [batch, m, n], false), scalars(cases));
        cases.sweep(&format!("gemm m={m} n={n} k={k} batch={batch} {a} {b} {c} {scalars}"));
    }
    for line in [
        "m=5 n=7 k=0 beta=2",
        "m=5 n=7 k=0 ldc=9",
        "m=5 n=7 k=3 alpha=0 beta=-0.5 c=t",
        "m=5 n=7 k=3 alpha=0 batch=2",
        "m=5 n=19 k=0 bias=per_column activation=relu",
        "m=5 n=19 k=3 alpha=0 beta=2 bias=per_row",
        "m=7 n=19 k=5 alpha=nan",
        "m=7 n=19 k=5 beta=nan",
        "m=7 n=19 k=5 beta=-0",
        "m=9 n=20 k=3000 a=1,0 b=0,1",
        "m=9 n=20 k=30 a=0,0 b=0,0",
    ] {
        cases.always(&format!("gemm {line}"));
    }
    cases.together("gemm m=4 n=4 k=4");
    cases.together("gemm m=23 n=19 k=37 b=t beta=1");
    cases.far_apart("gemm m=3 n=17 k=3 lda=2147483653 ldb=2147483659 ldc=2147483693 beta=1");
    cases.far_apart("gemm m=5 n=2 k=2 a=t lda=4294967311 b=t ldb=4294967311");
    cases.far_apart("gemm m=5 n=4 k=3 batch=2 a_batch=4294967311 c_batch=4294967357");
    // Each stride fits 32 bits, and the last offset does not.
    cases.far_apart("gemm m=70 n=70 k=2 ldc=67108879");
}

fn small_shape(cases: &mut Cases) -> [usize; 3] {
    let longest = cases.pick(&[6, 20, 20, 50]);
    [(); 3].map(|()| cases.size(1, longest))
}

fn scalars(cases: &mut Cases) -> String {
    let alpha = cases.pick(&[1.0, 1.0, 1.0, -1.0, 2.0, 0.5, -0.3]);
    format!("alpha={alpha} beta={}", cases.pick(&[0.0, 0.0, 0.0, 1.0, 1.0, -2.0, 0.5, 0.7]))
}

/// A product that BLAS can express.
fn plain(cases: &mut Cases, [m, n, k]: [usize; 3], [a, b]: [&str; 2]) -> String {
    let c = cases.pick(&["n", "n", "n", "t"]);
    let (a, b, c) =
        (cases.blas("a", a, [m, k]), cases.blas("b", b, [k, n]), cases.blas("c", c, [m, n]));
    format!("gemm m={m} n={n} k={k} {a} {b} {c} {}", scalars(cases))
}

fn sweep_plain(cases: &mut Cases, shape: [usize; 3], forms: Option<[&str; 2]>) {
    let forms = forms.unwrap_or_else(|| cases.pick(&FORMS));
    let line = plain(cases, shape, forms);
    cases.sweep(&line);
}

fn tile_edges(cases: &mut Cases) {
    for m in 1..=9 {
        for n in 1..=17 {
            let k = cases.size(1, 9);
            sweep_plain(cases, [m, n, k], None);
        }
    }
    for size in [2, 3, 4, 8, 16, 32, 64] {
        cases.add(&format!("gemm m={size} n={size} k={size}"));
    }
    for edge in EDGES {
        for axis in 0..3 {
            for forms in FORMS {
                let mut shape = [(); 3].map(|()| cases.size(1, 26));
                shape[axis] = edge;
                sweep_plain(cases, shape, Some(forms));
            }
        }
    }
    // Every remainder again, at sizes where a library packs its operands.
    for extra in 0..48 {
        let k = cases.size(64, 80);
        sweep_plain(cases, [72 + extra % 16, 96 + extra, k], None);
    }
}

fn shapes(cases: &mut Cases) {
    for shape in SHAPES {
        // A vector is stored the same way whether or not it is transposed.
        let differs =
            |[a, b]: &[&str; 2]| (shape[0] > 1 || *a == "n") && (shape[1] > 1 || *b == "n");
        FORMS.into_iter().filter(differs).for_each(|forms| sweep_plain(cases, shape, Some(forms)));
    }
    for line in [
        "m=1 n=131 k=67",
        "m=1 n=131 k=67 b=t beta=1",
        "m=67 n=1 k=131 b=3,1 c=-2,1 beta=2",
        "m=4 n=133 k=70 b=t",
        "m=8 n=300 k=1 beta=1",
        "m=3 n=5 k=4500 b=t beta=1",
    ] {
        cases.always(&format!("gemm {line}"));
    }
}

/// Products that span several cache blocks along each axis, and that a library shares among its threads.
fn blocks(cases: &mut Cases) {
    cases.add("gemm m=150 n=140 k=530 beta=0.5");
    cases.add("gemm m=70 n=90 k=530 b=t alpha=-1 beta=1 bias=per_column activation=relu");
    cases.add("gemm m=20 n=310 k=530 b=packed bias=per_row activation=relu");
    cases.add("gemm m=37 n=41 k=43 batch=60 b=t beta=1");
    cases.always("gemm m=37 n=41 k=530 alpha=2 beta=-1");
    if cases.dtype.size() > 2 {
        cases.add("gemm m=331 n=277 k=301 a=t beta=1");
        cases.add("gemm m=19 n=4200 k=130 b=t beta=2");
        cases.add("gemm m=4200 n=35 k=70 ldc=36");
        if cases.is_full() {
            // More rows than a tile of inner products holds, and too few to repay packing B.
            cases.always("gemm m=11 n=263 k=1031 b=t beta=1");
        }
    }
    if cases.dtype == DType::F32 {
        cases.always("gemm m=130 n=131 k=270 a=t b=t beta=1");
        cases.add("gemm m=35 n=8300 k=40");
        cases.add("gemm m=50 n=70 k=2100 c=t beta=-1");
        cases.add("gemm m=140 n=150 k=300 a=-601,2 b=2,-603 c=-302,2 beta=2");
        cases.add("gemm m=1 n=2050 k=1100 b=t beta=1");
        cases.add("gemm m=1 n=1100 k=1030 b=t b_type=f16");
        cases.add("gemm m=1 n=1100 k=1030 b_type=bf16");
        cases.add("gemm m=1 n=1100 k=1030 b=packed b_type=f16 bias=per_column");
        cases.add("gemm m=100 n=110 k=530 a_type=bf16 b_type=f16 b=t beta=1");
        cases.together("gemm m=50 n=70 k=150 beta=1");
    }
}

/// Each option alone, so that a backend with only one is tried on it, and then several at once.
fn options(cases: &mut Cases) {
    for round in 0..360 {
        let mut shape = small_shape(cases);
        shape[1] = if round % 3 == 0 { cases.pick(&EDGES) } else { shape[1] };
        let mut has = |option: usize| round % 5 == option || round % 5 == 4 && cases.one_in(2);
        let [batch, epilogue, packed, halves] = [0, 1, 2, 3].map(&mut has);
        let forms = cases.pick(&FORMS);
        let mut words: Vec<String> =
            plain(cases, shape, forms).split(' ').map(Into::into).collect();
        if packed {
            words.retain(|word| !word.starts_with("b=") && !word.starts_with("ldb="));
            words.push("b=packed".into());
        }
        if batch {
            let broadcast =
                cases.pick(&["", "", "a_batch=0", if packed { "" } else { "b_batch=0" }]);
            words.push(format!("batch={} {broadcast}", cases.size(2, 5)));
        }
        if epilogue {
            let bias = format!(
                "bias={} incbias={}",
                cases.pick(&["per_row", "per_column"]),
                cases.pick(&[1, 1, 1, 1, 2, -1, 0])
            );
            words.push(
                cases
                    .pick::<&str>(&[&bias, &format!("{bias} activation=relu"), "activation=relu"])
                    .into(),
            );
        }
        if halves && cases.dtype == DType::F32 {
            let types = [
                "b_type=f16",
                "b_type=bf16",
                "a_type=f16",
                "a_type=bf16",
                "a_type=f16 b_type=f16",
                "a_type=bf16 b_type=bf16",
                "a_type=f16 b_type=bf16",
                "precision=tf32",
            ];
            words.push(cases.pick(&types).into());
        }
        cases.sweep(&words.join(" "));
    }
}
