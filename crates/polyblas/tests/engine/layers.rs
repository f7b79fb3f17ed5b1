//! Convolution, quantised weights, softmax and the norms, as a program calls them.

use polyblas::{
    Activation, BlockFormat, Conv, ConvOptions, Engine, ErrorKind, GemmOptions, Mask, MatMut,
    MatRef, Norm, Quantised, Result, TensorMut, TensorRef, VecRef,
};

use crate::assert_fails;

#[track_caller]
fn refused<T>(result: Result<T>, cause: &str) {
    assert_fails(result, ErrorKind::InvalidArgument, cause);
}

#[test]
fn a_bad_convolution_names_its_cause_and_writes_nothing() -> Result<()> {
    let (engine, mut y) = (Engine::builder().build()?, [7.0f32; 64]);
    let ones = |shape: [usize; 3]| TensorRef::strided(&[1.0f32], 0, shape, [0; 3]);
    let (plain, huge) = (Conv::new(), usize::MAX / 2);
    for (conv, w, output, cause) in [
        (plain.groups(3), [6, 1, 3], [1, 6, 3], "3 groups do not divide 4 channels"),
        (plain.groups(2), [3, 2, 3], [1, 3, 3], "2 groups do not divide"),
        (plain.groups(0), [2, 4, 3], [1, 2, 3], "groups"),
        (plain, [2, 3, 3], [1, 2, 3], "2x3x3"),
        (plain, [2, 4, 3], [1, 2, 4], "y is 1x2x4, but an input of 1x4x5 gives 1x2x3"),
        (plain.pad([1]), [2, 4, 8], [1, 2, 1], "there is no output"),
        (plain.stride([0]), [2, 4, 3], [1, 2, 3], "stride"),
        (plain.stride([1, 1]), [2, 4, 3], [1, 2, 3], "the stride has 2 axes"),
        (plain.dilation([huge]), [2, 4, 3], [1, 2, 3], "over the limit"),
        (plain.pad([huge]), [2, 4, 3], [1, 2, 3], "over the limit"),
        (Conv::transposed().stride([2]).output_pad([2]), [4, 2, 3], [1, 2, 13], "output padding"),
        (Conv::transposed().stride([huge]), [4, 2, 3], [1, 2, 13], "over the limit"),
    ] {
        refused(
            engine.conv(&conv, ones([1, 4, 5])?, ones(w)?, TensorMut::dense(&mut y, output)?),
            cause,
        );
    }
    for (options, cause) in [
        (ConvOptions::new().bias(&[0.0f32; 3]), "the bias has 3 values, but there are 2 filters"),
        (ConvOptions::new().activation(Activation::Clamp { lo: 1.0, hi: 0.0 }), "clamp"),
    ] {
        let output = TensorMut::dense(&mut y, [1, 2, 3])?;
        refused(
            engine.conv_with(&plain, ones([1, 4, 5])?, ones([2, 4, 3])?, output, options),
            cause,
        );
    }
    assert_eq!(y, [7.0; 64]);
    Ok(())
}

#[test]
fn quantised_weights_are_within_half_a_step_at_any_alignment() -> Result<()> {
    let engine = Engine::builder().build()?;
    let weights = Vec::from_iter((0..19 * 64).map(|at| (at as f32).sin()));
    let identity = Vec::from_iter((0..64 * 64).map(|at| f32::from(at % 65 == 0)));
    // Q4_0 has no level for the opposite of its largest weight, which is then a whole step off.
    for (format, tolerance) in [(BlockFormat::Q8_0, 0.0045), (BlockFormat::Q4_0, 0.126)] {
        let bytes = [&[0][..], &format.quantise(&weights)?].concat();
        let blocks = Quantised::new(&bytes[1..], format, 19, 64)?;
        let packed = engine.pack_quantised(blocks)?;
        for b in [polyblas::Factor::from(blocks), (&packed).into()] {
            for options in [GemmOptions::new(), GemmOptions::new().allow_int8()] {
                let mut widened = vec![0.0; weights.len()];
                engine.gemm_with(
                    1.0,
                    MatRef::row_major(&identity, 64, 64)?,
                    b,
                    0.0,
                    MatMut::col_major(&mut widened, 64, 19)?,
                    options,
                )?;
                let worst = widened
                    .iter()
                    .zip(&weights)
                    .map(|(widened, weight)| (widened - weight).abs())
                    .fold(0.0, f32::max);
                assert!(worst > 0.0 && worst <= tolerance, "{format}: {worst}");
            }
        }
    }
    Ok(())
}

#[test]
fn bad_blocks_name_both_sizes() {
    refused(
        Quantised::new(&[0u8; 67], BlockFormat::Q8_0, 2, 32),
        "take 68 bytes, but there are 67",
    );
    refused(
        Quantised::new(&[0u8; 144], BlockFormat::Q4K, 1, 128),
        "k is 128, which is no multiple of the 256",
    );
    assert!(Quantised::new(&[0u8; 0], BlockFormat::Q6K, usize::MAX, 256).is_err());
    refused(BlockFormat::Q4_0.quantise(&[0.0; 33]), "33 weights are no multiple of the 32");
    for unfit in [f32::NAN, f32::INFINITY, 1e9] {
        refused(BlockFormat::Q8_0.quantise(&[&[0.0; 63][..], &[unfit]].concat()), "weight 63 is");
    }
    assert_fails(BlockFormat::Q6K.quantise(&[0.0; 256]), ErrorKind::Unsupported, "not q6_k");
}

#[test]
fn bad_rows_name_their_cause_and_write_nothing() -> Result<()> {
    let (engine, x, mut y) = (Engine::builder().build()?, [1.0f32; 6], [7.0f32; 6]);
    let rows = MatRef::row_major(&x, 2, 3)?;
    let mask = Mask::Added(MatRef::row_major(&x, 1, 2)?);
    refused(
        engine.softmax(1.0, mask, rows, MatMut::row_major(&mut y, 2, 3)?),
        "cannot be broadcast",
    );
    refused(engine.softmax(1.0, Mask::None, rows, &mut y), "shapes do not match");
    refused(engine.softmax_in_place(f32::NAN, Mask::None, &mut y), "must be finite");
    refused(
        engine.norm_in_place(Norm::rms(&x[..5]), &mut y),
        "rms_norm: the gain has 5 values, but a row has 6",
    );
    refused(engine.norm_in_place(Norm::layer(&x).bias(&x[..5]), &mut y), "the bias has 5 values");
    refused(engine.norm_in_place(Norm::layer(&x).eps(-1.0), &mut y), "eps is -1.0");
    assert_eq!(y, [7.0; 6]);
    Ok(())
}

#[test]
fn a_tensor_of_few_axes_is_a_matrix_or_a_vector() -> Result<()> {
    let values = [0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
    let matrices =
        MatRef::try_from(TensorRef::dense(&values, [1, 2, 2, 2])?.permuted([0, 3, 1, 2])?)?;
    assert_eq!(matrices.to_vec()?, [0.0, 2.0, 4.0, 6.0, 1.0, 3.0, 5.0, 7.0]);
    assert_eq!(
        VecRef::try_from(TensorRef::strided(&values, 7, [1, 3], [0, -2])?)?.to_vec()?,
        [7.0, 5.0, 3.0]
    );
    refused(MatRef::try_from(TensorRef::dense(&values, [2, 1, 2, 2])?), "2x1x2x2 has more axes");
    refused(VecRef::try_from(TensorRef::dense(&values, [2, 4])?), "2x4 is not a vector");
    Ok(())
}
