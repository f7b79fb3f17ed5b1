//! Sparing an [`Uninit`](crate::Uninit) its zeros.

use num_traits::Zero;

use super::Job;
use crate::memory::Place;
use crate::op::MAX_OPERANDS;
use crate::{Access, Element, Layout, Operation, Result};

impl<O: Operation, T: Element> Job<'_, O, T> {
    /// Whether an output may be uninitialised. The last operand never is one.
    #[doc(hidden)]
    #[inline(always)]
    pub fn may_be_uninit(&self) -> bool {
        self.places[..MAX_OPERANDS - 1].iter().any(|place| place.home.is_some())
    }

    /// Has `run` compute on a job with a bare pointer for each output that is all of an uninitialised storage, and that
    /// the op does not read. If it succeeds, those count as initialised.
    ///
    /// # Safety
    /// The caller must hold the right to write the outputs, and `run` must keep the promise of
    /// [`Plan::overwriting`](crate::Plan::overwriting).
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn overwrite<R>(
        &self,
        run: impl FnOnce(&mut Job<'_, O, T>) -> Result<R>,
    ) -> Result<R> {
        let (mut job, mut covered) = (Job { op: self.op.clone(), ..*self }, [None; MAX_OPERANDS]);
        for (index, operand) in self.op.each_operand(T::DTYPE, self.beta.is_zero()).enumerate() {
            // The elements of an output are distinct and inside the storage, so as many as it has are all of them.
            if let Some(pending) = self.places[index].pending()
                && operand.access == Access::Write
                && operand.layout.count() * operand.dtype.size() == pending.bytes
            {
                job.places[index] = Place::host(self.places[index].ptr);
                covered[index] = Some(pending);
            }
        }
        let result = run(&mut job)?;
        // SAFETY: `run` has succeeded, so it has written every element of these outputs.
        covered.into_iter().flatten().for_each(|pending| unsafe { pending.assume_overwritten() });
        Ok(result)
    }
}
