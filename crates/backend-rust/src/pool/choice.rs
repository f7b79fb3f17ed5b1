//! The choice of kernel for each op, from its descriptor and the instruction set alone.

use polyblas_backend::PoolAxis;
use polyblas_backend::exhaustive::PoolKind;

use super::kernels::{MAX_SHUFFLES, Microkernels};
use super::pass::Pass;
use super::separable::line_len;
use crate::spatial::{Axis, C, D, Direction, H, Point, SCRATCH_BYTES, W, volume};

/// Defines an enum of kernels, with their names.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum $name {
            $($(#[$about])* $variant,)*
        }

        impl $name {
            #[cfg(test)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

named! {
    /// For forward pooling, and for the gradient of an average.
    Method {
        /// Vectors of channels, and each window in one step.
        Direct = "direct",
        /// Down the rows, and then along them with vectors of channels.
        Separable = "separable",
        /// Down the rows, and then along them with vectors that span pixels.
        Rows = "rows",
        /// Vectors that span pixels, and each window in one step.
        Strips = "strips",
        /// Vectors along one long window.
        LongWindows = "long_windows",
        /// Large windows as a pass for each axis.
        AxisByAxis = "axis_by_axis",
        /// Anything, element by element.
        Scalar = "scalar",
    }
}

named! {
    /// For the gradient of a max.
    MaxGradient {
        /// Vectors of channels: each element compares its index with those of its windows.
        Gather = "gather",
        /// The same, with vectors that span pixels.
        GatherStrips = "gather_strips",
        /// Vectors check the indices, and each window adds to one element.
        Scatter = "scatter",
        /// Any dilation and any size, window by window.
        ScalarScatter = "scalar_scatter",
    }
}

/// Lanes hold the indices of planes up to this size, and a larger value marks padding.
const MAX_PLANE: usize = i32::MAX as usize;
/// A kernel may touch this many times the elements that it needs. Past that, time would follow the strides and the padding.
const MOST_WASTE: usize = 8;
/// Past so many taps, a window repays planning a pass for each axis.
const MOST_TAPS: usize = 256;
/// In comparisons of vectors: what a scatter costs for each window, and a gather for each pixel.
const SCATTER_COST: f64 = 2.6;
const PIXEL_COST: f64 = 12.0;
/// Windows of up to this side are best shuffled, whatever their rows.
const SMALL_WINDOW: usize = 3;
/// Vectors so wide also mask, and shuffle two sources, in one instruction. Strips need both.
const MASKED_LANES: usize = 16;
/// The cost of a result's trip through a line, in taps.
const TRIP_TAPS: usize = 3;
/// At stride 1, vectors span pixels of up to so many channels: always if they would else be partly
/// idle, and if the window is separated.
const FEW_CHANNELS: usize = 48;
const FLAT_CHANNELS: usize = 768;

fn plane(axes: &[Axis; 3]) -> usize {
    axes.iter().fold(1, |plane, axis| plane.saturating_mul(axis.windows.input))
}

impl Method {
    /// For so many outputs, none of them of a forward window with no real element.
    pub fn choose(pass: &Pass, size: Point) -> Self {
        if volume(size) == 0 || pass.kind == PoolKind::Max && plane(&pass.axes) > MAX_PLANE {
            return Self::Scalar;
        }
        let (lanes, channels, taps) = (pass.kernels.lanes, size[C], pass.most_taps());
        let PoolAxis { stride, kernel, dilation, .. } = pass.axis(W).windows;
        let row_taps = pass.axis(W).most_taps();
        let is_forward = pass.direction() == Direction::Forward;
        let is_large = taps > MOST_TAPS && taps > pass.axis(pass.innermost_taps()).most_taps();
        // Adaptive windows fill no vector along a row, so their gradient is first spread along the few rows of dy.
        let spreads_rows = !is_forward
            && pass.axis(W).windows.is_adaptive
            && channels < lanes
            && row_taps > 1
            && size[H] > 2 * pass.axis(H).windows.output;
        let has_runs = channels == 1 && dilation == 1 && kernel >= lanes && stride >= lanes;
        let down = (taps / row_taps).saturating_mul(pass.reach_size(size)[W]) / size[W];
        // A second step with vectors of channels, or one that only adds, must save a quarter.
        let two_steps = down.saturating_add(row_taps + TRIP_TAPS);
        let saves = if stride == 1 && pass.kind == PoolKind::Max { 0 } else { taps / 4 };
        let needs_weights = !is_forward && pass.common_divisor().is_none();
        let separates = taps - saves >= two_steps || needs_weights;
        // Strips pay where lines would be short, or where a stride would leave their lanes idle.
        let has_masks = lanes >= MASKED_LANES;
        let is_short =
            size[W].max(pass.reach_size(size)[W]) <= if has_masks { 2 * lanes } else { lanes };
        let most_shuffles = match (stride, pass.indices, has_masks) {
            (1, _, true) | (2, None, false) => SMALL_WINDOW,
            (_, None, true) => SMALL_WINDOW + 1,
            (_, Some(_), true) => MAX_SHUFFLES,
            (_, _, false) => 0,
        };
        let is_small = row_taps <= most_shuffles && stride <= 4 * lanes;
        let shuffles = channels == 1 && !needs_weights && (is_short || is_small);
        let is_flat = channels <= FEW_CHANNELS && channels % lanes != 0
            || separates && (channels <= FLAT_CHANNELS || pass.indices.is_some());
        let candidates = [
            (is_large || spreads_rows, Self::AxisByAxis),
            (is_forward && has_runs && taps == row_taps, Self::LongWindows),
            (shuffles, Self::Strips),
            (channels <= lanes || stride == 1 && is_flat, Self::Rows),
            (separates && pass.indices.is_none(), Self::Separable),
            (!needs_weights, Self::Direct),
        ];
        let mut suited =
            candidates.into_iter().filter(|&(suits, _)| suits).map(|(_, method)| method);
        suited.find(|method| method.can_run(pass, size)).unwrap_or(Self::Scalar)
    }

    /// Whether its smallest tile fits in scratch, and its time follows the real taps.
    fn can_run(self, pass: &Pass, size: Point) -> bool {
        let (lanes, width) = (pass.kernels.lanes, pass.axis(W));
        let one = [1, 1, 1, 1, if self == Self::Rows { size[C] } else { size[C].min(lanes) }];
        let fits = |len: usize| pass.bytes(len) <= SCRATCH_BYTES / 4;
        let is_thrifty = |touched: usize, needed: usize| {
            touched <= needed.saturating_add(lanes).saturating_mul(MOST_WASTE)
        };
        let needed = |axis: usize| size[axis].saturating_mul(pass.axis(axis).most_taps());
        let is_compact =
            |axis: usize| is_thrifty(pass.axis(axis).reach_len(size[axis]), needed(axis));
        let can_copy = || fits(volume(pass.reach_size(one)) / 4) && (D..=W).all(is_compact);
        let can_read = |axis| pass.is_usable(&pass.x, axis, pass.reach_size(size)) || can_copy();
        // A backward pass has a weight for each row, which its index finds.
        let can_weigh = || {
            let height = pass.axis(H);
            height.direction == Direction::Forward
                || fits(height.reach_len(1)) && is_compact(H) && height.windows.output <= MAX_PLANE
        };
        let has_lines = || fits(line_len(pass, one)) && is_compact(W) && can_weigh();
        match self {
            Self::Direct => can_read(C),
            Self::Separable => has_lines() && can_read(C),
            Self::Rows if width.windows.is_adaptive => false,
            Self::Rows => {
                let PoolAxis { stride, kernel, dilation, .. } = width.windows;
                let taps = match width.direction {
                    Direction::Forward => kernel,
                    Direction::Backward if stride == 1 || dilation == 1 => kernel.div_ceil(stride),
                    Direction::Backward => return false,
                };
                let pads_little = is_thrifty(taps, width.most_taps())
                    && is_thrifty(width.padded_len(size[W]), needed(W));
                pads_little && has_lines() && can_read(W)
            }
            Self::Strips => {
                let fits = width.most_taps() <= MAX_SHUFFLES.min(lanes);
                let is_plain = width.windows.dilation == 1 && pass.axis(D).most_taps() == 1;
                pass.kernels.strips.is_some() && fits && is_plain && can_read(W)
            }
            Self::LongWindows => can_read(W),
            Self::AxisByAxis => {
                let cut = pass.innermost_taps();
                fits(volume(pass.split(cut).1.reach_size([1; 5]))) && (D..cut).all(is_compact)
            }
            Self::Scalar => true,
        }
    }
}

impl MaxGradient {
    /// For forward axes, and so many channels in a pixel.
    pub fn choose(axes: &[Axis; 3], channels: usize, kernels: &Microkernels) -> Self {
        let lanes = kernels.lanes;
        let [depth, height, width] = axes.map(|axis| axis.windows);
        if (height.dilation, width.dilation) != (1, 1)
            || plane(axes).saturating_mul(channels) > MAX_PLANE
        {
            return Self::ScalarScatter;
        }
        // For each pixel of dx, in comparisons of vectors.
        let (mut taps, mut scatter) = (1.0, channels as f64 * SCATTER_COST);
        for axis in axes {
            let windows = axis.windows.output as f64 / axis.windows.input as f64;
            (taps, scatter) = (taps * windows * axis.most_taps() as f64, scatter * windows);
        }
        let gather = (taps + 1.0) * channels.div_ceil(lanes) as f64 + PIXEL_COST;
        let most_taps =
            axes.iter().fold(1, |taps, axis| axis.backward().most_taps().saturating_mul(taps));
        // The test of a column is off by up to the width for each row of a window, which must stay
        // under its unit. The first row of a window may lie in the padding.
        let span = height.kernel.saturating_mul(width.input);
        let is_adaptive = axes.iter().any(|axis| axis.windows.is_adaptive);
        let has_strips = !is_adaptive
            && kernels.strips.is_some()
            && channels == 1
            && depth.input == 1
            && depth.output == 1;
        let (side, stride) = if lanes >= MASKED_LANES { (SMALL_WINDOW, 2) } else { (2, 1) };
        let is_small =
            [height, width].iter().all(|axis| axis.kernel <= side && axis.stride <= stride);
        // With shorter rows, few lanes would have a window.
        if has_strips && is_small && width.input >= 6 * width.stride * width.stride {
            Self::GatherStrips
        } else if gather <= scatter && channels > 1 && most_taps <= MOST_TAPS && depth.dilation == 1
        {
            Self::Gather
        } else if height.kernel == 1
            || span <= MAX_PLANE / 2 && span as u64 * (width.input as u64) < 1 << 32
        {
            Self::Scatter
        } else {
            Self::ScalarScatter
        }
    }
}
