//! Sharing out independent jobs: the products of a batch, or the pieces of an op on tensors.

use std::num::NonZeroUsize;
use std::ops::Range;

use polyblas_backend::{Element, Result, Spread, ThreadLimit};

use crate::cpu::Cpu;
use crate::pieces::Pieces;
use crate::workers::Workers;

/// The multiply-adds, times the bytes of a scalar, that repay handing work to one more thread: about a microsecond.
pub(crate) const WORK_PER_THREAD: usize = 250_000;

/// What writing an element costs, in multiply-adds.
const WORK_PER_ELEMENT: usize = 5;

/// Where the threads work on a range of jobs.
pub(crate) enum Threading {
    /// So many share each job.
    Within(usize),
    /// Each has jobs of its own.
    Across,
}

/// Passes `run` ranges that cover `count` independent jobs of so much `work` each.
pub(crate) fn spread(
    workers: &Workers,
    count: usize,
    work: usize,
    run: &(dyn Fn(Range<usize>, Threading) -> Result<()> + Sync),
) -> Result<()> {
    let for_one = workers.threads_for(work, WORK_PER_THREAD);
    let for_all = workers.threads_for(work.saturating_mul(count), WORK_PER_THREAD);
    // A few large jobs would leave threads idle at the end, and each can keep as many busy.
    let splits_each = for_one >= for_all.min(count) && count < 4 * for_all;
    if for_all == 1 || splits_each && !count.is_multiple_of(for_all) {
        return run(0..count, Threading::Within(for_one));
    }
    let tasks = Pieces::count(count, 8 * for_all, 1);
    workers.run(for_all, tasks.len(), |task| run(tasks.get(task), Threading::Across))
}

// SAFETY: the ranges of a `Pieces` cover `0..count` once, and `Workers::run` waits for all its tasks and returns the
// error of any.
unsafe impl<V, T: Element> Spread for Cpu<V, T> {
    fn spread(
        &self,
        count: usize,
        multiply_adds: usize,
        elements: usize,
        run: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
    ) -> Result<()> {
        let work = multiply_adds.saturating_add(elements.saturating_mul(WORK_PER_ELEMENT));
        let work = work.saturating_mul(size_of::<T::Scalar>());
        spread(&self.workers, count, work, &|pieces, threading| {
            let is_alone = matches!(threading, Threading::Across);
            let _limit = is_alone.then(|| ThreadLimit::new(NonZeroUsize::MIN));
            run(pieces)
        })
    }
}
