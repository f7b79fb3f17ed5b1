//! XXH3-64, which runs several times faster than a read from the page cache.

use std::fmt;
use std::hash::Hasher as _;

/// A checksum. Its text is always 16 hex digits, so a header's size is known before its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Digest(u64);

impl Digest {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let digest = Self(u64::from_str_radix(text, 16).ok()?);
        (digest.to_string() == text).then_some(digest)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Default)]
pub(crate) struct Hasher(twox_hash::XxHash3_64);

impl Hasher {
    pub(crate) fn bytes(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    pub(crate) fn number(&mut self, number: usize) {
        self.bytes(&(number as u64).to_le_bytes());
    }

    pub(crate) fn text(&mut self, text: &str) {
        self.number(text.len());
        self.bytes(text.as_bytes());
    }

    pub(crate) fn finish(&self) -> Digest {
        Digest(self.0.finish())
    }
}
