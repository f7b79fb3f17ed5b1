use std::cell::RefCell;
use std::convert::Infallible;
use std::fs;
use std::rc::Rc;

use bytemuck::Pod;
use half::{bf16, f16};
use polyblas_snapshot::{DType, Element, ErrorKind, FORMAT, Writer};

use crate::support::{Scratch, assert_fails, handmade, values};

#[test]
fn every_type_keeps_every_bit() {
    fn check<T: Element + Pod>(name: &str) {
        check_as::<T, T>(name, |bits| bits, |value| value);
    }
    fn check_as<T: Element, Bits: Pod>(
        name: &str,
        from_bits: fn(Bits) -> T,
        to_bits: fn(T) -> Bits,
    ) {
        let mut bits = [Bits::zeroed(); 600];
        fastrand::Rng::with_seed(1).fill(bytemuck::cast_slice_mut(&mut bits));
        let (scratch, saved) = (Scratch::new(), bits.map(from_bits));
        let snapshot = scratch.round_trip(Writer::new().tensor("x", &[2, 3, 100], &saved));
        assert_eq!(snapshot.info("x").unwrap().dtype().to_string(), name);
        let loaded = snapshot.load::<T>("x").unwrap();
        assert_eq!(loaded.shape(), [2, 3, 100]);
        let bytes: &[u8] = bytemuck::cast_slice(&bits);
        let loaded: Vec<Bits> = loaded.into_vec().into_iter().map(to_bits).collect();
        assert_eq!(bytemuck::cast_slice::<Bits, u8>(&loaded), bytes);
        assert_eq!(snapshot.load_raw("x").unwrap(), bytes);
    }
    check::<u8>("U8");
    check::<i8>("I8");
    check::<u16>("U16");
    check::<i16>("I16");
    check::<u32>("U32");
    check::<i32>("I32");
    check::<u64>("U64");
    check::<i64>("I64");
    check_as("F16", f16::from_bits, f16::to_bits);
    check_as("BF16", bf16::from_bits, bf16::to_bits);
    check::<f32>("F32");
    check::<f64>("F64");
    #[cfg(feature = "complex")]
    check::<num_complex::Complex32>("C64");
    #[cfg(feature = "float8")]
    {
        check::<float8::F8E4M3>("F8_E4M3");
        check::<float8::F8E5M2>("F8_E5M2");
    }
}

#[test]
fn any_nonzero_byte_loads_as_true() {
    let mask: Vec<_> = (0..300_000).map(|i| i % 3 == 0).collect();
    let writer = Writer::new().tensor("mask", &[mask.len()], &mask).raw(
        "odd",
        DType::Bool,
        &[4],
        &[0, 1, 2, 255],
    );
    let snapshot = Scratch::new().round_trip(writer);
    assert!(values::<bool>(&snapshot, "mask") == mask);
    assert_eq!(values::<bool>(&snapshot, "odd"), [false, true, true, true]);
}

#[test]
fn scalars_empty_tensors_and_odd_names_load() {
    let names = ["", "a\"b\\", "line\nbreak\0", "权重", "polyblas.format"];
    let mut writer =
        Writer::new().tensor::<f32>("empty", &[3, 0], &[]).tensor::<u8>("empty too", &[0], &[]);
    for name in names {
        writer = writer.tensor(name, &[], &[2.5f64]);
    }
    let snapshot = Scratch::new().round_trip(writer);
    assert_eq!(snapshot.load::<f32>("empty").unwrap().shape(), [3, 0]);
    snapshot.load_into::<u8>("empty too", &mut []).unwrap();
    for name in names {
        let scalar = snapshot.load::<f64>(name).unwrap();
        assert_eq!((scalar.shape(), scalar.data()), (&[][..], &[2.5][..]));
    }
}

#[test]
fn metadata_without_tensors_comes_back_with_the_versions() {
    let snapshot = Scratch::new().round_trip(Writer::new().schema(9).metadata("note", "é\n"));
    assert_eq!(*snapshot.metadata(), [("note".into(), "é\n".into())].into());
    assert_eq!(snapshot.tensors().len(), 0);
    assert_eq!((snapshot.format(), snapshot.schema()), (Some(FORMAT), 9));
    assert_eq!(snapshot.written_by().unwrap().to_string(), env!("CARGO_PKG_VERSION"));
    assert!(snapshot.is_checked());
}

#[test]
fn a_plain_misaligned_file_opens_as_schema_0_and_says_it_is_unchecked() {
    let header = r#"{"x":{"dtype":"F64","shape":[1],"data_offsets":[1,9]},
        "byte":{"dtype":"U8","shape":[],"data_offsets":[0,1]},"__metadata__":null}"#;
    for padding in 0..8 {
        let header = " ".repeat(padding) + header;
        let bytes = handmade(&header, &[&[7][..], &1.5f64.to_le_bytes()].concat());
        let snapshot = Scratch::new().open_bytes(&bytes).unwrap();
        assert_eq!(values::<f64>(&snapshot, "x"), [1.5]);
        assert_eq!((snapshot.format(), snapshot.written_by()), (None, None));
        assert_eq!(snapshot.to_string(), "plain safetensors, schema 0, unchecked");
    }
}

