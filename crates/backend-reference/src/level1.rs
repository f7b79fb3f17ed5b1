//! Ops that pass once over their elements.

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{
    Args, Axpy, Convert, CopyOp, Dot, Element, Fill, Kernel, Result, Scal, Scalar, bf16, f16,
};

use crate::{Loops, compensated_sum, elements, to_f64};

impl<T: Element> Kernel<CopyOp, T> for Loops {
    fn run(&self, mut args: Args<'_, CopyOp, T>) -> Result<()> {
        let (x, mut y) = (args.x().host()?, args.y().host()?);
        elements(x.layout()).for_each(|at| y.set(at, x[at]));
        Ok(())
    }
}

impl<T: Element> Kernel<Convert, T> for Loops {
    fn run(&self, args: Args<'_, Convert, T>) -> Result<()> {
        fn from<X: Element, T: Element>(mut args: Args<'_, Convert, T>) -> Result<()> {
            let (x, mut y) = (args.x_as::<X>()?.host()?, args.y().host()?);
            elements(x.layout()).for_each(|at| y.set(at, nearest(to_f64(x[at]))));
            Ok(())
        }
        match args.op().x_float() {
            Float::F32 => from::<f32, T>(args),
            Float::F64 => from::<f64, T>(args),
            Float::F16 => from::<f16, T>(args),
            Float::Bf16 => from::<bf16, T>(args),
        }
    }
}

/// A half is reached by way of `f32`, which must not round as well: so the value is put on the half's grid first.
fn nearest<T: Element>(value: f64) -> T {
    let on_grid = |epsilon: f64, least_normal: f64| {
        let power_of_two = f64::from_bits(value.to_bits() & f64::INFINITY.to_bits());
        let spacing = power_of_two.max(least_normal) * epsilon;
        if value.is_finite() { (value / spacing).round_ties_even() * spacing } else { value }
    };
    T::narrow(T::Scalar::from_f64(match T::FLOAT {
        Float::F32 | Float::F64 => value,
        Float::F16 => on_grid(f16::EPSILON.into(), f16::MIN_POSITIVE.into()),
        Float::Bf16 => on_grid(bf16::EPSILON.into(), bf16::MIN_POSITIVE.into()),
    }))
}

impl<T: Element> Kernel<Scal, T> for Loops {
    fn run(&self, mut args: Args<'_, Scal, T>) -> Result<()> {
        let (alpha, mut x) = (args.alpha(), args.x().host()?);
        elements(x.layout()).for_each(|at| x[at] = T::narrow(alpha * x[at].widen()));
        Ok(())
    }
}

impl<T: Element> Kernel<Fill, T> for Loops {
    fn run(&self, mut args: Args<'_, Fill, T>) -> Result<()> {
        let (value, mut x) = (args.value(), args.x().host()?);
        elements(x.layout()).for_each(|at| x.set(at, value));
        Ok(())
    }
}

impl<T: Element> Kernel<Axpy, T> for Loops {
    fn run(&self, mut args: Args<'_, Axpy, T>) -> Result<()> {
        let (alpha, x, mut y) = (args.alpha(), args.x().host()?, args.y().host()?);
        elements(x.layout())
            .for_each(|at| y[at] = T::narrow(alpha * x[at].widen() + y[at].widen()));
        Ok(())
    }
}

impl<T: Element> Kernel<Dot, T> for Loops {
    fn run(&self, args: Args<'_, Dot, T>) -> Result<T::Scalar> {
        let (x, y) = (args.x().host()?, args.y().host()?);
        let products = (0..x.layout().len()).map(|at| to_f64(x[at]) * to_f64(y[at]));
        Ok(T::Scalar::from_f64(compensated_sum(products)))
    }
}
