//! The choice of an instruction set, and as much checking of the chosen one as an emulator has time for.
//!
//! Each ignored test prints the instruction set that it ran on, and `ci/instruction-sets` compares that with the CPU that
//! it emulates.

use std::env;
use std::num::NonZeroUsize;
use std::process::Command;

use polyblas_backend::{Backend, Call, DType, ErrorKind, Op};
use polyblas_conformance::{Level, Suite, Verdict, Workload};
use polyblas_rust::{Isa, RustBackend};

const THREADS: NonZeroUsize = NonZeroUsize::new(2).unwrap();
const VARIABLE: &str = "POLYBLAS_ISA";

/// The kit's light level has few large cases, and 512-bit vectors take most paths only at these sizes.
const LARGE_CALLS: &[&str] = &[
    "gemm f32 m=1 n=1031 k=37 beta=1",
    "gemm f64 m=1 n=531 k=21 alpha=2",
    "gemm f32 m=1 n=531 k=21 b_type=bf16",
    "gemm f32 m=5 n=1100 k=1 beta=2",
    "gemm f32 m=7 n=13 k=531 b=t",
    "gemm f32 m=11 n=50 k=531 b=t beta=1",
    "gemm f64 m=6 n=50 k=131 b=t",
    "gemm f32 m=7 n=50 k=131 b=t",
    "gemm f64 m=3 n=20 k=270 b=t beta=1",
    "gemm f32 m=2 n=20 k=270 b=t b_type=f16",
    "gemm f32 m=3 n=5 k=9001 b=t beta=1",
    "gemm f32 m=3 n=563 k=120 beta=1",
    "gemm f64 m=2 n=277 k=120",
    "gemm f32 m=13 n=131 k=330 beta=0.5",
    "gemm f64 m=14 n=66 k=330 a=t",
    "gemm f32 m=13 n=150 k=70 b=t bias=per_column activation=relu",
    "gemm f32 m=4 n=211 k=150 b=packed",
    "gemm f64 m=19 n=75 k=90 b=packed bias=per_row",
    "gemm f32 m=140 n=67 k=200 b=t beta=1",
    "gemm f64 m=100 n=41 k=110 a=t alpha=-1",
    "gemm bf16 m=35 n=83 k=50 c=t beta=1",
    "gemm f16 m=20 n=150 k=40 a=t b=t",
    "copy f32 m=130 n=141 x=t",
    "copy f64 m=67 n=133 y=t",
    "axpy f32 n=30011 alpha=0.3",
    "scal bf16 n=9001 alpha=0.3",
    "scal f16 n=1103 alpha=0.3",
    "dot f64 n=9001",
    "dot f16 n=9001",
    "stats f32 n=20011",
    "stats f64 n=9001",
    "pool f32 max shape=1x2x21x141 kernel=3x3 stride=2x2 pad=1x1",
    "pool f32 max shape=1x2x21x141 kernel=3x3 stride=2x2 pad=1x1 indices=i64",
    "pool f64 max shape=1x2x12x75 kernel=2x2 indices=i32",
    "pool f32 max shape=1x150x7x7 kernel=3x3 stride=2x2 layout=nhwc indices=i32",
    "pool f32 max shape=1x2x6x300 kernel=2x4 stride=1x3",
    "pool f32 max shape=1x3x1100 kernel=global indices=i32",
    "pool f32 avg_exclude_pad shape=1x2x12x141 kernel=3x3 stride=1x1 pad=1x1",
    "pool f16 avg_include_pad shape=1x70x7x7 kernel=global",
    "pool f32 max shape=1x35x7x7 kernel=global",
    "pool f32 max shape=1x35x7x7 kernel=global indices=i64",
    "pool f64 max shape=1x19x5x5 kernel=global indices=i32",
    "pool f32 max shape=1x5x20x37 kernel=4x4 stride=2x2 pad=1x1 indices=i32",
    "pool f64 max shape=1x5x20x37 kernel=4x4",
    "pool f32 avg_exclude_pad shape=1x5x20x37 kernel=5x5 stride=3x3 pad=2x2",
    "pool f32 max shape=1x270x6x7 kernel=global layout=nhwc indices=i64",
    "pool f32 avg_include_pad shape=1x270x6x7 kernel=global layout=nhwc",
    "pool_backward f32 max shape=1x70x9x9 kernel=3x3 stride=2x2 layout=nhwc",
    "pool_backward f32 max shape=1x2x9x37 kernel=3x3 stride=2x2 pad=1x1 indices=i64",
    "pool_backward f32 avg_include_pad shape=1x2x9x37 kernel=3x3 stride=1x1 pad=1x1",
    "pool_backward f32 avg_exclude_pad shape=1x2x12x141 kernel=3x3 stride=2x2 pad=1x1",
    "pool f32 max shape=1x70x13x9 adaptive=4x4 layout=nhwc",
    "conv f32 shape=1x19x9x11 filters=70 kernel=3x3 pad=1x1 bias=per_filter activation=gelu",
    "conv f64 shape=1x5x9x11 filters=35 kernel=3x3 stride=2x2 layout=nhwc w=packed beta=1",
    "conv bf16 shape=1x70x9x19 filters=70 groups=70 kernel=3x3 pad=1x1 layout=nhwc",
    "conv f32 shape=1x37x14x14 filters=70 kernel=3x3 precision=fast w=packed",
    "conv f32 shape=1x70x4x4 filters=70 kernel=3x3 pad=1x1 precision=fast w=packed",
    "conv_backward_data f32 shape=1x70x9x11 filters=19 kernel=3x3 stride=2x2 layout=nhwc",
    "conv_backward_weights f32 shape=2x19x9x11 filters=70 kernel=3x3 pad=1x1",
    "gemm f32 m=9 n=70 k=512 b=packed b_type=q4_k precision=int8",
    "gemm f32 m=1 n=70 k=512 b=t b_type=q6_k precision=int8",
    "gemm f32 m=21 n=70 k=96 b=packed b_type=q8_0 precision=int8",
    "gemm f32 m=3 n=70 k=96 b=t b_type=q4_0",
    "softmax f32 m=5 n=531 mask=causal",
    "layer_norm f16 m=5 n=531 bias=per_column",
    "rms_norm f64 m=5 n=531",
    "activate f32 n=1103 activation=silu",
];

