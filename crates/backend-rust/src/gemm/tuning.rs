//! The numbers that fit the algorithms to caches and to the cost of threads.
//!
//! They assume a 32 KB L1 and a 512 KB L2, or twice that L2 with 512-bit vectors. They do not ask the CPU, so that
//! results depend on the instruction set alone.

/// The packed block of B for vectors of so many bytes. It stays in half of the L2 cache while rows of A pass.
pub(crate) const fn block_bytes(vector_bytes: usize) -> usize {
    if vector_bytes >= 64 { 512 << 10 } else { 240 << 10 }
}

/// The steps of k in that block: six rows of A stay in the L1 cache while B streams through it.
pub(crate) const BLOCK_STEPS: usize = 256;

/// Data of this size stays in the L1 cache between calls.
pub(crate) const L1_BYTES: usize = 32 << 10;

/// Data of this size stays in the L2 cache between calls, so prefetching it only costs.
pub(crate) const NEAR_BYTES: usize = 256 << 10;

/// Data beyond this size is taken to come from memory, where the hardware's prefetcher needs help.
pub(crate) const FAR_BYTES: usize = 4 << 20;

/// The dense rows of A that are packed or prefetched together, in bytes of one column. More would
/// push the block of B out of the L2 cache.
pub(crate) const ROW_GROUP_BYTES: usize = 48;

/// The same for a transposed A: whole tiles, and whole cache lines.
pub(crate) const COLUMN_GROUP_BYTES: usize = 192;

/// The piece of A that stays in the L3 cache while blocks of B pass, and the most rows: each is a page of A and of C.
pub(crate) const SLAB_BYTES: usize = 3 << 20;
pub(crate) const SLAB_ROWS: usize = 1080;

/// The first rows of A, whose arithmetic hides the packing of a block of B.
pub(crate) const PACKING_ROWS: usize = 48;

/// The rows of A that stay in the L2 cache while B is packed one band at a time.
pub(crate) const PANEL_ROWS: usize = 128;

/// Up to this many rows, B is read once and in place: packing it would cost as much as the product.
pub(crate) const FEW_ROWS: usize = 8;

/// The most rows of A for which a row-major B streams past in place, and how many of its rows do so together: from the
/// L3 cache, and from memory.
pub(crate) const NEAR_STREAM: (usize, usize) = (18, 34);
pub(crate) const FAR_STREAM: (usize, usize) = (10, 17);

/// The piece of C that those rows add up in, within the L2 cache: long runs of B matter more than a nearer C.
pub(crate) const STREAM_C_BYTES: usize = 64 << 10;

/// The panels of B that are packed and prefetched together: few enough for the L2 cache, beside a block of A.
pub(crate) const BAND_TILES: usize = 4;

/// The steps of k in a band that is used once.
pub(crate) const BAND_STEPS: usize = 192;

/// The piece of A that is reread while packed panels stream in: long runs of B matter more than a nearer A.
pub(crate) const STREAMED_A_BYTES: usize = 64 << 10;

/// The piece of A that inner products reread, from the L2 cache: long runs of B matter more than a nearer A.
pub(crate) const DOT_A_BYTES: usize = 64 << 10;

/// The block of C that is summed in scratch when C itself cannot be: the L2 cache.
pub(crate) const STAGED_BYTES: usize = 512 << 10;

/// An output of at most this many elements gives threads too little to share, so its sums are split along k.
pub(crate) const SPLIT_OUTPUT: usize = 4096;

/// The fewest steps of k in one part of a split sum, and the most parts.
pub(crate) const SPLIT_STEPS: usize = 2048;
pub(crate) const SPLIT_PARTS: usize = 32;

/// The multiply-adds, times the bytes of a scalar, that repay handing work to one more thread: about a microsecond.
pub(crate) const WORK_PER_THREAD: usize = 250_000;

/// The same for a piece of a thread's block, which exists only to be taken over by a faster thread.
pub(crate) const WORK_PER_PIECE: usize = 4 * WORK_PER_THREAD;

/// A block is cut into pieces until reading its operands again costs one part in so many.
pub(crate) const CUT_SHARE: usize = 28;
