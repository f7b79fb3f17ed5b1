//! The exported routines, called as C would. `ci/blas` runs what needs a real preload.
#![cfg(target_os = "linux")]
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each calls a routine on arrays that are declared just above"
)]

mod batches;
mod products;
mod syrk;
mod vectors;

use std::cell::RefCell;
use std::ffi::{CStr, c_char};

const ROW: i32 = 101;
const COL: i32 = 102;
const PLAIN: i32 = 111;
const TRANS: i32 = 112;

thread_local!(static REPORTS: RefCell<Vec<(String, i32)>> = const { RefCell::new(Vec::new()) });

/// The handler of this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn xerbla_(name: *const c_char, position: &i32, len: usize) {
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy()[..len].to_owned();
    REPORTS.with_borrow_mut(|reports| reports.push((name, *position)));
}

/// Requires that the handler was given these names and positions on this thread.
#[track_caller]
fn assert_reported<const N: usize>(expected: [(&str, i32); N]) {
    assert_eq!(REPORTS.take(), expected.map(|(name, position)| (name.to_owned(), position)));
}
