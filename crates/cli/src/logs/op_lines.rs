//! Finds an op line among other text.

use polyblas::backend::Op;
use polyblas::{Call, DType};

use super::record::{Fault, FaultKind};

/// Whether `word` is the name of an op, as `is_same` compares them.
fn is_op(word: &str, is_same: fn(&str, &str) -> bool) -> bool {
    Op::NAMES.iter().any(|name| is_same(name, word))
}

/// The same for an element type.
fn is_type(word: &str, is_same: fn(&str, &str) -> bool) -> bool {
    DType::ELEMENTS.iter().any(|dtype| is_same(dtype.name(), word))
}

/// The text before a comment.
pub fn uncommented(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

/// The call on a line, which may follow a timestamp or another prefix.
pub fn read(line: &str) -> Result<Option<Call>, Fault> {
    let words: Vec<&str> = uncommented(line).split_whitespace().collect();
    let is_start = |pair: &[&str]| is_op(pair[0], str::eq) && is_type(pair[1], str::eq);
    let Some(start) = words.windows(2).position(is_start) else {
        let parsed = resembles_op_line(&words).then(|| words.join(" ").parse::<Call>());
        return parsed
            .transpose()
            .map_err(|error| Fault::new(FaultKind::Doubtful, error.to_string()));
    };
    words[start..].join(" ").parse::<Call>().map(Some).map_err(|error| {
        let is_timestamp = |word: &&str| !word.contains(|c: char| c.is_lowercase());
        let kind = match words[..start].iter().all(is_timestamp) {
            true => FaultKind::Malformed,
            false => FaultKind::Doubtful,
        };
        Fault::new(kind, error.to_string())
    })
}

/// Whether it is an op line with a slip in its op or its type.
fn resembles_op_line(words: &[&str]) -> bool {
    let word = |at: usize| words.get(at).copied().unwrap_or_default();
    (is_op(word(0), str::eq_ignore_ascii_case) || is_type(word(1), str::eq_ignore_ascii_case))
        && words.iter().any(|word| word.contains('='))
}
