//! How a kernel reaches the elements of a view.

use std::any::Any;
use std::ops::{Index, IndexMut};

use super::{View, ViewMut};
use crate::error::invalid;
use crate::memory::Home;
use crate::{Allocation, Layout, MatLayout, Result, TensorLayout, VecLayout};

/// An input that is known to be on the host.
///
/// Index it by `i` (vectors), `[row, col]` or `[batch, row, col]` (matrices), or an array as long as the rank
/// (tensors). As with a slice, an index out of range panics.
#[derive(Debug)]
pub struct HostRef<'a, T, L: Layout>(View<'a, T, L>);

/// An output that is known to be on the host. It is indexed like a [`HostRef`].
#[derive(Debug)]
pub struct HostMut<'a, T, L: Layout>(ViewMut<'a, T, L>);

/// Where the first element of a view lies on a device.
#[derive(Debug)]
#[non_exhaustive]
pub struct DeviceAddress<'a, A> {
    /// The allocation that holds the whole view.
    pub allocation: &'a A,
    /// The distance from the allocation's start, in bytes.
    pub offset: usize,
    /// The distance from the allocation's start to one past the view's highest byte. A backend must check it against
    /// the allocation's true size: another [`Memory`](crate::Memory) can pass the allocation off as a larger one.
    pub end: usize,
}

/// Succeeds if a pointer into `home` may be followed to the elements of a view.
#[inline(always)]
fn reach_on_host(home: Option<&Home>, layout: &impl Layout) -> Result<()> {
    #[cold]
    fn initialise(home: &Home, is_empty: bool) -> Result<()> {
        match home {
            Home::Device(_) => {
                return Err(invalid!("a host backend was given an operand in device memory"));
            }
            Home::Uninit(_) if is_empty => {}
            Home::Uninit(pending) => pending.clear(),
        }
        Ok(())
    }
    match home {
        None => Ok(()),
        Some(home) => initialise(home, layout.is_empty()),
    }
}

impl<'a, T, L: Layout> View<'a, T, L> {
    /// Access to the elements, which fails if they are on a device.
    #[inline(always)]
    pub fn host(self) -> Result<HostRef<'a, T, L>> {
        reach_on_host(self.place.home, &self.layout)?;
        Ok(HostRef(self))
    }

    /// The address of the first element, which fails unless it is in an allocation of type `A`.
    pub fn device<A: Allocation>(&self) -> Result<DeviceAddress<'a, A>> {
        let allocation =
            self.place.device().and_then(|block| (&*block.allocation as &dyn Any).downcast_ref());
        let allocation = allocation
            .ok_or_else(|| invalid!("a device backend was given an operand in another memory"))?;
        let (offset, ahead) = (self.place.ptr.addr(), self.layout.span() - self.layout.origin());
        Ok(DeviceAddress { allocation, offset, end: offset + ahead * size_of::<T>() })
    }
}

impl<'a, T, L: Layout> ViewMut<'a, T, L> {
    /// Access to the elements, which fails if they are on a device.
    #[inline(always)]
    pub fn host(self) -> Result<HostMut<'a, T, L>> {
        reach_on_host(self.place.home, &self.layout)?;
        Ok(HostMut(self))
    }

    /// The address of the first element, which fails unless it is in an allocation of type `A`.
    pub fn device<A: Allocation>(self) -> Result<DeviceAddress<'a, A>> {
        // SAFETY: `self` is consumed, so nothing else writes the elements.
        unsafe { View::<T, L>::at(self.place, self.layout) }.device()
    }
}

impl<T, L: Layout> HostRef<'_, T, L> {
    /// The shape and strides.
    #[inline]
    pub fn layout(&self) -> &L {
        &self.0.layout
    }

    /// The first element. Only those that the layout addresses may be read.
    #[inline]
    pub fn as_ptr(&self) -> *const T {
        self.0.place.ptr.cast()
    }
}

impl<T, L: Layout> HostMut<'_, T, L> {
    /// The shape and strides.
    #[inline]
    pub fn layout(&self) -> &L {
        &self.0.layout
    }

    /// The first element. Only those that the layout addresses may be read or written.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.0.place.ptr.cast()
    }
}

impl<T: Copy> HostMut<'_, T, MatLayout> {
    /// Writes the element at `[batch, row, col]`. Unlike indexing, it makes no reference to the old value, which may be
    /// uninitialised in an output that is only written.
    #[inline]
    #[track_caller]
    pub fn set(&mut self, at: [usize; 3], value: T) {
        let offset = offset(&self.0.layout.shape(), &self.0.layout.strides(), at);
        // SAFETY: the view is on the host and exclusive, and `offset` has checked the index.
        unsafe { self.as_mut_ptr().offset(offset).write(value) }
    }
}

/// The offset of an element that the layout addresses. Any other index panics.
#[inline]
#[track_caller]
fn offset<const N: usize>(shape: &[usize], strides: &[isize], index: [usize; N]) -> isize {
    let inside = shape.len() == N && index.iter().zip(shape).all(|(at, len)| at < len);
    assert!(inside, "index out of range for the view");
    index.iter().zip(strides).map(|(&at, stride)| at as isize * stride).sum()
}

macro_rules! indexed {
    ([$($generics:tt)*] $layout:ty, $index:ty, |$axes:ident, $at:pat_param| $offset:expr) => {
        indexed!(@read HostRef [$($generics)*] $layout, $index, |$axes, $at| $offset);
        indexed!(@read HostMut [$($generics)*] $layout, $index, |$axes, $at| $offset);

        impl<$($generics)*> IndexMut<$index> for HostMut<'_, T, $layout> {
            #[inline]
            fn index_mut(&mut self, $at: $index) -> &mut T {
                let $axes = &self.0.layout;
                // SAFETY: the view is on the host and exclusive, and `offset` has checked the index.
                unsafe { &mut *self.0.place.ptr.cast::<T>().offset($offset) }
            }
        }
    };
    (@read $view:ident [$($generics:tt)*] $layout:ty, $index:ty, |$axes:ident, $at:pat_param| $offset:expr) => {
        impl<$($generics)*> Index<$index> for $view<'_, T, $layout> {
            type Output = T;

            #[inline]
            fn index(&self, $at: $index) -> &T {
                let $axes = &self.0.layout;
                // SAFETY: the view is on the host, and `offset` has checked the index.
                unsafe { &*self.0.place.ptr.cast::<T>().offset($offset) }
            }
        }
    };
}
indexed!([T] VecLayout, usize, |axes, at| offset(&[axes.len()], &[axes.stride()], [at]));
indexed!([T] MatLayout, [usize; 2], |axes, [row, col]| offset(&axes.shape(), &axes.strides(), [0, row, col]));
indexed!([T] MatLayout, [usize; 3], |axes, at| offset(&axes.shape(), &axes.strides(), at));
indexed!([T, const N: usize] TensorLayout, [usize; N], |axes, at| offset(axes.shape(), axes.strides(), at));
