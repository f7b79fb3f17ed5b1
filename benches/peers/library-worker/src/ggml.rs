//! A product as a ggml graph, whose plan and work buffer are held.
//!
//! ggml repacks only quantised weights, so half-precision ones are read in place.

use std::{ffi::c_int, ptr};

use anyhow::{Result, bail, ensure};
use harness::{Declined, Gemm, Operands, Runner, Type};

use crate::{Owned, Raw, Symbols, repeat_bound};

/// Far more than the headers of a graph and of five tensors take.
const HEADER_BYTES: usize = 1 << 20;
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

pub fn gemm(lib: Symbols, g: Gemm, x: Operands<u8>, threads: usize) -> Result<Runner<'static>> {
    ensure!(
        !g.a_transposed && g.b_transposed && !g.accumulate,
        Declined("it takes only a plain A, a transposed B and a beta of 0")
    );
    let mut owned = Owned::default();
    let params =
        InitParams { bytes: HEADER_BYTES + 4 * g.m * g.n, memory: ptr::null_mut(), no_alloc: true };
    // SAFETY: the signatures in ggml.h, ggml-backend.h and ggml-cpu.h. `serve` checked that each
    // operand has the size of its tensor, and `owned` keeps what the plan refers to.
    let plan = unsafe {
        let context = owned.keep(lib, ggml!(lib.init(params => InitParams) -> Raw), "ggml_free")?;
        let backend = owned.keep(lib, ggml!(lib.backend_cpu_init() -> Raw), "ggml_backend_free")?;
        ggml!(lib.backend_cpu_set_n_threads(backend => Raw, threads.try_into()? => c_int) -> ());
        let mut place = |tensor: Raw, data: &mut [u8]| -> Result<Raw> {
            let start: Raw = data.as_mut_ptr().cast();
            let lead = start.addr() % BUFFER_ALIGNMENT;
            let buffer = ggml!(lib.backend_cpu_buffer_from_ptr(
                start.wrapping_byte_sub(lead) => Raw, lead + data.len() => usize
            ) -> Raw);
            owned.keep(lib, buffer, "ggml_backend_buffer_free")?;
            let status = ggml!(lib.backend_tensor_alloc(buffer => Raw, tensor => Raw, start => Raw) -> c_int);
            ensure!(status == 0, "ggml_backend_tensor_alloc gave status {status}");
            Ok(tensor)
        };
        let matrix = |ty, rows: usize, columns: usize| -> Result<Raw> {
            Ok(ggml!(lib.new_tensor_2d(
                context => Raw, type_code(ty)? => c_int, columns as i64 => i64, rows as i64 => i64
            ) -> Raw))
        };
        let (a, b) =
            (place(matrix(g.ty, g.m, g.k)?, x.a)?, place(matrix(g.b_type, g.n, g.k)?, x.b)?);
        let result = if g.ty == Type::F32 {
            place(ggml!(lib.mul_mat(context => Raw, b => Raw, a => Raw) -> Raw), x.out)?
        } else {
            // A product is always f32, so it goes into the context and is rounded from there.
            let c = place(matrix(g.ty, g.m, g.n)?, x.out)?;
            ggml!(lib.set_no_alloc(context => Raw, false => bool) -> ());
            let product = ggml!(lib.mul_mat(context => Raw, b => Raw, a => Raw) -> Raw);
            ggml!(lib.cpy(context => Raw, product => Raw, c => Raw) -> Raw)
        };
        let graph = ggml!(lib.new_graph(context => Raw) -> Raw);
        ggml!(lib.build_forward_expand(graph => Raw, result => Raw) -> ());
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
