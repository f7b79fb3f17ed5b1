//! Choosing the kernel and the tile size of a pass, from its descriptor and the instruction set alone.

use polyblas_backend::DType;

use super::axis::{Axis, Role};
use super::kernels::TileKernel;
use super::lanes::{CHANNEL_RUN, Lanes, descends, is_wide};
use super::pass::Pass;
use super::tensor::Tensor;
use super::tiles::{C, D, H, N, Order, Point, SCRATCH_BYTES, TILE_BYTES, W, shrink, volume};
use crate::simd::lanes::MAX_LANE_INDEX;

/// The planes that are transposed together. Each is a stream to prefetch.
const TRANSPOSED_PLANES: usize = 16;
const PAGE: usize = 4096;
/// What storing a result and loading it again costs, in taps.
const ROUND_TRIP_TAPS: usize = 3;

/// The operands that go through a dense copy in scratch.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub x: bool,
    pub y: bool,
    pub indices: bool,
}

impl Staged {
    pub fn any(self) -> bool {
        self.x || self.y || self.indices
    }

    /// The types and sizes of the copies.
    pub fn tensors(self, scalar: DType, inputs: Point, outputs: Point) -> [(DType, Point); 3] {
        [(self.x, scalar, inputs), (self.y, scalar, outputs), (self.indices, DType::I32, outputs)]
            .map(|(is_staged, dtype, size)| (dtype, if is_staged { size } else { [0; 5] }))
    }
}

#[allow(
    clippy::large_enum_variant,
    reason = "a plan lives on the stack, and a call must not allocate"
)]
pub(super) enum Method {
    Scalar,
    Vector {
        kernel: TileKernel,
        staged: Staged,
    },
    /// Two passes with these axes, one after the other.
    Twice([[Axis; 3]; 2]),
}

pub(super) struct Plan {
    pub method: Method,
    pub tile: Point,
    /// Of the tiles, and within scratch.
    pub order: Order,
}

impl Plan {
    /// The plan for so many outputs, none of them of an empty window.
    pub fn fastest(pass: &Pass, size: Point) -> Self {
        if pass.axes.iter().any(|axis| axis.role == Role::SpreadUneven) {
            let divide = pass.axes.map(|axis| axis.in_role(Role::Divide));
            let spread = pass.axes.map(|axis| axis.in_role(Role::Spread { divisor: 1 }));
            return Self::twice(pass, size, [divide, spread])
                .unwrap_or_else(|| Self::scalar(pass, size));
        }
        let [depth, height, width] = pass.axes;
        if pass.indices.is_some() || width.role != Role::Pool {
            return Self::single(pass, size);
        }
        let keep = |axis: Axis, len| axis.sliding(len, 1);
        let separated = || {
            let rows =
                [keep(depth, depth.windows.input), keep(height, height.windows.input), width];
            Self::twice(pass, size, [rows, [depth, height, keep(width, width.windows.output)]])
        };
        let single = || Self::vector(pass, size);
        match Self::separates(pass, size) {
            true => separated().or_else(single),
            // Separate passes need less scratch for one window.
            false => single().or_else(|| Lanes::of(pass, size).and_then(|_| separated())),
        }
        .unwrap_or_else(|| Self::scalar(pass, size))
    }

    /// As [`Self::fastest`], in one pass.
    pub fn single(pass: &Pass, size: Point) -> Self {
        Self::vector(pass, size).unwrap_or_else(|| Self::scalar(pass, size))
    }

    /// The plan that runs anything.
    pub fn scalar(pass: &Pass, size: Point) -> Self {
        let steps = [N, C, D, H, W].map(|axis| (axis, 1));
        let tile = shrink(size, &steps, &|tile| pass.traffic(tile) <= TILE_BYTES);
        Self { method: Method::Scalar, tile, order: Order::Rows }
    }

