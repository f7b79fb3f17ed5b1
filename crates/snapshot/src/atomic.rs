//! Replaces a file atomically and durably, and clears up after saves that were killed.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::storage::require_regular;
use crate::system::is_write_denied;
use crate::{Error, Result};

// A temporary name leaves out the target's, which may already be as long as a name can be.
const PREFIX: &str = ".polyblas-";
const SUFFIX: &str = ".tmp";
const RANDOM_DIGITS: usize = 16;

/// Without locks, only age can tell that a temporary file is abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// Linux's own limit on a chain of symbolic links.
const MAX_LINKS: usize = 40;
const MAX_ATTEMPTS: usize = 100;

/// A locked temporary file beside its target. Dropping it before the commit removes it.
pub(crate) struct Replacement {
    file: File,
    temporary: PathBuf,
    target: PathBuf,
    /// `None` where a folder cannot be opened, and so not synced.
    folder: Option<File>,
}

impl Replacement {
    pub(crate) fn begin(path: &Path) -> Result<Self> {
        let (target, old) = resolve(path)?;
        // The rename would not refuse: it needs only a writable folder.
        if old.as_ref().is_some_and(|old| old.permissions().readonly() || is_write_denied(&target))
        {
            let refusal = io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only");
            return Err(Error::io("cannot replace the file")(refusal));
        }
        let parent = (target.parent())
            .filter(|_| !ends_with_separator(&target))
            .ok_or_else(|| Error::invalid("the path does not name a file"))?;
        let folder = (cfg!(unix).then(|| File::open(parent)))
            .transpose()
            .map_err(Error::io("cannot open its folder"))?;
        // First, so that the space is free for this save.
        remove_abandoned(parent);
        let (file, temporary) = create_locked(parent, old.is_some())
            .map_err(Error::io("cannot create a temporary file in its folder"))?;
        let replacement = Self { file, temporary, target, folder };
        if let Some(old) = old {
            inherit_access(&replacement.file, &old)?;
        }
        Ok(replacement)
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn commit(self) -> Result<()> {
        (self.file.sync_all()).map_err(Error::io("cannot flush the new file to disk"))?;
        fs::rename(&self.temporary, &self.target)
            .map_err(Error::io("cannot move the new file into place"))?;
        // Where locks are mandatory, this one would keep readers out.
        _ = self.file.unlock();
        match self.folder.as_ref().map_or(Ok(()), File::sync_all) {
            Err(error) if !is_unsupported(&error) => Err(Error::io(
                "the new file is in place, but may not survive a crash: cannot flush its folder",
            )(error)),
            _ => Ok(()),
        }
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        // After a commit the name is gone. If removal fails, the next save tries again.
        _ = fs::remove_file(&self.temporary);
    }
}

/// The absolute path of the file to replace, past any symbolic links, and that file if there is one.
fn resolve(path: &Path) -> Result<(PathBuf, Option<Metadata>)> {
    let failed = || Error::io("cannot examine the path");
    let mut target = std::path::absolute(path).map_err(failed())?;
    for _ in 0..=MAX_LINKS {
        match fs::symlink_metadata(&target) {
            Ok(metadata) if metadata.is_symlink() => {
                let link = fs::read_link(&target).map_err(failed())?;
                target.pop();
                target.push(link);
            }
            Ok(metadata) => {
                require_regular(&metadata)?;
                return Ok((target, Some(metadata)));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((target, None)),
            Err(error) => return Err(failed()(error)),
        }
    }
    Err(Error::invalid("its symbolic links form a loop"))
}

/// Gives a new file the group and mode of the one that it replaces, and its owner if this process may.
#[cfg(unix)]
fn inherit_access(file: &File, old: &Metadata) -> Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};

    let has_group = file.metadata().is_ok_and(|new| new.gid() == old.gid());
    let does_group_matter = (old.mode() >> 3) & 0o7 != old.mode() & 0o7;
    if !has_group
        && let Err(error) = fchown(file, None, Some(old.gid()))
        && does_group_matter
    {
        let failed = format!("cannot give the new file the old one's group, {}", old.gid());
        return Err(Error::io(&failed)(error));
    }
    // File systems without modes refuse, harmlessly. So does the system if a user gives a file away.
    _ = file.set_permissions(old.permissions());
    _ = fchown(file, Some(old.uid()), None);
    Ok(())
}

#[cfg(not(unix))]
fn inherit_access(_: &File, _: &Metadata) -> Result<()> {
    Ok(())
}

fn ends_with_separator(path: &Path) -> bool {
    path.to_string_lossy().ends_with(std::path::is_separator)
}

/// Some network and FUSE file systems cannot sync a folder at all.
fn is_unsupported(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::Unsupported | io::ErrorKind::InvalidInput)
}

#[cfg_attr(not(unix), expect(unused_variables))]
fn create_locked(folder: &Path, is_private: bool) -> io::Result<(File, PathBuf)> {
    let mut options = File::options();
    options.write(true).create_new(true);
    #[cfg(unix)]
    if is_private {
        // Until it has the old file's group and mode, nobody else may open it.
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    for _ in 0..MAX_ATTEMPTS {
        let path = folder.join(format!("{PREFIX}{:0RANDOM_DIGITS$x}{SUFFIX}", random()));
        let file = match options.open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            opened => opened?,
        };
        // Until it is locked, another save may take the file for abandoned and remove it.
        let is_contested = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if !is_contested && path.try_exists()? {
            return Ok((file, path));
        }
    }
    Err(io::Error::other("other saves took every name that was tried"))
}

/// Seeded by the system, so a program that seeds its own generators does not repeat names.
fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::process::id())
}

/// Removes the remains of killed saves to any name in the folder, since a training run gives each
/// snapshot a new one. A failure here is no reason to fail a save.
fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_temporary(&entry.file_name())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && is_abandoned(&file)
        {
            _ = fs::remove_file(entry.path());
        }
    }
}

fn is_temporary(name: &OsStr) -> bool {
    (name.to_str())
        .and_then(|name| name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX))
        .is_some_and(|id| id.len() == RANDOM_DIGITS && id.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// The system releases a lock when its process dies, however it dies.
fn is_abandoned(file: &File) -> bool {
    match file.try_lock_shared() {
        Ok(()) => true,
        Err(TryLockError::WouldBlock) => false,
        Err(TryLockError::Error(_)) => (file.metadata())
            .and_then(|metadata| metadata.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)),
    }
}
