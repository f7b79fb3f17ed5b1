//! Files that polyblas 0.1.0 wrote. Every later release must read them alike: never write them again.

mod meaning;

use std::process::Command;

use polyblas::Call;
use polyblas_snapshot::Snapshot;
use serde_json::Value;

use meaning::meaning;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");

/// The JSON objects and the standard error of a command that succeeds.
fn run(args: &[&str]) -> (Vec<Value>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_polyblas"));
    let output = command.env_clear().current_dir(FOLDER).args(args).arg("--json").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let objects = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    (objects.map(Result::unwrap).collect(), String::from_utf8(output.stderr).unwrap())
}

fn replay(file: &str) -> (Vec<Value>, String) {
    let (mut objects, notes) = run(&["replay", "--backends", "reference", file]);
    objects.retain(|object| object["op"].is_string());
    assert!(objects.iter().all(|object| object["check"] == "ok"), "{objects:?}");
    (objects, notes)
}

#[test]
fn a_snapshot_of_every_type_opens() {
    // With their bits. The tensor of the i-th is 2 × 2, and its bytes count up from 7·i.
    let types = "BOOL:8 U8:8 I8:8 U16:16 I16:16 U32:32 I32:32 U64:64 I64:64 F16:16 BF16:16 F32:32 F64:64 \
        C64:64 F8_E4M3:8 F8_E5M2:8 F8_E4M3FNUZ:8 F8_E5M2FNUZ:8 F8_E8M0:8 F6_E2M3:6 F6_E3M2:6 F4:4";
    let snapshot = Snapshot::open(format!("{FOLDER}/0.1.0.safetensors")).unwrap();
    assert_eq!(snapshot.to_string(), "format 1 from polyblas 0.1.0, schema 7, checked");
    assert_eq!(*snapshot.metadata(), [("note".into(), "every type".into())].into());
    for (i, (dtype, bits)) in (0u8..).zip(types.split(' ').map(|t| t.split_once(':').unwrap())) {
        let (name, len) = (dtype.to_lowercase(), bits.parse::<u8>().unwrap() / 2);
        let info = snapshot.info(&name).unwrap();
        assert_eq!((info.dtype().name(), info.shape()), (dtype, &[2, 2][..]));
        assert_eq!(snapshot.load_raw(&name).unwrap(), Vec::from_iter(7 * i..7 * i + len));
    }

    let (files, _) = run(&["inspect", "0.1.0.safetensors"]);
    let tensors = files[0]["tensors"].as_array().unwrap();
    assert_eq!(Vec::from_iter(tensors.iter().map(|tensor| &tensor["checksum"])), ["ok"; 22]);
}

/// The trace has every kind of record, every key and every op. Of a call that was repeated, it keeps the first.
#[test]
fn a_trace_replays_with_its_times_and_the_call_that_crashed() {
    let window = "max shape=1x2x4x4 kernel=2x2 stride=2x2 pad=0x0 rounding=floor layout=nchw";
    let nanoseconds = [
        ("gemm f32 m=2 n=3 k=4 b=t", Some(42_660)),
        ("copy f16 n=7", Some(11_872)),
        ("fill bf16 n=4 value=1", Some(22_092)),
        ("axpy f64 n=6 alpha=2", Some(25_538)),
        ("dot f32 n=10", Some(3_596)),
        ("stats f32 n=9", Some(32_221)),
        (&format!("pool f32 {window}"), Some(66_795)),
        (&format!("pool_backward f32 {window} indices=i32"), Some(47_659)),
        ("fill f32 n=4 value=2", Some(52_027)),
        ("scal f32 n=4 alpha=3e38", Some(2_585)),
        ("scal f32 n=0 alpha=2", Some(1_313)),
        ("scal f64 n=3 alpha=2", Some(0)),
        ("copy f32 n=5", None),
    ];
    let (rows, notes) = replay("0.1.0.log");
    assert_eq!(rows.len(), nanoseconds.len());
    for (op, expected) in nanoseconds {
        let row = rows.iter().find(|row| row["op"] == op).expect(op);
        let logged = row["logged_seconds"].as_f64().map(|seconds| (seconds * 1e9).round() as u32);
        assert_eq!((logged, row["calls"].as_u64()), (expected, Some(1)), "{op}");
        assert_eq!(row["unfinished"], u32::from(expected.is_none()), "{op}");
    }
    for words in ["`copy f32 n=5`", r#"label="the crash""#, "y=0x40", "a fallback", "an error"] {
        assert!(notes.contains(words), "no {words} in: {notes}");
    }
}

/// The file has every op, type, key and word of an op line.
#[test]
fn op_lines_mean_what_they_meant() {
    let lines = include_str!("0.1.0.ops").lines().filter_map(|line| line.split_once("  # "));
    for (line, meant) in lines.clone() {
        assert_eq!(meaning(&line.parse::<Call>().expect(line)), meant, "{line}");
    }
    let (rows, _) = replay("0.1.0.ops");
    let calls: u64 = rows.iter().map(|row| row["calls"].as_u64().unwrap()).sum();
    assert_eq!((lines.count(), calls), (34, 34));
}
