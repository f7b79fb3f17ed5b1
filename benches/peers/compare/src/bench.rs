//! Measures rows: lays out their operands, checks each entry's result, then times the entries in turn.

use std::collections::{HashMap, hash_map};
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, FromRawFd};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use harness::{Arena, Case, Regions, Reply, Request};

use crate::estimate::Sample;
use crate::library::{Library, Locations};
use crate::oracle::{self, Oracle};
use crate::process::{Ended, Worker};
use crate::row::{Entry, Row};
use crate::suite::Set;

const PAGE: usize = 4096;
/// Operands start this far apart within a page, or their loads and stores would alias in the L1 cache.
const STAGGER: usize = 17 * 64;

/// Beside a call this long, cold caches and sleeping threads do not matter.
const LONG_CALL_SECONDS: f64 = 0.02;

/// A packed copy of the weights belongs to one library, and takes some ten calls to settle in the L3 cache, where the
/// others keep each other's weights warm. So in suites that pack, a turn lasts for this many calls, within a limit.
const SETTLING_CALLS: f64 = 16.0;
const MOST_SETTLING_SLICES: f64 = 6.0;

/// How long each entry is timed.
#[derive(Clone, Copy)]
pub struct Effort {
    /// By default, the named shapes get fewer: the seeded ones decide most goals.
    pub rounds: Option<NonZeroUsize>,
    /// Seconds of each round, which makes at least one call.
    pub slice: f64,
    /// Report each entry's best time, not its typical one.
    pub best_times: bool,
}

impl Effort {
    pub fn rounds(self, set: Set) -> usize {
        self.rounds.map_or(if set == Set::Seeded { 7 } else { 5 }, NonZeroUsize::get)
    }

    /// The seconds of a turn at calls of this length.
    fn turn(self, call: f64, settles: bool) -> f64 {
        // Time for two calls, so that one finds warm caches and waking threads.
        let warm = self.slice.max(LONG_CALL_SECONDS.min(1.5 * call));
        let settled = (SETTLING_CALLS * call).min(MOST_SETTLING_SLICES * self.slice);
        if settles { warm.max(settled) } else { warm }
    }
}

pub struct Bench<'a> {
    locations: &'a Locations,
    file: File,
    arena: Arena,
    misalign: usize,
    order: Rng,
    workers: HashMap<(Library, usize), Worker>,
    /// What the arena holds now. The next row often differs only in its threads.
    held: Option<(Case, Box<dyn Oracle>)>,
}

impl<'a> Bench<'a> {
    /// Makes room for any of `rows`. Operands start `misalign` bytes into a cache line.
    pub fn new(locations: &'a Locations, rows: &[Row], misalign: usize) -> Result<Self> {
        let ends = rows.iter().map(|row| regions(row.case, misalign).0[3].end);
        let bytes = ends.max().unwrap_or(PAGE);
        let file = anonymous_file(bytes)?;
        // SAFETY: workers run only inside `Worker::ask`, when this process holds no operands.
        let arena = unsafe { Arena::open(path_of(&file).as_ref()) }?;
        Ok(Self {
            locations,
            file,
            arena,
            misalign,
            workers: HashMap::new(),
            held: None,
            order: Rng::with_seed(0),
        })
    }

