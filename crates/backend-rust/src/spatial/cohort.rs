//! Sorting outputs by the taps that they have, so that a convolution needs neither padding nor tests.

use std::ops::Range;

use polyblas_backend::PoolAxis;

use super::axis::{Axis, Direction, div_ceil};

/// Evenly spaced outputs along one axis, whose real inputs meet the same taps of the kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cohort {
    pub first_output: usize,
    pub output_step: usize,
    pub outputs: usize,
    /// The taps, in the order of their inputs. There may be none.
    pub first_tap: usize,
    pub tap_step: isize,
    pub taps: usize,
    /// Of the first tap of the first output.
    pub first_input: usize,
    /// From one output's input to the next one's, and from one tap's.
    pub shift: usize,
    pub input_step: usize,
}

impl Axis {
    /// The cohorts of some outputs, with regard to some taps of the kernel.
    pub fn cohorts(
        &self,
        outputs: Range<usize>,
        taps: Range<usize>,
    ) -> impl Iterator<Item = Cohort> {
        let (mut phases, mut rest) = (self.phases(outputs, taps), None);
        std::iter::from_fn(move || {
            let (all, start) = rest.take().or_else(|| phases.next())?;
            let first = all.first_real(start, self.lens().0);
            if first.outputs < all.outputs {
                let first_output = all.first_output + first.outputs * all.output_step;
                let others = Cohort { first_output, outputs: all.outputs - first.outputs, ..all };
                rest = Some((others, start + (first.outputs * all.shift) as isize));
            }
            Some(first)
        })
    }

    /// What would be the cohorts if the input had no ends, and where the first input of each would then lie.
    pub fn phases(
        &self,
        outputs: Range<usize>,
        taps: Range<usize>,
    ) -> impl Iterator<Item = (Cohort, isize)> {
        let count = match self.direction {
            Direction::Forward => 1,
            Direction::Backward => self.windows.stride,
        };
        outputs.clone().take(count).map(move |first| self.phase(first, outputs.end, &taps))
    }

    fn phase(&self, first: usize, end: usize, taps: &Range<usize>) -> (Cohort, isize) {
        let PoolAxis { stride, dilation, pad_lo, .. } = self.windows;
        let forward = Cohort {
            first_output: first,
            output_step: 1,
            outputs: end - first,
            first_tap: taps.start,
            tap_step: 1,
            taps: taps.len(),
            first_input: 0,
            shift: stride,
            input_step: self.step,
        };
        if self.direction == Direction::Forward {
            return (forward, (first * stride + taps.start * dilation) as isize - pad_lo as isize);
        }
        let window_start = |tap: usize| (first + pad_lo) as isize - (tap * dilation) as isize;
        let period = stride / (dilation / self.step);
        let last =
            taps.clone().rev().take(period).find(|&tap| window_start(tap) % stride as isize == 0);
        let backward = Cohort {
            output_step: stride,
            outputs: div_ceil(end - first, stride),
            first_tap: last.unwrap_or(0),
            tap_step: -(period as isize),
            taps: last.map_or(0, |last| (last - taps.start) / period + 1),
            shift: 1,
            ..forward
        };
        (backward, window_start(backward.first_tap) / stride as isize)
    }
}

impl Cohort {
    /// The first cohort of this phase, whose first input is at `start`, on an input of this length.
    fn first_real(self, start: isize, len: usize) -> Self {
        let real = steps_within(start, self.input_step, self.taps, len);
        let input = |tap: usize| start + (tap * self.input_step) as isize;
        // It lasts until the last tap before either end of the input crosses that end.
        let lasts = |taps: usize, end: usize| match taps {
            0 => self.outputs,
            _ => self.outputs.min(div_ceil((end as isize - input(taps - 1)) as usize, self.shift)),
        };
        Self {
            outputs: lasts(real.start, 0).min(lasts(real.end, len)),
            first_tap: self
                .first_tap
                .wrapping_add_signed(self.tap_step.wrapping_mul(real.start as isize)),
            taps: real.len(),
            first_input: input(real.start) as usize,
            ..self
        }
    }
}

/// Which of `count` positions, `step` apart from `start` on, lie within `0..len`.
#[inline]
pub(crate) fn steps_within(start: isize, step: usize, count: usize, len: usize) -> Range<usize> {
    let before = |end: isize| div_ceil((end - start).max(0) as usize, step).min(count);
    before(0)..before(len as isize)
}
