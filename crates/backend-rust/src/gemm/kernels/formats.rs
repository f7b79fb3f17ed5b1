//! Reading a panel of quantised blocks with a column in each lane, and widening it.
//!
//! Every format is groups of 32 weights, each `scale · (level − ZERO) − min`, in eight words of four levels.

use polyblas_backend::exhaustive::BlockFormat;
use polyblas_backend::{BlockLayout, f16};

use crate::simd::words::Words;
use crate::simd::{MAX_LANES, count_down};

/// The weights of a group.
pub(in crate::gemm) const GROUP: usize = 32;
pub(in crate::gemm) const PANEL: usize = BlockLayout::PANEL;

/// One block of the columns of a panel from `lane` on. Its functions need the CPU to have `V`, and the panel's block to
/// be readable, at any alignment.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub start: *const u8,
    pub lane: usize,
}

impl Block {
    /// The field of `size` bytes that starts at `byte` in each column's block.
    #[inline(always)]
    unsafe fn field<V: Words>(self, byte: usize, size: usize) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the panel has that field for each lane, and the array holds them.
        unsafe {
            self.start
                .add(PANEL * byte + self.lane * size)
                .copy_to_nonoverlapping(lanes.as_mut_ptr().cast(), V::LANES * size)
        };
        lanes
    }

    #[inline(always)]
    unsafe fn word<V: Words>(self, byte: usize) -> V {
        // SAFETY: the array has all the lanes.
        unsafe { V::load(self.field::<V>(byte, 4).as_ptr()) }
    }

    /// The bits of that word from `shift` on, as far as `mask` has them.
    #[inline(always)]
    unsafe fn bits<V: Words>(self, byte: usize, shift: usize, mask: u32) -> V {
        // SAFETY: the block has this word.
        unsafe { self.word::<V>(byte).shift_right(shift as u32).and(V::splat_word(mask)) }
    }

    #[inline(always)]
    unsafe fn half<V: Words>(self, byte: usize) -> V {
        // SAFETY: the array has all the lanes.
        unsafe { V::load_f16(self.field::<V>(byte, 2).as_ptr().cast::<f16>()) }
    }
}

/// The functions have the conditions of a [`Block`]'s, and take a group that the block has.
pub(super) trait Format: 'static {
    const FORMAT: polyblas_backend::BlockFormat;
    const GROUPS: usize = Self::FORMAT.block_len() / GROUP;
    /// Levels of 8 bits are signed.
    const BITS: u32;
    const ZERO: i32 = 0;
    /// Into how many parts with a scale each a group falls.
    const PARTS: usize = 1;
    const HAS_MIN: bool = false;

    unsafe fn levels<V: Words>(block: Block, group: usize, word: usize) -> V;

    /// The scale of a part, and its min if it has one.
    #[inline(always)]
    unsafe fn scales<V: Words>(block: Block, _group: usize, _part: usize) -> [V; 2] {
        // SAFETY: such a block starts with its one scale.
        unsafe { [block.half(0), V::zero()] }
    }

    /// The block that holds a group of a panel, and the group's number there.
    #[inline(always)]
    fn locate(panel: *const u8, lane: usize, group: usize) -> (Block, usize) {
        let start = panel.wrapping_add(group / Self::GROUPS * PANEL * Self::FORMAT.block_bytes());
        (Block { start, lane }, group % Self::GROUPS)
    }
}

const NIBBLES: u32 = 0x0f0f_0f0f;

pub(super) struct Q8_0;

impl Format for Q8_0 {
    const FORMAT: polyblas_backend::BlockFormat = polyblas_backend::BlockFormat::Q8_0;
    const BITS: u32 = 8;

    #[inline(always)]
    unsafe fn levels<V: Words>(block: Block, _: usize, word: usize) -> V {
        // SAFETY: eight words follow the scale.
        unsafe { block.word(2 + 4 * word) }
    }
}

pub(super) struct Q4_0;

impl Format for Q4_0 {
    const FORMAT: polyblas_backend::BlockFormat = polyblas_backend::BlockFormat::Q4_0;
    const BITS: u32 = 4;
    const ZERO: i32 = 8;

    #[inline(always)]
    unsafe fn levels<V: Words>(block: Block, _: usize, word: usize) -> V {
        // SAFETY: four words follow the scale. Their high nibbles are the second half of the group.
        unsafe { block.bits(2 + 4 * (word % 4), word / 4 * 4, NIBBLES) }
    }
}

pub(super) struct Q4K;

impl Format for Q4K {
    const FORMAT: polyblas_backend::BlockFormat = polyblas_backend::BlockFormat::Q4K;
    const BITS: u32 = 4;
    const HAS_MIN: bool = true;

    #[inline(always)]
    unsafe fn levels<V: Words>(block: Block, group: usize, word: usize) -> V {
        // SAFETY: each pair of groups shares eight words, from byte 16 on.
        unsafe { block.bits(16 + group / 2 * 32 + 4 * word, group % 2 * 4, NIBBLES) }
    }

