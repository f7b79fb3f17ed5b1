//! Reporting a bad argument: to the program's own handler, or else on standard error.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicI32, Ordering};

use crate::arguments::BadArgument;
use crate::routine::{Interface, Routine};
use crate::runtime;

/// What the process defines of Netlib's error handling.
#[repr(C)]
struct Hooks {
    fortran: Option<unsafe extern "C" fn(*const c_char, *const c_int, usize)>,
    cblas: Option<unsafe extern "C" fn(c_int, *const c_char, *const c_char, ...)>,
    /// While it is set, a CBLAS handler swaps the positions that Netlib's row-major wrappers swap.
    row_major_flag: Option<&'static AtomicI32>,
}

// Weak references, which stable Rust has no other way to write. `dlsym` alone would not do: a program that is linked with
// this library exports its handler only if the library refers to it.
std::arch::global_asm!(
    ".weak xerbla_, cblas_xerbla, RowMajorStrg",
    ".pushsection .data.rel.ro.polyblas_blas_hooks, \"aw\"",
    ".balign 8",
    ".globl POLYBLAS_BLAS_HOOKS",
    ".hidden POLYBLAS_BLAS_HOOKS",
    "POLYBLAS_BLAS_HOOKS: .dc.a xerbla_, cblas_xerbla, RowMajorStrg",
    ".popsection",
);

// SAFETY: the table above is three addresses, each null or that of a symbol with Netlib's type. It never changes.
unsafe extern "C" {
    safe static POLYBLAS_BLAS_HOOKS: Hooks;
}

#[cold]
#[inline(never)]
pub(crate) fn report(routine: Routine, bad: BadArgument) {
    let hooks = &POLYBLAS_BLAS_HOOKS;
    let is_cblas = routine.interface() == Interface::Cblas;
    let position = bad.position + c_int::from(is_cblas);
    // SAFETY: each name is that of a function with its hook's type.
    let (cblas, fortran) = unsafe {
        (exported(c"cblas_xerbla").or(hooks.cblas), exported(c"xerbla_").or(hooks.fortran))
    };
    let cblas = cblas.filter(|&handler| is_cblas && is_the_program_s(handler as *const c_void));
    let fortran = fortran.filter(|&handler| is_the_program_s(handler as *const c_void));
    if let Some(handler) = cblas {
        // The position is the caller's own in either layout.
        if let Some(flag) = hooks.row_major_flag {
            flag.store(0, Ordering::Relaxed);
        }
        let name = format!("{routine}\0");
        // SAFETY: both strings end in a NUL, and the format takes no argument.
        unsafe { handler(position, name.as_ptr().cast(), c"".as_ptr()) };
    } else if let Some(handler) = fortran {
        let name = format!("{:6}\0", routine.stem().to_uppercase());
        // SAFETY: Fortran passes a string's length last. The NUL after it is for handlers written in C.
        unsafe { handler(name.as_ptr().cast(), &bad.position, name.len() - 1) };
    } else {
        runtime::print(format_args!(
            "{routine}: parameter {position} ({}) has the illegal value {}; nothing was computed",
            bad.name, bad.value
        ));
    }
}

/// The function that the process exports under `name`. It comes before the weak reference, which the linker binds to
/// MKL's own handler if another crate's features have linked MKL in.
///
/// # Safety
/// `F` must be a pointer to that function's type.
unsafe fn exported<F>(name: &CStr) -> Option<F> {
    // SAFETY: the name ends in a NUL, and the caller knows the type.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// Whether `handler` is the program's. The defaults of BLAS and LAPACK libraries are not: Netlib's end the process.
fn is_the_program_s(handler: *const c_void) -> bool {
    let Some(home) = object_of(handler) else {
        return true;
    };
    // SAFETY: the name is the loader's own, and `RTLD_NOLOAD` only finds what is loaded.
    let library = unsafe { libc::dlopen(home.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if library.is_null() {
        return true;
    }
    let defines = |symbol: &CStr| {
        // SAFETY: the handle is open.
        let address = unsafe { libc::dlsym(library, symbol.as_ptr()) };
        object_of(address).is_some_and(|object| object.dli_fbase == home.dli_fbase)
    };
    let is_default = [c"dtrsm_", c"cblas_dtrsm", c"dgetrf_"].into_iter().any(defines);
    // SAFETY: it gives back the reference that was taken above.
    unsafe { libc::dlclose(library) };
    !is_default
}

/// The program or shared library that holds `address`.
fn object_of(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` does not read the address, and fills `info` if it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}
