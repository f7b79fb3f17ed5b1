//! Pooling windows, against counting them one by one.

use fastrand::Rng;
use polyblas_backend::{
    ChannelOrder, DType, Pool, PoolAxis, PoolForward, PoolKind, Result, Rounding, TensorLayout,
};

use crate::assert_invalid;
use crate::numbers::size;

/// The descriptor for one broadcast plane, which costs nothing at any size.
fn describe(pool: &Pool, shape: &[usize]) -> Result<PoolForward> {
    let layout = |shape: &[usize]| TensorLayout::new(shape, &vec![0; shape.len()]);
    PoolForward::new(pool, layout(shape)?, layout(&pool.output_shape(shape)?)?)
}

fn axis_of(pool: &Pool, input: usize) -> Result<PoolAxis> {
    Ok(describe(pool, &[1, 1, input])?.geometry().axes()[0])
}

/// Every `[input, kernel, stride, dilation, lo, hi]` of small numbers.
fn small_axes() -> impl Iterator<Item = [usize; 6]> {
    const RANGES: [(usize, usize); 6] = [(1, 7), (1, 4), (1, 4), (1, 3), (0, 4), (0, 4)];
    (0..RANGES.iter().map(|(_, count)| count).product()).map(|mut code: usize| {
        RANGES.map(|(least, count)| {
            let value = least + code % count;
            code /= count;
            value
        })
    })
}

fn pool_of([_, kernel, stride, dilation, lo, hi]: [usize; 6]) -> Pool {
    Pool::max([kernel]).stride([stride]).dilation([dilation]).pad_ends([lo], [hi])
}

/// Slides the window along: `floor` keeps those that fit, and the others one more unless the last ended flush.
fn count_windows(
    [input, kernel, stride, dilation, lo, hi]: [usize; 6],
    rounding: Rounding,
) -> usize {
    let overhang = if rounding == Rounding::Floor { 0 } else { stride - 1 };
    let fits = |start: &usize| start + (kernel - 1) * dilation < lo + input + hi + overhang;
    let starts: Vec<_> = (0..).step_by(stride).take_while(fits).collect();
    let starts_outside = starts.last().is_some_and(|&start| start >= lo + input);
    starts.len() - usize::from(rounding == Rounding::Ceil && starts_outside)
}

#[test]
fn windows_and_taps_match_brute_force() {
    for numbers @ [input, kernel, stride, dilation, lo, hi] in small_axes() {
        for rounding in [Rounding::Floor, Rounding::Ceil, Rounding::Full] {
            let (axis, windows) = (
                axis_of(&pool_of(numbers).rounding(rounding), input),
                count_windows(numbers, rounding),
            );
            if windows == 0 {
                assert_invalid(axis, "there is no output");
                continue;
            }
            let axis = axis.unwrap();
            assert_eq!(axis.output, windows, "{axis:?} {rounding:?}");
            for window in 0..windows {
                let padded = (0..kernel)
                    .map(|tap| window * stride + tap * dilation)
                    .filter(|&at| at < lo + input + hi);
                let real =
                    padded.clone().filter_map(|at| at.checked_sub(lo)).filter(|&at| at < input);
                let taps = axis.taps(window);
                assert!(
                    (0..taps.count).map(|tap| taps.first + tap * dilation).eq(real),
                    "{axis:?} {window}"
                );
                assert_eq!(axis.padded_taps(window), padded.count(), "{axis:?} {window}");
            }
        }
    }
}

#[test]
fn caffe_counts_as_its_pooling_layer_does() {
    for numbers @ [input, kernel, stride, _, pad, _] in
        small_axes().filter(|axis| axis[3] == 1 && axis[4] == axis[5])
    {
        let mut windows = ((input + 2 * pad) as f64 - kernel as f64) / stride as f64;
        windows = windows.ceil() + 1.0;
        if pad > 0 && (windows - 1.0) * stride as f64 >= (input + pad) as f64 {
            windows -= 1.0;
        }
        let output =
            axis_of(&pool_of(numbers).caffe_rounding(), input).map_or(0, |axis| axis.output);
        assert_eq!(output, windows as usize, "{numbers:?}");
    }
    // A pad on one axis makes both of them drop a window that starts outside.
    let pool = Pool::max([1, 2]).stride([2, 2]).caffe_rounding();
    assert_eq!(pool.output_shape([1, 1, 6, 5]).unwrap(), [1, 1, 4, 3]);
    assert_eq!(pool.pad([0, 1]).output_shape([1, 1, 6, 5]).unwrap(), [1, 1, 3, 3]);
}

