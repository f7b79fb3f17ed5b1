//! Pieces of messages.

use polyblas::Trace;

/// `text` with everything escaped that could steer a terminal or hide from a reader.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match Trace::escapes(c) {
            true => shown.extend(c.escape_debug()),
            false => shown.push(c),
        }
    }
    shown
}

/// A piece of the input for a message: printable, short, and in backticks.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("`{}…`", printable(&text[..end])),
        None => format!("`{}`", printable(text)),
    }
}

/// `3 calls`, or `1 call`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_marks_are_not() {
        assert_eq!(printable("परत ชั้นที่ \"\\\u{9b}\u{202e}\n"), r#"परत ชั้นที่ "\\u{9b}\u{202e}\n"#);
        for c in ('\0'..=char::MAX).filter(|&c| Trace::escapes(c)) {
            assert!(printable(&c.to_string()).starts_with('\\'), "{:x}", u32::from(c));
        }
    }
}
