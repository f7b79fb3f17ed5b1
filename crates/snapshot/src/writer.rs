//! Collects what a snapshot will hold, and saves it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use crate::atomic::Replacement;
use crate::checksum::{Digest, Hasher};
use crate::container::{self, METADATA_KEY, Metadata};
use crate::error::Quoted;
use crate::tensor::zeroed;
use crate::{DType, Element, Error, PIECE, Result, Sink, Snapshot, TensorInfo, flush, manifest};

/// How many bytes a tensor that is made in pieces is asked for at once: enough rows for a
/// transposition to use whole cache lines, and enough to hide a device's latency.
const MADE_PIECE: usize = 4 << 20;

type Producer<'a> = Box<dyn FnOnce(&TensorInfo, &mut Sink<'_>) -> Result<()> + 'a>;
type Observer<'a> = Box<dyn FnMut(Progress<'_>) + 'a>;

/// How far a save has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The tensor that is being written.
    pub tensor: &'a str,
    /// The bytes of all tensors written so far. Flushing to disk follows the last of them.
    pub written: u64,
    /// The bytes of all tensors.
    pub total: u64,
}

/// Describes a snapshot, then [saves](Self::save) it.
///
/// Adding a tensor copies nothing and cannot fail: `save` reports the first bad argument, before
/// it touches the disk. Data is in row-major order, and a scalar's shape is `&[]`.
#[derive(Default)]
#[must_use = "nothing is written until `save` is called"]
pub struct Writer<'a> {
    schema: u32,
    metadata: Metadata,
    tensors: Vec<(TensorInfo, Producer<'a>)>,
    observer: Option<Observer<'a>>,
    first_error: Option<Error>,
}

impl<'a> Writer<'a> {
    /// An empty snapshot of schema 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the program's own version of the tensors' names and layouts.
    /// See [`Migrations`](crate::Migrations).
    pub fn schema(mut self, schema: u32) -> Self {
        self.schema = schema;
        self
    }

    /// Sets an entry of the metadata. Keys that start with `polyblas.` are refused.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Calls `observer` after each piece of data, at least once in 256 KiB.
    pub fn progress(mut self, observer: impl FnMut(Progress<'_>) + 'a) -> Self {
        self.observer = Some(Box::new(observer));
        self
    }

    /// Adds a tensor from a slice.
    pub fn tensor<T: Element>(self, name: impl AsRef<str>, shape: &[usize], data: &'a [T]) -> Self {
        let info = TensorInfo::new(name.as_ref(), T::DTYPE, shape)
            .and_then(|info| info.check_len(data.len()).map(|()| info));
        self.add(info, |_, sink| sink(T::bytes(data)))
    }

    /// Adds a tensor that `fetch` supplies when its turn comes, as by a download from a device.
    ///
    /// The result is dropped before the next tensor is fetched. An error abandons the save.
    pub fn tensor_with<T, D, E>(
        self,
        name: impl AsRef<str>,
        shape: &[usize],
        fetch: impl FnOnce() -> Result<D, E> + 'a,
    ) -> Self
    where
        T: Element,
        D: AsRef<[T]>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let info = TensorInfo::new(name.as_ref(), T::DTYPE, shape);
        self.add(info, |info, sink| {
            let data = fetch().map_err(Error::custom)?;
            let data = data.as_ref();
            info.check_len(data.len())?;
            sink(T::bytes(data))
        })
    }

