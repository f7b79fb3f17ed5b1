//! The gradient of a max: each tile of dx is cleared, and the windows that meet it add to it in order.
//!
//! Tiles never depend on the number of threads, so neither do the sums.

use polyblas_backend::Result;
use polyblas_backend::exhaustive::{DType, PoolKind};

use super::choice::MaxGradient;
use super::execute;
use super::kernels::Microkernels;
use super::pass::Pass;
use super::scatter::Sums;
use super::tensor::{Stage, Tensor, size_of_type};
use super::tiles::{
    BYTES_PER_THREAD, C, D, H, L2_BYTES, P, Point, Region, SCRATCH_BYTES, W, shrink, volume,
};
use super::window::Axis;
use crate::workers::Workers;

/// The windows whose indices are found, or whose gradients are copied, at a time.
const WINDOWS_AT_ONCE: usize = 8 << 10;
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
        let bytes = |size| volume(size).saturating_mul(size_of_type(self.kernels.scalar));
        // A tile is a range of indices: it cuts an axis only where those outside it have length 1.
        let outermost = (D..=W).find(|&axis| size[axis] > 1).unwrap_or(W);
        let least = self.axes[outermost - D].backward().least_tile();
        let cut = (outermost, if outermost == W { least.max(1 << 10) } else { least });
        let share = (bytes(size) / TILES).max(L2_BYTES / 4);
        let mut tile =
            shrink(size, &[(P, 1), cut], &|tile| bytes(tile) <= share.min(8 * SCRATCH_BYTES));
        // Halves are summed in scratch, so as to be rounded once.
        let is_in_place = self.dx.dtype == self.kernels.scalar && self.dx.is_dense(P, tile);
        if !is_in_place {
            tile = shrink(size, &[(P, 1), (C, 4 * CHANNEL_RUN), cut], &|tile| {
                bytes(tile) <= share.min(L2_BYTES)
            });
            tile = shrink(tile, &[(C, CHANNEL_RUN), (C, 1), (D, 1), (H, 1), (W, 1)], &|tile| {
                bytes(tile) <= 4 * SCRATCH_BYTES
            });
        }
        // Where scratch has cut tiles smaller than the windows, each window would be searched once for each tile. If they are
        // few, a plane's are searched first.
        let plane = [1, size[D], size[H], size[W], tile[C]];
        let searches_first = matches!(self.winners, Winners::Input(_))
            && (D..=W).any(|axis| {
                tile[axis] < size[axis].min(self.axes[axis - D].backward().least_tile())
            })
            && volume(self.windows(&Region::whole(plane)).size) <= SCRATCH_BYTES / 4;
        let threads = workers.threads_for(bytes(size).saturating_mul(2), BYTES_PER_THREAD);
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
                let winners = Winners::Indices(self.search(&x, values, indices, &windows)?);
                part.tiles(tile)
                    .try_for_each(|tile| Self { winners, ..*self }.write(&tile, is_in_place))
            },
        )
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
            MaxGradient::Scatter => DType::I32,
            MaxGradient::ScalarScatter => DType::I64,
        };
        [(self.kernels.scalar, volume(size)), (index, volume(size))]
    }

    /// Finds the indices of some windows, in room from [`Self::room_for`].
    unsafe fn search(
        &self,
        x: &Tensor,
        values: Tensor,
        indices: Tensor,
        windows: &Region,
    ) -> Result<Tensor> {
        let (y, indices) = (values.holding(windows), indices.holding(windows));
        let pass = Pass::new(self.kernels, PoolKind::Max, self.axes, *x, y);
        let pass = Pass { indices: Some(indices), ..pass };
        // SAFETY: x is the whole input, and both results hold the windows.
        unsafe { execute::run(&pass, windows, None) }.map(|()| indices)
    }

    unsafe fn write(&self, tile: &Region, is_in_place: bool) -> Result<()> {
        let stage = if is_in_place {
            None
        } else {
            Some(Stage::new([(self.kernels.scalar, volume(tile.size))])?)
        };
        let tensor = stage.as_ref().map_or(self.dx, |(_, [room])| room.holding(tile));
        let mut sums = Sums::new(self.kernels, self.method, &self.axes, tensor, tile);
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
            sums.finish();
            if !is_in_place {
                (self.kernels.copy)(&tensor, &self.dx, tile);
            }
        }
        Ok(())
    }

    /// Adds some windows' gradients, by way of dense copies unless they and their indices are already fit for that.
    unsafe fn add(&self, sums: &mut Sums<'_>, windows: &Region) -> Result<()> {
        let is_usable = self.dy.dtype == self.kernels.scalar
            && self.dy.is_dense(sums.dense_axis(), windows.size);
        let sums_take = |indices: &Tensor| match self.method {
            MaxGradient::Scatter => is_usable && indices.is_like(&self.dy, windows.size),
            MaxGradient::ScalarScatter => true,
        };
        // SAFETY: each copy is written before it is read, over the same windows.
        unsafe {
            if let Winners::Indices(indices) = &self.winners
                && sums_take(indices)
            {
                sums.add(indices, &self.dy, windows);
                return Ok(());
            }
            let size = shrink(
                windows.size,
                &[(P, 1), (D, 1), (H, 1), (W, 1), (C, CHANNEL_RUN)],
                &|size| volume(size) <= WINDOWS_AT_ONCE,
            );
            let (_stage, [values, indices]) = Stage::new(self.room_for(size))?;
            for part in windows.tiles(size) {
                let indices = match &self.winners {
                    Winners::Input(x) => self.search(x, values, indices, &part)?,
                    Winners::Indices(saved) => {
                        let indices = indices.holding(&part);
                        (self.kernels.copy)(saved, &indices, &part);
                        indices
                    }
                };
                let mut dy = self.dy;
                if dy.dtype != self.kernels.scalar || !dy.is_like(&indices, part.size) {
                    dy = values.holding(&part);
                    (self.kernels.copy)(&self.dy, &dy, &part);
                }
                sums.add(&indices, &dy, &part);
            }
        }
        Ok(())
    }
}
