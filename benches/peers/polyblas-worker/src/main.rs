//! Runs polyblas as a user would: an engine from the environment, through the public API. Each timed call
//! makes its own views, so their checks are in the figures.

mod transformer;

use std::{env, num::NonZeroUsize, panic::resume_unwind, thread};

use anyhow::{Context, Result, bail};
use harness::{
    AXPY_ALPHA, Arena, Case, ConvPass, CountingAllocator, Gemm, Operands, Pass, PoolKind, Real,
    Regions, Runner, SCAL_ALPHA, Setup, Type, Vector, VectorOp, repeat, serve,
};
use polyblas::{
    Activation, Conv, Element, Engine, Factor, Filters, MatMut, MatRef, Packed, Pool, Rounding,
    Saved, Scalar, TensorMut, TensorRef, bf16, f16,
};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn main() -> Result<()> {
    let setup = Setup::from_args()?;
    let engine = &Engine::builder().with_env().threads(setup.threads).build()?;
    serve(&setup, env::var("POLYBLAS_ISA").unwrap_or_default(), |case, arena, regions| {
        Ok(match case {
            Case::Gemm(g) => match (g.ty, g.b_type) {
                (Type::F32, Type::F32) => gemm::<f32, f32>(engine, g, arena, regions)?,
                (Type::F32, Type::F16) => gemm::<f32, f16>(engine, g, arena, regions)?,
                (Type::F32, Type::Bf16) => gemm::<f32, bf16>(engine, g, arena, regions)?,
                (Type::F64, Type::F64) => gemm::<f64, f64>(engine, g, arena, regions)?,
                (Type::Bf16, Type::Bf16) => gemm::<bf16, bf16>(engine, g, arena, regions)?,
                _ => bail!("no suite has {case:?}"),
            },
            Case::Conv(c) => conv(engine, c, arena, regions)?,
            Case::Activate(case) => activate(engine, case.activation),
            Case::Quantised(q) => transformer::quantised(engine, q, arena, regions)?,
            Case::Rows(case) => transformer::rows(engine, case),
            Case::Pool(p) => pool(engine, p),
            Case::Vector(Vector { op, ty: Type::F32, .. }) => vector::<f32>(engine, op),
            Case::Vector(Vector { op, ty: Type::F64, .. }) => vector::<f64>(engine, op),
            Case::Vector(_) => bail!("no suite has {case:?}"),
        })
    })
}

#[inline]
fn matrix<T>(
    data: &[T],
    rows: usize,
    columns: usize,
    transposed: bool,
) -> polyblas::Result<MatRef<'_, T>> {
    if transposed {
        MatRef::col_major(data, rows, columns)
    } else {
        MatRef::row_major(data, rows, columns)
    }
}

fn gemm<'a, T, B>(
    engine: &'a Engine,
    g: Gemm,
    arena: &mut Arena,
    regions: &Regions,
) -> Result<Runner<'a>>
where
    T: Real + Element<Scalar: Real>,
    B: Real + Element,
    for<'b> MatRef<'b, B>: Into<Factor<'b, T>>,
    for<'b> &'b Packed<B>: Into<Factor<'b, T>>,
{
    let Gemm { m, n, k, a_transposed, b_transposed, .. } = g;
    let (alpha, beta) = (<T::Scalar as Real>::from_f64(1.0), g.beta());
    if !g.packed {
        return Ok(repeat(move |x: &mut Operands<T, B>| {
            let (a, b) = (matrix(x.a, m, k, a_transposed)?, matrix(x.b, k, n, b_transposed)?);
            Ok(engine.gemm(alpha, a, b, beta, MatMut::row_major(x.out, m, n)?)?)
        }));
    }
    let packed = engine.pack(matrix(arena.operands::<T, B>(regions)?.b, k, n, b_transposed)?)?;
    Ok(repeat(move |x: &mut Operands<T, B>| {
        let a = matrix(x.a, m, k, a_transposed)?;
        Ok(engine.gemm(alpha, a, &packed, beta, MatMut::row_major(x.out, m, n)?)?)
    }))
}

fn tensor<T>(
    data: &[T],
    shape: [usize; 4],
    channels_last: bool,
) -> polyblas::Result<TensorRef<'_, T>> {
    if channels_last {
        TensorRef::channels_last(data, shape)
    } else {
        TensorRef::channels_first(data, shape)
    }
}

fn tensor_mut<T>(
    data: &mut [T],
    shape: [usize; 4],
    channels_last: bool,
) -> polyblas::Result<TensorMut<'_, T>> {
    if channels_last {
        TensorMut::channels_last(data, shape)
    } else {
        TensorMut::channels_first(data, shape)
    }
}

