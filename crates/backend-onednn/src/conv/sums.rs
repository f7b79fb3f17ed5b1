//! The primitives that give the f32 sums of one slice: a convolution, and reorders to and from the formats it chose.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::null;
use std::sync::Arc;

use polyblas_backend::Result;
use polyblas_backend::exhaustive::Float;
use polyblas_onednn_sys::{AlgKind, Api, Arg, MemoryDesc, PropKind};

use super::problem::{Pass, Problem};
use crate::cache::Footprint;
use crate::handle::{Failure, Owned};
use crate::primitive::{Opaque, Primitive};
use crate::runtime::Runtime;
use crate::windows::Windows;

const CONVOLUTION_BYTES: usize = 256 << 10;
const BYTES_PER_TAP: usize = 32 << 10;
const REORDER_BYTES: usize = 32 << 10;

/// Scratch may take this much, and four times the slice's operands for each thread.
const SCRATCH_ALLOWANCE: usize = 64 << 20;

/// The place of an operand: [`Pass::order`] says what each is.
#[derive(Clone, Copy)]
enum Place {
    First,
    Second,
    Output,
}

pub(super) struct Sums {
    convolution: Primitive,
    roles: [Arg; 3],
    /// For each operand that the convolution takes in another format or type.
    reorders: [Option<Primitive>; 3],
    most_scratch: usize,
    runtime: Arc<Runtime>,
}

/// Weights in the format of some convolution.
pub(super) struct Formatted {
    /// `None` if they have that format as they are.
    copy: Option<Opaque>,
    layout: Owned<MemoryDesc>,
    /// A program may load two libraries, whose formats must not be compared.
    library: usize,
}

/// What tells one loaded library from another.
fn identity(api: &Api) -> usize {
    api.version as usize
}

impl Sums {
    pub fn new(
        runtime: &Arc<Runtime>,
        problem: &Problem,
        images: usize,
        threads: NonZeroUsize,
    ) -> Result<Self, Failure> {
        let (pass, tensors) = (problem.pass, problem.tensors(images));
        // Its kernels for channels-first images are slower than a reorder.
        let image = |axes| match problem.is_channels_last() {
            true => runtime.tensor(Float::F32, axes),
            false => runtime.unformatted(axes),
        };
        let wanted = [image(&tensors[0])?, runtime.unformatted(&tensors[1])?, image(&tensors[2])?];
        let convolution = describe(runtime, problem, threads, &wanted)?;
        let roles = match pass {
            Pass::Forward => [Arg::SRC, Arg::WEIGHTS, Arg::DST],
            Pass::BackwardData => [Arg::DIFF_DST, Arg::WEIGHTS, Arg::DIFF_SRC],
            Pass::BackwardWeights => [Arg::SRC, Arg::DIFF_DST, Arg::DIFF_WEIGHTS],
        };
        let (api, engine, attr) = (&runtime.api, runtime.engine.raw(), runtime.attributes()?);
        let operands = pass.order(tensors.each_ref());
        let reorder = |place: Place| {
            let is_output = matches!(place, Place::Output);
            let given = runtime.tensor(
                if is_output { Float::F32 } else { problem.float },
                operands[place as usize],
            )?;
            let (given, own) =
                (given.raw().cast_const(), convolution.layout_of(roles[place as usize]));
            let (from, to) = if is_output { (own, given) } else { (given, own) };
            // SAFETY: every object is live, and oneDNN copies those that it is given.
            unsafe {
                ((api.memory_desc_equal)(from, to) == 0)
                    .then(|| {
                        Primitive::new(runtime, threads, REORDER_BYTES, |desc| {
                            (api.reorder_primitive_desc_create)(
                                desc,
                                from,
                                engine,
                                to,
                                engine,
                                attr.raw(),
                            )
                        })
                    })
                    .transpose()
            }
        };
        let reorders = [reorder(Place::First)?, reorder(Place::Second)?, reorder(Place::Output)?];
        let elements: usize =
            tensors.iter().map(|axes| axes.iter().map(|axis| axis.0).product::<usize>()).sum();
        let most_scratch = elements
            .saturating_mul(4 * size_of::<f32>() * threads.get())
            .saturating_add(SCRATCH_ALLOWANCE);
        Ok(Self { convolution, roles, reorders, most_scratch, runtime: runtime.clone() })
    }

    pub fn is_jit(&self) -> bool {
        self.convolution.is_jit()
    }

    /// Some of oneDNN's kernels hold every patch of an image, or pad the channels of each group to a whole vector.
    pub fn has_modest_scratch(&self) -> bool {
        let staged = self.roles.iter().zip(&self.reorders).filter(|(_, reorder)| reorder.is_some());
        let args = staged.map(|(&role, _)| role).chain([Arg::SCRATCHPAD]);
        args.map(|arg| self.convolution.bytes_of(arg)).fold(0, usize::saturating_add)
            <= self.most_scratch
    }

