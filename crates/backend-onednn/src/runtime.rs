//! One loaded oneDNN, its CPU engine, and the descriptions that every primitive starts from.

use std::ffi::c_int;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{BackendInfo, Decline, Error, Result};
use polyblas_onednn_sys::{
    Api, Attr, CpuIsa, CpuRuntime, DataType, Dims, Engine, EngineKind, FormatTag, FpmathMode,
    MemoryDesc, ScratchpadMode,
};
use polyblas_vendor::{Load, OpenMp, Request, Search, SharedLibrary};

use crate::handle::{Failure, Owned, check};
use crate::openmp;

const SEARCH: Search = Search {
    title: "oneDNN",
    stem: "dnnl",
    // Version 2 is tried only so that the error can say that it is too old.
    versions: &[3, 2],
    root_variable: "DNNLROOT",
    install: "conda install -c conda-forge 'onednn=3.13.*=omp*'",
};

/// The most bytes of primitives that only oneDNN's own cache still holds, before it is emptied.
const MOST_ABANDONED: usize = 64 << 20;

/// The widest first.
const INSTRUCTION_SETS: [(CpuIsa, &str); 5] = [
    (CpuIsa::AVX512_CORE_AMX, "avx512 and amx"),
    (CpuIsa::AVX512_CORE, "avx512"),
    (CpuIsa::AVX2, "avx2"),
    (CpuIsa::AVX, "avx"),
    (CpuIsa::SSE41, "sse4.1"),
];

/// [`Runtime::expected_team`] or [`Runtime::team`].
pub(crate) type Team = fn(&Runtime, Load) -> NonZeroUsize;

pub(crate) struct Runtime {
    pub api: Api,
    pub engine: Owned<Engine>,
    /// The x86-64 instructions that it uses: none on another processor.
    pub isa: CpuIsa,
    /// `None` for a sequential build.
    openmp: Option<OpenMp>,
    threads: NonZeroUsize,
}

impl Runtime {
    pub fn load(path: Option<&Path>, threads: NonZeroUsize) -> Result<Self> {
        SEARCH.first(path, |library| Self::bind(library, threads))
    }

    fn bind(library: &SharedLibrary, threads: NonZeroUsize) -> Result<Self, String> {
        // SAFETY: the names are oneDNN's, and a `SharedLibrary` stays loaded.
        let api = unsafe { Api::bind(|name| library.address(name)) }
            .map_err(|error| error.to_string())?;
        // SAFETY: the version is a static struct.
        let (openmp, threads) =
            match unsafe { *(api.version)() }.cpu_runtime {
                CpuRuntime::OMP => (Some(openmp::bound_to(library)?), threads),
                CpuRuntime::SEQ => (None, NonZeroUsize::MIN),
                _ => return Err(
                    "it is not an OpenMP or a sequential build, so its threads cannot be limited"
                        .into(),
                ),
            };
        // SAFETY: this is the engine's constructor and destructor.
        let engine = unsafe {
            Owned::new(api.engine_destroy, |engine| (api.engine_create)(engine, EngineKind::CPU, 0))
        };
        let engine =
            engine.map_err(|failure| format!("it has no CPU engine: {}", Error::from(failure)))?;
        let isa = match cfg!(target_arch = "x86_64") {
            // SAFETY: it takes no argument.
            true => unsafe { (api.get_effective_cpu_isa)() },
            false => CpuIsa(0),
        };
        Ok(Self { api, engine, isa, openmp, threads })
    }

    pub fn info(&self) -> BackendInfo {
        // SAFETY: the version is a static struct.
        let version = unsafe { *(self.api.version)() };
        let named = INSTRUCTION_SETS.iter().find(|&&(isa, _)| self.isa.has(isa));
        let device = named.map_or(std::env::consts::ARCH, |(_, name)| name);
        BackendInfo::new(version.to_string(), device, Some(self.threads))
    }

    /// The threads that a call is likely to get. It starts none, so it suits planning.
    pub fn expected_team(&self, load: Load) -> NonZeroUsize {
        let wanted = load.threads(self.threads);
        self.openmp.as_ref().map_or(NonZeroUsize::MIN, |openmp| openmp.allowed(wanted))
    }

    /// The threads that a call gets now, on this thread.
    pub fn team(&self, load: Load) -> NonZeroUsize {
        let wanted = load.threads(self.threads);
        self.openmp.as_ref().map_or(NonZeroUsize::MIN, |openmp| openmp.team(wanted))
    }

