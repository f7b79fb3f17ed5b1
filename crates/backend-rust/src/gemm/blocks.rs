//! Quantised weights as a source of panels.

use std::ops::Range;

use polyblas_backend::{BlockFormat, BlockLayout};

use super::kernels::{Ahead, CACHE_LINE, Lookahead, PANEL};
use super::matrix::assert_within;
use crate::simd::prefetch;

/// How many bytes ahead of its loads a tile prefetches packed blocks.
const PREFETCH_DISTANCE: usize = 4608;

/// A block of a B whose columns are rows of quantised blocks.
#[derive(Clone, Copy)]
pub(super) struct Blocks<'a> {
    /// From the first block of the first column on, if that is plain; in panels, each is [`PANEL`] times as far.
    bytes: &'a [u8],
    pub format: BlockFormat,
    row_bytes: usize,
    /// Where its part of each column starts, and its length, in bytes of a plain row.
    first_byte: usize,
    len: usize,
    /// How many of its first columns are in panels. They may be more than it has.
    packed_cols: usize,
    pub rows: usize,
    pub cols: usize,
}

impl<'a> Blocks<'a> {
    pub fn new(bytes: &'a [u8], layout: BlockLayout) -> Self {
        let (format, row_bytes, packed_cols) =
            (layout.format(), layout.row_bytes(), layout.packed_rows());
        Self {
            bytes,
            format,
            row_bytes,
            first_byte: 0,
            len: row_bytes,
            packed_cols,
            rows: layout.k(),
            cols: layout.n(),
        }
    }

    /// The rows must be whole blocks, and the columns start at a panel unless there are none.
    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert_within(&rows, self.rows);
        assert_within(&cols, self.cols);
        let shift = self.format.block_len().trailing_zeros();
        let bytes = |steps: usize| (steps >> shift) * self.format.block_bytes();
        debug_assert!((rows.start | rows.end).trailing_zeros() >= shift);
        debug_assert!(cols.start.is_multiple_of(PANEL) || cols.is_empty());
        Self {
            bytes: &self.bytes[cols.start * self.row_bytes..],
            first_byte: self.first_byte + bytes(rows.start),
            len: bytes(rows.len()),
            packed_cols: self.packed_cols.saturating_sub(cols.start),
            rows: rows.len(),
            cols: cols.len(),
            ..self
        }
    }

    /// The size of a [panel](Self::panel).
    pub fn panel_bytes(&self) -> usize {
        PANEL * self.len
    }

    /// The panel that starts at `col`: where it lies if it is packed, and otherwise made in `room`.
    #[inline]
    pub fn panel<'r>(&self, col: usize, room: &'r mut [u8]) -> &'r [u8]
    where
        'a: 'r,
    {
        let rows =
            &self.bytes[col * self.row_bytes..][..PANEL.min(self.cols - col) * self.row_bytes];
        if col < self.packed_cols {
            return &self.bytes[col * self.row_bytes + PANEL * self.first_byte..]
                [..self.panel_bytes()];
        }
        let room = &mut room[..self.panel_bytes()];
        if self.cols - col < PANEL {
            // Stale bytes could be scales that are slow to multiply.
            room.fill(0);
        }
        self.format.interleave(&rows[self.first_byte..], self.row_bytes, room);
        for row in rows.chunks(self.row_bytes) {
            // After its last block, the same row of a later panel is read.
            let end = self.first_byte + self.len;
            let next = row.as_ptr().wrapping_add(if end < self.row_bytes {
                end
            } else {
                2 * PANEL * self.row_bytes
            });
            (0..self.len).step_by(CACHE_LINE).for_each(|line| prefetch(next.wrapping_add(line)));
        }
        room
    }

    /// What a tile of so many panels prefetches while it reads these groups.
    #[inline]
    pub fn ahead(&self, groups: Range<usize>, panels: usize) -> Ahead {
        let (left, skip) =
            (PANEL * (self.row_bytes - self.first_byte), (panels - 1) * PANEL * self.row_bytes);
        if self.packed_cols == 0 {
            Ahead::default()
        } else {
            Ahead { groups, left, skip, distance: PREFETCH_DISTANCE }
        }
    }

    /// A cursor that prefetches it within `calls` calls.
    pub fn lookahead(&self, calls: usize) -> Lookahead {
        let width = if self.packed_cols > 0 { PANEL } else { 1 };
        let start = self.bytes.as_ptr().wrapping_add(width * self.first_byte);
        Lookahead::new(
            start,
            self.cols.div_ceil(width),
            (width * self.row_bytes) as isize,
            width * self.len,
            calls,
        )
    }
}
