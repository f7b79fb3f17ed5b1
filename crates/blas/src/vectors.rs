//! copy, scal, axpy and dot. Netlib checks none of their arguments: a length below 1 is nothing to do.

use polyblas::{Engine, MatMut, MatRef, Result, Scalar, VecLayout, VecMut, VecRef};

use crate::overlap::{self, Progression};
use crate::routine::{Interface, Kind, Routine};
use crate::runtime;

/// The most elements of an input that are set aside at a time because the output overlaps them.
const MAX_SET_ASIDE: usize = 1 << 16;

/// The longest vectors with gaps that a plain loop updates. The engine would take as long to lay out its own loop.
const MAX_PLAIN: usize = 2048;

/// A vector of one or more elements.
#[derive(Clone, Copy)]
pub(crate) struct Vector<T> {
    first: *const T,
    len: usize,
    stride: isize,
}

impl<T> Vector<T> {
    /// BLAS passes the lowest address, which under a negative increment is that of the last element.
    #[inline(always)]
    pub fn new(n: isize, lowest: *const T, stride: isize) -> Option<Self> {
        let len = usize::try_from(n).ok().filter(|&len| len > 0)?;
        let first = lowest.wrapping_offset((1 - len as isize).wrapping_mul(stride.min(0)));
        Some(Self { first, len, stride })
    }

    #[inline(always)]
    fn addresses(self) -> impl Iterator<Item = *mut T> {
        (0..self.len as isize)
            .map(move |at| self.first.wrapping_offset(at * self.stride).cast_mut())
    }

    /// At most `len` elements, from the one at `start` on.
    #[inline]
    fn part(self, start: usize, len: usize) -> Self {
        Self {
            first: self.first.wrapping_offset(start as isize * self.stride),
            len: len.min(self.len - start),
            ..self
        }
    }

    #[inline(always)]
    fn progression(self) -> Progression {
        Progression { first: (self.first.addr() / size_of::<T>()) as i64, step: self.stride as i64 }
    }

    /// # Safety
    /// The elements must be readable, and not be written during `'a`.
    #[inline(always)]
    pub unsafe fn input<'a>(self) -> Result<VecRef<'a, T>> {
        let layout = VecLayout::new(self.len, self.stride)?;
        // SAFETY: the layout addresses just the elements, which are readable for `'a`.
        Ok(unsafe { VecRef::from_raw_parts(self.first, layout) })
    }

    /// # Safety
    /// The elements must be writable, and not be used otherwise during `'a`. They may be uninitialised if the op that
    /// gets the view does not read them.
    #[inline(always)]
    pub unsafe fn output<'a>(self) -> Result<MatMut<'a, T>> {
        let layout = VecLayout::new(self.len, self.stride)?;
        // SAFETY: the layout addresses just the elements, which nothing else uses during `'a`.
        Ok(unsafe { VecMut::from_raw_parts(self.first.cast_mut(), layout) }?.into())
    }
}

/// The arguments that copy, axpy and dot share.
pub(crate) struct Pair<T> {
    x: Vector<T>,
    y: Vector<T>,
}

impl<T: Scalar> Pair<T> {
    /// `None` if the vectors are empty.
    #[inline(always)]
    pub fn new(n: isize, x: *const T, incx: isize, y: *const T, incy: isize) -> Option<Self> {
        Some(Self { x: Vector::new(n, x, incx)?, y: Vector::new(n, y, incy)? })
    }

    /// # Safety
    /// x must be readable, and y writable. y may be uninitialised.
    #[inline(always)]
    pub unsafe fn copy(self, interface: Interface) {
        if self.x.first == self.y.first && self.x.stride == self.y.stride {
            return;
        }
        if self.suits_a_plain_loop() {
            // SAFETY: these are the elements of x and y.
            return self.addresses().for_each(|(x, y)| unsafe { y.write(*x) });
        }
        let routine = Routine::new::<T>(Kind::Copy, interface);
        // SAFETY: the caller's promise, and `without_overlap` passes vectors that share no element.
        runtime::run(routine, self.x.len, |engine| unsafe {
            self.without_overlap(|Self { x, y }| {
                // Into one place, only the last element counts.
                let start = if y.stride == 0 { y.len - 1 } else { 0 };
                let (x, y) = (x.part(start, x.len), y.part(start, y.len));
                engine.copy(x.input()?, y.output()?)
            })
        });
    }

