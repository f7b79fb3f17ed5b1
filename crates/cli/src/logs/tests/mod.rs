//! The logs in `tests/data` are what MKL and oneDNN printed for calls whose arguments are known.

mod dialects;
mod formats;
mod laws;
mod layers;
mod properties;

use super::*;
use crate::failure::Status;

const MKL: &str = include_str!("../../../tests/data/mkl-2025.log");
const ONEDNN_3: &str = include_str!("../../../tests/data/onednn-3.13.log");
const ONEDNN_2: &str = include_str!("../../../tests/data/onednn-2.6.log");

const SGEMM: &str = "MKL_VERBOSE SGEMM(N,N,30,20,10,0x7ffd1,0x7f1,30,0x7f2,10,0x7ffd2,0x7f3,30) 2.50ms CNR:OFF Dyn:1 FastMM:1 TID:0 NThr:24 WDiv:HOST:+0.000";
const SGEMM_LINE: &str = "gemm f32 m=20 n=30 k=10";
const POOL: &str = "onednn_verbose,exec,cpu,pooling,jit:avx,forward_inference,src_f32::blocked:abcd:f0 dst_f32::blocked:abcd:f0,,alg:pooling_max,mb1ic8_ih14oh14kh3sh1ph1_iw14ow14kw3sw1pw1,0.25";
const TRACE: &str = r#"polyblas trace format=1 pid=7 version=0.1.0 threads=2
polyblas begin pid=7 thread=7 call=1 label="a \" | MKL_VERBOSE SDOT(" x=0x10 | scal f32 n=4 alpha=2
polyblas begin pid=7 thread=8 call=2 x=0x20 y=0x30 | copy f32 n=5
loss 0.5polyblas end pid=7 thread=7 call=1 label="|" threads=2 seconds=0.25 | scal f32 n=4 alpha=2
polyblas future pid=7 | copy f32 n=6
polyblas begin pid=7 thread=8 call=2 x=0x20 y=0x30 | copy f32 n=7
polyblas end pid=7 thread=8 call=2 threads=1 seconds=0.5 | copy f32 n=7
"#;

fn options() -> Options {
    Options { skip_malformed: false, max_line: 1 << 20, max_distinct: 10_000 }
}

fn log(text: impl AsRef<[u8]>) -> Log {
    read(text.as_ref(), &options()).unwrap()
}

fn refusal(text: &str) -> String {
    let failure = read(text.as_bytes(), &options()).err().expect(text);
    assert_eq!(failure.status, Status::Input);
    failure.message
}

/// Each distinct call, after its count.
fn calls(log: &Log) -> Vec<String> {
    let line = |group: &Group| format!("{} {}", group.logged.calls, group.call);
    log.tally.groups.iter().map(line).collect()
}

fn names(list: &tally::ByName) -> Vec<&str> {
    list.0.iter().map(|(name, _)| name.as_str()).collect()
}

#[track_caller]
fn assert_notes(log: &Log, expected: &[&str]) {
    let notes = names(&log.tally.notes);
    for part in expected {
        assert!(notes.iter().any(|note| note.contains(part)), "{part}: {notes:#?}");
    }
}

#[test]
fn scalars_group_as_zero_one_or_other() {
    let scalars = ["0.5", "1", "3", "0", "-0", "1.0", "-1"];
    let lines = scalars.map(|beta| format!("gemm f32 m=1 n=1 k=1 beta={beta}\n"));
    let expected = [
        "3 gemm f32 m=1 n=1 k=1 beta=0.5",
        "2 gemm f32 m=1 n=1 k=1 beta=1",
        "2 gemm f32 m=1 n=1 k=1",
    ];
    assert_eq!(calls(&log(lines.concat())), expected);
}

#[test]
fn logs_are_read_as_people_paste_them() {
    for text in [MKL, ONEDNN_3, ONEDNN_2, TRACE, "# a net\ncopy f32 n=3 # input\n\nscal f64 n=2\n"]
    {
        let each_line = |before: &str, after: &str| -> Vec<u8> {
            let lines = text.lines().map(|line| format!("{before}{line}{after}"));
            lines.collect::<String>().into()
        };
        let utf16 = |mark: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
            let text = format!("{mark}{}", text.replace('\n', "\r\n"));
            text.encode_utf16().flat_map(bytes).collect()
        };
        let forms = [
            each_line("", "\r\n"),
            each_line("", "\r"),
            each_line("\u{feff}", "\n"),
            each_line("2026-01-05T10:11:12.345Z ", " \n\n"),
            each_line("[rank 0] \x1b[32m", "\x1b[0m\n"),
            each_line(" 45%|####  | 9/20\r", "\ncopy done, pool of 4 workers: naïve\n"),
            [b"caf\xe9\n", text.as_bytes()].concat(),
            text.trim_end().into(),
            text.replace(' ', "\u{a0}").into(),
            utf16("\u{feff}", u16::to_le_bytes),
            utf16("\u{feff}", u16::to_be_bytes),
            utf16("", u16::to_le_bytes),
        ];
        for (index, form) in forms.iter().enumerate() {
            assert_eq!(calls(&log(form)), calls(&log(text)), "form {index} of {text}");
        }
    }
    assert_eq!(calls(&log(format!("{SGEMM}{SGEMM}\n"))), [format!("2 {SGEMM_LINE}")]);
}

