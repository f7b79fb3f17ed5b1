//! The weight that quantised blocks stand for.

use polyblas_backend::exhaustive::BlockFormat;
use polyblas_backend::{BlockLayout, f16};

pub(crate) fn weight(bytes: &[u8], layout: &BlockLayout, row: usize, position: usize) -> f32 {
    let len = layout.format().block_len();
    let (block, at) = (position / len, position % len);
    let byte = |index: usize| bytes[layout.offset(row, block, index)];
    let half = |index: usize| f16::from_le_bytes([byte(index), byte(index + 1)]).to_f32();
    let nibble =
        |index: usize, is_high: bool| if is_high { byte(index) >> 4 } else { byte(index) & 15 };
    match layout.format().exhaustive() {
        BlockFormat::Q8_0 => half(0) * f32::from(byte(2 + at) as i8),
        BlockFormat::Q4_0 => half(0) * (f32::from(nibble(2 + at % 16, at >= 16)) - 8.0),
        BlockFormat::Q4K => {
            // Twelve bytes hold a scale and a minimum of six bits for each of eight groups.
            let group = at / 32;
            let [scale, min] = [0, 1].map(|which| match group {
                ..4 => byte(4 + 4 * which + group) & 63,
                _ => nibble(8 + group, which == 1) | byte(4 * which + group) >> 6 << 4,
            });
            let level = nibble(16 + 32 * (group / 2) + at % 32, group % 2 == 1);
            half(0) * f32::from(scale) * f32::from(level) - half(2) * f32::from(min)
        }
        BlockFormat::Q6K => {
            let (side, within) = (at / 128, at % 128);
            let low = nibble(64 * side + within % 64, within >= 64);
            let high = byte(128 + 32 * side + within % 32) >> (2 * (within / 32)) & 3;
            half(208) * f32::from(byte(192 + at / 16) as i8) * (f32::from(low | high << 4) - 32.0)
        }
    }
}
