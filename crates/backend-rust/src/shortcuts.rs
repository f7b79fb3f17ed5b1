//! Calls so short that planning them would take as long as their kernels.

use std::any::Any;
use std::ptr;

use num_traits::Zero;
use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Args, Axpy, CopyOp, Dot, Element, Gemm, Operation, Scal, Scalar};

use crate::gemm::{Small, small, tiny};
use crate::level1::{map_dense, short_dot, short_row};
use crate::simd::Vector;

/// The kernels of short calls on `f32` and `f64`, for an engine that would route every call to this backend. They give
/// the same bits as its plans. Holding it proves the instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Shortcuts {
    f32: Kernels<f32>,
    f64: Kernels<f64>,
}

#[derive(Clone, Copy, Debug)]
struct Kernels<S> {
    gemm: unsafe fn(&Small<S>),
    scal: unsafe fn(S, *const S, *mut S, usize),
    axpy: unsafe fn(S, *const S, *mut S, usize),
    dot: unsafe fn(*const S, *const S, usize) -> S,
}

impl<S: Scalar> Kernels<S> {
    fn new<V: Vector<Scalar = S>>() -> Self {
        Self {
            gemm: small::<V>,
            scal: map_dense::<V, S, false>,
            axpy: map_dense::<V, S, true>,
            dot: short_dot::<V, S>,
        }
    }
}

impl Shortcuts {
    /// # Safety
    /// The CPU must have the instruction set of the vectors.
    pub(crate) unsafe fn new<F32: Vector<Scalar = f32>, F64: Vector<Scalar = f64>>() -> Self {
        Self { f32: Kernels::new::<F32>(), f64: Kernels::new::<F64>() }
    }

    /// `None` unless `T` is its own scalar type.
    #[inline(always)]
    fn kernels<T: Element>(&self) -> Option<&Kernels<T::Scalar>> {
        let kernels: &dyn Any = match T::FLOAT {
            Float::F32 => &self.f32,
            Float::F64 => &self.f64,
            Float::F16 | Float::Bf16 => return None,
        };
        kernels.downcast_ref()
    }
}

/// An op that has a short cut.
pub trait Shortcut: Operation {
    /// Runs the call if it is short, dense and on the host, and needs no lowering. Otherwise it does nothing.
    fn run<T: Element>(shortcuts: &Shortcuts, args: Args<'_, Self, T>) -> Option<Self::Output<T>>;
}

impl Shortcut for Gemm {
    #[inline(always)]
    fn run<T: Element>(shortcuts: &Shortcuts, mut args: Args<'_, Self, T>) -> Option<()> {
        let kernel = shortcuts.kernels::<T>()?.gemm;
        // SAFETY: `shortcuts` proves the instruction set, and the product is that of the views.
        tiny(&mut args, |product| unsafe { kernel(product) })
    }
}

impl Shortcut for CopyOp {
    #[inline(always)]
    fn run<T: Element>(_: &Shortcuts, mut args: Args<'_, Self, T>) -> Option<()> {
        let len = short_row::<T>(args.op().x(), args.op().y())?;
        let (x, y) = (args.x().host().ok()?.as_ptr(), args.y().host().ok()?.as_mut_ptr());
        // SAFETY: both views are dense rows of this length, and an output overlaps no input.
        unsafe { ptr::copy_nonoverlapping(x, y, len) };
        Some(())
    }
}

impl Shortcut for Scal {
    #[inline(always)]
    fn run<T: Element>(shortcuts: &Shortcuts, mut args: Args<'_, Self, T>) -> Option<()> {
        let (kernel, layout) = (shortcuts.kernels::<T>()?.scal, args.op().x());
        let (len, x) = (short_row::<T>(layout, layout)?, args.x().host().ok()?.as_mut_ptr().cast());
        // SAFETY: `shortcuts` proves the instruction set, and the view is a dense row of this many scalars.
        unsafe { kernel(args.alpha(), x, x, len) };
        Some(())
    }
}

impl Shortcut for Axpy {
    #[inline(always)]
    fn run<T: Element>(shortcuts: &Shortcuts, mut args: Args<'_, Self, T>) -> Option<()> {
        let (kernel, alpha) = (shortcuts.kernels::<T>()?.axpy, args.alpha());
        let len = short_row::<T>(args.op().x(), args.op().y()).filter(|_| !alpha.is_zero())?;
        let (x, y) = (args.x().host().ok()?.as_ptr(), args.y().host().ok()?.as_mut_ptr());
        // SAFETY: `shortcuts` proves the instruction set, and both views are dense rows of this many scalars.
        unsafe { kernel(alpha, x.cast(), y.cast(), len) };
        Some(())
    }
}

impl Shortcut for Dot {
    #[inline(always)]
    fn run<T: Element>(shortcuts: &Shortcuts, args: Args<'_, Self, T>) -> Option<T::Scalar> {
        let (kernel, op) = (shortcuts.kernels::<T>()?.dot, args.op());
        let len = short_row::<T>(&(*op.x()).into(), &(*op.y()).into())?;
        let (x, y) = (args.x().host().ok()?.as_ptr(), args.y().host().ok()?.as_ptr());
        // SAFETY: `shortcuts` proves the instruction set, and both views are this many dense scalars.
        Some(unsafe { kernel(x.cast(), y.cast(), len) })
    }
}
