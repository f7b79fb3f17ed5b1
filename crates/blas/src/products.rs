//! gemm and gemv: Netlib's checks and quick returns, and then one gemm of the engine.

use std::ffi::{c_char, c_int};

use polyblas::{MatLayout, MatMut, MatRef, Result, Scalar};

use crate::routine::{Interface, Kind, Routine};
use crate::runtime;
use crate::vectors::Vector;
use crate::xerbla::{self, BadArgument};

const ROW_MAJOR: c_int = 101;
pub(crate) const COL_MAJOR: c_int = 102;

const NO_TRANS: c_int = 111;
const TRANS: c_int = 112;
const CONJ_TRANS: c_int = 113;
/// OpenBLAS's addition, which is `R` in Fortran.
const CONJ_NO_TRANS: c_int = 114;

/// A transposition argument.
#[derive(Clone, Copy)]
pub(crate) struct Transpose {
    given: c_int,
    /// `None` if it is illegal.
    transposes: Option<bool>,
}

impl Transpose {
    #[inline(always)]
    pub fn cblas(given: c_int) -> Self {
        let transposes = match given {
            NO_TRANS | CONJ_NO_TRANS => Some(false),
            TRANS | CONJ_TRANS => Some(true),
            _ => None,
        };
        Self { given, transposes }
    }

    #[inline(always)]
    pub fn fortran(letter: c_char) -> Self {
        let transposes = match letter.to_ne_bytes()[0].to_ascii_uppercase() {
            b'N' | b'R' => Some(false),
            b'T' | b'C' => Some(true),
            _ => None,
        };
        let given = letter.into();
        Self { given, transposes }
    }

    #[inline(always)]
    fn checked(self, position: c_int, name: &'static str) -> Checked<bool> {
        require(self.transposes.is_some(), position, name, self.given)?;
        Ok(self.transposes == Some(true))
    }
}

type Checked<T> = Result<T, BadArgument>;

#[inline(always)]
fn require(holds: bool, position: c_int, name: &'static str, value: c_int) -> Checked<()> {
    match holds {
        true => Ok(()),
        false => Err(BadArgument { position, name, value }),
    }
}

#[inline(always)]
fn is_row_major(layout: c_int) -> Checked<bool> {
    require(matches!(layout, ROW_MAJOR | COL_MAJOR), 0, "layout", layout)?;
    Ok(layout == ROW_MAJOR)
}

/// A matrix as it enters the product, after any transposition.
#[derive(Clone, Copy)]
struct Shape {
    rows: usize,
    cols: usize,
    ld: usize,
    has_dense_rows: bool,
}

impl Shape {
    /// Neither dimension may be negative.
    #[inline(always)]
    fn checked(
        [rows, cols]: [c_int; 2],
        has_dense_rows: bool,
        (position, name, ld): (c_int, &'static str, c_int),
    ) -> Checked<Self> {
        let line = if has_dense_rows { cols } else { rows };
        require(ld >= line.max(1), position, name, ld)?;
        // Knowing that these have 31 bits, the compiler drops the layout's checks for overflow.
        let widen = |value: c_int| (value & c_int::MAX) as usize;
        Ok(Self { rows: widen(rows), cols: widen(cols), ld: widen(ld), has_dense_rows })
    }

    #[inline(always)]
    fn layout(self) -> Result<MatLayout> {
        let ld = self.ld as isize;
        let strides = if self.has_dense_rows { [ld, 1] } else { [1, ld] };
        MatLayout::new([self.rows, self.cols], strides)
    }
}

/// The arguments of a gemm, by their names in CBLAS.
pub(crate) struct Gemm<T> {
    pub layout: c_int,
    pub trans_a: Transpose,
    pub trans_b: Transpose,
    pub m: c_int,
    pub n: c_int,
    pub k: c_int,
    pub alpha: T,
    pub a: *const T,
    pub lda: c_int,
    pub b: *const T,
    pub ldb: c_int,
    pub beta: T,
    pub c: *mut T,
    pub ldc: c_int,
}

impl<T: Scalar> Gemm<T> {
    #[inline(always)]
    fn shapes(&self) -> Checked<[Shape; 3]> {
        let Self { m, n, k, .. } = *self;
        let row_major = is_row_major(self.layout)?;
        let transposes_a = self.trans_a.checked(1, "transa")?;
        let transposes_b = self.trans_b.checked(2, "transb")?;
        require(m >= 0, 3, "m", m)?;
        require(n >= 0, 4, "n", n)?;
        require(k >= 0, 5, "k", k)?;
        Ok([
            Shape::checked([m, k], row_major != transposes_a, (8, "lda", self.lda))?,
            Shape::checked([k, n], row_major != transposes_b, (10, "ldb", self.ldb))?,
            Shape::checked([m, n], row_major, (13, "ldc", self.ldc))?,
        ])
    }

    /// # Safety
    /// If the arguments are legal, the pointers must hold the matrices that BLAS would read and write. What it would
    /// not read may be uninitialised: C if beta is zero, and A and B if alpha is.
    #[inline(always)]
    pub unsafe fn run(self, interface: Interface) {
        let routine = Routine::new::<T>(Kind::Gemm, interface);
        let [a, b, c] = match self.shapes() {
            Ok(shapes) => shapes,
            Err(bad) => return xerbla::report(routine, bad),
        };
        let has_product = self.k != 0 && !self.alpha.is_zero();
        if self.m == 0 || self.n == 0 || !has_product && self.beta.is_one() {
            return;
        }
        // SAFETY: the layouts address just BLAS's elements. A view makes no reference to them, and allows what the op
        // does not read to be uninitialised. Like BLAS, gemm reads neither A and B if alpha is zero, nor C if beta is.
        runtime::run(
            routine,
            #[inline(always)]
            move |engine| unsafe {
                engine.gemm(
                    self.alpha,
                    MatRef::from_raw_parts(self.a, a.layout()?),
                    MatRef::from_raw_parts(self.b, b.layout()?),
                    self.beta,
                    MatMut::from_raw_parts(self.c, c.layout()?)?,
                )
            },
        );
    }
}

/// The arguments of a gemv, by their names in CBLAS.
pub(crate) struct Gemv<T> {
    pub layout: c_int,
    pub trans: Transpose,
    pub m: c_int,
    pub n: c_int,
    pub alpha: T,
    pub a: *const T,
    pub lda: c_int,
    pub x: *const T,
    pub incx: c_int,
    pub beta: T,
    pub y: *mut T,
    pub incy: c_int,
}

impl<T: Scalar> Gemv<T> {
    #[inline(always)]
    fn shape(&self) -> Checked<Shape> {
        let Self { m, n, .. } = *self;
        let row_major = is_row_major(self.layout)?;
        let transposes = self.trans.checked(1, "trans")?;
        require(m >= 0, 2, "m", m)?;
        require(n >= 0, 3, "n", n)?;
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
            Vector::new(a.cols as c_int, self.x, self.incx),
            Vector::new(a.rows as c_int, self.y, self.incy),
        ) else {
            return;
        };
        if self.alpha.is_zero() && self.beta.is_one() {
            return;
        }
        // SAFETY: as in a gemm whose B is x and whose C is y.
        runtime::run(
            routine,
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
