//! Sharing out the pieces of an op on tensors.

use std::num::NonZeroUsize;
use std::ops::Range;

use polyblas_backend::{Element, Result, Spread, ThreadLimit};

use crate::cpu::Cpu;
use crate::pieces::Pieces;

/// The multiply-adds, times the bytes of a scalar, that repay handing pieces to one more thread.
const WORK_PER_THREAD: usize = 250_000;

/// What writing an element costs, in multiply-adds.
const WORK_PER_ELEMENT: usize = 5;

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
        let threads_for =
            |work| self.workers.threads_for(work, WORK_PER_THREAD / size_of::<T::Scalar>());
        let (for_one, for_all) = (threads_for(work), threads_for(work.saturating_mul(count)));
        // A few large pieces would leave threads idle at the end, and each can keep as many busy.
        let splits_each = for_one >= for_all.min(count) && count < 4 * for_all;
        if for_all == 1 || splits_each && !count.is_multiple_of(for_all) {
            return run(0..count);
        }
        let tasks = Pieces::count(count, 8 * for_all, 1);
        self.workers.run(for_all, tasks.len(), |task| {
            let _alone = ThreadLimit::new(NonZeroUsize::MIN);
            run(tasks.get(task))
        })
    }
}
