//! The symbols. Fortran's hidden string lengths come last, and are not needed.

use std::ffi::{c_char, c_int};

use crate::arguments::{COL_MAJOR, Flag};
use crate::batch::{self, Group};
use crate::products::{Gemm, Gemv};
use crate::routine::Interface::{Cblas, Fortran};
use crate::syrk::Syrk;
use crate::vectors::{Pair, scal};

/// The integer of a routine's plain name. Each other name, and the function that they all jump to, shadows it.
type Int = c_int;

/// An integer of either width.
trait Integer: Copy {
    fn widen(self) -> isize;
}

impl Integer for c_int {
    #[inline(always)]
    fn widen(self) -> isize {
        self as isize
    }
}

#[cfg(target_pointer_width = "64")]
impl Integer for i64 {
    #[inline(always)]
    fn widen(self) -> isize {
        self as isize
    }
}

/// Exports one function under its plain name, and under those that other libraries give it. The two suffixes mark 64-bit
/// integers: the first is OpenBLAS's and the second MKL's. NumPy's and SciPy's wheels add a prefix to OpenBLAS's names.
macro_rules! symbols {
    ($doc:literal, $name:ident, [$openblas:literal, $mkl:literal], $params:tt -> $result:ty, $args:tt, $body:block) => {
        mod $name {
            use super::*;

            #[inline(never)]
            pub(super) unsafe extern "C" fn run<Int: Integer> $params -> $result {
                // SAFETY: the arguments are those of the routine, as the caller of its symbol must ensure.
                unsafe { $body }
            }
        }

        #[doc = $doc]
        ///
        /// # Safety
        /// Each pointer must be to what BLAS's routine of this name would read or write.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name $params -> $result {
            // SAFETY: the conditions are the same.
            unsafe { $name::run::<Int> $args }
        }

        symbols!(@alias "scipy_" $name "", c_int, $params -> $result, $args);
        #[cfg(target_pointer_width = "64")]
        const _: () = {
            symbols!(@alias "scipy_" $name $openblas, i64, $params -> $result, $args);
            symbols!(@alias "" $name $openblas, i64, $params -> $result, $args);
            symbols!(@alias "" $name $mkl, i64, $params -> $result, $args);
        };
    };
    (@alias $prefix:literal $name:ident $suffix:literal, $int:ty, $params:tt -> $result:ty, $args:tt) => {
        const _: () = {
            type Int = $int;

            #[unsafe(export_name = concat!($prefix, stringify!($name), $suffix))]
            unsafe extern "C" fn alias $params -> $result {
                // SAFETY: the conditions are the same.
                unsafe { $name::run::<Int> $args }
            }
        };
    };
}

/// Exports one routine for both types and both interfaces. The body has `$interface` and the arguments as values, with
/// integers as `isize`. An argument in brackets is an array, and becomes a function of the index. `$layout` is the
/// parameter that only CBLAS has.
macro_rules! export {
    ($doc:literal, [$s_cblas:ident, $d_cblas:ident, $s_fortran:ident, $d_fortran:ident], $($rest:tt)*) => {
        export!(@typed $doc, f32, $s_cblas, $s_fortran, $($rest)*);
        export!(@typed $doc, f64, $d_cblas, $d_fortran, $($rest)*);
    };
    (
        @typed $doc:literal, $t:ty, $cblas:ident, $fortran:ident,
        |$interface:ident, $($layout:ident,)? ($($name:ident: $kind:tt),*)| -> $result:ident $body:block
    ) => {
        symbols! {
            $doc, $cblas, ["64_", "_64"],
            ($($layout: c_int,)? $($name: export!(@type Cblas $kind $t)),*) -> export!(@type Cblas $result $t),
            ($($layout,)? $($name),*),
            {
                let $interface = Cblas;
                $(let $name = export!(@value Cblas $kind $name);)*
                $body
            }
        }
        symbols! {
            $doc, $fortran, ["64_", "64"],
            ($($name: export!(@reference $kind $t)),*) -> export!(@type Fortran $result $t),
            ($($name),*),
            {
                let $interface = Fortran;
                $(let $layout = COL_MAJOR;)?
                $(let $name = export!(@dereference $kind $name);)*
                $body
            }
        }
    };

    (@type $interface:ident Nothing $t:ty) => { () };
    (@type $interface:ident Int $t:ty) => { Int };
    (@type $interface:ident Real $t:ty) => { $t };
    (@type $interface:ident In $t:ty) => { *const $t };
    (@type $interface:ident Out $t:ty) => { *mut $t };
    (@type $interface:ident [$kind:ident] $t:ty) => { *const export!(@type $interface $kind $t) };
    (@type Cblas $flag:ident $t:ty) => { c_int };
    (@type Fortran $flag:ident $t:ty) => { c_char };

    (@value Cblas Trans $value:expr) => { Flag::cblas_trans($value) };
    (@value Cblas Uplo $value:expr) => { Flag::cblas_uplo($value) };
    (@value Fortran Trans $value:expr) => { Flag::fortran_trans($value) };
    (@value Fortran Uplo $value:expr) => { Flag::fortran_uplo($value) };
    (@value $interface:ident Int $value:expr) => { $value.widen() };
    (@value $interface:ident [$kind:ident] $array:expr) => {
        |index: usize| export!(@value $interface $kind *$array.add(index))
    };
    (@value $interface:ident $kind:ident $value:expr) => { $value };

    // Fortran passes by reference whatever is no array.
    (@reference In $t:ty) => { *const $t };
    (@reference Out $t:ty) => { *mut $t };
    (@reference [$kind:ident] $t:ty) => { export!(@type Fortran [$kind] $t) };
    (@reference $kind:ident $t:ty) => { *const export!(@type Fortran $kind $t) };
    (@dereference In $name:ident) => { $name };
    (@dereference Out $name:ident) => { $name };
    (@dereference [$kind:ident] $name:ident) => { export!(@value Fortran [$kind] $name) };
    (@dereference $kind:ident $name:ident) => { export!(@value Fortran $kind *$name) };
}

