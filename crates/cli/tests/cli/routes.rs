//! `auto`, `--save-routes` and `POLYBLAS_ROUTES`.
#![cfg(feature = "rust")]

use std::fs;

use crate::{feed, polyblas, run};

const OPS: [&str; 2] = ["gemm f32 m=40 n=50 k=60", "copy f32 n=3000"];

#[test]
fn auto_stands_beside_the_backends() {
    let timings =
        run(&["bench", "--json", "--backends", "reference,auto", "copy f32 n=3000"]).objects();
    let names: Vec<_> =
        timings.iter().map(|timing| [&timing["backend"], &timing["ran_on"]]).collect();
    assert_eq!(names, [["reference", "reference"], ["auto", "rust"]]);
    run(&["explain", "--backends", "auto", OPS[0]]).shows(0, &["rust runs it"]);
    let checked = run(&["check", "--json", "--backends", "rust,auto", OPS[0]]).objects();
    assert!(
        checked[0]["backend"] == "rust" && checked[checked.len() - 1]["backend"] == "reference"
    );
    run(&["bench", "--backends", "auto,auto"]).shows(2, &["auto is listed twice"]);
    run(&["bench", "--backends", "auto,blis"]).shows(2, &["no backend is named \"blis\""]);
}

#[test]
fn saved_routes_name_each_winner_and_are_followed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my routes");
    let with_routes =
        |args: &[&str], input: &str| feed(polyblas(args).env("POLYBLAS_ROUTES", &path), input);
    let save = [
        "replay",
        "-",
        "--json",
        "--backends",
        "reference,rust",
        "--save-routes",
        path.to_str().unwrap(),
    ];
    let timings = with_routes(&save, &OPS.join("\n")).shows(0, &["Saved 2 routes"]).objects();
    let explain = |op| with_routes(&["explain", op], "");
    for op in OPS {
        let seconds = |timing: &&serde_json::Value| timing["seconds"].as_f64().unwrap().to_bits();
        let winner =
            timings.iter().filter(|timing| timing["op"] == op).min_by_key(seconds).unwrap();
        let winner = winner["backend"].as_str().unwrap();
        explain(op).shows(0, &[&format!("{winner} runs it"), "the routes file names it"]);
    }

    let saved = fs::read_to_string(&path).unwrap().replace("\nrust ", "\nreference ");
    for (text, status, phrases) in [
        (saved.clone(), 0, &["reference runs it"][..]),
        (
            saved.replace("reference", "blis"),
            0,
            &["names blis, which is not available", "rust runs it"],
        ),
        (saved.replace("\ncpu ", "\ncpu Z80 "), 0, &["is for another CPU (Z80", "rust runs it"]),
        (saved.replace("end\n", ""), 2, &["my routes: line 4: the file is cut short"]),
    ] {
        fs::write(&path, text).unwrap();
        explain(OPS[0]).shows(status, phrases);
    }
    with_routes(&save, OPS[1]).shows(0, &["Saved 1 route"]);
}

#[test]
fn routes_replace_no_other_file() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    fs::write(&log, OPS[0]).unwrap();
    for (path, cause) in [
        (log.clone(), "it holds something other than routes"),
        (folder.path().to_owned(), "it is a folder"),
        (folder.path().join("no/routes"), "there is no such folder"),
    ] {
        run(&["replay", log.to_str().unwrap(), "--save-routes", path.to_str().unwrap()])
            .shows(2, &[cause]);
    }
    assert_eq!(fs::read_to_string(log).unwrap(), OPS[0]);
}
