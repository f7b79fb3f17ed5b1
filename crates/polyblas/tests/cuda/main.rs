//! The engine on the CUDA backend, on the stand-ins in `crates/backend-cuda/tests/stand_ins`.
//!
//! `ci/cuda` builds those and runs these tests.
#![cfg(all(feature = "cuda", target_os = "linux"))]

mod buffers;
mod convolution;
mod failures;
mod fallback;
mod loading;
mod precision;
mod rig;
