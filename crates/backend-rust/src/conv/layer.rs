//! A convolution in the one form that its passes share.

use std::ops::Range;

use polyblas_backend::exhaustive::Activation;
use polyblas_backend::{ConvGeometry, PoolAxis};

use super::kernels::Microkernels;
use crate::spatial::{
    Axis, C, Cohort, D, Direction, H, P, Point, Region, SCRATCH_BYTES, Tensor, W, shrink, volume,
};

/// The terms of a sum that are added in registers. It sets the order of sums, so it does not follow the caches.
const KC: usize = 1152;
/// The most taps of a part.
const MOST_TAPS: usize = 256;
/// Past this dilation, a copy of the rows that several taps reach would be mostly gaps.
const MOST_COPIED_DILATION: usize = 8;
/// The most channels that are read in place though they are not adjacent.
const MOST_PLANES: usize = 4;

/// `y = Σ x·w` over the taps and the channels of a group. Backwards, `x` is dy and `y` is dx.
///
/// The `unsafe` functions that take a layer need the CPU to have the instruction set of `kernels`, and its tensors to be
/// valid for their sizes.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    pub kernels: &'static Microkernels,
    pub axes: [Axis; 3],
    pub images: usize,
    pub groups: usize,
    /// The channels of one group in x, and in y.
    pub depth: usize,
    pub width: usize,
    /// Whether each channel of y reads only its own of x. Such a layer counts as one group of depth 1.
    pub is_depthwise: bool,
    pub x: Tensor,
    pub y: Tensor,
    /// Of the first group. Along `P` lie the channels of x, and along `C` those of y.
    pub w: Tensor,
    pub w_group_stride: isize,
}

/// `y = activation(sum + beta·y + bias)`
pub(super) struct Epilogue {
    pub beta: f64,
    pub bias: Option<Tensor>,
    pub activation: Activation,
}

/// Some channels of y: the same columns of each of some groups. Several groups have all their columns.
#[derive(Clone)]
pub(super) struct Slab {
    pub groups: Range<usize>,
    pub cols: Range<usize>,
}

impl Layer {
    pub fn new(
        kernels: &'static Microkernels,
        geometry: &ConvGeometry,
        direction: Direction,
        [mut x, mut w, y]: [Tensor; 3],
    ) -> Self {
        let (mut axes, mut groups) = (geometry.dhw().map(Axis::forward), geometry.groups());
        let [mut depth, mut width] =
            [geometry.channels(), geometry.filters()].map(|all| all / groups);
        let w_group_stride = w.step(P, width);
        match direction {
            Direction::Forward => w.strides.swap(P, C),
            Direction::Backward => (axes, depth, width) = (axes.map(Axis::backward), width, depth),
        }
        // Rows that no window reads need no copy.
        for (axis, along) in (D..W).zip(&mut axes).filter(|_| direction == Direction::Forward) {
            let PoolAxis { kernel, stride, output, .. } = along.windows;
            if kernel == 1 && along.interior() == (0..output) {
                (x.strides[axis], *along) = (x.step(axis, stride), along.identity(output));
            }
        }
        let is_depthwise = depth == 1 && width == 1 && groups > 1;
        if is_depthwise {
            (width, groups, w.strides[C]) = (groups, 1, w_group_stride);
        }
        let images = geometry.batch();
        Self { kernels, axes, images, groups, depth, width, is_depthwise, x, y, w, w_group_stride }
    }

    /// One of `D`, `H` and `W`.
    #[inline]
    pub fn axis(&self, axis: usize) -> &Axis {
        &self.axes[axis - D]
    }

    /// The pixels of y, with one channel.
    pub fn pixels(&self) -> Point {
        let [depth, height, width] = self.axes.map(|axis| axis.lens().1);
        [self.images, depth, height, width, 1]
    }

    /// The terms of a sum: the channels of x along `P`, and the taps.
    pub fn terms(&self) -> Point {
        let [depth, height, width] = self.axes.map(|axis| axis.windows.kernel);
        [self.depth, depth, height, width, 1]
    }

    /// Roughly the time that it takes, in the units of [`WORK_PER_THREAD`](crate::spread::WORK_PER_THREAD).
    pub fn work(&self) -> usize {
        let windows = self.axes.iter().map(|axis| axis.windows.output);
        let sums =
            windows.chain([self.images, self.groups, self.width]).fold(1, usize::saturating_mul);
        self.kernels.bytes(sums.saturating_mul(volume(self.terms()).saturating_add(8)))
    }

    /// Whether the tiles can use x or y where it lies.
    pub fn is_usable(&self, tensor: &Tensor, channels: usize) -> bool {
        tensor.dtype == self.kernels.scalar && (tensor.strides[C] == 1 || channels == 1)
    }

    /// Whether x has so few channels that the tiles take them from planes, as the image of a first layer does.
    pub fn reads_planes(&self) -> bool {
        self.x.dtype == self.kernels.scalar
            && self.x.strides[C] != 1
            && !self.is_depthwise
            && (2..=MOST_PLANES).contains(&(self.groups * self.depth))
    }

    pub fn copies_x(&self) -> bool {
        !self.reads_planes()
            && !self.is_usable(
                &self.x,
                self.groups * if self.is_depthwise { self.width } else { self.depth },
            )
    }