#[test]
fn the_safetensors_crate_reads_our_files_and_finds_them_aligned_and_repeatable() {
    let scratch = Scratch::new();
    let save = || {
        let writer = Writer::new()
            .metadata("format", "pt")
            .tensor("a", &[3], &[1u8, 2, 3])
            .tensor("b", &[1], &[4i16])
            .tensor("c", &[1], &[5f64]);
        writer.save(&scratch.path).unwrap();
        fs::read(&scratch.path).unwrap()
    };
    let bytes = save();
    assert_eq!(save(), bytes);
    let theirs = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(theirs.tensor("c").unwrap().data(), 5f64.to_le_bytes());
    for (name, size) in [("b", 2), ("c", 8)] {
        let position = theirs.tensor(name).unwrap().data().as_ptr().addr() - bytes.as_ptr().addr();
        assert_eq!(position % size, 0);
    }
}

#[test]
fn a_tensor_made_in_pieces_loads_on_several_threads() {
    const LEN: usize = 1_200_001;
    let count = |first: usize, piece: &mut [u32]| {
        assert!(size_of_val(piece) <= 4 << 20);
        piece.iter_mut().zip(first as u32..).for_each(|(x, i)| *x = i);
        Ok::<_, Infallible>(())
    };
    let snapshot = Scratch::new().round_trip(Writer::new().tensor_in_pieces("x", &[LEN], count));
    let expected = Vec::from_iter(0..LEN as u32);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(values::<u32>(&snapshot, "x") == expected));
        }
    });
}

#[test]
fn fetched_tensors_are_alive_one_at_a_time() {
    let previous = RefCell::new(None::<Rc<[u8]>>);
    let mut writer = Writer::new();
    for i in 0..3u8 {
        let previous = &previous;
        writer = writer.tensor_with(i.to_string(), &[2], move || {
            let data: Rc<[u8]> = Rc::new([i; 2]);
            let previous = previous.replace(Some(data.clone()));
            assert_eq!(previous.map(|data| Rc::strong_count(&data)), (i > 0).then_some(1));
            Ok::<_, Infallible>(data)
        });
    }
    assert_eq!(values::<u8>(&Scratch::new().round_trip(writer), "2"), [2, 2]);
}

#[test]
fn progress_rises_to_the_total() {
    let big = vec![0u16; 300_000];
    let mut calls = Vec::new();
    let writer = Writer::new()
        .tensor("big", &[big.len()], &big)
        .tensor("small", &[1], &[1u8])
        .progress(|p| calls.push(format!("{} {}/{}", p.tensor, p.written, p.total)));
    writer.save(&Scratch::new().path).unwrap();
    let expected = ["big 262144", "big 524288", "big 600000", "small 600001"];
    assert_eq!(calls, expected.map(|call| format!("{call}/600001")));
}

#[test]
fn a_bad_load_names_its_cause_and_leaves_the_buffer_alone() {
    let snapshot = Scratch::new().round_trip(Writer::new().tensor("w", &[2], &[1f32, 2.0]));
    let missing = snapshot.load::<f32>("v");
    assert_fails(missing, ErrorKind::NoSuchTensor, r#""v": not found; the snapshot has ["w"]"#);
    assert_fails(snapshot.load::<i32>("w"), ErrorKind::WrongType, "holds F32, not I32");
    let mut buffer = [9f32; 3];
    let too_long = snapshot.load_into("w", &mut buffer);
    assert_fails(too_long, ErrorKind::InvalidArgument, "2 elements, but the buffer has 3");
    assert_eq!(buffer, [9.0; 3]);
}

#[test]
fn a_bad_save_names_its_cause_and_writes_nothing() {
    let new = Writer::new;
    let one = |name| new().tensor(name, &[1], &[1u8]);
    let cases = [
        (new().tensor("w", &[2, 2], &[1u8; 3]), "4 elements, but the buffer has 3"),
        (new().tensor::<u8>("w", &[usize::MAX, 2], &[]), "too large"),
        (new().tensor::<u8>("w", &[usize::MAX, 2, 0], &[]), "too large"),
        (new().raw("w", DType::F4, &[3], &[0, 0]), "whole bytes"),
        (new().raw("w", DType::F32, &[1], &[0]), "4 bytes, but the buffer has 1"),
        (new().tensor_with("w", &[2], || Ok::<_, Infallible>([1u8])), "buffer has 1"),
        (one("w").tensor("w", &[1], &[1f32]), "added twice"),
        (one("__metadata__"), "reserves this name"),
        (new().metadata("polyblas.schema", "3"), "is reserved"),
    ];
    let scratch = Scratch::new();
    for (writer, words) in cases {
        assert_fails(writer.save(&scratch.path), ErrorKind::InvalidArgument, words);
        assert!(!scratch.path.exists() && scratch.litter().is_empty());
    }
}
