//! The weights of a convolution: a view, or a copy that keeps the forms which backends make of it.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::layout::Joined;
use crate::{
    Buffer, DType, Element, Job, Layout, Memory, Result, Runner, TensorLayout, TensorMut,
    TensorRef, VecRef,
};

/// Enough for both passes on two backends. It bounds the memory where each size of input wants a form of its own.
const MAX_FORMS: usize = 4;

/// The weights of a convolution. They are made, by `into`, from a [`TensorRef`] or a `&`[`PackedFilters`].
#[derive(Clone, Copy, Debug)]
pub struct Filters<'a, T> {
    pub(crate) view: TensorRef<'a, T>,
    pub(crate) forms: Option<&'a Forms>,
}

impl<'a, T> From<TensorRef<'a, T>> for Filters<'a, T> {
    fn from(view: TensorRef<'a, T>) -> Self {
        Self { view, forms: None }
    }
}

impl<'a, T> From<&'a PackedFilters<T>> for Filters<'a, T> {
    fn from(packed: &'a PackedFilters<T>) -> Self {
        // SAFETY: the buffer holds exactly the elements of this dense layout.
        let view = unsafe { TensorRef::at(VecRef::<T>::new(&packed.plain).place, packed.layout) };
        Self { view, forms: Some(&packed.forms) }
    }
}

/// A copy of a convolution's weights that is rearranged once, so that later calls need not. Pass `&packed` as `w`.
///
/// The best order depends on the backend and the input, so the first call makes it. Up to four such forms are kept
/// beside the plain copy, with which any backend can take a call that falls back.
pub struct PackedFilters<T> {
    plain: Buffer<T>,
    layout: TensorLayout,
    forms: Forms,
}

impl<T: Element> PackedFilters<T> {
    /// Copies `w` to `memory`, which must be where `w` is, with a copy that `runner` runs.
    pub fn new(
        w: TensorRef<'_, T>,
        memory: Option<&dyn Memory>,
        runner: &impl Runner,
    ) -> Result<Self> {
        let layout = TensorLayout::row_major(w.layout().shape())?;
        let mut plain = Buffer::<T>::zeros(memory, layout.count())?;
        runner
            .run(&mut Job::tensor_copy(w, TensorMut::<T>::with_layout(&mut plain, 0, layout)?)?)?;
        Ok(Self { plain, layout, forms: Forms::default() })
    }

    /// The shape of the weights.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }
}

impl<T: Element> fmt::Debug for PackedFilters<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "packed {} {}", Joined(self.shape(), "x"), T::DTYPE)
    }
}

/// What a form was made for. A kernel may rely on this for its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Purpose {
    pub pass: &'static str,
    pub dtype: DType,
    pub w: TensorLayout,
    pub groups: usize,
}

type Entry = (Purpose, Arc<dyn Any + Send + Sync>);

/// The backends' own forms of one set of weights, the oldest first.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Forms(Mutex<Vec<Entry>>);

impl Forms {
    fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn get_or_make<F: Any + Send + Sync>(
        &self,
        purpose: Purpose,
        suits: impl Fn(&F) -> bool,
        make: impl FnOnce() -> Result<F>,
    ) -> Result<Arc<F>> {
        let find = |entries: &[Entry]| {
            let own = entries.iter().filter(|entry| entry.0 == purpose);
            own.filter_map(|entry| entry.1.clone().downcast::<F>().ok()).find(|form| suits(form))
        };
        if let Some(form) = find(&self.entries()) {
            return Ok(form);
        }
        // Unlocked, since it may wait for threads that are themselves calling with these weights.
        let made = Arc::new(make()?);
        let mut entries = self.entries();
        if let Some(form) = find(&entries) {
            return Ok(form);
        }
        if entries.len() == MAX_FORMS {
            entries.remove(0);
        }
        entries.push((purpose, made.clone()));
        Ok(made)
    }
}
