//! The matrix product.

use num_traits::Zero;
use polyblas_backend::exhaustive::FactorType;
use polyblas_backend::{Args, BiasAxis, Element, Gemm, Kernel, Result, Scalar, bf16, f16};

use crate::activation::activated;
use crate::{Loops, elements, to_f64};

impl<T: Element> Kernel<Gemm, T> for Loops {
    fn run(&self, args: Args<'_, Gemm, T>) -> Result<()> {
        match args.op().factor_types()[0] {
            FactorType::F16 => with_a::<T, f16>(args),
            FactorType::Bf16 => with_a::<T, bf16>(args),
            FactorType::Own => with_a::<T, T>(args),
        }
    }
}

fn with_a<T: Element, A: Element>(args: Args<'_, Gemm, T>) -> Result<()> {
    match args.op().factor_types()[1] {
        FactorType::F16 => product::<T, A, f16>(args),
        FactorType::Bf16 => product::<T, A, bf16>(args),
        FactorType::Own => product::<T, A, T>(args),
    }
}

fn product<T: Element, A: Element, B: Element>(mut args: Args<'_, Gemm, T>) -> Result<()> {
    let (op, alpha, beta, zero) = (args.op(), args.alpha(), args.beta(), T::Scalar::zero());
    let b = match op.b_is_packed() {
        true => args.panels::<B>(),
        false => args.b_as::<B>(),
    };
    let (a, b) = (args.a_as::<A>()?.host()?, b?.host()?);
    let bias = args.bias().map(|(axis, bias)| bias.host().map(|bias| (axis, bias))).transpose()?;
    let mut c = args.c().host()?;
    for at @ [batch, row, col] in elements(op.c()) {
        let (b_matrix, b_col) = match op.b_is_packed() {
            true => (col / op.b().cols(), col % op.b().cols()),
            false => (batch, col),
        };
        let mut sum = zero;
        for p in 0..op.k() {
            sum += T::Scalar::from_f64(to_f64(a[[batch, row, p]]))
                * T::Scalar::from_f64(to_f64(b[[b_matrix, p, b_col]]));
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
