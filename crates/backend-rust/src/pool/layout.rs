//! Sees the operands of a call as planes of pixels, whichever way their channels lie.

use polyblas_backend::exhaustive::DType;
use polyblas_backend::{PoolGeometry, TensorLayout};

use crate::spatial::{Axis, C, D, H, P, Point, Tensor, W, size_of_type};

/// The axes of a layout that come before the spatial ones.
const IMAGES: usize = 0;
const CHANNELS: usize = 1;

/// The longest that a plane of halves may be as one row, since a whole window of it is then copied.
const MOST_FLAT_HALVES: usize = 32 << 10;

/// What the axes of a [`Point`] stand for.
pub(super) struct View {
    /// The axis of a layout that the planes lie along.
    plane_axis: usize,
    planes: usize,
    channels: usize,
    /// How many times the work is done, along the other axis: more than once only where images and channels-first planes are
    /// not one sequence.
    pub repeats: usize,
    /// Forwards.
    pub axes: [Axis; 3],
}

impl View {
    /// The work follows the order of `large`, which is x or dx. Where there is x too, it is among the `others`.
    pub fn new(
        geometry: &PoolGeometry,
        dtype: DType,
        large: &TensorLayout,
        others: [Option<&TensorLayout>; 2],
    ) -> Self {
        let large = large.ncdhw();
        let (shape, strides) = (large.shape(), large.strides());
        let (images, channels) = (shape[IMAGES], shape[CHANNELS]);
        let is_outside = |axis: usize| {
            shape[axis] == 1 || strides[CHANNELS].unsigned_abs() < strides[axis].unsigned_abs()
        };
        let all = || others.into_iter().flatten().map(|layout| layout.ncdhw()).chain([large]);
        let is_sequence = |layout: TensorLayout| {
            layout.strides()[CHANNELS].checked_mul(channels as isize)
                == Some(layout.strides()[IMAGES])
        };
        let (plane_axis, planes, channels, repeats) = if channels == 1 || (2..5).all(is_outside) {
            (IMAGES, images, channels, 1)
        } else if images == 1 || all().all(is_sequence) {
            (CHANNELS, images * channels, 1, 1)
        } else if images > channels {
            (IMAGES, images, 1, channels)
        } else {
            (CHANNELS, channels, 1, images)
        };
        let mut axes = geometry.dhw().map(Axis::forward);
        // Rows that follow one another, and are pooled whole, become one long row. Indices stay the same.
        for outer in [H, D] {
            let (rows, row) = (axes[outer - D], axes[W - D]);
            let len = rows.windows.input * row.windows.input;
            let continues = |layout: TensorLayout| {
                layout.shape()[outer + 1] == 1
                    || layout.strides()[W + 1] == 1
                        && layout.strides()[outer + 1] == row.windows.input as isize
            };
            let fits = len
                <= if size_of_type(dtype) == 2 { MOST_FLAT_HALVES } else { i32::MAX as usize >> 4 };
            if !(channels == 1 && rows.is_whole() && row.is_whole() && fits && all().all(continues))
            {
                break;
            }
            (axes[outer - D], axes[W - D]) = (rows.whole(1), row.whole(len));
        }
        Self { plane_axis, planes, channels, repeats, axes }
    }

    /// The size of x.
    pub fn inputs(&self) -> Point {
        let [depth, height, width] = self.axes.map(|axis| axis.windows.input);
        [self.planes, depth, height, width, self.channels]
    }

    /// The size of y.
    pub fn outputs(&self) -> Point {
        let [depth, height, width] = self.axes.map(|axis| axis.windows.output);
        [self.planes, depth, height, width, self.channels]
    }

    /// One repeat of an operand whose first element is at `origin`.
    pub fn tensor(
        &self,
        layout: &TensorLayout,
        dtype: DType,
        origin: *mut u8,
        repeat: usize,
    ) -> Tensor {
        let mut tensor = Tensor::of_images(layout, dtype, origin);
        let strides = [tensor.strides[P], tensor.strides[C]];
        tensor.strides[P] = strides[self.plane_axis];
        tensor.shifted(strides[1 - self.plane_axis].wrapping_mul(repeat as isize))
    }
}
