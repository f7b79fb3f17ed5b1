//! What the trace records.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, process, thread};

use polyblas::{Call, Engine, EngineBuilder, ErrorKind, Fallback, Guard, MatMut, MatRef};
use tempfile::TempDir;

use crate::support::{Device, Record, read, records};

fn traced(builder: EngineBuilder) -> (Engine, PathBuf, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.log");
    (builder.trace(&path).build().unwrap(), path, folder)
}

fn on_reference() -> EngineBuilder {
    Engine::builder().backends(["reference"])
}

#[test]
fn the_header_has_the_format_versions_cpu_and_threads() {
    let (engine, path, _folder) = traced(Engine::builder().threads(3));
    let header = &read(&path, "trace")[0];
    assert_eq!(header.get("format"), Some("1"));
    assert_eq!(header.get("version"), Some(env!("CARGO_PKG_VERSION")));
    assert_eq!(header.get("threads"), Some("3"));
    assert_ne!(header.fields["cpu"], "");
    let backends = read(&path, "backend");
    assert_eq!(backends.len(), engine.backends().count());
    for (record, backend) in backends.iter().zip(engine.backends()) {
        assert_eq!(record.fields["name"], backend.name());
        assert_eq!(record.fields["version"], backend.info().version);
    }
}

#[test]
#[cfg(feature = "rust")]
fn an_end_has_the_threads_of_its_handle() {
    let (engine, path, _folder) = traced(Engine::builder().backends(["rust"]).threads(3));
    for handle in [engine.with_threads(std::num::NonZeroUsize::MIN), engine] {
        handle.scal(2.0, &mut [1.0f32]).unwrap();
    }
    let ends = read(&path, "end");
    assert_eq!([ends[0].get("threads"), ends[1].get("threads")], [Some("1"), Some("3")]);
}

#[test]
fn a_call_has_a_begin_with_addresses_and_an_end_with_its_time() {
    let (engine, path, _folder) = traced(on_reference());
    let (a, b, mut c) = ([1.0f32; 6], [2.0f32; 12], [1.0f32; 8]);
    let factors = (MatRef::row_major(&a, 2, 3).unwrap(), MatRef::row_major(&b, 4, 3).unwrap().t());
    let output = MatMut::row_major(&mut c, 2, 4).unwrap();
    let layer = engine.labelled("layer 1");
    layer.gemm(0.5, factors.0, factors.1, 1.0, output).unwrap();
    assert_eq!(c, [4.0; 8]);
    assert_eq!(engine.dot(&a, &a).unwrap(), 6.0);

    let (begins, ends) = (read(&path, "begin"), read(&path, "end"));
    let (begin, end) = (&begins[0], &ends[0]);
    assert_eq!(begin.op, "gemm f32 m=2 n=4 k=3 b=t alpha=0.5 beta=1");
    assert_eq!((&end.op, end.key()), (&begin.op, begin.key()));
    assert_eq!(begin.fields["pid"], process::id().to_string());
    for (name, address) in [("a", a.as_ptr()), ("b", b.as_ptr()), ("c", c.as_ptr())] {
        assert_eq!(begin.fields[name], format!("{address:p}"));
    }
    for record in [begin, end] {
        assert_eq!(record.get("label"), Some("layer 1"));
        assert_eq!(record.get("backend"), Some("reference"));
    }
    assert!(end.fields["seconds"].parse::<f64>().unwrap() >= 0.0);
    assert_eq!((end.get("threads"), end.get("fallback")), (Some("1"), None));
    assert_eq!((&*ends[1].op, ends[1].get("label")), ("dot f32 n=6", None));
}

#[test]
fn a_fallback_has_its_reason_and_its_transfer() {
    let builder = Engine::builder().register(Device::new(false));
    let (engine, path, _folder) = traced(builder.backends(["device"]));
    let mut x = engine.zeros::<f32>(4).unwrap();
    engine.fill(2.0, &mut x).unwrap();
    assert_eq!(read(&path, "begin")[0].get("memory"), Some("device"));
    let end = &read(&path, "end")[0];
    assert_eq!(end.get("backend"), Some("reference"));
    let reason = "device declined: it does not have this op";
    assert_eq!(end.get("fallback"), Some(reason));
    assert_eq!(end.get("transferred"), Some("16"));
}

