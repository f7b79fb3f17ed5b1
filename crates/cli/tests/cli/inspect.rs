use std::fs;
use std::path::Path;

use polyblas_snapshot::Writer;
use serde_json::json;

use crate::{Run, feed, polyblas, run};

/// The bytes of a snapshot that ends with the data of `odd`.
fn snapshot() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    Writer::new()
        .schema(3)
        .metadata("note", "two\nlines")
        .tensor("dense.weight", &[2, 2], &[1.0f64, 3.0, 5.0, 7.0])
        .tensor("odd\x1b[2J", &[4], &[f32::NAN, f32::INFINITY, f32::INFINITY, 2.5])
        .save(&path)
        .unwrap();
    fs::read(path).unwrap()
}

fn inspect(bytes: &[u8], flags: &[&str]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    run(&[&["inspect", file.path().to_str().unwrap()], flags].concat())
}

#[test]
fn it_shows_versions_and_statistics_with_control_characters_escaped() {
    let phrases = [
        "schema 3",
        r"note = two\nlines",
        "2 tensors, 48 B",
        "dense.weight F64 2x2 4.000 2.236 0 0 0 ok",
        r"odd\u{1b}[2J F32 4 2.500 0 1 2 0 ok",
    ];
    assert!(!inspect(&snapshot(), &[]).shows(0, &phrases).stdout.contains('\x1b'));

    let contents = inspect(&snapshot(), &["--json"]).shows(0, &[]).objects().remove(0);
    assert_eq!((&contents["format"], &contents["schema"]), (&json!(1), &json!(3)));
    let odd = json!({
        "name": "odd\x1b[2J", "dtype": "F32", "shape": [4], "bytes": 16, "checksum": "ok",
        "mean": 2.5, "deviation": 0.0, "min": 2.5, "max": 2.5,
        "nan": 1, "positive_infinity": 2, "negative_infinity": 0,
    });
    assert_eq!(contents["tensors"][1], odd);
}

#[test]
fn damage_is_status_1_and_names_the_tensor() {
    let mut bytes = snapshot();
    inspect(&bytes[..bytes.len() - 1], &[]).shows(1, &["truncated"]);
    *bytes.last_mut().unwrap() ^= 1;
    inspect(&bytes, &[]).shows(1, &["0 0 0 ok", "MISMATCH", "1 tensor: `odd"]);
    let run = inspect(&bytes, &["--json"]);
    assert_eq!(run.shows(1, &[]).objects()[0]["tensors"][1]["checksum"], "mismatch");
}

#[test]
fn plain_safetensors_is_unchecked() {
    let header = br#"{"x":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}"#;
    let bytes = [&(header.len() as u64).to_le_bytes()[..], header, &[7]].concat();
    inspect(&bytes, &[]).shows(0, &["unchecked", "x U8 scalar 7.000 0 0 0 0 none"]);
}

#[test]
fn another_file_is_status_2() {
    inspect(b"version https://git-lfs.github.com/spec/v1\n", &[]).shows(2, &["LFS"]);
    run(&["inspect", "absent.safetensors"]).shows(2, &["absent.safetensors"]);
}

