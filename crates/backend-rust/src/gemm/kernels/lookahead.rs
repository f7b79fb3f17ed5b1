//! Prefetching the next block of an operand from inside the loop over k.

use crate::simd::{opaque_offset, prefetch_l2};

pub(in crate::gemm) const CACHE_LINE: usize = 64;

/// The bytes that are asked for together. Counting single lines would take several times as long as the requests.
const CHUNK: usize = 2 * CACHE_LINE;

/// The most runs that are prefetched side by side. Memory serves a few streams faster than one.
const STREAMS: usize = 8;

/// A cursor over the cache lines of a block. It asks for a few at each step, since a burst only stalls the core.
#[derive(Clone, Copy)]
pub(in crate::gemm) struct Lookahead {
    next: *const u8,
    /// 0 once the block is done.
    chunks_per_step: usize,
    /// How many of the calls that it was made for each step stands for.
    period: usize,
    /// The chunks come in passes, of `pass_len` that are `stride` apart.
    stride: isize,
    pass_len: usize,
    left_in_pass: usize,
    passes_left: usize,
    /// From the end of a pass to the start of the next.
    jump: isize,
}

impl Lookahead {
    pub const NOTHING: Self = Self {
        next: std::ptr::null(),
        chunks_per_step: 0,
        period: 0,
        stride: 0,
        pass_len: 0,
        left_in_pass: 0,
        passes_left: 0,
        jump: 0,
    };

    /// Covers `runs` runs of `run_bytes`, `run_stride` bytes apart, within `calls` calls of [`Self::step`].
    pub fn new(
        start: *const u8,
        runs: usize,
        run_stride: isize,
        run_bytes: usize,
        calls: usize,
    ) -> Self {
        let (along, across) = ((run_bytes.div_ceil(CHUNK), CHUNK as isize), (runs, run_stride));
        let ((pass_len, stride), (passes, pass_stride)) =
            match (2..=STREAMS).contains(&runs) || along.0 == 1 {
                true => (across, along),
                false => (along, across),
            };
        let chunks = passes * pass_len;
        let (chunks_per_step, period) = match calls >= chunks {
            true => (chunks.min(1), calls / chunks.max(1)),
            false => (chunks.div_ceil(calls.max(1)), 1),
        };
        Self {
            next: start,
            chunks_per_step,
            period,
            stride,
            pass_len,
            left_in_pass: pass_len,
            passes_left: passes,
            jump: pass_stride.wrapping_sub(stride.wrapping_mul(pass_len as isize)),
        }
    }

    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.chunks_per_step != 0
    }

    /// Asks for the next chunks of an active cursor, and returns the period until the next step.
    #[inline(always)]
    pub fn step(&mut self) -> usize {
        let mut chunks = self.chunks_per_step;
        let (mut next, mut left) = (self.next, self.left_in_pass);
        loop {
            for line in 0..CHUNK / CACHE_LINE {
                prefetch_l2(next.wrapping_add(line * CACHE_LINE));
            }
            (next, left) = (next.wrapping_offset(self.stride), left - 1);
            if left == 0 {
                (next, left) = (next.wrapping_offset(self.jump), self.pass_len);
                self.passes_left -= 1;
                if self.passes_left == 0 {
                    self.chunks_per_step = 0;
                    break;
                }
            }
            // Opaque, or the compiler unrolls a loop that seldom repeats.
            chunks = opaque_offset(chunks as isize - 1) as usize;
            if chunks == 0 {
                break;
            }
        }
        (self.next, self.left_in_pass) = (next, left);
        self.period
    }
}
