//! The matrix product.

use num_traits::Zero;
use polyblas_backend::exhaustive::FactorType;
use polyblas_backend::{Args, BiasAxis, Element, Gemm, Kernel, Result, Scalar, bf16, f16};

use crate::activation::activated;
use crate::blocks::weight;
use crate::{Loops, elements, to_f64};

impl<T: Element> Kernel<Gemm, T> for Loops {
    fn run(&self, args: Args<'_, Gemm, T>) -> Result<()> {
        match args.op().factor_types()[0] {
            FactorType::F16 => with_a::<T, f16>(args),
            FactorType::Bf16 => with_a::<T, bf16>(args),
            FactorType::Own | FactorType::Blocks => with_a::<T, T>(args),
        }
    }
}

fn with_a<T: Element, A: Element>(args: Args<'_, Gemm, T>) -> Result<()> {
    if let Some(layout) = args.op().b_blocks() {
        let bytes = args.blocks()?.host_slice()?;
        return product::<T, A>(args, |_, p, col| weight(bytes, &layout, col, p).into());
    }
    match args.op().factor_types()[1] {
        FactorType::F16 => with_b::<T, A, f16>(args),
        FactorType::Bf16 => with_b::<T, A, bf16>(args),
        FactorType::Own | FactorType::Blocks => with_b::<T, A, T>(args),
    }
}

fn with_b<T: Element, A: Element, B: Element>(args: Args<'_, Gemm, T>) -> Result<()> {
    if args.op().b_is_packed() {
        let (b, width) = (args.panels::<B>()?.host()?, args.op().b().cols());
        return product::<T, A>(args, |_, p, col| to_f64(b[[col / width, p, col % width]]));
    }
    let b = args.b_as::<B>()?.host()?;
    product::<T, A>(args, |batch, p, col| to_f64(b[[batch, p, col]]))
}

/// `b` takes the batch, the row and the column.
fn product<T: Element, A: Element>(
    mut args: Args<'_, Gemm, T>,
    b: impl Fn(usize, usize, usize) -> f64,
) -> Result<()> {
    let (op, alpha, beta, zero) = (args.op(), args.alpha(), args.beta(), T::Scalar::zero());
    let a = args.a_as::<A>()?.host()?;
    let bias = args.bias().map(|(axis, bias)| bias.host().map(|bias| (axis, bias))).transpose()?;
    let mut c = args.c().host()?;
    for at @ [batch, row, col] in elements(op.c()) {
        let mut sum = zero;
        for p in 0..op.k() {
            sum += T::Scalar::from_f64(to_f64(a[[batch, row, p]]))
                * T::Scalar::from_f64(b(batch, p, col));
        }
        let mut value = alpha * sum;
        if !beta.is_zero() {
            value += beta * c[at].widen();
        }
        if let Some((axis, bias)) = &bias {
            value += match axis {
                BiasAxis::PerRow => bias[row].widen(),
                BiasAxis::PerColumn => bias[col].widen(),
            };
        }
        c.set(at, T::narrow(activated(op.activation(), value)));
    }
    Ok(())
}