    /// Adds a tensor that is never whole in memory.
    ///
    /// `fill(first, piece)` writes the elements from index `first` on into `piece`. Pieces come
    /// in order and hold at most 4 MiB. An error abandons the save.
    pub fn tensor_in_pieces<T, E>(
        self,
        name: impl AsRef<str>,
        shape: &[usize],
        mut fill: impl FnMut(usize, &mut [T]) -> Result<(), E> + 'a,
    ) -> Self
    where
        T: Element,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let info = TensorInfo::new(name.as_ref(), T::DTYPE, shape);
        self.add(info, move |info, sink| {
            let piece_len = MADE_PIECE / size_of::<T>();
            let mut buffer = zeroed(piece_len.min(info.len()))?;
            (0..info.len()).step_by(piece_len).try_for_each(|first| {
                let piece = &mut buffer[..piece_len.min(info.len() - first)];
                fill(first, piece).map_err(Error::custom)?;
                sink(T::bytes(piece))
            })
        })
    }

    /// Adds a tensor of any type from its little-endian bytes.
    pub fn raw(
        self,
        name: impl AsRef<str>,
        dtype: DType,
        shape: &[usize],
        bytes: &'a [u8],
    ) -> Self {
        let info = TensorInfo::new(name.as_ref(), dtype, shape).and_then(|info| {
            let (needed, given) = (info.byte_len(), bytes.len());
            if needed == given {
                return Ok(info);
            }
            let message =
                format!("{dtype} {shape:?} has {needed} bytes, but the buffer has {given}");
            Err(Error::invalid(message).in_tensor(info.name()))
        });
        self.add(info, |_, sink| sink(bytes))
    }

    /// Adds a tensor of an open snapshot, verified and migrated as a load would be.
    /// The save may replace that snapshot's own file.
    pub fn tensor_from(self, snapshot: &'a Snapshot, name: &str) -> Self {
        let info = snapshot.info(name).cloned();
        self.add(info, |info, sink| snapshot.copy_to(info.name(), sink))
    }

    fn add(
        mut self,
        info: Result<TensorInfo>,
        producer: impl FnOnce(&TensorInfo, &mut Sink<'_>) -> Result<()> + 'a,
    ) -> Self {
        match info {
            Ok(info) => self.tensors.push((info, Box::new(producer))),
            Err(error) => return self.refuse(error),
        }
        self
    }

    pub(crate) fn refuse(mut self, error: Error) -> Self {
        self.first_error.get_or_insert(error);
        self
    }

    /// Writes the snapshot, replacing any file at `path` atomically and durably.
    ///
    /// Whatever happens, `path` holds the whole old file or the whole new one. A symbolic link is
    /// followed, and the old file's mode and group are kept. The folder must exist.
    ///
    /// # Errors
    ///
    /// A bad argument to an earlier method, a failed callback, an old file that is read-only, or a
    /// failure of the file system. The old file is then in place, unless the message says that only
    /// the flush of the folder failed.
    pub fn save(self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.write(path).map_err(|error| error.in_file(path))
    }

    fn write(mut self, path: &Path) -> Result<()> {
        self.check()?;
        // Widest first: safetensors allows no padding, and this aligns every tensor without it.
        (self.tensors).sort_by_key(|(info, _)| Reverse(info.dtype().bits()));
        let (infos, producers): (Vec<_>, Vec<_>) = self.tensors.into_iter().unzip();
        let infos: Vec<_> = infos.iter().collect();
        let header = |digests: &[Digest]| {
            let metadata = manifest::compose(&self.metadata, self.schema, &infos, digests);
            container::encode(metadata, &infos)
        };
        let data_start = header(&vec![Digest::default(); infos.len()])?.len() as u64;

        let replacement = Replacement::begin(path)?;
        let total = infos.iter().map(|info| info.byte_len() as u64).sum();
        let mut observer = self.observer;
        flush::while_writing(replacement.file(), total, |flush_behind| {
            let mut report = |progress: Progress<'_>| {
                flush_behind(progress.written);
                observer.iter_mut().for_each(|observer| observer(progress));
            };
            let file = BufWriter::with_capacity(PIECE, replacement.file());
            let mut output = Output { file, report: &mut report, written: 0, total };
            // The header goes last, once the checksums are known.
            output.seek(data_start)?;
            let digests: Vec<_> = (infos.iter().zip(producers))
                .map(|(info, producer)| output.tensor(info, producer))
                .collect::<Result<_>>()?;
            output.finish(&header(&digests)?)
        })?;
        replacement.commit()
    }

    fn check(&mut self) -> Result<()> {
        if let Some(error) = self.first_error.take() {
            return Err(error);
        }
        if let Some(key) = self.metadata.keys().find(|key| manifest::is_reserved(key)) {
            return Err(Error::invalid(format!(
                "the metadata key {} is reserved, like all that start with \"polyblas.\"",
                Quoted(key)
            )));
        }
        let mut names = HashSet::new();
        for name in self.tensors.iter().map(|(info, _)| info.name()) {
            if name == METADATA_KEY {
                return Err(Error::invalid("safetensors reserves this name").in_tensor(name));
            }
            if !names.insert(name) {
                return Err(Error::invalid("it was added twice").in_tensor(name));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Writer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tensors: Vec<_> = self.tensors.iter().map(|(info, _)| info).collect();
        f.debug_struct("Writer")
            .field("schema", &self.schema)
            .field("metadata", &self.metadata)
            .field("tensors", &tensors)
            .finish_non_exhaustive()
    }
}

/// The temporary file while it is being filled.
struct Output<'a, W: Write> {
    file: BufWriter<W>,
    report: &'a mut dyn FnMut(Progress<'_>),
    written: u64,
    total: u64,
}

impl<W: Write + Seek> Output<'_, W> {
    fn seek(&mut self, position: u64) -> Result<()> {
        let sought = self.file.seek(SeekFrom::Start(position));
        sought.map(drop).map_err(Error::io("cannot write"))
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(Error::io("cannot write"))
    }

    fn tensor(&mut self, info: &TensorInfo, producer: Producer<'_>) -> Result<Digest> {
        let mut hasher = Hasher::default();
        let mut sink = |bytes: &[u8]| {
            for piece in bytes.chunks(PIECE) {
                hasher.bytes(piece);
                self.put(piece)?;
                self.written += piece.len() as u64;
                (self.report)(Progress {
                    tensor: info.name(),
                    written: self.written,
                    total: self.total,
                });
            }
            Ok(())
        };
        producer(info, &mut sink).map_err(|error| error.in_tensor(info.name()))?;
        Ok(hasher.finish())
    }

    fn finish(mut self, header: &[u8]) -> Result<()> {
        self.seek(0)?;
        self.put(header)?;
        self.file.flush().map_err(Error::io("cannot write"))
    }
}
