//! The gradient of a max: each tile of dx is cleared, and the windows that meet it add to it in row-major order.

use std::array::from_fn;

use polyblas_backend::{DType, Result};

use super::axis::{Axis, Role};
use super::kernels::Kernels;
use super::pass::Pass;
use super::route;
use super::tensor::{Stage, Tensor};
use super::tiles::{
    C, D, H, N, Order, Point, Region, SCRATCH_BYTES, TILE_BYTES, Tiles, W, shrink, volume,
};

use crate::workers::Workers;

/// The windows whose indices are found, or whose gradients are widened, at a time.
const WINDOWS_AT_ONCE: usize = 20 << 10;
/// A gradient is cut into about so many tiles: enough to share, and few enough that few windows meet two.
const TILES: usize = 8;

/// What says where each window's gradient goes.
#[derive(Clone, Copy)]
pub(super) enum Winners {
    Indices(Tensor),
    Input(Tensor),
}

/// Its `unsafe` functions need the CPU to have the instruction set of `kernels`, and the tensors to be valid.
pub(super) struct Scatter {
    pub kernels: &'static Kernels,
    pub axes: [Axis; 3],
    pub winners: Winners,
    pub dy: Tensor,
    pub dx: Tensor,
}

impl Scatter {
    /// Computes all of dx, which has this size.
    pub unsafe fn run(&self, size: Point, workers: &Workers) -> Result<()> {
        let (order, element) = (self.dx.order(size), self.kernels.scalar.size());
        let [depth, height, width] =
            self.axes.map(|axis| axis.in_role(Role::SpreadUneven).least_tile());
        // A tile is a range of indices: it cuts an axis only where those outside it have length 1.
        let cut = [(D, depth), (H, height), (W, width.max(256))];
        let cut = cut.into_iter().find(|&(axis, _)| size[axis] > 1).unwrap_or((W, 1));
        let overlaps = self.axes.iter().any(Axis::overlaps);
        let steps = match order {
            Order::Rows => [(N, 1), (C, 1), cut],
            Order::Channels => [(N, 1), cut, (C, 512)],
        };
        let budget = match self.winners {
            Winners::Indices(_) if self.dx.dtype == self.kernels.scalar => {
                (volume(size) / TILES * element).clamp(TILE_BYTES / 2, 2 * SCRATCH_BYTES)
            }
            _ => TILE_BYTES,
        };
        let mut tile = shrink(size, &steps, &|tile| volume(tile) * element <= budget);
        // Halves are summed in scratch, so as to be rounded once, unless they have nothing to sum.
        let fits = |tile| volume(tile) * element <= SCRATCH_BYTES;
        let is_staged = self.dx.dtype != self.kernels.scalar && (overlaps || fits(tile));
        if is_staged {
            tile = shrink(tile, &[(C, 1), (D, 1), (H, 1), (W, 1)], &fits);
        }
        // SAFETY: the caller's promise; tiles are disjoint parts of dx.
        let work = |tile: &Region| unsafe {
            if !is_staged {
                return self.sum_into(&self.dx, tile, order);
            }
            let mut stage = Stage::new(&[(self.kernels.scalar, tile.size)])?;
            let sums = stage.take(self.kernels.scalar, tile, order);
            self.sum_into(&sums, tile, order)?;
            (self.kernels.copy)(&sums, &self.dx, tile);
            Ok(())
        };
        Tiles::new(Region::whole(size), tile, order).share(
            workers,
            volume(size).saturating_mul(2 * element),
            &work,
        )
    }

