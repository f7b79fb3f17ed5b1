//! What a reader makes of one record of a log.

use std::borrow::Cow;
use std::str::FromStr;

use polyblas::backend::exhaustive::Float;
use polyblas::backend::{BiasAxis, Gemm};
use polyblas::{Activation, Call, DType, MatLayout, VecLayout};

use crate::output::{printable, quoted};

/// A way in which the replay differs from what the log's program did.
pub type Note = Cow<'static, str>;

pub const ON_A_GPU: &str = "The log's times are those of a GPU";

/// One call that a log's program made.
#[derive(Default)]
pub struct Record {
    /// What stands for it: nearly always one call, once.
    pub parts: Vec<Part>,
    /// The routine, if it cannot be replayed.
    pub skipped: Option<String>,
    pub seconds: Option<f64>,
    pub threads: Option<u32>,
    pub notes: Vec<Note>,
}

pub struct Part {
    pub call: Call,
    pub times: u64,
}

impl Record {
    pub fn of(call: Call) -> Self {
        let mut record = Self::default();
        record.add(call, 1);
        record
    }

    pub fn skipped(routine: impl Into<String>) -> Self {
        Self { skipped: Some(routine.into()), ..Self::default() }
    }

    pub fn add(&mut self, call: Call, times: u64) {
        self.parts.push(Part { call, times });
    }

    pub fn note(&mut self, note: impl Into<Note>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// Why a record cannot be read.
#[derive(Debug)]
pub struct Fault {
    pub cause: String,
    pub kind: FaultKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    Malformed,
    /// It stops early, which is to be expected of a log's last call.
    Cut,
    /// It resembles an op line, but could be the program's own output.
    Doubtful,
    /// The whole log is in a format that this version does not know.
    NewerFormat,
}

impl Fault {
    pub fn new(kind: FaultKind, cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), kind }
    }

    pub fn malformed(cause: impl Into<String>) -> Self {
        Self::new(FaultKind::Malformed, cause)
    }

    pub fn within(self, routine: &str) -> Self {
        Self::new(self.kind, format!("{}: {}", printable(routine), self.cause))
    }
}

impl From<polyblas::Error> for Fault {
    fn from(error: polyblas::Error) -> Self {
        Self::malformed(error.to_string())
    }
}

pub fn integer<N: FromStr>(name: &str, text: &str) -> Result<N, Fault> {
    text.parse().map_err(|_| {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let flaw = if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            "not a whole number"
        } else if digits.len() < text.len() {
            "negative"
        } else {
            "too large"
        };
        Fault::malformed(format!("{name} is {}, which is {flaw}", quoted(text)))
    })
}

/// The unsigned number with which `text` starts, and the rest.
pub fn leading_number(text: &str) -> Option<(f64, &str)> {
    let in_number = |c: char| c.is_ascii_digit() || matches!(c, '.' | 'e' | '+' | '-');
    let (number, rest) = text.split_at(text.find(|c| !in_number(c)).unwrap_or(text.len()));
    let number = number.parse::<f64>().ok()?;
    (number.is_finite() && number >= 0.0).then_some((number, rest))
}

/// The element types of a product's A, B and C.
#[derive(Clone, Copy)]
pub struct ProductTypes(pub [DType; 3]);

impl ProductTypes {
    pub fn is_supported(self) -> bool {
        let [a, b, c] = self.0;
        let suits = |factor: DType| match factor.float() {
            Some(Float::F16 | Float::Bf16) => factor == c || c == DType::F32,
            Some(Float::F32 | Float::F64) => factor == c,
            None => false,
        };
        suits(a) && suits(b)
    }
}

/// What a log says is done to the sums of a gemm or a convolution, besides a bias.
#[derive(Clone, Copy)]
pub struct Fused {
    pub alpha: f64,
    pub beta: f64,
    pub activation: Activation,
    pub tf32: bool,
}

impl Fused {
    pub const NOTHING: Self =
        Self { alpha: 1.0, beta: 0.0, activation: Activation::Identity, tf32: false };
}

/// A gemm as a log describes it.
pub struct Product {
    pub types: ProductTypes,
    pub layouts: [MatLayout; 3],
    pub bias: Option<BiasAxis>,
    pub fused: Fused,
}

impl Product {
    pub fn new(types: ProductTypes, layouts: [MatLayout; 3]) -> Self {
        Self { types, layouts, bias: None, fused: Fused::NOTHING }
    }

    pub fn call(&self) -> polyblas::Result<Call> {
        let Fused { alpha, beta, activation, tf32 } = self.fused;
        let ([a, b, c], [a_type, b_type, dtype]) = (self.layouts, self.types.0);
        let mut gemm = Gemm::new(a, b, c)?;
        if let Some(axis) = self.bias {
            let len = match axis {
                BiasAxis::PerRow => c.rows(),
                BiasAxis::PerColumn => c.cols(),
            };
            gemm = gemm.with_bias(axis, VecLayout::new(len, 1)?)?;
        }
        let call =
            Call::new(gemm.with_activation(activation)?, dtype)?.with_alpha(alpha).with_beta(beta);
        let tf32 = tf32 && dtype == DType::F32;
        if a_type == dtype && b_type == dtype && !tf32 {
            return Ok(call);
        }
        // Without operands, only an op line can set these.
        let precision = if tf32 { "tf32" } else { "full" };
        format!("{call} a_type={a_type} b_type={b_type} precision={precision}").parse()
    }
}
