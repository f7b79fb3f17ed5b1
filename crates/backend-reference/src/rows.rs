//! Softmax and the norms, worked out in `f64`.

use polyblas_backend::{
    Args, Element, HostMut, HostRef, Kernel, MatLayout, NormOp, Result, Scalar, Softmax,
};

use crate::{Loops, compensated_sum, indices, to_f64};

/// An element of x, or in place of y.
fn input<T: Element>(
    x: &Option<HostRef<'_, T, MatLayout>>,
    y: &HostMut<'_, T, MatLayout>,
    at: [usize; 3],
) -> f64 {
    to_f64(x.as_ref().map_or_else(|| y[at], |x| x[at]))
}

/// A power of two that takes `size` to at most 1, or 1 if it is that already.
fn reducing(size: f64) -> f64 {
    0.5f64.powf(size.max(1.0).log2().ceil())
}

impl<T: Element> Kernel<Softmax, T> for Loops {
    fn run(&self, mut args: Args<'_, Softmax, T>) -> Result<()> {
        let (op, x) = (args.op(), args.x().map(|x| x.host()).transpose()?);
        let mask = args.mask().map(|mask| mask.host()).transpose()?;
        let (mut y, [batch, rows, cols]) = (args.y().host()?, op.y().shape());
        let scale: f64 = T::Scalar::from_f64(op.scale()).into();
        // Logits are formed at a size at which they cannot overflow.
        let unit = reducing(scale.abs()) / 2.0;
        for [matrix, row, _] in indices([batch, rows, 1]) {
            let logit = |y: &HostMut<'_, T, MatLayout>, col| {
                let added = mask.as_ref().map_or(0.0, |mask| to_f64(mask[[matrix, row, col]]));
                scale * unit * input(&x, y, [matrix, row, col]) + unit * added
            };
            let visible = op.visible(row);
            let max = (0..visible).map(|col| logit(&y, col)).fold(f64::MIN, f64::max);
            let power = |y: &HostMut<'_, T, MatLayout>, col| ((logit(y, col) - max) / unit).exp();
            let sum = compensated_sum((0..visible).map(|col| power(&y, col)));
            for col in 0..cols {
                let share = if col < visible && sum != 0.0 { power(&y, col) / sum } else { 0.0 };
                y.set([matrix, row, col], T::narrow(Scalar::from_f64(share)));
            }
        }
        Ok(())
    }
}

impl<T: Element> Kernel<NormOp, T> for Loops {
    fn run(&self, mut args: Args<'_, NormOp, T>) -> Result<()> {
        let (op, x) = (args.op(), args.x().map(|x| x.host()).transpose()?);
        let (gain, bias) = (args.gain().host()?, args.bias().map(|bias| bias.host()).transpose()?);
        let (mut y, [batch, rows, cols]) = (args.y().host()?, op.y().shape());
        for [matrix, row, _] in indices([batch, rows, 1]) {
            let values = || (0..cols).map(|col| input(&x, &y, [matrix, row, col]));
            // In this unit no square overflows. An infinity makes it 0, and the row NaN.
            let unit = reducing(values().map(f64::abs).fold(0.0, f64::max));
            let average = |term: &dyn Fn(f64) -> f64| {
                compensated_sum(values().map(|x| term(x * unit))) / cols as f64
            };
            // The mean is rounded, so what it leaves is taken off too.
            let mean = if op.is_rms() { 0.0 } else { average(&|x| x) };
            let rest = if op.is_rms() { 0.0 } else { average(&|x| x - mean) };
            let variance = average(&|x| (x - mean - rest).powi(2));
            let deviation =
                variance.sqrt().hypot(op.eps().sqrt() * unit).clamp(f64::MIN_POSITIVE, f64::MAX);
            for col in 0..cols {
                let normal = (input(&x, &y, [matrix, row, col]) * unit - mean - rest) / deviation;
                let value = normal * to_f64(gain[col])
                    + bias.as_ref().map_or(0.0, |bias| to_f64(bias[col]));
                y.set([matrix, row, col], T::narrow(Scalar::from_f64(value)));
            }
        }
        Ok(())
    }
}
