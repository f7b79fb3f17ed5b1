use std::fs::{self, File};
use std::io;

use polyblas_snapshot::{Checksum, ErrorKind, Snapshot, Writer};

use crate::support::{Scratch, assert_fails, handmade, values};

fn small_file(scratch: &Scratch) -> Vec<u8> {
    let writer = Writer::new()
        .schema(2)
        .metadata("epoch", "7")
        .tensor("weight", &[2, 3], &[1i32, 2, 3, 4, 5, 6])
        .tensor("bias", &[2], &[7u8, 8]);
    writer.save(&scratch.path).unwrap();
    fs::read(&scratch.path).unwrap()
}

#[test]
fn every_truncation_is_called_one() {
    let scratch = Scratch::new();
    let bytes = small_file(&scratch);
    for len in 0..bytes.len() {
        assert_fails(scratch.open_bytes(&bytes[..len]), ErrorKind::Truncated, "truncated");
    }
    let longer = scratch.open_bytes(&[&bytes[..], &[0]].concat());
    assert_fails(longer, ErrorKind::Damaged, &format!("header describes {}", bytes.len()));
}

#[test]
fn no_flipped_bit_goes_unnoticed() {
    let scratch = Scratch::new();
    let bytes = small_file(&scratch);
    for bit in 0..8 * bytes.len() {
        let mut flipped = bytes.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        let error = (scratch.open_bytes(&flipped))
            .and_then(|snapshot| snapshot.load_raw("weight").and(snapshot.load_raw("bias")))
            .expect_err(&format!("bit {bit}"));
        // A format's number can only be believed.
        let is_format = bytes[..bit / 8].ends_with(br#""polyblas.format":""#);
        assert!(error.is_damage() || is_format, "bit {bit}: {error}");
    }
}

#[test]
fn a_mismatch_names_the_tensor_and_spares_the_others() {
    // Both sides of the size from which a second thread helps.
    for len in [5, 5 << 20] {
        let (scratch, data) = (Scratch::new(), vec![2u8; len]);
        let writer = Writer::new().tensor("good", &[1], &[1u8]).tensor("bad", &[len], &data);
        assert!(values::<u8>(&scratch.round_trip(writer), "bad") == data);
        let snapshot = scratch.flip_last_byte();

        let mismatch = ErrorKind::ChecksumMismatch;
        let error = assert_fails(snapshot.load::<u8>("bad"), mismatch, r#"tensor "bad": damaged"#);
        assert_eq!((error.tensor(), error.path()), (Some("bad"), Some(&*scratch.path)));
        assert_eq!(values::<u8>(&snapshot, "good"), [1]);
        assert_eq!(snapshot.summary("good").unwrap().checksum(), Checksum::Verified);
        let summary = snapshot.summary("bad").unwrap();
        assert_eq!(summary.checksum(), Checksum::Mismatch);
        assert_eq!(summary.statistics().unwrap().max(), Some(3.0));

        let copied =
            Writer::new().tensor_from(&snapshot, "bad").save(scratch.folder.path().join("copy"));
        assert_fails(copied, mismatch, "model.safetensors");
        assert!(scratch.litter().is_empty());

        let salvaged = Snapshot::open_unchecked(&scratch.path).unwrap();
        assert_eq!(values::<u8>(&salvaged, "bad").last(), Some(&3));
        assert_eq!(salvaged.summary("bad").unwrap().checksum(), Checksum::Unchecked);
    }
}

#[test]
fn foreign_files_are_named() {
    let files: [(&[u8], &str); 11] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "git lfs pull"),
        (b"PK\x03\x04\0\0\x08\x08\0\0\0\0\0\0archive/data.pkl", "PyTorch"),
        (b"\x89HDF\r\n\x1a\n\0\0\0\0\0\x08\x08\0", "HDF5"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "pickle"),
        (b"\x93NUMPY\x01\0v\0{'descr': '<f4'", "NumPy"),
        (b"GGUF\x03\0\0\0\x01\0\0\0\0\0\0\0", "GGUF"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03", "gzip"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (br#"{"weight_map": {}}"#, "JSON"),
        (b"hello\n", "a text file"),
        (b"\x08\x07\x12\x07pytorch\x1a\x03", "starts with the bytes [08, 07, 12"),
    ];
    for (bytes, words) in files {
        let error = assert_fails(Scratch::new().open_bytes(bytes), ErrorKind::Foreign, words);
        assert!(!error.is_damage());
    }
}

#[test]
fn a_header_length_that_spells_a_signature_still_opens() {
    for len in [0x8b1f, 0x01_0280] {
        let bytes = handmade(&format!("{{}}{}", " ".repeat(len - 2)), &[]);
        assert_eq!(Scratch::new().open_bytes(&bytes).unwrap().tensors().len(), 0);
    }
}

#[test]
fn a_header_that_lies_is_refused() {
    use ErrorKind::{Damaged, Truncated, UnknownType};
    let entry = |name: &str, dtype: &str, shape: &str, offsets: &str| {
        format!(r#""{name}":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{offsets}]}}"#)
    };
    let pair = |second| format!("{},{second}", entry("a", "U8", "2", "0,2"));
    let (exabyte, max) = (1u64 << 60, u64::MAX);
    let cases = [
        (entry("a", "U8", &exabyte.to_string(), &format!("0,{exabyte}")), Truncated, "describes"),
        (entry("a", "F32", &format!("{max},{max}"), "0,4"), Damaged, "does not fit"),
        (entry("a", "U8", "0", &format!("{max},{max}")), Damaged, "follows a gap"),
        (entry("a", "F32", "2", "0,4"), Damaged, r#""a": damaged: F32 [2]"#),
        (entry("a", "U8", "4", "4,0"), Damaged, "bytes 4 to 0"),
        (entry("a", "U8", "-4", "0,4"), Damaged, "-4"),
        (entry("a", "F\\u001b[2J", "4", "0,4"), UnknownType, "F\\u{1b}[2J"),
        (pair(entry("b\\n", "U8", "3", "1,4")), Damaged, r#""b\n": damaged: its data overlaps"#),
        (pair(entry("a", "U8", "2", "2,4")), Damaged, "appears twice"),
        (format!(r#""a":{{"x":{}"#, "[".repeat(100_000)), Damaged, "cannot be parsed"),
    ];
    let scratch = Scratch::new();
    for (entries, kind, words) in cases {
        let opened = scratch.open_bytes(&handmade(&format!("{{{entries}}}"), &[0; 4]));
        let error = assert_fails(opened, kind, words);
        assert!(!error.to_string().contains(char::is_control));
    }
    let with_len = |len: u64| scratch.open_bytes(&[&len.to_le_bytes()[..], br#"{"a":"#].concat());
    assert_fails(with_len(max), Damaged, "length is given as");
    assert_fails(with_len(100_000_001), Damaged, "100000000");
    assert_fails(with_len(100_000_000), Truncated, "ends after 5");
    assert_fails(scratch.open_bytes(&[0; 4096]), Damaged, "starts with zeros");
}

#[test]
fn what_another_writer_got_wrong_is_named() {
    use ErrorKind::{Damaged, UnknownType};
    let open = |metadata: &str, dtype: &str, len: usize| {
        let tensor = format!(r#"{{"dtype":"{dtype}","shape":[1],"data_offsets":[0,1]}}"#);
        let header = format!(r#"{{"w":{tensor},"__metadata__":{metadata}}}"#);
        Scratch::new().open_bytes(&handmade(&header, &vec![0; len]))
    };
    assert!(open("null", "U8", 1).unwrap().metadata().is_empty());
    let cases = [
        (open("{}", "I4", 1), UnknownType, r#"tensor "w": its dtype "I4" is unknown"#),
        (open(r#"{"a":"","epoch":7}"#, "U8", 1), Damaged, r#""epoch" is a number, not a string"#),
        (open(r#"{"args":{"lr":1}}"#, "U8", 1), Damaged, r#""args" is a map"#),
        (open(r#"{"seed":null}"#, "U8", 1), Damaged, r#""seed" is null"#),
        (open("{}", "U8", 2), Damaged, "1 extra byte follows the last tensor"),
        (open("{}", "U8", 65), Damaged, "64 extra bytes follow the last tensor"),
    ];
    for (opened, kind, words) in cases {
        assert!(!assert_fails(opened, kind, words).to_string().contains("damaged"));
    }
    assert_fails(open("[]", "U8", 1), Damaged, "the header's metadata cannot be parsed");
    assert_fails(open(r#"{"polyblas.format":"1"}"#, "I4", 1), Damaged, r#"dtype "I4""#);
    let no_shape = Scratch::new().open_bytes(&handmade(r#"{"w":{"dtype":"U8"}}"#, &[]));
    assert_eq!(assert_fails(no_shape, Damaged, "missing field `shape`").tensor(), Some("w"));
}

#[test]
fn an_absent_name_is_shown_its_neighbours() {
    let names = ["b", "d", "f", "h", "j", "l", "n"];
    let writer = names.iter().fold(Writer::new(), |writer, name| writer.tensor(name, &[], &[0u8]));
    let scratch = Scratch::new();
    let snapshot = scratch.round_trip(writer);
    for (absent, first) in [("a", 0), ("c", 0), ("e", 0), ("g", 1), ("i", 2), ("m", 2), ("z", 2)] {
        let words = format!("has {:?} and 2 more", &names[first..first + 5]);
        assert_fails(snapshot.info(absent), ErrorKind::NoSuchTensor, &words);
    }
}

#[test]
fn messages_escape_what_steers_a_terminal_and_keep_combining_marks() {
    let scratch = Scratch::new();
    let snapshot = scratch.round_trip(Writer::new().tensor("น้ำ", &[], &[0u8]));
    let words = r#"tensor "हिंदी's \"\u{9b}\u{202e}\u{2028}": not found; the snapshot has ["น้ำ"]"#;
    assert_fails(snapshot.info("हिंदी's \"\u{9b}\u{202e}\u{2028}"), ErrorKind::NoSuchTensor, words);
}

#[test]
fn a_newer_format_names_both_versions_whatever_else_changed() {
    let metadata = r#""__metadata__":{"polyblas.format":"2","polyblas.writer":"4.5.6"}"#;
    for rest in ["", r#","x":{"dtype":"F128","blocks":[]}"#] {
        let opened = Scratch::new().open_bytes(&handmade(&format!("{{{metadata}{rest}}}"), &[]));
        let error = assert_fails(opened, ErrorKind::NewerFormat, "format 2 (from polyblas 4.5.6)");
        assert!(error.to_string().contains("up to format 1") && !error.is_damage());
    }
}

#[test]
fn a_read_that_fails_on_either_thread_fails_the_load() {
    let (scratch, data) = (Scratch::new(), vec![2u8; 2 << 20]);
    let snapshot = scratch.round_trip(Writer::new().tensor("x", &[data.len()], &data));
    let file = File::options().write(true).open(&scratch.path).unwrap();
    for len in (0..data.len() as u64).rev().step_by(100_000) {
        file.set_len(len).unwrap();
        assert_fails(snapshot.load::<u8>("x"), ErrorKind::Truncated, "shrank");
    }
}

#[test]
fn a_file_that_shrinks_while_open_is_truncated() {
    let scratch = Scratch::new();
    let len = small_file(&scratch).len() as u64;
    let snapshot = scratch.open();
    let file = File::options().write(true).open(&scratch.path).unwrap();
    file.set_len(len - 1).unwrap();
    assert_fails(snapshot.load::<u8>("bias"), ErrorKind::Truncated, "shrank");
    assert_fails(snapshot.summary("bias"), ErrorKind::Truncated, "shrank");
}

#[test]
fn a_missing_file_or_a_folder_is_not_damage() {
    let scratch = Scratch::new();
    let not_found = ErrorKind::Io(io::ErrorKind::NotFound);
    assert_fails(Snapshot::open(&scratch.path), not_found, "model.safetensors: cannot open");
    assert_fails(Snapshot::open(scratch.folder.path()), ErrorKind::InvalidArgument, "a folder");
}
