//! Choosing the kernel and the tile size of a pass, from its descriptor and the instruction set alone.

use polyblas_backend::DType;

use super::axis::{Axis, Role};
use super::kernels::{TileKernel, descend, repeat, rolling, separable, wide};
use super::pass::Pass;
use super::tensor::Tensor;
use super::tiles::{C, D, H, N, Order, Point, SCRATCH_BYTES, TILE_BYTES, W, shrink, volume};
use super::vector::MAX_LANE_INDEX;

/// Kernels that need no help to stay in a cache take about so many tiles: enough to share between threads.
const STREAMED_TILES: usize = 32;
/// The channels that a tile keeps if they are contiguous: a few cache lines, so that prefetchers see a stream.
const CHANNEL_RUN: usize = 64;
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

/// The ways of laying vectors over the windows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lanes {
    Channels,
    Rolling,
    Separable,
    Columns,
    Taps,
    Repeat,
}

impl Lanes {
    fn of(pass: &Pass, size: Point) -> Option<Self> {
        let (lanes, width) = (pass.kernels.lanes, &pass.axes[2]);
        let inputs = pass.reach_size(size);
        let has_planes = 2 * size[C] > lanes;
        // Whichever has more elements decides, since the other may have to be transposed.
        let order = match volume(inputs) < volume(size) {
            true => pass.y.order(size),
            false => pass.x.order(inputs),
        };
        let (regular, advance) = width.regular();
        let has_long_rows = regular.len().min(size[W]) >= lanes;
        // Unless planes share the work of finding which lane came first, a max repays it only on long rows.
        let is_global = size[D..] == [1; 3];
        let long_window = if pass.is_max && !is_global { 16 * lanes } else { lanes.max(8) };
        let has_long_windows =
            width.role == Role::Pool && width.step() == 1 && width.taps() >= long_window;
        Some(if order == Order::Channels && (has_planes || !has_long_rows) {
            Self::Channels
        } else if repeat::fits(&pass.axes)
            && size[W] == width.windows.input
            && (size[W] >= 2 * lanes || !has_planes)
        {
            Self::Repeat
        } else if rolling::fits(&pass.axes) && (3 * size[W] > lanes || !has_planes) {
            Self::Rolling
        } else if separating_pays(pass, size) && !(has_long_windows && size[W] == 1) {
            Self::Separable
        } else if has_long_windows
            && (advance >= lanes / 2 || size[W] == 1 || !has_long_rows && !has_planes)
        {
            Self::Taps
        } else if has_long_rows && (!has_planes || columns_beat_transposing(pass, size)) {
            Self::Columns
        } else if size[C] > 1 {
            Self::Channels
        } else {
            return None;
        })
    }

    fn order(self) -> Order {
        if self == Self::Channels { Order::Channels } else { Order::Rows }
    }
}

/// Whether windows are high enough, and rows long enough, to repay transposing what a pass down the columns leaves.
fn separating_pays(pass: &Pass, size: Point) -> bool {
    let ([depth, height, width], lanes) = (&pass.axes, pass.kernels.lanes);
    // That kernel always finds indices, which a max of overlapping windows is faster without.
    let is_slowed = pass.is_max && pass.indices.is_none() && height.overlaps();
    !is_slowed
        && depth.taps().saturating_mul(height.taps()) >= 4
        && size[C] * size[H] >= lanes
        && width.reach_len(size[W]) >= 2 * lanes
        && width.reach_len(1) <= separable::MAX_COLS
}

