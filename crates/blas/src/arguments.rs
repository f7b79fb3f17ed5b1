//! Arguments as BLAS passes them, and Netlib's checks of them.

use std::ffi::{c_char, c_int};

use polyblas::{MatLayout, Result};

const ROW_MAJOR: c_int = 101;
pub(crate) const COL_MAJOR: c_int = 102;

const NO_TRANS: c_int = 111;
const TRANS: c_int = 112;
const CONJ_TRANS: c_int = 113;
/// OpenBLAS's addition, which is `R` in Fortran.
const CONJ_NO_TRANS: c_int = 114;

const UPPER: c_int = 121;
const LOWER: c_int = 122;

/// An argument that Netlib refuses.
#[derive(Clone, Copy)]
pub(crate) struct BadArgument {
    /// From 1, in the Fortran routine. CBLAS puts its layout first, which is 0 here.
    pub position: c_int,
    pub name: &'static str,
    pub value: isize,
}

pub(crate) type Checked<T> = Result<T, BadArgument>;

#[inline(always)]
pub(crate) fn require(
    holds: bool,
    position: c_int,
    name: &'static str,
    value: isize,
) -> Checked<()> {
    match holds {
        true => Ok(()),
        false => Err(BadArgument { position, name, value }),
    }
}

/// A dimension or a count, which may not be negative.
#[inline(always)]
pub(crate) fn count(position: c_int, name: &'static str, value: isize) -> Checked<usize> {
    require(value >= 0, position, name, value).map(|()| value as usize)
}

#[inline(always)]
pub(crate) fn is_row_major(layout: c_int) -> Checked<bool> {
    require(matches!(layout, ROW_MAJOR | COL_MAJOR), 0, "layout", layout as isize)?;
    Ok(layout == ROW_MAJOR)
}

/// An argument with two meanings: whether a matrix is transposed, or whether a triangle is the upper one.
#[derive(Clone, Copy)]
pub(crate) struct Flag {
    given: c_int,
    /// `None` if it is illegal.
    is_set: Option<bool>,
}

impl Flag {
    #[inline(always)]
    pub fn cblas_trans(given: c_int) -> Self {
        Self::new(
            given,
            matches!(given, TRANS | CONJ_TRANS),
            matches!(given, NO_TRANS | CONJ_NO_TRANS),
        )
    }

    #[inline(always)]
    pub fn cblas_uplo(given: c_int) -> Self {
        Self::new(given, given == UPPER, given == LOWER)
    }

    #[inline(always)]
    pub fn fortran_trans(given: c_char) -> Self {
        let letter = given.to_ne_bytes()[0].to_ascii_uppercase();
        Self::new(given.into(), matches!(letter, b'T' | b'C'), matches!(letter, b'N' | b'R'))
    }

    #[inline(always)]
    pub fn fortran_uplo(given: c_char) -> Self {
        let letter = given.to_ne_bytes()[0].to_ascii_uppercase();
        Self::new(given.into(), letter == b'U', letter == b'L')
    }

    #[inline(always)]
    fn new(given: c_int, is_set: bool, is_clear: bool) -> Self {
        Self { given, is_set: (is_set || is_clear).then_some(is_set) }
    }

    #[inline(always)]
    pub fn checked(self, position: c_int, name: &'static str) -> Checked<bool> {
        require(self.is_set.is_some(), position, name, self.given as isize)?;
        Ok(self.is_set == Some(true))
    }
}

/// A matrix as it enters a product, after any transposition.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub rows: usize,
    pub cols: usize,
    pub strides: [isize; 2],
}

impl Shape {
    #[inline(always)]
    pub fn checked(
        [rows, cols]: [usize; 2],
        has_dense_rows: bool,
        (position, name, ld): (c_int, &'static str, isize),
    ) -> Checked<Self> {
        let line = if has_dense_rows { cols } else { rows };
        require(ld >= line.max(1) as isize, position, name, ld)?;
        Ok(Self { rows, cols, strides: if has_dense_rows { [ld, 1] } else { [1, ld] } })
    }

    #[inline(always)]
    pub fn layout(self) -> Result<MatLayout> {
        MatLayout::new([self.rows, self.cols], self.strides)
    }
}
