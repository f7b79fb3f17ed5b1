//! The matrix product: one call of cuBLAS, with a copy before or a kernel after for what it cannot do.

use polyblas_backend::exhaustive::{FactorType, Float};
use polyblas_backend::{
    Args, BiasAxis, DType, Decline, Element, Gemm, Kernel, MatLayout, Result, Value, bf16, f16,
};

use crate::kernels::{Epilogue, Weights};
use crate::quantised;
use crate::runtime::{Device, Matrices, Product, Session, blas_order};

/// Leaves room to round a packed B up to whole panels.
const LARGEST_SIZE: usize = (1 << 31) - 64;

pub(crate) fn check_sizes(op: &Gemm) -> Result<(), Decline> {
    match op.batch().max(op.m()).max(op.n()).max(op.k()) <= LARGEST_SIZE {
        true => Ok(()),
        false => Err(Decline::Because(
            "m, n, k or the batch is too large for the 32-bit sizes of cuBLAS",
        )),
    }
}

impl<T: Element> Kernel<Gemm, T> for Device {
    fn run(&self, mut args: Args<'_, Gemm, T>) -> Result<()> {
        self.run("gemm", |gpu| {
            let (op, c) = (args.op(), gpu.region(args.c().view())?);
            let (alpha, beta): (f64, f64) = (args.alpha().into(), args.beta().into());
            let bias = broadcast_bias(gpu, &args)?;
            let epilogue = Epilogue { beta, bias, activation: op.activation() };
            if op.k() == 0 {
                return gpu.finish(None, epilogue, c);
            }
            let (a, b) = factors(gpu, &args)?;
            let tf32 = op.allows_tf32() && self.properties().has_bf16_and_tf32();
            let multiply = |gpu: &mut _, beta, c| match b {
                B::Matrices(b) => Session::cublas_gemm(gpu, Product { alpha, a, b, beta, c, tf32 }),
                B::Quantised(b) => quantised::multiply(gpu, alpha, a, b, beta, c, tf32),
            };

            // cuBLAS rounds to the type of its C, and has no half-precision C for f32 factors. A half must be rounded
            // only once, after the epilogue.
            let (has_epilogue, scalar) = (!epilogue.is_only_beta(), T::Scalar::DTYPE);
            let rounds_once = T::DTYPE == scalar || !has_epilogue && a.dtype() == T::DTYPE;
            if rounds_once && blas_order(c.layout()).is_some() {
                multiply(gpu, beta, c)?;
                if !has_epilogue {
                    return Ok(());
                }
                gpu.finish(Some(c), Epilogue { beta: 0.0, ..epilogue }, c)
            } else {
                let unrounded = gpu.scratch(scalar, dense_like(c.layout())?)?;
                multiply(gpu, 0.0, unrounded)?;
                gpu.finish(Some(unrounded), epilogue, c)
            }
        })
    }
}

/// The type in which cuBLAS can multiply factors of type `stored`, whose sums are `scalar`s.
pub(crate) fn factor_type(gpu: &Session<'_>, stored: Float, scalar: DType) -> DType {
    let is_supported = match stored {
        Float::F32 | Float::F64 | Float::F16 => true,
        Float::Bf16 => gpu.device.properties().has_bf16_and_tf32(),
    };
    if is_supported { stored.dtype() } else { scalar }
}

/// The bias, in the shape of C.
fn broadcast_bias<'a, T: Element>(
    gpu: &Session<'a>,
    args: &Args<'_, Gemm, T>,
) -> Result<Option<Matrices<'a>>> {
    let (op, Some((axis, bias))) = (args.op(), args.bias()) else {
        return Ok(None);
    };
    let strides = match axis {
        BiasAxis::PerRow => [bias.layout().stride(), 0],
        BiasAxis::PerColumn => [0, bias.layout().stride()],
    };
    let layout = MatLayout::new([op.m(), op.n()], strides)?.batched(op.batch(), 0)?;
    gpu.region(bias)?.viewed_as(layout).map(Some)
}