#[test]
fn a_last_line_may_be_cut_anywhere() {
    let begin = "polyblas begin pid=7 thread=8 call=2 x=0x20 y=0x30 | copy f32 n=5";
    for last in [SGEMM, POOL, begin] {
        let whole = calls(&log(format!("copy f64 n=1\n{last}")));
        assert_eq!(whole.len(), 2);
        for len in 0..last.len() {
            let cut = calls(&log(format!("copy f64 n=1\n{}", &last[..len])));
            assert!(whole.starts_with(&cut), "{}", &last[..len]);
        }
    }
    let crashed = log(format!("{SGEMM}\n{}\nSegmentation fault\n", &SGEMM[..30]));
    assert!(crashed.warnings[0].contains("on line 2, is cut short"));
}

#[test]
fn a_malformed_call_names_its_line_and_cause() {
    let matmul = ONEDNN_3.lines().find(|line| line.contains("matmul")).unwrap();
    let cases = [
        (SGEMM.replace("(N,N", "(N,X"), "SGEMM: transb is `X`"),
        (SGEMM.replace(",20,", ",-20,"), "n is `-20`, which is negative"),
        (SGEMM.replace(",20,", ",2o,"), "n is `2o`, which is not a whole number"),
        (SGEMM.replace(",20,", ",99999999999999999999,"), "too large"),
        (SGEMM.replace(",20,", ","), "it has 12 arguments, but takes 13"),
        (SGEMM.replace("0x7f1,30", "0x7f1,29"), "lda is 29, less than the 30"),
        (SGEMM[..40].to_owned(), "ends inside the arguments"),
        (POOL.replace("oh14", "oh99").replace("_max", "_avg"), "no padding gives oh=99"),
        (POOL.replace("oh14", "oh2"), "no padding gives oh=2"),
        (POOL.replace("_ih", "_jh"), "unexpected size `jh`"),
        (POOL.replace("mb1", "mb1mb2"), "unexpected size `mb`"),
        (POOL.replace(",0.25", ""), "ends before the time"),
        (matmul.replace("3x4:4x5", "3x4:4x5:3x6"), "cannot be multiplied"),
        (matmul.replace(",,,", ",attr-post-ops:sum:half,,"), "`sum` is `half`"),
        (POOL.replace("sh1", "sh0"), "sh=0"),
        (POOL.replace("mb1", ""), "no size `mb`"),
        (POOL.replace("abcd", "abc"), "src has 4 axes"),
        (POOL.replace("pooling_max", "pooling_median"), "not a kind of pooling"),
        (matmul.replace("3x4:4x5", "3x4:7x5"), "cannot be multiplied"),
        ("gemm f32 m=1 n=2".to_owned(), "`k=` is missing"),
        ("polyblas end pid=1 thread=x call=1 seconds=1 | dot f32 n=1".to_owned(), "thread is `x`"),
    ];
    for (line, cause) in cases {
        let text = format!("hello\r\n{SGEMM}\r\n{line}\r\n{SGEMM}\r\n");
        let message = refusal(&text);
        assert!(message.starts_with("line 3: ") && message.contains(cause), "{message}");
        let lenient = Options { skip_malformed: true, ..options() };
        let log = read(text.as_bytes(), &lenient).unwrap();
        assert_eq!(calls(&log), [format!("2 {SGEMM_LINE}")]);
        assert!(log.warnings[0].contains(cause));
    }
}

#[test]
fn a_slip_in_an_op_file_is_an_error_but_a_programs_output_is_not() {
    for slip in ["gem f32 m=1 n=1 k=1", "gemm m=1 n=1 k=1", "GEMM F32 m=1 n=1 k=1", "stats n=3"] {
        assert!(refusal(&format!("dot f32 n=1\n{slip}\n")).starts_with("line 2: "));
        assert_eq!(log(format!("{SGEMM}\n{slip}\n")).warnings.len(), 1);
    }
}

#[test]
fn a_log_without_calls_says_what_it_has() {
    for (text, reason) in [
        ("", "it is empty"),
        ("\nepoch 1\n", "line 2 with `epoch 1`"),
        (MKL.lines().next().unwrap(), "only headers"),
        ("MKL_VERBOSE DGETRF(3,3,0x1,3,0x2,1) 3.99ms\n", "only routines that are skipped: DGETRF"),
        ("MKL_VERBOSE gemm[\x7f", r"line 1: gemm[\u{7f}: the line has no arguments"),
        ("gemm f32 m=1 n=1", "line 1: gemm: `k=` is missing"),
    ] {
        let message = refusal(text);
        assert!(message.contains("no calls") && message.contains(reason), "{message}");
    }
}

#[test]
fn endless_input_meets_a_limit() {
    for byte in [b'x', 0] {
        let failure = read(std::io::repeat(byte), &options()).err().unwrap();
        assert!(
            failure.message.contains("line 1 is longer") && failure.message.contains("--max-line")
        );
    }
    let numbered = |line: fn(u32) -> String| (0..10_001).map(line).collect::<String>();
    let message = refusal(&numbered(|n| format!("dot f32 n={n}\n")));
    assert!(message.contains("line 10001") && message.contains("--max-distinct"));
    let begun = numbered(|n| format!("polyblas begin pid=1 thread=1 call={n} | dot f32 n=1\n"));
    assert!(refusal(&begun).contains("unfinished calls: raise --max-distinct"));
    let routines = log(numbered(|n| format!("MKL_VERBOSE F{n}() 1ms\n")) + SGEMM);
    assert_eq!(routines.tally.skipped.0.len(), 201);
}
