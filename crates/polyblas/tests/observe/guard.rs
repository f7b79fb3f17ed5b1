//! What the guard finds, and what it lets pass.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use polyblas::{
    BlockFormat, Conv, Engine, ErrorKind, Fallback, GemmOptions, Guard, Mask, MatMut, MatRef,
    NonFinite, Origin, Pool, Quantised, Result, TensorMut, TensorRef, VecMut, bf16, f16,
};

use crate::support::{Device, read};

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

fn guarded() -> Engine {
    Engine::builder().guard(Guard::Error).build().unwrap()
}

#[track_caller]
fn found<T: std::fmt::Debug>(result: Result<T>, operand: &str, origin: Origin) -> NonFinite {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NonFinite, "{error}");
    let found = NonFinite::of(&error).unwrap();
    assert_eq!((found.operand(), found.origin()), (operand, origin));
    assert_eq!(found.to_string(), error.to_string());
    found.clone()
}

/// A product of 2×2 matrices.
fn gemm(alpha: f32, a: [f32; 4], beta: f32, c: &mut [f32; 4]) -> Result<()> {
    let (a, b) = (MatRef::row_major(&a, 2, 2)?, MatRef::row_major(&[1.0f32; 4], 2, 2)?);
    guarded().gemm(alpha, a, b, beta, MatMut::row_major(c, 2, 2)?)
}

#[test]
fn an_overflow_in_the_fifth_of_eight_layers_is_named() {
    let engine = Engine::builder().backends(["reference"]);
    let engine = engine.guard(Guard::Error).build().unwrap();
    let mut x = vec![1e3f32; 4 * 16];
    let result = (1..=8).try_for_each(|layer| {
        let mut weights = [1.0f32 / 16.0; 16 * 16];
        if layer == 5 {
            weights[3 * 16 + 7] = -3e38;
        }
        let mut y = vec![NAN; 4 * 16];
        engine.labelled(format!("layer {layer}")).gemm(
            1.0,
            MatRef::row_major(&x, 4, 16)?,
            MatRef::row_major(&weights, 16, 16)?,
            0.0,
            MatMut::row_major(&mut y, 4, 16)?,
        )?;
        x = y;
        Ok(())
    });
    let found = found(result, "c", Origin::MadeHere);
    assert_eq!(found.label(), Some("layer 5"));
    assert_eq!(
        found.to_string(),
        "layer 5: `gemm f32 m=4 n=16 k=16` on reference: output c is not finite (made here): \
         0 NaN, 0 +inf and 4 -inf among 64 values, the first at index 7 = [0, 7]"
    );
}

#[test]
fn a_bad_input_stops_the_op_before_it_writes() {
    let mut c = [7.0; 4];
    let result = gemm(1.0, [1.0, 1.0, INF, NAN], 0.0, &mut c);
    let found = found(result, "a", Origin::CameIn);
    let stats = found.stats();
    assert_eq!((stats.nan, stats.positive_infinity), (1, 1));
    assert_eq!((found.first_position(), c), (vec![1, 0], [7.0; 4]));
}

#[test]
fn what_an_op_does_not_read_is_no_input() {
    gemm(1.0, [1.0; 4], 0.0, &mut [NAN; 4]).unwrap();
    gemm(0.0, [NAN; 4], 2.0, &mut [1.0; 4]).unwrap();
    gemm(0.0, [NAN; 4], 0.0, &mut [NAN; 4]).unwrap();
    for alpha in [0.0, 1.0] {
        let result = gemm(alpha, [1.0; 4], 0.5, &mut [NAN; 4]);
        found(result, "c", Origin::CameIn);
    }
    let engine = guarded();
    engine.copy(&[1.0], &mut [NAN]).unwrap();
    engine.fill(1.0, &mut [NAN]).unwrap();
    engine.axpy(0.0, &[NAN], &mut [1.0]).unwrap();
    let mut gaps = [1.0, NAN, 1.0];
    let x = VecMut::strided(&mut gaps, 0, 2, 2).unwrap();
    engine.scal(2.0, x).unwrap();
    assert_eq!(engine.stats(&[NAN, 1.0]).unwrap().nan, 1);
}

