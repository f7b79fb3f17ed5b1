//! The calls of a transformer that are measured: products on quantised weights, softmax and the norms.

use serde::{Deserialize, Serialize};

/// The eps of both norms.
pub const EPS: f32 = 1e-5;

/// One of GGUF's quantised types.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum BlockFormat {
    /// 8 bits.
    Q8_0,
    /// 4 bits.
    Q4_0,
    /// 4 bits, in blocks of 256.
    Q4K,
    /// 6 bits, in blocks of 256.
    Q6K,
}

impl BlockFormat {
    /// The weights and the bytes of a block.
    pub fn block(self) -> (usize, usize) {
        match self {
            Self::Q8_0 => (32, 34),
            Self::Q4_0 => (32, 18),
            Self::Q4K => (256, 144),
            Self::Q6K => (256, 210),
        }
    }
}

/// m f32 rows, which may be rounded to 8 bits, times the transpose of n rows of k quantised weights.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quantised {
    /// The type of the weights.
    pub format: BlockFormat,
    /// Rows of the result.
    pub m: usize,
    /// Columns of the result.
    pub n: usize,
    /// The length of each sum.
    pub k: usize,
    /// A call multiplies by this many copies of the weights in turn, as decoding goes through a model's layers.
    pub copies: usize,
    /// The library puts the weights into its own format before the timing starts.
    pub packed: bool,
}

impl Quantised {
    /// The size of one row of the weights.
    pub fn row_bytes(&self) -> usize {
        let (len, bytes) = self.format.block();
        self.k / len * bytes
    }

    /// Floating-point operations in one call.
    pub fn flops(&self) -> f64 {
        2.0 * [self.m, self.n, self.k, self.copies].map(|size| size as f64).iter().product::<f64>()
    }
}

/// A function of each of m dense f32 rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    /// The function.
    pub function: RowFunction,
    /// The number of rows.
    pub m: usize,
    /// The length of a row.
    pub n: usize,
}

/// The functions of a row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowFunction {
    /// With no scale or mask.
    Softmax,
    /// With a gain and a bias.
    LayerNorm,
    /// With a gain.
    RmsNorm,
}
