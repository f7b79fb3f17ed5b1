//! An open snapshot.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::container::{HeaderText, Metadata};
use crate::manifest::{self, Manifest};
use crate::source::{self, Catalog, Entry, Source};
use crate::storage::{Extent, Storage};
use crate::{Element, Migrations, Result, Sink, Summary, Tensor, TensorInfo, Version};

/// An open snapshot, or any other safetensors file.
///
/// Opening reads the header alone; each load reads one tensor. The file stays open, so a save over
/// its path does not change what is loaded. Threads can load from one `Snapshot` at once.
pub struct Snapshot {
    path: PathBuf,
    storage: Storage,
    manifest: Option<Manifest>,
    is_checked: bool,
    schema: u32,
    metadata: Metadata,
    catalog: Catalog,
}

impl Snapshot {
    /// Opens a file, and checks its header against its checksum and the file's length.
    ///
    /// # Errors
    ///
    /// The file cannot be read, is foreign, truncated or damaged, or has a newer format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::read(path, true).map_err(|error| error.in_file(path))
    }

    /// Like [`open`](Self::open), but ignores every checksum: for salvaging a damaged file.
    pub fn open_unchecked(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::read(path, false).map_err(|error| error.in_file(path))
    }

    fn read(path: &Path, check: bool) -> Result<Self> {
        let storage = Storage::open(path)?;
        let (mut metadata, tensors) = HeaderText::read(&storage)?.parse()?;
        let manifest = Manifest::parse(&metadata)?;
        let is_checked = check && manifest.is_some();
        if is_checked {
            manifest::verify_header(&metadata, tensors.iter().map(|(info, _)| info).collect())?;
        }

        let mut catalog = Catalog::new();
        for (info, position) in tensors {
            let digest = is_checked.then(|| manifest::tensor_digest(&metadata, &info));
            let extent = Extent { position, len: info.byte_len(), digest: digest.transpose()? };
            let name = info.name().to_owned();
            catalog.insert(name.clone(), Entry::new(info, Source::Stored(name, extent)));
        }
        metadata.retain(|key, _| !manifest::is_reserved(key));
        Ok(Self {
            path: path.to_owned(),
            storage,
            manifest,
            is_checked,
            schema: manifest.map_or(0, |manifest| manifest.schema),
            metadata,
            catalog,
        })
    }

    /// Presents the snapshot in the program's schema. No data is read, and the file is not changed.
    ///
    /// # Errors
    ///
    /// The file's schema is newer than the program's, a step is missing, or a step fails.
    pub fn migrate(mut self, migrations: &Migrations<'_>) -> Result<Self> {
        self.schema = migrations
            .apply(self.schema, &mut self.catalog, &self.metadata)
            .map_err(|error| error.in_file(&self.path))?;
        Ok(self)
    }

    /// The version of the file's format, or `None` for a plain safetensors file.
    pub fn format(&self) -> Option<u32> {
        self.manifest.map(|manifest| manifest.format)
    }

    /// The release of polyblas that wrote the file, or `None` for a plain safetensors file.
    pub fn written_by(&self) -> Option<Version> {
        self.manifest.map(|manifest| manifest.writer)
    }

    /// The schema of the tensors: the file's, or the program's after [`migrate`](Self::migrate).
    /// A plain safetensors file has schema 0.
    pub fn schema(&self) -> u32 {
        self.schema
    }

    /// Whether loads verify checksums. A plain safetensors file has none.
    pub fn is_checked(&self) -> bool {
        self.is_checked
    }

    /// The user's metadata, without the format's own entries.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Every tensor, in order of name.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = &TensorInfo> + Clone {
        self.catalog.values().map(|entry| &entry.info)
    }

    /// The type and shape of one tensor, or an error if there is none of that name.
    pub fn info(&self, name: &str) -> Result<&TensorInfo> {
        self.with(name, |entry| Ok(&entry.info))
    }

    /// Loads a tensor into a new buffer. Types are never converted.
    ///
    /// # Errors
    ///
    /// No tensor has that name and type, memory is short, or its data is unreadable or damaged.
    pub fn load<T: Element>(&self, name: &str) -> Result<Tensor<T>> {
        self.with(name, |entry| entry.load(&self.storage))
    }

    /// Loads a tensor into a buffer of exactly its length.
    ///
    /// # Errors
    ///
    /// A wrong name, type or length leaves the buffer alone. Unreadable or damaged data is found
    /// while the buffer is filled, and leaves it with unspecified values.
    pub fn load_into<T: Element>(&self, name: &str, buffer: &mut [T]) -> Result<()> {
        self.with(name, |entry| entry.load_into(&self.storage, buffer))
    }

    /// Like [`load`](Self::load), but gives the little-endian bytes of a tensor of any type.
    pub fn load_raw(&self, name: &str) -> Result<Vec<u8>> {
        self.with(name, |entry| entry.load_raw(&self.storage))
    }

    /// Reads a tensor for its statistics and the verdict of its checksum.
    ///
    /// A tensor that no migration has changed takes under 1 MiB of memory whatever its size, and
    /// a mismatch is a verdict. For a changed one, a mismatch is an error as in a load.
    pub fn summary(&self, name: &str) -> Result<Summary> {
        self.with(name, |entry| Summary::of(entry, &self.storage))
    }

    /// The sink's errors concern the file that is being written, so they keep clear of our path.
    pub(crate) fn copy_to(&self, name: &str, sink: &mut Sink<'_>) -> Result<()> {
        let mut sink_failed = false;
        let copied = source::find(&self.catalog, name)?
            .stream(&self.storage, &mut |piece| sink(piece).inspect_err(|_| sink_failed = true));
        match copied {
            Err(error) if !sink_failed => Err(error.in_file(&self.path)),
            other => other,
        }
    }

    fn with<'a, R>(&'a self, name: &str, action: impl FnOnce(&'a Entry) -> Result<R>) -> Result<R> {
        source::find(&self.catalog, name)
            .and_then(action)
            .map_err(|error| error.in_tensor(name).in_file(&self.path))
    }
}

/// One line for a log: the versions, and whether loads are checked.
impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.manifest {
            Some(Manifest { format, writer, .. }) => {
                write!(f, "format {format} from polyblas {writer}")?;
            }
            None => f.write_str("plain safetensors")?,
        }
        let checked = if self.is_checked { "checked" } else { "unchecked" };
        write!(f, ", schema {}, {checked}", self.schema)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Snapshot({:?}: {self})", self.path)
    }
}
