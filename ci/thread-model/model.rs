//! The rust backend's own source of its thread protocol, under loom. Loom fails a test on a data race or a hang.

#[path = "../../crates/backend-rust/src/workers/board.rs"]
mod board;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

    pub fn back_off(_tries: u32) {
        loom::thread::yield_now();
    }
}

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use board::Board;
use loom::cell::UnsafeCell;
use loom::thread;

/// An operand on a caller's stack, with a part for each seat.
struct Operand([UnsafeCell<u32>; 3]);

// SAFETY: loom checks every access for a race, before it is made.
unsafe impl Sync for Operand {}

impl Operand {
    /// Adds to a part, and gives its earlier value.
    fn add(&self, seat: usize, amount: u32) -> u32 {
        // SAFETY: loom has checked that nothing else has the cell.
        self.0[seat].with_mut(|part| unsafe { part.replace(*part + amount) })
    }
}

/// Writes an operand, lends it and reads it back. Returns how many helpers worked on it.
fn call(board: &Board, seats: usize) -> usize {
    let operand = Operand([10; 3].map(UnsafeCell::new));
    let work = |seat| assert_eq!(operand.add(seat, 1), 10, "seat {seat} twice");
    let had_board = board.share(seats, &work, || {});
    assert_eq!(operand.add(0, 0), 10 + u32::from(had_board));
    (1..3).filter(|&seat| operand.add(seat, 0) == 11).count()
}

/// Runs callers, which make calls with these numbers of seats, beside helpers that each look so many times.
fn model(callers: &'static [&'static [usize]], helpers: &'static [usize], most_helped: usize) {
    let most_seen = Arc::new(AtomicUsize::new(0));
    let seen = Arc::clone(&most_seen);
    let mut builder = loom::model::Builder::new();
    // With a third thread, trying every interleaving takes too long.
    builder.preemption_bound = (callers.len() + helpers.len() > 2).then_some(3);
    builder.check(move || {
        let board = Arc::new(Board::default());
        let helpers = helpers.iter().map(|&looks| {
            let board = Arc::clone(&board);
            thread::spawn(move || (0..looks).filter(|_| board.help()).count())
        });
        let helpers: Vec<_> = helpers.collect();
        let callers = callers.iter().map(|&calls| {
            let board = Arc::clone(&board);
            thread::spawn(move || calls.iter().map(|&seats| call(&board, seats)).sum::<usize>())
        });
        let [helped, seated] = [callers.collect(), helpers]
            .map(|threads| threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>());
        assert_eq!(helped, seated);
        seen.fetch_max(helped, Relaxed);
    });
    assert_eq!(most_seen.load(Relaxed), most_helped, "the model never filled every seat");
}

#[test]
fn a_late_helper_never_gets_the_work_of_an_earlier_call() {
    model(&[&[1, 1]], &[2], 2);
}

#[test]
fn a_call_waits_for_all_who_took_a_seat() {
    model(&[&[2]], &[1, 1], 2);
}

#[test]
fn no_more_helpers_join_than_were_asked_for() {
    model(&[&[1]], &[1, 1], 1);
}

#[test]
fn simultaneous_callers_keep_their_work_apart() {
    model(&[&[1], &[1]], &[1], 1);
}
