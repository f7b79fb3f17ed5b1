//! An open file, read by position so that threads can share it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::checksum::{Digest, Hasher};
use crate::helper::Helper;
use crate::{Error, ErrorKind, PIECE, Result, Sink};

/// The bytes that each of two threads reads in turn, which wins back the time of the checksum.
const SHARED_PIECE: usize = 128 << 10;

/// Where a tensor lies in the file, and the checksum to hold it to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) position: u64,
    pub(crate) len: usize,
    pub(crate) digest: Option<Digest>,
}

impl Extent {
    fn verify(&self, found: Digest) -> Result<()> {
        match self.digest {
            Some(saved) if saved != found => Err(Error::new(
                ErrorKind::ChecksumMismatch,
                format!("damaged: its checksum is {found}, but {saved} was saved"),
            )),
            _ => Ok(()),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Storage {
    file: File,
    len: u64,
    helper: Helper,
}

impl Storage {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // Asked first, because opening a named pipe would wait for a writer.
        require_regular(&fs::metadata(path).map_err(Error::io("cannot open"))?)?;
        let file = File::open(path).map_err(Error::io("cannot open"))?;
        let len = file.metadata().map_err(Error::io("cannot open"))?.len();
        Ok(Self { file, len, helper: Helper::new() })
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn read(&self, position: u64, buffer: &mut [u8]) -> Result<()> {
        read_exact_at(&self.file, buffer, position).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Error::truncated("the file shrank after it was opened"),
            _ => Error::io("cannot read")(error),
        })
    }

    /// Hands over all of the extent, and then reports a mismatch.
    pub(crate) fn stream(&self, extent: &Extent, sink: &mut Sink<'_>) -> Result<()> {
        let mut buffer = vec![0; extent.len.min(PIECE)];
        let mut hasher = Hasher::default();
        for done in (0..extent.len).step_by(PIECE) {
            let piece = &mut buffer[..PIECE.min(extent.len - done)];
            self.read(extent.position + done as u64, piece)?;
            if extent.digest.is_some() {
                hasher.bytes(piece);
            }
            sink(piece)?;
        }
        extent.verify(hasher.finish())
    }

    /// Reads the extent straight into a buffer of its length.
    pub(crate) fn fill(&self, extent: &Extent, buffer: &mut [u8]) -> Result<()> {
        if extent.digest.is_none() {
            return self.read(extent.position, buffer);
        }
        let is_shared = buffer.len() > 2 * SHARED_PIECE;
        let unread = Mutex::new(buffer.chunks_mut(SHARED_PIECE).enumerate());
        let (hashed, advanced) = (Mutex::new(Hashed::default()), Condvar::new());
        // A thread hashes what it has read itself, while that is in its cache.
        let work = || {
            let claim = || locked(&unread).next();
            while let Some((index, piece)) = claim() {
                let read = self.read(extent.position + (index * SHARED_PIECE) as u64, piece);
                let mut hashed = (advanced
                    .wait_while(locked(&hashed), |hashed| hashed.pieces < index))
                .unwrap_or_else(PoisonError::into_inner);
                match read {
                    Ok(()) => hashed.hasher.bytes(piece),
                    Err(error) => _ = hashed.failure.get_or_insert(error),
                }
                hashed.pieces += 1;
                let has_failed = hashed.failure.is_some();
                drop(hashed);
                advanced.notify_one();
                if has_failed {
                    return;
                }
            }
        };
        if is_shared {
            self.helper.share(work)
        } else {
            work()
        }
        let mut hashed = locked(&hashed);
        hashed.failure.take().map_or_else(|| extent.verify(hashed.hasher.finish()), Err)
    }
}

/// The first pieces of an extent, in order.
#[derive(Default)]
struct Hashed {
    pieces: usize,
    hasher: Hasher,
    failure: Option<Error>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn require_regular(metadata: &fs::Metadata) -> Result<()> {
    if metadata.is_file() {
        Ok(())
    } else if metadata.is_dir() {
        Err(Error::invalid("it is a folder, not a file"))
    } else {
        Err(Error::invalid("it is a pipe or a device, not a regular file"))
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, position)
}

#[cfg(not(unix))]
fn read_exact_at(mut file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
    use std::io::{Read, Seek};

    static CURSOR: Mutex<()> = Mutex::new(());
    let _cursor = locked(&CURSOR);
    file.seek(io::SeekFrom::Start(position))?;
    file.read_exact(buffer)
}
