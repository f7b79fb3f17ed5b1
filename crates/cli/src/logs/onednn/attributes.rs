//! Scales and post-ops: `attr-post-ops:sum:0.5+eltwise_relu`, and before version 2.4 `post_ops:'sum;eltwise_relu;';`.

use super::eltwise;
use crate::logs::record::{Fault, Fused, Record};
use crate::output::quoted;

/// The attributes that are read here, and those that do not change the result.
const KNOWN: [&str; 6] = ["fpmath", "oscale", "scales", "post-ops", "scratchpad", "deterministic"];

/// oneDNN's own limit.
const MAX_POST_OPS: usize = 32;

/// The attributes that an op can have. It notes the others.
pub fn read(attributes: &str, record: &mut Record) -> Result<Fused, Fault> {
    let mut fused = Fused::NOTHING;
    fused.tf32 =
        ["tf32", "any"].iter().any(|mode| attributes.contains(&format!("attr-fpmath:{mode}")));
    if attributes.contains("attr-fpmath:bf16") || attributes.contains("attr-fpmath:f16") {
        record.note("The log let oneDNN round f32 to 16 bits; the replay computes in f32");
    }
    match common_scale(attributes) {
        Some(alpha) => fused.alpha = alpha,
        None if attributes.contains("scale") => {
            record.note("The log omits the values of scales: they are replayed as alpha=1");
        }
        None => {}
    }
    let names = attributes
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("attr-")?.split(':').next());
    for name in names.filter(|name| !KNOWN.contains(name)).take(MAX_POST_OPS) {
        record.note(format!("The attribute {} is left out", quoted(name)));
    }

    // Nothing can follow an activation, or a post-op that is left out.
    let mut is_closed = false;
    for (at, post_op) in post_ops(attributes).enumerate() {
        match post_op.split(':').collect::<Vec<_>>()[..] {
            ["sum"] if at == 0 => fused.beta = 1.0,
            ["sum", scale, ..] if at == 0 => {
                fused.beta = scale.parse().map_err(|_| {
                    Fault::malformed(format!(
                        "the scale of `sum` is {}, not a number",
                        quoted(scale)
                    ))
                })?;
            }
            ref fields => {
                match eltwise::activation(fields).filter(|_| !is_closed) {
                    Some(activation) => fused.activation = activation,
                    None => note_left_out(post_op, record),
                }
                is_closed = true;
            }
        }
    }
    Ok(fused)
}

/// One scale for all outputs, unless it is set at run time: then it shows as `nan` or `*`.
fn common_scale(attributes: &str) -> Option<f64> {
    let keys = ["oscale:0:", "oscale:common:", "attr-scales:src:common:"];
    let (_, rest) = keys.iter().find_map(|key| attributes.split_once(key))?;
    rest.split([' ', ';']).next()?.parse().ok().filter(|scale: &f64| !scale.is_nan())
}

pub fn post_ops(attributes: &str) -> impl Iterator<Item = &str> {
    let list = match attributes.split_once("post_ops:'") {
        Some((_, rest)) => rest.split('\'').next(),
        None => attributes
            .split_once("attr-post-ops:")
            .and_then(|(_, rest)| rest.split_whitespace().next()),
    };
    let list = list.unwrap_or_default();
    // A plus before a digit is the sign of an exponent, as in `sum:1e+07`.
    let separators = list.match_indices(['+', ';']).map(|(at, _)| at);
    let ends = separators.filter(|at| !list[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
    ends.chain([list.len()])
        .scan(0, |start, end| Some(&list[std::mem::replace(start, end + 1)..end]))
        .filter(|post_op| !post_op.is_empty())
        .take(MAX_POST_OPS)
}

/// For a primitive whose op has no epilogue.
pub fn leave_out_post_ops(attributes: &str, record: &mut Record) {
    post_ops(attributes).for_each(|post_op| note_left_out(post_op, record));
}

fn note_left_out(post_op: &str, record: &mut Record) {
    let name = post_op.split(':').next().unwrap_or_default();
    record.note(format!("The post-op {} is left out", quoted(name)));
}
