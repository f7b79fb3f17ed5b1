//! scal and axpy: each element of the output is a function of its old value.

use polyblas_backend::{Args, Axpy, Element, Kernel, MatLayout, Result, Scal};

use super::lines::{Lines, short_row};
use super::{CACHE_LINE, FAR_BYTES, Level1, STREAMS};
use crate::simd::{Vector, count_down, is_half, opaque, opaque_offset, prefetch};
use crate::workers::Workers;

type MapCode<Scalar, T, Done> = unsafe fn(Scalar, *const T, *mut T, usize) -> Done;

/// `y = alpha·x + y` if it `adds`. Otherwise `y = alpha·x`, where x is y.
pub(super) struct MapKernels<T: Element> {
    adds: bool,
    dense: MapCode<T::Scalar, T, ()>,
    streams: Option<MapCode<T::Scalar, T, usize>>,
}

impl<T: Element> Kernel<Scal, T> for Level1<T> {
    fn run(&self, mut args: Args<'_, Scal, T>) -> Result<()> {
        let (alpha, layout, x) = (args.alpha(), args.op().x(), args.x().host()?.as_mut_ptr());
        // SAFETY: holding `self` proves the instruction set, and the view is valid for its layout.
        unsafe { self.scal.run(alpha, (x, layout), (x, layout), &self.workers) }
    }
}

impl<T: Element> Kernel<Axpy, T> for Level1<T> {
    fn run(&self, mut args: Args<'_, Axpy, T>) -> Result<()> {
        let (op, alpha, x, y) =
            (args.op(), args.alpha(), args.x().host()?.as_ptr(), args.y().host()?.as_mut_ptr());
        // SAFETY: holding `self` proves the instruction set, and the views are valid for their layouts.
        unsafe { self.axpy.run(alpha, (x, op.x()), (y, op.y()), &self.workers) }
    }
}

impl<T: Element> MapKernels<T> {
    pub fn new<V: Vector<Scalar = T::Scalar>, const ADDS: bool>() -> Self {
        Self {
            adds: ADDS,
            dense: map_dense::<V, T, ADDS>,
            streams: if V::IS_NATIVE { Some(map_streams::<V, T, ADDS>) } else { None },
        }
    }

    /// # Safety
    /// The CPU must be able to run the kernels. x must be readable and y writable for their layouts, which have one shape.
    #[inline(never)]
    unsafe fn run(
        &self,
        alpha: T::Scalar,
        (x, x_layout): (*const T, &MatLayout),
        (y, y_layout): (*mut T, &MatLayout),
        workers: &Workers,
    ) -> Result<()> {
        if let Some(len) = short_row::<T>(x_layout, y_layout) {
            // SAFETY: a short row is dense in both layouts.
            unsafe { (self.dense)(alpha, x, y, len) };
            return Ok(());
        }
        let lines = Lines::new(x, x_layout, y, y_layout);
        let streams = self.streams.filter(|_| lines.bytes() >= FAR_BYTES);
        lines.for_each_band(workers, &|x, y, rows, len| {
            let (x, y) = (x.cast::<T>(), y.cast::<T>());
            for row in 0..rows {
                // SAFETY: the row lies within x and y, and no other task has its elements.
                unsafe {
                    if len == 1 || x.col_stride == 1 && y.col_stride == 1 {
                        let (x, y) = (x.at(row, 0), y.at(row, 0));
                        let done = streams.map_or(0, |streams| streams(alpha, x, y, len));
                        (self.dense)(alpha, x.add(done), y.add(done), len - done);
                        continue;
                    }
                    for col in 0..len {
                        let (scaled, y) = (alpha * (*x.at(row, col)).widen(), y.at(row, col));
                        *y = T::narrow(if self.adds { scaled + (*y).widen() } else { scaled });
                    }
                }
            }
        })
    }
}

/// Maps the vector `$at` elements on from `$x` and `$y`. Partial vectors use the same instructions as whole ones, so
/// alignment does not change the result.
macro_rules! mapped {
    ($alpha:ident, $x:expr, $y:expr, $at:expr, $load:ident, $store:ident $(, $len:expr)?) => {{
        let to = $y.add($at);
        let old = V::$load(to $(, $len)?);
        let new = if ADDS { $alpha.mul_add(V::$load($x.add($at) $(, $len)?), old) } else { $alpha.mul(old) };
        new.$store(to.cast_mut() $(, $len)?);
    }};
}

