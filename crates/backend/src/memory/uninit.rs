//! Outputs in memory that has not been initialised.
//!
//! Nothing is asked of a backend. A view of such memory has a place that says so, and each safe way to its elements
//! first fills the whole storage with zeros. Only a plan that has promised to [overwrite](crate::Plan::overwriting) its
//! outputs gets the bare pointer.

use std::fmt;
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use super::storage::sealed::ElementsMut;
use super::{Home, Place};
use crate::{Error, Result, Value};

#[derive(Debug)]
enum Initialised {
    Cleared,
    Overwritten,
}

/// Host bytes that an [`Uninit`] holds exclusively.
pub(crate) struct Pending {
    start: *mut u8,
    pub bytes: usize,
    state: OnceLock<Initialised>,
}

// SAFETY: it stands for an exclusive borrow of plain bytes, and `state` lets only one thread clear them.
unsafe impl Send for Pending {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pending {}

impl Pending {
    /// Makes all the bytes zero, unless they are initialised.
    ///
    /// Only the storage's owner, or a view with an element, may call this. A kernel has the bare pointer only while
    /// its output has every element, and then there is no such caller.
    pub fn clear(&self) {
        self.state.get_or_init(|| {
            // SAFETY: the bytes are writable, and every other access to them waits for `state`.
            unsafe { self.start.write_bytes(0, self.bytes) };
            Initialised::Cleared
        });
    }

    /// # Safety
    /// Every byte must have been written.
    pub unsafe fn assume_overwritten(&self) {
        self.state.get_or_init(|| Initialised::Overwritten);
    }
}

/// Uninitialised host memory, of which outputs are made as of a `Vec`. [`finish`](Self::finish) then gives the `D`.
///
/// The memory is not cleared if the first call on it overwrites all of it, and runs on the rust backend or is a gemm
/// on MKL or oneDNN. In any other case it is filled with zeros before anything can read it.
///
/// ```
/// use polyblas_backend::{Uninit, VecMut};
///
/// let mut output = Uninit::vec(3)?;
/// VecMut::strided(&mut output, 0, 2, 2)?.upload(&[1.0f32, 3.0])?;
/// assert_eq!(output.finish(), [1.0, 0.0, 3.0]);
/// # Ok::<(), polyblas_backend::Error>(())
/// ```
pub struct Uninit<D> {
    home: Home,
    /// It has no elements yet, and keeps the memory allocated or borrowed.
    owner: D,
}

impl<D> Uninit<D> {
    fn new<T>(start: *mut T, len: usize, owner: D) -> Self {
        let (start, bytes) = (start.cast(), len * size_of::<T>());
        Self { home: Home::Uninit(Pending { start, bytes, state: OnceLock::new() }), owner }
    }

    fn pending(&self) -> &Pending {
        match &self.home {
            Home::Uninit(pending) => pending,
            Home::Device(_) => unreachable!("the only constructor gives the other"),
        }
    }

    fn place<T>(&self) -> (Place<'_>, usize) {
        let Pending { start, bytes, state } = self.pending();
        let home = state.get().is_none().then_some(&self.home);
        (Place { ptr: *start, home }, bytes / size_of::<T>())
    }

    fn initialised<T>(&mut self) -> (*mut T, usize) {
        self.pending().clear();
        let (place, len) = self.place::<T>();
        (place.ptr.cast(), len)
    }
}

impl<T: Value> Uninit<Vec<T>> {
    /// Allocates `len` elements.
    pub fn vec(len: usize) -> Result<Self> {
        let mut owner = Vec::new();
        owner.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len, size_of::<T>()))?;
        Ok(Self::new(owner.as_mut_ptr(), len, owner))
    }

    /// The elements. Any that no call has written are zero. After a call that failed, they hold any numbers.
    pub fn finish(mut self) -> Vec<T> {
        let (_, len) = self.initialised::<T>();
        // SAFETY: that many elements of the capacity are initialised, and any bits are a `Value`.
        unsafe { self.owner.set_len(len) };
        self.owner
    }
}

impl<'a, T: Value> Uninit<&'a mut [T]> {
    /// Borrows the elements, whatever they hold.
    pub fn slice(elements: &'a mut [MaybeUninit<T>]) -> Self {
        Self::new(elements.as_mut_ptr(), elements.len(), &mut [])
    }

    /// The elements. Any that no call has written are zero. After a call that failed, they hold any numbers.
    pub fn finish(mut self) -> &'a mut [T] {
        let (start, len) = self.initialised();
        // SAFETY: they are the slice that was borrowed for `'a`, now initialised, and any bits are a `Value`.
        unsafe { std::slice::from_raw_parts_mut(start, len) }
    }
}

impl<T: Value> ElementsMut<T> for Uninit<Vec<T>> {
    fn elements_mut(&mut self) -> (Place<'_>, usize) {
        self.place::<T>()
    }
}

impl<T: Value> ElementsMut<T> for Uninit<&mut [T]> {
    fn elements_mut(&mut self) -> (Place<'_>, usize) {
        self.place::<T>()
    }
}

impl<D> fmt::Debug for Uninit<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Pending { bytes, state, .. } = self.pending();
        f.debug_struct("Uninit").field("bytes", bytes).field("state", &state.get()).finish()
    }
}
