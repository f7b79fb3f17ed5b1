//! The tiles that multiply rows of A, rounded to 8 bits, by panels of quantised blocks.
//!
//! A lane is a column, so nothing is summed across lanes. Each group is summed in integers, and then scaled.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use std::ops::Range;

use super::CACHE_LINE;
use super::formats::{ByFormat, Format, GROUP, PANEL, by_format};
use crate::block::Strided;
use crate::simd::words::{ByteDots, Words};
use crate::simd::{Vector, prefetch};

/// A group of one row of A.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::gemm) struct Rounded {
    levels: [i8; GROUP],
    /// It is NaN if any of the group was not finite.
    scale: f32,
    /// Minus the sum of the rounded values, for the min of the weights.
    minus_sum: f32,
    /// What each part's integers start from, for the zero of the weights.
    offsets: [i32; 2],
}

/// `C = alpha·A·B + beta·C` for one tile.
pub(super) struct Int8Tile {
    /// Group by group, each with all its rows.
    pub a: *const Rounded,
    /// The second is read only by tiles that are wider than a panel.
    pub panels: [*const u8; 2],
    pub groups: usize,
    /// Its rows are dense.
    pub c: Strided<f32>,
    pub cols: usize,
    pub alpha: f32,
    pub beta: f32,
    pub ahead: Ahead,
}

/// What a tile prefetches of packed panels. Memory serves a core only as fast as it has lines in flight, and the hardware
/// does not follow the order in which a block is read.
#[derive(Clone, Default)]
pub(in crate::gemm) struct Ahead {
    /// The strips of a slab share the groups.
    pub groups: Range<usize>,
    /// The bytes up to the end of a panel, and from there to the panel that takes its place in the next tile.
    pub left: usize,
    pub skip: usize,
    pub distance: usize,
}

impl Ahead {
    /// The offset to ask for while this one is read.
    #[inline(always)]
    fn lead(&self, offset: usize) -> usize {
        let lead = offset + self.distance;
        if lead < self.left { lead } else { lead + self.skip }
    }
}

type TileCode = unsafe fn(&Int8Tile);

/// The kernels for one format.
pub(super) struct Int8Kernels {
    /// Rounds so many groups of a dense row into every `step`-th place: `(row, groups, to, step)`.
    pub round: unsafe fn(*const f32, usize, *mut Rounded, usize),
    /// By their rows, less one.
    pub tiles: &'static [TileCode],
    pub cols: usize,
}

impl Int8Kernels {
    pub const fn all<B: ByteDots>() -> ByFormat<Self> {
        const fn of<B: ByteDots, F: Format>() -> Int8Kernels {
            macro_rules! tiles {
                ($vectors:literal: $($rows:literal)*) => {
                    (&[$(tile::<B, F, $rows, $vectors> as TileCode),*] as &[TileCode], $vectors * B::Vector::LANES)
                };
            }
            // Each element of a tile has a register for its integers, and with 32 registers one for its sum.
            let (tiles, cols) = match B::Vector::LANES {
                16 => const { tiles!(2: 1 2 3 4 5 6) },
                8 => const { tiles!(2: 1 2 3 4) },
                _ => const { tiles!(4: 1 2 3) },
            };
            Int8Kernels { round: round::<B, F>, tiles, cols }
        }
        by_format!(|F| of::<B, F>())
    }
}

/// The zero of the weights, as the dots see them.
const fn zero<B: ByteDots, F: Format>() -> i32 {
    if F::BITS == 8 && B::IS_UNSIGNED { 128 } else { F::ZERO }
}

/// In plain loops, which the compiler vectorises.
///
/// # Safety
/// The CPU must have `B`. The groups must be readable in `row`, and their places writable.
unsafe fn round<B: ByteDots, F: Format>(
    row: *const f32,
    groups: usize,
    to: *mut Rounded,
    step: usize,
) {
    /// Adding it rounds to a whole number, which the low bits then hold.
    const SHIFT: f32 = (3 << 22) as f32;
    /// Below it, 127 over the largest value could overflow.
    const LEAST: f32 = 1e-36;
    // SAFETY: each group is one of those, and an array is aligned like its elements.
    unsafe {
        B::enter(
            #[inline(always)]
            move || {
                for group in 0..groups {
                    let (values, mut largest) =
                        (&*row.add(group * GROUP).cast::<[f32; GROUP]>(), 0);
                    for value in values {
                        largest = value.abs().to_bits().max(largest);
                    }
                    let size = f32::from_bits(largest.max(LEAST.to_bits()));
                    let (inverse, mut wide, mut levels) = (127.0 / size, [0; GROUP], [0; GROUP]);
                    for at in 0..GROUP {
                        let bits = (values[at] * inverse + SHIFT).to_bits();
                        wide[at] = (bits.wrapping_sub(SHIFT.to_bits()) as i32).clamp(-127, 127);
                        levels[at] = wide[at] as i8;
                    }
                    let mut sums = [0i32; 2];
                    for at in 0..GROUP {
                        sums[at * F::PARTS / GROUP] += wide[at];
                    }
                    // Infinity times 0 is NaN.
                    let scale = if largest == 0 { 0.0 } else { size * (1.0 / 127.0) + size * 0.0 };
                    let offsets = [-zero::<B, F>() * sums[0], -zero::<B, F>() * sums[1]];
                    to.add(group * step).write(Rounded {
                        levels,
                        scale,
                        minus_sum: -scale * sums[0] as f32,
                        offsets,
                    });
                }
            },
        );
    }
}

