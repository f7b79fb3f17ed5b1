//! The verbose records of oneDNN, and of MKL-DNN before it:
//! `onednn_verbose,[v1,][TIME,][primitive,]exec,ENGINE,PRIMITIVE,IMPL,PASS,TENSORS,ATTRIBUTES,AUX,PROBLEM,MS`.
//!
//! MKL-DNN 1.0 has no `ATTRIBUTES`, and 0.x no `ENGINE` either. The `gemm_api` of oneDNN 2 has no `AUX`.

mod attributes;
mod convolution;
mod eltwise;
mod pooling;
mod product;
mod rows;
mod sizes;
mod tensor;
mod windows;

use super::record::{Fault, FaultKind, ON_A_GPU, Record, leading_number};
use crate::output::quoted;

/// From version 1.1 to 2.4 the marker is `dnnl_verbose`.
pub const MARKERS: [&str; 2] = ["onednn_verbose,", "dnnl_verbose,"];
pub const MKL_DNN_MARKER: &str = "mkldnn_verbose,";

const NO_TYPES: &str =
    "MKL-DNN 0.x logs no types, scales or post-ops: its calls are replayed in f32, without them";
const NO_ATTRIBUTES: &str =
    "MKL-DNN 1.0 logs no scales or post-ops: its calls are replayed without them";

/// Whose marker a record has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Library {
    MklDnn,
    OneDnn,
}

pub enum Entry {
    Call(Record),
    /// A header's thread count.
    Threads(u32),
    /// Any other header, or the creation of a primitive.
    Other,
}

/// The fields of an executed primitive that describe it.
struct Primitive<'a> {
    name: &'a str,
    pass: &'a str,
    tensors: &'a str,
    attributes: &'a str,
    auxiliary: &'a str,
    problem: &'a str,
}

/// Reads what follows the marker.
pub fn read(text: &str, library: Library, is_terminated: bool) -> Result<Entry, Fault> {
    let fields: Vec<&str> = text.split(',').map(str::trim).collect();
    let is_execution = |field: &&str| matches!(*field, "exec" | "exec:external");
    let Some(at) = fields.iter().take(5).position(is_execution) else {
        let threads = fields.iter().find_map(|field| field.strip_prefix("nthr:"));
        return match threads.and_then(leading_number) {
            Some((threads, _)) => Ok(Entry::Threads(threads as u32)),
            None if !is_terminated && fields.len() < 4 && !fields.contains(&"info") => {
                Err(Fault::new(FaultKind::Cut, "the line ends early"))
            }
            None => Ok(Entry::Other),
        };
    };
    // A graph's time is that of its primitives, which have lines of their own.
    if fields[..at].contains(&"graph") {
        return Ok(Entry::Call(Record::skipped("graph partition")));
    }
    execution(&fields[at + 1..], library).map(Entry::Call)
}

/// Reads the fields after `exec`.
fn execution(fields: &[&str], library: Library) -> Result<Record, Fault> {
    let (engine, fields) = match fields {
        [engine, rest @ ..] if library == Library::OneDnn || ["cpu", "gpu"].contains(engine) => {
            (Some(*engine), rest)
        }
        _ => (None, fields),
    };
    let &[name, _, ref fields @ ..] = fields else {
        return Err(Fault::new(FaultKind::Cut, "the line ends early"));
    };
    let described = match (library, fields) {
        (Library::MklDnn, &[pass, tensors, auxiliary, problem, ref time @ ..]) => {
            Some((Primitive { name, pass, tensors, attributes: "", auxiliary, problem }, time))
        }
        (Library::OneDnn, &[pass, tensors, attributes, problem, ref time @ ..])
            if name == "gemm_api" && !problem.is_empty() =>
        {
            Some((Primitive { name, pass, tensors, attributes, auxiliary: "", problem }, time))
        }
        (Library::OneDnn, &[pass, tensors, attributes, auxiliary, problem, ref time @ ..]) => {
            Some((Primitive { name, pass, tensors, attributes, auxiliary, problem }, time))
        }
        _ => None,
    };
    // Only a field after it shows that the problem is whole.
    let described = described.filter(|(_, time)| !time.is_empty());
    let seconds = described.as_ref().and_then(|(_, time)| seconds(time));
    let translate = match name {
        "pooling" | "pooling_v2" => pooling::record,
        "convolution" | "deconvolution" => convolution::record,
        "eltwise" => eltwise::record,
        "softmax" | "softmax_v2" => rows::softmax,
        "layer_normalization" => rows::norm,
        "matmul" | "gemm_api" => product::matmul,
        "inner_product" => product::inner_product,
        _ => return Ok(Record { seconds, ..Record::skipped(name) }),
    };
    let Some((mut primitive, _)) = described else {
        return Err(Fault::new(FaultKind::Cut, "the line ends before the time").within(name));
    };
    let descriptors = engine.is_none().then(|| tensor::descriptors_of_formats(primitive.tensors));
    primitive.tensors = descriptors.as_deref().unwrap_or(primitive.tensors);
    let mut record = match primitive.obstacle() {
        Some(obstacle) => Record::skipped(format!("{name} {obstacle}")),
        None => translate(&primitive).map_err(|fault| fault.within(name))?,
    };
    record.seconds = seconds;
    if library == Library::MklDnn {
        record.note(if engine.is_none() { NO_TYPES } else { NO_ATTRIBUTES });
    }
    if engine.is_some_and(|engine| engine.starts_with("gpu")) {
        record.note(ON_A_GPU);
    }
    Ok(record)
}

/// The time in a record's last fields. A decimal comma, as some locales have it, makes two of them.
fn seconds(fields: &[&str]) -> Option<f64> {
    let milliseconds = match *fields {
        [whole, fraction, ..] if whole.bytes().all(|byte| byte.is_ascii_digit()) => {
            &format!("{whole}.{fraction}")
        }
        _ => *fields.first()?,
    };
    let (milliseconds, rest) = leading_number(milliseconds)?;
    // A field too many would put a problem such as `3x4` here.
    (!rest.starts_with(['x', ':'])).then_some(milliseconds / 1e3)
}

impl Primitive<'_> {
    /// What keeps it from being replayed, worded to follow its name.
    fn obstacle(&self) -> Option<&'static str> {
        // A size that is set only at run time shows as a star, or as the least integer.
        if self.problem.contains('*') || self.problem.contains("-9223372036854775808") {
            Some("whose sizes are not in the log")
        } else if self.tensors.contains('*') {
            Some("whose strides are not in the log")
        } else {
            self.tensors.contains(":sparse:").then_some("of a sparse tensor")
        }
    }

    /// A value in its auxiliary field.
    fn option(&self, key: &str) -> Option<&str> {
        self.auxiliary.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix(':'))
    }

    fn unknown_pass(&self) -> Fault {
        Fault::malformed(format!("{} is not a forward or backward pass", quoted(self.pass)))
    }
}
