//! Reduces evenly spaced rows of the input into lines in scratch.

use polyblas_backend::Scalar;

use super::reduction::{Loop, Reduction, Span, Watch, Winner, fold, join};
use crate::simd::lanes::PoolVector;
use crate::simd::opaque;

/// For each turn of `blocks` and each span of `rows`, `line[i]` is the reduction of `x[i + t·step]`
/// over the span's taps, for `i < len`. Padding may be written up to a whole vector.
#[derive(Clone, Copy)]
pub(in crate::pool) struct Down<'a> {
    pub reduction: Reduction,
    /// Where the offset of a span counts from. So too for `index`.
    pub x: *const u8,
    pub index: i32,
    pub lines: *mut u8,
    /// Of an arg max. They have the offsets of the lines.
    pub ranks: *mut i32,
    pub blocks: Loop,
    pub rows: &'a [Span],
    /// From one line to the next.
    pub pitch: isize,
    pub len: usize,
    pub step: isize,
    pub index_step: i32,
    /// For each `i`, what an arg max adds to its index, or the factor of a weighted sum. A turn of
    /// `blocks` moves on by `columns_step`.
    pub columns: *const u8,
    pub columns_step: usize,
    /// Makes a sum a weighted one: the factor of each tap, by its index.
    pub weights: Option<*const u8>,
    /// Of a sum, besides that of each span.
    pub scale: f64,
    /// Whether the lines hold the result of earlier taps.
    pub resumes: bool,
}

pub(super) unsafe fn run<V: PoolVector>(job: &Down<'_>) -> bool {
    // SAFETY: each kernel has the conditions of this function.
    unsafe {
        match (job.reduction, job.weights) {
            (Reduction::Sum | Reduction::Route, None) => {
                enter!(reduce::<V, false, false, false>(*job))
            }
            (Reduction::Sum | Reduction::Route, Some(_)) => {
                enter!(reduce::<V, false, false, true>(*job))
            }
            (Reduction::Max, _) => enter!(reduce::<V, true, false, false>(*job)),
            (Reduction::ArgMax, _) => enter!(reduce::<V, true, true, false>(*job)),
        }
    }
}

/// A max, with indices if `ARG`, or else a sum.
#[inline(always)]
unsafe fn reduce<V: PoolVector, const MAX: bool, const ARG: bool, const WEIGHTED: bool>(
    job: Down<'_>,
) -> bool {
    // SAFETY: each kernel has the conditions of this function, and gets rows of its own length.
    unsafe {
        let (mut watch, is_masked) = (Watch::<V>::new(), job.len < V::LANES || job.resumes);
        let mut at = Cursor { x: job.x.cast(), to: 0, column: 0, rows: job.rows };
        for _ in 0..job.blocks.count {
            let (to, at) = (at.to, &mut at);
            while let Some(row) = at.rows.first() {
                let taps = if job.resumes { 0 } else { row.taps };
                unrolled!(K = taps, if ARG { 4 } else { 8 }, [1 2 3 4 5 6 7 8] else 0 => match is_masked {
                    true => rows::<V, K, MAX, ARG, WEIGHTED, true>(&job, at, &mut watch),
                    false => rows::<V, K, MAX, ARG, WEIGHTED, false>(&job, at, &mut watch),
                });
            }
            (at.x, at.to) = (at.x.wrapping_offset(job.blocks.from), to + job.blocks.to);
            (at.column, at.rows) = (at.column + job.columns_step, job.rows);
        }
        watch.is_right()
    }
}

/// The rows of a block that are left.
struct Cursor<'a, S> {
    x: *const S,
    /// The offsets of the next line, and of the block in the columns.
    to: isize,
    column: usize,
    rows: &'a [Span],
}

/// Takes the next rows that have `K` taps, or one of any number if that is 0. Unless loads are
/// `MASKED`, the last vector of a row overlaps the one before. With both, a row is one vector.
#[inline(always)]
unsafe fn rows<
    V: PoolVector,
    const K: usize,
    const MAX: bool,
    const ARG: bool,
    const WEIGHTED: bool,
    const MASKED: bool,
>(
    job: &Down<'_>,
    cursor: &mut Cursor<'_, V::Scalar>,
    watch: &mut Watch<V>,
) {
    let Down { len, step, index_step, .. } = *job;
    let (weights, columns) = (job.weights.unwrap_or_default().cast::<V::Scalar>(), job.columns);
    while let [row, later @ ..] = cursor.rows
        && (K == 0 || row.taps == K)
    {
        let (row, mut at) = (*row, 0);
        // SAFETY: loads of x are of the lanes of a row, at the offsets of its taps, and each tap has
        // a weight. All else is in scratch, with room for whole vectors.
        unsafe {
            let scale = V::splat(V::Scalar::from_f64(job.scale)).mul(row.scale());
            loop {
                let real = if MASKED && K > 0 { len } else { V::LANES.min(len - at) };
                let x = opaque(cursor.x.wrapping_offset(row.offset).wrapping_add(at));
                let (tail, mut taken) = (V::tail(real), 0);
                let next = inline!(|| {
                    let (x, index) =
                        (x.offset(taken * step), (taken as i32).wrapping_mul(index_step));
                    let mut value = if MASKED { V::load_tail(x, tail) } else { V::load(x) };
                    if WEIGHTED {
                        value = value
                            .mul(V::splat(*weights.wrapping_offset((row.index + index) as isize)));
                    }
                    taken += 1;
                    Winner::tap::<ARG>(value, index)
                });
                let mut best = match WEIGHTED && row.taps == 0 {
                    true => Winner { value: V::zero(), index: scale },
                    false => fold::<K, _>(row.taps, next, Winner::join::<MAX, ARG>),
                };
                let (to, column) = (cursor.to + at as isize, cursor.column + at);
                let (line, ranks) =
                    (job.lines.cast::<V::Scalar>().offset(to), job.ranks.wrapping_offset(to));
                if ARG {
                    let first = V::splat_int(job.index.wrapping_add(row.index));
                    best.index = best
                        .index
                        .add_ints(first)
                        .add_ints(V::load_ints(columns.cast::<i32>().add(column)));
                    best = best.toggle_rank();
                } else if MAX {
                    watch.taps(best.index);
                    watch.result(best.value);
                } else {
                    best.value = best.value.mul(scale);
                }
                if WEIGHTED {
                    best.value = best.value.mul(V::load(columns.cast::<V::Scalar>().add(column)));
                }
                if MASKED && K == 0 && job.resumes {
                    best = match ARG {
                        true => {
                            best.merge(Winner { value: V::load(line), index: V::load_ints(ranks) })
                        }
                        false => {
                            Winner { value: join::<V, MAX>(V::load(line), best.value), ..best }
                        }
                    };
                }
                if MASKED && MAX {
                    best = best.select(V::first_lanes(real), Winner::padding());
                }
                best.value.store(line);
                if ARG {
                    best.index.store_ints(ranks);
                }
                if MASKED && K > 0 || at + V::LANES >= len {
                    break;
                }
                at = if MASKED { at + V::LANES } else { (at + V::LANES).min(len - V::LANES) };
            }
        }
        (cursor.rows, cursor.to) = (later, cursor.to + job.pitch);
        if K == 0 {
            break;
        }
    }
}
