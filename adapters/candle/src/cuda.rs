//! Runs an op on candle's CUDA stream and storage, with no copy and no wait.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};

use candle_core::backend::BackendStorage;
use candle_core::cuda::DeviceId;
use candle_core::cuda::cudarc::driver::{DevicePtr, DevicePtrMut};
use candle_core::{CudaDevice, CudaStorage, Layout, Result, Shape};
use polyblas::cuda::CudaBackend;
use polyblas::{Engine, TensorMut};

use crate::op::{Custom, Op, view, with_real};

/// The fields are dropped in order, so the device keeps the stream alive for the others.
#[derive(Clone)]
struct Guest {
    engine: Engine,
    backend: CudaBackend,
    _device: CudaDevice,
}

thread_local! {
    /// candle's stream is the per-thread one, so each thread needs a backend of its own.
    static GUESTS: RefCell<HashMap<DeviceId, Guest>> = RefCell::default();
}

fn guest(device: &CudaDevice) -> polyblas::Result<Guest> {
    GUESTS.with_borrow_mut(|guests| match guests.entry(device.id()) {
        Entry::Occupied(known) => Ok(known.get().clone()),
        Entry::Vacant(place) => {
            let stream = device.cuda_stream();
            // SAFETY: the stream is of this context, the guest keeps both alive, and only this thread uses it.
            let backend = unsafe {
                CudaBackend::on_stream(stream.context().cu_ctx().cast(), stream.cu_stream().cast())
            }?;
            let engine = Engine::builder()
                .with_env()
                .register(backend.clone())
                .backends(["cuda"])
                .build()?;
            Ok(place.insert(Guest { engine, backend, _device: device.clone() }).clone())
        }
    })
}

impl<O: Op> Custom<O> {
    pub fn on_cuda(&self, inputs: &[(&CudaStorage, &Layout)]) -> Result<(CudaStorage, Shape)> {
        let device = inputs[0].0.device();
        let (guest, stream) = (self.adopted(guest(device))?, device.cuda_stream());
        let engine =
            self.engine.label().map_or(guest.engine.clone(), |label| guest.engine.labelled(label));
        with_real!(inputs[0].0.dtype(), |T| {
            let slices = inputs
                .iter()
                .map(|(storage, _)| storage.as_cuda_slice::<T>())
                .collect::<Result<Vec<_>>>()?;
            // SAFETY: the op overwrites it, or else it is dropped unread.
            let mut y = unsafe { device.alloc::<T>(self.len()) }?;
            // cudarc's guards record its events when they are dropped, which must be after the op is queued.
            let (addresses, reading): (Vec<_>, Vec<_>) =
                slices.iter().map(|slice| slice.device_ptr(&stream)).unzip();
            let (output, writing) = y.device_ptr_mut(&stream);
            let queue = || {
                // SAFETY: each is a whole slice that is used and freed on this stream, and the output is new.
                let buffer = |address, len| unsafe { guest.backend.buffer_at::<T>(address, len) };
                let buffers = addresses
                    .iter()
                    .zip(&slices)
                    .map(|(&address, slice)| buffer(address, slice.len()));
                let buffers = buffers.collect::<polyblas::Result<Vec<_>>>()?;
                let views =
                    buffers.iter().zip(inputs).map(|(buffer, (_, layout))| view(buffer, layout));
                let views = views.collect::<polyblas::Result<Vec<_>>>()?;
                self.op.run(
                    &engine,
                    &views,
                    TensorMut::dense(&mut buffer(output, self.len())?, self.shape.dims())?,
                )
            };
            // cudarc gives an empty slice no address.
            if self.len() > 0 {
                self.adopted(queue())?;
            }
            drop((reading, writing));
            Ok((CudaStorage::wrap_cuda_slice(y, device.clone()), self.shape.clone()))
        })
    }
}
