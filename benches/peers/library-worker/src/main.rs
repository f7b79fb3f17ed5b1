//! Runs a shared library: MKL, OpenBLAS, BLIS and polyblas's drop-in through CBLAS, and oneDNN,
//! libxsmm and ggml through their own C interfaces.

mod cblas;
mod convolution;
mod ggml;
mod libxsmm;
mod onednn;
mod primitive;

use std::ffi::{CStr, c_char, c_int, c_void};

use anyhow::{Context, Result, bail};
use harness::{Case, Gemm, Operands, Runner, Setup, Type, Vector, serve};
use libloading::Library;

use convolution::convolve;
use primitive::Format;

fn main() -> Result<()> {
    let setup = Setup::from_args()?;
    let path = setup.path.as_ref().context("no library was given")?;
    // SAFETY: `compare` names one of the libraries above, whose initialisers ask nothing of the caller.
    let library = unsafe { Library::new(path) }?;
    // Never unloaded: its threads outlive `main`, and its functions are kept as plain pointers.
    let library = Symbols(Box::leak(Box::new(library)));
    serve(&setup, version(library, &setup.library)?, |case, arena, regions| {
        let bytes = arena.operands::<u8, u8>(regions)?;
        match (setup.library.as_str(), case) {
            ("onednn", Case::Gemm(g)) if has_type(&g, Type::F32) => onednn::sgemm(library, g),
            ("onednn", Case::Pool(pool)) => onednn::pool(library, pool, bytes),
            ("onednn", Case::Activate(case)) => onednn::activate(library, case, bytes),
            ("onednn", Case::Conv(conv)) => convolve(library, conv, None, bytes),
            ("onednn-chosen", Case::Conv(conv)) => {
                convolve(library, conv, Some(Format::Any), bytes)
            }
            ("onednn-blocked", Case::Conv(conv)) => {
                convolve(library, conv, Some(onednn::channel_blocks(library)?), bytes)
            }
            ("onednn-matmul", Case::Gemm(g)) => onednn::matmul(library, g, bytes),
            ("ggml", Case::Gemm(g)) => ggml::gemm(library, g, bytes, setup.threads),
            ("ggml", Case::Quantised(q)) => ggml::quantised(library, q, bytes, setup.threads),
            ("libxsmm", Case::Gemm(g)) if has_type(&g, Type::F32) => {
                libxsmm::gemm::<f32>(library, g)
            }
            ("libxsmm", Case::Gemm(g)) if has_type(&g, Type::F64) => {
                libxsmm::gemm::<f64>(library, g)
            }
            (_, Case::Gemm(g)) if has_type(&g, Type::F32) && g.packed => {
                cblas::packed_gemm(library, g, arena.operands::<f32, f32>(regions)?.b)
            }
            (_, Case::Gemm(g)) if has_type(&g, Type::F32) => cblas::gemm::<f32>(library, g),
            (_, Case::Gemm(g)) if has_type(&g, Type::F64) => cblas::gemm::<f64>(library, g),
            (_, Case::Vector(v @ Vector { ty: Type::F32, .. })) => cblas::vector::<f32>(library, v),
            (_, Case::Vector(v @ Vector { ty: Type::F64, .. })) => cblas::vector::<f64>(library, v),
            (name, _) => bail!("{name} cannot run {case:?}"),
        }
    })
}

fn has_type(g: &Gemm, ty: Type) -> bool {
    g.ty == ty && g.b_type == ty
}

#[derive(Clone, Copy)]
struct Symbols(&'static Library);

impl Symbols {
    /// # Safety
    /// `F` must be the function's type.
    unsafe fn get<F: Copy>(self, name: &str) -> Result<F> {
        // SAFETY: `F` is the function's type, and the library is never unloaded.
        Ok(*unsafe { self.0.get::<F>(name) }.with_context(|| format!("no symbol {name}"))?)
    }
}

/// A pointer to one of a library's opaque objects.
type Raw = *mut c_void;

/// Objects of a library, each with the function that frees it. The newest is freed first.
#[derive(Default)]
struct Owned(Vec<(Raw, unsafe extern "C" fn(Raw))>);

impl Owned {
    /// # Safety
    /// The function named `free` must take just `object`, which nothing else frees.
    unsafe fn keep(&mut self, library: Symbols, object: Raw, free: &str) -> Result<Raw> {
        // SAFETY: it takes one pointer; on x86-64 a status that it returns can be ignored.
        self.0.push((object, unsafe { library.get(free) }?));
        Ok(object)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        for (object, free) in self.0.drain(..).rev() {
            // SAFETY: `keep` paired the object with its function, and whatever uses it is newer.
            unsafe { free(object) }
        }
    }
}

/// A runner for a call that was bound to its operands' addresses. These stay the same, since the
/// arena never moves and `serve` gives a runner the regions that it was prepared with.
fn repeat_bound(mut call: impl FnMut() -> Result<()> + 'static) -> Runner<'static> {
    harness::repeat(move |_: &mut Operands<u8>| call())
}

/// The leading dimensions of A and B.
fn leading(g: &Gemm) -> [usize; 2] {
    [if g.a_transposed { g.m } else { g.k }, if g.b_transposed { g.k } else { g.n }]
}

fn version(library: Symbols, name: &str) -> Result<String> {
    let text = |symbol| -> Result<String> {
        // SAFETY: the functions named below take nothing and give a static C string.
        let text =
            unsafe { CStr::from_ptr(library.get::<extern "C" fn() -> *const c_char>(symbol)?()) };
        Ok(text.to_string_lossy().into())
    };
    let description = match name {
        "openblas" => text("openblas_get_config")?,
        "blis" => text("bli_info_get_version_str")?,
        "ggml" => text("ggml_version")?,
        "libxsmm" => text("xsmm_version")?,
        _ if name.starts_with("onednn") => onednn::version(library)?,
        "mkl" => {
            let mut buffer = [0u8; 256];
            // SAFETY: the signature in mkl_service.h; it writes no more than the given length.
            unsafe {
                let get: unsafe extern "C" fn(*mut u8, c_int) =
                    library.get("MKL_Get_Version_String")?;
                get(buffer.as_mut_ptr(), 255);
            }
            String::from_utf8_lossy(&buffer).into()
        }
        _ => String::new(),
    };
    let number =
        description.split([' ', '-']).find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    Ok(number.unwrap_or_default().into())
}
