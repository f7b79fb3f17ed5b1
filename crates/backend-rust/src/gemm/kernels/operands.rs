//! The safe calls of the kernels that read a matrix B in place.

use super::KernelRecord;
use crate::block::Strided;
use crate::gemm::matrix::{Buffer, Matrix};
use crate::gemm::product::Output;

/// `C = alpha·A·B + beta·C`, for the kernels that read a matrix B in place.
pub(super) struct Operands {
    pub m: usize,
    pub n: usize,
    /// In elements of B.
    pub k: usize,
    pub a: Strided<u8>,
    pub b: Strided<u8>,
    pub c: Strided<u8>,
    pub alpha: f64,
    pub beta: f64,
    /// How many bytes ahead to prefetch in each stream of B, if at all.
    pub lead: Option<isize>,
    /// Where interleaved inner products copy A to.
    pub scratch: *mut u8,
}

impl KernelRecord {
    #[inline]
    fn operands(&self, a: &Matrix<'_>, b: &Matrix<'_>, output: &Output<'_>) -> Operands {
        self.assert_fit(a, (b.rows, b.cols, b.float), &output.c);
        Operands {
            m: a.rows,
            n: b.cols,
            k: b.rows,
            a: a.raw(),
            b: b.raw(),
            c: output.c.raw(),
            alpha: output.epilogue.alpha,
            beta: output.epilogue.beta,
            lead: None,
            scratch: std::ptr::null_mut(),
        }
    }

    /// As [`Self::tiles`] on a matrix of the scalar type, one strip of B after another, with no prefetching.
    pub(in crate::gemm) fn cached_tiles(&self, a: Matrix<'_>, b: Matrix<'_>, output: &Output<'_>) {
        assert!(b.has_dense_rows() && b.float == self.scalar && output.c.has_dense_rows());
        assert!(a.has_dense_rows() || a.has_dense_cols());
        let code = self.table.cached_tiles.expect("the caller has asked");
        // SAFETY: the record proves the instruction set, and the shapes, types and strides are checked.
        unsafe { code(&self.operands(&a, &b, output)) }
    }

    /// `C = alpha·A·B + beta·C` by adding up dense rows of B into dense rows of C. It prefetches each `lead` bytes ahead.
    pub(in crate::gemm) fn axpys(
        &self,
        a: Matrix<'_>,
        b: Matrix<'_>,
        output: &Output<'_>,
        lead: Option<isize>,
    ) {
        assert!(b.has_dense_rows() && output.c.has_dense_rows() && b.rows != 0);
        let job = Operands { lead, ..self.operands(&a, &b, output) };
        let code = self.table.format(b.float).readers.axpys.expect("the caller has asked");
        // SAFETY: the record proves the instruction set, and the shapes, types and strides are checked.
        unsafe { code(&job) }
    }

    /// `C = alpha·A·B + beta·C` by inner products, for up to [`Self::dot_rows`] dense rows of A and dense columns of B.
    /// It prefetches each column `lead` bytes ahead.
    #[inline]
    pub(in crate::gemm) fn dots(
        &self,
        a: Matrix<'_>,
        b: Matrix<'_>,
        output: &Output<'_>,
        lead: Option<isize>,
    ) {
        assert!(a.has_dense_rows() && b.has_dense_cols());
        let job = Operands { lead, ..self.operands(&a, &b, output) };
        // SAFETY: the record proves the instruction set, the operands are checked, and the kernel is for these rows.
        unsafe { (self.table.format(b.float).readers.dots[a.rows - 1].code)(&job) }
    }

    /// As [`Self::dots`], on a B of the scalar type, by the kernel for exactly `rows` [rows](Self::interleaved_rows). A may
    /// have fewer. The buffer must hold `rows` × k.
    pub(in crate::gemm) fn interleaved_dots(
        &self,
        a: Matrix<'_>,
        b: Matrix<'_>,
        output: &Output<'_>,
        rows: usize,
        buffer: Buffer<'_>,
    ) {
        let scratch = buffer.with_row_len(rows, a.cols, a.cols);
        let job = Operands { scratch: scratch.raw().ptr, ..self.operands(&a, &b, output) };
        assert!(a.has_dense_rows() && b.has_dense_cols());
        assert!(
            (1..=rows).contains(&a.rows) && b.float == self.scalar && scratch.float == self.scalar
        );
        let kernel = self.table.interleaved.iter().find(|kernel| kernel.rows == rows);
        // SAFETY: the record proves the instruction set, the operands are checked, and the scratch holds the kernel's rows.
        unsafe { (kernel.expect("the caller has asked").code)(&job) }
    }
}
