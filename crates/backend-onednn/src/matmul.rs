//! The matrix product.

use std::ffi::c_char;
use std::num::NonZeroUsize;
use std::ptr::null;
use std::sync::Arc;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Args, Decline, Element, Gemm, Kernel, Plan, Planned, Result};
use polyblas_onednn_sys::{Arg, DataType};
use polyblas_vendor::{Operands, Product, Schedule, Stored};

use crate::cache::Cache;
use crate::faults::{Work, require_sound};
use crate::handle::{Failure, Owned, check};
use crate::primitive::{Primitive, SCALE};
use crate::runtime::{Runtime, require_addressable};

/// Of a primitive with its code, whatever the shape: most of it is two copies of a table of kernels.
const PRIMITIVE_BYTES: usize = 768 << 10;
const PRIMITIVES_BUDGET: usize = 64 << 20;
const VERDICTS_BUDGET: usize = 1 << 20;

/// Up to this many multiplications, making a primitive takes longer than 30 runs of it.
const SMALL: usize = 1 << 20;

/// What a primitive is made for. The values of alpha and beta are no part of it, so changing them generates no code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Matmul {
    product: Product,
    threads: NonZeroUsize,
    /// Whether alpha is not 1.
    scales: bool,
    /// Whether beta is not 0.
    adds_to_c: bool,
}

pub(crate) struct Matmuls {
    primitives: Cache<Matmul, Primitive>,
    /// Whether a planned product has a JIT kernel.
    verdicts: Cache<Product, bool>,
    runtime: Arc<Runtime>,
}

impl Matmuls {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self {
            primitives: Cache::new(PRIMITIVES_BUDGET),
            verdicts: Cache::new(VERDICTS_BUDGET),
            runtime,
        }
    }

    pub fn plan<'a, T: Element<Scalar = f32>>(&'a self, op: &'a Gemm) -> Planned<'a, Gemm, T> {
        let schedule = Schedule::new::<T>(op)?;
        let mut is_slow = schedule.is_slow();
        for product in schedule.products() {
            for step in product.steps() {
                require_addressable(step.saturating_mul(product.batch))?;
            }
            let (a, b) = (product.a.float, product.b.float);
            require_sound(self.runtime.isa, Work::Product { a, b, k: product.k })?;
            // Every f32 product has some kernel, so a plan that is slow anyway need not ask which.
            let is_f32 = [a, b] == [Float::F32; 2];
            if is_f32 && is_slow || suits_sgemm(&product) {
                continue;
            }
            let is_jit = *self.verdicts.get(&product, || {
                let threads = self.runtime.expected_team(product.load());
                // Scalars are not known yet. What oneDNN can run with both, it can run without.
                Ok(self
                    .describe(Matmul { product, threads, scales: true, adds_to_c: true })?
                    .is_jit())
            })?;
            if !is_jit && !is_f32 {
                // They are far slower than any fallback.
                return Err(Decline::Because(
                    "oneDNN has only its reference loops for it on this CPU",
                ));
            }
            is_slow |= !is_jit;
        }
        // SAFETY: the schedule's products cover C, and with beta = 0 neither it nor oneDNN reads C before writing it.
        Ok(unsafe { Plan::new(self, op).overwriting() }.slow_if(is_slow))
    }

    fn describe(
        &self,
        Matmul { product, threads, scales, adds_to_c }: Matmul,
    ) -> Result<Primitive, Failure> {
        let (runtime, api) = (&self.runtime, &self.runtime.api);
        let matrices = |float, step, rows, cols| {
            let axes = [(product.batch, step), rows, cols];
            runtime.tensor(float, &axes[usize::from(product.batch == 1)..])
        };
        let factor = |stored: Stored, step, rows, cols| match stored.is_transposed {
            false => matrices(stored.float, step, (rows, stored.ld), (cols, 1)),
            true => matrices(stored.float, step, (rows, 1), (cols, stored.ld)),
        };
        let [a_step, b_step, c_step] = product.steps();
        let a = factor(product.a, a_step, product.m, product.k)?;
        let b = factor(product.b, b_step, product.k, product.n)?;
        let c = matrices(Float::F32, c_step, (product.m, product.ldc), (product.n, 1))?;
        let attr = runtime.attributes()?;
        // SAFETY: every object is live, and oneDNN copies those that it is given.
        unsafe {
            if scales {
                check((api.primitive_attr_set_scales_mask)(attr.raw(), Arg::SRC, 0))?;
            }
            if adds_to_c {
                let sum =
                    Owned::new(api.post_ops_destroy, |post_ops| (api.post_ops_create)(post_ops))?;
                check((api.post_ops_append_sum)(sum.raw(), 1.0, 0, DataType::UNDEF))?;
                check((api.primitive_attr_set_post_ops)(attr.raw(), sum.raw()))?;
            }
            Primitive::new(runtime, threads, PRIMITIVE_BYTES, |desc| {
                let engine = runtime.engine.raw();
                (api.matmul_primitive_desc_create)(
                    desc,
                    engine,
                    a.raw(),
                    b.raw(),
                    null(),
                    c.raw(),
                    attr.raw(),
                )
            })
        }
    }
}

/// `dnnl_sgemm` has one set of kernels for all shapes, so it keeps nothing for a new one. Off x86-64 it is plain loops.
fn suits_sgemm(product: &Product) -> bool {
    cfg!(target_arch = "x86_64")
        && [product.a.float, product.b.float] == [Float::F32; 2]
        && product.batch == 1
        && product.multiplications() <= SMALL
}

impl<T: Element<Scalar = f32>> Kernel<Gemm, T> for Matmuls {
    fn run(&self, args: Args<'_, Gemm, T>) -> Result<()> {
        let ran = Schedule::run(args, |&product, Operands { alpha, beta, a, b, c, .. }| {
            let threads = self.runtime.team(product.load());
            if suits_sgemm(&product) {
                let [(trans_a, lda), (trans_b, ldb)] = [product.a, product.b].map(|stored| {
                    (if stored.is_transposed { b'T' } else { b'N' } as c_char, stored.ld as i64)
                });
                let [m, n, k, ldc] =
                    [product.m, product.n, product.k, product.ldc].map(|size| size as i64);
                let (sgemm, _request) = (self.runtime.api.sgemm, self.runtime.request(threads));
                let (a, b) = (a.cast(), b.cast());
                // SAFETY: the operands are those of the product, which is one row-major matrix of f32 each.
                let status = unsafe {
                    sgemm(trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
                };
                return Ok(check(status)?);
            }
            let (scales, adds_to_c) = (alpha != 1.0, beta != 0.0);
            let matmul = Matmul { product, threads, scales, adds_to_c };
            let primitive = self.primitives.get(&matmul, || self.describe(matmul))?;
            let scale = (SCALE, (&raw const alpha).cast());
            let arguments =
                [(Arg::SRC, a), (Arg::WEIGHTS, b), (Arg::DST, c.cast_const().cast()), scale];
            // SAFETY: the operands are those of the product, for which the primitive was described.
            unsafe {
                if adds_to_c {
                    product.scale(c, beta);
                }
                primitive.run(&arguments[..3 + usize::from(scales)])
            }
        });
        ran.map_err(|error| error.context("gemm"))
    }
}
