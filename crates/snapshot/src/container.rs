//! The safetensors layer: a length, a JSON header, and the tensors' data end to end.
//!
//! The `safetensors` crate writes the tensors' entries and checks that they tile the data. The rest
//! is done here, because the crate drops a repeated name silently, writes its metadata in random
//! order, wants the whole file in memory to check its length, and does not say which entry is at fault.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::fmt;

use safetensors::SafeTensorError;
use safetensors::tensor::{Metadata as Layout, TensorInfo as Record};
use serde::de::{self, MapAccess, Visitor};
use serde::ser::{SerializeMap, Serializer};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::error::Quoted;
use crate::storage::Storage;
use crate::tensor::zeroed;
use crate::{DType, Error, ErrorKind, Result, TensorInfo, foreign, manifest};

pub(crate) type Metadata = BTreeMap<String, String>;

/// The one name that a tensor cannot have.
pub(crate) const METADATA_KEY: &str = "__metadata__";
/// The largest header that safetensors readers accept.
const MAX_HEADER: u64 = 100_000_000;
/// The size of the header's length, and the alignment of the data.
const PREFIX: usize = 8;

/// A header to write.
struct Header {
    metadata: Metadata,
    records: Vec<(String, Record)>,
}

/// Everything before the data, for tensors that follow in the given order.
pub(crate) fn encode(metadata: Metadata, tensors: &[&TensorInfo]) -> Result<Vec<u8>> {
    let mut records = Vec::with_capacity(tensors.len());
    let mut end = 0usize;
    for tensor in tensors {
        let start = end;
        end = (start.checked_add(tensor.byte_len()))
            .filter(|&end| isize::try_from(end).is_ok())
            .ok_or_else(|| Error::invalid("the tensors together are too large to address"))?;
        let record = Record {
            dtype: tensor.dtype().to_safetensors(),
            shape: tensor.shape().to_vec(),
            data_offsets: (start, end),
        };
        records.push((tensor.name().to_owned(), record));
    }

    let mut bytes = vec![0; PREFIX];
    serde_json::to_writer(&mut bytes, &Header { metadata, records })
        .map_err(|error| Error::invalid(format!("cannot encode the header: {error}")))?;
    bytes.resize(bytes.len().next_multiple_of(PREFIX), b' ');
    let len = (bytes.len() - PREFIX) as u64;
    if len > MAX_HEADER {
        return Err(Error::invalid(format!(
            "names and metadata need a header of {len} bytes, and safetensors allows {MAX_HEADER}; \
             store large values as U8 tensors"
        )));
    }
    bytes[..PREFIX].copy_from_slice(&len.to_le_bytes());
    Ok(bytes)
}

/// A header's text, not yet parsed.
pub(crate) struct HeaderText {
    json: Vec<u8>,
    file_len: u64,
}

impl HeaderText {
    pub(crate) fn read(storage: &Storage) -> Result<Self> {
        let file_len = storage.len();
        let mut start = vec![0; file_len.min(foreign::PROBE as u64) as usize];
        storage.read(0, &mut start)?;
        let mut json = zeroed(header_len(&start, file_len)?)?;
        storage.read(PREFIX as u64, &mut json)?;
        Ok(Self { json, file_len })
    }

    /// The metadata alone, which a newer format keeps readable whatever else it changes.
    fn metadata(&self) -> Option<Metadata> {
        #[derive(Deserialize)]
        struct OnlyMetadata {
            __metadata__: Metadata,
        }
        let header: OnlyMetadata = serde_json::from_slice(&self.json).ok()?;
        Some(header.__metadata__)
    }

    /// The metadata, and each tensor with its position in the file.
    pub(crate) fn parse(self) -> Result<(Metadata, Vec<(TensorInfo, u64)>)> {
        self.parse_this_format().or_else(|error| {
            // What looks like damage may be a feature of a newer format.
            manifest::refuse_newer_format(&self.metadata().unwrap_or_default())?;
            Err(error)
        })
    }

    fn parse_this_format(&self) -> Result<(Metadata, Vec<(TensorInfo, u64)>)> {
        let Parsed { metadata, entries, .. } = Parsed::from_json(&self.json)?;
        let metadata = strings(metadata)?;
        let data_start = (PREFIX + self.json.len()) as u64;
        let mut tensors = Vec::with_capacity(entries.len());
        let mut records = Vec::with_capacity(entries.len());
        for (name, entry) in entries {
            let info = entry.describe(&name, &metadata).map_err(|error| error.in_tensor(&name))?;
            let Entry { shape, data_offsets, .. } = entry;
            records
                .push((name, Record { dtype: info.dtype().to_safetensors(), shape, data_offsets }));
            tensors.push((info, data_start.saturating_add(data_offsets.0 as u64)));
        }

        records.sort_by_key(|(_, record)| record.data_offsets);
        let layout = Layout::new(None, records).map_err(|error| match error {
            SafeTensorError::InvalidOffset(name) => {
                Error::damaged("its data overlaps another tensor's, or follows a gap")
                    .in_tensor(&name)
            }
            other => Error::damaged(other),
        })?;

        let (has, needs) = (self.file_len, data_start.saturating_add(layout.data_len() as u64));
        let sizes = format!("the file has {has} bytes, but its header describes {needs}");
        match has.cmp(&needs) {
            Ordering::Less => Err(Error::truncated(sizes)),
            Ordering::Greater => Err(forbidden(match has - needs {
                1 => format!("1 extra byte follows the last tensor: {sizes}"),
                extra => format!("{extra} extra bytes follow the last tensor: {sizes}"),
            })),
            Ordering::Equal => Ok((metadata, tensors)),
        }
    }
}

