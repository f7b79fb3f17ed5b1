//! Makes each case's operands, and judges its result. It shares no code with any library.
//!
//! Most data are odd multiples of 1/16 below 1. Sums of their products are exact in any order,
//! in f32 too, and the halves hold them exactly: so a result is either right or wrong, with no tolerance
//! but the one rounding of a bf16 result, Winograd's transforms, and the rounding of activations to 8 bits.

mod activation;
mod conv;
mod gemm;
mod pool;
mod transformer;
mod vector;

use anyhow::{Result, bail, ensure};
use half::{bf16, f16};
use harness::{Arena, Case, Real, Regions, Type};

use gemm::{Product, RoundedProduct};

/// Knows the right result of one case.
pub trait Oracle {
    /// Gives the output its value before a call: NaN, where the call must not read it.
    fn reset(&self, arena: &mut Arena, regions: &Regions) -> Result<()>;
    /// Checks the output of the one call made since `reset`.
    fn check(&self, arena: &mut Arena, regions: &Regions) -> Result<()>;
}

/// Fills the inputs of `case`.
pub fn prepare(case: Case, arena: &mut Arena, regions: &Regions) -> Result<Box<dyn Oracle>> {
    Ok(match case {
        Case::Gemm(g) => match (g.ty, g.b_type) {
            (Type::F32, Type::F32) => Box::new(Product::<f32>::new::<f32>(g, arena, regions)?),
            (Type::F32, Type::F16) => Box::new(Product::<f32>::new::<f16>(g, arena, regions)?),
            (Type::F32, Type::Bf16) => Box::new(Product::<f32>::new::<bf16>(g, arena, regions)?),
            (Type::F64, Type::F64) => Box::new(Product::<f64>::new::<f64>(g, arena, regions)?),
            (Type::Bf16, Type::Bf16) => Box::new(RoundedProduct::new(g, arena, regions)?),
            _ => bail!("no suite has {case:?}"),
        },
        Case::Pool(pool) => Box::new(pool::Pooled::new(pool, arena, regions)?),
        Case::Conv(case) => Box::new(conv::expected(case, arena, regions)?),
        Case::Activate(case) => Box::new(activation::expected(case, arena, regions)?),
        Case::Quantised(q) => Box::new(transformer::product(q, arena, regions)?),
        Case::Rows(case) => Box::new(transformer::rows(case, arena, regions)?),
        Case::Vector(v) if v.ty == Type::F32 => {
            Box::new(vector::Level1::<f32>::new(v, arena, regions)?)
        }
        Case::Vector(v) => Box::new(vector::Level1::<f64>::new(v, arena, regions)?),
    })
}

/// The whole f32 result of a call that only writes it.
struct Expected {
    values: Vec<f64>,
    tolerance: f64,
}

impl Oracle for Expected {
    fn reset(&self, arena: &mut Arena, regions: &Regions) -> Result<()> {
        arena.operands::<f32, f32>(regions)?.out.fill(f32::NAN);
        Ok(())
    }

    fn check(&self, arena: &mut Arena, regions: &Regions) -> Result<()> {
        compare(arena.operands::<f32, f32>(regions)?.out, |i| self.values[i], self.tolerance)
    }
}

/// A random sequence, read by index, so that an oracle keeps no copy of its inputs.
#[derive(Clone, Copy)]
enum Data {
    A,
    B,
    Out,
    Probe,
}

impl Data {
    fn bits(self, index: usize) -> u32 {
        let mut bits = (index as u32).wrapping_add((self as u32) << 30);
        for multiplier in [0x9e37_79b1, 0x85eb_ca6b, 0xc2b2_ae35] {
            bits = (bits ^ bits >> 15).wrapping_mul(multiplier);
        }
        bits ^ bits >> 16
    }

    /// Eight elements share a hash, since filling large operands takes much of a run.
    fn sixteenths(self, index: usize) -> i16 {
        (self.bits(index / 8) >> (index % 8 * 4) & 15) as i16 * 2 - 15
    }

    fn at(self, index: usize) -> f64 {
        f64::from(self.sixteenths(index)) / 16.0
    }

    fn fill<T: Copy>(self, operand: &mut [T], convert: impl Fn(f64) -> T) {
        let values: [T; 16] = std::array::from_fn(|i| convert((2.0 * i as f64 - 15.0) / 16.0));
        for (index, eight) in operand.chunks_mut(8).enumerate() {
            let bits = self.bits(index);
            for (place, element) in eight.iter_mut().enumerate() {
                *element = values[(bits >> (4 * place) & 15) as usize];
            }
        }
    }
}

fn compare<T: Real>(found: &[T], expected: impl Fn(usize) -> f64, tolerance: f64) -> Result<()> {
    for (index, &found) in found.iter().enumerate() {
        let (found, expected): (f64, f64) = (found.into(), expected(index));
        ensure!(
            (found - expected).abs() <= tolerance,
            "element {index} is {found}, not {expected}"
        );
    }
    Ok(())
}
