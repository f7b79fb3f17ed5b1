//! The windows of pooling and convolution, resolved for one input size.

use super::pool::MAX_AXES;
use crate::error::invalid;
use crate::{PoolKind, Result, Rounding};

/// The largest size, pad, stride or window extent. Sums of a few of them fit `isize`, so kernels need no checks.
pub(super) const MAX_EXTENT: usize = 1 << (isize::BITS - 4);

/// The windows along one spatial axis. Window `o` has taps at `o·stride − pad_lo + t·dilation` for `t < kernel`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PoolAxis {
    /// The length of the input.
    pub input: usize,
    /// The number of windows.
    pub output: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps: 1 is dense.
    pub dilation: usize,
    /// The padding before the input.
    pub pad_lo: usize,
    /// The padding after the input. With `ceil` or `full` rounding the last window may overhang it.
    pub pad_hi: usize,
    /// Whether window `o` is instead the inputs from `floor(o·input / output)` to before `ceil((o + 1)·input / output)`
    /// ([`Features::ADAPTIVE`](crate::Features::ADAPTIVE)). None is longer than `kernel`, and [`taps`](Self::taps) gives each.
    pub is_adaptive: bool,
}

/// The taps of one window that fall on real elements: `first + t·dilation` for `t < count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Taps {
    /// The input index of the first; 0 if there is none.
    pub first: usize,
    /// How many there are.
    pub count: usize,
}

impl PoolAxis {
    /// An axis that pooling leaves as it is.
    pub(super) const UNIT: Self = Self {
        input: 1,
        output: 1,
        kernel: 1,
        stride: 1,
        dilation: 1,
        pad_lo: 0,
        pad_hi: 0,
        is_adaptive: false,
    };

    /// The distance from a window's first tap to one past its last.
    pub(super) fn checked_extent(&self) -> Result<usize> {
        let sizes = [
            ("input size", self.input),
            ("kernel", self.kernel),
            ("stride", self.stride),
            ("dilation", self.dilation),
        ];
        if let Some((name, _)) = sizes.iter().find(|(_, size)| *size == 0) {
            return Err(invalid!("the {name} is 0"));
        }
        let extent = (self.kernel - 1).saturating_mul(self.dilation).saturating_add(1);
        let others = [("padding", self.pad_lo.max(self.pad_hi)), ("dilated kernel", extent)];
        match sizes.iter().chain(&others).find(|(_, size)| *size > MAX_EXTENT) {
            Some((name, _)) => Err(invalid!("the {name} is over the limit of {MAX_EXTENT}")),
            None => Ok(extent),
        }
    }

    /// Counts the windows.
    pub(super) fn rounded(self, rounding: Rounding) -> Result<Self> {
        let extent = self.checked_extent()?;
        let (padded, stride) = (self.input + self.pad_lo + self.pad_hi, self.stride as isize);
        let span = padded as isize - extent as isize;
        let round_up = if rounding == Rounding::Floor { 0 } else { stride - 1 };
        let mut last = (span + round_up).div_euclid(stride);
        if rounding == Rounding::Ceil && last * stride >= (self.input + self.pad_lo) as isize {
            last -= 1;
        }
        if last < 0 {
            return Err(invalid!(
                "there is no output: a window spans {extent}, and the padded input only {padded}"
            ));
        }
        Ok(Self { output: last as usize + 1, ..self })
    }

    /// `output` adaptive windows, which are plain ones if they divide the input.
    pub(super) fn adaptive(input: usize, output: usize) -> Result<Self> {
        Self { input, ..Self::UNIT }.checked_extent()?;
        if !(1..=MAX_EXTENT).contains(&output) {
            return Err(invalid!("the output size is {output}, but must be 1 to {MAX_EXTENT}"));
        }
        let is_adaptive = !input.is_multiple_of(output);
        let kernel = input.min(input.div_ceil(output) + usize::from(is_adaptive));
        // Read as a plain axis, it still stays inside its operands.
        let stride = (input / output).max(1);
        let pad_hi = ((output - 1) * stride + kernel).saturating_sub(input);
        Ok(Self { input, output, kernel, stride, pad_hi, is_adaptive, ..Self::UNIT })
    }

    fn adaptive_taps(&self, index: usize) -> Taps {
        let [index, input, output] = [index, self.input, self.output].map(|size| size as u128);
        let (first, end) = (index * input / output, ((index + 1) * input).div_ceil(output));
        Taps { first: first as usize, count: (end - first) as usize }
    }

    /// The real elements of window `index`, found in constant time.
    #[inline]
    pub fn taps(&self, index: usize) -> Taps {
        if self.is_adaptive {
            return self.adaptive_taps(index);
        }
        let start = index * self.stride;
        let skipped = self.taps_before(start, self.pad_lo);
        match self.taps_before(start, self.pad_lo + self.input) - skipped {
            0 => Taps { first: 0, count: 0 },
            count => Taps { first: start + skipped * self.dilation - self.pad_lo, count },
        }
    }

    /// How many taps of window `index` fall on real elements or on padding, and not past it.
    #[inline]
    pub fn padded_taps(&self, index: usize) -> usize {
        if self.is_adaptive {
            return self.adaptive_taps(index).count;
        }
        self.taps_before(index * self.stride, self.pad_lo + self.input + self.pad_hi)
    }

    /// How many taps lie before `limit`, for a window at `start`. Both count from the start of the padding.
    #[inline]
    fn taps_before(&self, start: usize, limit: usize) -> usize {
        let room = limit.saturating_sub(start);
        self.kernel.min(if self.dilation == 1 { room } else { room.div_ceil(self.dilation) })
    }
}

/// What a [`Pool`](crate::Pool) does to an input of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PoolGeometry {
    pub(super) kind: PoolKind,
    pub(super) rounding: Rounding,
    pub(super) rank: usize,
    /// Depth, height and width; absent outer axes are [`PoolAxis::UNIT`].
    pub(super) axes: [PoolAxis; MAX_AXES],
}

impl PoolGeometry {
    /// What is computed over each window.
    #[inline]
    pub fn kind(&self) -> PoolKind {
        self.kind
    }

    /// The rule that gave the number of windows.
    #[inline]
    pub fn rounding(&self) -> Rounding {
        self.rounding
    }

    /// Whether any axis [is adaptive](PoolAxis::is_adaptive).
    #[inline]
    pub fn is_adaptive(&self) -> bool {
        self.axes.iter().any(|axis| axis.is_adaptive)
    }

    /// The one to three spatial axes, outermost first.
    #[inline]
    pub fn axes(&self) -> &[PoolAxis] {
        &self.axes[MAX_AXES - self.rank..]
    }

    /// Depth, height and width, to go with [`TensorLayout::ncdhw`](crate::TensorLayout::ncdhw).
    #[inline]
    pub fn dhw(&self) -> &[PoolAxis; 3] {
        &self.axes
    }
}
