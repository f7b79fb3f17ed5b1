//! The kernels, each of which computes one tile of a pass.
//!
//! All but [`scalar`] need operands of the vector's own type that are contiguous along its lanes, and no empty window
//! in a max. Otherwise their conditions are those of [`Pass`].

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

mod channels;
mod columns;
pub(super) mod descend;
mod pairs;
pub(super) mod repeat;
pub(super) mod rolling;
pub(super) mod scalar;
pub(super) mod separable;
mod strip;
mod taps;
pub(super) mod wide;

use num_traits::{Float, Zero};
use polyblas_backend::{DType, Result, Scalar, Value};

use super::pass::Pass;
use super::route;
use super::scatter::Adder;
use super::tensor::{Tensor, copy};
use super::tiles::{Point, Region};
use crate::simd::lanes::{PoolVector, lane_as_index};

pub(super) type TileKernel = unsafe fn(&Pass, &Region) -> Result<()>;

/// All that is compiled for one vector type.
#[derive(Clone, Copy)]
pub(super) struct Kernels {
    pub scalar: DType,
    pub lanes: usize,
    pub copy: unsafe fn(&Tensor, &Tensor, &Region),
    pub channels: TileKernel,
    pub rolling: TileKernel,
    pub columns: TileKernel,
    pub descend: TileKernel,
    pub separable: TileKernel,
    pub wide: TileKernel,
    pub taps: TileKernel,
    pub repeat: TileKernel,
    pub route: unsafe fn(&Adder<'_>, &Region, bool),
}

impl Kernels {
    pub fn of<V: PoolVector>() -> &'static Self {
        &const {
            Self {
                scalar: V::Scalar::DTYPE,
                lanes: V::LANES,
                copy: copy::<V>,
                channels: reduce::<V, channels::Channels>,
                rolling: rolling::reduce::<V>,
                columns: reduce::<V, columns::Columns>,
                descend: reduce::<V, descend::Descend>,
                separable: separable::reduce::<V>,
                wide: reduce::<V, wide::Wide>,
                taps: taps::reduce::<V>,
                repeat: repeat::spread::<V>,
                route: route::add::<V>,
            }
        }
    }
}

/// What a kernel computes: a const parameter.
type Reduction = u8;
const SUM: Reduction = 0;
/// A max that may lose NaN.
const MAX: Reduction = 1;
/// A max by all the rules, with its index.
const ARGMAX: Reduction = 2;

/// A way of laying vectors over the windows.
trait Walk {
    /// Computes a tile. For `MAX`, returns whether it may have lost a NaN.
    unsafe fn run<V: PoolVector, const R: Reduction>(pass: &Pass, tile: &Region) -> bool;
}

unsafe fn reduce<V: PoolVector, Kernel: Walk>(pass: &Pass, tile: &Region) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if !pass.is_max {
            Kernel::run::<V, SUM>(pass, tile);
        } else if pass.indices.is_some() || Kernel::run::<V, MAX>(pass, tile) {
            Kernel::run::<V, ARGMAX>(pass, tile);
        }
    }
    Ok(())
}

/// Some taps of a vector of windows, reduced. Only `ARGMAX` uses the index, and the compiler drops it elsewhere.
#[derive(Clone, Copy)]
struct Partial<V, const R: Reduction> {
    value: V,
    index: V,
}

impl<V: PoolVector, const R: Reduction> Partial<V, R> {
    /// The value of padding, which changes no result.
    #[inline(always)]
    unsafe fn padding() -> V {
        // SAFETY: the caller has the instruction set.
        unsafe { V::splat(if R == SUM { V::Scalar::zero() } else { V::Scalar::neg_infinity() }) }
    }

    /// Takes in taps that come later in row-major order, so that ties go to the first.
    #[inline(always)]
    fn then(self, later: Self) -> Self {
        let [value, index] = match R {
            SUM => [self.value.add(later.value), self.index],
            MAX => [later.value.max(self.value), self.index],
            _ => V::argmax([self.value, self.index], [later.value, later.index]),
        };
        Self { value, index }
    }

    /// Takes in taps that may come earlier or later. For `ARGMAX` none may be NaN.
    #[inline(always)]
    fn with(self, other: Self) -> Self {
        if R != ARGMAX {
            return self.then(other);
        }
        let [value, index] = V::first_largest([self.value, self.index], [other.value, other.index]);
        Self { value, index }
    }

    /// Takes in a row. Entry `i` of `recent` has reduced the last `i + 1` rows.
    #[inline(always)]
    fn roll<const K: usize>(recent: &mut [Self; K], row: Self) {
        for age in 1..K {
            recent[K - age] = recent[K - age - 1].then(row);
        }
        recent[0] = row;
    }

    #[inline(always)]
    fn reorder(self) -> Self {
        Self { value: self.value.reorder(), index: self.index.reorder() }
    }
}

/// Partial results in memory. Only `ARGMAX` uses the indices.
#[derive(Clone, Copy)]
struct Buffer<S> {
    values: *mut S,
    indices: *mut S,
}

impl<S: Scalar> Buffer<S> {
    #[inline(always)]
    unsafe fn load<V: PoolVector<Scalar = S>, const R: Reduction>(
        self,
        at: usize,
    ) -> Partial<V, R> {
        // SAFETY: the caller's promise.
        unsafe {
            let value = V::load(self.values.add(at));
            Partial {
                value,
                index: if R == ARGMAX { V::load(self.indices.add(at)) } else { value },
            }
        }
    }

    #[inline(always)]
    unsafe fn store<V: PoolVector<Scalar = S>, const R: Reduction>(
        self,
        at: usize,
        partial: Partial<V, R>,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            partial.value.store(self.values.add(at));
            if R == ARGMAX {
                partial.index.store(self.indices.add(at));
            }
        }
    }
}

