//! The inner loops of gemm, and a table of them for each vector type.
//!
//! The drivers see only the table, so they are compiled once for each scalar type, not for each instruction set.

mod ahead;
mod combine;
mod dots;
mod pairs;
mod runs;
mod small;
mod tile;

pub(crate) use ahead::{Ahead, CACHE_LINE};
pub(crate) use combine::Combination;
pub(crate) use dots::{DOT_ROWS, Dots};
use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Element, Scalar, bf16, f16};
pub(crate) use runs::{AHEAD_EVERY, Direction, TILE_ROWS, Tiles};
pub(crate) use small::{Small, small};
pub(crate) use tile::GROUP_COLS;

use self::runs::{PACKING, PANEL, PLAIN, UNROLLED, tiles};
use self::tile::{MASKED, WHOLE};
use super::tuning::block_bytes;
use crate::block::{Strided, copy_block};
use crate::simd::Vector;

/// How far ahead, in bytes, a kernel prefetches each of several streams.
pub(crate) const PREFETCH_DISTANCE: usize = 4 * CACHE_LINE;

/// What becomes of a sum: `C = relu(alpha·sum + beta·C + bias)`.
#[derive(Clone, Copy)]
pub(crate) struct Output<S> {
    pub c: Strided<S>,
    pub alpha: S,
    pub beta: S,
    /// A matrix like C, broadcast along one axis. Along a row, its stride is 0 or 1.
    pub bias: Option<Strided<S>>,
    pub relu: bool,
}

impl<S: Scalar> Output<S> {
    /// The output that starts at an element of this one.
    #[inline]
    pub fn from(self, row: usize, col: usize) -> Self {
        Self { c: self.c.from(row, col), bias: self.bias.map(|bias| bias.from(row, col)), ..self }
    }

    #[inline]
    pub fn t(self) -> Self {
        Self { c: self.c.t(), bias: self.bias.map(Strided::t), ..self }
    }

    /// The output for the steps `range` of a sum over `k`: beta applies to the first, and the epilogue to the last.
    #[inline]
    pub fn for_steps(mut self, range: &std::ops::Range<usize>, k: usize) -> Self {
        if range.start > 0 {
            self.beta = S::one();
        }
        if range.end < k {
            (self.bias, self.relu) = (None, false);
        }
        self
    }

    /// # Safety
    /// The element must exist in C and in the bias.
    #[inline(always)]
    unsafe fn write(&self, row: usize, col: usize, sum: S) {
        // SAFETY: the caller's promise.
        unsafe {
            let (c, mut value) = (self.c.at(row, col), self.alpha * sum);
            if !self.beta.is_zero() {
                value += self.beta * *c;
            }
            if let Some(bias) = self.bias {
                value += *bias.at(row, col);
            }
            *c = if self.relu && value < S::zero() { S::zero() } else { value };
        }
    }
}

type TileKernel<S> = unsafe fn(&Tiles<S>, &mut Ahead);
type CopyKernel<From, To> = unsafe fn(&Strided<From>, &Strided<To>, usize, usize);

/// The kernels for tiles of one height.
struct TileKernels<S> {
    /// For whole tiles, where A has dense rows.
    unrolled: TileKernel<S>,
    /// For those whose B is a dense panel.
    panel: TileKernel<S>,
    /// For any tile, by the number of vectors, less one.
    plain: [TileKernel<S>; 4],
}

/// The kernels that read or write one stored type.
pub(crate) struct TypedKernels<S> {
    pub load: CopyKernel<u8, S>,
    pub store: CopyKernel<S, u8>,
    /// By the number of rows, less one.
    pub dots: [unsafe fn(&Dots<S>); DOT_ROWS],
    pub combine: unsafe fn(&Combination<S>),
}

/// Every kernel for one vector type. Calling one needs the CPU to have it.
pub(crate) struct Kernels<S> {
    pub lanes: usize,
    /// The columns of a whole tile.
    pub tile_cols: usize,
    pub block_bytes: usize,
    pub small: unsafe fn(&Small<S>),
    /// It also takes the number of rows.
    pub pairs: unsafe fn(&Dots<S>, usize),
    /// Computes whole tiles across [`TILE_ROWS`] dense rows of A, and packs their B into the run's `panel`.
    pub packing_tiles: TileKernel<S>,
    tiles: [TileKernels<S>; TILE_ROWS],
    /// For one or two rows, where whole tiles have two vectors: too few sums to keep the multipliers busy.
    double_tiles: Option<[TileKernel<S>; 2]>,
    /// For `S`, `f16` and `bf16`.
    typed: [TypedKernels<S>; 3],
}

const fn tile_vectors<V: Vector>() -> usize {
    if V::REGISTERS >= 32 { 4 } else { 2 }
}

