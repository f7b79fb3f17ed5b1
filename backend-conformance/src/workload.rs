//! The seeded operands of a call.

use std::array::from_fn;
use std::cell::Cell;
use std::fmt;
use std::hint::black_box;
use std::time::{Duration, Instant};

use fastrand::Rng;
use polyblas_backend::{
    Backend, Call, DType, Element, Job, Layout, Memory, Op, Operation, Outcome, PoolBackward,
    Result, Runner,
};

use crate::blocks::Blocks;
use crate::cost;
use crate::judge::{Amend, Verdict, judge};
use crate::operand::{Array, Data, Placement, indices};
use crate::oracle::{Pass, Precision, Problem, Windows};

/// The oracle's effort for [`Workload::check`], in multiply-adds: some tens of milliseconds.
const BUDGET: u64 = 1 << 24;

/// Past this many terms the rounding bound could hide a missing one, so the data are integers, whose sums are exact.
const LONGEST_INEXACT_SUM: usize = 2048;

/// The operands of a [`Call`], filled with seeded data, to run, time and check on any [`Runner`].
///
/// ```
/// use polyblas_backend::Backend;
/// use polyblas_conformance::{Verdict, Workload};
///
/// let backend: &dyn Backend = &polyblas_reference::ReferenceBackend;
/// let call = "gemm f32 m=8 n=16 k=4".parse()?;
/// assert_eq!((Workload::bytes(&call), Workload::arithmetic(&call)), (896, 1024));
///
/// let mut workload = Workload::new(&call, backend.memory())?;
/// assert_eq!(workload.check(&backend)?, Verdict::Right { compared: 128, total: 128 });
/// println!("{:?} a call", workload.time(&backend, 100)? / 100);
/// # Ok::<(), polyblas_backend::Error>(())
/// ```
pub struct Workload<'a> {
    call: Call,
    memory: Option<&'a dyn Memory>,
    pub(crate) arrays: Vec<Array>,
    pub(crate) precision: Precision,
    outputs: Outputs,
}

/// What the outputs hold.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outputs {
    Seeded,
    Written,
    Zeroed,
}

impl<'a> Workload<'a> {
    /// The memory that the operands of `call` need, gaps between strides included. It saturates.
    pub fn bytes(call: &Call) -> u64 {
        cost::bytes(call)
    }

    /// The work in `call`: the floating-point operations of a gemm, convolution, axpy or dot, the taps on real elements of
    /// pooling (at most), and the elements of any other op. Broadcast elements count each time. It saturates.
    pub fn arithmetic(call: &Call) -> u64 {
        cost::arithmetic(call)
    }

    /// Allocates and fills the operands in `memory`, or on the host for `None`. The same call gets the same data.
    pub fn new(call: &Call, memory: Option<&'a dyn Memory>) -> Result<Self> {
        let is_loose = |pass: Pass<'_>| pass.is_fast || pass.terms() > LONGEST_INEXACT_SUM as u64;
        let data = match call.op() {
            op if Pass::of(op).is_some_and(is_loose) => Data::Integers,
            op if op.product().is_some_and(|op| op.k() > LONGEST_INEXACT_SUM) => Data::Integers,
            Op::Dot(op) if op.x().len() > LONGEST_INEXACT_SUM => Data::Integers,
            _ => Data::Uniform,
        };
        Self::seeded(call, memory, (data, Placement::Aligned), 0, &|_| {})
    }

    /// `edit` may change the values of each operand before they are written.
    pub(crate) fn seeded(
        call: &Call,
        memory: Option<&'a dyn Memory>,
        (data, placement): (Data, Placement),
        seed: u64,
        edit: &dyn Fn(&mut Array),
    ) -> Result<Self> {
        let (mut arrays, mut rng, mut is_integral) =
            (Vec::new(), Rng::with_seed(seed), data.is_integral());
        for operand in call.operands() {
            // A huge gain would make every result overflow, and a tiny one hide it.
            let is_weight =
                matches!(call.op(), Op::Norm(_)) && ["gain", "bias"].contains(&operand.name);
            let own = if is_weight && matches!(data, Data::Huge | Data::Tiny) {
                Data::Uniform
            } else {
                data
            };
            let mut array = Array::new(call, operand, memory, (own, placement), &mut rng)?;
            if let Some(blocks) = Blocks::of(call).filter(|_| operand.name == "b") {
                match array.is_unrepeated() {
                    true => blocks.draw(&mut array, data, &mut rng),
                    false => is_integral = false,
                }
            }
            if let (Op::PoolBackward(op), "indices") = (call.op(), operand.name) {
                draw_indices(op, &mut array, data != Data::Uniform, &mut rng);
            }
            edit(&mut array);
            array.reset()?;
            arrays.push(array);
        }
        let precision = Precision::new(call.dtype(), is_integral);
        Ok(Self { call: call.clone(), memory, arrays, precision, outputs: Outputs::Seeded })
    }

    /// The call.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Runs the call once on the operands as they are. It does not wait for a device.
    pub fn run(&mut self, runner: &impl Runner) -> Result<Outcome> {
        if self.outputs == Outputs::Seeded {
            self.outputs = Outputs::Written;
        }
        let mut bindings: Vec<_> = self.arrays.iter_mut().map(Array::binding).collect();
        self.call.run(&mut bindings, runner)
    }

