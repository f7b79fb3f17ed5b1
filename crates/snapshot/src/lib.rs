//! Large, versioned tensor files that are never half-written.
//!
//! ```
//! use polyblas_snapshot::{Migrations, Snapshot, Writer};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.safetensors");
//! Writer::new()
//!     .schema(1)
//!     .metadata("epoch", "7")
//!     .tensor("dense.weight", &[2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])
//!     .save(&path)?;
//!
//! // A later release of the program keeps that weight as [out, in].
//! let migrations = Migrations::new(2).step(1, |step| step.transpose("dense.weight"));
//! let snapshot = Snapshot::open(&path)?.migrate(&migrations)?;
//! let weight = snapshot.load::<f32>("dense.weight")?;
//! assert_eq!(weight.shape(), [3, 2]);
//! assert_eq!(weight.data(), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Design
//!
//! - **A snapshot is a safetensors file.** Versions and checksums ride in its metadata, so other
//!   tools read our files and we read theirs. `docs/snapshots.md` specifies the format.
//! - **The writer pulls.** A [`Writer`] knows every name and shape before it asks for any data.
//!   So it refuses bad input before it touches the disk, orders tensors so that each is aligned,
//!   and holds one piece of one tensor at a time.
//! - **A file is replaced, never changed.** A save fills a temporary file and renames it. A lock
//!   on that file tells a live save from a killed one, whose remains the next save removes.
//! - **Files are read, not mapped.** A mapping would turn a failing disk into a signal, and could
//!   not serve misaligned data. The only `unsafe` code is two system calls that touch no data.
//! - **A migration edits the list of tensors, not their data.** Each tensor remembers how it
//!   derives from a stored one, and that work is done when it is loaded.
//!
//! # Features
//!
//! `complex` (`num_complex::Complex32`) and `float8` (`float8::F8E4M3` and `F8E5M2`) make those
//! types [`Element`]s. Both are on by default.

#![deny(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("polyblas-snapshot needs a little-endian target");

mod atomic;
mod checksum;
mod container;
mod dtype;
mod error;
mod flush;
mod foreign;
mod helper;
mod manifest;
mod matrix;
mod migration;
mod rearrange;
mod snapshot;
mod source;
mod statistics;
mod storage;
mod summary;
mod system;
mod tensor;
mod writer;

pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use manifest::{FORMAT, Version};
pub use migration::{Migrations, Step};
pub use snapshot::Snapshot;
pub use statistics::Statistics;
pub use summary::{Checksum, Summary};
pub use tensor::{Tensor, TensorInfo};
pub use writer::{Progress, Writer};

/// Data moves in pieces of this many bytes, so that it is hashed while it is still in L2.
/// A multiple of every element's size.
const PIECE: usize = 256 << 10;

/// Takes a tensor's bytes in order, in pieces of whole elements.
type Sink<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;
