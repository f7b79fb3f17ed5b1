//! The gradient of the weights: the product of the forward pass, with the pixels as its terms and the terms as its rows.
//!
//! A task sums one block of dw over all pixels, band by band in a fixed order. So it needs no partial sums, and the same
//! bits come from any number of threads.

use polyblas_backend::Result;

use super::bands::{Slabs, TASKS_PER_THREAD};
use super::depthwise::{Tables, Target, correlate};
use super::kernels::Product;
use super::layer::{Layer, Slab};
use super::loops::{pixel_loops, tabulate, take_innermost, term_loops};
use super::strips::Slide;
use super::weights::Block;
use crate::gemm::{Row, Run};
use crate::pieces::Pieces;
use crate::spatial::{C, P, Point, Region, Stage, W, volume};
use crate::spread::WORK_PER_THREAD;
use crate::workers::Workers;

/// The pixels of a band, and the most channels of x and of dy in a block. Together they fill part of an L2 cache.
const BAND_PIXELS: usize = 256;
const MOST_CHANNELS: usize = 96;
const MOST_FILTERS: usize = 128;
/// With fewer channels than a tile has rows, several taps fill it, and bands have room to be longer.
const FEW_CHANNELS: usize = 6;

/// Overwrites the layer's `w` with its gradient, given that of its output in `y`.
///
/// # Safety
/// As for a layer, which must be a forward one.
pub(super) unsafe fn run(layer: &Layer, workers: &Workers) -> Result<()> {
    let threads = workers.threads_for(layer.work(), 4 * WORK_PER_THREAD);
    let tasks = if threads == 1 { 1 } else { threads * TASKS_PER_THREAD };
    let (mut part, mut all) = (layer.part(MOST_CHANNELS), layer.terms());
    let may_join_groups = part[P] == layer.depth;
    let most = if layer.groups == 1 {
        MOST_FILTERS
    } else {
        MOST_FILTERS * layer.width / layer.depth.max(layer.width)
    };
    let widest = Slabs::new(layer, most, 1, may_join_groups).get(0);
    let channels =
        layer.reach(&Region::whole(layer.pixels()), &widest, &Region::whole(part)).size[C];
    let pixels = if layer.depth < FEW_CHANNELS { 4 * BAND_PIXELS } else { BAND_PIXELS };
    let band = layer.band(pixels, 1, part, channels);

    // Threads may cut the channels, the filters and the taps along `W`: none of that changes the order of a sum.
    let slabs =
        Slabs::new(layer, most, tasks.div_ceil(layer.depth.div_ceil(part[P])), may_join_groups);
    if slabs.get(0).groups.len() == 1 {
        let most = part[P].min(layer.depth.div_ceil(tasks.div_ceil(slabs.len())));
        part[P] = Pieces::at_most(layer.depth, most, 16).longest().min(part[P]);
    }
    if slabs.len() * layer.depth.div_ceil(part[P]) < threads && !layer.is_depthwise {
        part[W] = part[W].div_ceil(threads);
    }
    all[C] = slabs.len();
    Region::whole(all).share(part, Some(workers), threads, &|terms| {
        // SAFETY: no other task has this block of dw.
        unsafe { sum(layer, &slabs.get(terms.start[C]), &terms.with(C, 0..1), band) }
    })
}

/// Computes the block of a slab and some terms, from bands of this size.
///
/// # Safety
/// As for [`run`].
unsafe fn sum(layer: &Layer, slab: &Slab, terms: &Region, band: Point) -> Result<()> {
    let (kernels, all, channels) =
        (layer.kernels, Region::whole(layer.pixels()), layer.outputs_of(slab));
    let mut reach = layer.reach_size(band, terms.size);
    reach[C] = kernels.pitch(layer.reach(&all, slab, terms).size[C]);
    // The tiles read dy again and again, so it must be aligned and not crowd into a few cache sets.
    let copies_dy = !layer.is_usable(&layer.y, layer.groups * layer.width)
        || volume(terms.size) > 64 && !layer.is_depthwise;
    let (pitch, len) = (kernels.pitch(channels.len()), Block::len(layer, slab, terms.size));
    let (_stage, [rows, runs, slides, x_room, dy_room, dw_room]) = Stage::new([
        Stage::table::<Row>(volume(terms.size)),
        Stage::table::<Run>(volume(band)),
        Stage::table::<Slide>(volume(band)),
        (kernels.scalar, if layer.copies_x() { volume(reach) } else { 0 }),
        (kernels.scalar, if copies_dy { volume(band) * pitch } else { 0 }),
        (kernels.scalar, len),
    ])?;
    let dw = Block::within(dw_room, layer, slab, terms);
    // Threads cut the taps along `W`, so those join only where no padding makes the cohorts depend on which a block has.
    let is_unpadded = layer.axis(W).interior().len() == all.size[W];
    let taps = match (layer.depth < FEW_CHANNELS, is_unpadded) {
        (true, true) => terms.size,
        (true, false) => terms.with(W, 0..1).size,
        (false, _) => [terms.size[P], 1, 1, 1, 1],
    };
    // SAFETY: rows and runs are only numbers, and each room has the size of the largest band. The tables list the pixels
    // of a cohort and their real taps.
    unsafe {
        let (rows, runs) = (rows.table(volume(terms.size)), runs.table(volume(band)));
        let mut tables = Tables { rows, runs, slides: slides.table(volume(band)) };
        dw_room.fill(0, len, 0.0);
        for pixels in all.tiles(band) {
            let (x, mut dy) = (layer.input(&layer.reach(&pixels, slab, terms), x_room), layer.y);
            if copies_dy {
                let outputs = pixels.with(C, channels.clone());
                dy = dy_room.pitched(&outputs, pitch);
                (kernels.copy)(&layer.y, &dy, &outputs);
            }
            if layer.is_depthwise {
                let pixels = pixels.with(C, slab.cols.clone());
                correlate(layer, (&pixels, terms), [&x, &dw.tensor, &dy], Target::W, &mut tables);
                continue;
            }
            let operands =
                [layer.input_operand(&x, slab), layer.output_operand(&dy, slab), dw.operand()];
            for taps in terms.tiles(taps) {
                layer.each_cohort(&pixels, &taps, &mut |cohorts| {
                    let (first, loops) = term_loops(cohorts, &taps, [&x, &dw.tensor]);
                    let rows = tabulate(tables.rows, first, loops, |a, c| Row { a, c });
                    if rows.is_empty() {
                        return;
                    }
                    let (first, mut loops) = pixel_loops(cohorts, &pixels, [&x, &dy]);
                    let (steps, [a, b]) = take_innermost(&mut loops);
                    kernels.multiply(&Product {
                        rows,
                        runs: tabulate(tables.runs, first, loops, |a, b| Run { a, b }),
                        steps,
                        step: Run { a, b },
                        operands,
                        groups: slab.groups.len(),
                        cols: slab.cols.len(),
                        beta: 1.0,
                    });
                });
            }
        }
        dw.each_panel(layer, slab, &mut |w, panel, cols| {
            (kernels.copy)(panel, w, &terms.with(C, cols))
        });
    }
    Ok(())
}
