//! A worker's loop: it loads calls and times them.

use std::{collections::HashMap, env, fmt, hint::black_box, io, path::PathBuf, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Pod;

use crate::{Arena, Case, Operands, Regions, Reply, Request, heap::Meter};

/// Long enough to hide the clock, short enough that most batches escape interruption.
const BATCH_SECONDS: f64 = 250e-6;

/// A worker's command line: `LIBRARY THREADS ARENA [PATH]`.
pub struct Setup {
    /// Which of the worker's libraries to run.
    pub library: String,
    /// How many threads it may use.
    pub threads: usize,
    /// The shared object to load, for a worker that needs one.
    pub path: Option<PathBuf>,
    arena: PathBuf,
}

impl Setup {
    /// Reads this process's arguments.
    pub fn from_args() -> Result<Self> {
        let args: Vec<String> = env::args().collect();
        let [_, library, threads, arena, path @ ..] = &args[..] else {
            bail!("this program is started by `compare`, with LIBRARY THREADS ARENA [PATH]");
        };
        Ok(Self {
            library: library.clone(),
            threads: threads.parse().context("THREADS")?,
            path: path.first().map(PathBuf::from),
            arena: arena.into(),
        })
    }
}

/// The error with which `prepare` says that its library cannot run a case. The worker goes on.
#[derive(Debug)]
pub struct Declined(pub &'static str);

impl fmt::Display for Declined {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

impl std::error::Error for Declined {}

/// Makes one call a given number of times.
pub type Runner<'a> = Box<dyn FnMut(&mut Arena, &Regions, u64) -> Result<()> + 'a>;

/// A runner for `call`. Nothing of the call, not even its checks, can be hoisted out of the loop.
pub fn repeat<'a, T: Pod, B: Pod>(
    mut call: impl FnMut(&mut Operands<T, B>) -> Result<()> + 'a,
) -> Runner<'a> {
    Box::new(move |arena, regions, calls| {
        let mut operands = arena.operands(regions)?;
        (0..calls).try_for_each(|_| black_box(&mut call)(black_box(&mut operands)))
    })
}

struct Loaded<'a> {
    runner: Runner<'a>,
    regions: Regions,
    best_seconds: f64,
}

impl Loaded<'_> {
    /// Times one batch, and gives the seconds of a call.
    fn batch(&mut self, arena: &mut Arena, meter: &mut Meter) -> Result<f64> {
        let calls = (BATCH_SECONDS / self.best_seconds.max(1e-9)).max(1.0) as u64;
        let start = Instant::now();
        meter.watch(calls, || (self.runner)(arena, &self.regions, calls))?;
        let seconds = start.elapsed().as_secs_f64() / calls as f64;
        self.best_seconds = self.best_seconds.min(seconds);
        Ok(seconds)
    }
}

/// Answers requests until standard input ends. `prepare` does the work that is not to be timed.
pub fn serve<'a>(
    setup: &Setup,
    version: String,
    mut prepare: impl FnMut(Case, &mut Arena, &Regions) -> Result<Runner<'a>>,
) -> Result<()> {
    // SAFETY: operands are borrowed only while a request is answered.
    let mut arena = unsafe { Arena::open(&setup.arena) }?;
    let mut slots = HashMap::new();
    let mut meter = Meter::default();
    let send = |reply| serde_json::to_string(&reply).map(|line| println!("{line}"));
    send(Reply::Ready(version))?;
    for line in io::stdin().lines() {
        let seconds = match serde_json::from_str(&line?)? {
            Request::Load { slot, case, regions } => {
                let bytes = regions.0.each_ref().map(|region| region.len());
                ensure!(bytes == case.operand_bytes(), "{regions:?} do not fit {case:?}");
                let runner = match prepare(case, &mut arena, &regions) {
                    Ok(runner) => runner,
                    Err(error) => {
                        send(Reply::Declined(error.downcast::<Declined>()?.to_string()))?;
                        continue;
                    }
                };
                let mut loaded = Loaded { runner, regions, best_seconds: f64::INFINITY };
                let seconds = loaded.batch(&mut arena, &mut meter)?;
                slots.insert(slot, loaded);
                seconds
            }
            Request::Time { slot, seconds } => {
                let loaded = slots.get_mut(&slot).context("nothing is loaded in this slot")?;
                let start = Instant::now();
                let mut best = loaded.batch(&mut arena, &mut meter)?;
                while start.elapsed().as_secs_f64() < seconds {
                    best = best.min(loaded.batch(&mut arena, &mut meter)?);
                }
                best
            }
        };
        send(Reply::Done { seconds, heap: meter.usage })?;
    }
    Ok(())
}
