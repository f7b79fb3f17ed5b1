//! The gemm of oneMKL's SYCL interface, which runs on GPUs. It has two spellings:
//!
//! ```text
//! oneapi::mkl::blas::dgemm(QUEUE,ColumnMajor,NonTranspose,Transpose,M,N,K,...)
//! oneapi::mkl::blas::row_major::gemm[half,half,float](QUEUE,NonTranspose,Transpose,M,N,K,...)
//! ```

use polyblas::DType;

use super::routines::{COLUMN_MAJOR, Routine};
use crate::logs::record::{ProductTypes, Record};

/// `None` for any other routine, and for arguments of another form: they differ between versions.
pub fn gemm(name: &str, values: &[&str]) -> Option<Record> {
    let function = name.strip_prefix("oneapi::mkl::blas::")?;
    let (layout, routine, values) = match function.split_once("::gemm[") {
        Some((layout, types)) => (layout, Routine::gemm_of(types_in(types)?), values.get(1..)?),
        None if function.ends_with("gemm") => {
            (*values.get(1)?, Routine::named(function)?, values.get(2..)?)
        }
        None => return None,
    };
    // Offsets or a compute mode follow.
    let &[transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, ..] = values else {
        return None;
    };
    let letter = |transposition| match transposition {
        "NonTranspose" => Some("N"),
        "Transpose" | "ConjTranspose" => Some("T"),
        _ => None,
    };
    let (transa, transb) = (letter(transa)?, letter(transb)?);
    let record = |values: [&str; 13]| routine.record(name, &values).ok();
    let mut record = match layout {
        "ColumnMajor" | "column_major" => {
            record([transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc])?
        }
        "RowMajor" | "row_major" => {
            let mut record =
                record([transb, transa, n, m, k, alpha, b, ldb, a, lda, beta, c, ldc])?;
            record.notes.retain(|note| note != COLUMN_MAJOR);
            record
        }
        _ => return None,
    };
    if values.iter().any(|value| value.contains("float_to_")) {
        record.note("The log let MKL round f32 to fewer bits; the replay computes in f32");
    }
    Some(record)
}

/// From `float]`, or from `half,half,float]`. A and B have to agree, since a layout may swap them.
fn types_in(list: &str) -> Option<ProductTypes> {
    let dtype = |name: &str| match name.trim() {
        "float" => Some(DType::F32),
        "double" => Some(DType::F64),
        "half" => Some(DType::F16),
        "bfloat16" => Some(DType::Bf16),
        _ => None,
    };
    let types = match list.strip_suffix(']')?.split(',').map(dtype).collect::<Option<Vec<_>>>()?[..]
    {
        [all] => [all; 3],
        [a, b, c] if a == b => [a, b, c],
        _ => return None,
    };
    Some(ProductTypes(types)).filter(|types| types.is_supported())
}
