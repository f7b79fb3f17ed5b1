//! The project's speed goals.

use harness::Case;

use crate::library::Library;
use crate::machine::InstructionSet;
use crate::row::{Entry, Row};
use crate::suite::{self, Set, Suite};
use crate::summary::{Ratio, Summary};

/// A rival this much slower than the best cannot become the best by being measured again.
const OUT_OF_REACH: f64 = 1.3;

const fn ratio(title: &'static str, rival: fn(&Row, &Entry) -> bool) -> Ratio {
    Ratio { title, unpacked: false, rival }
}

pub const PEER: Ratio = ratio("÷ fastest peer", |_, entry| entry.library.is_peer());
pub const LIBXSMM: Ratio = ratio("÷ libxsmm", |_, entry| entry.library == Library::Libxsmm);
const UNPACKED: Ratio = Ratio { title: "unpacked ÷ fastest peer", unpacked: true, ..PEER };
const OWN_UNPACKED: Ratio = ratio("packed ÷ unpacked", |row, entry| {
    row.series.suite.packs() && entry.library == Library::Polyblas && !entry.is_packed()
});
const UNPACKED_PEER: Ratio = ratio("÷ unpacked peer", |row, entry| {
    matches!(row.series.suite, Suite::Packed | Suite::ConvBackward)
        && entry.library.is_peer()
        && !entry.is_packed()
});
const PACKED_PEER: Ratio = ratio("÷ packed peer", |row, entry| {
    row.series.suite == Suite::Packed && entry.library.is_peer() && entry.is_packed()
});
const OWN_EXACT: Ratio = ratio("fast ÷ exact", |row, entry| {
    row.series.suite == Suite::ConvFast && entry.library == Library::Polyblas && !entry.is_fast()
});
const BASELINE: Ratio = ratio("÷ baseline", |row, entry| {
    entry.library == Library::Baseline && entry.is_packed() == row.series.suite.packs()
});
const UNPACKED_BASELINE: Ratio = Ratio {
    title: "unpacked ÷ baseline",
    unpacked: true,
    rival: |_, entry| entry.library == Library::Baseline && !entry.is_packed(),
};
const BACKEND: Ratio = ratio("÷ best backend", |row, entry| {
    row.series.suite == Suite::Routes && entry.library != Library::Auto
});
const CEILING: Ratio = ratio("best ÷ ceiling", |_, entry| entry.library == Library::Ceiling);

