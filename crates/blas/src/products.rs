//! gemm and gemv: Netlib's checks and quick returns, and then one gemm of the engine.

use std::ffi::c_int;

use polyblas::{Engine, MatLayout, MatMut, MatRef, Result, Scalar};

use crate::arguments::{Checked, Flag, Shape, count, is_row_major, require};
use crate::routine::{Interface, Kind, Routine};
use crate::vectors::Vector;
use crate::{limits, runtime, xerbla};

/// The addresses of A, B and C.
pub(crate) type Matrices<T> = (*const T, *const T, *mut T);

/// The arguments of a gemm but for its matrices, by their names in CBLAS.
pub(crate) struct Gemm<T> {
    pub layout: c_int,
    pub trans_a: Flag,
    pub trans_b: Flag,
    pub m: isize,
    pub n: isize,
    pub k: isize,
    pub alpha: T,
    pub lda: isize,
    pub ldb: isize,
    pub beta: T,
    pub ldc: isize,
}

impl<T: Scalar> Gemm<T> {
    /// The positions of the leading dimensions among the arguments.
    pub const LDS: [c_int; 3] = [8, 10, 13];

    #[inline(always)]
    pub fn shapes(&self, [lda_at, ldb_at, ldc_at]: [c_int; 3]) -> Checked<[Shape; 3]> {
        let row_major = is_row_major(self.layout)?;
        let transposes_a = self.trans_a.checked(1, "transa")?;
        let transposes_b = self.trans_b.checked(2, "transb")?;
        let (m, n, k) = (count(3, "m", self.m)?, count(4, "n", self.n)?, count(5, "k", self.k)?);
        Ok([
            Shape::checked([m, k], row_major != transposes_a, (lda_at, "lda", self.lda))?,
            Shape::checked([k, n], row_major != transposes_b, (ldb_at, "ldb", self.ldb))?,
            Shape::checked([m, n], row_major, (ldc_at, "ldc", self.ldc))?,
        ])
    }

    #[inline(always)]
    pub fn changes_c(&self) -> bool {
        let has_product = self.k != 0 && !self.alpha.is_zero();
        self.m != 0 && self.n != 0 && (has_product || !self.beta.is_one())
    }

    /// # Safety
    /// If the arguments are legal, the pointers must hold the matrices that BLAS would read and write. What it would
    /// not read may be uninitialised: C if beta is zero, and A and B if alpha is.
    #[inline(always)]
    pub unsafe fn run(self, matrices: Matrices<T>, interface: Interface) {
        let routine = Routine::new::<T>(Kind::Gemm, interface);
        let [a, b, c] = match self.shapes(Self::LDS) {
            Ok(shapes) => shapes,
            Err(bad) => return xerbla::report(routine, bad),
        };
        if !self.changes_c() {
            return;
        }
        // SAFETY: the layouts address just BLAS's elements.
        runtime::run(
            routine,
            limits::work_of_product(c.rows, c.cols, a.cols),
            #[inline(always)]
            move |engine| unsafe {
                self.multiply(engine, matrices, [a.layout()?, b.layout()?, c.layout()?])
            },
        );
    }

    /// # Safety
    /// As for [`run`](Self::run), for the elements that the layouts address.
    #[inline(always)]
    pub unsafe fn multiply(
        &self,
        engine: &Engine,
        (a, b, c): Matrices<T>,
        [a_layout, b_layout, c_layout]: [MatLayout; 3],
    ) -> Result<()> {
        // SAFETY: a view makes no reference to its elements, and allows what the op does not read to be uninitialised.
        // Like BLAS, gemm reads neither A and B if alpha is zero, nor C if beta is.
        unsafe {
            engine.gemm(
                self.alpha,
                MatRef::from_raw_parts(a, a_layout),
                MatRef::from_raw_parts(b, b_layout),
                self.beta,
                MatMut::from_raw_parts(c, c_layout)?,
            )
        }
    }
}

/// The arguments of a gemv, by their names in CBLAS.
pub(crate) struct Gemv<T> {
    pub layout: c_int,
    pub trans: Flag,
    pub m: isize,
    pub n: isize,
    pub alpha: T,
    pub a: *const T,
    pub lda: isize,
    pub x: *const T,
    pub incx: isize,
    pub beta: T,
    pub y: *mut T,
    pub incy: isize,
}

impl<T: Scalar> Gemv<T> {
    #[inline(always)]
    fn shape(&self) -> Checked<Shape> {
        let row_major = is_row_major(self.layout)?;
        let transposes = self.trans.checked(1, "trans")?;
        let (m, n) = (count(2, "m", self.m)?, count(3, "n", self.n)?);
        let size = if transposes { [n, m] } else { [m, n] };
        let a = Shape::checked(size, row_major != transposes, (6, "lda", self.lda))?;
        require(self.incx != 0, 8, "incx", self.incx)?;
        require(self.incy != 0, 11, "incy", self.incy)?;
        Ok(a)
    }

    /// # Safety
    /// As for [`Gemm::run`].
    #[inline(always)]
    pub unsafe fn run(self, interface: Interface) {
        let routine = Routine::new::<T>(Kind::Gemv, interface);
        let a = match self.shape() {
            Ok(shape) => shape,
            Err(bad) => return xerbla::report(routine, bad),
        };
        // Unlike a gemm with k = 0, a gemv with an empty x does not scale y.
        let (Some(x), Some(y)) = (
            Vector::new(a.cols as isize, self.x, self.incx),
            Vector::new(a.rows as isize, self.y, self.incy),
        ) else {
            return;
        };
        if self.alpha.is_zero() && self.beta.is_one() {
            return;
        }
        // SAFETY: as in a gemm whose B is x and whose C is y.
        runtime::run(
            routine,
            limits::work_of_product(a.rows, 1, a.cols),
            #[inline(always)]
            move |engine| unsafe {
                engine.gemm(
                    self.alpha,
                    MatRef::from_raw_parts(self.a, a.layout()?),
                    MatRef::from(x.input()?).t(),
                    self.beta,
                    y.output()?.t(),
                )
            },
        );
    }
}
