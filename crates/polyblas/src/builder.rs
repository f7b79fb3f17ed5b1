//! Choosing an engine's backends and settings.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use polyblas_backend::{Backend, ErrorKind, Result};

use crate::env::{self, invalid};
use crate::observe::{Inspector, Observer, Tracer};
use crate::preference::{Candidates, Preferences};
use crate::route::Router;
use crate::{Engine, Fallback, Guard, Trace, builtin};

const MAX_THREADS: usize = 1024;

/// The settings of an [`Engine`]. It reads no environment variable of its own unless [asked to](Self::with_env).
#[derive(Clone, Default)]
#[must_use]
pub struct EngineBuilder {
    list: Option<Vec<String>>,
    registered: Vec<Arc<dyn Backend>>,
    routes: Option<PathBuf>,
    threads: Option<usize>,
    fallback: Option<Fallback>,
    trace: Option<Trace>,
    guard: Option<Guard>,
    reads_env: bool,
    is_drop_in: bool,
}

impl EngineBuilder {
    /// Tries exactly these backends, in this order, and then the reference. Each of them must load.
    ///
    /// With no list, or with `auto` alone, the engine uses every backend that loads. It tries the one whose memory
    /// holds the operands, and for the host's: registered ones, `rust`, `mkl`, `onednn`, `reference`. On Intel's CPUs,
    /// `mkl` comes before `rust` for large products. It passes over a plan that marks itself slow if a later one does
    /// not.
    pub fn backends(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.list = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// With no list of backends, follows the routes that `polyblas replay --save-routes` wrote to `path`. An empty path
    /// stands for none.
    ///
    /// A file that is missing or damaged is an error of [`build`](Self::build). Routes for another CPU or an absent
    /// backend are passed over, with a notice on standard error.
    pub fn routes(mut self, path: impl Into<PathBuf>) -> Self {
        self.routes = Some(path.into());
        self
    }

    /// Adds a backend, which can then be listed by its name. It replaces a built-in one of that name.
    pub fn register(mut self, backend: impl Backend + 'static) -> Self {
        self.registered.push(Arc::new(backend));
        self
    }

    /// The most threads that one call on a built-in backend uses, from 1 to 1024. The default is one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// What happens to an op that its backend declines.
    pub fn fallback(mut self, fallback: Fallback) -> Self {
        self.fallback = Some(fallback);
        self
    }

    /// Records each call before and after it runs: in a file, given its path, or as a [`Trace`] says.
    ///
    /// A file that cannot be opened is an error of [`build`](Self::build). A write that fails later ends the trace with
    /// one warning on standard error, and no call fails for it.
    pub fn trace(mut self, trace: impl Into<Trace>) -> Self {
        self.trace = Some(trace.into());
        self
    }

    /// Checks the inputs and outputs of each call for infinities and NaNs.
    pub fn guard(mut self, guard: Guard) -> Self {
        self.guard = Some(guard);
        self
    }

    /// For `libpolyblas_blas.so` alone. MKL is loaded at run time even under `mkl-static`, whose calls would resolve to
    /// that library's own exports. CUDA is loaded only if it is listed, since all operands are the host's.
    #[doc(hidden)]
    pub fn for_drop_in_blas(mut self) -> Self {
        self.is_drop_in = true;
        self
    }

    /// Takes what is not set here from `POLYBLAS_BACKENDS`, `POLYBLAS_ROUTES`, `POLYBLAS_THREADS`,
    /// `POLYBLAS_FALLBACK`, `POLYBLAS_TRACE` and `POLYBLAS_GUARD`. The rust backend also reads `POLYBLAS_ISA`, which
    /// forces an instruction set.
    pub fn with_env(mut self) -> Self {
        self.reads_env = true;
        self
    }

    /// Loads the backends.
    pub fn build(mut self) -> Result<Engine> {
        if self.reads_env {
            self.fill_from_env()?;
        }
        if self.list.as_deref().is_some_and(|list| self.is_auto(list)) {
            self.list = None;
        }
        let threads = match self.threads {
            Some(threads) => checked_threads(threads)?,
            None => std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
        };
        let registered: Vec<&str> = self.registered.iter().map(|backend| backend.name()).collect();
        require_distinct(&registered, "registered")?;
        let mut names = match &self.list {
            Some(list) => self.checked_list(list.iter().map(String::as_str).collect())?,
            None => self.default_order(),
        };
        if self.is_drop_in && self.list.is_none() {
            names.retain(|&name| name != builtin::CUDA);
        }
        if !names.contains(&builtin::REFERENCE) {
            names.push(builtin::REFERENCE);
        }

        let settings = builtin::Settings {
            threads,
            reads_env: self.reads_env,
            shuns_static_mkl: self.is_drop_in,
        };
        let (mut backends, mut unavailable) = (Vec::new(), Vec::new());
        for name in names {
            let registered = self.registered.iter().find(|backend| backend.name() == name);
            match registered.cloned().map_or_else(|| builtin::load(name, settings), Ok) {
                Ok(backend) => backends.push(backend),
                // A bad setting is the user's mistake, not a missing library: it must not pass silently.
                Err(error) if self.list.is_some() || error.kind() == ErrorKind::InvalidArgument => {
                    return Err(error.context(format_args!("backend {name}")));
                }
                Err(error) => unavailable.push((name.to_owned(), error)),
            }
        }
        let guard = self.guard.unwrap_or_default();
        let inspector =
            (guard != Guard::Off).then(|| Inspector::new(guard, scanners(&backends, settings)));
        let mut router =
            Router::new(backends, self.list.is_some(), self.fallback.unwrap_or_default());
        let built_in = |name| router.position(name).filter(|_| !registered.contains(&name));
        let rust = built_in(builtin::RUST).filter(|&slot| Some(slot) == router.first_for_host());
        if self.list.is_none() {
            let routes = self.routes.as_deref().filter(|path| !path.as_os_str().is_empty());
            let candidates = Candidates { rust, mkl: built_in(builtin::MKL) };
            router.preferences = Preferences::new(&router.slots, candidates, routes)?;
        }
        let trace = self.trace.unwrap_or_default();
        let tracer = Tracer::start(&trace, &router, threads.get(), guard)?;
        let observer = Observer::new(tracer, inspector);
        let shortcuts = builtin::shortcuts(settings).zip(rust);
        Ok(Engine::from_parts(router, shortcuts, observer, threads, unavailable))
    }

    fn fill_from_env(&mut self) -> Result<()> {
        if self.list.is_none() {
            self.list = env::read("POLYBLAS_BACKENDS", |list| {
                let names = self.checked_list(list.split(',').map(str::trim).collect())?;
                Ok(names.into_iter().map(str::to_owned).collect())
            })?;
        }
        if self.routes.is_none() {
            self.routes = std::env::var_os("POLYBLAS_ROUTES").map(PathBuf::from);
        }
        if self.threads.is_none() {
            self.threads =
                env::read("POLYBLAS_THREADS", |count| checked_threads(count.parse().unwrap_or(0)))
                    .map(|threads| threads.map(NonZeroUsize::get))?;
        }
        if self.fallback.is_none() {
            self.fallback = env::read("POLYBLAS_FALLBACK", str::parse)?;
        }
        if self.trace.is_none() {
            self.trace = env::read("POLYBLAS_TRACE", |value| Ok(Trace::from_variable(value)))?;
        }
        if self.guard.is_none() {
            self.guard = env::read("POLYBLAS_GUARD", str::parse)?;
        }
        Ok(())
    }

    /// Registered backends, then the built-in ones.
    fn known_names(&self) -> Vec<&str> {
        let registered = self.registered.iter().map(|backend| backend.name());
        registered.filter(|name| !builtin::NAMES.contains(name)).chain(builtin::NAMES).collect()
    }

    /// The known names, with the built-in vendors after `rust`. A registered backend keeps the place of its name.
    fn default_order(&self) -> Vec<&str> {
        let mut names = self.known_names();
        names.sort_by_key(|&name| {
            let is_vendor =
                [builtin::MKL, builtin::ONEDNN].contains(&name) && !self.is_registered(name);
            (name == builtin::REFERENCE, is_vendor)
        });
        names
    }

    fn is_registered(&self, name: &str) -> bool {
        self.registered.iter().any(|backend| backend.name() == name)
    }

    fn is_auto(&self, list: &[impl AsRef<str>]) -> bool {
        matches!(list, [name] if name.as_ref() == builtin::AUTO)
            && !self.is_registered(builtin::AUTO)
    }

    fn checked_list<'a>(&self, list: Vec<&'a str>) -> Result<Vec<&'a str>> {
        let known = self.known_names();
        if self.is_auto(&list) {
            return Ok(list);
        }
        if list.contains(&builtin::AUTO) && !known.contains(&builtin::AUTO) {
            return Err(invalid(
                "auto chooses among all backends, so it cannot be listed with others",
            ));
        }
        if list.is_empty() {
            return Err(invalid(format_args!(
                "the list of backends is empty: choose from {}",
                known.join(", ")
            )));
        }
        if let Some(name) = list.iter().find(|name| !known.contains(name)) {
            return Err(invalid(format_args!(
                "no backend is named {name:?}: choose from {}",
                known.join(", ")
            )));
        }
        require_distinct(&list, "listed")?;
        Ok(list)
    }
}

