//! The CUDA backend on a context, streams and pointers of this program's, and in its graphs.
//!
//! It runs on whichever driver the loader finds: the stand-ins under `ci/cuda`, and a GPU's under `ci/gpu/run`. There is
//! one test, because a capture restricts the whole process.
#![cfg(all(feature = "cuda", target_os = "linux"))]

use std::ffi::{c_int, c_uint, c_void};
use std::{env, fs, ptr};

use polyblas::cuda::CudaBackend;
use polyblas::{
    Activation, Buffer, Conv, ConvOptions, Engine, EngineBuilder, ErrorKind, Fallback, GemmOptions,
    Guard, MatMut, MatRef, Pool, PoolKind, Result, TensorMut, TensorRef, f16,
};

type Handle = *mut c_void;

const PER_THREAD: Handle = ptr::without_provenance_mut(2);
const LEGACY: Handle = ptr::without_provenance_mut(1);

/// Calls a function of the driver, which must succeed.
macro_rules! driver {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        let name = concat!(stringify!($name), "\0");
        // SAFETY: each use gives the types of `cuda.h`, with live handles and pointers that are valid for the call.
        let status = unsafe {
            let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            let function = libc::dlsym(library, name.as_ptr().cast());
            assert!(!library.is_null() && !function.is_null(), "the driver has no {name}");
            let function: unsafe extern "C" fn($($type),*) -> c_int = std::mem::transmute(function);
            function($($argument),*)
        };
        assert_eq!(status, 0, "{name}");
    }};
}

/// What a framework holds: a stream, and an allocation of which the operands are parts.
struct Host {
    context: Handle,
    stream: Handle,
    memory: u64,
}

const PART: usize = 16;
const PARTS: usize = 7;

impl Host {
    fn address(&self, part: usize) -> u64 {
        self.memory + (part * PART * size_of::<f32>()) as u64
    }

    fn wait(&self) {
        driver!(cuStreamSynchronize(self.stream => Handle));
    }

    fn write(&self, part: usize, values: &[f32; PART]) {
        let (to, bytes) = (self.address(part), size_of_val(values));
        driver!(cuMemcpyHtoDAsync_v2(to => u64, values.as_ptr() => *const f32, bytes => usize, self.stream => Handle));
        self.wait();
    }

    fn read(&self, part: usize) -> [f32; PART] {
        let mut values = [0.0; PART];
        let (from, bytes) = (self.address(part), size_of_val(&values));
        driver!(cuMemcpyDtoHAsync_v2(values.as_mut_ptr() => *mut f32, from => u64, bytes => usize, self.stream => Handle));
        self.wait();
        values
    }

    fn backend(&self) -> Result<CudaBackend> {
        // cudarc has a null handle for the legacy stream.
        let stream = if self.stream == LEGACY { ptr::null_mut() } else { self.stream };
        // SAFETY: the test keeps both handles until its backends and graphs are gone, and has one thread.
        unsafe { CudaBackend::on_stream(self.context, stream) }
    }

    fn buffer<T: polyblas::Value>(&self, backend: &CudaBackend, part: usize) -> Result<Buffer<T>> {
        // SAFETY: the parts are apart, and all work on them is on one stream, which is waited for before the free.
        unsafe { backend.buffer_at(self.address(part), PART) }
    }

    /// Captures `work`, and gives what launches it.
    fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        const GLOBAL_MODE: c_int = 0;
        let (mut graph, mut executable) = (ptr::null_mut(), ptr::null_mut());
        driver!(cuStreamBeginCapture_v2(self.stream => Handle, GLOBAL_MODE => c_int));
        let queued = work();
        driver!(cuStreamEndCapture(self.stream => Handle, &mut graph => *mut Handle));
        driver!(cuGraphInstantiateWithFlags(&mut executable => *mut Handle, graph => Handle, 0 => u64));
        driver!(cuGraphDestroy(graph => Handle));
        queued.map(|()| Graph(executable))
    }

    fn launch(&self, graph: &Graph) {
        driver!(cuGraphLaunch(graph.0 => Handle, self.stream => Handle));
    }
}

struct Graph(Handle);

impl Drop for Graph {
    fn drop(&mut self) {
        driver!(cuGraphExecDestroy(self.0 => Handle));
    }
}

fn builder(backend: &CudaBackend) -> EngineBuilder {
    Engine::builder().register(backend.clone()).backends(["cuda"]).fallback(Fallback::Deny)
}

