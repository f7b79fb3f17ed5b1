//! The sizes of the blocks, and where their bytes lie.

use std::fmt;
use std::ops::Range;

use crate::error::invalid;
use crate::{MatLayout, Result};

/// One of GGUF's quantised types. `docs/contract.md` says which weights a block stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BlockFormat {
    /// 32 weights of 8 bits with one scale, in 34 bytes.
    Q8_0,
    /// 32 weights of 4 bits with one scale, in 18 bytes.
    Q4_0,
    /// 256 weights of 4 bits, with a scale and a minimum for each 32, in 144 bytes.
    Q4K,
    /// 256 weights of 6 bits, with a scale for each 16, in 210 bytes.
    Q6K,
}

impl BlockFormat {
    /// The weights in one block.
    #[inline]
    pub const fn block_len(self) -> usize {
        match self {
            Self::Q8_0 | Self::Q4_0 => 32,
            Self::Q4K | Self::Q6K => 256,
        }
    }

    /// The size of one block.
    #[inline]
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::Q8_0 => 34,
            Self::Q4_0 => 18,
            Self::Q4K => 144,
            Self::Q6K => 210,
        }
    }

    /// The bytes of a block that are `f16` scales. The others are fields of four bytes.
    #[inline]
    pub const fn scale_bytes(self) -> Range<usize> {
        match self {
            Self::Q8_0 | Self::Q4_0 => 0..2,
            Self::Q4K => 0..4,
            Self::Q6K => 208..210,
        }
    }

    /// The start and the size of the field that holds a byte of a block.
    #[inline]
    fn field(self, byte: usize) -> (usize, usize) {
        match self.scale_bytes() {
            scales if scales.contains(&byte) => (byte & !1, 2),
            scales if byte < scales.start => (byte & !3, 4),
            scales => (scales.end + ((byte - scales.end) & !3), 4),
        }
    }

    /// Packs up to a [panel](BlockLayout::PANEL) of rows, which start `stride` bytes apart, as far as `to` has blocks.
    /// The places of missing rows stay as they are.
    #[doc(hidden)]
    pub fn interleave(self, rows: &[u8], stride: usize, to: &mut [u8]) {
        fn spread<const FIELD: usize>(from: &[u8], row: usize, to: &mut [u8]) {
            let lines = to.as_chunks_mut::<FIELD>().0.as_chunks_mut::<{ BlockLayout::PANEL }>().0;
            for (line, field) in lines.iter_mut().zip(from.as_chunks::<FIELD>().0) {
                line[row % BlockLayout::PANEL] = *field;
            }
        }
        let (size, Range { start, end }, panel) =
            (self.block_bytes(), self.scale_bytes(), BlockLayout::PANEL);
        let words = if start == 0 { end..size } else { 0..start };
        for (block, to) in to.chunks_exact_mut(panel * size).enumerate() {
            for (row, from) in rows.chunks(stride).take(panel).enumerate() {
                let from = &from[block * size..][..size];
                spread::<2>(&from[start..end], row, &mut to[panel * start..]);
                spread::<4>(&from[words.clone()], row, &mut to[panel * words.start..]);
            }
        }
    }
}

/// Its name in an op line: `q8_0`, `q4_0`, `q4_k` or `q6_k`.
impl fmt::Display for BlockFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(crate::text::BLOCK_FORMATS.word(*self))
    }
}

/// Where the bytes of n rows of k quantised weights lie.
///
/// Plain rows follow each other. Packed ones form panels of sixteen, in which each field of each block is followed by the
/// same field of the other fifteen rows. The rows after the last whole panel stay plain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockLayout {
    pub(crate) format: BlockFormat,
    pub(crate) n: usize,
    pub(crate) k: usize,
    pub(crate) is_packed: bool,
}

impl BlockLayout {
    /// The rows of a panel.
    pub const PANEL: usize = 16;

    pub(crate) fn new(format: BlockFormat, n: usize, k: usize, is_packed: bool) -> Result<Self> {
        let len = format.block_len();
        if !k.is_multiple_of(len) {
            return Err(invalid!(
                "k is {k}, which is no multiple of the {len} weights in a {format} block"
            ));
        }
        MatLayout::row_major(n, k)?;
        let layout = Self { format, n, k, is_packed };
        layout.as_bytes().map(|_| layout)
    }

    /// The layout of the operand that holds them.
    pub(crate) fn as_bytes(&self) -> Result<MatLayout> {
        MatLayout::row_major(self.n, self.row_bytes())
    }

    /// The format of the blocks.
    #[inline]
    pub fn format(&self) -> BlockFormat {
        self.format
    }

    /// The number of rows.
    #[inline]
    pub fn n(&self) -> usize {
        self.n
    }

    /// The weights in a row.
    #[inline]
    pub fn k(&self) -> usize {
        self.k
    }

    /// The size of a row.
    #[inline]
    pub fn row_bytes(&self) -> usize {
        (self.k / self.format.block_len()).saturating_mul(self.format.block_bytes())
    }

    /// The size of all the rows.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.n * self.row_bytes()
    }

    /// How many of the first rows are in panels.
    #[inline]
    pub fn packed_rows(&self) -> usize {
        if self.is_packed { self.n - self.n % Self::PANEL } else { 0 }
    }

    /// Where a byte of a block of a row lies.
    #[inline]
    pub fn offset(&self, row: usize, block: usize, byte: usize) -> usize {
        let start = block * self.format.block_bytes();
        if row >= self.packed_rows() {
            return row * self.row_bytes() + start + byte;
        }
        let ((field, size), lane) = (self.format.field(byte), row % Self::PANEL);
        (row - lane) * self.row_bytes() + Self::PANEL * (start + field) + lane * size + byte - field
    }
}
