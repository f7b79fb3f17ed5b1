//! Ops that pass once over their elements: cuBLAS where it keeps the contract, and a kernel elsewhere.

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{
    Activate, Args, Axpy, Convert, CopyOp, DType, Dot, Element, Fill, Kernel, MatRef, Result, Scal,
    Scalar, Stats, StatsOp, bf16, f16,
};

use crate::gemm::dense_like;
use crate::runtime::{Device, Vector};

/// cuBLAS does not say in which order it sums a dot, so longer ones go to a kernel that sums in `f64`.
const LONGEST_CUBLAS_DOT: usize = 1 << 20;

impl<T: Element> Kernel<CopyOp, T> for Device {
    fn run(&self, mut args: Args<'_, CopyOp, T>) -> Result<()> {
        self.run("copy", |gpu| gpu.copy(gpu.region(args.x())?, gpu.region(args.y().view())?))
    }
}

impl<T: Element> Kernel<Convert, T> for Device {
    fn run(&self, mut args: Args<'_, Convert, T>) -> Result<()> {
        self.run("convert", |gpu| {
            let mut x = match args.op().x_float() {
                Float::F32 => gpu.region(args.x_as::<f32>()?),
                Float::F64 => gpu.region(args.x_as::<f64>()?),
                Float::F16 => gpu.region(args.x_as::<f16>()?),
                Float::Bf16 => gpu.region(args.x_as::<bf16>()?),
            }?;
            // Each module knows one half, and widening it is exact.
            if x.dtype().size() == 2 && T::DTYPE != DType::F32 {
                let widened = gpu.scratch(DType::F32, dense_like(x.layout())?)?;
                gpu.copy(x, widened)?;
                x = widened;
            }
            gpu.copy(x, gpu.region(args.y().view())?)
        })
    }
}

impl<T: Element> Kernel<Fill, T> for Device {
    fn run(&self, mut args: Args<'_, Fill, T>) -> Result<()> {
        self.run("fill", |gpu| gpu.fill(args.value(), gpu.region(args.x().view())?))
    }
}

impl<T: Element> Kernel<Scal, T> for Device {
    fn run(&self, mut args: Args<'_, Scal, T>) -> Result<()> {
        self.run("scal", |gpu| {
            let (alpha, x): (f64, _) = (args.alpha().into(), gpu.region(args.x().view())?);
            // A BLAS may write zeros for alpha = 0, where the contract has 0·NaN = NaN.
            match Vector::of(x) {
                Some(x) if alpha != 0.0 => gpu.cublas_scal(alpha, x),
                _ => gpu.scal(alpha, x),
            }
        })
    }
}

impl<T: Element> Kernel<Axpy, T> for Device {
    fn run(&self, mut args: Args<'_, Axpy, T>) -> Result<()> {
        self.run("axpy", |gpu| {
            let (alpha, x, y) =
                (args.alpha().into(), gpu.region(args.x())?, gpu.region(args.y().view())?);
            match (Vector::of(x), Vector::of(y)) {
                (Some(x), Some(y)) => gpu.cublas_axpy(alpha, x, y),
                _ => gpu.axpy(alpha, x, y),
            }
        })
    }
}

impl<T: Element> Kernel<Activate, T> for Device {
    fn run(&self, mut args: Args<'_, Activate, T>) -> Result<()> {
        self.run("activate", |gpu| {
            let y = gpu.region(args.y().view())?;
            let x = args.x().map_or(Ok(y), |x| gpu.region(x))?;
            gpu.activate(args.op().activation(), x, y)
        })
    }
}

impl<T: Element> Kernel<Dot, T> for Device {
    fn run(&self, args: Args<'_, Dot, T>) -> Result<T::Scalar> {
        let sum = self.run("dot", |gpu| {
            gpu.require_waiting()?;
            let (x, y) = (gpu.region(MatRef::from(args.x()))?, gpu.region(MatRef::from(args.y()))?);
            match (Vector::of(x), Vector::of(y)) {
                (Some(x), Some(y)) if args.op().x().len() <= LONGEST_CUBLAS_DOT => {
                    gpu.cublas_dot(x, y)
                }
                _ => gpu.dot(x, y),
            }
        });
        sum.map(T::Scalar::from_f64)
    }
}

impl<T: Element> Kernel<StatsOp, T> for Device {
    fn run(&self, args: Args<'_, StatsOp, T>) -> Result<Stats> {
        self.run("stats", |gpu| {
            gpu.require_waiting()?;
            gpu.stats(gpu.region(args.x())?)
        })
    }
}
