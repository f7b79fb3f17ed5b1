//! oneDNN's BLAS-like function, and its matmul, pooling and eltwise primitives.

use std::ffi::c_int;

use anyhow::{Result, bail, ensure};
use harness::{Activate, Declined, Gemm, Operands, Pass, Pool, PoolKind, Runner, Type, repeat};

use crate::primitive::{Argument, Builder, Direction, Format};
use crate::{Symbols, leading};

#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    u8, u8, i64, i64, i64, f32, *const f32, i64, *const f32, i64, f32, *mut f32, i64,
) -> c_int;

pub fn version(library: Symbols) -> Result<String> {
    // SAFETY: `dnnl_version` points to a static struct that starts with three ints.
    let [major, minor, patch] =
        unsafe { *library.get::<extern "C" fn() -> *const [c_int; 3]>("dnnl_version")?() };
    Ok(format!("{major}.{minor}.{patch}"))
}

/// The blocks of channels that fill a vector of its instruction set.
pub fn channel_blocks(library: Symbols) -> Result<Format> {
    const AVX512_CORE: c_int = 0x27;
    // SAFETY: the signature in dnnl.h.
    let isa = unsafe { library.get::<extern "C" fn() -> c_int>("dnnl_get_effective_cpu_isa") }?();
    Ok(if isa & AVX512_CORE == AVX512_CORE { Format::BlocksOf16 } else { Format::BlocksOf8 })
}

pub fn dense_strides([_, c, h, w]: [usize; 4], channels_last: bool) -> [usize; 4] {
    if channels_last { [h * w * c, 1, w * c, c] } else { [c * h * w, h * w, w, 1] }
}

pub fn sgemm(library: Symbols, g: Gemm) -> Result<Runner<'static>> {
    // SAFETY: the signature in dnnl.h.
    let sgemm: Sgemm = unsafe { library.get("dnnl_sgemm") }?;
    let [ta, tb] = [g.a_transposed, g.b_transposed].map(|t| if t { b'T' } else { b'N' });
    let [m, n, k] = [g.m, g.n, g.k].map(|size| size as i64);
    let [lda, ldb] = leading(&g).map(|size| size as i64);
    let beta = g.beta();
    Ok(repeat(move |x: &mut Operands<f32>| {
        let (a, b, c) = (x.a.as_ptr(), x.b.as_ptr(), x.out.as_mut_ptr());
        // SAFETY: `serve` checked that the operands have the sizes of this case.
        let status = unsafe { sgemm(ta, tb, m, n, k, 1.0, a, lda, b, ldb, beta, c, n) };
        ensure!(status == 0, "dnnl_sgemm gave status {status}");
        Ok(())
    }))
}

pub fn matmul(library: Symbols, g: Gemm, x: Operands<u8>) -> Result<Runner<'static>> {
    let mut builder = Builder::new(library)?;
    let a = builder.strided([g.m, g.k], g.a_strides(), g.ty)?;
    let b = builder.strided([g.k, g.n], g.b_strides(), g.b_type)?;
    let c = builder.strided([g.m, g.n], [g.n, 1], g.ty)?;
    let wanted = if g.packed { builder.formatted([g.k, g.n], Format::Any, g.b_type)? } else { b };
    let matmul = builder.matmul([a, wanted, c], g.accumulate)?;
    // They are hundreds of times slower than any other peer, and one call could take minutes.
    ensure!(
        !builder.implementation(matmul)?.starts_with("ref"),
        Declined("it has only its reference loops for these types")
    );
    let mut weights = builder.memory(b, x.b)?;
    if g.packed {
        let packed = builder.own_memory(matmul, Argument::Weights)?;
        let reorder = builder.reorder(b, builder.layout(matmul, Argument::Weights)?)?;
        builder.run(reorder, &[(Argument::Source, weights), (Argument::Result, packed)])?;
        weights = packed;
    }
    let arguments = [
        (Argument::Source, builder.memory(a, x.a)?),
        (Argument::Weights, weights),
        (Argument::Result, builder.memory(c, x.out)?),
    ];
    builder.runner(matmul, &arguments)
}

pub fn pool(library: Symbols, pool: Pool, operands: Operands<u8>) -> Result<Runner<'static>> {
    // oneDNN has no rounding up: windows that overhang need more padding at the end.
    let end_pad = [2, 3].map(|axis| {
        let reach = (pool.output[axis] - 1) * pool.stride + pool.kernel;
        reach.saturating_sub(pool.input[axis] + pool.pad).max(pool.pad)
    });
    ensure!(
        pool.kind != PoolKind::AvgIncludePad || end_pad == [pool.pad; 2],
        Declined("its average would count the overhang as padding")
    );
    let mut builder = Builder::new(library)?;
    let [x, y] = [pool.input, pool.output]
        .map(|shape| builder.strided(shape, dense_strides(shape, pool.channels_last), Type::F32));
    let (x, y) = (x?, y?);
    match pool.pass {
        Pass::Forward => {
            let forward = builder.pooling(Direction::Inference, &pool, end_pad, [x, y])?;
            let arguments = [
                (Argument::Source, builder.memory(x, operands.a)?),
                (Argument::Result, builder.memory(y, operands.out)?),
            ];
            builder.runner(forward, &arguments)
        }
        Pass::Indices => bail!("oneDNN gives no indices"),
        Pass::Backward => {
            let forward = builder.pooling(Direction::Training, &pool, end_pad, [x, y])?;
            let backward = builder.pooling(Direction::Backward(forward), &pool, end_pad, [x, y])?;
            let mut arguments = vec![
                (Argument::ResultGradient, builder.memory(y, operands.a)?),
                (Argument::SourceGradient, builder.memory(x, operands.out)?),
            ];
            if pool.kind == PoolKind::Max {
                // In place of indices, it reads a workspace that its own forward pass fills.
                let workspace = builder.own_memory(forward, Argument::Workspace)?;
                let forward_arguments = [
                    (Argument::Source, builder.memory(x, operands.b)?),
                    (Argument::Result, builder.own_memory(forward, Argument::Result)?),
                    (Argument::Workspace, workspace),
                ];
                builder.run(forward, &forward_arguments)?;
                arguments.push((Argument::Workspace, workspace));
            }
            builder.runner(backward, &arguments)
        }
    }
}

pub fn activate(
    library: Symbols,
    case: Activate,
    operands: Operands<u8>,
) -> Result<Runner<'static>> {
    let mut builder = Builder::new(library)?;
    let vector = builder.strided([case.n], [1], Type::F32)?;
    let eltwise = builder.eltwise(case.activation, vector)?;
    let arguments = [
        (Argument::Source, builder.memory(vector, operands.a)?),
        (Argument::Result, builder.memory(vector, operands.out)?),
    ];
    builder.runner(eltwise, &arguments)
}
