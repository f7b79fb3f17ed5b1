//! The f32 gemm of the rten inference engine.

use anyhow::Result;
use harness::{Gemm, Operands, Runner, repeat};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::Matrix;

pub fn gemm(g: Gemm, b: &[f32]) -> Result<Runner<'static>> {
    let executor = GemmExecutor::<f32>::new();
    let (b_shape, b_strides) = ([g.k, g.n], g.b_strides());
    let b = Matrix::from_slice_with_strides(b_shape, b, b_strides)?;
    let packed = g.packed.then(|| executor.prepack_b(b));
    Ok(repeat(move |x: &mut Operands<f32>| {
        let a = Matrix::from_slice_with_strides([g.m, g.k], x.a, g.a_strides())?;
        let b = match &packed {
            Some(packed) => GemmInputB::Packed(packed),
            None => GemmInputB::Unpacked(Matrix::from_slice_with_strides(b_shape, x.b, b_strides)?),
        };
        let options = GemmOptions { beta: g.beta(), ..GemmOptions::default() };
        Ok(executor.gemm(x.out, GemmInputA::Unpacked(a), b, options)?)
    }))
}
