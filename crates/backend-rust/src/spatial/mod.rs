//! What pooling and convolution share: which inputs each output reads, and tensors of pixels with their tiles and copies.

mod axis;
mod cohort;
mod copy;
mod region;
mod tensor;

pub(crate) use axis::{Axis, Direction, gcd};
pub(crate) use cohort::{Cohort, steps_within};
pub(crate) use copy::{copy, narrow_index};
pub(crate) use region::{
    BYTES_PER_THREAD, C, D, H, L2_BYTES, P, Point, Region, SCRATCH_BYTES, W, shrink, volume,
};
pub(crate) use tensor::{Stage, Tensor, size_of_type};
