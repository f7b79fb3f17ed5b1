//! Checks a whole product in quadratic time, by Freivalds's method: C·p must equal A·(B·p). No
//! element of the probe p is zero and the sums are exact, so even one wrong element shows.

use std::marker::PhantomData;

use anyhow::{Result, ensure};
use half::bf16;
use harness::{Arena, Gemm, Real, Regions};

use super::{Data, Oracle};

pub struct Product<T> {
    accumulate: bool,
    probe: Vec<f64>,
    /// The right value of C·p.
    projection: Vec<f64>,
    element: PhantomData<T>,
}

impl<T: Real> Product<T> {
    pub fn new<B: Real>(g: Gemm, arena: &mut Arena, regions: &Regions) -> Result<Self> {
        fill_factors::<T, B>(arena, regions)?;
        let probe: Vec<f64> =
            (0..g.n).map(|j| f64::from(1 + (Data::Probe.bits(j) >> 22))).collect();
        let b_probe = times(Data::B, g.k, g.b_strides(), &probe);
        let mut projection = times(Data::A, g.m, g.a_strides(), &b_probe);
        if g.accumulate {
            let c_probe = times(Data::Out, g.m, [g.n, 1], &probe);
            projection.iter_mut().zip(c_probe).for_each(|(sum, term)| *sum += term);
        }
        Ok(Self { accumulate: g.accumulate, probe, projection, element: PhantomData })
    }
}

fn fill_factors<T: Real, B: Real>(arena: &mut Arena, regions: &Regions) -> Result<()> {
    let operands = arena.operands::<T, B>(regions)?;
    Data::A.fill(operands.a, T::from_f64);
    Data::B.fill(operands.b, B::from_f64);
    Ok(())
}

fn reset_c<T: Real>(accumulate: bool, arena: &mut Arena, regions: &Regions) -> Result<()> {
    let c = arena.operands::<T, u8>(regions)?.out;
    Data::Out.fill(c, |x| T::from_f64(if accumulate { x } else { f64::NAN }));
    Ok(())
}

fn times(
    matrix: Data,
    rows: usize,
    [row_stride, column_stride]: [usize; 2],
    vector: &[f64],
) -> Vec<f64> {
    let row = |i| {
        vector
            .iter()
            .enumerate()
            .map(|(j, x)| matrix.at(i * row_stride + j * column_stride) * x)
            .sum()
    };
    (0..rows).map(row).collect()
}

impl<T: Real> Oracle for Product<T> {
    fn reset(&self, arena: &mut Arena, regions: &Regions) -> Result<()> {
        reset_c::<T>(self.accumulate, arena, regions)
    }

    fn check(&self, arena: &mut Arena, regions: &Regions) -> Result<()> {
        let c = arena.operands::<T, u8>(regions)?.out;
        for (i, (row, expected)) in c.chunks(self.probe.len()).zip(&self.projection).enumerate() {
            let found: f64 = row.iter().zip(&self.probe).map(|(&x, p)| x.into() * p).sum();
            ensure!(
                found == *expected,
                "the weighted sum of row {i} of C is {found}, not {expected}"
            );
        }
        Ok(())
    }
}

/// A bf16 product. Its rounding would hide a wrong element in a sum, so all of it is computed, in integers.
pub struct RoundedProduct {
    accumulate: bool,
    exact: Vec<f64>,
}

impl RoundedProduct {
    pub fn new(g: Gemm, arena: &mut Arena, regions: &Regions) -> Result<Self> {
        fill_factors::<bf16, bf16>(arena, regions)?;
        let line = |data: Data, start, step| -> Vec<i16> {
            (0..g.k).map(|p| data.sixteenths(start + p * step)).collect()
        };
        let ([a_row, a_column], [b_row, b_column]) = (g.a_strides(), g.b_strides());
        let rows: Vec<_> = (0..g.m).map(|i| line(Data::A, i * a_row, a_column)).collect();
        let mut exact = vec![0.0; g.m * g.n];
        for j in 0..g.n {
            let column = line(Data::B, j * b_column, b_row);
            for (row, place) in rows.iter().zip((j..).step_by(g.n)) {
                let sum: i32 =
                    row.iter().zip(&column).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum();
                let old = if g.accumulate { Data::Out.at(place) } else { 0.0 };
                exact[place] = f64::from(sum) / 256.0 + old;
            }
        }
        Ok(Self { accumulate: g.accumulate, exact })
    }
}

impl Oracle for RoundedProduct {
    fn reset(&self, arena: &mut Arena, regions: &Regions) -> Result<()> {
        reset_c::<bf16>(self.accumulate, arena, regions)
    }

    fn check(&self, arena: &mut Arena, regions: &Regions) -> Result<()> {
        let c = arena.operands::<bf16, u8>(regions)?.out;
        for (index, (found, exact)) in c.iter().zip(&self.exact).enumerate() {
            // A tie may round either way.
            let allowed = (bf16::from_f64(*exact).to_f64() - exact).abs();
            ensure!(
                (found.to_f64() - exact).abs() <= allowed,
                "element {index} is {found}, not {exact}"
            );
        }
        Ok(())
    }
}
