//! From a convolution's f32 sums to its result.

use polyblas_backend::{Activation, Element, Result, TensorLayout, VecRef};
use polyblas_vendor::{Clamp, refusal, scratch};

/// `y = clamp(sums + beta·y + bias)`, rounded once.
pub(super) struct Epilogue {
    beta: f32,
    /// Empty if there is none.
    bias: Vec<f32>,
    /// How many elements in a row are of one channel.
    channel_run: usize,
    clamp: Clamp<f32>,
}

impl Epilogue {
    /// For a dense `output`.
    pub fn new<T: Element<Scalar = f32>>(
        output: &TensorLayout,
        beta: f32,
        values: Option<VecRef<'_, T>>,
        activation: Activation,
    ) -> Result<Self> {
        let mut bias = Vec::new();
        if let Some(values) = values {
            let (len, values) = (values.layout().len(), values.host()?);
            bias = scratch(len)?;
            bias.extend((0..len).map(|at| values[at].widen()));
        }
        // A lone channel has no stride.
        let channel_run = match output.strides()[1] {
            0 => usize::MAX,
            stride => stride.unsigned_abs(),
        };
        Ok(Self { beta, bias, channel_run, clamp: Clamp::of(activation).map_err(refusal)? })
    }

    pub fn reads_output(&self) -> bool {
        self.beta != 0.0
    }

    /// Adds the bias and clamps, on whole images.
    pub fn apply_in_place(&self, sums: &mut [f32]) {
        let finish = |sum: &mut f32, bias: f32| *sum = self.clamp.apply(*sum + bias);
        if self.bias.is_empty() {
            if !self.clamp.is_identity() {
                sums.iter_mut().for_each(|sum| finish(sum, -0.0));
            }
        } else if self.channel_run == 1 {
            for pixel in sums.chunks_mut(self.bias.len()) {
                pixel.iter_mut().zip(&self.bias).for_each(|(sum, &bias)| finish(sum, bias));
            }
        } else {
            for (plane, &bias) in sums.chunks_mut(self.channel_run).zip(self.bias.iter().cycle()) {
                plane.iter_mut().for_each(|sum| finish(sum, bias));
            }
        }
    }

    /// The whole of it, on whole images.
    pub fn apply<T: Element<Scalar = f32>>(&self, sums: &mut [f32], output: &mut [T]) {
        if self.reads_output() {
            sums.iter_mut().zip(&*output).for_each(|(sum, old)| *sum += self.beta * old.widen());
        }
        self.apply_in_place(sums);
        narrow(sums, output);
    }
}

pub(super) fn narrow<T: Element<Scalar = f32>>(sums: &[f32], output: &mut [T]) {
    output.iter_mut().zip(sums).for_each(|(value, &sum)| *value = T::narrow(sum));
}
