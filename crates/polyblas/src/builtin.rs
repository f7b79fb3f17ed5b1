//! The backends that cargo features provide.

use std::num::NonZeroUsize;
use std::sync::Arc;

use polyblas_backend::{Backend, Error, ErrorKind, Result};
use polyblas_reference::ReferenceBackend;

use crate::shortcuts::Shortcuts;

pub(crate) const CUDA: &str = "cuda";
pub(crate) const MKL: &str = "mkl";
pub(crate) const ONEDNN: &str = "onednn";
pub(crate) const RUST: &str = "rust";
pub(crate) const REFERENCE: &str = "reference";

pub(crate) const NAMES: [&str; 5] = [CUDA, MKL, ONEDNN, RUST, REFERENCE];
/// As a whole list, it stands for no list.
pub(crate) const AUTO: &str = "auto";

/// How built-in backends are loaded.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "each is used by some features only")]
pub(crate) struct Settings {
    pub threads: NonZeroUsize,
    pub reads_env: bool,
    /// Whether MKL is loaded at run time even if it is linked in.
    pub shuns_static_mkl: bool,
}

/// Loads the backend of one of [`NAMES`].
#[allow(unused_variables, reason = "only some features use the settings")]
pub(crate) fn load(name: &str, settings: Settings) -> Result<Arc<dyn Backend>> {
    let threads = settings.threads;
    Ok(match name {
        #[cfg(feature = "cuda")]
        CUDA => Arc::new(polyblas_cuda::CudaBackend::load()?),
        #[cfg(feature = "mkl")]
        MKL if settings.shuns_static_mkl => {
            Arc::new(polyblas_mkl::MklBackend::load_shared(threads)?)
        }
        #[cfg(feature = "mkl")]
        MKL => Arc::new(polyblas_mkl::MklBackend::load(threads)?),
        #[cfg(feature = "onednn")]
        ONEDNN => Arc::new(polyblas_onednn::OneDnnBackend::load(threads)?),
        #[cfg(feature = "rust")]
        RUST => Arc::new(load_rust(settings)?),
        REFERENCE => Arc::new(ReferenceBackend),
        _ => {
            let message = format_args!("not compiled in: build with the cargo feature `{name}`");
            return Err(Error::new(ErrorKind::BackendUnavailable, message));
        }
    })
}

#[cfg(feature = "rust")]
fn load_rust(settings: Settings) -> Result<polyblas_rust::RustBackend> {
    match settings.reads_env {
        true => polyblas_rust::RustBackend::from_env(settings.threads),
        false => polyblas_rust::RustBackend::load(settings.threads),
    }
}

/// The short cuts of the rust backend, if it loads.
#[allow(unused_variables, reason = "only that backend uses the settings")]
pub(crate) fn shortcuts(settings: Settings) -> Option<Shortcuts> {
    #[cfg(feature = "rust")]
    return load_rust(settings).ok().map(|backend| backend.shortcuts());
    #[cfg(not(feature = "rust"))]
    None
}
