//! The calls into cuBLAS. Its matrices are column-major, and its sizes are 32-bit.

use std::ffi::{c_int, c_void};
use std::ptr;

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Error, ErrorKind, MatLayout, MatOrder, Result};

use super::context::Current;
use super::library::FoundCublas;
use super::precision::Overrides;
use super::sys::{self, CUstream, Cublas, cublasHandle_t, cublasOperation_t, cudaDataType};
use super::{Matrices, Session};

/// A cuBLAS that has started in a context. Its owner must destroy it there.
pub(super) struct Handle {
    pub library: &'static FoundCublas,
    pub overrides: Overrides,
    raw: cublasHandle_t,
}

impl Handle {
    pub fn create(current: &Current<'_>, library: &'static FoundCublas) -> Result<Self> {
        // By default, the partial sums of a product that is split along k may be rounded to a half-precision C.
        let math = sys::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        let mut handle =
            Self { library, overrides: Overrides::from_environment(), raw: ptr::null_mut() };
        // SAFETY: the handle is writable, and is dropped if it is destroyed.
        unsafe {
            library.functions.cublasCreate_v2(&mut handle.raw)?;
            library
                .functions
                .cublasSetMathMode(handle.raw, math)
                .inspect_err(|_| handle.destroy(current))?;
        }
        Ok(handle)
    }

    fn parts(&self) -> (&'static Cublas, cublasHandle_t) {
        (&self.library.functions, self.raw)
    }

    /// # Safety
    /// `stream` must be of the handle's context, and outlive the handle.
    pub unsafe fn queue_on(&self, _: &Current<'_>, stream: CUstream) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { self.library.functions.cublasSetStream_v2(self.raw, stream) }
    }

    /// # Safety
    /// It must not be used again.
    pub unsafe fn destroy(&self, _: &Current<'_>) {
        // SAFETY: the handle is live until now.
        _ = unsafe { self.library.functions.cublasDestroy_v2(self.raw) };
    }
}

/// The order and leading dimension with which cuBLAS can address a batch, if it can. It does not document a negative
/// stride between matrices.
pub(crate) fn blas_order(layout: &MatLayout) -> Option<(MatOrder, c_int)> {
    let in_order = |order| Some((order, layout.leading_dimension(order)?.try_into().ok()?));
    let found = in_order(MatOrder::ColMajor).or_else(|| in_order(MatOrder::RowMajor));
    found.filter(|_| layout.batch_stride() >= 0)
}

/// `c = alpha·a·b + beta·c`, in the precision of the types' scalars. A factor with one matrix is broadcast.
pub(crate) struct Product<'a> {
    pub alpha: f64,
    pub a: Matrices<'a>,
    pub b: Matrices<'a>,
    pub beta: f64,
    pub c: Matrices<'a>,
    pub tf32: bool,
}

/// A matrix as the arguments of a gemm.
struct Arguments {
    operation: cublasOperation_t,
    data: *mut c_void,
    dtype: cudaDataType,
    ld: c_int,
    stride: i64,
}

fn inexpressible() -> Error {
    Error::new(ErrorKind::Unsupported, "cuBLAS cannot express these sizes or strides")
}

impl Arguments {
    fn of(matrices: &Matrices<'_>) -> Result<Self> {
        let (order, ld) = blas_order(matrices.layout()).ok_or_else(inexpressible)?;
        Ok(Self {
            operation: match order {
                MatOrder::ColMajor => sys::CUBLAS_OP_N,
                MatOrder::RowMajor => sys::CUBLAS_OP_T,
            },
            data: matrices.address() as _,
            dtype: match matrices.float()? {
                Float::F64 => sys::CUDA_R_64F,
                Float::F16 => sys::CUDA_R_16F,
                Float::Bf16 => sys::CUDA_R_16BF,
                Float::F32 => sys::CUDA_R_32F,
            },
            ld,
            stride: matrices.layout().batch_stride() as i64,
        })
    }
}

/// A vector that level 1 of cuBLAS treats as the contract does.
#[derive(Clone, Copy)]
pub(crate) struct Vector<'a> {
    elements: Matrices<'a>,
    is_f64: bool,
    len: c_int,
    increment: c_int,
}

impl<'a> Vector<'a> {
    /// There is none for a half-precision type, or for a stride that is not positive: BLAS ignores a scal with one,
    /// and counts from the other end in the rest. Every offset must fit its 32-bit integers.
    pub fn of(elements: Matrices<'a>) -> Option<Self> {
        let vector = elements.layout().as_vector()?;
        let len = c_int::try_from(vector.len()).ok()?;
        let increment = if len == 1 { 1 } else { c_int::try_from(vector.stride()).ok()? };
        let fits = increment > 0 && len.checked_mul(increment).is_some();
        let is_f64 = match elements.dtype().float()? {
            Float::F32 => false,
            Float::F64 => true,
            Float::F16 | Float::Bf16 => return None,
        };
        fits.then_some(Self { elements, is_f64, len, increment })
    }