#[derive(Clone, Copy)]
enum B<'a> {
    Matrices(Matrices<'a>),
    Quantised(Weights<'a>),
}

/// A and B in one type, and in layouts that cuBLAS can address.
fn factors<'a, T: Element>(
    gpu: &mut Session<'a>,
    args: &Args<'_, Gemm, T>,
) -> Result<(Matrices<'a>, B<'a>)> {
    let op = args.op();
    let [a_type, b_type] = op.factor_types();
    let a = match a_type {
        FactorType::F16 => gpu.region(args.a_as::<f16>()?),
        FactorType::Bf16 => gpu.region(args.a_as::<bf16>()?),
        FactorType::Own | FactorType::Blocks => gpu.region(args.a()?),
    }?;
    if let Some(layout) = op.b_blocks() {
        let weights = Weights { bytes: gpu.region(args.blocks()?)?, layout };
        return Ok((addressable(gpu, a, DType::F32)?, B::Quantised(weights)));
    }
    let b = match b_type {
        FactorType::F16 => stored_b::<T, f16>(gpu, args),
        FactorType::Bf16 => stored_b::<T, bf16>(gpu, args),
        FactorType::Own | FactorType::Blocks => stored_b::<T, T>(gpu, args),
    }?;
    // Widening is exact, where narrowing f32 activations to the weights' type would not be.
    let scalar = T::Scalar::DTYPE;
    let dtype = if a.dtype() == b.dtype() { factor_type(gpu, a.float()?, scalar) } else { scalar };
    let b = match op.b_is_packed() {
        true => unpacked(gpu, b, op.n(), dtype),
        false => addressable(gpu, b, dtype),
    }?;
    Ok((addressable(gpu, a, dtype)?, B::Matrices(b)))
}

/// B, or its panels.
fn stored_b<'a, T: Element, U: Element>(
    gpu: &Session<'a>,
    args: &Args<'_, Gemm, T>,
) -> Result<Matrices<'a>> {
    gpu.region(if args.op().b_is_packed() { args.panels::<U>()? } else { args.b_as::<U>()? })
}

/// `factor` itself if cuBLAS can read it as `dtype`, and otherwise a dense copy.
fn addressable<'a>(
    gpu: &mut Session<'a>,
    mut factor: Matrices<'a>,
    dtype: DType,
) -> Result<Matrices<'a>> {
    if factor.dtype() == dtype && blas_order(factor.layout()).is_some() {
        return Ok(factor);
    }
    if factor.layout().batch_stride() == 0 {
        factor = factor.viewed_as(factor.layout().batched(1, 0)?)?;
    }
    let copy = gpu.scratch(dtype, dense_like(factor.layout())?)?;
    gpu.copy(factor, copy)?;
    Ok(copy)
}

/// The panels side by side, as one row-major matrix. They are too narrow for cuBLAS to multiply one by one.
fn unpacked<'a>(
    gpu: &mut Session<'a>,
    panels: Matrices<'a>,
    cols: usize,
    dtype: DType,
) -> Result<Matrices<'a>> {
    let [count, rows, width] = panels.layout().shape();
    let strides = [(count * width) as isize, 1];
    let copy = gpu
        .scratch(dtype, MatLayout::new([rows, width], strides)?.batched(count, width as isize)?)?;
    gpu.copy(panels, copy)?;
    copy.viewed_as(MatLayout::new([rows, cols], strides)?)
}

/// The same shape without gaps. Rows or columns stay the closer, so that a copy is coalesced on both sides.
pub(crate) fn dense_like(layout: &MatLayout) -> Result<MatLayout> {
    let [batch, rows, cols] = layout.shape();
    let matrix =
        match layout.row_stride() != 0 && layout.row_stride().abs() < layout.col_stride().abs() {
            true => MatLayout::col_major(rows, cols),
            false => MatLayout::row_major(rows, cols),
        }?;
    matrix.batched(batch, (rows * cols) as isize)
}