/// Watches for NaN by summing inputs, on adders that a max leaves idle. Opposite infinities are a false alarm, which
/// costs only time.
#[derive(Clone, Copy)]
struct NanWatch<V, const R: Reduction>(V);

impl<V: PoolVector, const R: Reduction> NanWatch<V, R> {
    #[inline(always)]
    unsafe fn new() -> Self {
        // SAFETY: the caller has the instruction set.
        Self(unsafe { V::zero() })
    }

    #[inline(always)]
    fn see(&mut self, inputs: V) {
        if R == MAX {
            self.0 = self.0.add(inputs);
        }
    }

    #[inline(always)]
    fn is_alarmed(self) -> bool {
        R == MAX && self.0.sum().is_nan()
    }
}

/// Where results go: an element of y, and its index.
#[derive(Clone, Copy)]
struct Output<V: PoolVector> {
    y: *mut V::Scalar,
    index: *mut u8,
    /// In bytes; 0 if no indices are wanted.
    index_size: usize,
}

/// The distance between two [`Output`]s.
#[derive(Clone, Copy)]
struct OutputStep {
    y: isize,
    index_bytes: isize,
}

impl OutputStep {
    #[inline(always)]
    fn times(self, count: usize) -> Self {
        let [y, index_bytes] =
            [self.y.wrapping_mul(count as isize), self.index_bytes.wrapping_mul(count as isize)];
        Self { y, index_bytes }
    }

    #[inline(always)]
    fn along(pass: &Pass, axis: usize) -> Self {
        let index_bytes = match &pass.indices {
            Some(indices) => indices.strides[axis] * indices.dtype.size() as isize,
            None => 0,
        };
        Self { y: pass.y.strides[axis], index_bytes }
    }
}

impl<V: PoolVector> Output<V> {
    #[inline(always)]
    fn at(pass: &Pass, at: Point) -> Self {
        let (index, index_size) = match &pass.indices {
            Some(indices) => (indices.address(at), indices.dtype.size()),
            None => (std::ptr::null_mut(), 0),
        };
        Self { y: pass.y.at(at), index, index_size }
    }

    #[inline(always)]
    fn advance(&mut self, step: OutputStep) {
        (self.y, self.index) =
            (self.y.wrapping_offset(step.y), self.index.wrapping_offset(step.index_bytes));
    }

    /// Writes the first `len` lanes, starting `offset` elements on. A sum is multiplied by `scale`.
    #[inline(always)]
    unsafe fn put<const R: Reduction>(
        self,
        offset: usize,
        result: Partial<V, R>,
        scale: V,
        len: usize,
    ) {
        let value = if R == SUM { result.value.mul(scale) } else { result.value };
        let index = self.index.wrapping_add(offset * self.index_size);
        // SAFETY: the caller may write these lanes of y, and of the indices if there are any.
        unsafe {
            if len == V::LANES {
                value.store(self.y.add(offset));
            } else {
                value.store_tail(self.y.add(offset), V::tail(len));
            }
            if R != ARGMAX || self.index_size == 0 {
                return;
            }
            if len == V::LANES && self.index_size == size_of::<V::Scalar>() {
                result.index.store(index.cast());
            } else if len == V::LANES && self.index_size == size_of::<i64>() {
                result.index.store_long_indices(index.cast());
            } else {
                put_indices(&result.index.lanes()[..len], index, self.index_size);
            }
        }
    }
}

#[inline(never)]
unsafe fn put_indices<S: Scalar>(lanes: &[S], to: *mut u8, index_size: usize) {
    for (offset, &lane) in lanes.iter().enumerate() {
        // SAFETY: the caller may write so many indices of this size.
        unsafe {
            match index_size {
                4 => *to.cast::<i32>().add(offset) = lane_as_index(lane) as i32,
                _ => *to.cast::<i64>().add(offset) = lane_as_index(lane) as i64,
            }
        }
    }
}

/// How addresses and indices change from one tap to the next, along each spatial axis.
#[derive(Clone, Copy)]
struct TapSteps {
    x: [isize; 3],
    index: [usize; 3],
}

impl TapSteps {
    #[inline(never)]
    fn of(pass: &Pass) -> Self {
        let (steps, index) = (pass.axes.map(|axis| axis.step()), pass.index_strides());
        Self {
            x: std::array::from_fn(|axis| {
                pass.x.strides[2 + axis].wrapping_mul(steps[axis] as isize)
            }),
            index: std::array::from_fn(|axis| index[axis].wrapping_mul(steps[axis])),
        }
    }

    /// From a window's first tap to the first of one of its rows.
    #[inline(always)]
    fn to_row(self, depth: usize, row: usize) -> (isize, usize) {
        (
            depth as isize * self.x[0] + row as isize * self.x[1],
            depth.wrapping_mul(self.index[0]).wrapping_add(row.wrapping_mul(self.index[1])),
        )
    }
}

/// The rows that one row of outputs reduces.
#[derive(Clone, Copy)]
struct RowTaps<S> {
    /// Column 0 of the first.
    x: *const S,
    index: usize,
    /// Along depth and height.
    counts: [usize; 2],
    divisor: f64,
}

impl<S> RowTaps<S> {
    #[inline(never)]
    fn of(pass: &Pass, [n, c, d, h, _]: Point) -> Self {
        let (depth, height, index) =
            (pass.axes[0].span(d), pass.axes[1].span(h), pass.index_strides());
        Self {
            x: pass.x.at([n, c, depth.first, height.first, 0]),
            index: depth
                .first
                .wrapping_mul(index[0])
                .wrapping_add(height.first.wrapping_mul(index[1])),
            counts: [depth.count, height.count],
            divisor: depth.divisor as f64 * height.divisor as f64,
        }
    }
}
