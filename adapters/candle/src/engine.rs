//! Which engine runs the ops on the CPU.

use std::cell::RefCell;
use std::sync::{PoisonError, RwLock};

use candle_core::{Context, Result};
use polyblas::Engine;

static SHARED: RwLock<Option<Engine>> = RwLock::new(None);

thread_local! {
    static SCOPED: RefCell<Option<Engine>> = const { RefCell::new(None) };
}

/// The engine of this thread's calls. Unless one was given, it is made by [`Engine::new`] at the first call.
pub fn engine() -> Result<Engine> {
    let shared = || SHARED.read().unwrap_or_else(PoisonError::into_inner).clone();
    if let Some(engine) = SCOPED.with_borrow(Clone::clone).or_else(shared) {
        return Ok(engine);
    }
    match &mut *SHARED.write().unwrap_or_else(PoisonError::into_inner) {
        Some(engine) => Ok(engine.clone()),
        unset => Ok(unset.insert(Engine::new().context("polyblas cannot start")?).clone()),
    }
}

/// Has `engine` run all later calls, those of layers that exist already too.
pub fn set_engine(engine: Engine) {
    *SHARED.write().unwrap_or_else(PoisonError::into_inner) = Some(engine);
}

/// Has `engine` run the calls that `work` makes on this thread, and later their gradients.
pub fn with_engine<R>(engine: &Engine, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Engine>);

    impl Drop for Restore {
        fn drop(&mut self) {
            SCOPED.set(self.0.take());
        }
    }

    let _outer = Restore(SCOPED.replace(Some(engine.clone())));
    work()
}
