//! Checks the level-1 ops.

use anyhow::Result;
use harness::{AXPY_ALPHA, Arena, Real, Regions, SCAL_ALPHA, Vector, VectorOp};

use super::{Data, Oracle, compare};

/// A mean and a deviation involve a division and a root, so they are not exact.
const STATS_TOLERANCE: f64 = 1e-6;

pub struct Level1<T> {
    op: VectorOp,
    expected: Vec<T>,
}

impl<T: Real> Level1<T> {
    pub fn new(Vector { op, n, .. }: Vector, arena: &mut Arena, regions: &Regions) -> Result<Self> {
        let operands = arena.operands::<T, T>(regions)?;
        Data::A.fill(operands.a, T::from_f64);
        Data::B.fill(operands.b, T::from_f64);
        let a = || operands.a.iter().map(|&x| x.into());
        let expected = match op {
            VectorOp::Dot => {
                vec![T::from_f64(a().zip(&*operands.b).map(|(x, &y): (f64, _)| x * y.into()).sum())]
            }
            VectorOp::Stats => {
                let start = [f64::INFINITY, f64::NEG_INFINITY, 0.0, 0.0];
                let [min, max, sum, squares] = a().fold(start, |[min, max, sum, squares], x| {
                    [min.min(x), max.max(x), sum + x, squares + x * x]
                });
                let mean = sum / n as f64;
                [min, max, mean, (squares / n as f64 - mean * mean).sqrt()].map(T::from_f64).into()
            }
            VectorOp::Copy => operands.a.to_vec(),
            VectorOp::Scal => (0..n).map(|i| T::from_f64(SCAL_ALPHA * Data::Out.at(i))).collect(),
            VectorOp::Axpy => {
                (0..n).map(|i| T::from_f64(AXPY_ALPHA * Data::A.at(i) + Data::Out.at(i))).collect()
            }
        };
        Ok(Self { op, expected })
    }
}

impl<T: Real> Oracle for Level1<T> {
    fn reset(&self, arena: &mut Arena, regions: &Regions) -> Result<()> {
        let out = arena.operands::<T, T>(regions)?.out;
        match self.op {
            VectorOp::Scal | VectorOp::Axpy => Data::Out.fill(out, T::from_f64),
            VectorOp::Copy | VectorOp::Dot | VectorOp::Stats => out.fill(T::from_f64(f64::NAN)),
        }
        Ok(())
    }

    fn check(&self, arena: &mut Arena, regions: &Regions) -> Result<()> {
        let out = arena.operands::<T, T>(regions)?.out;
        let tolerance = if self.op == VectorOp::Stats { STATS_TOLERANCE } else { 0.0 };
        compare(out, |i| self.expected[i].into(), tolerance)
    }
}
