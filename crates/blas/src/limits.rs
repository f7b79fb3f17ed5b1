//! The thread limits that a program sets while it runs.
//!
//! threadpoolctl, PyTorch and the like set them on the libraries that they know, through handles that no export of ours
//! can intercept. So a call that could use threads asks those libraries for their counts.

use std::ffi::{CStr, CString, c_int, c_void};
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::{mem, ptr, thread};

/// The work below which no backend uses a second thread, in elements of a vector.
pub(crate) const MIN_SHARED_WORK: usize = 8192;

/// A library is asked only if it or a dependency has one of these. To ask an OpenMP runtime is to start it, which some
/// refuse beside another.
const GEMMS: [&CStr; 4] = [c"dgemm_", c"dgemm_64_", c"scipy_dgemm_", c"scipy_dgemm_64_"];

/// Each is a [`Getter`].
const GETTER_NAMES: [&CStr; 6] = [
    c"openblas_get_num_threads",
    c"openblas_get_num_threads64_",
    c"scipy_openblas_get_num_threads",
    c"scipy_openblas_get_num_threads64_",
    c"MKL_Get_Max_Threads",
    c"omp_get_max_threads",
];

/// Returns the threads that a library would use for a call from this thread.
type Getter = extern "C" fn() -> c_int;

/// Those found so far, and then nulls. Their libraries stay loaded.
static GETTERS: [AtomicPtr<c_void>; 16] = [const { AtomicPtr::new(ptr::null_mut()) }; 16];
/// How many objects the process had loaded when they were last searched.
static LOADS_SEARCHED: AtomicU64 = AtomicU64::new(0);
/// Held around the loader's lock on its list of objects, which a forked child would inherit locked.
static IS_LISTING: AtomicBool = AtomicBool::new(false);

/// The elements of a product's operands, and one more for every 16 multiply-adds.
#[inline(always)]
pub(crate) fn work_of_product(m: usize, n: usize, k: usize) -> usize {
    let [m, n, k] = [m, n, k].map(|len| len.min(MIN_SHARED_WORK) as u64);
    (m * n + (m + n) * k + m * n * k / 16).min(MIN_SHARED_WORK as u64) as usize
}

/// The lowest thread count of the process's BLAS libraries and their OpenMP runtimes.
pub(crate) fn lowest() -> Option<NonZeroUsize> {
    search_new_objects();
    let addresses = GETTERS.iter().map(|slot| slot.load(Acquire));
    // SAFETY: each address is null, or that of a `Getter` in a library that is never closed.
    let getters =
        addresses.map_while(|at| unsafe { mem::transmute::<*mut c_void, Option<Getter>>(at) });
    getters.filter_map(|getter| NonZeroUsize::new(getter().try_into().ok()?)).min()
}

/// Has each fork wait until no call is listing the loaded objects. It must be called once, and before [`lowest`].
pub(crate) fn prepare_for_forks() {
    extern "C" fn lock() {
        while IS_LISTING.swap(true, Acquire) {
            thread::yield_now();
        }
    }
    extern "C" fn unlock() {
        IS_LISTING.store(false, Release);
    }
    // SAFETY: the child's handler only stores to an atomic.
    unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock)) };
}

/// What is loaded now.
#[derive(Default)]
struct Objects {
    loads: u64,
    /// Empty if nothing was loaded since the last search.
    paths: Vec<CString>,
}

fn search_new_objects() {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        objects: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and the `Objects` below.
        let (info, objects) = unsafe { (&*info, &mut *objects.cast::<Objects>()) };
        objects.loads = info.dlpi_adds;
        let is_searched = objects.loads == LOADS_SEARCHED.load(Acquire);
        if !is_searched {
            // SAFETY: the name ends in a NUL. The program's own is empty.
            objects.paths.push(unsafe { CStr::from_ptr(info.dlpi_name) }.to_owned());
        }
        is_searched.into()
    }

    // A call does not wait: it goes by the libraries that are known.
    if IS_LISTING.swap(true, Acquire) {
        return;
    }
    let mut objects = Objects::default();
    // SAFETY: `visit` takes this pointer as an `Objects`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut objects).cast()) };
    IS_LISTING.store(false, Release);
    if !objects.paths.is_empty() {
        objects.paths.iter().for_each(|path| search(path));
        LOADS_SEARCHED.store(objects.loads, Release);
    }
}

/// Keeps the getters of the object at `path` and of its dependencies, if there is a BLAS among them.
#[cold]
fn search(path: &CStr) {
    // SAFETY: `RTLD_NOLOAD` only finds what is loaded, and runs nothing.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if !library.is_null() {
        let find = |name: &CStr| {
            // SAFETY: the handle is open.
            Some(unsafe { libc::dlsym(library, name.as_ptr()) }).filter(|at| !at.is_null())
        };
        let has_blas = GEMMS.into_iter().any(|name| find(name).is_some());
        let getters = GETTER_NAMES.into_iter().filter(|_| has_blas).filter_map(find);
        if getters.filter(|&getter| keep(getter)).count() == 0 {
            // SAFETY: it gives back the reference that was taken above.
            unsafe { libc::dlclose(library) };
        }
    }
    // SAFETY: it has no conditions. The program is not to find the errors of this search.
    unsafe { libc::dlerror() };
}

/// Returns whether `getter` is new, and was kept.
fn keep(getter: *mut c_void) -> bool {
    let claim =
        |slot: &AtomicPtr<c_void>| slot.compare_exchange(ptr::null_mut(), getter, AcqRel, Relaxed);
    GETTERS
        .iter()
        .map(claim)
        .find(|held| held.is_ok() || *held == Err(getter))
        .is_some_and(|held| held.is_ok())
}