    /// Runs the call on its own outputs, and on the inputs of `other`, which must have been seeded alike.
    pub(crate) fn run_on_inputs_of(
        &mut self,
        other: &Workload<'_>,
        backend: &dyn Backend,
    ) -> Result<Outcome> {
        self.outputs = Outputs::Written;
        let pairs = self.arrays.iter_mut().zip(&other.arrays);
        let bindings =
            pairs.map(
                |(own, shared)| {
                    if own.is_output() { own.binding() } else { shared.shared_binding() }
                },
            );
        self.call.run(&mut bindings.collect::<Vec<_>>(), &backend)
    }

    /// The time of `runs` runs in all, without that of checking the views. A device's own timer measures it.
    ///
    /// A scal runs on zeros: any other value would shrink to a subnormal, on which some processors are slow.
    pub fn time(&mut self, runner: &impl Runner, runs: u64) -> Result<Duration> {
        let is_scal = self.call.lowered().is_some_and(|call| matches!(call.op(), Op::Scal(_)));
        if is_scal && self.outputs != Outputs::Zeroed {
            self.outputs = Outputs::Zeroed;
            self.arrays.iter_mut().filter(|array| array.is_output()).try_for_each(Array::zero)?;
        }
        let repeat = Repeat { runner, runs, memory: self.memory, elapsed: Cell::default() };
        self.run(&repeat)?;
        Ok(repeat.elapsed.get())
    }

    /// Runs the call once on the seeded data, and compares the result with the oracle's. An error is the runner's or
    /// the memory's.
    ///
    /// Where comparing every element would be slow, it takes a sample that includes the edges. It always looks at the
    /// whole output for elements that were not written, and around and between them for stray writes.
    pub fn check(&mut self, runner: &impl Runner) -> Result<Verdict> {
        self.reset()?;
        let outcome = self.run(runner)?;
        let verdict = self.judge(outcome, BUDGET, &|_, _, expected| expected)?;
        if matches!(verdict, Verdict::Wrong(_)) {
            // It may have written to an input, and the next runner is not to blame for that.
            self.arrays.iter_mut().try_for_each(Array::reset)?;
        }
        Ok(verdict)
    }

    pub(crate) fn reset(&mut self) -> Result<()> {
        if self.outputs != Outputs::Seeded {
            self.arrays.iter_mut().filter(|array| array.is_output()).try_for_each(Array::reset)?;
            self.outputs = Outputs::Seeded;
        }
        Ok(())
    }

    pub(crate) fn judge(&self, outcome: Outcome, budget: u64, amend: Amend<'_>) -> Result<Verdict> {
        self.memory.map_or(Ok(()), Memory::synchronize)?;
        let problem = Problem { call: &self.call, arrays: &self.arrays, precision: self.precision };
        judge(&problem, outcome, budget, amend)
    }
}

impl fmt::Debug for Workload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "workload of `{}`", self.call)
    }
}

/// Points each window at one of its own elements. With `strays`, some point elsewhere, and must pass no gradient.
fn draw_indices(op: &PoolBackward, array: &mut Array, strays: bool, rng: &mut Rng) {
    let (windows, dtype) = (Windows::new(op.geometry()), array.operand.dtype);
    let plane = cost::product(windows.axes.map(|axis| axis.input)) as i64;
    for at in indices(array.elements.distinct_shape()).take(array.operand.layout.span()) {
        let extents = windows.of(at);
        let tap = |axis: usize| {
            extents[axis].first
                + rng.usize(..extents[axis].real.max(1)) * windows.axes[axis].dilation
        };
        let own = windows.plane_index(from_fn(tap));
        let index = match if strays { rng.u8(..16) } else { u8::MAX } {
            0 | 1 => rng.i64(0..plane.max(1)),
            2 => own + 1,
            3 => [-1, -2, plane, own.wrapping_add(plane), own - plane][rng.usize(..5)],
            4 => [own.wrapping_add(1 << 32), i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into()]
                [rng.usize(..5)],
            _ if extents.iter().any(|extent| extent.real == 0) => -1,
            _ => own,
        };
        array.set(at, if dtype == DType::I32 { (index as u32).into() } else { index as u64 });
    }
}

/// Runs each job many times, and keeps the time that they took.
struct Repeat<'a, R> {
    runner: &'a R,
    runs: u64,
    memory: Option<&'a dyn Memory>,
    elapsed: Cell<Duration>,
}

impl<R: Runner> Runner for Repeat<'_, R> {
    fn run<O: Operation, T: Element>(&self, job: &mut Job<'_, O, T>) -> Result<O::Output<T>> {
        let mut work = || {
            for _ in 0..self.runs {
                black_box(self.runner.run(job)?);
            }
            Ok(())
        };
        self.elapsed.set(timed(self.memory, &mut work)?);
        Ok(Default::default())
    }
}

fn timed(memory: Option<&dyn Memory>, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
    if let Some(memory) = memory {
        return memory.time(work);
    }
    let start = Instant::now();
    work().map(|()| start.elapsed())
}
