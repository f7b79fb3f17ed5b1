//! Wrong matrix products.

use super::*;

fn small_products() -> Suite<'static> {
    f32_cases_of::<Gemm>(Level::Light).only(|call| {
        polyblas_conformance::Workload::arithmetic(call) < 40_000 && is_at_most_relu(call)
    })
}

/// A product that is right if `term` multiplies, `scaled` is `beta·c` or 0, and `relu` keeps NaN.
fn product(
    mut args: Args<'_, Gemm, f32>,
    term: fn(f32, f32) -> f32,
    scaled: fn(f32, f32) -> f32,
    relu: fn(f32) -> f32,
) -> Result<()> {
    let (op, alpha, beta, bias) = (args.op(), args.alpha(), args.beta(), args.bias());
    let (a, b, mut c) = (args.a()?.host()?, args.b()?.host()?, args.c().host()?);
    for at @ [batch, row, col] in each(&op.c().shape()) {
        let sum: f32 = (0..op.k()).map(|p| term(a[[batch, row, p]], b[[batch, p, col]])).sum();
        let mut value = alpha * sum + scaled(beta, c[at]);
        if let Some((axis, bias)) = bias {
            value += bias.host()?[if axis == BiasAxis::PerRow { row } else { col }];
        }
        c[at] = if op.relu() { relu(value) } else { value };
    }
    Ok(())
}

const TIMES: fn(f32, f32) -> f32 = |a, b| a * b;
const UNLESS_ZERO: fn(f32, f32) -> f32 = |a, b| if a == 0.0 { 0.0 } else { a * b };
const RELU: fn(f32) -> f32 = |value| if value < 0.0 { 0.0 } else { value };

/// Otherwise the tests below could be catching some other fault than theirs.
#[test]
fn the_kernel_passes_without_a_fault() {
    small_products().run(&Flawed(|args| product(args, TIMES, UNLESS_ZERO, RELU))).assert_passed();
}

#[test]
fn reads_c_when_beta_is_zero() {
    caught_by(small_products(), "what it held before", |args| product(args, TIMES, TIMES, RELU));
}

#[test]
fn rounds_to_tf32() {
    fn tf32(value: f32) -> f32 {
        f32::from_bits(value.to_bits().wrapping_add(0x1000) & !0x1fff)
    }
    caught_by(small_products(), "random values", |args| {
        product(args, |a, b| tf32(a) * tf32(b), UNLESS_ZERO, RELU)
    });
}

#[test]
fn skips_zeros() {
    caught_by(small_products(), "not NaN", |args| product(args, UNLESS_ZERO, UNLESS_ZERO, RELU));
}

#[test]
fn relu_loses_nan() {
    caught_by(small_products(), "is 0.0, not NaN", |args| {
        product(args, TIMES, UNLESS_ZERO, |value| value.max(0.0))
    });
}

#[test]
fn drops_an_edge_column() {
    caught_by::<Gemm>(small_products(), "c[", |mut args| {
        let n = args.op().n();
        let before = args.c().block(.., n - 1..)?.view().to_vec()?;
        right(&mut args)?;
        if n % 16 == 1 && n > 1 { args.c().block(.., n - 1..)?.upload(&before) } else { Ok(()) }
    });
}

#[test]
fn applies_beta_to_each_block_of_k() {
    caught::<Gemm>("c[", |mut args| {
        let blocks = if args.beta() == 0.0 { 1 } else { args.op().k().div_ceil(512) };
        for _ in 1..blocks {
            REFERENCE.run(&mut Job::scal(args.beta(), args.c())?)?;
        }
        right(&mut args)
    });
}
