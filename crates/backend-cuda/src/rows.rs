//! Softmax and the norms.

use polyblas_backend::{Args, Element, Kernel, MatLayout, NormOp, Result, Softmax, VecRef};

use crate::runtime::Device;

impl<T: Element> Kernel<Softmax, T> for Device {
    fn run(&self, mut args: Args<'_, Softmax, T>) -> Result<()> {
        self.run("softmax", |gpu| {
            let y = gpu.region(args.y().view())?;
            let x = args.x().map_or(Ok(y), |x| gpu.region(x))?;
            let mask = args.mask().map(|mask| gpu.region(mask)).transpose()?;
            gpu.softmax(args.op(), (x, y, [mask, None]))
        })
    }
}

impl<T: Element> Kernel<NormOp, T> for Device {
    fn run(&self, mut args: Args<'_, NormOp, T>) -> Result<()> {
        self.run(if args.op().is_rms() { "rms_norm" } else { "layer_norm" }, |gpu| {
            let y = gpu.region(args.y().view())?;
            let x = args.x().map_or(Ok(y), |x| gpu.region(x))?;
            let [batch, rows, columns] = y.layout().shape();
            let on_every_row = |vector: VecRef<'_, T>| {
                let layout = MatLayout::new([rows, columns], [0, vector.layout().stride()])?;
                gpu.region(vector)?.viewed_as(layout.batched(batch, 0)?)
            };
            let (gain, bias) =
                (on_every_row(args.gain())?, args.bias().map(on_every_row).transpose()?);
            gpu.norm(args.op(), (x, y, [Some(gain), bias]))
        })
    }
}
