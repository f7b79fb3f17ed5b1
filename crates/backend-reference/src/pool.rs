//! Pooling, on tensors seen as `[N, C, D, H, W]`.

use std::hint::select_unpredictable;

use polyblas_backend::exhaustive::{PoolKind, Saved};
use polyblas_backend::{
    Args, Element, Error, ErrorKind, HostRef, IndicesMut, Kernel, PoolBackward, PoolForward,
    PoolGeometry, PoolIndex, Result, Scalar, Taps, TensorLayout, TensorMut, TensorRef,
};

use crate::{CompensatedSum, Loops, indices, to_f64};

type Index = [usize; 5];
type Input<'a, T> = HostRef<'a, T, TensorLayout>;

/// Every `[n, c]` of a tensor.
fn planes(layout: &TensorLayout) -> impl Iterator<Item = [usize; 2]> + use<> {
    indices([1, layout.shape()[0], layout.shape()[1]]).map(|[_, n, c]| [n, c])
}

/// Visits the windows of one plane, in row-major order.
#[inline(always)]
fn each_window(geometry: &PoolGeometry, [n, c]: [usize; 2], mut visit: impl FnMut(&Window<'_>)) {
    let [depth, height, width] = geometry.dhw();
    for d in 0..depth.output {
        for h in 0..height.output {
            let (deep, high) = (depth.taps(d), height.taps(h));
            for w in 0..width.output {
                visit(&Window {
                    geometry,
                    output: [n, c, d, h, w],
                    taps: [deep, high, width.taps(w)],
                });
            }
        }
    }
}

/// The window of one output element.
struct Window<'a> {
    geometry: &'a PoolGeometry,
    output: Index,
    taps: [Taps; 3],
}

