//! How a caller lends work on its stack to other threads, and gets it back.
//!
//! `ci/thread-model` compiles this file on loom's atomics, and tries its interleavings. So it takes them from its
//! parent module, and uses nothing else of the crate.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicBool, AtomicPtr, AtomicUsize, back_off};

/// What each thread does, given its seat. The caller's is 0.
pub(super) type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// A value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Offer {
    /// How many more threads may join.
    seats: AtomicUsize,
    /// Valid for a thread that has taken a seat, until it has counted itself in `finished`.
    work: AtomicPtr<Work<'static>>,
}

/// Where one caller at a time offers seats to helpers.
#[derive(Default)]
pub(super) struct Board {
    offer: Padded<Offer>,
    finished: Padded<AtomicUsize>,
    in_use: Padded<AtomicBool>,
}

impl Board {
    /// Offers up to `seats` seats, calls `invite`, and works. It then waits for those who took a seat, never for a
    /// thread to wake, and runs nothing else meanwhile. If another caller has the board, it returns false at once.
    #[must_use]
    pub fn share(&self, seats: usize, work: Work<'_>, invite: impl FnOnce()) -> bool {
        if self.in_use.0.swap(true, Acquire) {
            return false;
        }
        let all_finished = self.finished.0.load(Relaxed).wrapping_add(seats);
        let _loan = Loan { board: self, all_finished };
        self.offer.0.work.store((&raw const work).cast_mut().cast(), Relaxed);
        self.offer.0.seats.store(seats, Release);
        invite();
        work(0);
        true
    }

    /// Takes a seat and works, if one is on offer. The work must not unwind, or its caller waits for ever.
    pub fn help(&self) -> bool {
        let offer = &self.offer.0;
        let Ok(seat) = offer.seats.fetch_update(Acquire, Relaxed, |seats| seats.checked_sub(1))
        else {
            return false;
        };
        // SAFETY: taking the seat synchronised with the offer, whose `Loan` keeps the work alive until the count below.
        let work = unsafe { *offer.work.load(Relaxed) };
        work(seat);
        self.finished.0.fetch_add(1, Release);
        true
    }
}

/// Ends an offer when it is dropped, so also if the caller unwinds.
struct Loan<'a> {
    board: &'a Board,
    /// The count of finished helpers if every seat is taken.
    all_finished: usize,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let Board { offer, finished, in_use } = self.board;
        if finished.0.load(Acquire) != self.all_finished {
            let expected = self.all_finished.wrapping_sub(offer.0.seats.swap(0, AcqRel));
            let mut tries = 0u32;
            while finished.0.load(Acquire) != expected {
                back_off(tries);
                tries = tries.saturating_add(1);
            }
        }
        in_use.0.store(false, Release);
    }
}
