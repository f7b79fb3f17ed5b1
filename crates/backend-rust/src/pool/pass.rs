//! One reduction of windows: forward pooling, the gradient of an average, or a part of either.

use polyblas_backend::{DType, Result};

use super::axis::{Axis, Role};
use super::kernels::{Kernels, TileKernel, scalar};
use super::method::{Method, Plan, Staged};
use super::tensor::{Stage, Tensor};
use super::tiles::{C, D, H, N, Order, Point, Region, Tiles, W, volume};
use crate::workers::Workers;

/// Each element of `y` is the max, or the sum over its divisor, of the elements of `x` that the axes give it.
///
/// Its `unsafe` functions need the CPU to have the instruction set of `kernels`, their region to be writable in `y`
/// and `indices`, and its [reach](Self::reach) to be readable in `x`.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub kernels: &'static Kernels,
    pub is_max: bool,
    pub axes: [Axis; 3],
    pub x: Tensor,
    pub y: Tensor,
    pub indices: Option<Tensor>,
}

impl Pass {
    /// A box that holds the inputs of a region of outputs.
    #[inline]
    pub fn reach(&self, outputs: &Region) -> Region {
        let [depth, height, width] = &self.axes;
        outputs
            .with(D, depth.reach(outputs.range(D)))
            .with(H, height.reach(outputs.range(H)))
            .with(W, width.reach(outputs.range(W)))
    }

    /// The largest reach of a tile of this size.
    pub fn reach_size(&self, size: Point) -> Point {
        let [depth, height, width] = &self.axes;
        [
            size[N],
            size[C],
            depth.reach_len(size[D]),
            height.reach_len(size[H]),
            width.reach_len(size[W]),
        ]
    }

    /// How an index changes with each spatial coordinate.
    #[inline(always)]
    pub fn index_strides(&self) -> [usize; 3] {
        let (height, width) = (self.axes[1].windows.input, self.axes[2].windows.input);
        [height.wrapping_mul(width), width, 1]
    }

    /// Whether the rows of each slice of a tile follow one another, so that a whole vector may spill past a short one.
    #[inline]
    pub fn spills(&self, tile: &Region) -> bool {
        let [_, planes, _, rows, cols] = tile.size;
        let is_dense = |tensor: &Tensor| {
            (rows == 1 || tensor.strides[H] == cols as isize)
                && (planes == 1 || tensor.strides[C] == (rows * cols) as isize)
        };
        is_dense(&self.y) && self.indices.as_ref().is_none_or(is_dense)
    }

    /// Computes all outputs, of which there are `size`.
    pub unsafe fn run_all(mut self, mut size: Point, workers: &Workers) -> Result<()> {
        let tensors = [Some(self.x), Some(self.y), self.indices];
        if size[N] > 1
            && tensors
                .iter()
                .flatten()
                .all(|tensor| size[C] == 1 || tensor.continues(N, C, size[C]))
        {
            for tensor in
                [Some(&mut self.x), Some(&mut self.y), self.indices.as_mut()].into_iter().flatten()
            {
                tensor.strides[C] = tensor.strides[if size[C] == 1 { N } else { C }];
            }
            (size[N], size[C]) = (1, size[N] * size[C]);
        }
        self.flatten_global_axes(&mut size);
        // SAFETY: the caller's promise; the operands have the same elements as before.
        unsafe { self.run(&Region::whole(size), Some(workers)) }
    }

    /// Turns rows that follow one another, and are pooled whole, into one long row. Indices stay the same.
    fn flatten_global_axes(&mut self, size: &mut Point) {
        let is_forward = self.axes[2].role == Role::Pool;
        for outer in [H, D] {
            let (rows, row) = (self.axes[outer - D], self.axes[2]);
            let (whole, count, len) =
                (if is_forward { self.x } else { self.y }, rows.windows.input, row.windows.input);
            let total = count.checked_mul(len).filter(|&total| total <= u32::MAX as usize / 16);
            let is_flat = whole.strides[W] == 1 && (count == 1 || whole.continues(outer, W, len));
            let Some(total) = total.filter(|_| rows.is_global() && row.is_global() && is_flat)
            else {
                return;
            };
            (self.axes[outer - D], self.axes[2]) = (rows.sliding(1, 1), row.sliding(total, total));
            if !is_forward {
                (self.axes[outer - D], self.axes[2]) =
                    (self.axes[outer - D].reversed(), self.axes[2].reversed());
                (size[outer], size[W]) = (1, total);
            }
        }
    }

