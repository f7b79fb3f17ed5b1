//! A kernel that libxsmm generates for one shape. It is held and called with no checks, so it is a limit and no peer.

use std::ffi::c_int;

use anyhow::{Context, Result, ensure};
use harness::{Declined, Gemm, Operands, Real, Runner, repeat};

use crate::{Symbols, cblas::int, leading};

const TRANSPOSE_SECOND: c_int = 2;
const NO_PREFETCH: c_int = 0;

type Kernel<T> = unsafe extern "C" fn(*const T, *const T, *mut T, ...);
#[rustfmt::skip]
type Dispatch<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, &c_int, &c_int, &c_int, &T, &T, &c_int, &c_int,
) -> Option<Kernel<T>>;

/// libxsmm is column-major, so it computes the transpose of C, with B as its first factor.
pub fn gemm<T: Real>(library: Symbols, g: Gemm) -> Result<Runner<'static>> {
    ensure!(!g.b_transposed, Declined("it takes no transposed B"));
    let (m, n, k, lda) = (int(g.m)?, int(g.n)?, int(g.k)?, int(leading(&g)[0])?);
    let flags = if g.a_transposed { TRANSPOSE_SECOND } else { 0 };
    let name = if size_of::<T>() == 4 { "libxsmm_smmdispatch" } else { "libxsmm_dmmdispatch" };
    // SAFETY: the signature in libxsmm.h.
    let kernel = unsafe {
        let dispatch: Dispatch<T> = library.get(name)?;
        dispatch(n, m, k, &n, &lda, &n, &T::from_f64(1.0), &g.beta(), &flags, &NO_PREFETCH)
    };
    let kernel = kernel.context(Declined("it generates no kernel of this size"))?;
    Ok(repeat(move |x: &mut Operands<T>| {
        // SAFETY: `serve` checked that the operands have the sizes that the kernel was made for.
        unsafe { kernel(x.b.as_ptr(), x.a.as_ptr(), x.out.as_mut_ptr()) };
        Ok(())
    }))
}
