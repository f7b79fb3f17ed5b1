//! Statistics, by the textbook passes: range, mean, deviation.

use polyblas_backend::{Args, Element, FiniteStats, Kernel, Result, Stats, StatsOp};

use crate::{Loops, compensated_sum, elements, to_f64};

impl<T: Element> Kernel<StatsOp, T> for Loops {
    fn run(&self, args: Args<'_, StatsOp, T>) -> Result<Stats> {
        let x = args.x().host()?;
        let values = elements(x.layout()).map(|at| to_f64(x[at]));
        let mut stats = Stats::default();
        stats.nan = values.clone().filter(|value| value.is_nan()).count();
        stats.positive_infinity = values.clone().filter(|&value| value == f64::INFINITY).count();
        stats.negative_infinity =
            values.clone().filter(|&value| value == f64::NEG_INFINITY).count();
        stats.first_non_finite = values.clone().position(|value| !value.is_finite());
        stats.finite = summary(values.filter(|value| value.is_finite()));
        Ok(stats)
    }
}

fn summary(values: impl Iterator<Item = f64> + Clone) -> Option<FiniteStats> {
    let (min, max) = (values.clone().reduce(f64::min)?, values.clone().reduce(f64::max)?);
    let count = values.clone().count();
    // Dividing by a power of two near the largest value is exact, and keeps sums and squares in range.
    const EXPONENT_BITS: u64 = f64::INFINITY.to_bits();
    let scale =
        f64::from_bits(min.abs().max(max.abs()).to_bits() & EXPONENT_BITS).max(f64::MIN_POSITIVE);
    let scaled = values.map(|value| value / scale);
    let mean = compensated_sum(scaled.clone()) / count as f64;
    let variance = compensated_sum(scaled.map(|value| (value - mean).powi(2))) / count as f64;
    Some(FiniteStats::new(count, min, max, mean * scale, variance.sqrt() * scale))
}
