//! The loops over vectors, which alone are compiled for each instruction set. They know addresses
//! and steps, and nothing of tensors or windows.
//!
//! Each is `unsafe`: the CPU must have the instruction set, and the memory that its arguments
//! describe must be valid. Offsets and steps are in elements.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

/// Evaluates a call of an `#[inline(always)]` function with the instruction set of `V`.
macro_rules! enter {
    ($call:expr) => {
        V::enter(
            #[inline(always)]
            || $call,
        )
    };
}

/// A closure that keeps the instruction set of the function that calls it.
macro_rules! inline {
    ($closure:expr) => {
        std::convert::identity(
            #[inline(always)]
            $closure,
        )
    };
}

/// Evaluates `$body` with the constant `$n`: `$value` if that is listed and at most `$most`, else `$other`.
macro_rules! unrolled {
    ($n:ident = $value:expr, $most:expr, [$($each:literal)*] else $other:literal => $body:expr) => {
        'found: {
            $(if const { V::UNROLLS && $each <= $most } {
                if $value == $each {
                    const $n: usize = $each;
                    break 'found $body;
                }
            })*
            const $n: usize = $other;
            $body
        }
    };
}

mod across;
mod channels;
mod down;
mod long;
mod reduction;
mod scatter;
mod strips;
mod windows;

use polyblas_backend::Value;
use polyblas_backend::exhaustive::DType;

pub(super) use self::across::{Across, Lanes, Spread};
pub(super) use self::down::Down;
pub(super) use self::reduction::{Indices, Loop, Reduction, Span};
pub(super) use self::scatter::Scatter;
pub(super) use self::windows::{MAX_SHUFFLES, Strip, Strips, Windows};
use crate::simd::lanes::PoolVector;
use crate::spatial::{Region, Tensor, copy};

/// The kernels for one vector type. Those that return a `bool` say whether the result is right:
/// see [`Reduction::Max`].
pub(super) struct Microkernels {
    pub scalar: DType,
    pub lanes: usize,
    pub copy: unsafe fn(&Tensor, &Tensor, &Region),
    pub channels: unsafe fn(&Windows<'_>) -> bool,
    pub long_windows: unsafe fn(&Windows<'_>) -> bool,
    /// Only vectors that shuffle fast have it.
    pub strips: Option<unsafe fn(&Windows<'_>) -> bool>,
    pub down: unsafe fn(&Down<'_>) -> bool,
    pub across: unsafe fn(&Across<'_>),
    pub scatter: unsafe fn(&Scatter<'_>, &mut [u32]),
}

impl Microkernels {
    pub fn of<V: PoolVector>() -> &'static Self {
        &const {
            Self {
                scalar: V::Scalar::DTYPE.exhaustive(),
                lanes: V::LANES,
                copy: copy::<V>,
                channels: channels::run::<V>,
                long_windows: long::run::<V>,
                strips: if V::UNROLLS { Some(strips::run::<V>) } else { None },
                down: down::run::<V>,
                across: across::run::<V>,
                scatter: scatter::run::<V>,
            }
        }
    }
}
