//! Seeded comparisons with the reference over random shapes, strides, transposes and options.

use fastrand::Rng;
use polyblas_backend::{Backend, Call};
use polyblas_conformance::{Verdict, Workload};
use polyblas_reference::ReferenceBackend;
use polyblas_rust::Isa;

use crate::backend;
use crate::operands::{Data, run};

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Three sizes, each small about as often as large, with a product of at most `most`.
fn shape(rng: &mut Rng, most: usize) -> [usize; 3] {
    loop {
        let shape = [(); 3].map(|()| 2f64.powf(rng.f64() * 13.0) as usize);
        if shape.iter().product::<usize>() <= most {
            return shape;
        }
    }
}

/// The keys that lay a matrix out at random. Only an input may be broadcast.
fn layout(rng: &mut Rng, name: &str, rows: usize, cols: usize, is_input: bool) -> String {
    match rng.usize(..if is_input { 10 } else { 9 }) {
        0..=2 => String::new(),
        3..=4 => format!(" {name}=t"),
        5 => {
            format!(" ld{name}={}", if rows < 200 { cols.next_multiple_of(1024) } else { cols + 3 })
        }
        6 => format!(" {name}=t ld{name}={}", rows + rng.usize(1..9)),
        7 => format!(" {name}=-{cols},1"),
        8 => format!(" {name}={},{}", 2 * cols + 1, pick(rng, &["2", "-1", "-2"])),
        _ => format!(" {name}={}", pick(rng, &["0,1", "1,0", "1,1"])),
    }
}

fn gemm(rng: &mut Rng) -> String {
    let ([m, n, k], dtype) =
        (shape(rng, 600_000), pick(rng, &["f32", "f32", "f32", "f64", "f64", "f16", "bf16"]));
    let mut line = format!("gemm {dtype} m={m} n={n} k={k}");
    line += &layout(rng, "a", m, k, true);
    line +=
        &if rng.usize(..8) == 0 { " b=packed".to_owned() } else { layout(rng, "b", k, n, true) };
    line += &layout(rng, "c", m, n, false);
    line += pick(rng, &["", "", " beta=1", " alpha=-2 beta=0.5", " alpha=0.5"]);
    let shared_b = if line.contains("packed") { " batch=4" } else { " batch=4 b_batch=0" };
    line += pick(rng, &["", "", "", "", "", " batch=3", " batch=2 a_batch=0", shared_b]);
    line += pick(
        rng,
        &[
            "",
            "",
            "",
            "",
            " bias=per_row",
            " bias=per_column activation=relu",
            " bias=per_column incbias=-2",
        ],
    );
    line + if dtype == "f32" {
        pick(rng, &["", "", "", "", " a_type=f16", " b_type=bf16", " b_type=f16"])
    } else {
        ""
    }
}

fn elementwise(rng: &mut Rng) -> String {
    let ([batch, m, n], dtype) = (shape(rng, 100_000), pick(rng, &["f32", "f64", "f16", "bf16"]));
    let (op, scalar) =
        [("copy", ""), ("axpy", " alpha=-2"), ("scal", " alpha=3"), ("fill", " value=5")]
            [rng.usize(..4)];
    let has_y = matches!(op, "copy" | "axpy");
    let x = layout(rng, "x", m, n, has_y);
    let y = if has_y { layout(rng, "y", m, n, false) } else { String::new() };
    format!("{op} {dtype} m={m} n={n} batch={}{x}{y}{scalar}", batch.min(4))
}

fn agrees_with_the_reference(cases: usize, line: fn(&mut Rng) -> String) {
    let backends: Vec<_> = Isa::available().map(|isa| backend(isa, 3)).collect();
    let mut rng = Rng::with_seed(2026);
    for _ in 0..cases {
        let call: Call = line(&mut rng).parse().unwrap();
        let expected = run(&call, &ReferenceBackend, Data::SmallIntegers, 0);
        for backend in &backends {
            assert!(
                run(&call, backend, Data::SmallIntegers, 1) == expected,
                "{backend:?} differs on: {call}"
            );
        }
    }
}

#[test]
fn gemm_agrees_with_the_reference() {
    agrees_with_the_reference(600, gemm);
}

#[test]
#[ignore = "takes a minute; ci/instruction-sets runs it"]
fn many_more_gemms_agree_with_the_reference() {
    agrees_with_the_reference(6000, gemm);
}

#[test]
fn elementwise_ops_agree_with_the_reference() {
    agrees_with_the_reference(400, elementwise);
}

/// Each is past a limit of some cache, and takes a path that no smaller call does.
#[test]
#[ignore = "takes seconds; ci/instruction-sets runs it"]
fn calls_that_outgrow_the_caches_agree_with_the_reference() {
    let lines = [
        "gemm f64 m=1101 n=261 k=300 beta=1",
        "gemm f64 m=1101 n=257 k=300 a=t b=t bias=per_row",
        "gemm f32 m=1090 n=500 k=260 lda=1024 alpha=2",
        "gemm f32 m=1090 n=500 k=260 a_type=f16",
        "gemm f32 m=9 n=2101 k=530 beta=1",
        "gemm f32 m=2 n=2101 k=530",
        "gemm f32 m=5 n=2101 k=530 b=packed",
        "gemm f64 m=2 n=1101 k=530 b=packed",
        "gemm f32 m=6 n=53 k=4099 b=t beta=1",
        "scal f32 n=2100003 alpha=3",
        "scal bf16 n=4200001 alpha=3",
        "axpy f64 n=1100001 alpha=-2",
        "axpy f32 m=700 n=3001 ldy=3003 alpha=-2",
    ];
    for line in lines {
        let call: Call = line.parse().unwrap();
        let expected = run(&call, &ReferenceBackend, Data::SmallIntegers, 0);
        for (isa, threads) in Isa::available().flat_map(|isa| [(isa, 1), (isa, 3)]) {
            let backend = backend(isa, threads);
            assert!(
                run(&call, &backend, Data::SmallIntegers, 1) == expected,
                "{backend:?} differs on: {call}"
            );
        }
    }
    for (isa, line) in Isa::available()
        .flat_map(|isa| ["dot f32 n=2100003", "stats f64 n=1100001"].map(|line| (isa, line)))
    {
        let backend: &dyn Backend = &backend(isa, 3);
        let verdict = Workload::new(&line.parse().unwrap(), None).unwrap().check(&backend).unwrap();
        assert!(matches!(verdict, Verdict::Right { .. }), "{isa} on {line}: {verdict:?}");
    }
}