    fn data<T>(&self) -> *mut T {
        self.elements.address() as _
    }
}

impl Session<'_> {
    /// Queues `product`, whose shapes must match, and whose layouts must have a [`blas_order`].
    pub fn cublas_gemm(&mut self, product: Product<'_>) -> Result<()> {
        let Product { alpha, mut a, mut b, beta, mut c, tf32 } = product;
        if matches!(blas_order(c.layout()), Some((MatOrder::RowMajor, _))) {
            (a, b, c) = (b.t(), a.t(), c.t());
        }
        let [batch, m, n] = c.layout().shape();
        let [Ok(batch), Ok(m), Ok(n), Ok(k)] =
            [batch, m, n, a.layout().cols()].map(c_int::try_from)
        else {
            return Err(inexpressible());
        };
        let (doubles, singles) = ([alpha, beta], [alpha as f32, beta as f32]);
        let [alpha, beta]: [*const c_void; 2] = match a.float()? {
            Float::F64 => doubles.each_ref().map(|scalar| ptr::from_ref(scalar).cast()),
            Float::F32 | Float::F16 | Float::Bf16 => {
                singles.each_ref().map(|scalar| ptr::from_ref(scalar).cast())
            }
        };
        let compute = self.state.cublas.overrides.compute_type(a.float()?, tf32);
        let (a, b, c) = (Arguments::of(&a)?, Arguments::of(&b)?, Arguments::of(&c)?);
        let ((cublas, handle), algorithm) = (self.state.cublas.parts(), sys::CUBLAS_GEMM_DEFAULT);
        // SAFETY: the arguments address the elements of three regions, and the scalars have the compute type.
        unsafe {
            if batch == 1 {
                cublas.cublasGemmEx(
                    handle,
                    a.operation,
                    b.operation,
                    m,
                    n,
                    k,
                    alpha,
                    a.data,
                    a.dtype,
                    a.ld,
                    b.data,
                    b.dtype,
                    b.ld,
                    beta,
                    c.data,
                    c.dtype,
                    c.ld,
                    compute,
                    algorithm,
                )
            } else {
                cublas.cublasGemmStridedBatchedEx(
                    handle,
                    a.operation,
                    b.operation,
                    m,
                    n,
                    k,
                    alpha,
                    a.data,
                    a.dtype,
                    a.ld,
                    a.stride,
                    b.data,
                    b.dtype,
                    b.ld,
                    b.stride,
                    beta,
                    c.data,
                    c.dtype,
                    c.ld,
                    c.stride,
                    batch,
                    compute,
                    algorithm,
                )
            }
        }
    }

    pub fn cublas_scal(&mut self, alpha: f64, x: Vector<'_>) -> Result<()> {
        let ((cublas, handle), n, step) = (self.state.cublas.parts(), x.len, x.increment);
        // SAFETY: the arguments address the elements of a region of this type.
        unsafe {
            match x.is_f64 {
                true => cublas.cublasDscal_v2(handle, n, &alpha, x.data(), step),
                false => cublas.cublasSscal_v2(handle, n, &(alpha as f32), x.data(), step),
            }
        }
    }

    /// The vectors must have one length and type.
    pub fn cublas_axpy(&mut self, alpha: f64, x: Vector<'_>, y: Vector<'_>) -> Result<()> {
        let ((cublas, handle), n, incx, incy) =
            (self.state.cublas.parts(), x.len, x.increment, y.increment);
        // SAFETY: the arguments address the elements of two regions of this type.
        unsafe {
            match x.is_f64 {
                true => cublas.cublasDaxpy_v2(handle, n, &alpha, x.data(), incx, y.data(), incy),
                false => cublas.cublasSaxpy_v2(
                    handle,
                    n,
                    &(alpha as f32),
                    x.data(),
                    incx,
                    y.data(),
                    incy,
                ),
            }
        }
    }

    /// The vectors must have one length and type. With its result on the host, cuBLAS waits for it.
    pub fn cublas_dot(&mut self, x: Vector<'_>, y: Vector<'_>) -> Result<f64> {
        let ((cublas, handle), n, incx, incy) =
            (self.state.cublas.parts(), x.len, x.increment, y.increment);
        let (mut double, mut single) = (0.0, 0.0);
        // SAFETY: the arguments address the elements of two regions of this type.
        let status = unsafe {
            match x.is_f64 {
                true => {
                    cublas.cublasDdot_v2(handle, n, x.data(), incx, y.data(), incy, &mut double)
                }
                false => {
                    cublas.cublasSdot_v2(handle, n, x.data(), incx, y.data(), incy, &mut single)
                }
            }
        };
        // The driver names a fault of earlier work, which cuBLAS only calls a failed execution.
        self.device.wait(&self.current).and(status)?;
        Ok(if x.is_f64 { double } else { single.into() })
    }
}
