//! Tables of each output's taps along one axis, with which one call of a kernel takes the borders
//! and the interior alike.

use std::ops::Range;

use super::kernels::Span;
use super::pass::Pass;
use crate::spatial::Direction;

/// The most outputs that a tile may have along an axis that gets a table.
pub(super) const MAX_SPANS: usize = 1024;

/// The spans of some neighbouring outputs.
pub(super) struct Spans<'a> {
    first: usize,
    spans: &'a mut [Span],
    /// From one tap to the next.
    pub step: isize,
    pub index_step: i32,
}

impl<'a> Spans<'a> {
    /// For some outputs along an axis, on which the source has this stride. They take the start of `free`.
    pub fn new(
        free: &mut &'a mut [Span],
        pass: &Pass,
        axis: usize,
        outputs: Range<usize>,
        stride: isize,
    ) -> Self {
        let (along, index_stride) = (pass.axis(axis), pass.index_strides[axis]);
        let (spans, rest) = std::mem::take(free).split_at_mut(outputs.len());
        *free = rest;
        let is_unpool = pass.is_unpool();
        let (interior, mut scale) = (along.interior(), 1.0);
        let offset = |position: usize| stride.wrapping_mul(position as isize);
        let index = |position: usize| index_stride.wrapping_mul(position) as i32;
        for (span, output) in spans.iter_mut().zip(outputs.clone()) {
            let is_as_before = output > outputs.start.max(interior.start) && output < interior.end;
            if along.direction == Direction::Forward && !is_as_before {
                scale = pass.scale(axis, output);
            }
            let (taps, single) = (along.taps(output), scale as f32);
            let (offset, index) =
                (offset(taps.first), index(if is_unpool { output } else { taps.first }));
            *span = Span { offset, index, taps: taps.count, single, double: scale };
        }
        Self {
            first: outputs.start,
            spans,
            step: offset(along.step),
            index_step: index(along.step),
        }
    }

    /// Gives them all this scale.
    pub fn scale(&mut self, scale: f64) {
        self.spans.iter_mut().for_each(|span| (span.single, span.double) = (scale as f32, scale));
    }

    #[inline]
    pub fn of(&self, outputs: Range<usize>) -> &[Span] {
        &self.spans[outputs.start - self.first..outputs.end - self.first]
    }
}
