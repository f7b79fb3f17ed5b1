//! Taking short calls straight to the rust backend's kernels, where every route would end there anyway.

#[cfg(not(feature = "rust"))]
pub(crate) use absent::{Shortcut, Shortcuts};
#[cfg(feature = "rust")]
pub(crate) use polyblas_rust::{Shortcut, Shortcuts};

#[cfg(not(feature = "rust"))]
mod absent {
    use polyblas_backend::{Args, Element, Operation};

    pub(crate) enum Shortcuts {}

    pub(crate) trait Shortcut: Operation {
        fn run<T: Element>(shortcuts: &Shortcuts, _: Args<'_, Self, T>) -> Option<Self::Output<T>> {
            match *shortcuts {}
        }
    }

    impl<O: Operation> Shortcut for O {}
}
