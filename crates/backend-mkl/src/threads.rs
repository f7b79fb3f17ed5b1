//! The threads of one call.

use std::ffi::c_int;
use std::num::NonZeroUsize;

use polyblas_vendor::{Load, OpenMp, Request};

use crate::table::SetThreadsFn;

#[derive(Clone, Copy)]
pub(crate) struct Threads {
    pub set_local: Option<SetThreadsFn>,
    pub openmp: Option<OpenMp>,
    pub most: NonZeroUsize,
}

impl Threads {
    /// Holds MKL to the threads that are there for `load`, on this thread, until the guard is dropped.
    pub fn limit(&self, load: Load) -> Option<ThreadLimit> {
        let (set_local, wanted) = (self.set_local?, load.threads(self.most));
        let openmp = self.openmp.as_ref().filter(|_| wanted > NonZeroUsize::MIN);
        let team = openmp.map_or(wanted, |openmp| openmp.team(wanted));
        Some(ThreadLimit {
            set_local,
            _request: openmp.map(|openmp| openmp.request(team)),
            // SAFETY: any positive count is valid.
            previous: unsafe { set_local(c_int::try_from(team.get()).unwrap_or(c_int::MAX)) },
        })
    }
}

/// Puts the calling thread's own settings back.
pub(crate) struct ThreadLimit {
    set_local: SetThreadsFn,
    previous: c_int,
    _request: Option<Request>,
}

impl Drop for ThreadLimit {
    fn drop(&mut self) {
        // SAFETY: MKL gave this value; 0 stands for the process's setting.
        unsafe { (self.set_local)(self.previous) };
    }
}
