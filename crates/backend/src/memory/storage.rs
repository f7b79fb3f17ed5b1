//! The containers that views are made from.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use super::Place;

pub(crate) mod sealed {
    use super::Place;

    pub trait Elements<T> {
        /// The first element and the number of elements, all readable while `self` is borrowed.
        fn elements(&self) -> (Place<'_>, usize);
    }

    pub trait ElementsMut<T> {
        /// The first element and the number of elements, all writable while `self` is borrowed.
        fn elements_mut(&mut self) -> (Place<'_>, usize);
    }
}
use sealed::{Elements, ElementsMut};

/// Elements that an input can be made from: a slice, array, `Vec` or [`Buffer`](crate::Buffer), or a pointer to one.
pub trait Storage<T>: Elements<T> {}
impl<T, S: Elements<T> + ?Sized> Storage<T> for S {}

/// Elements that an output can be made from: a slice, array, `Vec`, [`Buffer`](crate::Buffer) or
/// [`Uninit`](crate::Uninit), or a pointer to one.
pub trait StorageMut<T>: ElementsMut<T> {}
impl<T, S: ElementsMut<T> + ?Sized> StorageMut<T> for S {}

macro_rules! host_storage {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Elements<T> for $type {
            #[inline]
            fn elements(&self) -> (Place<'_>, usize) {
                (Place::host(self.as_ptr()), self.len())
            }
        }

        impl<$($generics)*> ElementsMut<T> for $type {
            #[inline]
            fn elements_mut(&mut self) -> (Place<'_>, usize) {
                (Place::host(self.as_mut_ptr()), self.len())
            }
        }
    )*};
}
host_storage!([T] [T], [T] Vec<T>, [T, const N: usize] [T; N]);

macro_rules! through_pointer {
    (shared: $($shared:ty),*; exclusive: $($exclusive:ty),*) => {
        $(impl<T, S: Elements<T> + ?Sized> Elements<T> for $shared {
            #[inline]
            fn elements(&self) -> (Place<'_>, usize) {
                S::elements(self)
            }
        })*

        $(impl<T, S: ElementsMut<T> + ?Sized> ElementsMut<T> for $exclusive {
            #[inline]
            fn elements_mut(&mut self) -> (Place<'_>, usize) {
                S::elements_mut(self)
            }
        })*
    };
}
through_pointer!(shared: &S, &mut S, Box<S>, Rc<S>, Arc<S>; exclusive: &mut S, Box<S>);

impl<T: Clone> Elements<T> for Cow<'_, [T]> {
    #[inline]
    fn elements(&self) -> (Place<'_>, usize) {
        <[T]>::elements(self)
    }
}