/// What a careless writer is likelier to have caused than a failing disk.
fn forbidden(what: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Damaged, format!("not valid safetensors: {what}"))
}

fn strings(metadata: BTreeMap<String, Value>) -> Result<Metadata> {
    let entries = metadata.into_iter().map(|(key, value)| {
        let found = match value {
            Value::String(text) => return Ok((key, text)),
            Value::Null => "null",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
        };
        Err(forbidden(format!("the metadata entry {} is {found}, not a string", Quoted(&key))))
    });
    entries.collect()
}

/// The header's length once it is known to fit the limit and the file, or what the file is instead.
fn header_len(start: &[u8], file_len: u64) -> Result<usize> {
    let foreign = |what| Error::new(ErrorKind::Foreign, format!("not a safetensors file: {what}"));
    let known = || foreign::identify(start).map(|what| foreign(format!("it is {what}")));
    if start.is_empty() {
        return Err(Error::truncated("the file is empty"));
    }
    let Some((prefix, json @ [_, ..])) = start.split_first_chunk::<PREFIX>() else {
        let too_short = || Error::truncated(format!("{file_len} bytes cannot hold a header"));
        return Err(known().unwrap_or_else(too_short));
    };

    let len = u64::from_le_bytes(*prefix);
    let room = file_len - PREFIX as u64;
    let is_allowed = (2..=MAX_HEADER).contains(&len);
    let opens_object = matches!(json.trim_ascii_start(), [] | [b'{', ..]);
    if is_allowed && opens_object && len <= room {
        Ok(len as usize)
    } else if is_allowed && opens_object {
        Err(Error::truncated(format!(
            "the header should have {len} bytes, but the file ends after {room} of them"
        )))
    } else if is_allowed && len <= room {
        Err(Error::damaged("the header does not start with `{`"))
    } else if let Some(error) = known() {
        Err(error)
    } else if json.starts_with(b"{\"") {
        Err(Error::damaged(format!(
            "the header's length is given as {len} bytes, outside 2 to {MAX_HEADER}"
        )))
    } else if start.iter().all(|&byte| byte == 0) {
        Err(Error::damaged("the file starts with zeros, as after an interrupted copy or download"))
    } else {
        Err(foreign(format!("it starts with the bytes {prefix:02x?}")))
    }
}

impl Serialize for Header {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(METADATA_KEY, &self.metadata)?;
        for (name, record) in &self.records {
            map.serialize_entry(name, record)?;
        }
        map.end()
    }
}

/// A tensor's entry as the file has it.
#[derive(Deserialize)]
#[serde(expecting = "a map with dtype, shape and data_offsets")]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (usize, usize),
}

impl Entry {
    fn describe(&self, name: &str, metadata: &Metadata) -> Result<TensorInfo> {
        let Self { dtype, shape, data_offsets: (start, end) } = self;
        let dtype = DType::named(dtype).ok_or_else(|| {
            let unknown = format!("its dtype {} is unknown to this release", Quoted(dtype));
            match manifest::is_snapshot(metadata) {
                true => Error::new(
                    ErrorKind::Damaged,
                    format!("{unknown}: the header is damaged, or a newer release wrote it"),
                ),
                false => Error::new(ErrorKind::UnknownType, unknown),
            }
        })?;
        (TensorInfo::new(name, dtype, shape).ok())
            .filter(|info| end.checked_sub(*start) == Some(info.byte_len()))
            .ok_or_else(|| {
                Error::damaged(format!("{dtype} {shape:?} does not fit bytes {start} to {end}"))
            })
    }
}

/// A header as far as it has been parsed.
#[derive(Default)]
struct Parsed {
    metadata: BTreeMap<String, Value>,
    entries: Vec<(String, Entry)>,
    /// The name whose value could not be parsed.
    failed_at: Option<String>,
}

impl Parsed {
    fn from_json(json: &[u8]) -> Result<Self> {
        let mut parsed = Self::default();
        let mut parser = serde_json::Deserializer::from_slice(json);
        let Err(error) = parser.deserialize_map(&mut parsed).and_then(|()| parser.end()) else {
            return Ok(parsed);
        };
        let damaged = |part| Error::damaged(format!("{part} cannot be parsed: {error}"));
        Err(match parsed.failed_at.as_deref() {
            None => damaged("the header"),
            Some(METADATA_KEY) => damaged("the header's metadata"),
            Some(name) => damaged("its entry in the header").in_tensor(name),
        })
    }
}

impl<'de> Visitor<'de> for &mut Parsed {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map from names to tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut seen = HashSet::new();
        while let Some(name) = map.next_key::<String>()? {
            if !seen.insert(name.clone()) {
                return Err(de::Error::custom(format!("{} appears twice", Quoted(&name))));
            }
            let read = if name == METADATA_KEY {
                map.next_value::<Option<_>>().map(|read| self.metadata = read.unwrap_or_default())
            } else {
                map.next_value().map(|entry| self.entries.push((name.clone(), entry)))
            };
            read.inspect_err(|_| self.failed_at = Some(name))?;
        }
        Ok(())
    }
}
