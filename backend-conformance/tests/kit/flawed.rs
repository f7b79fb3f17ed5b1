//! A backend with one op on `f32`, whose kernel is a closure.

use std::any::Any;

use polyblas_backend::*;

use crate::REFERENCE;

pub type Run<O> = fn(Args<'_, O, f32>) -> Result<<O as Operation>::Output<f32>>;

pub struct Flawed<O: Operation>(pub Run<O>);

/// Has the reference compute the right result.
pub fn right<O: Operation>(args: &mut Args<'_, O, f32>) -> Result<O::Output<f32>> {
    args.op().plan(REFERENCE).unwrap().run(args.reborrow())
}

/// Every index of a shape, in row-major order.
pub fn each<const N: usize>(shape: &[usize]) -> impl Iterator<Item = [usize; N]> + use<N> {
    let shape: [usize; N] = shape.try_into().unwrap();
    (0..shape.iter().product()).map(move |mut rest: usize| {
        let mut at = [0; N];
        for axis in (0..N).rev() {
            (at[axis], rest) = (rest % shape[axis], rest / shape[axis]);
        }
        at
    })
}

impl<O: Operation> Kernel<O, f32> for Flawed<O> {
    fn run(&self, args: Args<'_, O, f32>) -> Result<O::Output<f32>> {
        self.0(args)
    }
}

impl<O: Operation> Backend for Flawed<O> {
    fn name(&self) -> &str {
        "flawed"
    }

    fn f32(&self) -> Option<&dyn Ops<f32>> {
        Some(self)
    }
}

macro_rules! if_it_is_the_op {
    ($($method:ident($op:ty)),*) => {$(
        fn $method<'a>(&'a self, op: &'a $op) -> Planned<'a, $op, f32> {
            let kernel: &Flawed<$op> = (self as &dyn Any).downcast_ref().ok_or(Decline::Op)?;
            Ok(Plan::new(kernel, op))
        }
    )*};
}

impl<O: Operation> Ops<f32> for Flawed<O> {
    fn features(&self) -> Features {
        Features::BATCH
            | Features::EPILOGUE
            | Features::INDICES
            | Features::ACTIVATIONS
            | Features::ADAPTIVE
            | Features::QUANTISED
    }

    if_it_is_the_op!(
        gemm(Gemm),
        copy(CopyOp),
        scal(Scal),
        dot(Dot),
        stats(StatsOp),
        pool(PoolForward),
        pool_backward(PoolBackward),
        activate(Activate),
        softmax(Softmax),
        norm(NormOp),
        conv(ConvForward),
        conv_backward_data(ConvBackwardData),
        conv_backward_weights(ConvBackwardWeights)
    );
}
