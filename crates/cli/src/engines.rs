//! The engines that the command line asks for.

use polyblas::backend::{Backend, Memory};
use polyblas::{Call, Engine, EngineBuilder, Explanation};

use crate::args::EngineOptions;
use crate::failure::Failure;

const AUTO: &str = "auto";
const REFERENCE: &str = "reference";

/// Whether the reference is among the backends when the user has listed none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reference {
    Always,
    /// It is too slow to be a contender, unless there is no other.
    IfAlone,
}

impl EngineOptions {
    /// A builder with these options, and the environment's for the rest.
    pub fn builder(&self) -> EngineBuilder {
        let mut builder = Engine::builder().with_env();
        if let Some(names) = &self.backends {
            builder = builder.backends(names.iter().map(|name| name.trim()));
        }
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        builder
    }

    /// What there is to compare: each listed backend, or with no list each that loads.
    pub fn each(
        &self,
        builder: &EngineBuilder,
        reference: Reference,
    ) -> Result<Vec<Contender>, Failure> {
        let variable =
            std::env::var("POLYBLAS_BACKENDS").ok().filter(|list| !list.trim().is_empty());
        let list = self.backends.as_ref().map(|names| names.join(",")).or(variable);
        let listed: Vec<&str> =
            list.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
        let backends: Vec<&str> = listed.iter().copied().filter(|&name| name != AUTO).collect();
        // Building one engine of them all checks the list, and finds what loads.
        let all = match listed.len() - backends.len() {
            2.. => return Err(Failure::input("auto is listed twice")),
            1 if !backends.is_empty() => builder.clone().backends(backends),
            _ => builder.clone(),
        };
        let loaded = all.routes("").build()?;
        let mut names = listed;
        if names.is_empty() {
            names.extend(loaded.backends().map(Backend::name));
            if reference == Reference::IfAlone && names.len() > 1 {
                names.retain(|&name| name != REFERENCE);
            }
        }
        names.into_iter().map(|name| Contender::new(builder, name)).collect()
    }
}

/// One backend, which falls back to the reference; or `auto`, the default among all of them.
pub struct Contender {
    pub name: String,
    pub engine: Engine,
}

impl Contender {
    pub fn new(builder: &EngineBuilder, name: &str) -> Result<Self, Failure> {
        Ok(Self { name: name.to_owned(), engine: builder.clone().backends([name]).build()? })
    }

    /// The backend that it stands for, unless it is `auto`.
    pub fn backend(&self) -> Option<&dyn Backend> {
        self.engine.backends().find(|backend| backend.name() == self.name)
    }

    /// Where its operands are. Those of `auto` are the host's, since only there does the default choose.
    pub fn memory(&self) -> Option<&dyn Memory> {
        self.backend()?.memory()
    }

    pub fn route(&self, call: &Call) -> Explanation {
        self.engine.explain_in(call, self.memory().map(Memory::id))
    }
}
