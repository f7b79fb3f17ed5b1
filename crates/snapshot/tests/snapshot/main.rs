//! The crate as its users see it. `ci/snapshots` runs the ignored tests.

#[cfg(unix)]
mod access;
mod atomicity;
mod damage;
#[cfg(unix)]
mod faults;
mod format_1;
#[cfg(target_os = "linux")]
mod large;
mod matrices;
mod migrations;
mod python;
mod round_trip;
mod summaries;
mod support;
#[cfg(target_os = "linux")]
mod threads;