    /// Computes a region of outputs, on this thread alone if there are no `workers`.
    pub unsafe fn run(&self, region: &Region, workers: Option<&Workers>) -> Result<()> {
        let mut core = *region;
        // Vector kernels know nothing of windows with no real element.
        for axis in (D..=W).filter(|axis| self.axes[axis - D].role == Role::Pool) {
            let (all, occupied) = (core.range(axis), self.axes[axis - D].occupied());
            let start = occupied.start.clamp(all.start, all.end);
            let end = occupied.end.clamp(start, all.end);
            for rim in [all.start..start, end..all.end].into_iter().filter(|rim| !rim.is_empty()) {
                // SAFETY: the rim is part of the caller's region.
                unsafe { self.run_tiles(&core.with(axis, rim), workers, Plan::scalar)? };
            }
            core = core.with(axis, start..end);
        }
        // SAFETY: so is the core.
        unsafe { self.run_tiles(&core, workers, Plan::fastest) }
    }

    unsafe fn run_tiles(
        &self,
        region: &Region,
        workers: Option<&Workers>,
        plan: fn(&Self, Point) -> Plan,
    ) -> Result<()> {
        if region.is_empty() {
            return Ok(());
        }
        let plan = plan(self, region.size);
        // SAFETY: each tile is a part of the caller's region that no other has, and the plan is for this pass.
        let work = |tile: &Region| unsafe {
            match &plan.method {
                Method::Scalar => scalar::reduce(self, tile),
                Method::Vector { kernel, staged } if !staged.any() => kernel(self, tile)?,
                Method::Vector { kernel, staged } => {
                    self.run_staged(*kernel, *staged, plan.order, tile)?
                }
                Method::Twice(axes) => self.run_twice(axes, plan.order, tile)?,
            }
            Ok(())
        };
        let tiles = Tiles::new(*region, plan.tile, plan.order);
        match workers {
            Some(workers) => tiles.share(workers, self.traffic(region.size), &work),
            None => tiles.for_each(&work),
        }
    }

    /// The most inputs that one output has.
    pub fn taps(&self) -> usize {
        self.axes.iter().map(Axis::taps).fold(1, usize::saturating_mul)
    }

    /// Roughly the time that so many outputs take, as bytes moved.
    pub fn traffic(&self, size: Point) -> usize {
        let per_output = self.kernels.scalar.size() * (1 + 2 * usize::from(self.indices.is_some()));
        let moved = volume(self.reach_size(size)).saturating_mul(self.kernels.scalar.size());
        moved
            .max(volume(size).saturating_mul(self.taps()))
            .saturating_add(volume(size).saturating_mul(per_output))
    }

    /// Runs a kernel on copies of the operands that it cannot use in place.
    unsafe fn run_staged(
        &self,
        kernel: TileKernel,
        staged: Staged,
        order: Order,
        tile: &Region,
    ) -> Result<()> {
        let (reach, Kernels { scalar, copy, .. }) = (self.reach(tile), *self.kernels);
        let mut stage = Stage::new(&staged.tensors(scalar, reach.size, tile.size))?;
        let mut inner = *self;
        // SAFETY: the caller's promise; each copy holds the region that the kernel uses of it.
        unsafe {
            if staged.x {
                inner.x = stage.take(scalar, &reach, order);
                copy(&self.x, &inner.x, &reach);
            }
            if staged.y {
                inner.y = stage.take(scalar, tile, order);
            }
            if staged.indices {
                inner.indices = Some(stage.take(DType::I32, tile, order));
            }
            kernel(&inner, tile)?;
            if staged.y {
                copy(&inner.y, &self.y, tile);
            }
            if let (true, Some(from), Some(to)) = (staged.indices, inner.indices, self.indices) {
                copy(&from, &to, tile);
            }
        }
        Ok(())
    }

    /// Runs two cheaper passes, the first into scratch.
    unsafe fn run_twice(
        &self,
        [first, second]: &[[Axis; 3]; 2],
        order: Order,
        tile: &Region,
    ) -> Result<()> {
        let mut second = Self { axes: *second, ..*self };
        let between = second.reach(tile);
        let mut stage = Stage::new(&[(self.kernels.scalar, between.size)])?;
        second.x = stage.take(self.kernels.scalar, &between, order);
        let first = Self { axes: *first, y: second.x, ..*self };
        // SAFETY: the caller's promise; the first pass writes all that the second reads.
        unsafe {
            first.run_tiles(&between, None, Plan::single)?;
            second.run_tiles(tile, None, Plan::single)
        }
    }
}
