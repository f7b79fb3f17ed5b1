//! JSON that is safe to show in a terminal, and to cut into lines by any rule.

use std::io::{self, Write};

use polyblas::Trace;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

pub fn write(writer: impl Write, object: &impl Serialize) -> serde_json::Result<()> {
    object.serialize(&mut Serializer::with_formatter(writer, Escaping))
}

/// JSON itself demands escapes only below U+0020.
struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        writer: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.chars().try_for_each(|c| match Trace::escapes(c) {
            true => (c.encode_utf16(&mut [0; 2]).iter())
                .try_for_each(|unit| write!(writer, "\\u{unit:04x}")),
            false => writer.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn keys_and_values_are_escaped_and_read_back() {
        let object = json!({ "\u{2028}": "परत ชั้นที่\u{9b}\u{202e}\u{e0041}\"\n" });
        let mut written = Vec::new();
        super::write(&mut written, &object).unwrap();
        let expected = r#"{"\u2028":"परत ชั้นที่\u009b\u202e\udb40\udc41\"\n"}"#;
        assert_eq!(str::from_utf8(&written).unwrap(), expected);
        assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), object);
    }
}
