//! The layout of a tensor, of which the other layouts are special cases.

use std::array::from_fn;
use std::cmp::Reverse;
use std::fmt;

use super::{
    Joined, Layout, MatLayout, VecLayout, checked_strides, dense_strides, sealed, too_large,
};
use crate::Result;
use crate::error::invalid;

/// The most axes that a tensor with channels has: batch, channels and three spatial ones.
pub const MAX_RANK: usize = 5;

/// The most axes that any tensor has: eight batch axes, rows and columns.
pub const MAX_AXES: usize = 10;

/// Where a dense tensor of shape `[N, C, spatial...]` stores its channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChannelOrder {
    /// Plane after plane: NCW, NCHW or NCDHW.
    First,
    /// Innermost: NWC, NHWC or NDHWC.
    Last,
}

/// Up to [`MAX_AXES`] axes with any strides. The stride of an axis of length 1 reads as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorLayout {
    rank: usize,
    /// Axes past the rank have length 1.
    shape: [usize; MAX_AXES],
    strides: [isize; MAX_AXES],
}

impl TensorLayout {
    /// A tensor with one stride for each axis.
    pub fn new(shape: &[usize], strides: &[isize]) -> Result<Self> {
        require_rank(shape, "a tensor", MAX_AXES)?;
        if strides.len() != shape.len() {
            let (shape, strides) = (Joined(shape, "x"), Joined(strides, ", "));
            return Err(invalid!("shape {shape} needs one stride for each axis, not ({strides})"));
        }
        let mut layout = Self::unchecked(shape, strides);
        layout.strides =
            checked_strides(layout.shape, layout.strides).ok_or_else(|| too_large(shape))?;
        Ok(layout)
    }

    /// A dense tensor. The shape is `[N, C, spatial...]` in either order.
    pub fn dense(shape: &[usize], order: ChannelOrder) -> Result<Self> {
        require_rank(shape, "a tensor with channels", MAX_RANK)?;
        let rank = shape.len();
        let mut axes = from_fn::<_, MAX_AXES, _>(|axis| axis);
        if order == ChannelOrder::Last && rank > 2 {
            axes[1..rank].rotate_left(1);
        }
        Self::new(shape, &dense_strides(shape, axes[..rank].iter().copied())[..rank])
    }

    pub(crate) fn row_major(shape: &[usize]) -> Result<Self> {
        require_rank(shape, "a tensor", MAX_AXES)?;
        Self::new(shape, &dense_strides(shape, 0..shape.len())[..shape.len()])
    }

    /// The same elements, with axis `order[i]` in place `i`.
    pub(crate) fn permuted(&self, order: &[usize]) -> Result<Self> {
        if order.len() != self.rank || !(0..self.rank).all(|axis| order.contains(&axis)) {
            let (order, shape) = (Joined(order, ", "), Joined(self.shape(), "x"));
            return Err(invalid!("({order}) is not an order of the axes of a tensor of {shape}"));
        }
        Ok(Self::of_checked_axes(order.iter().map(|&axis| (self.shape[axis], self.strides[axis]))))
    }

    /// The layout with these lengths and strides, which are those of some layout.
    pub(crate) fn of_checked_axes(axes: impl Iterator<Item = (usize, isize)>) -> Self {
        let mut layout = Self::unchecked(&[], &[]);
        for (axis, (len, stride)) in axes.enumerate() {
            (layout.rank, layout.shape[axis], layout.strides[axis]) = (axis + 1, len, stride);
        }
        layout
    }

    /// One matrix of a tensor, whose rows times columns must be within the limit even if it is empty.
    pub(crate) fn last_two_axes(&self) -> MatLayout {
        let (rows, cols) = (self.rank - 2, self.rank - 1);
        MatLayout {
            shape: [1, self.shape[rows], self.shape[cols]],
            strides: [0, self.strides[rows], self.strides[cols]],
        }
    }

