//! Pooling, on tensors seen as `[N, C, D, H, W]`.

use std::array::from_fn;

use polyblas_backend::exhaustive::{PoolKind, Saved};
use polyblas_backend::{
    Args, Element, Error, ErrorKind, HostRef, IndicesMut, Kernel, PoolBackward, PoolForward,
    PoolGeometry, PoolIndex, Result, Scalar, Taps, TensorLayout, TensorMut, TensorRef,
};

use crate::{Loops, compensated_sum, indices, to_f64};

type Index = [usize; 5];
type Input<'a, T> = HostRef<'a, T, TensorLayout>;

/// Every index of a tensor, in row-major order.
fn all_indices(layout: &TensorLayout) -> impl Iterator<Item = Index> + use<> {
    let layout = layout.ncdhw();
    let [batch, channels, depth, height, width] = from_fn(|axis| layout.shape()[axis]);
    indices([1, batch, channels]).flat_map(move |[_, n, c]| {
        indices([depth, height, width]).map(move |[d, h, w]| [n, c, d, h, w])
    })
}

/// The window of one output element.
struct Window<'a> {
    geometry: &'a PoolGeometry,
    output: Index,
    taps: [Taps; 3],
}

impl<'a> Window<'a> {
    fn new(geometry: &'a PoolGeometry, output: Index) -> Self {
        Self { geometry, output, taps: from_fn(|axis| geometry.dhw()[axis].taps(output[2 + axis])) }
    }

    /// Its real elements, in row-major order.
    fn elements(&self) -> impl Iterator<Item = Index> {
        let counts = self.taps.map(|taps| taps.count);
        indices(if counts.contains(&0) { [0; 3] } else { counts }).map(|tap| {
            let [d, h, w] = from_fn(|axis| {
                self.taps[axis].first + tap[axis] * self.geometry.dhw()[axis].dilation
            });
            [self.output[0], self.output[1], d, h, w]
        })
    }

    /// The first of its largest elements, or its last NaN.
    fn argmax<T: Element>(&self, x: &Input<'_, T>) -> Option<Index> {
        self.elements().reduce(
            |best, at| {
                if x[at] > x[best] || to_f64(x[at]).is_nan() { at } else { best }
            },
        )
    }

    /// What its sum is divided by. It is 1 for a window with no tap at all, whose sum is 0.
    fn divisor(&self) -> f64 {
        let count = |axis: usize| match self.geometry.kind().exhaustive() {
            PoolKind::AvgIncludePad => self.geometry.dhw()[axis].padded_taps(self.output[2 + axis]),
            PoolKind::AvgExcludePad | PoolKind::Max => self.taps[axis].count,
        };
        (0..3).map(|axis| count(axis) as f64).product::<f64>().max(1.0)
    }

    fn plane_index(&self, [_, _, d, h, w]: Index) -> i64 {
        let [_, height, width] = self.geometry.dhw().map(|axis| axis.input);
        ((d * height + h) * width + w) as i64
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
        for at in all_indices(y.layout()) {
            let window = Window::new(geometry, at);
            y[at] = match geometry.kind().exhaustive() {
                PoolKind::Max => window.argmax(&x).map_or(T::LOWEST, |best| x[best]),
                PoolKind::AvgIncludePad | PoolKind::AvgExcludePad => narrow(
                    compensated_sum(window.elements().map(|at| to_f64(x[at]))) / window.divisor(),
                ),
            };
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
    for at in all_indices(indices.layout()) {
        let window = Window::new(geometry, at);
        indices[at] = I::from_index(window.argmax(x).map_or(-1, |best| window.plane_index(best)));
    }
    Ok(())
}

impl<T: Element> Kernel<PoolBackward, T> for Loops {
    fn run(&self, args: Args<'_, PoolBackward, T>) -> Result<()> {
        match args.saved().exhaustive() {
            Saved::Input(x) => {
                let x = x.ncdhw().host()?;
                backward(args, |window, dy, add| {
                    window.argmax(&x).into_iter().for_each(|at| add(at, dy))
                })
            }
            Saved::Indices32(indices) => backward_from_indices(args, indices),
            Saved::Indices64(indices) => backward_from_indices(args, indices),
            Saved::Nothing => backward(args, |window, dy, add| {
                let share = dy / window.divisor();
                window.elements().for_each(|at| add(at, share));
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
        window.elements().filter(|&at| window.plane_index(at) == index).for_each(|at| add(at, dy));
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
    let (inputs, outputs) =
        (geometry.dhw().map(|axis| axis.input), geometry.dhw().map(|axis| axis.output));
    let (mut plane, len) = (Vec::new(), inputs.iter().product());
    plane.try_reserve_exact(len).map_err(|_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format_args!("pool_backward: cannot allocate the sums of a plane of {len} elements"),
        )
    })?;
    for [_, n, c] in indices([1, dx.layout().shape()[0], dx.layout().shape()[1]]) {
        plane.clear();
        plane.resize(len, 0.0);
        for [d, h, w] in indices(outputs) {
            let window = Window::new(geometry, [n, c, d, h, w]);
            spread(&window, to_f64(dy[window.output]), &mut |at, share| {
                plane[window.plane_index(at) as usize] += share
            });
        }
        indices(inputs).zip(&plane).for_each(|([d, h, w], &sum)| dx[[n, c, d, h, w]] = narrow(sum));
    }
    Ok(())
}
