//! Convolution and its gradients. A transposed convolution is the gradient of x, with an epilogue.
//!
//! A batch is cut into slices, so that the copies in oneDNN's formats do not grow with it. Halves are widened by the same
//! reorders, and so never meet the half-precision kernels that [`faults`](crate::faults) lists.

mod epilogue;
mod problem;
mod sums;

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::sync::Arc;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{
    Activation, Args, ConvBackwardData, ConvBackwardWeights, ConvForward, Decline, Element, Kernel,
    Operation, Plan, Planned, Result,
};
use polyblas_vendor::{Clamp, Load, refusal, scratch};

use self::epilogue::{Epilogue, narrow};
use self::problem::{Pass, Problem};
use self::sums::{Formatted, Sums};
use crate::cache::Cache;
use crate::dense::{elements, elements_mut};
use crate::runtime::{Runtime, Team};

const BUDGET: usize = 64 << 20;

/// Some images of a problem, for a team of one size.
type Slice = (Problem, usize, NonZeroUsize);

pub(crate) struct Convolutions {
    slices: Cache<Slice, Sums>,
    runtime: Arc<Runtime>,
}

fn forward(op: &ConvForward, float: Float) -> Result<Problem, Decline> {
    Problem::new(Pass::Forward, op.geometry(), float, [op.x(), op.w(), op.y()])
}

fn backward_data(op: &ConvBackwardData, float: Float) -> Result<Problem, Decline> {
    Problem::new(Pass::BackwardData, op.geometry(), float, [op.dx(), op.w(), op.dy()])
}

fn backward_weights(op: &ConvBackwardWeights, float: Float) -> Result<Problem, Decline> {
    Problem::new(Pass::BackwardWeights, op.geometry(), float, [op.x(), op.dw(), op.dy()])
}

impl Convolutions {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self { slices: Cache::new(BUDGET), runtime }
    }

    pub fn plan_forward<'a, T: Element<Scalar = f32>>(
        &'a self,
        op: &'a ConvForward,
    ) -> Planned<'a, ConvForward, T> {
        self.plan(op, &forward(op, T::FLOAT)?, op.activation())
    }

    pub fn plan_backward_data<'a, T: Element<Scalar = f32>>(
        &'a self,
        op: &'a ConvBackwardData,
    ) -> Planned<'a, ConvBackwardData, T> {
        self.plan(op, &backward_data(op, T::FLOAT)?, op.activation())
    }

    pub fn plan_backward_weights<'a, T: Element<Scalar = f32>>(
        &'a self,
        op: &'a ConvBackwardWeights,
    ) -> Planned<'a, ConvBackwardWeights, T> {
        self.plan(op, &backward_weights(op, T::FLOAT)?, Activation::Identity)
    }

    fn plan<'a, O: Operation, T: Element>(
        &'a self,
        op: &'a O,
        problem: &Problem,
        activation: Activation,
    ) -> Planned<'a, O, T>
    where
        Self: Kernel<O, T>,
    {
        Clamp::<f32>::of(activation)?;
        let (batch, images) = (problem.geometry.batch(), problem.slice_images());
        let mut is_slow = problem.load() == Load::Light;
        for images in [images, batch % images].into_iter().filter(|&images| images > 0) {
            let sums = self.sums(problem, images, Runtime::expected_team)?;
            if !sums.has_modest_scratch() {
                return Err(Decline::Because(
                    "oneDNN would need scratch many times the size of the operands",
                ));
            }
            is_slow |= !sums.is_jit();
        }
        Ok(Plan::new(self, op).slow_if(is_slow))
    }

    /// A plan may run on any thread and under other OpenMP settings, so each run looks its primitives up again.
    fn sums(&self, problem: &Problem, images: usize, team: Team) -> Result<Arc<Sums>, Decline> {
        let threads = team(&self.runtime, problem.load());
        Ok(self.slices.get(&(*problem, images, threads), || {
            Sums::new(&self.runtime, problem, images, threads)
        })?)
    }

    /// Runs a pass that reads the weights, which `formatted` gives in a form that the sums take.
    ///
    /// # Safety
    /// The slices must be the problem's operands.
    unsafe fn convolve<T: Element<Scalar = f32>>(
        &self,
        problem: &Problem,
        [input, w]: [&[T]; 2],
        output: &mut [T],
        epilogue: &Epilogue,
        formatted: impl Fn(&Sums) -> Result<Arc<Formatted>>,
    ) -> Result<()> {
        let (images, batch) = (problem.slice_images(), problem.geometry.batch());
        let (input_len, output_len) = (input.len() / batch, output.len() / batch);
        let is_in_place = T::FLOAT == Float::F32 && !epilogue.reads_output();
        let mut held = zeros(if is_in_place { 0 } else { images * output_len })?;
        for (input, output) in
            input.chunks(images * input_len).zip(output.chunks_mut(images * output_len))
        {
            let sums =
                self.sums(problem, input.len() / input_len, Runtime::team).map_err(refusal)?;
            let (inputs, formatted) = ([address(input), address(w)], formatted(&sums)?);
            let target = match as_f32(output).filter(|_| is_in_place) {
                Some(output) => output,
                None => &mut held[..input.len() / input_len * output_len],
            };
            // SAFETY: these are the operands of as many images as the sums were made for.
            unsafe { sums.run(inputs, Some(&formatted), target.as_mut_ptr()) }?;
            if is_in_place {
                epilogue.apply_in_place(target);
            } else {
                epilogue.apply(&mut held[..output.len()], output);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The slices must be the problem's operands.
    unsafe fn correlate<T: Element<Scalar = f32>>(
        &self,
        problem: &Problem,
        [x, dy]: [&[T]; 2],
        dw: &mut [T],
    ) -> Result<()> {
        let (images, [x_len, dy_len]) = (problem.slice_images(), problem.image_lens());
        let mut widened = zeros(if T::FLOAT == Float::F32 { 0 } else { dw.len() })?;
        let mut part = zeros(if images < problem.geometry.batch() { dw.len() } else { 0 })?;
        let total = as_f32(dw).unwrap_or(&mut widened);
        for (at, (x, dy)) in x.chunks(images * x_len).zip(dy.chunks(images * dy_len)).enumerate() {
            let sums = self.sums(problem, x.len() / x_len, Runtime::team).map_err(refusal)?;
            let target = if at == 0 { total.as_mut_ptr() } else { part.as_mut_ptr() };
            // SAFETY: these are the inputs of as many images as the sums were made for, and the target is as long as dw.
            unsafe { sums.run([address(x), address(dy)], None, target) }?;
            if at > 0 {
                total.iter_mut().zip(&part).for_each(|(total, part)| *total += part);
            }
        }
        narrow(&widened, dw);
        Ok(())
    }
}

fn address<T>(elements: &[T]) -> *const c_void {
    elements.as_ptr().cast()
}

fn zeros(len: usize) -> Result<Vec<f32>> {
    let mut zeros = scratch(len)?;
    zeros.resize(len, 0.0);
    Ok(zeros)
}

fn as_f32<T: Element>(elements: &mut [T]) -> Option<&mut [f32]> {
    // SAFETY: `T` is f32.
    (T::FLOAT == Float::F32).then(|| unsafe {
        std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), elements.len())
    })
}