    fn unchecked(shape: &[usize], strides: &[isize]) -> Self {
        let rank = shape.len();
        let mut layout = Self { rank, shape: [1; MAX_AXES], strides: [0; MAX_AXES] };
        layout.shape[..rank].copy_from_slice(shape);
        layout.strides[..rank].copy_from_slice(&strides[..rank]);
        layout
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// The stride of each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    /// Whether this is the [dense](Self::dense) layout in `order`. With one channel it is so in both.
    pub fn is_dense(&self, order: ChannelOrder) -> bool {
        Self::dense(self.shape(), order).is_ok_and(|dense| dense == *self)
    }

    /// The same elements as `[N, C, D, H, W]`, with length 1 for the outer spatial axes that it lacks. A
    /// tensor with more axes stays as it is.
    #[must_use]
    pub fn ncdhw(mut self) -> Self {
        let lacking = MAX_RANK.saturating_sub(self.rank);
        self.shape[2..MAX_RANK].rotate_right(lacking.min(3));
        self.strides[2..MAX_RANK].rotate_right(lacking.min(3));
        self.rank += lacking;
        self
    }

    /// The axes from the longest stride to the shortest.
    fn axes_by_stride(&self) -> [usize; MAX_AXES] {
        let mut axes = from_fn::<_, MAX_AXES, _>(|axis| axis);
        axes[..self.rank].sort_by_key(|&axis| Reverse(self.strides[axis].unsigned_abs()));
        axes
    }

    /// The shape with each broadcast axis cut to one element.
    fn stored_shape(&self) -> [usize; MAX_AXES] {
        from_fn(|axis| match self.strides[axis] {
            0 => self.shape[axis].min(1),
            _ => self.shape[axis],
        })
    }

    /// The distinct elements, in the order in which [`Self::compacted`] stores them.
    pub(crate) fn in_storage_order(&self) -> Self {
        let (axes, shape) = (self.axes_by_stride(), self.stored_shape());
        Self {
            rank: self.rank,
            shape: axes.map(|axis| shape[axis]),
            strides: axes.map(|axis| self.strides[axis]),
        }
    }

    /// The layout without gaps or negative strides. It keeps the order of its axes, and broadcast ones stay so.
    pub(crate) fn compacted(&self) -> Self {
        let dense = dense_strides(&self.stored_shape(), self.axes_by_stride().into_iter());
        let strides = from_fn(|axis| if self.strides[axis] == 0 { 0 } else { dense[axis] });
        Self { strides, ..*self }
    }

    /// Calls `visit` with the offset and length of each run of adjacent elements, in row-major order.
    pub(crate) fn for_each_run(
        &self,
        mut visit: impl FnMut(isize, usize) -> Result<()>,
    ) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let (mut outer, mut run) = (self.rank, 1);
        while outer > 0 && (self.shape[outer - 1] == 1 || self.strides[outer - 1] == run as isize) {
            outer -= 1;
            run *= self.shape[outer];
        }
        let (mut index, mut offset) = ([0; MAX_AXES], 0);
        loop {
            visit(offset, run)?;
            let Some(axis) = (0..outer).rfind(|&axis| index[axis] + 1 < self.shape[axis]) else {
                return Ok(());
            };
            index[axis] += 1;
            index[axis + 1..].fill(0);
            offset = index.iter().zip(self.strides).map(|(&at, stride)| at as isize * stride).sum();
        }
    }

    /// Splits the tensor into equal batches of matrices that hold its elements in row-major order: their layout, and
    /// the offset of each. Axes that are evenly spaced are merged first, so there is usually one.
    pub(crate) fn matrices(&self) -> (MatLayout, impl Iterator<Item = isize> + use<>) {
        let (mut shape, mut strides, mut at) = ([1; MAX_AXES], [0; MAX_AXES], MAX_AXES - 1);
        if self.is_empty() {
            shape[at] = 0;
        } else {
            for axis in (0..self.rank).rev().filter(|&axis| self.shape[axis] > 1) {
                let next = isize::checked_mul(strides[at], shape[at] as isize);
                if shape[at] > 1 && next != Some(self.strides[axis]) {
                    at -= 1;
                }
                if shape[at] == 1 {
                    strides[at] = self.strides[axis];
                }
                shape[at] *= self.shape[axis];
            }
        }
        let ([outer @ .., batch, rows, cols], [.., batch_stride, row_stride, col_stride]) =
            (shape, strides);
        let offsets = (0..outer.iter().product()).map(move |mut index: usize| {
            let steps = outer.iter().zip(strides).rev().map(|(len, stride)| {
                let at = index % len;
                index /= len;
                at as isize * stride
            });
            steps.sum()
        });
        let strides = [batch_stride, row_stride, col_stride];
        (MatLayout { shape: [batch, rows, cols], strides }, offsets)
    }
}

fn require_rank(shape: &[usize], kind: &str, most: usize) -> Result<()> {
    if shape.len() <= most {
        return Ok(());
    }
    Err(invalid!("{kind} has at most {most} axes, but this one has {}", shape.len()))
}

impl From<VecLayout> for TensorLayout {
    fn from(vector: VecLayout) -> Self {
        Self::unchecked(&[vector.len], &[vector.stride])
    }
}

/// The tensor `[batch, rows, cols]`.
impl From<MatLayout> for TensorLayout {
    fn from(matrix: MatLayout) -> Self {
        Self::unchecked(&matrix.shape, &matrix.strides)
    }
}

impl VecLayout {
    pub(crate) fn compacted(&self) -> Self {
        Self { stride: self.stride.signum().abs(), ..*self }
    }
}

impl MatLayout {
    pub(crate) fn compacted(&self) -> Self {
        let [batch, row, col, ..] = TensorLayout::from(*self).compacted().strides;
        Self { strides: [batch, row, col], ..*self }
    }
}

impl sealed::Axes for TensorLayout {
    #[inline]
    fn axes(&self) -> impl Iterator<Item = (usize, isize)> + Clone {
        self.shape().iter().copied().zip(self.strides.iter().copied())
    }
}

impl Layout for TensorLayout {}

impl fmt::Display for TensorLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with strides ({})", Joined(self.shape(), "x"), Joined(self.strides(), ", "))
    }
}
