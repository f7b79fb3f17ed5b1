//! Runs a pass: by a kernel, or as other passes that suit one better.

use polyblas_backend::Result;
use polyblas_backend::exhaustive::DType;

use super::choice::Method;
use super::pass::Pass;
use super::plan;
use crate::spatial::{C, D, H, P, Region, SCRATCH_BYTES, Stage, W, shrink, volume};
use crate::workers::Workers;

/// The outputs of a region whose windows certainly have a real element.
pub(super) fn occupied(pass: &Pass, region: &Region) -> Region {
    (D..=W).fold(*region, |core, axis| {
        let (all, occupied) = (region.range(axis), pass.axis(axis).occupied());
        let start = occupied.start.clamp(all.start, all.end);
        core.with(axis, start..occupied.end.clamp(start, all.end))
    })
}

/// Computes a region of outputs, on this thread alone if there are no `workers`. Its tiles never
/// depend on the number of threads, so neither do its results.
///
/// # Safety
/// As for a pass.
pub(super) unsafe fn run(pass: &Pass, region: &Region, workers: Option<&Workers>) -> Result<()> {
    let (core, mut rest) = (occupied(pass, region), *region);
    // SAFETY: the core and the rims around it are parts of the region.
    unsafe {
        for axis in (D..=W).filter(|&axis| core.size[axis] < region.size[axis]) {
            let (all, inner) = (region.range(axis), core.range(axis));
            for rim in [all.start..inner.start, inner.end..all.end] {
                plan::run(Method::Scalar, pass, &rest.with(axis, rim), workers)?;
            }
            rest = rest.with(axis, inner);
        }
        match Method::choose(pass, core.size) {
            Method::AxisByAxis => axis_by_axis(pass, &core, workers),
            method => plan::run(method, pass, &core, workers),
        }
    }
}

/// Runs the pass along the innermost axis that has taps, and then the pass along the others. In
/// this order, both settle ties and NaN as one pass would.
///
/// # Safety
/// As for a pass. Its indices must fit an `i32`.
unsafe fn axis_by_axis(pass: &Pass, region: &Region, workers: Option<&Workers>) -> Result<()> {
    let cut = pass.innermost_taps();
    let (mut inner, mut outer) = pass.split(cut);
    let [depth, height, _] = outer.axes.map(|axis| axis.least_tile());
    let lanes = pass.kernels.lanes;
    let keeping_speed = [(P, 1), (C, 8 * lanes), (W, 4 * lanes), (D, depth), (H, height)];
    let fits = |size| pass.bytes(volume(outer.reach_size(size))) <= SCRATCH_BYTES / 2;
    let size = shrink(region.size, &keeping_speed, &fits);
    let size = shrink(size, &[(C, lanes), (W, 1), (C, 1), (D, 1), (H, 1)], &fits);
    let (len, has_indices) = (volume(outer.reach_size(size)), usize::from(pass.indices.is_some()));
    let (_stage, [values, indices, winners]) = Stage::new([
        (pass.kernels.scalar, len),
        (DType::I32, len * has_indices),
        (DType::I32, volume(size) * has_indices),
    ])?;
    for tile in region.tiles(size) {
        let between = outer.reach(&tile);
        (inner.y, outer.x) = (values.holding(&between), values.holding(&between));
        // The outer pass numbers the runs of elements that the inner one has left.
        let [plane, slice, run_len] = [P, D, cut - 1].map(|axis| inner.y.strides[axis] as usize);
        if pass.indices.is_some() {
            (inner.indices, outer.indices) =
                (Some(indices.holding(&between)), Some(winners.holding(&tile)));
            outer.index_strides = [0, slice / run_len, usize::from(cut == W), 0, 0];
        }
        // SAFETY: the inner pass writes what the outer one reads, and both wrote their indices.
        unsafe {
            run(&inner, &between, workers)?;
            run(&outer, &tile, workers)?;
            let (Some(from), Some(to)) = (&outer.indices, &pass.indices) else { continue };
            let (indices, first) =
                (indices.table::<i32>(volume(between.size)), outer.index(between.start));
            let planes = winners
                .table::<i32>(volume(tile.size))
                .chunks_mut(volume(tile.size) / tile.size[P]);
            for (winners, indices) in planes.zip(indices.chunks(plane)) {
                for (at, winner) in
                    winners.chunks_mut(run_len).flat_map(|run| run.iter_mut().enumerate())
                {
                    *winner = indices[(*winner as usize - first) * run_len + at];
                }
            }
            (pass.kernels.copy)(from, to, &tile);
        }
    }
    Ok(())
}
