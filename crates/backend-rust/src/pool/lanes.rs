//! Which vector kernel suits a pass, and the tiles that it likes.

use super::axis::{Axis, Role};
use super::kernels::{TileKernel, descend, repeat, rolling, separable, wide};
use super::pass::Pass;
use super::tiles::{C, D, H, N, Order, Point, TILE_BYTES, W, shrink, volume};

/// Kernels that need no help to stay in a cache take about so many tiles: enough to share between threads.
const STREAMED_TILES: usize = 32;
/// The channels that a tile keeps if they are contiguous: a few cache lines, so that prefetchers see a stream.
pub(super) const CHANNEL_RUN: usize = 64;

/// The ways of laying vectors over the windows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lanes {
    Channels,
    Rolling,
    Separable,
    Columns,
    Taps,
    Repeat,
}

impl Lanes {
    pub fn of(pass: &Pass, size: Point) -> Option<Self> {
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

    pub fn order(self) -> Order {
        if self == Self::Channels { Order::Channels } else { Order::Rows }
    }

    /// The tile for operands that need no copy.
    pub fn tile_in_place(self, pass: &Pass, size: Point) -> Point {
        let lanes = pass.kernels.lanes;
        let streamed = (pass.traffic(size) / STREAMED_TILES).clamp(TILE_BYTES, 16 * TILE_BYTES);
        let within = |bytes: usize, steps: &[(usize, usize)]| {
            shrink(size, steps, &|tile| pass.traffic(tile) <= bytes)
        };
        let (short_run, long_run) = ((C, CHANNEL_RUN), (C, 8 * CHANNEL_RUN));
        match self {
            Self::Rolling => within(streamed, &[(N, 1), (C, 1), (D, 1), (H, 16), (W, 256)]),
            Self::Repeat => within(TILE_BYTES, &[(N, 1), (C, 1), (D, 1), (H, 1)]),
            Self::Separable => within(
                streamed.max(4 * TILE_BYTES),
                &[(N, 1), (C, 2 * lanes), (D, 1), (C, 1), (H, 2 * lanes)],
            ),
            Self::Channels if descends(pass, size) => {
                within(4 * TILE_BYTES, &[(N, 1), (D, 1), (H, 16), (W, 2)])
            }
            Self::Channels if is_wide(pass, size) => {
                within(16 * TILE_BYTES, &[(N, 1), (D, 1), (H, 1), (W, 1), long_run])
            }
            Self::Channels => within(
                streamed.max(4 * TILE_BYTES),
                &[(N, 1), (D, 1), (H, 1), (W, 64), long_run, (W, 1), short_run],
            ),
            Self::Columns | Self::Taps => {
                let [depth, height, width] = pass.axes.map(|axis| axis.least_tile());
                let steps = [
                    (N, 1),
                    (C, lanes),
                    (C, 4),
                    (C, 1),
                    (D, depth),
                    (H, height),
                    (W, width.max(64 * lanes)),
                    (D, 1),
                    (H, 1),
                    (W, lanes),
                ];
                within(TILE_BYTES, &steps)
            }
        }
    }

    /// Shrinks a tile to what the kernel has room for.
    pub fn within_limits(self, pass: &Pass, size: Point, tile: Point) -> Point {
        match self {
            Self::Separable => {
                let tile = shrink(tile, &[(H, 1)], &|tile| tile[H] <= separable::MAX_ROWS);
                shrink(tile, &[(W, 1)], &|tile| {
                    tile[W].max(pass.axes[2].reach_len(tile[W])) <= separable::MAX_COLS
                })
            }
            Self::Channels if is_wide(pass, size) => {
                shrink(tile, &[(C, CHANNEL_RUN)], &|tile| tile[C] <= wide::MAX_CHANNELS)
            }
            _ => tile,
        }
    }

    pub fn kernel(self, pass: &Pass, size: Point, tile: Point) -> TileKernel {
        let kernels = pass.kernels;
        let fewest_vectors = ((size[C] - 1) % tile[C] + 1) / kernels.lanes;
        match self {
            Self::Channels if descends(pass, size) && fewest_vectors >= descend::VECTORS => {
                kernels.descend
            }
            Self::Channels if is_wide(pass, size) && fewest_vectors >= wide::VECTORS => {
                kernels.wide
            }
            Self::Channels => kernels.channels,
            Self::Separable => kernels.separable,
            Self::Rolling => kernels.rolling,
            Self::Taps => kernels.taps,
            // That kernel takes whole rows, which may be too long for scratch.
            Self::Repeat if tile[W] == size[W] => kernels.repeat,
            Self::Repeat | Self::Columns => kernels.columns,
        }
    }
}

/// Whether lanes of channels roll down the columns.
pub(super) fn descends(pass: &Pass, size: Point) -> bool {
    descend::fits(&pass.axes) && size[C] >= descend::VECTORS * pass.kernels.lanes && size[H] >= 3
}

/// Whether lanes of channels read each window once, in the order of memory.
pub(super) fn is_wide(pass: &Pass, size: Point) -> bool {
    size[C] >= 16 * pass.kernels.lanes
        && pass.taps() >= 32
        && pass.axes[2].taps() > 1
        && !pass.axes.iter().any(Axis::overlaps)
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
