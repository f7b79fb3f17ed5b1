//! The parts whose faults would bend a figure or pass a wrong result. Nothing here is timed.

use clap::Parser;
use half::{bf16, f16};
use harness::{Arena, Case, Conv, ConvPass, Gemm, Operands, Pass, Pool, Real, Type};

use crate::draw::Draw;
use crate::estimate::{Sample, typical_seconds};
use crate::goals::{self, PEER};
use crate::library::Library;
use crate::machine::InstructionSet::{self, Avx2, Avx512};
use crate::row::Row;
use crate::{Options, bench, oracle, report, shapes};

const GEMM_HEADER: &str = "class\tname\tm\tn\tk\ta\tb\tbeta\n";
const POOL_HEADER: &str = "name\tkind\tn\tc\th\tw\tkernel\tstride\tpad\trounding\n";

fn plan(arguments: &str, capped: bool) -> Vec<Row> {
    let options = Options::parse_from(format!("compare --deps . {arguments}").split_whitespace());
    options.selection.rows(&options.locations, capped).unwrap()
}

fn rows(arguments: &str) -> Vec<Row> {
    plan(arguments, false)
}

/// Rows whose entries took these times, given the row's number and the entry's label.
fn timed(arguments: &str, seconds: impl Fn(usize, &str) -> f64) -> Vec<Row> {
    let mut rows = rows(arguments);
    for (number, row) in rows.iter_mut().enumerate() {
        for entry in &mut row.entries {
            entry.seconds = seconds(number, &entry.label());
            entry.best_seconds = entry.seconds;
        }
    }
    rows
}

/// The verdicts of the goals whose line starts with `goal`.
fn verdicts(rows: &[Row], isa: InstructionSet, goal: &str) -> Vec<String> {
    let table = report::verdicts(rows, isa);
    let lines = table.lines().filter(|line| line.starts_with(&format!("| {goal}")));
    lines.map(|line| line.rsplit('|').nth(1).unwrap().trim().into()).collect()
}

/// Runs `call` on the operands of `case`, and asserts that the oracle takes its result, but no
/// longer does once any one element is a little off.
fn assert_judged_in<T: Real, B: Real>(
    case: Case,
    nudge: fn(T) -> T,
    call: impl Fn(Operands<T, B>),
) {
    let regions = bench::regions(case, 0);
    let file = bench::anonymous_file(regions.0[3].end).unwrap();
    // SAFETY: no other process has the file.
    let arena = &mut unsafe { Arena::open(bench::path_of(&file).as_ref()) }.unwrap();
    let oracle = oracle::prepare(case, arena, &regions).unwrap();
    for element in 0..regions.0[2].len() / size_of::<T>() {
        oracle.reset(arena, &regions).unwrap();
        assert!(oracle.check(arena, &regions).is_err(), "doing nothing passed {case:?}");
        call(arena.operands(&regions).unwrap());
        oracle.check(arena, &regions).unwrap();
        let out = arena.operands::<T, B>(&regions).unwrap().out;
        out[element] = nudge(out[element]);
        assert!(
            oracle.check(arena, &regions).is_err(),
            "a wrong element {element} passed {case:?}"
        );
    }
}

fn assert_judged(case: Case, call: impl Fn(Operands<f32>)) {
    assert_judged_in(case, |x| x + 1e-3, call);
}

fn multiply<T: Real, B: Real>(g @ Gemm { m, n, k, .. }: Gemm, x: Operands<T, B>) {
    for (i, j) in (0..m * n).map(|place| (place / n, place % n)) {
        let a =
            |p: usize| -> f64 { x.a[if g.a_transposed { p * m + i } else { i * k + p }].into() };
        let b =
            |p: usize| -> f64 { x.b[if g.b_transposed { j * k + p } else { p * n + j }].into() };
        let start = if g.accumulate { x.out[i * n + j].into() } else { 0.0 };
        x.out[i * n + j] = T::from_f64((0..k).fold(start, |sum, p| sum + a(p) * b(p)));
    }
}

