//! Finding the driver, and a cuBLAS that suits it and the device.

use std::env;
use std::ffi::{c_int, c_void};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;
use polyblas_backend::Result;

use super::context::Capability;
use super::status::unavailable;
use super::sys::{self, Cublas, Driver};

/// That of the NVRTC that builds the PTX.
const OLDEST_MAJOR: c_int = 12;

/// The major versions of cuBLAS in the order of preference. `None` is the file without a version in its name. It comes
/// last because only a toolkit has it, so the loader pairs it with the cuBLASLt of a wheel that is earlier on the path.
const CANDIDATES: [Option<c_int>; 3] = [Some(13), Some(12), None];

/// Opens a library, and finds all the functions of its table.
fn load<T>(file: &Path, table: fn(Library) -> Result<T, &'static str>) -> Result<T> {
    // SAFETY: this runs the initialisers of NVIDIA's library, which is what the user asked for.
    let opened = unsafe {
        // With lazy binding, a function that a dependency lacks would end the process at its first call.
        #[cfg(unix)]
        {
            use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
            unix::Library::open(Some(file), RTLD_NOW | RTLD_LOCAL).map(Library::from)
        }
        #[cfg(not(unix))]
        Library::new(file)
    };
    let library = opened.map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
        unavailable(cause.trim_start_matches(&format!("{}: ", file.display())))
    })?;
    table(library).map_err(|function| unavailable(format_args!("it has no function {function}")))
}

/// The newest CUDA that a driver serves, as 1000·major + 10·minor.
#[derive(Clone, Copy)]
pub(super) struct DriverVersion(c_int);

impl DriverVersion {
    fn major(self) -> c_int {
        self.0 / 1000
    }
}

impl Display for DriverVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CUDA {}.{}", self.major(), self.0 % 1000 / 10)
    }
}

/// The driver, which may not have been started.
pub(super) fn find_driver() -> Result<(&'static Driver, DriverVersion)> {
    static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
    let file = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
    let loaded =
        DRIVER.get_or_init(|| load(file.as_ref(), Driver::new).map_err(|error| error.to_string()));
    let driver = loaded.as_ref().map_err(|reason| {
        unavailable(format_args!(
            "cannot load the NVIDIA driver ({file}: {reason}): install a driver for CUDA 12 or 13 \
             (release 525 or later)"
        ))
    })?;
    let mut version = DriverVersion(0);
    // SAFETY: the number is writable.
    unsafe { driver.cuDriverGetVersion(&mut version.0) }?;
    match version.major() >= OLDEST_MAJOR {
        true => Ok((driver, version)),
        false => Err(unavailable(format_args!(
            "the driver is for {version}: install one for CUDA {OLDEST_MAJOR}.0 or later"
        ))),
    }
}

/// The release of a cuBLAS.
#[derive(Clone, Copy, Default)]
pub(super) struct Release {
    major: c_int,
    minor: c_int,
    patch: c_int,
}

impl Release {
    fn of(cublas: &Cublas) -> Result<Self> {
        let mut release = Self::default();
        // SAFETY: the numbers are writable.
        unsafe {
            cublas.cublasGetProperty(sys::MAJOR_VERSION, &mut release.major)?;
            cublas.cublasGetProperty(sys::MINOR_VERSION, &mut release.minor)?;
            cublas.cublasGetProperty(sys::PATCH_LEVEL, &mut release.patch)?;
        }
        Ok(release)
    }
}

impl Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// A cuBLAS that has every function, and is bound to its own cuBLASLt.
pub(super) struct FoundCublas {
    pub functions: Cublas,
    pub release: Release,
    file: PathBuf,
}

fn file_name(library: &str, major: Option<c_int>) -> PathBuf {
    PathBuf::from(match major {
        Some(major) if cfg!(windows) => format!("{library}64_{major}.dll"),
        Some(major) => format!("lib{library}.so.{major}"),
        None => return libloading::library_filename(library).into(),
    })
}