    /// oneDNN has no thread count of its own: it asks OpenMP, both to describe a primitive and to run it. This sets
    /// the answer, on this thread, until the guard is dropped.
    pub fn request(&self, threads: NonZeroUsize) -> Option<Request> {
        self.openmp.as_ref().map(|openmp| openmp.request(threads))
    }

    /// Counts a destroyed primitive. oneDNN's own cache still holds it, is bounded only by entries, and cannot drop a
    /// chosen one. Its capacity is the program's to set, so it is emptied now and then instead: the program's live
    /// primitives stay as they are.
    pub fn abandon(&self, bytes: usize) {
        static ABANDONED: Mutex<usize> = Mutex::new(0);
        let mut abandoned = ABANDONED.lock().unwrap_or_else(PoisonError::into_inner);
        *abandoned += bytes;
        if *abandoned > MOST_ABANDONED {
            *abandoned = 0;
            let mut capacity = 0;
            // SAFETY: the getter stores one integer, and any thread may call these at any time.
            unsafe {
                if check((self.api.get_primitive_cache_capacity)(&mut capacity)).is_ok() {
                    (self.api.set_primitive_cache_capacity)(0);
                    (self.api.set_primitive_cache_capacity)(capacity);
                }
            }
        }
    }

    /// Describes a tensor by the length and stride of each axis.
    pub fn tensor(
        &self,
        float: Float,
        axes: &[(usize, usize)],
    ) -> Result<Owned<MemoryDesc>, Failure> {
        let data_type = match float {
            Float::F32 => DataType::F32,
            Float::F16 => DataType::F16,
            Float::Bf16 => DataType::BF16,
            // oneDNN refuses it.
            Float::F64 => DataType::UNDEF,
        };
        let (shape, strides) =
            (dims(axes.iter().map(|axis| axis.0)), dims(axes.iter().map(|axis| axis.1)));
        let rank = axes.len().min(shape.len()) as c_int;
        // SAFETY: both arrays hold `rank` values.
        unsafe {
            Owned::new(self.api.memory_desc_destroy, |desc| {
                (self.api.memory_desc_create_with_strides)(desc, rank, &shape, data_type, &strides)
            })
        }
    }

    /// Describes an f32 tensor with the lengths of `axes`, whose format a primitive is to choose.
    pub fn unformatted(&self, axes: &[(usize, usize)]) -> Result<Owned<MemoryDesc>, Failure> {
        let shape = dims(axes.iter().map(|axis| axis.0));
        let (api, rank) = (&self.api, axes.len().min(shape.len()) as c_int);
        // SAFETY: the array holds `rank` values.
        unsafe {
            Owned::new(api.memory_desc_destroy, |desc| {
                (api.memory_desc_create_with_tag)(desc, rank, &shape, DataType::F32, FormatTag::ANY)
            })
        }
    }

    /// The attributes of every primitive. The scratchpad is the caller's, since the library's own ties a primitive
    /// to one thread. Arithmetic is strict, whatever `ONEDNN_DEFAULT_FPMATH_MODE` says.
    pub fn attributes(&self) -> Result<Owned<Attr>, Failure> {
        let api = &self.api;
        // SAFETY: the setters get the object that the constructor made.
        unsafe {
            let attr =
                Owned::new(api.primitive_attr_destroy, |attr| (api.primitive_attr_create)(attr))?;
            check((api.primitive_attr_set_scratchpad_mode)(attr.raw(), ScratchpadMode::USER))?;
            check((api.primitive_attr_set_fpmath_mode)(attr.raw(), FpmathMode::STRICT))?;
            Ok(attr)
        }
    }
}

pub(crate) fn dims(values: impl Iterator<Item = usize>) -> Dims {
    let mut dims = Dims::default();
    dims.iter_mut().zip(values).for_each(|(dim, value)| *dim = value as i64);
    dims
}

/// oneDNN's generated code holds sizes and byte offsets in 32 bits, and does not always check that they fit.
pub(crate) fn require_addressable(elements: usize) -> Result<(), Decline> {
    match i32::try_from(elements.saturating_mul(size_of::<f32>())) {
        Ok(0) => Err(Decline::Because("an operand is empty")),
        Ok(_) => Ok(()),
        Err(_) => Err(Decline::Because(
            "an operand spans 2^29 elements or more, past oneDNN's 32-bit offsets",
        )),
    }
}