#[test]
fn a_product_with_one_wrong_element_is_refused() {
    for shape in shapes::gemms(&format!("{GEMM_HEADER}a b 3 5 70 N T 0\na b 3 5 7 T N 1")).unwrap()
    {
        let g = shape.case;
        assert_judged(Case::Gemm(g), |x| multiply(g, x));
        let half = Case::Gemm(Gemm { b_type: Type::F16, ..g });
        assert_judged_in::<f32, f16>(half, |x| x + 1e-3, |x| multiply(g, x));
        // Two units in the last place, since the neighbour of a tie is right too.
        let rounded = Case::Gemm(Gemm { ty: Type::Bf16, b_type: Type::Bf16, ..g });
        let nudge = |x: bf16| bf16::from_bits(x.to_bits() + 2);
        assert_judged_in::<bf16, bf16>(rounded, nudge, |x| multiply(g, x));
    }
}

#[test]
fn pooling_with_one_wrong_element_is_refused() {
    let average = shapes::pools(&format!("{POOL_HEADER}a avg_include_pad 1 2 2 3 2 2 0 ceil"))
        .unwrap()[0]
        .case;
    // Each 2×3 plane has a whole window, and one that overhangs the last column.
    assert_judged(Case::Pool(average), |x| {
        for (x, y) in x.a.chunks(6).zip(x.out.chunks_mut(2)) {
            y.copy_from_slice(&[(x[0] + x[1] + x[3] + x[4]) / 4.0, (x[2] + x[5]) / 2.0]);
        }
    });
    assert_judged(Case::Pool(Pool { pass: Pass::Backward, channels_last: true, ..average }), |x| {
        for (place, dx) in x.out.iter_mut().enumerate() {
            let (column, channel) = (place / 2 % 3, place % 2);
            *dx = if column < 2 { x.a[channel] / 4.0 } else { x.a[2 + channel] / 2.0 };
        }
    });
}

#[test]
fn adaptive_pooling_with_one_wrong_element_is_refused() {
    let case = shapes::from_name("avg_exclude_pad-1x1x1x5-to-1x3").unwrap().case;
    let mean = |x: &[f32]| x.iter().sum::<f32>() / x.len() as f32;
    assert_judged(case, |x| {
        x.out.copy_from_slice(&[mean(&x.a[..2]), mean(&x.a[1..4]), mean(&x.a[3..])])
    });
}

#[test]
fn a_convolution_with_one_wrong_element_is_refused() {
    // Two groups of two channels, a filter for each. Of a window's taps, only [1, 1] meets an image of one row.
    let Case::Conv(conv) = shapes::from_name("conv-1x4x1x4-2-2-2-3-3-2").unwrap().case else {
        unreachable!()
    };
    assert_eq!(conv.output, [1, 2, 2, 4]);
    // The places in x, w and y of each product. Outputs 0 and 1 take tap [1, 1], and 2 and 3 take tap [1, 0].
    let products = (0..4).flat_map(|channel| {
        [(0, 3, 0), (2, 3, 1), (1, 2, 2), (3, 2, 3)]
            .map(|(x, w, y)| [4 * channel + x, 4 * channel + w, channel / 2 * 8 + y])
    });
    for pass in [ConvPass::Forward, ConvPass::BackwardData, ConvPass::BackwardWeights] {
        for fast in [false, true] {
            assert_judged(Case::Conv(Conv { pass, fast, ..conv }), |x| {
                x.out.fill(0.0);
                for [a, b, out] in products.clone().map(|places| pass.order(places)) {
                    x.out[out] += x.a[a] * x.b[b];
                }
            });
        }
    }
}

#[test]
fn an_activation_with_one_wrong_element_is_refused() {
    let case = rows("activate --only silu --lengths 9")[0].case;
    assert_judged(case, |x| {
        x.out.iter_mut().zip(x.a).for_each(|(y, x)| *y = *x / (1.0 + (-*x).exp()))
    });
}

#[test]
fn a_vector_with_one_wrong_element_is_refused() {
    let case = |op| rows(&format!("level1 --only {op} --lengths 9"))[0].entries[0].case;
    assert_judged(case("copy"), |x| x.out.copy_from_slice(x.a));
    assert_judged(case("scal"), |x| {
        x.out.iter_mut().for_each(|x| *x *= harness::SCAL_ALPHA as f32)
    });
    assert_judged(case("axpy"), |x| x.out.iter_mut().zip(x.a).for_each(|(y, x)| *y += 0.75 * *x));
    assert_judged(case("dot"), |x| x.out[0] = x.a.iter().zip(x.b).map(|(a, b)| *a * *b).sum());
}

