//! The geometry of sliding windows along one axis, forwards and backwards. It knows nothing of what they compute, so any
//! op with windows can use it.

use std::ops::Range;

use polyblas_backend::{PoolAxis, Taps};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// An output is a window, and its taps are elements.
    Forward,
    /// An output is an element, and its taps are the windows that hold it.
    Backward,
}

/// Which inputs each output reads. Padding is never among them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub windows: PoolAxis,
    pub direction: Direction,
    /// The distance between the taps of one output.
    pub step: usize,
    /// The start and the end of [`Self::interior`].
    interior: (usize, usize),
}

impl Axis {
    /// What has no effect (the stride of one window, the dilation of one tap) gets the value that looks the simplest.
    pub fn forward(mut windows: PoolAxis) -> Self {
        if windows.kernel == 1 {
            windows.dilation = 1;
        }
        if windows.output == 1 {
            windows.stride = (windows.kernel - 1) * windows.dilation + 1;
        }
        let PoolAxis { input, output, kernel, stride, dilation, pad_lo, .. } = windows;
        let end = div_ceil((pad_lo + input).saturating_sub((kernel - 1) * dilation), stride);
        let interior =
            if windows.is_adaptive { (0, 0) } else { (div_ceil(pad_lo, stride), end.min(output)) };
        Self { windows, direction: Direction::Forward, step: dilation, interior }
    }

    /// The axis of the gradient.
    pub fn backward(self) -> Self {
        let PoolAxis { stride, dilation, .. } = self.windows;
        let step = if dilation == 1 { 1 } else { dilation / gcd(stride, dilation) };
        Self { direction: Direction::Backward, step, ..self }
    }

    /// An axis of `len` elements that are all one window.
    pub fn whole(mut self, len: usize) -> Self {
        let windows = &mut self.windows;
        (windows.input, windows.output, windows.kernel) = (len, 1, len);
        (windows.dilation, windows.pad_lo, windows.pad_hi, windows.is_adaptive) = (1, 0, 0, false);
        Self::forward(self.windows)
    }

    /// An axis in the same direction, on which each of `len` outputs reads its own position.
    pub fn identity(self, len: usize) -> Self {
        let mut windows = self.whole(1).windows;
        (windows.input, windows.output) = (len, len);
        Self { direction: self.direction, ..Self::forward(windows) }
    }

    /// How many inputs it has, and how many outputs.
    pub fn lens(&self) -> (usize, usize) {
        match self.direction {
            Direction::Forward => (self.windows.input, self.windows.output),
            Direction::Backward => (self.windows.output, self.windows.input),
        }
    }

    /// Whether it has one window, of exactly the whole input.
    pub fn is_whole(&self) -> bool {
        let PoolAxis { input, output, kernel, dilation, pad_lo, .. } = self.windows;
        output == 1 && kernel == input && pad_lo == 0 && dilation == 1
    }

    /// The distance from a window's first tap to one past its last.
    #[inline]
    pub fn extent(&self) -> usize {
        (self.windows.kernel - 1) * self.windows.dilation + 1
    }

    /// The most taps that one output has.
    pub fn most_taps(&self) -> usize {
        let PoolAxis { input, output, kernel, stride, .. } = self.windows;
        match self.direction {
            Direction::Forward => kernel.min(input),
            Direction::Backward if self.windows.is_adaptive => self.reach_len(1),
            Direction::Backward => div_ceil(self.extent(), stride).min(output).min(kernel),
        }
    }

    #[inline]
    pub fn taps(&self, output: usize) -> Taps {
        match self.direction {
            Direction::Forward => self.windows.taps(output),
            Direction::Backward => self.holding(output),
        }
    }

    /// The windows that hold an element.
    fn holding(&self, element: usize) -> Taps {
        let Range { start, end } = self.covering(element..element + 1);
        let PoolAxis { stride, dilation, pad_lo, .. } = self.windows;
        if dilation == 1 || start == end {
            return Taps { first: start, count: end - start };
        }
        // Solves `first·stride ≡ element + pad_lo` modulo the dilation.
        let ((common, inverse), distance) =
            (bezout(stride, dilation), element + pad_lo - start * stride);
        let first =
            start + ((distance / common) as u128 * inverse as u128 % self.step as u128) as usize;
        let count = end.saturating_sub(first).div_ceil(self.step);
        Taps { first, count: if distance % common == 0 { count } else { 0 } }
    }

    /// The windows whose extent meets these elements.
    #[inline]
    pub fn covering(&self, elements: Range<usize>) -> Range<usize> {
        let PoolAxis { stride, pad_lo, input, output, is_adaptive, .. } = self.windows;
        if is_adaptive {
            return rescaled(elements, input, output);
        }
        let end = div_ceil(elements.end + pad_lo, stride).min(output);
        div_ceil((elements.start + pad_lo + 1).saturating_sub(self.extent()), stride).min(end)..end
    }

    /// The [covering](Self::covering) windows, in order, less those whose dilation steps over all the elements.
    pub fn tapping(&self, elements: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let PoolAxis { stride, dilation, pad_lo, is_adaptive, .. } = self.windows;
        let (mut rest, low, high) =
            (self.covering(elements.clone()), elements.start + pad_lo, elements.end + pad_lo);
        std::iter::from_fn(move || {
            while !rest.is_empty() {
                if is_adaptive {
                    return Some(std::mem::take(&mut rest));
                }
                // How far the first window's first tap at or after `low` is from that window's start.
                let tap = low.saturating_sub(rest.start * stride).next_multiple_of(dilation);
                if rest.start * stride + tap < high {
                    let is_dense = dilation <= high - low;
                    let end = if is_dense { rest.end } else { (high - tap).div_ceil(stride) };
                    return Some(std::mem::replace(&mut rest.start, end)..end.min(rest.end));
                }
                rest.start = (low + dilation - tap).div_ceil(stride);
            }
            None
        })
    }