fn chosen() -> RustBackend {
    let backend = RustBackend::from_env(THREADS).unwrap_or_else(|error| {
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        panic!("refused: {error}")
    });
    println!("instruction set: {}", backend.info().device);
    backend
}

/// Checks each line on one kind of data, where the kit's suite would try several.
fn check_once(lines: impl IntoIterator<Item: AsRef<str>>) {
    let backend: &dyn Backend = &chosen();
    let fault = |line: &str| {
        let call: Call = line.parse().unwrap();
        match Workload::new(&call, None).unwrap().check(&backend) {
            Ok(Verdict::Right { .. }) => None,
            other => Some(format!("{call}: {other:?}")),
        }
    };
    let faults = Vec::from_iter(lines.into_iter().filter_map(|line| fault(line.as_ref())));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Whether the CPU's own conversion to f16 rounds a tie away from the even neighbour, as that of Bochs 2.7 does.
fn misrounds_ties_of_f16() -> bool {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        use std::arch::x86_64::*;
        let tie = std::hint::black_box(330.5 / (1 << 24) as f32);
        // SAFETY: the CPU has F16C.
        let halves = unsafe { _mm_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm_set_ss(tie)) };
        // SAFETY: SSE2 is part of x86-64.
        return unsafe { _mm_cvtsi128_si32(halves) } == 331;
    }
    false
}

#[test]
#[ignore = "for emulators; ci/instruction-sets runs it"]
fn the_light_suite_passes() {
    let mut suite = Suite::new().level(Level::Light).must_accept(|_| true);
    if misrounds_ties_of_f16() {
        // The kit makes such ties in a scal. `LARGE_CALLS` has one without them.
        println!("this CPU misrounds ties of f16, so the cases of scal f16 are left out");
        suite = suite.only(|call| !matches!((call.op(), call.dtype()), (Op::Scal(_), DType::F16)));
    }
    suite.run(&chosen()).assert_passed();
}