#[test]
fn scalars_and_results_are_checked() {
    let (engine, ones) = (guarded(), [1.0; 4]);
    found(gemm(NAN, ones, 0.0, &mut [0.0; 4]), "alpha", Origin::CameIn);
    found(gemm(0.0, ones, INF, &mut [0.0; 4]), "beta", Origin::CameIn);
    found(engine.fill(-INF, &mut [0.0]), "value", Origin::CameIn);
    let result = found(engine.dot(&[1e30f32], &[-1e30]), "result", Origin::MadeHere);
    assert!(result.to_string().ends_with("(made here): it is -inf"));
    assert_eq!(engine.dot(&[2.0f64], &[3.0]).unwrap(), 6.0);
}

#[test]
fn every_element_type_is_checked() {
    let engine = guarded();
    let (mut half, mut brain) = ([f16::ONE, f16::MAX], [bf16::MAX]);
    let overflow = found(engine.scal(2.0, &mut half), "x", Origin::MadeHere);
    assert_eq!(overflow.first_position(), [1]);
    found(engine.scal(2.0, &mut brain), "x", Origin::MadeHere);
    found(engine.scal(2.0, &mut [f64::MAX]), "x", Origin::MadeHere);

    let a = MatRef::row_major(&[1.0f32], 1, 1).unwrap();
    let b = MatRef::row_major(&half, 1, 2).unwrap();
    let mut c = [0.0f32; 2];
    let result = engine.gemm(1.0, a, b, 0.0, MatMut::row_major(&mut c, 1, 2).unwrap());
    found(result, "b", Origin::CameIn);
}

#[test]
fn the_first_index_is_the_same_however_b_is_stored() -> Result<()> {
    let (k, n) = (3, 37);
    let (mut by_rows, mut by_columns) = (vec![1.0f32; k * n], vec![1.0f32; k * n]);
    for (row, col) in [(2, 1), (1, 34), (1, 36)] {
        (by_rows[row * n + col], by_columns[col * k + row]) = (NAN, NAN);
    }
    let b = MatRef::row_major(&by_rows, k, n)?;
    let packed = Engine::builder().build()?.pack(b)?;
    let factors: [polyblas::Factor<'_, f32>; 3] =
        [b.into(), MatRef::col_major(&by_columns, k, n)?.into(), (&packed).into()];
    for b in factors {
        let (a, mut c) = (MatRef::row_major(&[1.0f32; 3], 1, k)?, vec![0.0; n]);
        let result = guarded().gemm(1.0, a, b, 0.0, MatMut::row_major(&mut c, 1, n)?);
        let found = found(result, "b", Origin::CameIn);
        assert_eq!(found.first_position(), [1, 34]);
        assert_eq!((found.stats().nan, found.stats().count()), (3, k * n));
    }
    Ok(())
}

#[test]
fn a_bias_is_an_input_even_without_a_product() -> Result<()> {
    for alpha in [0.0, 1.0] {
        let (one, mut c) = (MatRef::row_major(&[1.0f32], 1, 1)?, [0.0]);
        let (c, bias) = (MatMut::row_major(&mut c, 1, 1)?, [-INF]);
        let options = GemmOptions::new().bias_per_row(&bias).relu();
        let result = guarded().gemm_with(alpha, one, one, 0.0, c, options);
        found(result, "bias", Origin::CameIn);
    }
    Ok(())
}

#[test]
fn pooling_reports_a_position_by_channel_and_pixel() -> Result<()> {
    let (mut x, mut y, mut indices) = ([1.0f32; 2 * 16], [0.0; 2 * 4], [0i64; 2 * 4]);
    let mut pool = |x: &[f32]| {
        guarded().pool_with_indices(
            &Pool::max([2, 2]).stride([2, 2]),
            TensorRef::channels_last(x, [1, 2, 4, 4])?,
            TensorMut::channels_last(&mut y, [1, 2, 2, 2])?,
            TensorMut::channels_last(&mut indices, [1, 2, 2, 2])?,
        )
    };
    pool(&x)?;
    (x[1], x[(2 * 4 + 3) * 2]) = (-INF, -INF);
    let found = found(pool(&x), "x", Origin::CameIn);
    assert_eq!(found.first_position(), [0, 0, 2, 3]);
    Ok(())
}

#[test]
fn a_label_goes_with_its_handle_to_any_thread() {
    let engine = guarded();
    let layer = engine.labelled("outer").labelled("layer 2");
    let label_of = |engine: &Engine| {
        let found = found(engine.scal(2.0, &mut [NAN]), "x", Origin::CameIn);
        found.label().map(str::to_owned)
    };
    let elsewhere = thread::scope(|scope| scope.spawn(|| label_of(&layer)).join().unwrap());
    assert_eq!(elsewhere.as_deref(), Some("layer 2"));
    assert_eq!(label_of(&engine), None);
}

#[test]
fn device_data_is_scanned_on_the_device_if_it_can_and_under_any_policy() -> Result<()> {
    for has_stats in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let (device, path) = (Device::new(has_stats), folder.path().join("trace.log"));
        let downloads = device.downloads.clone();
        let engine = Engine::builder()
            .register(device)
            .backends(["device"])
            .fallback(Fallback::Deny)
            .guard(Guard::Error)
            .trace(&path)
            .build()?;
        let mut x = engine.upload(&[1.0f32, 1e30])?;
        let found = found(engine.scal(1e30, &mut x), "x", Origin::MadeHere);
        assert_eq!((found.backend(), found.first_index()), ("device", 1));
        assert_eq!(downloads.load(Relaxed) == 0, has_stats);

        let counts = engine.counts();
        let work: Vec<_> =
            counts.iter().map(|counts| (counts.calls, counts.bytes_transferred)).collect();
        assert_eq!(work, [(1, 0), (0, 0)]);
        let ends = read(&path, "end");
        assert_eq!(ends.len(), 1);
        assert_eq!(ends[0].fields["error"], found.to_string());
    }
    Ok(())
}

