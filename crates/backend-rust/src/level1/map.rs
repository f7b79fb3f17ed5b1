//! scal and axpy: each element of the output is a function of its old value.

use polyblas_backend::{Args, Axpy, Element, Kernel, MatLayout, Result, Scal};

use super::lines::{Band, Line, Lines, short_row};
use super::{CACHE_LINE, FAR_BYTES, STREAMS};
use crate::cpu::Cpu;
use crate::simd::{Vector, opaque, prefetch};

impl<V: Vector, T: Element<Scalar = V::Scalar>> Kernel<Scal, T> for Cpu<V, T> {
    fn run(&self, mut args: Args<'_, Scal, T>) -> Result<()> {
        let (alpha, layout, x) = (args.alpha(), args.op().x(), args.x().host()?.as_mut_ptr());
        // SAFETY: the view is valid for its layout.
        unsafe { self.map::<false>(alpha, x, layout, x, layout) }
    }
}

impl<V: Vector, T: Element<Scalar = V::Scalar>> Kernel<Axpy, T> for Cpu<V, T> {
    fn run(&self, mut args: Args<'_, Axpy, T>) -> Result<()> {
        let (op, alpha, x, y) =
            (args.op(), args.alpha(), args.x().host()?.as_ptr(), args.y().host()?.as_mut_ptr());
        // SAFETY: the views are valid for their layouts.
        unsafe { self.map::<true>(alpha, x, op.x(), y, op.y()) }
    }
}

impl<V: Vector, T: Element<Scalar = V::Scalar>> Cpu<V, T> {
    /// `y = alpha·x + y` if `ADDS`. Otherwise `y = alpha·x`, where x is y.
    ///
    /// # Safety
    /// x must be readable and y writable for their layouts, which have one shape.
    #[inline(always)]
    unsafe fn map<const ADDS: bool>(
        &self,
        alpha: V::Scalar,
        x: *const T,
        x_layout: &MatLayout,
        y: *mut T,
        y_layout: &MatLayout,
    ) -> Result<()> {
        // SAFETY: a short row is dense in both layouts, and holding `self` proves the instruction set.
        unsafe {
            match short_row::<T>(x_layout, y_layout) {
                Some(len) => map_dense::<V, T, ADDS>(alpha, x, y, len),
                None => return self.map_lines::<ADDS>(alpha, x, x_layout, y, y_layout),
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::map`].
    #[inline(never)]
    unsafe fn map_lines<const ADDS: bool>(
        &self,
        alpha: V::Scalar,
        x: *const T,
        x_layout: &MatLayout,
        y: *mut T,
        y_layout: &MatLayout,
    ) -> Result<()> {
        let lines = Lines::new(x, x_layout, y, y_layout);
        let streams = lines.count() >= FAR_BYTES / size_of::<T>();
        let map_line = |line: Line<T>| {
            // SAFETY: the line lies within x and y, and no other task has its elements.
            unsafe {
                if line.is_dense() {
                    let Line { x, y, len, .. } = line;
                    let done =
                        if streams { map_streams::<V, T, ADDS>(alpha, x, y, len) } else { 0 };
                    return map_dense::<V, T, ADDS>(alpha, x.add(done), y.add(done), len - done);
                }
                for at in 0..line.len as isize {
                    let (scaled, y) = (
                        alpha * (*line.x.offset(at * line.x_stride)).widen(),
                        line.y.offset(at * line.y_stride),
                    );
                    *y = T::narrow(if ADDS { scaled + (*y).widen() } else { scaled });
                }
            }
        };
        lines.for_each(&self.workers, &|band: Band<T>| band.lines().for_each(map_line))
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
                while left >= run {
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
                    advance!(V::LANES);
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
                for at in (head..head + gap).step_by(line) {
                    for stream in 0..STREAMS {
                        let (x, y) =
                            (x.add(stream * gap + at), y.cast_const().add(stream * gap + at));
                        prefetch(y.wrapping_byte_add(PREFETCH_DISTANCE));
                        if ADDS {
                            prefetch(x.wrapping_byte_add(PREFETCH_DISTANCE));
                        }
                        for vector in 0..line / V::LANES {
                            mapped!(alpha, x, y, vector * V::LANES, load_as, store_as);
                        }
                    }
                }
            },
        );
    }
    head + STREAMS * gap
}