#[test]
#[ignore = "for emulators; ci/instruction-sets runs it"]
fn large_calls_are_right() {
    check_once(LARGE_CALLS);
}

/// There is a kernel for each height of a tile, number of vectors across it, and layout of A.
#[test]
#[ignore = "for emulators; ci/instruction-sets runs it"]
fn every_tile_of_gemm_is_right() {
    let mut lines = Vec::new();
    for (dtype, lanes) in [("f32", 16), ("f64", 8)] {
        for m in 1..=9 {
            for n in (1..=5).flat_map(|vectors| [vectors * lanes - m.min(7), vectors * lanes]) {
                // A bias keeps a product this small from the kernel for tiny ones, and a strided A from its tiles too.
                let tiny = ["beta=1", "a=t", "b=t"];
                let others = ["bias=per_row", "a=t bias=per_column beta=2", "a=19,2", "b=packed"];
                for options in tiny.into_iter().chain(others) {
                    lines.push(format!("gemm {dtype} m={m} n={n} k=9 {options}"));
                }
            }
        }
    }
    for m in 1..=7 {
        for b in ["b=packed b_type=f16", "b_type=bf16", "b=t b_type=f16"] {
            lines.push(format!("gemm f32 m={m} n=211 k=75 {b}"));
        }
    }
    check_once(lines);
}

/// A name proves little. Rounding shows whose kernels ran, since each width of vector sums in its own order.
#[test]
#[ignore = "for emulators; ci/instruction-sets runs it"]
fn the_kernels_that_run_are_those_of_the_chosen_instruction_set() {
    let sums = |backend: &dyn Backend| {
        Vec::from_iter((500..520).map(|n| {
            let call: Call = format!("dot f32 n={n}").parse().unwrap();
            Workload::new(&call, None).unwrap().run(&backend).unwrap()
        }))
    };
    let backend = chosen();
    let (name, own) = (backend.info().device, sums(&backend));
    for isa in Isa::available() {
        let is_same = sums(&RustBackend::with_isa(isa, THREADS).unwrap()) == own;
        assert_eq!(is_same, isa.to_string() == name, "{name} beside {isa}");
    }
}

/// What the test above prints in a process with this value of the variable: `Ok` if it passes.
fn run_with(value: &str) -> Result<String, String> {
    let output = Command::new(env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "the_kernels_that_run"])
        .env(VARIABLE, value)
        .output()
        .unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

#[test]
#[ignore = "starts itself again, which fails under qemu-user; ci/instruction-sets runs it"]
fn the_variable_forces_an_instruction_set() {
    let fastest = Isa::available().next().unwrap();
    let loosely =
        [("", fastest), (" Portable ", Isa::Portable)].map(|(value, isa)| (value.into(), isa));
    let named = Isa::available().map(|isa| (isa.to_string(), isa));
    for (value, isa) in named.chain(loosely) {
        let printed = run_with(&value).unwrap();
        let expected = format!("instruction set: {isa}\n");
        assert!(printed.contains(&expected), "{value:?}: {printed}");
    }
}

#[test]
#[ignore = "starts itself again, which fails under qemu-user; ci/instruction-sets runs it"]
fn the_variable_is_refused_unless_the_cpu_has_what_it_names() {
    let available = Vec::from_iter(Isa::available().map(|isa| isa.to_string()));
    let lacking = ["avx512", "avx2", "neon"]
        .into_iter()
        .filter(|name| !available.iter().any(|isa| isa == name))
        .map(|name| (name, format!("{name} is not available")));
    let unknown = ("sse9", r#"no instruction set is named "sse9""#.into());
    for (value, cause) in lacking.chain([unknown]) {
        let printed = run_with(value).unwrap_err();
        let choices = available.join(", ");
        let expected = format!("refused: {VARIABLE}: {cause}; this CPU has {choices}\n");
        assert!(printed.contains(&expected), "{printed}");
    }
}
