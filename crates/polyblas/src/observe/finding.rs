//! What the guard reports.

use std::error::Error as _;
use std::fmt;

use polyblas_backend::{Call, Error, Stats};

use super::escape::Escaped;

/// Where a non-finite value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// It was in an input or a scalar: look earlier in the program.
    CameIn,
    /// The op made it of finite inputs.
    MadeHere,
}

/// An infinity or NaN that the [guard](crate::Guard) found. Get it from an error with [`NonFinite::of`].
#[derive(Clone, Debug, PartialEq)]
pub struct NonFinite {
    pub(super) call: Call,
    pub(super) backend: String,
    pub(super) label: Option<String>,
    pub(super) operand: &'static str,
    pub(super) origin: Origin,
    pub(super) shape: Vec<usize>,
    pub(super) stats: Stats,
}

impl NonFinite {
    /// The details of an [`ErrorKind::NonFinite`](crate::ErrorKind::NonFinite).
    pub fn of(error: &Error) -> Option<&Self> {
        error.source()?.downcast_ref()
    }

    /// The op, as it was called.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// The backend that ran it, or would have.
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// The [label](crate::Engine::labelled) of the engine handle that was called.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// What holds the value: an [operand](polyblas_backend::Operand::name), `alpha`, `beta`, the `value` of a fill, or
    /// the `result` of a dot.
    pub fn operand(&self) -> &str {
        self.operand
    }

    /// Whether the value came in or was made here.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// The counts of NaN, +inf and −inf in the operand, and a summary of its finite values.
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    /// The row-major index of the first such value.
    pub fn first_index(&self) -> usize {
        self.stats.first_non_finite.unwrap_or(0)
    }

    /// That index by axis: `[i]` in a vector, `[row, col]` or `[batch, row, col]` in a matrix, `[n, c, spatial...]` in
    /// pooling, and nothing for a scalar.
    pub fn first_position(&self) -> Vec<usize> {
        let (mut position, mut index) = (self.shape.clone(), self.first_index());
        for axis in position.iter_mut().rev() {
            (*axis, index) = (index % *axis, index / *axis);
        }
        position
    }
}

impl fmt::Display for NonFinite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (role, origin) = match self.origin {
            Origin::CameIn => ("input", "came in"),
            Origin::MadeHere => ("output", "made here"),
        };
        let (stats, operand) = (&self.stats, self.operand);
        let site = Site(self.label(), &self.call, &self.backend);
        write!(f, "{site}: {role} {operand} is not finite ({origin}): ")?;
        if self.shape.is_empty() {
            return f.write_str(match (stats.nan, stats.positive_infinity) {
                (0, 0) => "it is -inf",
                (0, _) => "it is +inf",
                _ => "it is NaN",
            });
        }
        write!(
            f,
            "{} NaN, {} +inf and {} -inf among {} values, the first at index {}",
            stats.nan,
            stats.positive_infinity,
            stats.negative_infinity,
            self.shape.iter().product::<usize>(),
            self.first_index()
        )?;
        if self.shape.len() > 1 {
            write!(f, " = {:?}", self.first_position())?;
        }
        Ok(())
    }
}

impl std::error::Error for NonFinite {}

/// A label, a call and its backend, as the guard's messages begin.
pub(super) struct Site<'a>(pub Option<&'a str>, pub &'a Call, pub &'a str);

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(label, call, backend) = self;
        if let Some(label) = label {
            write!(f, "{}: ", Escaped(label))?;
        }
        write!(f, "`{call}` on {backend}")
    }
}
