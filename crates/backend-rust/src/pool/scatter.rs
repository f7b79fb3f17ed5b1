//! Adds gradients to one tile of dx. Indices come from the caller, so each is checked against its window.

use polyblas_backend::exhaustive::DType;
use polyblas_backend::{PoolAxis, Result};

use super::kernels::{Microkernels, Scatter};
use super::pass::block_of;
use crate::spatial::{Axis, C, D, H, P, Point, Region, Stage, Tensor, W, shrink, volume};

/// The windows of a block: enough to repay a call, and few enough to stay in the L1 cache.
const BLOCK_WINDOWS: usize = 1024;

/// A dense tile of scalars, whose pixels are a range of indices.
///
/// Its `unsafe` functions need the CPU to have the instruction set of the kernels, and the tile to be writable.
pub(super) struct Sums<'a> {
    kernels: &'static Microkernels,
    axes: &'a [Axis; 3],
    dx: Tensor,
    tile: &'a Region,
    /// So many elements are sums, and the rest are stale.
    cleared: usize,
}

impl<'a> Sums<'a> {
    pub fn new(
        kernels: &'static Microkernels,
        axes: &'a [Axis; 3],
        dx: Tensor,
        tile: &'a Region,
    ) -> Self {
        Self { kernels, axes, dx, tile, cleared: 0 }
    }

    /// Clears what is stale of the first `len` elements. Just ahead of the additions, that leaves them in the cache.
    pub unsafe fn clear(&mut self, len: usize) {
        let len = len.clamp(self.cleared, volume(self.tile.size));
        let stale = self.dx.offset(self.tile.start).wrapping_add_unsigned(self.cleared);
        // SAFETY: the tile is dense, and this is a part of it.
        unsafe { self.dx.fill(stale, len - self.cleared, 0.0) };
        self.cleared = len;
    }

