//! Reduces each window in one step: with vectors of channels, or with vectors along a long window.

use polyblas_backend::Result;

use super::kernels::{Loop, Reduction, Span, Strip, Strips, Windows};
use super::pass::Pass;
use super::spans::Spans;
use crate::spatial::{C, D, Direction, H, P, Region, Stage, W};

/// A kernel that takes whole windows.
pub(super) type Kernel = unsafe fn(&Windows<'_>) -> bool;

/// Computes a tile, and returns whether it is right. The gradient of an average must have a
/// [common divisor](Pass::common_divisor).
///
/// # Safety
/// As for a pass. Its operands must be scalars, and as dense as the kernel needs.
pub(super) unsafe fn run(
    pass: &Pass,
    tile: &Region,
    reduction: Reduction,
    kernel: Kernel,
    has_strips: bool,
) -> Result<bool> {
    let [_, slices, rows, cols, _] = tile.size;
    let strips = Stage::table::<Strip>(if has_strips { cols } else { 0 });
    let (_stage, [table, room]) = Stage::new([Stage::table::<Span>(slices + rows + cols), strips])?;
    let mut pass = *pass;
    if has_strips {
        // A single column is dense with any stride, but strips count in elements.
        let (x, first) = (&mut pass.x, pass.axes[W - D].reach(tile.range(W)).start);
        (x.origin, x.strides[W]) = (x.address(x.step(W, first).wrapping_sub_unsigned(first)), 1);
    }
    // SAFETY: spans and strips are only numbers. These are those of the tile's taps in x.
    unsafe {
        let mut free = table.table(slices + rows + cols);
        let mut along =
            |axis| Spans::new(&mut free, &pass, axis, tile.range(axis), pass.x.strides[axis]);
        let (mut spans, mut strips) = ([along(D), along(H), along(W)], Strips::default());
        if pass.direction() == Direction::Backward {
            spans[0].scale(1.0 / pass.common_divisor().unwrap_or(1.0));
        }
        if has_strips {
            let (cols, index_step) = (spans[2].of(tile.range(W)), spans[2].index_step);
            strips = Strips::new(
                room.table(cols.len()),
                cols,
                index_step,
                reduction,
                pass.kernels.lanes,
            );
        }
        Ok(reduce(&pass, tile, reduction, kernel, &spans, strips))
    }
}

/// As [`run`], with the spans along `D`, `H` and `W` of a region or of more.
pub(super) unsafe fn reduce(
    pass: &Pass,
    region: &Region,
    reduction: Reduction,
    kernel: Kernel,
    [depth, height, width]: &[Spans<'_>; 3],
    strips: Strips<'_>,
) -> bool {
    let (mut at, x, strides) = (region.start, &pass.x, &pass.y.strides);
    let planes = Loop { count: region.size[P], from: x.strides[P], to: strides[P] };
    let (rows, cols, channels) =
        (height.of(region.range(H)), width.of(region.range(W)), region.size[C]);
    let first = x.step(P, at[P]).wrapping_add(x.step(C, at[C]));
    let loops = [(planes.count, planes.to), (rows.len(), strides[H]), (cols.len(), strides[W])];
    depth.of(region.range(D)).iter().all(|&slice| {
        for row in rows.iter().filter(|_| cfg!(debug_assertions)) {
            for col in cols.first().into_iter().chain(cols.last()) {
                let offset = [slice, *row, *col]
                    .iter()
                    .fold(first, |sum, span| sum.wrapping_add(span.offset));
                let taps =
                    [(slice.taps, depth.step), (row.taps, height.step), (col.taps, width.step)];
                x.block(
                    offset,
                    &[(planes.count, planes.from), taps[0], taps[1], taps[2]],
                    channels,
                );
            }
        }
        let (y, indices) = pass.outputs(at, &loops, channels);
        at[D] += 1;
        let job = Windows {
            reduction,
            x: x.address(first),
            y,
            indices,
            planes,
            slice,
            rows,
            cols,
            y_steps: [strides[H], strides[W]],
            steps: [depth.step, height.step, width.step],
            index_steps: [depth.index_step, height.index_step, width.index_step],
            channels,
            strips,
        };
        // SAFETY: the spans are those of one slice of the region.
        unsafe { kernel(&job) }
    })
}
