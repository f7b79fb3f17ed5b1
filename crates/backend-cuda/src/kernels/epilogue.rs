//! What follows a product, and the twin of the struct in `activation.cuh`.

use polyblas_backend::exhaustive::Activation as Function;
use polyblas_backend::{Activation, MatLayout, Result};

use super::Tile;
use crate::runtime::Matrices;

/// `output = activation(product + beta·output + bias)`, rounded once. The default only writes the product.
#[derive(Clone, Copy, Default)]
pub(crate) struct Epilogue<'a> {
    pub beta: f64,
    /// It has the strides of the output's groups, rows and columns, which are 0 where it is broadcast.
    pub bias: Option<Matrices<'a>>,
    pub activation: Activation,
}

impl Epilogue<'_> {
    /// Whether cuBLAS can apply it.
    pub fn is_only_beta(&self) -> bool {
        self.bias.is_none() && self.activation == Activation::Identity
    }

    /// The same with its bias counted from the corner of `tile`.
    pub fn of_tile(self, tile: &Tile) -> Result<Self> {
        let Some(bias) = self.bias else { return Ok(self) };
        let [group, row, column] = bias.layout().strides();
        let matrix = MatLayout::new([tile[1].len(), tile[2].len()], [row, column])?;
        let corner =
            tile.iter().zip([group, row, column]).map(|(at, step)| at.start as isize * step);
        let bias = bias.viewed_at(corner.sum(), matrix.batched(tile[0].len(), group)?)?;
        Ok(Self { bias: Some(bias), ..self })
    }
}

#[repr(u32)]
enum Curve {
    Clamp,
    Gelu,
    GeluTanh,
    Silu,
}

#[repr(C)]
pub(super) struct ActivationArgument {
    low: f64,
    high: f64,
    curve: Curve,
    unused: u32,
}

impl From<Activation> for ActivationArgument {
    fn from(activation: Activation) -> Self {
        let (curve, low, high) = match activation.exhaustive() {
            Function::Identity => (Curve::Clamp, f64::NEG_INFINITY, f64::INFINITY),
            Function::Relu => (Curve::Clamp, 0.0, f64::INFINITY),
            Function::Clamp { lo, hi } => (Curve::Clamp, lo, hi),
            Function::Gelu => (Curve::Gelu, 0.0, 0.0),
            Function::GeluTanh => (Curve::GeluTanh, 0.0, 0.0),
            Function::Silu => (Curve::Silu, 0.0, 0.0),
        };
        Self { low, high, curve, unused: 0 }
    }
}
