//! Checks products on quantised weights, softmax and the norms against their definitions in f64.

use anyhow::Result;
use half::f16;
use harness::{Arena, BlockFormat, EPS, Quantised, Regions, RowFunction, Rows};

use super::{Data, Expected};

/// The rows of the weights repeat after this many, which keeps the oracle quick. No tile's width divides it.
const PERIOD: usize = 37;

/// Of the length of a row of weights: about ten deviations of what rounding the activations to 8 bits adds to a sum.
const ROUNDING: f64 = 0.02;

pub fn product(q: Quantised, arena: &mut Arena, regions: &Regions) -> Result<Expected> {
    let (row_bytes, (_, size)) = (q.row_bytes(), q.format.block());
    // ggml's kernels cannot negate -128, which its quantiser never writes.
    let byte = |index| Some(Data::B.bits(index) as u8).filter(|&byte| byte != 128).unwrap_or(0);
    let mut bytes = Vec::from_iter((0..PERIOD * row_bytes).map(byte));
    let mut weights = Vec::new();
    for (index, block) in bytes.chunks_mut(size).enumerate() {
        weights.extend(widen(q.format, block, f16::from_f64(Data::Probe.at(index) / 64.0)));
    }
    let operands = arena.operands::<u8, f32>(regions)?;
    for (row, to) in operands.a.chunks_mut(row_bytes).enumerate() {
        to.copy_from_slice(&bytes[row % q.n % PERIOD * row_bytes..][..row_bytes]);
    }
    Data::A.fill(operands.b, |x| x as f32);
    let mut values = Vec::new();
    for row in operands.b.chunks(q.k) {
        let sums =
            Vec::from_iter(weights.chunks(q.k).map(|weights| {
                row.iter().zip(weights).map(|(&a, b)| f64::from(a) * b).sum::<f64>()
            }));
        values.extend(sums.iter().cycle().take(q.n));
    }
    let length = (weights.iter().map(|weight| weight * weight).sum::<f64>() / PERIOD as f64).sqrt();
    Ok(Expected { values, tolerance: ROUNDING * length })
}

/// Gives a block of random bytes its scale, and returns its weights.
fn widen(format: BlockFormat, block: &mut [u8], scale: f16) -> Vec<f64> {
    let places: &[usize] = match format {
        BlockFormat::Q8_0 | BlockFormat::Q4_0 => &[0],
        BlockFormat::Q4K => &[0, 2],
        BlockFormat::Q6K => &[208],
    };
    places.iter().for_each(|&at| block[at..at + 2].copy_from_slice(&scale.to_le_bytes()));
    let bits =
        |at: usize, first: usize, count: u32| i32::from(block[at] >> first) & ((1 << count) - 1);
    let multiple = |i: usize| match format {
        BlockFormat::Q8_0 => i32::from(block[2 + i] as i8),
        BlockFormat::Q4_0 => bits(2 + i % 16, i / 16 * 4, 4) - 8,
        BlockFormat::Q4K => {
            let factor = |first: usize, nibble: usize| match i / 32 {
                group @ ..4 => bits(first + group, 0, 6),
                group => bits(8 + group, nibble, 4) | bits(first + group - 4, 6, 2) << 4,
            };
            factor(4, 0) * bits(16 + i / 64 * 32 + i % 32, i / 32 % 2 * 4, 4) - factor(8, 4)
        }
        BlockFormat::Q6K => {
            let level = bits(i / 128 * 64 + i % 64, i / 64 % 2 * 4, 4)
                | bits(128 + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2) << 4;
            i32::from(block[192 + i / 16] as i8) * (level - 32)
        }
    };
    (0..format.block().0).map(|i| scale.to_f64() * f64::from(multiple(i))).collect()
}

pub fn rows(
    Rows { function, n, .. }: Rows,
    arena: &mut Arena,
    regions: &Regions,
) -> Result<Expected> {
    let operands = arena.operands::<f32, f32>(regions)?;
    Data::A.fill(operands.a, |x| (4.0 * x) as f32);
    Data::B.fill(operands.b, |x| x as f32);
    let mut values = Vec::new();
    for row in operands.a.chunks(n) {
        let average =
            |term: &dyn Fn(f64) -> f64| row.iter().map(|&x| term(x.into())).sum::<f64>() / n as f64;
        let (mean, biased) =
            if function == RowFunction::LayerNorm { (average(&|x| x), 1.0) } else { (0.0, 0.0) };
        if function == RowFunction::Softmax {
            let sum = average(&f64::exp) * n as f64;
            values.extend(row.iter().map(|&x| f64::from(x).exp() / sum));
        } else {
            let deviation = (average(&|x| (x - mean).powi(2)) + f64::from(EPS)).sqrt();
            let normal = |(j, &x)| {
                (f64::from(x) - mean) / deviation * Data::B.at(j) + biased * Data::B.at(n + j)
            };
            values.extend(row.iter().enumerate().map(normal));
        }
    }
    Ok(Expected {
        values,
        tolerance: if function == RowFunction::Softmax { 1e-4 / n as f64 } else { 1e-4 },
    })
}
