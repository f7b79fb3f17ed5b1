//! Which of a log's calls are replayed, and what share of its recorded time they are.

use serde::Serialize;

use crate::limits::operations;
use crate::logs::{Group, Occurrences, Tally};
use crate::output::{Output, counted, printable, units};

/// The operations a second that rank a call which the log has not timed.
const ASSUMED_RATE: f64 = 50e9;

/// The `count` costliest groups and all with an unfinished call, in the log's order, and then the others.
pub fn choose(groups: &[Group], count: usize) -> (Vec<&Group>, Vec<&Group>) {
    let cost = |group: &Group| {
        let estimate = || operations(&group.call) as f64 / ASSUMED_RATE;
        group.logged.mean_seconds().unwrap_or_else(estimate) * group.logged.calls as f64
    };
    let mut ranked: Vec<(f64, usize)> = groups.iter().map(cost).zip(0..).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut is_chosen: Vec<bool> = groups.iter().map(|group| group.unfinished > 0).collect();
    for &(_, at) in ranked.iter().take(count) {
        is_chosen[at] = true;
    }
    let mut is_chosen = is_chosen.into_iter();
    groups.iter().partition(|_| is_chosen.next() == Some(true))
}

/// Some calls, with their time in the log and its share of all the log's time.
#[derive(Serialize)]
pub struct Portion {
    pub calls: u64,
    pub seconds: Option<f64>,
    share: Option<f64>,
}

#[derive(Serialize)]
struct Routine {
    routine: String,
    #[serde(flatten)]
    portion: Portion,
}

/// All of a log's calls, by what became of them.
#[derive(Serialize)]
pub struct Coverage {
    pub calls: u64,
    pub seconds: Option<f64>,
    pub untimed_calls: u64,
    pub replayed: Portion,
    /// What a long log leaves out, by op.
    cheaper: Vec<Routine>,
    skipped: Vec<Routine>,
}

impl Coverage {
    pub fn new(tally: &Tally, chosen: &[&Group], cheaper: &[&Group]) -> Self {
        let replayed: Occurrences = chosen.iter().map(|group| group.logged).sum();
        let of_op = |&name| {
            let groups = cheaper.iter().filter(|group| group.call.op().name() == name);
            (name, groups.map(|group| group.logged).sum::<Occurrences>())
        };
        let mut cheaper: Vec<_> = polyblas::backend::Op::NAMES.iter().map(of_op).collect();
        cheaper.retain(|(_, logged)| logged.calls > 0);
        let skipped = tally.skipped.costliest_first();
        let rest = cheaper.iter().chain(&skipped).map(|(_, logged)| *logged);
        let all: Occurrences = rest.chain([replayed]).sum();

        let portion = |logged: Occurrences| {
            let seconds = logged.total_seconds();
            let whole = all.total_seconds().filter(|&whole| whole > 0.0);
            let share = seconds.zip(whole).map(|(part, whole)| part / whole);
            Portion { calls: logged.calls, seconds, share }
        };
        let routine = |(name, logged): (&str, _)| Routine {
            routine: name.to_owned(),
            portion: portion(logged),
        };
        Self {
            calls: all.calls,
            seconds: all.total_seconds(),
            untimed_calls: all.untimed_calls(),
            replayed: portion(replayed),
            cheaper: cheaper.into_iter().map(routine).collect(),
            skipped: skipped.into_iter().map(routine).collect(),
        }
    }

    /// `cheaper` is the number of distinct calls that were not run.
    pub fn show(&self, cheaper: usize, out: &mut Output) {
        let mut lines = Vec::new();
        if let Some(whole) = self.seconds.filter(|&whole| whole > 0.0) {
            let part = self.replayed.seconds.unwrap_or(0.0);
            let share = units::percent(part / whole);
            let [part, whole] = [part, whole].map(units::seconds);
            lines.push(format!("{share} of the log's recorded time: {part} of {whole}"));
            if self.untimed_calls > 0 {
                let calls = counted(self.untimed_calls, "call");
                lines.push(format!("That leaves out {calls} with no time in the log"));
            }
        }
        if cheaper > 0 {
            let calls = counted(cheaper as u64, "cheaper distinct call");
            let ops: Vec<String> = self.cheaper.iter().map(Routine::line).collect();
            lines.push(format!(
                "Not run are {calls}, which a larger --costliest takes in. {}",
                ops.join("; ")
            ));
        }
        out.notes("Replayed", &lines);
        out.notes("Skipped", &self.skipped.iter().map(Routine::line).collect::<Vec<_>>());
    }
}

impl Routine {
    fn line(&self) -> String {
        let Portion { calls, seconds, share } = self.portion;
        let time = seconds.map(|time| format!(", {} in the log", units::seconds(time)));
        let share = share.map(|share| format!(" ({})", units::percent(share)));
        let [time, share] = [time, share].map(Option::unwrap_or_default);
        format!("{}: {}{time}{share}", printable(&self.routine), counted(calls, "call"))
    }
}
