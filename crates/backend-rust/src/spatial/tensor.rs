//! Operands whose type is a value, so that the drivers are compiled once, and their copies in scratch.

use polyblas_backend::exhaustive::DType;
use polyblas_backend::{Element, Layout, Result, TensorLayout, VecLayout, bf16, f16};

use super::region::{C, P, Point, Region, W, volume};
use crate::scratch::Scratch;

/// The bytes that a kernel may touch past a tensor in scratch: the widest vector of `i64`, in whole cache lines.
const MARGIN: usize = 128;

#[inline]
pub(crate) const fn size_of_type(dtype: DType) -> usize {
    match dtype {
        DType::U8 => 1,
        DType::F16 | DType::Bf16 => 2,
        DType::F32 | DType::I32 => 4,
        DType::F64 | DType::I64 => 8,
    }
}

/// The address of a tensor. A copy of a region in scratch keeps the coordinates of the whole, so its origin need not
/// exist, and all arithmetic on addresses wraps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tensor {
    pub origin: *mut u8,
    /// In elements.
    pub strides: [isize; 5],
    pub dtype: DType,
    /// The addresses where its memory starts and ends, for debug builds to assert on.
    pub extent: (usize, usize),
}

// SAFETY: it only carries an address; each use of one is `unsafe`, and tiles write disjoint elements.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// An operand of images and channels whose first element is at `origin`, with the images along `P`.
    pub fn of_images(layout: &TensorLayout, dtype: DType, origin: *mut u8) -> Self {
        let full = layout.ncdhw();
        Self::of_operand(layout, [0, 2, 3, 4, 1].map(|axis| full.strides()[axis]), dtype, origin)
    }

    /// The same for one value of each channel.
    pub fn of_channels(layout: &VecLayout, dtype: DType, origin: *mut u8) -> Self {
        Self::of_operand(layout, [0, 0, 0, 0, layout.stride()], dtype, origin)
    }

    fn of_operand(
        layout: &impl Layout,
        strides: [isize; 5],
        dtype: DType,
        origin: *mut u8,
    ) -> Self {
        let bytes = |len: usize| {
            if cfg!(debug_assertions) { len.wrapping_mul(size_of_type(dtype)) } else { 0 }
        };
        let start = origin.addr().wrapping_sub(bytes(layout.origin()));
        Self { origin, strides, dtype, extent: (start, start.wrapping_add(bytes(layout.span()))) }
    }

    /// Memory that has no shape yet.
    pub fn of_bytes(origin: *mut u8, bytes: usize, dtype: DType) -> Self {
        Self {
            origin,
            strides: [0, 0, 0, 0, 1],
            dtype,
            extent: (origin.addr(), origin.addr() + bytes),
        }
    }

    /// The same memory, seen from this offset.
    #[inline]
    pub fn shifted(&self, offset: isize) -> Self {
        Self { origin: self.address(offset), ..*self }
    }

    #[inline]
    pub fn offset(&self, at: Point) -> isize {
        (0..5).fold(0, |offset, axis| offset.wrapping_add(self.step(axis, at[axis])))
    }

    /// The offset of so many steps along an axis.
    #[inline]
    pub fn step(&self, axis: usize, steps: usize) -> isize {
        self.strides[axis].wrapping_mul(steps as isize)
    }

    #[inline]
    pub fn address(&self, offset: isize) -> *mut u8 {
        self.origin.wrapping_offset(offset.wrapping_mul(size_of_type(self.dtype) as isize))
    }

    #[inline]
    pub fn at(&self, at: Point) -> *mut u8 {
        self.address(self.offset(at))
    }

    /// The address from which a kernel takes `len` elements, in nested loops of these counts and steps. A debug build
    /// asserts that all of them lie in the tensor's memory.
    #[inline]
    pub fn block(&self, offset: isize, loops: &[(usize, isize)], len: usize) -> *mut u8 {
        if cfg!(debug_assertions) && len > 0 && loops.iter().all(|&(count, _)| count > 0) {
            let (mut low, mut high) = (offset, offset.wrapping_add_unsigned(len));
            for &(count, step) in loops {
                let distance = (count as isize - 1) * step;
                (low, high) =
                    (low.wrapping_add(distance.min(0)), high.wrapping_add(distance.max(0)));
            }
            let (low, high) = (self.address(low).addr(), self.address(high).addr());
            assert!(
                self.extent.0 <= low && high <= self.extent.1,
                "{loops:?} × {len} leave {self:?}"
            );
        }
        self.address(offset)
    }

    /// The same memory, in which `start` has the given offset from the first element of the extent.
    pub fn laid_out(mut self, strides: [isize; 5], start: Point, offset: usize) -> Self {
        (self.origin, self.strides) = (self.origin.with_addr(self.extent.0), strides);
        Self { origin: self.address((offset as isize).wrapping_sub(self.offset(start))), ..self }
    }

    /// Whether the axes from `outermost` inwards of a box of this size are one run of memory.
    #[inline]
    pub fn is_dense(&self, outermost: usize, size: Point) -> bool {
        let (mut len, mut is_dense) = (1usize, true);
        for axis in (outermost..=C).rev() {
            is_dense &= size[axis] == 1 || self.strides[axis] as usize == len;
            len = len.saturating_mul(size[axis]);
        }
        is_dense
    }

    /// Whether a box of this size has the same offsets in both.
    pub fn is_like(&self, other: &Self, size: Point) -> bool {
        (P..=C).all(|axis| size[axis] == 1 || self.strides[axis] == other.strides[axis])
    }

    /// Whether one step along `outer` is `len` steps along `inner`.
    pub fn continues(&self, outer: usize, inner: usize, len: usize) -> bool {
        self.strides[inner].checked_mul(len as isize) == Some(self.strides[outer])
    }

    /// An element as a number. Indices of 2⁵³ and more are rounded.
    ///
    /// # Safety
    /// The element must be readable.
    pub unsafe fn get(&self, at: Point) -> f64 {
        let from = self.block(self.offset(at), &[], 1);
        // SAFETY: each cast is to the tensor's type.
        unsafe {
            match self.dtype {
                DType::F16 => (*from.cast::<f16>()).to_f64(),
                DType::Bf16 => (*from.cast::<bf16>()).to_f64(),
                DType::F32 => (*from.cast::<f32>()).into(),
                DType::F64 => *from.cast(),
                DType::I32 => (*from.cast::<i32>()).into(),
                DType::I64 => *from.cast::<i64>() as f64,
                DType::U8 => (*from).into(),
            }
        }
    }

    /// # Safety
    /// The element must be writable, and an integer that holds the index.
    pub unsafe fn set_index(&self, at: Point, index: i64) {
        let to = self.block(self.offset(at), &[], 1);
        // SAFETY: each cast is to the tensor's type.
        unsafe {
            if self.dtype == DType::I64 { *to.cast() = index } else { *to.cast() = index as i32 }
        }
    }

    /// Sets `len` elements from this offset on.
    ///
    /// # Safety
    /// They must be writable.
    #[inline]
    pub unsafe fn fill(&self, offset: isize, len: usize, value: f64) {
        unsafe fn fill<E: Copy>(to: *mut u8, len: usize, value: E) {
            // SAFETY: the caller may write so many elements of this type, and operands are initialised.
            unsafe { std::slice::from_raw_parts_mut(to.cast(), len).fill(value) }
        }
        let to = self.block(offset, &[], len);
        // SAFETY: each value has the tensor's type.
        unsafe {
            match self.dtype {
                DType::F16 => fill(to, len, f16::narrow(value as f32)),
                DType::Bf16 => fill(to, len, bf16::narrow(value as f32)),
                DType::F32 => fill(to, len, value as f32),
                DType::F64 => fill(to, len, value),
                DType::I32 => fill(to, len, value as i32),
                DType::I64 => fill(to, len, value as i64),
                DType::U8 => fill(to, len, value as u8),
            }
        }
    }
}

