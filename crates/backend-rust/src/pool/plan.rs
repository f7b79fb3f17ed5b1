//! Cuts a pass into tiles, and gives its kernel dense copies of what it cannot use in place.

use polyblas_backend::Result;
use polyblas_backend::exhaustive::DType;

use super::choice::Method;
use super::kernels::Reduction;
use super::pass::Pass;
use super::separable::{self, line_len};
use super::spans::MAX_SPANS;
use super::{direct, scalar};
use crate::spatial::{
    BYTES_PER_THREAD, C, D, H, L2_BYTES, P, Point, Region, SCRATCH_BYTES, Stage, W, shrink, volume,
};
use crate::workers::Workers;

/// The channels of a tile that has only some: enough for the CPU to see a stream in them.
const CHANNEL_RUN: usize = 128;
/// The elements of a row that repay setting it up.
const ROW_RUN: usize = 256;
/// What a line should take: part of any L1 cache.
const LINE_BYTES: usize = 24 << 10;

/// Computes a region by a method that has a kernel and [can run](Method::choose) it.
///
/// # Safety
/// As for a pass.
pub(super) unsafe fn run(
    method: Method,
    pass: &Pass,
    region: &Region,
    workers: Option<&Workers>,
) -> Result<()> {
    if region.is_empty() {
        return Ok(());
    }
    let traffic = pass.traffic(region.size);
    let threads = workers.map_or(1, |workers| workers.threads_for(traffic, BYTES_PER_THREAD));
    // More tiles for more work, so that threads can share them, and yet ever less of the time goes
    // to setting them up.
    let share = match traffic / 2 < BYTES_PER_THREAD {
        true => usize::MAX,
        false => traffic.isqrt() * (BYTES_PER_THREAD * 2 / 3).isqrt(),
    };
    let plan = Plan::new(method, pass, region.size, share);
    // SAFETY: each tile is a part of the region that no other has.
    region.share(plan.tile, workers, threads, &|tile| unsafe { plan.run(pass, tile) })
}

struct Plan {
    method: Method,
    tile: Point,
    /// Whether x, and y with the indices, go through a copy of each tile.
    copies_x: bool,
    copies_y: bool,
}

impl Plan {
    /// A tile should have no more traffic than `share`, so that threads have several each.
    fn new(method: Method, pass: &Pass, size: Point, share: usize) -> Self {
        let (lanes, is_vector) = (pass.kernels.lanes, method != Method::Scalar);
        let has_lines = matches!(method, Method::Separable | Method::Rows);
        // From which axis inwards the kernel needs memory to be dense.
        let dense = if matches!(method, Method::Rows | Method::Strips | Method::LongWindows) {
            W
        } else {
            C
        };
        let is_unlike = pass.indices.is_some_and(|indices| !indices.is_like(&pass.y, size));
        let copies_y = is_vector && (is_unlike || !pass.is_usable(&pass.y, dense, size));
        let copies_x = is_vector && !pass.is_usable(&pass.x, dense, pass.reach_size(size));

        let [depth, height, width] = pass.axes.map(|axis| axis.least_tile());
        let [depth, height] = if copies_x { [depth, height] } else { [1, 1] };
        let row = width.max(ROW_RUN / size[C]).max(8);
        let (channels, fewest_channels) =
            if dense == W { (size[C], size[C]) } else { (CHANNEL_RUN, lanes) };
        let line = |tile| if has_lines { pass.bytes(line_len(pass, tile)) } else { 0 };
        let copies = |tile| {
            let x = if copies_x { volume(pass.reach_size(tile)) } else { 0 };
            pass.bytes(x.saturating_add(if copies_y { volume(tile) } else { 0 }))
        };
        let mut tile = shrink(size, &[(W, row), (C, channels)], &|tile| line(tile) <= LINE_BYTES);
        for axis in (D..=W).filter(|&axis| axis != W || method != Method::Rows) {
            tile[axis] = tile[axis].min(MAX_SPANS);
        }
        // Each strip may pass over the whole tile.
        let share = if method == Method::Strips { share.min(2 * L2_BYTES) } else { share };
        let steps = match depth.max(height) > 1 {
            true => [(P, 1), (C, channels), (D, depth), (H, height), (W, row)],
            false => [(P, 1), (D, depth), (H, height), (W, row), (C, 2 * channels)],
        };
        tile =
            shrink(tile, &steps, &|tile| pass.traffic(tile) <= share && copies(tile) <= L2_BYTES);
        // Large windows keep within scratch, at the price of more overlap between tiles.
        let steps = [(P, 1), (C, fewest_channels), (W, width), (D, 1), (H, 1), (W, 1)];
        tile = shrink(tile, &steps, &|tile| {
            line(tile) <= SCRATCH_BYTES / 2 && copies(tile) <= SCRATCH_BYTES
        });
        Self { method, tile, copies_x, copies_y }
    }

