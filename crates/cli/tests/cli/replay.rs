use crate::{feed, polyblas, run};

const EXAMPLE: &str = "../../examples/convnet.ops";
const STDIN: [&str; 4] = ["replay", "-", "--backends", "reference"];

#[test]
#[cfg(feature = "rust")]
fn the_example_replays_with_the_costliest_call_first() {
    let run = run(&["replay", EXAMPLE, "--backends", "rust", "--json"]);
    let objects = run.shows(0, &[]).objects();
    let field = |name| objects.iter().map(move |object| &object[name]);
    assert_eq!(objects.len(), 10);
    assert_eq!(field("calls").filter_map(|calls| calls.as_u64()).sum::<u64>(), 11);
    assert!(field("op").any(|op| op.as_str().unwrap().contains("rounding=full")));
    assert!(field("backend").all(|backend| backend == "rust"));
    assert!(field("check").all(|check| check == "ok" || check == "sampled"));
    let costs: Vec<f64> = (field("calls").zip(field("seconds")))
        .map(|(calls, seconds)| calls.as_f64().unwrap() * seconds.as_f64().unwrap())
        .collect();
    assert!(costs.is_sorted_by(|a, b| a >= b) && costs[9] > 0.0, "{costs:?}");
}

#[test]
fn vendors_logs_replay_with_checked_results() {
    for (log, distinct) in [("mkl-2025", 25), ("onednn-3.13", 22), ("onednn-2.6", 17)] {
        let run = run(&["replay", "--json", &format!("tests/data/{log}.log")]);
        let objects = run.shows(0, &["skipped: ", "notes: "]).objects();
        let of_first = objects.iter().filter(|object| object["backend"] == objects[0]["backend"]);
        assert_eq!(of_first.count(), distinct);
        for object in objects {
            assert_eq!(object["check"], "ok", "{object}");
            assert!(object["logged_seconds"].as_f64().unwrap() > 0.0);
        }
    }
}

