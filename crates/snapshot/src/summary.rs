//! Reads a tensor of any type for its statistics and the verdict of its checksum.

use half::{bf16, f16};

use crate::source::{Entry, Source};
use crate::storage::Storage;
use crate::{DType, ErrorKind, Result, Statistics};

/// The bytes decoded at once. As `f64`, a block of `f32` fits L1.
const BLOCK: usize = 8 << 10;

/// The verdict of a tensor's checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    /// The data is what was saved.
    Verified,
    /// The data has changed since it was saved.
    Mismatch,
    /// There is no checksum, or the snapshot was opened unchecked.
    Unchecked,
}

/// What [`Snapshot::summary`](crate::Snapshot::summary) finds.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    checksum: Checksum,
    statistics: Option<Statistics>,
}

impl Summary {
    /// Whether the data is what was saved.
    pub fn checksum(&self) -> Checksum {
        self.checksum
    }

    /// The statistics of the data as it was read, damaged or not. `None` for the 6-bit types,
    /// whose packing safetensors leaves open.
    pub fn statistics(&self) -> Option<&Statistics> {
        self.statistics.as_ref()
    }

    pub(crate) fn of(entry: &Entry, storage: &Storage) -> Result<Self> {
        let decoder = decoder(entry.info.dtype());
        let mut statistics = Statistics::default();
        let mut values = Vec::new();
        let streamed = entry.stream(storage, &mut |piece| {
            if let Some(decode) = &decoder {
                for block in piece.chunks(BLOCK) {
                    decode(block, &mut values);
                    statistics.absorb(&mut values);
                }
            }
            Ok(())
        });
        // Only a stored tensor is sure to have been seen whole before its mismatch.
        let is_stored = matches!(*entry.source, Source::Stored(..));
        let checksum = match streamed {
            Ok(()) if entry.is_checked() => Checksum::Verified,
            Ok(()) => Checksum::Unchecked,
            Err(error) if is_stored && error.kind() == ErrorKind::ChecksumMismatch => {
                Checksum::Mismatch
            }
            Err(error) => return Err(error),
        };
        let statistics = decoder.map(|_| statistics);
        Ok(Self { checksum, statistics })
    }
}

/// Appends the values that some bytes hold.
type Decoder = Box<dyn Fn(&[u8], &mut Vec<f64>)>;

fn decoder(dtype: DType) -> Option<Decoder> {
    Some(match dtype {
        DType::Bool => each(|[byte]| f64::from(byte != 0)),
        DType::U8 => each(|[byte]| byte.into()),
        DType::I8 => each(|bytes| i8::from_le_bytes(bytes).into()),
        DType::U16 => each(|bytes| u16::from_le_bytes(bytes).into()),
        DType::I16 => each(|bytes| i16::from_le_bytes(bytes).into()),
        DType::U32 => each(|bytes| u32::from_le_bytes(bytes).into()),
        DType::I32 => each(|bytes| i32::from_le_bytes(bytes).into()),
        DType::U64 => each(|bytes| u64::from_le_bytes(bytes) as f64),
        DType::I64 => each(|bytes| i64::from_le_bytes(bytes) as f64),
        DType::F16 => each(|bytes| f16::from_le_bytes(bytes).to_f32_const().into()),
        DType::Bf16 => each(|bytes| bf16::from_le_bytes(bytes).to_f32().into()),
        DType::F32 | DType::C64 => each(|bytes| f32::from_le_bytes(bytes).into()),
        DType::F64 => each(f64::from_le_bytes),
        DType::F8E5M2 => by_table(|byte| f16::from_le_bytes([0, byte]).to_f64()),
        DType::F8E4M3 => by_table(|byte| match byte & 0x7f {
            0x7f => f64::NAN,
            _ => minifloat(byte, 4, 3, 7),
        }),
        DType::F8E4M3Fnuz => by_table(|byte| match byte {
            0x80 => f64::NAN,
            _ => minifloat(byte, 4, 3, 8),
        }),
        DType::F8E5M2Fnuz => by_table(|byte| match byte {
            0x80 => f64::NAN,
            _ => minifloat(byte, 5, 2, 16),
        }),
        DType::F8E8M0 => by_table(|byte| match byte {
            0xff => f64::NAN,
            _ => 2f64.powi(i32::from(byte) - 127),
        }),
        DType::F4 => {
            let table: [f64; 16] = std::array::from_fn(|bits| minifloat(bits as u8, 2, 1, 1));
            Box::new(move |bytes, values| {
                let nibbles = bytes.iter().flat_map(|byte| [byte & 0xf, byte >> 4]);
                values.extend(nibbles.map(|nibble| table[usize::from(nibble)]));
            })
        }
        DType::F6E2M3 | DType::F6E3M2 => return None,
    })
}

fn each<const N: usize>(decode: impl Fn([u8; N]) -> f64 + 'static) -> Decoder {
    Box::new(move |bytes, values| {
        values.extend(bytes.as_chunks().0.iter().map(|&element| decode(element)));
    })
}

fn by_table(decode: impl Fn(u8) -> f64) -> Decoder {
    let table: [f64; 256] = std::array::from_fn(|byte| decode(byte as u8));
    each(move |[byte]| table[usize::from(byte)])
}

/// The value of a sign, an exponent and a mantissa, with subnormals and without special values.
fn minifloat(bits: u8, exponent_bits: u8, mantissa_bits: u8, bias: i32) -> f64 {
    let fraction = f64::from(bits % (1 << mantissa_bits)) / f64::from(1 << mantissa_bits);
    let magnitude = match i32::from((bits >> mantissa_bits) % (1 << exponent_bits)) {
        0 => fraction * 2f64.powi(1 - bias),
        exponent => (1.0 + fraction) * 2f64.powi(exponent - bias),
    };
    match bits >> (exponent_bits + mantissa_bits) {
        0 => magnitude,
        _ => -magnitude,
    }
}
