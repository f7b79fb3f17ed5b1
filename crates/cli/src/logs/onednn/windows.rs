//! The spatial axes of pooling and convolution: `ih75oh38kh3sh2dh0ph1`.

use super::sizes::Sizes;
use crate::logs::record::{Fault, Record};

const END_PADDING: &str = "The log omits the padding at the end of an axis: where the output needs another than at \
                           the start, it is worked out from the sizes";

/// How far oneDNN lets the padding at the end of an axis go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// No more than rounding the windows up adds.
    Rounding,
    None,
}

/// For a transposed convolution, the axis of the convolution whose gradient it is.
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad_lo: usize,
    pub pad_hi: usize,
    /// The padded input past the last window.
    pub left_over: usize,
}

/// One to three axes, the outermost first.
pub struct Windows(Vec<Axis>);

impl Windows {
    /// `ends` are the letters before the input's and the output's size.
    pub fn read(sizes: &mut Sizes<'_>, ends: [char; 2], limit: Limit) -> Result<Self, Fault> {
        let axes = ['d', 'h', 'w'].map(|letter| Axis::read(sizes, letter, ends, limit).transpose());
        axes.into_iter().flatten().collect::<Result<_, _>>().map(Self)
    }

    /// Early versions print a height of 1 for a tensor of this rank that has none.
    pub fn fit_rank(&mut self, rank: Option<usize>) {
        if let (Some(3), [Axis { input: 1, output: 1, kernel: 1, .. }, _]) = (rank, &self.0[..]) {
            self.0.remove(0);
        }
    }

    pub fn each(&self, size: fn(&Axis) -> usize) -> Vec<usize> {
        self.0.iter().map(size).collect()
    }

    /// Two sizes, and then one for each axis.
    pub fn shape(&self, outer: [usize; 2], size: fn(&Axis) -> usize) -> Vec<usize> {
        outer.into_iter().chain(self.0.iter().map(size)).collect()
    }

    pub fn note_end_padding(&self, record: &mut Record) {
        if self.0.iter().any(|axis| axis.pad_hi != axis.pad_lo) {
            record.note(END_PADDING);
        }
    }
}

impl Axis {
    /// The axis `d`, `h` or `w`, if the problem has it.
    fn read(
        sizes: &mut Sizes<'_>,
        letter: char,
        [i, o]: [char; 2],
        limit: Limit,
    ) -> Result<Option<Self>, Fault> {
        let key = |prefix: char| String::from_iter([prefix, letter]);
        let Some(input) = sizes.optional(&key(i))? else {
            return if letter == 'w' { Err(sizes.missing(&key(i))) } else { Ok(None) };
        };
        let pad_lo = sizes.required(&key('p'))?;
        let mut axis = Self {
            input,
            output: sizes.required(&key(o))?,
            kernel: sizes.required(&key('k'))?,
            stride: sizes.required(&key('s'))?,
            // oneDNN counts the gaps between taps.
            dilation: sizes.optional(&key('d'))?.unwrap_or(0).saturating_add(1),
            pad_lo,
            pad_hi: pad_lo,
            left_over: 0,
        };
        (axis.pad_hi, axis.left_over) = axis.end(limit).ok_or_else(|| {
            Fault::malformed(format!(
                "no padding gives {o}{letter}={} from {i}{letter}={input}, k{letter}={} and s{letter}={}",
                axis.output, axis.kernel, axis.stride
            ))
        })?;
        Ok(Some(axis))
    }

    /// The padding after the input that gives this many whole windows, and what that leaves over. It is the same as
    /// before the input, if that will do.
    fn end(&self, limit: Limit) -> Option<(usize, usize)> {
        let gaps = |count: usize, step: usize| count.checked_sub(1)?.checked_mul(step);
        let extent = gaps(self.kernel, self.dilation)?.checked_add(1)?;
        let needed = gaps(self.output, self.stride)?.checked_add(extent)?;
        let unpadded = self.input.checked_add(self.pad_lo)?;
        let least = needed.saturating_sub(unpadded);
        let most = needed.checked_add(self.stride.checked_sub(1)?)?.checked_sub(unpadded)?;
        let pad = if (least..=most).contains(&self.pad_lo) { self.pad_lo } else { least };
        let is_usual = pad < self.pad_lo.saturating_add(self.stride).max(extent);
        (is_usual || limit == Limit::None).then_some((pad, unpadded + pad - needed))
    }
}
