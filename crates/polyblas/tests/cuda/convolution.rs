//! What a convolution costs in device memory and in launches.

use polyblas::{Conv, Engine, Result, TensorMut, TensorRef};

use crate::rig::{Rig, calls_of, listing_cuda};

/// y, dx and dw, from small integers, so that every backend gives the same values.
fn passes(
    engine: &Engine,
    conv: &Conv,
    input: [usize; 4],
    weights: [usize; 4],
) -> Result<[Vec<f32>; 3]> {
    let output = conv.output_shape(input, weights)?;
    let integers = |shape: &[usize]| {
        let values = (0..shape.iter().product()).map(|at: usize| (at * at % 7) as f32 - 2.0);
        engine.upload(&values.collect::<Vec<_>>())
    };
    let (x, w, mut y) = (integers(&input)?, integers(&weights)?, integers(&output)?);
    let (mut dx, mut dw) = (integers(&input)?, integers(&weights)?);
    let (x, w) = (TensorRef::dense(&x, input)?, TensorRef::dense(&w, weights)?);
    let (dy, packed) = (TensorRef::dense(&y, &output)?, engine.pack_filters(w)?);
    engine.conv_backward_data(conv, dy, &packed, TensorMut::dense(&mut dx, input)?)?;
    engine.conv_backward_weights(conv, x, dy, TensorMut::dense(&mut dw, weights)?)?;
    engine.conv(conv, x, &packed, TensorMut::dense(&mut y, &output)?)?;
    Ok([y.to_vec()?, dx.to_vec()?, dw.to_vec()?])
}

fn assert_matches_the_reference(conv: &Conv, input: [usize; 4], weights: [usize; 4]) -> Result<()> {
    let reference = Engine::builder().backends(["reference"]).build()?;
    let on_device = passes(&listing_cuda().build()?, conv, input, weights)?;
    assert!(on_device == passes(&reference, conv, input, weights)?, "{conv:?}");
    Ok(())
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn patches_that_outweigh_the_device_are_multiplied_in_tiles() {
    for device in ["1", "1:no-pools"] {
        Rig::new().devices(device).run(|| {
            // The patches of each pass would take 1.5 MB.
            assert_matches_the_reference(&Conv::new().pad([3, 3]), [1, 5, 40, 40], [5, 5, 7, 7])?;
            // The 64 phases of this layer would take 1.6 MB if each had scratch of its own.
            assert_matches_the_reference(
                &Conv::transposed().stride([8, 8]),
                [1, 20, 8, 8],
                [20, 5, 16, 16],
            )
        });
    }
}

#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn the_gaps_of_a_long_stride_take_few_launches() {
    Rig::new().run(|| {
        let conv = Conv::transposed().stride([1, 5000]);
        let calls = calls_of(|| assert_matches_the_reference(&conv, [1, 1, 1, 3], [1, 1, 1, 2]))?;
        // Two phases, two gaps, and the two gradients.
        assert_eq!(calls.iter().filter(|call| *call == "cuLaunchKernel").count(), 6);
        Ok(())
    });
}
