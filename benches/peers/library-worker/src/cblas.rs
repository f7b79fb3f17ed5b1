//! The CBLAS calls, and MKL's packed gemm.

use std::ffi::c_int;

use anyhow::{Context, Result, bail};
use harness::{AXPY_ALPHA, Gemm, Operands, Real, Runner, SCAL_ALPHA, Vector, VectorOp, repeat};

use crate::{Symbols, leading};

const ROW_MAJOR: c_int = 101;
const NO_TRANSPOSE: c_int = 111;
const TRANSPOSE: c_int = 112;
const PACKED: c_int = 151;
const B_MATRIX: c_int = 162;

#[rustfmt::skip]
mod signature {
    use std::ffi::c_int as I;

    pub type Gemm<T> = unsafe extern "C" fn(I, I, I, I, I, I, T, *const T, I, *const T, I, T, *mut T, I);
    pub type PackSize = unsafe extern "C" fn(I, I, I, I) -> usize;
    pub type Pack = unsafe extern "C" fn(I, I, I, I, I, I, f32, *const f32, I, *mut f32);
    pub type Compute = unsafe extern "C" fn(I, I, I, I, I, I, *const f32, I, *const f32, I, f32, *mut f32, I);
    pub type Copy<T> = unsafe extern "C" fn(I, *const T, I, *mut T, I);
    pub type Scal<T> = unsafe extern "C" fn(I, T, *mut T, I);
    pub type Axpy<T> = unsafe extern "C" fn(I, T, *const T, I, *mut T, I);
    pub type Dot<T> = unsafe extern "C" fn(I, *const T, I, *const T, I) -> T;
}

fn routine<T>(name: &str) -> String {
    format!("cblas_{}{name}", if size_of::<T>() == 4 { 's' } else { 'd' })
}

pub fn int(size: usize) -> Result<c_int> {
    size.try_into().with_context(|| format!("{size} is too large for a C int"))
}

/// transa, transb, m, n, k, lda and ldb.
fn arguments(g: &Gemm) -> Result<[c_int; 7]> {
    let [ta, tb] =
        [g.a_transposed, g.b_transposed].map(|t| if t { TRANSPOSE } else { NO_TRANSPOSE });
    let [lda, ldb] = leading(g);
    Ok([ta, tb, int(g.m)?, int(g.n)?, int(g.k)?, int(lda)?, int(ldb)?])
}

pub fn gemm<T: Real>(library: Symbols, g: Gemm) -> Result<Runner<'static>> {
    // SAFETY: the signature in cblas.h.
    let gemm: signature::Gemm<T> = unsafe { library.get(&routine::<T>("gemm")) }?;
    let [ta, tb, m, n, k, lda, ldb] = arguments(&g)?;
    let (one, beta) = (T::from_f64(1.0), g.beta());
    Ok(repeat(move |x: &mut Operands<T>| {
        let (a, b, c) = (x.a.as_ptr(), x.b.as_ptr(), x.out.as_mut_ptr());
        // SAFETY: `serve` checked that the operands have the sizes of this case.
        unsafe { gemm(ROW_MAJOR, ta, tb, m, n, k, one, a, lda, b, ldb, beta, c, n) };
        Ok(())
    }))
}

/// MKL's packed buffers are fastest when they start on a cache line.
#[derive(Clone)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "only MKL reads it")] [u8; 64]);

pub fn packed_gemm(library: Symbols, g: Gemm, b: &[f32]) -> Result<Runner<'static>> {
    let [ta, tb, m, n, k, lda, ldb] = arguments(&g)?;
    // SAFETY: the signatures in mkl_cblas.h. `b` is k × n, and `packed` has the size that MKL asks for.
    let (compute, packed) = unsafe {
        let size: signature::PackSize = library.get("cblas_sgemm_pack_get_size")?;
        let pack: signature::Pack = library.get("cblas_sgemm_pack")?;
        let mut packed = vec![CacheLine([0; 64]); size(B_MATRIX, m, n, k).div_ceil(64)];
        pack(ROW_MAJOR, B_MATRIX, tb, m, n, k, 1.0, b.as_ptr(), ldb, packed.as_mut_ptr().cast());
        (library.get::<signature::Compute>("cblas_sgemm_compute")?, packed)
    };
    let beta = g.beta();
    Ok(repeat(move |x: &mut Operands<f32>| {
        let (a, b, c) = (x.a.as_ptr(), packed.as_ptr().cast(), x.out.as_mut_ptr());
        // SAFETY: `serve` checked the sizes of A and C, and B was packed for these sizes.
        unsafe { compute(ROW_MAJOR, ta, PACKED, m, n, k, a, lda, b, ldb, beta, c, n) };
        Ok(())
    }))
}

pub fn vector<T: Real>(library: Symbols, v: Vector) -> Result<Runner<'static>> {
    let n = int(v.n)?;
    // SAFETY: the signatures in cblas.h; `serve` checked that each vector holds n elements.
    unsafe {
        Ok(match v.op {
            VectorOp::Copy => {
                let copy: signature::Copy<T> = library.get(&routine::<T>("copy"))?;
                repeat(move |x: &mut Operands<T>| {
                    copy(n, x.a.as_ptr(), 1, x.out.as_mut_ptr(), 1);
                    Ok(())
                })
            }
            VectorOp::Scal => {
                let scal: signature::Scal<T> = library.get(&routine::<T>("scal"))?;
                repeat(move |x: &mut Operands<T>| {
                    scal(n, T::from_f64(SCAL_ALPHA), x.out.as_mut_ptr(), 1);
                    Ok(())
                })
            }
            VectorOp::Axpy => {
                let axpy: signature::Axpy<T> = library.get(&routine::<T>("axpy"))?;
                repeat(move |x: &mut Operands<T>| {
                    axpy(n, T::from_f64(AXPY_ALPHA), x.a.as_ptr(), 1, x.out.as_mut_ptr(), 1);
                    Ok(())
                })
            }
            VectorOp::Dot => {
                let dot: signature::Dot<T> = library.get(&routine::<T>("dot"))?;
                repeat(move |x: &mut Operands<T>| {
                    x.out[0] = dot(n, x.a.as_ptr(), 1, x.b.as_ptr(), 1);
                    Ok(())
                })
            }
            VectorOp::Stats => bail!("CBLAS has no stats"),
        })
    }
}