    /// Whether reducing rows first, and then across them, takes fewer steps.
    fn separates(pass: &Pass, size: Point) -> bool {
        let [depth, height, width] = pass.axes.map(|axis| axis.taps() as f64);
        let inputs = pass.reach_size(size);
        let rows_per_output = inputs[D] as f64 * inputs[H] as f64 / (size[D] * size[H]) as f64;
        let round_trip = ROUND_TRIP_TAPS as f64;
        let has_fewer_steps = rows_per_output * (width + round_trip) + depth * height + round_trip
            < depth * height * width;
        // Taps that are pages apart are too many streams for a cache, unless they are taken a row at a time.
        let tap_bytes = pass.x.strides[W].unsigned_abs().saturating_mul(pass.x.dtype.size());
        (has_fewer_steps || tap_bytes >= PAGE && width >= 4.0 && depth * height >= 4.0)
            && match Lanes::of(pass, size) {
                Some(Lanes::Rolling | Lanes::Separable) => false,
                Some(Lanes::Channels) => {
                    !descends(pass, size) && (has_fewer_steps || !is_wide(pass, size))
                }
                _ => true,
            }
    }

    fn vector(pass: &Pass, size: Point) -> Option<Self> {
        let plane =
            pass.axes.iter().fold(1usize, |plane, axis| plane.saturating_mul(axis.windows.input));
        if pass.is_max && plane > MAX_LANE_INDEX {
            return None;
        }
        let (lanes, kernels) = (Lanes::of(pass, size)?, pass.kernels);
        let axis = lanes.order().axes()[0];
        let is_usable = |tensor: &Tensor, size: Point| tensor.is_contiguous(axis, size[axis]);
        let takes_any_output = lanes == Lanes::Taps;
        let staged = Staged {
            x: pass.x.dtype != kernels.scalar || !is_usable(&pass.x, pass.reach_size(size)),
            y: pass.y.dtype != kernels.scalar || !takes_any_output && !is_usable(&pass.y, size),
            indices: pass
                .indices
                .is_some_and(|indices| !takes_any_output && !is_usable(&indices, size)),
        };
        let scratch = |tile| {
            let tensors = staged.tensors(kernels.scalar, pass.reach_size(tile), tile);
            tensors.iter().fold(0usize, |sum, (dtype, size)| {
                sum.saturating_add(volume(*size).saturating_mul(dtype.size()))
            })
        };
        let tile = match staged.any() {
            true => Self::tile_in_scratch(pass, size, lanes.order(), &scratch)?,
            false => lanes.tile_in_place(pass, size),
        };
        let tile = lanes.within_limits(pass, size, tile);
        let kernel = lanes.kernel(pass, size, tile);
        Some(Self { method: Method::Vector { kernel, staged }, tile, order: lanes.order() })
    }

    fn twice(pass: &Pass, size: Point, axes: [[Axis; 3]; 2]) -> Option<Self> {
        let order = Lanes::of(pass, size).map_or(Order::Rows, Lanes::order);
        let second = Pass { axes: axes[1], ..*pass };
        let scratch =
            |tile| volume(second.reach_size(tile)).saturating_mul(pass.kernels.scalar.size());
        let tile = Self::tile_in_scratch(pass, size, order, &scratch)?;
        Some(Self { method: Method::Twice(axes), tile, order })
    }

    /// A tile for which `scratch` gives about [`TILE_BYTES`], or `None` if even one window needs too much.
    fn tile_in_scratch(
        pass: &Pass,
        size: Point,
        order: Order,
        scratch: &dyn Fn(Point) -> usize,
    ) -> Option<Point> {
        let lanes = pass.kernels.lanes;
        let [depth, height, width] = pass.axes.map(|axis| axis.least_tile());
        let is_transposed =
            pass.x.order(pass.reach_size(size)) == Order::Rows && pass.y.strides[C] != 1;
        let (channels, fewest, row) = match order {
            Order::Rows => (1, 1, width.max(64 * lanes)),
            Order::Channels if is_transposed => (TRANSPOSED_PLANES, lanes, width.max(256)),
            Order::Channels => (CHANNEL_RUN, lanes, width.max(8)),
        };
        let steps = match order == Order::Channels && !is_transposed && depth.max(height) == 1 {
            // With no rows to share, tiles can follow memory.
            true => [(N, 1), (D, 1), (H, 1), (W, row), (C, channels)],
            false => [(N, 1), (C, channels), (D, depth), (H, height), (W, row)],
        };
        let tile = shrink(size, &steps, &|tile| scratch(tile) <= TILE_BYTES);
        let steps = [(C, fewest), (W, width.max(lanes)), (D, 1), (H, 1), (W, 1)];
        let fits = |tile| scratch(tile) <= SCRATCH_BYTES;
        Some(shrink(tile, &steps, &fits)).filter(|&tile| fits(tile))
    }
}
