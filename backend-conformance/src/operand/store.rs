//! The allocation behind an operand, with its element type erased.

use std::ops::Range;

use polyblas_backend::exhaustive::DType as Type;
use polyblas_backend::{Binding, Buffer, DType, Memory, Result, VecMut, bf16, f16};

use super::pages::{Fence, Pages};
use crate::bits::Bits;

/// Where an allocation is made.
#[derive(Clone, Copy)]
pub(super) enum Site<'a> {
    Memory(Option<&'a dyn Memory>),
    /// Against an unmapped page. The text is printed if that page is touched.
    Fenced(Fence, &'a str),
}

pub(super) trait Store: Send + Sync {
    fn input(&self, origin: usize) -> Binding<'_>;

    fn output(&mut self, origin: usize) -> Binding<'_>;

    /// Sets element `i` of each region to `pattern[i % pattern.len()]`.
    fn fill(&mut self, regions: &[Range<usize>], pattern: &[u64]) -> Result<()>;

    /// The elements as they are now, downloaded if need be.
    fn contents(&self) -> Result<Box<dyn Contents + '_>>;
}

pub(crate) trait Contents {
    fn bits(&self, offset: usize) -> u64;

    /// The first element of `range` that is not `pattern[i % pattern.len()]`.
    fn first_change(&self, range: Range<usize>, pattern: &[u64]) -> Option<usize>;

    /// The first element of `range` that has these bits.
    fn find(&self, range: Range<usize>, bits: u64) -> Option<usize>;
}

pub(super) fn allocate(dtype: DType, len: usize, site: Site<'_>) -> Result<Box<dyn Store>> {
    fn typed<T: Bits>(len: usize, site: Site<'_>) -> Result<Box<dyn Store>> {
        Ok(Box::new(match site {
            Site::Memory(memory) => Typed::<T>::Buffer(Buffer::zeros(memory, len)?),
            Site::Fenced(fence, message) => Typed::Pages(Pages::new(len, fence, message)?),
        }))
    }
    match dtype.exhaustive() {
        Type::F32 => typed::<f32>(len, site),
        Type::F16 => typed::<f16>(len, site),
        Type::Bf16 => typed::<bf16>(len, site),
        Type::I32 => typed::<i32>(len, site),
        Type::I64 => typed::<i64>(len, site),
        Type::U8 => typed::<u8>(len, site),
        Type::F64 => typed::<f64>(len, site),
    }
}

enum Typed<T> {
    Buffer(Buffer<T>),
    Pages(Pages<T>),
}

impl<T: Bits> Store for Typed<T> {
    fn input(&self, origin: usize) -> Binding<'_> {
        match self {
            Self::Buffer(buffer) => Binding::input(buffer, origin),
            Self::Pages(pages) => Binding::input(pages.as_slice(), origin),
        }
    }

    fn output(&mut self, origin: usize) -> Binding<'_> {
        match self {
            Self::Buffer(buffer) => Binding::output(buffer, origin),
            Self::Pages(pages) => Binding::output(pages.as_mut_slice(), origin),
        }
    }

    fn fill(&mut self, regions: &[Range<usize>], pattern: &[u64]) -> Result<()> {
        let pattern: Vec<T> = pattern.iter().map(|&bits| T::from_raw(bits)).collect();
        for region in regions {
            let mut at = region.start;
            while at < region.end {
                let rest = &pattern[at % pattern.len()..];
                let run = &rest[..rest.len().min(region.end - at)];
                match self {
                    Self::Buffer(buffer) => {
                        VecMut::strided(buffer, at, run.len(), 1)?.upload(run)?
                    }
                    Self::Pages(pages) => {
                        pages.as_mut_slice()[at..][..run.len()].copy_from_slice(run)
                    }
                }
                at += run.len();
            }
        }
        Ok(())
    }

    fn contents(&self) -> Result<Box<dyn Contents + '_>> {
        Ok(Box::new(OnHost(match self {
            Self::Pages(pages) => pages.as_slice().into(),
            Self::Buffer(buffer) => match buffer.as_slice() {
                Some(values) => values.into(),
                None => buffer.to_vec()?.into(),
            },
        })))
    }
}

struct OnHost<'a, T: Bits>(std::borrow::Cow<'a, [T]>);

impl<T: Bits> Contents for OnHost<'_, T> {
    fn bits(&self, offset: usize) -> u64 {
        self.0[offset].to_raw()
    }

    fn first_change(&self, range: Range<usize>, pattern: &[u64]) -> Option<usize> {
        let (before, after) = pattern.split_at(range.start % pattern.len());
        let expected = after.iter().chain(before).cycle();
        let mut pairs = self.0[range.clone()].iter().zip(expected);
        let changed = pairs.position(|(value, &bits)| value.to_raw() != bits)?;
        Some(range.start + changed)
    }

    fn find(&self, range: Range<usize>, bits: u64) -> Option<usize> {
        let mut values = self.0[range.clone()].iter();
        Some(range.start + values.position(|value| value.to_raw() == bits)?)
    }
}
