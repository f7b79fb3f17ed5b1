//! A vector of a product on quantised weights.

use polyblas_backend::{Call, Result};

use super::{Check, Fields, invalid};
use crate::blocks::Blocks;

pub(super) fn checks(fields: &Fields) -> Result<Vec<Check>> {
    let [m, n, k] = ["m", "n", "k"].map(|key| fields.size(key));
    let problem = format!("m={} n={} k={} b_type={}", m?, n?, k?, fields.word("b_type")?);
    let call: Call = format!("gemm f32 {problem}").parse()?;
    let blocks = Blocks::of(&call).ok_or_else(|| invalid(r#""b_type" is not a quantised type"#))?;
    let [a, b, c] = [0, 1, 2].map(|index| call.operands()[index].layout.shape()[1..].to_vec());
    let (a, b, c) =
        (fields.numbers("a", &a)?, fields.bytes("b_hex", b[0] * b[1])?, fields.numbers("c", &c)?);
    // The rounding bound of these large sums could hide a wrong value, so they must be exact where they can be.
    let grain = grain(a.iter().copied()) * grain(blocks.scales_in(&b));
    let check = |problem: &str, grain| Check {
        grain,
        ..Check::new(
            "gemm",
            problem,
            vec![("a", a.clone()), ("b", b.clone())],
            vec![("c", c.clone())],
        )
    };
    Ok(vec![check(&problem, Some(grain)), check(&format!("{problem} precision=int8"), None)])
}

/// The largest power of two, up to 1, that all the finite values are multiples of.
fn grain(values: impl Iterator<Item = f64>) -> f64 {
    values.filter(|value| value.is_finite()).fold(1.0, |mut grain, value| {
        while (value / grain).fract() != 0.0 {
            grain /= 2.0;
        }
        grain
    })
}