/// # Safety
/// The CPU must have `B`. A and the panels must hold the groups, and C the rows and columns.
unsafe fn tile<B: ByteDots, F: Format, const ROWS: usize, const VECTORS: usize>(job: &Int8Tile) {
    type V<B> = <B as ByteDots>::Vector;
    let (lanes, sums_halves) = (V::<B>::LANES, B::SUMS_HALVES && F::BITS == 4);
    macro_rules! each {
        ($row:ident, $vector:ident => $statement:expr) => {
            for $row in 0..ROWS {
                for $vector in 0..VECTORS {
                    $statement
                }
            }
        };
    }
    // SAFETY: each group is one of the job's, and tails keep the accesses of C within its columns.
    unsafe {
        B::enter(
            #[inline(always)]
            move || {
                let mut sums = [[V::<B>::zero(); VECTORS]; ROWS];
                for index in 0..job.groups {
                    if job.ahead.groups.contains(&index) {
                        let bytes = const { PANEL * F::FORMAT.block_bytes() / F::GROUPS };
                        let lead = job.ahead.lead(index * bytes);
                        for panel in 0..(VECTORS * lanes).div_ceil(PANEL) {
                            for line in 0..bytes.div_ceil(CACHE_LINE) {
                                prefetch(job.panels[panel].wrapping_add(lead + line * CACHE_LINE));
                            }
                        }
                    }
                    let a = &*job.a.add(index * ROWS).cast::<[Rounded; ROWS]>();
                    let (first, group) = F::locate(job.panels[0], 0, index);
                    let mut blocks = [first; VECTORS];
                    for vector in 1..VECTORS {
                        blocks[vector] = F::locate(
                            job.panels[vector * lanes / PANEL],
                            vector * lanes % PANEL,
                            index,
                        )
                        .0;
                    }
                    macro_rules! part {
                        ($part:literal: $($word:literal)*) => {{
                            let mut ints = [[V::<B>::zero(); VECTORS]; ROWS];
                            if const { zero::<B, F>() != 0 } && !sums_halves {
                                each!(row, vector => ints[row][vector] = Words::splat_word(a[row].offsets[$part] as u32));
                            }
                            $(
                                let mut weights = [V::<B>::zero(); VECTORS];
                                for vector in 0..VECTORS {
                                    weights[vector] = F::levels(blocks[vector], group, $word);
                                    if const { F::BITS == 8 && B::IS_UNSIGNED } {
                                        weights[vector] = weights[vector].xor(Words::splat_word(0x8080_8080));
                                    }
                                }
                                each!(row, vector => {
                                    let levels = Vector::splat(*a[row].levels.as_ptr().cast::<f32>().add($word));
                                    ints[row][vector] = B::dot(F::BITS, weights[vector], levels, ints[row][vector]).pinned();
                                });
                            )*
                            let mut scales = [[V::<B>::zero(); 2]; VECTORS];
                            for vector in 0..VECTORS {
                                scales[vector] = F::scales(blocks[vector], group, $part);
                            }
                            each!(row, vector => {
                                let ([scale, min], sum, mut ints) = (scales[vector], &mut sums[row][vector], ints[row][vector]);
                                if sums_halves {
                                    ints = B::join_halves(ints);
                                }
                                if const { zero::<B, F>() != 0 } && sums_halves {
                                    ints = ints.add_words(Words::splat_word(a[row].offsets[$part] as u32));
                                }
                                *sum = ints.to_floats().mul(scale).mul_add(Vector::splat(a[row].scale), *sum);
                                if F::HAS_MIN {
                                    *sum = min.mul_add(Vector::splat(a[row].minus_sum), *sum);
                                }
                            });
                        }};
                    }
                    if const { F::PARTS == 1 } {
                        // Words that are four apart may share a load.
                        part!(0: 0 4 1 5 2 6 3 7);
                    } else {
                        part!(0: 0 1 2 3);
                        part!(1: 4 5 6 7);
                    }
                }
                let (alpha, beta): (V<B>, V<B>) =
                    (Vector::splat(job.alpha), Vector::splat(job.beta));
                each!(row, vector => sums[row][vector] = sums[row][vector].mul(alpha));
                if job.cols == VECTORS * lanes {
                    if job.beta != 0.0 {
                        each!(row, vector => sums[row][vector] = V::<B>::load(job.c.at(row, 0).add(vector * lanes)).mul_add(beta, sums[row][vector]));
                    }
                    each!(row, vector => sums[row][vector].store(job.c.at(row, 0).add(vector * lanes)));
                } else {
                    write_edge::<V<B>>({ sums }.as_flattened(), VECTORS, job);
                }
            },
        );
    }
}

/// Adds a tile that has fewer columns than vectors into C. It is rare, so all tiles share it.
///
/// # Safety
/// As for [`tile`].
#[inline(never)]
unsafe fn write_edge<V: Words>(sums: &[V], vectors: usize, job: &Int8Tile) {
    // SAFETY: the tails keep each access within the columns.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for (index, &(mut sum)) in sums.iter().enumerate() {
                    let col = index % vectors * V::LANES;
                    if col < job.cols {
                        let (to, tail) =
                            (job.c.at(index / vectors, col), V::tail(V::LANES.min(job.cols - col)));
                        if job.beta != 0.0 {
                            sum = V::load_tail(to, tail).mul_add(V::splat(job.beta), sum);
                        }
                        sum.store_tail(to, tail);
                    }
                }
            },
        );
    }
}
