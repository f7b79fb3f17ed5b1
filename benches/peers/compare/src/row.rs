//! A piece of work, the libraries' ways to do it, and their times.

use std::fmt;

use harness::{Case, Conv, Gemm, HeapUse, Quantised};

use crate::estimate::{Sample, typical_seconds};
use crate::library::Library;
use crate::suite::{Set, Suite};

/// One call this long tells a peer's speed.
const SURE_CALL_SECONDS: f64 = 0.05;

/// What the rows have in common whose ratios are averaged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Series {
    pub suite: Suite,
    pub set: Set,
    /// The type of B or of the vectors, or the layout and the gradient.
    pub variant: &'static str,
    pub threads: usize,
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.threads == 1 { "" } else { "s" };
        write!(formatter, "{}, {} thread{plural}", self.variant, self.threads)
    }
}

/// One library's way to do a row's work.
#[derive(Clone, Debug)]
pub struct Entry {
    pub library: Library,
    /// The row's case, or another form of it on the same operands.
    pub case: Case,
    /// Why it was not run.
    pub declined: Option<String>,
    pub samples: Vec<Sample>,
    /// The time of a call, as the tables show it. Infinite, if there was none.
    pub seconds: f64,
    /// The shortest time of a call.
    pub best_seconds: f64,
    pub heap: HeapUse,
}

impl Entry {
    pub fn new(library: Library, case: Case) -> Self {
        Self {
            library,
            case,
            declined: None,
            samples: Vec::new(),
            seconds: f64::INFINITY,
            best_seconds: f64::INFINITY,
            heap: HeapUse::default(),
        }
    }

    pub fn is_packed(&self) -> bool {
        matches!(
            self.case,
            Case::Gemm(Gemm { packed: true, .. })
                | Case::Conv(Conv { packed: true, .. })
                | Case::Quantised(Quantised { packed: true, .. })
        )
    }

    pub fn is_fast(&self) -> bool {
        matches!(self.case, Case::Conv(Conv { fast: true, .. }))
    }

    /// The heading of its column.
    pub fn label(&self) -> String {
        let packed = if self.is_packed() { " packed" } else { "" };
        self.library.name() + packed + if self.is_fast() { " fast" } else { "" }
    }
}

/// One piece of work, whose entries share its operands and are timed in turn.
#[derive(Clone, Debug)]
pub struct Row {
    pub series: Series,
    pub class: String,
    pub name: String,
    pub case: Case,
    pub entries: Vec<Entry>,
}

impl Row {
    /// The places of the entries that have not declined.
    pub fn runnable(&self) -> Vec<usize> {
        (0..self.entries.len()).filter(|&slot| self.entries[slot].declined.is_none()).collect()
    }

    /// Whether a peer is so far behind another that more rounds would not make it the fastest.
    /// The margin narrows with each round, but never below what the machine's pace can change by.
    pub fn is_outpaced(&self, slot: usize, rounds: usize) -> bool {
        let entry = &self.entries[slot];
        let margin = (1.0 + 1.5 / rounds as f64).max(1.4);
        let outpaces = |other: &Entry| {
            other.library.is_peer()
                && other.is_packed() == entry.is_packed()
                && other.best_seconds * margin < entry.best_seconds
        };
        // One interruption can spoil a turn of short calls, so these get a second.
        let is_known = rounds >= 2 || entry.best_seconds > SURE_CALL_SECONDS;
        entry.library.is_peer() && is_known && self.entries.iter().any(outpaces)
    }

    /// Sets the entries' times from their samples. A ceiling is a limit, so its time is always its best.
    pub fn estimate(&mut self, best_times: bool) {
        let is_fitted = |entry: &Entry| !best_times && entry.library != Library::Ceiling;
        let samples: Vec<_> = self
            .entries
            .iter()
            .map(|entry| if is_fitted(entry) { &entry.samples[..] } else { &[] })
            .collect();
        for (typical, entry) in typical_seconds(&samples).into_iter().zip(&mut self.entries) {
            entry.seconds = if is_fitted(entry) { typical } else { entry.best_seconds };
        }
    }

    /// The fastest of the entries that ran and that `wanted` accepts.
    pub fn fastest(&self, wanted: impl Fn(&Entry) -> bool) -> Option<&Entry> {
        let timed = self.entries.iter().filter(|entry| entry.seconds.is_finite() && wanted(entry));
        timed.min_by(|a, b| a.seconds.total_cmp(&b.seconds))
    }

    /// polyblas's entry with weights that are packed, or not.
    pub fn ours(&self, packed: bool) -> Option<&Entry> {
        let ours =
            if self.series.suite == Suite::Routes { Library::Auto } else { Library::Polyblas };
        let fast = self.series.suite == Suite::ConvFast;
        self.fastest(|entry| {
            (entry.library, entry.is_packed(), entry.is_fast()) == (ours, packed, fast)
        })
    }
}
