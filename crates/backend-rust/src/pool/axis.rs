//! Which inputs each output reduces, along one spatial axis.

use std::mem::MaybeUninit;
use std::ops::Range;

use polyblas_backend::{PoolAxis, PoolKind};

/// The inputs of one output: `count` of them from `first`, an axis's [`step`](Axis::step) apart.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub first: usize,
    pub count: usize,
    /// This axis's factor of an average's divisor. It is never 0.
    pub divisor: usize,
}

/// What a pass does with the windows. An average's gradient is a sum too, with inputs and outputs exchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Reduces the taps of each window.
    Pool,
    /// Divides each window's gradient by its divisor.
    Divide,
    /// Sums the windows that tap each element, and divides by the divisor that they share.
    Spread { divisor: usize },
    /// Sums the windows that tap each element, each divided by its own divisor.
    SpreadUneven,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub windows: PoolAxis,
    pub counts_padding: bool,
    pub role: Role,
}

impl Axis {
    pub fn new(windows: PoolAxis, kind: PoolKind) -> Self {
        Self { windows, counts_padding: kind == PoolKind::AvgIncludePad, role: Role::Pool }
    }

    /// Windows of `kernel` dense taps at every position of an axis of `len`, with no padding.
    pub fn sliding(mut self, len: usize, kernel: usize) -> Self {
        let windows = &mut self.windows;
        (windows.input, windows.output, windows.kernel) = (len, len + 1 - kernel, kernel);
        (windows.stride, windows.dilation, windows.pad_lo, windows.pad_hi) = (1, 1, 0, 0);
        self
    }

    pub fn in_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// The axis of the gradient.
    pub fn reversed(self) -> Self {
        let windows = &self.windows;
        // Only the windows at the ends can lack taps.
        let is_whole = |window| self.divisor(window) == windows.kernel;
        self.in_role(match windows.output {
            1 => Role::Spread { divisor: self.divisor(0) },
            count if is_whole(0) && is_whole(count - 1) => Role::Spread { divisor: windows.kernel },
            _ => Role::SpreadUneven,
        })
    }

    /// The axis of the gradient as forward windows, if it is that: at stride 1, with one divisor, the same average with
    /// the other padding.
    pub fn mirrored(self) -> Option<Self> {
        let mut windows = self.windows;
        let is_even = self.reversed().role == Role::Spread { divisor: windows.kernel };
        (windows.input, windows.output) = (windows.output, windows.input);
        windows.pad_lo = (windows.kernel - 1).checked_sub(windows.pad_lo)?;
        windows.pad_hi = (windows.kernel - 1).checked_sub(windows.pad_hi)?;
        (is_even && (windows.stride, windows.dilation) == (1, 1)).then_some(Self {
            windows,
            counts_padding: true,
            role: Role::Pool,
        })
    }

    /// Whether it has one window, of exactly the whole input.
    pub fn is_global(&self) -> bool {
        let PoolAxis { input, output, kernel, dilation, pad_lo, .. } = self.windows;
        output == 1 && kernel == input && pad_lo == 0 && (dilation == 1 || kernel == 1)
    }

    /// The distance from a window's first tap to one past its last.
    pub fn extent(&self) -> usize {
        (self.windows.kernel - 1) * self.windows.dilation + 1
    }

    /// What the sum of a window is divided by.
    #[inline]
    pub fn divisor(&self, window: usize) -> usize {
        match self.counts_padding {
            true => self.windows.padded_taps(window).max(1),
            false => self.windows.taps(window).count.max(1),
        }
    }

    /// The distance between the inputs of one output.
    #[inline]
    pub fn step(&self) -> usize {
        match (self.role, self.windows.dilation) {
            (Role::Divide, _) | (_, 1) => 1,
            (Role::Pool, dilation) => dilation,
            (_, dilation) => dilation / bezout(self.windows.stride, dilation).0,
        }
    }

    /// The most inputs that one output has.
    pub fn taps(&self) -> usize {
        match self.role {
            Role::Pool => self.windows.kernel.min(self.windows.input),
            _ => self.reach_len(1),
        }
    }

    pub fn span(&self, output: usize) -> Span {
        let (first, count, divisor) = match self.role {
            Role::Pool => {
                let taps = self.windows.taps(output);
                (taps.first, taps.count, self.divisor(output))
            }
            Role::Divide => (output, 1, self.divisor(output)),
            Role::Spread { divisor } => {
                return Span { divisor, ..self.tapping(output) };
            }
            Role::SpreadUneven => return self.tapping(output),
        };
        Span { first, count, divisor }
    }

