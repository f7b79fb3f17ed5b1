//! Products on quantised weights.

use super::Cases;

const FORMATS: [(&str, usize); 4] = [("q8_0", 32), ("q4_0", 32), ("q4_k", 256), ("q6_k", 256)];
const FORMS: [&str; 4] = ["b=t", "b=packed", "b=t precision=int8", "b=packed precision=int8"];

const OPTIONS: [&str; 9] = [
    "",
    "",
    "alpha=-0.5 beta=1",
    "bias=per_column activation=relu",
    "bias=per_row beta=2 activation=silu",
    "a=t c=t",
    "a_type=bf16 ldc=99",
    "batch=2",
    "batch=3 a_batch=0 bias=per_row",
];

pub(super) fn add(cases: &mut Cases) {
    for (format, block) in FORMATS {
        for form in FORMS {
            let line = |m: usize, n: usize, k: usize, options: &str| {
                format!("gemm m={m} n={n} k={k} b_type={format} {form} {options}")
            };
            // Whole panels and the rest, and more rows than any tile has.
            cases.runs(&line(7, 35, block, "bias=per_column beta=1"), 3);
            for m in 1..=8 {
                for _ in 0..2 {
                    let (n, options) =
                        (cases.pick(&[1, 5, 15, 16, 17, 32, 33, 47, 48, 70]), cases.pick(&OPTIONS));
                    let k = block * cases.size(1, if block == 32 { 5 } else { 2 });
                    cases.add(&line(m, n, k, options));
                }
            }
            // Several blocks of k, and of rows and columns for threads.
            cases.add(&line(2, 19, 1280 + block, "alpha=0.125 bias=per_column activation=relu"));
            cases.add(&line(1, 3, 8448, "beta=-0.5"));
            cases.add(&line(1, 300, 768, ""));
            cases.add(&line(141, 83, 512, "bias=per_column"));
            cases.add(&line(3, 5, 0, "bias=per_row"));
        }
    }
    cases.together("gemm m=3 n=37 k=64 b_type=q4_0 precision=int8");
}
