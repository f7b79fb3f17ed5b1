//! The one product that every pass of a convolution is, and how it runs in bounded scratch.

use std::ops::Range;

use polyblas_backend::{DType, MatLayout, Result, TensorLayout};

use crate::gemm::factor_type;
use crate::kernels::{Epilogue, Tile, Unfolded, Windows};
use crate::runtime::{Matrices, Product, Session, Tensor};

/// A patch that meets this few filters costs more to store than to multiply.
const MOST_DIRECT_FILTERS: usize = 4;

/// An image with fewer outputs is too thin to be a matrix of its own.
const FEWEST_OUTPUTS_APART: usize = 128;

/// Tiles are cut at multiples of this, which keeps them aligned for the tensor cores.
const ALIGNMENT: usize = 8;

/// `output[g, n, f, o] = Σ input[g, n, c, o·stride + t·dilation − pad] · weights[g, f, c, t]` over c and t, where o and
/// t have three axes each, and the input is 0 past its ends.
#[derive(Clone, Copy)]
pub(crate) struct Correlation<'a> {
    pub input: Tensor<'a>,
    pub weights: Tensor<'a>,
    pub output: Tensor<'a>,
    pub windows: [Windows; 3],
    /// Its bias is by group, output and filter.
    pub epilogue: Epilogue<'a>,
    /// The type of the sums.
    pub scalar: DType,
}

impl<'a> Correlation<'a> {
    pub fn run(&self, gpu: &mut Session<'a>) -> Result<()> {
        let operands = self.unfolded();
        let [_, depth, filters] = operands[1].shape();
        let queue = |gpu: &mut Session<'a>| match depth == 0 || filters <= MOST_DIRECT_FILTERS {
            true => gpu.direct_product(operands, self.scalar, self.epilogue),
            false => self.image_by_image()?.unwrap_or(*self).multiply_tiles(gpu),
        };
        // SAFETY: neither way keeps a region of its scratch.
        unsafe { gpu.step(queue) }
    }

    fn unfolded(&self) -> [Unfolded<'a>; 3] {
        Unfolded::product([self.input, self.weights, self.output], self.windows)
    }

    /// The same with a group for each image, if only then its input is a matrix: 1×1 filters on channels first.
    fn image_by_image(&self) -> Result<Option<Self>> {
        let is_in_place = |correlation: &Self| {
            let [patches, ..] = correlation.unfolded();
            patches.in_place(&patches.shape().map(|len| 0..len)).is_some()
        };
        let (shape, weights) = (self.output.layout().shape(), self.weights.layout());
        let (images, outputs) = (shape[1], shape[3..].iter().product::<usize>());
        if shape[0] > 1 || outputs < FEWEST_OUTPUTS_APART || is_in_place(self) {
            return Ok(None);
        }
        let repeated =
            TensorLayout::new(&[&[images], &weights.shape()[1..]].concat(), weights.strides());
        let Ok(repeated) = repeated else { return Ok(None) };
        let apart = Self {
            input: self.input.with_axes_swapped(0, 1)?,
            weights: self.weights.viewed_as(repeated)?,
            output: self.output.with_axes_swapped(0, 1)?,
            ..*self
        };
        Ok(is_in_place(&apart).then_some(apart))
    }

    fn multiply_tiles(&self, gpu: &mut Session<'a>) -> Result<()> {
        let [patches, weights, output] = self.unfolded();
        let ([groups, rows, depth], [.., filters]) = (patches.shape(), weights.shape());
        let (lengths, most) =
            ([groups, rows, depth, filters], gpu.most_scratch_elements(self.scalar));
        let tile = largest_tile(lengths, weights.group_stride() == 0, most);
        let pieces = |axis: usize| {
            let (len, step) = (lengths[axis], tile[axis]);
            (0..len).step_by(step).map(move |start| start..len.min(start + step))
        };

        let dtype = factor_type(gpu, self.input.float()?, self.scalar);
        let mut patches = Staged::new(patches, dtype, [tile[0], tile[1], tile[2]]);
        let mut weights = Staged::new(weights, dtype, [tile[0], tile[2], tile[3]]);
        let mut sums = Staged::new(output, self.scalar, [tile[0], tile[1], tile[3]]);
        // cuBLAS rounds to the type of its C at each call.
        let rounds_once = [self.scalar, if tile[2] == depth { dtype } else { self.scalar }]
            .contains(&self.output.dtype());
        let may_skip_scatter = rounds_once && self.epilogue.is_only_beta();

        let mut multiply = |[groups, rows, filters]: &Tile| {
            let target = [groups.clone(), rows.clone(), filters.clone()];
            let in_place = output.in_place(&target).filter(|_| may_skip_scatter);
            let (c, mut beta) = match in_place {
                Some(c) => (c, self.epilogue.beta),
                None => (sums.scratch_for(gpu, &target)?, 0.0),
            };
            for depth in pieces(2) {
                let a = patches.read(gpu, [groups.clone(), rows.clone(), depth.clone()])?;
                let b = weights.read(gpu, [groups.clone(), depth, filters.clone()])?;
                gpu.cublas_gemm(Product { alpha: 1.0, a, b, beta, c, tf32: false })?;
                beta = 1.0;
            }
            match in_place {
                Some(_) => Ok(()),
                None => gpu.scatter_tile(c, self.epilogue.of_tile(&target)?, output, &target),
            }
        };
        for groups in pieces(0) {
            for rows in pieces(1) {
                for filters in pieces(3) {
                    multiply(&[groups.clone(), rows.clone(), filters])?;
                }
            }
        }
        Ok(())
    }
}

