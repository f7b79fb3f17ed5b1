//! Files of results that other libraries computed.

mod conv;
mod fields;
mod pool;
mod quantised;

use std::io::{BufRead, Read};

use fields::Fields;
use polyblas_backend::{Call, DType, Error, ErrorKind, Result};

use crate::bits::round;
use crate::cases::{Case, ELEMENT_TYPES, Method, joined};
use crate::known::{Given, Known};

const LONGEST_LINE: u64 = 64 << 20;

/// Problems of pooling, convolution and quantised products with their expected results, read from JSON Lines.
/// `docs/conformance.md` has the format.
#[derive(Clone, Debug)]
pub struct Vectors(Vec<Vector>);

#[derive(Clone, Debug)]
struct Vector {
    source: String,
    /// How the recorded shape of y differs from the contract's, if it does.
    disagreement: Option<String>,
    /// The forward pass comes first.
    checks: Vec<Check>,
}

/// One op on a vector's values.
#[derive(Clone, Debug)]
struct Check {
    op: &'static str,
    /// The words of its op line that follow the type, but for the layout and the type of any indices.
    problem: String,
    before: Given,
    after: Given,
    grain: Option<f64>,
}

impl Check {
    fn new(op: &'static str, problem: &str, before: Given, after: Given) -> Self {
        Self { op, problem: problem.into(), before, after, grain: None }
    }

    fn call(&self, dtype: DType, layout: &str) -> Result<Call> {
        if self.op == "gemm" {
            let form = if layout == "nchw" { "t" } else { "packed" };
            return format!("gemm {dtype} {} b={form}", self.problem).parse();
        }
        let has_indices = self.before.iter().chain(&self.after).any(|(name, _)| *name == "indices");
        let indices = match (has_indices, layout) {
            (false, _) => "",
            (true, "nchw") => "indices=i64",
            (true, _) => "indices=i32",
        };
        format!("{} {dtype} {} layout={layout} {indices}", self.op, self.problem).parse()
    }
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

impl Vectors {
    /// Reads one vector from each line that is not blank. There must be at least one, and a line may have 64 MiB. An
    /// error is an [`ErrorKind::InvalidArgument`] that gives the line and the cause.
    pub fn read(reader: impl BufRead) -> Result<Self> {
        Self::read_named(reader, "")
    }

    pub(crate) fn read_named(mut reader: impl BufRead, file: &str) -> Result<Self> {
        let (mut vectors, mut line) = (Vec::new(), Vec::new());
        for number in 1u64.. {
            let source = format!("{file}line {number}");
            line.clear();
            match reader.by_ref().take(LONGEST_LINE + 1).read_until(b'\n', &mut line) {
                Ok(0) => break,
                Ok(len) if len as u64 > LONGEST_LINE => {
                    return Err(invalid(format_args!(
                        "{source}: it is longer than {} MiB",
                        LONGEST_LINE >> 20
                    )));
                }
                Ok(_) => {}
                Err(error) => {
                    return Err(invalid(format_args!("{source}: {error}")).with_source(error));
                }
            }
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii_end();
            if !text.is_empty() {
                vectors.push(Vector::parse(text, &source).map_err(|error| error.context(&source))?);
            }
        }
        if vectors.is_empty() {
            return Err(invalid("there is no vector: each line should be a JSON object"));
        }
        Ok(Self(vectors))
    }

    /// How many there are. Each makes several cases.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Each vector in both layouts, and in each type that holds its inputs exactly, as far as `keep` says.
    pub(crate) fn cases(&self, keep: &mut dyn FnMut(DType) -> bool) -> Vec<Case> {
        let mut cases = Vec::new();
        for vector in &self.0 {
            for dtype in ELEMENT_TYPES {
                for layout in ["nchw", "nhwc"] {
                    if keep(dtype) && vector.fits(dtype) {
                        vector.add_cases(dtype, layout, &mut cases);
                    }
                }
            }
        }
        cases
    }
}

impl Vector {
    fn parse(text: &[u8], source: &str) -> Result<Self> {
        let fields = Fields::parse(text)?;
        if fields.has("b_hex") || fields.word("op").is_ok_and(|op| op == "gemm") {
            return Ok(Self {
                source: source.into(),
                disagreement: None,
                checks: quantised::checks(&fields)?,
            });
        }
        let is_conv = fields.has("op") && !fields.has("kind");
        let checks = if is_conv { conv::checks(&fields)? } else { pool::checks(&fields)? };
        let calls = checks.iter().map(|check| check.call(DType::F32, "nchw"));
        let operands = calls.collect::<Result<Vec<_>>>()?[0].operands();
        let recorded = joined(fields.sizes("y_shape")?, "x");
        let y = operands.iter().find(|operand| operand.name == "y");
        let disagreement = (y.map(|y| joined(y.layout.shape(), "x")))
            .filter(|shape| *shape != recorded)
            .map(|shape| format!("y is {shape}, not {recorded} ({source})"));
        Ok(Self { source: source.into(), disagreement, checks })
    }

    fn fits(&self, dtype: DType) -> bool {
        let inputs = self.checks.iter().flat_map(|check| &check.before);
        let floats = inputs.filter(|(name, _)| *name != "indices");
        let mut values = floats.flat_map(|(_, values)| values.iter());
        values.all(|&value| value.is_nan() || round(dtype, value) == value)
    }

    fn add_cases(&self, dtype: DType, layout: &str, cases: &mut Vec<Case>) {
        for check in &self.checks {
            let (source, Check { before, after, grain, .. }) = (self.source.clone(), check.clone());
            let method = match &self.disagreement {
                Some(disagreement) => Method::Refuted(disagreement.clone()),
                None => Method::Known(Known { source, before, after, is_exact: false, grain }),
            };
            // `parse` has tried the problem, and the other words suit any, but that quantised weights need f32.
            cases.extend(check.call(dtype, layout).map(|call| Case { call, method }));
        }
    }
}