    /// Adds the gradients of some windows, whose extents meet the tile. Blocks of them share one
    /// table of tests, since rows and planes of windows differ only by a constant, unless they are adaptive.
    ///
    /// # Safety
    /// Both tensors must hold the windows at the same offsets, densely from `H` inwards, and dy scalars.
    pub unsafe fn add(&mut self, [dy, indices]: [Tensor; 2], windows: &Region) -> Result<()> {
        let ([depth, height, width], tile) = (self.axes.map(|axis| axis.windows), self.tile);
        let (row_len, slice_len, pixel) = (width.input, height.input * width.input, tile.size[C]);
        let first_held = tile.start[D] * slice_len + tile.start[H] * row_len + tile.start[W];
        let pixels = tile.size[D] * tile.size[H] * tile.size[W];
        let unit = match (height.kernel, row_len) {
            (_, 1) => 0,
            (1, _) => 1,
            _ => ((1u64 << 32) / row_len as u64 + 1) as u32,
        };
        let most = (volume(windows.size) / 8).clamp(BLOCK_WINDOWS / 4, BLOCK_WINDOWS);
        let has_planes = windows.size[D] == 1 && dy.is_dense(P, windows.size);
        let fits = |size: Point| volume(size) <= most && (size[P] == 1 || has_planes);
        let size = shrink(windows.with(D, 0..1).size, &[(P, 1), (H, 1), (W, 1), (C, 1)], &fits);
        let (_stage, tables) = Stage::new([(DType::I32, volume(size)); 5])?;
        // SAFETY: these are five parts of the stage.
        let [firsts, spans, limits, origins, offsets] =
            tables.map(|table| unsafe { table.table::<u32>(volume(size)) });
        let mut column_size = windows.size;
        (column_size[W], column_size[C]) = (size[W], size[C]);
        // The first index of a row of windows, which may lie in the padding, and how many indices it spans.
        let extent = |row: usize| {
            let (first, count) = match height.is_adaptive {
                true => (height.taps(row).first, height.taps(row).count),
                false => ((row * height.stride).wrapping_sub(height.pad_lo), height.kernel),
            };
            (first.wrapping_mul(row_len), (count * row_len) as u32)
        };
        if height.is_adaptive {
            column_size[H] = size[H];
        }
        for column in windows.tiles(column_size) {
            let mut len = 0;
            for taps in column.range(W).map(|col| width.taps(col)) {
                let limit =
                    (taps.count as u64 * u64::from(unit)).wrapping_sub(1).min(u32::MAX.into());
                for channel in 0..column.size[C] as u32 {
                    (firsts[len], limits[len], origins[len]) =
                        (taps.first as u32, limit as u32, channel);
                    len += 1;
                }
            }
            let (rows, top) = (size[H].min(column.size[H]), extent(column.start[H]).0);
            for row in 0..rows {
                let (first, span) = extent(column.start[H] + row);
                for at in 0..len {
                    let (to, first) =
                        (row * len + at, firsts[at].wrapping_add(first.wrapping_sub(top) as u32));
                    (firsts[to], spans[to], limits[to], origins[to]) =
                        (first, span, limits[at], origins[at]);
                }
            }
            len *= rows;
            for at in len..size[P] * len {
                (firsts[at], spans[at], limits[at]) =
                    (firsts[at - len], spans[at - len], limits[at - len]);
                origins[at] = origins[at - len] + (pixels * pixel) as u32;
            }
            for block in column.tiles(size) {
                let (at, len, slices) =
                    (block.start, volume(block.size), depth.taps(block.start[D]));
                let origin = (at[P] - tile.start[P]) * pixels * pixel + at[C] - tile.start[C];
                let top = extent(at[H]).0;
                let bottom = self.axes[1].reach(block.range(H)).end * row_len;
                let skipped = tile.start[D].saturating_sub(slices.first).div_ceil(depth.dilation);
                let slices = (skipped..slices.count).map(|tap| slices.first + tap * depth.dilation);
                for start in slices
                    .take_while(|&slice| slice < tile.range(D).end)
                    .map(|slice| slice * slice_len)
                {
                    let held = start.max(first_held)..(start + bottom).min(first_held + pixels);
                    let job = Scatter {
                        indices: block_of(&indices, at, &[], len),
                        dy: dy.block(dy.offset(at), &[], len),
                        dx: self.dx.block(self.dx.offset(tile.start), &[], volume(tile.size)),
                        tests: [firsts, spans, limits, origins],
                        first: start.wrapping_add(top) as u32,
                        unit,
                        held: (held.start as u32, held.len() as u32),
                        origin: origin.wrapping_sub(first_held * pixel) as u32,
                        pixel: pixel as u32,
                    };
                    // SAFETY: the block is dense, and what it holds of each plane is in the tile, and cleared.
                    unsafe {
                        self.clear(
                            ((block.range(P).end - 1 - tile.start[P]) * pixels + held.end
                                - first_held)
                                * pixel,
                        );
                        (self.kernels.scatter)(&job, &mut offsets[..len]);
                    }
                }
            }
        }
        Ok(())
    }

    /// As [`Self::add`], for any windows, types and strides.
    pub unsafe fn add_each(&mut self, [dy, indices]: [Tensor; 2], windows: &Region) -> Result<()> {
        let [_, height, width] = self.axes.map(|axis| axis.windows.input as u64);
        // SAFETY: the windows are readable, and only elements of the tile are touched.
        unsafe {
            self.clear(usize::MAX);
            for window in windows.points() {
                let index = indices.get(window) as i64 as u64;
                let mut at = window;
                for (axis, position) in
                    [(D, index / width / height), (H, index / width % height), (W, index % width)]
                {
                    at[axis] = position.try_into().unwrap_or(usize::MAX);
                }
                let is_tap = |axis: usize| {
                    let (along, PoolAxis { dilation, .. }) =
                        (&self.axes[axis - D], self.axes[axis - D].windows);
                    let taps = along.taps(window[axis]);
                    let distance = at[axis].wrapping_sub(taps.first);
                    distance < taps.count * dilation
                        && (dilation == 1 || distance.is_multiple_of(dilation))
                };
                if (D..=W).all(|axis| self.tile.range(axis).contains(&at[axis]) && is_tap(axis)) {
                    self.dx.fill(self.dx.offset(at), 1, self.dx.get(at) + dy.get(window));
                }
            }
        }
        Ok(())
    }
}
