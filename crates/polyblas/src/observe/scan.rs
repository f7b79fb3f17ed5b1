//! The statistics of an operand, taken where it is. Scans go straight to a backend, so they are neither routed, counted
//! nor traced.

use std::sync::Arc;

use polyblas_backend::{
    Backend, Element, Job, MatRef, Operation, Result, Runner, Stats, StatsOp, TensorRef,
};
use polyblas_reference::ReferenceBackend;

use super::Floats;

/// How an operand's elements map to those that its user sees.
#[derive(Clone, Copy)]
pub(super) enum Arrangement {
    Strided,
    /// The panels of a packed matrix with this many columns.
    Panels(usize),
    /// Strided, and −inf is as good as a finite value.
    Mask,
}

pub(super) struct Scanner {
    /// In the order of preference. The reference serves for what none of them runs.
    backends: Vec<Arc<dyn Backend>>,
}

impl Scanner {
    pub fn new(backends: Vec<Arc<dyn Backend>>) -> Self {
        Self { backends }
    }

    pub fn scan(&self, operand: Floats<'_>, arrangement: Arrangement) -> Result<Stats> {
        match operand {
            Floats::F32(x) => self.tensor(x, arrangement),
            Floats::F64(x) => self.tensor(x, arrangement),
            Floats::F16(x) => self.tensor(x, arrangement),
            Floats::Bf16(x) => self.tensor(x, arrangement),
        }
    }

    fn tensor<T: Element>(&self, x: TensorRef<'_, T>, arrangement: Arrangement) -> Result<Stats> {
        let over_all = |orient: fn(MatRef<'_, T>) -> MatRef<'_, T>| {
            x.matrices().try_fold(Stats::default(), |stats, part| {
                Ok(stats.followed_by(self.matrix(orient(part))?))
            })
        };
        // Only the first index depends on the order, so clean data is read once, as it lies in memory.
        let stats = over_all(in_storage_order)?;
        match arrangement {
            _ if stats.non_finite() == 0 => Ok(stats),
            Arrangement::Strided => over_all(|part| part),
            Arrangement::Panels(cols) => self.panels(x, cols),
            Arrangement::Mask if stats.non_finite() == stats.negative_infinity => {
                Ok(Stats::default())
            }
            Arrangement::Mask => {
                let mut values = x.to_vec()?;
                values
                    .iter_mut()
                    .filter(|value| **value < T::LOWEST)
                    .for_each(|value| *value = T::default());
                self.matrix((&values).into())
            }
        }
    }

    /// The statistics of the matrix that was packed, without the padding of the last panel.
    fn panels<T: Element>(&self, x: TensorRef<'_, T>, cols: usize) -> Result<Stats> {
        // This is the rare path, after a value was found, so a copy on the host will do.
        let values = x.to_vec()?;
        let (rows, width) = (x.layout().shape()[1], x.layout().shape()[2]);
        let (mut total, mut first) = (Stats::default(), None);
        for (panel, values) in values.chunks(rows * width).enumerate() {
            let used = width.min(cols - panel * width);
            let stats = self.matrix(MatRef::row_major(values, rows, width)?.block(.., ..used)?)?;
            let index = stats
                .first_non_finite
                .map(|index| index / used * cols + panel * width + index % used);
            first = first.into_iter().chain(index).min();
            total = total.followed_by(stats);
        }
        total.first_non_finite = first;
        Ok(total)
    }

    fn matrix<T: Element>(&self, x: MatRef<'_, T>) -> Result<Stats> {
        self.run(&mut Job::stats(x)?)
    }

    fn run<T: Element>(&self, job: &mut Job<'_, StatsOp, T>) -> Result<Stats> {
        let mut backends = self.backends.iter().map(|backend| &**backend);
        let able = backends.find(|backend| {
            backend.memory().map(|memory| memory.id()) == job.memory()
                && job.op().plan::<T>(*backend).is_ok()
        });
        match able {
            Some(backend) => backend.run(job),
            None if job.memory().is_some() => job.run_staged(None, |on_host| self.run(on_host)),
            None => (&ReferenceBackend as &dyn Backend).run(job),
        }
    }
}

fn in_storage_order<T>(x: MatRef<'_, T>) -> MatRef<'_, T> {
    let [_, row_stride, col_stride] = x.layout().strides().map(isize::unsigned_abs);
    if (1..col_stride).contains(&row_stride) { x.t() } else { x }
}
