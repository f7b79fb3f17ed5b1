//! Checks pooling against plain loops over each window.

use anyhow::{Result, ensure};
use harness::{Arena, Pass, Pool, PoolKind, Regions};

use super::{Data, Oracle, compare};

/// For averages of values below 1. A max is exact.
const AVERAGE_TOLERANCE: f64 = 1e-5;

pub struct Pooled {
    pool: Pool,
    /// y, or dx.
    result: Vec<f64>,
    indices: Vec<i64>,
}

impl Pooled {
    pub fn new(pool: Pool, arena: &mut Arena, regions: &Regions) -> Result<Self> {
        let operands = arena.operands::<f32, f32>(regions)?;
        // Ties are rare in real data, and would change how often a branching max mispredicts.
        let x: Vec<f32> = (0..pool.input.iter().product())
            .map(|i| (Data::A.bits(i) as i32 >> 8) as f32 / (1 << 23) as f32)
            .collect();
        let mut result = vec![0.0; operands.out.len()];
        let mut indices = vec![0; pool.output.iter().product()];
        let backward = pool.pass == Pass::Backward;
        for_each_window(&pool, |output, taps, divisor| {
            let shares = if pool.kind == PoolKind::Max {
                let best = (0..taps.len()).fold(0, |best, i| {
                    if x[taps[i].offset] > x[taps[best].offset] { i } else { best }
                });
                indices[output] = taps[best].index as i64;
                &taps[best..=best]
            } else {
                taps
            };
            for tap in shares {
                if backward {
                    result[tap.offset] += Data::B.at(output) / divisor;
                } else {
                    result[output] += f64::from(x[tap.offset]) / divisor;
                }
            }
        });
        if backward {
            Data::B.fill(operands.a, |dy| dy as f32);
            operands.b.copy_from_slice(&x);
            operands.indices.copy_from_slice(&indices);
        } else {
            operands.a.copy_from_slice(&x);
        }
        Ok(Self { pool, result, indices })
    }
}

/// A real element of a window.
struct Tap {
    /// Its place in x.
    offset: usize,
    /// Its place in its channel's plane.
    index: usize,
}

/// Gives `visit` each output's place in y, its taps in row-major order, and what their sum is divided by.
fn for_each_window(pool: &Pool, mut visit: impl FnMut(usize, &[Tap], f64)) {
    let [_, channels, height, width] = pool.input;
    let [_, _, rows, columns] = pool.output;
    // The real elements on one axis, and the taps inside the padding.
    let span = |output: usize, outputs: usize, side: usize| {
        if pool.adaptive {
            let window = output * side / outputs..((output + 1) * side).div_ceil(outputs);
            return (window.clone(), window.len());
        }
        let start = output * pool.stride;
        let end = (start + pool.kernel).min(side + 2 * pool.pad);
        (start.saturating_sub(pool.pad)..(end - pool.pad).min(side), end - start)
    };
    let mut taps = Vec::new();
    for output in 0..pool.output.iter().product() {
        let (image, within) =
            (output / (channels * rows * columns), output % (channels * rows * columns));
        let (channel, place, channel_step, place_step) = if pool.channels_last {
            (within % channels, within / channels, 1, channels)
        } else {
            (within / (rows * columns), within % (rows * columns), height * width, 1)
        };
        let plane = image * channels * height * width + channel * channel_step;
        let (real_rows, padded_rows) = span(place / columns, rows, height);
        let (real_columns, padded_columns) = span(place % columns, columns, width);
        taps.clear();
        for row in real_rows {
            let indices = real_columns.clone().map(|column| row * width + column);
            taps.extend(indices.map(|index| Tap { offset: plane + index * place_step, index }));
        }
        let divisor = match pool.kind {
            PoolKind::Max => 1,
            PoolKind::AvgIncludePad => padded_rows * padded_columns,
            PoolKind::AvgExcludePad => taps.len(),
        };
        visit(output, &taps, divisor as f64);
    }
}

impl Oracle for Pooled {
    fn reset(&self, arena: &mut Arena, regions: &Regions) -> Result<()> {
        let operands = arena.operands::<f32, f32>(regions)?;
        operands.out.fill(f32::NAN);
        if self.pool.pass == Pass::Indices {
            operands.indices.fill(i64::MIN);
        }
        Ok(())
    }

    fn check(&self, arena: &mut Arena, regions: &Regions) -> Result<()> {
        let operands = arena.operands::<f32, f32>(regions)?;
        for (i, (found, expected)) in operands.indices.iter().zip(&self.indices).enumerate() {
            ensure!(found == expected, "index {i} is {found}, not {expected}");
        }
        let tolerance = if self.pool.kind == PoolKind::Max { 0.0 } else { AVERAGE_TOLERANCE };
        compare(operands.out, |i| self.result[i], tolerance)
    }
}
