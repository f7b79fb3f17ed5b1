//! A plain quantiser, for trying `f32` weights without a GGUF file.

use half::f16;

use super::BlockFormat;
use crate::error::invalid;
use crate::{Error, ErrorKind, Result};

impl BlockFormat {
    /// Rounds each block of `weights` to the nearest multiples of a scale that its largest weight sets. It writes only
    /// [`Q8_0`](Self::Q8_0) and [`Q4_0`](Self::Q4_0), and refuses a weight whose scale would not be a finite `f16`.
    pub fn quantise(self, weights: &[f32]) -> Result<Vec<u8>> {
        let (lowest, highest) = match self {
            Self::Q8_0 => (-127.0, 127.0),
            Self::Q4_0 => (-8.0, 7.0),
            Self::Q4K | Self::Q6K => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    format_args!("quantise: it writes q8_0 and q4_0, not {self}"),
                ));
            }
        };
        let (blocks, []) = weights.as_chunks::<32>() else {
            return Err(invalid!(
                "quantise: {} weights are no multiple of the 32 in a {self} block",
                weights.len()
            ));
        };
        let mut bytes = Vec::new();
        let len = blocks.len() * self.block_bytes();
        bytes.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len, 1))?;
        for (index, block) in blocks.iter().enumerate() {
            // In this order a NaN is the largest.
            let at = (0..32).max_by_key(|&at| block[at].abs().to_bits()).unwrap_or(0);
            // The largest weight takes the end of the range that reaches further.
            let scale = f16::from_f32(block[at] / lowest);
            if !scale.is_finite() {
                return Err(invalid!(
                    "quantise: weight {} is {:?}, which {self} cannot hold",
                    32 * index + at,
                    block[at]
                ));
            }
            // A scale of 0 gives NaN or an end of the range, and then any level will do.
            let levels =
                block.map(|weight| (weight / scale.to_f32()).round().clamp(lowest, highest) as i8);
            bytes.extend(scale.to_le_bytes());
            match self {
                Self::Q4_0 => bytes.extend(
                    (0..16).map(|at| (levels[at] + 8) as u8 | ((levels[at + 16] + 8) as u8) << 4),
                ),
                _ => bytes.extend(levels.map(|level| level as u8)),
            }
        }
        Ok(bytes)
    }
}