const LOG: &str = "\
MKL_VERBOSE SGEMM(N,N,30,20,10,0x1,0x2,30,0x3,10,0x4,0x5,30) 2.00ms CNR:OFF NThr:24
MKL_VERBOSE SGEMM(N,N,30,20,10,0x1,0x6,30,0x7,10,0x4,0x8,30) 4.00ms CNR:OFF NThr:24
MKL_VERBOSE SCOPY(64,0x1,1,0x1,1) 1.00ms CNR:OFF NThr:24
MKL_VERBOSE DGETRF(3,3,0x1,3,0x2,1) 5.00ms CNR:OFF NThr:24
onednn_verbose,exec,cpu,pooling,jit,forward_inference,src_f32::blocked:abcd:f0 dst_f32::blocked:abcd:f0,,\
alg:pooling_avg_include_padding,mb1ic8_ih14oh14kh3sh1ph1_iw14ow14kw3sw1pw1,3
MKL_VERBOSE SGEMM(N,N,3";

#[test]
fn the_report_states_what_differs_from_the_log() {
    let mut command = polyblas(&STDIN);
    let run = feed(command.args(["--threads", "1"]).env("COLUMNS", "80"), LOG);
    let phrases = [
        "standard input: 4 calls, 3 distinct",
        "gemm f32 m=20 n=30 k=10 2 reference",
        "GFLOP/s 3.00 ms ok",
        "GB/s 1.00 ms ok",
        "0 all right in the log, these calls 10.0 ms in the log 15.0 ms",
        "66.7% of the log's recorded time: 10.0 ms of 15.0 ms",
        "DGETRF: 1 call, 5.00 ms in the log (33.3%)",
        "omits alpha and beta",
        "A copy onto itself is replayed between two buffers (1 call)",
        "ran on 24 threads, and the replay's on up to 1",
        "on line 6, is cut short",
    ];
    run.shows(0, &phrases);
    for line in run.stdout.lines().filter(|line| line.chars().count() > 80) {
        assert!(line.parse::<polyblas::Call>().is_ok(), "too wide: {line}");
    }
}

#[test]
fn top_shortens_the_table_but_not_the_totals() {
    let top = |more: &[&str]| feed(polyblas(&STDIN).args(["--top", "1"]).args(more), LOG);
    top(&[]).shows(0, &["and 2 cheaper distinct calls", "these calls 10.0 ms"]);
    assert_eq!(top(&["--json"]).objects().len(), 1);
}

#[test]
fn the_first_json_object_accounts_for_the_logs_time() {
    let objects = feed(polyblas(&STDIN).args(["--json", "--costliest", "2"]), LOG).objects();
    let log = &objects[0]["log"];
    assert!(objects.len() == 2 && objects[1].get("log").is_none());
    assert_eq!((&log["calls"], &log["untimed_calls"]), (&5.into(), &0.into()));
    let portions =
        [(&log["replayed"], 3, 9.0), (&log["cheaper"][0], 1, 1.0), (&log["skipped"][0], 1, 5.0)];
    for (portion, calls, milliseconds) in portions {
        assert_eq!(portion["calls"], calls);
        assert!((portion["share"].as_f64().unwrap() - milliseconds / 15.0).abs() < 1e-12, "{log}");
    }
    assert!(log["cheaper"][0]["routine"] == "copy" && log["skipped"][0]["routine"] == "DGETRF");
}

#[test]
fn a_long_log_replays_its_costliest_and_its_unfinished_calls() {
    let end = |n: u32| {
        let (ldx, seconds) = (n + 1, if n.is_multiple_of(20) { 2 } else { 1 });
        format!(
            "polyblas end pid=1 thread=1 call={n} seconds={seconds} | scal f32 m=2 n=1 ldx={ldx}\n"
        )
    };
    let trace = (1..=10_000).map(end).collect::<String>()
        + "polyblas begin pid=1 thread=1 call=0 | dot f32 n=1\n";
    let run = feed(polyblas(&STDIN).arg("--json"), trace);
    let phrases = [
        "9.5% of the log's recorded time",
        "leaves out 1 call",
        "Not run are 9500 cheaper distinct calls",
    ];
    let objects = run.shows(0, &phrases).objects();
    let count = |field, value: f64| objects.iter().filter(|object| object[field] == value).count();
    assert_eq!(
        (objects.len(), count("logged_seconds", 2.0), count("unfinished", 1.0)),
        (501, 500, 1)
    );
}

#[test]
#[cfg(feature = "rust")]
fn each_listed_backend_gets_its_row_and_total() {
    let args = ["replay", "-", "--backends", "reference,rust"];
    let ops = "dot f64 n=99\ncopy f32 n=0\n";
    feed(&mut polyblas(&args), ops).shows(0, &["fastest"]);
    let objects = feed(polyblas(&args).arg("--json"), ops).objects();
    let backends = objects.iter().map(|object| object["backend"].as_str().unwrap());
    assert!(backends.eq(["reference", "rust", "reference", "rust"]));
}

#[test]
fn each_limit_names_its_flag() {
    let broadcast = "gemm f32 m=1000 n=1000 k=576460752303 a=0,0 b=0,0";
    let cases: [(&str, &[&str], &str); 7] = [
        ("gemm f32 m=1000000 n=1000000 k=1", &[], "--max-memory"),
        ("copy f32 n=1000", &["--max-memory", "7K"], "needs 7.81 KiB"),
        (broadcast, &[], "--max-arithmetic"),
        ("dot f32 n=1000000000000 incx=0 incy=0", &[], "--max-arithmetic"),
        ("pool f32 max shape=1x1x4000x4000 kernel=2000x2000 stride=1x1", &[], "--max-arithmetic"),
        ("copy f32 n=2", &["--max-distinct", "1"], "--max-distinct"),
        ("copy f32 n=2 # a comment", &["--max-line", "20"], "--max-line"),
    ];
    for (line, flags, phrase) in cases {
        let run = feed(polyblas(&STDIN).args(flags), format!("copy f32 n=1\n{line}\n"));
        run.shows(2, &["line 2", phrase]);
    }
}

#[test]
fn a_failed_allocation_is_no_crash() {
    let mut command = polyblas(&STDIN);
    command.args(["--max-memory", "1e19"]);
    feed(&mut command, "copy f32 n=2 incx=100000000000000000\n").shows(3, &["FAILED", "allocate"]);
}

#[test]
fn bad_input_is_status_2() {
    run(&["replay", "absent.log"]).shows(2, &["cannot read absent.log"]);
    run(&["replay", "tests"]).shows(2, &["cannot read tests"]);
    run(&["replay", EXAMPLE, "--top", "0"]).shows(2, &["--top"]);
    run(&STDIN).shows(2, &["standard input: no calls"]);
    feed(&mut polyblas(&STDIN), b"\x1f\x8b\x08\0").shows(2, &["zcat"]);
    let run = feed(&mut polyblas(&STDIN), "dot f32 n=\x07\ndot f32 n=1\n");
    assert!(!run.shows(2, &["line 1"]).stderr.contains('\x07'));
}

#[test]
fn closed_pipes_are_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = |args: &[&str]| {
        let mut command = polyblas(args);
        command.stdout(writer.try_clone().unwrap()).stderr(writer.try_clone().unwrap());
        feed(&mut command, LOG).status
    };
    for args in [&STDIN[..], &["replay", "-", "--json"], &["backends"], &["--help"]] {
        assert_eq!(closed(args), Some(0), "{args:?}");
    }
    assert_eq!(closed(&["replay", "absent.log"]), Some(2));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_status_3() {
    let full = std::fs::File::create("/dev/full").unwrap();
    feed(polyblas(&["backends"]).stdout(full), "").shows(3, &["cannot write the output"]);
}

#[test]
fn a_raised_limit_takes_in_the_whole_of_a_long_log() {
    let end = |call: u32, seconds: u32, op: &str| {
        format!("polyblas end pid=1 thread=1 call={call} seconds={seconds} | {op}\n")
    };
    // The cheapest call is past a limit, so it is refused if it is among those to run.
    let trace = (1..=10_000)
        .map(|call| end(call, 2, &format!("scal f32 m=2 n=1 ldx={}", call + 1)))
        .chain([end(0, 1, "gemm f32 m=90000 n=90000 k=90000")]);
    feed(polyblas(&STDIN).args(["--max-distinct", "20000"]), trace.collect::<String>())
        .shows(2, &["line 10001"]);
}
