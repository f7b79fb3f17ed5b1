//! Two matrices of one shape as pairs of BLAS vectors.

use std::cmp::Reverse;
use std::ffi::c_int;

use polyblas_backend::{Decline, MatLayout};

use crate::table::int;

/// The longest vector in one call, so that its length fits 32 bits.
const LONGEST: usize = 1 << 30;

/// A shorter vector does not repay a call into MKL.
const SHORT: usize = 1024;

/// An axis of both operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Axis {
    len: usize,
    strides: [isize; 2],
}

/// The arguments of one call on two vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Line {
    pub len: c_int,
    /// Where each vector has its lowest address, which is what BLAS takes whatever the sign of the increment.
    pub offsets: [isize; 2],
    pub increments: [c_int; 2],
}

impl Line {
    /// The line whose first elements are at `firsts`.
    pub fn new(len: c_int, firsts: [isize; 2], increments: [c_int; 2]) -> Self {
        let lowest = |at: usize| firsts[at] + (len as isize - 1) * increments[at].min(0) as isize;
        Self { len, offsets: [lowest(0), lowest(1)], increments }
    }
}

/// The elements of an input and an output, in as few lines as their strides allow.
#[derive(Debug)]
pub(crate) struct Lines {
    outer: [Axis; 2],
    /// The elements in each line.
    pub len: usize,
    increments: [c_int; 2],
}

impl Lines {
    /// The lines follow the output's smallest stride. An op on one operand passes it twice.
    pub fn new(x: &MatLayout, y: &MatLayout) -> Result<Self, Decline> {
        let mut axes = [0, 1, 2]
            .map(|at| Axis { len: y.shape()[at], strides: [x.strides()[at], y.strides()[at]] });
        axes.sort_unstable_by_key(|axis| Reverse((axis.len == 1, axis.strides[1].unsigned_abs())));
        let [outermost, middle, mut inner] = axes;
        let mut outer = [outermost, middle];
        for axis in outer.iter_mut().rev() {
            let continued = inner.strides.map(|stride| stride.checked_mul(inner.len as isize));
            if continued == axis.strides.map(Some) {
                inner.len = inner.len.saturating_mul(std::mem::replace(&mut axis.len, 1));
            }
        }
        let [x_stride, y_stride] = if inner.len == 1 { [1; 2] } else { inner.strides };
        Ok(Self { outer, len: inner.len, increments: [int(x_stride)?, int(y_stride)?] })
    }

    /// Whether the lines are short, or strided: MKL would then gather a transpose one element to a cache line.
    pub fn are_slow(&self) -> bool {
        self.len < SHORT || !matches!(self.increments, [0 | 1, 1])
    }

    pub fn for_each(&self, mut call: impl FnMut(Line)) {
        let [outermost, middle] = self.outer;
        for i in 0..outermost.len as isize {
            for j in 0..middle.len as isize {
                for start in (0..self.len).step_by(LONGEST) {
                    let firsts = [0, 1].map(|at| {
                        i * outermost.strides[at]
                            + j * middle.strides[at]
                            + start as isize * self.increments[at] as isize
                    });
                    call(Line::new(
                        (self.len - start).min(LONGEST) as c_int,
                        firsts,
                        self.increments,
                    ));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(
        shape: [usize; 2],
        x: [isize; 2],
        y: [isize; 2],
    ) -> Vec<(c_int, [isize; 2], [c_int; 2])> {
        let [x, y] = [x, y].map(|strides| MatLayout::new(shape, strides).unwrap());
        let mut lines = Vec::new();
        Lines::new(&x, &y)
            .unwrap()
            .for_each(|line| lines.push((line.len, line.offsets, line.increments)));
        lines
    }

    #[test]
    fn evenly_spaced_elements_are_one_line() {
        assert_eq!(lines([3, 4], [1, 3], [1, 3]), [(12, [0, 0], [1, 1])]);
        assert_eq!(lines([3, 4], [0, 0], [-8, -2]), [(12, [0, -22], [0, -2])]);
        assert_eq!(lines([1, 1], [9, 9], [9, 9]), [(1, [0, 0], [1, 1])]);
    }

    #[test]
    fn a_transpose_writes_dense_lines() {
        assert_eq!(lines([2, 3], [1, 2], [3, 1]), [(3, [0, 0], [2, 1]), (3, [1, 3], [2, 1])]);
    }

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn a_vector_past_32_bits_is_cut() {
        let piece = |len, start: isize| (len, [-start - (len as isize - 1), start], [-1, 1]);
        assert_eq!(
            lines([1, (1 << 31) + 5], [0, -1], [0, 1]),
            [piece(1 << 30, 0), piece(1 << 30, 1 << 30), piece(5, 1 << 31)]
        );
    }
}
