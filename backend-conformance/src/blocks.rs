//! Quantised weights: where their bytes lie, what they stand for, and seeded ones.

use fastrand::Rng;
use polyblas_backend::exhaustive::BlockFormat;
use polyblas_backend::{Call, DType, Op};

use crate::bits::{decode, encode};
use crate::operand::{Array, Data};

/// The rows of a packed panel.
const PANEL: usize = 16;

/// The B of a product, if it is quantised.
pub(crate) struct Blocks {
    format: BlockFormat,
    rows: usize,
    per_row: usize,
    is_packed: bool,
}

impl Blocks {
    pub fn of(call: &Call) -> Option<Self> {
        let Op::Gemm(op) = call.op() else { return None };
        let format = op.b_blocks()?.format().exhaustive();
        Some(Self {
            format,
            rows: op.n(),
            per_row: op.k() / sizes(format).0,
            is_packed: op.b_is_packed(),
        })
    }

    /// Where the `f16` scales of a block start.
    fn scales(&self) -> &'static [usize] {
        match self.format {
            BlockFormat::Q8_0 | BlockFormat::Q4_0 => &[0],
            BlockFormat::Q4K => &[0, 2],
            BlockFormat::Q6K => &[208],
        }
    }

    /// For each byte of a block of a row, its offset in the operand.
    fn offsets(&self, row: usize, block: usize) -> Vec<usize> {
        let size = sizes(self.format).1;
        if !self.is_packed || row / PANEL == self.rows / PANEL {
            return Vec::from_iter(
                (0..size).map(|byte| (row * self.per_row + block) * size + byte),
            );
        }
        let (mut offsets, mut next) =
            (Vec::new(), (row / PANEL * self.per_row + block) * PANEL * size);
        while offsets.len() < size {
            let field = if self.scales().contains(&offsets.len()) { 2 } else { 4 };
            offsets.extend((0..field).map(|byte| next + row % PANEL * field + byte));
            next += PANEL * field;
        }
        offsets
    }

    /// Sets each block to what `fill` writes, given the number of the block.
    pub fn set(&self, array: &mut Array, mut fill: impl FnMut(usize, &mut [u8])) {
        let mut bytes = vec![0; sizes(self.format).1];
        for block in 0..self.rows * self.per_row {
            fill(block, &mut bytes);
            for (offset, &byte) in
                self.offsets(block / self.per_row, block % self.per_row).into_iter().zip(&bytes)
            {
                array.set_at(array.elements.origin + offset, byte.into());
            }
        }
    }

    /// Any levels, with more of the extreme ones than chance would give, and scales that suit the data.
    pub fn draw(&self, array: &mut Array, data: Data, rng: &mut Rng) {
        self.set(array, |_, bytes| {
            let extreme = [0x80, 0x7f, 0xff, 0].get(rng.usize(..16));
            bytes.fill_with(|| extreme.copied().unwrap_or_else(|| rng.u8(..)));
            for &at in self.scales() {
                let scale = match data {
                    Data::Specials(_) if rng.usize(..4 * self.per_row) == 0 => {
                        [f64::INFINITY, f64::NAN][rng.usize(..2)]
                    }
                    _ if data.is_integral() => [-0.25, 0.0, 0.5, 1.0][rng.usize(..4)],
                    // Zero, subnormal and usual ones.
                    _ => (rng.f64() - 0.5) * [0.0, 1e-4, 0.01, 0.01][rng.usize(..4)],
                };
                bytes[at..at + 2]
                    .copy_from_slice(&(encode(DType::F16, scale) as u16).to_le_bytes());
            }
        });
    }

    /// The values of the scales in plain rows of these bytes.
    pub fn scales_in<'a>(&self, bytes: &'a [f64]) -> impl Iterator<Item = f64> + use<'a> {
        let scales = self.scales();
        let half = |bytes: &[f64]| decode(DType::F16, bytes[0] as u64 | (bytes[1] as u64) << 8);
        bytes
            .chunks(sizes(self.format).1)
            .flat_map(move |block| scales.iter().map(move |&at| half(&block[at..])))
    }

    /// The weights of a row from `first` on, in whole blocks, each as its scaled level and its min.
    pub fn widen(&self, array: &Array, row: usize, first: usize, len: usize) -> Vec<[f64; 2]> {
        let (per_block, mut weights) = (sizes(self.format).0, Vec::with_capacity(len));
        for block in first / per_block..(first + len) / per_block {
            let stored = self
                .offsets(row, block)
                .into_iter()
                .map(|offset| array.bits(array.elements.origin + offset) as u8);
            widen(self.format, &Vec::from_iter(stored), &mut weights);
        }
        weights
    }
}

/// The weights and the bytes of a block.
fn sizes(format: BlockFormat) -> (usize, usize) {
    match format {
        BlockFormat::Q8_0 => (32, 2 + 32),
        BlockFormat::Q4_0 => (32, 2 + 16),
        BlockFormat::Q4K => (256, 4 + 12 + 128),
        BlockFormat::Q6K => (256, 128 + 64 + 16 + 2),
    }
}

/// The low nibbles of some bytes, and then the high ones.
fn nibbles(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().map(|byte| byte % 16).chain(bytes.iter().map(|byte| byte / 16))
}

fn widen(format: BlockFormat, block: &[u8], weights: &mut Vec<[f64; 2]>) {
    let half =
        |at: usize| decode(DType::F16, u16::from_le_bytes([block[at], block[at + 1]]).into());
    match format {
        BlockFormat::Q8_0 => {
            weights.extend(block[2..].iter().map(|&level| [half(0) * f64::from(level as i8), 0.0]))
        }
        BlockFormat::Q4_0 => weights
            .extend(nibbles(&block[2..]).map(|level| [half(0) * (f64::from(level) - 8.0), 0.0])),
        BlockFormat::Q4K => {
            let factors = |own: &[u8], rests: &[u8]| {
                let later = own.iter().zip(rests).map(|(own, rest)| own / 64 * 16 + rest);
                Vec::from_iter(own.iter().map(|own| own % 64).chain(later).map(f64::from))
            };
            let rests = Vec::from_iter(nibbles(&block[12..16]));
            let (scales, mins) =
                (factors(&block[4..8], &rests[..4]), factors(&block[8..12], &rests[4..]));
            let levels = block[16..].chunks(32).flat_map(nibbles).enumerate();
            weights.extend(levels.map(|(at, level)| {
                [half(0) * scales[at / 32] * f64::from(level), half(2) * mins[at / 32]]
            }));
        }
        BlockFormat::Q6K => {
            let highs = block[128..192].chunks(32).flat_map(|side| {
                [1, 4, 16, 64]
                    .into_iter()
                    .flat_map(move |unit| side.iter().map(move |byte| byte / unit % 4))
            });
            let levels = block[..128]
                .chunks(64)
                .flat_map(nibbles)
                .zip(highs)
                .map(|(low, high)| f64::from(16 * high + low) - 32.0);
            weights.extend(levels.enumerate().map(|(at, level)| {
                [half(208) * f64::from(block[192 + at / 16] as i8) * level, 0.0]
            }));
        }
    }
}
