//! Where a tensor's bytes come from: the file, or another tensor by way of a migration.
//!
//! Every source can hand its bytes over in pieces, or fill a buffer. Each does one of the two
//! natively and derives the other, so a chain holds a whole tensor only where it must.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use crate::dtype::sealed::Slots;
use crate::error::Quoted;
use crate::rearrange::{Permutation, Window};
use crate::storage::{Extent, Storage};
use crate::tensor::zeroed;
use crate::{Element, Error, ErrorKind, PIECE, Result, Sink, Tensor, TensorInfo};

type Compute = dyn Fn(&Storage, &mut Sink<'_>) -> Result<()> + Send + Sync;

pub(crate) enum Source {
    /// With its name in the file, for errors.
    Stored(String, Extent),
    Permuted(Entry, Permutation),
    Part(Entry, Window),
    /// The user's own values, and whether what they derive from is held to a checksum.
    Computed(Box<Compute>, bool),
}

/// A tensor as the program sees it.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) info: TensorInfo,
    pub(crate) source: Arc<Source>,
}

impl Entry {
    pub(crate) fn new(info: TensorInfo, source: Source) -> Self {
        let source = Arc::new(source);
        Self { info, source }
    }

    /// Whether its bytes come from the file and are held to a checksum.
    pub(crate) fn is_checked(&self) -> bool {
        match &*self.source {
            Source::Stored(_, extent) => extent.digest.is_some(),
            Source::Permuted(from, _) | Source::Part(from, _) => from.is_checked(),
            Source::Computed(_, is_checked) => *is_checked,
        }
    }

    pub(crate) fn stream(&self, storage: &Storage, sink: &mut Sink<'_>) -> Result<()> {
        match &*self.source {
            Source::Stored(name, extent) => {
                (storage.stream(extent, sink)).map_err(|error| error.in_tensor(name))
            }
            Source::Permuted(..) => sink(&self.load_raw(storage)?),
            Source::Part(from, window) => {
                let mut selected = Vec::new();
                from.stream_with_offsets(storage, |offset, piece| {
                    selected.clear();
                    window.select(offset, piece, &mut selected);
                    sink(&selected)
                })
            }
            Source::Computed(compute, _) => compute(storage, sink),
        }
    }

    fn stream_with_offsets(
        &self,
        storage: &Storage,
        mut each: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut offset = 0;
        self.stream(storage, &mut |bytes| {
            for piece in bytes.chunks(PIECE) {
                each(offset, piece)?;
                offset += piece.len();
            }
            Ok(())
        })
    }

    fn fill(&self, storage: &Storage, slots: Slots<'_>) -> Result<()> {
        match (&*self.source, slots) {
            (Source::Stored(name, extent), Slots::Bytes(buffer)) => {
                (storage.fill(extent, buffer)).map_err(|error| error.in_tensor(name))
            }
            (Source::Permuted(from, permutation), Slots::Bytes(buffer)) => from
                .stream_with_offsets(storage, |offset, piece| {
                    permutation.scatter(offset, piece, buffer);
                    Ok(())
                }),
            (_, Slots::Bytes(buffer)) => self.stream_with_offsets(storage, |offset, piece| {
                buffer[offset..][..piece.len()].copy_from_slice(piece);
                Ok(())
            }),
            (_, Slots::Bools(buffer)) => self.stream_with_offsets(storage, |offset, piece| {
                for (slot, &byte) in buffer[offset..].iter_mut().zip(piece) {
                    *slot = byte != 0;
                }
                Ok(())
            }),
        }
    }

    pub(crate) fn load_into<T: Element>(&self, storage: &Storage, buffer: &mut [T]) -> Result<()> {
        self.info.check_type::<T>()?;
        self.info.check_len(buffer.len())?;
        self.fill(storage, T::slots(buffer))
    }

    pub(crate) fn load<T: Element>(&self, storage: &Storage) -> Result<Tensor<T>> {
        self.info.check_type::<T>()?;
        let mut data = zeroed(self.info.len())?;
        self.fill(storage, T::slots(&mut data))?;
        let shape = self.info.shape().to_vec();
        Ok(Tensor { shape, data })
    }

    pub(crate) fn load_raw(&self, storage: &Storage) -> Result<Vec<u8>> {
        let mut bytes = zeroed(self.info.byte_len())?;
        self.fill(storage, Slots::Bytes(&mut bytes))?;
        Ok(bytes)
    }
}

/// A snapshot's tensors by name.
pub(crate) type Catalog = BTreeMap<String, Entry>;

pub(crate) fn find<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Entry> {
    const SHOWN: usize = 5;
    catalog.get(name).ok_or_else(|| {
        // The names around it in order share its prefix, and so tend to be the ones meant.
        let before = catalog.range::<str, _>((Unbounded, Excluded(name))).rev();
        let after = catalog.range::<str, _>((Excluded(name), Unbounded));
        let wanted_before = (SHOWN / 2).max(SHOWN - after.clone().take(SHOWN).count());
        let mut near: Vec<_> = before.take(wanted_before).collect();
        near.reverse();
        near.extend(after.take(SHOWN - near.len()));
        let near: Vec<_> = near.iter().map(|(name, _)| Quoted(name).to_string()).collect();
        let names = near.join(", ");
        let message = match catalog.len() - near.len() {
            0 => format!("not found; the snapshot has [{names}]"),
            more => format!("not found; the snapshot has [{names}] and {more} more"),
        };
        Error::new(ErrorKind::NoSuchTensor, message).in_tensor(name)
    })
}
