//! A thread's rounding direction and its treatment of subnormals.

/// The bits of the control register that change results. Which exceptions trap is left to each thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FloatMode(register::Bits);

impl FloatMode {
    pub fn current() -> Self {
        Self(register::read() & register::MODE)
    }

    /// Runs `body`, which must not unwind, in this mode.
    pub fn apply_to(self, body: &dyn Fn()) {
        let before = register::read();
        if Self(before & register::MODE) == self {
            return body();
        }
        // SAFETY: the mode was read from a thread of this process, so it has only bits that the CPU has. `body` is
        // work that this mode's own thread would otherwise do, and the thread gets its own mode back.
        unsafe {
            register::write(before & !register::MODE | self.0);
            body();
            register::write(before);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Bits = u32;
    /// MXCSR's flush-to-zero, rounding control and denormals-are-zero.
    pub const MODE: Bits = 1 << 15 | 3 << 13 | 1 << 6;

    pub fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: it stores four bytes in `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    /// # Safety
    /// No reserved bit may be set.
    pub unsafe fn write(bits: Bits) {
        // SAFETY: it reads the four bytes of `bits`, which MXCSR can hold.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Bits = u64;
    /// FPCR's DN, FZ, RMode and FZ16; and AH and FIZ, where the CPU has them.
    pub const MODE: Bits = 0xf << 22 | 1 << 19 | 3;

    pub fn read() -> Bits {
        let bits;
        // SAFETY: reading FPCR is allowed at any privilege, and changes nothing.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    /// # Safety
    /// No reserved bit may be set.
    pub unsafe fn write(bits: Bits) {
        // SAFETY: FPCR can hold these bits.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack, preserves_flags)) };
    }
}

/// Elsewhere a helper keeps the mode that it started with.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Bits = u32;
    pub const MODE: Bits = 1;

    pub fn read() -> Bits {
        0
    }

    pub unsafe fn write(_: Bits) {}
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
impl FloatMode {
    pub const UPWARD: Self = Self(if cfg!(target_arch = "x86_64") { 2 << 13 } else { 1 << 22 });
    pub const FLUSHING: Self = Self(if cfg!(target_arch = "x86_64") { 1 << 15 } else { 1 << 24 });
}