    /// A range that holds the taps of these outputs, of which there is at least one.
    #[inline]
    pub fn reach(&self, outputs: Range<usize>) -> Range<usize> {
        match self.windows.is_adaptive {
            true => rescaled(outputs, self.lens().1, self.lens().0),
            false => self.reach_by(outputs, 0..self.windows.kernel),
        }
    }

    /// The same for some taps of a kernel.
    #[inline]
    pub fn reach_by(&self, outputs: Range<usize>, taps: Range<usize>) -> Range<usize> {
        let PoolAxis { input, output, stride, dilation, pad_lo, .. } = self.windows;
        let (first, last) = (taps.start * dilation, (taps.end - 1) * dilation);
        let element = |padded: usize| padded.saturating_sub(pad_lo).min(input);
        let window = |element: usize, tap| {
            div_ceil((element + pad_lo).saturating_sub(tap), stride).min(output)
        };
        match self.direction {
            Direction::Forward => {
                element(outputs.start * stride + first)
                    ..element((outputs.end - 1) * stride + last + 1)
            }
            Direction::Backward => window(outputs.start, last)..window(outputs.end, first),
        }
    }

    /// The longest that the [`reach`](Self::reach) of so many neighbours is.
    #[inline]
    pub fn reach_len(&self, outputs: usize) -> usize {
        let PoolAxis { input, output, stride, .. } = self.windows;
        match self.direction {
            _ if self.windows.is_adaptive => {
                self.lens().0.min(self.reach(0..outputs.min(self.lens().1)).end + 1)
            }
            Direction::Forward => input.min((outputs - 1) * stride + self.extent()),
            Direction::Backward => output.min(div_ceil(outputs - 1 + self.extent(), stride)),
        }
    }

    /// As [`Self::reach_len`], with the padding that gives all outputs the same taps.
    pub fn padded_len(&self, outputs: usize) -> usize {
        let stride = self.windows.stride;
        match self.direction {
            _ if self.windows.is_adaptive => self.reach_len(outputs),
            Direction::Forward => (outputs - 1) * stride + self.extent(),
            Direction::Backward => div_ceil(outputs - 1, stride) + div_ceil(self.extent(), stride),
        }
    }

    /// How much of that padding comes before the reach of these outputs.
    pub fn padding_before(&self, outputs: Range<usize>) -> usize {
        let PoolAxis { stride, pad_lo, .. } = self.windows;
        let (first, real) = (outputs.start, self.reach(outputs).start);
        match self.direction {
            Direction::Forward => real + pad_lo - first * stride,
            Direction::Backward => (real + div_ceil(self.extent(), stride))
                .saturating_sub(div_ceil(first + pad_lo + 1, stride)),
        }
    }

    /// The fewest outputs that a tile should have, so that little of its input is also its neighbours'.
    pub fn least_tile(&self) -> usize {
        const OWN_PER_SHARED: usize = 4;
        let (extent, stride) = (self.extent(), self.windows.stride);
        let own = OWN_PER_SHARED * extent.saturating_sub(stride);
        match self.direction {
            Direction::Forward => div_ceil(own, stride).max(1),
            Direction::Backward => own.max(extent),
        }
    }

    /// The outputs that a forward window with no real element is not among: none, if dilation may scatter such windows.
    pub fn occupied(&self) -> Range<usize> {
        let PoolAxis { input, dilation, .. } = self.windows;
        match self.direction {
            Direction::Forward if dilation > input => 0..0,
            Direction::Forward => self.covering(0..input),
            Direction::Backward => 0..input,
        }
    }

    /// The windows that have all their taps.
    #[inline]
    pub fn interior(&self) -> Range<usize> {
        self.interior.0..self.interior.1
    }
}

/// Most strides are 1 or 2, and a division costs as much as a small window.
#[inline]
pub(super) fn div_ceil(value: usize, divisor: usize) -> usize {
    match divisor.is_power_of_two() {
        true => (value + divisor - 1) >> divisor.trailing_zeros(),
        false => value.div_ceil(divisor),
    }
}

/// The positions among `to` that a range of positions among `from` overlaps: the taps of adaptive windows, and the reverse.
fn rescaled(range: Range<usize>, from: usize, to: usize) -> Range<usize> {
    let [start, end, from, to] = [range.start, range.end, from, to].map(|size| size as u128);
    (start * to / from) as usize..(end * to).div_ceil(from) as usize
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if a == 1 || b == 1 { 1 } else { bezout(a, b).0 }
}

/// The greatest common divisor, and the factor of `value` that gives it modulo `modulus`.
fn bezout(value: usize, modulus: usize) -> (usize, usize) {
    let (mut last, mut next) = ((value as isize, 1isize), (modulus as isize, 0isize));
    while next.0 != 0 {
        let quotient = last.0 / next.0;
        (last, next) = (next, (last.0 - quotient * next.0, last.1 - quotient * next.1));
    }
    (last.0 as usize, last.1.rem_euclid(modulus as isize) as usize)
}
