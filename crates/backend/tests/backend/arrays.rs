//! A view from ndarray addresses the array's own elements.

use fastrand::Rng;
use ndarray::{Array, Array3, ArrayViewMut, Axis, Dimension, IxDyn, Slice};
use polyblas_backend::{
    Layout, MatMut, MatRef, TensorMut, TensorRef, VecMut, VecRef, View, ViewMut,
};

use crate::assert_invalid;

/// Slices each axis with any step, and shuffles the axes.
fn scramble<D: Dimension>(rng: &mut Rng, array: &mut ArrayViewMut<'_, i64, D>) {
    for axis in 0..array.ndim() {
        let step = rng.choice([-3, -2, -1, 1, 2, 3]).unwrap();
        let range = Slice::new(rng.isize(0..3), Some(rng.isize(2..=5)), step);
        array.slice_axis_inplace(Axis(axis), range);
    }
    (0..array.ndim()).for_each(|axis| array.swap_axes(axis, rng.usize(..=axis)));
}

fn check<D: Dimension, L: Layout>(
    shape: D,
    input: impl Fn(ndarray::ArrayView<'_, i64, D>) -> View<'_, i64, L>,
    output: impl Fn(ArrayViewMut<'_, i64, D>) -> ViewMut<'_, i64, L>,
) {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        let mut whole =
            Array::from_iter(1..=shape.size() as i64).into_shape_with_order(shape.clone()).unwrap();
        let mut part = whole.view_mut();
        scramble(&mut rng, &mut part);
        let elements: Vec<i64> = part.iter().copied().collect();
        assert_eq!(input(part.view()).to_vec().unwrap(), elements);
        assert_eq!(input(part.view()).host().unwrap().as_ptr(), part.as_ptr());
        let negated: Vec<i64> = elements.iter().map(|element| -element).collect();
        output(part.view_mut()).upload(&negated).unwrap();
        assert!(part.iter().eq(&negated));
        assert_eq!(whole.iter().filter(|&&element| element < 0).count(), elements.len());
    }
}

#[test]
fn views_of_any_strides_convert_in_place() {
    check(ndarray::Ix1(5), |array| VecRef::from(array), |array| VecMut::from(array));
    check(ndarray::Ix1(5), |array| MatRef::from(array), |array| MatMut::from(array));
    check(
        ndarray::Ix2(5, 6),
        |array| MatRef::from(array),
        |array| MatMut::try_from(array).unwrap(),
    );
    check(
        ndarray::Ix3(5, 6, 7),
        |array| MatRef::from(array),
        |array| MatMut::try_from(array).unwrap(),
    );
    for rank in 0..=5 {
        let shape = IxDyn(&[5; 5][..rank]);
        check(
            shape,
            |array| TensorRef::try_from(array).unwrap(),
            |array| TensorMut::try_from(array).unwrap(),
        );
    }
}

#[test]
fn broadcast_and_empty_arrays_convert() {
    let row = ndarray::arr1(&[1i64, 2]);
    assert_eq!(MatRef::from(row.broadcast((2, 2)).unwrap()).to_vec().unwrap(), [1, 2, 1, 2]);
    let huge = isize::MAX as usize / 2;
    assert_eq!(MatRef::from(row.broadcast((huge, 2)).unwrap()).layout().rows(), huge);
    assert!(MatRef::from(Array3::<f32>::zeros((0, huge, 2)).view()).layout().is_empty());
}

#[test]
fn six_axes_are_refused() {
    assert_invalid(
        TensorRef::try_from(Array::<f32, _>::zeros(vec![1; 11]).view()),
        "at most 10 axes",
    );
}