/// The file of the loaded library that holds `address`, with links followed.
#[cfg(unix)]
fn file_holding(address: *const c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: zeros are a valid `Dl_info`, and on success the loader points it to the name that it keeps.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

#[cfg(not(unix))]
fn file_holding(_: *const c_void) -> Option<PathBuf> {
    None
}

/// The cuBLASLt that was installed beside this cuBLAS, if there is one, with links followed.
fn own_lt(cublas: &Path, major: Option<c_int>) -> Option<PathBuf> {
    cublas.canonicalize().ok()?.with_file_name(file_name("cublasLt", major)).canonicalize().ok()
}

/// The cuBLASLt that `cublas` is bound to, if that is not its own. Versions cannot tell: cuBLAS reports cuBLASLt's.
fn foreign_lt(cublas: &Cublas, major: c_int) -> Option<PathBuf> {
    let own = own_lt(&file_holding(cublas.cublasGetProperty as _)?, Some(major))?;
    // The loader answers to this name with the library that it has bound cuBLAS to.
    let lt = load(&file_name("cublasLt", Some(major)), Ok).ok()?;
    // SAFETY: only the address is taken.
    let address = *unsafe { lt.get::<*const c_void>("cublasLtGetProperty") }.ok()?;
    file_holding(address).filter(|bound| *bound != own)
}

impl FoundCublas {
    /// One that is refused is unloaded again, which lets the next have its own cuBLASLt.
    fn open(file: &Path) -> Result<Self> {
        let functions = load(file, Cublas::new)?;
        let release = Release::of(&functions)?;
        if release.major < OLDEST_MAJOR {
            return Err(unavailable(format_args!("cuBLAS {release} is too old")));
        }
        match foreign_lt(&functions, release.major) {
            None => Ok(Self { functions, release, file: file.into() }),
            Some(lt) => Err(unavailable(format_args!(
                "it is bound to {}, not to its own cuBLASLt",
                lt.display()
            ))),
        }
    }

    /// The loader's choice, or else the first good pair in a folder of the search path. Fails with every reason.
    fn search(major: Option<c_int>) -> Result<Self, String> {
        let (name, path) = (file_name("cublas", major), env::var_os("LD_LIBRARY_PATH"));
        let in_folders = path.iter().flat_map(env::split_paths).map(|folder| folder.join(&name));
        let mut reasons = Vec::new();
        for file in [name.clone()].into_iter().chain(in_folders.filter(|file| file.exists())) {
            // Once loaded, it goes before any other on the search path. If it cannot be, `open` judges what does.
            let _lt =
                (file != name).then(|| own_lt(&file, major)).flatten().map(|lt| load(&lt, Ok));
            match Self::open(&file) {
                Ok(found) => return Ok(found),
                Err(error) => reasons.push(format!("{}: {error}", file.display())),
            }
        }
        Err(reasons.join("; "))
    }
}

/// What a cuBLAS has to run on.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub driver: DriverVersion,
    /// `None` before a device is chosen.
    pub capability: Option<Capability>,
}

impl Target {
    /// Why the cuBLAS of this major version, in `file`, cannot run on it.
    fn admit(self, major: c_int, file: &Path) -> Result<(), String> {
        let (file, driver) = (file.display(), self.driver);
        if major > driver.major() {
            Err(format!("{file}: cuBLAS {major} is too new for a driver for {driver}"))
        } else if major >= 13 && self.capability.is_some_and(|capability| capability < (7, 5)) {
            Err(format!("{file}: cuBLAS {major} needs a device of sm_75 or later"))
        } else {
            Ok(())
        }
    }

    /// What `start` makes of the first cuBLAS on which it succeeds. The error lists all that were tried.
    pub fn with_cublas<R>(self, start: impl Fn(&'static FoundCublas) -> Result<R>) -> Result<R> {
        // These stay loaded, since one that has met the driver may have left callbacks with it.
        static FOUND: [OnceLock<Result<FoundCublas, String>>; CANDIDATES.len()] =
            [const { OnceLock::new() }; CANDIDATES.len()];
        let attempt = |major: Option<c_int>,
                       slot: &'static OnceLock<Result<FoundCublas, String>>| {
            if let Some(known) = major {
                self.admit(known, &file_name("cublas", major))?;
            }
            let found = slot.get_or_init(|| FoundCublas::search(major)).as_ref()?;
            self.admit(found.release.major, &found.file)?;
            start(found).map_err(|error| format!("{}: {error}", found.file.display()))
        };
        let mut reasons = Vec::new();
        for (major, slot) in CANDIDATES.into_iter().zip(&FOUND) {
            match attempt(major, slot) {
                Ok(started) => return Ok(started),
                Err(reason) => reasons.push(reason),
            }
        }
        Err(unavailable(format_args!(
            "no cuBLAS can be used ({}): install cuBLAS 12 or 13 (conda-forge's libcublas, or the CUDA toolkit), and \
             put its folder on the library search path (LD_LIBRARY_PATH on Linux)",
            reasons.join("; ")
        )))
    }
}
