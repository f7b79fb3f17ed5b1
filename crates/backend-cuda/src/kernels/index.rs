//! The twins of the structs in `index.cuh`, and the order in which threads visit elements.

use std::cmp::Reverse;

use polyblas_backend::{Layout, MatLayout};

use crate::runtime::{Matrices, THREADS, Width};

/// How many elements a thread has in flight.
pub(super) const LANES: usize = 4;

/// The size and alignment of a `Pack`.
const PACK_BYTES: usize = 16;

/// A row this long is worth a second launch for the elements after its last whole pack.
const LONG_ROW: usize = 1 << 16;

/// The names of a kernel on single elements, and of its twin on packs.
pub(super) type Twins = [&'static str; 2];

/// A positive number, with what divides 31-bit numbers by it: `(high_half(n·multiplier) + n) >> shift`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Divisor {
    value: i64,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// The multiplier is the fraction of `2^shift / value`, rounded up (Granlund and Montgomery).
    pub fn new(value: usize) -> Self {
        let (value, shift) = (value.max(1) as u64, value.next_power_of_two().ilog2());
        // Only the 64-bit kernels see larger values, and they divide.
        let multiplier = if shift < 32 { (((1 << shift) - value) << 32) / value + 1 } else { 0 };
        Self { value: value as i64, multiplier: multiplier as u32, shift }
    }
}

#[repr(C)]
pub(super) struct Walk {
    count: i64,
    middle: Divisor,
    inner: Divisor,
}

impl Walk {
    pub fn over([outer, middle, inner]: [usize; 3]) -> Self {
        Self {
            count: (outer * middle * inner) as i64,
            middle: Divisor::new(middle),
            inner: Divisor::new(inner),
        }
    }
}

/// The twin of the struct in `team.cuh`.
#[repr(C)]
pub(super) struct Teams {
    rows: Walk,
    shift: u32,
    unused: u32,
}

impl Teams {
    /// A team for each row of each matrix, whose threads have about `LANES` of its `items` each.
    pub fn new([matrices, rows]: [usize; 2], items: usize) -> Self {
        let shift = items.div_ceil(LANES).min(THREADS).next_power_of_two().ilog2();
        Self { rows: Walk::over([1, matrices, rows]), shift, unused: 0 }
    }

    pub fn blocks(&self) -> usize {
        (self.rows.count as usize).div_ceil(THREADS >> self.shift)
    }
}

/// The default is an absent operand.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub(super) struct Strided {
    pub address: u64,
    pub strides: [i64; 3],
}

impl From<Matrices<'_>> for Strided {
    fn from(matrices: Matrices<'_>) -> Self {
        Source::from(matrices).strided
    }
}

/// What [`Points`] needs to know of an operand. The default is an absent one.
#[derive(Clone, Copy, Default)]
pub(super) struct Source {
    strided: Strided,
    element_size: i64,
    span: usize,
}

impl Source {
    pub fn new(address: u64, element_size: usize, layout: &MatLayout) -> Self {
        let strided = Strided { address, strides: layout.strides().map(|stride| stride as i64) };
        Self { strided, element_size: element_size as i64, span: layout.span() }
    }
}

impl From<Matrices<'_>> for Source {
    fn from(matrices: Matrices<'_>) -> Self {
        Self::new(matrices.address(), matrices.dtype().size(), matrices.layout())
    }
}

/// Operands of one shape, with their axes flipped, ordered and merged so that the first is visited as it is stored.
#[derive(Clone, Copy)]
pub(super) struct Points<const N: usize> {
    pub shape: [usize; 3],
    pub operands: [Strided; N],
    pub width: Width,
}

impl<const N: usize> Points<N> {
    pub fn new(shape: [usize; 3], sources: [Source; N]) -> Self {
        let width = Width::holding(
            sources.iter().map(|source| source.span).chain([shape.iter().product()]),
        );
        let mut flipped = sources.map(|source| source.strided);
        for axis in (0..3).filter(|&axis| sources[0].strided.strides[axis] < 0) {
            for (operand, source) in flipped.iter_mut().zip(&sources) {
                let to_last =
                    operand.strides[axis] * (shape[axis] as i64 - 1) * source.element_size;
                operand.address = operand.address.wrapping_add_signed(to_last);
                operand.strides[axis] *= -1;
            }
        }
        // As unsigned numbers less one, strides of 0 come out as the longest.
        let mut order = [0, 1, 2];
        order.sort_by_key(|&axis| Reverse((flipped[0].strides[axis] as u64).wrapping_sub(1)));

        let operands = flipped.map(|operand| Strided { strides: [0; 3], ..operand });
        let (mut points, mut at) = (Self { shape: [1; 3], operands, width }, 3);
        for axis in order.into_iter().rev().filter(|&axis| shape[axis] > 1) {
            let continues = |(merged, operand): (&Strided, &Strided)| {
                merged.strides[at].checked_mul(points.shape[at] as i64)
                    == Some(operand.strides[axis])
            };
            if at == 3 || !points.operands.iter().zip(&flipped).all(continues) {
                at -= 1;
                for (merged, operand) in points.operands.iter_mut().zip(&flipped) {
                    merged.strides[at] = operand.strides[axis];
                }
            }
            points.shape[at] *= shape[axis];
        }
        points
    }