/// Implements the kernel of a pass that reads the weights.
macro_rules! with_weights {
    ($op:ident, $problem:ident, $input:ident, $output:ident) => {
        impl<T: Element<Scalar = f32>> Kernel<$op, T> for Convolutions {
            fn run(&self, mut args: Args<'_, $op, T>) -> Result<()> {
                let op = args.op();
                let problem = $problem(op, T::FLOAT).map_err(refusal)?;
                let epilogue =
                    Epilogue::new(op.$output(), args.beta(), args.bias(), op.activation())?;
                // SAFETY: there is a problem only for dense tensors, and these are its operands. The output is not
                // reached through `args` again.
                let ran = unsafe {
                    let (input, w) = (elements(args.$input())?, elements(args.w())?);
                    let output = &raw mut *elements_mut(args.$output())?;
                    self.convolve(&problem, [input, w], &mut *output, &epilogue, |sums| {
                        args.packed_form(
                            |form| sums.takes(form),
                            || sums.format_weights(address(w)),
                        )
                    })
                };
                ran.map_err(|error| error.context($op::NAME))
            }
        }
    };
}
with_weights!(ConvForward, forward, x, y);
with_weights!(ConvBackwardData, backward_data, dy, dx);

impl<T: Element<Scalar = f32>> Kernel<ConvBackwardWeights, T> for Convolutions {
    fn run(&self, mut args: Args<'_, ConvBackwardWeights, T>) -> Result<()> {
        let problem = backward_weights(args.op(), T::FLOAT).map_err(refusal)?;
        // SAFETY: there is a problem only for dense tensors, and these are its operands.
        let ran = unsafe {
            let inputs = [elements(args.x())?, elements(args.dy())?];
            self.correlate(&problem, inputs, elements_mut(args.dw())?)
        };
        ran.map_err(|error| error.context(ConvBackwardWeights::NAME))
    }
}