    /// Whether neighbouring windows share elements.
    pub fn overlaps(&self) -> bool {
        self.windows.output > 1 && self.extent() > self.windows.stride
    }

    /// The spans of some outputs, which must fit in `room`.
    pub fn spans<'a>(
        &self,
        outputs: Range<usize>,
        room: &'a mut [MaybeUninit<Span>],
    ) -> &'a [Span] {
        let spans = &mut room[..outputs.len()];
        for (span, output) in spans.iter_mut().zip(outputs) {
            span.write(self.span(output));
        }
        // SAFETY: each of them has just been written.
        unsafe { std::slice::from_raw_parts(spans.as_ptr().cast(), spans.len()) }
    }

    /// The windows that tap an element.
    fn tapping(&self, element: usize) -> Span {
        let Range { start, end } = self.covering(element..element + 1);
        let PoolAxis { stride, dilation, pad_lo, .. } = self.windows;
        let (mut first, mut count) = (start, end - start);
        if dilation > 1 && count > 0 {
            // Solves `first·stride ≡ element + pad_lo` modulo the dilation.
            let (common, inverse) = bezout(stride, dilation);
            let (distance, step) = (element + pad_lo - start * stride, dilation / common);
            first += ((distance / common) as u128 * inverse as u128 % step as u128) as usize;
            count =
                if distance % common == 0 { end.saturating_sub(first).div_ceil(step) } else { 0 };
        }
        Span { first, count, divisor: 1 }
    }

    /// The windows whose extent meets these elements.
    #[inline]
    pub fn covering(&self, elements: Range<usize>) -> Range<usize> {
        let PoolAxis { stride, pad_lo, output, .. } = self.windows;
        let starting_before = |position: usize| match stride.is_power_of_two() {
            true => (position + stride - 1) >> stride.trailing_zeros(),
            false => position.div_ceil(stride),
        };
        let end = starting_before(elements.end + pad_lo).min(output);
        starting_before((elements.start + pad_lo + 1).saturating_sub(self.extent())).min(end)..end
    }

    /// A range that holds the inputs of these outputs, of which there is at least one.
    #[inline]
    pub fn reach(&self, outputs: Range<usize>) -> Range<usize> {
        let PoolAxis { input, stride, pad_lo, .. } = self.windows;
        let element = |padded: usize| padded.saturating_sub(pad_lo).min(input);
        match self.role {
            Role::Pool => {
                element(outputs.start * stride)..element((outputs.end - 1) * stride + self.extent())
            }
            Role::Divide => outputs,
            _ => self.covering(outputs),
        }
    }

    /// The longest that the [`reach`](Self::reach) of `outputs` neighbours is.
    pub fn reach_len(&self, outputs: usize) -> usize {
        let PoolAxis { input, output, stride, .. } = self.windows;
        match self.role {
            Role::Pool => input.min((outputs - 1) * stride + self.extent()),
            Role::Divide => outputs,
            _ => output.min((outputs - 1 + self.extent()).div_ceil(stride)),
        }
    }

    /// The fewest outputs that a tile should have, so that little of its input is also its neighbours'.
    pub fn least_tile(&self) -> usize {
        const OWN_PER_SHARED: usize = 4;
        let (extent, stride) = (self.extent(), self.windows.stride);
        let shared = OWN_PER_SHARED * extent.saturating_sub(stride);
        match self.role {
            Role::Pool => shared.div_ceil(stride).max(1),
            Role::Divide => 1,
            _ => (shared / 2).max(extent),
        }
    }

    /// The windows that have a real element. It is empty too if dilation may leave gaps between them.
    pub fn occupied(&self) -> Range<usize> {
        match self.windows.dilation > self.windows.input && self.windows.kernel > 1 {
            true => 0..0,
            false => self.covering(0..self.windows.input),
        }
    }

    /// The outputs whose spans differ only in their first input, and how far that moves from one to the next.
    pub fn regular(&self) -> (Range<usize>, usize) {
        let PoolAxis { input, output, stride, pad_lo, dilation, kernel, .. } = self.windows;
        let whole = pad_lo.div_ceil(stride)
            ..(pad_lo + input + 1).saturating_sub(self.extent()).div_ceil(stride).min(output);
        match self.role {
            Role::Pool => (whole, stride),
            Role::Divide => (whole, 1),
            Role::Spread { .. } if stride == 1 && dilation == 1 => {
                ((kernel - 1).saturating_sub(pad_lo)..output.saturating_sub(pad_lo).min(input), 1)
            }
            _ => (0..0, 1),
        }
    }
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