    /// Shares the points between two kernels: whole packs if every operand has aligned, dense rows, and the rest.
    pub fn split(
        self,
        element_size: usize,
        [single, packed]: Twins,
    ) -> impl Iterator<Item = (&'static str, Self)> {
        let (len, row) = (PACK_BYTES / element_size, self.shape[2]);
        let has_packs = |operand: &Strided| {
            let [outer, middle, inner] = operand.strides;
            let is_aligned = operand.address.is_multiple_of(PACK_BYTES as u64)
                && outer % len as i64 == 0
                && middle % len as i64 == 0;
            *operand == Strided::default() || is_aligned && inner == 1
        };
        let is_worth_it =
            self.operands.iter().all(has_packs) && (row % len == 0 || row >= LONG_ROW);
        let (mut packs, mut rest) = (self, self);
        packs.shape[2] = if is_worth_it { row / len } else { 0 };
        rest.shape[2] -= packs.shape[2] * len;
        for (of_packs, of_rest) in packs.operands.iter_mut().zip(&mut rest.operands) {
            of_packs.strides[..2].iter_mut().for_each(|stride| *stride /= len as i64);
            of_rest.address +=
                (packs.shape[2] * PACK_BYTES) as u64 * u64::from(of_rest.address != 0);
        }
        [(packed, packs), (single, rest)].into_iter().filter(|(_, points)| points.shape[2] > 0)
    }

    pub fn swap_axes(&mut self, a: usize, b: usize) {
        self.shape.swap(a, b);
        self.operands.iter_mut().for_each(|operand| operand.strides.swap(a, b));
    }

    /// How many blocks visit every point in one turn.
    pub fn blocks(&self) -> usize {
        self.shape.iter().product::<usize>().div_ceil(THREADS * LANES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplying_divides_every_dividend_that_a_32_bit_kernel_sees() {
        let near_powers = (1..=30).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        for value in (1..300).chain(near_powers).chain([641, 6_700_417, 999_999_937]) {
            let Divisor { multiplier, shift, .. } = Divisor::new(value as usize);
            let top = i32::MAX as u32;
            let last_multiple = top / value * value;
            for n in [0, 1, value - 1, value, value + 1, last_multiple - 1, last_multiple, top] {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / value, "{n} / {value}");
            }
        }
    }

    fn f32_at(address: u64, strides: [isize; 2]) -> Source {
        Source::new(address, 4, &MatLayout::new([3, 5], strides).unwrap())
    }

    #[test]
    fn reversed_column_major_operands_become_one_ascending_axis() {
        let points = Points::new([1, 3, 5], [f32_at(1056, [-1, -3]), f32_at(2000, [2, 6])]);
        assert_eq!(points.shape, [1, 1, 15]);
        let along = |address, stride| Strided { address, strides: [0, 0, stride] };
        assert_eq!(points.operands, [along(1000, 1), along(2000 + 28 * 4, -2)]);
    }

    #[test]
    fn only_aligned_dense_rows_are_packed() {
        let parts = |address, row, ld| {
            let y = Source::new(address, 2, &MatLayout::new([3, row], [ld, 1]).unwrap());
            let split =
                Points::new([1, 3, row], [y, Source::default()]).split(2, ["single", "packed"]);
            let describe = |(name, Points { shape, operands: [y, absent], .. }): (_, Points<2>)| {
                assert_eq!(absent, Strided::default());
                (name, shape[2], y.address, y.strides[1])
            };
            split.map(describe).collect::<Vec<_>>()
        };
        assert_eq!(parts(32, 16, 24), [("packed", 2, 32, 3)]);
        assert_eq!(parts(34, 16, 24), [("single", 16, 34, 24)]);
        assert_eq!(parts(32, 16, 20), [("single", 16, 32, 20)]);
        assert_eq!(parts(32, 17, 24), [("single", 17, 32, 24)]);
        assert_eq!(
            parts(32, 80_003, 80_008),
            [("packed", 10_000, 32, 10_001), ("single", 3, 160_032, 80_008)]
        );
    }

    #[test]
    fn the_first_operand_decides_the_innermost_axis() {
        let points = Points::new([1, 3, 5], [f32_at(0, [1, 3]), f32_at(0, [5, 1])]);
        assert_eq!(points.shape, [1, 5, 3]);
        assert_eq!(points.operands.map(|operand| operand.strides), [[0, 3, 1], [0, 1, 5]]);
        assert_eq!(points.width, Width::Bits32);
        assert_eq!(Points::new([1, 3, 5], [f32_at(0, [1 << 29, 1])]).width, Width::Bits64);
    }
}
