//! The convolutions that are measured.

use serde::{Deserialize, Serialize};

/// A two-dimensional f32 convolution with a square window and no bias.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conv {
    /// What it computes.
    pub pass: ConvPass,
    /// The channels of every operand are its innermost axis, those of the weights too.
    pub channels_last: bool,
    /// N, C, H and W of x.
    pub input: [usize; 4],
    /// N, C, H and W of y.
    pub output: [usize; 4],
    /// The window's side.
    pub kernel: usize,
    /// The step between windows.
    pub stride: usize,
    /// The padding on every side.
    pub pad: usize,
    /// The step between taps.
    pub dilation: usize,
    /// The groups into which channels and filters are split.
    pub groups: usize,
    /// The library keeps w or dw in its own format, and converting is not timed.
    pub packed: bool,
    /// The same for x and y.
    pub own_layout: bool,
    /// Winograd's transforms are allowed.
    pub fast: bool,
}

/// A convolution, or one of its gradients.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConvPass {
    /// `a` is x, `b` is w and `out` is y.
    Forward,
    /// `a` is dy, `b` is w and `out` is dx.
    BackwardData,
    /// `a` is x, `b` is dy and `out` is dw.
    BackwardWeights,
}

impl ConvPass {
    /// Puts what belongs to x, w and y in the order of `a`, `b` and `out`.
    pub fn order<T>(self, [x, w, y]: [T; 3]) -> [T; 3] {
        match self {
            Self::Forward => [x, w, y],
            Self::BackwardData => [y, w, x],
            Self::BackwardWeights => [x, y, w],
        }
    }
}

impl Conv {
    /// The shape of w.
    pub fn weights(&self) -> [usize; 4] {
        [self.output[1], self.input[1] / self.groups, self.kernel, self.kernel]
    }

    /// The shapes of `a`, `b` and `out`.
    pub fn shapes(&self) -> [[usize; 4]; 3] {
        self.pass.order([self.input, self.weights(), self.output])
    }

    /// Floating-point operations of the direct sums, those on padding included.
    pub fn flops(&self) -> f64 {
        let sizes = self.output.into_iter().chain(self.weights().into_iter().skip(1));
        2.0 * sizes.map(|size| size as f64).product::<f64>()
    }
}
