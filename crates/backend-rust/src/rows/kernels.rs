//! The passes over a batch of rows, which alone are compiled for each instruction set.
//!
//! A row's reductions end in a long chain, so each pass takes several rows, whose chains overlap.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use num_traits::Float;

use crate::activation::exp2;
use crate::block::Strided;
use crate::simd::lanes::PoolVector;
use crate::simd::{count_down, prefetch};

/// What the passes know of one row.
#[derive(Clone, Copy, Default)]
pub(super) struct Row<S> {
    /// The elements that count, of the columns at hand.
    pub len: usize,
    /// A pass starts from `x·scale − shift`, as far as it says.
    pub scale: S,
    pub shift: S,
    pub mask_scale: S,
    pub factor: S,
    pub offset: S,
    pub sum: S,
    pub squares: S,
}

/// Dense rows of `cols` scalars. `to` is `from`, or apart from it.
pub(super) struct Pass<'a, S> {
    pub rows: &'a mut [Row<S>],
    pub cols: usize,
    pub from: Strided<S>,
    pub to: Strided<S>,
    /// A mask, or a gain and a bias. Those that are absent are null.
    pub others: [Strided<S>; 2],
    /// How many elements ahead of `from` the next batch lies.
    pub ahead: isize,
}

/// Each needs the CPU to have its vectors, and the matrices that it names to be valid.
pub(super) struct Passes<S> {
    /// `to = from·scale + mask·mask_scale`
    pub logits: unsafe fn(&mut Pass<'_, S>),
    /// Raises `shift` to the max of `from`. It passes over NaN.
    pub maxima: unsafe fn(&mut Pass<'_, S>),
    /// `to = 2^((from − shift)·factor)`, which is added to `sum`. It has time to prefetch the `others`.
    pub powers: unsafe fn(&mut Pass<'_, S>),
    /// `to = from·offset`, and 0 past `len`.
    pub shares: unsafe fn(&mut Pass<'_, S>),
    /// Adds `from·scale − shift` to `sum`, and its square to `squares`.
    pub moments: unsafe fn(&mut Pass<'_, S>),
    /// `to = ((from·scale − shift)·factor + offset)·gain + bias`
    pub affine: unsafe fn(&mut Pass<'_, S>),
}

/// The vectors of a step in the main loops.
const UNROLL: usize = 4;

/// Defines a pass. For each row it runs the first block, then `$each` on `$n` whole vectors at `$at` with `$tail` as
/// `None`, or on the last few lanes, and then the last block.
macro_rules! pass {
    ($name:ident, |$job:ident, $row:ident, $index:ident| { $($before:tt)* } |$at:ident, $n:ident, $tail:ident| $each:block $after:block) => {
        unsafe fn $name<V: PoolVector>($job: &mut Pass<'_, V::Scalar>) {
            // SAFETY: whole vectors end within the row, and the tail covers what they leave.
            unsafe {
                V::enter(
                    #[inline(always)]
                    move || {
                        for ($index, $row) in $job.rows.iter_mut().enumerate() {
                            $($before)*
                            let (mut $at, mut left) = (0, $row.len);
                            while const { V::IS_NATIVE } && left >= UNROLL * V::LANES {
                                const $n: usize = UNROLL;
                                let $tail: Option<usize> = None;
                                $each
                                ($at, left) = ($at + UNROLL * V::LANES, count_down(left, UNROLL * V::LANES));
                            }
                            while left != 0 {
                                const $n: usize = 1;
                                let $tail = Some(left.min(V::LANES));
                                $each
                                ($at, left) = ($at + V::LANES, count_down(left, left.min(V::LANES)));
                            }
                            $after
                        }
                    },
                );
            }
        }
    };
}

#[inline(always)]
unsafe fn load<V: PoolVector>(
    row: *const V::Scalar,
    at: usize,
    vector: usize,
    tail: Option<usize>,
) -> V {
    // SAFETY: the caller may read the vector, or its tail.
    unsafe {
        let from = row.add(at + vector * V::LANES);
        if let Some(len) = tail { V::load_tail(from, V::tail(len)) } else { V::load(from) }
    }
}

#[inline(always)]
unsafe fn store<V: PoolVector>(
    value: V,
    row: *mut V::Scalar,
    at: usize,
    vector: usize,
    tail: Option<usize>,
) {
    // SAFETY: the caller may write the vector, or its tail.
    unsafe {
        let to = row.add(at + vector * V::LANES);
        if let Some(len) = tail { value.store_tail(to, V::tail(len)) } else { value.store(to) }
    }
}

/// `value`, with `idle` in the lanes past the tail.
#[inline(always)]
unsafe fn padded<V: PoolVector>(value: V, tail: Option<usize>, idle: V) -> V {
    // SAFETY: holding a vector proves the instruction set.
    if let Some(len) = tail { value.select(unsafe { V::first_lanes(len) }, idle) } else { value }
}

pass!(logits, |job, row, index| {
    let (from, to, mask) = (job.from.at(index, 0), job.to.at(index, 0), job.others[0].at(index, 0));
    let (scale, mask_scale) = (V::splat(row.scale), V::splat(row.mask_scale));
} |at, N, tail| {
    for vector in 0..N {
        let mut logit = load::<V>(from, at, vector, tail).mul(scale);
        if !job.others[0].ptr.is_null() {
            logit = load::<V>(mask, at, vector, tail).mul_add(mask_scale, logit);
        }
        store(logit, to, at, vector, tail);
    }
} {});

pass!(maxima, |job, row, index| {
    let (from, mut largest) = (job.from.at(index, 0), [V::splat(row.shift); UNROLL]);
} |at, N, tail| {
    for vector in 0..N {
        largest[vector] = padded(load::<V>(from, at, vector, tail), tail, largest[vector]).max(largest[vector]);
    }
} {
    let all = largest[0].max(largest[1]).max(largest[2].max(largest[3])).largest();
    all.store_tail(&raw mut row.shift, V::tail(1));
});

pass!(powers, |job, row, index| {
    let (from, to, wanted) = (job.from.at(index, 0), job.to.at(index, 0), [job.others[0].at(index, 0), job.others[1].at(index, 0)]);
    let (shift, factor, mut sums) = (V::splat(row.shift), V::splat(row.factor), [V::zero(); 2]);
} |at, N, tail| {
    let mut exponents = [shift; N];
    for vector in 0..N {
        prefetch(wanted[0].wrapping_add(at + vector * V::LANES));
        prefetch(wanted[1].wrapping_add(at + vector * V::LANES));
        let exponent = load::<V>(from, at, vector, tail).sub(shift).mul(factor);
        exponents[vector] = padded(exponent, tail, V::splat(Float::neg_infinity()));
    }
    let powers = exp2(exponents);
    for vector in 0..N {
        store(powers[vector], to, at, vector, tail);
        sums[vector % 2] = sums[vector % 2].add(powers[vector]);
    }
} {
    row.sum += sums[0].add(sums[1]).sum();
});

pass!(shares, |job, row, index| {
    let (from, to, factor) = (job.from.at(index, 0), job.to.at(index, 0), V::splat(row.offset));
} |at, N, tail| {
    for vector in 0..N {
        store(load::<V>(from, at, vector, tail).mul(factor), to, at, vector, tail);
    }
} {
    if row.len < job.cols {
        to.add(row.len).write_bytes(0, job.cols - row.len);
    }
});

pass!(moments, |job, row, index| {
    let (from, scale, minus_shift) = (job.from.at(index, 0), V::splat(row.scale), V::splat(-row.shift));
    let (mut sums, mut squares) = ([V::zero(); UNROLL], [V::zero(); UNROLL]);
} |at, N, tail| {
    for vector in 0..N {
        let distance = padded(load::<V>(from, at, vector, tail).mul_add(scale, minus_shift), tail, V::zero());
        (sums[vector], squares[vector]) = (sums[vector].add(distance), distance.mul_add(distance, squares[vector]));
    }
} {
    row.sum += sums[0].add(sums[1]).add(sums[2].add(sums[3])).sum();
    row.squares += squares[0].add(squares[1]).add(squares[2].add(squares[3])).sum();
});

pass!(affine, |job, row, index| {
    let (from, to, ahead) = (job.from.at(index, 0), job.to.at(index, 0), job.ahead);
    let (gain, bias) = (job.others[0].ptr, job.others[1].ptr);
    let (scale, minus_shift) = (V::splat(row.scale), V::splat(-row.shift));
    let (factor, offset) = (V::splat(row.factor), V::splat(row.offset));
} |at, N, tail| {
    let mut values = [scale; N];
    for vector in 0..N {
        prefetch(from.wrapping_offset(ahead).wrapping_add(at + vector * V::LANES));
        let normal = load::<V>(from, at, vector, tail).mul_add(scale, minus_shift).mul_add(factor, offset);
        values[vector] = normal.mul(load(gain, at, vector, tail));
    }
    if !bias.is_null() {
        for vector in 0..N {
            values[vector] = values[vector].add(load(bias, at, vector, tail));
        }
    }
    for vector in 0..N {
        store(values[vector], to, at, vector, tail);
    }
} {});

impl<S> Passes<S> {
    pub const fn new<V: PoolVector<Scalar = S>>() -> Self {
        Self {
            logits: logits::<V>,
            maxima: maxima::<V>,
            powers: powers::<V>,
            shares: shares::<V>,
            moments: moments::<V>,
            affine: affine::<V>,
        }
    }
}
