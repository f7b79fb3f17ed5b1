//! Softmax and the norms, on dense f32 rows. The reference computes again the rows that oneDNN may get wrong.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::null;
use std::sync::Arc;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{
    Args, Backend, Decline, Element, Job, Kernel, Layout, Mask, MatLayout, MatRef, Norm, NormOp,
    Operation, Plan, Planned, Result, Runner, Scalar, Softmax, VecLayout,
};
use polyblas_onednn_sys::{AlgKind, Arg, NormalizationFlags, PropKind};
use polyblas_reference::ReferenceBackend;
use polyblas_vendor::{Load, refusal, scratch};

use crate::cache::Cache;
use crate::primitive::Primitive;
use crate::runtime::{Runtime, Team, require_addressable};

const PRIMITIVE_BYTES: usize = 64 << 10;
const BUDGET: usize = 16 << 20;

const REFERENCE: &dyn Backend = &ReferenceBackend;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Function {
    Softmax,
    Norm { flags: NormalizationFlags, eps_bits: u32 },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Problem {
    function: Function,
    rows: usize,
    cols: usize,
}

impl Problem {
    fn new<T: Element>(
        function: Function,
        x: Option<&MatLayout>,
        y: &MatLayout,
    ) -> Result<Self, Decline> {
        let [batch, rows, cols] = y.shape();
        let is_dense = |layout: &MatLayout| {
            let dense = [rows * cols, cols, 1];
            (0..3).all(|axis| {
                layout.shape()[axis] == 1 || layout.strides()[axis] == dense[axis] as isize
            })
        };
        require_addressable(y.span())?;
        match x {
            _ if T::FLOAT != Float::F32 => Err(Decline::Because("oneDNN is given only f32 rows")),
            None => Err(Decline::Because(
                "in place, a row that oneDNN gets wrong could not be computed again",
            )),
            Some(x) if is_dense(x) && is_dense(y) => {
                Ok(Self { function, rows: batch * rows, cols })
            }
            Some(_) => Err(Decline::Because("the rows must be dense, and follow each other")),
        }
    }

    fn of_softmax<T: Element>(op: &Softmax) -> Result<Self, Decline> {
        if op.scale() != 1.0 || op.is_causal() || op.mask().is_some() {
            return Err(Decline::Because("oneDNN's softmax has no scale or mask"));
        }
        Self::new::<T>(Function::Softmax, op.x(), op.y())
    }

    fn of_norm<T: Element>(op: &NormOp) -> Result<Self, Decline> {
        let is_dense = |vector: &VecLayout| vector.len() == 1 || vector.stride() == 1;
        if !is_dense(op.gain()) || !op.bias().is_none_or(is_dense) {
            return Err(Decline::Because("the gain and the bias must be dense"));
        }
        let flags = [
            (NormalizationFlags::USE_SHIFT, op.bias().is_some()),
            (NormalizationFlags::RMS_NORM, op.is_rms()),
        ];
        let flags = flags.iter().fold(NormalizationFlags::USE_SCALE.0, |all, (flag, is_set)| {
            all | (flag.0 * u32::from(*is_set))
        });
        let eps_bits = (op.eps() as f32).to_bits();
        Self::new::<T>(
            Function::Norm { flags: NormalizationFlags(flags), eps_bits },
            op.x(),
            op.y(),
        )
    }

    fn load(&self) -> Load {
        Load::of_pass(self.rows * self.cols)
    }
}

pub(crate) struct Rows {
    primitives: Cache<(Problem, NonZeroUsize), Primitive>,
    runtime: Arc<Runtime>,
}

impl Rows {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self { primitives: Cache::new(BUDGET), runtime }
    }

    pub fn plan_softmax<'a, T: Element>(&'a self, op: &'a Softmax) -> Planned<'a, Softmax, T> {
        self.plan(op, Problem::of_softmax::<T>(op)?)
    }

    pub fn plan_norm<'a, T: Element>(&'a self, op: &'a NormOp) -> Planned<'a, NormOp, T> {
        self.plan(op, Problem::of_norm::<T>(op)?)
    }

    fn plan<'a, O: Operation, T: Element>(
        &'a self,
        op: &'a O,
        problem: Problem,
    ) -> Planned<'a, O, T>
    where
        Self: Kernel<O, T>,
    {
        let is_jit = self.primitive(problem, Runtime::expected_team)?.is_jit();
        Ok(Plan::new(self, op).slow_if(!is_jit || problem.load() == Load::Light))
    }

    fn primitive(&self, problem: Problem, team: Team) -> Result<Arc<Primitive>, Decline> {
        let (runtime, api, threads) =
            (&self.runtime, &self.runtime.api, team(&self.runtime, problem.load()));
        Ok(self.primitives.get(&(problem, threads), || {
            let rows =
                runtime.tensor(Float::F32, &[(problem.rows, problem.cols), (problem.cols, 1)])?;
            let attr = runtime.attributes()?;
            let (engine, rows, attr) = (runtime.engine.raw(), rows.raw(), attr.raw());
            // SAFETY: every object is live, and oneDNN copies those that it is given.
            unsafe {
                Primitive::new(runtime, threads, PRIMITIVE_BYTES, |desc| match problem.function {
                    Function::Softmax => (api.softmax_forward_primitive_desc_create)(
                        desc,
                        engine,
                        PropKind::FORWARD_INFERENCE,
                        AlgKind::SOFTMAX_ACCURATE,
                        rows,
                        rows,
                        1,
                        attr,
                    ),
                    // Only for training does it hand back each row's mean and variance.
                    Function::Norm { flags, eps_bits } => (api
                        .layer_normalization_forward_primitive_desc_create)(
                        desc,
                        engine,
                        PropKind::FORWARD_TRAINING,
                        rows,
                        rows,
                        null(),
                        f32::from_bits(eps_bits),
                        flags,
                        attr,
                    ),
                })
            }
        })?)
    }

    /// Runs the primitive, and has `repair` see each row of x and y afterwards.
    ///
    /// # Safety
    /// `x` and `y` must be the problem's, and `others` all else that its primitive takes.
    unsafe fn run<T: Element>(
        &self,
        problem: Problem,
        (x, y): (*const T, *mut T),
        others: &[(Arg, *const c_void)],
        mut repair: impl FnMut(usize, &[T], &mut [T]) -> Result<()>,
    ) -> Result<()> {
        let primitive = self.primitive(problem, Runtime::team).map_err(refusal)?;
        let len = problem.rows * problem.cols;
        // SAFETY: a problem's x and y are dense f32 rows of this length, and apart.
        let (x, y) = unsafe {
            primitive.run(
                &[&[(Arg::SRC, x.cast()), (Arg::DST, y.cast_const().cast())], others].concat(),
            )?;
            (std::slice::from_raw_parts(x, len), std::slice::from_raw_parts_mut(y, len))
        };
        let mut rows = x.chunks(problem.cols).zip(y.chunks_mut(problem.cols)).enumerate();
        rows.try_for_each(|(row, (x, y))| repair(row, x, y))
    }
}

