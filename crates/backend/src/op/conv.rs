//! How users describe a convolution, and its geometry for one input.

use super::PoolAxis;
use super::geometry::MAX_EXTENT;
use super::pool::{MAX_AXES, PerAxis, spatial_axes};
use crate::error::invalid;
use crate::layout::Joined;
use crate::{Pool, PoolKind, Result, Rounding, TensorLayout};

/// A convolution layer without its weights, for inputs of any size. Like all in neural networks, it is a
/// cross-correlation. The weights are `[filters, C / groups, kernel...]`, and give the size of the kernel.
///
/// Each list has one value for each spatial axis, of which there are one to three. By default the stride is 1, and there
/// is one group and no padding or dilation.
///
/// ```
/// use polyblas_backend::Conv;
///
/// let down = Conv::new().stride([2, 2]).pad([1, 1]);
/// assert_eq!(down.output_shape([1, 3, 32, 32], [16, 3, 3, 3])?, [1, 16, 16, 16]);
/// let up = Conv::transposed().stride([2, 2]).pad([1, 1]).output_pad([1, 1]);
/// assert_eq!(up.output_shape([1, 16, 16, 16], [16, 3, 3, 3])?, [1, 3, 32, 32]);
/// # Ok::<(), polyblas_backend::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conv {
    /// Only its stride, dilation and padding count.
    pub(crate) windows: Pool,
    groups: usize,
    output_pad: Option<PerAxis>,
    is_transposed: bool,
    pub(super) allows_fast: bool,
    /// Fewer windows than fit, with which an op line describes the gradients of a transposed layer.
    window_counts: Option<PerAxis>,
}

impl Default for Conv {
    fn default() -> Self {
        Self::new()
    }
}

impl Conv {
    /// A convolution.
    pub fn new() -> Self {
        Self {
            windows: Pool::global(PoolKind::Max),
            groups: 1,
            output_pad: None,
            is_transposed: false,
            allows_fast: false,
            window_counts: None,
        }
    }

    /// A transposed convolution, whose weights are `[C, filters / groups, kernel...]`. Along an axis, n inputs give
    /// `(n − 1)·stride + (kernel − 1)·dilation + 1 + output_pad − lo − hi` outputs, or with "same" padding `n·stride`.
    pub fn transposed() -> Self {
        Self { is_transposed: true, ..Self::new() }
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl AsRef<[usize]>) -> Self {
        Self { windows: self.windows.stride(stride), ..self }
    }

    /// The distance between the taps of a window: 1 is dense.
    pub fn dilation(self, dilation: impl AsRef<[usize]>) -> Self {
        Self { windows: self.windows.dilation(dilation), ..self }
    }

    /// The same number of zeros at both ends of each axis.
    pub fn pad(self, pad: impl AsRef<[usize]>) -> Self {
        Self { windows: self.windows.pad(pad), ..self }
    }

    /// The zeros before and after each axis.
    pub fn pad_ends(self, lo: impl AsRef<[usize]>, hi: impl AsRef<[usize]>) -> Self {
        Self { windows: self.windows.pad_ends(lo, hi), ..self }
    }

    /// ONNX's `SAME_UPPER` and TensorFlow's `SAME`: pads for `ceil(input / stride)` windows, the odd zero at the end.
    pub fn same_upper(self) -> Self {
        Self { windows: self.windows.same_upper(), ..self }
    }

    /// ONNX's `SAME_LOWER`: as [`same_upper`](Self::same_upper), with the odd zero at the start.
    pub fn same_lower(self) -> Self {
        Self { windows: self.windows.same_lower(), ..self }
    }

    /// Splits the channels and the filters into this many groups, each convolved on its own.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Further outputs at the end of each axis of a transposed convolution: fewer than the stride or the dilation.
    pub fn output_pad(self, output_pad: impl AsRef<[usize]>) -> Self {
        Self { output_pad: Some(PerAxis::new(output_pad)), ..self }
    }

    /// Lets a backend use Winograd's transforms where the stride and dilation are 1. They round more, and may spread a
    /// non-finite value to the outputs nearby. The gradient of the weights ignores it.
    pub fn allow_fast(self) -> Self {
        Self { allows_fast: true, ..self }
    }

    pub(crate) fn window_counts(self, counts: &[usize]) -> Self {
        Self { window_counts: Some(PerAxis::new(counts)), ..self }
    }

    /// Whether it was made by [`transposed`](Self::transposed).
    pub fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// The shape of the output, for an input of shape `[N, C, spatial...]` and weights of this shape.
    pub fn output_shape(
        &self,
        input: impl AsRef<[usize]>,
        weights: impl AsRef<[usize]>,
    ) -> Result<Vec<usize>> {
        let name = if self.is_transposed { "conv_transpose" } else { "conv" };
        let geometry = self.geometry(name, input.as_ref(), weights.as_ref())?;
        let shape: Vec<_> = self.output_of(&geometry).collect();
        TensorLayout::row_major(&shape)
            .map_err(|error| error.context(format_args!("{name}: the output")))?;
        Ok(shape)
    }

    /// The shape of the weights of `filters` filters, for an input of this shape.
    pub(crate) fn weights_shape(
        &self,
        input: &[usize],
        filters: usize,
        kernel: &[usize],
    ) -> Result<Vec<usize>> {
        spatial_axes(input)?;
        self.require_groups(input[1], filters)?;
        let (outer, inner) =
            if self.is_transposed { (input[1], filters) } else { (filters, input[1]) };
        Ok([&[outer, inner / self.groups], kernel].concat())
    }