#[test]
fn a_bad_shape_names_its_line_and_cause() {
    let gemm = |line| shapes::gemms(&format!("# comment\n{GEMM_HEADER}{line}")).err().unwrap();
    let pool = |line| shapes::pools(&format!("{POOL_HEADER}{line}")).err().unwrap();
    for (error, expected) in [
        (gemm("a b 4 4 4 N N"), "line 3: 8 columns"),
        (gemm("a b 4 0 4 N N 0"), "line 3: \"0\" is not a size"),
        (gemm("a b 4 4 4 N N 2"), "line 3: \"2\" is neither 0 nor 1"),
        (gemm("a b 65536 65536 1 N N 0"), "line 3: an operand of [65536, 65536] has over"),
        (pool("a max 1 1 2 2 5 1 1 floor"), "line 2: the kernel exceeds"),
        (pool("a max 1 1 5 5 2 2 1 full"), "line 2: no peer rounds \"full\""),
        (shapes::from_name("4x4-NN-0").err().unwrap(), "a product has 3 sizes"),
        (shapes::from_name("4x4x4-NNT-0").err().unwrap(), "\"NT\" is neither N nor T"),
        (shapes::from_name("max-1x1x4x4-2-2").err().unwrap(), "a shape looks like"),
        (
            shapes::from_name("conv-1x6x4x4-8-3-1-1-1-4").err().unwrap(),
            "4 groups must divide both 6",
        ),
        (shapes::from_name("conv-1x6x4x4-8-3-1-0-2-1").err().unwrap(), "the kernel exceeds"),
        (shapes::gemms(shapes::POOL).err().unwrap(), "the first line must name the columns"),
    ] {
        assert!(format!("{error:#}").starts_with(expected), "{error:#}");
    }
}

#[test]
fn filters_take_classes_names_and_patterns() {
    let names: Vec<_> = rows("gemm --set named --only large,*-1x*,bias-1 --type f64 --threads 2")
        .into_iter()
        .map(|row| row.name)
        .collect();
    assert_eq!(names, ["square-512", "square-1000", "square-2048", "conv-1x200", "bias-1"]);
}

#[test]
fn a_change_of_pace_and_a_lucky_turn_leave_ratios_alone() {
    // The machine slows to half speed between the two turns of round 2, and round 4 has a fast moment.
    let times = [[1.0, 1.0, 1.0, 2.0, 2.0], [3.0, 3.0, 6.0, 6.0, 1.0], [2.0, 2.0, 4.0, 4.0, 4.0]];
    let samples = times.map(|times| {
        std::array::from_fn::<_, 5, _>(|round| Sample { round, seconds: times[round] })
    });
    let typical = typical_seconds(&samples.each_ref().map(|samples| &samples[..]));
    for (found, expected) in typical.iter().zip([2.0, 6.0, 4.0]) {
        assert!((found - expected).abs() < 1e-9, "{typical:?}");
    }
}

#[test]
fn a_seed_fixes_the_shapes_of_each_class() {
    let names = |arguments: &str| -> Vec<String> {
        let rows = rows(&format!("gemm pool --set seeded --type f32 --threads 1 {arguments}"));
        rows.into_iter().filter(|row| row.class == "deep").map(|row| row.name).collect()
    };
    let four = names("--seed 7 --per-class 4");
    assert_eq!(four, names("--seed 7 --per-class 9 --only deep")[..4]);
    assert!(names("--seed 8 --per-class 4").iter().all(|name| !four.contains(name)));
}

#[test]
fn drawn_shapes_fill_their_classes_and_can_be_given_by_name() {
    let draw = Draw { seed: 3, per_class: 1000 };
    let tiny: Vec<_> = draw.gemms().into_iter().filter(|shape| shape.class == "tiny").collect();
    let share = |has: fn(&Gemm) -> bool| tiny.iter().filter(|shape| has(&shape.case)).count();
    assert!(share(|g| g.m == 2) > 0 && share(|g| g.m == 32) > 0);
    assert_eq!(share(|g| (2..=32).contains(&g.m)), 1000);
    // 8 is the geometric middle of 2 and 32.
    let halves: [fn(&Gemm) -> bool; 4] =
        [|g| g.k < 8, |g| g.a_transposed, |g| g.b_transposed, |g| g.accumulate];
    assert!(halves.into_iter().all(|half| (440..560).contains(&share(half))));
    for shape in tiny {
        assert_eq!(shapes::from_name(&shape.name).unwrap().case, Case::Gemm(shape.case));
    }
    for shape in draw.pools() {
        let Pool { input, kernel, stride, .. } = shape.case;
        assert!(input.iter().product::<usize>() <= 2_000_000 && stride <= kernel && kernel <= 8);
        assert_eq!(shapes::from_name(&shape.name).unwrap().case, Case::Pool(shape.case));
    }
    for shape in draw.adaptive_pools() {
        assert_eq!(shapes::from_name(&shape.name).unwrap().case, Case::Pool(shape.case));
    }
    for shape in draw.convs() {
        let [_, filters, rows, columns] = shape.case.output;
        assert!(filters % 8 == 0 && [rows, columns].iter().all(|side| (7..=80).contains(side)));
        assert_eq!(shapes::from_name(&shape.name).unwrap().case, Case::Conv(shape.case));
    }
}

