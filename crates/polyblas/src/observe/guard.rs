//! The guard: which values of a call are checked, and what happens to one that is not finite.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use polyblas_backend::exhaustive::Op;
use polyblas_backend::{
    Access, Backend, Call, Error, ErrorKind, Gemm, Operand, Outcome, Result, Stats, f16,
};

use super::finding::Site;
use super::scan::{Arrangement, Scanner};
use super::{Context, NonFinite, Origin, Report, Watched, output};
use crate::env::invalid;

/// After this many warnings of one origin, only those whose number is a power of two are printed.
const FREE_WARNINGS: u64 = 4;

/// What an engine does about infinities and NaNs in the inputs and outputs of its ops.
///
/// What an op does not read is not an input: C if `beta = 0`, or A and B if `alpha = 0`. [`stats`](crate::Engine::stats)
/// is never guarded, since it is the way to look at such values. Nor is −inf in the mask of a softmax reported.
///
/// ```
/// use polyblas::{Engine, Guard, NonFinite, Origin};
///
/// let engine = Engine::builder().guard(Guard::Error).build()?;
/// let error = engine.labelled("layer 5").scal(1e30, &mut [1.0f32, 1e30]).unwrap_err();
/// let found = NonFinite::of(&error).unwrap();
/// assert_eq!((found.label(), found.origin(), found.first_index()), (Some("layer 5"), Origin::MadeHere, 1));
/// # Ok::<(), polyblas::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Guard {
    /// It does not look.
    #[default]
    Off,
    /// The call fails with [`ErrorKind::NonFinite`]. If the value is in an input, the op does not run.
    Error,
    /// It prints a warning to standard error, and goes on. Repeats are printed ever more rarely.
    Warn,
    /// As `Warn`, and it prints the mean and deviation of each output of a [labelled](crate::Engine::labelled) call.
    Verbose,
}

impl Guard {
    fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Error => "error",
            Self::Warn => "warn",
            Self::Verbose => "verbose",
        }
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads `off`, `error`, `warn` or `verbose`, in any case.
impl FromStr for Guard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::Off, Self::Error, Self::Warn, Self::Verbose]
            .into_iter()
            .find(|level| level.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| invalid("the guard must be off, error, warn or verbose"))
    }
}

/// The statistics of an operand or a scalar.
struct Reading {
    name: &'static str,
    shape: Vec<usize>,
    stats: Stats,
}

impl Reading {
    fn scalar(name: &'static str, value: f64) -> Self {
        Self { name, shape: Vec::new(), stats: Stats::of(value) }
    }
}

/// A guard that is on.
pub(crate) struct Inspector {
    level: Guard,
    scanner: Scanner,
    /// By [`Origin`], so that a mask of −inf in every call cannot drown the first overflow.
    warnings: [AtomicU64; 2],
}

impl Inspector {
    /// It scans with the first of `scanners` that can do so in place.
    pub fn new(level: Guard, scanners: Vec<Arc<dyn Backend>>) -> Self {
        Self { level, scanner: Scanner::new(scanners), warnings: Default::default() }
    }

    /// Checks what the call is about to read.
    pub(super) fn before(
        &self,
        context: &Context<'_>,
        job: &dyn Watched,
        report: &mut Report,
    ) -> Result<()> {
        if !is_guarded(context) {
            return Ok(());
        }
        let call = &context.call;
        // A gemm that is lowered to something else has no product.
        let unread: &[&str] = match context.route.lowered() == Some(call) {
            true => &[],
            false => &["alpha", "a", "b"],
        };
        let alpha = match call.op().exhaustive() {
            Op::Fill(_) => "value",
            Op::Gemm(_) | Op::TensorGemm(_) | Op::Scal(_) | Op::Axpy(_) => "alpha",
            // Theirs is always 1.
            Op::Copy(_) | Op::Convert(_) | Op::TensorCopy(_) | Op::Dot(_) | Op::Stats(_) => "alpha",
            Op::Pool(_) | Op::PoolBackward(_) | Op::Activate(_) | Op::Softmax(_) | Op::Norm(_) => {
                "alpha"
            }
            Op::Conv(_) | Op::ConvBackwardData(_) | Op::ConvBackwardWeights(_) => "alpha",
        };
        for (name, value) in [(alpha, call.alpha()), ("beta", call.beta())] {
            if !value.is_finite() && !unread.contains(&name) {
                return self.found(context, Reading::scalar(name, value), Origin::CameIn, report);
            }
        }
        for (index, operand) in call.operands().iter().enumerate() {
            if operand.access != Access::Write
                && !unread.contains(&operand.name)
                && let Some(reading) = self.read(call, job, index, operand)?
                && reading.stats.non_finite() > 0
            {
                return self.found(context, reading, Origin::CameIn, report);
            }
        }
        Ok(())
    }

