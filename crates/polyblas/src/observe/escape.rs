//! Users' text in the trace and in the guard's lines.

use std::fmt::{self, Write};

/// Whether `character` can steer a terminal, break a line, reorder the text around it or hide in it. Combining marks and
/// joiners cannot: many scripts are written with them.
pub(super) fn is_escaped(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            // Marks, embeddings, overrides and isolates of direction.
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
            // The separators of lines and of paragraphs.
            | '\u{2028}' | '\u{2029}'
            // Spaces of no width, invisible operators, obsolete formats, annotations and tags.
            | '\u{200b}' | '\u{feff}' | '\u{2060}'..='\u{2064}' | '\u{206a}'..='\u{206f}'
            | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}'
        )
}

/// Shows text with JSON's escapes for the characters that [`is_escaped`] names.
pub(crate) struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '\n' => f.write_str("\\n"),
            _ if is_escaped(character) => (character.encode_utf16(&mut [0; 2]).iter())
                .try_for_each(|unit| write!(f, "\\u{unit:04x}")),
            _ => f.write_char(character),
        })
    }
}
