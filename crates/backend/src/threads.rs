//! The share of threads that the caller gave the call in progress.

use std::cell::Cell;
use std::marker::PhantomData;
use std::num::NonZeroUsize;

thread_local! {
    static LIMIT: Cell<NonZeroUsize> = const { Cell::new(NonZeroUsize::MAX) };
}

/// The most threads that the call in progress on this thread may use, the caller's among them. It is
/// [`NonZeroUsize::MAX`] unless the call was made on a handle from `Engine::with_threads`.
///
/// A backend with threads of its own should read it on each call, before it hands out work.
#[inline]
pub fn thread_limit() -> NonZeroUsize {
    LIMIT.get()
}

/// Lowers [`thread_limit`] until it is dropped. For the engine of `polyblas` alone.
#[doc(hidden)]
#[derive(Debug)]
pub struct ThreadLimit {
    previous: NonZeroUsize,
    not_send: PhantomData<*const ()>,
}

impl ThreadLimit {
    #[inline]
    pub fn new(threads: NonZeroUsize) -> Self {
        Self { previous: LIMIT.replace(threads.min(LIMIT.get())), not_send: PhantomData }
    }
}

impl Drop for ThreadLimit {
    #[inline]
    fn drop(&mut self) {
        LIMIT.set(self.previous);
    }
}
