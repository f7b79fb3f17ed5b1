//! MKL's batched gemms. Evenly spaced products become one call of the engine, whose threads then share the batch.

use polyblas::{Layout, Scalar};

use crate::arguments::{Checked, Shape, count};
use crate::products::{Gemm, Matrices};
use crate::routine::{Interface, Kind, Routine};
use crate::{limits, runtime, xerbla};

/// Products that differ only in their matrices.
pub(crate) struct Group<T> {
    pub gemm: Gemm<T>,
    pub size: isize,
}

/// # Safety
/// As for [`Gemm::run`], for each product. No product may write what another reads as its A or B.
pub(crate) unsafe fn strided<T: Scalar>(
    Group { gemm, size }: Group<T>,
    first: Matrices<T>,
    strides: [isize; 3],
    interface: Interface,
) {
    let routine = Routine::new::<T>(Kind::GemmBatchStrided, interface);
    let checked = || Ok((gemm.shapes([8, 11, 15])?, count(17, "batch_size", size)?));
    match checked() {
        // SAFETY: the batch is the caller's, and the shapes are those of its gemm.
        Ok((shapes, len)) => unsafe { Batch { first, strides, len }.run(routine, &gemm, shapes) },
        Err(bad) => xerbla::report(routine, bad),
    }
}

/// `matrices` numbers the products of all groups in one sequence. A bad argument in any group stops them all.
///
/// # Safety
/// As for [`strided`].
pub(crate) unsafe fn grouped<T: Scalar>(
    group_count: isize,
    group: &dyn Fn(usize) -> Group<T>,
    matrices: &dyn Fn(usize) -> Matrices<T>,
    interface: Interface,
) {
    let routine = Routine::new::<T>(Kind::GemmBatch, interface);
    let checked = |index| {
        let Group { gemm, size } = group(index);
        Ok((gemm.shapes(Gemm::<T>::LDS)?, count(15, "group_size", size)?, gemm))
    };
    let run = || -> Checked<()> {
        let groups = (0..count(14, "group_count", group_count)?).map(checked);
        groups.clone().try_for_each(|group| group.map(drop))?;
        let mut start = 0;
        for group in groups {
            let (shapes, size, gemm) = group?;
            let end = start + size;
            while start < end {
                let batch = Batch::evenly_spaced((start..end).map(matrices));
                start += batch.len;
                // SAFETY: the batch holds some of this group's products, and the shapes are those of its gemm.
                unsafe { batch.run(routine, &gemm, shapes) };
            }
        }
        Ok(())
    };
    run().unwrap_or_else(|bad| xerbla::report(routine, bad));
}

/// The matrices of evenly spaced products.
struct Batch<T> {
    first: Matrices<T>,
    strides: [isize; 3],
    len: usize,
}

impl<T: Scalar> Batch<T> {
    /// The longest batch with which `products` start.
    fn evenly_spaced(products: impl Iterator<Item = Matrices<T>>) -> Self {
        let mut batch = Self { first: Default::default(), strides: [0; 3], len: 0 };
        for product @ (a, b, c) in products {
            let distance = |to: *const T, from: *const T| {
                to.addr().wrapping_sub(from.addr()) as isize / size_of::<T>() as isize
            };
            match (batch.len, batch.first) {
                (0, _) => batch.first = product,
                (1, (a0, b0, c0)) => {
                    batch.strides = [distance(a, a0), distance(b, b0), distance(c, c0)];
                }
                _ => {}
            }
            if batch.at(batch.len) != product {
                break;
            }
            batch.len += 1;
        }
        batch
    }

    fn at(&self, index: usize) -> Matrices<T> {
        let (a, b, c) = self.first;
        let [to_a, to_b, to_c] = self.strides.map(|stride| stride.wrapping_mul(index as isize));
        (a.wrapping_offset(to_a), b.wrapping_offset(to_b), c.wrapping_offset(to_c))
    }

    /// # Safety
    /// As for [`strided`], and `shapes` must be those of `gemm`.
    unsafe fn run(&self, routine: Routine, gemm: &Gemm<T>, [a, b, c]: [Shape; 3]) {
        if self.len == 0 || !gemm.changes_c() {
            return;
        }
        let work = limits::work_of_product(c.rows, c.cols, a.cols).saturating_mul(self.len);
        runtime::run(routine, work, |engine| {
            let layouts = [a.layout()?, b.layout()?, c.layout()?];
            let batched =
                |operand: usize| layouts[operand].batched(self.len, self.strides[operand]);
            // SAFETY: either way, the layouts address just the products' elements.
            unsafe {
                match (batched(0), batched(1), batched(2)) {
                    (Ok(a), Ok(b), Ok(c)) if c.is_nested() => {
                        gemm.multiply(engine, self.first, [a, b, c])
                    }
                    // The Cs may share elements, so the products take turns.
                    _ => {
                        (0..self.len).try_for_each(|at| gemm.multiply(engine, self.at(at), layouts))
                    }
                }
            }
        });
    }
}
