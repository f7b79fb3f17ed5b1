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
    pub fn cohorts(&self, outputs: Range<usize>, taps: Range<usize>) -> Cohorts<'_> {
        let phases = match self.direction {
            Direction::Forward => 1,
            Direction::Backward => self.windows.stride,
        };
        let phases = outputs.start..outputs.end.min(outputs.start + phases);
        Cohorts { axis: self, phases, end: outputs.end, taps, rest: None }
    }

    /// The outputs from `first` up to `end` that would share their taps if the input had no ends, and where the first
    /// tap would then lie.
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

/// See [`Axis::cohorts`].
pub(crate) struct Cohorts<'a> {
    axis: &'a Axis,
    /// The first output of each phase that is still to come.
    phases: Range<usize>,
    end: usize,
    taps: Range<usize>,
    /// What is left of the current phase.
    rest: Option<(Cohort, isize)>,
}

impl Iterator for Cohorts<'_> {
    type Item = Cohort;

    fn next(&mut self) -> Option<Cohort> {
        let (all, start) = match self.rest.take() {
            Some(rest) => rest,
            None => self.axis.phase(self.phases.next()?, self.end, &self.taps),
        };
        let steps = |distance: isize, step| div_ceil(distance.max(0) as usize, step);
        let input = |tap: usize| start + (tap * all.input_step) as isize;
        let ends = [0, self.axis.lens().0 as isize];
        let before = ends.map(|end| steps(end - start, all.input_step).min(all.taps));
        // The cohort lasts until the last tap before either end of the input crosses it.
        let crossings = before.into_iter().zip(ends).filter(|&(taps, _)| taps > 0);
        let outputs = crossings.fold(all.outputs, |outputs, (taps, end)| {
            outputs.min(steps(end - input(taps - 1), all.shift))
        });
        if outputs < all.outputs {
            let first_output = all.first_output + outputs * all.output_step;
            let rest = Cohort { first_output, outputs: all.outputs - outputs, ..all };
            self.rest = Some((rest, start + (outputs * all.shift) as isize));
        }
        let [skipped, end] = before;
        Some(Cohort {
            outputs,
            first_tap: all
                .first_tap
                .wrapping_add_signed(all.tap_step.wrapping_mul(skipped as isize)),
            taps: end - skipped,
            first_input: input(skipped) as usize,
            ..all
        })
    }
}
