//! Wrong pooling.

use super::*;

/// Pooling that is right if `wins` prefers NaN and larger values, and `divisor` follows the kind.
fn pooling(
    mut args: Args<'_, PoolForward, f32>,
    wins: fn(f32, f32) -> bool,
    divisor: fn(PoolKind, &PoolAxis, usize) -> usize,
) -> Result<()> {
    let (geometry, x) = (args.op().geometry(), args.x().ncdhw().host()?);
    let (axes, (y, indices)) = (geometry.dhw(), args.y_and_indices());
    let (mut y, mut found) = (y.ncdhw().host()?, Vec::new());
    for at in each::<5>(y.layout().shape()) {
        let taps = [0, 1, 2].map(|axis| axes[axis].taps(at[2 + axis]));
        let window = each::<3>(&taps.map(|taps| taps.count)).map(|tap| {
            let [d, h, w] =
                [0, 1, 2].map(|axis| taps[axis].first + tap[axis] * axes[axis].dilation);
            (x[[at[0], at[1], d, h, w]], ((d * axes[1].input + h) * axes[2].input + w) as i64)
        });
        y[at] = if geometry.kind() == PoolKind::Max {
            let best = window.reduce(|best, next| if wins(next.0, best.0) { next } else { best });
            found.push(best.map_or(-1, |best| best.1));
            best.map_or(f32::MIN, |best| best.0)
        } else {
            let divisor = |axis: usize| divisor(geometry.kind(), &axes[axis], at[2 + axis]) as f32;
            window.map(|(value, _)| value).sum::<f32>()
                / (0..3).map(divisor).product::<f32>().max(1.0)
        };
    }
    match indices {
        Some(IndicesMut::I64(mut indices)) => indices.upload(&found),
        Some(IndicesMut::I32(mut indices)) => {
            indices.upload(&Vec::from_iter(found.iter().map(|&index| index as i32)))
        }
        None => Ok(()),
    }
}

const WINS: fn(f32, f32) -> bool = |next, best| next > best || next.is_nan();
const DIVISOR: fn(PoolKind, &PoolAxis, usize) -> usize = |kind, axis, window| match kind {
    PoolKind::AvgIncludePad => axis.padded_taps(window),
    _ => axis.taps(window).count,
};

/// Otherwise the tests below could be catching some other fault than theirs.
#[test]
fn the_kernel_passes_without_a_fault() {
    let backend = Flawed(|args| pooling(args, WINS, DIVISOR));
    f32_cases_of::<PoolForward>(Level::Light).run(&backend).assert_passed();
}

#[test]
fn max_loses_nan() {
    caught("not NaN", |args| pooling(args, |next, best| next > best || best.is_nan(), DIVISOR));
}

#[test]
fn a_tie_goes_to_the_last_element() {
    caught("indices[", |args| pooling(args, |next, best| next >= best || next.is_nan(), DIVISOR));
}

#[test]
fn the_index_is_the_first_nans() {
    caught("indices[", |args| {
        pooling(args, |next, best| !best.is_nan() && WINS(next, best), DIVISOR)
    });
}

#[test]
fn the_overhang_counts_in_the_divisor() {
    caught("y[", |args| {
        pooling(args, WINS, |kind, axis, window| match kind {
            PoolKind::AvgIncludePad => axis.kernel,
            _ => DIVISOR(kind, axis, window),
        })
    });
}

#[test]
fn a_window_of_negative_infinity_gives_a_sentinel() {
    caught::<PoolForward>("not -inf", |mut args| {
        right(&mut args)?;
        let values = args.y().view().to_vec()?.into_iter();
        args.y().upload(&Vec::from_iter(
            values.map(|value| if value < f32::MIN { f32::MIN } else { value }),
        ))
    });
}

#[test]
fn backward_trusts_an_index_outside_its_window() {
    caught::<PoolBackward>("dx[", |mut args| {
        let Saved::Indices64(indices) = args.saved() else {
            return right(&mut args);
        };
        let (dx, dy) = (args.op().dx(), args.op().dy());
        let [plane, windows] = [dx, dy].map(|layout| layout.shape()[2..].iter().product::<usize>());
        let mut sums = vec![0.0; dx.count()];
        for (at, (index, gradient)) in
            indices.to_vec()?.into_iter().zip(args.dy().to_vec()?).enumerate()
        {
            if (0..plane as i64).contains(&index) {
                sums[at / windows * plane + index as usize] += gradient;
            }
        }
        args.dx().upload(&sums)
    });
}

#[test]
fn an_adaptive_windows_end_is_rounded_down() {
    caught::<PoolForward>("y[", |mut args| {
        right(&mut args)?;
        let (geometry, x) = (args.op().geometry(), args.x().ncdhw().host()?);
        if geometry.is_adaptive() && geometry.kind() != PoolKind::Max {
            let mut y = args.y().ncdhw().host()?;
            for at @ [n, c, ..] in each::<5>(y.layout().shape()) {
                let edge = |axis: usize, step| {
                    let PoolAxis { input, output, .. } = geometry.dhw()[axis];
                    (at[2 + axis] + step) * input / output
                };
                let sizes = [0, 1, 2].map(|axis| (edge(axis, 1) - edge(axis, 0)).max(1));
                let value = |[d, h, w]: [usize; 3]| {
                    x[[n, c, edge(0, 0) + d, edge(1, 0) + h, edge(2, 0) + w]]
                };
                y[at] = each(&sizes).map(value).sum::<f32>() / each::<3>(&sizes).count() as f32;
            }
        }
        Ok(())
    });
}

#[test]
fn adaptive_windows_that_overlap_do_not_add_up() {
    caught::<PoolBackward>("dx[", |mut args| {
        right(&mut args)?;
        let (geometry, dy) = (args.op().geometry(), args.dy().ncdhw().host()?);
        if geometry.is_adaptive() && geometry.kind() != PoolKind::Max {
            let mut dx = args.dx().ncdhw().host()?;
            for at @ [n, c, ..] in each::<5>(dy.layout().shape()) {
                let taps = [0, 1, 2].map(|axis| geometry.dhw()[axis].taps(at[2 + axis]));
                let (sizes, [d, h, w]) = (taps.map(|taps| taps.count), taps.map(|taps| taps.first));
                let share = dy[at] / sizes.iter().product::<usize>() as f32;
                each(&sizes).for_each(|[i, j, k]| dx[[n, c, d + i, h + j, w + k]] = share);
            }
        }
        Ok(())
    });
}
