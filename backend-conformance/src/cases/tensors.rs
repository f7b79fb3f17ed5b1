//! Ops on tensors of many axes, and conversions.

use super::{Cases, ELEMENT_TYPES, joined};

pub(super) fn add(cases: &mut Cases) {
    products(cases);
    copies(cases);
    conversions(cases);
}

fn products(cases: &mut Cases) {
    for line in [
        // Attention's scores, from [batch, row, head, column] storage: plain, with grouped heads, and decoding.
        "m=5 n=7 k=4 batch=2x3 lda=12 a_batch=60,4 b=t ldb=12 b_batch=84,4 alpha=0.5",
        "m=5 n=7 k=4 batch=2x2x3 b=t b_batch=56,28,0",
        "m=1 n=19 k=8 batch=2x2x3 b=t ldb=16 b_batch=304,8,0 beta=1",
        // One B for all, where a bias for each row keeps the batch from becoming rows.
        "m=3 n=5 k=4 batch=2x3 b_batch=0,0 bias=per_row",
        "m=3 n=5 k=4 batch=2x3 b_batch=0,0 bias=per_column activation=relu",
        "m=2 n=3 k=2 batch=2x2x2x2x2x2x2x2 a_batch=0,4,0,8,0,16,0,32 b_batch=6,0,12,0,24,0,48,0",
        "m=4 n=3 k=5",
        "m=2 n=3 k=0 batch=3x2 c_batch=7,30",
        "m=2 n=3 k=2 batch=3x2 c_batch=7,30 alpha=0 beta=2",
        "m=2 n=3 k=0 batch=3x2 c_batch=7,30 beta=2 bias=per_column",
    ] {
        cases.always(&format!("tensor_gemm {line}"));
    }
    // Many small products, and a few larger ones, both enough to be shared among threads.
    cases.always("tensor_gemm m=8 n=8 k=16 batch=6x7x8 a_batch=0,128,0 b_batch=128,0,768 beta=1");
    cases.add("tensor_gemm m=60 n=70 k=80 batch=2x2 a_batch=0,4800 b_batch=5600,0");
    cases.together("tensor_gemm m=9 n=7 k=5 batch=3x4 a_batch=0,45 b_batch=35,0");
    cases.far_apart("tensor_gemm m=2 n=3 k=2 batch=2x3 a_batch=4294967311,0 c_batch=4294967357,7");
    for _ in 0..60 {
        let batch: Vec<_> = (0..cases.size(1, 5)).map(|_| cases.size(1, 3)).collect();
        let [m, n, k] = [(); 3].map(|()| cases.size(1, 9));
        let mut line = format!("tensor_gemm m={m} n={n} k={k} batch={}", joined(&batch, "x"));
        for (name, matrix) in [("a", [m, k]), ("b", [k, n]), ("c", [m, n])] {
            let strides = cases.strides(&[&batch, &matrix[..]].concat(), name != "c");
            let (outer, own) = strides.split_at(batch.len());
            line += &format!(" {name}={} {name}_batch={}", joined(own, ","), joined(outer, ","));
        }
        line += cases.pick(&["", "", " beta=1", " alpha=-2 beta=0.5", " bias=per_column"]);
        cases.sweep(&line);
    }
}

fn copies(cases: &mut Cases) {
    for line in [
        "",
        "shape=2x3x4x5",
        "shape=2x3x5x4 x=60,4,12,1",
        "shape=2x2x2x2x2x2x2x2x2x2 x=1,2,4,8,16,32,64,128,256,512",
    ] {
        cases.always(&format!("tensor_copy {line}"));
    }
    cases.add("tensor_copy shape=5x6x7x8x40 x=40,13440,200,1400,1");
    cases.together("tensor_copy shape=3x4x5x6 x=1,3,12,60");
    cases.far_apart("tensor_copy shape=2x2x2x3 x=4294967311,1,20,2");
    for _ in 0..60 {
        let rank = cases.size(1, 7);
        let shape: Vec<_> = (0..rank).map(|_| cases.size(1, 2 + 12 / rank)).collect();
        let [x, y] = [true, false].map(|is_input| joined(cases.strides(&shape, is_input), ","));
        let (shape, x_type) = (joined(&shape, "x"), cases.pick(&ELEMENT_TYPES));
        cases.sweep(&format!("tensor_copy shape={shape} x={x} y={y} x_type={x_type}"));
    }
}

fn conversions(cases: &mut Cases) {
    for x_type in ELEMENT_TYPES {
        if x_type == cases.dtype {
            continue;
        }
        cases.always(&format!("convert n=1031 x_type={x_type}"));
        cases.always(&format!("convert m=19 n=35 x=t x_type={x_type}"));
        cases.add(&format!("convert n=150001 x_type={x_type}"));
        cases.add(&format!("convert m=270 n=259 y=t x_type={x_type}"));
        for n in [1, 3, 7, 8, 15, 16, 17, 32, 33, 64, 65, 257] {
            let (ldx, ldy) = (n + 1, n + 2);
            cases.sweep(&format!("convert m=3 n={n} ldx={ldx} ldy={ldy} x_type={x_type}"));
        }
        for _ in 0..8 {
            let shape @ [batch, m, n] = [cases.size(1, 3), cases.size(1, 20), cases.size(1, 40)];
            let (x, y) = (cases.strided("x", shape, true), cases.strided("y", shape, false));
            cases.sweep(&format!("convert m={m} n={n} batch={batch} {x} {y} x_type={x_type}"));
        }
    }
}
