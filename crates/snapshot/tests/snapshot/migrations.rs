use half::f16;
use polyblas_snapshot::{
    Checksum, DType, Element, Error, ErrorKind, Migrations, Result, Snapshot, Step, Tensor, Writer,
};

use crate::support::{Scratch, assert_fails, values};

fn migrated(
    writer: Writer,
    edit: impl Fn(&mut Step) -> Result<()> + Send + Sync,
) -> Result<Snapshot> {
    Scratch::new().round_trip(writer).migrate(&Migrations::new(1).step(0, edit))
}

/// The indices of every element of a shape, in row-major order.
fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(|mut flat: usize| {
        let mut index = vec![0; shape.len()];
        for axis in (0..shape.len()).rev() {
            (index[axis], flat) = (flat % shape[axis], flat / shape[axis]);
        }
        index
    })
}

fn flat(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |flat, (i, len)| flat * len + i)
}

#[test]
fn files_of_every_schema_load_alike_and_can_be_rewritten() {
    let migrations = Migrations::new(3)
        .step(2, |step| step.split("qk", 0, &[("q", 1), ("k", 2)]))
        .step(0, |step| step.transpose("dense"))
        .step(1, |step| step.rename("dense", "qk"));
    let out_in = [1f32, 4.0, 2.0, 5.0, 3.0, 6.0];
    let writers = [
        Writer::new().tensor("dense", &[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]),
        Writer::new().schema(1).tensor("dense", &[3, 2], &out_in),
        Writer::new().schema(2).tensor("qk", &[3, 2], &out_in),
    ];
    for writer in writers {
        let scratch = Scratch::new();
        let old = scratch.round_trip(writer).migrate(&migrations).unwrap();
        let rewrite =
            Writer::new().schema(old.schema()).tensor_from(&old, "q").tensor_from(&old, "k");
        let new = scratch.round_trip(rewrite).migrate(&migrations).unwrap();
        for snapshot in [old, new] {
            let listed: Vec<_> = snapshot.tensors().map(|t| (t.name(), t.shape())).collect();
            assert_eq!(listed, [("k", &[2, 2][..]), ("q", &[1, 2])]);
            assert_eq!(values::<f32>(&snapshot, "q"), [1.0, 4.0]);
            assert_eq!(values::<f32>(&snapshot, "k"), [2.0, 5.0, 3.0, 6.0]);
            let summary = snapshot.summary("k").unwrap();
            assert_eq!(summary.checksum(), Checksum::Verified);
            assert_eq!(summary.statistics().unwrap().mean(), Some(4.0));
        }
    }
}

#[test]
fn permuting_and_splitting_match_plain_indexing() {
    fn check<T: Element + PartialEq>(shape: &[usize], order: &[usize], random: fn() -> T) {
        let data: Vec<T> = (0..shape.iter().product()).map(|_: usize| random()).collect();
        let writer = || Writer::new().tensor("x", shape, &data);

        let permuted = migrated(writer(), |step| step.permute("x", order)).unwrap();
        let permuted = permuted.load::<T>("x").unwrap();
        for (index, value) in indices(shape).zip(&data) {
            let moved: Vec<_> = order.iter().map(|&axis| index[axis]).collect();
            assert!(
                permuted.data()[flat(&moved, permuted.shape())] == *value,
                "{shape:?} {order:?}"
            );
        }

        let Some(&axis) = order.first() else { return };
        let cut = shape[axis] / 3;
        let parts = [("low", cut), ("none", 0), ("high", shape[axis] - cut)];
        let split = migrated(writer(), |step| step.split("x", axis, &parts)).unwrap();
        let (mut low, mut high) = (Vec::new(), Vec::new());
        for (index, &value) in indices(shape).zip(&data) {
            if index[axis] < cut { &mut low } else { &mut high }.push(value);
        }
        assert!(values::<T>(&split, "low") == low && values::<T>(&split, "high") == high);
        assert!(values::<T>(&split, "none").is_empty());
    }
    let cases: [(&[usize], &[usize]); 8] = [
        (&[], &[]),
        (&[5], &[0]),
        (&[0, 3], &[1, 0]),
        (&[3, 0], &[1, 0]),
        (&[9, 17], &[1, 0]),
        (&[9, 1], &[0, 1]),
        (&[3, 2, 5, 11], &[3, 2, 0, 1]),
        (&[3, 4, 5], &[1, 0, 2]),
    ];
    for (shape, order) in cases {
        check(shape, order, fastrand::bool);
        check(shape, order, || fastrand::i16(..));
        check(shape, order, fastrand::f32);
    }
    // Several pieces, which end inside rows; and rows longer than a piece.
    check(&[211, 331], &[1, 0], fastrand::f64);
    check(&[2, 70_001], &[1, 0], fastrand::f64);
}