#[test]
fn same_pads_as_little_as_gives_one_window_a_stride() {
    for numbers @ [input, ..] in small_axes().filter(|axis| axis[4..] == [0, 0]) {
        let [_, kernel, stride, dilation, ..] = numbers;
        let windows = input.div_ceil(stride);
        let enough = |&pad: &usize| {
            count_windows([input, kernel, stride, dilation, 0, pad], Rounding::Floor) == windows
        };
        let total = (0..).find(enough).unwrap();
        let pool = pool_of(numbers).rounding(Rounding::Full);
        let [upper, lower] =
            [pool.same_upper(), pool.same_lower()].map(|pool| axis_of(&pool, input).unwrap());
        assert_eq!(
            (upper.output, upper.pad_lo, upper.pad_hi),
            (windows, total / 2, total.div_ceil(2))
        );
        assert_eq!(
            (lower.output, lower.pad_lo, lower.pad_hi),
            (windows, total.div_ceil(2), total / 2)
        );
    }
}

#[test]
fn the_taps_of_extreme_windows_are_real_elements() {
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..30_000 {
        let numbers = [(); 6].map(|()| size(&mut rng, 9, 3));
        let pool = pool_of(numbers);
        let pools =
            [pool, pool.rounding(Rounding::Ceil), pool.rounding(Rounding::Full), pool.same_lower()];
        let Ok(axis) = axis_of(&pools[rng.usize(..4)], numbers[0]) else {
            continue;
        };
        accepted += 1;
        for window in [0, axis.output - 1, rng.usize(..axis.output)] {
            let taps = axis.taps(window);
            assert!(
                taps.count <= axis.padded_taps(window) && axis.padded_taps(window) <= axis.kernel,
                "{axis:?}"
            );
            assert!(
                taps.count == 0 || taps.first + (taps.count - 1) * axis.dilation < axis.input,
                "{axis:?}"
            );
        }
    }
    assert!(accepted > 3_000, "{accepted}");
}

#[test]
fn global_pooling_has_one_window_and_the_stride_defaults_to_the_kernel() {
    let global = Pool::global(PoolKind::AvgExcludePad);
    assert_eq!(global.output_shape([2, 3, 4, 5, 6]).unwrap(), [2, 3, 1, 1, 1]);
    assert_eq!(Pool::max([2, 3]).output_shape([0, 3, 8, 9]).unwrap(), [0, 3, 4, 3]);
}

#[test]
fn refusals_name_the_cause() {
    let (pool, shape) = (Pool::max([2, 2]), [1, 1, 4, 4]);
    assert_invalid(Pool::max([2, 0]).output_shape(shape), "spatial axis 1: the kernel is 0");
    assert_invalid(pool.stride([0, 1]).output_shape(shape), "the stride is 0");
    assert_invalid(pool.dilation([0, 1]).output_shape(shape), "the dilation is 0");
    assert_invalid(pool.output_shape([1, 1, 0, 4]), "the input size is 0");
    assert_invalid(pool.pad([1]).output_shape(shape), "the padding has 1 axes");
    assert_invalid(pool.pad([usize::MAX, 0]).output_shape(shape), "the padding is over the limit");
    assert_invalid(Pool::max([2; 4]).output_shape([1, 1, 4, 4, 4]), "the kernel has 4 axes");
    assert_invalid(pool.output_shape([4, 4]), "one to three spatial sizes");
    let x = TensorLayout::dense(&shape, ChannelOrder::First).unwrap();
    assert_invalid(
        PoolForward::new(&pool, x, x),
        "y is 1x1x4x4, but an input of 1x1x4x4 gives 1x1x2x2",
    );
}

#[test]
#[cfg(target_pointer_width = "64")]
fn narrow_indices_need_a_plane_that_they_can_address() {
    let with_indices = |len, dtype| {
        let op = describe(&Pool::global(PoolKind::Max), &[1, 1, len])?;
        op.clone().with_indices(dtype, *op.y())
    };
    assert!(with_indices(1 << 31, DType::I32).is_ok() && with_indices(1 << 40, DType::I64).is_ok());
    assert_invalid(with_indices((1 << 31) + 1, DType::I32), "use i64");
    assert_invalid(with_indices(4, DType::F32), "i32 or i64");
}