/// Scratch for some tensors, which are valid while it lives.
pub(crate) struct Stage {
    _scratch: Scratch<u8>,
}

impl Stage {
    /// So many elements of each type, each part with a margin, and aligned to a cache line.
    pub fn new<const N: usize>(parts: [(DType, usize); N]) -> Result<(Self, [Tensor; N])> {
        let bytes = |(dtype, len)| usize::next_multiple_of(len * size_of_type(dtype), 64) + MARGIN;
        let mut scratch = Scratch::<u8>::new(parts.iter().map(|&part| bytes(part)).sum())?;
        let mut next = scratch.as_mut_ptr();
        let mut tensors = [Tensor::of_bytes(next, 0, DType::I32); N];
        for (tensor, part) in tensors.iter_mut().zip(parts) {
            (*tensor, next) =
                (Tensor::of_bytes(next, bytes(part), part.0), next.wrapping_add(bytes(part)));
        }
        Ok((Self { _scratch: scratch }, tensors))
    }

    /// The part for a [table](Tensor::table).
    pub fn table<T>(len: usize) -> (DType, usize) {
        (DType::I64, (len * size_of::<T>()).div_ceil(size_of::<i64>()))
    }
}

impl Tensor {
    /// This part of a [`Stage`], as a dense copy of a region.
    pub fn holding(self, region: &Region) -> Self {
        self.pitched(region, region.size[C])
    }

    /// The same, with pixels that are `pitch` elements apart.
    pub fn pitched(self, region: &Region, pitch: usize) -> Self {
        let size = region.with(C, 0..pitch).size;
        debug_assert!(volume(size) * size_of_type(self.dtype) <= self.extent.1 - self.extent.0);
        let mut strides = [1isize; 5];
        for axis in (P..=W).rev() {
            strides[axis] = strides[axis + 1].wrapping_mul(size[axis + 1] as isize);
        }
        self.laid_out(strides, region.start, 0)
    }

    /// The first `len` entries of this part of a [`Stage`].
    ///
    /// # Safety
    /// Any bits must be a `T`. While the table is used, the stage must live and nothing else write it.
    pub unsafe fn table<'a, T>(&self, len: usize) -> &'a mut [T] {
        assert!(len * size_of::<T>() <= self.extent.1 - self.extent.0);
        // SAFETY: it fits, and scratch is aligned and initialised.
        unsafe { std::slice::from_raw_parts_mut(self.origin.with_addr(self.extent.0).cast(), len) }
    }
}