    /// The size of the parts that the [terms](Self::terms) are cut into, with at most `most_channels`.
    pub fn part(&self, most_channels: usize) -> Point {
        let (mut part, copies_x) = (self.terms(), self.copies_x());
        part[P] = part[P].min(16);
        for axis in [D, H] {
            if copies_x && self.axis(axis).windows.dilation > MOST_COPIED_DILATION {
                part[axis] = 1;
            }
        }
        let fits = |part: Point| {
            let reach = volume(self.reach_size([1, 1, 1, 1, self.kernels.nr], part));
            volume(part) / part[P] <= MOST_TAPS
                && (!copies_x || self.kernels.bytes(reach) <= SCRATCH_BYTES / 8)
        };
        part = shrink(part, &[(D, 1), (H, 1), (W, 1)], &fits);
        let reach = if copies_x { volume(self.reach_size([1; 5], part)) } else { 1 };
        let most =
            (KC / (volume(part) / part[P])).min(SCRATCH_BYTES / 8 / self.kernels.bytes(reach));
        part[P] = crate::pieces::Pieces::at_most(self.depth, most.min(most_channels), 16).longest();
        part
    }

    /// The channels of y that a slab has.
    pub fn outputs_of(&self, Slab { groups, cols }: &Slab) -> Range<usize> {
        groups.start * self.width + cols.start..(groups.end - 1) * self.width + cols.end
    }

    /// The box of x that a part of the sums of some pixels and channels reads.
    pub fn reach(&self, pixels: &Region, Slab { groups, cols }: &Slab, part: &Region) -> Region {
        let channels = match self.is_depthwise {
            true => cols.clone(),
            false => {
                groups.start * self.depth + part.start[P]
                    ..(groups.end - 1) * self.depth + part.range(P).end
            }
        };
        (D..=W).fold(pixels.with(C, channels), |reach, axis| {
            reach.with(axis, self.axis(axis).reach_by(pixels.range(axis), part.range(axis)))
        })
    }

    /// The largest reach of a box of this size, by a part of this size.
    pub fn reach_size(&self, mut size: Point, part: Point) -> Point {
        for axis in D..=W {
            let mut along = *self.axis(axis);
            along.windows.kernel = part[axis];
            size[axis] = along.reach_len(size[axis]);
        }
        size
    }

    /// The size of even bands that have at most so many pixels, in whole squares of side `tile`. If x is copied, with so
    /// many channels, their reach fits in scratch.
    pub fn band(&self, most_pixels: usize, tile: usize, part: Point, channels: usize) -> Point {
        let (mut all, mut most) = (self.pixels(), most_pixels / (tile * tile));
        (all[H], all[W]) = (all[H].div_ceil(tile), all[W].div_ceil(tile));
        loop {
            let (mut band, mut left) = ([1; 5], most.max(1));
            for axis in [W, H, D, P] {
                // Several rows share most of their inputs.
                let limit = if axis == W { left.div_ceil(all[H].min(4)) } else { left };
                band[axis] = all[axis].div_ceil(all[axis].div_ceil(limit));
                left /= band[axis];
            }
            (band[H], band[W]) = (band[H] * tile, band[W] * tile);
            let reach = volume(self.reach_size(band, part));
            let is_compact = reach / 64 <= volume(band) * volume(part) / part[P];
            let bytes = self.kernels.bytes(reach.saturating_mul(self.kernels.pitch(channels)));
            if most <= 1 || !self.copies_x() || is_compact && bytes <= SCRATCH_BYTES / 2 {
                return band;
            }
            most = most * 2 / 3;
        }
    }

    /// x, or else a copy of its `reach` in `room`.
    ///
    /// # Safety
    /// As for a layer. If it [copies x](Self::copies_x), the room must hold the reach with [its pitch](Microkernels::pitch).
    pub unsafe fn input(&self, reach: &Region, room: Tensor) -> Tensor {
        if !self.copies_x() {
            return self.x;
        }
        let copy = room.pitched(reach, self.kernels.pitch(reach.size[C]));
        if !reach.is_empty() {
            // SAFETY: the reach lies in x, and the room holds it.
            unsafe { (self.kernels.copy)(&self.x, &copy, reach) };
        }
        copy
    }

    /// Visits the cohorts along `D`, `H` and `W` of some pixels, with regard to the taps of a part.
    pub fn each_cohort(&self, pixels: &Region, part: &Region, visit: &mut dyn FnMut(&[Cohort; 3])) {
        let along = |axis| self.axis(axis).cohorts(pixels.range(axis), part.range(axis));
        for slices in along(D) {
            for rows in along(H) {
                along(W).for_each(|cols| visit(&[slices, rows, cols]));
            }
        }
    }

    /// Whether it is 3×3 in one slice, with no stride or dilation.
    pub fn is_square_3(&self) -> bool {
        let [depth, height, width] = self.axes.map(|axis| axis.windows);
        let is_plain = |axis: PoolAxis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1);
        (depth.input, depth.output, depth.kernel, depth.pad_lo) == (1, 1, 1, 0)
            && is_plain(height)
            && is_plain(width)
    }
}
