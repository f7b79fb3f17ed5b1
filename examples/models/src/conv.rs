//! A convolution of a square image, with its batch norm folded in.

use polyblas::{
    Activation, Buffer, Conv, ConvOptions, Engine, PackedFilters, TensorMut, TensorRef,
};
use polyblas_snapshot::Snapshot;

use crate::Result;

pub struct Layer {
    /// Labelled with the layer's name, for the trace and the guard.
    engine: Engine,
    conv: Conv,
    input: [usize; 4],
    pub output: [usize; 4],
    weights: PackedFilters<f32>,
    bias: Buffer<f32>,
}

impl Layer {
    /// PyTorch's convolution `name`, and the batch norm that follows it. Its padding is half of its kernel.
    pub fn load(
        engine: &Engine,
        model: &Snapshot,
        [name, norm]: [&str; 2],
        input: [usize; 4],
        [filters, kernel, stride]: [usize; 3],
    ) -> Result<Self> {
        let read = |name: String, len| -> Result<Vec<f32>> {
            let mut values = vec![0.0; len];
            model.load_into(&name, &mut values)?;
            Ok(values)
        };
        let (shape, patch) = ([filters, input[1], kernel, kernel], input[1] * kernel * kernel);
        let mut weights = read(format!("{name}.weight"), filters * patch)?;
        let part = |part| read(format!("{norm}.{part}"), filters);
        let (mean, variance) = (part("running_mean")?, part("running_var")?);
        let (gain, mut bias) = (part("weight")?, part("bias")?);
        for (channel, filter) in weights.chunks_mut(patch).enumerate() {
            let scale = gain[channel] / (variance[channel] + 1e-5).sqrt();
            engine.scal(scale, filter)?;
            bias[channel] -= scale * mean[channel];
        }
        Ok(Self {
            engine: engine.labelled(name),
            conv: Conv::new().stride([stride; 2]).pad([kernel / 2; 2]).allow_fast(),
            input,
            output: [1, filters, input[2] / stride, input[3] / stride],
            weights: engine.pack_filters(TensorRef::dense(&engine.upload(&weights)?, shape)?)?,
            bias: engine.upload(&bias)?,
        })
    }

    /// `y = activation(conv(x) + beta·y)`
    pub fn run(
        &self,
        x: &Buffer<f32>,
        beta: f32,
        y: &mut Buffer<f32>,
        activation: Activation,
    ) -> Result<()> {
        let (x, y) =
            (TensorRef::channels_last(x, self.input)?, TensorMut::channels_last(y, self.output)?);
        let options = ConvOptions::new().bias(&self.bias).beta(beta).activation(activation);
        Ok(self.engine.conv_with(&self.conv, x, &self.weights, y, options)?)
    }
}
