//! Pooling and its gradient.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::sync::Arc;

use polyblas_backend::exhaustive::{Float, PoolKind, Saved};
use polyblas_backend::{
    Args, ChannelOrder, Decline, Element, Features, Kernel, Layout, Plan, Planned, PoolAxis,
    PoolBackward, PoolForward, PoolGeometry, Result, TensorLayout,
};
use polyblas_onednn_sys::{AlgKind, Arg, MemoryDesc, PropKind};
use polyblas_vendor::{Load, refusal};

use crate::cache::{Cache, Footprint};
use crate::dense::{AxisOrder, elements, elements_mut};
use crate::faults::{Work, require_sound};
use crate::handle::{Failure, Owned};
use crate::primitive::Primitive;
use crate::repair::Planes;
use crate::runtime::{Runtime, Team, require_addressable};
use crate::windows::{Windows, footprint, overlap};

/// A smaller input does not repay the objects that each call into oneDNN makes.
const TINY_INPUT: usize = 16 * 1024;

/// For the primitives of each pass.
const BUDGET: usize = 16 << 20;

/// A pooling of dense tensors, by a team of one size.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pooling {
    geometry: PoolGeometry,
    batch: usize,
    channels: usize,
    order: ChannelOrder,
    float: Float,
    threads: NonZeroUsize,
}

impl Pooling {
    /// `input` is x or dx.
    fn new(
        geometry: &PoolGeometry,
        float: Float,
        team: impl FnOnce(Load) -> NonZeroUsize,
        input: &TensorLayout,
        others: &[&TensorLayout],
    ) -> Result<Self, Decline> {
        let layouts = || others.iter().chain([&input]);
        let order = [ChannelOrder::Last, ChannelOrder::First]
            .into_iter()
            .find(|&order| layouts().all(|layout| layout.is_dense(order)))
            .ok_or(Decline::Because(
                "the tensors must be dense, and all channels-first or all channels-last",
            ))?;
        layouts().try_for_each(|layout| require_addressable(layout.count()))?;
        Ok(Self {
            geometry: *geometry,
            batch: input.shape()[0],
            channels: input.shape()[1],
            order,
            float,
            threads: team(Load::of_pass(input.count())),
        })
    }

    /// The tensor whose spatial sizes are `len` of each axis.
    fn tensor(
        &self,
        runtime: &Runtime,
        len: fn(&PoolAxis) -> usize,
    ) -> Result<Owned<MemoryDesc>, Failure> {
        let spatial = self.geometry.axes();
        let shape = [self.batch, self.channels].into_iter().chain(spatial.iter().map(len));
        runtime
            .tensor(self.float, &AxisOrder::of_channels(self.order, 2 + spatial.len()).axes(shape))
    }

    /// The forward primitive, or the backward one that goes with `forward`.
    fn describe(
        &self,
        runtime: &Arc<Runtime>,
        windows: &Windows,
        pass: Pass<'_>,
    ) -> Result<Primitive, Failure> {
        let input = self.tensor(runtime, |axis| axis.input)?;
        let output = self.tensor(runtime, |axis| axis.output)?;
        let (api, engine, attributes) = (&runtime.api, runtime.engine.raw(), runtime.attributes()?);
        let (x, y, attr) = (input.raw(), output.raw(), attributes.raw());
        let Windows { strides, kernel, gaps, pad_lo, pad_hi } = windows;
        let algorithm = match self.geometry.kind().exhaustive() {
            PoolKind::Max => AlgKind::POOLING_MAX,
            PoolKind::AvgIncludePad => AlgKind::POOLING_AVG_INCLUDE_PADDING,
            PoolKind::AvgExcludePad => AlgKind::POOLING_AVG_EXCLUDE_PADDING,
        };
        // SAFETY: every object is live, and oneDNN copies those that it is given.
        unsafe {
            Primitive::new(runtime, self.threads, footprint(&self.geometry), |desc| match pass {
                Pass::Forward(kind) => (api.pooling_forward_primitive_desc_create)(
                    desc, engine, kind, algorithm, x, y, strides, kernel, gaps, pad_lo, pad_hi,
                    attr,
                ),
                Pass::Backward { forward } => (api.pooling_backward_primitive_desc_create)(
                    desc,
                    engine,
                    algorithm,
                    x,
                    y,
                    strides,
                    kernel,
                    gaps,
                    pad_lo,
                    pad_hi,
                    forward.desc(),
                    attr,
                ),
            })
        }
    }

