//! The shipped PTX, and launching its kernels.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;

use polyblas_backend::Result;
use polyblas_backend::exhaustive::Float;

use super::Session;
use super::context::Current;
use super::sys::{CUfunction, CUmodule};

/// The size of every block, as in `index.cuh`.
pub(crate) const THREADS: usize = 256;

pub(crate) const WARP: usize = 32;

/// A grid is at most this many times what the device holds at once: no wave is partly empty, and a slow block of the
/// last holds up little. Kernels loop over the rest.
const WAVES: usize = 4;

/// The PTX of an element type, with a NUL at its end.
fn ptx(dtype: Float) -> &'static str {
    macro_rules! shipped {
        ($file:literal) => {
            concat!(include_str!(concat!("../../ptx/", $file)), "\0")
        };
    }
    match dtype {
        Float::F64 => shipped!("f64.ptx"),
        Float::F16 => shipped!("f16.ptx"),
        Float::Bf16 => shipped!("bf16.ptx"),
        Float::F32 => shipped!("f32.ptx"),
    }
}

/// The size of a kernel's index arithmetic. GPUs emulate 64 bits, division very slowly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Width {
    Bits32 = 32,
    Bits64 = 64,
}

impl Width {
    /// The narrowest in which the sum of any two of `sizes` is still a signed number.
    pub fn holding(sizes: impl IntoIterator<Item = usize>) -> Self {
        match sizes.into_iter().all(|size| size < 1 << 30) {
            true => Self::Bits32,
            false => Self::Bits64,
        }
    }
}

/// One of the kernels.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub name: &'static str,
    pub dtype: Float,
    pub width: Width,
}

#[derive(Clone, Copy)]
struct Function {
    handle: CUfunction,
    /// How many of its blocks a multiprocessor holds at once, which its registers decide.
    occupancy: usize,
}

#[derive(Default)]
pub(super) struct Modules {
    loaded: HashMap<Float, CUmodule>,
    functions: HashMap<Entry, Function>,
}

impl Modules {
    fn module(&mut self, current: &Current<'_>, dtype: Float) -> Result<CUmodule> {
        if let Some(&module) = self.loaded.get(&dtype) {
            return Ok(module);
        }
        let mut module = ptr::null_mut();
        // SAFETY: the text ends with a NUL.
        unsafe { current.driver.cuModuleLoadData(&mut module, ptx(dtype).as_ptr().cast()) }?;
        self.loaded.insert(dtype, module);
        Ok(module)
    }

    fn function(&mut self, current: &Current<'_>, entry: Entry) -> Result<Function> {
        if let Some(&function) = self.functions.get(&entry) {
            return Ok(function);
        }
        current.beside_captures(|| self.load_function(current, entry))
    }

    fn load_function(&mut self, current: &Current<'_>, entry: Entry) -> Result<Function> {
        let (module, driver) = (self.module(current, entry.dtype)?, current.driver);
        let name = format!("{}_{}\0", entry.name, entry.width as u32);
        let (mut handle, mut blocks) = (ptr::null_mut(), 0);
        // SAFETY: the name ends with a NUL, and both results are writable.
        unsafe {
            driver.cuModuleGetFunction(&mut handle, module, name.as_ptr().cast())?;
            driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                handle,
                THREADS as _,
                0,
            )?;
        }
        let function = Function { handle, occupancy: blocks.max(1) as usize };
        self.functions.insert(entry, function);
        Ok(function)
    }

    /// # Safety
    /// No kernel may be queued, now or later.
    pub unsafe fn unload(&self, current: &Current<'_>) {
        for &module in self.loaded.values() {
            // SAFETY: the module is loaded, and none of its kernels will run.
            _ = unsafe { current.driver.cuModuleUnload(module) };
        }
    }
}

impl Session<'_> {
    /// A kernel, and how many of its blocks the device holds at once.
    fn function(&mut self, entry: Entry) -> Result<(CUfunction, usize)> {
        match self.state.modules.function(&self.current, entry) {
            Ok(found) => {
                Ok((found.handle, found.occupancy * self.device.properties().multiprocessors))
            }
            Err(error) => Err(error.context(format_args!("kernel {}", entry.name))),
        }
    }

    /// How many blocks of a kernel the device holds at once.
    pub fn resident_blocks(&mut self, entry: Entry) -> Result<usize> {
        self.function(entry).map(|(_, blocks)| blocks)
    }

    /// Queues a kernel on at most `blocks` blocks. The driver copies `parameters` before it returns.
    ///
    /// # Safety
    /// `P` must be the twin of the kernel's struct, and lead it only to allocated elements, with sizes that the width
    /// holds.
    pub unsafe fn launch<P>(&mut self, entry: Entry, blocks: usize, parameters: &P) -> Result<()> {
        let (function, resident) = self.function(entry)?;
        let (blocks, threads) = (blocks.min(WAVES * resident) as u32, THREADS as u32);
        let mut list = [ptr::from_ref(parameters).cast_mut().cast::<c_void>()];
        let (list, extra) = (list.as_mut_ptr(), ptr::null_mut());
        let (driver, stream) = (self.current.driver, self.device.stream);
        // SAFETY: the list holds the kernel's one parameter, and the kernel is built for blocks of this size.
        let queued = unsafe {
            driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, list, extra)
        };
        queued.map_err(|error| error.context(format_args!("kernel {}", entry.name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::{F32_PARAMETER_SIZES, PARAMETER_SIZES};

    #[test]
    fn every_kernel_takes_a_struct_as_large_as_its_twin() {
        for dtype in [Float::F32, Float::F64, Float::F16, Float::Bf16] {
            let mut sizes = PARAMETER_SIZES.to_vec();
            if dtype == Float::F32 {
                sizes.extend(F32_PARAMETER_SIZES);
            }
            assert_eq!(ptx(dtype).matches(".entry ").count(), 2 * sizes.len());
            for (name, size) in sizes {
                for width in [32, 64] {
                    let declaration = format!(".param .align 8 .b8 {name}_{width}_param_0[{size}]");
                    assert!(ptx(dtype).contains(&declaration), "{dtype:?}: {declaration}");
                }
            }
        }
    }
}
