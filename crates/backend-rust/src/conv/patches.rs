//! The sums of a band as products of its patches, one for each cohort of pixels that have the same taps.

use polyblas_backend::Result;

use super::kernels::{Operand, Product};
use super::layer::{Layer, Slab};
use super::weights::{Block, Packed};
use crate::gemm::{Row, Run};
use crate::spatial::{C, Cohort, D, P, Point, Region, Stage, Tensor, W, volume};

/// So many steps, which advance two offsets.
pub(super) type Loop = (usize, [isize; 2]);

/// Writes the entries of four nested loops, the outermost first, to the start of `table`.
#[inline]
pub(super) fn tabulate<'a, T>(
    table: &'a mut [T],
    first: [isize; 2],
    loops: [Loop; 4],
    entry: impl Fn(isize, isize) -> T,
) -> &'a [T] {
    let advanced = |[a, b]: [isize; 2], (_, [to_a, to_b]): Loop, steps: usize| {
        [
            a.wrapping_add(to_a.wrapping_mul(steps as isize)),
            b.wrapping_add(to_b.wrapping_mul(steps as isize)),
        ]
    };
    let mut len = 0;
    for i in 0..loops[0].0 {
        for j in 0..loops[1].0 {
            let mut line = advanced(advanced(first, loops[0], i), loops[1], j);
            for _ in 0..loops[2].0 {
                let mut at = line;
                for slot in &mut table[len..len + loops[3].0] {
                    (*slot, at) = (entry(at[0], at[1]), advanced(at, loops[3], 1));
                }
                (line, len) = (advanced(line, loops[2], 1), len + loops[3].0);
            }
        }
    }
    &table[..len]
}

/// The first offsets of the pixels of cohorts in x and in y, and the loops over them.
pub(super) fn pixel_loops(
    cohorts: &[Cohort; 3],
    images: &Region,
    [x, y]: [&Tensor; 2],
) -> ([isize; 2], [Loop; 4]) {
    let mut first = [x.step(P, images.start[P]), y.step(P, images.start[P])];
    let mut loops = [(images.size[P], [x.strides[P], y.strides[P]]); 4];
    for (axis, along) in (D..).zip(cohorts) {
        first[0] = first[0].wrapping_add(x.step(axis, along.first_input));
        first[1] = first[1].wrapping_add(y.step(axis, along.first_output));
        loops[axis] = (along.outputs, [x.step(axis, along.shift), y.step(axis, along.output_step)]);
    }
    (first, loops)
}

/// The same for their terms in x and in w, with the channels of a part innermost.
pub(super) fn term_loops(
    cohorts: &[Cohort; 3],
    part: &Region,
    [x, w]: [&Tensor; 2],
) -> ([isize; 2], [Loop; 4]) {
    let mut first = [x.step(C, part.start[P]), w.step(P, part.start[P])];
    let mut loops = [(part.size[P], [x.strides[C], w.strides[P]]); 4];
    for (axis, along) in (D..).zip(cohorts) {
        first[1] = first[1].wrapping_add(w.step(axis, along.first_tap));
        loops[axis - D] = (
            along.taps,
            [x.step(axis, along.input_step), w.strides[axis].wrapping_mul(along.tap_step)],
        );
    }
    (first, loops)
}

/// Takes the innermost loop out of the nest, with those that continue it. It has no steps only if the nest has none.
pub(super) fn take_innermost(loops: &mut [Loop; 4]) -> Loop {
    let mut inner: Loop = (1, [0; 2]);
    for outer in loops.iter_mut().rev().filter(|outer| outer.0 != 1) {
        if outer.0 == 0
            || inner.0 != 1 && inner.1.map(|step| step.wrapping_mul(inner.0 as isize)) != outer.1
        {
            break;
        }
        inner = (inner.0 * outer.0, if inner.0 == 1 { outer.1 } else { inner.1 });
        outer.0 = 1;
    }
    inner
}

impl Layer {
    /// A slab's inputs in `x`, as an operand.
    pub fn input_operand<'a>(&self, x: &'a Tensor, slab: &Slab) -> Operand<'a> {
        let (first, panel_stride) = match self.is_depthwise {
            true => (slab.cols.start, self.kernels.nr as isize),
            false => (slab.groups.start * self.depth, 0),
        };
        Operand {
            tensor: x,
            offset: x.step(C, first),
            panel_stride,
            group_stride: x.step(C, self.depth),
        }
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
    mut beta: f64,
) -> Result<()> {
    let (kernels, mut reach) = (layer.kernels, layer.reach_size(pixels.size, part_size));
    reach[C] = kernels.pitch(layer.reach(pixels, slab, &Region::whole(part_size)).size[C]);
    let (count, taps) = (volume(pixels.size), volume(part_size) / part_size[P]);
    let (_stage, [rows, runs, x_room, w_room]) = Stage::new([
        Stage::table::<Row>(count),
        Stage::table::<Run>(taps),
        (kernels.scalar, if layer.copies_x() { volume(reach) } else { 0 }),
        (kernels.scalar, if packed.is_some() { 0 } else { Block::len(layer, slab, part_size) }),
    ])?;
    // SAFETY: rows and runs are only numbers, and each room has the size of the largest part. The tables list the pixels
    // of a cohort and their real taps.
    unsafe {
        let (rows, runs) = (rows.table::<Row>(count), runs.table::<Run>(taps));
        for (index, part) in Region::whole(layer.terms()).tiles(part_size).enumerate() {
            let x = layer.input(&layer.reach(pixels, slab, &part), x_room);
            let w = packed.map_or_else(
                || Block::packed(layer, slab, &part, w_room),
                |all| all.block(layer, slab),
            );
            layer.each_cohort(pixels, &part, &mut |cohorts| {
                let (first, mut terms) = term_loops(cohorts, &part, [&x, &w.tensor]);
                let (steps, [a, b]) = take_innermost(&mut terms);
                let runs = tabulate(runs, first, terms, |a, b| Run { a, b });
                if index > 0 && runs.is_empty() {
                    return;
                }
                let (first, mut loops) = pixel_loops(cohorts, pixels, [&x, y]);
                if loops[W].0 == 1 {
                    loops.rotate_right(1);
                }
                kernels.multiply(&Product {
                    is_depthwise: layer.is_depthwise,
                    rows: tabulate(rows, first, loops, |a, c| Row { a, c }),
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
            beta = 1.0;
        }
    }
    Ok(())
}