/// What the guard scans with: the devices, and for the host the rust backend, listed or not.
fn scanners(backends: &[Arc<dyn Backend>], settings: builtin::Settings) -> Vec<Arc<dyn Backend>> {
    let rust = backends
        .iter()
        .find(|backend| backend.name() == builtin::RUST)
        .cloned()
        .or_else(|| builtin::load(builtin::RUST, settings).ok());
    let devices = backends.iter().filter(|backend| backend.memory().is_some());
    devices.cloned().chain(rust).collect()
}

fn checked_threads(threads: usize) -> Result<NonZeroUsize> {
    NonZeroUsize::new(threads).filter(|threads| threads.get() <= MAX_THREADS).ok_or_else(|| {
        invalid(format_args!("the thread count must be a whole number from 1 to {MAX_THREADS}"))
    })
}

fn require_distinct(names: &[&str], how: &str) -> Result<()> {
    match names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
        Some((_, name)) => Err(invalid(format_args!("backend {name} is {how} twice"))),
        None => Ok(()),
    }
}

impl fmt::Debug for EngineBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EngineBuilder")
            .field("backends", &self.list)
            .field("routes", &self.routes)
            .field("threads", &self.threads)
            .field("fallback", &self.fallback)
            .field("trace", &self.trace)
            .field("guard", &self.guard)
            .finish_non_exhaustive()
    }
}