    /// # Safety
    /// As for a pass. It must be the one that was planned, and the tile no larger than the plan's.
    unsafe fn run(&self, pass: &Pass, tile: &Region) -> Result<()> {
        if !self.copies_x && !self.copies_y {
            // SAFETY: the kernel can use every operand in place.
            return unsafe { self.reduce(pass, tile, pass.reduction()) };
        }
        let (reach, scalar, copy) = (pass.reach(tile), pass.kernels.scalar, pass.kernels.copy);
        let outputs = if self.copies_y { volume(tile.size) } else { 0 };
        let (_stage, [x, y, indices]) = Stage::new([
            (scalar, if self.copies_x { volume(reach.size) } else { 0 }),
            (scalar, outputs),
            (DType::I32, if pass.indices.is_some() { outputs } else { 0 }),
        ])?;
        let mut inner = *pass;
        // SAFETY: each copy is dense, and holds the region that the kernel uses of it.
        unsafe {
            if self.copies_x {
                inner.x = x.holding(&reach);
                copy(&pass.x, &inner.x, &reach);
            }
            if self.copies_y {
                (inner.y, inner.indices) =
                    (y.holding(tile), pass.indices.map(|_| indices.holding(tile)));
            }
            self.reduce(&inner, tile, pass.reduction())?;
            if self.copies_y {
                copy(&inner.y, &pass.y, tile);
                if let (Some(from), Some(to)) = (&inner.indices, &pass.indices) {
                    copy(from, to, tile);
                }
            }
        }
        Ok(())
    }

    /// Starts again with an arg max if a plain max may be wrong.
    ///
    /// # Safety
    /// As for [`Self::run`], with operands that are as dense as [`Self::new`] found the kernel to need.
    unsafe fn reduce(&self, pass: &Pass, tile: &Region, reduction: Reduction) -> Result<()> {
        let (kernels, is_arg) = (pass.kernels, reduction == Reduction::ArgMax);
        // SAFETY: each kernel gets the windows that it was chosen for, in memory that it can use.
        unsafe {
            let is_right = match self.method {
                Method::Separable if !is_arg => separable::by_channels(pass, tile, reduction)?,
                Method::Direct | Method::Separable => {
                    direct::run(pass, tile, reduction, kernels.channels, false)?
                }
                Method::LongWindows => {
                    direct::run(pass, tile, reduction, kernels.long_windows, false)?
                }
                Method::Strips => direct::run(
                    pass,
                    tile,
                    reduction,
                    kernels.strips.unwrap_or(kernels.channels),
                    true,
                )?,
                Method::Rows => separable::by_pixels(pass, tile, reduction)?,
                Method::Scalar | Method::AxisByAxis => {
                    scalar::run(pass, tile);
                    true
                }
            };
            if is_right { Ok(()) } else { self.reduce(pass, tile, Reduction::ArgMax) }
        }
    }
}
