//! Ratios of speeds, and their summaries over groups of rows.

use crate::library::Library;
use crate::row::{Entry, Row};

/// The name of the class that holds every shape.
pub const ALL: &str = "all";

/// Our speed over that of the fastest rival in a row.
#[derive(Clone, Copy)]
pub struct Ratio {
    pub title: &'static str,
    /// In a suite with packed weights, ours is the unpacked entry. Other suites lack the ratio.
    pub unpacked: bool,
    pub rival: fn(&Row, &Entry) -> bool,
}

pub struct Summary<'a> {
    pub shapes: usize,
    /// The geometric mean.
    pub mean: f64,
    /// The tenth percentile: what nine shapes in ten reach.
    pub tenth: f64,
    pub worst: (f64, &'a Row),
}

impl Ratio {
    /// Our entry and the fastest rival's, if both ran.
    pub fn pair<'a>(&self, row: &'a Row) -> Option<(&'a Entry, &'a Entry)> {
        let packs = row.series.suite.packs();
        let ours = row.ours(packs && !self.unpacked).filter(|_| packs || !self.unpacked)?;
        Some((ours, row.fastest(|entry| (self.rival)(row, entry))?))
    }

    pub fn of(&self, row: &Row) -> Option<f64> {
        let (ours, rival) = self.pair(row)?;
        // A ceiling is the machine at its best, so it is set against our best.
        let is_ceiling = rival.library == Library::Ceiling;
        Some(rival.seconds / if is_ceiling { ours.best_seconds } else { ours.seconds })
    }

    pub fn summary<'a>(&self, rows: &[&'a Row]) -> Option<Summary<'a>> {
        let mut ratios: Vec<_> =
            rows.iter().filter_map(|&row| Some((self.of(row)?, row))).collect();
        ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
        Some(Summary {
            shapes: ratios.len(),
            mean: geometric_mean(ratios.iter().map(|(ratio, _)| *ratio))?,
            tenth: ratios[ratios.len() / 10].0,
            worst: ratios[0],
        })
    }
}

pub fn geometric_mean(ratios: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, logs) =
        ratios.fold((0, 0.0), |(count, logs), ratio| (count + 1, logs + ratio.ln()));
    (count > 0).then(|| (logs / f64::from(count)).exp())
}

/// The distinct items, in their first order.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

/// The rows of each key, in their first order.
pub fn group<'a, K: PartialEq>(
    rows: impl IntoIterator<Item = &'a Row>,
    key: impl Fn(&'a Row) -> K,
) -> Vec<Vec<&'a Row>> {
    let mut groups: Vec<Vec<&Row>> = Vec::new();
    for row in rows {
        match groups.iter_mut().find(|group| key(group[0]) == key(row)) {
            Some(group) => group.push(row),
            None => groups.push(vec![row]),
        }
    }
    groups
}

/// The rows of each class, and then [`ALL`] of them.
pub fn by_class<'a>(rows: &[&'a Row]) -> Vec<(&'a str, Vec<&'a Row>)> {
    let classes = group(rows.iter().copied(), |row| &row.class).into_iter();
    classes.map(|rows| (rows[0].class.as_str(), rows)).chain([(ALL, rows.to_vec())]).collect()
}