    /// # Safety
    /// Unless alpha is zero, x must be readable, and y writable.
    #[inline(always)]
    pub unsafe fn axpy(self, alpha: T, interface: Interface) {
        if alpha.is_zero() {
            return;
        }
        if self.suits_a_plain_loop() {
            // SAFETY: these are the elements of x and y.
            return self.addresses().for_each(|(x, y)| unsafe { *y = alpha * *x + *y });
        }
        let routine = Routine::new::<T>(Kind::Axpy, interface);
        // SAFETY: the caller's promise, and `without_overlap` passes vectors that share no element.
        runtime::run(routine, self.x.len, |engine| unsafe {
            self.without_overlap(|Self { x, y }| match y.stride {
                0 if y.len > 1 => add_up(engine, alpha, x.input()?, y.part(0, 1).output()?),
                _ => engine.axpy(alpha, x.input()?, y.output()?),
            })
        });
    }

    /// # Safety
    /// x and y must be readable.
    #[inline(always)]
    pub unsafe fn dot(self, interface: Interface) -> T {
        let routine = Routine::new::<T>(Kind::Dot, interface);
        // SAFETY: both vectors are readable, and a dot writes neither.
        runtime::run(routine, self.x.len, |engine| unsafe {
            engine.dot(self.x.input()?, self.y.input()?)
        })
    }

    #[inline(always)]
    fn addresses(&self) -> impl Iterator<Item = (*mut T, *mut T)> {
        self.x.addresses().zip(self.y.addresses())
    }

    /// Whether the vectors are short, apart and have gaps, and nothing needs to see the call. The rust backend would run
    /// the same loop, so the bits are the same.
    #[inline(always)]
    fn suits_a_plain_loop(&self) -> bool {
        let Self { x, y } = *self;
        (x.stride != 1 || y.stride != 1)
            && y.stride != 0
            && x.len <= MAX_PLAIN
            && runtime::may_skip_engine()
            && overlap::read_ahead(x.len, x.progression(), y.progression()).is_none()
    }

    /// Has `update` write y from x with the result of a plain loop, but never on vectors that share an element.
    ///
    /// # Safety
    /// x must be readable.
    #[inline(always)]
    unsafe fn without_overlap(self, update: impl Fn(Self) -> Result<()>) -> Result<()> {
        match overlap::read_ahead(self.x.len, self.x.progression(), self.y.progression()) {
            None => update(self),
            // SAFETY: x is readable, which is all that `in_parts` needs.
            Some(ahead) => unsafe { self.in_parts(ahead.min(MAX_SET_ASIDE), &update) },
        }
    }

    /// Calls `update` for `len` elements at a time, with a copy of those of x.
    ///
    /// # Safety
    /// x must be readable.
    #[cold]
    unsafe fn in_parts(self, len: usize, update: &dyn Fn(Self) -> Result<()>) -> Result<()> {
        let mut set_aside = vec![T::zero(); len];
        (0..self.x.len).step_by(len).try_for_each(|start| {
            let (x, y) = (self.x.part(start, len), self.y.part(start, len));
            // SAFETY: the caller's promise, and no update is running.
            unsafe { x.input() }?.download(&mut set_aside[..x.len])?;
            let (first, stride) = (set_aside.as_ptr(), 1);
            update(Self { x: Vector { first, stride, ..x }, y })
        })
    }
}

/// An axpy into one element: the product of x with a column of ones.
#[cold]
fn add_up<T: Scalar>(engine: &Engine, alpha: T, x: VecRef<'_, T>, y: MatMut<'_, T>) -> Result<()> {
    let one = [T::one()];
    let ones = MatRef::<T>::strided(&one, 0, [x.layout().len(), 1], [0, 0])?;
    engine.gemm(alpha, MatRef::from(x), ones, T::one(), y)
}

/// Netlib's scal also does nothing for an increment below 1.
///
/// # Safety
/// x must be writable.
#[inline(always)]
pub(crate) unsafe fn scal<T: Scalar>(
    n: isize,
    alpha: T,
    x: *mut T,
    incx: isize,
    interface: Interface,
) {
    if let Some(x) = Vector::new(n, x, incx).filter(|_| incx > 0) {
        let routine = Routine::new::<T>(Kind::Scal, interface);
        // SAFETY: x is writable, and is the call's only operand.
        runtime::run(routine, x.len, |engine| engine.scal(alpha, unsafe { x.output() }?));
    }
}
