//! The sums of a band as products of its patches, one for each cohort of pixels that have the same taps.

use polyblas_backend::Result;

use super::depthwise::{Tables, Target, correlate};
use super::kernels::{Operand, Product};
use super::layer::{Layer, Slab};
use super::loops::{pixel_loops, tabulate, take_innermost, term_loops};
use super::strips::Slide;
use super::weights::{Block, Packed};
use crate::gemm::{Row, Run};
use crate::spatial::{C, P, Point, Region, Stage, Tensor, W, volume};

impl Layer {
    /// A slab's inputs in `x`, as an operand.
    pub fn input_operand<'a>(&self, x: &'a Tensor, slab: &Slab) -> Operand<'a> {
        let (offset, group_stride) =
            (x.step(C, slab.groups.start * self.depth), x.step(C, self.depth));
        Operand { tensor: x, offset, panel_stride: 0, group_stride }
    }

    /// A slab in `y`, as an operand.
    pub fn output_operand<'a>(&self, y: &'a Tensor, slab: &Slab) -> Operand<'a> {
        let (offset, panel_stride) =
            (y.step(C, self.outputs_of(slab).start), self.kernels.nr as isize);
        Operand { tensor: y, offset, panel_stride, group_stride: y.step(C, self.width) }
    }
}

/// `y = sums + beta·y` on some pixels and channels, in parts of this size.
///
/// # Safety
/// As for a layer. `y` must hold those outputs as scalars with adjacent channels, and `packed` suit the layer.
pub(super) unsafe fn sum(
    layer: &Layer,
    packed: Option<&Packed>,
    (pixels, slab, part_size): (&Region, &Slab, Point),
    y: &Tensor,
    beta: f64,
) -> Result<()> {
    let (kernels, mut reach) = (layer.kernels, layer.reach_size(pixels.size, part_size));
    reach[C] = kernels.pitch(layer.reach(pixels, slab, &Region::whole(part_size)).size[C]);
    let (count, taps) = (volume(pixels.size), volume(part_size) / part_size[P]);
    let (_stage, [rows, runs, slides, x_room, w_room]) = Stage::new([
        Stage::table::<Row>(count),
        Stage::table::<Run>(taps),
        Stage::table::<Slide>(taps),
        (kernels.scalar, if layer.copies_x() { volume(reach) } else { 0 }),
        (kernels.scalar, if packed.is_some() { 0 } else { Block::len(layer, slab, part_size) }),
    ])?;
    // SAFETY: rows and runs are only numbers, and each room has the size of the largest part. The tables list the pixels
    // of a cohort and their real taps.
    unsafe {
        let mut tables =
            Tables { rows: rows.table(count), runs: runs.table(taps), slides: slides.table(taps) };
        for (index, part) in Region::whole(layer.terms()).tiles(part_size).enumerate() {
            let x = layer.input(&layer.reach(pixels, slab, &part), x_room);
            let w = packed.map_or_else(
                || Block::packed(layer, slab, &part, w_room),
                |all| all.block(layer, slab),
            );
            let beta = if index == 0 { beta } else { 1.0 };
            if layer.is_depthwise {
                let (pixels, target) = (pixels.with(C, slab.cols.clone()), Target::Y { beta });
                correlate(layer, (&pixels, &part), [&x, &w.tensor, y], target, &mut tables);
                continue;
            }
            layer.each_cohort(pixels, &part, &mut |cohorts| {
                let (first, mut terms) = term_loops(cohorts, &part, [&x, &w.tensor]);
                let (steps, [a, b]) = take_innermost(&mut terms);
                let runs = tabulate(tables.runs, first, terms, |a, b| Run { a, b });
                if index > 0 && runs.is_empty() {
                    return;
                }
                let (first, mut loops) = pixel_loops(cohorts, pixels, [&x, y]);
                if loops[W].0 == 1 {
                    loops.rotate_right(1);
                }
                kernels.multiply(&Product {
                    rows: tabulate(tables.rows, first, loops, |a, c| Row { a, c }),
                    runs,
                    steps,
                    step: Run { a, b },
                    operands: [
                        layer.input_operand(&x, slab),
                        w.operand(),
                        layer.output_operand(y, slab),
                    ],
                    groups: slab.groups.len(),
                    cols: slab.cols.len(),
                    beta,
                });
            });
        }
    }
    Ok(())
}
