//! What format 1 adds to safetensors: versions and checksums, as entries of the metadata.

use std::fmt;

use crate::checksum::{Digest, Hasher};
use crate::container::Metadata;
use crate::error::Quoted;
use crate::{Error, ErrorKind, Result, TensorInfo};

/// The version of the format that this crate writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

const RESERVED: &str = "polyblas.";
const FORMAT_KEY: &str = "polyblas.format";
const WRITER_KEY: &str = "polyblas.writer";
const SCHEMA_KEY: &str = "polyblas.schema";
const HEADER_KEY: &str = "polyblas.header";

const THIS_WRITER: &str = concat!(
    env!("CARGO_PKG_VERSION_MAJOR"),
    ".",
    env!("CARGO_PKG_VERSION_MINOR"),
    ".",
    env!("CARGO_PKG_VERSION_PATCH"),
);

fn checksum_key(tensor: &TensorInfo) -> String {
    format!("polyblas.xxh3.{}", tensor.name())
}

/// The release of polyblas that wrote a file. It displays as `major.minor.patch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Version {
    /// The first number.
    pub major: u32,
    /// The second number.
    pub minor: u32,
    /// The third number.
    pub patch: u32,
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.splitn(3, '.').map(number);
        Some(Self { major: numbers.next()??, minor: numbers.next()??, patch: numbers.next()?? })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// The versions in a file that polyblas wrote.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Manifest {
    pub(crate) format: u32,
    pub(crate) writer: Version,
    pub(crate) schema: u32,
}

impl Manifest {
    /// `None` for a plain safetensors file. One entry of ours is enough to demand them all, so
    /// damage to a key cannot turn a checked file into an unchecked one.
    pub(crate) fn parse(metadata: &Metadata) -> Result<Option<Self>> {
        if !is_snapshot(metadata) {
            return Ok(None);
        }
        refuse_newer_format(metadata)?;
        Ok(Some(Self {
            format: entry(metadata, FORMAT_KEY, |text| number(text).filter(|&n| n > 0))?,
            writer: entry(metadata, WRITER_KEY, Version::parse)?,
            schema: entry(metadata, SCHEMA_KEY, number)?,
        }))
    }
}

/// Whether polyblas wrote the file that has this metadata.
pub(crate) fn is_snapshot(metadata: &Metadata) -> bool {
    metadata.keys().any(|key| is_reserved(key))
}

pub(crate) fn is_reserved(key: &str) -> bool {
    key.starts_with(RESERVED)
}

pub(crate) fn refuse_newer_format(metadata: &Metadata) -> Result<()> {
    let format = metadata.get(FORMAT_KEY).and_then(|text| number(text));
    let Some(format) = format.filter(|&format| format > FORMAT) else {
        return Ok(());
    };
    let writer = metadata.get(WRITER_KEY).map_or("unknown", String::as_str);
    let message = format!(
        "the file has format {format} (from polyblas {writer}), but polyblas {THIS_WRITER} reads \
         only up to format {FORMAT}; upgrade it"
    );
    Err(Error::new(ErrorKind::NewerFormat, message))
}

/// The user's metadata with ours added. `digests` go with `tensors`.
pub(crate) fn compose(
    user: &Metadata,
    schema: u32,
    tensors: &[&TensorInfo],
    digests: &[Digest],
) -> Metadata {
    let mut metadata = user.clone();
    metadata.insert(FORMAT_KEY.into(), FORMAT.to_string());
    metadata.insert(WRITER_KEY.into(), THIS_WRITER.into());
    metadata.insert(SCHEMA_KEY.into(), schema.to_string());
    for (tensor, digest) in tensors.iter().zip(digests) {
        metadata.insert(checksum_key(tensor), digest.to_string());
    }
    let digest = header_digest(&metadata, tensors.to_vec());
    metadata.insert(HEADER_KEY.into(), digest.to_string());
    metadata
}

pub(crate) fn tensor_digest(metadata: &Metadata, tensor: &TensorInfo) -> Result<Digest> {
    entry(metadata, &checksum_key(tensor), Digest::parse)
}

pub(crate) fn verify_header(metadata: &Metadata, tensors: Vec<&TensorInfo>) -> Result<()> {
    if entry(metadata, HEADER_KEY, Digest::parse)? == header_digest(metadata, tensors) {
        return Ok(());
    }
    Err(Error::damaged(
        "the header fails its checksum: a name, type, shape, version or metadata entry has changed",
    ))
}

/// Covers the header's meaning and not its text, so that it survives another tool's rewrite.
fn header_digest(metadata: &Metadata, mut tensors: Vec<&TensorInfo>) -> Digest {
    let mut hasher = Hasher::default();
    let entries = metadata.iter().filter(|(key, _)| *key != HEADER_KEY);
    hasher.number(entries.clone().count());
    for (key, value) in entries {
        hasher.text(key);
        hasher.text(value);
    }
    tensors.sort_by_key(|tensor| tensor.name());
    for tensor in tensors {
        hasher.text(tensor.name());
        hasher.text(tensor.dtype().name());
        hasher.number(tensor.shape().len());
        tensor.shape().iter().for_each(|&len| hasher.number(len));
    }
    hasher.finish()
}

fn entry<T>(metadata: &Metadata, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
    let damaged = |why: &str| Error::damaged(format!("the metadata entry {} {why}", Quoted(key)));
    let text = metadata.get(key).ok_or_else(|| damaged("is missing"))?;
    parse(text).ok_or_else(|| damaged(&format!("has the bad value {}", Quoted(text))))
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
