use polyblas_snapshot::{DType, Element, Statistics, Writer};

use crate::support::Scratch;

fn statistics<T: Element>(data: &[T]) -> Statistics {
    let snapshot = Scratch::new().round_trip(Writer::new().tensor("x", &[data.len()], data));
    *snapshot.summary("x").unwrap().statistics().unwrap()
}

#[track_caller]
fn assert_close(found: Option<f64>, expected: f64) {
    let found = found.unwrap();
    assert!((found / expected - 1.0).abs() < 1e-9, "{found:e} is not {expected:e}");
}

#[test]
fn non_finite_values_are_counted_and_left_out() {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let found = statistics(&[nan, 1.0, inf, -inf, inf, 5.0, inf, -nan]);
    assert_eq!((found.nan(), found.positive_infinity(), found.negative_infinity()), (2, 3, 1));
    assert_eq!((found.min(), found.max()), (Some(1.0), Some(5.0)));
    assert_eq!((found.mean(), found.deviation()), (Some(3.0), Some(2.0)));
    assert_eq!(statistics(&[nan]).mean(), None);
    assert_eq!(statistics::<f32>(&[]), Statistics::default());
}

#[test]
fn a_small_spread_survives_a_large_mean_across_pieces() {
    const N: i64 = 100_001;
    let found = statistics(&Vec::from_iter((0..N).map(|i| i + 1_000_000_000_000)));
    assert_close(found.mean().map(|mean| mean - 1e12), 50_000.0);
    assert_close(found.deviation(), ((N * N - 1) as f64 / 12.0).sqrt());
    let constant = statistics(&[0.1f64; 5000]);
    assert_eq!((constant.mean(), constant.deviation()), (Some(0.1), Some(0.0)));
}

#[test]
fn extreme_values_neither_overflow_nor_vanish() {
    assert_close(
        statistics(&[1e20f32, 1.0, 1.0]).deviation(),
        f64::from(1e20f32) * 2f64.sqrt() / 3.0,
    );
    for extreme in [f64::MAX, 1e-300, 1e-310] {
        // Within one block, and across many.
        for quarter in [1, 3000] {
            let found = statistics(&[vec![-extreme; quarter], vec![extreme; 3 * quarter]].concat());
            assert_close(found.mean(), extreme / 2.0);
            assert_close(found.deviation(), extreme * 0.75f64.sqrt());
        }
    }
}

#[test]
fn packed_types_have_statistics_where_their_packing_is_known() {
    let writer = Writer::new().raw("four", DType::F4, &[4], &[0x71, 0xa0]).raw(
        "six",
        DType::F6E2M3,
        &[4],
        &[1, 2, 3],
    );
    let snapshot = Scratch::new().round_trip(writer);
    // 0.5, 6, 0 and -1.
    let four = *snapshot.summary("four").unwrap().statistics().unwrap();
    assert_eq!((four.min(), four.max(), four.mean()), (Some(-1.0), Some(6.0), Some(1.375)));
    assert_eq!(snapshot.summary("six").unwrap().statistics(), None);
    assert_eq!(snapshot.load_raw("six").unwrap(), [1, 2, 3]);
}
