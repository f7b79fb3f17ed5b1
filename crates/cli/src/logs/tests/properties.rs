//! Seeded records: whole ones give their call, and damaged ones give no other call unnoticed.

use fastrand::Rng;
use polyblas::{Call, Engine, Guard, MatMut, MatRef};

use super::*;

/// A product of row-major matrices with gaps, and how each vendor would log it.
fn product(rng: &mut Rng) -> (String, Vec<String>) {
    let [m, n, k] = [(); 3].map(|()| rng.usize(2..3000));
    let (a_is_t, b_is_t) = (rng.bool(), rng.bool());
    let lda = rng.usize(..3) + if a_is_t { m } else { k };
    let ldb = rng.usize(..3) + if b_is_t { k } else { n };
    let words =
        |plain, transposed| [a_is_t, b_is_t].map(|is_t| if is_t { transposed } else { plain });
    let ([a, b], [sycl_a, sycl_b], [tag_a, tag_b]) =
        (words("n", "t"), words("NonTranspose", "Transpose"), words("ab", "ba"));
    let [strides_a, strides_b] = [(a_is_t, lda), (b_is_t, ldb)]
        .map(|(is_t, ld)| if is_t { format!("1x{ld}") } else { format!("{ld}x1") });
    let api = format!(
        "gemm_api,,undef,src_f32::blocked:{tag_a}:f0 wei_f32::blocked:{tag_b}:f0 dst_f32::blocked:ab:f0,lda:{lda} ldb:{ldb} "
    );
    let records = vec![
        format!(
            "MKL_VERBOSE SGEMM({b},{a},{n},{m},{k},0x1,0x2,{ldb},0x3,{lda},0x4,0x5,{n}) 1.50ms CNR:OFF"
        ),
        format!(
            "MKL_VERBOSE oneapi::mkl::blas::row_major::gemm[float](0x1,{sycl_a},{sycl_b},{m},{n},{k},1,0x2,{lda},0x3,{ldb},0,0x4,{n}) 1.50ms GPU0"
        ),
        format!("onednn_verbose,exec,cpu,{api},{m}x{k}:{k}x{n},1.5"),
        format!("onednn_verbose,v1,primitive,exec,cpu,{api},,{m}x{k}:{k}x{n},1.5"),
        format!(
            "onednn_verbose,v1,17.25,primitive,exec,gpu:0,matmul,jit,undef,src:f32::blocked:{tag_a}:{strides_a}:f0 \
             wei:f32::blocked:{tag_b}:{strides_b}:f0 dst:f32::blocked:ab::f0,,,{m}x{k}:{k}x{n},1.5"
        ),
    ];
    (format!("gemm f32 m={m} n={n} k={k} a={a} lda={lda} b={b} ldb={ldb}"), records)
}

fn pooling(rng: &mut Rng) -> (String, Vec<String>) {
    let [batch, channels, height, width] = [(); 4].map(|()| rng.usize(5..200));
    let (kernel, stride, pad) = (rng.usize(3..6), rng.usize(1..4), rng.usize(..3));
    let axis = |c: char, len: usize| {
        let output = (len + 2 * pad - kernel) / stride + 1;
        format!("_i{c}{len}o{c}{output}k{c}{kernel}s{c}{stride}p{c}{pad}")
    };
    let (layout, tag) = if rng.bool() { ("nchw", "abcd") } else { ("nhwc", "acdb") };
    let tensors = format!("src_f32::blocked:{tag}:f0 dst_f32::blocked:{tag}:f0");
    let end = format!(
        "alg:pooling_max,mb{batch}ic{channels}{}{},1.5",
        axis('h', height),
        axis('w', width)
    );
    let records = vec![
        format!("mkldnn_verbose,exec,pooling,jit,forward_inference,fdata:{layout} fws:undef,{end}"),
        format!("mkldnn_verbose,exec,cpu,pooling,jit,forward_inference,{tensors},{end}"),
        format!("dnnl_verbose,exec,cpu,pooling_v2,jit,forward_inference,{tensors},,{end}"),
    ];
    let window = format!("kernel={kernel}x{kernel} stride={stride}x{stride} pad={pad}x{pad}");
    (
        format!("pool f32 max shape={batch}x{channels}x{height}x{width} {window} layout={layout}"),
        records,
    )
}

fn records(seed: u64, rounds: usize) -> Vec<(Call, String)> {
    let mut rng = Rng::with_seed(seed);
    let problems = (0..rounds).flat_map(|_| [product(&mut rng), pooling(&mut rng)]);
    let each = |(line, records): (String, Vec<String>)| {
        let call = laws::op_line(&line).expect(&line);
        records.into_iter().map(move |record| (call.clone(), record))
    };
    problems.flat_map(each).collect()
}

#[test]
fn every_vendors_record_of_a_call_gives_that_call() {
    for (call, record) in records(1, 100) {
        let log = laws::log(record.as_bytes()).expect(&record);
        assert_eq!(calls(&log), [format!("1 {call}")], "{record}");
        assert_eq!(log.tally.groups[0].logged.total_seconds(), Some(0.0015), "{record}");
    }
}

