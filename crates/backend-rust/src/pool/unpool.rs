//! The gradient of a max, in tiles of dx. They never depend on the number of threads, so neither do
//! the sums.

use polyblas_backend::Result;
use polyblas_backend::exhaustive::{DType, PoolKind};

use super::choice::MaxGradient;
use super::kernels::{Microkernels, Reduction};
use super::pass::Pass;
use super::scatter::Sums;
use super::spans::MAX_SPANS;
use super::{direct, execute};
use crate::spatial::{
    Axis, BYTES_PER_THREAD, C, D, H, L2_BYTES, P, Point, Region, SCRATCH_BYTES, Stage, Tensor, W,
    shrink, size_of_type, volume,
};
use crate::workers::Workers;

/// The windows whose indices are found, or whose gradients are copied, at a time.
const WINDOWS_AT_ONCE: usize = 8 << 10;
/// The windows of a tile that is gathered: part of any L2 cache.
const GATHERED: usize = 48 << 10;
/// A gradient is cut into about so many tiles: enough to share, and few enough that few windows meet two.
const TILES: usize = 8;
/// The channels of a tile that has only some: a cache line of halves.
const CHANNEL_RUN: usize = 32;

/// What says where each window's gradient goes.
#[derive(Clone, Copy)]
pub(super) enum Winners {
    Indices(Tensor),
    Input(Tensor),
}

/// Its `unsafe` functions need the CPU to have the instruction set of `kernels`, and the tensors to be valid.
#[derive(Clone, Copy)]
pub(super) struct Unpool {
    pub kernels: &'static Microkernels,
    pub method: MaxGradient,
    /// Forwards.
    pub axes: [Axis; 3],
    pub winners: Winners,
    pub dy: Tensor,
    pub dx: Tensor,
}

impl Unpool {
    /// Computes all of dx, which has this size.
    pub unsafe fn run(&self, size: Point, workers: &Workers) -> Result<()> {
        let share = (self.bytes(size) / TILES).max(L2_BYTES / 4);
        let (tile, is_in_place) = match self.method {
            MaxGradient::Gather | MaxGradient::GatherStrips => self.gather_tile(size, share),
            MaxGradient::Scatter | MaxGradient::ScalarScatter => self.scatter_tile(size, share),
        };
        // Where scratch has cut tiles smaller than the windows, each window would be searched once for each tile. If they are
        // few, a plane's are searched first.
        let plane = [1, size[D], size[H], size[W], tile[C]];
        let searches_first = matches!(self.winners, Winners::Input(_))
            && (D..=W).any(|axis| {
                tile[axis] < size[axis].min(self.axes[axis - D].backward().least_tile())
            })
            && volume(self.windows(&Region::whole(plane)).size) <= SCRATCH_BYTES / 4;
        let threads = workers.threads_for(self.bytes(size).saturating_mul(2), BYTES_PER_THREAD);
        // SAFETY: tiles are disjoint parts of dx. The indices that are found first are those of every window of theirs.
        Region::whole(size).share(
            if searches_first { plane } else { tile },
            Some(workers),
            threads,
            &|part| unsafe {
                let (Winners::Input(x), true) = (self.winners, searches_first) else {
                    return self.write(part, is_in_place);
                };
                let windows = self.windows(part);
                let (_stage, [values, indices]) = Stage::new(self.room_for(windows.size))?;
                let (values, indices) = (values.holding(&windows), indices.holding(&windows));
                self.search(&x, values, indices, &windows)?;
                let winners = Winners::Indices(indices);
                part.tiles(tile)
                    .try_for_each(|tile| Self { winners, ..*self }.write(&tile, is_in_place))
            },
        )
    }

