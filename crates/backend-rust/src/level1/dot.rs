//! The inner product. Blocks are summed in vectors and their sums in `f64`, so length costs no accuracy.

use polyblas_backend::{Args, Dot, Element, Kernel, Result, Scalar};

use super::lines::short_row;
use super::{BYTES_PER_THREAD, FAR_BYTES, Level1, MAX_PARTS};
use crate::pieces::Pieces;
use crate::simd::{Vector, count_down, opaque};
use crate::workers::Shared;

/// The elements that are summed in the operands' own precision.
const BLOCK: usize = 4096;

type DotCode<T, Sum> = unsafe fn(*const T, *const T, usize) -> Sum;

/// For dense vectors: short ones, those in a cache, and those in memory.
pub(super) struct DotKernels<T: Element> {
    short: DotCode<T, T::Scalar>,
    near: DotCode<T, f64>,
    far: DotCode<T, f64>,
}

impl<T: Element> DotKernels<T> {
    pub fn new<V: Vector<Scalar = T::Scalar>>() -> Self {
        let far = if V::IS_NATIVE { long_dot::<V, T, 2> } else { long_dot::<V, T, 1> };
        Self { short: short_dot::<V, T>, near: long_dot::<V, T, 1>, far }
    }
}

impl<T: Element> Kernel<Dot, T> for Level1<T> {
    fn run(&self, args: Args<'_, Dot, T>) -> Result<T::Scalar> {
        let (op, x, y) = (args.op(), args.x().host()?.as_ptr(), args.y().host()?.as_ptr());
        // SAFETY: the views are valid for their layouts, and holding `self` proves the instruction set.
        unsafe {
            match short_row::<T>(&(*op.x()).into(), &(*op.y()).into()) {
                Some(len) => Ok((self.dot.short)(x, y, len)),
                None => self.dot_by_blocks(op, x, y),
            }
        }
    }
}

impl<T: Element> Level1<T> {
    /// # Safety
    /// x and y must be readable for the layouts of `op`.
    #[inline(never)]
    unsafe fn dot_by_blocks(&self, op: &Dot, x: *const T, y: *const T) -> Result<T::Scalar> {
        let (len, x_stride, y_stride) = (op.x().len(), op.x().stride(), op.y().stride());
        let most_parts = (len / (BYTES_PER_THREAD / size_of::<T>())).clamp(1, MAX_PARTS);
        let parts = Pieces::count(len, 1 << most_parts.ilog2(), 64);
        let mut sums = [0.0f64; MAX_PARTS];
        let shared = Shared((x, y, sums.as_mut_ptr()));
        let threads = self.workers.threads_for(len, BYTES_PER_THREAD / size_of::<T>());
        self.workers.run(threads, parts.len(), |part| {
            let ((x, y, sums), range) = (*shared.get(), parts.get(part));
            // SAFETY: each block lies within both vectors, and each task has its own sum.
            unsafe {
                let (x, y) = (
                    x.offset(range.start as isize * x_stride),
                    y.offset(range.start as isize * y_stride),
                );
                let term = |at| {
                    (*x.offset(at * x_stride)).widen().into()
                        * (*y.offset(at * y_stride)).widen().into()
                };
                let end = range.len() as isize;
                let blocks =
                    (0..end).step_by(BLOCK).map(|start| start..end.min(start + BLOCK as isize));
                *sums.add(part) = match (x_stride, y_stride) {
                    (1, 1) if len >= FAR_BYTES / size_of::<T>() => {
                        (self.dot.far)(x, y, range.len())
                    }
                    (1, 1) => (self.dot.near)(x, y, range.len()),
                    _ => blocks.map(|block| block.map(term).sum::<f64>()).sum(),
                };
            }
            Ok(())
        })?;
        Ok(T::Scalar::from_f64(sums[..parts.len()].iter().sum()))
    }
}

/// The inner product of vectors that are too short to cut into parts.
///
/// # Safety
/// As for [`dense_dot`].
#[inline]
pub(crate) unsafe fn short_dot<V: Vector, T: Element>(
    x: *const T,
    y: *const T,
    len: usize,
) -> V::Scalar {
    // SAFETY: both have the conditions of this function.
    unsafe {
        match len {
            ..=BLOCK => dense_dot::<V, T>(x, y, len),
            _ => V::Scalar::from_f64(long_dot::<V, T, 1>(x, y, len)),
        }
    }
}

/// Enough sums to hide the latency of a multiply-add.
const SUMS: usize = 8;

#[inline(always)]
fn total<V: Vector>([a, b, c, d, e, f, g, h]: [V; SUMS]) -> V::Scalar {
    a.add(b).add(c.add(d)).add(e.add(f).add(g.add(h))).sum()
}

/// Sums blocks, and their sums in `f64`. It takes `PARTS` equal parts of the vectors side by side.
///
/// # Safety
/// As for [`dense_dot`].
#[inline(never)]
unsafe fn long_dot<V: Vector, T: Element, const PARTS: usize>(
    x: *const T,
    y: *const T,
    len: usize,
) -> f64 {
    let run = SUMS / PARTS * V::LANES;
    let part_len = len / PARTS / run * run;
    // SAFETY: the CPU has `V`, and the parts and the rest add up to `len`.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let (mut parts, mut sum) = ([[x, y]; PARTS], 0.0);
                for (index, [x, y]) in parts.iter_mut().enumerate() {
                    (*x, *y) = (x.add(index * part_len), y.add(index * part_len));
                }
                let mut left = part_len;
                while left != 0 {
                    let (mut sums, mut in_block) = ([V::zero(); SUMS], left.min(BLOCK / PARTS));
                    left -= in_block;
                    while in_block != 0 {
                        in_block = count_down(in_block, run);
                        for (index, sum) in sums.iter_mut().enumerate() {
                            let ([x, y], at) = (parts[index % PARTS], index / PARTS * V::LANES);
                            *sum = V::load_as(x.add(at)).mul_add(V::load_as(y.add(at)), *sum);
                        }
                        for stream in parts.as_flattened_mut() {
                            *stream = opaque(stream.add(run));
                        }
                    }
                    sum += total(sums).into();
                }
                let [x, y] = parts[PARTS - 1];
                sum + dense_dot::<V, T>(x, y, len - PARTS * part_len).into()
            },
        )
    }
}

/// # Safety
/// The CPU must have `V`, and x and y must be readable for `len` elements.
#[inline(always)]
unsafe fn dense_dot<V: Vector, T: Element>(x: *const T, y: *const T, len: usize) -> V::Scalar {
    // SAFETY: the CPU has `V`, and every load ends at or before `len`.
    unsafe {
        V::enter_with(
            (x, y, len, ()),
            #[inline(always)]
            |mut x, mut y, mut left, ()| {
                let mut sums = [V::zero(); SUMS];
                macro_rules! add {
                    ($vectors:expr) => {
                        for (vector, sum) in sums.iter_mut().enumerate().take($vectors) {
                            let at = vector * V::LANES;
                            *sum = V::load_as(x.add(at)).mul_add(V::load_as(y.add(at)), *sum);
                        }
                        let len = $vectors * V::LANES;
                        (x, y, left) = (opaque(x.add(len)), opaque(y.add(len)), left - len);
                    };
                }
                while left >= SUMS * V::LANES {
                    add!(SUMS);
                }
                if left > 0 {
                    while left >= 2 * V::LANES {
                        add!(2);
                    }
                    if left >= V::LANES {
                        add!(1);
                    }
                    sums[2] = V::load_first_as(x, left).mul_add(V::load_first_as(y, left), sums[2]);
                }
                total(sums)
            },
        )
    }
}