    /// Checks what the call has written or returned.
    pub(super) fn after(
        &self,
        context: &Context<'_>,
        job: &dyn Watched,
        outcome: Outcome,
        report: &mut Report,
    ) -> Result<()> {
        let logs = self.level == Guard::Verbose && context.label.is_some();
        let inputs_were_finite = report.warning.is_none();
        if !is_guarded(context) || !(logs || inputs_were_finite) {
            return Ok(());
        }
        let mut readings = Vec::new();
        if let Outcome::Scalar(value) = outcome {
            readings.push(Reading::scalar("result", value));
        }
        for (index, operand) in context.call.operands().iter().enumerate() {
            if operand.access != Access::Read {
                readings.extend(self.read(&context.call, job, index, operand)?);
            }
        }
        for reading in readings {
            if logs {
                log(context, &reading);
            }
            if inputs_were_finite && reading.stats.non_finite() > 0 {
                return match scales(&context.call, job)?
                    .filter(|scales| scales.stats.non_finite() > 0)
                {
                    Some(scales) => self.found(context, scales, Origin::CameIn, report),
                    None => self.found(context, reading, Origin::MadeHere, report),
                };
            }
        }
        Ok(())
    }

    /// `None` for an operand of integers.
    fn read(
        &self,
        call: &Call,
        job: &dyn Watched,
        index: usize,
        operand: &Operand,
    ) -> Result<Option<Reading>> {
        let Some(values) = job.floats(index, operand.dtype) else {
            return Ok(None);
        };
        let (name, mut arrangement) = (operand.name, Arrangement::Strided);
        if name == "mask" {
            arrangement = Arrangement::Mask;
        }
        let shape = match (call.op().exhaustive(), operand.layout.shape()) {
            (Op::Gemm(gemm), _) if name == "b" && gemm.b_is_packed() => {
                arrangement = Arrangement::Panels(gemm.n());
                vec![gemm.k(), gemm.n()]
            }
            (Op::Pool(_) | Op::PoolBackward(_) | Op::TensorGemm(_) | Op::TensorCopy(_), shape) => {
                shape.to_vec()
            }
            (Op::Conv(_) | Op::ConvBackwardData(_) | Op::ConvBackwardWeights(_), shape) => {
                shape.to_vec()
            }
            (Op::Gemm(_), &[1, rows, cols]) => vec![rows, cols],
            (Op::Gemm(_), shape) => shape.to_vec(),
            (
                Op::Copy(_)
                | Op::Convert(_)
                | Op::Scal(_)
                | Op::Fill(_)
                | Op::Axpy(_)
                | Op::Activate(_)
                | Op::Softmax(_)
                | Op::Norm(_)
                | Op::Dot(_)
                | Op::Stats(_),
                shape,
            ) => match *shape {
                [1, 1, len] => vec![len],
                [1, rows, cols] => vec![rows, cols],
                _ => shape.to_vec(),
            },
        };
        let stats = self.scanner.scan(values, arrangement).map_err(|error| {
            error.context(format_args!("the guard cannot scan {name} of `{call}`"))
        })?;
        Ok(Some(Reading { name, shape, stats }))
    }

    fn found(
        &self,
        context: &Context<'_>,
        reading: Reading,
        origin: Origin,
        report: &mut Report,
    ) -> Result<()> {
        let found = NonFinite {
            call: context.call.clone(),
            backend: context.backend().to_owned(),
            label: context.label.map(str::to_owned),
            operand: reading.name,
            origin,
            shape: reading.shape,
            stats: reading.stats,
        };
        if self.level == Guard::Error {
            return Err(Error::new(ErrorKind::NonFinite, &found).with_source(found));
        }
        let number = self.warnings[origin as usize].fetch_add(1, Relaxed) + 1;
        if number < FREE_WARNINGS {
            output::print(format_args!("warning: {found}"));
        } else if number.is_power_of_two() {
            let next = number.saturating_mul(2);
            output::print(format_args!(
                "warning: {found} (number {number} of its kind; the next one shown is number {next})"
            ));
        }
        report.warning = Some(found);
        Ok(())
    }
}

/// The scales of quantised weights, row by row. Reading them is slow, and one that is not finite always shows in C unless
/// it is clamped away, so they are read only then.
fn scales(call: &Call, job: &dyn Watched) -> Result<Option<Reading>> {
    let blocks = call.op().product().and_then(Gemm::b_blocks).filter(|_| call.alpha() != 0.0);
    let Some((blocks, bytes)) = blocks.zip(job.bytes(1)) else { return Ok(None) };
    let (bytes, format, mut stats) = (bytes.to_vec()?, blocks.format(), Stats::default());
    let per_row = blocks.k() / format.block_len();
    for block in 0..blocks.n() * per_row {
        for byte in format.scale_bytes().step_by(2) {
            let at = blocks.offset(block / per_row, block % per_row, byte);
            stats = stats
                .followed_by(Stats::of(f16::from_le_bytes([bytes[at], bytes[at + 1]]).to_f64()));
        }
    }
    Ok(Some(Reading {
        name: "b's scales",
        shape: vec![blocks.n(), per_row * format.scale_bytes().len() / 2],
        stats,
    }))
}

/// A call that no backend will run computes nothing, or fails for a reason of its own.
fn is_guarded(context: &Context<'_>) -> bool {
    context.route.backend().is_some() && !matches!(context.call.op().exhaustive(), Op::Stats(_))
}

fn log(context: &Context<'_>, Reading { name, stats, .. }: &Reading) {
    let site = Site(context.label, &context.call, context.backend());
    let summary = stats.finite.map_or(String::new(), |finite| {
        format!(
            "mean={:.3e} deviation={:.3e} min={:.3e} max={:.3e} ",
            finite.mean, finite.deviation, finite.min, finite.max
        )
    });
    let non_finite = stats.non_finite();
    output::print(format_args!("{site}: {name}: {summary}non_finite={non_finite}"));
}