/// Cuts `[groups, rows, depth, filters]` until no operand has over `most` elements, which must be 8³ or more. Halving
/// an operand's longest axis leaves the tile as near to a cube as it can be.
fn largest_tile(mut tile: [usize; 4], groups_share_weights: bool, most: usize) -> [usize; 4] {
    let weights: &[usize] = if groups_share_weights { &[2, 3] } else { &[0, 2, 3] };
    for axes in [&[0, 1, 2], &[0, 1, 3], weights] {
        while axes.iter().fold(1, |count, &axis| tile[axis].saturating_mul(count)) > most {
            let longest = axes.iter().copied().max_by_key(|&axis| tile[axis]).unwrap_or_default();
            tile[longest] = tile[longest].div_ceil(2).next_multiple_of(ALIGNMENT);
        }
    }
    tile
}

/// An operand, and the scratch that stands in for a tile of it where cuBLAS cannot address that.
struct Staged<'a> {
    operand: Unfolded<'a>,
    dtype: DType,
    largest: [usize; 3],
    scratch: Option<Matrices<'a>>,
    gathered: Option<Tile>,
}

impl<'a> Staged<'a> {
    fn new(operand: Unfolded<'a>, dtype: DType, mut largest: [usize; 3]) -> Self {
        if operand.group_stride() == 0 {
            largest[0] = 1;
        }
        Self { operand, dtype, largest, scratch: None, gathered: None }
    }

    fn scratch_for(&mut self, gpu: &mut Session<'a>, tile: &Tile) -> Result<Matrices<'a>> {
        let dense = |[groups, rows, columns]: [usize; 3]| {
            let matrix = match self.operand.is_row_major() {
                true => MatLayout::row_major(rows, columns),
                false => MatLayout::col_major(rows, columns),
            };
            matrix?.batched(groups, (rows * columns) as isize)
        };
        let scratch = match self.scratch {
            Some(scratch) => scratch,
            None => *self.scratch.insert(gpu.scratch(self.dtype, dense(self.largest)?)?),
        };
        scratch.viewed_as(dense(tile.each_ref().map(Range::len))?)
    }

    fn read(&mut self, gpu: &mut Session<'a>, mut tile: Tile) -> Result<Matrices<'a>> {
        if self.operand.group_stride() == 0 {
            tile[0] = 0..1;
        }
        if let Some(there) =
            self.operand.in_place(&tile).filter(|there| there.dtype() == self.dtype)
        {
            return Ok(there);
        }
        let copy = self.scratch_for(gpu, &tile)?;
        if self.gathered.as_ref() != Some(&tile) {
            gpu.gather_tile(self.operand, &tile, copy)?;
            self.gathered = Some(tile);
        }
        Ok(copy)
    }
}