#[test]
fn a_step_can_convert_reshape_insert_and_remove() {
    let writer = Writer::new()
        .metadata("heads", "2")
        .tensor("w", &[4], &[1f32, 2.0, 3.0, 4.0])
        .tensor("unused", &[], &[0u8]);
    let snapshot = migrated(writer, |step| {
        assert_eq!(step.names(), ["unused", "w"]);
        let heads = step.metadata()["heads"].parse().map_err(Error::custom)?;
        step.convert("w", &[4], |w| Ok(w.data().iter().map(|&x| f16::from_f32(x)).collect()))?;
        step.reshape("w", &[heads, 2])?;
        step.transpose("w")?;
        step.insert("scale", &[], vec![0.5f64])?;
        step.remove("unused")
    });
    let snapshot = snapshot.unwrap();
    assert_eq!(values::<f16>(&snapshot, "w"), [1.0, 3.0, 2.0, 4.0].map(f16::from_f32));
    assert_eq!(values::<f64>(&snapshot, "scale"), [0.5]);
    assert_eq!(snapshot.tensors().len(), 2);
}

#[test]
fn a_conversion_runs_only_when_its_tensor_is_loaded() {
    let writer = Writer::new().tensor("a", &[1], &[1u8]).tensor("b", &[1], &[2u8]);
    let snapshot = migrated(writer, |step| {
        step.convert::<u8, u8>("a", &[1], |_| Err(Error::custom("out of range")))?;
        step.convert("b", &[2], |b: Tensor<u8>| Ok(b.into_vec()))
    });
    let snapshot = snapshot.unwrap();
    assert_fails(snapshot.load::<u8>("a"), ErrorKind::Callback, r#""a": out of range"#);
    assert_fails(snapshot.load::<u8>("b"), ErrorKind::InvalidArgument, "while converting");
}

#[test]
fn damage_shows_through_a_migration_under_its_stored_name() {
    let scratch = Scratch::new();
    scratch.round_trip(Writer::new().tensor("old", &[2, 2], &[1u8, 2, 3, 4]));
    let migrations = Migrations::new(1).step(0, |step| {
        step.split("old", 0, &[("a", 1), ("b", 1)])?;
        step.transpose("b")
    });
    let snapshot = scratch.flip_last_byte().migrate(&migrations).unwrap();
    for name in ["a", "b"] {
        assert_fails(snapshot.load::<u8>(name), ErrorKind::ChecksumMismatch, r#"tensor "old""#);
        assert_fails(snapshot.summary(name), ErrorKind::ChecksumMismatch, r#"tensor "old""#);
    }
}

#[test]
fn a_newer_schema_or_a_missing_step_names_both_versions() {
    let scratch = Scratch::new();
    scratch.round_trip(Writer::new().schema(2));
    let migrate = |schema, steps: &[u32]| {
        let add = |migrations: Migrations<'static>, &from: &u32| migrations.step(from, |_| Ok(()));
        scratch.open().migrate(&steps.iter().fold(Migrations::new(schema), add))
    };
    assert_fails(migrate(1, &[0]), ErrorKind::NewerSchema, "schema 2 and the program has schema 1");
    let words = "schema 2 and the program has schema 5, but no step from 3 to 4";
    assert_fails(migrate(5, &[2, 4]), ErrorKind::MissingStep, words);
    assert_fails(migrate(u32::MAX, &[]), ErrorKind::MissingStep, "from 2 to 3");
    assert_fails(migrate(3, &[2, 2]), ErrorKind::InvalidArgument, "two steps from schema 2");
    assert_fails(migrate(2, &[2]), ErrorKind::InvalidArgument, "a step from schema 2");
    assert_eq!(migrate(2, &[]).unwrap().schema(), 2);
}

#[test]
fn an_edit_that_does_not_fit_is_refused_and_changes_nothing() {
    use ErrorKind::{InvalidArgument as Invalid, NoSuchTensor, WrongType};
    let writer = Writer::new().tensor("m", &[2, 3], &[0u8; 6]).tensor("v", &[2], &[0u8; 2]).raw(
        "packed",
        DType::F4,
        &[2, 2],
        &[0; 2],
    );
    let failed = migrated(writer, |step| {
        assert_fails(step.remove("x"), NoSuchTensor, r#""x": not found"#);
        assert_fails(step.rename("m", "v"), Invalid, "another tensor has this name");
        assert_fails(step.insert("v", &[], vec![0u8]), Invalid, "another tensor");
        assert_fails(step.insert("x", &[2], vec![0u8]), Invalid, "buffer has 1");
        assert_fails(step.reshape("m", &[7]), Invalid, "[2, 3] cannot become [7]");
        assert_fails(step.permute("m", &[1, 1]), Invalid, "axes [1, 1]");
        assert_fails(step.permute("m", &[0, 1, 2]), Invalid, "axes [0, 1, 2]");
        assert_fails(step.transpose("packed"), Invalid, "share bytes");
        assert_fails(step.split("m", 2, &[("a", 1)]), Invalid, "axis 2");
        assert_fails(step.split("m", 1, &[("a", 1), ("b", 1)]), Invalid, "into [1, 1]");
        assert_fails(step.split("m", 0, &[("a", usize::MAX), ("b", 3)]), Invalid, "axis 0");
        assert_fails(step.split("m", 0, &[("a", 1), ("a", 1)]), Invalid, "another tensor");
        let converted = step.convert::<f32, f32>("v", &[2], |v| Ok(v.into_vec()));
        assert_fails(converted, WrongType, "holds U8, not F32");
        assert_eq!(step.names(), ["m", "packed", "v"]);
        step.transpose("v")
    });
    assert_fails(failed, Invalid, "not a matrix (while migrating schema 0 to 1)");
}
