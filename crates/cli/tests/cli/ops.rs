//! `backends`, and the commands that take op lines.

use serde_json::json;

use crate::{feed, polyblas, run};

const FULL_POOL: &str = "pool f32 max shape=1x256x75x75 kernel=2x2 stride=2x2 rounding=full";

#[test]
fn every_backend_is_available_or_says_why_not() {
    let objects = run(&["backends", "--json"]).shows(0, &[]).objects();
    let mut names: Vec<_> =
        objects.iter().map(|object| object["backend"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["cuda", "mkl", "onednn", "reference", "rust"]);
    for object in &objects {
        assert_eq!(object["available"], object["reason"].is_null(), "{object}");
        assert_eq!(object["available"], object["version"].is_string(), "{object}");
    }
}

#[test]
#[cfg(not(feature = "cuda"))]
fn a_listed_backend_that_is_missing_is_status_2() {
    run(&["backends"]).shows(0, &["cuda missing: not compiled in"]);
    for command in ["explain", "bench"] {
        run(&[command, "--backends", "cuda", "dot f32 n=1"]).shows(2, &["cargo feature `cuda`"]);
    }
}

#[test]
fn bad_settings_are_status_2() {
    run(&[]).shows(2, &["Usage"]);
    run(&["bench", "--backends", "blis"]).shows(2, &["no backend is named \"blis\""]);
    run(&["bench", "--threads", "0"]).shows(2, &["thread count"]);
    run(&["bench", "gemm f32 m=1"]).shows(2, &["`gemm f32 m=1`", "`n=` is missing"]);
    run(&["bench", "Cargo.toml"]).shows(2, &["polyblas replay"]);
    run(&["bench", "copy f64 n=999", "--max-memory", "1k"]).shows(2, &["--max-memory"]);
    run(&["bench", "gemm f32 m=99 n=99 k=99", "--max-arithmetic", "1M"])
        .shows(2, &["--max-arithmetic"]);
    feed(polyblas(&["backends"]).env("POLYBLAS_THREADS", "many"), "")
        .shows(2, &["POLYBLAS_THREADS"]);
}

#[test]
fn explain_shows_the_route_and_the_lowering() {
    let explain =
        |args: &[&str]| feed(polyblas(&["explain", "--backends", "reference"]).args(args), "");
    explain(&[FULL_POOL]).shows(0, &["reference runs it", "1x256x38x38"]);
    // Without quotes.
    let run = explain(&["--json", "gemm", "f32", "m=2", "n=3", "k=0", "beta=2"]);
    let expected = json!({
        "op": "gemm f32 m=2 n=3 k=0 beta=2",
        "lowered": "scal f32 m=2 n=3 alpha=2",
        "output_shape": null,
        "ran_on": "reference",
        "kernel": null,
        "fallback": false,
        "bytes_transferred": 0,
        "route": [{"backend": "reference", "verdict": "runs", "reason": null}],
    });
    assert_eq!(run.shows(0, &[]).objects(), [expected]);
}

#[test]
#[cfg(feature = "onednn")]
fn onednn_declines_full_pooling_and_the_reference_runs_it() {
    let on_onednn = |command| polyblas(&[command, "--backends", "onednn", FULL_POOL]);
    let phrases = ["onednn declined", "reference runs it, as a fallback"];
    feed(&mut on_onednn("explain"), "").shows(0, &phrases);
    let denied = feed(on_onednn("explain").args(["--fallback", "deny"]), "");
    denied.shows(3, &["no backend may run", "onednn declined"]);
    feed(&mut on_onednn("bench"), "").shows(0, &["onednn>reference", "1 call on the reference"]);
    let denied = feed(on_onednn("bench").env("POLYBLAS_FALLBACK", "deny"), "");
    denied.shows(3, &["FAILED", "onednn declined"]);
}

#[test]
fn bench_prints_one_object_for_each_distinct_op() {
    let ops = ["gemm f32 m=9 n=8 k=7 alpha=1", "scal f64 n=64", "gemm f32 k=7 n=8 m=9"];
    let mut command = polyblas(&["bench", "--json"]);
    let run = feed(command.args(ops).env("POLYBLAS_BACKENDS", "reference"), "");
    let [gemm, scal] = &run.shows(0, &[]).objects()[..] else {
        panic!("{run:?}");
    };
    let expected = json!({
        "op": "gemm f32 m=9 n=8 k=7", "backend": "reference", "ran_on": "reference", "calls": 2, "check": "ok",
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&gemm[key], value);
    }
    let work = |object: &serde_json::Value, rate| {
        (object[rate].as_f64().unwrap() * object["seconds"].as_f64().unwrap() * 1e9).round()
    };
    assert_eq!(work(gemm, "gflops"), 2.0 * 9.0 * 8.0 * 7.0);
    assert_eq!(work(scal, "gigabytes_per_second"), 2.0 * 64.0 * 8.0);
}
