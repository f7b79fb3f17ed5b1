//! The matrix product.

use std::ffi::c_int;

use cblas_sys::{CBLAS_TRANSPOSE, CblasNoTrans, CblasRowMajor, CblasTrans};
use polyblas_backend::exhaustive::{FactorType, Options};
use polyblas_backend::{
    Args, Decline, Element, Features, Gemm, Kernel, Ops, Plan, Planned, Result, Scalar, bf16,
    every_op, f16,
};
use polyblas_vendor::{Operands, Product, Schedule, Stored, refusal};

use crate::level1::Kernels;
use crate::table::{GemmBatchFn, GemmFn, int};
use crate::threads::Threads;

/// MKL has no product of f32 and half-precision factors.
pub(crate) const OPTIONS: Options = Options {
    batch: true,
    epilogue: true,
    packed: true,
    half_factors: false,
    indices: false,
    activations: true,
    adaptive: false,
    quantised: false,
};

pub(crate) fn plan<'a, T: Element>(
    kernel: &'a dyn Kernel<Gemm, T>,
    op: &'a Gemm,
) -> Planned<'a, Gemm, T> {
    // The kernels rest on this, and `Ops::gemm` can be called without a look at the features.
    if op.factor_types() != [FactorType::Own; 2] {
        return Err(Decline::Features(Features::HALF_FACTORS));
    }
    let schedule = Schedule::new::<T>(op)?;
    for product in schedule.products() {
        Arguments::new(&product)?;
    }
    // SAFETY: the schedule's products cover C, and with beta = 0 neither it nor MKL reads C before writing it.
    Ok(unsafe { Plan::new(kernel, op).overwriting() }.slow_if(schedule.is_slow()))
}

/// A product in MKL's types.
struct Arguments {
    transposes: [CBLAS_TRANSPOSE; 2],
    sizes: [c_int; 3],
    leading: [c_int; 3],
}

impl Arguments {
    fn new(product: &Product) -> Result<Self, Decline> {
        let transpose = |stored: Stored| {
            if stored.is_transposed { CblasTrans } else { CblasNoTrans }
        };
        Ok(Self {
            transposes: [product.a, product.b].map(transpose),
            sizes: [int(product.m)?, int(product.n)?, int(product.k)?],
            leading: [int(product.a.ld)?, int(product.b.ld)?, int(product.ldc)?],
        })
    }

    /// # Safety
    /// The operands must hold one matrix of the product each, with factors of type `F`.
    unsafe fn multiply<F, S>(&self, gemm: GemmFn<F, S>, operands: Operands<S>) {
        let Self { transposes: [ta, tb], sizes: [m, n, k], leading: [lda, ldb, ldc] } = *self;
        let Operands { alpha, beta, a, b, c, .. } = operands;
        let (a, b) = (a.cast(), b.cast());
        // SAFETY: the caller's promise; a product's leading dimensions are valid for BLAS.
        unsafe { gemm(CblasRowMajor, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc) }
    }

    /// # Safety
    /// The operands must hold `batch` matrices of the product each, `steps` apart.
    unsafe fn multiply_batch<S>(
        &self,
        gemm: GemmBatchFn<S>,
        batch: c_int,
        steps: [c_int; 3],
        operands: Operands<S>,
    ) {
        let Self { transposes: [ta, tb], sizes: [m, n, k], leading: [lda, ldb, ldc] } = *self;
        let Operands { alpha, beta, a, b, c, .. } = operands;
        let (a, b, [sa, sb, sc]) = (a.cast(), b.cast(), steps);
        // SAFETY: the caller's promise; a product's leading dimensions and steps are valid for BLAS.
        unsafe {
            gemm(
                CblasRowMajor,
                ta,
                tb,
                m,
                n,
                k,
                alpha,
                a,
                lda,
                sa,
                b,
                ldb,
                sb,
                beta,
                c,
                ldc,
                sc,
                batch,
            )
        }
    }
}

impl<S: Scalar> Kernel<Gemm, S> for Kernels<S> {
    fn run(&self, args: Args<'_, Gemm, S>) -> Result<()> {
        Schedule::run(args, |product, mut operands| {
            let _limit = self.threads.limit(product.load());
            let (arguments, steps) = (Arguments::new(product).map_err(refusal)?, product.steps());
            if let (Ok(batch @ 2..), [Ok(a), Ok(b), Ok(c)]) = (int(product.batch), steps.map(int)) {
                // SAFETY: the operands are the product's. Its factors hold `S`, since half factors are not planned.
                unsafe {
                    arguments.multiply_batch(self.blas.gemm_batch, batch, [a, b, c], operands)
                };
                return Ok(());
            }
            for _ in 0..product.batch {
                // SAFETY: as above, for the next matrix of each.
                unsafe { arguments.multiply(self.blas.gemm, operands) };
                operands.a = operands.a.cast::<S>().wrapping_add(steps[0]).cast();
                operands.b = operands.b.cast::<S>().wrapping_add(steps[1]).cast();
                operands.c = operands.c.wrapping_add(steps[2]);
            }
            Ok(())
        })
    }
}

/// The one op on a half-precision type: MKL sums in f32, and the schedule rounds once.
pub(crate) struct HalfKernels {
    pub gemm: Option<GemmFn<u16, f32>>,
    pub threads: Threads,
}

impl HalfKernels {
    fn function(&self) -> Result<GemmFn<u16, f32>, Decline> {
        self.gemm.ok_or(Decline::Because("this release of MKL has no gemm on this type"))
    }
}

trait Half: Element<Scalar = f32> {}
impl Half for f16 {}
impl Half for bf16 {}

impl<T: Half> Ops<T> for HalfKernels {
    every_op!(T, OPTIONS, |self, op| {
        gemm => self.function().and_then(|_| plan(self, op)),
        copy | convert | scal | fill | axpy | dot | stats | pool | pool_backward => Err(Decline::Op),
        activate | softmax | norm => Err(crate::NO_ACTIVATIONS),
        conv | conv_backward_data | conv_backward_weights => Err(crate::NO_CONVOLUTION),
    });
}

impl<T: Half> Kernel<Gemm, T> for HalfKernels {
    fn run(&self, args: Args<'_, Gemm, T>) -> Result<()> {
        let gemm = self.function().map_err(refusal)?;
        Schedule::run(args, |product, operands| {
            let _limit = self.threads.limit(product.load());
            // SAFETY: the operands are the product's. With a half-precision C it is no batch, and its factors hold `T`.
            unsafe { Arguments::new(product).map_err(refusal)?.multiply(gemm, operands) };
            Ok(())
        })
    }
}