#[test]
fn an_unknown_dtype_is_named_and_is_not_damage() {
    let header = br#"{"x":{"dtype":"I4","shape":[2],"data_offsets":[0,1]}}"#;
    let bytes = [&(header.len() as u64).to_le_bytes()[..], header, &[7]].concat();
    inspect(&bytes, &[]).shows(2, &[r#"tensor "x": its dtype "I4" is unknown"#]);
}

const INDEX: &str = "model.safetensors.index.json";
const SHARDS: [&str; 3] = [
    "model-00001-of-00003.safetensors",
    "model-00002-of-00003.safetensors",
    "model-00003-of-00003.safetensors",
];

fn save(path: &Path, names: &[&str]) {
    let add = |writer: Writer<'static>, name| writer.tensor(name, &[1], &[1f32]);
    names.iter().fold(Writer::new(), add).save(path).unwrap();
}

/// A model's folder with the tensors a to d.
fn checkpoint() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (shard, names) in SHARDS.iter().zip([&["a", "d"][..], &["b"], &["c"]]) {
        save(&folder.path().join(shard), names);
    }
    let weight_map = json!({"a": SHARDS[0], "b": SHARDS[1], "c": SHARDS[2], "d": SHARDS[0]});
    let index = json!({"metadata": {"total_size": 16}, "weight_map": weight_map});
    fs::write(folder.path().join(INDEX), format!("{index:#}")).unwrap();
    fs::write(folder.path().join("config.json"), r#"{"layers": 12}"#).unwrap();
    fs::write(folder.path().join("._model.safetensors"), "from macOS").unwrap();
    folder
}

fn inspect_in(folder: impl AsRef<Path>, args: &[&str]) -> Run {
    feed(polyblas(&[&["inspect"], args].concat()).current_dir(folder), "")
}

/// The names in each JSON object, run together.
fn names(run: &Run) -> Vec<String> {
    let names = |file: &serde_json::Value| {
        let tensors = file["tensors"].as_array().unwrap();
        tensors.iter().map(|tensor| tensor["name"].as_str().unwrap()).collect()
    };
    run.objects().iter().map(names).collect()
}

#[test]
fn a_checkpoint_is_shown_once_by_its_folder_its_index_or_its_files() {
    let folder = checkpoint();
    for args in [&["."][..], &[INDEX], &SHARDS, &[SHARDS[0], INDEX, "."]] {
        let phrases = ["a F32 1", "b F32 1", "c F32 1", "d F32 1", " 3 files: 4 tensors, 16 B"];
        inspect_in(&folder, args).shows(0, &phrases);
        let run = inspect_in(&folder, &[args, &["--json"]].concat());
        assert_eq!(names(run.shows(0, &[])), ["ad", "b", "c"]);
    }
    save(&folder.path().join("adapter.safetensors"), &["e"]);
    assert_eq!(names(inspect_in(&folder, &[".", "--json"]).shows(0, &[])), ["ad", "b", "c", "e"]);
}

#[test]
fn a_missing_shard_or_tensor_is_named_and_the_rest_is_shown() {
    let folder = checkpoint();
    fs::remove_file(folder.path().join(SHARDS[1])).unwrap();
    save(&folder.path().join(SHARDS[0]), &["a"]);
    let phrases = [
        "00001-of-00003.safetensors: despite the index, this shard lacks 1 tensor: `d`",
        "00002-of-00003.safetensors: this shard is missing, and with it 1 tensor",
    ];
    for path in [".", INDEX] {
        assert_eq!(names(inspect_in(&folder, &[path, "--json"]).shows(1, &phrases)), ["a", "c"]);
    }
    fs::remove_file(folder.path().join(INDEX)).unwrap();
    let phrases = ["2 of 3 files", "00002-of-00003.safetensors: this shard is missing"];
    inspect_in(&folder, &["."]).shows(1, &phrases);
}

#[test]
fn shards_may_count_from_zero_and_other_numbered_files_are_no_shards() {
    let folder = tempfile::tempdir().unwrap();
    for stem in ["a-00000-of-00002", "a-00001-of-00002", "best-1-of-5", "c-01-of-99999999"] {
        save(&folder.path().join(format!("{stem}.safetensors")), &["x"]);
    }
    inspect_in(&folder, &["."]).shows(0, &[" 4 files: 4 tensors"]);
}

#[test]
fn a_bad_file_does_not_hide_the_others() {
    let folder = checkpoint();
    let run = inspect_in(&folder, &["absent", "config.json", SHARDS[1], "--json"]);
    let phrases = ["absent: cannot open", "config.json: not the index", "`weight_map`"];
    assert_eq!(names(run.shows(2, &phrases)), ["b"]);
    let empty = tempfile::tempdir().unwrap();
    inspect_in(&empty, &["."]).shows(2, &["no .safetensors file"]);
}

#[test]
fn an_index_is_read_as_windows_saves_it_and_a_cut_one_is_damage() {
    let folder = checkpoint();
    let path = folder.path().join(INDEX);
    let text = format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n"));
    for bytes in
        [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        fs::write(&path, bytes).unwrap();
        inspect_in(&folder, &[INDEX]).shows(0, &["3 files: 4 tensors"]);
    }
    fs::write(&path, &text[..text.len() / 2]).unwrap();
    inspect_in(&folder, &[INDEX]).shows(1, &["index.json: truncated"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_lack_of_memory_is_status_3() {
    let folder = tempfile::tempdir().unwrap();
    let entry = |at| format!(r#""{at}":{{"dtype":"U8","shape":[0],"data_offsets":[0,0]}}"#);
    let header = format!("{{{}}}", (0..100_000).map(entry).collect::<Vec<_>>().join(","));
    let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    fs::write(folder.path().join("many"), bytes).unwrap();
    // Room for the header's text, but not for its tensors.
    let script = r#"ulimit -d 20000 && exec "$0" inspect many"#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_polyblas")]).current_dir(&folder);
    let output = shell.output().unwrap();
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert!(output.stderr.ends_with(b"polyblas: out of memory\n"), "{output:?}");
}
