//! The environment variables that let cuBLAS lower its precision.

use polyblas::{Element, Engine, MatMut, MatRef, Result, f16};

use crate::rig::{Rig, listing_cuda};

/// `x·1` as a product of 1×1 matrices, alone and in a batch.
fn assert_is_kept<T: Element>(engine: &Engine, x: T, [zero, one]: [T::Scalar; 2]) -> Result<()> {
    for batch in [1, 2] {
        let (a, b) =
            (engine.upload(&vec![x; batch])?, engine.upload(&vec![T::narrow(one); batch])?);
        let mut c = engine.zeros::<T>(batch)?;
        let (a, b) = (MatRef::batched(&a, batch, 1, 1)?, MatRef::batched(&b, batch, 1, 1)?);
        engine.gemm(one, a, b, zero, MatMut::batched(&mut c, batch, 1, 1)?)?;
        assert_eq!(c.to_vec()?, vec![x; batch]);
    }
    Ok(())
}

/// The stand-in rounds factors if a variable is set and the compute type is not pedantic, and refuses a needless one.
#[test]
#[ignore = "needs the stand-ins: ci/cuda runs it"]
fn no_variable_takes_bits_from_a_product() {
    let variables = [
        ("NVIDIA_TF32_OVERRIDE", "f32"),
        ("CUBLAS_EMULATE_SINGLE_PRECISION", "f32"),
        ("CUBLAS_EMULATE_DOUBLE_PRECISION", "f64"),
    ];
    for (variable, dtype) in variables {
        for value in ["0", "1"] {
            Rig::new().setting(variable, value).run(|| {
                let engine = listing_cuda().build()?;
                assert_is_kept(&engine, 1.0 + f32::EPSILON, [0.0, 1.0])?;
                assert_is_kept(&engine, 1.0 + f64::EPSILON, [0.0, 1.0])?;
                assert_is_kept(&engine, f16::ONE + f16::EPSILON, [0.0, 1.0])?;
                let version = engine.backends().next().unwrap().info().version;
                let note = format!(", pedantic {dtype} because of {variable}");
                assert_eq!(version.ends_with(&note), value == "1", "{version}");
                Ok(())
            });
        }
    }
}
