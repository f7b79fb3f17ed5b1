//! How users describe pooling.

use super::{PoolAxis, PoolGeometry};
use crate::Result;
use crate::error::invalid;
use crate::layout::Joined;

pub(super) const MAX_AXES: usize = 3;

/// What is computed over each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolKind {
    /// The largest real element. NaN wins, and padding never does.
    Max,
    /// The sum, divided by the taps on real elements or on padding.
    AvgIncludePad,
    /// The sum, divided by the taps on real elements.
    AvgExcludePad,
}

/// How many windows there are when the stride does not divide the padded input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// Only whole windows. MXNet calls it "valid".
    #[default]
    Floor,
    /// A partial last window too, unless it would start past the input: PyTorch's and ONNX's `ceil_mode`.
    Ceil,
    /// A partial last window too, wherever it starts: MXNet's "full".
    Full,
}

/// One value for each spatial axis. It keeps the length of a list that is too long, for the error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PerAxis {
    len: usize,
    values: [usize; MAX_AXES],
}

impl PerAxis {
    pub fn new(values: impl AsRef<[usize]>) -> Self {
        let values = values.as_ref();
        Self {
            len: values.len(),
            values: std::array::from_fn(|axis| values.get(axis).copied().unwrap_or(0)),
        }
    }

    pub fn for_rank(self, rank: usize, name: &str) -> Result<[usize; MAX_AXES]> {
        if self.len != rank {
            return Err(invalid!(
                "the {name} has {} axes, but the input has {rank} spatial axes",
                self.len
            ));
        }
        Ok(self.values)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Padding {
    None,
    Explicit { lo: PerAxis, hi: PerAxis },
    SameUpper,
    SameLower,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum RoundingRule {
    Fixed(Rounding),
    Caffe,
}

/// A pooling layer, for inputs of any size. Each list has one value for each spatial axis, of which there are one to
/// three. By default the stride is the kernel, there is no padding or dilation, and the rounding is `Floor`.
///
/// ```
/// use polyblas_backend::{Pool, Rounding};
///
/// let pool = Pool::max([2, 2]).stride([2, 2]).rounding(Rounding::Full);
/// assert_eq!(pool.output_shape([1, 256, 75, 75])?, [1, 256, 38, 38]);
/// # Ok::<(), polyblas_backend::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Pool {
    kind: PoolKind,
    /// `None` covers the whole input.
    kernel: Option<PerAxis>,
    stride: Option<PerAxis>,
    dilation: Option<PerAxis>,
    padding: Padding,
    rounding: RoundingRule,
    /// The output size of adaptive pooling.
    adaptive: Option<PerAxis>,
}

impl Pool {
    /// Pooling of any kind.
    pub fn new(kind: PoolKind, kernel: impl AsRef<[usize]>) -> Self {
        Self { kernel: Some(PerAxis::new(kernel)), ..Self::global(kind) }
    }

    /// Max pooling.
    pub fn max(kernel: impl AsRef<[usize]>) -> Self {
        Self::new(PoolKind::Max, kernel)
    }

    /// Average pooling in which padding counts as zeros, as PyTorch's does by default.
    pub fn avg_include_pad(kernel: impl AsRef<[usize]>) -> Self {
        Self::new(PoolKind::AvgIncludePad, kernel)
    }

    /// Average pooling of the real elements alone, as ONNX's does by default.
    pub fn avg_exclude_pad(kernel: impl AsRef<[usize]>) -> Self {
        Self::new(PoolKind::AvgExcludePad, kernel)
    }

    /// One window over each whole plane.
    pub fn global(kind: PoolKind) -> Self {
        let (padding, rounding) = (Padding::None, RoundingRule::Fixed(Rounding::Floor));
        Self { kind, kernel: None, stride: None, dilation: None, padding, rounding, adaptive: None }
    }

    /// Adaptive pooling to this `output` size, which may exceed the input's. Along an axis of n inputs, output `o` has
    /// those from `floor(o·n / output)` to before `ceil((o + 1)·n / output)`. It takes no other setting.
    pub fn adaptive(kind: PoolKind, output: impl AsRef<[usize]>) -> Self {
        Self { adaptive: Some(PerAxis::new(output)), ..Self::global(kind) }
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl AsRef<[usize]>) -> Self {
        Self { stride: Some(PerAxis::new(stride)), ..self }
    }

    /// The distance between the taps of a window: 1 is dense.
    pub fn dilation(self, dilation: impl AsRef<[usize]>) -> Self {
        Self { dilation: Some(PerAxis::new(dilation)), ..self }
    }

    /// The same padding at both ends of each axis.
    pub fn pad(self, pad: impl AsRef<[usize]>) -> Self {
        self.pad_ends(&pad, &pad)
    }

    /// The padding before and after each axis.
    pub fn pad_ends(self, lo: impl AsRef<[usize]>, hi: impl AsRef<[usize]>) -> Self {
        Self { padding: Padding::Explicit { lo: PerAxis::new(lo), hi: PerAxis::new(hi) }, ..self }
    }

    /// ONNX's `SAME_UPPER` and TensorFlow's `SAME`: pads for `ceil(input / stride)` windows, the odd element at the
    /// end. The rounding is then ignored.
    pub fn same_upper(self) -> Self {
        Self { padding: Padding::SameUpper, ..self }
    }

    /// ONNX's `SAME_LOWER`: as [`same_upper`](Self::same_upper), with the odd element at the start.
    pub fn same_lower(self) -> Self {
        Self { padding: Padding::SameLower, ..self }
    }

    /// How the windows are counted.
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding: RoundingRule::Fixed(rounding), ..self }
    }

