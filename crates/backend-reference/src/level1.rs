//! Ops that pass once over their elements.

use polyblas_backend::{Args, Axpy, CopyOp, Dot, Element, Fill, Kernel, Result, Scal, Scalar};

use crate::{Loops, compensated_sum, elements, to_f64};

impl<T: Element> Kernel<CopyOp, T> for Loops {
    fn run(&self, mut args: Args<'_, CopyOp, T>) -> Result<()> {
        let (x, mut y) = (args.x().host()?, args.y().host()?);
        elements(x.layout()).for_each(|at| y.set(at, x[at]));
        Ok(())
    }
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