    fn is_max(&self) -> bool {
        match self.geometry.kind().exhaustive() {
            PoolKind::Max => true,
            PoolKind::AvgIncludePad | PoolKind::AvgExcludePad => false,
        }
    }

    /// The search for values to repair reads the input a second time, on one thread.
    fn is_slow(&self, primitive: &Primitive, input: &TensorLayout) -> bool {
        self.is_max() || !primitive.is_jit() || input.count() < TINY_INPUT
    }

    fn planes(&self) -> Planes<'_> {
        Planes { axes: self.geometry.dhw(), channels: self.channels, order: self.order }
    }
}

#[derive(Clone, Copy)]
enum Pass<'a> {
    Forward(PropKind),
    Backward { forward: &'a Primitive },
}

struct Forward {
    pooling: Pooling,
    primitive: Primitive,
}

struct Backward {
    pooling: Pooling,
    primitive: Primitive,
    /// A max runs this first, for the workspace that says where each max is.
    forward: Primitive,
}

impl Footprint for Forward {
    fn footprint(&self) -> usize {
        self.primitive.footprint()
    }
}

impl Footprint for Backward {
    fn footprint(&self) -> usize {
        self.primitive.footprint().saturating_add(self.forward.footprint())
    }
}

/// A plan may run on any thread and under other OpenMP settings, so each run looks its primitive up again.
pub(crate) struct Poolings {
    forward: Cache<Pooling, Forward>,
    backward: Cache<Pooling, Backward>,
    runtime: Arc<Runtime>,
}

impl Poolings {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self { forward: Cache::new(BUDGET), backward: Cache::new(BUDGET), runtime }
    }

    pub fn plan_forward<'a, T: Element>(
        &'a self,
        op: &'a PoolForward,
    ) -> Planned<'a, PoolForward, T> {
        let kernel = self.forward(op, T::FLOAT, Runtime::expected_team)?;
        Ok(Plan::new(self, op).slow_if(kernel.pooling.is_slow(&kernel.primitive, op.x())))
    }

    pub fn plan_backward<'a, T: Element>(
        &'a self,
        op: &'a PoolBackward,
    ) -> Planned<'a, PoolBackward, T> {
        let kernel = self.backward(op, T::FLOAT, Runtime::expected_team)?;
        Ok(Plan::new(self, op).slow_if(kernel.pooling.is_slow(&kernel.primitive, op.dx())))
    }

    fn windows(&self, geometry: &PoolGeometry, float: Float) -> Result<Windows, Decline> {
        require_sound(self.runtime.isa, Work::Pooling(float, geometry.kind().exhaustive()))?;
        Windows::of_pooling(geometry)
    }

    fn forward(&self, op: &PoolForward, float: Float, team: Team) -> Result<Arc<Forward>, Decline> {
        require_no_indices(op.indices())?;
        let (runtime, windows) = (&self.runtime, self.windows(op.geometry(), float)?);
        let team = |load| team(runtime, load);
        let pooling = Pooling::new(op.geometry(), float, team, op.x(), &[op.y()])?;
        Ok(self.forward.get(&pooling, || {
            let primitive =
                pooling.describe(runtime, &windows, Pass::Forward(PropKind::FORWARD_INFERENCE))?;
            Ok(Forward { pooling: pooling.clone(), primitive })
        })?)
    }

    fn backward(
        &self,
        op: &PoolBackward,
        float: Float,
        team: Team,
    ) -> Result<Arc<Backward>, Decline> {
        require_no_indices(op.indices())?;
        let (runtime, windows) = (&self.runtime, self.windows(op.geometry(), float)?);
        let (team, others) = (|load| team(runtime, load), [op.dy(), op.x().unwrap_or(op.dx())]);
        let pooling = Pooling::new(op.geometry(), float, team, op.dx(), &others)?;
        if float != Float::F32 && overlap(op.geometry()) {
            return Err(Decline::Because(
                "the windows overlap, and oneDNN may add their gradients in half precision",
            ));
        }
        Ok(self.backward.get(&pooling, || {
            let forward =
                pooling.describe(runtime, &windows, Pass::Forward(PropKind::FORWARD_TRAINING))?;
            let primitive =
                pooling.describe(runtime, &windows, Pass::Backward { forward: &forward })?;
            Ok(Backward { pooling: pooling.clone(), primitive, forward })
        })?)
    }
}

