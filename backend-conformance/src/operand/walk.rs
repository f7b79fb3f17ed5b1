//! Visiting the elements of a layout.

use std::array::from_fn;
use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};

use polyblas_backend::{MAX_RANK, TensorLayout};

/// The position of an element. A matrix uses the first three entries, and pooling all five as `[N, C, D, H, W]`.
pub(crate) type Index = [usize; MAX_RANK];

/// Every index of `shape`, in row-major order.
pub(crate) fn indices(shape: Index) -> impl Iterator<Item = Index> + Clone {
    let first = (!shape.contains(&0)).then_some([0; MAX_RANK]);
    std::iter::successors(first, move |&(mut at)| {
        for axis in (0..MAX_RANK).rev() {
            at[axis] += 1;
            if at[axis] < shape[axis] {
                return Some(at);
            }
            at[axis] = 0;
        }
        None
    })
}

/// A layout on five axes, placed in an allocation.
pub(crate) struct Strided {
    pub shape: Index,
    pub strides: [isize; MAX_RANK],
    /// The offset of element zero.
    pub origin: usize,
    /// The lengths and strides of the batch axes of a tensor, if the first axis runs over all of them.
    batch: Vec<(usize, isize)>,
}

impl Strided {
    pub fn new(layout: &TensorLayout, origin: usize) -> Self {
        Self {
            shape: from_fn(|axis| layout.shape().get(axis).copied().unwrap_or(1)),
            strides: from_fn(|axis| layout.strides().get(axis).copied().unwrap_or(0)),
            origin,
            batch: Vec::new(),
        }
    }

    /// A tensor of any rank as `[batch, rows, cols]`, so that the oracles of matrices serve.
    pub fn of_matrices(layout: &TensorLayout, origin: usize) -> Self {
        let axes = layout.shape().iter().copied().zip(layout.strides().iter().copied());
        let mut batch = Vec::from_iter(axes);
        let [(cols, col_stride), (rows, row_stride)] =
            [(); 2].map(|()| batch.pop().unwrap_or((1, 0)));
        let count = batch.iter().fold(1, |count: usize, (len, _)| count.saturating_mul(*len));
        let (shape, strides) = ([count, rows, cols, 1, 1], [0, row_stride, col_stride, 0, 0]);
        Self { shape, strides, origin, batch }
    }

    /// An index of [`Self::of_matrices`], on the tensor's own axes.
    pub fn spelt_out(&self, at: Index, rank: usize) -> Vec<usize> {
        let mut index =
            Vec::from_iter([at[2], at[1]].into_iter().chain(self.in_batch(at[0])).take(rank));
        index.reverse();
        index
    }

    /// The position along each batch axis, from the last to the first.
    fn in_batch(&self, mut index: usize) -> impl Iterator<Item = usize> {
        self.batch.iter().rev().map(move |(len, _)| {
            let at = index % len;
            index /= len;
            at
        })
    }

    #[inline]
    pub fn offset(&self, at: Index) -> usize {
        let step = |axis: usize| (at[axis] as isize).wrapping_mul(self.strides[axis]);
        let in_batch = self.in_batch(at[0]).zip(self.batch.iter().rev());
        let batch_steps = in_batch.map(|(at, (_, stride))| (at as isize).wrapping_mul(*stride));
        let start = batch_steps.fold(self.origin, usize::wrapping_add_signed);
        (0..MAX_RANK).map(step).fold(start, usize::wrapping_add_signed)
    }

    /// The shape with each broadcast axis cut to one element.
    pub fn distinct_shape(&self) -> Index {
        from_fn(|axis| match self.strides[axis] {
            0 if axis > 0 || self.batch.is_empty() => self.shape[axis].min(1),
            _ => self.shape[axis],
        })
    }

    /// The length and stride of every axis. Those of the batch come last.
    fn axes(&self) -> Vec<(usize, isize)> {
        let mut axes = Vec::from_iter(self.shape.into_iter().zip(self.strides));
        axes.extend(&self.batch);
        axes
    }

    /// The offset of the element with the lowest address.
    fn lowest(&self) -> usize {
        let before = |(len, stride): (usize, isize)| len.saturating_sub(1) as isize * stride.min(0);
        self.axes().into_iter().map(before).fold(self.origin, usize::wrapping_add_signed)
    }

    /// Visits each run of adjacent elements, in ascending order if the strides nest. Broadcast ones come once.
    pub fn for_each_run<B>(
        &self,
        mut visit: impl FnMut(Range<usize>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        if self.shape.contains(&0) {
            return ControlFlow::Continue(());
        }
        let axes = self.axes().into_iter().filter(|&(_, stride)| stride != 0);
        let mut outer = Vec::from_iter(axes.map(|(len, stride)| (stride.unsigned_abs(), len, 0)));
        outer.sort_unstable();
        let (mut start, mut run) = (self.lowest(), 1);
        outer.retain(|&(step, len, _)| {
            let is_in_run = step == run;
            run *= if is_in_run { len } else { 1 };
            !is_in_run
        });
        'runs: loop {
            visit(start..start + run)?;
            for (step, len, at) in &mut outer {
                if *at + 1 < *len {
                    (*at, start) = (*at + 1, start + *step);
                    continue 'runs;
                }
                start -= std::mem::take(at) * *step;
            }
            return ControlFlow::Continue(());
        }
    }

    /// The element at `offset`, which must be one of a layout whose strides nest.
    pub fn index_at(&self, offset: usize) -> Index {
        let (axes, mut rest) = (self.axes(), offset - self.lowest());
        let (mut order, mut at) = (Vec::from_iter(0..axes.len()), vec![0; axes.len()]);
        order.sort_by_key(|&axis| Reverse(axes[axis].1.unsigned_abs()));
        for axis in order.into_iter().filter(|&axis| axes[axis].1 != 0) {
            let (len, stride) = axes[axis];
            let steps = rest / stride.unsigned_abs();
            at[axis] = if stride > 0 { steps } else { len - 1 - steps };
            rest %= stride.unsigned_abs();
        }
        for (axis, (len, _)) in self.batch.iter().enumerate() {
            at[0] = at[0] * len + at[MAX_RANK + axis];
        }
        from_fn(|axis| at[axis])
    }
}
