//! The calls that are measured.

use serde::{Deserialize, Serialize};

use crate::{Conv, Quantised, Real, Rows};

/// alpha of scal: so close to -1 that millions of calls leave the data finite and normal.
pub const SCAL_ALPHA: f64 = -1.0 - f32::EPSILON as f64;
/// alpha of axpy.
pub const AXPY_ALPHA: f64 = 0.75;

/// One call, on dense operands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Case {
    /// `out = a · b`, or `out += a · b`.
    Gemm(Gemm),
    /// Pools `a` into `out`; backward, `a` is dy, `b` is x and `out` is dx.
    Pool(Pool),
    /// A level-1 op.
    Vector(Vector),
    /// A convolution or a gradient, whose pass says what each operand is.
    Conv(Conv),
    /// `out = activation(a)`.
    Activate(Activate),
    /// `a` is the bytes of the weights, and `b` the rows.
    Quantised(Quantised),
    /// `a` is x, and `b` the gain and then the bias.
    Rows(Rows),
}

impl Case {
    /// The bytes of `a`, `b`, `out` and `indices`.
    pub fn operand_bytes(&self) -> [usize; 4] {
        match *self {
            Case::Gemm(Gemm { ty, b_type, m, n, k, .. }) => {
                [m * k * ty.size(), k * n * b_type.size(), m * n * ty.size(), 0]
            }
            Case::Pool(pool) => {
                let [x, y] = [pool.input, pool.output].map(|shape| shape.iter().product::<usize>());
                match pool.pass {
                    Pass::Forward => [4 * x, 0, 4 * y, 0],
                    Pass::Indices => [4 * x, 0, 4 * y, 8 * y],
                    Pass::Backward => [4 * y, 4 * x, 4 * x, 8 * y],
                }
            }
            Case::Vector(Vector { op, ty, n }) => match op {
                VectorOp::Copy | VectorOp::Axpy => [n, 0, n, 0],
                VectorOp::Scal => [0, 0, n, 0],
                VectorOp::Dot => [n, n, 1, 0],
                VectorOp::Stats => [n, 0, 4, 0],
            }
            .map(|elements| elements * ty.size()),
            Case::Conv(conv) => {
                let [a, b, out] = conv.shapes().map(|shape| 4 * shape.iter().product::<usize>());
                [a, b, out, 0]
            }
            Case::Activate(Activate { n, .. }) => [4 * n, 0, 4 * n, 0],
            Case::Quantised(q) => [q.copies * q.n * q.row_bytes(), 4 * q.m * q.k, 4 * q.m * q.n, 0],
            Case::Rows(Rows { m, n, .. }) => [4 * m * n, 8 * n, 4 * m * n, 0],
        }
    }
}

/// The element type.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Type {
    /// Single precision.
    F32,
    /// Double precision.
    F64,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
}

impl Type {
    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Type::F32 => 4,
            Type::F64 => 8,
            Type::F16 | Type::Bf16 => 2,
        }
    }

    /// The name in Rust.
    pub fn name(self) -> &'static str {
        match self {
            Type::F32 => "f32",
            Type::F64 => "f64",
            Type::F16 => "f16",
            Type::Bf16 => "bf16",
        }
    }
}

/// A row-major product with alpha = 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gemm {
    /// The type of A and C.
    pub ty: Type,
    /// The type of B.
    pub b_type: Type,
    /// Rows of C.
    pub m: usize,
    /// Columns of C.
    pub n: usize,
    /// The length of each sum.
    pub k: usize,
    /// A is stored k × m.
    pub a_transposed: bool,
    /// B is stored n × k.
    pub b_transposed: bool,
    /// beta is 1, not 0.
    pub accumulate: bool,
    /// The library puts B into its own format before the timing starts.
    pub packed: bool,
}

impl Gemm {
    /// The row and column strides of A.
    pub fn a_strides(&self) -> [usize; 2] {
        strides(self.m, self.k, self.a_transposed)
    }

    /// The row and column strides of B.
    pub fn b_strides(&self) -> [usize; 2] {
        strides(self.k, self.n, self.b_transposed)
    }

    /// The factor of C.
    pub fn beta<T: Real>(&self) -> T {
        T::from_f64(self.accumulate.into())
    }

    /// Floating-point operations in one call.
    pub fn flops(&self) -> f64 {
        2.0 * self.m as f64 * self.n as f64 * self.k as f64
    }
}

fn strides(rows: usize, columns: usize, transposed: bool) -> [usize; 2] {
    if transposed { [1, rows] } else { [columns, 1] }
}

/// Two-dimensional f32 pooling with a square window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    /// What a window yields.
    pub kind: PoolKind,
    /// The direction.
    pub pass: Pass,
    /// Every operand is NHWC, not NCHW.
    pub channels_last: bool,
    /// N, C, H and W of x.
    pub input: [usize; 4],
    /// N, C, H and W of y.
    pub output: [usize; 4],
    /// The window's side.
    pub kernel: usize,
    /// The step between windows.
    pub stride: usize,
    /// The padding on every side.
    pub pad: usize,
    /// The count of outputs is rounded up.
    pub ceil: bool,
    /// The windows follow from the two shapes, and the four fields above mean nothing.
    #[serde(default)]
    pub adaptive: bool,
}

/// What a pooling window yields.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolKind {
    /// The largest element.
    Max,
    /// The mean, with padding counted.
    AvgIncludePad,
    /// The mean of the real elements.
    AvgExcludePad,
}

/// The direction of a pooling call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// Values alone.
    Forward,
    /// Values and the indices of the maxima.
    Indices,
    /// The gradient; a max reads the indices.
    Backward,
}

/// A level-1 op on contiguous vectors.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vector {
    /// The op.
    pub op: VectorOp,
    /// The element type.
    pub ty: Type,
    /// Elements in each vector.
    pub n: usize,
}

/// The level-1 ops.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum VectorOp {
    /// `out = a`.
    Copy,
    /// `out *= SCAL_ALPHA`.
    Scal,
    /// `out += AXPY_ALPHA · a`.
    Axpy,
    /// `out[0] = a · b`.
    Dot,
    /// `out` gets the min, max, mean and deviation of `a`.
    Stats,
}

/// An activation of a contiguous f32 vector.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Activate {
    /// The function.
    pub activation: Activation,
    /// Elements in each vector.
    pub n: usize,
}

/// The activation functions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// max(x, 0).
    Relu,
    /// GELU by the error function.
    Gelu,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// x · sigmoid(x).
    Silu,
}