    /// The size of a tile, which should have at most `share` bytes, and whether it is summed in dx.
    fn scatter_tile(&self, size: Point, share: usize) -> (Point, bool) {
        // A tile is a range of indices: it cuts an axis only where those outside it have length 1.
        let outermost = (D..=W).find(|&axis| size[axis] > 1).unwrap_or(W);
        let least = self.axes[outermost - D].backward().least_tile();
        let cut = (outermost, if outermost == W { least.max(1 << 10) } else { least });
        let tile =
            shrink(size, &[(P, 1), cut], &|tile| self.bytes(tile) <= share.min(8 * SCRATCH_BYTES));
        // Halves are summed in scratch, so as to be rounded once.
        if self.dx.dtype == self.kernels.scalar && self.dx.is_dense(P, tile) {
            return (tile, true);
        }
        let tile = shrink(size, &[(P, 1), (C, 4 * CHANNEL_RUN), cut], &|tile| {
            self.bytes(tile) <= share.min(L2_BYTES)
        });
        let steps = [(C, CHANNEL_RUN), (C, 1), (D, 1), (H, 1), (W, 1)];
        (shrink(tile, &steps, &|tile| self.bytes(tile) <= 4 * SCRATCH_BYTES), false)
    }

    /// As [`Self::scatter_tile`]. All its windows are copied at once.
    fn gather_tile(&self, size: Point, share: usize) -> (Point, bool) {
        let axes = self.axes.map(Axis::backward);
        let windows = |tile: Point| {
            (D..=W).fold(tile[P] * tile[C], |len, axis| {
                axes[axis - D].reach_len(tile[axis]).saturating_mul(len)
            })
        };
        let [depth, height, width] = axes.map(|axis| axis.least_tile().max(4));
        let steps = [(P, 1), (D, depth), (H, height), (W, width), (C, 4 * CHANNEL_RUN)];
        let mut size = size;
        size[W] = size[W].min(MAX_SPANS);
        let tile = shrink(size, &steps, &|tile| {
            windows(tile) <= GATHERED && self.bytes(tile) <= share.min(SCRATCH_BYTES)
        });
        let tile = shrink(tile, &[(D, 1), (H, 1), (W, 1)], &|tile| {
            windows(tile) <= SCRATCH_BYTES / 8 && self.bytes(tile) <= SCRATCH_BYTES
        });
        (
            tile,
            self.dx.dtype == self.kernels.scalar
                && self.dx.is_dense(if self.method == MaxGradient::Gather { C } else { W }, tile),
        )
    }

    fn bytes(&self, size: Point) -> usize {
        volume(size).saturating_mul(size_of_type(self.kernels.scalar))
    }

    /// The windows whose extent meets a region.
    fn windows(&self, region: &Region) -> Region {
        (D..=W).fold(*region, |windows, axis| {
            windows.with(axis, self.axes[axis - D].covering(region.range(axis)))
        })
    }

    /// For a value and an index of so many windows.
    fn room_for(&self, size: Point) -> [(DType, usize); 2] {
        let index = match self.method {
            MaxGradient::Gather | MaxGradient::GatherStrips | MaxGradient::Scatter => DType::I32,
            MaxGradient::ScalarScatter => DType::I64,
        };
        [(self.kernels.scalar, volume(size)), (index, volume(size))]
    }

    /// Finds the indices of some windows, and overwrites `y`. Both must hold them.
    unsafe fn search(
        &self,
        x: &Tensor,
        y: Tensor,
        indices: Tensor,
        windows: &Region,
    ) -> Result<()> {
        let pass = Pass::new(self.kernels, PoolKind::Max, self.axes, *x, y);
        // SAFETY: x is the whole input, and both results hold the windows.
        unsafe { execute::run(&Pass { indices: Some(indices), ..pass }, windows, None) }
    }

    unsafe fn write(&self, tile: &Region, is_in_place: bool) -> Result<()> {
        let len = if is_in_place { 0 } else { volume(tile.size) };
        let (_stage, [copy]) = Stage::new([(self.kernels.scalar, len)])?;
        let dx = if is_in_place { self.dx } else { copy.holding(tile) };
        // SAFETY: dx holds the tile as scalars, as densely as the method needs.
        unsafe {
            match self.method {
                MaxGradient::Gather | MaxGradient::GatherStrips => self.gather(dx, tile)?,
                MaxGradient::Scatter | MaxGradient::ScalarScatter => self.scatter(dx, tile)?,
            }
            if !is_in_place {
                (self.kernels.copy)(&dx, &self.dx, tile);
            }
        }
        Ok(())
    }