    /// Caffe's rounding: `Ceil` if any pad is nonzero, otherwise `Full`.
    pub fn caffe_rounding(self) -> Self {
        Self { rounding: RoundingRule::Caffe, ..self }
    }

    /// The shape of the output, for an input of shape `[N, C, spatial...]`.
    pub fn output_shape(&self, input: impl AsRef<[usize]>) -> Result<Vec<usize>> {
        let input = input.as_ref();
        let geometry = self.geometry(input)?;
        Ok(input[..2]
            .iter()
            .copied()
            .chain(geometry.axes().iter().map(|axis| axis.output))
            .collect())
    }

    /// The windows for an input of shape `[N, C, spatial...]`.
    pub(super) fn geometry(&self, input: &[usize]) -> Result<PoolGeometry> {
        spatial_axes(input)
            .and_then(|spatial| self.resolve(spatial))
            .map_err(|error| error.context(format_args!("pool of {}", Joined(input, "x"))))
    }

    fn resolve(&self, spatial: &[usize]) -> Result<PoolGeometry> {
        let rank = spatial.len();
        let kernel = self.kernel.unwrap_or(PerAxis::new(spatial)).for_rank(rank, "kernel")?;
        let is_padded = matches!(self.padding, Padding::Explicit { lo, hi } if [lo.values, hi.values] != [[0; MAX_AXES]; 2]);
        let rounding = match (self.padding, self.rounding) {
            (Padding::SameUpper | Padding::SameLower, _) => Rounding::Floor,
            (_, RoundingRule::Fixed(rounding)) => rounding,
            (_, RoundingRule::Caffe) if is_padded => Rounding::Ceil,
            (_, RoundingRule::Caffe) => Rounding::Full,
        };
        if self.adaptive.is_some() && Self::global(self.kind) != (Self { adaptive: None, ..*self })
        {
            return Err(invalid!("adaptive pooling has no stride, dilation, padding or rounding"));
        }
        let outputs = self.adaptive.map(|sizes| sizes.for_rank(rank, "output size")).transpose()?;
        let axes = self.each_axis(spatial, kernel, kernel, |at, axis| match outputs {
            Some(outputs) => PoolAxis::adaptive(axis.input, outputs[at]),
            None => self.with_same_padding(axis)?.rounded(rounding),
        })?;
        Ok(PoolGeometry { kind: self.kind, rounding, rank, axes })
    }

    /// Depth, height and width. `count_windows` gets the number of each spatial axis, and that axis as it was given.
    pub(super) fn each_axis(
        &self,
        spatial: &[usize],
        kernel: [usize; MAX_AXES],
        default_stride: [usize; MAX_AXES],
        count_windows: impl Fn(usize, PoolAxis) -> Result<PoolAxis>,
    ) -> Result<[PoolAxis; MAX_AXES]> {
        let rank = spatial.len();
        let or = |list: Option<PerAxis>, name, default| {
            list.map_or(Ok(default), |list| list.for_rank(rank, name))
        };
        let stride = or(self.stride, "stride", default_stride)?;
        let dilation = or(self.dilation, "dilation", [1; MAX_AXES])?;
        let (lo, hi) = match self.padding {
            Padding::Explicit { lo, hi } => {
                (lo.for_rank(rank, "padding")?, hi.for_rank(rank, "padding")?)
            }
            _ => ([0; MAX_AXES], [0; MAX_AXES]),
        };
        let mut axes = [PoolAxis::UNIT; MAX_AXES];
        for (at, axis) in axes[MAX_AXES - rank..].iter_mut().enumerate() {
            let (input, kernel, stride, dilation) =
                (spatial[at], kernel[at], stride[at], dilation[at]);
            let given = PoolAxis {
                input,
                kernel,
                stride,
                dilation,
                pad_lo: lo[at],
                pad_hi: hi[at],
                ..*axis
            };
            *axis = count_windows(at, given)
                .map_err(|error| error.context(format_args!("spatial axis {at}")))?;
        }
        Ok(axes)
    }

    pub(super) fn with_same_padding(&self, axis: PoolAxis) -> Result<PoolAxis> {
        let extent = axis.checked_extent()?;
        let last_start = (axis.input - 1) / axis.stride * axis.stride;
        let ends = self.same_ends((last_start + extent).saturating_sub(axis.input));
        Ok(ends.map_or(axis, |[pad_lo, pad_hi]| PoolAxis { pad_lo, pad_hi, ..axis }))
    }

    /// How "same" padding splits `total` between the ends, or `None` for any other padding.
    pub(super) fn same_ends(&self, total: usize) -> Option<[usize; 2]> {
        match self.padding {
            Padding::SameUpper => Some([total / 2, total.div_ceil(2)]),
            Padding::SameLower => Some([total.div_ceil(2), total / 2]),
            Padding::None | Padding::Explicit { .. } => None,
        }
    }
}

pub(super) fn spatial_axes(shape: &[usize]) -> Result<&[usize]> {
    let spatial = shape.get(2..).filter(|spatial| (1..=MAX_AXES).contains(&spatial.len()));
    spatial.ok_or_else(|| invalid!("the shape must be N, C and one to three spatial sizes"))
}