#[test]
fn a_call_that_fails_or_has_no_work_still_ends() {
    let builder = Engine::builder().register(Device::new(false));
    let (engine, path, _folder) = traced(builder.backends(["device"]).fallback(Fallback::Deny));
    let error = engine.fill(2.0f32, &mut [0.0]).unwrap_err();
    engine.scal::<f32>(2.0, &mut [0.0; 0]).unwrap();
    let ends = read(&path, "end");
    assert_eq!(ends[0].fields["error"], error.to_string());
    assert_eq!(ends[1].get("error"), None);
    assert!(ends.iter().all(|end| end.get("backend") == Some("none")));
}

#[test]
fn no_label_breaks_a_line() {
    let (engine, path, _folder) = traced(on_reference().guard(Guard::Error));
    for label in ["a \"b\" | c\\\n\r".to_owned(), "é\u{1}".repeat(5000)] {
        let layer = engine.labelled(label);
        layer.scal(2.0, &mut [f32::NAN]).unwrap_err();
    }
    let ends = read(&path, "end");
    assert_eq!(ends[0].fields["label"], r#"a \"b\" | c\\\n\u000d"#);
    assert!(ends.iter().all(|end| end.op == "scal f32 n=1 alpha=2"));
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.lines().all(|line| line.len() < 4096));
}

#[test]
fn a_label_is_escaped_where_it_could_mislead_and_keeps_its_marks() {
    let (engine, path, _folder) = traced(on_reference().guard(Guard::Error));
    let words = "परत क्\u{200d}ष ชั้นที่ e\u{301}";
    let layer = engine.labelled(format!("{words}\u{9b}\u{202e}\u{2028}\u{2067}\u{7f}\u{e0041}\n"));
    let error = layer.scal(2.0, &mut [f32::NAN]).unwrap_err();
    let shown = format!(r"{words}\u009b\u202e\u2028\u2067\u007f\udb40\udc41\n");
    assert_eq!(read(&path, "end")[0].fields["label"], shown);
    assert!(error.to_string().starts_with(&format!("{shown}: `scal")), "{error}");
}

#[test]
fn threads_and_engines_append_whole_lines_to_one_file() {
    let (_engine, path, _folder) = traced(on_reference());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let engine = on_reference().trace(&path).build().unwrap();
                (0..200).for_each(|_| engine.scal(2.0, &mut [1.0f64; 3]).unwrap());
            });
        }
    });
    let (begins, ends) = (read(&path, "begin"), read(&path, "end"));
    let keys: BTreeSet<_> = begins.iter().map(Record::key).collect();
    assert_eq!((keys.len(), ends.len()), (800, 800));
    assert_eq!(keys, ends.iter().map(Record::key).collect());
    let threads: BTreeSet<_> = keys.iter().map(|[_, thread, _]| thread).collect();
    assert_eq!((threads.len(), read(&path, "trace").len()), (4, 5));
}

#[test]
fn the_path_can_name_the_process() {
    let folder = tempfile::tempdir().unwrap();
    let pattern = folder.path().join("run-%p.log");
    on_reference().trace(pattern).build().unwrap();
    let path = folder.path().join(format!("run-{}.log", process::id()));
    assert_eq!(read(&path, "trace").len(), 1);
}

#[test]
fn an_unwritable_path_is_an_error_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().join("missing/ชั้นที่.log"), folder.path().into()] {
        let error = on_reference().trace(&path).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
    }
}

#[test]
fn today_s_records_have_the_keys_of_format_1() {
    let kept = records(include_str!("trace-format-1.log"));
    let (engine, path, _folder) = traced(on_reference());
    engine.scal(2.0, &mut [1.0f32]).unwrap();
    for kind in ["trace", "backend", "begin", "end"] {
        let old: Vec<_> = kept.iter().filter(|record| record.kind == kind).collect();
        let new = &read(&path, kind)[0];
        let mut required = old[0].fields.keys();
        let missing = required
            .find(|key| old.iter().all(|old| old.get(key).is_some()) && new.get(key).is_none());
        assert_eq!(missing, None, "{kind}");
    }
    for record in kept.iter().filter(|record| !record.op.is_empty()) {
        assert_eq!(record.op.parse::<Call>().unwrap().to_string(), record.op);
    }
}