/// The kernels rest on this, and `Ops::pool` can be called without a look at the features.
fn require_no_indices<I>(indices: Option<I>) -> Result<(), Decline> {
    indices.map_or(Ok(()), |_| Err(Decline::Features(Features::INDICES)))
}

fn input<T>(arg: Arg, elements: &[T]) -> (Arg, *const c_void) {
    (arg, elements.as_ptr().cast())
}

fn output<T>(arg: Arg, first: *mut T) -> (Arg, *const c_void) {
    (arg, first.cast_const().cast())
}

impl<T: Element> Kernel<PoolForward, T> for Poolings {
    fn run(&self, mut args: Args<'_, PoolForward, T>) -> Result<()> {
        let kernel = self.forward(args.op(), T::FLOAT, Runtime::team).map_err(refusal)?;
        // SAFETY: there is a primitive only for dense tensors.
        let (x, y) = unsafe { (elements(args.x())?, elements_mut(args.y())?) };
        // SAFETY: the primitive was described for these tensors.
        unsafe { kernel.primitive.run(&[input(Arg::SRC, x), output(Arg::DST, y.as_mut_ptr())]) }
            .map_err(|error| error.context("pool"))?;
        if kernel.pooling.is_max() {
            kernel.pooling.planes().repair_forward(x, y);
        }
        Ok(())
    }
}

impl Backward {
    fn spread<T: Element>(&self, mut args: Args<'_, PoolBackward, T>) -> Result<()> {
        let saved = args.saved().exhaustive();
        // SAFETY: there is a primitive only for dense tensors.
        let (dy, dx) = unsafe { (elements(args.dy())?, elements_mut(args.dx())?) };
        let gradients = [input(Arg::DIFF_DST, dy), output(Arg::DIFF_SRC, dx.as_mut_ptr())];
        let x = match saved {
            Saved::Input(x) if self.pooling.is_max() => x,
            // SAFETY: only an average can do without, and it takes nothing else.
            Saved::Input(_) | Saved::Nothing => return unsafe { self.primitive.run(&gradients) },
            Saved::Indices32(_) | Saved::Indices64(_) => {
                return Err(refusal(Decline::Features(Features::INDICES)));
            }
        };
        let (mut y, mut workspace) =
            (self.forward.allocate(Arg::DST)?, self.forward.allocate(Arg::WORKSPACE)?);
        let workspace = output(Arg::WORKSPACE, workspace.address());
        // SAFETY: x is dense, and both primitives were described for these tensors, the second with the workspace
        // of the first.
        let x = unsafe {
            let x = elements(x)?;
            self.forward.run(&[input(Arg::SRC, x), output(Arg::DST, y.address()), workspace])?;
            self.primitive.run(&[gradients[0], gradients[1], workspace])?;
            x
        };
        self.pooling.planes().repair_backward(x, dy, dx);
        Ok(())
    }
}

impl<T: Element> Kernel<PoolBackward, T> for Poolings {
    fn run(&self, args: Args<'_, PoolBackward, T>) -> Result<()> {
        let kernel = self.backward(args.op(), T::FLOAT, Runtime::team).map_err(refusal)?;
        kernel.spread(args).map_err(|error| error.context("pool_backward"))
    }
}