#[test]
fn an_op_on_tensors_is_one_traced_call_and_is_reported_on_its_own_axes() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    let engine = Engine::builder().guard(Guard::Error).trace(&path).build()?;
    let (mut x, mut y) = ([1.0f32; 64], [f16::ZERO; 64]);
    x[1] = 1e5;
    let reversed = TensorRef::dense(&x, [2; 6])?.permuted([5, 4, 3, 2, 1, 0])?;
    let copied = engine.tensor_copy(reversed, TensorMut::dense(&mut y, [2; 6])?);
    assert_eq!(found(copied, "y", Origin::MadeHere).first_index(), 32);

    x[1] = NAN;
    let (a, mut c) = (TensorRef::dense(&x, [2; 6])?.permuted([3, 2, 1, 0, 5, 4])?, [5.0f32; 64]);
    let output = TensorMut::dense(&mut c, [2; 6])?;
    let product = engine.tensor_gemm(1.0, a, a, 0.0, output, GemmOptions::new());
    assert_eq!((found(product, "a", Origin::CameIn).first_index(), c), (2, [5.0; 64]));

    let lines = Vec::from_iter(read(&path, "end").into_iter().map(|record| record.op));
    let expected = [
        "tensor_copy f16 shape=2x2x2x2x2x2 x=1,2,4,8,16,32 x_type=f32",
        "tensor_gemm f32 m=2 n=2 k=2 batch=2x2x2x2 a=t a_batch=4,8,16,32 b=t b_batch=4,8,16,32",
    ];
    assert_eq!(lines, expected);
    Ok(())
}

#[test]
fn a_masks_minus_infinity_is_no_finding_but_its_nan_is() {
    let softmax = |mask: [f32; 2]| {
        guarded().softmax_in_place(1.0, Mask::Added((&mask).into()), &mut [1.0f32; 2])
    };
    softmax([-INF, 0.0]).unwrap();
    softmax([-INF, -INF]).unwrap();
    for special in [NAN, INF] {
        found(softmax([-INF, special]), "mask", Origin::CameIn);
    }
}

#[test]
fn an_infinite_scale_of_quantised_weights_is_found() {
    let product = |scale: f16| {
        let block = [&scale.to_le_bytes()[..], &[0xff; 32]].concat();
        let (a, b) =
            (MatRef::from(&[1.0f32; 32]), Quantised::new(&block, BlockFormat::Q8_0, 1, 32)?);
        guarded().gemm(1.0, a, b, 0.0, MatMut::from(&mut [0.0f32]))
    };
    product(f16::MAX).unwrap();
    found(product(f16::INFINITY), "b's scales", Origin::CameIn);
}

#[test]
fn an_overflow_in_a_convolution_is_found() {
    let (x, mut y) = (TensorRef::dense(&[2e19f32; 2], [1, 1, 2]).unwrap(), [0.0f32]);
    found(
        guarded().conv(&Conv::new(), x, x, TensorMut::dense(&mut y, [1; 3]).unwrap()),
        "y",
        Origin::MadeHere,
    );
}
