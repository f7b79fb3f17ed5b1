//! Tensors without gaps, which are all that oneDNN is given.

use std::array::from_fn;
use std::cmp::Reverse;

use polyblas_backend::{
    ChannelOrder, Layout, MAX_RANK, Result, TensorLayout, TensorMut, TensorRef,
};

/// The length and stride of each axis.
pub(crate) type Axes = Vec<(usize, usize)>;

/// The axes of a dense tensor, from the outermost in memory. Those past its rank come last.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AxisOrder([u8; MAX_RANK]);

impl AxisOrder {
    pub fn of_channels(order: ChannelOrder, rank: usize) -> Self {
        let mut axes = from_fn(|axis| axis as u8);
        if order == ChannelOrder::Last {
            axes[1..rank].rotate_left(1);
        }
        Self(axes)
    }

    /// `None` unless the layout is dense in some order.
    pub fn of(layout: &TensorLayout) -> Option<Self> {
        let (shape, strides) = (layout.shape(), layout.strides());
        let mut order = Self::of_channels(ChannelOrder::First, shape.len());
        order.0[..shape.len()].sort_by_key(|&axis| Reverse(strides[usize::from(axis)]));
        let mut expected = 1;
        for &axis in order.0[..shape.len()].iter().rev() {
            let (len, stride) = (shape[usize::from(axis)], strides[usize::from(axis)]);
            if len > 1 && stride != expected {
                return None;
            }
            expected *= len as isize;
        }
        Some(order)
    }

    /// A layout's own strides would not do: oneDNN knows its formats by those of axes of length 1 too.
    pub fn axes(self, shape: impl IntoIterator<Item = usize>) -> Axes {
        let mut axes: Axes = shape.into_iter().map(|len| (len, 0)).collect();
        self.0[..axes.len()].iter().rfold(1, |stride, &axis| {
            let axis = &mut axes[usize::from(axis)];
            axis.1 = stride;
            stride * axis.0
        });
        axes
    }
}

/// # Safety
/// The tensor must be dense.
pub(crate) unsafe fn elements<T>(tensor: TensorRef<'_, T>) -> Result<&[T]> {
    // SAFETY: a dense view is all the elements from its first on.
    Ok(unsafe { std::slice::from_raw_parts(tensor.host()?.as_ptr(), tensor.layout().count()) })
}

/// # Safety
/// The tensor must be dense.
pub(crate) unsafe fn elements_mut<T>(tensor: TensorMut<'_, T>) -> Result<&mut [T]> {
    let count = tensor.layout().count();
    // SAFETY: a dense view is all the elements from its first on, and this one is exclusive.
    Ok(unsafe { std::slice::from_raw_parts_mut(tensor.host()?.as_mut_ptr(), count) })
}
