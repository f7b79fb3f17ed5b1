//! Which core a thread runs on.
//!
//! Linux may wake a helper on its caller's core while another is idle, and then keep doing so for many seconds. Two
//! threads are then slower than one.

#[cfg(target_os = "linux")]
pub(crate) use linux::{current, leave};

#[cfg(not(target_os = "linux"))]
pub(crate) fn current() -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn leave(_core: usize) {}

#[cfg(target_os = "linux")]
mod linux {
    use libc::cpu_set_t;

    /// The core of this thread, if the system says.
    pub(crate) fn current() -> Option<usize> {
        // SAFETY: it has no conditions.
        usize::try_from(unsafe { libc::sched_getcpu() }).ok()
    }

    /// Moves this thread off `core`, if it may run elsewhere. Afterwards it may run wherever it could before.
    pub(crate) fn leave(core: usize) {
        let Some(before) = allowed().filter(|_| core < 8 * size_of::<cpu_set_t>()) else {
            return;
        };
        let mut others = before;
        // SAFETY: the set has a bit for this core.
        unsafe { libc::CPU_CLR(core, &mut others) };
        if allow(&others) {
            allow(&before);
        }
    }

    fn allowed() -> Option<cpu_set_t> {
        // SAFETY: zeros are the empty set, and the size is that of the set.
        unsafe {
            let mut cores = std::mem::zeroed();
            (libc::sched_getaffinity(0, size_of::<cpu_set_t>(), &mut cores) == 0).then_some(cores)
        }
    }

    /// Returns whether the system agreed. It refuses an empty set.
    fn allow(cores: &cpu_set_t) -> bool {
        // SAFETY: the size is that of the set.
        unsafe { libc::sched_setaffinity(0, size_of::<cpu_set_t>(), cores) == 0 }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        fn allowed_cores() -> Vec<usize> {
            let cores = allowed().unwrap();
            // SAFETY: the set has a bit for each of these cores.
            (0..8 * size_of::<cpu_set_t>())
                .filter(|&core| unsafe { libc::CPU_ISSET(core, &cores) })
                .collect()
        }

        #[test]
        fn a_thread_moves_if_it_may_and_keeps_its_affinity() {
            let before = allowed_cores();
            // The scheduler is free to move it straight back.
            let moves = (0..20).filter(|_| {
                let core = current().unwrap();
                leave(core);
                current() != Some(core)
            });
            assert_eq!(moves.count() > 10, before.len() > 1);
            leave(usize::MAX);
            assert_eq!(allowed_cores(), before);
        }
    }
}