impl Window<'_> {
    /// Visits its real elements, in row-major order.
    #[inline(always)]
    fn each_element(&self, mut visit: impl FnMut(Index)) {
        if self.is_empty() {
            return;
        }
        let at =
            |axis: usize, tap| self.taps[axis].first + tap * self.geometry.dhw()[axis].dilation;
        for d in 0..self.taps[0].count {
            for h in 0..self.taps[1].count {
                for w in 0..self.taps[2].count {
                    visit([self.output[0], self.output[1], at(0, d), at(1, h), at(2, w)]);
                }
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.taps.iter().any(|taps| taps.count == 0)
    }

    /// The first of its largest elements, or its last NaN.
    #[inline(always)]
    fn max<T: Element>(&self, x: &Input<'_, T>) -> T {
        let mut max = if self.is_empty() { T::LOWEST } else { narrow(f64::NEG_INFINITY) };
        self.each_element(|at| {
            // A branch on which is larger would be mispredicted half of the time.
            let larger = select_unpredictable(x[at] > max, x[at], max);
            max = if to_f64(x[at]).is_nan() { x[at] } else { larger };
        });
        max
    }

    /// Where its [max](Self::max) is.
    #[inline(always)]
    fn winner<T: Element>(&self, x: &Input<'_, T>) -> Option<Index> {
        let (max, mut winner) = (self.max(x), None);
        self.each_element(|at| {
            if x[at] == max && winner.is_none() || to_f64(x[at]).is_nan() {
                winner = Some(at);
            }
        });
        winner
    }

    #[inline(always)]
    fn average<T: Element>(&self, x: &Input<'_, T>) -> T {
        let mut sum = CompensatedSum::default();
        self.each_element(|at| sum.add(to_f64(x[at])));
        narrow(sum.total() / self.divisor())
    }

    /// What its sum is divided by. It is 1 for a window with no tap at all, whose sum is 0.
    #[inline]
    fn divisor(&self) -> f64 {
        let count = |axis: usize| match self.geometry.kind().exhaustive() {
            PoolKind::AvgIncludePad => self.geometry.dhw()[axis].padded_taps(self.output[2 + axis]),
            PoolKind::AvgExcludePad | PoolKind::Max => self.taps[axis].count,
        };
        (0..3).map(|axis| count(axis) as f64).product::<f64>().max(1.0)
    }

    #[inline]
    fn plane_index(&self, [_, _, d, h, w]: Index) -> i64 {
        let [_, height, width] = self.geometry.dhw();
        ((d * height.input + h) * width.input + w) as i64
    }
}

fn narrow<T: Element>(value: f64) -> T {
    T::narrow(T::Scalar::from_f64(value))
}

impl<T: Element> Kernel<PoolForward, T> for Loops {
    fn run(&self, mut args: Args<'_, PoolForward, T>) -> Result<()> {
        let (geometry, x) = (args.op().geometry(), args.x().ncdhw().host()?);
        let (y, indices) = args.y_and_indices();
        let mut y = y.ncdhw().host()?;
        for plane in planes(y.layout()) {
            match geometry.kind().exhaustive() {
                PoolKind::Max => {
                    each_window(geometry, plane, |window| y[window.output] = window.max(&x));
                }
                PoolKind::AvgIncludePad | PoolKind::AvgExcludePad => {
                    each_window(geometry, plane, |window| y[window.output] = window.average(&x));
                }
            }
        }
        match indices {
            Some(IndicesMut::I32(indices)) => write_indices(geometry, &x, indices),
            Some(IndicesMut::I64(indices)) => write_indices(geometry, &x, indices),
            None => Ok(()),
        }
    }
}

fn write_indices<T: Element, I: PoolIndex>(
    geometry: &PoolGeometry,
    x: &Input<'_, T>,
    indices: TensorMut<'_, I>,
) -> Result<()> {
    let mut indices = indices.ncdhw().host()?;
    for plane in planes(indices.layout()) {
        each_window(geometry, plane, |window| {
            let index = window.winner(x).map_or(-1, |at| window.plane_index(at));
            indices[window.output] = I::from_index(index);
        });
    }
    Ok(())
}

impl<T: Element> Kernel<PoolBackward, T> for Loops {
    fn run(&self, args: Args<'_, PoolBackward, T>) -> Result<()> {
        match args.saved().exhaustive() {
            Saved::Input(x) => {
                let x = x.ncdhw().host()?;
                backward(args, |window, dy, add| {
                    window.winner(&x).into_iter().for_each(|at| add(at, dy))
                })
            }
            Saved::Indices32(indices) => backward_from_indices(args, indices),
            Saved::Indices64(indices) => backward_from_indices(args, indices),
            Saved::Nothing => backward(args, |window, dy, add| {
                let share = dy / window.divisor();
                window.each_element(|at| add(at, share));
            }),
        }
    }
}

fn backward_from_indices<T: Element, I: PoolIndex>(
    args: Args<'_, PoolBackward, T>,
    indices: TensorRef<'_, I>,
) -> Result<()> {
    let indices = indices.ncdhw().host()?;
    backward(args, |window, dy, add| {
        let index: i64 = indices[window.output].into();
        window.each_element(|at| {
            if window.plane_index(at) == index {
                add(at, dy);
            }
        });
    })
}

/// Sets dx to the sum of what `spread` passes on from each window's gradient. One plane is summed at a time, in
/// `f64`, so that each element is rounded once.
fn backward<T: Element>(
    mut args: Args<'_, PoolBackward, T>,
    spread: impl Fn(&Window<'_>, f64, &mut dyn FnMut(Index, f64)),
) -> Result<()> {
    let (geometry, dy) = (args.op().geometry(), args.dy().ncdhw().host()?);
    let mut dx = args.dx().ncdhw().host()?;
    let inputs = geometry.dhw().map(|axis| axis.input);
    let (mut plane, len) = (Vec::new(), inputs.iter().product());
    plane.try_reserve_exact(len).map_err(|_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format_args!("pool_backward: cannot allocate the sums of a plane of {len} elements"),
        )
    })?;
    for [n, c] in planes(dx.layout()) {
        plane.clear();
        plane.resize(len, 0.0);
        each_window(geometry, [n, c], |window| {
            spread(window, to_f64(dy[window.output]), &mut |at, share| {
                plane[window.plane_index(at) as usize] += share
            });
        });
        indices(inputs).zip(&plane).for_each(|([d, h, w], &sum)| dx[[n, c, d, h, w]] = narrow(sum));
    }
    Ok(())
}
