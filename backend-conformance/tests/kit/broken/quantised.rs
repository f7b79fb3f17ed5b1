//! Wrong products on quantised weights.

use super::*;

/// A backend whose product of a row of A and a block of Q8_0 or Q4_0 is `scale · dot(a, levels)`.
fn product(
    mut args: Args<'_, Gemm, f32>,
    dot: fn(&[f32], &[u8]) -> f32,
    scale: fn(f16) -> f32,
) -> Result<()> {
    let (op, a, bytes) = (args.op(), args.a()?.to_vec()?, args.blocks()?.to_vec()?);
    let (layout, beta, old) = (op.b_blocks().unwrap(), args.beta(), args.c().view().to_vec()?);
    let bias = args.bias().unwrap().1.to_vec()?;
    let element = |[row, col]: [usize; 2]| {
        let block = Vec::from_iter(
            (0..layout.format().block_bytes()).map(|byte| bytes[layout.offset(col, 0, byte)]),
        );
        let sum = scale(f16::from_le_bytes([block[0], block[1]]))
            * dot(&a[32 * row..][..32], &block[2..]);
        sum + beta * old[row * op.n() + col] + bias[col]
    };
    args.c().upload(&Vec::from_iter(each(&[op.m(), op.n()]).map(element)))
}

/// The cases of one block that [`product`] takes.
fn cases(words: &'static str) -> Suite<'static> {
    Suite::new().level(Level::Light).only(move |call| {
        let line = call.to_string();
        line.contains("m=7 n=35 k=32") && words.split(' ').all(|word| line.contains(word))
    })
}

/// Rounds to so many levels each way, and adds up the pairs of products that `pair` gives.
fn rounded(a: &[f32], levels: &[u8], most: f32, pair: fn([i32; 2], [i32; 2]) -> i32) -> f32 {
    let step = a.iter().map(|a| a.abs()).max_by(f32::total_cmp).unwrap() / most;
    let pairs = (0..16).map(|at| [2 * at, 2 * at + 1]);
    let sum: i32 = pairs
        .map(|at| {
            pair(at.map(|at| (a[at] / step).round() as i32), at.map(|at| (levels[at] as i8).into()))
        })
        .sum();
    step * sum as f32
}

fn exact_pair(a: [i32; 2], w: [i32; 2]) -> i32 {
    a[0] * w[0] + a[1] * w[1]
}

#[test]
fn rounding_to_8_bits_passes_only_where_it_is_allowed() {
    let run: Run<Gemm> =
        |args| product(args, |a, levels| rounded(a, levels, 127.0, exact_pair), f16::to_f32);
    cases("q8_0 int8").must_accept(|_| true).run(&Flawed(run)).assert_passed();
    caught_by(cases("q8_0").only(|call| !call.to_string().contains("int8")), "c[", run);
}

#[test]
fn a_is_rounded_to_4_bits() {
    caught_by::<Gemm>(cases("q8_0 int8"), "c[", |args| {
        product(args, |a, levels| rounded(a, levels, 7.0, exact_pair), f16::to_f32)
    });
}

#[test]
fn pairs_of_bytes_are_summed_in_16_bits() {
    caught_by::<Gemm>(cases("q8_0 int8"), "c[", |args| {
        product(args, |a, levels| rounded(a, levels, 127.0, saturating_pair), f16::to_f32)
    });
}

fn saturating_pair(a: [i32; 2], w: [i32; 2]) -> i32 {
    exact_pair(a, w.map(|w| w + 128)).clamp(-32768, 32767) - 128 * (a[0] + a[1])
}

#[test]
fn rounding_loses_a_nan() {
    caught_by::<Gemm>(cases("q8_0 int8"), "infinities and NaN", |args| {
        let dot = |a: &[f32], levels: &[u8]| {
            rounded(
                &Vec::from_iter(a.iter().map(|&a| if a.is_nan() { 0.0 } else { a })),
                levels,
                127.0,
                exact_pair,
            )
        };
        product(args, dot, f16::to_f32)
    });
}

#[test]
fn subnormal_scales_are_flushed() {
    caught_by::<Gemm>(cases("q8_0 int8"), "random values", |args| {
        product(
            args,
            |a, levels| rounded(a, levels, 127.0, exact_pair),
            |scale| {
                if scale.to_f32().abs() < f16::MIN_POSITIVE.to_f32() { 0.0 } else { scale.to_f32() }
            },
        )
    });
}

#[test]
fn nibbles_are_read_as_neighbours() {
    caught_by::<Gemm>(cases("q4_0"), "c[", |args| {
        product(
            args,
            |a, levels| {
                (0..32)
                    .map(|at| a[at] * (f32::from(levels[at / 2] >> (at % 2 * 4) & 15) - 8.0))
                    .sum()
            },
            f16::to_f32,
        )
    });
}
