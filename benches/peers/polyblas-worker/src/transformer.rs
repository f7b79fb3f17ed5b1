//! Products on quantised weights, softmax and the norms.

use anyhow::Result;
use harness::{Arena, EPS, Operands, Regions, RowFunction, Rows, Runner, repeat};
use polyblas::{BlockFormat, Engine, Factor, GemmOptions, Mask, MatMut, MatRef, Norm, Quantised};

pub fn quantised<'a>(
    engine: &'a Engine,
    q: harness::Quantised,
    arena: &mut Arena,
    regions: &Regions,
) -> Result<Runner<'a>> {
    let harness::Quantised { m, n, k, .. } = q;
    let format = match q.format {
        harness::BlockFormat::Q8_0 => BlockFormat::Q8_0,
        harness::BlockFormat::Q4_0 => BlockFormat::Q4_0,
        harness::BlockFormat::Q4K => BlockFormat::Q4K,
        harness::BlockFormat::Q6K => BlockFormat::Q6K,
    };
    let mut packed = Vec::new();
    for bytes in
        arena.operands::<u8, f32>(regions)?.a.chunks(n * q.row_bytes()).filter(|_| q.packed)
    {
        packed.push(engine.pack_quantised(Quantised::new(bytes, format, n, k)?)?);
    }
    Ok(repeat(move |x: &mut Operands<u8, f32>| {
        for (copy, bytes) in x.a.chunks(n * q.row_bytes()).enumerate() {
            let weights: Factor<f32> = match packed.get(copy) {
                Some(packed) => packed.into(),
                None => Quantised::new(bytes, format, n, k)?.into(),
            };
            let c = MatMut::row_major(bytemuck::cast_slice_mut::<u8, f32>(x.out), m, n)?;
            engine.gemm_with(
                1.0,
                MatRef::row_major(&*x.b, m, k)?,
                weights,
                0.0,
                c,
                GemmOptions::new().allow_int8(),
            )?;
        }
        Ok(())
    }))
}

pub fn rows(engine: &Engine, Rows { function, m, n }: Rows) -> Runner<'_> {
    repeat(move |operands: &mut Operands<f32>| {
        let (x, y) =
            (MatRef::row_major(&*operands.a, m, n)?, MatMut::row_major(operands.out, m, n)?);
        let (gain, bias) = operands.b.split_at(n);
        Ok(match function {
            RowFunction::Softmax => engine.softmax(1.0, Mask::None, x, y),
            RowFunction::LayerNorm => {
                engine.norm(Norm::layer(gain).bias(bias).eps(EPS.into()), x, y)
            }
            RowFunction::RmsNorm => engine.norm(Norm::rms(gain).eps(EPS.into()), x, y),
        }?)
    })
}
