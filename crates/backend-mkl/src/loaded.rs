//! The table of an `mkl_rt` that is loaded at run time.

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use polyblas_backend::Result;
use polyblas_vendor::{OpenMp, Search, SharedLibrary};

use crate::parts;
use crate::table::{Blas, Release, Table, VersionFn};

const SEARCH: Search = Search {
    title: "MKL",
    stem: "mkl_rt",
    versions: &[3, 2, 1],
    root_variable: "MKLROOT",
    install: "conda install -c conda-forge mkl",
};

const INTERFACE_LP64: c_int = 0;
const INTERFACE_ILP64: c_int = 1;
const THREADING_INTEL: c_int = 0;
const THREADING_GNU: c_int = 3;

/// `MKL_Set_Interface_Layer` and `MKL_Set_Threading_Layer`, which return the layer in force.
type SetLayerFn = unsafe extern "C" fn(c_int) -> c_int;

pub(crate) fn table(path: Option<&Path>) -> Result<Table> {
    SEARCH.first(path, bind)
}

fn bind(library: &SharedLibrary) -> Result<Table, String> {
    /// An MKL puts its parts in the global scope for good, where they would stand in for those of the next.
    static FAILED: OnceLock<PathBuf> = OnceLock::new();
    let file = library.file("MKL_Get_Version");
    // SAFETY: this is the function's type in MKL's headers.
    let get_version = unsafe { library.function("MKL_Get_Version") }?;
    if let Some(failed) = FAILED.get().filter(|&failed| *failed != file) {
        return Err(format!("its parts would mix with those of {}", failed.display()));
    }
    parts::require_beside(&file)?;
    start(library, get_version).inspect_err(|_| drop(FAILED.set(file)))
}

fn start(library: &SharedLibrary, get_version: VersionFn) -> Result<Table, String> {
    // SAFETY: each type is that of the function in MKL's headers. The table is returned only if `MKL_INT` is `int`.
    unsafe {
        let release = Release::read(get_version)?;
        // The call above has fixed both layers, as the process wished them. So these only report them.
        let interface = library.function::<SetLayerFn>("MKL_Set_Interface_Layer")?(INTERFACE_LP64);
        let threading = library.function::<SetLayerFn>("MKL_Set_Threading_Layer")?(THREADING_INTEL);
        if interface & INTERFACE_ILP64 != 0 {
            return Err("this process uses its ILP64 interface, and LP64 is needed: see MKL_INTERFACE_LAYER".into());
        }
        Ok(Table {
            release,
            openmp: openmp(threading)?,
            f32: blas(library, 's')?,
            f64: blas(library, 'd')?,
            f16_gemm: library.function("cblas_gemm_f16f16f32").ok(),
            bf16_gemm: library.function("cblas_gemm_bf16bf16f32")?,
            set_local_threads: Some(library.function("MKL_Set_Num_Threads_Local")?),
        })
    }
}

/// # Safety
/// `library` must be MKL, and `prefix` the letter of `S`.
unsafe fn blas<S>(library: &SharedLibrary, prefix: char) -> Result<Blas<S>, String> {
    let name = |routine| format!("cblas_{prefix}{routine}");
    // SAFETY: with that letter, these are the types in MKL's headers.
    unsafe {
        Ok(Blas {
            gemm: library.function(&name("gemm"))?,
            gemm_batch: library.function(&name("gemm_batch_strided"))?,
            copy: library.function(&name("copy"))?,
            scal: library.function(&name("scal"))?,
            axpy: library.function(&name("axpy"))?,
            dot: library.function(&name("dot"))?,
        })
    }
}

/// The runtime of a threading layer. MKL goes on if it finds none, until its first threaded call ends the process.
fn openmp(layer: c_int) -> Result<Option<OpenMp>, String> {
    let (runtime, entry) = match layer {
        THREADING_INTEL => ("libiomp5", "__kmpc_fork_call"),
        THREADING_GNU => ("libgomp", "GOMP_parallel"),
        _ => return Ok(None),
    };
    let Some(global) = SharedLibrary::global_scope() else {
        return Ok(None);
    };
    if global.address(entry).is_none() {
        return Err(format!(
            "it cannot find its OpenMP runtime, {runtime}: put that on LD_LIBRARY_PATH, or set \
             MKL_THREADING_LAYER=SEQUENTIAL"
        ));
    }
    OpenMp::in_scope(&global).map(Some)
}
