//! The kernel of depthwise layers: a strip of neighbouring outputs, for one vector of channels at a time.
//!
//! Neighbours share most of their inputs, so each input is loaded once and meets up to four taps.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use crate::activation::constant;
use crate::gemm::Row;
use crate::simd::{Vector, opaque};

/// The most taps of a [`Slide`].
pub(super) const MOST_TAPS: usize = 4;

/// Some taps, of which tap `t` of output `o` reads column `o + t`. Offsets count elements.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    /// The first column in A, and the first tap in B.
    pub a: isize,
    pub b: isize,
    pub taps: u32,
    /// A bit for each column that is no padding.
    pub real: u32,
}

/// `C = A ∗ B + beta·C` for a strip in each of some rows.
pub(super) struct Strips<'a> {
    pub rows: &'a [Row],
    pub slides: &'a [Slide],
    /// A, B and C, and the distances between their columns, taps and outputs.
    pub starts: [*mut u8; 3],
    pub steps: [isize; 3],
    pub channels: usize,
    pub beta: f64,
}

/// The kernels, by the outputs of a strip less one.
pub(super) const fn all<V: Vector>() -> &'static [unsafe fn(&Strips<'_>)] {
    macro_rules! lengths {
        ($($outputs:literal)*) => { &[$(strips::<V, $outputs>),*] };
    }
    if V::IS_NATIVE && size_of::<V::Scalar>() == 4 {
        lengths!(1 2 3 4 5 6 7 8)
    } else {
        lengths!(1 2 3)
    }
}

/// # Safety
/// The CPU must have `V`. The channels of each real column, tap and output must be valid scalars of it.
unsafe fn strips<V: Vector, const OUTPUTS: usize>(job: &Strips<'_>) {
    // SAFETY: only real columns are loaded, and the tail keeps each access within the channels.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let [a, b, c] = [0, 1, 2].map(|at| job.starts[at].cast_const().cast::<V::Scalar>());
                let [a_step, b_step, c_step] = job.steps;
                for row in job.rows {
                    let mut channel = 0;
                    while channel < job.channels {
                        let tail = V::tail(V::LANES.min(job.channels - channel));
                        let (a, b) = (
                            a.wrapping_offset(row.a).wrapping_add(channel),
                            b.wrapping_add(channel),
                        );
                        let mut sums = [V::zero(); OUTPUTS];
                        for slide in job.slides {
                            let (mut column, mut tap) =
                                (a.wrapping_offset(slide.a), b.wrapping_offset(slide.b));
                            macro_rules! slide {
                                ($taps:literal) => {{
                                    let mut weights = [V::zero(); $taps];
                                    for weight in &mut weights {
                                        (*weight, tap) = (V::load_tail(tap, tail), tap.wrapping_offset(b_step));
                                    }
                                    slide!($taps, weights, 0 1 2 3 4 5 6 7 8 9 10);
                                }};
                                ($taps:literal, $weights:ident, $($col:literal)*) => {$(
                                    if const { $col + 1 < OUTPUTS + $taps } {
                                        if slide.real & 1 << $col != 0 {
                                            accumulate::<V, OUTPUTS, $taps, $col>(&mut sums, V::load_tail(column, tail), &$weights);
                                        }
                                        column = opaque(column.wrapping_offset(a_step));
                                    }
                                )*};
                            }
                            match slide.taps {
                                3 => slide!(3),
                                2 => slide!(2),
                                4 => slide!(4),
                                _ => slide!(1),
                            }
                            let _ = column;
                        }
                        let mut to = c.wrapping_offset(row.c).wrapping_add(channel);
                        if job.beta != 0.0 {
                            let beta = constant(sums[0], job.beta);
                            for output in 0..OUTPUTS {
                                let old = V::load_tail(to.offset(output as isize * c_step), tail);
                                sums[output] = old.mul_add(beta, sums[output]);
                            }
                        }
                        for sum in sums {
                            sum.store_tail(to.cast_mut(), tail);
                            to = opaque(to.wrapping_offset(c_step));
                        }
                        channel += V::LANES;
                    }
                }
            },
        );
    }
}

/// Adds the products of one column to the outputs that read it.
#[inline(always)]
fn accumulate<V: Vector, const OUTPUTS: usize, const TAPS: usize, const COL: usize>(
    sums: &mut [V; OUTPUTS],
    input: V,
    weights: &[V; TAPS],
) {
    for tap in 0..TAPS {
        if let Some(sum) = sums.get_mut(COL.wrapping_sub(tap)) {
            *sum = input.mul_add(weights[tap], *sum);
        }
    }
}