    pub(super) fn output_of(&self, geometry: &ConvGeometry) -> impl Iterator<Item = usize> {
        let (channels, len): (_, fn(&PoolAxis) -> usize) = match self.is_transposed {
            true => (geometry.channels, |axis| axis.input),
            false => (geometry.filters, |axis| axis.output),
        };
        [geometry.batch, channels].into_iter().chain(geometry.axes().iter().map(len))
    }

    /// The geometry of this layer or, if it is transposed, of the convolution whose gradient it is.
    pub(super) fn geometry(&self, op: &str, input: &[usize], w: &[usize]) -> Result<ConvGeometry> {
        self.resolve(input, w)
            .map_err(|error| error.context(format_args!("{op} of {}", Joined(input, "x"))))
    }

    fn require_groups(&self, channels: usize, filters: usize) -> Result<()> {
        let groups = self.groups;
        for (name, count) in [("groups", groups), ("channels", channels), ("filters", filters)] {
            if count == 0 {
                return Err(invalid!("the number of {name} is 0"));
            } else if count % groups != 0 {
                return Err(invalid!("{groups} groups do not divide {count} {name}"));
            }
        }
        Ok(())
    }

    fn resolve(&self, input: &[usize], w: &[usize]) -> Result<ConvGeometry> {
        let (spatial, groups) = (spatial_axes(input)?, self.groups);
        let (rank, shown) = (spatial.len(), Joined(w, "x"));
        if w.len() != input.len() {
            let kernel = w.len().saturating_sub(2);
            return Err(invalid!(
                "the weights are {shown}: the kernel has {kernel} axes, but the input has {rank} spatial axes"
            ));
        }
        let (filters, channels) = (w[0], w[1].saturating_mul(groups));
        let (read, written, form) = match self.is_transposed {
            true => (filters, channels, "C, filters / groups"),
            false => (channels, filters, "filters, C / groups"),
        };
        self.require_groups(input[1], written)?;
        if read != input[1] {
            return Err(invalid!(
                "the weights are {shown}, but must be [{form}, kernel...] with C = {} and groups = {groups}",
                input[1]
            ));
        }
        if self.output_pad.is_some() && !self.is_transposed {
            return Err(invalid!("only a transposed convolution has output padding"));
        }
        let for_rank =
            |list: Option<PerAxis>, name| list.map(|list| list.for_rank(rank, name)).transpose();
        let output_pad = for_rank(self.output_pad, "output padding")?.unwrap_or_default();
        let counts = for_rank(self.window_counts, "number of windows")?;
        let kernel = PerAxis::new(&w[2..]).for_rank(rank, "kernel")?;
        let axes = self.windows.each_axis(spatial, kernel, [1; MAX_AXES], |at, axis| {
            if self.is_transposed {
                return self.transposed_axis(axis, output_pad[at]);
            }
            let axis = self.windows.with_same_padding(axis)?.rounded(Rounding::Floor)?;
            match counts.map_or(axis.output, |counts| counts[at]) {
                output if (1..=axis.output).contains(&output) => Ok(PoolAxis { output, ..axis }),
                output => Err(invalid!("it has 1 to {} windows, not {output}", axis.output)),
            }
        })?;
        Ok(ConvGeometry { batch: input[0], channels, filters, groups, rank, axes })
    }

    /// The axis that has a window for each input of `given`.
    fn transposed_axis(&self, given: PoolAxis, output_pad: usize) -> Result<PoolAxis> {
        let (extent, PoolAxis { input: windows, stride, dilation, .. }) =
            (given.checked_extent()?, given);
        if output_pad >= stride.max(dilation) {
            return Err(invalid!(
                "the output padding is {output_pad}, but must be less than the stride ({stride}) or the dilation ({dilation})"
            ));
        }
        let padded = (windows - 1).saturating_mul(stride).saturating_add(extent + output_pad);
        let same_size = windows.saturating_mul(stride);
        if padded.max(same_size) > MAX_EXTENT {
            return Err(invalid!("the output size is over the limit of {MAX_EXTENT}"));
        }
        let (input, [pad_lo, pad_hi]) =
            match self.windows.same_ends(padded.saturating_sub(same_size)) {
                Some(ends) => (same_size, ends),
                None => (
                    padded.saturating_sub(given.pad_lo + given.pad_hi),
                    [given.pad_lo, given.pad_hi],
                ),
            };
        if input == 0 {
            let padding = pad_lo + pad_hi;
            return Err(invalid!("there is no output: the padding cuts {padding} off {padded}"));
        }
        Ok(PoolAxis { input, output: windows, pad_lo, pad_hi, ..given })
    }
}

/// The sizes and windows of a convolution, which its three passes share.
///
/// An axis can have fewer windows than would fit, if it comes from a transposed layer with output padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvGeometry {
    batch: usize,
    channels: usize,
    filters: usize,
    groups: usize,
    rank: usize,
    /// Depth, height and width; absent outer axes are [`PoolAxis::UNIT`].
    axes: [PoolAxis; MAX_AXES],
}

impl ConvGeometry {
    /// The number of images.
    #[inline]
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// The channels of x, in all groups together.
    #[inline]
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The channels of y, in all groups together.
    #[inline]
    pub fn filters(&self) -> usize {
        self.filters
    }

    /// The number of groups, which divides both the channels and the filters.
    #[inline]
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// The number of taps in a window.
    #[inline]
    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// The one to three spatial axes, outermost first.
    #[inline]
    pub fn axes(&self) -> &[PoolAxis] {
        &self.axes[MAX_AXES - self.rank..]
    }

    /// Depth, height and width, to go with [`TensorLayout::ncdhw`].
    #[inline]
    pub fn dhw(&self) -> &[PoolAxis; 3] {
        &self.axes
    }
}
