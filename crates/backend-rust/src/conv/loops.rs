//! The pixels and the terms of cohorts as nested loops, and as the tables that kernels read.

use crate::spatial::{C, Cohort, D, P, Region, Tensor};

/// So many steps, which advance two offsets.
pub(super) type Loop = (usize, [isize; 2]);

/// Writes the entries of four nested loops, the outermost first, to the start of `table`.
#[inline]
pub(super) fn tabulate<T>(
    table: &mut [T],
    first: [isize; 2],
    loops: [Loop; 4],
    entry: impl Fn(isize, isize) -> T,
) -> &[T] {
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
