//! Which OpenMP runtime oneDNN calls.

use std::sync::{Mutex, PoisonError};

use polyblas_vendor::{OpenMp, SharedLibrary};

/// The runtime that the loader bound `onednn` to.
///
/// One in the global scope, where MKL puts its own, wins over the one that oneDNN depends on, but only if it was there
/// first. So the first answer for each library is remembered.
pub(crate) fn bound_to(onednn: &SharedLibrary) -> Result<OpenMp, String> {
    static BOUND: Mutex<Vec<(usize, OpenMp)>> = Mutex::new(Vec::new());
    let identity = onednn.address("dnnl_version").map_or(0, |address| address.addr().get());
    let mut bound = BOUND.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&(_, openmp)) = bound.iter().find(|(known, _)| *known == identity) {
        return Ok(openmp);
    }
    let global = SharedLibrary::global_scope().and_then(|global| OpenMp::in_scope(&global).ok());
    let openmp = global.map_or_else(|| OpenMp::in_scope(onednn), Ok)?;
    bound.push((identity, openmp));
    Ok(openmp)
}
