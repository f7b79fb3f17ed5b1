//! Which windows oneDNN takes as the contract does, and how it is told.

use polyblas_backend::exhaustive::{PoolKind, Rounding};
use polyblas_backend::{Decline, PoolAxis, PoolGeometry};
use polyblas_onednn_sys::Dims;

use crate::runtime::{dims, require_addressable};

/// oneDNN unrolls a window's row into code, and sums a whole window in one f32.
const MOST_TAPS_ON_AXIS: usize = 256;
const MOST_TAPS: usize = 128 * 128;

/// A convolution has code for each tap of a row, each phase of the stride and each window that touches the padding.
const MOST_CONV_STEPS: usize = 64;

/// oneDNN visits padding too. With kernels up to this many times the input, time still follows the real elements.
const MOST_TAPS_PER_INPUT: usize = 4;

/// The arguments of oneDNN's pooling and convolution, which count windows by floor rounding alone.
pub(crate) struct Windows {
    pub strides: Dims,
    pub kernel: Dims,
    /// The elements skipped between taps: 0 is dense.
    pub gaps: Dims,
    pub pad_lo: Dims,
    pub pad_hi: Dims,
}

impl Windows {
    pub fn of_pooling(geometry: &PoolGeometry) -> Result<Self, Decline> {
        let axes = geometry.axes();
        axes.iter().try_for_each(|axis| require_exact(geometry, axis))?;
        axes.iter().try_for_each(require_modest)?;
        if axes.iter().map(|axis| axis.kernel).product::<usize>() > MOST_TAPS {
            return Err(Decline::Because(
                "a window of over 16384 taps is too long for oneDNN's running sum",
            ));
        }
        Ok(Self::of(axes))
    }

    pub fn of(axes: &[PoolAxis]) -> Self {
        let each = |value: fn(&PoolAxis) -> usize| dims(axes.iter().map(value));
        Self {
            // Past the input, neither a stride nor the dilation of one tap selects anything.
            strides: each(|axis| axis.stride.min(axis.pad_lo + axis.input)),
            kernel: each(|axis| axis.kernel),
            gaps: each(|axis| if axis.kernel == 1 { 0 } else { axis.dilation - 1 }),
            pad_lo: each(|axis| axis.pad_lo),
            pad_hi: each(end_padding),
        }
    }
}

/// The bytes of a pooling primitive, from above. Its code has a step for each tap along a row, in each of a few dozen
/// unrolled windows and in every window that touches the padding.
pub(crate) fn footprint(geometry: &PoolGeometry) -> usize {
    const DESCRIPTORS: usize = 32 << 10;
    const STEP: usize = 48;
    const UNROLLED: usize = 32;
    let [_, _, row] = geometry.dhw();
    let padded = ((row.pad_lo + end_padding(row)) / row.stride).min(row.output);
    (padded + UNROLLED).saturating_mul(row.kernel * STEP).saturating_add(DESCRIPTORS)
}

/// The padding that the last window reaches. With just that much, floor rounding gives the same windows.
fn end_padding(axis: &PoolAxis) -> usize {
    let end = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
    end.saturating_sub(axis.pad_lo + axis.input)
}

fn require_exact(geometry: &PoolGeometry, axis: &PoolAxis) -> Result<(), Decline> {
    let overhangs = end_padding(axis) > axis.pad_hi;
    let may_be_empty = axis.taps(0).count == 0
        || axis.taps(axis.output - 1).count == 0
        || axis.kernel > 1 && axis.dilation > axis.input;
    let may_overhang = match geometry.rounding().exhaustive() {
        Rounding::Ceil => true,
        Rounding::Floor | Rounding::Full => false,
    };
    let reason = if axis.is_adaptive {
        "the adaptive output does not divide the input, and oneDNN's windows all have one size and stride"
    } else if overhangs && !may_overhang {
        "oneDNN has no \"full\" rounding, and here it gives more outputs than floor"
    } else if overhangs && geometry.kind().exhaustive() == PoolKind::AvgIncludePad {
        "the last window overhangs the padding, and oneDNN would count the overhang in the divisor"
    } else if may_be_empty {
        "a window may hold no real element, and oneDNN has no answer for that"
    } else {
        return Ok(());
    };
    Err(Decline::Because(reason))
}

pub(crate) fn require_convolvable(axis: &PoolAxis) -> Result<(), Decline> {
    let extent = (axis.kernel - 1) * axis.dilation + 1;
    let padding = axis.pad_lo.max(end_padding(axis));
    let reason = if axis.output * axis.stride + extent <= axis.pad_lo + axis.input {
        "the output padding is a whole stride or more, which oneDNN cannot express"
    } else if padding >= extent {
        "a window holds padding alone, which oneDNN's kernels do not expect"
    } else if padding.max(axis.kernel).max(axis.stride.min(axis.pad_lo + axis.input))
        > MOST_CONV_STEPS
    {
        "a kernel, stride or padding over 64 is too much for oneDNN to unroll"
    } else {
        return require_modest(axis);
    };
    Err(Decline::Because(reason))
}

fn require_modest(axis: &PoolAxis) -> Result<(), Decline> {
    if axis.kernel > MOST_TAPS_ON_AXIS {
        return Err(Decline::Because("a kernel over 256 long is too much for oneDNN to unroll"));
    }
    if axis.kernel > axis.input.saturating_mul(MOST_TAPS_PER_INPUT) {
        return Err(Decline::Because(
            "the windows are mostly padding, on which oneDNN would spend its time",
        ));
    }
    require_addressable(axis.pad_lo + axis.input + end_padding(axis))
}

/// Whether an element can lie in two windows.
pub(crate) fn overlap(geometry: &PoolGeometry) -> bool {
    let overlaps =
        |axis: &PoolAxis| axis.output > 1 && (axis.kernel - 1) * axis.dilation >= axis.stride;
    geometry.axes().iter().any(overlaps)
}
