//! Adds each window's gradient to the element that its index names.
//!
//! Vectors check indices against their windows, and turn them into offsets in a [`Batch`]. Scalar code then adds the
//! batch with no test and no branch. A gradient that goes nowhere becomes a zero, added to some element of the tile.
//! The commonest small windows skip the batch: see [`gather`] and [`compare`].

mod batch;
mod compare;
mod gather;
mod planes;
mod rows;

use polyblas_backend::{DType, PoolAxis, PoolIndex};

use self::batch::Batch;
use super::scatter::Adder;
use super::tiles::{D, H, N, Region, W};
use crate::simd::lanes::{MAX_LANE_INDEX, PoolVector};

/// Whether [`add`] takes this tile: dense rows of taps, and sums whose address follows their index in 32 bits.
pub(super) fn fits(adder: &Adder<'_>) -> bool {
    let ([depth, height, width], size) = (adder.axes.map(|axis| axis.windows), adder.tile.size);
    let is_flat = |axis: usize, len| size[axis] == 1 || adder.sums.continues(axis, W, len);
    let span = (N..=W).map(|axis| (size[axis] - 1) * adder.sums.strides[axis].unsigned_abs());
    let drift = (adder.axes[1].taps() * width.input - width.input).saturating_mul(width.input);
    (height.dilation, width.dilation) == (1, 1)
        && (depth.input * height.input * width.input).max(span.sum()).max(drift) <= MAX_LANE_INDEX
        && is_flat(H, width.input)
        && is_flat(D, height.input * width.input)
}

/// Adds the gradients of `windows`, having cleared the tile first if it `is_stale`: they are then all that meet it.
/// The tile must [fit](fits).
pub(super) unsafe fn add<V: PoolVector>(adder: &Adder<'_>, windows: &Region, is_stale: bool) {
    // SAFETY: the caller's promise; indices have one of these types.
    unsafe {
        match adder.indices.dtype {
            DType::I32 => add_typed::<V, i32>(adder, windows, is_stale),
            _ => add_typed::<V, i64>(adder, windows, is_stale),
        }
    }
}

unsafe fn add_typed<V: PoolVector, I: PoolIndex>(
    adder: &Adder<'_>,
    windows: &Region,
    is_stale: bool,
) {
    let is_f32 = const { size_of::<V::Scalar>() == 4 };
    if is_f32 && is_stale && gather::fits(adder, windows) {
        // SAFETY: the caller's promise; a stale tile comes with all its windows.
        return unsafe { gather::overwrite::<V, I>(adder, windows) };
    }
    let by_channels = compare::fits_channels(adder, windows);
    let overwrites = by_channels && compare::overwrites(adder);
    // SAFETY: the caller's promise; each kernel gets only what fits it.
    unsafe {
        let batch = &mut Batch::new(adder, is_stale && !overwrites);
        if is_f32 && by_channels {
            compare::channels::<V, I>(adder, windows, batch);
        } else if planes::fits(adder, windows) {
            V::enter(
                #[inline(always)]
                || planes::add::<V, I>(adder, windows, batch),
            );
        } else {
            V::enter(
                #[inline(always)]
                || rows::add::<V, I>(adder, windows, batch),
            );
        }
        batch.finish();
    }
}

/// Tests an index's column with one multiplication: times 2³²/width, its row wraps away and leaves the column in the
/// high bits. Each row after a window's first adds an error of up to the width, which [`fits`] keeps under half a unit.
#[derive(Clone, Copy)]
struct ColumnTest {
    /// What is taken from the product, and the most that may be left.
    start: u32,
    limit: u32,
}

impl ColumnTest {
    fn unit(width: &PoolAxis) -> u32 {
        u32::MAX / width.input as u32
    }

    /// For a window that has real taps.
    #[inline]
    fn new(width: &PoolAxis, unit: u32, window: usize) -> Self {
        let taps = width.taps(window);
        Self {
            start: (taps.first as u32 * unit).wrapping_sub(unit / 2),
            limit: taps.count as u32 * unit - 1,
        }
    }
}
