//! A primitive that any number of threads can run at once.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use polyblas_backend::Result;
use polyblas_backend::exhaustive::Float;
use polyblas_onednn_sys as sys;
use polyblas_onednn_sys::{Arg, ExecArg, MemoryDesc, PrimitiveDesc, Query, Status, StreamFlags};
use polyblas_vendor::scratch;

use crate::cache::Footprint;
use crate::handle::{Failure, Owned, check};
use crate::runtime::Runtime;

/// The argument that holds the one f32 by which a matmul scales its sums.
pub(crate) const SCALE: Arg = Arg(Arg::ATTR_SCALES.0 | Arg::SRC.0);

#[repr(align(64))]
struct CacheLine(#[allow(dead_code, reason = "only oneDNN reads it")] MaybeUninit<[u8; 64]>);

/// Uninitialised memory for an argument that only oneDNN reads.
pub(crate) struct Opaque(Vec<CacheLine>);

impl Opaque {
    pub fn address(&mut self) -> *mut c_void {
        self.0.as_mut_ptr().cast()
    }

    pub fn as_ptr(&self) -> *const c_void {
        self.0.as_ptr().cast()
    }
}

/// The fields are dropped in order, so the engine outlives what was made on it.
pub(crate) struct Primitive {
    code: OnceLock<Owned<sys::Primitive>>,
    desc: Owned<PrimitiveDesc>,
    is_jit: bool,
    /// The team among which it divides its work.
    threads: NonZeroUsize,
    footprint: usize,
    runtime: Arc<Runtime>,
}

impl Primitive {
    /// Chooses an implementation, but generates no code yet. oneDNN does not tell the `footprint`.
    ///
    /// # Safety
    /// If `describe` succeeds, it must have stored a descriptor on the runtime's engine, with its attributes.
    pub unsafe fn new(
        runtime: &Arc<Runtime>,
        threads: NonZeroUsize,
        footprint: usize,
        describe: impl FnOnce(*mut *mut PrimitiveDesc) -> Status,
    ) -> Result<Self, Failure> {
        let (api, _request) = (&runtime.api, runtime.request(threads));
        // SAFETY: on success `describe` has stored a descriptor. The query gives a terminated string that it owns.
        unsafe {
            let desc = Owned::new(api.primitive_desc_destroy, describe)?;
            let mut name: *const c_char = c"".as_ptr();
            check((api.primitive_desc_query)(
                desc.raw(),
                Query::IMPL_INFO_STR,
                0,
                (&raw mut name).cast(),
            ))?;
            let name = CStr::from_ptr(name).to_string_lossy();
            let is_jit = !name.contains("ref") && !name.contains("simple");
            Ok(Self {
                code: OnceLock::new(),
                desc,
                is_jit,
                threads,
                footprint,
                runtime: runtime.clone(),
            })
        }
    }

    /// Whether it has a tuned kernel, and not one of oneDNN's plain loops.
    pub fn is_jit(&self) -> bool {
        self.is_jit
    }

    pub fn desc(&self) -> *const PrimitiveDesc {
        self.desc.raw()
    }

    /// It lives as long as the primitive.
    pub fn layout_of(&self, arg: Arg) -> *const MemoryDesc {
        // SAFETY: the descriptor is live. An argument that it lacks has an empty layout.
        unsafe { (self.runtime.api.primitive_desc_query_md)(self.desc(), Query::EXEC_ARG_MD, arg) }
    }

    pub fn bytes_of(&self, arg: Arg) -> usize {
        // SAFETY: the layout belongs to the descriptor, or is null, whose size is 0.
        unsafe { (self.runtime.api.memory_desc_get_size)(self.layout_of(arg)) }
    }

    /// Room for `arg`.
    pub fn allocate(&self, arg: Arg) -> Result<Opaque> {
        scratch(self.bytes_of(arg).div_ceil(size_of::<CacheLine>())).map(Opaque)
    }

    fn code(&self) -> Result<*const sys::Primitive, Failure> {
        if let Some(code) = self.code.get() {
            return Ok(code.raw());
        }
        let api = &self.runtime.api;
        // SAFETY: this is a primitive's constructor and destructor, and the descriptor is live.
        let code = unsafe {
            Owned::new(api.primitive_destroy, |code| (api.primitive_create)(code, self.desc()))
        }?;
        Ok(self.code.get_or_init(|| code).raw())
    }

    /// Runs it, and waits. [`Runtime::team`] must just have given the threads that it was made for.
    ///
    /// # Safety
    /// `arguments` must be all that it takes but the scratchpad, each with the layout that it was described with.
    /// Its outputs must be writable.
    pub unsafe fn run(&self, arguments: &[(Arg, *const c_void)]) -> Result<()> {
        let (runtime, _request) = (&*self.runtime, self.runtime.request(self.threads));
        let (api, engine, code) = (&runtime.api, runtime.engine.raw(), self.code()?);
        let mut scratchpad = self.allocate(Arg::SCRATCHPAD)?;
        let scratchpad = (scratchpad.0.capacity() > 0)
            .then_some((Arg::SCRATCHPAD, scratchpad.address().cast_const()));

        let (mut memories, mut bound) = (Vec::new(), Vec::new());
        for &(arg, data) in arguments.iter().chain(&scratchpad) {
            let scale =
                (arg == SCALE).then(|| runtime.tensor(Float::F32, &[(1, 1)])).transpose()?;
            let layout = scale
                .as_ref()
                .map_or_else(|| self.layout_of(arg), |scale| scale.raw().cast_const());
            // SAFETY: the data has this layout. The memory object borrows the data, and copies the layout.
            let memory = unsafe {
                Owned::new(api.memory_destroy, |memory| {
                    (api.memory_create)(memory, layout, engine, data.cast_mut())
                })
            }?;
            bound.push(ExecArg { arg, memory: memory.raw() });
            memories.push(memory);
        }
        // SAFETY: the stream is this call's own, and every argument outlives the wait.
        unsafe {
            let stream = Owned::new(api.stream_destroy, |stream| {
                (api.stream_create)(stream, engine, StreamFlags::IN_ORDER)
            })?;
            check((api.primitive_execute)(
                code,
                stream.raw(),
                bound.len() as c_int,
                bound.as_ptr(),
            ))?;
            Ok(check((api.stream_wait)(stream.raw()))?)
        }
    }
}

impl Footprint for Primitive {
    fn footprint(&self) -> usize {
        self.footprint
    }
}

impl Drop for Primitive {
    fn drop(&mut self) {
        if self.code.take().is_some() {
            self.runtime.abandon(self.footprint);
        }
    }
}