/// The elements before the first whole vector of `y`: a store that straddles cache lines costs two.
#[inline(always)]
fn misaligned<V: Vector, T>(y: *const T) -> usize {
    y.addr().wrapping_neg() / size_of::<T>() % V::LANES
}

/// # Safety
/// The CPU must have `V`. x must be readable and y writable for `len` elements.
#[inline(always)]
pub(crate) unsafe fn map_dense<V: Vector, T: Element, const ADDS: bool>(
    alpha: V::Scalar,
    x: *const T,
    y: *mut T,
    len: usize,
) {
    const UNROLL: usize = 8;
    // SAFETY: the CPU has `V`, and every access ends at or before `len`.
    unsafe {
        V::enter_with(
            (alpha, x, y.cast_const(), len),
            #[inline(always)]
            |alpha, mut x, mut y, mut left| {
                let (alpha, run) = (V::splat(alpha), UNROLL * V::LANES);
                macro_rules! advance {
                    ($by:expr) => {
                        (x, y, left) = (opaque(x.add($by)), opaque(y.add($by)), left - $by)
                    };
                }
                if left >= 4 * run && misaligned::<V, T>(y) > 0 {
                    let head = misaligned::<V, T>(y);
                    mapped!(alpha, x, y, 0, load_first_as, store_first_as, head);
                    advance!(head);
                }
                // The portable path converts halves out of line, which leaves nothing to unroll for.
                while const { V::IS_NATIVE || !is_half::<T>() } && left >= run {
                    for vector in 0..UNROLL {
                        mapped!(alpha, x, y, vector * V::LANES, load_as, store_as);
                    }
                    advance!(run);
                }
                if left == 0 {
                    return;
                }
                while left >= V::LANES {
                    mapped!(alpha, x, y, 0, load_as, store_as);
                    advance!(opaque_offset(V::LANES as isize) as usize);
                }
                if left > 0 {
                    mapped!(alpha, x, y, 0, load_first_as, store_first_as, left);
                }
            },
        );
    }
}

/// Maps most of a long line, and returns how many of its first elements that is.
///
/// # Safety
/// As for [`map_dense`].
unsafe fn map_streams<V: Vector, T: Element, const ADDS: bool>(
    alpha: V::Scalar,
    x: *const T,
    y: *mut T,
    len: usize,
) -> usize {
    const PAGE_LINES: usize = 64;
    const PREFETCH_DISTANCE: usize = 16 * CACHE_LINE;
    let (line, head) = (CACHE_LINE / size_of::<T>(), misaligned::<V, T>(y));
    let Some(pages) = (len.saturating_sub(head) / line / STREAMS / PAGE_LINES).checked_sub(1)
    else {
        return 0;
    };
    // The streams start at different places in their pages, so that they fall into different cache sets.
    let gap = (pages * PAGE_LINES + PAGE_LINES - 7) * line;
    // SAFETY: the CPU has `V`, and the head and the streams add up to no more than `len`.
    unsafe {
        map_dense::<V, T, ADDS>(alpha, x, y, head);
        V::enter(
            #[inline(always)]
            move || {
                let alpha = V::splat(alpha);
                let (mut x, mut y, mut left) = (x.add(head), y.cast_const().add(head), gap);
                while left != 0 {
                    for stream in 0..STREAMS {
                        let (x, y) = (x.add(stream * gap), y.add(stream * gap));
                        prefetch(y.wrapping_byte_add(PREFETCH_DISTANCE));
                        if ADDS {
                            prefetch(x.wrapping_byte_add(PREFETCH_DISTANCE));
                        }
                        for vector in 0..line / V::LANES {
                            mapped!(alpha, x, y, vector * V::LANES, load_as, store_as);
                        }
                    }
                    (x, y, left) = (x.add(line), y.add(line), count_down(left, line));
                }
            },
        );
    }
    head + STREAMS * gap
}
