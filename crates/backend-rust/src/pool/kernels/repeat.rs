//! The gradient of an average whose windows lie side by side: each share is repeated over its window.

use polyblas_backend::{Result, Scalar};

use crate::pool::axis::{Axis, Role};
use crate::pool::pass::Pass;
use crate::pool::tiles::{C, D, H, Region, W};
use crate::simd::lanes::PoolVector;
use crate::simd::{opaque, prefetch};

/// How many elements ahead of the stores to prefetch.
const AHEAD: usize = 256;

/// Whether there is a kernel for these windows.
pub(in crate::pool) fn fits(axes: &[Axis; 3]) -> bool {
    axes.iter().all(|axis| {
        let windows = &axis.windows;
        matches!(axis.role, Role::Spread { .. })
            && (windows.pad_lo, windows.dilation) == (0, 1)
            && (windows.kernel == windows.stride || windows.output == 1)
    })
}

/// Computes a tile of whole rows.
pub(super) unsafe fn spread<V: PoolVector>(pass: &Pass, tile: &Region) -> Result<()> {
    let [depth, height, width] = pass.axes.map(|axis| axis.windows);
    let divisor: f64 = pass.axes.iter().map(|axis| axis.span(0).divisor as f64).product();
    let row = Row {
        len: width.input,
        covered: width.input.min(width.output * width.kernel),
        kernel: width.kernel,
        scale: V::Scalar::from_f64(1.0 / divisor),
    };
    let (first_window, first_tap) = (tile.start[H] / height.kernel, tile.start[H] % height.kernel);
    for at in tile
        .with(H, tile.start[H]..tile.start[H] + 1)
        .with(C, tile.start[C]..tile.start[C] + 1)
        .rows()
    {
        let mut source = at;
        (source[D], source[H], source[W]) = (at[D] / depth.kernel, first_window, 0);
        // Rows after the last window get zeros.
        let windows = if source[D] < depth.output { height.output } else { 0 };
        let (mut first_x, mut first_y) =
            (pass.x.at::<V::Scalar>(source), pass.y.at::<V::Scalar>(at));
        let (x_strides, y_strides, [_, planes, _, rows, _]) =
            (pass.x.strides, pass.y.strides, tile.size);
        // SAFETY: the caller's promise; only the windows that exist are read.
        unsafe {
            V::enter(
                #[inline(always)]
                move || {
                    if (rows, windows, width.output) == (1, 1, 1)
                        && row.covered == row.len
                        && row.len >= V::LANES
                        && first_window == 0
                    {
                        return row.fill_global::<V>(
                            (first_x, x_strides[C]),
                            (first_y, y_strides[C]),
                            planes,
                        );
                    }
                    for _ in 0..planes {
                        let (mut x, mut y, mut window, mut tap) =
                            (first_x, first_y, first_window, first_tap);
                        for _ in 0..rows {
                            row.fill::<V>(x, y, if window < windows { row.covered } else { 0 });
                            (y, tap) = (y.wrapping_offset(y_strides[H]), tap + 1);
                            if tap == height.kernel {
                                (x, window, tap) = (x.wrapping_offset(x_strides[H]), window + 1, 0);
                            }
                        }
                        (first_x, first_y) = (
                            first_x.wrapping_offset(x_strides[C]),
                            first_y.wrapping_offset(y_strides[C]),
                        );
                    }
                },
            );
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Row<S> {
    len: usize,
    /// The elements that lie in some window.
    covered: usize,
    kernel: usize,
    scale: S,
}

impl<S: Scalar> Row<S> {
    /// Fills a row of each of so many planes, where it is one window and at least a vector. The pointers come with the
    /// distances between planes.
    #[inline(always)]
    unsafe fn fill_global<V: PoolVector<Scalar = S>>(
        self,
        (x, x_stride): (*const S, isize),
        (y, y_stride): (*mut S, isize),
        planes: usize,
    ) {
        for plane in 0..planes as isize {
            // SAFETY: the caller may read each plane's window, and write its row.
            unsafe {
                let (share, mut to) = (
                    V::splat(*x.offset(plane * x_stride) * self.scale),
                    y.offset(plane * y_stride),
                );
                let last = to.add(self.len - V::LANES);
                while to.add(V::LANES) < last {
                    prefetch(to.wrapping_add(AHEAD));
                    share.store(to);
                    share.store(to.add(V::LANES));
                    to = opaque(to.add(2 * V::LANES)).cast_mut();
                }
                share.store(to.min(last));
                share.store(last);
            }
        }
    }

    #[inline(always)]
    unsafe fn fill<V: PoolVector<Scalar = S>>(self, mut x: *const S, y: *mut S, covered: usize) {
        let (lanes, mut col) = (V::LANES, 0);
        // SAFETY: the caller may write the row, and read the windows of its first `covered` elements.
        unsafe {
            if self.kernel == 2 && covered >= 2 * lanes {
                let (scale, last) = (V::splat(self.scale), covered / 2 - lanes);
                let mut window = 0;
                loop {
                    prefetch(y.wrapping_add(2 * window + AHEAD));
                    let [first, second] = V::load(x.add(window)).mul(scale).doubled();
                    first.store(y.add(2 * window));
                    second.store(y.add(2 * window + lanes));
                    if window == last {
                        break;
                    }
                    window = last.min(window + lanes);
                }
                (x, col) = (x.add(covered / 2), covered / 2 * 2);
            }
            while col < covered {
                let (share, end) = (*x * self.scale, covered.min(col + self.kernel));
                prefetch(y.wrapping_add(col + AHEAD));
                if end - col >= lanes {
                    while col + lanes < end {
                        V::splat(share).store(y.add(col));
                        col += lanes;
                    }
                    V::splat(share).store(y.add(end - lanes));
                } else {
                    // The next window overwrites what spills into it.
                    V::splat(share).store_tail(y.add(col), V::tail(lanes.min(covered - col)));
                }
                (x, col) = (x.add(1), end);
            }
            if covered < self.len {
                y.add(covered).write_bytes(0, self.len - covered);
            }
        }
    }
}