/// Whether a row of outputs takes fewer cycles in place than through channels-last copies. The figures are rough.
fn columns_beat_transposing(pass: &Pass, size: Point) -> bool {
    let (lanes, cols) = (pass.kernels.lanes as f64, size[W] as f64);
    let (regular, advance) = pass.axes[2].regular();
    let regular = regular.len().min(size[W]);
    let taps: f64 = pass.axes.iter().map(|axis| axis.taps() as f64).product();
    let per_tap = if advance <= 2 { 1.0 + advance as f64 } else { 1.5 * lanes };
    let vectors = regular.next_multiple_of(2 * pass.kernels.lanes) as f64 / lanes;
    let in_place = 60.0 + vectors * taps * per_tap + (cols - regular as f64) * (60.0 + 6.0 * taps);
    let moved = (volume(pass.reach_size(size)) as f64 / volume(size) as f64 + 1.0) * cols;
    in_place < (12.0 * moved + 1.5 * taps * cols) / lanes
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
                    !Self::descends(pass, size) && (has_fewer_steps || !Self::is_wide(pass, size))
                }
                _ => true,
            }
    }

    fn descends(pass: &Pass, size: Point) -> bool {
        descend::fits(&pass.axes)
            && size[C] >= descend::VECTORS * pass.kernels.lanes
            && size[H] >= 3
    }

    fn is_wide(pass: &Pass, size: Point) -> bool {
        let taps = pass.axes.iter().map(Axis::taps).fold(1, usize::saturating_mul);
        size[C] >= 16 * pass.kernels.lanes
            && taps >= 32
            && pass.axes[2].taps() > 1
            && !pass.axes.iter().any(Axis::overlaps)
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
        let [depth, height, width] = pass.axes.map(|axis| axis.least_tile());
        let (row, descends) = (width.max(64 * kernels.lanes), Self::descends(pass, size));
        let is_wide = Self::is_wide(pass, size);
        let streamed_bytes =
            (pass.traffic(size) / STREAMED_TILES).clamp(TILE_BYTES, 16 * TILE_BYTES);
        let tile = match lanes {
            _ if staged.any() => Self::tile_in_scratch(pass, size, lanes.order(), &scratch)?,
            Lanes::Rolling => {
                let steps = [(N, 1), (C, 1), (D, 1), (H, 16), (W, 256)];
                shrink(size, &steps, &|tile| pass.traffic(tile) <= streamed_bytes)
            }
            Lanes::Repeat => shrink(size, &[(N, 1), (C, 1), (D, 1), (H, 1)], &|tile| {
                pass.traffic(tile) <= TILE_BYTES
            }),
            Lanes::Channels if descends => {
                let steps = [(N, 1), (D, 1), (H, 16), (W, 2)];
                shrink(size, &steps, &|tile| pass.traffic(tile) <= 4 * TILE_BYTES)
            }
            Lanes::Separable => {
                let steps =
                    [(N, 1), (C, 2 * kernels.lanes), (D, 1), (C, 1), (H, 2 * kernels.lanes)];
                shrink(size, &steps, &|tile| {
                    pass.traffic(tile) <= streamed_bytes.max(4 * TILE_BYTES)
                })
            }
            Lanes::Channels if is_wide => {
                let steps = [(N, 1), (D, 1), (H, 1), (W, 1), (C, 8 * CHANNEL_RUN)];
                shrink(size, &steps, &|tile| pass.traffic(tile) <= 16 * TILE_BYTES)
            }
            Lanes::Channels => {
                let steps = [
                    (N, 1),
                    (D, 1),
                    (H, 1),
                    (W, 64),
                    (C, 8 * CHANNEL_RUN),
                    (W, 1),
                    (C, CHANNEL_RUN),
                ];
                shrink(size, &steps, &|tile| {
                    pass.traffic(tile) <= streamed_bytes.max(4 * TILE_BYTES)
                })
            }
            _ => {
                let steps = [
                    (N, 1),
                    (C, kernels.lanes),
                    (C, 4),
                    (C, 1),
                    (D, depth),
                    (H, height),
                    (W, row),
                    (D, 1),
                    (H, 1),
                    (W, kernels.lanes),
                ];
                shrink(size, &steps, &|tile| pass.traffic(tile) <= TILE_BYTES)
            }
        };
        let tile = match lanes {
            Lanes::Separable => {
                let tile = shrink(tile, &[(H, 1)], &|tile| tile[H] <= separable::MAX_ROWS);
                shrink(tile, &[(W, 1)], &|tile| {
                    tile[W].max(pass.axes[2].reach_len(tile[W])) <= separable::MAX_COLS
                })
            }
            Lanes::Channels if is_wide => {
                shrink(tile, &[(C, CHANNEL_RUN)], &|tile| tile[C] <= wide::MAX_CHANNELS)
            }
            _ => tile,
        };
        // That kernel takes whole rows, which may be too long for scratch.
        let lanes =
            if lanes == Lanes::Repeat && tile[W] < size[W] { Lanes::Columns } else { lanes };
        let fewest_channels = (size[C] - 1) % tile[C] + 1;
        let descends = descends && fewest_channels >= descend::VECTORS * kernels.lanes;
        let kernel = match lanes {
            Lanes::Channels if descends => kernels.descend,
            Lanes::Channels if is_wide && fewest_channels >= wide::VECTORS * kernels.lanes => {
                kernels.wide
            }
            Lanes::Channels => kernels.channels,
            Lanes::Separable => kernels.separable,
            Lanes::Rolling => kernels.rolling,
            Lanes::Columns => kernels.columns,
            Lanes::Taps => kernels.taps,
            Lanes::Repeat => kernels.repeat,
        };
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
