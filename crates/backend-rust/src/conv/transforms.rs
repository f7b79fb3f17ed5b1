//! Winograd's transforms for a 3×3 kernel, on vectors of channels. They interpolate at 0, ±1 and ∞, and for tiles of 4 at ±2.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use crate::activation::constant;
use crate::simd::Vector;

/// The points of the largest square.
pub(super) const MOST_POINTS: usize = 36;

/// The transform of one square, for each of `len` channels.
pub(super) struct Square {
    /// The addresses of its elements, row by row, and of the results.
    pub from: [*const u8; MOST_POINTS],
    pub to: [*mut u8; MOST_POINTS],
    pub len: usize,
    /// For outputs: the factor of their old values.
    pub beta: f64,
}

/// Each needs the CPU to have its vectors, and `len` scalars at each address. Transformed inputs spill into the rest of
/// their last vector.
pub(super) struct Transforms {
    pub name: &'static str,
    /// The side of a square of outputs.
    pub tile: usize,
    pub inputs: unsafe fn(&Square),
    pub weights: unsafe fn(&Square),
    pub outputs: unsafe fn(&Square),
}

impl Transforms {
    pub const fn all<V: Vector>() -> &'static [Self] {
        if !V::IS_NATIVE || size_of::<V::Scalar>() != 4 {
            return &[];
        }
        &const {
            [
                Self {
                    name: "winograd 2x2",
                    tile: 2,
                    inputs: transform::<V, 4, 4>,
                    weights: transform::<V, 3, 4>,
                    outputs: transform::<V, 4, 2>,
                },
                Self {
                    name: "winograd 4x4",
                    tile: 4,
                    inputs: transform::<V, 6, 6>,
                    weights: transform::<V, 3, 6>,
                    outputs: transform::<V, 6, 4>,
                },
            ]
        }
    }

    /// The side of a square of inputs.
    pub fn side(&self) -> usize {
        self.tile + 2
    }

    pub fn points(&self) -> usize {
        self.side() * self.side()
    }
}

/// The transform along one axis, which its sizes identify.
#[inline(always)]
fn line<V: Vector, const FROM: usize, const TO: usize>(x: [V; 6]) -> [V; 6] {
    let [a, b, c, d, e, f] = x;
    macro_rules! scaled {
        ($factor:expr, $vector:expr) => {
            $vector.mul(constant(a, $factor))
        };
        ($factor:expr, $vector:expr, $addend:expr) => {
            $vector.mul_add(constant(a, $factor), $addend)
        };
    }
    match const { (FROM, TO) } {
        (4, 4) => [a.sub(c), b.add(c), c.sub(b), b.sub(d), a, a],
        (3, 4) => {
            let ends = a.add(c);
            [a, scaled!(0.5, ends.add(b)), scaled!(0.5, ends.sub(b)), c, a, a]
        }
        (4, 2) => [a.add(b).add(c), b.sub(c).sub(d), a, a, a, a],
        (6, 6) => {
            let (even, odd, even_2, odd_2) =
                (scaled!(-4.0, c, e), scaled!(-4.0, b, d), e.sub(c), d.sub(b));
            [
                scaled!(4.0, a.sub(c), even_2),
                even.add(odd),
                even.sub(odd),
                scaled!(2.0, odd_2, even_2),
                scaled!(-2.0, odd_2, even_2),
                scaled!(-4.0, odd_2, f.sub(d)),
            ]
        }
        (3, 6) => {
            let (ends, ends_2) =
                (scaled!(-1.0 / 6.0, a.add(c)), scaled!(1.0 / 24.0, scaled!(4.0, c, a)));
            [
                scaled!(0.25, a),
                scaled!(-1.0 / 6.0, b, ends),
                scaled!(1.0 / 6.0, b, ends),
                scaled!(1.0 / 12.0, b, ends_2),
                scaled!(-1.0 / 12.0, b, ends_2),
                c,
            ]
        }
        _ => {
            let (even, odd, even_2, odd_2) = (b.add(c), b.sub(c), d.add(e), d.sub(e));
            [
                a.add(even).add(even_2),
                scaled!(2.0, odd_2, odd),
                scaled!(4.0, even_2, even),
                scaled!(8.0, odd_2, odd).add(f),
                a,
                a,
            ]
        }
    }
}

/// # Safety
/// See [`Transforms`].
unsafe fn transform<V: Vector, const FROM: usize, const TO: usize>(square: &Square) {
    // SAFETY: each access is at one of the square's addresses, and a tail keeps it within the channels where it must.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let (beta, zero) = (constant(V::zero(), square.beta), V::zero());
                let mut at = 0;
                while at < square.len {
                    let (tail, mut columns) =
                        (V::tail(V::LANES.min(square.len - at)), [[zero; 6]; 6]);
                    for row in 0..FROM {
                        let mut values = [zero; 6];
                        for col in 0..FROM {
                            values[col] = V::load_tail(
                                square.from[row * FROM + col].cast::<V::Scalar>().add(at),
                                tail,
                            );
                        }
                        values = line::<V, FROM, TO>(values);
                        for col in 0..TO {
                            columns[col][row] = values[col];
                        }
                    }
                    for col in 0..TO {
                        let values = line::<V, FROM, TO>(columns[col]);
                        for row in 0..TO {
                            let (value, to) = (
                                values[row],
                                square.to[row * TO + col].cast::<V::Scalar>().add(at),
                            );
                            if const { TO == FROM } {
                                value.store(to);
                            } else if const { TO > FROM } || square.beta == 0.0 {
                                value.store_tail(to, tail);
                            } else {
                                V::load_tail(to, tail).mul_add(beta, value).store_tail(to, tail);
                            }
                        }
                    }
                    at += V::LANES;
                }
            },
        );
    }
}
