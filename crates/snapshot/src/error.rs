//! The crate's one error type.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// The result of an operation on a snapshot.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused or failed. This says nothing about the file's contents.
    Io(io::ErrorKind),
    /// The file is something other than safetensors.
    Foreign,
    /// The file ends too soon.
    Truncated,
    /// The header is malformed, fails its checksum, or does not match the file.
    Damaged,
    /// A tensor's data fails its checksum.
    ChecksumMismatch,
    /// The file's format is newer than [`FORMAT`](crate::FORMAT).
    NewerFormat,
    /// The file's schema is newer than the program's.
    NewerSchema,
    /// No step is registered for a schema between the file's and the program's.
    MissingStep,
    /// No tensor has that name.
    NoSuchTensor,
    /// The tensor has another element type.
    WrongType,
    /// A name, shape, length or path that the caller gave cannot be used.
    InvalidArgument,
    /// A buffer could not be allocated.
    OutOfMemory,
    /// The caller's own function failed. Its error is the [`source`](std::error::Error::source).
    Callback,
    /// A plain safetensors file has an element type that this release does not know.
    UnknownType,
}

/// A failure, with a message that names the file, the tensor and the cause.
///
/// The message is one line with control characters escaped, so it is safe to print.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    path: Option<PathBuf>,
    tensor: Option<String>,
    cause: Option<Cause>,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the file is truncated or damaged, so that an earlier snapshot is the way out.
    pub fn is_damage(&self) -> bool {
        matches!(self.kind, ErrorKind::Truncated | ErrorKind::Damaged | ErrorKind::ChecksumMismatch)
    }

    /// The file at fault, as the caller named it.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The tensor at fault. For damage, this is its name in the file, before any migration.
    pub fn tensor(&self) -> Option<&str> {
        self.tensor.as_deref()
    }

    /// Wraps the caller's own error, so that a migration step can fail with it.
    pub fn custom(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = cause.into();
        let error = Self::new(ErrorKind::Callback, cause.to_string());
        Self { cause: Some(cause), ..error }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), path: None, tensor: None, cause: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn damaged(reason: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Damaged, format!("damaged: {reason}"))
    }

    pub(crate) fn truncated(reason: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Truncated, format!("truncated: {reason}"))
    }

    /// For `map_err`: says what was being done when the system call failed.
    pub(crate) fn io(failed: &str) -> impl FnOnce(io::Error) -> Self {
        move |cause| {
            let error = Self::new(ErrorKind::Io(cause.kind()), format!("{failed}: {cause}"));
            Self { cause: Some(cause.into()), ..error }
        }
    }

    /// The innermost path wins: a save can fail because of the snapshot that it copies from.
    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.path.get_or_insert_with(|| path.to_owned());
        self
    }

    pub(crate) fn in_tensor(mut self, name: &str) -> Self {
        self.tensor.get_or_insert_with(|| name.to_owned());
        self
    }

    pub(crate) fn during(mut self, activity: impl fmt::Display) -> Self {
        self.message = format!("{} (while {activity})", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}: ", Printable(&path.to_string_lossy()))?;
        }
        if let Some(tensor) = &self.tensor {
            write!(f, "tensor {}: ", Quoted(tensor))?;
        }
        Printable(&self.message).fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_ref().map(|cause| cause.as_ref() as _)
    }
}

/// Text that may come from a file, with whatever could drive a terminal escaped.
struct Printable<'a>(&'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        escape(self.0, &['"', '\'', '\\'], f)
    }
}

/// A name in quotes. `Debug` would also escape the combining marks that Hindi and Thai are written with.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("\"")?;
        escape(self.0, &['\''], f)?;
        f.write_str("\"")
    }
}

fn escape(text: &str, spared: &[char], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    text.split_inclusive(spared).try_for_each(|piece| {
        let (escaped, kept) = piece.split_at(piece.trim_end_matches(spared).len());
        write!(f, "{}{kept}", escaped.escape_debug())
    })
}
