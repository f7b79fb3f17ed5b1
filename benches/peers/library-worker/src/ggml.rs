//! Products as a ggml graph, whose plan and work buffer are held.
//!
//! ggml repacks only quantised weights, so half-precision ones are read in place.

use std::ffi::{c_char, c_int};
use std::ptr;

use anyhow::{Result, bail, ensure};
use harness::{BlockFormat, Declined, Gemm, Operands, Quantised, Runner, Type};

use crate::{Owned, Raw, Symbols, repeat_bound};

/// Far more than the headers of a graph and of its tensors take.
const HEADER_BYTES: usize = 4 << 20;
/// A buffer must start on a multiple of this; a tensor in it need not.
const BUFFER_ALIGNMENT: usize = 32;

#[repr(C)]
struct InitParams {
    bytes: usize,
    memory: Raw,
    no_alloc: bool,
}

/// Calls a function of ggml, whose argument types are those given here.
macro_rules! ggml {
    ($library:ident.$name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {
        $library.get::<unsafe extern "C" fn($($type),*) -> $result>(
            concat!("ggml_", stringify!($name)),
        )?($($argument),*)
    };
}

fn type_code(ty: Type) -> Result<c_int> {
    Ok(match ty {
        Type::F32 => 0,
        Type::F16 => 1,
        Type::Bf16 => 30,
        Type::F64 => bail!("ggml has no f64 product"),
    })
}

/// ggml would log each tensor that it repacks.
extern "C" fn ignore(_level: c_int, _text: *const c_char, _data: Raw) {}

/// A graph that is being built, on the CPU backend.
struct Builder {
    lib: Symbols,
    context: Raw,
    backend: Raw,
    graph: Raw,
    owned: Owned,
}

/// Every method calls ggml by the signatures in ggml.h, ggml-backend.h and ggml-cpu.h, on objects that `owned` keeps.
impl Builder {
    /// Its context has room for `bytes` of data.
    fn new(lib: Symbols, bytes: usize, threads: usize) -> Result<Self> {
        let (params, mut owned) = (
            InitParams { bytes: HEADER_BYTES + bytes, memory: ptr::null_mut(), no_alloc: true },
            Owned::default(),
        );
        // SAFETY: these are the signatures, and each object is kept with its own destructor.
        unsafe {
            ggml!(lib.log_set(ignore => extern "C" fn(c_int, *const c_char, Raw), ptr::null_mut() => Raw) -> ());
            let context =
                owned.keep(lib, ggml!(lib.init(params => InitParams) -> Raw), "ggml_free")?;
            let backend =
                owned.keep(lib, ggml!(lib.backend_cpu_init() -> Raw), "ggml_backend_free")?;
            ggml!(lib.backend_cpu_set_n_threads(backend => Raw, threads.try_into()? => c_int) -> ());
            Ok(Self {
                lib,
                context,
                backend,
                graph: ggml!(lib.new_graph(context => Raw) -> Raw),
                owned,
            })
        }
    }

    fn matrix(&self, code: c_int, rows: usize, columns: usize) -> Result<Raw> {
        let Self { lib, context, .. } = *self;
        // SAFETY: the context is live, and the code is one of ggml's types.
        Ok(unsafe {
            ggml!(lib.new_tensor_2d(context => Raw, code => c_int, columns as i64 => i64, rows as i64 => i64) -> Raw)
        })
    }

    /// # Safety
    /// `tensor` must be of this graph, and `data` of its size and at its address for as long as the plan runs.
    unsafe fn place(&mut self, tensor: Raw, data: &mut [u8]) -> Result<Raw> {
        let (lib, start): (_, Raw) = (self.lib, data.as_mut_ptr().cast());
        let lead = start.addr() % BUFFER_ALIGNMENT;
        // SAFETY: the buffer ends with the data, and nothing reads its lead.
        unsafe {
            let buffer = ggml!(lib.backend_cpu_buffer_from_ptr(start.wrapping_byte_sub(lead) => Raw, lead + data.len() => usize) -> Raw);
            self.bind(tensor, buffer, start)
        }
    }

    /// # Safety
    /// `tensor` must be of this graph, and fit at `start` in `buffer`, which nothing else frees.
    unsafe fn bind(&mut self, tensor: Raw, buffer: Raw, start: Raw) -> Result<Raw> {
        let lib = self.lib;
        // SAFETY: the tensor fits there, and the buffer is freed once.
        let status = unsafe {
            self.owned.keep(lib, buffer, "ggml_backend_buffer_free")?;
            ggml!(lib.backend_tensor_alloc(buffer => Raw, tensor => Raw, start => Raw) -> c_int)
        };
        ensure!(status == 0, "ggml_backend_tensor_alloc gave status {status}");
        Ok(tensor)
    }

    /// Has the weights of a `product` take a copy of `data` in ggml's interleaved form, as llama.cpp does on loading.
    ///
    /// # Safety
    /// Both tensors must be of this graph, and `data` of the size of the weights.
    unsafe fn repack(&mut self, weights: Raw, product: Raw, data: &[u8]) -> Result<()> {
        let (lib, backend, len) = (self.lib, self.backend, data.len());
        // SAFETY: the list of buffer types ends with a null, and the buffer has the size that the weights need.
        unsafe {
            let device = ggml!(lib.backend_get_device(backend => Raw) -> Raw);
            let (registry, name) =
                (ggml!(lib.backend_cpu_reg() -> Raw), c"ggml_backend_dev_get_extra_bufts".as_ptr());
            let list = ggml!(lib.backend_reg_get_proc_address(registry => Raw, name => *const c_char) -> Option<extern "C" fn(Raw) -> *const Raw>);
            let kind = list.map_or(ptr::null_mut(), |list| *list(device));
            ensure!(!kind.is_null(), Declined("it repacks nothing on this CPU"));
            let size = ggml!(lib.backend_buft_get_alloc_size(kind => Raw, weights => Raw) -> usize);
            let buffer = ggml!(lib.backend_buft_alloc_buffer(kind => Raw, size => usize) -> Raw);
            self.bind(weights, buffer, ggml!(lib.backend_buffer_get_base(buffer => Raw) -> Raw))?;
            let is_supported =
                ggml!(lib.backend_dev_supports_op(device => Raw, product => Raw) -> bool);
            ensure!(is_supported, Declined("it does not repack this type on this CPU"));
            ggml!(lib.backend_tensor_set(weights => Raw, data.as_ptr() => *const u8, 0 => usize, len => usize) -> ());
        }
        Ok(())
    }

    /// # Safety
    /// The `results` must be of this graph, and have their data.
    unsafe fn plan(self, results: &[Raw]) -> Result<Runner<'static>> {
        let Self { lib, backend, graph, owned, .. } = self;
        // SAFETY: the graph is live, and the plan takes all that it refers to.
        let plan = unsafe {
            for &result in results {
                ggml!(lib.build_forward_expand(graph => Raw, result => Raw) -> ());
            }
            Plan {
                backend,
                plan: ggml!(lib.backend_graph_plan_create(backend => Raw, graph => Raw) -> Raw),
                free: lib.get("ggml_backend_graph_plan_free")?,
                compute: lib.get("ggml_backend_graph_plan_compute")?,
                _parts: owned,
            }
        };
        Ok(repeat_bound(move || plan.run()))
    }
}