    /// Adds samples to the entries at `slots`, and updates the row's times.
    pub fn measure(&mut self, row: &mut Row, mut slots: Vec<usize>, effort: Effort) -> Result<()> {
        let regions = regions(row.case, self.misalign);
        let oracle = match self.held.take() {
            Some((case, oracle)) if case == row.case => oracle,
            _ => oracle::prepare(row.case, &mut self.arena, &regions)?,
        };
        let latest = row.entries.iter().filter_map(|entry| entry.samples.last());
        let first_round = latest.map(|sample| sample.round + 1).max().unwrap_or(0);
        let rounds = effort.rounds(row.series.set);
        let allowance = effort.slice * (rounds * slots.len()) as f64;
        let mut spent = 0.0;
        for round in 0..=rounds {
            // What ran just before a turn changes its time, so no library keeps its place.
            self.order.shuffle(&mut slots);
            let start = Instant::now();
            for &slot in &slots {
                let entry = &mut row.entries[slot];
                let seconds = if round == 0 {
                    let load = Request::Load { slot, case: entry.case, regions: regions.clone() };
                    self.load(entry, row.series.threads, &load, &*oracle, &regions)
                } else {
                    let seconds = effort.turn(entry.best_seconds, row.series.suite.packs());
                    self.ask(entry, row.series.threads, &Request::Time { slot, seconds })
                }
                .with_context(|| {
                    format!("{} on {}, {}: {:?}", entry.label(), row.name, row.series, entry.case)
                })?;
                if let Some(seconds) =
                    seconds.filter(|&s| round > 0 || s > 10.0 * LONG_CALL_SECONDS)
                {
                    entry.samples.push(Sample { round: first_round + round, seconds });
                }
            }
            slots.retain(|&slot| row.entries[slot].declined.is_none());
            if round == 0 {
                continue;
            }
            // Long calls get fewer rounds.
            spent += start.elapsed().as_secs_f64();
            if round >= 3 && spent > 4.0 * allowance || round >= 2 && spent > 10.0 * allowance {
                break;
            }
            slots.retain(|&slot| !row.is_outpaced(slot, round));
        }
        self.held = Some((row.case, oracle));
        row.estimate(effort.best_times);
        Ok(())
    }

    fn load(
        &mut self,
        entry: &mut Entry,
        threads: usize,
        request: &Request,
        oracle: &dyn Oracle,
        regions: &Regions,
    ) -> Result<Option<f64>> {
        oracle.reset(&mut self.arena, regions)?;
        let seconds = match self.ask(entry, threads, request) {
            // A build from before an op cannot read its case, and exits.
            Err(error) if entry.library == Library::Baseline && error.is::<Ended>() => {
                self.workers.remove(&(entry.library, threads));
                entry.declined = Some(error.to_string());
                None
            }
            seconds => seconds?,
        };
        if seconds.is_some() && entry.library != Library::Ceiling {
            oracle.check(&mut self.arena, regions).context("wrong result")?;
        }
        Ok(seconds)
    }

    /// Gives the seconds of one call, or nothing if the library declines.
    fn ask(&mut self, entry: &mut Entry, threads: usize, request: &Request) -> Result<Option<f64>> {
        let worker = match self.workers.entry((entry.library, threads)) {
            hash_map::Entry::Occupied(running) => running.into_mut(),
            hash_map::Entry::Vacant(place) => place.insert(Worker::start(
                self.locations.command(entry.library, threads, &path_of(&self.file))?,
                threads,
            )?),
        };
        let (seconds, mut heap) = match worker.ask(request)? {
            Reply::Done { seconds, heap } => (seconds, heap),
            Reply::Declined(reason) => {
                entry.declined = Some(reason);
                return Ok(None);
            }
            Reply::Ready(_) => bail!("the worker began again"),
        };
        // A helper thread may make its buffer late. One that is made for each call shows in every turn.
        if !entry.samples.is_empty() {
            heap.per_call = heap.per_call.min(entry.heap.per_call);
        }
        (entry.best_seconds, entry.heap) = (entry.best_seconds.min(seconds), heap);
        Ok(Some(seconds))
    }

    /// What the library said of itself, if it ran.
    pub fn version(&self, library: Library) -> Option<&str> {
        let (_, worker) = self.workers.iter().find(|((running, _), _)| *running == library)?;
        Some(&worker.version)
    }
}

/// Where the operands of a case lie.
pub fn regions(case: Case, misalign: usize) -> Regions {
    let bytes = case.operand_bytes();
    let mut end = 0usize;
    Regions(std::array::from_fn(|operand| {
        let start = end.next_multiple_of(PAGE) + operand * STAGGER + misalign;
        end = start + bytes[operand];
        start..end
    }))
}

/// A file in memory, which child processes inherit.
pub fn anonymous_file(bytes: usize) -> Result<File> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"operands".as_ptr(), 0) };
    ensure!(descriptor >= 0, "cannot make shared memory: {}", io::Error::last_os_error());
    // SAFETY: the descriptor is open, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(bytes as u64)?;
    Ok(file)
}

pub fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