impl<S: Scalar> TileKernels<S> {
    const fn new<V: Vector<Scalar = S>, const ROWS: usize>() -> Self {
        let (one, two) = (tiles::<V, ROWS, 1, MASKED, PLAIN>, tiles::<V, ROWS, 2, MASKED, PLAIN>);
        if const { tile_vectors::<V>() == 2 } {
            Self {
                unrolled: tiles::<V, ROWS, 2, WHOLE, UNROLLED>,
                panel: tiles::<V, ROWS, 2, WHOLE, PANEL>,
                plain: [one, two, two, two],
            }
        } else {
            let (three, four) =
                (tiles::<V, ROWS, 3, MASKED, PLAIN>, tiles::<V, ROWS, 4, MASKED, PLAIN>);
            Self {
                unrolled: tiles::<V, ROWS, 4, WHOLE, UNROLLED>,
                panel: tiles::<V, ROWS, 4, WHOLE, PANEL>,
                plain: [one, two, three, four],
            }
        }
    }
}

impl<S: Scalar> TypedKernels<S> {
    const fn new<V: Vector<Scalar = S>, E: Element>() -> Self {
        use combine::combine;
        use dots::dots;
        Self {
            // SAFETY: the caller's promise, as for `copy_block`, with the untyped side holding `E`.
            load: |from, to, rows, cols| unsafe {
                copy_block::<V, E, S>(&from.cast(), to, rows, cols)
            },
            // SAFETY: as above.
            store: |from, to, rows, cols| unsafe {
                copy_block::<V, S, E>(from, &to.cast(), rows, cols)
            },
            dots: [dots::<V, E, 1, 6>, dots::<V, E, 2, 6>, dots::<V, E, 3, 3>, dots::<V, E, 4, 3>],
            combine: combine::<V, E>,
        }
    }
}

impl<S: Scalar> Kernels<S> {
    pub const fn new<V: Vector<Scalar = S>>() -> Self {
        let packing_tiles = if const { tile_vectors::<V>() == 2 } {
            tiles::<V, TILE_ROWS, 2, WHOLE, PACKING>
        } else {
            tiles::<V, TILE_ROWS, 4, WHOLE, PACKING>
        };
        let double_tiles: Option<[TileKernel<S>; 2]> = if const { tile_vectors::<V>() == 2 } {
            Some([tiles::<V, 1, 4, WHOLE, UNROLLED>, tiles::<V, 2, 4, WHOLE, UNROLLED>])
        } else {
            None
        };
        let tiles = [
            TileKernels::new::<V, 1>(),
            TileKernels::new::<V, 2>(),
            TileKernels::new::<V, 3>(),
            TileKernels::new::<V, 4>(),
            TileKernels::new::<V, 5>(),
            TileKernels::new::<V, 6>(),
        ];
        let typed = if const { matches!(S::FLOAT, Float::F32) } {
            [
                TypedKernels::new::<V, S>(),
                TypedKernels::new::<V, f16>(),
                TypedKernels::new::<V, bf16>(),
            ]
        } else {
            // An f64 product has no halves.
            [const { TypedKernels::new::<V, S>() }; 3]
        };
        let tile_cols = tile_vectors::<V>() * V::LANES;
        Self {
            lanes: V::LANES,
            tile_cols,
            block_bytes: block_bytes(size_of::<V>()),
            small: small::<V>,
            pairs: pairs::pairs::<V>,
            packing_tiles,
            tiles,
            double_tiles,
            typed,
        }
    }

    #[inline]
    pub fn typed(&self, float: Float) -> &TypedKernels<S> {
        match float {
            Float::F32 | Float::F64 => &self.typed[0],
            Float::F16 => &self.typed[1],
            Float::Bf16 => &self.typed[2],
        }
    }

    /// Computes as many pairs of whole tiles of a run as there is a kernel for, and returns how many tiles that is.
    ///
    /// # Safety
    /// As for [`Self::run_tiles`].
    #[inline]
    pub unsafe fn run_pairs(&self, rows: usize, run: &Tiles<S>, ahead: &mut Ahead) -> usize {
        let (Some(kernels), ..=2, Direction::Across(step), 1) =
            (&self.double_tiles, rows, run.direction, run.a.col_stride)
        else {
            return 0;
        };
        // The second tile must be the next group of columns, or the rest of the first's.
        if self.tile_cols != GROUP_COLS && step != self.tile_cols as isize {
            return 0;
        }
        let (count, direction) = (run.count / 2, Direction::Across(2 * step));
        // SAFETY: the caller's promise.
        unsafe {
            kernels[rows - 1](&Tiles { count, direction, group_stride: step, ..*run }, ahead)
        };
        2 * count
    }

    /// Computes a run of tiles, each of `rows` rows (1 to [`TILE_ROWS`]) and 1 to `tile_cols` columns.
    ///
    /// # Safety
    /// The operands must be valid for all the tiles.
    #[inline]
    pub unsafe fn run_tiles(&self, rows: usize, run: &Tiles<S>, ahead: &mut Ahead) {
        let kernels = &self.tiles[rows - 1];
        let is_panel =
            run.b.row_stride == self.tile_cols as isize && run.group_stride == GROUP_COLS as isize;
        let kernel = match (run.cols == self.tile_cols, run.a.col_stride) {
            (true, 1) if is_panel => kernels.panel,
            (true, 1) => kernels.unrolled,
            _ => kernels.plain[(run.cols - 1) >> self.lanes.trailing_zeros()],
        };
        // SAFETY: the caller's promise.
        unsafe { kernel(run, ahead) }
    }
}
