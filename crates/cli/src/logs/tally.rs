//! Sums up records, in memory that follows the distinct calls.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use polyblas::Call;
use polyblas_conformance::Workload;

use super::record::Record;

/// A number of calls, and the time that the log recorded for them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Occurrences {
    pub calls: u64,
    timed_calls: u64,
    seconds: f64,
}

impl Occurrences {
    /// No call takes 30 years, and sums of less stay finite.
    const MAX_SECONDS: f64 = 1e9;

    fn add(&mut self, calls: u64, seconds: Option<f64>) {
        self.calls = self.calls.saturating_add(calls);
        if let Some(seconds) = seconds.filter(|&seconds| seconds < Self::MAX_SECONDS) {
            self.timed_calls = self.timed_calls.saturating_add(calls);
            self.seconds += seconds;
        }
    }

    pub fn untimed_calls(&self) -> u64 {
        self.calls - self.timed_calls
    }

    /// The mean time of one call.
    pub fn mean_seconds(&self) -> Option<f64> {
        (self.timed_calls > 0).then(|| self.seconds / self.timed_calls as f64)
    }

    pub fn total_seconds(&self) -> Option<f64> {
        (self.timed_calls > 0).then_some(self.seconds)
    }
}

impl std::iter::Sum for Occurrences {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            calls: sum.calls.saturating_add(part.calls),
            timed_calls: sum.timed_calls.saturating_add(part.timed_calls),
            seconds: sum.seconds + part.seconds,
        })
    }
}

/// Calls that are equal but for scalars other than 0 and 1.
pub struct Group {
    /// The first of them.
    pub call: Call,
    pub first_line: u64,
    pub logged: Occurrences,
    /// How many of them began and never finished.
    pub unfinished: u64,
}

/// Occurrences by name, in the order in which the names came. Past a number of names, new ones are lumped together.
#[derive(Default)]
pub struct ByName(pub Vec<(String, Occurrences)>);

impl ByName {
    const MAX_NAMES: usize = 200;
    const MAX_NAME_LEN: usize = 200;

    fn add(&mut self, name: &str, seconds: Option<f64>) {
        let position = |name: &str| self.0.iter().position(|(known, _)| known == name);
        let is_full = self.0.len() >= Self::MAX_NAMES;
        let name = match name.len() > Self::MAX_NAME_LEN || is_full && position(name).is_none() {
            true => "others",
            false => name,
        };
        let at = position(name).unwrap_or(self.0.len());
        if at == self.0.len() {
            self.0.push((name.to_owned(), Occurrences::default()));
        }
        self.0[at].1.add(1, seconds);
    }

    pub fn costliest_first(&self) -> Vec<(&str, Occurrences)> {
        let mut all: Vec<_> =
            self.0.iter().map(|(name, logged)| (name.as_str(), *logged)).collect();
        all.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
        all
    }
}

#[derive(Default)]
pub struct Tally {
    pub groups: Vec<Group>,
    pub skipped: ByName,
    pub notes: ByName,
    pub threads: Option<RangeInclusive<u32>>,
    /// A call is large, and a table has many empty slots.
    positions: HashMap<Box<Call>, usize>,
}

impl Tally {
    pub fn add(&mut self, record: Record, line: u64) {
        if let Some(routine) = &record.skipped {
            self.skipped.add(routine, record.seconds);
            return;
        }
        for note in &record.notes {
            self.notes.add(note, None);
        }
        self.add_threads(record.threads.unwrap_or(0));
        // The groups of a batch have one time between them, which they share by their arithmetic.
        let weight = |call: &Call| Workload::arithmetic(call).max(1) as f64;
        let total_weight: Option<f64> = (record.parts.len() > 1)
            .then(|| record.parts.iter().map(|part| weight(&part.call)).sum());
        for part in record.parts {
            let share = total_weight.map_or(1.0, |total| weight(&part.call) / total);
            let seconds = record.seconds.map(|seconds| seconds * share);
            self.group(part.call, line).logged.add(part.times, seconds);
        }
    }

    pub fn add_unfinished(&mut self, call: Call, line: u64) {
        let group = self.group(call, line);
        group.logged.add(1, None);
        group.unfinished += 1;
    }

    pub fn add_threads(&mut self, count: u32) {
        if count > 0 {
            let known = self.threads.take().unwrap_or(count..=count);
            self.threads = Some(count.min(*known.start())..=count.max(*known.end()));
        }
    }

    fn group(&mut self, call: Call, line: u64) -> &mut Group {
        let class = |scalar: f64| match scalar {
            0.0 => 0.0,
            1.0 => 1.0,
            _ => 2.0,
        };
        let key = (call.clone()).with_alpha(class(call.alpha())).with_beta(class(call.beta()));
        let at = *self.positions.entry(Box::new(key)).or_insert(self.groups.len());
        if at == self.groups.len() {
            self.groups.push(Group {
                call,
                first_line: line,
                logged: Occurrences::default(),
                unfinished: 0,
            });
        } else if self.groups[at].call != call {
            self.notes.add(
                "Calls that differ only in scalars other than 0 and 1 are replayed with those of the first",
                None,
            );
        }
        &mut self.groups[at]
    }
}
