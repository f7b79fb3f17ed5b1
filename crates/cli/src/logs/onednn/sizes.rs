//! A problem written as `mb1ic256_ih75oh38`.

use crate::logs::record::{Fault, integer};
use crate::output::quoted;

/// The sizes that have not been taken yet.
pub struct Sizes<'a> {
    problem: &'a str,
    pairs: Vec<(&'a str, &'a str)>,
}

impl<'a> Sizes<'a> {
    pub fn new(problem: &'a str) -> Self {
        let (mut pairs, mut rest) = (Vec::new(), problem);
        while !rest.is_empty() {
            let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_';
            let (key, after) = rest.split_at(rest.find(|c| !is_letter(c)).unwrap_or(rest.len()));
            let (value, after) = after.split_at(after.find(is_letter).unwrap_or(after.len()));
            pairs.push((key.trim_start_matches('_'), value));
            rest = after;
        }
        Self { problem, pairs }
    }

    pub fn optional(&mut self, key: &str) -> Result<Option<usize>, Fault> {
        let at = self.pairs.iter().position(|(known, _)| *known == key);
        at.map(|at| integer(key, self.pairs.remove(at).1)).transpose()
    }

    pub fn required(&mut self, key: &str) -> Result<usize, Fault> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn missing(&self, key: &str) -> Fault {
        Fault::malformed(format!("the problem {} has no size `{key}`", quoted(self.problem)))
    }

    /// Refuses a size that was not taken: the call without it would be another one.
    pub fn finish(self) -> Result<(), Fault> {
        match self.pairs.first() {
            Some((key, _)) => Err(Fault::malformed(format!(
                "the problem {} has an unexpected size {}",
                quoted(self.problem),
                quoted(key)
            ))),
            None => Ok(()),
        }
    }
}