/// As a terminal's width does to a log that is copied from it.
#[test]
fn a_record_that_is_cut_or_wrapped_anywhere_gives_no_other_call() {
    for (call, record) in records(2, 2) {
        for (start, end) in (0..record.len()).map(|at| record.split_at(at)) {
            for text in [start.to_owned(), format!("{start}\n{end}\n")] {
                let read = laws::log(text.as_bytes()).map(|log| calls(&log));
                assert!(read.is_none_or(|read| read == [format!("1 {call}")]), "{text}");
            }
        }
    }
}

/// The trace of a product under each label, and the op lines.
fn traced(labels: &[String]) -> (String, Vec<String>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let builder = Engine::builder().backends(["reference"]).guard(Guard::Error);
    let engine = builder.trace(file.path()).build().unwrap();
    let mut lines = Vec::new();
    for (label, k) in labels.iter().zip(100..) {
        // Every other call fails, so that its record quotes the label again in the guard's message.
        let (x, mut y) = (vec![[1.0, f32::NAN][k % 2]; k], [0.0]);
        let (x, y) =
            (MatRef::row_major(&x, 1, k).unwrap(), MatMut::row_major(&mut y, 1, 1).unwrap());
        assert_eq!(
            engine.labelled(label.as_str()).gemm(0.25, x, x.t(), 0.0, y).is_ok(),
            k % 2 == 0
        );
        lines.push(format!("1 gemm f32 m=1 n=1 k={k} alpha=0.25"));
    }
    (std::fs::read_to_string(file.path()).unwrap(), lines)
}

#[test]
fn a_trace_gives_its_calls_whatever_their_labels() {
    let pieces = [
        "\"",
        "\\",
        "|",
        " ",
        "\n",
        "\r",
        "#",
        "\u{1b}[",
        "\u{9b}",
        "\u{2028}",
        "\u{a0}",
        "\0",
        "ชั้",
        " seconds=x ",
        "polyblas: ",
        "polyblas begin pid=1 ",
        "| dot f32 n=1",
        "` on x: non_finite=1",
        SGEMM,
        POOL,
    ];
    let mut rng = Rng::with_seed(3);
    let mut label = |_| (0..rng.usize(..12)).map(|_| rng.choice(pieces).unwrap()).collect();
    let (trace, lines) = traced(&(0..300).map(&mut label).collect::<Vec<String>>());
    let log = laws::trace(trace.as_bytes()).unwrap();
    assert_eq!((calls(&log), log.unfinished.len(), log.warnings), (lines, 0, vec![]));
}

#[test]
fn a_trace_that_is_cut_or_has_one_wrong_byte_gives_no_other_call_unnoticed() {
    let (trace, lines) = traced(&["layer".to_owned()]);
    let places = trace.find("polyblas begin").unwrap()..trace.len();
    for (at, byte) in places.flat_map(|at| b"07 \n|\"=x".map(|byte| (at, byte))) {
        let mut damaged = trace.clone().into_bytes();
        damaged[at] = byte;
        for bytes in [&damaged, &trace.as_bytes()[..at]] {
            let Some(log) = laws::trace(bytes) else { continue };
            let is_flagged = !log.warnings.is_empty()
                || !log.unfinished.is_empty()
                || names(&log.tally.notes).iter().any(|note| note.contains("damaged"));
            assert!(calls(&log) == lines || is_flagged, "{}", String::from_utf8_lossy(bytes));
        }
    }
}

#[test]
fn damaged_records_are_read_or_refused() {
    let made = records(5, 2);
    let op_lines: Vec<String> = made.iter().map(|(call, _)| call.to_string()).collect();
    let kept = [MKL, ONEDNN_3, ONEDNN_2, dialects::MKL_DNN, TRACE].into_iter().flat_map(str::lines);
    let lines: Vec<&str> = kept
        .chain(made.iter().map(|(_, record)| record).chain(&op_lines).map(String::as_str))
        .collect();
    let numbers =
        ["", "0", "1", "-1", "9223372036854775807", "18446744073709551615", "4294967296", "1e308"];
    let signs = ",:x(){}[é\"\\| z_+*\u{202e}\u{9b}".chars().map(String::from);
    let pieces: Vec<String> = numbers.map(String::from).into_iter().chain(signs).collect();
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..10_000 {
        let mut line: Vec<char> = rng.choice(&lines).unwrap().chars().collect();
        for _ in 0..rng.usize(1..4) {
            let digits: Vec<usize> =
                (0..line.len()).filter(|&at| line[at].is_ascii_digit()).collect();
            let at =
                (rng.choice(digits).filter(|_| rng.bool())).unwrap_or(rng.usize(..=line.len()));
            let end = line.len().min(at + rng.usize(..2));
            line.splice(at..end, rng.choice(&pieces).unwrap().chars());
        }
        let line = String::from_iter(line);
        laws::op_line(&line);
        accepted += usize::from(laws::trace(line.as_bytes()).is_some());
    }
    assert!(accepted > 2000, "{accepted}");
}