    /// A copy of an input in the convolution's format, unless it has that already.
    ///
    /// # Safety
    /// `data` must be the input at `place`.
    unsafe fn staged(&self, place: Place, data: *const c_void) -> Result<Option<Opaque>> {
        let Some(reorder) = &self.reorders[place as usize] else { return Ok(None) };
        let mut copy = reorder.allocate(Arg::DST)?;
        // SAFETY: the reorder was described for this input, and `copy` is room for its result.
        unsafe { reorder.run(&[(Arg::SRC, data), (Arg::DST, copy.address())]) }?;
        Ok(Some(copy))
    }

    /// # Safety
    /// `w` must be the problem's weights.
    pub unsafe fn format_weights(&self, w: *const c_void) -> Result<Formatted> {
        let (api, own) = (&self.runtime.api, self.convolution.layout_of(Arg::WEIGHTS));
        // SAFETY: the weights are the second input. The clone is a new object, of a layout that is live.
        unsafe {
            Ok(Formatted {
                copy: self.staged(Place::Second, w)?,
                layout: Owned::new(api.memory_desc_destroy, |clone| {
                    (api.memory_desc_clone)(clone, own)
                })?,
                library: identity(api),
            })
        }
    }

    pub fn takes(&self, weights: &Formatted) -> bool {
        let (api, own) = (&self.runtime.api, self.convolution.layout_of(Arg::WEIGHTS));
        // SAFETY: both layouts are live, and of this library.
        weights.library == identity(api)
            && unsafe { (api.memory_desc_equal)(weights.layout.raw(), own) } != 0
    }

    /// Overwrites `sums`. `formatted` stands in for the second input.
    ///
    /// # Safety
    /// The inputs and `sums` must be the operands of this slice, and `formatted` a form of its weights that it [takes](Self::takes).
    pub unsafe fn run(
        &self,
        [first, second]: [*const c_void; 2],
        formatted: Option<&Formatted>,
        sums: *mut f32,
    ) -> Result<()> {
        let (sums, output_reorder) =
            (sums.cast::<c_void>(), &self.reorders[Place::Output as usize]);
        // SAFETY: each argument is the caller's operand where that has the convolution's format, and otherwise a copy
        // that outlives the run.
        unsafe {
            let first_copy = self.staged(Place::First, first)?;
            let second_copy =
                if formatted.is_some() { None } else { self.staged(Place::Second, second)? };
            let second_copy = formatted.map_or(&second_copy, |weights| &weights.copy).as_ref();
            let mut output_copy =
                output_reorder.as_ref().map(|reorder| reorder.allocate(Arg::SRC)).transpose()?;
            let output = output_copy.as_mut().map_or(sums, Opaque::address);
            self.convolution.run(&[
                (self.roles[0], first_copy.as_ref().map_or(first, Opaque::as_ptr)),
                (self.roles[1], second_copy.map_or(second, Opaque::as_ptr)),
                (self.roles[2], output),
            ])?;
            output_reorder
                .iter()
                .try_for_each(|reorder| reorder.run(&[(Arg::SRC, output), (Arg::DST, sums)]))
        }
    }
}

impl Footprint for Sums {
    fn footprint(&self) -> usize {
        self.reorders.iter().flatten().chain([&self.convolution]).map(Primitive::footprint).sum()
    }
}

fn describe(
    runtime: &Arc<Runtime>,
    problem: &Problem,
    threads: NonZeroUsize,
    tensors: &[Owned<MemoryDesc>; 3],
) -> Result<Primitive, Failure> {
    let (api, engine, attributes) = (&runtime.api, runtime.engine.raw(), runtime.attributes()?);
    let ([x, w, y], attr, direct) =
        (tensors.each_ref().map(Owned::raw), attributes.raw(), AlgKind::CONVOLUTION_DIRECT);
    let Windows { strides, gaps, pad_lo: lo, pad_hi: hi, .. } =
        &Windows::of(problem.geometry.axes());
    let footprint = CONVOLUTION_BYTES + BYTES_PER_TAP * problem.geometry.taps();
    // SAFETY: every object is live, and oneDNN copies those that it is given. A bias and a hint may be null.
    unsafe {
        Primitive::new(runtime, threads, footprint, |desc| match problem.pass {
            Pass::Forward => (api.convolution_forward_primitive_desc_create)(
                desc,
                engine,
                PropKind::FORWARD_INFERENCE,
                direct,
                x,
                w,
                null(),
                y,
                strides,
                gaps,
                lo,
                hi,
                attr,
            ),
            Pass::BackwardData => (api.convolution_backward_data_primitive_desc_create)(
                desc,
                engine,
                direct,
                x,
                w,
                y,
                strides,
                gaps,
                lo,
                hi,
                null(),
                attr,
            ),
            Pass::BackwardWeights => (api.convolution_backward_weights_primitive_desc_create)(
                desc,
                engine,
                direct,
                x,
                w,
                null(),
                y,
                strides,
                gaps,
                lo,
                hi,
                null(),
                attr,
            ),
        })
    }
}
