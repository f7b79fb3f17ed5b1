//! syrk, as gemms on blocks of the triangle.
//!
//! A triangle is a rectangle between two smaller triangles. A small one is computed as a whole square in a buffer, since
//! the rest of C may be neither read nor written.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::Range;

use polyblas::{Engine, MatLayout, MatMut, MatRef, Result, Scalar};

use crate::arguments::{Checked, Flag, Shape, count, is_row_major};
use crate::routine::{Interface, Kind, Routine};
use crate::{limits, runtime, xerbla};

/// The side of the largest square that is computed whole. Smaller ones waste less work, but make slower products.
const MAX_SQUARE: usize = 64;
/// Blocks start at multiples of this, which fill the kernels' vectors.
const BLOCK_ALIGNMENT: usize = 16;

/// The arguments of a syrk, by their names in CBLAS.
pub(crate) struct Syrk<T> {
    pub layout: c_int,
    pub uplo: Flag,
    pub trans: Flag,
    pub n: isize,
    pub k: isize,
    pub alpha: T,
    pub a: *const T,
    pub lda: isize,
    pub beta: T,
    pub c: *mut T,
    pub ldc: isize,
}

impl<T: Scalar> Syrk<T> {
    fn checked(self) -> Checked<Triangle<T>> {
        let row_major = is_row_major(self.layout)?;
        let is_upper = self.uplo.checked(1, "uplo")?;
        let transposes = self.trans.checked(2, "trans")?;
        let (n, k) = (count(3, "n", self.n)?, count(4, "k", self.k)?);
        Ok(Triangle {
            a: Shape::checked([n, k], row_major != transposes, (7, "lda", self.lda))?,
            c: Shape::checked([n, n], true, (10, "ldc", self.ldc))?,
            is_upper: is_upper == row_major,
            arguments: self,
        })
    }

    /// # Safety
    /// If the arguments are legal, the pointers must hold A and the triangle of C. What BLAS would not read may be
    /// uninitialised: C if beta is zero, and A if alpha is.
    pub unsafe fn run(self, interface: Interface) {
        let routine = Routine::new::<T>(Kind::Syrk, interface);
        let changes_c =
            self.n != 0 && (self.k != 0 && !self.alpha.is_zero() || !self.beta.is_one());
        let triangle = match self.checked() {
            Ok(triangle) if changes_c => triangle,
            Ok(_) => return,
            Err(bad) => return xerbla::report(routine, bad),
        };
        let Shape { rows: n, cols: k, .. } = triangle.a;
        let work = limits::work_of_product(n, n, k);
        // SAFETY: this is the caller's triangle.
        runtime::run(routine, work, |engine| unsafe { triangle.update(engine, 0..n) });
    }
}

/// A legal syrk, with C taken as row-major. The product is symmetric, so that only swaps the triangles.
struct Triangle<T> {
    arguments: Syrk<T>,
    a: Shape,
    c: Shape,
    is_upper: bool,
}

/// Each method needs what [`Syrk::run`] does, and ranges within C.
impl<T: Scalar> Triangle<T> {
    /// Updates the part of the triangle that lies along this part of the diagonal.
    unsafe fn update(&self, engine: &Engine, diagonal: Range<usize>) -> Result<()> {
        if diagonal.len() <= MAX_SQUARE {
            // SAFETY: the range is within C, and short enough.
            return unsafe { self.update_square(engine, diagonal) };
        }
        let middle = diagonal.start + (diagonal.len() / 2).next_multiple_of(BLOCK_ALIGNMENT);
        let (first, second) = (diagonal.start..middle, middle..diagonal.end);
        let (rows, cols) = if self.is_upper { (&first, &second) } else { (&second, &first) };
        let layout = Shape { rows: rows.len(), cols: cols.len(), ..self.c }.layout()?;
        // SAFETY: both halves are within C, and the rectangle between them is within the triangle.
        unsafe {
            let c = MatMut::from_raw_parts(self.c_at(rows.start, cols.start), layout)?;
            self.multiply(engine, rows, cols, c)?;
            self.update(engine, first)?;
            self.update(engine, second)
        }
    }

    /// The range may have [`MAX_SQUARE`] elements. It is not inlined, so that the recursion holds one buffer.
    #[inline(never)]
    unsafe fn update_square(&self, engine: &Engine, diagonal: Range<usize>) -> Result<()> {
        let mut buffer = MaybeUninit::<[T; MAX_SQUARE * MAX_SQUARE]>::uninit();
        let (square, side) = (buffer.as_mut_ptr().cast::<T>(), diagonal.len());
        let rows = (0..side).map(|row| {
            let cols = if self.is_upper { row..side } else { 0..row + 1 };
            let in_c = self.c_at(diagonal.start + row, diagonal.start + cols.start);
            (in_c, square.wrapping_add(row * side + cols.start), cols.len())
        });
        // SAFETY: the square fits the buffer, and `rows` are the triangle's in it and in C. Zero bits are a valid float.
        // The gemm reads the square only if beta is not zero, and writes all of it.
        unsafe {
            if !self.arguments.beta.is_zero() {
                square.write_bytes(0, side * side);
                rows.clone().for_each(|(c, square, len)| square.copy_from_nonoverlapping(c, len));
            }
            let c = MatMut::from_raw_parts(square, MatLayout::row_major(side, side)?)?;
            self.multiply(engine, &diagonal, &diagonal, c)?;
            rows.for_each(|(c, square, len)| c.copy_from_nonoverlapping(square, len));
        }
        Ok(())
    }

    /// Updates `c`, which stands for these rows and columns of C.
    unsafe fn multiply(
        &self,
        engine: &Engine,
        rows: &Range<usize>,
        cols: &Range<usize>,
        c: MatMut<'_, T>,
    ) -> Result<()> {
        let Syrk { alpha, a, beta, .. } = self.arguments;
        let rows_of_a = |rows: &Range<usize>| {
            let first = a.wrapping_offset((rows.start as isize).wrapping_mul(self.a.strides[0]));
            let layout = Shape { rows: rows.len(), ..self.a }.layout();
            // SAFETY: A has as many rows as C.
            layout.map(|layout| unsafe { MatRef::from_raw_parts(first, layout) })
        };
        engine.gemm(alpha, rows_of_a(rows)?, rows_of_a(cols)?.t(), beta, c)
    }

    fn c_at(&self, row: usize, col: usize) -> *mut T {
        self.arguments.c.wrapping_add(row * self.c.strides[0] as usize + col)
    }
}
