//! The ops that pass once over their elements.

use polyblas_backend::DType;

use super::Cases;

/// Lengths around one, two, four and eight vectors of any width, and around the blocks of a long sum.
const LENGTHS: [usize; 27] = [
    1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1023,
    1024, 1025, 4099,
];

/// Each op, and whether each of its operands is only read.
const OPS: [(&str, &[(&str, bool)]); 6] = [
    ("copy", &[("x", true), ("y", false)]),
    ("scal", &[("x", false)]),
    ("fill", &[("x", false)]),
    ("axpy", &[("x", true), ("y", false)]),
    ("dot", &[("x", true), ("y", true)]),
    ("stats", &[("x", true)]),
];

pub(super) fn add(cases: &mut Cases) {
    for (op, operands) in OPS {
        vectors(cases, op, operands);
        if op != "dot" {
            matrices(cases, op, operands);
        }
        let scalar = scalar(cases, op);
        cases.together(&format!("{op} n=1100 {scalar}"));
        cases.far_apart(&format!("{op} n=3 incx=2147483659 {scalar}"));
        cases.far_apart(&format!("{op} n=5 incx=-1073741827 {scalar}"));
        // Long enough to be shared among threads.
        if cases.dtype == DType::F32 {
            cases.add(&format!("{op} n=1100003 {scalar}"));
        } else {
            cases.sweep(&format!("{op} n=270001 {scalar}"));
        }
    }
    for rows in [4, 7, 8, 9, 16, 17, 33, 64, 67] {
        for cols in [4, 8, 15, 16, 32, 65] {
            let transposed = cases.pick(&["x", "y"]);
            cases.sweep(&format!("copy m={rows} n={cols} {transposed}=t"));
        }
    }
    cases.add("copy m=530 n=515 x=t");
    // Short rows with gaps, of each power of two in bytes and its neighbours; the last are shared among threads.
    for n in [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65] {
        cases.sweep(&format!("copy m=5 n={n} batch=2 ldx={} ldy={}", n + 3, n + 1));
    }
    cases.sweep("copy m=7001 n=5 batch=3 ldx=6 ldy=7");
    for value in ["0", "-0", "1", "-1", "inf", "nan"] {
        cases.always(&format!("scal n=37 alpha={value}"));
        cases.always(&format!("fill n=37 value={value}"));
    }
    cases.always("axpy n=37 alpha=nan");
    // Equal terms make a plain running sum drift. These are run on them as well.
    cases.runs("dot n=50021", 2);
    if cases.dtype == DType::F32 && cases.is_full() {
        cases.runs("dot n=2097155", 2);
        cases.runs("dot n=270001 incx=-1 incy=2", 2);
        cases.runs("stats n=270001", 4);
    }
}

fn scalar(cases: &mut Cases, op: &str) -> String {
    let value = cases.pick(&[1.0, -1.0, 2.0, 0.5, -0.3, 1.7]);
    match op {
        "scal" | "axpy" => format!("alpha={value}"),
        "fill" => format!("value={value}"),
        _ => String::new(),
    }
}

fn vectors(cases: &mut Cases, op: &str, operands: &[(&str, bool)]) {
    for n in LENGTHS {
        let dense = format!("{op} n={n} {}", scalar(cases, op));
        cases.add(&dense);
        let strided = operands.iter().fold(dense, |line, (name, is_input)| {
            let increments = [0, 1, 1, -1, -1, 2, -3];
            format!("{line} inc{name}={}", cases.pick(&increments[usize::from(!is_input)..]))
        });
        cases.sweep(&strided);
    }
}

fn matrices(cases: &mut Cases, op: &str, operands: &[(&str, bool)]) {
    for round in 0..48 {
        let (batch, m, n) = (cases.pick(&[1, 1, 1, 2, 3]), cases.size(1, 20), cases.size(1, 40));
        let line = format!("{op} m={m} n={n} batch={batch} {}", scalar(cases, op));
        let line = operands.iter().fold(line, |line, &(name, is_input)| {
            let form = cases.pick(&["n", "t"]);
            let layout = if round % 2 == 0 {
                cases.blas(name, form, [m, n])
            } else {
                cases.strided(name, [batch, m, n], is_input)
            };
            format!("{line} {layout}")
        });
        cases.sweep(&line);
    }
}