/// cuBLAS, kernels of two types and, if asked, scratch. With x all `v` and w all 1, the first half of y becomes
/// `16·v`, and the rest `4·v`.
fn layer(host: &Host, backend: &CudaBackend, engine: &Engine, scratch: bool) -> Result<()> {
    let (x, w) = (host.buffer::<f32>(backend, 0)?, host.buffer::<f32>(backend, 1)?);
    let (mut y, mut z) = (host.buffer::<f32>(backend, 2)?, host.buffer::<f16>(backend, 3)?);
    // cuBLAS cannot address a reversed B.
    let b = match scratch {
        true => TensorRef::strided(&w, 7, [2, 4, 1], [-4, -1, 0]),
        false => TensorRef::dense(&w, [2, 4, 1]),
    }?;
    let (a, c) = (TensorRef::dense(&x, [2, 1, 2, 4])?, TensorMut::dense(&mut y, [2, 2, 2, 1])?);
    engine.tensor_gemm(1.0, a, b, 0.0, c, GemmOptions::new().relu())?;
    engine.tensor_copy(TensorRef::dense(&y, [8])?, TensorMut::dense(&mut z, [8])?)?;
    engine.tensor_copy(TensorRef::dense(&z, [8])?, TensorMut::strided(&mut y, 8, [8], [1])?)?;
    let (input, output) = (TensorRef::dense(&x, [1, 1, 16])?, TensorMut::dense(&mut y, [1, 1, 8])?);
    engine.pool(&Pool::max([2]), input, output)?;
    engine.scal::<f32>(16.0, MatMut::row_major(&mut y, 1, 8)?)
}

fn expected(value: f32) -> [f32; PART] {
    std::array::from_fn(|index| if index < 8 { 16.0 * value } else { 4.0 * value })
}

/// Each pass of a convolution, adaptive pooling and an activation, each on the one before, into the start of `y`. Five
/// filters need scratch, and one does not.
fn network(host: &Host, backend: &CudaBackend, engine: &Engine, scratch: bool) -> Result<()> {
    let part = |part| host.buffer::<f32>(backend, part);
    let (x, w, mut y, mut dw, mut dx) = (part(0)?, part(1)?, part(4)?, part(5)?, part(6)?);
    let (conv, filters) = (Conv::new(), if scratch { 5 } else { 1 });
    let (input, weights, output) = ([1, 1, 4], [filters, 1, 2], [1, filters, 3]);
    let (x, w) = (TensorRef::dense(&x, input)?, TensorRef::dense(&w, weights)?);
    let capped = ConvOptions::new().activation(Activation::Clamp { lo: 0.0, hi: 7.0 });
    engine.conv_with(&conv, x, w, TensorMut::dense(&mut y, output)?, capped)?;
    let dy = TensorRef::dense(&y, output)?;
    engine.conv_backward_weights::<f32>(&conv, x, dy, TensorMut::dense(&mut dw, weights)?)?;
    let dw = TensorRef::dense(&dw, weights)?;
    engine.conv_backward_data(&conv, dy, dw, TensorMut::dense(&mut dx, input)?)?;
    let (thirds, dx) =
        (Pool::adaptive(PoolKind::AvgExcludePad, [3]), TensorRef::dense(&dx, input)?);
    engine.pool::<f32>(&thirds, dx, TensorMut::dense(&mut y, [1, 1, 3])?)?;
    let lowest = Activation::Clamp { lo: 250.0, hi: f64::INFINITY };
    engine.activate_in_place::<f32>(lowest, MatMut::row_major(&mut y, 1, 1)?)
}

