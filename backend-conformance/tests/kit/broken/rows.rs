//! Wrong softmaxes and norms.

use super::*;

/// Replaces each row of a softmax's result with what `wrong` makes of its logits and of the right row.
fn softmax(mut args: Args<'_, Softmax, f32>, wrong: fn(&[f32], &mut [f32])) -> Result<()> {
    let (op, cols) = (args.op(), args.op().y().cols());
    let x = args.x().map_or_else(|| args.y().view().to_vec(), |x| x.to_vec())?;
    let mask = args.mask().map_or(Ok(vec![0.0; x.len()]), |mask| mask.to_vec())?;
    let logits = Vec::from_iter(x.iter().zip(mask).map(|(x, mask)| op.scale() as f32 * x + mask));
    right(&mut args)?;
    let mut y = args.y().view().to_vec()?;
    for (row, (logits, y)) in logits.chunks(cols).zip(y.chunks_mut(cols)).enumerate() {
        let visible = op.visible(row % op.y().rows());
        wrong(&logits[..visible], &mut y[..visible]);
    }
    args.y().upload(&y)
}

fn shares(logits: &[f32], shift: f32, y: &mut [f32]) {
    let sum: f32 = logits.iter().map(|logit| (logit - shift).exp()).sum();
    y.iter_mut().zip(logits).for_each(|(y, logit)| *y = (logit - shift).exp() / sum);
}

#[test]
fn a_softmax_does_not_subtract_the_max() {
    caught("far from zero", |args| {
        softmax(args, |logits, y| {
            if logits.iter().all(|logit| (1e3..1e4).contains(logit)) {
                shares(logits, 0.0, y);
            }
        })
    });
}

#[test]
fn a_row_that_is_all_masked_gives_nan() {
    caught("is NaN, not 0.0", |args| {
        softmax(args, |logits, y| {
            if logits.iter().all(|&logit| logit == f32::NEG_INFINITY) {
                y.fill(f32::NAN);
            }
        })
    });
}

#[test]
fn a_scaled_logit_overflows() {
    caught("huge values", |args| {
        softmax(args, |logits, y| {
            if logits.contains(&f32::INFINITY) && logits.len() > 9 {
                y.fill(f32::NAN);
            }
        })
    });
}

#[test]
fn a_softmax_has_a_rough_exponential() {
    caught("values up to 20", |args| {
        softmax(args, |_, y| y.iter_mut().step_by(2).for_each(|y| *y *= 1.0001))
    });
}

#[test]
fn the_causal_mask_starts_in_the_top_left_corner() {
    caught::<Softmax>("y[", |mut args| {
        let (is_causal, shape) = (args.op().is_causal(), args.op().y().shape());
        right(&mut args)?;
        let mut y = args.y().host()?;
        each(&shape).filter(|&[_, row, col]| is_causal && col > row).for_each(|at| y[at] = 0.0);
        Ok(())
    });
}

/// A layer norm in `f32`, with the mean and the variance that `moments` gives.
fn norm(mut args: Args<'_, NormOp, f32>, moments: fn(&[f32]) -> (f32, f32)) -> Result<()> {
    let (eps, gain) = (args.op().eps() as f32, args.gain().to_vec()?);
    let bias = args.bias().map_or(Ok(vec![0.0; gain.len()]), |bias| bias.to_vec())?;
    let mut values = args.x().map_or_else(|| args.y().view().to_vec(), |x| x.to_vec())?;
    for row in values.chunks_mut(gain.len()) {
        let (mean, variance) = moments(row);
        for (col, x) in row.iter_mut().enumerate() {
            *x = (*x - mean) / (variance + eps).sqrt() * gain[col] + bias[col];
        }
    }
    args.y().upload(&values)
}

fn mean(row: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    row.iter().map(|&x| term(x)).sum::<f32>() / row.len() as f32
}

#[test]
fn the_variance_of_one_pass_cancels() {
    caught("far from zero", |args| {
        norm(args, |row| (mean(row, |x| x), mean(row, |x| x * x) - mean(row, |x| x).powi(2)))
    });
}

#[test]
fn the_variance_is_that_of_a_sample() {
    caught("random values", |args| {
        norm(args, |row| {
            let (centre, len) = (mean(row, |x| x), row.len() as f32);
            (centre, mean(row, |x| (x - centre).powi(2)) * len / (len - 1.0))
        })
    });
}

#[test]
fn the_squares_of_a_norm_overflow() {
    caught::<NormOp>("huge values", |mut args| {
        let x = args.x().map_or_else(|| args.y().view().to_vec(), |x| x.to_vec())?;
        if x.iter().any(|x| x.is_finite() && (x * x).is_infinite()) {
            return norm(args, |row| (0.0, mean(row, |x| x * x)));
        }
        right(&mut args)
    });
}
