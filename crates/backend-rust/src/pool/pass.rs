//! One reduction of windows: forward pooling, or the gradient of an average.

use polyblas_backend::exhaustive::{DType, PoolKind};

use super::kernels::{Indices, Microkernels, Reduction};
use crate::spatial::{Axis, C, D, Direction, H, P, Point, Region, Tensor, W, size_of_type, volume};

/// Each element of `y` is the max or the average of the elements of `x` that the axes give it. Backwards, `x` is the
/// gradient of the windows, and each has its own divisor.
///
/// The `unsafe` functions that take a pass and a tile need the CPU to have the instruction set of `kernels`, the tile to
/// be writable in `y` and `indices`, and its [reach](Self::reach) to be readable in `x`.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub kernels: &'static Microkernels,
    pub kind: PoolKind,
    pub axes: [Axis; 3],
    pub x: Tensor,
    pub y: Tensor,
    pub indices: Option<Tensor>,
    /// How the index of a tap changes along each axis. In an average, it is the row.
    pub index_strides: Point,
}

impl Pass {
    /// One with no indices.
    pub fn new(
        kernels: &'static Microkernels,
        kind: PoolKind,
        axes: [Axis; 3],
        x: Tensor,
        y: Tensor,
    ) -> Self {
        let [_, height, width] = axes.map(|axis| axis.windows.input);
        let index_strides = if kind == PoolKind::Max {
            [0, height.wrapping_mul(width), width, 1, 0]
        } else {
            [0, 0, 1, 0, 0]
        };
        Self { kernels, kind, axes, x, y, indices: None, index_strides }
    }

    /// One of `D`, `H` and `W`.
    #[inline]
    pub fn axis(&self, axis: usize) -> &Axis {
        &self.axes[axis - D]
    }

    pub fn direction(&self) -> Direction {
        self.axes[0].direction
    }

    /// Whether it is the gradient of a max, whose `indices` go with x.
    pub fn is_unpool(&self) -> bool {
        self.kind == PoolKind::Max && self.direction() == Direction::Backward
    }

    /// The fastest that may be right.
    pub fn reduction(&self) -> Reduction {
        match (self.kind, self.indices) {
            (PoolKind::Max, None) => Reduction::Max,
            (PoolKind::Max, Some(_)) => Reduction::ArgMax,
            (PoolKind::AvgIncludePad | PoolKind::AvgExcludePad, _) => Reduction::Sum,
        }
    }

    /// One axis's factor of a window's divisor. It is never 0, and is the same for all windows of a forward run.
    #[inline]
    pub fn divisor(&self, axis: usize, window: usize) -> f64 {
        let windows = &self.axis(axis).windows;
        let taps = match self.kind {
            PoolKind::Max => 1,
            PoolKind::AvgIncludePad => windows.padded_taps(window),
            PoolKind::AvgExcludePad => windows.taps(window).count,
        };
        taps.max(1) as isize as f64
    }

    /// The inverse of [`Self::divisor`].
    #[inline]
    pub fn scale(&self, axis: usize, window: usize) -> f64 {
        if self.kind == PoolKind::Max { 1.0 } else { 1.0 / self.divisor(axis, window) }
    }

    /// The divisor that all windows share, if they do.
    pub fn common_divisor(&self) -> Option<f64> {
        (D..=W).try_fold(1.0, |product, axis| {
            let windows = &self.axis(axis).windows;
            // Only the windows at the ends can lack taps.
            let is_whole = |window| self.divisor(axis, window) == windows.kernel as f64;
            (windows.output == 1
                || !windows.is_adaptive && is_whole(0) && is_whole(windows.output - 1))
            .then(|| product * self.divisor(axis, 0))
        })
    }

    /// A box that holds the inputs of a region of outputs.
    pub fn reach(&self, outputs: &Region) -> Region {
        (D..=W).fold(*outputs, |reach, axis| {
            reach.with(axis, self.axis(axis).reach(outputs.range(axis)))
        })
    }

    /// The largest reach of a tile of this size.
    pub fn reach_size(&self, size: Point) -> Point {
        let [depth, height, width] = &self.axes;
        [
            size[P],
            depth.reach_len(size[D]),
            height.reach_len(size[H]),
            width.reach_len(size[W]),
            size[C],
        ]
    }

    /// The most inputs that one output has.
    pub fn most_taps(&self) -> usize {
        self.axes.iter().map(Axis::most_taps).fold(1, usize::saturating_mul)
    }

    /// The innermost axis along which an output may have several inputs, or `D`.
    pub fn innermost_taps(&self) -> usize {
        (H..=W).rfind(|&axis| self.axis(axis).most_taps() > 1).unwrap_or(D)
    }

    pub fn index(&self, tap: Point) -> usize {
        (D..=W).map(|axis| tap[axis] * self.index_strides[axis]).sum()
    }

    /// The bytes of so many scalars.
    #[inline]
    pub fn bytes(&self, scalars: usize) -> usize {
        scalars.saturating_mul(size_of_type(self.kernels.scalar))
    }

    /// Roughly the time that so many outputs take, as bytes moved.
    pub fn traffic(&self, size: Point) -> usize {
        let taps = self.axes.iter().map(Axis::most_taps).fold(0, usize::saturating_add);
        let per_output = if self.indices.is_some() { 3 + taps / 2 } else { 1 + taps / 8 };
        self.bytes(
            volume(self.reach_size(size)).saturating_add(volume(size).saturating_mul(per_output)),
        )
    }

    /// Whether the kernels can use a box of a tensor in place, if they need it dense from this axis inwards.
    pub fn is_usable(&self, tensor: &Tensor, axis: usize, size: Point) -> bool {
        tensor.dtype == self.kernels.scalar && tensor.is_dense(axis, size)
    }

    /// The [blocks](Tensor::block) of y and of the indices that start at a point. Both tensors must
    /// have the steps of these loops.
    #[inline]
    pub fn outputs(&self, at: Point, loops: &[(usize, isize)], len: usize) -> (*mut u8, Indices) {
        let indices = match &self.indices {
            Some(indices) if self.is_unpool() => {
                Indices::I32(indices.at([at[P], 0, 0, 0, at[C]]).cast())
            }
            Some(indices) => block_of(indices, at, loops, len),
            None => Indices::Nowhere,
        };
        (self.y.block(self.y.offset(at), loops, len), indices)
    }

    /// The pass along the axes from `cut` inwards, and the one along the others that then takes its
    /// results. The caller gives them the tensor between.
    pub fn split(&self, cut: usize) -> (Self, Self) {
        let (mut inner, mut outer) = (*self, *self);
        for (axis, along) in (D..).zip(self.axes) {
            let (inputs, outputs) = along.lens();
            if axis < cut {
                inner.axes[axis - D] = along.identity(inputs);
            } else {
                outer.axes[axis - D] = along.identity(outputs);
            }
        }
        (inner, outer)
    }
}

/// The [block](Tensor::block) of a tensor of indices that starts at a point.
#[inline]
pub(super) fn block_of(
    indices: &Tensor,
    at: Point,
    loops: &[(usize, isize)],
    len: usize,
) -> Indices {
    let first = indices.block(indices.offset(at), loops, len);
    if indices.dtype == DType::I64 {
        Indices::I64(first.cast())
    } else {
        Indices::I32(first.cast())
    }
}
