//! The bias and the activation, applied in place to a block of C that has just been summed.

use crate::block::Strided;
use crate::gemm::product::Activation;
use crate::simd::Vector;

pub(super) struct Finish {
    pub rows: usize,
    pub cols: usize,
    /// Its rows are dense.
    pub c: Strided<u8>,
    /// A matrix like C. Along a row, its stride is 0 or 1.
    pub bias: Option<Strided<u8>>,
    pub activation: Activation,
}

/// # Safety
/// The CPU must have `V`. C and the bias must hold its scalar, and be valid for the block.
pub(super) unsafe fn finish<V: Vector>(job: &Finish) {
    // SAFETY: whole vectors end at or before `cols`, and the tail covers what they leave.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let Finish { rows, cols, activation, .. } = *job;
                let (whole, tail) = (cols - cols % V::LANES, V::tail(cols % V::LANES));
                // Adding it changes no value, and no sign.
                let minus_zero = -V::Scalar::default();
                for row in 0..rows {
                    let c = job.c.cast::<V::Scalar>().at(row, 0);
                    let (of_row, of_cols) = match job.bias.map(Strided::cast::<V::Scalar>) {
                        Some(bias) if bias.col_stride == 0 => (*bias.at(row, 0), None),
                        Some(bias) => (minus_zero, Some(bias.at(row, 0))),
                        None => (minus_zero, None),
                    };
                    let of_row = V::splat(of_row);
                    macro_rules! finished {
                        ($col:expr, $load:ident $(, $tail:expr)?) => {{
                            let bias = match of_cols {
                                Some(bias) => V::$load(bias.add($col) $(, $tail)?),
                                None => of_row,
                            };
                            let value = V::$load(c.add($col) $(, $tail)?).add(bias);
                            match activation {
                                Activation::Identity => value,
                                Activation::Relu => V::zero().max(value),
                            }
                        }};
                    }
                    let mut col = 0;
                    while col < whole {
                        finished!(col, load).store(c.add(col));
                        col += V::LANES;
                    }
                    if whole < cols {
                        finished!(whole, load_tail, tail).store_tail(c.add(whole), tail);
                    }
                }
            },
        );
    }
}
