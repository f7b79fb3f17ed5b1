//! The sums of a band by Winograd's method: its squares are transformed, multiplied point by point, and transformed back.

use std::ops::Range;

use polyblas_backend::Result;

use super::kernels::{Operand, Product};
use super::layer::{Layer, Slab};
use super::loops::tabulate;
use super::transforms::{MOST_POINTS, Square, Transforms};
use super::weights::{Block, Packed};
use crate::gemm::{Row, Run};
use crate::pieces::Pieces;
use crate::spatial::{C, Direction, H, P, Region, Stage, Tensor, W, volume};

/// The tiles of a band: if possible enough to repay bringing the weights near, and at most so many.
pub(super) const LEAST_TILES: usize = 24;
const MOST_TILES: usize = 96;
/// The most channels of a group, which bounds the transformed inputs of a band.
pub(super) const MOST_DEPTH: usize = 1024;
/// The channels whose weights are transformed at a time.
const CHANNEL_RUN: usize = 32;

/// The tiles whose transformed inputs and sums fit in part of the L2 cache.
pub(super) fn band_tiles(layer: &Layer, transforms: &Transforms, l2: usize) -> usize {
    let bytes = layer
        .kernels
        .bytes(transforms.points() * (layer.depth + layer.width.min(layer.kernels.nr)));
    (l2 * 5 / 8 / bytes).clamp(LEAST_TILES * 3 / 2, MOST_TILES)
}

/// The transformed weights of some channels of x, as terms.
pub(super) fn terms(transforms: &Transforms, channels: Range<usize>) -> Region {
    Region::whole([0, 1, transforms.side(), transforms.side(), 1]).with(P, channels)
}

/// Transforms the weights of a slab, for some channels of x, into `room`.
///
/// # Safety
/// As for a layer. The room must hold the [block](Block::len) of these [`terms`].
pub(super) unsafe fn pack(
    layer: &Layer,
    transforms: &Transforms,
    slab: &Slab,
    channels: Range<usize>,
    room: Tensor,
) -> Result<Block> {
    let block = Block::within(room, layer, slab, &terms(transforms, channels.clone()));
    let (pitch, side) = (block.tensor.strides[P], transforms.side());
    let (_stage, [plain]) = Stage::new([(layer.kernels.scalar, 9 * CHANNEL_RUN * pitch as usize)])?;
    let tap = CHANNEL_RUN as isize * pitch;
    block.each_panel(layer, slab, &mut |w, panel, cols| {
        for run in Region::whole(layer.terms()).with(P, channels.clone()).with(C, cols).tiles([
            CHANNEL_RUN,
            1,
            3,
            3,
            usize::MAX,
        ]) {
            let plain = plain.laid_out([pitch, 0, 3 * tap, tap, 1], run.start, 0);
            let mut square = square(run.size[P] * pitch as usize, 0.0);
            for tap in 0..9 {
                let own = if layer.axis(W).direction == Direction::Forward { tap } else { 8 - tap };
                square.from[tap] = plain.at([run.start[P], 0, own / 3, own % 3, 0]);
            }
            for point in 0..side * side {
                let offset = panel.offset([run.start[P], 0, point / side, point % side, 0]);
                square.to[point] = panel.block(offset, &[], square.len);
            }
            // SAFETY: the run lies in the weights. Both panels have its rows.
            unsafe {
                (layer.kernels.copy)(w, &plain, &run);
                (transforms.weights)(&square);
            }
        }
    });
    Ok(block)
}

fn square(len: usize, beta: f64) -> Square {
    Square {
        from: [std::ptr::null(); MOST_POINTS],
        to: [std::ptr::null_mut(); MOST_POINTS],
        len,
        beta,
    }
}

/// Writes the addresses of a square of pixels whose corner may lie outside `region`. Those that do get `outside`.
fn locate(
    addresses: &mut [*mut u8],
    (tensor, region): (&Tensor, &Region),
    (image, [top, left], side): (usize, [usize; 2], usize),
    channels: Range<usize>,
    outside: *mut u8,
) {
    let corner = tensor.offset([image, 0, top, left, channels.start]);
    for (row, addresses) in addresses.chunks_mut(side).take(side).enumerate() {
        let has_row = top.wrapping_add(row).wrapping_sub(region.start[H]) < region.size[H];
        for (col, address) in addresses.iter_mut().enumerate() {
            let offset = corner.wrapping_add(tensor.step(H, row)).wrapping_add(tensor.step(W, col));
            let is_inside =
                has_row && left.wrapping_add(col).wrapping_sub(region.start[W]) < region.size[W];
            *address = if is_inside { tensor.block(offset, &[], channels.len()) } else { outside };
        }
    }
}