    unsafe fn sum_into(&self, sums: &Tensor, tile: &Region, order: Order) -> Result<()> {
        let scalar = self.kernels.scalar;
        let windows = (D..=W).fold(*tile, |windows, axis| {
            windows.with(axis, self.axes[axis - D].covering(tile.range(axis)))
        });
        // SAFETY: the caller's promise; each staged tensor is written before it is read, over the same region.
        unsafe {
            if let (Winners::Indices(indices), true) = (self.winners, self.dy.dtype == scalar) {
                Adder { axes: &self.axes, indices, dy: self.dy, sums: *sums, tile }.add(
                    self.kernels,
                    &windows,
                    true,
                );
                return Ok(());
            }
            let [w, h, d, c, n] = order.axes().map(|axis| (axis, 1));
            let size =
                shrink(windows.size, &[n, c, d, h, w], &|size| volume(size) <= WINDOWS_AT_ONCE);
            let is_one_piece = size == windows.size && !windows.is_empty();
            if !is_one_piece {
                sums.clear(tile);
            }
            Tiles::new(windows, size, order).for_each(&|windows| {
                let mut stage = Stage::new(&[(scalar, size), (DType::I64, size)])?;
                let (values, found) =
                    (stage.take(scalar, windows, order), stage.take(DType::I64, windows, order));
                let indices = match self.winners {
                    Winners::Indices(indices) => indices,
                    Winners::Input(x) => {
                        let search = Pass {
                            kernels: self.kernels,
                            is_max: true,
                            axes: self.axes,
                            x,
                            y: values,
                            indices: Some(found),
                        };
                        search.run(windows, None)?;
                        found
                    }
                };
                let mut dy = self.dy;
                if dy.dtype != scalar {
                    (self.kernels.copy)(&dy, &values, windows);
                    dy = values;
                }
                Adder { axes: &self.axes, indices, dy, sums: *sums, tile }.add(
                    self.kernels,
                    windows,
                    is_one_piece,
                );
                Ok(())
            })
        }
    }
}

/// Adds gradients to one tile of sums. Indices come from the caller, so each is checked against its window.
#[derive(Clone, Copy)]
pub(super) struct Adder<'a> {
    pub axes: &'a [Axis; 3],
    pub indices: Tensor,
    /// Of the kernels' own type.
    pub dy: Tensor,
    pub sums: Tensor,
    pub tile: &'a Region,
}

impl Adder<'_> {
    /// Adds the gradients of some windows, having cleared the tile first if it `is_stale`.
    unsafe fn add(&self, kernels: &Kernels, windows: &Region, is_stale: bool) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.sums.dtype == kernels.scalar && !windows.is_empty() && route::fits(self) {
                return (kernels.route)(self, windows, is_stale);
            }
            if is_stale {
                self.sums.clear(self.tile);
            }
            self.add_anywhere(windows);
        }
    }

    /// Returns the length of a tile that is one run of memory. It clears any other, and returns 0.
    pub unsafe fn clear_unless_dense(&self) -> usize {
        let (size, strides) = (self.tile.size, self.sums.strides);
        let span = (N..=W).map(|axis| (size[axis] - 1) as isize * strides[axis]).sum::<isize>() + 1;
        if strides.iter().all(|&stride| stride >= 0) && span as usize == volume(size) {
            return volume(size);
        }
        // SAFETY: the caller's promise.
        unsafe { self.sums.clear(self.tile) };
        0
    }

    /// For any type, strides and dilation.
    unsafe fn add_anywhere(&self, windows: &Region) {
        let [_, height, width] = self.axes.map(|axis| axis.windows.input as u64);
        for mut window in windows.rows() {
            for col in windows.range(W) {
                window[W] = col;
                // SAFETY: the caller may read this window's index.
                let index = unsafe { self.indices.index(window) } as u64;
                let position = [index / width / height, index / width % height, index % width];
                let at: Point = from_fn(|axis| {
                    if axis < D {
                        window[axis]
                    } else {
                        position[axis - D].try_into().unwrap_or(usize::MAX)
                    }
                });
                let is_tap = |axis: usize| {
                    let (along, taps) = (
                        &self.axes[axis - D].windows,
                        self.axes[axis - D].windows.taps(window[axis]),
                    );
                    let offset = at[axis].wrapping_sub(taps.first);
                    offset < taps.count * along.dilation
                        && (along.dilation == 1 || offset % along.dilation == 0)
                };
                if (D..=W).all(|axis| self.tile.range(axis).contains(&at[axis]) && is_tap(axis)) {
                    // SAFETY: the element lies in the tile, and the caller may read the window's gradient.
                    unsafe { self.sums.set_value(at, self.sums.value(at) + self.dy.value(window)) };
                }
            }
        }
    }
}