    unsafe fn gather(&self, dx: Tensor, tile: &Region) -> Result<()> {
        let windows = self.windows(tile);
        let (_stage, room) = Stage::new(self.room_for(windows.size))?;
        // SAFETY: the windows are the tile's reach, and both copies have the same offsets there.
        unsafe {
            let [dy, indices] = self.dense(room, &windows)?;
            let pass =
                Pass::new(self.kernels, PoolKind::Max, self.axes.map(Axis::backward), dy, dx);
            let pass = Pass { indices: Some(indices), ..pass };
            let strips = self.kernels.strips.filter(|_| self.method == MaxGradient::GatherStrips);
            direct::run(
                &pass,
                tile,
                Reduction::Route,
                strips.unwrap_or(self.kernels.channels),
                strips.is_some(),
            )
            .map(drop)
        }
    }

    unsafe fn scatter(&self, dx: Tensor, tile: &Region) -> Result<()> {
        let mut sums = Sums::new(self.kernels, &self.axes, dx, tile);
        let tapping = |axis: usize| self.axes[axis - D].tapping(tile.range(axis));
        // SAFETY: the sums are a dense tile of scalars, and all these windows exist.
        unsafe {
            for slices in tapping(D) {
                for rows in tapping(H) {
                    for cols in tapping(W) {
                        self.add(
                            &mut sums,
                            &tile.with(D, slices.clone()).with(H, rows.clone()).with(W, cols),
                        )?;
                    }
                }
            }
            sums.clear(usize::MAX);
        }
        Ok(())
    }

    /// Adds some windows' gradients, by way of dense copies unless the operands are fit for that.
    unsafe fn add(&self, sums: &mut Sums<'_>, windows: &Region) -> Result<()> {
        let is_scalar = self.method == MaxGradient::ScalarScatter;
        let add = if is_scalar { Sums::add_each } else { Sums::add };
        let is_usable = self.dy.dtype == self.kernels.scalar && self.dy.is_dense(H, windows.size);
        // SAFETY: either way, both tensors hold the windows, alike and densely from `H` inwards.
        unsafe {
            if let Winners::Indices(indices) = self.winners
                && (is_scalar || is_usable && indices.is_like(&self.dy, windows.size))
            {
                return add(sums, [self.dy, indices], windows);
            }
            let steps = [(P, 1), (D, 1), (H, 1), (W, 1), (C, CHANNEL_RUN)];
            let size = shrink(windows.size, &steps, &|size| volume(size) <= WINDOWS_AT_ONCE);
            let (_stage, room) = Stage::new(self.room_for(size))?;
            windows.tiles(size).try_for_each(|part| add(sums, self.dense(room, &part)?, &part))
        }
    }

    /// The gradients and the indices of some windows, dense, in room from [`Self::room_for`].
    unsafe fn dense(
        &self,
        [values, indices]: [Tensor; 2],
        windows: &Region,
    ) -> Result<[Tensor; 2]> {
        let (dy, indices) = (values.holding(windows), indices.holding(windows));
        // SAFETY: the room holds the windows, and so do the operands.
        unsafe {
            match &self.winners {
                Winners::Input(x) => self.search(x, dy, indices, windows)?,
                Winners::Indices(saved) => (self.kernels.copy)(saved, &indices, windows),
            }
            if self.dy.dtype == dy.dtype && self.dy.is_like(&dy, windows.size) {
                let shift = self.dy.offset(windows.start).wrapping_sub(dy.offset(windows.start));
                return Ok([
                    Tensor { origin: self.dy.address(shift), strides: dy.strides, ..self.dy },
                    indices,
                ]);
            }
            (self.kernels.copy)(&self.dy, &dy, windows);
        }
        Ok([dy, indices])
    }
}
