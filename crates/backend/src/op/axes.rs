//! Axes that the operands of an op step along together.

use std::cmp::Reverse;

use crate::MAX_AXES;

/// A length, and the stride of each of the first three operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub len: usize,
    pub strides: [isize; 3],
}

impl Axis {
    pub const UNIT: Self = Self { len: 1, strides: [0; 3] };

    /// Whether this axis goes on where `inner` ends, in every operand.
    pub fn continues(&self, inner: &Self) -> bool {
        let after = inner.strides.map(|stride| stride.checked_mul(inner.len as isize));
        after == self.strides.map(Some)
    }
}

/// Up to [`MAX_AXES`] axes, the outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axes {
    rank: usize,
    /// Those past the rank are [`Axis::UNIT`].
    axes: [Axis; MAX_AXES],
}

impl Axes {
    pub const NONE: Self = Self { rank: 0, axes: [Axis::UNIT; MAX_AXES] };

    pub fn new(axes: impl Iterator<Item = Axis>) -> Self {
        let mut all = Self::NONE;
        for (slot, axis) in all.axes.iter_mut().zip(axes) {
            (*slot, all.rank) = (axis, all.rank + 1);
        }
        all
    }

    pub fn as_slice(&self) -> &[Axis] {
        &self.axes[..self.rank]
    }

    /// The same positions on as few axes as the strides allow, in the storage order of operand `output`. No axis may
    /// be empty.
    pub fn merged(&self, output: usize) -> Self {
        let mut all = Self::new(self.as_slice().iter().copied().filter(|axis| axis.len > 1));
        all.axes[..all.rank].sort_unstable_by_key(|axis| Reverse(axis.strides[output].abs()));
        for inner in (1..all.rank).rev() {
            if all.axes[inner - 1].continues(&all.axes[inner]) {
                all.axes[inner].len *= all.axes[inner - 1].len;
                all.remove(inner - 1);
            }
        }
        all
    }

    fn remove(&mut self, index: usize) -> Axis {
        self.axes[index..self.rank].rotate_left(1);
        self.rank -= 1;
        std::mem::replace(&mut self.axes[self.rank], Axis::UNIT)
    }

    /// Takes out the innermost axis that `is_wanted`.
    pub fn take(&mut self, is_wanted: impl Fn(&Axis) -> bool) -> Option<Axis> {
        self.as_slice().iter().rposition(is_wanted).map(|index| self.remove(index))
    }

    pub fn take_longest(&mut self) -> Axis {
        let longest = self.as_slice().iter().map(|axis| axis.len).max();
        self.take(|axis| Some(axis.len) == longest).unwrap_or(Axis::UNIT)
    }

    /// The number of positions.
    pub fn count(&self) -> usize {
        self.as_slice().iter().map(|axis| axis.len).product()
    }

    /// The offset in each operand of the position with this row-major index.
    pub fn offsets(&self, mut index: usize) -> [isize; 3] {
        let mut offsets = [0; 3];
        for axis in self.as_slice().iter().rev() {
            for (offset, stride) in offsets.iter_mut().zip(axis.strides) {
                *offset += (index % axis.len) as isize * stride;
            }
            index /= axis.len;
        }
        offsets
    }
}
