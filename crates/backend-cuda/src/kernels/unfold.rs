//! A tensor seen as one matrix for each group, and the twins of the structs in `unfold.cuh`.

use std::array::from_fn;
use std::ops::Range;

use polyblas_backend::{Layout, MatLayout};

use super::index::Divisor;
use crate::runtime::{Matrices, Tensor, WARP, blas_order};

/// The groups, rows and columns of a part of an [`Unfolded`].
pub(crate) type Tile = [Range<usize>; 3];

/// How a correlation's windows lie along one axis: tap `t` of window `o` is at `o·stride + t·dilation − pad`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Windows {
    pub stride: usize,
    pub dilation: usize,
    pub pad: isize,
}

/// The rows or the columns: a leading axis, which holds images or channels, and three spatial ones.
#[derive(Clone, Copy)]
pub(super) struct Side {
    sizes: [usize; 4],
    /// They wrap only on the way into the padding.
    strides: [isize; 4],
    /// How far a step along each spatial axis moves in the padded tensor.
    steps: [usize; 3],
    lead_is_inner: bool,
}

impl Side {
    /// The lengths and strides of the axes that have more than one element, innermost first.
    fn axes(&self) -> impl Iterator<Item = (usize, isize)> {
        let order = if self.lead_is_inner { [0, 3, 2, 1] } else { [3, 2, 1, 0] };
        order
            .map(|axis| (self.sizes[axis], self.strides[axis]))
            .into_iter()
            .filter(|axis| axis.0 > 1)
    }

    /// The distance between neighbours, if it is always the same.
    fn stride(&self) -> Option<isize> {
        let first = self.axes().next().map_or(0, |(_, stride)| stride);
        let mut outer = self.axes().zip(self.axes().skip(1));
        outer
            .all(|((len, inner), (_, next))| inner.checked_mul(len as isize) == Some(next))
            .then_some(first)
    }

    /// About how many threads of a warp would share a line of memory, if they went along this side.
    fn coalescing(&self) -> usize {
        self.axes().next().map_or(0, |(len, stride)| len.min(WARP / stride.unsigned_abs().max(1)))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Unfolded<'a> {
    /// `[groups, outer, inner, D, H, W]`
    pub(super) tensor: Tensor<'a>,
    sides: [Side; 2],
    pads: [isize; 3],
}

impl<'a> Unfolded<'a> {
    /// The patches, weights and output of a [`Correlation`](crate::correlation::Correlation), as a product.
    pub fn product([input, weights, output]: [Tensor<'a>; 3], windows: [Windows; 3]) -> [Self; 3] {
        // Both sides of the input go in the order in which it is stored, since it is the one to be unfolded.
        let [rows_order, depth_order] = [1, 2].map(|lead| is_inside_planes(&input, lead));
        let side =
            |tensor: &Tensor<'_>, lead, sizes: &[usize], steps: [usize; 3], lead_is_inner| {
                let (shape, strides) = (tensor.layout().shape(), tensor.layout().strides());
                let [d, h, w] =
                    from_fn(|axis| strides[3 + axis].wrapping_mul(steps[axis] as isize));
                let sizes = [shape[lead], sizes[0], sizes[1], sizes[2]];
                Side { sizes, strides: [strides[lead], d, h, w], steps, lead_is_inner }
            };
        let (taps, outputs) = (&weights.layout().shape()[3..], &output.layout().shape()[3..]);
        let patches = [
            side(&input, 1, outputs, windows.map(|axis| axis.stride), rows_order),
            side(&input, 2, taps, windows.map(|axis| axis.dilation), depth_order),
        ];
        let filters = |tensor, lead| side(tensor, lead, &[1; 3], [0; 3], false);
        let whole = |tensor, sides| Self { tensor, sides, pads: [0; 3] };
        [
            Self { tensor: input, sides: patches, pads: windows.map(|axis| axis.pad) },
            whole(weights, [side(&weights, 2, taps, [1; 3], depth_order), filters(&weights, 1)]),
            whole(output, [side(&output, 1, outputs, [1; 3], rows_order), filters(&output, 2)]),
        ]
    }

