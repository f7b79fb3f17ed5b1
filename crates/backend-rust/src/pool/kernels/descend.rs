//! Lanes are channels, for windows that overlap much: three or five rows high, at stride 1.
//!
//! A cache line of channels rolls down each column of outputs. Every input row is reduced once, and its result stays
//! in a register for the windows that share it.

use polyblas_backend::Scalar;

use super::rolling::{counted, divisor};
use super::{ARGMAX, NanWatch, Output, OutputStep, Partial, Reduction, SUM, TapSteps, Walk};
use crate::pool::axis::{Axis, Role, Span};
use crate::pool::pass::Pass;
use crate::pool::tiles::{C, D, H, N, Point, Region, W};
use crate::simd::lanes::PoolVector;
use crate::simd::prefetch;

/// Vectors at once. Rows often fall into the same cache set, where half a line would not last until the next turn.
pub(in crate::pool) const VECTORS: usize = 2;
/// How many elements ahead, in each row, to prefetch.
const AHEAD: usize = 64;

/// Whether there is a kernel for these windows.
pub(in crate::pool) fn fits([depth, height, width]: &[Axis; 3]) -> bool {
    width.role == Role::Pool
        && depth.windows.kernel == 1
        && matches!(height.windows.kernel, 3 | 5)
        && (height.windows.stride, height.windows.dilation) == (1, 1)
        && width.windows.kernel > 1
}

/// It needs [`VECTORS`] vectors of channels.
pub(super) struct Descend;

impl Walk for Descend {
    unsafe fn run<V: PoolVector, const R: Reduction>(pass: &Pass, tile: &Region) -> bool {
        let (steps, kernel, mut alarmed) = (TapSteps::of(pass), pass.axes[1].windows.kernel, false);
        let tops = tile
            .with(C, tile.start[C]..tile.start[C] + 1)
            .with(H, tile.start[H]..tile.start[H] + 1);
        for mut at in tops.rows() {
            for col in tile.range(W) {
                at[W] = col;
                let column = Column { pass, tile, at, span: pass.axes[2].span(col), steps };
                // SAFETY: the caller's promise, which includes that the windows fit.
                alarmed |= unsafe {
                    match (kernel, column.span.count == kernel) {
                        (3, true) => V::enter(
                            #[inline(always)]
                            || column.roll::<V, R, 3>(3),
                        ),
                        (3, _) => V::enter(
                            #[inline(always)]
                            || column.roll::<V, R, 3>(column.span.count),
                        ),
                        (_, true) => V::enter(
                            #[inline(always)]
                            || column.roll::<V, R, 5>(5),
                        ),
                        _ => V::enter(
                            #[inline(always)]
                            || column.roll::<V, R, 5>(column.span.count),
                        ),
                    }
                };
            }
        }
        alarmed
    }
}

/// One column of a tile's outputs, in all its channels.
#[derive(Clone, Copy)]
struct Column<'a> {
    pass: &'a Pass,
    tile: &'a Region,
    /// Its top.
    at: Point,
    span: Span,
    steps: TapSteps,
}

impl Column<'_> {
    /// For windows of `K` rows of `count` real taps.
    #[inline(always)]
    unsafe fn roll<V: PoolVector, const R: Reduction, const K: usize>(&self, count: usize) -> bool {
        let Self { pass, tile, at, span, steps } = *self;
        let (depth, height, index_strides) =
            (pass.axes[0].span(at[D]).first, pass.axes[1].windows, pass.index_strides());
        let (top, counted_rows) = (at[H] as isize - height.pad_lo as isize, counted(&pass.axes[1]));
        let (first_x, first_output) = (
            pass.x.at::<V::Scalar>([at[N], at[C], depth, top as usize, span.first]),
            Output::<V>::at(pass, at),
        );
        let first_index = depth.wrapping_mul(index_strides[0]).wrapping_add(span.first);
        let (next_row, rows, last) =
            (OutputStep::along(pass, H), tile.size[H], tile.size[C] - VECTORS * V::LANES);
        let whole_rows = (counted_rows.len() + 1).saturating_sub(K);
        // SAFETY: the caller's promise; rows outside the input are not read, and the last vectors move back.
        unsafe {
            let scale = |rows: i32| {
                V::splat(V::Scalar::from_f64(1.0 / (f64::from(rows) * span.divisor as f64)))
            };
            let (whole_scale, mut watch) = (scale(K as i32), NanWatch::<V, R>::new());
            // Padding above has the index of the first real tap, so that it can tie with −inf.
            let padding = Partial::<V, R> {
                value: Partial::<V, R>::padding(),
                index: V::splat_index(first_index),
            };
            for group in 0..tile.size[C].div_ceil(VECTORS * V::LANES) {
                let channel = last.min(group * VECTORS * V::LANES);
                // Entry `i` has reduced the last `i + 1` rows.
                let mut recent = [[padding; K]; VECTORS];
                let (mut x, mut output) = (first_x.wrapping_add(channel), first_output);
                for row in top..top + (rows + K - 1) as isize {
                    let mut results = [padding; VECTORS];
                    if (row as usize) < height.input {
                        prefetch(
                            x.wrapping_offset((count as isize - 1) * steps.x[2])
                                .wrapping_add(AHEAD),
                        );
                        let (index, mut sum) = (
                            first_index.wrapping_add((row as usize).wrapping_mul(index_strides[1])),
                            V::zero(),
                        );
                        for vector in 0..VECTORS {
                            results[vector] = Partial {
                                value: V::load(x.add(vector * V::LANES)),
                                index: V::splat_index(index),
                            };
                            sum = if vector == 0 {
                                results[0].value
                            } else {
                                sum.add(results[vector].value)
                            };
                        }
                        for tap in 1..count {
                            let index = V::splat_index(index.wrapping_add(tap * steps.index[2]));
                            for vector in 0..VECTORS {
                                let value = V::load(
                                    x.offset(tap as isize * steps.x[2]).add(vector * V::LANES),
                                );
                                results[vector] = results[vector].then(Partial { value, index });
                                sum = sum.add(value);
                            }
                        }
                        watch.see(sum);
                    }
                    x = x.wrapping_offset(steps.x[1]);
                    for vector in 0..VECTORS {
                        Partial::roll(&mut recent[vector], results[vector]);
                    }
                    let first_row = row - (K - 1) as isize;
                    if first_row < top {
                        continue;
                    }
                    let is_whole =
                        R != SUM || ((first_row - counted_rows.start) as usize) < whole_rows;
                    let scale = if is_whole {
                        whole_scale
                    } else {
                        scale(divisor::<K>(first_row, &counted_rows))
                    };
                    prefetch(output.y.wrapping_add(channel + AHEAD));
                    if R == ARGMAX {
                        prefetch(output.index.wrapping_add((channel + AHEAD) * output.index_size));
                        prefetch(
                            output
                                .index
                                .wrapping_add((channel + AHEAD + V::LANES) * output.index_size),
                        );
                    }
                    for vector in 0..VECTORS {
                        output.put(
                            channel + vector * V::LANES,
                            recent[vector][K - 1],
                            scale,
                            V::LANES,
                        );
                    }
                    output.advance(next_row);
                }
            }
            watch.is_alarmed()
        }
    }
}