/// With x all `value`, and w all 1.
fn assert_network_ran(host: &Host, value: f32, scratch: bool) {
    let (y, filters) = (f32::min(2.0 * value, 7.0), if scratch { 5.0 } else { 1.0 });
    let per_tap = filters * y * (3.0 * value * y);
    assert_eq!(host.read(4)[..3], [f32::max(1.5 * per_tap, 250.0), 2.0 * per_tap, 1.5 * per_tap]);
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("it should have been refused");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

fn calls_are_only_queued(host: &Host, has_pools: bool) -> Result<()> {
    let backend = host.backend()?;
    let engine = builder(&backend).build()?;
    let log =
        || env::var("STAND_IN_LOG").map_or(String::new(), |log| fs::read_to_string(log).unwrap());
    host.write(0, &[3.0; PART]);
    let before = log().len();
    layer(host, &backend, &engine, has_pools)?;
    network(host, &backend, &engine, has_pools)?;
    let calls = log().split_off(before);
    assert!(calls.is_empty() || calls.contains("cublasGemm"), "{calls}");
    for word in ["Synchronize", "Memcpy", "Memset", "StreamCreate"] {
        assert!(!calls.contains(word), "{word} in {calls}");
    }
    // Only a wait for the caller's stream has the stand-in run the work.
    assert_eq!(host.read(2), expected(3.0));
    assert_network_ran(host, 3.0, has_pools);

    let (x, invalid) = (host.buffer::<f32>(&backend, 0)?, ErrorKind::InvalidArgument);
    assert_refused(MatRef::<f32>::row_major(&x, 1, PART + 1), invalid, "too short");
    for (address, len) in [(0, 1), (host.memory + 2, 1), (u64::MAX - 3, 2)] {
        // SAFETY: it is refused, and not used.
        assert_refused(
            unsafe { backend.buffer_at::<f32>(address, len) },
            invalid,
            "cannot be the address",
        );
    }
    host.write(0, &[f32::NAN; PART]);
    let guarded = builder(&backend).guard(Guard::Error).build()?;
    assert_refused(layer(host, &backend, &guarded, false), ErrorKind::NonFinite, "tensor_gemm");
    Ok(())
}

fn calls_are_captured(host: &Host, has_pools: bool) -> Result<()> {
    // A new backend, so that the kernels load during the capture.
    let (backend, folder) = (host.backend()?, tempfile::tempdir().unwrap());
    let trace = folder.path().join("trace");
    let engine = builder(&backend).guard(Guard::Error).trace(&trace).build()?;
    let (mut sum, dropped) = (engine.zeros::<f32>(PART)?, engine.upload(&[1.0f32; PART])?);
    host.write(2, &[-1.0; PART]);
    let graph = host.capture(|| {
        layer(host, &backend, &engine, has_pools)?;
        network(host, &backend, &engine, has_pools)?;
        engine.axpy::<f32>(1.0, &dropped, &mut sum)?;
        drop(dropped);

        let (refused, capturing) = (ErrorKind::Unsupported, "capturing a graph");
        assert_refused(engine.dot::<f32>(&sum, &sum), refused, capturing);
        assert_refused(engine.stats::<f32>(&sum), refused, capturing);
        assert_refused(sum.to_vec(), refused, capturing);
        assert_refused(sum.upload(&[0.0; PART]), refused, capturing);
        assert_refused(engine.zeros::<f32>(1), refused, capturing);
        assert_refused(engine.synchronize(), refused, capturing);
        assert_refused(host.backend(), ErrorKind::BackendUnavailable, capturing);
        if !has_pools {
            assert_refused(layer(host, &backend, &engine, true), refused, capturing);
            assert_refused(network(host, &backend, &engine, true), refused, capturing);
        }
        Ok(())
    })?;
    assert_eq!(host.read(2), [-1.0; PART], "a capture runs nothing");
    assert!(fs::read_to_string(trace).unwrap().contains("| tensor_gemm f32 m=2 n=1 k=4 batch=2x2"));

    for value in [2.0, 5.0] {
        host.write(0, &[value; PART]);
        host.launch(&graph);
        assert_eq!(host.read(2), expected(value));
        assert_network_ran(host, value, has_pools);
        // The graph's scratch is its own, whatever runs between its launches.
        host.write(0, &[1.0; PART]);
        layer(host, &backend, &engine, true)?;
        network(host, &backend, &engine, true)?;
    }
    assert_eq!(sum.to_vec()?, [2.0; PART]);
    Ok(())
}

#[test]
#[ignore = "needs CUDA or its stand-ins: ci/cuda and ci/gpu/run run it"]
fn the_backend_works_on_the_callers_streams_and_pointers() -> Result<()> {
    const NON_BLOCKING: c_uint = 1;
    const MEMORY_POOLS_SUPPORTED: c_int = 115;
    let (mut context, mut created, mut memory, mut pools) =
        (ptr::null_mut(), ptr::null_mut(), 0, 0);
    driver!(cuInit(0 => c_uint));
    driver!(cuDeviceGetAttribute(&mut pools => *mut c_int, MEMORY_POOLS_SUPPORTED => c_int, 0 => c_int));
    driver!(cuDevicePrimaryCtxRetain(&mut context => *mut Handle, 0 => c_int));
    driver!(cuCtxPushCurrent_v2(context => Handle));
    driver!(cuStreamCreate(&mut created => *mut Handle, NON_BLOCKING => c_uint));
    driver!(cuMemAlloc_v2(&mut memory => *mut u64, PARTS * PART * size_of::<f32>() => usize));

    for stream in [created, PER_THREAD, LEGACY] {
        let host = Host { context, stream, memory };
        host.write(1, &[1.0; PART]);
        calls_are_only_queued(&host, pools != 0)?;
        // CUDA does not capture the legacy stream.
        if stream != LEGACY {
            calls_are_captured(&host, pools != 0)?;
        }
    }
    let no_context = Host { context: ptr::null_mut(), stream: created, memory };
    assert_refused(no_context.backend(), ErrorKind::InvalidArgument, "null");

    // These fail if a backend has released any of them.
    driver!(cuMemFree_v2(memory => u64));
    driver!(cuStreamDestroy_v2(created => Handle));
    driver!(cuCtxPopCurrent_v2(&mut context => *mut Handle));
    driver!(cuDevicePrimaryCtxRelease_v2(0 => c_int));
    Ok(())
}