pub fn gemm(lib: Symbols, g: Gemm, x: Operands<u8>, threads: usize) -> Result<Runner<'static>> {
    ensure!(
        !g.a_transposed && g.b_transposed && !g.accumulate,
        Declined("it takes only a plain A, a transposed B and a beta of 0")
    );
    let mut graph = Builder::new(lib, 4 * g.m * g.n, threads)?;
    let (context, ty) = (graph.context, type_code(g.ty)?);
    // SAFETY: `serve` checked that each operand has the size of its tensor.
    unsafe {
        let a = graph.place(graph.matrix(ty, g.m, g.k)?, x.a)?;
        let b = graph.place(graph.matrix(type_code(g.b_type)?, g.n, g.k)?, x.b)?;
        let result = if g.ty == Type::F32 {
            graph.place(ggml!(lib.mul_mat(context => Raw, b => Raw, a => Raw) -> Raw), x.out)?
        } else {
            // A product is always f32, so it goes into the context and is rounded from there.
            let c = graph.place(graph.matrix(ty, g.m, g.n)?, x.out)?;
            ggml!(lib.set_no_alloc(context => Raw, false => bool) -> ());
            let product = ggml!(lib.mul_mat(context => Raw, b => Raw, a => Raw) -> Raw);
            ggml!(lib.cpy(context => Raw, product => Raw, c => Raw) -> Raw)
        };
        graph.plan(&[result])
    }
}

pub fn quantised(
    lib: Symbols,
    q: Quantised,
    x: Operands<u8>,
    threads: usize,
) -> Result<Runner<'static>> {
    let code = match q.format {
        BlockFormat::Q4_0 => 2,
        BlockFormat::Q8_0 => 8,
        BlockFormat::Q4K => 12,
        BlockFormat::Q6K => 14,
    };
    let (mut graph, mut results) = (Builder::new(lib, 0, threads)?, Vec::new());
    let context = graph.context;
    // SAFETY: `serve` checked that each operand has the size of its tensors.
    unsafe {
        let rows = graph.place(graph.matrix(type_code(Type::F32)?, q.m, q.k)?, x.b)?;
        for bytes in x.a.chunks_mut(q.n * q.row_bytes()) {
            let weights = graph.matrix(code, q.n, q.k)?;
            let product = ggml!(lib.mul_mat(context => Raw, weights => Raw, rows => Raw) -> Raw);
            match q.packed {
                true => graph.repack(weights, product, bytes)?,
                false => _ = graph.place(weights, bytes)?,
            }
            results.push(graph.place(product, x.out)?);
        }
        graph.plan(&results)
    }
}

struct Plan {
    backend: Raw,
    plan: Raw,
    compute: unsafe extern "C" fn(Raw, Raw) -> c_int,
    free: unsafe extern "C" fn(Raw, Raw),
    _parts: Owned,
}

impl Plan {
    fn run(&self) -> Result<()> {
        // SAFETY: the plan was made by this backend, and `_parts` keeps its graph.
        let status = unsafe { (self.compute)(self.backend, self.plan) };
        ensure!(status == 0, "ggml's graph gave status {status}");
        Ok(())
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: the plan is freed only here, before `_parts` frees its backend.
        unsafe { (self.free)(self.backend, self.plan) }
    }
}
