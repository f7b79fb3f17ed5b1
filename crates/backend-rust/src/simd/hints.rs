//! Hints to the compiler and to the caches. None of them changes a result.

/// The same address, of which the compiler knows nothing more.
///
/// It would otherwise reach several streams through one index register. While another thread shares a Zen core, a load
/// from a base and an index costs half as much again as one from a base and a constant.
#[inline(always)]
#[allow(unused_mut, reason = "only some architectures have inline assembly")]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "nothing is read through it")]
pub(crate) fn opaque<T>(mut address: *const T) -> *const T {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is only a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

/// The same value, of which the compiler knows nothing more.
#[inline(always)]
#[allow(unused_mut, reason = "only some architectures have inline assembly")]
pub(crate) fn opaque_offset(mut value: isize) -> isize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is only a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
    }
    value
}

/// Orders the stores of [`Vector::stream`](super::Vector::stream) before later ones.
#[inline(always)]
pub(crate) fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// Asks for the cache line at `address`, which need not be valid, to be brought into the L1 cache.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    prefetch_into::<T, 1>(address);
}

/// As [`prefetch`], into the L2 cache.
#[inline(always)]
pub(crate) fn prefetch_l2<T>(address: *const T) {
    prefetch_into::<T, 2>(address);
}

#[inline(always)]
#[allow(unused_variables, reason = "other architectures have no hint")]
fn prefetch_into<T, const LEVEL: u8>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if LEVEL == 1 {
            _mm_prefetch::<_MM_HINT_T0>(address.cast())
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address.cast())
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        use std::arch::asm;
        if LEVEL == 1 {
            asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
        } else {
            asm!("prfm pldl2keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }
}

/// `count - step`, in a way that keeps the compiler from unrolling the loop further, for no gain.
#[inline(always)]
pub(crate) fn count_down(count: usize, step: usize) -> usize {
    (opaque_offset(count as isize) as usize).wrapping_sub(step)
}
