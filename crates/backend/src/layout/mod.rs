//! Shapes and strides, without data.
//!
//! Every layout upholds two things from its constructor on. Its element count and the distance between its farthest
//! elements fit `isize`. Strides that address nothing (of an axis of length 1, or of an empty layout) are stored as 0,
//! so that layouts which address the same elements compare equal.

mod matrix;
mod tensor;
mod vector;

use std::fmt::{self, Debug, Display};

pub use matrix::{MatLayout, MatOrder};
pub use tensor::{ChannelOrder, MAX_AXES, MAX_RANK, TensorLayout};
pub use vector::VecLayout;

use crate::error::invalid;
use crate::{Error, Result};

pub(crate) mod sealed {
    /// The size of a layout, in elements.
    #[derive(Clone, Copy)]
    pub struct Reach {
        /// How far the lowest address lies before the first element.
        pub before: usize,
        /// From the lowest address to one past the highest.
        pub span: usize,
    }

    pub trait Axes {
        fn axes(&self) -> impl Iterator<Item = (usize, isize)> + Clone;

        #[inline]
        fn reach(&self) -> Reach {
            let (mut before, mut span, mut empty) = (0, 1, false);
            for (len, stride) in self.axes() {
                let distance = len.wrapping_sub(1) * stride.unsigned_abs();
                before += if stride < 0 { distance } else { 0 };
                span += distance;
                empty |= len == 0;
            }
            Reach { before, span: if empty { 0 } else { span } }
        }
    }
}

/// A shape with strides, counted in elements: [`VecLayout`], [`MatLayout`] or [`TensorLayout`].
pub trait Layout: sealed::Axes + Copy + Eq + Debug + Display + Into<TensorLayout> {
    /// How many elements it addresses, broadcast ones counted each time.
    #[inline]
    fn count(&self) -> usize {
        // Only the product of an empty layout can wrap, and it ends as zero.
        self.axes().fold(1, |count, (len, _)| count.wrapping_mul(len))
    }

    /// Whether any axis has length 0.
    #[inline]
    fn is_empty(&self) -> bool {
        self.count() == 0
    }

    /// The length of the shortest buffer that holds it.
    #[inline]
    fn span(&self) -> usize {
        self.reach().span
    }

    /// The offset of the first element in that shortest buffer: 0 unless a stride is negative.
    #[inline]
    fn origin(&self) -> usize {
        self.reach().before
    }

    /// Whether each stride steps over all the smaller ones, so that no two elements overlap. Outputs must.
    #[inline(always)]
    fn is_nested(&self) -> bool {
        nests(*self)
    }
}

#[inline]
fn nests(layout: impl Layout) -> bool {
    layout.is_empty()
        || layout.axes().enumerate().all(|(axis, (len, stride))| {
            let step = stride.unsigned_abs();
            let inner = layout.axes().enumerate().map(|(other, (len, stride))| {
                let smaller = other != axis && stride.unsigned_abs() <= step;
                if smaller { (len - 1) * stride.unsigned_abs() } else { 0 }
            });
            len == 1 || step > inner.sum()
        })
}

const LIMIT: usize = isize::MAX as usize;

/// Checks the invariants of the module, and returns the strides as they are stored.
#[inline(always)]
fn checked_strides<const N: usize>(
    shape: [usize; N],
    mut strides: [isize; N],
) -> Option<[isize; N]> {
    let (mut count, mut span, mut empty) = (Some(1usize), Some(1usize), false);
    for (&len, stride) in shape.iter().zip(&mut strides) {
        if len <= 1 {
            *stride = 0;
        }
        let distance = len.saturating_sub(1).checked_mul(stride.unsigned_abs());
        span = span.zip(distance).and_then(|(span, distance)| span.checked_add(distance));
        count = count.and_then(|count| count.checked_mul(len));
        empty |= len == 0;
    }
    if empty {
        return shape.iter().all(|&len| len <= LIMIT).then_some([0; N]);
    }
    (count? <= LIMIT && span? <= LIMIT).then_some(strides)
}

/// Dense strides with the axes stored in `order`, outermost first. They wrap only if the shape is too large or empty,
/// which [`checked_strides`] sees from the shape alone.
fn dense_strides(
    shape: &[usize],
    order: impl DoubleEndedIterator<Item = usize>,
) -> [isize; MAX_AXES] {
    let (mut strides, mut step) = ([0; MAX_AXES], 1isize);
    for axis in order.rev() {
        strides[axis] = step;
        step = step.wrapping_mul(shape[axis] as isize);
    }
    strides
}

#[cold]
fn too_large(shape: &[usize]) -> Error {
    invalid!("shape {} with these strides is too large to address", Joined(shape, "x"))
}

#[inline(always)]
pub(crate) fn require_nested(layout: &impl Layout) -> Result<()> {
    #[cold]
    fn overlap(layout: impl Layout) -> Error {
        invalid!(
            "the elements of an output must not overlap, but the strides of {layout} do not nest"
        )
    }
    if layout.is_nested() { Ok(()) } else { Err(overlap(*layout)) }
}

/// Displays values with a separator between them. A list that is too long to be valid is cut short.
pub(crate) struct Joined<'a, T>(pub &'a [T], pub &'a str);

impl<T: Display> Display for Joined<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, value) in self.0.iter().enumerate() {
            if index > MAX_AXES {
                return write!(f, "{}…", self.1);
            }
            write!(f, "{}{value}", if index == 0 { "" } else { self.1 })?;
        }
        Ok(())
    }
}