export! {
    "`C = alpha·op(A)·op(B) + beta·C`", [cblas_sgemm, cblas_dgemm, sgemm_, dgemm_],
    |interface, layout, (
        trans_a: Trans, trans_b: Trans, m: Int, n: Int, k: Int,
        alpha: Real, a: In, lda: Int, b: In, ldb: Int, beta: Real, c: Out, ldc: Int
    )| -> Nothing {
        Gemm { layout, trans_a, trans_b, m, n, k, alpha, lda, ldb, beta, ldc }.run((a, b, c), interface)
    }
}

export! {
    "A gemm for each of `batch_size` evenly spaced sets of matrices.",
    [cblas_sgemm_batch_strided, cblas_dgemm_batch_strided, sgemm_batch_strided_, dgemm_batch_strided_],
    |interface, layout, (
        trans_a: Trans, trans_b: Trans, m: Int, n: Int, k: Int, alpha: Real, a: In, lda: Int, stride_a: Int,
        b: In, ldb: Int, stride_b: Int, beta: Real, c: Out, ldc: Int, stride_c: Int, batch_size: Int
    )| -> Nothing {
        let gemm = Gemm { layout, trans_a, trans_b, m, n, k, alpha, lda, ldb, beta, ldc };
        batch::strided(Group { gemm, size: batch_size }, (a, b, c), [stride_a, stride_b, stride_c], interface)
    }
}

export! {
    "Groups of gemms. `a`, `b` and `c` have an entry for each product, and the other arrays one for each group.",
    [cblas_sgemm_batch, cblas_dgemm_batch, sgemm_batch_, dgemm_batch_],
    |interface, layout, (
        trans_a: [Trans], trans_b: [Trans], m: [Int], n: [Int], k: [Int], alpha: [Real], a: [In], lda: [Int],
        b: [In], ldb: [Int], beta: [Real], c: [Out], ldc: [Int], group_count: Int, group_size: [Int]
    )| -> Nothing {
        let group = |at| Group {
            gemm: Gemm {
                layout, trans_a: trans_a(at), trans_b: trans_b(at), m: m(at), n: n(at), k: k(at),
                alpha: alpha(at), lda: lda(at), ldb: ldb(at), beta: beta(at), ldc: ldc(at),
            },
            size: group_size(at),
        };
        batch::grouped(group_count, &group, &|at| (a(at), b(at), c(at)), interface)
    }
}

export! {
    "`C = alpha·op(A)·op(A)ᵀ + beta·C`, in one triangle of C.", [cblas_ssyrk, cblas_dsyrk, ssyrk_, dsyrk_],
    |interface, layout, (
        uplo: Uplo, trans: Trans, n: Int, k: Int, alpha: Real, a: In, lda: Int, beta: Real, c: Out, ldc: Int
    )| -> Nothing {
        Syrk { layout, uplo, trans, n, k, alpha, a, lda, beta, c, ldc }.run(interface)
    }
}

export! {
    "`y = alpha·op(A)·x + beta·y`", [cblas_sgemv, cblas_dgemv, sgemv_, dgemv_],
    |interface, layout, (
        trans: Trans, m: Int, n: Int, alpha: Real, a: In, lda: Int, x: In, incx: Int, beta: Real, y: Out, incy: Int
    )| -> Nothing {
        Gemv { layout, trans, m, n, alpha, a, lda, x, incx, beta, y, incy }.run(interface)
    }
}

export! {
    "`y = x`", [cblas_scopy, cblas_dcopy, scopy_, dcopy_],
    |interface, (n: Int, x: In, incx: Int, y: Out, incy: Int)| -> Nothing {
        if let Some(pair) = Pair::new(n, x, incx, y, incy) {
            pair.copy(interface);
        }
    }
}

export! {
    "`x = alpha·x`", [cblas_sscal, cblas_dscal, sscal_, dscal_],
    |interface, (n: Int, alpha: Real, x: Out, incx: Int)| -> Nothing {
        scal(n, alpha, x, incx, interface)
    }
}

export! {
    "`y = alpha·x + y`", [cblas_saxpy, cblas_daxpy, saxpy_, daxpy_],
    |interface, (n: Int, alpha: Real, x: In, incx: Int, y: Out, incy: Int)| -> Nothing {
        if let Some(pair) = Pair::new(n, x, incx, y, incy) {
            pair.axpy(alpha, interface);
        }
    }
}

export! {
    "The inner product of `x` and `y`.", [cblas_sdot, cblas_ddot, sdot_, ddot_],
    |interface, (n: Int, x: In, incx: Int, y: In, incy: Int)| -> Real {
        Pair::new(n, x, incx, y, incy).map_or(0.0, |pair| pair.dot(interface))
    }
}