    /// `[groups, rows, columns]`
    pub fn shape(&self) -> [usize; 3] {
        let [rows, columns] = self.sides.map(|side| side.sizes.iter().product());
        [self.tensor.layout().shape()[0], rows, columns]
    }

    pub fn group_stride(&self) -> isize {
        self.tensor.layout().strides()[0]
    }

    /// Whether threads should go along its rows, and not down its columns.
    pub fn is_row_major(&self) -> bool {
        self.sides[1].coalescing() >= self.sides[0].coalescing()
    }

    /// Whether groups, images or channels lie closer together than positions.
    pub(super) fn is_channels_last(&self) -> bool {
        (0..3).any(|axis| is_inside_planes(&self.tensor, axis))
    }

    pub(super) fn t(self) -> Self {
        Self { sides: [self.sides[1], self.sides[0]], ..self }
    }

    /// A tile where it lies, if it has no padding and cuBLAS can address it there.
    pub fn in_place(&self, tile: &Tile) -> Option<Matrices<'a>> {
        let lengths = &self.tensor.layout().shape()[3..];
        let is_real = |axis: usize| {
            self.pads[axis] <= 0
                && self.reach(axis) + self.pads[axis].unsigned_abs() < lengths[axis]
        };
        if !(0..3).all(is_real) {
            return None;
        }
        let strides = [self.group_stride(), self.sides[0].stride()?, self.sides[1].stride()?];
        let matrix =
            MatLayout::new([tile[1].len(), tile[2].len()], [strides[1], strides[2]]).ok()?;
        let layout = matrix.batched(tile[0].len(), strides[0]).ok()?;
        let start: isize = (0..3).map(|axis| tile[axis].start as isize * strides[axis]).sum();
        blas_order(&layout).and_then(|_| self.tensor.viewed_at(self.corner() + start, layout).ok())
    }

    /// The distance from the first tap of the first window to the last of the last.
    fn reach(&self, axis: usize) -> usize {
        self.sides
            .iter()
            .map(|side| side.sizes[1 + axis].saturating_sub(1) * side.steps[axis])
            .sum()
    }

    fn corner(&self) -> isize {
        let pads = self.pads.iter().zip(&self.tensor.layout().strides()[3..]);
        pads.fold(0, |corner, (pad, stride)| corner.wrapping_sub(pad.wrapping_mul(*stride)))
    }

    /// What a kernel's indices must hold.
    pub(super) fn sizes(&self) -> impl Iterator<Item = usize> {
        let reaches: [_; 3] = from_fn(|axis| self.reach(axis) + self.pads[axis].unsigned_abs());
        let layout = self.tensor.layout();
        [layout.span(), layout.count()].into_iter().chain(self.shape()).chain(reaches)
    }

    pub(super) fn argument(&self) -> UnfoldedArgument {
        UnfoldedArgument {
            address: self.tensor.address(),
            corner: self.corner() as i64,
            group_stride: self.group_stride() as i64,
            sides: self.sides.map(|side| SideArgument {
                sizes: side.sizes.map(Divisor::new),
                strides: side.strides.map(|stride| stride as i64),
                steps: side.steps.map(|step| step as i64),
                lead_is_inner: side.lead_is_inner.into(),
                unused: 0,
            }),
            pads: self.pads.map(|pad| pad as i64),
            lengths: from_fn(|axis| self.tensor.layout().shape()[3 + axis] as i64),
        }
    }
}

/// Whether neighbours along `axis` lie closer together than any along a spatial one.
fn is_inside_planes(tensor: &Tensor<'_>, axis: usize) -> bool {
    let strides = tensor.layout().strides();
    let own = strides[axis].unsigned_abs();
    own != 0 && strides[3..].iter().all(|&stride| stride == 0 || stride.unsigned_abs() > own)
}

#[repr(C)]
struct SideArgument {
    sizes: [Divisor; 4],
    strides: [i64; 4],
    steps: [i64; 3],
    lead_is_inner: u32,
    unused: u32,
}

#[repr(C)]
pub(super) struct UnfoldedArgument {
    address: u64,
    corner: i64,
    group_stride: i64,
    sides: [SideArgument; 2],
    pads: [i64; 3],
    lengths: [i64; 3],
}