#[test]
fn nine_shapes_in_ten_must_reach_the_floor_and_the_others_are_measured_again() {
    let with_slow = |slow: usize| {
        let arguments = "gemm --set seeded --only tiny --per-class 20 --type f32 --threads 1";
        timed(&format!("{arguments} --peers mkl,blis,faer"), |row, label| match label {
            "polyblas" if row < slow => 2.0,
            "polyblas" => 0.5,
            "mkl" => 1.1,
            "faer" => 1.0,
            _ => 9.0,
        })
    };
    let rows = with_slow(2);
    let summary = PEER.summary(&rows.iter().collect::<Vec<_>>()).unwrap();
    assert!((summary.mean - 2f64.powf(0.8)).abs() < 1e-9);
    assert_eq!((summary.tenth, summary.worst.0), (2.0, 0.5));
    assert_eq!(verdicts(&rows, Avx2, "gemm"), ["met"]);
    assert_eq!(verdicts(&with_slow(3), Avx2, "gemm"), ["missed: 9 in 10 ≥ 0.9"]);
    assert_eq!([1, 2].map(|row| goals::doubtful(&rows[row])), [vec![0, 1, 3], vec![]]);
    assert_eq!([0, 1, 2, 3].map(|slot| rows[0].is_outpaced(slot, 7)), [false, false, true, false]);
}

#[test]
fn the_goal_follows_the_instruction_set_and_libxsmm_is_no_peer() {
    let rows = timed("small --set seeded --type f32", |_, _| 1.0);
    assert_eq!(verdicts(&rows, Avx2, "Small gemm"), ["missed: mean ≥ 1.5"]);
    assert_eq!(verdicts(&rows, Avx512, "Small gemm"), ["met"]);
    assert_eq!(PEER.of(&rows[0]), None);
}

#[test]
fn packed_weights_are_judged_against_peers_the_unpacked_and_the_packed_baseline() {
    let rows = timed("bf16 --set seeded --threads 1 --baseline old", |row, label| match label {
        "polyblas packed" => 1.0,
        "polyblas" if row == 5 => 0.9,
        "polyblas" | "baseline packed" => 1.5,
        "baseline" => 0.1,
        "ggml" => 1.3,
        _ => f64::INFINITY,
    });
    let missed = ["met", "missed: mean ≥ 1", "missed: each ≥ 1", "met"];
    assert_eq!(verdicts(&rows, Avx512, "bf16 gemm"), missed);
}

#[test]
fn fast_convolution_is_judged_against_the_peers_and_the_exact_route() {
    let rows =
        timed("conv-fast --set seeded --layout nhwc --threads 1", |row, label| match label {
            "polyblas packed fast" => 1.0,
            "polyblas packed" if row == 3 => 0.9,
            "ort-blocked packed" => 2.1,
            _ => 3.0,
        });
    assert!((PEER.of(&rows[3]).unwrap() - 2.1).abs() < 1e-9);
    assert_eq!(verdicts(&rows, Avx2, "Fast convolution"), ["met", "missed: each ≥ 1"]);
}

#[test]
fn a_capped_run_leaves_out_and_names_what_cannot_be_capped() {
    let rows = plan("gemm --shape 4x4x4-NN-0 --type f64 --threads 1", true);
    let libraries = rows[0].runnable().into_iter().map(|slot| rows[0].entries[slot].library);
    assert!(libraries.eq([Library::Polyblas, Library::Openblas, Library::Blis]));
    assert!(report::write(&rows, Avx2, true).contains("faer, 1 of 1 cases: it cannot be capped"));
}