fn address<T: Element>(x: Option<MatRef<'_, T>>) -> Result<*const T> {
    x.map_or(Ok(null()), |x| Ok(x.host()?.as_ptr()))
}

impl<T: Element> Kernel<Softmax, T> for Rows {
    fn run(&self, mut args: Args<'_, Softmax, T>) -> Result<()> {
        let problem = Problem::of_softmax::<T>(args.op()).map_err(refusal)?;
        let operands = (address(args.x())?, args.y().host()?.as_mut_ptr());
        // Its exp loses NaN, and its max starts from the lowest finite value.
        let repair = |_, x: &[T], y: &mut [T]| {
            let highest = T::narrow(-T::LOWEST.widen());
            let (is_bounded, is_seen) = x.iter().fold((true, false), |(all, any), &x| {
                (all & (x <= highest), any | (x > T::LOWEST))
            });
            if is_bounded && is_seen {
                return Ok(());
            }
            REFERENCE.run(&mut Job::softmax(
                T::Scalar::from_f64(1.0),
                Mask::None,
                Some(x.into()),
                y.into(),
            )?)
        };
        // SAFETY: these are the operands of the problem, which takes no others.
        unsafe { self.run(problem, operands, &[], repair) }
            .map_err(|error| error.context("softmax"))
    }
}

impl<T: Element> Kernel<NormOp, T> for Rows {
    fn run(&self, mut args: Args<'_, NormOp, T>) -> Result<()> {
        let (op, gain, bias) = (args.op(), args.gain(), args.bias());
        let problem = Problem::of_norm::<T>(op).map_err(refusal)?;
        let operands = (address(args.x())?, args.y().host()?.as_mut_ptr());
        let mut moments = scratch(2 * problem.rows)?;
        moments.resize(2 * problem.rows, 0.0f32);
        let means = moments.as_mut_ptr();
        let variances = means.wrapping_add(problem.rows);
        let mut others = vec![
            (Arg::SCALE, gain.host()?.as_ptr().cast()),
            (Arg::VARIANCE, variances.cast_const().cast()),
        ];
        let mut norm = if op.is_rms() { Norm::rms(gain) } else { Norm::layer(gain) }.eps(op.eps());
        if !op.is_rms() {
            others.push((Arg::MEAN, means.cast_const().cast()));
        }
        if let Some(bias) = bias {
            others.push((Arg::SHIFT, bias.host()?.as_ptr().cast()));
            norm = norm.bias(bias);
        }
        // Its squares may overflow, and the error of its mean grows with the mean, not with the deviation.
        let repair = |row: usize, x: &[T], y: &mut [T]| {
            // SAFETY: there is a mean and a variance for each row, and the primitive has finished.
            let (mean, variance) = unsafe { (*means.add(row), *variances.add(row)) };
            if mean * mean <= variance && variance < f32::MAX / 2.0 {
                return Ok(());
            }
            REFERENCE.run(&mut Job::norm(norm, Some(x.into()), y.into())?)
        };
        // SAFETY: these are the operands of the problem, whose gain and bias are dense.
        unsafe { self.run(problem, operands, &others, repair) }
            .map_err(|error| error.context("norm"))
    }
}
