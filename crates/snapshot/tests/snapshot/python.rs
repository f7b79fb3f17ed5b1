//! Files to and from Python's `safetensors`. `../interop.py` is the other side.

use std::fs;
use std::process::Command;

use half::{bf16, f16};
use polyblas_snapshot::{Element, Snapshot, Writer};

use crate::support::{Scratch, report_of, values};

fn python(action: &str, scratch: &Scratch) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop.py");
    report_of(Command::new("python3").args([script, action]).arg(&scratch.path));
}

fn written_by_python(scratch: &Scratch) -> Snapshot {
    python("write", scratch);
    scratch.open()
}

#[test]
#[ignore = "needs the Python packages that ci/snapshots installs"]
fn every_type_travels_from_python_and_back() {
    /// Checks Python's counts against Rust's own, and adds Rust's to the file for Python.
    fn counts<'a, T: Element + PartialEq>(
        (theirs, ours): (&'a Snapshot, Writer<'a>),
        convert: fn(u8) -> T,
    ) -> (&'a Snapshot, Writer<'a>) {
        let (name, counts) = (format!("counts.{}", T::DTYPE), [1, 2, 4, 8, 16, 32].map(convert));
        assert!(values::<T>(theirs, &name) == counts, "{name}");
        (theirs, ours.tensor_with(name, &[2, 3], move || Ok::<_, String>(counts)))
    }
    let scratch = Scratch::new();
    let theirs = written_by_python(&scratch);
    assert_eq!(theirs.to_string(), "plain safetensors, schema 0, unchecked");

    let mut both = (&theirs, Writer::new().schema(4).metadata("from", "Rust"));
    let mut rest: Vec<_> = theirs.tensors().map(|tensor| tensor.name()).collect();
    macro_rules! typed {
        ($($rust:ty: $convert:expr),*) => {$(
            both = counts::<$rust>(both, $convert);
            rest.retain(|name| *name != format!("counts.{}", <$rust>::DTYPE));
        )*};
    }
    typed!(bool: |n| n != 0, u8: |n| n, i8: |n| n as i8, f32: Into::into, f64: Into::into);
    typed!(u16: Into::into, u32: Into::into, u64: Into::into, f16: Into::into);
    typed!(i16: Into::into, i32: Into::into, i64: Into::into, bf16: Into::into);
    #[cfg(feature = "complex")]
    typed!(num_complex::Complex32: |n| f32::from(n).into());
    #[cfg(feature = "float8")]
    {
        typed!(float8::F8E4M3: |n| float8::F8E4M3::from_f32(n.into()));
        typed!(float8::F8E5M2: |n| float8::F8E5M2::from_f32(n.into()));
    }
    let ours = rest.into_iter().fold(both.1, |ours, name| ours.tensor_from(&theirs, name));
    ours.save(&scratch.path).unwrap();
    python("compare", &scratch);
}

#[test]
#[ignore = "needs the Python packages that ci/snapshots installs"]
fn statistics_of_every_type_match_numpy() {
    let snapshot = written_by_python(&Scratch::new());
    assert_eq!(snapshot.metadata().len(), 41);
    for (name, expected) in snapshot.metadata() {
        let (counts, moments): ([u64; 3], [Option<f64>; 4]) =
            serde_json::from_str(expected).unwrap();
        let s = *snapshot.summary(name).unwrap().statistics().unwrap();
        assert_eq!([s.nan(), s.positive_infinity(), s.negative_infinity()], counts, "{name}");
        let tolerance = 1e-13 * moments.into_iter().flatten().map(f64::abs).fold(0.0, f64::max);
        for pair in [s.min(), s.max(), s.mean(), s.deviation()].into_iter().zip(moments) {
            match pair {
                (Some(a), Some(b)) => assert!((a - b).abs() <= tolerance, "{name}: {pair:?}"),
                _ => assert_eq!(pair, (None, None), "{name}"),
            }
        }
    }
}

#[test]
#[ignore = "needs the Python packages that ci/snapshots installs"]
fn format_1_follows_its_specification_and_survives_a_rewrite() {
    let scratch = Scratch::new();
    let original = fs::read(crate::format_1::PATH).unwrap();
    fs::write(&scratch.path, &original).unwrap();
    python("rewrite", &scratch);
    assert_ne!(fs::read(&scratch.path).unwrap(), original);
    let snapshot = scratch.open();
    assert!(snapshot.is_checked());
    assert_eq!(values::<i64>(&snapshot, "step"), [-5_000_000_000]);
}
