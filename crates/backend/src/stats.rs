//! What the stats op returns.

/// Counts of the non-finite values of an operand, and a summary of the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// How many values are NaN.
    pub nan: usize,
    /// How many values are +inf.
    pub positive_infinity: usize,
    /// How many values are −inf.
    pub negative_infinity: usize,
    /// The row-major index of the first value that is not finite.
    pub first_non_finite: Option<usize>,
    /// The finite values, if there are any.
    pub finite: Option<FiniteStats>,
}

/// A summary of one or more finite values. Every figure in it is finite.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct FiniteStats {
    /// How many there are.
    pub count: usize,
    /// The lowest.
    pub min: f64,
    /// The highest.
    pub max: f64,
    /// Their mean.
    pub mean: f64,
    /// Their population standard deviation.
    pub deviation: f64,
}

impl Stats {
    /// The statistics of one value.
    pub fn of(value: f64) -> Self {
        if value.is_finite() {
            return FiniteStats::new(1, value, value, value, 0.0).into();
        }
        Self {
            nan: value.is_nan().into(),
            positive_infinity: (value == f64::INFINITY).into(),
            negative_infinity: (value == f64::NEG_INFINITY).into(),
            first_non_finite: Some(0),
            finite: None,
        }
    }

    /// How many values are not finite.
    pub fn non_finite(&self) -> usize {
        self.nan + self.positive_infinity + self.negative_infinity
    }

    /// How many values there are in all.
    pub fn count(&self) -> usize {
        self.non_finite() + self.finite.map_or(0, |finite| finite.count)
    }

    /// The statistics of these values followed by those of `next`.
    #[must_use]
    pub fn followed_by(self, next: Self) -> Self {
        let first_in_next = next.first_non_finite.map(|index| index + self.count());
        Self {
            nan: self.nan + next.nan,
            positive_infinity: self.positive_infinity + next.positive_infinity,
            negative_infinity: self.negative_infinity + next.negative_infinity,
            first_non_finite: self.first_non_finite.or(first_in_next),
            finite: match (self.finite, next.finite) {
                (Some(left), Some(right)) => Some(left.merge(right)),
                (left, right) => left.or(right),
            },
        }
    }
}

impl From<FiniteStats> for Stats {
    fn from(finite: FiniteStats) -> Self {
        Self { finite: Some(finite), ..Self::default() }
    }
}

impl FiniteStats {
    /// A summary. The mean and deviation are clamped to what `min` and `max` allow, which undoes an overflow in their
    /// last rounding.
    pub fn new(count: usize, min: f64, max: f64, mean: f64, deviation: f64) -> Self {
        // Comparisons, not `clamp` or `min`: a kernel's NaN must show, and must not panic.
        let at_most = |value: f64, limit: f64| if value > limit { limit } else { value };
        let mean = at_most(if mean < min { min } else { mean }, max);
        let deviation = at_most(deviation, (max - min).min(f64::MAX));
        Self { count, min, max, mean, deviation }
    }

    /// Pools two summaries. No square is formed, so values near `f64::MAX` or zero keep their deviation.
    fn merge(self, other: Self) -> Self {
        let count = self.count + other.count;
        let share = self.count as f64 / count as f64;
        let other_share = other.count as f64 / count as f64;
        let scale = if (other.mean - self.mean).is_finite() { 1.0 } else { 2.0 };
        let gap = other.mean / scale - self.mean / scale;
        let mean = (self.mean / scale + gap * other_share) * scale;
        let within = (self.deviation * share.sqrt()).hypot(other.deviation * other_share.sqrt());
        let between = gap * (share * other_share).sqrt() * scale;
        let (min, max) = (self.min.min(other.min), self.max.max(other.max));
        Self::new(count, min, max, mean, within.hypot(between))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: &[f64]) -> Stats {
        values.iter().map(|&value| Stats::of(value)).fold(Stats::default(), Stats::followed_by)
    }

    #[test]
    fn merging_counts_and_finds_the_first_non_finite_value() {
        let stats = of(&[2.0, 4.0, f64::NEG_INFINITY, f64::NAN, 6.0, f64::NAN]);
        assert_eq!((stats.nan, stats.positive_infinity, stats.negative_infinity), (2, 0, 1));
        assert_eq!(stats.first_non_finite, Some(2));
        let finite = stats.finite.unwrap();
        assert_eq!((finite.count, finite.min, finite.max, finite.mean), (3, 2.0, 6.0, 4.0));
        assert!((finite.deviation - (8.0f64 / 3.0).sqrt()).abs() < 1e-15);
    }

    #[test]
    fn extreme_values_keep_their_deviation() {
        for size in [f64::MAX, 1e-300] {
            let finite = of(&[size, -size]).finite.unwrap();
            assert_eq!((finite.mean, finite.deviation), (0.0, size));
        }
    }
}
