//! Runs gemm on the Rust peers: `faer`, `gemm`, `matrixmultiply` and `rten`.

mod rten;

use anyhow::{Result, bail};
use faer::{Accum, MatMut, MatRef, Par, linalg::matmul::matmul, traits::RealField};
use harness::{Case, Gemm, Operands, Real, Runner, Setup, Type, repeat, serve};

/// The signature of `matrixmultiply::sgemm` and `dgemm`.
#[rustfmt::skip]
type MatrixMultiply<T> = unsafe fn(
    usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
);

fn main() -> Result<()> {
    let setup = Setup::from_args()?;
    let is_rten = setup.library == "rten";
    if is_rten {
        // rten calls its kernels from inside its pool, so no call waits for a hand-over.
        rayon::ThreadPoolBuilder::new().use_current_thread().build_global()?;
    }
    let version = locked_version(if is_rten { "rten-gemm" } else { &setup.library });
    serve(&setup, version.unwrap_or_default(), |case, arena, regions| match case {
        Case::Gemm(g @ Gemm { ty: Type::F32, b_type: Type::F32, .. }) if is_rten => {
            rten::gemm(g, arena.operands::<f32, f32>(regions)?.b)
        }
        Case::Gemm(g @ Gemm { ty: Type::F32, b_type: Type::F32, packed: false, .. }) => {
            prepare(&setup, g, matrixmultiply::sgemm)
        }
        Case::Gemm(g @ Gemm { ty: Type::F64, b_type: Type::F64, packed: false, .. }) => {
            prepare(&setup, g, matrixmultiply::dgemm)
        }
        _ => bail!("{} cannot run {case:?}", setup.library),
    })
}

/// These crates do not report their versions.
fn locked_version(name: &str) -> Option<String> {
    let heading = format!("name = \"{name}\"\nversion = \"");
    let (_, rest) = include_str!("../../Cargo.lock").split_once(&heading)?;
    Some(rest.split_once('"')?.0.into())
}

fn prepare<T: Real + RealField>(
    setup: &Setup,
    g: Gemm,
    matrix_multiply: MatrixMultiply<T>,
) -> Result<Runner<'static>> {
    let Gemm { m, n, k, .. } = g;
    let (one, beta) = (<T as Real>::from_f64(1.0), g.beta::<T>());
    let [a_row, a_column] = g.a_strides().map(|stride| stride as isize);
    let [b_row, b_column] = g.b_strides().map(|stride| stride as isize);
    let (faer_threads, gemm_threads) = match setup.threads {
        1 => (Par::Seq, gemm::Parallelism::None),
        threads => (Par::rayon(threads), gemm::Parallelism::Rayon(threads)),
    };
    Ok(match setup.library.as_str() {
        "faer" => repeat(move |x: &mut Operands<T>| {
            let c = MatMut::from_row_major_slice_mut(x.out, m, n);
            let accum = if g.accumulate { Accum::Add } else { Accum::Replace };
            let (a, b) = (view(x.a, m, k, g.a_transposed), view(x.b, k, n, g.b_transposed));
            matmul(c, accum, a, b, one, faer_threads);
            Ok(())
        }),
        "gemm" => repeat(move |x: &mut Operands<T>| {
            let (a, b, c) = (x.a.as_ptr(), x.b.as_ptr(), x.out.as_mut_ptr());
            // SAFETY: `serve` checked that the operands have the sizes of this case.
            unsafe {
                gemm::gemm(
                    m,
                    n,
                    k,
                    c,
                    1,
                    n as isize,
                    g.accumulate,
                    a,
                    a_column,
                    a_row,
                    b,
                    b_column,
                    b_row,
                    beta,
                    one,
                    false,
                    false,
                    false,
                    gemm_threads,
                );
            }
            Ok(())
        }),
        "matrixmultiply" => repeat(move |x: &mut Operands<T>| {
            let (a, b, c) = (x.a.as_ptr(), x.b.as_ptr(), x.out.as_mut_ptr());
            // SAFETY: `serve` checked that the operands have the sizes of this case.
            unsafe {
                matrix_multiply(
                    m, k, n, one, a, a_row, a_column, b, b_row, b_column, beta, c, n as isize, 1,
                );
            }
            Ok(())
        }),
        other => bail!("no such crate: {other}"),
    })
}

fn view<T>(data: &[T], rows: usize, columns: usize, transposed: bool) -> MatRef<'_, T> {
    if transposed {
        MatRef::from_column_major_slice(data, rows, columns)
    } else {
        MatRef::from_row_major_slice(data, rows, columns)
    }
}