fn pool(engine: &Engine, p: harness::Pool) -> Runner<'_> {
    let kind = match p.kind {
        PoolKind::Max => polyblas::PoolKind::Max,
        PoolKind::AvgIncludePad => polyblas::PoolKind::AvgIncludePad,
        PoolKind::AvgExcludePad => polyblas::PoolKind::AvgExcludePad,
    };
    let rounding = if p.ceil { Rounding::Ceil } else { Rounding::Floor };
    let pool = match p.adaptive {
        true => Pool::adaptive(kind, &p.output[2..]),
        false => {
            Pool::new(kind, [p.kernel; 2]).stride([p.stride; 2]).pad([p.pad; 2]).rounding(rounding)
        }
    };
    let last = p.channels_last;
    let (source, result) =
        if p.pass == Pass::Backward { (p.output, p.input) } else { (p.input, p.output) };
    repeat(move |x: &mut Operands<f32>| {
        let (source, result) = (tensor(x.a, source, last)?, tensor_mut(x.out, result, last)?);
        Ok(match p.pass {
            Pass::Forward => engine.pool(&pool, source, result),
            Pass::Indices => engine.pool_with_indices(
                &pool,
                source,
                result,
                tensor_mut(x.indices, p.output, last)?,
            ),
            Pass::Backward if p.kind == PoolKind::Max => {
                engine.pool_backward(&pool, tensor(x.indices, p.output, last)?, source, result)
            }
            Pass::Backward => engine.pool_backward(&pool, Saved::Nothing, source, result),
        }?)
    })
}

fn conv<'a>(
    engine: &'a Engine,
    c: harness::Conv,
    arena: &mut Arena,
    regions: &Regions,
) -> Result<Runner<'a>> {
    let conv = Conv::new()
        .stride([c.stride; 2])
        .pad([c.pad; 2])
        .dilation([c.dilation; 2])
        .groups(c.groups);
    let conv = if c.fast { conv.allow_fast() } else { conv };
    let ([a, b, out], last) = (c.shapes(), c.channels_last);
    let w = tensor(arena.operands::<f32, f32>(regions)?.b, b, last)?;
    let packed = c.packed.then(|| engine.pack_filters(w)).transpose()?;
    let call = move |engine: &Engine, x: &mut Operands<f32>| -> Result<()> {
        let (a, b, out) =
            (tensor(x.a, a, last)?, tensor(x.b, b, last)?, tensor_mut(x.out, out, last)?);
        let w = packed.as_ref().map_or(b.into(), Filters::from);
        Ok(match c.pass {
            ConvPass::Forward => engine.conv(&conv, a, w, out),
            ConvPass::BackwardData => engine.conv_backward_data(&conv, a, w, out),
            ConvPass::BackwardWeights => engine.conv_backward_weights(&conv, a, b, out),
        }?)
    };
    // The first call makes the backend's form of packed filters, which is no scratch. Its own scratch ends with its thread.
    if c.packed {
        let (alone, mut x) = (engine.with_threads(NonZeroUsize::MIN), arena.operands(regions)?);
        thread::scope(|scope| scope.spawn(|| call(&alone, &mut x)).join())
            .unwrap_or_else(|panic| resume_unwind(panic))?;
    }
    Ok(repeat(move |x| call(engine, x)))
}

fn activate(engine: &Engine, activation: harness::Activation) -> Runner<'_> {
    let activation = match activation {
        harness::Activation::Relu => Activation::Relu,
        harness::Activation::Gelu => Activation::Gelu,
        harness::Activation::GeluTanh => Activation::GeluTanh,
        harness::Activation::Silu => Activation::Silu,
    };
    repeat(move |x: &mut Operands<f32>| {
        Ok(engine.activate::<f32>(activation, &*x.a, &mut *x.out)?)
    })
}

fn vector<T: Real + Scalar>(engine: &Engine, op: VectorOp) -> Runner<'_> {
    let real = <T as Real>::from_f64;
    match op {
        VectorOp::Copy => {
            repeat(move |x: &mut Operands<T>| Ok(engine.copy::<T>(&*x.a, &mut *x.out)?))
        }
        VectorOp::Scal => {
            repeat(move |x: &mut Operands<T>| Ok(engine.scal::<T>(real(SCAL_ALPHA), &mut *x.out)?))
        }
        VectorOp::Axpy => repeat(move |x: &mut Operands<T>| {
            Ok(engine.axpy::<T>(real(AXPY_ALPHA), &*x.a, &mut *x.out)?)
        }),
        VectorOp::Dot => repeat(move |x: &mut Operands<T>| {
            x.out[0] = engine.dot::<T>(&*x.a, &*x.b)?;
            Ok(())
        }),
        VectorOp::Stats => repeat(move |x: &mut Operands<T>| {
            let stats = engine.stats::<T>(&*x.a)?.finite.context("no finite value")?;
            x.out.copy_from_slice(&[stats.min, stats.max, stats.mean, stats.deviation].map(real));
            Ok(())
        }),
    }
}