    #[inline(always)]
    unsafe fn scales<V: Words>(block: Block, group: usize, _: usize) -> [V; 2] {
        // SAFETY: two halves are followed by three words, which hold a factor of six bits for each half and group.
        unsafe {
            let (shift, mut both) = (group % 4 * 8, [V::zero(); 2]);
            for which in [0, 1] {
                let factor: V = match group {
                    ..4 => block.bits(4 + 4 * which, shift, 63),
                    _ => block.bits::<V>(12, shift + 4 * which, 15).or(block.bits(
                        4 + 4 * which,
                        shift + 2,
                        48,
                    )),
                };
                both[which] = factor.to_floats().mul(block.half(2 * which));
            }
            both
        }
    }
}

pub(super) struct Q6K;

impl Format for Q6K {
    const FORMAT: polyblas_backend::BlockFormat = polyblas_backend::BlockFormat::Q6K;
    const BITS: u32 = 6;
    const ZERO: i32 = 32;
    const PARTS: usize = 2;

    #[inline(always)]
    unsafe fn levels<V: Words>(block: Block, group: usize, word: usize) -> V {
        let (side, quarter) = (group / 4, group % 4);
        // SAFETY: each side of four groups has 16 words of low nibbles, and from byte 128 on eight of high pairs.
        unsafe {
            let low: V =
                block.bits(64 * side + quarter % 2 * 32 + 4 * word, quarter / 2 * 4, NIBBLES);
            let high = block.word::<V>(128 + 32 * side + 4 * word).shift_right(2 * quarter as u32);
            low.or(high.shift_left(4).and(V::splat_word(0x3030_3030)))
        }
    }

    #[inline(always)]
    unsafe fn scales<V: Words>(block: Block, group: usize, part: usize) -> [V; 2] {
        let index = 2 * group + part;
        // SAFETY: four words from byte 192 on hold a signed factor for each part, and a half follows them.
        unsafe {
            let factor = signed_byte(block.word::<V>(192 + index / 4 * 4), index % 4);
            [factor.to_floats().mul(block.half(208)), V::zero()]
        }
    }
}

#[inline(always)]
fn signed_byte<V: Words>(word: V, index: usize) -> V {
    word.shift_left(24 - 8 * index as u32).shift_right_signed(24)
}

/// One value for each format.
#[derive(Clone, Copy)]
pub(super) struct ByFormat<T>(pub [T; 4]);

impl<T> ByFormat<T> {
    pub fn get(&self, format: polyblas_backend::BlockFormat) -> &T {
        &self.0[match format.exhaustive() {
            BlockFormat::Q8_0 => 0,
            BlockFormat::Q4_0 => 1,
            BlockFormat::Q4K => 2,
            BlockFormat::Q6K => 3,
        }]
    }
}

/// Evaluates `$value` with the type `$format` standing for each format.
macro_rules! by_format {
    (|$format:ident| $value:expr) => {
        $crate::gemm::kernels::formats::by_format!(@ $format, $value, Q8_0 Q4_0 Q4K Q6K)
    };
    (@ $format:ident, $value:expr, $($each:ident)*) => {
        $crate::gemm::kernels::formats::ByFormat([$({
            type $format = $crate::gemm::kernels::formats::$each;
            $value
        }),*])
    };
}
pub(super) use by_format;

/// The weights of up to a vector of a panel's columns, as dense rows.
pub(super) struct Widen {
    pub panel: *const u8,
    pub lane: usize,
    pub cols: usize,
    pub groups: usize,
    pub to: *mut f32,
    pub row_stride: isize,
}

/// # Safety
/// The CPU must have `V`. The panel must have those groups and a vector of columns from `lane` on, and `to` a row for each
/// of their weights.
pub(super) unsafe fn widen<V: Words, F: Format>(job: &Widen) {
    // SAFETY: each word is one of a group's, and the tail keeps its four rows within the columns.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let (tail, mut to, zero) =
                    (V::tail(job.cols), job.to, V::splat_word(-F::ZERO as u32));
                for part in 0..job.groups * F::PARTS {
                    let (block, group) = F::locate(job.panel, job.lane, part / F::PARTS);
                    let [scale, min] = F::scales::<V>(block, group, part % F::PARTS);
                    let (end, mut left) = ((part % F::PARTS + 1) * 8 / F::PARTS, 8 / F::PARTS);
                    while left != 0 {
                        let levels = F::levels::<V>(block, group, end - left);
                        for index in [0, 1, 2, 3] {
                            let weight =
                                signed_byte(levels, index).add_words(zero).to_floats().mul(scale);
                            if F::HAS_MIN { weight.sub(min) } else { weight }.store_tail(to, tail);
                            to = to.wrapping_offset(job.row_stride);
                        }
                        left = count_down(left, 1);
                    }
                }
            },
        );
    }
}