/// `y = sums + beta·y` on some pixels, which start at a tile, and some channels of one group.
///
/// # Safety
/// As for a layer. `y` must hold those outputs as scalars with adjacent channels, and `packed` suit the layer.
pub(super) unsafe fn sum(
    layer: &Layer,
    transforms: &Transforms,
    packed: Option<&Packed>,
    (pixels, slab): (&Region, &Slab),
    y: &Tensor,
    beta: f64,
) -> Result<()> {
    let (kernels, &Transforms { tile, .. }, points) =
        (layer.kernels, transforms, transforms.points());
    let tiles = || pixels.tiles([1, 1, tile, tile, 1]).map(|tile| tile.start).enumerate();
    let count = pixels.size[P] * pixels.size[H].div_ceil(tile) * pixels.size[W].div_ceil(tile);
    // A tile that overhangs y reads zeros, not the inputs of other bands, so that bands do not change its bits.
    let mut reach = layer.reach(pixels, slab, &Region::whole(layer.terms()));
    let channels = reach.range(C);
    // The distances between the points of a tile, and between tiles, among the inputs and among the sums.
    let [input_pitch, sum_pitch] = [layer.depth, slab.cols.len().min(kernels.nr)]
        .map(|len| len.next_multiple_of(kernels.lanes));
    let [inputs_apart, sums_apart] =
        [input_pitch, sum_pitch].map(|pitch| kernels.pitch(count * pitch));
    let runs =
        Pieces::at_most(layer.depth, if packed.is_some() { layer.depth } else { CHANNEL_RUN }, 1);
    let panel_at = |first: usize| Slab {
        groups: slab.groups.clone(),
        cols: first..slab.cols.end.min(first + kernels.nr),
    };
    let weights =
        Block::len(layer, &panel_at(slab.cols.start), terms(transforms, runs.get(0)).size);
    reach.size[C] = kernels.pitch(layer.depth);
    let (_stage, [rows, zeros, sink, inputs, sums, x_room, w_room]) = Stage::new([
        Stage::table::<Row>(count),
        (kernels.scalar, layer.depth),
        (kernels.scalar, kernels.nr),
        (kernels.scalar, points * inputs_apart),
        (kernels.scalar, points * sums_apart),
        (kernels.scalar, if layer.copies_x() { volume(reach.size) } else { 0 }),
        (kernels.scalar, if packed.is_some() { 0 } else { weights }),
    ])?;
    reach = reach.with(C, channels.clone());
    let before =
        [H, W].map(|axis| match (layer.axis(axis).direction, layer.axis(axis).windows.pad_lo) {
            (Direction::Forward, pad) => pad,
            (Direction::Backward, pad) => 2usize.wrapping_sub(pad),
        });
    // SAFETY: a row is only numbers. Each address of a square is that of a real pixel's channels, or else of the zeros or
    // the sink. The inputs and the sums have a row of whole vectors for each point and tile.
    unsafe {
        zeros.fill(0, layer.depth, 0.0);
        sink.fill(0, kernels.nr, 0.0);
        let (x, mut square, mut found) =
            (layer.input(&reach, x_room), square(layer.depth, 0.0), [zeros.origin; MOST_POINTS]);
        for (index, at) in tiles() {
            let corner = [at[H].wrapping_sub(before[0]), at[W].wrapping_sub(before[1])];
            locate(
                &mut found,
                (&x, &reach),
                (at[P], corner, transforms.side()),
                channels.clone(),
                zeros.origin,
            );
            for (point, &from) in found[..points].iter().enumerate() {
                square.from[point] = from;
                square.to[point] = inputs.block(
                    (point * inputs_apart + index * input_pitch) as isize,
                    &[],
                    input_pitch,
                );
            }
            (transforms.inputs)(&square);
        }

        let down = (count, [input_pitch as isize, sum_pitch as isize]);
        let rows = tabulate(
            rows.table(count),
            [0; 2],
            [(1, [0; 2]), (1, [0; 2]), (1, [0; 2]), down],
            |a, c| Row { a, c },
        );
        for panel in slab.cols.clone().step_by(kernels.nr).map(panel_at) {
            for run in runs.iter() {
                let w = match packed {
                    Some(all) => all.block(layer, &panel),
                    None => pack(layer, transforms, &panel, run.clone(), w_room)?,
                };
                for point in 0..points {
                    let at = |tensor, offset: usize| Operand {
                        tensor,
                        offset: offset as isize,
                        panel_stride: 0,
                        group_stride: 0,
                    };
                    let b = w.tensor.step(P, run.start).wrapping_add(w.tensor.step(W, point));
                    kernels.multiply(&Product {
                        rows,
                        runs: &[Run { a: run.start as isize, b }],
                        steps: run.len(),
                        step: Run { a: 1, b: w.tensor.strides[P] },
                        operands: [
                            at(&inputs, point * inputs_apart),
                            w.operand(),
                            at(&sums, point * sums_apart),
                        ],
                        groups: 1,
                        cols: panel.cols.len(),
                        beta: if run.start == 0 { 0.0 } else { 1.0 },
                    });
                }
            }
            (square.len, square.beta) = (panel.cols.len(), beta);
            for (index, at) in tiles() {
                for point in 0..points {
                    square.from[point] = sums.block(
                        (point * sums_apart + index * sum_pitch) as isize,
                        &[],
                        square.len,
                    );
                }
                locate(
                    &mut square.to,
                    (y, pixels),
                    (at[P], [at[H], at[W]], tile),
                    layer.outputs_of(&panel),
                    sink.origin,
                );
                (transforms.outputs)(&square);
            }
        }
    }
    Ok(())
}
