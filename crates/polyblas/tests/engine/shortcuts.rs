//! Short calls skip planning. Nothing but their speed may show it.

use polyblas::rust::RustBackend;
use polyblas::{Engine, Error, Guard, MatMut, MatRef, Result, Scalar, VecRef};

use crate::ran;

/// An engine that takes short cuts, and one that plans every call, since its backend is registered.
fn engines() -> [Engine; 2] {
    let builder = Engine::builder().backends(["rust"]).threads(1);
    let registered = RustBackend::load(1.try_into().unwrap()).unwrap();
    [builder.clone(), builder.register(registered)].map(|builder| builder.build().unwrap())
}

/// The bits of all results of short calls, of every size near a limit. One input holds a NaN.
fn results<T: Scalar>(engine: &Engine) -> Result<Vec<u64>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut draw = |len| Vec::from_iter((0..len).map(|_| T::from_f64(rng.f64() - 0.5)));
    let mut results = Vec::new();
    for alpha in [1.0, -0.3, 0.0].map(T::from_f64) {
        for len in [0, 1, 2, 7, 64, 100, 4096, 4097, 12287, 12288, 24575, 24576] {
            let (mut x, mut y, mut copy) = (draw(len), draw(len), draw(len));
            results.push(engine.dot(&x, &y)?);
            results.push(engine.dot(VecRef::strided(&x, 0, len / 2, 2)?, &y[..len / 2])?);
            x.iter_mut().take(1).for_each(|first| *first = T::nan());
            engine.axpy(alpha, &x, &mut y)?;
            engine.copy(&y, &mut copy)?;
            engine.scal(alpha, &mut x)?;
            results.extend([x, y, copy].concat());
        }
        for [m, n, k] in [
            [0, 4, 4],
            [4, 4, 0],
            [1, 1, 1],
            [4, 4, 4],
            [9, 1, 5],
            [23, 19, 37],
            [127, 3, 2],
            [128, 3, 2],
        ] {
            let (mut a, b, mut c) = (draw(m * k), draw(k * n), draw(m * n));
            a.iter_mut().take(1).for_each(|first| *first = T::nan());
            let (a, b) = (MatRef::row_major(&a, m, k)?, MatRef::col_major(&b, k, n)?);
            engine.gemm(alpha, a, b, T::from_f64(0.5), MatMut::row_major(&mut c, m, n)?)?;
            results.extend(&c);
            engine.gemm(alpha, a, b, T::zero(), MatMut::col_major(&mut c, m, n)?)?;
            results.extend(c);
        }
    }
    Ok(results.into_iter().map(|value| f64::to_bits(value.into())).collect())
}

#[test]
fn they_give_the_same_bits_and_counts_as_plans() -> Result<()> {
    let [quick, planned] = engines();
    assert!(results::<f32>(&quick)? == results::<f32>(&planned)?);
    assert!(results::<f64>(&quick)? == results::<f64>(&planned)?);
    assert_eq!(ran(&quick), ran(&planned));
    Ok(())
}

#[test]
fn they_do_not_pass_by_the_guard_or_an_earlier_backend() -> Result<()> {
    let guarded = Engine::builder().backends(["rust"]).guard(Guard::Error).build()?;
    let kind = guarded.scal(2.0, &mut [f32::NAN; 8]).as_ref().map_err(Error::kind).copied();
    assert_eq!(kind, Err(polyblas::ErrorKind::NonFinite));

    let listed = Engine::builder().backends(["reference", "rust"]).build()?;
    listed.scal(2.0, &mut [1.0f32; 8])?;
    assert_eq!(ran(&listed), ["reference 1/0"]);
    Ok(())
}
