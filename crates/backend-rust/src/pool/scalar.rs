//! Reduces windows element by element: any types, strides and windows, those with no real element too.

use polyblas_backend::exhaustive::{DType, PoolKind};
use polyblas_backend::{Element, bf16, f16};

use super::pass::Pass;
use crate::spatial::{D, Direction, H, Point, Region, W, size_of_type};

/// # Safety
/// As for a pass.
pub(super) unsafe fn run(pass: &Pass, tile: &Region) {
    let divisor =
        |window: Point| (D..=W).map(|axis| pass.divisor(axis, window[axis])).product::<f64>();
    let is_forward = pass.direction() == Direction::Forward;
    for at in tile.points() {
        let taps = [D, H, W].map(|axis| pass.axis(axis).taps(at[axis]));
        let (mut sum, mut best) = (0.0, None);
        for steps in Region::whole([1, taps[0].count, taps[1].count, taps[2].count, 1]).points() {
            let mut tap = at;
            for axis in D..=W {
                tap[axis] = taps[axis - D].first + steps[axis] * pass.axis(axis).step;
            }
            // SAFETY: a real tap lies in the tile's reach.
            let value = unsafe { pass.x.get(tap) };
            sum += if is_forward { value } else { value / divisor(tap) };
            if best.is_none_or(|(largest, _)| value > largest || value.is_nan()) {
                best = Some((value, tap));
            }
        }
        let (y, offset) = (&pass.y, pass.y.offset(at));
        // SAFETY: the output lies in the tile. Bytes are copied only between tensors of one type.
        unsafe {
            match (pass.kind == PoolKind::Max, best) {
                // As bytes, a NaN keeps its own.
                (true, Some((_, tap))) if pass.x.dtype == y.dtype => {
                    y.at(at).copy_from_nonoverlapping(pass.x.at(tap), size_of_type(y.dtype));
                }
                (true, _) => y.fill(offset, 1, best.map_or(lowest(y.dtype), |(value, _)| value)),
                (false, _) => y.fill(offset, 1, if is_forward { sum / divisor(at) } else { sum }),
            }
            if let Some(indices) = &pass.indices {
                indices.set_index(at, best.map_or(-1, |(_, tap)| pass.index(tap) as i64));
            }
        }
    }
}

fn lowest(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::LOWEST.to_f64(),
        DType::Bf16 => bf16::LOWEST.to_f64(),
        DType::F32 => f32::LOWEST.into(),
        DType::F64 => f64::LOWEST,
        DType::I32 | DType::I64 | DType::U8 => unreachable!("a max is a float"),
    }
}
