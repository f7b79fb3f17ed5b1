//! Weights in GGUF's quantised blocks, as the B of a product.

mod format;
mod quantise;

use std::fmt;

pub use format::{BlockFormat, BlockLayout};

use crate::error::invalid;
use crate::{Buffer, Memory, MemoryId, Result, Storage, VecRef};

/// Borrowed bytes that hold n rows of k weights in blocks, at any alignment. As the B of an `f32` product they are the
/// transpose of that, k × n. Any bits are safe to read.
///
/// ```
/// use polyblas_backend::{BlockFormat, Quantised};
///
/// let bytes = BlockFormat::Q8_0.quantise(&[0.5; 3 * 64])?;
/// let weights = Quantised::new(&bytes, BlockFormat::Q8_0, 3, 64)?;
/// assert!(Quantised::new(&bytes[1..], BlockFormat::Q8_0, 3, 64).is_err());
/// # Ok::<(), polyblas_backend::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Quantised<'a> {
    pub(crate) bytes: VecRef<'a, u8>,
    pub(crate) layout: BlockLayout,
}

impl<'a> Quantised<'a> {
    /// `bytes` must be exactly `n` rows, and `k` a multiple of the format's [block](BlockFormat::block_len).
    pub fn new<S: Storage<u8> + ?Sized>(
        bytes: &'a S,
        format: BlockFormat,
        n: usize,
        k: usize,
    ) -> Result<Self> {
        let (bytes, layout) = (VecRef::new(bytes), BlockLayout::new(format, n, k, false)?);
        match (bytes.layout().len(), layout.bytes()) {
            (len, needed) if len == needed => Ok(Self { bytes, layout }),
            (len, needed) => Err(invalid!(
                "{n} rows of {k} {format} weights take {needed} bytes, but there are {len}"
            )),
        }
    }

    /// The device memory that the bytes are in, or `None` for the host's.
    pub fn memory(&self) -> Option<MemoryId> {
        self.bytes.memory()
    }
}

/// A copy of [`Quantised`] weights, of the same size, in the order in which a product reads them. Pass `&packed` as B.
pub struct PackedQuantised {
    bytes: Buffer<u8>,
    layout: BlockLayout,
}

impl PackedQuantised {
    /// Packs `weights` into `memory`, or on the host for `None`.
    pub fn new(weights: Quantised<'_>, memory: Option<&dyn Memory>) -> Result<Self> {
        let plain = weights.layout;
        let layout = BlockLayout::new(plain.format(), plain.n(), plain.k(), true)?;
        let downloaded = weights.memory().map(|_| weights.bytes.to_vec()).transpose()?;
        let from = downloaded.as_deref().map_or_else(|| weights.bytes.host_slice(), Ok)?;
        let mut bytes = Buffer::zeros(None, from.len())?;
        let (to, row_bytes) = (bytes.as_mut_slice().unwrap_or_default(), layout.row_bytes());
        let (panel, whole) = (BlockLayout::PANEL * row_bytes, layout.packed_rows() * row_bytes);
        for start in (0..whole).step_by(panel.max(1)) {
            layout.format().interleave(
                &from[start..][..panel],
                row_bytes,
                &mut to[start..][..panel],
            );
        }
        to[whole..].copy_from_slice(&from[whole..]);
        if memory.is_some() {
            bytes = Buffer::from_slice(memory, to)?;
        }
        Ok(Self { bytes, layout })
    }

    pub(crate) fn view(&self) -> Quantised<'_> {
        Quantised { bytes: VecRef::new(&self.bytes), layout: self.layout }
    }
}

impl fmt::Debug for Quantised<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} rows of {} {} weights",
            self.layout.n(),
            self.layout.k(),
            self.layout.format()
        )
    }
}

impl fmt::Debug for PackedQuantised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "packed {:?}", self.view())
    }
}