/// Those that the report gives, wherever both sides ran.
pub const RATIOS: [Ratio; 11] = [
    PEER,
    LIBXSMM,
    UNPACKED,
    OWN_UNPACKED,
    UNPACKED_PEER,
    PACKED_PEER,
    OWN_EXACT,
    BASELINE,
    UNPACKED_BASELINE,
    BACKEND,
    CEILING,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Floor {
    NineInTen(f64),
    Each(f64),
}

/// What a ratio must reach on each series of the rows that the goal covers.
pub struct Goal {
    pub suite: Suite,
    set: Set,
    covers: fn(&Row) -> bool,
    pub ratio: Ratio,
    /// The least geometric mean with AVX2, and with AVX-512.
    means: [Option<f64>; 2],
    floor: Option<Floor>,
}

const fn seeded(suite: Suite, ratio: Ratio, means: [Option<f64>; 2]) -> Goal {
    Goal { suite, set: Set::Seeded, covers: |_| true, ratio, means, floor: None }
}

const fn over_peers(suite: Suite, covers: fn(&Row) -> bool, avx2: f64, avx512: f64) -> Goal {
    let floor = Some(Floor::NineInTen(0.9));
    Goal { covers, floor, ..seeded(suite, PEER, [Some(avx2), Some(avx512)]) }
}

const fn each(suite: Suite, set: Set, ratio: Ratio, least: f64) -> Goal {
    Goal { set, floor: Some(Floor::Each(least)), ..seeded(suite, ratio, [None; 2]) }
}

const fn no_slower_than_baseline(suite: Suite) -> Goal {
    seeded(suite, BASELINE, [Some(1.0); 2])
}

fn is(row: &Row, variant: &str, threads: usize) -> bool {
    (row.series.variant, row.series.threads) == (variant, threads)
}

/// Of a quantised product on one thread: whether it has one row, and the weights in a block.
fn quantised(row: &Row) -> Option<(bool, usize)> {
    match row.case {
        Case::Quantised(q) if row.series.threads == 1 => Some((q.m == 1, q.format.block().0)),
        _ => None,
    }
}

pub const GOALS: [Goal; 34] = [
    over_peers(Suite::Gemm, |row| is(row, "f32", 1), 1.10, 1.10),
    over_peers(Suite::Gemm, |row| is(row, "f32", 2), 1.20, 1.20),
    over_peers(Suite::Gemm, |row| is(row, "f64", 1), 1.15, 1.10),
    over_peers(Suite::Gemm, |row| is(row, "f64", 2), 1.35, 1.25),
    Goal {
        covers: |row| row.class == "tiny",
        ..seeded(Suite::Small, LIBXSMM, [Some(1.5), Some(0.8)])
    },
    seeded(Suite::Bf16, PEER, [Some(1.25), Some(1.0)]),
    seeded(Suite::Bf16, UNPACKED, [None, Some(1.0)]),
    each(Suite::Bf16, Set::Seeded, OWN_UNPACKED, 1.0),
    seeded(Suite::Half, PEER, [Some(1.15), Some(1.1)]),
    each(Suite::Half, Set::Seeded, OWN_UNPACKED, 1.0),
    over_peers(Suite::Pool, |row| row.series.variant == "nhwc", 1.15, 1.15),
    over_peers(Suite::Pool, |row| row.series.variant == "nchw", 2.2, 1.8),
    Goal {
        floor: Some(Floor::NineInTen(0.8)),
        ..over_peers(Suite::Conv, |row| is(row, "nhwc", 1), 0.95, 0.95)
    },
    Goal { covers: |row| is(row, "nchw", 1), ..seeded(Suite::Conv, PEER, [Some(1.0); 2]) },
    Goal { covers: |row| row.series.threads == 1, ..seeded(Suite::ConvFast, PEER, [Some(2.0); 2]) },
    Goal {
        covers: |row| row.series.threads == 1,
        ..each(Suite::ConvFast, Set::Seeded, OWN_EXACT, 1.0)
    },
    Goal {
        covers: |row| row.series.threads == 1,
        ..seeded(Suite::ConvBackward, PEER, [Some(0.9); 2])
    },
    Goal {
        covers: |row| quantised(row) == Some((false, 32)),
        ..seeded(Suite::Quantised, PEER, [Some(1.2), Some(1.7)])
    },
    Goal {
        covers: |row| quantised(row) == Some((false, 256)),
        ..seeded(Suite::Quantised, PEER, [Some(1.0), Some(1.3)])
    },
    Goal {
        covers: |row| matches!(quantised(row), Some((true, _))),
        ..seeded(Suite::Quantised, PEER, [Some(1.0); 2])
    },
    Goal {
        covers: |row| matches!(quantised(row), Some((true, _))),
        ..seeded(Suite::Quantised, CEILING, [Some(0.85); 2])
    },
    Goal { covers: |row| row.series.threads == 1, ..seeded(Suite::Rows, PEER, [Some(1.2); 2]) },
    Goal { floor: Some(Floor::NineInTen(0.8)), ..seeded(Suite::Routes, BACKEND, [Some(0.97); 2]) },
    no_slower_than_baseline(Suite::Gemm),
    no_slower_than_baseline(Suite::Bf16),
    no_slower_than_baseline(Suite::Half),
    no_slower_than_baseline(Suite::Pool),
    no_slower_than_baseline(Suite::Indices),
    no_slower_than_baseline(Suite::Backward),
    Goal { covers: |row| row.series.threads == 1, ..each(Suite::Gemm, Set::Named, CEILING, 0.92) },
    each(Suite::Packed, Set::Named, UNPACKED_PEER, 1.3),
    each(Suite::Packed, Set::Named, PACKED_PEER, 1.0),
    each(Suite::Level1, Set::Named, PEER, 1.0),
    Goal {
        covers: |row| matches!(row.case, Case::Vector(vector) if suite::is_large(vector)),
        ..each(Suite::Level1, Set::Named, CEILING, 0.9)
    },
];

impl Goal {
    pub fn covers(&self, row: &Row) -> bool {
        (row.series.suite, row.series.set) == (self.suite, self.set) && (self.covers)(row)
    }

    /// Each of its conditions with this instruction set, and whether it holds.
    pub fn conditions(&self, summary: &Summary, isa: InstructionSet) -> Vec<(String, bool)> {
        let [avx2, avx512] = self.means;
        let mean = match isa {
            InstructionSet::Avx2 => avx2,
            InstructionSet::Avx512 => avx512,
        };
        let mean = mean.map(|least| ("mean", least, summary.mean));
        let floor = self.floor.map(|floor| match floor {
            Floor::NineInTen(least) => ("9 in 10", least, summary.tenth),
            Floor::Each(least) => ("each", least, summary.worst.0),
        });
        let condition = |(what, least, found)| (format!("{what} ≥ {least}"), found >= least);
        mean.into_iter().chain(floor).map(condition).collect()
    }

    fn is_under_floor(&self, row: &Row) -> bool {
        let Some(Floor::NineInTen(least) | Floor::Each(least)) = self.floor else {
            return false;
        };
        self.covers(row) && self.ratio.of(row).is_some_and(|ratio| ratio < least)
    }
}

/// The entries to measure again because the row is under a floor: ours, and the rivals that could set the bar.
pub fn doubtful(row: &Row) -> Vec<usize> {
    let in_doubt = |entry: &Entry| {
        GOALS.iter().filter(|goal| goal.is_under_floor(row)).any(|Goal { ratio, .. }| {
            ratio.pair(row).is_some_and(|(ours, best)| {
                let is_close = entry.seconds <= best.seconds * OUT_OF_REACH;
                std::ptr::eq(entry, ours) || (ratio.rival)(row, entry) && is_close
            })
        })
    };
    (0..row.entries.len()).filter(|&slot| in_doubt(&row.entries[slot])).collect()
}

/// Gives every large product the run's highest FMA rate for its type and threads. A long
/// measurement of the ceiling meets more interruptions than a short one, and would lower the bar.
pub fn unify_fma_ceilings(rows: &mut [Row]) {
    let rate = |entry: &Entry| match entry.case {
        Case::Gemm(g) if entry.library == Library::Ceiling && entry.seconds.is_finite() => {
            Some(g.flops() / entry.seconds)
        }
        _ => None,
    };
    let rates: Vec<_> = rows
        .iter()
        .filter_map(|row| Some((row.series, row.entries.iter().find_map(rate)?)))
        .collect();
    for row in rows {
        let alike = rates.iter().filter(|(series, _)| *series == row.series);
        let highest = alike.fold(0.0, |highest, (_, rate)| rate.max(highest));
        for entry in &mut row.entries {
            if let Some(own) = rate(entry) {
                entry.seconds *= own / highest;
            }
        }
    }
}
